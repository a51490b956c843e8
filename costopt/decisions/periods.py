"""What decisions cost period by period, and a forecast for the next."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import chdtrc, softmax

from costopt._base.arrays import Floats, Ints
from costopt.decisions.intervals import NORMAL_QUANTILE, Estimate, amount, cost_interval, saving_over_mix
from costopt.decisions.sample import Sample

# Drift that five periods are too few to show is still allowed for, as this share of one period's sampling variance.
_LEAST_DRIFT = 0.25
_MOST_DRIFT = 3  # Times the mean square of the steps seen.
_N_DRIFTS = 12  # A finer grid changes nothing.
# A drift's prior weight is 1 / drift to this power. With 0, intervals are 5% wider and hold no more often.
_SMALL_STEPS = 0.25
_CHANCE = 0.005  # Of calling a steady cost moving.
_CLEAR_TREND = 0.8  # The correlation of cost with time from which it is said to rise or fall.


@dataclass(frozen=True, eq=False)
class Periods:
    """The cost of some decisions in each of a series of periods.

    `table` has each period's `first` and `last` time, `rows`, and `cost` with its interval from `low` to `high`.
    `members` are the positions of each one's rows.
    """

    table: pd.DataFrame
    members: Sequence[Ints] = ()

    @classmethod
    def of(
        cls, sample: Sample, decisions: Ints, periods: Ints, times: Floats, shown: Callable[[Floats], pd.Index]
    ) -> "Periods":
        """Measure the decisions in each period.

        `periods` has the number of each row's period, and `times` its time as a number. `shown` turns such numbers back
        into the time column's own kind of value, such as dates.
        """
        members = list(pd.Series(periods).groupby(periods).indices.values())
        costs = [astuple(cost_interval(sample.rows(rows), decisions[rows])) for rows in members]
        first_times = np.array([np.min(times[rows]) for rows in members])
        last_times = np.array([np.max(times[rows]) for rows in members])
        sizes = [len(rows) for rows in members]
        spans = pd.DataFrame({"first": shown(first_times), "last": shown(last_times), "rows": sizes})
        return cls(spans.join(pd.DataFrame(costs, columns=["cost", "low", "high"])), members)

    @property
    def variances(self) -> Floats:
        """The variance of each period's cost, from sampling alone."""
        return _variances(self.table.low.to_numpy(), self.table.high.to_numpy())

    @property
    def movement(self) -> str | None:
        """One of "rising", "falling" and "moving", if Cochran's Q shows the periods to differ by more than chance."""
        costs = self.table.cost.to_numpy()
        precisions = 1 / self.variances
        if len(costs) < 2 or not precisions.all():
            return None
        cochrans_q = precisions @ (costs - np.average(costs, weights=precisions)) ** 2
        is_beyond_chance = chdtrc(len(costs) - 1, cochrans_q) < _CHANCE
        if not is_beyond_chance:
            return None
        trend = np.corrcoef(np.arange(len(costs)), costs)[0, 1]
        if abs(trend) < _CLEAR_TREND:
            return "moving"
        return "rising" if trend > 0 else "falling"

    @property
    def dates(self) -> list[str]:
        """Each period's span, in words."""
        return spans_in_words(self.table[["first", "last"]])

    @property
    def verdict(self) -> str:
        """Whether the cost changes over time, in a sentence."""
        if len(self.table) < 2:
            return "There is only one period, so nothing shows whether the cost changes."
        if self.movement is None:
            return "The periods differ by no more than chance would make them."
        return f"The cost is {self.movement}, by more than chance would explain. A backtest shows how often to renew."

    def __str__(self) -> str:
        costs = ", ".join(map(amount, self.table.cost))
        start = self.dates[0].split(" to ")[0]
        end = self.dates[-1].split(" to ")[-1]
        return f"{costs} ({start} to {end}). {self.verdict}"

    def next_cost(self) -> Estimate:
        """A forecast of the next period's cost."""
        return forecast(self.table.cost.to_numpy(), self.variances)

    def savings(self, sample: Sample, decisions: Ints, others: NDArray[Any]) -> list[Estimate]:
        """What `decisions` save in each period over `others`.

        Those are other decisions, or if they are floats, the shares in which actions are drawn: overall or by row.
        """
        are_shares = others.dtype.kind == "f"
        mix = others if are_shares else np.eye(sample.costs.shape[-1])[others]
        savings = []
        for rows in self.members:
            mix_in_period = mix if mix.ndim == 1 else mix[rows]
            savings.append(saving_over_mix(sample.rows(rows), decisions[rows], mix_in_period))
        return savings

    def next_saving(self, sample: Sample, decisions: Ints, others: NDArray[Any]) -> Estimate:
        """A forecast of the next period's saving."""
        savings = self.savings(sample, decisions, others)
        values, lows, highs = np.array([astuple(saving) for saving in savings]).T
        return forecast(values, _variances(lows, highs))


def spans_in_words(ends: pd.DataFrame) -> list[str]:
    """Words for each span, from its `first` moment to its `last`."""
    if ends["first"].dtype.kind == "M":
        time_format = _time_format(ends)
        ends = ends.map(lambda moment: format(moment, time_format))
    elif ends["first"].dtype.kind == "f":
        ends = ends.map(lambda number: f"{number:.15g}")
    return [_span_in_words(first, last) for first, last in ends.itertuples(index=False)]


def _time_format(ends: pd.DataFrame) -> str:
    """How to write the moments. Where periods last for days, the time of day is left out."""
    has_hours = (ends["last"].dt.normalize() != ends["last"]).any()
    if not has_hours or (ends["last"] - ends["first"]).max() >= pd.Timedelta(days=2):
        return "%Y-%m-%d"
    return "%Y-%m-%d %H:%M:%S"


def _span_in_words(first: Any, last: Any) -> str:
    return str(first) if first == last else f"{first} to {last}"


def _variances(low: Floats, high: Floats) -> Floats:
    """The variances that 95% intervals stand for. None is quite 0, since they are divided by."""
    standard_errors = (high - low) / (2 * NORMAL_QUANTILE)
    return np.maximum(standard_errors**2, 1e-300)


def forecast(values: Floats, variances: Floats) -> Estimate:
    """The next value of a series, given each value's sampling variance.

    In this local level model, the true level takes a random step each period, and is seen through sampling noise. The
    steps' variance is the drift. A few periods cannot settle it, so Kalman's filter runs for each of a range of drifts
    at once, and the results are weighted by how well they fit.
    """
    if not np.isfinite(variances).all():  # A period has only one row, or one group.
        return Estimate(float(values.mean()), -np.inf, np.inf)
    mean_square_step = np.mean(np.diff(values) ** 2) if len(values) > 1 else 0.0
    most_drift = max(_MOST_DRIFT * mean_square_step, variances.mean())
    drifts = np.geomspace(_LEAST_DRIFT * variances.mean(), most_drift, _N_DRIFTS)

    levels = np.full_like(drifts, values[0])
    level_variances = variances[0]
    log_weights = -_SMALL_STEPS * np.log(drifts)
    for value, variance in zip(values[1:], variances[1:], strict=True):
        variances_after_step = level_variances + drifts
        surprises = value - levels
        surprise_variances = variances_after_step + variance
        log_weights -= (np.log(surprise_variances) + surprises**2 / surprise_variances) / 2
        gains = variances_after_step / surprise_variances
        levels = levels + gains * surprises
        level_variances = gains * variance

    weights = softmax(log_weights)
    level = weights @ levels
    next_level_variance = weights @ (level_variances + drifts + (levels - level) ** 2)
    next_sampling_variance = variances[-2:].mean()
    reach = NORMAL_QUANTILE * np.sqrt(next_level_variance + next_sampling_variance)
    return Estimate(float(level), float(level - reach), float(level + reach))
