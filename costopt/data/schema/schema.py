"""What each column of X is. It is fitted once, saved with the model, and applied on every way in."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from costopt._base.labels import listed
from costopt._base.numbers import NumberFormat, may_be_text, telling_cells, written_cells
from costopt._base.tables import (
    Table,
    as_records,
    as_table,
    column_names,
    column_of,
    has_names,
    records_frame,
    respelt_names,
    take_columns,
)
from costopt.data.features.encoding import Encoder, each_column
from costopt.data.schema.column_types import (
    ColumnType,
    DateColumn,
    EmptyColumn,
    NumberColumn,
    Quantity,
    column_from_json,
)
from costopt.data.schema.type_inference import Inference, Stated, settled_on


@dataclass(frozen=True)
class Inputs:
    """`columns` is all of the training X, and `features` the part that the model learnt from."""

    columns: tuple[str, ...]
    features: tuple[str, ...]

    @classmethod
    def of(cls, table: Table, ignore: Any) -> "Inputs":
        columns = column_names(table)
        if len(set(columns)) < len(columns):
            raise ValueError("X has columns whose names read the same as text, such as 1 and '1'. Rename one.")
        ignored = names_in(ignore)
        if unknown := [name for name in ignored if name not in columns]:
            raise ValueError(f"ignore names {listed(unknown)}, which X lacks. Its columns are {listed(columns, 30)}.")
        features = tuple(name for name in columns if name not in ignored)
        if not features:
            raise ValueError(
                f"X has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required. Add one, or ignore fewer."
            )
        return cls(tuple(columns), features)

    @property
    def ignored(self) -> list[str]:
        features = set(self.features)
        return [name for name in self.columns if name not in features]

    @property
    def named(self) -> bool:
        return self.columns != tuple(str(position) for position in range(len(self.columns)))

    def align(self, X: Any) -> Table:
        """X under the training names. Columns match by name, or by position where either side has no names."""
        X = records_frame(rows, set(self.features)) if (rows := as_records(X)) else X
        table = as_table(X)
        if not rows and self.named and has_names(table) and (cased := respelt_names(column_names(table), self.columns)):
            table = table.rename(columns=cased)
        # A frame's columns 0, 1, 2 are names if the model knows them, and an array's never are.
        is_frame = isinstance(X, pd.DataFrame) or hasattr(X, "to_pandas")
        if (has_names(table) and self.named) or (is_frame and set(self.features) <= set(column_names(table))):
            return table
        if table.shape[1] not in (len(self.columns), len(self.features)):
            raise ValueError(
                f"X has {table.shape[1]} features, but CostModel is expecting {len(self.columns)} features as input."
            )
        if not self.named and table.shape[1] == len(self.columns) and not has_names(table):
            return table
        frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table.toarray())
        return frame.set_axis(self.columns if table.shape[1] == len(self.columns) else self.features, axis=1)

    def select(self, table: Table) -> Table:
        """The feature columns of an aligned table, in training order."""
        position = {name: index for index, name in enumerate(column_names(table))}
        if missing := [name for name in self.features if name not in position]:
            raise ValueError(f"X lacks the columns {listed(missing)}, which the model was trained on.")
        return take_columns(table, [position[name] for name in self.features])


@dataclass(frozen=True, eq=False)
class Schema:
    """`columns` has the type of each feature, and `others` the format of numbers that are none, such as costs.

    `doubts` is what the user should check, by column. `quotes` are the cells that those show, which are never saved.
    """

    inputs: Inputs
    columns: tuple[ColumnType, ...]
    is_sparse: bool = False
    others: tuple[NumberColumn, ...] = ()
    doubts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    is_exact: bool = False
    quotes: Mapping[str, Sequence[str]] = field(default_factory=dict)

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
        """`amounts` are the cost columns, which are settled already.

        If the table is a sample, `fuller` has the telling cells of all the rows, with each level twice at most.
        """
        inputs = Inputs.of(table, ignore)
        stated, features = Stated.of(column_types, inputs.columns), inputs.select(table)
        if sparse.issparse(table):
            if set(stated.kinds.values()) - {"number"}:
                raise ValueError("A sparse matrix holds only numbers. To use column_types, pass a DataFrame.")
            return cls(inputs, tuple(NumberColumn(name, "numbers") for name in inputs.features), True)
        priced = {own.name for own in amounts}
        doubts, quotes = {}, {}

        def decide(position: int) -> ColumnType:
            name, cells = inputs.features[position], features.iloc[:, position]
            inference = Inference(
                cells, name, stated, for_preprocessor, parse_text, (fuller or {}).get(name), name in priced
            )
            column = inference.decide()
            if inference.doubts:
                doubts[name], quotes[name] = inference.doubts, inference.quotes
            return column

        columns = each_column(decide, range(len(inputs.features)))
        return cls(inputs, tuple(columns), doubts=doubts, quotes=quotes).with_others(table, stated, amounts)

    def with_others(self, table: Table, stated: Stated, amounts: Sequence[NumberColumn]) -> "Schema":
        """An ignored column keeps its marks too, if they are known, since it may serve as a size or as weights."""
        unused = set(self.inputs.columns) - set(self.by_name) if isinstance(table, pd.DataFrame) else ()
        formats = settled_on({name: column_of(table, name) for name in unused}, stated).formats
        others = {name: NumberColumn(name, written=one) for name, one in formats.items() if one.decimal}
        others = {name: own for name, own in others.items() if name not in self.by_name}
        others |= {own.name: own for own in amounts if not isinstance(self.by_name.get(own.name), NumberColumn)}
        return replace(self, others=tuple(others[name] for name in sorted(others)))

    def numbers(self, name: Any) -> NumberColumn:
        """How any column is read where numbers are wanted, whether training had it or not."""
        known = (own for own in (*self.others, self.by_name.get(str(name))) if isinstance(own, NumberColumn))
        return next((own for own in known if own.name == str(name)), NumberColumn(str(name)))

    def tellers(self, others: Iterable[Any] = ()) -> dict[str, Callable[[pd.Series], pd.Series]]:
        """For new rows that come in parts: by column, what picks the few cells of a part that show its format."""
        dates = {own.name: own.telling for own in self.columns if isinstance(own, DateColumn)}
        numbers = [own.name for own in self.columns if isinstance(own, NumberColumn)]
        return {**dict.fromkeys([*numbers, *map(str, others)], telling_cells), **dates}

    def reading(self, source: NumberFormat, telling: Mapping[str, pd.Series]) -> "Schema":
        """With these columns' formats settled by the `telling` cells of all the parts."""
        settled: dict[str, Any] = {}
        for name, cells in telling.items():
            if isinstance(dates := self.by_name.get(name), DateColumn):
                settled[name] = dates.settled(cells)
            else:
                own = self.numbers(name)
                settled[name] = replace(
                    own, given=source.settled(written_cells(cells[~cells.isin(own.marks)]), own.written)
                )
        kinds = NumberColumn | DateColumn
        columns = tuple(settled.pop(own.name, own) if isinstance(own, kinds) else own for own in self.columns)
        return replace(self, columns=columns, others=tuple(({own.name: own for own in self.others} | settled).values()))

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.columns, self.is_sparse, self.is_exact)

    def exactly(self) -> "Schema":
        """With each number as it is, in float64."""
        return replace(self, is_exact=True)

    @cached_property
    def by_name(self) -> dict[str, ColumnType]:
        return {column.name: column for column in self.columns}

    @cached_property
    def required(self) -> tuple[str, ...]:
        """The features that new rows must have."""
        return tuple(column.name for column in self.columns if not isinstance(column, EmptyColumn))

    def without(self, names: Collection[str], note: str = "") -> "Schema":
        """With these features unused, so that new rows need not have them."""
        if not self.by_name.keys() & names:
            return self
        unused = {name: EmptyColumn(name, note, (), "object") for name in names}
        return replace(self, columns=tuple(unused.get(column.name, column) for column in self.columns))

    def with_doubts(self, more: Mapping[str, str]) -> "Schema":
        doubts = {name: [*self.doubts.get(name, ()), *([more[name]] if name in more else [])] for name in self.by_name}
        return replace(self, doubts={name: own for name, own in doubts.items() if own})

    def without_quotes(self) -> "Schema":
        """Once the user has been warned, with a blank wherever a doubt shows a cell."""
        doubts = {}
        for name, sentences in self.doubts.items():
            for quote in self.quotes.get(name, ()):
                sentences = [sentence.replace(quote, "…") for sentence in sentences]
            doubts[name] = sentences
        return replace(self, doubts=doubts, quotes={})

    def select(self, table: Table) -> Table:
        """The features of an aligned table, in training order."""
        if len(self.required) < len(self.columns) and isinstance(table, pd.DataFrame):
            absent = set(self.by_name) - set(self.required) - set(column_names(table))
            table = table.assign(**dict.fromkeys(absent, np.nan)) if absent else table
        return self.inputs.select(table)

    def typed(self, features: Table, dates_as_numbers: bool = False) -> Table:
        """The features in the types that they had in training, with amounts and dates read from their text."""
        if self.is_sparse:
            return features if sparse.issparse(features) else sparse.csr_matrix(features.to_numpy(float))
        frame = pd.DataFrame(features.toarray()) if sparse.issparse(features) else features
        parts: dict[str, Any] = {}

        def read(position: int) -> Any:
            own, column = self.columns[position], frame.iloc[:, position]
            if not (dates_as_numbers and isinstance(own, Quantity)) or isinstance(own, NumberColumn):
                return pd.Series(own.typed(column)).reset_index(drop=True)
            parts.update(zip(own.outputs[1:], own.encode(values := own.parse(column))[1:], strict=True))
            return values

        typed = dict(zip(self.by_name, each_column(read, range(len(self.columns))), strict=True))
        return pd.DataFrame(typed | parts).set_axis(frame.index)

    def for_costs(self, table: Table, names: Sequence[Any]) -> Table:
        """The cost columns as numbers."""
        return amounts_in(table, [self.numbers(name) for name in names])

    def amounts(self, given: Any) -> Any:
        """For sizes and weights: a named column of text as numbers, and anything else as it is."""
        if not may_be_text(given) or given.name is None:
            return given
        return pd.Series(self.numbers(given.name).floats(given, is_money=True), given.index, name=given.name)

    @property
    def formats(self) -> list[list[str | None]]:
        """How each column is read. With the data's own fingerprint, that settles the matrix."""
        stored = [column.to_json() for column in self.columns]
        commas = ["," if one.get("written", {}).get("decimal") == "," else None for one in stored]
        return [[one["type"], one.get("format"), comma] for one, comma in zip(stored, commas, strict=True)]

    def to_frame(self, cost_columns: Sequence[Any] = ()) -> pd.DataFrame:
        rows = []
        for name in self.inputs.columns:
            if (own := self.by_name.get(name)) is None:
                rows.append(("unused", "read for the costs only" if name in map(str, cost_columns) else "ignored"))
            else:
                rows.append((own.kind, ". ".join([own.note, *self.doubts.get(name, ())])))
        return pd.DataFrame(rows, pd.Index(self.inputs.columns, name="column"), ["kind", "note"])

    def to_json(self) -> dict[str, Any]:
        return {
            "inputs": list(self.inputs.columns),
            **self.encoder.to_json(),
            "others": [own.to_json() for own in self.others],
            "doubts": dict(self.doubts),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Schema":
        columns = tuple(map(column_from_json, stored["columns"]))
        inputs = Inputs(tuple(stored["inputs"]), tuple(column.name for column in columns))
        others: Any = tuple(map(column_from_json, stored["others"]))
        return cls(inputs, columns, stored["sparse"], others, dict(stored["doubts"]), stored.get("exact") is True)


def amounts_in(table: Table, amounts: Sequence[NumberColumn]) -> pd.DataFrame:
    """Those of these columns that the table has, as numbers. Dates stay, and whoever wants a cost refuses them."""
    cells = [(own, column) for own in amounts if (column := column_of(table, own.name)) is not None]
    read = {own.name: one.array if one.dtype.kind in "mM" else own.floats(one, True) for own, one in cells}
    return pd.DataFrame(read, table.index if isinstance(table, pd.DataFrame) else None)


def names_in(option: Any) -> list[str]:
    """An option that takes a column's name, a list of names or None, as a list."""
    if option is None:
        return []
    if isinstance(option, Iterable) and not isinstance(option, str):
        return [str(name) for name in option]
    return [str(option)]
