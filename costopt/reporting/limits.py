"""Whether some decisions keep a limit, counted directly on their rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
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

_NOTHING = Estimate(np.nan, np.nan, np.nan)


class Limit(NamedTuple):
    """A limit's `value` and the `share` that was found. By a column, they are those of the worst `segment`.

    `left_out` names the segments that had too few rows to be judged.
    """

    bound: Bound
    value: float
    share: Estimate
    segment: str = ""
    left_out: Sequence[str] = ()

    @classmethod
    def of(cls, bound: Bound, sample: Sample, decisions: Ints) -> "Limit":
        if not bound.key:
            return cls(bound, bound.value, _share(bound, sample, decisions))
        if bound.key not in sample.context.codes:
            return cls(bound, bound.value, _NOTHING)
        segments, left_out = segments_to_judge(bound, sample)
        judged = []
        for name, rows in segments.items():
            value = bound.constraint.value[name] if bound.names_its_segments else bound.value
            share = _share(bound, sample.rows(rows), decisions[rows])
            if np.isnan(share.value):
                left_out.append(name)
            else:
                judged.append(cls(bound, value, share, name))
        if len(judged) < (2 if bound.is_ratio else 1):
            return cls(bound, bound.value, _NOTHING, "", left_out)
        if bound.is_ratio:
            low = min(judged, key=lambda limit: limit.share.value)
            high = max(judged, key=lambda limit: limit.share.value)
            ratio = _widened(_ratio(low.share, high.share), len(judged) * (len(judged) - 1) / 2)
            return cls(bound, bound.value, ratio, f"{low.segment} against {high.segment}", left_out)
        worst = max(judged, key=lambda limit: limit.excess / limit.reach if limit.excess > 0 else limit.excess)
        return worst._replace(share=_widened(worst.share, len(judged)), left_out=left_out)

    @property
    def excess(self) -> float:
        return self.bound.sign * (self.share.value - self.value)

    @property
    def reach(self) -> float:
        """How far the interval reaches towards the limit."""
        end = self.share.low if self.bound.sign > 0 else self.share.high
        return max(abs(self.share.value - end), 1e-12)

    @property
    def verdict(self) -> str:
        if np.isnan(self.share.value):
            return "no rows to count"
        if self.excess <= 1e-9:
            return "met"
        return "missed, but within sampling error" if self.excess <= self.reach else "missed"

    @property
    def full_verdict(self) -> str:
        """The verdict, and whom it leaves out."""
        if not self.left_out:
            return self.verdict
        return f"{self.verdict}, leaving out {listed(self.left_out)} for too few rows"


def segments_to_judge(bound: Bound, sample: Sample) -> tuple[dict[str, Ints], list[str]]:
    """The rows of each segment that is large enough here, whatever it was in training, and the names left out.

    The small ones are judged together, if together they are large enough.
    """
    context = sample.context
    names = np.array([*context.names[bound.key], None], object)[context.codes[bound.key]]
    if not bound.names_its_segments:
        labels = context.labels[bound.key]
        names = np.where(pd.notna(labels), labels, names)
    if not bound.names_its_segments and not bound.is_ratio:
        names = np.where(pd.isna(names), "(missing)", names)
    could_count = bound.classes[sample.y]
    large, small = {}, {}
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
    # A segment of one row is somebody's own, so it is counted and not named.
    left_out = [name for name, rows in small.items() if len(rows) >= FEWEST_UNITS]
    if len(left_out) < len(small):
        left_out.append(f"{len(small) - len(left_out)} of one row")
    return large, left_out


def _share(bound: Bound, sample: Sample, decisions: Ints) -> Estimate:
    counts: Any = take(sample.counts, row_costs(bound.base, sample.y, decisions) > 0)
    return share_interval(*counted_rows(bound, sample, decisions), counts)


def widening_for(n_choices: float) -> float:
    """Bonferroni's factor for the interval of a figure that was picked among so many."""
    return float(ndtri(0.025 / n_choices) / ndtri(0.025))


def _widened(share: Estimate, n_choices: float) -> Estimate:
    low, high = (share.value + (end - share.value) * widening_for(n_choices) for end in (share.low, share.high))
    return Estimate(share.value, max(low, 0.0), min(high, 1.0))


def _ratio(low: Estimate, high: Estimate) -> Estimate:
    """Each end joins the two shares' own errors, in logarithms."""
    if not low.value:
        return Estimate(0.0, 0.0, low.high / high.value) if high.value else Estimate(1.0, 0.0, 1.0)
    below = np.hypot(np.log(low.value / low.low), np.log(high.high / high.value))
    above = np.hypot(np.log(low.high / low.value), np.log(high.value / high.low))
    return Estimate(*(low.value / high.value * np.exp([0, -below, above])).tolist())


def missed_limits(bounds: Sequence[Bound], sample: Sample, decisions: Ints, n_choices: int = 1) -> str:
    """Those that lie outside their interval, which is widened since among many segments some would by chance."""
    limits = [Limit.of(bound, sample, decisions) for bound in bounds]
    missed = [limit for limit in limits if limit.excess > widening_for(n_choices) * limit.reach]
    return "; ".join(repr(limit.bound.constraint) for limit in missed)
