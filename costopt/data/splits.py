"""Cross-validation folds, drawn once."""

import copy
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

from costopt._base.arrays import Floats, Ints, take
from costopt._base.tables import Table, column_of
from costopt.data.dataset import Dataset
from costopt.data.schema.column_types import Quantity

# StratifiedGroupKFold loops over groups in Python. With this many, plain shuffling balances the classes well enough.
_MOST_GROUPS_TO_STRATIFY = 5_000


class Split(NamedTuple):
    train: Ints
    held: Ints


def draw_splits(data: Dataset, cv: Any, seed: int) -> tuple[Dataset, list[Split]]:
    """The rows that count, and folds over them. A row of zero weight is dropped as if it had never been there."""
    counted = data.counted
    kept = data if len(counted) == len(data.y) else data.rows(counted)
    if isinstance(cv, Integral):
        splits = _shuffled(kept, int(cv), seed)
    else:
        renumbered = np.full(len(data.y), -1)
        renumbered[counted] = np.arange(len(counted))
        given = [[renumbered[_indices(side, len(data.y))] for side in pair] for pair in _pairs(data, cv, seed)]
        splits = [Split(train[train >= 0], held[held >= 0]) for train, held in given]
    _check(splits, kept)
    return kept, splits


def _shuffled(data: Dataset, n_folds: int, seed: int) -> list[Split]:
    n_units = len(data.y) if data.groups is None else len(np.unique(data.groups))
    if not 2 <= n_folds <= n_units:
        unit = "samples" if data.groups is None else "groups"
        raise ValueError(f"cv={n_folds} must be at least 2, and no more than the {n_units} {unit} that there are.")
    can_stratify = np.bincount(data.y).max() >= n_folds
    if data.groups is None:
        splitter = StratifiedKFold if can_stratify else KFold
    else:
        splitter = StratifiedGroupKFold if can_stratify and n_units <= _MOST_GROUPS_TO_STRATIFY else GroupKFold
    groups, shuffling = data.groups, {"shuffle": True, "random_state": seed}
    if splitter is StratifiedGroupKFold and groups is not None:
        # Its own shuffling differs between versions of scikit-learn, and a resumed study needs the same folds.
        new_numbers = np.argsort(np.random.RandomState(seed).permutation(n_units))
        groups, shuffling = new_numbers[np.unique(groups, return_inverse=True)[1]], {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        pairs = splitter(n_folds, **shuffling).split(data.y, data.y, groups)
        return [Split(train, held) for train, held in pairs if len(held)]


def _pairs(data: Dataset, cv: Any, seed: int) -> list[Any]:
    if hasattr(cv, "split") and not isinstance(cv, str):
        splitter = copy.deepcopy(cv)
        if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
            splitter.random_state = seed  # or a resumed study would get other folds
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            return list(splitter.split(data.table, data.y, data.groups))
    pairs: list[Any] = list(cv) if isinstance(cv, Iterable) and not isinstance(cv, str) else [None]
    if not all(hasattr(pair, "__len__") and len(pair) == 2 for pair in pairs):
        raise ValueError(f"cv must be a number, a splitter, or pairs of (train, held-out) indices, not {cv!r:.80}.")
    return pairs


def _indices(side: Any, n_rows: int) -> Ints:
    rows = np.asarray(side)
    if rows.dtype == bool and rows.shape == (n_rows,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or len(rows) and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n_rows):
        raise ValueError(f"cv must give rows by position, as whole numbers from 0 to {n_rows - 1}.")
    return rows.astype(np.intp)


def _check(splits: list[Split], data: Dataset) -> None:
    if not splits:
        raise ValueError("cv gave no folds. If it is an iterator, an earlier fit has used it up: pass a list.")
    for number, (train, held) in enumerate(splits):
        if not len(train) or not len(held):
            raise ValueError(f"Fold {number} of cv has no rows, with a weight above zero, on one of its sides.")
        if np.isin(held, train).any():
            raise ValueError(
                f"Fold {number} of cv holds out rows that it also trains on, so its cost would be too low."
            )
        train_groups, held_groups = take(data.groups, train), take(data.groups, held)
        if train_groups is not None and held_groups is not None and np.isin(held_groups, train_groups).any():
            raise ValueError(
                f"Fold {number} of cv has the same group on both sides. With groups, pass a number for cv, or a "
                "splitter that respects them, such as GroupKFold."
            )


@dataclass(frozen=True)
class TimeOrder:
    """A splitter by the dates or numbers in one of X's columns, which `column` reads."""

    column: Quantity

    def times(self, X: Table) -> Floats:
        times = self.column.parse(column_of(X, self.column.name))
        if np.isnan(times).any():
            raise ValueError(
                f"Every row needs its {self.column.name!r}, but position {np.isnan(times).argmax()} has none."
            )
        return times

    def split(self, X: Table, y: Any = None, groups: Ints | None = None) -> list[Split]:
        return time_splits(self.times(X), groups)


def time_splits(times: Any, groups: Ints | None, n_folds: int = 5) -> list[Split]:
    """Folds that train on the past and hold out what came next. Rows of one moment stay together.

    A group that reaches into the held-out rows is left out of that fold's training.
    """
    starts = np.unique(np.sort(times)[len(times) * np.arange(1, n_folds + 1) // (n_folds + 1)])
    period, splits = np.searchsorted(starts, times, "right"), []
    for number in range(1, len(starts) + 1):
        earlier, held = period < number, period == number
        if groups is not None:
            earlier &= ~np.isin(groups, groups[held])
        if earlier.any():
            splits.append(Split(np.flatnonzero(earlier), np.flatnonzero(held)))
    if not splits:
        raise ValueError("No rows, of other groups, come before any others in time, so there is nothing to train on.")
    return splits
