"""Typed columns as the float32 matrix that XGBoost reads.

`Encoder.parse` reads the cells, and `Encoder.encode` is arithmetic on what it read. Levels get codes of our own,
because XGBoost 3.2 confuses non-ASCII categories and refuses unseen ones.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from costopt._base.labels import listed
from costopt._base.tables import Table
from costopt.data.features.derived import Step, Texts
from costopt.data.features.ranks import EXACT_IN_FLOAT32, knots_for, ranked
from costopt.data.schema.column_types import CategoryColumn, ColumnType, NumberColumn, TextColumn, column_from_json

Values: TypeAlias = Any  # a float32 array or CSR matrix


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

    def texts(self, table: Table) -> Texts:
        return {at: self.columns[at].typed(table.iloc[:, at]).to_numpy() for at in self.text_columns}

    def derive(self, values: Values, texts: Texts, known: dict[Step, Any] | None = None) -> Values:
        """The matrix of the table's own columns, and the derived ones. `known` keeps those for other encoders."""
        if not self.steps:
            return values
        exact, known = values.astype(float), {} if known is None else known
        with np.errstate(all="ignore"):
            known.update({step: step(exact, texts) for step in self.steps if step not in known})
            return np.hstack([exact, *(known[step] for step in self.steps)]).astype(self.dtype)

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """The table's column behind each of the matrix's, but for the derived ones."""
        return *(one.name for one in self.columns), *(one.name for one in self.columns for _ in one.outputs[1:])

    @cached_property
    def levels(self) -> Mapping[int, tuple[str, ...]]:
        return {position: one.levels for position, one in enumerate(self.columns) if isinstance(one, CategoryColumn)}

    @property
    def feature_types(self) -> list[str] | None:
        return ["c" if position in self.levels else "q" for position in range(len(self.names))] if self.levels else None

    def transform(self, table: Table) -> Values:
        with np.errstate(over="ignore"):
            if self.is_sparse:
                values = self._sparse(table if sparse.issparse(table) else self._as_sparse(table))
            else:
                values = self._dense(pd.DataFrame(table.toarray()) if sparse.issparse(table) else table)
        infinite = np.isinf(values.data if self.is_sparse else values)
        if infinite.any():
            columns = np.unique(values.indices[infinite]) if self.is_sparse else np.flatnonzero(infinite.any(axis=0))
            raise too_large([self.names[column] for column in columns])
        return values

    def _dense(self, frame: pd.DataFrame) -> Values:
        plain = [
            position
            for position, (dtype, one) in enumerate(zip(frame.dtypes.tolist(), self.columns, strict=True))
            if isinstance(dtype, np.dtype) and dtype.kind in "biuf"
            if isinstance(one, NumberColumn) and not one.knots and one.is_plain
        ]
        if len(plain) == frame.shape[1]:
            return np.ascontiguousarray(frame.to_numpy(self.dtype))
        return self.encode(self.parse(frame))

    def parse(self, frame: pd.DataFrame) -> list[NDArray[Any]]:
        """The numbers, seconds or levels' positions of each column. `frame` has them in training order."""
        return each_column(lambda pair: pair[0].parse(pair[1][1]), zip(self.columns, frame.items(), strict=True))

    def encode(self, parsed: Sequence[NDArray[Any]]) -> Values:
        """The dense matrix, whose columns are `names`."""
        outputs = [own.encode(values) for own, values in zip(self.columns, parsed, strict=True)]
        in_order = [*(own[0] for own in outputs), *(part for own in outputs for part in own[1:])]
        return np.ascontiguousarray(np.array(in_order, self.dtype).T)

    def _as_sparse(self, frame: pd.DataFrame) -> Values:
        if not all(dtype.kind in "biuf" for dtype in frame.dtypes):
            frame = pd.DataFrame({one.name: one.typed(frame.iloc[:, at]) for at, one in enumerate(self.columns)})
        return sparse.csr_matrix(frame.to_numpy(float, na_value=np.nan))

    def _sparse(self, table: Table) -> Values:
        knots = {at: one.knots for at, one in enumerate(self.columns) if isinstance(one, NumberColumn) and one.knots}
        values = table.astype(float if knots else self.dtype)
        values.sum_duplicates()
        values.eliminate_zeros()
        for position, own in knots.items():
            cells = (values.indices == position) & np.isfinite(values.data)
            values.data[cells] = ranked(values.data[cells], own)
        return values.astype(self.dtype, copy=False)

    def to_json(self) -> dict[str, Any]:
        exact = {"exact": True} if self.is_exact else {}
        return {"columns": [one.to_json() for one in self.columns], "sparse": self.is_sparse, **exact}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Encoder":
        return cls(tuple(map(column_from_json, stored["columns"])), stored["sparse"], stored.get("exact") is True)


def hiding(values: Values, columns: tuple[int, ...]) -> Values:
    return np.where(np.isin(np.arange(values.shape[1]), columns), np.float32(0), values) if columns else values


def too_large(names: Sequence[str]) -> ValueError:
    return ValueError(
        f"The column {listed(names)} holds infinite values, or values too large for float32. Replace them with a "
        "finite number, or with NaN for missing."
    )


def sparse_columns(table: Table, names: Sequence[str]) -> tuple[ColumnType, ...]:
    large: Any = np.unique(table.indices[np.abs(table.data.astype(float)) >= EXACT_IN_FLOAT32])
    knots = {position: knots_for(table.data[table.indices == position].astype(float)) for position in large}
    return tuple(NumberColumn(name, "numbers", knots=knots.get(position, ())) for position, name in enumerate(names))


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
