"""Typed columns as the float32 matrix that XGBoost reads.

Levels get codes of our own, because XGBoost 3.2 confuses non-ASCII categories and refuses unseen ones.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from costopt._base.arrays import Floats
from costopt._base.labels import listed
from costopt._base.tables import Table, take_rows
from costopt.data.features.derived import Cells, Step, Words
from costopt.data.features.notes import Notes
from costopt.data.schema.column_types import (
    CategoryColumn,
    ColumnType,
    DateColumn,
    NumberColumn,
    TextColumn,
    column_from_json,
)

Values: TypeAlias = Any  # a float32 array or CSR matrix
_ROWS_AT_ONCE = 20_000  # A step works in float64, on copies of its columns. This keeps those small.


class Reading(NamedTuple):
    """Some rows, as the matrix of the table's own columns and the `cells` that derived columns need besides."""

    values: Values
    cells: Cells

    def rows(self, rows: Any) -> "Reading":
        return Reading(take_rows(self.values, rows), {position: cells[rows] for position, cells in self.cells.items()})


@dataclass(frozen=True, eq=False)
class Encoder:
    """XGBoost reads a sparse matrix's zeros as missing and a dense one's as 0, so input takes the training form.

    An exact encoder gives float64, for an estimator other than XGBoost. `derive` adds the columns of any `steps`.
    """

    columns: tuple[ColumnType, ...]
    is_sparse: bool
    is_exact: bool = False
    steps: tuple[Step, ...] = ()

    @property
    def dtype(self) -> type:
        return np.float64 if self.is_exact else np.float32

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The matrix's columns: one for each of the table's, then the parts of its dates, and then the derived ones."""
        own = *(one.name for one in self.columns), *(name for one in self.columns for name in one.outputs[1:])
        return *own, *(name for step in self.steps for name in step.names(own))

    @property
    def n_own(self) -> int:
        return len(self.sources)

    @cached_property
    def inputs(self) -> list[dict[int, float]]:
        """For each of the matrix's columns, those that it comes from, with their shares of it."""
        return [*({at: 1.0} for at in range(self.n_own)), *(inputs for step in self.steps for inputs in step.inputs)]

    @cached_property
    def text_columns(self) -> list[int]:
        return [at for at, one in enumerate(self.columns) if isinstance(one, TextColumn)]

    @cached_property
    def date_columns(self) -> list[int]:
        """Those between which a span can be taken, so none if there is only one."""
        positions = [position for position, column in enumerate(self.columns) if isinstance(column, DateColumn)]
        return positions if len(positions) > 1 else []

    def derive(self, reading: Reading, known: dict[Step, Any] | None = None) -> Values:
        """The matrix of the table's own columns, and the derived ones. `known` keeps those for other encoders."""
        if not self.steps:
            return reading.values
        known = {} if known is None else known
        for step in self.steps:
            if step not in known:
                known[step] = self.columns_of(step, reading)
        return np.hstack([reading.values, *(known[step] for step in self.steps)])

    def columns_of(self, step: Step, reading: Reading) -> Values:
        is_long = isinstance(reading.values, np.ndarray) and len(reading.values) > _ROWS_AT_ONCE
        if is_long and not isinstance(step, Words):
            starts = range(0, len(reading.values), _ROWS_AT_ONCE)
            parts = (reading.rows(slice(start, start + _ROWS_AT_ONCE)) for start in starts)
            return np.concatenate([self.columns_of(step, part) for part in parts])
        with np.errstate(all="ignore"):
            return step(*reading).astype(self.dtype)

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """The table's column behind each of the matrix's, but for the derived ones."""
        return *(one.name for one in self.columns), *(one.name for one in self.columns for _ in one.outputs[1:])

    @cached_property
    def levels(self) -> Mapping[int, tuple[str, ...]]:
        """What each code stands for, in each column of codes."""
        columns = enumerate(self.columns)
        return {position: column.coded for position, column in columns if isinstance(column, CategoryColumn)}

    @property
    def feature_types(self) -> list[str] | None:
        return ["c" if position in self.levels else "q" for position in range(len(self.names))] if self.levels else None

    def read(self, table: Table) -> Reading:
        """`table` has the features in training order."""
        with np.errstate(over="ignore"):
            if self.is_sparse:
                reading = Reading(self._sparse(table if sparse.issparse(table) else self._as_sparse(table)), {})
            else:
                reading = self._dense(pd.DataFrame(table.toarray()) if sparse.issparse(table) else table)
        values = reading.values
        infinite = np.isinf(values.data if self.is_sparse else values)
        if infinite.any():
            columns = np.unique(values.indices[infinite]) if self.is_sparse else np.flatnonzero(infinite.any(axis=0))
            raise too_large([self.names[column] for column in columns])
        return reading

    def transform(self, table: Table) -> Values:
        return self.derive(self.read(table))

    @cached_property
    def _plain_fills(self) -> Floats | None:
        """If every column is numbers that need no more than their gaps filled: each one's fill, or NaN."""
        fills = []
        for column in self.columns:
            if not isinstance(column, NumberColumn) or column.knots or column.origin or not column.is_plain:
                return None
            fills.append(np.nan if column.fill is None else column.fill)
        return np.array(fills, self.dtype)

    def _dense(self, frame: pd.DataFrame) -> Reading:
        values: Values = np.empty((len(frame), self.n_own), self.dtype)
        are_numbers = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes.tolist())
        if are_numbers and self._plain_fills is not None:
            for start in range(0, len(frame), _ROWS_AT_ONCE):
                part = values[start : start + _ROWS_AT_ONCE]
                part[:] = frame.iloc[start : start + _ROWS_AT_ONCE].to_numpy(self.dtype)
                np.copyto(part, self._plain_fills, where=np.isnan(part))
            return Reading(values, {})

        cells: dict[int, Any] = {}
        next_part = itertools.count(len(self.columns))

        def read_column(position: int) -> None:
            column, given = self.columns[position], frame.iloc[:, position]
            parsed = column.parse(given)
            values[:, position], *parts = column.encode(parsed)
            for part in parts:
                values[:, next(next_part)] = part
            if isinstance(column, TextColumn):
                cells[position] = Notes(column.as_arrow(given))
            elif position in self.date_columns:
                cells[position] = parsed[:, None]

        each_column(read_column, range(len(self.columns)))
        return Reading(values, cells)

    def _as_sparse(self, frame: pd.DataFrame) -> Values:
        if not all(dtype.kind in "biuf" for dtype in frame.dtypes):
            frame = pd.DataFrame({one.name: one.typed(frame.iloc[:, at]) for at, one in enumerate(self.columns)})
        return sparse.csr_matrix(frame.to_numpy(float, na_value=np.nan))

    def _sparse(self, table: Table) -> Values:
        shifted = [
            (position, column)
            for position, column in enumerate(self.columns)
            if isinstance(column, NumberColumn) and (column.knots or column.origin)
        ]
        values = table.astype(float if shifted else self.dtype)
        values.sum_duplicates()
        values.eliminate_zeros()
        for position, column in shifted:
            in_column = (values.indices == position) & np.isfinite(values.data)
            values.data[in_column] = column.encode(values.data[in_column])[0]
        return values.astype(self.dtype, copy=False)

    def to_json(self) -> dict[str, Any]:
        exact = {"exact": True} if self.is_exact else {}
        return {"columns": [one.to_json() for one in self.columns], "sparse": self.is_sparse, **exact}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Encoder":
        return cls(tuple(map(column_from_json, stored["columns"])), stored["sparse"], stored.get("exact") is True)


def hiding(values: Values, columns: Sequence[int]) -> Values:
    """A copy in which these columns are zero."""
    if not len(columns):
        return values
    values = values.copy()
    values[:, list(columns)] = 0
    return values


def too_large(names: Sequence[str]) -> ValueError:
    return ValueError(
        f"The column {listed(names)} holds infinite values, or values too large for float32. Replace them with a "
        "finite number, or with NaN for missing."
    )


class ColumnErrors(ValueError):
    """The faults of several columns, so that all can be mended at once."""

    def __init__(self, message: str, errors: Sequence[Exception] = ()) -> None:
        super().__init__(message)
        self.errors = errors


def each_column(read: Callable[[Any], Any], columns: Iterable[Any]) -> list[Any]:
    """What `read` gives for each. Their errors are raised together."""
    results, errors = [], []
    for column in columns:
        try:
            results.append(read(column))
        except ValueError as error:
            errors.append(error)
    if errors:
        raise errors[0] if len(errors) == 1 else ColumnErrors("\n".join(map(str, errors)), errors)
    return results
