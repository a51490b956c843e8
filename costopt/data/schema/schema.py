"""What each column of X is. It is fitted once, saved with the model, and applied on every way in."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from costopt._base.numbers import NumberFormat, may_be_text, telling_cells
from costopt._base.tables import Table, column_names, column_of
from costopt.data.features.encoding import Encoder, each_column
from costopt.data.schema.column_types import (
    ColumnType,
    DateColumn,
    DurationColumn,
    EmptyColumn,
    NumberColumn,
    column_from_json,
)
from costopt.data.schema.inputs import Inputs, names_in
from costopt.data.schema.type_inference import Inference, Stated, settled_on

__all__ = ["Inputs", "Schema", "amounts_in", "names_in"]


@dataclass(frozen=True, eq=False)
class Schema:
    """The type of each column of X, by which new rows are read as the training rows were."""

    inputs: Inputs
    columns: tuple[ColumnType, ...]  # The type of each feature.
    is_sparse: bool = False
    others: tuple[NumberColumn, ...] = ()  # The formats of numbers that are no features, such as costs.
    doubts: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By column, what the user should check.
    is_exact: bool = False  # Whether each number stays as it is, in float64.
    quotes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # The cells in the doubts. They are never saved.

    @classmethod
    def fit(
        cls,
        table: Table,
        ignore: Any = None,
        column_types: Any = None,
        amounts: Sequence[NumberColumn] = (),
        *,
        for_preprocessor: bool = False,
        parse_text: bool = True,
        fuller: Mapping[str, pd.Series] | None = None,
    ) -> "Schema":
        """Decide the type of each feature of a training table.

        `amounts` are the types of the cost columns, which are decided already. `for_preprocessor` says that a user's
        preprocessor gets the columns, and not the trees. Without `parse_text`, text is always categories.

        If the table is a sample of a larger one, `fuller` has by column the cells of the whole that could change its
        type, such as each level twice.
        """
        inputs = Inputs.of(table, ignore)
        stated = Stated.of(column_types, inputs.columns)
        if sparse.issparse(table):
            if set(stated.kinds.values()) - {"number"}:
                raise ValueError("A sparse matrix holds only numbers. To use column_types, pass a DataFrame.")
            return cls(inputs, tuple(NumberColumn(name, "numbers") for name in inputs.features), is_sparse=True)

        features = inputs.select(table)
        cost_names = {amount.name for amount in amounts}
        telling_by_name = {} if fuller is None else fuller
        doubts = {}
        quotes = {}

        def decide(position: int) -> ColumnType:
            name = inputs.features[position]
            inference = Inference(
                features.iloc[:, position],
                name,
                stated,
                for_preprocessor=for_preprocessor,
                parse_text=parse_text,
                others=telling_by_name.get(name),
                is_cost=name in cost_names,
            )
            column = inference.decide()
            if inference.doubts:
                doubts[name] = inference.doubts
                quotes[name] = inference.quotes
            return column

        columns = each_column(decide, range(len(inputs.features)))
        return cls(inputs, tuple(columns), doubts=doubts, quotes=quotes).with_others(table, stated, amounts)

    def with_others(self, table: Table, stated: Stated, amounts: Sequence[NumberColumn]) -> "Schema":
        """A copy with `others` set: the types that read numbers from the cost columns and the ignored columns.

        An ignored column is among them if its decimal mark is known, since it may serve as a size or as weights.
        """
        ignored_cells = {}
        if isinstance(table, pd.DataFrame):
            ignored_cells = {name: column_of(table, name) for name in self.inputs.columns if name not in self.by_name}

        others = {}
        for name, number_format in settled_on(ignored_cells, stated).formats.items():
            if number_format.decimal and name not in self.by_name:
                others[name] = NumberColumn(name, written=number_format)
        for amount in amounts:
            if not isinstance(self.by_name.get(amount.name), NumberColumn):
                others[amount.name] = amount
        return replace(self, others=tuple(others[name] for name in sorted(others)))

    def numbers(self, name: Any) -> NumberColumn:
        """The type that reads this column as numbers: the one from training, or else one that knows no format."""
        for column in (*self.others, self.by_name.get(str(name))):
            if isinstance(column, NumberColumn) and column.name == str(name):
                return column
        return NumberColumn(str(name))

    def tellers(self, others: Iterable[Any] = ()) -> dict[str, Callable[[pd.Series], pd.Series]]:
        """By name, for each column of numbers or dates, a function that picks the few cells that show its format.

        So "0,5" shows a decimal comma, and "25/12/2018" that the day comes first. Those are the *telling* cells.
        `others` names further columns in which numbers are wanted.
        """
        number_names = [column.name for column in self.columns if isinstance(column, NumberColumn)]
        for_numbers = dict.fromkeys([*number_names, *map(str, others)], telling_cells)
        for_dates = {column.name: column.telling for column in self.columns if isinstance(column, DateColumn)}
        return {**for_numbers, **for_dates}

    def reading(self, source: NumberFormat, telling: Mapping[str, pd.Series]) -> "Schema":
        """A copy with each decimal mark and date format fixed, so that all parts of a large table are read alike.

        `telling` has, by column, the cells that `tellers` picked from all the parts. `source` is what the table's file
        and its flags say of its numbers.
        """
        columns = dict(self.by_name)
        others = {column.name: column for column in self.others}
        for name, cells in telling.items():
            feature = self.by_name.get(name)
            if isinstance(feature, DateColumn):
                columns[name] = feature.settled(cells)
                continue
            number_type = replace(self.numbers(name), given=source)
            settled_type = number_type.settled(cells[~cells.isin(number_type.marks)])
            if isinstance(feature, NumberColumn):
                columns[name] = settled_type
            else:
                others[name] = settled_type
        return replace(self, columns=tuple(columns.values()), others=tuple(others.values()))

    @cached_property
    def encoder(self) -> Encoder:
        """What turns the features into the matrix that the trees get."""
        return Encoder(self.columns, self.is_sparse, self.is_exact)

    def exactly(self) -> "Schema":
        """A copy that keeps each number as it is, in float64."""
        return replace(self, is_exact=True)

    @cached_property
    def by_name(self) -> dict[str, ColumnType]:
        """The type of each feature, by its name."""
        return {column.name: column for column in self.columns}

    @cached_property
    def required(self) -> tuple[str, ...]:
        """The features that new rows must have."""
        return tuple(column.name for column in self.columns if not isinstance(column, EmptyColumn))

    def without(self, names: Collection[str], note: str = "") -> "Schema":
        """A copy in which these features are unused, so that new rows need not have them."""
        if not self.by_name.keys() & names:
            return self
        unused_columns = {name: EmptyColumn(name, note, dtype="object") for name in names}
        return replace(self, columns=tuple(unused_columns.get(column.name, column) for column in self.columns))

    def with_doubts(self, more: Mapping[str, str]) -> "Schema":
        """A copy with one more doubt about each of these features."""
        doubts = {}
        for name in self.by_name:
            sentences = list(self.doubts.get(name, ()))
            if name in more:
                sentences.append(more[name])
            if sentences:
                doubts[name] = sentences
        return replace(self, doubts=doubts)

    def without_quotes(self) -> "Schema":
        """A copy to save once the user has been warned, with a blank wherever a doubt shows a cell."""
        doubts = {}
        for name, sentences in self.doubts.items():
            for quote in self.quotes.get(name, ()):
                sentences = [sentence.replace(quote, "…") for sentence in sentences]
            doubts[name] = sentences
        return replace(self, doubts=doubts, quotes={})

    def select(self, table: Table) -> Table:
        """The features of an aligned table, in training order. An unused one that it lacks is filled with gaps."""
        has_unused_features = len(self.required) < len(self.columns)
        if has_unused_features and isinstance(table, pd.DataFrame):
            absent_names = set(self.by_name) - set(self.required) - set(column_names(table))
            if absent_names:
                return self.inputs.select(table.assign(**dict.fromkeys(absent_names, np.nan)))
        return self.inputs.select(table)

    def typed(self, features: Table, dates_as_numbers: bool = False) -> Table:
        """The features in the types that they had in training, with amounts and dates read from their text.

        With `dates_as_numbers`, dates and durations are seconds, and parts such as the weekday follow the features.
        """
        if self.is_sparse and sparse.issparse(features):
            return features
        if self.is_sparse:
            return sparse.csr_matrix(features.to_numpy(float))
        frame = pd.DataFrame(features.toarray()) if sparse.issparse(features) else features
        date_parts: dict[str, Any] = {}

        def read(position: int) -> Any:
            column = self.columns[position]
            cells = frame.iloc[:, position]
            if dates_as_numbers and isinstance(column, DateColumn | DurationColumn):
                seconds = column.parse(cells)
                # The first output is the time itself, and the others are its parts.
                date_parts.update(zip(column.outputs[1:], column.encode(seconds)[1:], strict=True))
                return seconds
            return pd.Series(column.typed(cells)).reset_index(drop=True)

        typed_cells = each_column(read, range(len(self.columns)))
        typed_features = dict(zip(self.by_name, typed_cells, strict=True))
        return pd.DataFrame(typed_features | date_parts).set_axis(frame.index)

    def for_costs(self, table: Table, names: Sequence[Any]) -> Table:
        """A frame of the named cost columns that the table has, read as numbers in the way of training."""
        return amounts_in(table, [self.numbers(name) for name in names])

    def amounts(self, given: Any) -> Any:
        """Sizes or weights as numbers, if they are a named column of text. Anything else stays as it is."""
        if not may_be_text(given) or given.name is None:
            return given
        # With `is_money`, a cell with two readings, such as "1,234", is refused and never guessed at.
        values = self.numbers(given.name).floats(given, is_money=True)
        return pd.Series(values, index=given.index, name=given.name)

    @property
    def formats(self) -> list[list[str | None]]:
        """For each feature, a list of its type, its dates' format and its decimal comma, as in ["number", None, ","].

        The same cells can be read in several ways, so this is compared as well as a hash of the data.
        """
        formats = []
        for column in self.columns:
            stored = column.to_json()
            has_commas = isinstance(column, NumberColumn) and column.written.decimal == ","
            decimal_comma = "," if has_commas else None
            formats.append([stored["type"], stored.get("format"), decimal_comma])
        return formats

    def to_frame(self, cost_columns: Sequence[Any] = ()) -> pd.DataFrame:
        """A table for the user, with the kind of each column of X and a note on how it is read."""
        cost_names = {str(name) for name in cost_columns}
        rows = []
        for name in self.inputs.columns:
            if name in self.by_name:
                column = self.by_name[name]
                rows.append((column.kind, ". ".join([column.note, *self.doubts.get(name, ())])))
            elif name in cost_names:
                rows.append(("unused", "read for the costs only"))
            else:
                rows.append(("unused", "ignored"))
        return pd.DataFrame(rows, index=pd.Index(self.inputs.columns, name="column"), columns=["kind", "note"])

    def to_json(self) -> dict[str, Any]:
        return {
            "inputs": list(self.inputs.columns),
            **self.encoder.to_json(),
            "others": [column.to_json() for column in self.others],
            "doubts": dict(self.doubts),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Schema":
        columns = tuple(map(column_from_json, stored["columns"]))
        inputs = Inputs(tuple(stored["inputs"]), tuple(column.name for column in columns))
        others: Any = tuple(map(column_from_json, stored["others"]))
        return cls(
            inputs,
            columns,
            is_sparse=stored["sparse"],
            others=others,
            doubts=dict(stored["doubts"]),
            is_exact=stored.get("exact") is True,
        )


def amounts_in(table: Table, amounts: Sequence[NumberColumn]) -> pd.DataFrame:
    """A frame of the table's columns that `amounts` names, each read as numbers by its type.

    A column that the table lacks is left out, and dates and durations stay as they are. Reading a cost refuses both.
    """
    values = {}
    for amount in amounts:
        cells = column_of(table, amount.name)
        if cells is None:
            continue
        if cells.dtype.kind in "mM":
            values[amount.name] = cells.array
        else:
            values[amount.name] = amount.floats(cells, is_money=True)
    index = table.index if isinstance(table, pd.DataFrame) else None
    return pd.DataFrame(values, index=index)
