"""A Dask table with its labels, weights and groups, read one partition at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import dask
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats, take
from costopt._base.labels import check_weights, factorize_groups, factorize_labels
from costopt._base.tables import as_table, is_partitioned, require_aligned

Result = TypeVar("Result")
_MERGED_AT_ONCE = 4  # A worker holds this many partial results at a time.


@dataclass(frozen=True, eq=False)
class Part:
    """One partition's rows in memory, less those of no weight."""

    number: int  # The partition's place in the table.
    X: pd.DataFrame
    y: pd.Series
    weights: Floats | None
    groups: NDArray[np.uint64] | None  # These are hashes, so that all partitions agree on them.
    by: pd.Series | None  # What an evaluation's segments go by.

    def rows(self, rows: Any) -> "Part":
        """Some of these rows, chosen by positions, a mask or a slice."""
        by = None if self.by is None else self.by.iloc[rows]
        weights = take(self.weights, rows)
        groups = take(self.groups, rows)
        return Part(self.number, self.X.iloc[rows], self.y.iloc[rows], weights, groups, by)

    @classmethod
    def joined(cls, parts: Sequence["Part"]) -> "Part":
        """The parts end to end, under the number of the first."""

        def join(field: str, concatenate: Callable[[list[Any]], Any]) -> Any:
            pieces = [getattr(part, field) for part in parts]
            if pieces[0] is None:
                return None
            return concatenate(pieces)

        return cls(
            number=parts[0].number,
            X=join("X", stacked),
            y=join("y", stacked),
            weights=join("weights", np.concatenate),
            groups=join("groups", np.concatenate),
            by=join("by", stacked),
        )


class Partitions:
    """A Dask table and the columns that go with it. Work on it is a function of one `Part`.

    `empty` is a pandas frame with the table's columns and no rows.
    """

    def __init__(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, by: Any = None) -> None:
        self.empty = no_rows_of(X)
        _require_same_partitions(X, "y", y)
        for name, column in (("sample_weight", sample_weight), ("groups", groups), ("by", by)):
            if column is not None:
                _require_same_partitions(X, name, column)
        pieces = [_lazy_pieces(collection, X.npartitions) for collection in (X, y, sample_weight, groups, by)]
        self._pieces_by_partition = list(zip(*pieces, strict=True))

    def map(self, work: Callable[[Part], Any]) -> list[Any]:
        """Lazily, `work`'s result for each partition, or None for one with no rows. It is sent to the workers once."""
        sent_work = dask.delayed(_Work(work), pure=False, traverse=False)
        run = dask.delayed(_run)
        return [run(sent_work, number, *pieces) for number, pieces in enumerate(self._pieces_by_partition)]

    def reduce(
        self, work: Callable[[Part], Result], merge: Callable[[list[Result]], Result], client: Any = None
    ) -> Result:
        """Run `work` on every partition now, and `merge` its results into one.

        They are merged in order on the workers, a few at a time, so that none holds them all.
        """
        results = self.map(work)
        while len(results) > 1:
            batches = [results[start : start + _MERGED_AT_ONCE] for start in range(0, len(results), _MERGED_AT_ONCE)]
            results = [dask.delayed(_merged)(merge, *batch) for batch in batches]
        result = results[0].compute(scheduler=client)
        if result is None:
            raise ValueError("X has no rows, or none with a weight above zero.")
        return result


def no_rows_of(X: Any) -> pd.DataFrame:
    """A pandas frame with the columns of a Dask one."""
    from dask.dataframe.utils import make_meta

    if X.ndim != 2:
        raise ValueError("X must be a table of rows and columns, but is a Dask Series. Use its to_frame().")
    return as_table(make_meta(X))


def some_values(column: Any, most: int, client: Any = None) -> pd.Series:
    """Distinct values of a Dask Series: up to `most` from every partition, and no missing one."""
    values = column.map_partitions(lambda cells: cells.dropna().drop_duplicates().head(most))
    return values.compute(scheduler=client).drop_duplicates()


def stacked(pieces: Sequence[Any]) -> Any:
    """Frames or columns, end to end. Categories stay so though their levels differ, where pandas would give text."""
    if not isinstance(pieces[0], pd.DataFrame):
        return _stacked_column(pieces)
    names = pieces[0].columns
    columns = [_stacked_column([piece.iloc[:, position] for piece in pieces]) for position in range(len(names))]
    return pd.concat(columns, axis=1).set_axis(names, axis=1)


def _stacked_column(pieces: Sequence[pd.Series]) -> pd.Series:
    # An empty piece is left out, since its dtype could change that of the whole.
    filled_pieces = [piece for piece in pieces if len(piece)]
    if not filled_pieces:
        filled_pieces = [pieces[0]]
    column = pd.concat(filled_pieces, ignore_index=True)
    if any(isinstance(piece.dtype, pd.CategoricalDtype) for piece in pieces):
        return column.astype("category").cat.remove_unused_categories()
    return column


def _require_same_partitions(X: Any, name: str, column: Any) -> None:
    """Raise unless `column` is a Dask Series with as many partitions as X. Only `by` may be a frame."""
    if not is_partitioned(column) or (column.ndim != 1 and name != "by"):
        raise TypeError(
            f"With a Dask DataFrame as X, {name} must be a Dask Series, such as a column of the same frame, "
            f"not {type(column).__name__}."
        )
    if column.npartitions != X.npartitions:
        raise ValueError(
            f"X has {X.npartitions} partitions and {name} has {column.npartitions}, so their rows cannot be "
            "matched. Take both from one frame."
        )


def _lazy_pieces(collection: Any, n_partitions: int) -> Sequence[Any]:
    """Each partition of a Dask frame or series, lazily, or None for each if there is no such collection."""
    if collection is None:
        return [None] * n_partitions
    # Optimised apart, a wide X and a narrow y are fused into different partitions.
    return collection.to_delayed(optimize_graph=False)


@dataclass(frozen=True)
class _Work:
    """The function for each partition, as a piece of data that Dask sends to the workers."""

    run: Callable[[Part], Any]


def _run(work: _Work, number: int, X: pd.DataFrame, y: Any, weights: Any, groups: Any, by: Any) -> Any:
    """On a worker: do the work on one partition, if it has rows. A fault in the rows names the partition."""
    try:
        part = _checked_part(number, X, y, weights, groups, by)
        if part is None:
            return None
        return work.run(part)
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from error


def _checked_part(number: int, X: pd.DataFrame, y: Any, weights: Any, groups: Any, by: Any) -> Part | None:
    """A partition's rows that have a weight, or None if there are none."""
    columns = {"y": y, "sample_weight": weights, "groups": groups, "by": by}
    for name, column in columns.items():
        if column is not None and len(column) != len(X):
            raise ValueError(f"X has {len(X):,} rows and {name} has {len(column):,}. Take both from one frame.")
    if not len(X):
        return None
    factorize_labels(y)  # This refuses missing labels.
    require_aligned(X, **columns)
    checked_weights = check_weights(weights, len(X), may_all_be_zero=True)
    part = Part(number, X, y, checked_weights, _group_hashes(groups), by)
    if checked_weights is None or checked_weights.all():
        return part
    if not checked_weights.any():
        return None
    return part.rows(checked_weights > 0)


def _merged(merge: Callable[[list[Result]], Result], *results: Result | None) -> Result | None:
    """On a worker: merge the results of those partitions that had rows."""
    real_results = [result for result in results if result is not None]
    if not real_results:
        return None
    return merge(real_results)


def _group_hashes(groups: pd.Series | None) -> Any:
    """A hash of each row's group, which is the same in every partition."""
    if groups is None:
        return None
    codes, distinct_groups = factorize_groups(groups)
    values = np.asarray(distinct_groups)
    if values.dtype.kind not in "biuf":
        return pd.util.hash_array(values.astype(str).astype(object))[codes]
    # One file may hold 7 where another holds 7.0, so whole numbers are hashed as integers.
    is_whole = values % 1 == 0
    integer_hashes = pd.util.hash_array(np.where(is_whole, values, 0).astype(np.int64))
    float_hashes = pd.util.hash_array(values.astype(float))
    return np.where(is_whole, integer_hashes, float_hashes)[codes]
