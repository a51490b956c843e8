"""Which of the user's columns each of a preprocessor's outputs comes from."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from costopt.data.features.preprocessing import Features
from costopt.data.schema.schema import Schema

# Their outputs are named after single columns, but can depend on the others.
_MIXING = ("Normalizer", "KNNImputer", "IterativeImputer", "FunctionTransformer", "FeatureUnion")


class MixedColumns(ValueError):
    """Its message names the step that mixes them."""


def origins(features: Features, schema: Schema) -> list[str]:
    """The column behind each of the matrix's."""
    if features.preprocessor is None:
        return list(features.encoder.sources)
    given = list(schema.encoder.sources if features.preprocessor.dates_as_numbers else schema.inputs.features)
    columns = features.encoder.columns
    outputs = _traced(features.preprocessor.transformer, given, len(columns))
    return [*outputs, *(origin for origin, column in zip(outputs, columns, strict=True) for _ in column.outputs[1:])]


def _traced(step: Any, inputs: Sequence[str], n_outputs: int | None) -> list[str]:
    from sklearn.compose import ColumnTransformer
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import FunctionTransformer

    if len(set(inputs)) == 1 and n_outputs is not None:
        return [inputs[0]] * n_outputs
    is_elementwise = isinstance(step, FunctionTransformer) and (step.func is None or isinstance(step.func, np.ufunc))
    if step is None or isinstance(step, str) or is_elementwise:  # The text is "passthrough".
        return list(inputs)
    if isinstance(step, Pipeline):
        steps = [one for _, one in step.steps]
        widths = [*(getattr(one, "n_features_in_", None) for one in steps[1:]), n_outputs]
        for one, width in zip(steps, widths, strict=True):
            inputs = _traced(one, inputs, width)
        return list(inputs)
    if isinstance(step, ColumnTransformer):
        outputs = []
        for name, part, chosen in step.transformers_:
            if width := step.output_indices_[name].stop - step.output_indices_[name].start:
                outputs += _traced(part, [inputs[at] for at in _positions(step, chosen)], width)
        return outputs
    return _by_names(step, inputs)


def _positions(step: Any, chosen: Any) -> list[int]:
    positions = pd.Series(range(step.n_features_in_), getattr(step, "feature_names_in_", None))
    first = (chosen.start or chosen.stop) if isinstance(chosen, slice) else np.ravel(chosen)[0]
    keys = chosen if isinstance(chosen, slice) else list(np.ravel(chosen))
    return (positions.loc if isinstance(first, str) else positions.iloc)[keys].tolist()


def _by_names(step: Any, inputs: Sequence[str]) -> list[str]:
    """scikit-learn's own steps put an input's name into the name of each output that it feeds."""
    kind = type(step)
    if kind.__module__.startswith("sklearn.") and kind.__name__ not in _MIXING:
        unnamed = copy.copy(step)
        vars(unnamed).pop("feature_names_in_", None)
        names = unnamed.get_feature_names_out([f"\x02{at}\x03" for at in range(len(inputs))])
        found = [{inputs[int(at)] for at in re.findall("\x02(\\d+)\x03", name)} for name in names]
        if all(len(one) == 1 for one in found):
            return [one.pop() for one in found]
    raise MixedColumns(kind.__name__)
