"""Two bounded samples of a partitioned table: one to search on, and one that no model trains on."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import model_selection

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import Label, encode_labels, factorize_labels
from costopt.data.timeline import TimeColumn
from costopt.decisions.costs.matrix import CostMatrix, bind
from costopt.distributed.table import Part
from costopt.validation.sampling import class_quotas
from costopt.validation.splits import InOrder, Split

# The searched rows are trained on in every trial. The held ones are scored once, so there can be more.
MOST_SEARCHED, MOST_HELD = 100_000, 250_000
# A wide table gets a smaller sample, to fit in each worker, but still enough to rank trials.
_FEWEST_SEARCHED, _MOST_SEARCHED_CELLS = 20_000, 2e7
_MOST_RESERVED = 0.15  # Training loses these rows, which a rare class would otherwise drive up.
_KEYS_PER_PARTITION = 200  # They place the cut to half a percent of a partition.
_KNOWN_SPLITTERS = (
    model_selection.TimeSeriesSplit,
    model_selection.KFold,
    model_selection.StratifiedKFold,
    model_selection.GroupKFold,
    model_selection.StratifiedGroupKFold,
    model_selection.RepeatedKFold,
    model_selection.RepeatedStratifiedKFold,
    model_selection.ShuffleSplit,
    model_selection.StratifiedShuffleSplit,
    model_selection.GroupShuffleSplit,
)


def require_known_cv(cv: Any) -> None:
    if not isinstance(cv, Integral) and type(cv) not in _KNOWN_SPLITTERS:
        raise ValueError(
            "With a Dask DataFrame, cv must be a number, TimeSeriesSplit, or one of scikit-learn's k-fold and shuffle "
            "splitters. The search runs on a sample, and the rows to hold out cannot be told from other folds."
        )


@dataclass(frozen=True)
class RowOrder:
    """Any reserved rows are those with the highest keys: the latest, or else whole groups or rows by chance."""

    cv: Any
    seed: int
    time: TimeColumn | None = None

    @property
    def follows_time(self) -> bool:
        return self.time is not None or isinstance(self.cv, model_selection.TimeSeriesSplit)

    def keys(self, part: Part) -> Floats:
        if self.time is not None:
            return self.time.times(part.X)
        if self.follows_time:
            return part.number + np.arange(len(part.X)) / len(part.X)
        if part.groups is not None:
            return pd.util.hash_array(part.groups ^ np.uint64(self.seed)).astype(float)
        return self.chances(part, 0)

    def chances(self, part: Part, stream: int) -> Floats:
        return np.random.RandomState([self.seed, part.number, stream]).random_sample(len(part.X))


@dataclass(frozen=True, eq=False)
class Census:
    """The rows of each label and of each partition, and some `keys`, each of which stands for its `shares` of rows."""

    counts: dict[Label, int]
    sizes: dict[int, int]
    keys: Floats
    shares: Floats

    @classmethod
    def of(cls, order: RowOrder, part: Part) -> "Census":
        codes, labels = factorize_labels(part.y)
        keys = np.sort(order.keys(part))
        keys = keys[((np.arange(_KEYS_PER_PARTITION) + 0.5) / _KEYS_PER_PARTITION * len(keys)).astype(int)]
        counts = dict(zip(labels, np.bincount(codes).tolist(), strict=True))
        return cls(counts, {part.number: len(codes)}, keys, np.full(len(keys), len(codes) / len(keys)))

    @classmethod
    def merged(cls, parts: list["Census"]) -> "Census":
        labels = factorize_labels([label for part in parts for label in part.counts])[1]
        counts = {label: sum(part.counts.get(label, 0) for part in parts) for label in labels}
        keys, shares = np.concatenate([part.keys for part in parts]), np.concatenate([part.shares for part in parts])
        sizes = {number: size for part in parts for number, size in part.sizes.items()}
        return cls(counts, sizes, keys, shares)

    @property
    def n_rows(self) -> int:
        return sum(self.sizes.values())

    def cut(self, share: float) -> tuple[float, float]:
        """The key from which on about `share` of the rows lie, and the share that really does."""
        keys, position = np.unique(self.keys, return_inverse=True)
        if len(keys) < 2:
            raise ValueError("Nearly all rows have one group, or one time, so none can be held out.")
        from_here = np.cumsum(np.bincount(position, self.shares)[::-1])[::-1] / self.shares.sum()
        at = 1 + int(np.abs(from_here[1:] - share).argmin())
        return float(keys[at]), float(from_here[at])


def most_searched(n_columns: int) -> int:
    return min(max(int(_MOST_SEARCHED_CELLS // max(n_columns, 1)), _FEWEST_SEARCHED), MOST_SEARCHED)


@dataclass(frozen=True, eq=False)
class Division:
    """Which rows of a partition are reserved from training, and which are drawn into the samples.

    `rates` has each class's chance of being drawn: from the training rows, and then from the reserved ones.
    """

    order: RowOrder
    classes: tuple[Label, ...]
    cut: float
    rates: Floats

    @classmethod
    def of(cls, census: Census, order: RowOrder, costs: CostMatrix, n_searched: int, reserves: bool) -> "Division":
        classes = bind(costs, list(census.counts)).classes
        counts = np.array([census.counts.get(label, 0) for label in classes])
        # No more is reserved than the rarest class needs to fill its part of the sample.
        needed = (class_quotas(counts, MOST_HELD) / np.maximum(counts, 1)).max()
        cut, share = census.cut(min(needed, _MOST_RESERVED)) if reserves else (np.inf, 0.0)
        sides = ((np.ceil(counts * (1 - share)), n_searched), (np.ceil(counts * share), MOST_HELD))
        rates = [class_quotas(expected.astype(int), most) / np.maximum(expected, 1) for expected, most in sides]
        return cls(order, classes, cut, np.array(rates))

    def divide(self, part: Part) -> tuple[Ints, Floats, NDArray[np.bool_], NDArray[np.bool_]]:
        """Each row's class and key, whether it is reserved, and whether it is drawn."""
        y, keys = encode_labels(part.y, self.classes), self.order.keys(part)
        reserved = keys >= self.cut
        return y, keys, reserved, self.order.chances(part, 1) < self.rates[reserved.astype(int), y]


@dataclass(frozen=True, eq=False)
class Draw:
    """The rows to search on, with their classes and keys.

    `counts` and `drawn` are by side, as `Division.rates` is, and by class.
    """

    rows: Part
    y: Ints
    keys: Floats
    counts: Ints
    drawn: Ints

    @classmethod
    def of(cls, division: Division, part: Part) -> "Draw":
        y, keys, reserved, drawn = division.divide(part)
        cells, searched = reserved * len(division.classes) + y, drawn & ~reserved
        counts = [np.bincount(one, minlength=division.rates.size).reshape(2, -1) for one in (cells, cells[drawn])]
        return cls(part.rows(searched), y[searched], keys[searched], *counts)

    @classmethod
    def merged(cls, parts: list["Draw"]) -> "Draw":
        y, keys = (np.concatenate([vars(part)[name] for part in parts]) for name in ("y", "keys"))
        counts, drawn = (np.sum([vars(part)[name] for part in parts], axis=0) for name in ("counts", "drawn"))
        return cls(Part.joined([part.rows for part in parts]), y, keys, counts, drawn)

    @property
    def multiples(self) -> Floats:
        """How many rows of the table each drawn one stands for, by side and class."""
        return self.counts / np.maximum(self.drawn, 1)

    @property
    def weights(self) -> Floats:
        return self.multiples[0, self.y] * (1 if self.rows.weights is None else self.rows.weights)


def folds_of_sample(cv: Any, census: Census, draw: Draw) -> Any:
    """A TimeSeriesSplit counts its sizes in rows of the table, and not of the sample."""
    if not isinstance(cv, model_selection.TimeSeriesSplit):
        return cv
    sizes = np.array([census.sizes.get(number, 0) for number in range(max(census.sizes) + 1)])
    positions = np.interp(draw.keys, np.arange(len(sizes) + 1), np.append(0, np.cumsum(sizes))).round()
    n_rows = int(draw.counts[0].sum())
    size, splits = cv.test_size or n_rows // (cv.n_splits + 1), []
    for start in range(n_rows - cv.n_splits * size, n_rows, size):
        end = start - cv.gap
        train = (positions < end) & (positions >= end - (cv.max_train_size or n_rows))
        held = (positions >= start) & (positions < start + size)
        splits.append(Split(np.flatnonzero(train), np.flatnonzero(held)))
    return InOrder(splits)
