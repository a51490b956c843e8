"""From a table's features to one booster's matrix: the schema, the user's preprocessor if any, and the encoder."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.labels import listed
from costopt._base.sklearn_output import present_output, with_output
from costopt._base.tables import Table, as_table, column_names, has_names
from costopt.data.features.derived import Step
from costopt.data.features.encoding import Encoder, Values
from costopt.data.schema.column_types import ColumnType, DateColumn, DurationColumn, Quantity, RawColumn
from costopt.data.schema.ordinary import with_ordinary_values
from costopt.data.schema.schema import Schema
from costopt.data.schema.type_inference import Inference, Stated, holds_numbers


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """A transformer, and the form in which it takes dates and durations."""

    transformer: Any
    dates_as_numbers: bool = False
    transform_output: str | None = None  # scikit-learn's setting of that name when it was fitted, such as "pandas".

    def input_for(self, features: Table, schema: Schema) -> Any:
        """The features as the transformer gets them: typed, and as an array if training had no names."""
        typed = schema.typed(features, self.dates_as_numbers)
        if schema.inputs.named or schema.is_sparse:
            return typed
        return typed.to_numpy()


@dataclass(frozen=True, eq=False)
class Features:
    """The way from a table's features to one member's matrix. Behind a `preprocessor`, `encoder` reads its output."""

    encoder: Encoder
    preprocessor: Preprocessor | None = None

    def with_steps(self, steps: Sequence[Step]) -> "Features":
        """The same columns, followed by those that these steps derive. A model with a preprocessor has no steps."""
        return Features(replace(self.encoder, steps=(*self.encoder.steps, *steps)))

    def transform(self, features: Table, schema: Schema) -> Values:
        """The matrix of a table that has the features in training order."""
        preprocessor = self.preprocessor
        if preprocessor is None:
            return self.encoder.derive(schema.encoder.read(features))
        if not features.shape[0]:
            return np.empty((0, len(self.encoder.names)), np.float32)
        with with_output(preprocessor.transform_output):
            output = preprocessor.transformer.transform(preprocessor.input_for(features, schema))
        return self.encoder.transform(as_table(output))


def matrices_of(all_features: Iterable[Features], table: Table, schema: Schema) -> dict[Features, Values]:
    """The matrix that each of them makes of these rows. They share the reading of the cells, and any steps."""
    distinct = dict.fromkeys(all_features)
    selected = schema.select(table)
    if not any(features.encoder.steps for features in distinct):
        return {features: features.transform(selected, schema) for features in distinct}
    reading = schema.encoder.read(selected)
    columns_by_step: dict[Step, Any] = {}
    return {features: features.encoder.derive(reading, columns_by_step) for features in distinct}


def fit_preprocessed(
    preprocessor: Preprocessor, features: Table, labels: NDArray[Any], schema: Schema, seed: int
) -> tuple[Features, Values]:
    """Fit a copy of the transformer on these rows alone. Give the fitted `Features`, and these rows' matrix.

    That comes from `fit_transform`, in which a target encoder keeps each row's own label out of its encoding.
    """
    transformer = _seeded_copy(preprocessor.transformer, seed)
    transformer_input = preprocessor.input_for(features, schema)
    output = as_table(transformer.fit_transform(transformer_input, labels))
    if output.shape[0] != features.shape[0]:
        raise ValueError(
            f"The preprocessor turned {features.shape[0]} rows into {output.shape[0]}. It must keep them all."
        )
    encoder = _encoder_for(output, labels, schema.is_exact)
    names = _output_names(transformer, output, transformer_input)
    named_columns = tuple(replace(column, name=name) for column, name in zip(encoder.columns, names, strict=True))
    named_encoder = replace(encoder, columns=named_columns)
    fitted = replace(preprocessor, transformer=transformer, transform_output=present_output())
    return Features(named_encoder, fitted), named_encoder.transform(output)


def _seeded_copy(transformer: Any, seed: int) -> Any:
    """An unfitted copy, in which every step that has no seed gets this one."""
    from sklearn.base import clone

    copied = clone(transformer)
    for name, value in copied.get_params().items():
        if name.endswith("random_state") and value is None:
            copied.set_params(**{name: seed})
        # With this left on, scikit-learn 1.6 keeps a class in the model that later versions lack.
        if name.endswith("force_int_remainder_cols") and value is True:
            copied.set_params(**{name: False})
    return copied


def _encoder_for(output: Table, labels: NDArray[Any], is_exact: bool) -> Encoder:
    """An encoder of a transformer's output, whose columns get their types as a table's do."""
    schema = Schema.fit(output, parse_text=False)
    if is_exact:
        schema = schema.exactly()
    return with_ordinary_values(schema, output, pd.factorize(labels)[0]).encoder


def _output_names(transformer: Any, output: Table, transformer_input: Any) -> list[str]:
    """The output's own names, or else those that the transformer gives it, or else its positions."""
    if not has_names(output):
        with suppress(AttributeError, ValueError):  # Naming outputs is optional for a transformer.
            input_names = getattr(transformer_input, "columns", None)
            names = [str(name) for name in transformer.get_feature_names_out(input_names)]
            if len(names) == output.shape[1]:
                return names
    return column_names(output)


class InputForm(NamedTuple):
    """One way to give the features to a transformer."""

    schema: Schema
    preprocessor: Preprocessor


def suited_input(transformer: Any, features: Table, labels: NDArray[Any], schema: Schema, seed: int) -> InputForm:
    """Find the first form of the features on which the transformer can be fitted.

    First they are given in their types, then with dates as numbers, and then with "$5" and the like left as text.
    Most of scikit-learn's transformers refuse dates, and a user's own may do its own reading of text.
    """
    if isinstance(transformer, type) or not hasattr(transformer, "fit_transform"):
        raise TypeError(f"preprocessor must be an instance of a scikit-learn transformer, not {transformer!r}.")
    unread = _left_as_written(features, schema)
    forms = _forms_to_try(transformer, schema, unread)
    if len(forms) == 1:
        return forms[0]

    errors = []
    for form in forms:
        try:
            with warnings.catch_warnings(action="ignore"):
                fit_preprocessed(form.preprocessor, features, labels, form.schema, seed)
        except Exception as error:  # A user's transformer may refuse its input with any error.
            errors.append(error)
            continue
        if form.schema is not schema:
            warnings.warn(
                f"The preprocessor fails on {listed(unread)} as numbers or dates ({errors[0]!r:.120}), so it gets them "
                f"as written. To say that this is meant, pass column_types={dict.fromkeys(unread, 'category')}.",
                stacklevel=2,
            )
        return form
    raise errors[0]


def _forms_to_try(transformer: Any, schema: Schema, unread: dict[str, ColumnType]) -> list[InputForm]:
    """The forms of input that differ for this table, the preferred one first. `unread` is from `_left_as_written`."""
    forms = [InputForm(schema, Preprocessor(transformer))]
    if any(isinstance(column, DateColumn | DurationColumn) for column in schema.columns):
        forms.append(InputForm(schema, Preprocessor(transformer, dates_as_numbers=True)))
    if unread:
        columns = tuple(unread.get(column.name, column) for column in schema.columns)
        doubts = {name: sentences for name, sentences in schema.doubts.items() if name not in unread}
        forms.append(InputForm(replace(schema, columns=columns, doubts=doubts), Preprocessor(transformer)))
    return forms


def _left_as_written(features: Table, schema: Schema) -> dict[str, ColumnType]:
    """For each number or date that the schema parses from text, a type that leaves its cells as they are."""
    if schema.is_sparse:
        return {}
    unread: dict[str, ColumnType] = {}
    for column, (_, cells) in zip(schema.columns, features.items(), strict=False):
        is_parsed = isinstance(column, Quantity) and not holds_numbers(cells) and cells.dtype.kind not in "mM"
        if not is_parsed:
            continue
        if pd.api.types.infer_dtype(cells, skipna=True) == "string":
            as_category = Stated({column.name: "category"})
            unread[column.name] = Inference(cells, column.name, as_category, for_preprocessor=True).decide()
        else:
            unread[column.name] = RawColumn(column.name, "passed to the preprocessor as it is")
    return unread
