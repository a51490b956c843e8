"""One view of X, whether it came as a DataFrame, an array or a sparse matrix."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from costopt._base.arrays import EXACT_IN_FLOAT64, as_array
from costopt._base.labels import listed

Table: TypeAlias = Any  # A DataFrame or a CSR matrix.


class CellError(ValueError):
    """An error about cells that are not what their column should hold.

    `held` names what the column holds, such as "costs". `cells` keeps the table's index, so a file can name its lines.
    """

    def __init__(self, message: str, cells: Any = None, held: str = "", advice: str = "") -> None:
        super().__init__(message)
        self.cells = cells
        self.held = held
        self.advice = advice


def is_partitioned(value: Any) -> bool:
    """Whether it is a Dask DataFrame or Series."""
    return hasattr(type(value), "__dask_graph__") and hasattr(type(value), "map_partitions")


def require_in_memory(X: Any) -> None:
    """Refuse a Dask table or a lazy Polars one."""
    if is_partitioned(X):
        raise TypeError(
            "This needs its rows in memory, and X is a Dask DataFrame. Pass a sample, such as "
            "X.sample(frac=0.01).compute(), or call it on each partition with X.map_partitions."
        )
    if hasattr(type(X), "collect_schema") and not hasattr(type(X), "to_pandas"):
        raise TypeError(f"X is a {type(X).__name__}, which holds no rows yet. Pass X.collect().")


def _restore_long_integers(frame: pd.DataFrame, source: Any) -> None:
    """Read again any column of `frame` that lost digits on its way from `source`, a Polars or Arrow table.

    Whole numbers beside a null become floats in pandas, and that rounds long ones.
    """
    for name, column in frame.items():
        if column.dtype == float and column.hasnans and (column.abs() >= EXACT_IN_FLOAT64).any():
            if isinstance(source, pa.Table):
                frame[name] = pd.array(source[name].to_pylist())
            else:
                frame[name] = pd.array(source[name].to_list())


def as_table(X: Any) -> Table:
    """X as a DataFrame or a CSR matrix, without a copy where possible. An array's columns are named by position."""
    require_in_memory(X)
    if sparse.issparse(X):
        return sparse.csr_matrix(X)
    if isinstance(X, pd.DataFrame):
        if not X.columns.is_unique:
            repeated = X.columns[X.columns.duplicated()].unique()
            raise ValueError(f"X has more than one column named {listed(repeated)}. Rename or drop the copies.")
        return X
    if hasattr(X, "to_pandas"):
        frame = as_table(X.to_pandas())
        _restore_long_integers(frame, X)
        return frame
    rows = as_array(X)
    if rows.ndim != 2:
        raise ValueError(
            f"X must be a table of rows and columns, but has shape {rows.shape}. Reshape your data: "
            "a single row is X.iloc[[i]] or X[[i]]."
        )
    return pd.DataFrame(rows, copy=False).infer_objects()


def as_records(X: Any) -> Sequence[Mapping[Any, Any]] | None:
    """The rows, if X is a dict, which is one row, or a list of dicts. Otherwise None."""
    if isinstance(X, Mapping):
        if sparse.issparse(X):  # SciPy's dok_matrix is a dict.
            return None
        return [X]
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        return X
    return None


def records_frame(rows: Sequence[Mapping[Any, Any]], needed: Collection[str]) -> pd.DataFrame:
    """A DataFrame of rows that came as dicts.

    A row must have each of the `needed` names that any row has, or a misspelt key would pass for a gap.
    """
    names = list(dict.fromkeys(name for row in rows for name in row))
    required_names = [name for name in names if str(name) in needed]
    for number, row in enumerate(rows):
        absent_names = [name for name in required_names if name not in row]
        if absent_names:
            raise ValueError(f"Row {number} of X lacks {listed(absent_names)}. For a missing value, pass None.")

    cells_by_name = {name: [row.get(name) for row in rows] for name in names}
    names_with_lists = [name for name, cells in cells_by_name.items() if any(map(pd.api.types.is_list_like, cells))]
    if names_with_lists:
        raise ValueError(
            f"A dict is one row, but has several values under {listed(names_with_lists)}. For more rows, pass a list "
            "of dicts or a DataFrame."
        )

    frame = pd.DataFrame(cells_by_name, range(len(rows)))
    for name, column in frame.items():
        # Beside a gap, whole numbers have become floats, which rounds long ones.
        if column.dtype == float and (column.abs() >= EXACT_IN_FLOAT64).any():
            frame[name] = pd.array(cells_by_name[name])
    return frame


def column_names(table: Table) -> list[str]:
    """The columns' names as text, which is how they match and how they are stored."""
    if sparse.issparse(table):
        return _position_names(table)
    return [str(name) for name in table.columns.tolist()]


def _position_names(table: Table) -> list[str]:
    return [str(position) for position in range(table.shape[1])]


def has_names(table: Table) -> bool:
    """Whether the columns have names other than their positions."""
    return column_names(table) != _position_names(table)


def column_of(X: Any, name: str | int) -> pd.Series | None:
    """The column of this name, or None if X lacks it."""
    table = as_table(X)
    names = column_names(table)
    if str(name) not in names:
        return None
    position = names.index(str(name))
    if sparse.issparse(table):
        return pd.Series(table[:, [position]].toarray()[:, 0])
    return table.iloc[:, position]


def row_values(table: Table, given: Any, role: str) -> Any:
    """One value for each row, from an argument that is either a column's name or those values themselves.

    `role` is the argument's name, for errors.
    """
    if isinstance(given, str | int):
        column = column_of(table, given)
        if column is None:
            raise ValueError(f"{role} names the column {given!r}, which X lacks.")
        return column
    if np.ndim(given) != 1 or len(given) != table.shape[0]:
        raise ValueError(f"{role} must be a column's name, or have one value for each of the {table.shape[0]:,} rows.")
    return given


def take_rows(table: Table, rows: Any) -> Table:
    """The rows at these positions."""
    if isinstance(table, pd.DataFrame):
        return table.iloc[rows]
    return table[rows]


def take_columns(table: Table, columns: list[int]) -> Table:
    """The columns at these positions. If they are all of the table's, in order, nothing is copied."""
    if columns == list(range(table.shape[1])):
        return table
    if isinstance(table, pd.DataFrame):
        return table.iloc[:, columns]
    return table[:, columns]


def warned(cautions: Iterable[str]) -> tuple[str, ...]:
    """Warn of each caution, and give them back for the summary and the report."""
    all_cautions = tuple(cautions)
    for caution in all_cautions:
        warnings.warn(caution, stacklevel=3)
    return all_cautions


def require_aligned(X: Any, /, **values_by_role: Any) -> None:
    """Refuse a Series whose index says that it is not in the order of X's rows, since values match by position."""
    for role, values in values_by_role.items():
        fault = _index_fault(X, values)
        if fault:
            raise ValueError(
                f"The index of {role} is {fault}, so its values may belong to other rows. To match by index pass its "
                ".loc[X.index], or if the order is right its .to_numpy()."
            )


def _index_fault(X: Any, values: Any) -> str | None:
    """Words for what is wrong with the index of `values` beside X's, or None if nothing is.

    It is wrong if it has X's labels in an order that gives rows other values, or if it has only some of X's labels.
    """
    if not isinstance(X, pd.DataFrame) or not isinstance(values, pd.Series | pd.DataFrame):
        return None
    if len(values) != len(X) or values.index.equals(X.index):
        return None

    # Index labels of any kind become whole numbers, which can be sorted and compared.
    labels = np.concatenate([table.index.to_flat_index().to_numpy(object) for table in (X, values)])
    x_codes, value_codes = np.split(pd.factorize(labels)[0], 2)
    x_order = np.argsort(x_codes, kind="stable")
    value_order = np.argsort(value_codes, kind="stable")

    has_same_labels = (x_codes[x_order] == value_codes[value_order]).all()
    if has_same_labels:
        matched_by_position = values.iloc[x_order].reset_index(drop=True)
        matched_by_index = values.iloc[value_order].reset_index(drop=True)
        if matched_by_position.equals(matched_by_index):
            return None
        return f"X's in another order, in {(x_codes != value_codes).sum():,} of the {len(X):,} rows"

    # An index that only counts from 0 says nothing of which rows these are.
    counting = pd.RangeIndex(len(X))
    if X.index.equals(counting) or values.index.equals(counting):
        return None
    if np.isin(value_codes, x_codes).any():
        return "only partly X's"
    return None


def respelt_names(present: Sequence[str], wanted: Iterable[str]) -> dict[str, str]:
    """The renaming that gives columns the letter case in which they are wanted, such as {"INCOME": "income"}.

    A name that is present stays, and so do two names that would both become the same one.
    """
    wanted_names = set(wanted)
    renaming = {}
    for absent_name in wanted_names.difference(present):
        alike = [name for name in present if name.casefold() == absent_name.casefold() and name not in wanted_names]
        if len(alike) == 1:
            renaming[alike[0]] = absent_name
    return renaming
