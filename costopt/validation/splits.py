"""The ways to split rows into those that are trained on and those that are held out."""

import copy
import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold, TimeSeriesSplit

from costopt._base.arrays import Ints, take
from costopt.data.dataset import Dataset
from costopt.data.timeline import Timeline

# StratifiedGroupKFold loops over groups in Python. With this many, plain shuffling balances the classes well enough.
_MOST_GROUPS_TO_STRATIFY = 5_000


class Split(NamedTuple):
    """The positions of the rows that a fold trains on, and of those that it holds out."""

    train: Ints
    held: Ints


class InOrder(list[Split]):
    """Folds that follow the order of the rows, as those of a TimeSeriesSplit do."""


IN_ORDER = (TimeSeriesSplit, InOrder)


def draw_splits(as_given: Dataset, data: Dataset, cv: Any, seed: int) -> list[Split]:
    """Draw shuffled folds of `data` if `cv` is a number, or else take and check the user's own.

    The user's folds count rows as in `as_given`, which still has the rows of no weight, and only the user's own groups.
    The result counts them as in `data`.

    Rows that record one event, such as copies, have one number among `data.outcomes`. They are never on both sides of a
    fold. What becomes of a group depends on `cv`:

    - Shuffled folds keep it whole.
    - Folds that follow the rows' order may have it on both sides.
    - Other folds are refused if they part one of the user's groups. If the user gave none, they lose the training rows
      of any held-out group that costopt found.
    """
    if isinstance(cv, Integral):
        splits = _shuffled(data, int(cv), seed)
        return _checked(kept_apart(splits, data.outcomes), None)

    splits = _users_splits(as_given, len(data.y), cv, seed)
    units = data.outcomes
    if isinstance(cv, IN_ORDER):
        # A group's earlier labels are known in service, so they may be trained on.
        _checked(splits, None)
    else:
        _checked(splits, take(as_given.groups, as_given.counted))
        if as_given.groups is None:
            units = data.groups
    return _checked(kept_apart(splits, units), None)


def _users_splits(as_given: Dataset, n_counted: int, cv: Any, seed: int) -> list[Split]:
    """The user's folds, as positions among the `n_counted` rows that have a weight."""
    renumbered = np.full(len(as_given.y), -1)
    renumbered[as_given.counted] = np.arange(n_counted)
    splits = []
    for pair in _pairs(as_given, cv, seed):
        train, held = (renumbered[_indices(side, len(as_given.y))] for side in pair)
        splits.append(Split(train[train >= 0], held[held >= 0]))
    return splits


def purged(split: Split, units: Ints | None) -> Split:
    """The split without the training rows whose unit is among the held-out ones."""
    if units is None:
        return split
    return Split(split.train[~np.isin(units[split.train], units[split.held])], split.held)


def kept_apart(splits: Sequence[Split], units: Ints | None) -> list[Split]:
    """The splits, with no unit on both sides of any. Each loses the training rows of the units that it holds out.

    That may cost a fold over half of its training rows, as when a loan has a row in every month. Each unit then gets
    one fold's turn, and no other fold holds it out. With under three folds, some units' turn never comes.
    """
    apart = [purged(split, units) for split in splits]
    keeps_half = all(2 * len(new.train) >= len(old.train) for old, new in zip(splits, apart, strict=True))
    if units is None or keeps_half:
        return apart
    shuffled_units = np.random.RandomState(0).permutation(units.max() + 1)[units]
    # With three turns or more, each fold keeps at least two thirds of the units to train on.
    turns = shuffled_units % max(len(splits), 3)
    thinned = [Split(train, held[turns[held] == number]) for number, (train, held) in enumerate(splits)]
    return [purged(split, units) for split in thinned if len(split.held)]


def forward_splits(timeline: Timeline, n_folds: int) -> list[Split]:
    """The later half of the rows, cut into periods. Each is held out from a model of what was known before it."""
    if n_folds < 2:
        raise ValueError(f"With time, cv must be a number of periods, 2 or more, not {n_folds}.")
    times = timeline.times
    first_rows = len(times) * np.arange(n_folds, 2 * n_folds) // (2 * n_folds)
    starts = np.unique(times[first_rows])
    moments = np.unique(times)
    if len(moments) <= 2 * n_folds or len(starts) < 2:  # Then each late moment is a period.
        starts = moments[-n_folds:]
    periods = np.searchsorted(starts, times, "right") - 1
    splits = []
    for number, start in enumerate(starts):
        known_rows = np.flatnonzero(timeline.known_before(start))
        if len(known_rows):
            splits.append(Split(known_rows, np.flatnonzero(periods == number)))
    return splits


def _shuffled(data: Dataset, n_folds: int, seed: int) -> list[Split]:
    """Random folds that keep groups whole and, where they can, each have the same mix of classes."""
    n_units = len(data.y)
    if data.groups is not None:
        n_units = len(np.unique(data.groups))
    if not 2 <= n_folds <= n_units:
        unit = "samples" if data.groups is None else "groups"
        raise ValueError(f"cv={n_folds} must be at least 2, and no more than the {n_units} {unit} that there are.")
    can_stratify = np.bincount(data.y).max() >= n_folds
    if data.groups is None and can_stratify:
        splitter = StratifiedKFold
    elif data.groups is None:
        splitter = KFold
    elif can_stratify and n_units <= _MOST_GROUPS_TO_STRATIFY:
        splitter = StratifiedGroupKFold
    else:
        splitter = GroupKFold
    groups = data.groups
    shuffling = {"shuffle": True, "random_state": seed}
    if splitter is StratifiedGroupKFold and groups is not None:
        # Its own shuffling differs between versions of scikit-learn, and a resumed study needs the same folds.
        new_numbers = np.argsort(np.random.RandomState(seed).permutation(n_units))
        groups = new_numbers[np.unique(groups, return_inverse=True)[1]]
        shuffling = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        pairs = splitter(n_folds, **shuffling).split(data.y, data.y, groups)
        return [Split(train, held) for train, held in pairs if len(held)]


def _pairs(data: Dataset, cv: Any, seed: int) -> list[Any]:
    """The training and held-out rows of each fold that the user's splitter or list gives."""
    if hasattr(cv, "split") and not isinstance(cv, str):
        splitter = copy.deepcopy(cv)
        if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
            splitter.random_state = seed  # Without a seed, a resumed study would get other folds.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            return list(splitter.split(data.table, data.y, data.groups))
    if isinstance(cv, Iterable) and not isinstance(cv, str):
        pairs = list(cv)
        if all(hasattr(pair, "__len__") and len(pair) == 2 for pair in pairs):
            return pairs
    raise ValueError(f"cv must be a number, a splitter, or pairs of (train, held-out) indices, not {cv!r:.80}.")


def _indices(side: Any, n_rows: int) -> Ints:
    """One side of a user's fold as positions, whether it came as positions or as a mask."""
    rows = np.asarray(side)
    if rows.dtype == bool and rows.shape == (n_rows,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or not _are_positions(rows, n_rows):
        raise ValueError(f"cv must give rows by position, as whole numbers from 0 to {n_rows - 1}.")
    return rows.astype(np.intp)


def _are_positions(rows: Any, n_rows: int) -> bool:
    if not len(rows):
        return True
    return rows.dtype.kind in "iu" and rows.min() >= 0 and rows.max() < n_rows


def _checked(splits: list[Split], groups: Ints | None) -> list[Split]:
    """The splits, if each has rows on both sides, and no row or group on both."""
    if not splits:
        raise ValueError("cv gave no folds. If it is an iterator, an earlier fit has used it up: pass a list.")
    for number, (train, held) in enumerate(splits):
        if not len(train) or not len(held):
            raise ValueError(f"Fold {number} of cv has no rows, with a weight above zero, on one of its sides.")
        if np.isin(held, train).any():
            raise ValueError(
                f"Fold {number} of cv holds out rows that it also trains on, so its cost would be too low."
            )
        if groups is not None and np.isin(groups[held], groups[train]).any():
            raise ValueError(
                f"Fold {number} of cv has the same group on both sides. With groups, pass a number for cv, or a "
                "splitter that respects them, such as GroupKFold."
            )
    return splits
