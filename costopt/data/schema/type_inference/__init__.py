"""Decide what kind a training column is, from what its user stated and from its cells. No other code does.

Start at the table in `readers.py`.
"""

from costopt.data.schema.type_inference.numbers import floats_if_plain
from costopt.data.schema.type_inference.readers import Inference
from costopt.data.schema.type_inference.stated import AS_WRITTEN, Stated, settled_on
from costopt.data.schema.type_inference.training_column import holds_numbers

__all__ = ["AS_WRITTEN", "Inference", "Stated", "floats_if_plain", "holds_numbers", "settled_on"]
