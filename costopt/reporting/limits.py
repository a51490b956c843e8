"""Whether some decisions keep a limit, counted directly on their rows.

Every limit is on a share: the rows that are counted, over the rows in its *base*. For the recall of "bad", the base is
the bad rows. A `Bound` has a `key` if it goes by a column, and a `sign` of 1 for an upper limit and -1 for a lower one.
It `is_ratio` if it compares groups, and `names_its_segments` if the user gave a value for each of some segments.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from costopt._base.arrays import Ints, take
from costopt._base.labels import listed
from costopt.data.units import FEWEST_UNITS
from costopt.decisions.constraints.bounds import FEWEST_COUNTED, Bound
from costopt.decisions.constraints.prices import counted_rows
from costopt.decisions.intervals import Estimate, share_interval
from costopt.decisions.rule import row_costs
from costopt.decisions.sample import Sample
from costopt.model.row_context import POOLED

_NO_SHARE = Estimate(np.nan, np.nan, np.nan)
_TAIL = 0.025  # The chance beyond each end of a 95% interval.
_ROUNDING = 1e-9  # A share that passes its limit by less has only been rounded.
_LEAST_REACH = 1e-12  # An excess is divided by the reach, so that must not be zero.


class Limit(NamedTuple):
    """How some decisions fare against one constraint: the `value` that it allows, and the `share` that they reach.

    For a constraint that goes by a column, those are the worst `segment`'s. `left_out` then names the segments that
    had too few rows to be judged.
    """

    bound: Bound
    value: float
    share: Estimate
    segment: str = ""
    left_out: Sequence[str] = ()

    @classmethod
    def of(cls, bound: Bound, sample: Sample, decisions: Ints) -> "Limit":
        """Measure the decisions against the constraint. The share is NaN if there are no rows to count."""
        if not bound.key:
            return cls(bound, bound.value, _share(bound, sample, decisions))
        if bound.key not in sample.context.codes:  # These rows lack the constraint's column.
            return cls(bound, bound.value, _NO_SHARE)
        by_segment, left_out = _limits_by_segment(bound, sample, decisions)
        fewest_segments = 2 if bound.is_ratio else 1
        if len(by_segment) < fewest_segments:
            return cls(bound, bound.value, _NO_SHARE, left_out=left_out)
        if bound.is_ratio:
            return _lowest_ratio(bound, by_segment)._replace(left_out=left_out)
        return _worst_segment(by_segment)._replace(left_out=left_out)

    @property
    def excess(self) -> float:
        """How far the share is past the limit. It is negative if the limit is kept."""
        return self.bound.sign * (self.share.value - self.value)

    @property
    def reach(self) -> float:
        """How far the share's interval reaches to the side on which the limit is kept."""
        end = self.share.low if self.bound.sign > 0 else self.share.high
        return max(abs(self.share.value - end), _LEAST_REACH)

    @property
    def verdict(self) -> str:
        """Whether the limit is met, in a few words."""
        if np.isnan(self.share.value):
            return "no rows to count"
        if self.excess <= _ROUNDING:
            return "met"
        if self.excess <= self.reach:
            return "missed, but within sampling error"
        return "missed"

    @property
    def full_verdict(self) -> str:
        """The verdict, and whom it leaves out."""
        if not self.left_out:
            return self.verdict
        return f"{self.verdict}, leaving out {listed(self.left_out)} for too few rows"


def limit_table(limits: Sequence[Limit]) -> pd.DataFrame:
    """A line for each limit: what it allows, the share that was reached with its interval, and the verdict."""
    table = pd.DataFrame(
        [(limit.value, limit.share.value, limit.share.low, limit.share.high, limit.full_verdict) for limit in limits],
        index=[repr(limit.bound.constraint) for limit in limits],
        columns=["limit", "value", "low", "high", "verdict"],
    )
    if any(limit.bound.key for limit in limits):
        table["segment"] = [limit.segment for limit in limits]
    return table


def missed_limits(bounds: Sequence[Bound], sample: Sample, decisions: Ints, n_choices: int = 1) -> str:
    """The constraints that the decisions clearly miss, with semicolons between them.

    `n_choices` is the number of segments that are each checked so. It widens the intervals, since among many segments
    some would miss a limit by chance.
    """
    limits = [Limit.of(bound, sample, decisions) for bound in bounds]
    missed = [limit for limit in limits if limit.excess > widening_for(n_choices) * limit.reach]
    return "; ".join(repr(limit.bound.constraint) for limit in missed)


def widening_for(n_choices: float) -> float:
    """How many times as wide a 95% interval must be if its figure was picked among so many, by Bonferroni's rule.

    It is 1 for one choice, and 1.43 for ten.
    """
    return float(ndtri(_TAIL / n_choices) / ndtri(_TAIL))


def segments_to_judge(bound: Bound, sample: Sample) -> tuple[dict[str, Ints], list[str]]:
    """The rows of each segment that is large enough here, whatever it was in training, and the names left out.

    The small ones are judged together, if together they are large enough.
    """
    names = _segment_names(bound, sample)
    could_count = bound.classes[sample.y]  # Whether each row's class can be in the base.
    large = {}
    small = {}
    for name, rows in pd.Series(names).groupby(names).indices.items():
        if could_count[rows].sum() >= FEWEST_COUNTED:
            large[name] = rows
        else:
            small[name] = rows
    if bound.names_its_segments:
        return large, [name for name in bound.constraint.value if name not in large]
    if len(small) > 1:
        pooled = np.concatenate(list(small.values()))
        if could_count[pooled].sum() >= FEWEST_COUNTED:
            return large | {POOLED: pooled}, []
    # The name of a segment of one row could identify a person, so such segments are counted and not named.
    left_out = [name for name, rows in small.items() if len(rows) >= FEWEST_UNITS]
    if len(left_out) < len(small):
        left_out.append(f"{len(small) - len(left_out)} of one row")
    return large, left_out


def _segment_names(bound: Bound, sample: Sample) -> NDArray[Any]:
    """The name of each row's segment, or None for a row that the constraint does not apply to."""
    context = sample.context
    # A segment that had a price of its own in training has a code. Any other has its name in `labels`.
    names_in_training = np.array([*context.names[bound.key], None], object)[context.codes[bound.key]]
    if bound.names_its_segments:
        return names_in_training
    labels = context.labels[bound.key]
    names = np.where(pd.notna(labels), labels, names_in_training)
    if bound.is_ratio:  # Rows of no known group are in no gap between groups.
        return names
    return np.where(pd.isna(names), "(missing)", names)


def _limits_by_segment(bound: Bound, sample: Sample, decisions: Ints) -> tuple[list[Limit], list[str]]:
    """The limit as measured in each segment that can be judged, and the names of the others."""
    segments, left_out = segments_to_judge(bound, sample)
    limits = []
    for name, rows in segments.items():
        value = bound.constraint.value[name] if bound.names_its_segments else bound.value
        share = _share(bound, sample.rows(rows), decisions[rows])
        if np.isnan(share.value):
            left_out.append(name)
        else:
            limits.append(Limit(bound, value, share, name))
    return limits, left_out


def _lowest_ratio(bound: Bound, by_segment: Sequence[Limit]) -> Limit:
    """The lowest segment's share over the highest's. Its interval allows for the pair being picked among all."""
    lowest = min(by_segment, key=lambda limit: limit.share.value)
    highest = max(by_segment, key=lambda limit: limit.share.value)
    n_pairs = len(by_segment) * (len(by_segment) - 1) / 2
    ratio = _widened(_ratio(lowest.share, highest.share), n_pairs)
    return Limit(bound, bound.value, ratio, f"{lowest.segment} against {highest.segment}")


def _worst_segment(by_segment: Sequence[Limit]) -> Limit:
    """The segment that misses its limit most surely, or else is nearest to it. Its interval allows for that choice."""

    def badness(limit: Limit) -> float:
        if limit.excess > 0:
            return limit.excess / limit.reach
        return limit.excess

    worst = max(by_segment, key=badness)
    return worst._replace(share=_widened(worst.share, len(by_segment)))


def _share(bound: Bound, sample: Sample, decisions: Ints) -> Estimate:
    """The share that the constraint limits, on all of these rows."""
    is_in_base = row_costs(bound.base, sample.y, decisions) > 0
    counts: Any = take(sample.counts, is_in_base)
    hits, weights, groups = counted_rows(bound, sample, decisions)  # These are of the rows in the base.
    return share_interval(hits, weights, groups, counts)


def _widened(share: Estimate, n_choices: float) -> Estimate:
    """The share with the wider interval of one that was picked among so many."""
    widening = widening_for(n_choices)
    low = share.value + (share.low - share.value) * widening
    high = share.value + (share.high - share.value) * widening
    return Estimate(share.value, max(low, 0.0), min(high, 1.0))


def _ratio(lower: Estimate, higher: Estimate) -> Estimate:
    """The lower share over the higher. Each end of its interval joins the two shares' errors, in logarithms."""
    if lower.value == 0 and higher.value == 0:
        return Estimate(1.0, 0.0, 1.0)
    if lower.value == 0:
        return Estimate(0.0, 0.0, lower.high / higher.value)
    below = np.hypot(np.log(lower.value / lower.low), np.log(higher.high / higher.value))
    above = np.hypot(np.log(lower.high / lower.value), np.log(higher.value / higher.low))
    ratio, low, high = (lower.value / higher.value * np.exp([0, -below, above])).tolist()
    return Estimate(ratio, low, high)
