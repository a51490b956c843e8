"""An export's own test: on made-up rows, ONNX Runtime must answer as `predict` does."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from costopt._base.arrays import Floats
from costopt.decisions.rule import expected_costs
from costopt.model.export.inputs import OUTPUTS
from costopt.model.export.made_up_rows import MadeUpRows
from costopt.model.members.merging import Tree
from costopt.model.parts import ModelParts, Prediction

TOLERANCE = 1e-5  # Both sides sum the trees in float32, perhaps in another order.


def check_export(content: bytes, parts: ModelParts, trees: Sequence[Tree]) -> None:
    """Raise an error unless the ONNX file with this content agrees with the model, whose `trees` these are."""
    rows = MadeUpRows(parts, trees)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    with warnings.catch_warnings(action="ignore"):  # Made-up rows may look suspect.
        wanted = parts.decide(rows.as_table())
    decisions, proba, costs = session.run(OUTPUTS, rows.as_inputs())
    fault = _first_difference(parts, wanted, decisions, proba, costs)
    if fault is not None:
        raise RuntimeError(f"The export gave other {fault} than predict on made-up rows, so it was not written.")


def _first_difference(
    parts: ModelParts, wanted: Prediction, decisions: Any, proba: Floats, costs: Floats
) -> str | None:
    """The first of the file's outputs that is not as wanted, in words, or None if all three are."""
    if not (np.abs(proba - wanted.proba) <= TOLERANCE).all():
        return "probabilities"
    cost_sizes = np.abs(wanted.costs).sum(axis=-2)
    if not (np.abs(costs - expected_costs(wanted.proba, wanted.costs)) <= TOLERANCE * cost_sizes).all():
        return "expected costs"

    # Where two actions nearly tie, the action for the export's own probabilities is right too.
    calibration = parts.decider.calibration
    margins = (np.log(np.maximum(proba, np.finfo(float).tiny)) - calibration.bias) / calibration.slope
    also_right = parts.decider.decide(margins, proba, wanted.costs, wanted.context)
    actions = np.array([str(action) for action in parts.costs.actions], object)
    is_right = (decisions == actions[wanted.decisions]) | (decisions == actions[also_right])
    return None if is_right.all() else "decisions"
