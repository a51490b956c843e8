"""Cross-validation folds, drawn once."""

import copy
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold, TimeSeriesSplit

from costopt._base.arrays import Floats, Ints, take
from costopt._base.tables import Table
from costopt.data.dataset import Dataset
from costopt.data.timeline import TimeColumn

# StratifiedGroupKFold loops over groups in Python. With this many, plain shuffling balances the classes well enough.
_MOST_GROUPS_TO_STRATIFY = 5_000


class Split(NamedTuple):
    train: Ints
    held: Ints


def draw_splits(data: Dataset, cv: Any, seed: int) -> tuple[Dataset, list[Split]]:
    """The rows that count, and folds over them. A row of zero weight is dropped as if it had never been there.

    Under time the rows are sorted by it, so that their order in the table plays no part.
    """
    counted = data.counted
    kept = data if len(counted) == len(data.y) else data.rows(counted)
    if kept.timeline is not None:
        if (np.diff(kept.timeline.times) < 0).any():
            kept = kept.rows(np.argsort(kept.timeline.times, kind="stable"))
        splits = forward_splits(kept, cv)
    elif isinstance(cv, Integral):
        splits = _shuffled(kept, int(cv), seed)
    else:
        renumbered = np.full(len(data.y), -1)
        renumbered[counted] = np.arange(len(counted))
        given = [[renumbered[_indices(side, len(data.y))] for side in pair] for pair in _pairs(data, cv, seed)]
        splits = [Split(train[train >= 0], held[held >= 0]) for train, held in given]
        if isinstance(cv, TimeSeriesSplit):
            splits = [without_held_groups(split, kept.groups) for split in splits]
    _check(splits, kept)
    return kept, splits


def without_held_groups(split: Split, groups: Any) -> Split:
    """Time cuts through groups, so one that reaches into the held-out rows is left out of that fold's training."""
    train, held = split
    return split if groups is None else Split(train[~np.isin(groups[train], groups[held])], held)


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


def forward_splits(data: Dataset, n_folds: Any) -> list[Split]:
    """The later half of the rows, cut into periods. Each is held out from a model of what was known before it."""
    if not isinstance(n_folds, Integral) or int(n_folds) < 2:
        raise ValueError(f"With time, cv must be a number of periods, 2 or more, not {n_folds!r:.80}.")
    assert data.timeline is not None
    times, n_folds = data.timeline.times, int(n_folds)
    starts = np.unique(times[len(times) * np.arange(n_folds, 2 * n_folds) // (2 * n_folds)])
    if len(moments := np.unique(times)) <= 2 * n_folds or len(starts) < 2:  # Then each late moment is a period.
        starts = moments[-n_folds:]
    splits = _on_the_past(times, data.groups, starts, data.timeline.delay)
    if len(splits) < n_folds:
        warnings.warn(
            f"Only {len(splits)} of {n_folds} periods can be held out, since rows of one moment stay together and each "
            "period needs earlier rows to train on. The estimate is the rougher for it.",
            stacklevel=2,
        )
    return splits


def _on_the_past(times: Floats, groups: Ints | None, starts: Floats, delay: float = 0.0) -> list[Split]:
    period = np.searchsorted(starts, times, "right")
    sides = ((times < start - delay, period == number) for number, start in enumerate(starts, 1))
    every = (without_held_groups(Split(np.flatnonzero(train), np.flatnonzero(held)), groups) for train, held in sides)
    splits = [split for split in every if len(split.train)]
    if not splits:
        which = ", of other groups," * (groups is not None) + " with a known outcome" * (delay > 0)
        raise ValueError(f"No rows{which} come before the latest ones in time, so there is nothing to train on.")
    return splits


@dataclass(frozen=True)
class TimeOrder:
    """The folds of `--time-order` in study formats 1 and 2: six equal parts, with all but the first held out."""

    column: TimeColumn

    def split(self, X: Table, y: Any = None, groups: Ints | None = None) -> list[Split]:
        times = self.column.times(X)
        return _on_the_past(times, groups, np.unique(np.sort(times)[len(times) * np.arange(1, 6) // 6]))
