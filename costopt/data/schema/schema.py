"""What each column of X is. It is fitted once, saved with the model, and applied on every way in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from costopt._base.advice import COLUMN_TYPES, NEW_STUDY
from costopt._base.labels import listed
from costopt._base.numbers import cells_as_text, decimal_mark
from costopt._base.tables import Table, column_names, column_of
from costopt.data.features.encoding import Encoder, each_column, sparse_columns
from costopt.data.fingerprint import fingerprint
from costopt.data.schema.column_types import ColumnType, EmptyColumn, NumberColumn, Quantity, column_from_json
from costopt.data.schema.input_names import Inputs
from costopt.data.schema.type_inference import RANKED, Inference, format_1_column, holds_numbers

KINDS = ("number", "category", "date")


@dataclass(frozen=True, eq=False)
class Schema:
    """`columns` has the type of each feature. `doubts` is what the user should check, by column."""

    inputs: Inputs
    columns: tuple[ColumnType, ...]
    is_sparse: bool = False
    decimal_commas: tuple[str, ...] = ()  # The cost columns that are written so.
    doubts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    is_exact: bool = False

    @classmethod
    def fit(
        cls,
        table: Table,
        ignore: Any = None,
        column_types: Any = None,
        cost_columns: Sequence[Any] = (),
        *,
        for_preprocessor: bool = False,
        parse_text: bool = True,
        by_dtype: bool = False,
        fuller: Mapping[str, pd.Series] | None = None,
    ) -> "Schema":
        """If the table is a sample, `fuller` has its columns with the telling cells of the other rows added."""
        inputs = Inputs.of(table, ignore)
        stated, features = stated_types(column_types, inputs.columns), inputs.select(table)
        if sparse.issparse(table):
            if set(stated.values()) - {"number"}:
                raise ValueError("A sparse matrix holds only numbers. To use column_types, pass a DataFrame.")
            return cls(inputs, sparse_columns(features, inputs.features, not by_dtype), True)
        named = list(zip(inputs.features, (column for _, column in features.items()), strict=True))
        named = [(name, (fuller or {}).get(name, column)) for name, column in named]
        if by_dtype:
            schema = cls(inputs, tuple(format_1_column(column, name, for_preprocessor) for name, column in named))
            if changed := [one.name for one in schema.columns if stated.get(one.name, one.kind) != one.kind]:
                raise ValueError(
                    "This study began under costopt 1.0 and keeps its encoding, so "
                    + (COLUMN_TYPES + f" cannot change {listed(changed)}. Start afresh with " + NEW_STUDY + ".")
                )
            return schema
        inferences = [Inference(column, name, stated.get(name), for_preprocessor, parse_text) for name, column in named]
        columns = each_column(Inference.decide, inferences)
        commas = tuple(str(name) for name in cost_columns if _has_decimal_commas(column_of(table, name)))
        return cls(inputs, tuple(columns), False, commas, {one.name: one.doubts for one in inferences if one.doubts})

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.columns, self.is_sparse, self.is_exact)

    def exactly(self) -> "Schema":
        """With each number as it is, in float64, and never as its rank."""
        columns = tuple(
            replace(one, knots=(), note=one.note.replace(RANKED, "")) if isinstance(one, Quantity) else one
            for one in self.columns
        )
        return replace(self, columns=columns, is_exact=True)

    @cached_property
    def by_name(self) -> dict[str, ColumnType]:
        return {column.name: column for column in self.columns}

    @cached_property
    def required(self) -> tuple[str, ...]:
        """The features that new rows must have."""
        return tuple(column.name for column in self.columns if not isinstance(column, EmptyColumn))

    def with_doubts(self, more: Mapping[str, str]) -> "Schema":
        doubts = {name: [*self.doubts.get(name, ()), *([more[name]] if name in more else [])] for name in self.by_name}
        return replace(self, doubts={name: own for name, own in doubts.items() if own})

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
            parts.update(zip(own.outputs[1:], own.encode(column)[1:], strict=True))
            return own.parse(column)

        typed = dict(zip(self.by_name, each_column(read, range(len(self.columns))), strict=True))
        return pd.DataFrame(typed | parts).set_axis(frame.index)

    def for_costs(self, table: Table, names: Sequence[Any]) -> Table:
        """The table with its cost columns read as in training, whatever these few rows might suggest."""
        read = {}
        for name in map(str, names):
            column = column_of(table, name)
            if column is not None and not holds_numbers(column):
                comma = name in self.decimal_commas or getattr(self.by_name.get(name), "decimal", ".") == ","
                column = pd.Series(NumberColumn(name, decimal="," if comma else ".").parse(column))
            if column is not None:
                read[name] = column.reset_index(drop=True)
        return pd.DataFrame(read)

    @property
    def digest(self) -> str:
        """Of how the columns are read. With the data's own fingerprint, that settles the matrix."""
        read = ("type", "format", "decimal")
        return fingerprint([[column.to_json().get(key) for key in read] for column in self.columns])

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
            "decimal_commas": self.decimal_commas,
            "doubts": dict(self.doubts),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Schema":
        columns = tuple(map(column_from_json, stored["columns"]))
        inputs = Inputs(tuple(stored["inputs"]), tuple(column.name for column in columns))
        found = cls(inputs, columns, stored["sparse"], tuple(stored["decimal_commas"]), dict(stored["doubts"]))
        return replace(found, is_exact=stored.get("exact") is True)


def stated_types(column_types: Any, names: Sequence[str]) -> dict[str, str]:
    if not isinstance(column_types, Mapping | None):
        raise TypeError(f"column_types must be a dict by column, such as {{'zip': 'category'}}, not {column_types!r}.")
    stated = {str(name): kind for name, kind in (column_types or {}).items()}
    if unknown := [name for name in stated if name not in names]:
        raise ValueError(
            COLUMN_TYPES + f" names {listed(unknown)}, which X lacks. Its columns are {listed(names, 30)}."
        )
    for name, kind in stated.items():
        if not isinstance(kind, str) or (kind not in KINDS and "%" not in kind):
            raise ValueError(
                COLUMN_TYPES + f" has {kind!r} for {name!r}. It takes {listed(KINDS)}, or a format such as '%d/%m/%Y'."
            )
    return stated


def _has_decimal_commas(column: pd.Series | None) -> bool:
    return column is not None and not holds_numbers(column) and decimal_mark(cells_as_text(column)) == ","
