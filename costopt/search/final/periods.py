"""Under time: each held-out period's cost, and what the next one will cost. docs/estimate.md gives the method."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc, softmax

from costopt._base.arrays import Floats, Ints, mean
from costopt.decisions.intervals import Estimate, amount, cost_interval, saving_over_mix
from costopt.decisions.sample import Sample
from costopt.search.problem import Problem
from costopt.search.storage.records import Outcome

# Drift that five periods are too few to show is still allowed for, as this share of one period's sampling variance.
_LEAST_DRIFT = 0.25
_MOST_DRIFT, _N_DRIFTS = 3, 12  # Times the mean square of the steps seen. A finer grid changes nothing.
_SMALL_STEPS = 0.25  # The prior's preference for them. With none, intervals are 5% wider and hold no more often.
_CHANCE = 0.005  # Of calling a steady cost moving.
_CLEAR_TREND = 0.8  # The correlation of cost with time from which it is said to rise or fall.


@dataclass(frozen=True, eq=False)
class Periods:
    """`table` has each period's `first` and `last` time, `rows`, and `cost` with its interval from `low` to `high`."""

    table: pd.DataFrame

    @classmethod
    def of(cls, problem: Problem, sample: Sample, decisions: Ints) -> "Periods | None":
        if (timeline := problem.data.timeline) is None:
            return None
        members = [np.flatnonzero(problem.fold_of_held == fold) for fold in range(problem.n_folds)]
        costs = [astuple(cost_interval(sample.rows(own), decisions[own])) for own in members]
        first, last = (
            timeline.column.shown(timeline.times[problem.held[[own[end] for own in members]]]) for end in (0, -1)
        )
        table = pd.DataFrame({"first": first, "last": last, "rows": list(map(len, members))})
        return cls(table.join(pd.DataFrame(costs, columns=["cost", "low", "high"])))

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
        """Each period's first and last moment. Where periods last for days, the time of day is left out."""
        ends = self.table[["first", "last"]]
        if ends["first"].dtype.kind == "M":
            has_hours = (ends["last"].dt.normalize() != ends["last"]).any()
            is_long = not has_hours or (ends["last"] - ends["first"]).min() >= pd.Timedelta(days=2)
            ends = ends.map(lambda moment: f"{moment:%Y-%m-%d}" if is_long else f"{moment:%Y-%m-%d %H:%M:%S}")
        elif ends["first"].dtype.kind == "f":
            ends = ends.map(lambda number: f"{number:.15g}")
        return [str(first) if first == last else f"{first} to {last}" for first, last in ends.itertuples(index=False)]

    @property
    def verdict(self) -> str:
        if self.movement is None:
            return "The periods differ by no more than chance would make them."
        return f"The cost is {self.movement}, by more than chance would explain. A backtest shows how often to renew."

    def __str__(self) -> str:
        span = f"{self.dates[0].split(' to ')[0]} to {self.dates[-1].split(' to ')[-1]}"
        return f"{', '.join(map(amount, self.table.cost))} ({span}). {self.verdict}"

    def next_cost(self) -> Estimate:
        return forecast(self.table.cost.to_numpy(), self.variances)

    def next_saving(self, sample: Sample, decisions: Ints, mix: Floats) -> Estimate:
        """Against actions drawn in the shares `mix`, whose cost moves too. `sample` has the periods' rows in order."""
        members = np.split(np.arange(len(decisions)), self.table.rows.cumsum()[:-1])
        by_period = [saving_over_mix(sample.rows(own), decisions[own], mix) for own in members]
        savings, low, high = np.array(list(map(astuple, by_period))).T
        return forecast(savings, _variances(low, high))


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


def estimate_next_period(periods: Periods, ranked: Sequence[Outcome], optimism: float, sample: Sample) -> Estimate:
    """`optimism` is the blend's, as a share of the avoidable cost."""
    found, floor = periods.next_cost(), mean(sample.unavoidable, sample.weights)
    shift = _optimism_of_winner(ranked) + max(found.value - floor, 0.0) * optimism
    return Estimate(found.value + shift, max(found.low + shift, float(sample.unavoidable.min())), found.high + shift)


def _optimism_of_winner(ranked: Sequence[Outcome]) -> float:
    """How much more each period costs under the trial that the other periods would have chosen."""
    costs = np.array([one.fold_costs for one in ranked if not one.shortfall])
    chosen = (costs.sum(axis=1, keepdims=True) - costs).argmin(axis=0)
    return max(float(np.mean(costs[chosen, np.arange(len(chosen))] - costs[0])), 0.0)
