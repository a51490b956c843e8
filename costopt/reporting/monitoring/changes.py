"""A column's change in words: whether it is empty, stuck, swapped, in another unit, or only spread otherwise.

A `Spread` has a column's `shares` of some bins in training. For numbers it also has the `cuts` between the bins, and a
`typical` value of each. The last bin, at the position MISSING, is for gaps. A category's bin NEW is for unseen levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints, mean
from costopt._base.wording import significant
from costopt.data.schema.schema import Schema
from costopt.decisions.intervals import percent
from costopt.model.profile import distance, shares_of
from costopt.model.spreads import MISSING, NEW, DateSpread, LengthSpread, LevelSpread, NumberSpread, Spread, WordSpread
from costopt.reporting.monitoring.chance import Episode
from costopt.reporting.monitoring.tally import Watched

# These four are judgements. They tell one cause of a change from another, once the change has been found.
_LEAST_FACTOR = 1.5  # Values must grow or shrink by more than this factor to be taken for another unit of measure.
_FITS = 0.2  # The share of the rows by which a column may differ from a spread that it is said to fit.
_NEARLY_ALL = 0.99  # A column is stuck if more than this share of the rows have one value.
_HARDLY_ANY = 0.01  # A bin was rare in training if it had less than this share of the rows.


@dataclass(frozen=True, eq=False)
class Change:
    """A column that differs from its `spread` in training, during an `episode` of `all_rows`.

    It is examined in some of the episode's rows, those at `positions`, whose cells fall in these `bins`.
    """

    schema: Schema
    spread: Spread
    episode: Episode
    all_rows: Watched
    positions: Ints
    bins: Ints

    @property
    def name(self) -> str:
        return self.spread.name

    @cached_property
    def rows(self) -> Watched:
        return self.all_rows[self.positions]

    @property
    def cells(self) -> pd.Series:
        return self.rows.table[self.name]

    @cached_property
    def values(self) -> Floats:
        """The examined cells as numbers, with NaN for a gap. For a `LengthSpread` they are the texts' lengths."""
        assert isinstance(self.spread, NumberSpread)
        return self.spread.values(self.schema, self.cells)

    @cached_property
    def shares(self) -> Floats:
        """The share of the examined rows' weight in each of the column's bins."""
        return self.shares_in(self.spread, self.bins)

    def shares_in(self, spread: Spread, bins: Ints) -> Floats:
        """The share of the examined rows' weight in each bin of any spread, given each row's bin in that spread."""
        return shares_of(bins, spread.n_bins, self.all_rows.weights[self.positions])

    @property
    def gains(self) -> Floats:
        """How much more of the rows each bin has than in training."""
        return self.shares - self.spread.shares

    @property
    def size(self) -> float:
        """The share of the rows that are in other bins than they would have been."""
        return distance(self.shares, self.spread.shares)

    def overlaps(self, other: "Change") -> bool:
        """Whether the two changes' episodes have a row in common."""
        ours = self.episode.rows
        theirs = other.episode.rows
        return bool(ours.start < theirs.stop and theirs.start < ours.stop)

    def is_mostly(self, bins: int | list[int]) -> bool:
        """Whether these bins took most of the rows that moved."""
        return bool(np.sum(self.gains[bins]) > self.size / 2)


class Diagnosis(NamedTuple):
    """A change's `kind`, and `what` it is, in words that follow the column's name.

    It `is_fault` if no selection of rows like training's could look like this, so that the data must be broken.
    """

    kind: str
    what: str
    is_fault: bool = True


def diagnosis(change: Change, beside: Sequence[Change]) -> Diagnosis:
    """The likeliest cause of a change. `beside` are the changes that overlap it, among which a swap is sought."""
    spread = change.spread
    for other in beside:
        if other.name != change.name and _fits_spread_of(change, other) and _fits_spread_of(other, change):
            return Diagnosis("swapped", f"seems to be swapped with {other.name!r}")
    if change.is_mostly(MISSING):
        return Diagnosis("empty", f"is empty {_in_share(change, [MISSING])}")
    if isinstance(spread, DateSpread):
        if change.is_mostly(spread.EARLIER):
            return Diagnosis("unlike", f"is long before any date of training {_in_share(change, [spread.EARLIER])}")
        return Diagnosis("constant", f"is stuck on one date {_in_share(change, [spread.STUCK])}")
    if isinstance(spread, LevelSpread) and change.is_mostly(NEW):
        return Diagnosis("new levels", f"has new levels {_in_share(change, [NEW])}")
    if isinstance(spread, WordSpread):
        return Diagnosis("other words", "has other words than in training")
    if isinstance(spread, LengthSpread):
        # Blank text is a gap, so a column with no lengths at all was called empty above.
        way = "shorter" if _factor(change, spread) < 1 else "longer"
        return Diagnosis("other lengths", f"has {way} text than in training")
    if isinstance(spread, NumberSpread):
        return _of_numbers(change, spread)
    if change.shares.max() > _NEARLY_ALL:
        return Diagnosis("constant", f"has one value in {percent(change.shares.max())} of the rows", is_fault=False)
    return _shift(change)


def _of_numbers(change: Change, spread: NumberSpread) -> Diagnosis:
    """The likeliest cause of a change in numbers: a stuck value, another unit, a changed sign or strange values."""
    if np.isnan(change.values).all():
        return _shift(change)
    for suspect in (_stuck_value, _other_unit):
        cause = suspect(change, spread)
        if cause is not None:
            return cause
    rare_bins = np.flatnonzero(np.array(spread.shares[:MISSING]) < _HARDLY_ANY).tolist()
    if change.is_mostly(rare_bins):
        return Diagnosis("unlike", f"has values that training hardly had {_in_share(change, rare_bins)}")
    return _shift(change)


def _stuck_value(change: Change, spread: NumberSpread) -> Diagnosis | None:
    """The diagnosis if most of the rows that moved now have one value, or else None.

    If that value was not common in training, it is a fault. If it was, as 0 may be, it is no fault, and there is a
    diagnosis only if nearly all the rows have it.
    """
    weights = change.rows.weights
    weight_by_value = pd.Series(weights).groupby(change.values).sum()
    commonest = float(weight_by_value.idxmax())
    share = weight_by_value.max() / weights.sum()
    its_bin = int(np.searchsorted(spread.cuts, commonest))
    least_gain = share - spread.shares[its_bin]  # In training, the value had at most the share of its whole bin.
    if least_gain <= change.size / 2:
        return None
    # The value was common if it is the very one that was typical of its bin in training.
    was_common = spread.shares[its_bin] > 0 and spread.typical[its_bin] == commonest
    if was_common and share <= _NEARLY_ALL:
        return None
    return Diagnosis("constant", f"has one value in {percent(share)} of the rows", is_fault=not was_common)


def _other_unit(change: Change, spread: NumberSpread) -> Diagnosis | None:
    """The diagnosis if the numbers look as they did once they are divided by some factor, or their sign is changed."""
    factor = _factor(change, spread)
    if abs(np.log(factor)) > np.log(_LEAST_FACTOR):
        power_of_ten = 10 ** np.log10(factor).round()
        for tried_factor in (power_of_ten, factor):
            if _fits(change, spread, spread.bins_of(change.values / tried_factor)):
                times = significant(float(f"{tried_factor:.2g}"), 2)
                return Diagnosis("unit", f"is about {times} times what it was, as if in another unit")
    if _fits(change, spread, spread.bins_of(-change.values)):
        return Diagnosis("unit", "seems to have changed its sign")
    return None


def _shift(change: Change) -> Diagnosis:
    """The diagnosis when no fault fits: the column is only spread otherwise than it was."""
    return Diagnosis(
        "shift", f"is spread otherwise than in training, in {percent(change.size)} of the rows", is_fault=False
    )


def _in_share(change: Change, bins: list[int]) -> str:
    """The share of the rows that these bins hold now and held in training, as the end of a sentence."""
    before = np.array(change.spread.shares)[bins].sum()
    return f"in {percent(change.shares[bins].sum())} of the rows, against {percent(before)} in training"


def _fits_spread_of(change: Change, other: Change) -> bool:
    """Whether the changed column now looks as the other one did in training."""
    if change.spread.kind != other.spread.kind or change.spread.kind not in ("numbers", "levels"):
        return False
    if isinstance(other.spread, NumberSpread):
        return _fits(change, other.spread, other.spread.bins_of(change.values))
    return _fits(change, other.spread, other.spread.bins(change.schema, change.cells))


def _fits(change: Change, spread: Spread, bins: Ints) -> bool:
    """Whether the column is far more like this spread than like its own. `bins` has each row's bin in this one."""
    return distance(change.shares_in(spread, bins), spread.shares) < min(change.size / 2, _FITS)


def _factor(change: Change, spread: NumberSpread) -> float:
    """How many times as large the column's values are as in training, by their geometric means."""
    usual = _usual_size(np.array(spread.typical), np.array(spread.shares[:MISSING]))
    return _usual_size(change.values, change.rows.weights) / usual


def _usual_size(values: Floats, weights: Floats) -> float:
    """The weighted geometric mean of the absolute values that are finite and not zero, or NaN if there are none."""
    is_counted = np.isfinite(values) & (values != 0) & (weights > 0)
    if not is_counted.any():
        return np.nan
    return float(np.exp(mean(np.log(np.abs(values[is_counted])), weights[is_counted])))
