"""Two bounded samples of a partitioned table: one to search on, and one that no model trains on.

Every row gets a key from a `RowOrder`. A `Census` counts the rows and their keys. From it, a `Division` sets the key
above which rows are reserved from training, and each class's chance of being drawn on either side of that key. The
`Draw` is the searched sample, which comes from the training side.
"""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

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

# The searched rows are trained on in every trial. The held-out ones are scored once, so there can be more of them.
MOST_SEARCHED = 100_000
MOST_HELD = 250_000
# A wide table gets a smaller sample, to fit in each worker, but still enough to rank trials.
_MOST_SEARCHED_CELLS = 2e7  # They take 160 MB at eight bytes each.
_FEWEST_SEARCHED = 20_000
# Training loses the reserved rows. Without this limit, the whole table would be reserved to hold a rare class's rows.
_MOST_RESERVED = 0.15
_KEYS_PER_PARTITION = 200  # They place the cut to half a percent of a partition.
# These index the two sides of the table in the arrays of `Division` and `Draw`.
TRAINING = 0
RESERVED = 1
# Each partition has two streams of random numbers, so that being reserved says nothing about being drawn.
_KEY_STREAM = 0
_DRAW_STREAM = 1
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
    """Raise unless `cv` makes folds in a way that can be carried over to a sample."""
    if not isinstance(cv, Integral) and type(cv) not in _KNOWN_SPLITTERS:
        raise ValueError(
            "With a Dask DataFrame, cv must be a number, TimeSeriesSplit, or one of scikit-learn's k-fold and shuffle "
            "splitters. The search runs on a sample, and the rows to hold out cannot be told from other folds."
        )


def most_searched(n_columns: int) -> int:
    """How many rows the search takes from a table of this width."""
    n_that_fit = int(_MOST_SEARCHED_CELLS // max(n_columns, 1))
    return min(max(n_that_fit, _FEWEST_SEARCHED), MOST_SEARCHED)


@dataclass(frozen=True)
class RowOrder:
    """Gives each row a number, its key, by which the rows are ordered. Those with the highest keys are reserved."""

    cv: Any
    seed: int
    time: TimeColumn | None = None

    def keys(self, part: Part) -> Floats:
        """Each row's key: its time, or under TimeSeriesSplit its place in the table.

        Otherwise it is a random number, which the rows of a group share.
        """
        if self.time is not None:
            return self.time.times(part.X)
        if isinstance(self.cv, model_selection.TimeSeriesSplit):
            return part.number + np.arange(len(part.X)) / len(part.X)
        if part.groups is not None:
            return pd.util.hash_array(part.groups ^ np.uint64(self.seed)).astype(float)
        return self.random_numbers(part, _KEY_STREAM)

    def random_numbers(self, part: Part, stream: int) -> Floats:
        """A number from 0 to 1 for each row, which is the same whenever and wherever the partition is read."""
        return np.random.RandomState([self.seed, part.number, stream]).random_sample(len(part.X))


@dataclass(frozen=True, eq=False)
class Census:
    """What a first pass over the table counts."""

    counts: dict[Label, int]  # How many rows have each label.
    sizes: dict[int, int]  # By its number, how many rows a partition has. Empty ones are left out.
    keys: Floats  # Some of the rows' keys, evenly spread over each partition's.
    rows_per_key: Floats  # How many rows each of those keys stands for.

    @classmethod
    def of(cls, order: RowOrder, part: Part) -> "Census":
        """The census of one partition."""
        codes, labels = factorize_labels(part.y)
        counts = dict(zip(labels, np.bincount(codes).tolist(), strict=True))
        n_rows = len(codes)
        quantiles = (np.arange(_KEYS_PER_PARTITION) + 0.5) / _KEYS_PER_PARTITION
        keys = np.sort(order.keys(part))[(quantiles * n_rows).astype(int)]
        return cls(counts, {part.number: n_rows}, keys, np.full(len(keys), n_rows / len(keys)))

    @classmethod
    def merged(cls, parts: list["Census"]) -> "Census":
        """The census of several partitions together."""
        _, labels = factorize_labels([label for part in parts for label in part.counts])
        return cls(
            counts={label: sum(part.counts.get(label, 0) for part in parts) for label in labels},
            sizes={number: size for part in parts for number, size in part.sizes.items()},
            keys=np.concatenate([part.keys for part in parts]),
            rows_per_key=np.concatenate([part.rows_per_key for part in parts]),
        )

    @property
    def n_rows(self) -> int:
        return sum(self.sizes.values())

    def cut(self, share: float) -> tuple[float, float]:
        """The key that parts the highest `share` of the rows from the others, and the share that it really parts.

        The two shares can differ, since rows with one key stay together.
        """
        distinct_keys, key_numbers = np.unique(self.keys, return_inverse=True)
        if len(distinct_keys) < 2:
            raise ValueError("Nearly all rows have one group, or one time, so none can be held out.")
        rows_at_key = np.bincount(key_numbers, self.rows_per_key)
        share_from_key = np.cumsum(rows_at_key[::-1])[::-1] / self.rows_per_key.sum()
        # The lowest key is never the cut, since that would leave no row to train on.
        nearest = 1 + int(np.abs(share_from_key[1:] - share).argmin())
        return float(distinct_keys[nearest]), float(share_from_key[nearest])


class DividedRows(NamedTuple):
    """For each row of a partition: its class, its key, its side, and whether it is in that side's sample."""

    y: Ints
    keys: Floats
    is_reserved: NDArray[np.bool_]
    is_drawn: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Division:
    """Which rows of a partition are reserved from training, and which are drawn into the samples."""

    order: RowOrder
    classes: tuple[Label, ...]
    cut: float  # The rows with this key or a higher one are reserved.
    rates: Floats  # A row's chance of being drawn, by side and class.

    @classmethod
    def of(cls, census: Census, order: RowOrder, costs: CostMatrix, n_searched: int, reserves: bool) -> "Division":
        """A division that draws about `n_searched` rows to search on. Unless it `reserves`, all rows are trained on."""
        classes = bind(costs, list(census.counts)).classes
        counts = np.array([census.counts.get(label, 0) for label in classes])
        cut = np.inf
        share_reserved = 0.0
        if reserves:
            # No more is reserved than the rarest class needs to fill its part of the sample.
            share_needed = _draw_rates(counts, MOST_HELD).max()
            cut, share_reserved = census.cut(min(share_needed, _MOST_RESERVED))
        training_rates = _draw_rates(np.ceil(counts * (1 - share_reserved)), n_searched)
        reserved_rates = _draw_rates(np.ceil(counts * share_reserved), MOST_HELD)
        return cls(order, classes, cut, np.array([training_rates, reserved_rates]))

    def divide(self, part: Part) -> DividedRows:
        """Put each row of a partition on its side, and draw it or not. Every call gives the same answer."""
        y = encode_labels(part.y, self.classes)
        keys = self.order.keys(part)
        is_reserved = keys >= self.cut
        sides = np.where(is_reserved, RESERVED, TRAINING)
        is_drawn = self.order.random_numbers(part, _DRAW_STREAM) < self.rates[sides, y]
        return DividedRows(y, keys, is_reserved, is_drawn)


def _draw_rates(counts: NDArray[Any], n_wanted: int) -> Floats:
    """The share of each class to draw, for a sample of `n_wanted` rows in which the classes are as even as can be."""
    return class_quotas(counts.astype(int), n_wanted) / np.maximum(counts, 1)


@dataclass(frozen=True, eq=False)
class Draw:
    """The rows to search on, with their classes and keys, and counts of the rows that they were drawn from."""

    rows: Part
    y: Ints
    keys: Floats
    counts: Ints  # How many rows the table has, by side and class.
    n_drawn: Ints  # How many of those were drawn.

    @classmethod
    def of(cls, division: Division, part: Part) -> "Draw":
        """The rows that are drawn from one partition."""
        rows = division.divide(part)

        def count_by_side_and_class(is_counted: NDArray[np.bool_]) -> Ints:
            n_classes = len(division.classes)
            training = np.bincount(rows.y[is_counted & ~rows.is_reserved], minlength=n_classes)
            reserved = np.bincount(rows.y[is_counted & rows.is_reserved], minlength=n_classes)
            return np.array([training, reserved])

        is_searched = rows.is_drawn & ~rows.is_reserved
        return cls(
            rows=part.rows(is_searched),
            y=rows.y[is_searched],
            keys=rows.keys[is_searched],
            counts=count_by_side_and_class(np.ones_like(rows.is_drawn)),
            n_drawn=count_by_side_and_class(rows.is_drawn),
        )

    @classmethod
    def merged(cls, parts: list["Draw"]) -> "Draw":
        return cls(
            rows=Part.joined([part.rows for part in parts]),
            y=np.concatenate([part.y for part in parts]),
            keys=np.concatenate([part.keys for part in parts]),
            counts=np.sum([part.counts for part in parts], axis=0),
            n_drawn=np.sum([part.n_drawn for part in parts], axis=0),
        )

    @property
    def multiples(self) -> Floats:
        """How many rows of the table each drawn one stands for, by side and class."""
        return self.counts / np.maximum(self.n_drawn, 1)

    @property
    def weights(self) -> Floats:
        """Each searched row's weight, raised so that it also stands for the rows that were not drawn."""
        multiples = self.multiples[TRAINING, self.y]
        if self.rows.weights is None:
            return multiples
        return multiples * self.rows.weights


def folds_of_sample(cv: Any, census: Census, draw: Draw) -> Any:
    """The `cv` to use on the searched sample.

    Only a TimeSeriesSplit needs changing, since it counts its sizes in rows of the table, and not of the sample. It
    becomes a list of splits. `Config` refuses it beside a time column, so the keys here are always places in the table.
    """
    if not isinstance(cv, model_selection.TimeSeriesSplit):
        return cv
    positions = _positions_in_table(census, draw.keys)
    n_rows = int(draw.counts[TRAINING].sum())
    n_held = cv.test_size if cv.test_size else n_rows // (cv.n_splits + 1)
    most_trained = cv.max_train_size if cv.max_train_size else n_rows
    splits = []
    for held_start in range(n_rows - cv.n_splits * n_held, n_rows, n_held):
        train_end = held_start - cv.gap
        is_trained = (positions >= train_end - most_trained) & (positions < train_end)
        is_held = (positions >= held_start) & (positions < held_start + n_held)
        splits.append(Split(np.flatnonzero(is_trained), np.flatnonzero(is_held)))
    return InOrder(splits)


def _positions_in_table(census: Census, keys: Floats) -> Floats:
    """The rows' positions in the whole table. The key 2.5 means the row that is half way through partition 2."""
    n_partitions = max(census.sizes) + 1
    sizes = np.array([census.sizes.get(number, 0) for number in range(n_partitions)])
    starts = np.append(0, np.cumsum(sizes))
    return np.interp(keys, np.arange(n_partitions + 1), starts).round()
