"""Which of the table's columns is behind each output of a preprocessor, so that a model can be explained in those."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from costopt.data.features.preprocessing import Features
from costopt.data.schema.schema import Schema

# The outputs of these steps are named after single columns, but can depend on the others.
_MIXING_STEPS = ("Normalizer", "KNNImputer", "IterativeImputer", "FunctionTransformer", "FeatureUnion")
# An input's position, between two control characters that no step adds to a name.
_MARKED_NAME = "\x02{}\x03"
_MARKED_POSITION = re.compile(_MARKED_NAME.format(r"(\d+)"))


class MixedColumns(ValueError):
    """An output of a preprocessor may come from several columns. The message is the name of the step."""


def origins(features: Features, schema: Schema) -> list[str]:
    """For each column of a member's matrix but the derived ones, the name of the table's column that it comes from.

    Behind a preprocessor, the matrix has that one's outputs, and then the parts of any dates among them, such as the
    weekday. Those parts do not count as derived.
    """
    preprocessor = features.preprocessor
    if preprocessor is None:
        return list(features.encoder.sources)
    # These are the origins of the preprocessor's inputs. If it takes dates as numbers, it gets their parts too.
    inputs = schema.encoder.sources if preprocessor.dates_as_numbers else schema.inputs.features
    columns = features.encoder.columns  # There is one for each of the preprocessor's outputs.
    column_origins = _traced(preprocessor.transformer, inputs, len(columns))
    date_part_origins = [
        origin for origin, column in zip(column_origins, columns, strict=True) for _ in column.outputs[1:]
    ]
    return column_origins + date_part_origins


def _traced(step: Any, inputs: Sequence[str], n_outputs: int | None) -> list[str]:
    """The origin of each of a fitted step's outputs, given the origin of each of its inputs.

    An origin is the name of a column of the table. `n_outputs` is None if the step's width is not known.
    """
    from sklearn.compose import ColumnTransformer
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import FunctionTransformer

    if len(set(inputs)) == 1 and n_outputs is not None:
        return [inputs[0]] * n_outputs
    is_passthrough = step is None or isinstance(step, str)
    is_elementwise = isinstance(step, FunctionTransformer) and (step.func is None or isinstance(step.func, np.ufunc))
    if is_passthrough or is_elementwise:
        return list(inputs)
    if isinstance(step, Pipeline):
        return _through_pipeline(step, inputs, n_outputs)
    if isinstance(step, ColumnTransformer):
        return _through_column_transformer(step, inputs)
    return _by_output_names(step, inputs)


def _through_pipeline(pipeline: Any, inputs: Sequence[str], n_outputs: int | None) -> list[str]:
    """The origins of a pipeline's outputs, traced through each of its steps in turn."""
    steps = [step for _, step in pipeline.steps]
    # Each step has as many outputs as the next has inputs.
    widths = [getattr(step, "n_features_in_", None) for step in steps[1:]] + [n_outputs]
    origins_so_far = list(inputs)
    for step, width in zip(steps, widths, strict=True):
        origins_so_far = _traced(step, origins_so_far, width)
    return origins_so_far


def _through_column_transformer(transformer: Any, inputs: Sequence[str]) -> list[str]:
    """The origins of a ColumnTransformer's outputs, each traced through its step to that step's input columns."""
    outputs = []
    for name, step, selection in transformer.transformers_:
        place = transformer.output_indices_[name]
        width = place.stop - place.start
        if width:
            step_inputs = [inputs[position] for position in _positions(transformer, selection)]
            outputs += _traced(step, step_inputs, width)
    return outputs


def _positions(transformer: Any, selection: Any) -> list[int]:
    """The positions of the columns that a ColumnTransformer selects by names, numbers, a mask or a slice."""
    positions = pd.Series(range(transformer.n_features_in_), getattr(transformer, "feature_names_in_", None))
    if isinstance(selection, slice):
        keys: Any = selection
        is_by_name = isinstance(selection.start, str) or isinstance(selection.stop, str)
    else:
        keys = list(np.ravel(selection))
        is_by_name = isinstance(keys[0], str)
    if is_by_name:
        return positions.loc[keys].tolist()
    return positions.iloc[keys].tolist()


def _by_output_names(step: Any, inputs: Sequence[str]) -> list[str]:
    """Read the origins from the outputs' names, into which scikit-learn's own steps put the names of their inputs."""
    step_type = type(step)
    if not step_type.__module__.startswith("sklearn.") or step_type.__name__ in _MIXING_STEPS:
        raise MixedColumns(step_type.__name__)

    # A step that remembers its inputs' names would refuse the marked ones.
    nameless_step = copy.copy(step)
    vars(nameless_step).pop("feature_names_in_", None)
    marked_names = [_MARKED_NAME.format(position) for position in range(len(inputs))]

    outputs = []
    for name in nameless_step.get_feature_names_out(marked_names):
        sources = {inputs[int(position)] for position in _MARKED_POSITION.findall(name)}
        if len(sources) != 1:
            raise MixedColumns(step_type.__name__)
        outputs.append(sources.pop())
    return outputs
