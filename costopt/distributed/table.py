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
    """One partition's rows, less those of no weight. `groups` are hashes, so that all partitions agree on them."""

    number: int
    X: pd.DataFrame
    y: pd.Series
    weights: Floats | None
    groups: NDArray[np.uint64] | None
    by: pd.Series | None

    def rows(self, rows: Any) -> "Part":
        by = None if self.by is None else self.by.iloc[rows]
        weights, groups = take(self.weights, rows), take(self.groups, rows)
        return Part(self.number, self.X.iloc[rows], self.y.iloc[rows], weights, groups, by)

    @classmethod
    def joined(cls, parts: Sequence["Part"]) -> "Part":
        def join(name: str, together: Callable[[list[Any]], Any]) -> Any:
            return None if getattr(parts[0], name) is None else together([getattr(part, name) for part in parts])

        X, y, by = (join(name, stacked) for name in ("X", "y", "by"))
        return cls(parts[0].number, X, y, join("weights", np.concatenate), join("groups", np.concatenate), by)


class Partitions:
    def __init__(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, by: Any = None) -> None:
        self.empty = no_rows_of(X)
        given = {"X": X, "y": y, "sample_weight": sample_weight, "groups": groups, "by": by}
        for name, column in list(given.items())[1:]:
            if column is None and name != "y":
                continue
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
        # Optimised apart, a wide X and a narrow y are fused into different partitions.
        self._blocks = [
            [None] * X.npartitions if one is None else one.to_delayed(optimize_graph=False) for one in given.values()
        ]

    def map(self, work: Callable[[Part], Any]) -> list[Any]:
        """Lazily, `work`'s result for each partition, or None for one with no rows. It is sent to the workers once."""
        sent = dask.delayed(_Work(work), pure=False, traverse=False)
        return [dask.delayed(_run)(sent, number, *own) for number, own in enumerate(zip(*self._blocks, strict=True))]

    def reduce(
        self, work: Callable[[Part], Result], merge: Callable[[list[Result]], Result], client: Any = None
    ) -> Result:
        """The results, merged in order on the workers, a few at a time, so that none holds them all."""
        results = self.map(work)
        while len(results) > 1:
            starts = range(0, len(results), _MERGED_AT_ONCE)
            results = [dask.delayed(_merged)(merge, *results[at : at + _MERGED_AT_ONCE]) for at in starts]
        if (result := results[0].compute(scheduler=client)) is None:
            raise ValueError("X has no rows, or none with a weight above zero.")
        return result


def no_rows_of(X: Any) -> pd.DataFrame:
    """A pandas frame with the columns of a Dask one."""
    from dask.dataframe.utils import make_meta

    if X.ndim != 2:
        raise ValueError("X must be a table of rows and columns, but is a Dask Series. Use its to_frame().")
    return as_table(make_meta(X))


def some_values(column: Any, most: int, client: Any = None) -> pd.Series:
    """Distinct ones, up to `most` from every partition, and no missing one."""
    found = column.map_partitions(lambda cells: cells.dropna().drop_duplicates().head(most))
    return found.compute(scheduler=client).drop_duplicates()


def stacked(pieces: Sequence[Any]) -> Any:
    """Frames or columns, end to end. Categories stay so though their levels differ, where pandas would give text."""
    if isinstance(pieces[0], pd.DataFrame):
        columns = [stacked([piece.iloc[:, at] for piece in pieces]) for at in range(pieces[0].shape[1])]
        return pd.concat(columns, axis=1).set_axis(pieces[0].columns, axis=1)
    column = pd.concat([piece for piece in pieces if len(piece)] or pieces[:1], ignore_index=True)
    is_category = any(isinstance(piece.dtype, pd.CategoricalDtype) for piece in pieces)
    return column.astype("category").cat.remove_unused_categories() if is_category else column


@dataclass(frozen=True)
class _Work:
    run: Callable[[Part], Any]


def _run(work: _Work, number: int, X: pd.DataFrame, y: Any, weights: Any, groups: Any, by: Any) -> Any:
    try:
        for name, column in (("y", y), ("sample_weight", weights), ("groups", groups), ("by", by)):
            if column is not None and len(column) != len(X):
                raise ValueError(f"X has {len(X):,} rows and {name} has {len(column):,}. Take both from one frame.")
        if not len(X):
            return None
        factorize_labels(y)
        require_aligned(X, y=y, sample_weight=weights, groups=groups, by=by)
        part = Part(number, X, y, check_weights(weights, len(X), may_all_be_zero=True), _hashes(groups), by)
        part = part if part.weights is None or part.weights.all() else part.rows(part.weights > 0)
        return work.run(part) if len(part.X) else None
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from error


def _merged(merge: Callable[[list[Result]], Result], *results: Result | None) -> Result | None:
    found = [result for result in results if result is not None]
    return merge(found) if found else None


def _hashes(groups: pd.Series | None) -> Any:
    if groups is None:
        return None
    codes, distinct = factorize_groups(groups)
    values = np.asarray(distinct)
    if values.dtype.kind not in "biuf":
        return pd.util.hash_array(values.astype(str).astype(object))[codes]
    # One file may hold 7 where another holds 7.0.
    is_whole = values % 1 == 0
    whole = pd.util.hash_array(np.where(is_whole, values, 0).astype(np.int64))
    return np.where(is_whole, whole, pd.util.hash_array(values.astype(float)))[codes]
