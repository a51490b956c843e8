"""Cross-validation folds, and samples of rows that keep the rare classes."""

import copy
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold, TimeSeriesSplit

from costopt._base.arrays import Floats, Ints, take
from costopt.data.dataset import Dataset
from costopt.data.timeline import Timeline
from costopt.decisions.calibration import Calibration, fit_calibration
from costopt.decisions.sample import Sample

# StratifiedGroupKFold loops over groups in Python. With this many, plain shuffling balances the classes well enough.
_MOST_GROUPS_TO_STRATIFY = 5_000
# They keep a trial's record under 300 kB. Stored studies depend on both.
_MOST_STORED_ROWS, _MOST_STORED_MARGINS = 10_000, 100_000


class Split(NamedTuple):
    train: Ints
    held: Ints


class InOrder(list[Split]):
    """Folds that follow the order of the rows, as those of a TimeSeriesSplit do."""


@dataclass(frozen=True, eq=False)
class Folds:
    """A study's rows and their folds. Out-of-fold predictions are always in the order of `held`."""

    data: Dataset
    splits: Sequence[Split]

    @cached_property
    def held(self) -> Ints:
        """The held-out rows, fold by fold."""
        return np.concatenate([split.held for split in self.splits])

    @cached_property
    def fold_of_held(self) -> Ints:
        return np.repeat(np.arange(len(self.splits)), [len(split.held) for split in self.splits])

    @cached_property
    def held_rows(self) -> Sample:
        """Their classes, costs, weights and groups, with no probabilities yet."""
        return self.data.sample(self.held, np.empty((len(self.held), 0)))

    @cached_property
    def holds_out_every_row(self) -> bool:
        return bool(np.bincount(self.held, minlength=len(self.data.y)).all())

    @cached_property
    def stored_positions(self) -> Ints:
        """The out-of-fold predictions that are stored with each trial. Hashing picks them, so no release can differ."""
        most = min(_MOST_STORED_ROWS, _MOST_STORED_MARGINS // len(self.data.matrix.classes))
        scrambled = np.arange(len(self.held), dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        return np.sort(np.argsort(scrambled)[:most])

    def sample(self, proba: Floats, at: Any = slice(None)) -> Sample:
        """The held-out rows at these positions, with these probabilities."""
        return replace(self.held_rows.rows(at), proba=proba)

    def calibrated(self, margins: Floats, at: Any = slice(None)) -> tuple[Calibration, Sample]:
        """The calibration that fits these held-out rows best, and the rows with its probabilities."""
        rows = self.held_rows.rows(at)
        calibration = fit_calibration(margins, rows.y, rows.weights)
        return calibration, replace(rows, proba=calibration.proba(margins))


IN_ORDER = (TimeSeriesSplit, InOrder)


def draw_splits(given: Dataset, data: Dataset, cv: Any, seed: int) -> list[Split]:
    """Shuffled folds of `data`, or the user's own.

    Those count rows as in `given`, which still has the rows of no weight, and only the user's own groups.
    """
    if isinstance(cv, Integral):
        return _checked(_shuffled(data, int(cv), seed), None)
    renumbered = np.full(len(given.y), -1)
    renumbered[given.counted] = np.arange(len(data.y))
    pairs = [[renumbered[_indices(side, len(given.y))] for side in pair] for pair in _pairs(given, cv, seed)]
    splits = [Split(train[train >= 0], held[held >= 0]) for train, held in pairs]
    if isinstance(cv, IN_ORDER):  # A group's past is known in service, so it may be trained on.
        return _checked(splits, None)
    _checked(splits, take(given.groups, given.counted))
    if (units := data.groups) is not None:  # The user's folds know nothing of copies.
        splits = [Split(train[~np.isin(units[train], units[held])], held) for train, held in splits]
    return _checked(splits, None)


def forward_splits(timeline: Timeline, n_folds: int) -> list[Split]:
    """The later half of the rows, cut into periods. Each is held out from a model of what was known before it."""
    if n_folds < 2:
        raise ValueError(f"With time, cv must be a number of periods, 2 or more, not {n_folds}.")
    times = timeline.times
    starts = np.unique(times[len(times) * np.arange(n_folds, 2 * n_folds) // (2 * n_folds)])
    if len(moments := np.unique(times)) <= 2 * n_folds or len(starts) < 2:  # Then each late moment is a period.
        starts = moments[-n_folds:]
    period = np.searchsorted(starts, times, "right")
    sides = ((timeline.known_before(start), period == number) for number, start in enumerate(starts, 1))
    return [Split(np.flatnonzero(train), np.flatnonzero(held)) for train, held in sides if train.any()]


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


def _checked(splits: list[Split], groups: Ints | None) -> list[Split]:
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


def class_quotas(counts: Ints, n_rows: int) -> Ints:
    """How many rows to take of each class: the same number, but all of a class that has fewer, and at least one."""
    quotas, left = np.zeros_like(counts), n_rows
    for n_served, position in enumerate(np.argsort(counts, kind="stable")):
        quotas[position] = min(counts[position], max(left // (len(counts) - n_served), 1))
        left -= quotas[position]
    return quotas


def sample_by_class(y: Ints, n_rows: int, seed: int) -> tuple[Ints, Floats]:
    """The positions of about `n_rows` rows, in order, and how many rows each one stands for."""
    counts, random = np.bincount(y), np.random.default_rng(seed)
    quotas = class_quotas(counts, n_rows)
    drawn = [random.choice(np.flatnonzero(y == label), quota, replace=False) for label, quota in enumerate(quotas)]
    kept = np.sort(np.concatenate(drawn))
    return kept, (counts / np.maximum(quotas, 1))[y[kept]]
