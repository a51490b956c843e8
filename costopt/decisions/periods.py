"""What decisions cost period by period, and a forecast for the next."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import chdtrc, softmax

from costopt._base.arrays import Floats, Ints
from costopt.decisions.intervals import Estimate, amount, cost_interval, saving_over_mix
from costopt.decisions.sample import Sample

# Drift that five periods are too few to show is still allowed for, as this share of one period's sampling variance.
_LEAST_DRIFT = 0.25
_MOST_DRIFT, _N_DRIFTS = 3, 12  # Times the mean square of the steps seen. A finer grid changes nothing.
_SMALL_STEPS = 0.25  # The prior's preference for them. With none, intervals are 5% wider and hold no more often.
_CHANCE = 0.005  # Of calling a steady cost moving.
_CLEAR_TREND = 0.8  # The correlation of cost with time from which it is said to rise or fall.


@dataclass(frozen=True, eq=False)
class Periods:
    """`table` has each period's `first` and `last` time, `rows`, and `cost` with its interval from `low` to `high`.

    `members` are the positions of each one's rows.
    """

    table: pd.DataFrame
    members: Sequence[Ints] = ()

    @classmethod
    def of(
        cls, sample: Sample, decisions: Ints, periods: Ints, times: Floats, shown: Callable[[Floats], pd.Index]
    ) -> "Periods":
        """`periods` and `times` are each row's, and `shown` turns times into the column's own kind of value."""
        members = list(pd.Series(periods).groupby(periods).indices.values())
        costs = [astuple(cost_interval(sample.rows(own), decisions[own])) for own in members]
        first, last = (shown(np.array([end(times[own]) for own in members])) for end in (np.min, np.max))
        table = pd.DataFrame({"first": first, "last": last, "rows": list(map(len, members))})
        return cls(table.join(pd.DataFrame(costs, columns=["cost", "low", "high"])), members)

    @property
    def variances(self) -> Floats:
        """Of each period's cost, from sampling alone."""
        return _variances(self.table.low.to_numpy(), self.table.high.to_numpy())

    @property
    def movement(self) -> str | None:
        """One of "rising", "falling" and "moving", if Cochran's Q shows the periods to differ by more than chance."""
        costs, precisions = self.table.cost.to_numpy(), 1 / self.variances
        if len(costs) < 2 or not precisions.all():
            return None
        if not chdtrc(len(costs) - 1, precisions @ (costs - np.average(costs, weights=precisions)) ** 2) < _CHANCE:
            return None
        trend = np.corrcoef(np.arange(len(costs)), costs)[0, 1]
        return "moving" if abs(trend) < _CLEAR_TREND else "rising" if trend > 0 else "falling"

    @property
    def dates(self) -> list[str]:
        return spans_in_words(self.table[["first", "last"]])

    @property
    def verdict(self) -> str:
        if len(self.table) < 2:
            return "There is only one period, so nothing shows whether the cost changes."
        if self.movement is None:
            return "The periods differ by no more than chance would make them."
        return f"The cost is {self.movement}, by more than chance would explain. A backtest shows how often to renew."

    def __str__(self) -> str:
        span = f"{self.dates[0].split(' to ')[0]} to {self.dates[-1].split(' to ')[-1]}"
        return f"{', '.join(map(amount, self.table.cost))} ({span}). {self.verdict}"

    def next_cost(self) -> Estimate:
        return forecast(self.table.cost.to_numpy(), self.variances)

    def savings(self, sample: Sample, decisions: Ints, others: NDArray[Any]) -> list[Estimate]:
        """In each period, against other decisions, or against actions that are drawn in these shares."""
        mixes = others if others.dtype.kind == "f" else np.eye(sample.costs.shape[-1])[others]
        by_period = [mixes if mixes.ndim == 1 else mixes[own] for own in self.members]
        return [
            saving_over_mix(sample.rows(own), decisions[own], mix)
            for own, mix in zip(self.members, by_period, strict=True)
        ]

    def next_saving(self, sample: Sample, decisions: Ints, others: NDArray[Any]) -> Estimate:
        savings, low, high = np.array(list(map(astuple, self.savings(sample, decisions, others)))).T
        return forecast(savings, _variances(low, high))


def spans_in_words(ends: pd.DataFrame) -> list[str]:
    """From each `first` moment to its `last`. Where periods last for days, the time of day is left out."""
    if ends["first"].dtype.kind == "M":
        has_hours = (ends["last"].dt.normalize() != ends["last"]).any()
        is_long = not has_hours or (ends["last"] - ends["first"]).max() >= pd.Timedelta(days=2)
        ends = ends.map(lambda moment: f"{moment:%Y-%m-%d}" if is_long else f"{moment:%Y-%m-%d %H:%M:%S}")
    elif ends["first"].dtype.kind == "f":
        ends = ends.map(lambda number: f"{number:.15g}")
    return [str(first) if first == last else f"{first} to {last}" for first, last in ends.itertuples(index=False)]


def _variances(low: Floats, high: Floats) -> Floats:
    return np.maximum(((high - low) / (2 * 1.96)) ** 2, 1e-300)


def forecast(values: Floats, variances: Floats) -> Estimate:
    """A local level model: the truth takes a random step each period, and is seen through sampling noise.

    A few periods cannot settle the steps' variance, so Kalman's filter runs for each of a range, weighted by its fit.
    """
    if not np.isfinite(variances).all():  # A period of one row, or of one group.
        return Estimate(float(values.mean()), -np.inf, np.inf)
    seen = np.mean(np.diff(values) ** 2) if len(values) > 1 else 0.0
    drifts = np.geomspace(_LEAST_DRIFT * variances.mean(), max(_MOST_DRIFT * seen, variances.mean()), _N_DRIFTS)
    levels, doubts, log_weights = np.full_like(drifts, values[0]), variances[0], -_SMALL_STEPS * np.log(drifts)
    for value, variance in zip(values[1:], variances[1:], strict=True):
        spread = doubts + drifts + variance
        log_weights -= (np.log(spread) + (value - levels) ** 2 / spread) / 2
        gains = (doubts + drifts) / spread
        levels, doubts = levels + gains * (value - levels), gains * variance
    level = (weights := softmax(log_weights)) @ levels
    reach = 1.96 * np.sqrt(weights @ (doubts + drifts + (levels - level) ** 2) + variances[-2:].mean())
    return Estimate(float(level), float(level - reach), float(level + reach))
