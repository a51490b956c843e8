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

Values: TypeAlias = Any  # A model's matrix: a float32 array, or a CSR matrix.
_ROWS_AT_ONCE = 20_000  # A step works in float64, on copies of its columns. This keeps those small.


class Reading(NamedTuple):
    """Some rows, read but without their derived columns.

    `values` is the matrix of the table's own columns. `cells` has, by a column's position, what that matrix cannot hold
    and derived columns need: free text, and the exact seconds of dates.
    """

    values: Values
    cells: Cells

    def rows(self, rows: Any) -> "Reading":
        return Reading(take_rows(self.values, rows), {position: cells[rows] for position, cells in self.cells.items()})


@dataclass(frozen=True, eq=False)
class Encoder:
    """It turns a table's features into a model's matrix. `read` gives its own columns, and `derive` adds the `steps`.

    XGBoost reads a sparse matrix's zeros as missing and a dense one's as 0, so new rows take the form of training.
    An exact encoder gives float64, for an estimator other than XGBoost.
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
        base_names = [column.name for column in self.columns]
        base_names += [name for column in self.columns for name in column.outputs[1:]]
        derived_names = [name for step in self.steps for name in step.names(base_names)]
        return *base_names, *derived_names

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """The table's column behind each of the matrix's, but for the derived ones."""
        sources = [column.name for column in self.columns]
        sources += [column.name for column in self.columns for _ in column.outputs[1:]]
        return tuple(sources)

    @property
    def n_own(self) -> int:
        """How many of the matrix's columns are not derived."""
        return len(self.sources)

    @cached_property
    def inputs(self) -> list[dict[int, float]]:
        """For each of the matrix's columns, the positions of those that it comes from, with their shares of it.

        The table's own column 3 has {3: 1.0}, and the ratio of columns 0 and 3 has {0: 0.5, 3: 0.5}.
        """
        inputs = [{position: 1.0} for position in range(self.n_own)]
        for step in self.steps:
            inputs += step.inputs
        return inputs

    @cached_property
    def text_columns(self) -> list[int]:
        """The positions of the columns of free text."""
        return [position for position, column in enumerate(self.columns) if isinstance(column, TextColumn)]

    @cached_property
    def date_columns(self) -> list[int]:
        """The positions of the dates, so that the time between two can be derived. It is empty if there is only one."""
        positions = [position for position, column in enumerate(self.columns) if isinstance(column, DateColumn)]
        return positions if len(positions) > 1 else []

    @cached_property
    def levels(self) -> Mapping[int, tuple[str, ...]]:
        """By the position of each column of categories, the level that each of its codes stands for."""
        columns = enumerate(self.columns)
        return {position: column.coded for position, column in columns if isinstance(column, CategoryColumn)}

    @property
    def feature_types(self) -> list[str] | None:
        """XGBoost's mark for each column, "c" for a category and "q" for a quantity, or None if all are quantities."""
        if not self.levels:
            return None
        return ["c" if position in self.levels else "q" for position in range(len(self.names))]

    def transform(self, table: Table) -> Values:
        """The whole matrix of a table that has the features in training order."""
        return self.derive(self.read(table))

    def read(self, table: Table) -> Reading:
        """The table's own columns, encoded. `table` has the features in training order."""
        with np.errstate(over="ignore"):
            if self.is_sparse:
                reading = Reading(self._read_sparse(self._as_sparse(table)), {})
            else:
                reading = self._read_dense(_as_frame(table))
        self._refuse_infinite(reading.values)
        return reading

    def derive(self, reading: Reading, known: dict[Step, Any] | None = None) -> Values:
        """The whole matrix: the reading's columns, followed by the derived ones.

        `known` is a cache of each step's columns for these rows. It is read and added to, so encoders can share it.
        """
        if not self.steps:
            return reading.values
        columns_by_step = {} if known is None else known
        for step in self.steps:
            if step not in columns_by_step:
                columns_by_step[step] = self.columns_of(step, reading)
        return np.hstack([reading.values, *(columns_by_step[step] for step in self.steps)])

    def columns_of(self, step: Step, reading: Reading) -> Values:
        """The columns that one step derives. A long table goes in batches, unless the step reads words."""
        is_long = isinstance(reading.values, np.ndarray) and len(reading.values) > _ROWS_AT_ONCE
        if is_long and not isinstance(step, Words):
            batches = _batches(len(reading.values))
            return np.concatenate([self.columns_of(step, reading.rows(rows)) for rows in batches])
        with np.errstate(all="ignore"):
            return step(reading.values, reading.cells).astype(self.dtype)

    def _refuse_infinite(self, values: Values) -> None:
        numbers = values.data if self.is_sparse else values
        is_infinite = np.isinf(numbers)
        if not is_infinite.any():
            return
        if self.is_sparse:
            positions = np.unique(values.indices[is_infinite])
        else:
            positions = np.flatnonzero(is_infinite.any(axis=0))
        raise too_large([self.names[position] for position in positions])

    def _read_dense(self, frame: pd.DataFrame) -> Reading:
        """Encode a frame: at once if it has only numbers that need no more than a fill, and otherwise by column."""
        are_numbers = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes.tolist())
        if are_numbers and self._plain_fills is not None:
            return Reading(self._read_plain_numbers(frame, self._plain_fills), {})
        return self._read_by_column(frame)

    @cached_property
    def _plain_fills(self) -> Floats | None:
        """The value that fills each column's gaps, or NaN. It is None if any column needs more than such a fill."""
        fills = []
        for column in self.columns:
            if not isinstance(column, NumberColumn) or column.knots or column.origin or not column.is_plain:
                return None
            fills.append(np.nan if column.fill is None else column.fill)
        return np.array(fills, self.dtype)

    def _read_plain_numbers(self, frame: pd.DataFrame, fills: Floats) -> Values:
        """Copy all the columns at once and fill their gaps, which is far quicker than going by column."""
        values: Values = np.empty((len(frame), self.n_own), self.dtype)
        for rows in _batches(len(frame)):
            batch = values[rows]
            batch[:] = frame.iloc[rows].to_numpy(self.dtype)
            np.copyto(batch, fills, where=np.isnan(batch))
        return values

    def _read_by_column(self, frame: pd.DataFrame) -> Reading:
        """Let each column's type parse and encode its cells."""
        values: Values = np.empty((len(frame), self.n_own), self.dtype)
        exact_cells: dict[int, Any] = {}
        part_positions = itertools.count(len(self.columns))

        def read_column(position: int) -> None:
            column = self.columns[position]
            cells = frame.iloc[:, position]
            parsed = column.parse(cells)
            values[:, position], *date_parts = column.encode(parsed)
            for part in date_parts:
                values[:, next(part_positions)] = part
            if isinstance(column, TextColumn):
                exact_cells[position] = Notes(column.as_arrow(cells))
            elif position in self.date_columns:
                exact_cells[position] = parsed[:, None]

        each_column(read_column, range(len(self.columns)))
        return Reading(values, exact_cells)

    def _as_sparse(self, table: Table) -> Values:
        """The table as a CSR matrix, for a model that was trained on one. Numbers held as text are read first."""
        if sparse.issparse(table):
            return table
        if not all(dtype.kind in "biuf" for dtype in table.dtypes):
            columns = enumerate(self.columns)
            table = pd.DataFrame({column.name: column.typed(table.iloc[:, position]) for position, column in columns})
        return sparse.csr_matrix(table.to_numpy(float, na_value=np.nan))

    def _read_sparse(self, table: Table) -> Values:
        """Encode a CSR matrix, as a copy with no stored zeros.

        Most numbers stay. A column with an `origin` has that subtracted, and one with `knots` becomes ranks among them.
        """
        to_encode = {
            position: column
            for position, column in enumerate(self.columns)
            if isinstance(column, NumberColumn) and (column.knots or column.origin)
        }
        dtype = float if to_encode else self.dtype
        values = table.astype(dtype)
        values.sum_duplicates()
        values.eliminate_zeros()
        for position, column in to_encode.items():
            in_column = (values.indices == position) & np.isfinite(values.data)
            values.data[in_column] = column.encode(values.data[in_column])[0]
        return values.astype(self.dtype, copy=False)

    def to_json(self) -> dict[str, Any]:
        """All but the `steps`, which a model's file holds apart, since its members share them."""
        stored = {"columns": [column.to_json() for column in self.columns], "sparse": self.is_sparse}
        if self.is_exact:
            stored["exact"] = True
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Encoder":
        columns = tuple(map(column_from_json, stored["columns"]))
        return cls(columns, is_sparse=stored["sparse"], is_exact=stored.get("exact") is True)


def _as_frame(table: Table) -> pd.DataFrame:
    return pd.DataFrame(table.toarray()) if sparse.issparse(table) else table


def _batches(n_rows: int) -> list[slice]:
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, n_rows, _ROWS_AT_ONCE)]


def hiding(values: Values, columns: Sequence[int]) -> Values:
    """The matrix with zeros in the columns at these positions. The given one is not changed."""
    if not len(columns):
        return values
    copied = values.copy()
    copied[:, list(columns)] = 0
    return copied


def too_large(names: Sequence[str]) -> ValueError:
    """The error for columns whose numbers do not fit in the matrix."""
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
    """What `read` gives for each column. The errors of all the columns are raised together."""
    results = []
    errors = []
    for column in columns:
        try:
            results.append(read(column))
        except ValueError as error:
            errors.append(error)
    if len(errors) == 1:
        raise errors[0]
    if errors:
        raise ColumnErrors("\n".join(map(str, errors)), errors)
    return results
