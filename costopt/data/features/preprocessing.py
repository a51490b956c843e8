"""From a table's features to one booster's matrix: the schema, the user's preprocessor if any, and the encoder."""

import copy
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.labels import listed
from costopt._base.sklearn_output import present_output, with_output
from costopt._base.tables import Table, as_table, column_names, has_names
from costopt.data.features.derived import Step
from costopt.data.features.encoding import Encoder, Values
from costopt.data.schema.column_types import DateColumn, DurationColumn, Quantity, RawColumn
from costopt.data.schema.ordinary import with_ordinary_values
from costopt.data.schema.schema import Schema
from costopt.data.schema.type_inference import Inference, Stated, holds_numbers

# Their outputs are named after single columns, but can depend on the others.
_MIXING = ("Normalizer", "KNNImputer", "IterativeImputer", "FunctionTransformer", "FeatureUnion")


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """A transformer, and the form in which it takes dates and durations."""

    transformer: Any
    dates_as_numbers: bool = False
    transform_output: str | None = None

    def input_for(self, features: Table, schema: Schema) -> Any:
        typed = schema.typed(features, self.dates_as_numbers)
        return typed if schema.inputs.named or schema.is_sparse else typed.to_numpy()


@dataclass(frozen=True, eq=False)
class Features:
    encoder: Encoder
    preprocessor: Preprocessor | None = None

    def with_steps(self, steps: Sequence[Step]) -> "Features":
        return Features(replace(self.encoder, steps=(*self.encoder.steps, *steps)))

    def transform(self, features: Table, schema: Schema) -> Values:
        if self.preprocessor is None:
            return self.encoder.derive(schema.encoder.read(features))
        if not features.shape[0]:
            return np.empty((0, len(self.encoder.names)), np.float32)
        with with_output(self.preprocessor.transform_output):
            output = self.preprocessor.transformer.transform(self.preprocessor.input_for(features, schema))
        return self.encoder.transform(as_table(output))


def matrices_of(all_features: Iterable[Features], table: Table, schema: Schema) -> dict[Features, Values]:
    """The matrix that each of them makes of these rows. They share the reading of the cells, and any steps."""
    distinct, selected = dict.fromkeys(all_features), schema.select(table)
    if not any(features.encoder.steps for features in distinct):
        return {features: features.transform(selected, schema) for features in distinct}
    reading = schema.encoder.read(selected)
    derived: dict[Step, Any] = {}
    return {features: features.encoder.derive(reading, derived) for features in distinct}


def fit_preprocessed(
    preprocessor: Preprocessor, features: Table, labels: NDArray[Any], schema: Schema, seed: int
) -> tuple[Features, Values]:
    """Fit a copy of the transformer on these rows alone, and give their matrix.

    That comes from `fit_transform`, in which a target encoder keeps each row's own label out of its encoding.
    """
    from sklearn.base import clone

    fitted = clone(preprocessor.transformer)
    for name, value in fitted.get_params().items():
        if name.endswith("random_state") and value is None:
            fitted.set_params(**{name: seed})
        # With this left on, scikit-learn 1.6 keeps a class in the model that later versions lack.
        if name.endswith("_int_remainder_cols") and value is True:
            fitted.set_params(**{name: False})
    given = preprocessor.input_for(features, schema)
    output = as_table(fitted.fit_transform(given, labels))
    if output.shape[0] != features.shape[0]:
        raise ValueError(
            f"The preprocessor turned {features.shape[0]} rows into {output.shape[0]}. It must keep them all."
        )
    found = Schema.fit(output, parse_text=False)
    found = with_ordinary_values(found.exactly() if schema.is_exact else found, output, pd.factorize(labels)[0])
    names = _output_names(fitted, output, given)
    columns = tuple(replace(one, name=name) for one, name in zip(found.columns, names, strict=True))
    encoder = replace(found.encoder, columns=columns)
    return Features(
        encoder, replace(preprocessor, transformer=fitted, transform_output=present_output())
    ), encoder.transform(output)


def _output_names(transformer: Any, output: Table, given: Any) -> list[str]:
    if not has_names(output):
        with suppress(AttributeError, ValueError):  # Naming outputs is optional for a transformer.
            names = [str(name) for name in transformer.get_feature_names_out(getattr(given, "columns", None))]
            if len(names) == output.shape[1]:
                return names
    return column_names(output)


def suited_input(
    transformer: Any, features: Table, labels: NDArray[Any], schema: Schema, seed: int
) -> tuple[Schema, Preprocessor]:
    """The first input that the transformer accepts: typed, with dates as numbers, or with text unread.

    Most of scikit-learn's transformers refuse dates, and a user's own may do its own reading of text.
    """
    if isinstance(transformer, type) or not hasattr(transformer, "fit_transform"):
        raise TypeError(f"preprocessor must be an instance of a scikit-learn transformer, not {transformer!r}.")
    forms, unread = [(schema, Preprocessor(transformer))], {}
    if any(isinstance(own, DateColumn | DurationColumn) for own in schema.columns):
        forms.append((schema, Preprocessor(transformer, dates_as_numbers=True)))
    for own, (_, column) in zip(schema.columns, () if schema.is_sparse else features.items(), strict=False):
        if isinstance(own, Quantity) and not holds_numbers(column) and column.dtype.kind not in "mM":
            unread[own.name] = (
                Inference(column, own.name, Stated({own.name: "category"}), for_preprocessor=True).decide()
                if pd.api.types.infer_dtype(column, skipna=True) == "string"
                else RawColumn(own.name, "passed to the preprocessor as it is")
            )
    if unread:
        doubts = {name: own for name, own in schema.doubts.items() if name not in unread}
        as_written = replace(schema, columns=tuple(unread.get(own.name, own) for own in schema.columns), doubts=doubts)
        forms.append((as_written, Preprocessor(transformer)))
    if len(forms) == 1:
        return forms[0]
    errors = []
    for form, preprocessor in forms:
        try:
            with warnings.catch_warnings(action="ignore"):
                fit_preprocessed(preprocessor, features, labels, form, seed)
        except Exception as error:  # A user's transformer may refuse its input with any error.
            errors.append(error)
            continue
        if form is not schema:
            warnings.warn(
                f"The preprocessor fails on {listed(unread)} as numbers or dates ({errors[0]!r:.120}), so it gets them "
                f"as written. To say that this is meant, pass column_types={dict.fromkeys(unread, 'category')}.",
                stacklevel=2,
            )
        return form, preprocessor
    raise errors[0]


def reaches_the_model(name: str, features: Table, schema: Schema, fitted: Features) -> bool:
    """Whether a preprocessor's output depends on this column at all."""
    rows = features.iloc[:: len(features) // 200 + 1]
    position, moved = schema.inputs.features.index(name), rows.copy()
    moved.isetitem(position, rows.iloc[::-1, position].array)
    before, after = (as_table(fitted.transform(one, schema)) for one in (rows, moved))
    return not before.equals(after) if isinstance(before, pd.DataFrame) else bool((before - after).count_nonzero())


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
