"""One view of X, whether it came as a DataFrame, an array or a sparse matrix."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from costopt._base.arrays import unmasked
from costopt._base.labels import listed

Table: TypeAlias = Any  # a DataFrame or a CSR matrix


class CellError(ValueError):
    """Cells that are not what their column `held`. `cells` keeps the table's index, so a file can name its lines."""

    def __init__(self, message: str, cells: Any = None, held: str = "", advice: str = "") -> None:
        super().__init__(message)
        self.cells, self.held, self.advice = cells, held, advice


def is_partitioned(value: Any) -> bool:
    """Whether it is a Dask DataFrame or Series."""
    return hasattr(type(value), "__dask_graph__") and hasattr(type(value), "map_partitions")


def require_in_memory(X: Any) -> None:
    if is_partitioned(X):
        raise TypeError(
            "This needs its rows in memory, and X is a Dask DataFrame. Pass a sample, such as "
            "X.sample(frac=0.01).compute(), or call it on each partition with X.map_partitions."
        )
    if hasattr(type(X), "collect_schema") and not hasattr(type(X), "to_pandas"):
        raise TypeError(f"X is a {type(X).__name__}, which holds no rows yet. Pass X.collect().")


def keeping_digits(frame: pd.DataFrame, source: Any) -> pd.DataFrame:
    """`frame` came from a Polars or Arrow table. Whole numbers beside a null became floats, which round long ones."""
    for name, column in frame.items():
        if column.dtype == float and column.hasnans and (column.abs() >= 2**53).any():
            frame[name] = pd.array((source[name].to_pylist if isinstance(source, pa.Table) else source[name].to_list)())
    return frame


def as_table(X: Any) -> Table:
    """X without a copy where possible. An array's columns are named by position."""
    require_in_memory(X)
    if sparse.issparse(X):
        return sparse.csr_matrix(X)
    if isinstance(X, pd.DataFrame):
        if not X.columns.is_unique:
            repeated = X.columns[X.columns.duplicated()].unique()
            raise ValueError(f"X has more than one column named {listed(repeated)}. Rename or drop the copies.")
        return X
    if hasattr(X, "to_pandas"):
        return keeping_digits(as_table(X.to_pandas()), X)
    rows = np.asarray(unmasked(X), dtype=object if isinstance(X, list | tuple) else None)
    if rows.ndim != 2:
        raise ValueError(
            f"X must be a table of rows and columns, but has shape {rows.shape}. Reshape your data: "
            "a single row is X.iloc[[i]] or X[[i]]."
        )
    return pd.DataFrame(rows, copy=False).infer_objects()


def as_records(X: Any) -> Sequence[Mapping[Any, Any]] | None:
    """The rows, if X is a dict, which is one row, or a list of dicts."""
    if isinstance(X, Mapping):
        return None if sparse.issparse(X) else [X]  # SciPy's dok_matrix is a dict.
    return X if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X) else None


def records_frame(rows: Sequence[Mapping[Any, Any]], needed: Collection[str]) -> pd.DataFrame:
    """A row must have each of the `needed` names that any row has, or a misspelt key would pass for a gap."""
    names = [name for name in dict.fromkeys(name for row in rows for name in row) if str(name) in needed]
    for number, row in enumerate(rows):
        if absent := [name for name in names if name not in row]:
            raise ValueError(f"Row {number} of X lacks {listed(absent)}. For a missing value, pass None.")
    cells = {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}
    if several := [name for name, own in cells.items() if any(map(pd.api.types.is_list_like, own))]:
        raise ValueError(
            f"A dict is one row, but has several values under {listed(several)}. For more rows, pass a list of dicts "
            "or a DataFrame."
        )
    frame = pd.DataFrame(cells, range(len(rows)))
    for name, column in frame.items():
        if column.dtype == float and (column.abs() >= 2**53).any():  # Beside a gap, long whole numbers were rounded.
            frame[name] = pd.array(cells[name])
    return frame


def column_names(table: Table) -> list[str]:
    """Names as text, which is how they match and how they are stored."""
    return [str(name) for name in (range(table.shape[1]) if sparse.issparse(table) else table.columns.tolist())]


def has_names(table: Table) -> bool:
    return column_names(table) != [str(position) for position in range(table.shape[1])]


def column_of(X: Any, name: str | int) -> pd.Series | None:
    table = as_table(X)
    names = column_names(table)
    if str(name) not in names:
        return None
    position = names.index(str(name))
    return pd.Series(table[:, [position]].toarray()[:, 0]) if sparse.issparse(table) else table.iloc[:, position]


def row_values(table: Table, given: Any, role: str) -> Any:
    """`given` is a column's name, or one value for each row."""
    if isinstance(given, str | int):
        if (column := column_of(table, given)) is None:
            raise ValueError(f"{role} names the column {given!r}, which X lacks.")
        return column
    if np.ndim(given) != 1 or len(given) != table.shape[0]:
        raise ValueError(f"{role} must be a column's name, or have one value for each of the {table.shape[0]:,} rows.")
    return given


def take_rows(table: Table, rows: Any) -> Table:
    return table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]


def take_columns(table: Table, columns: list[int]) -> Table:
    if columns == list(range(table.shape[1])):
        return table
    return table.iloc[:, columns] if isinstance(table, pd.DataFrame) else table[:, columns]


def warned(cautions: Iterable[str]) -> tuple[str, ...]:
    """Warn of each, and give them back for the summary and the report."""
    cautions = tuple(cautions)
    for caution in cautions:
        warnings.warn(caution, stacklevel=3)
    return cautions


def require_aligned(X: Any, /, **given: Any) -> None:
    """Values match X's rows by position. Refuse a Series, given by its role, whose index says that they do not."""
    for role, values in given.items():
        if fault := _index_fault(X, values):
            raise ValueError(
                f"The index of {role} is {fault}, so its values may belong to other rows. To match by index pass its "
                ".loc[X.index], or if the order is right its .to_numpy()."
            )


def _index_fault(X: Any, values: Any) -> str | None:
    if not isinstance(X, pd.DataFrame) or not isinstance(values, pd.Series | pd.DataFrame):
        return None
    if len(values) != len(X) or values.index.equals(X.index):
        return None
    labels = np.concatenate([one.index.to_flat_index().to_numpy(object) for one in (X, values)])
    own, other = np.split(pd.factorize(labels)[0], 2)
    by_own, by_other = np.argsort(own, kind="stable"), np.argsort(other, kind="stable")
    if (own[by_own] == other[by_other]).all():
        is_harmless = values.iloc[by_own].reset_index(drop=True).equals(values.iloc[by_other].reset_index(drop=True))
        return None if is_harmless else f"X's in another order, in {(own != other).sum():,} of the {len(X):,} rows"
    # An index that only counts from 0 says nothing of which rows these are.
    is_plain = any(one.index.equals(pd.RangeIndex(len(X))) for one in (X, values))
    return None if is_plain or not np.isin(other, own).any() else "only partly X's"


def respelt_names(present: Sequence[str], wanted: Iterable[str]) -> dict[str, str]:
    """The present names that differ from a wanted, absent one only in letter case, where just one does."""
    wanted, found = set(wanted), dict[str, str]()
    for name in wanted.difference(present):
        alike = [one for one in present if one.casefold() == name.casefold() and one not in wanted]
        found |= {alike[0]: name} if len(alike) == 1 else {}
    return found
