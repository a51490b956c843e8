"""What a model saves against a simpler way of deciding, paired by row, and what it cost over a backtest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints, mean
from costopt._base.labels import Label
from costopt.decisions.intervals import Estimate, amount, cost_interval, percent, saving_over_mix
from costopt.decisions.rule import row_costs, true_class_costs
from costopt.decisions.sample import Sample

# The ways in which a backtest can renew a model before each period.
RENEWALS = ("never", "recalibrate", "refit", "search")
# A backtest's columns for the costs of deciding without the model, and what readers see them called.
OTHERS = {"baseline_cost": "no model", "incumbent_cost": "today's decisions"}
_ROUNDING = 1e-9  # A smaller saving, as a share of the other way's size, is only rounding.


@dataclass(frozen=True)
class Saving:
    """What a model saves per row against another way of deciding the same rows.

    `per_row` is negative if the model is worse. `other_cost` is the other way's mean cost. `other_size` is the mean of
    its costs without their signs, so that gains do not cancel losses.
    """

    per_row: Estimate
    other_cost: float
    other_size: float

    @classmethod
    def of(cls, sample: Sample, decisions: Ints, others: Ints) -> "Saving":
        """The saving of `decisions` against the `others`."""
        extra = cost_interval(sample, decisions, others)
        # Subtracting from zero, unlike a minus sign, never gives a "-0" to print.
        per_row = Estimate(0.0 - extra.value, 0.0 - extra.high, 0.0 - extra.low)
        other_costs = row_costs(sample.costs, sample.y, others)
        return cls(per_row, mean(other_costs, sample.weights), mean(np.abs(other_costs), sample.weights))

    @classmethod
    def over_mix(cls, sample: Sample, decisions: Ints, mix: Floats) -> "Saving":
        """The saving against drawing actions at random. `mix` has each action's share, for all rows or for each."""
        action_costs = true_class_costs(sample.costs, sample.y)
        other_cost = mean((action_costs * mix).sum(axis=1), sample.weights)
        other_size = mean((np.abs(action_costs) * mix).sum(axis=1), sample.weights)
        return cls(saving_over_mix(sample, decisions, mix), other_cost, other_size)

    def at_cost(self, cost: float, widening: float) -> "Saving":
        """The saving if the model's cost is `cost`. The interval moves with it, and is `widening` times as wide."""
        value = self.other_cost - cost
        low = value + (self.per_row.low - self.per_row.value) * widening
        high = value + (self.per_row.high - self.per_row.value) * widening
        return replace(self, per_row=Estimate(value, low, high))

    @property
    def is_nothing(self) -> bool:
        """Whether the two ways cost the same, but for rounding."""
        return abs(self.per_row.value) <= _ROUNDING * self.other_size

    @property
    def may_be_chance(self) -> bool:
        """Whether the two ways differ, but the interval includes no difference."""
        return not self.is_nothing and self.per_row.low <= 0 <= self.per_row.high

    @property
    def is_loss(self) -> bool:
        """Whether the model is clearly worse."""
        return self.per_row.value < 0 and not self.is_nothing and not self.may_be_chance

    @property
    def share(self) -> float | None:
        """The saving as a share of the other way's cost, or None where a percentage would mislead.

        It would if gains cancel so much that this cost is half of `other_size` or less. Nor is a percentage given where
        it is hard to take in: for a saving of over 100%, or a loss of over 200%.
        """
        if self.other_cost > self.other_size / 2:
            share = self.per_row.value / self.other_cost
            if -2 <= share <= 1:
                return share
        return None

    def size(self, unit: str, rounded_like: Estimate | None = None) -> str:
        """The difference in words, whichever way it goes, such as "0.12 per case (25%)".

        `rounded_like` is an estimate that is printed nearby. With one, both costs are first rounded to its digits,
        so that the printed figures add up.
        """
        per_row = self.per_row
        if rounded_like is None:
            difference = per_row.shown(abs(per_row.value))
        else:
            model_cost = self.other_cost - per_row.value
            rounded_saving = rounded_like.rounded(self.other_cost) - rounded_like.rounded(model_cost)
            difference = rounded_like.shown(abs(rounded_saving))
        share = self.share
        if share is None:
            return f"{difference} per {unit}"
        in_percent = Estimate(
            100 * per_row.value / self.other_cost,
            100 * per_row.low / self.other_cost,
            100 * per_row.high / self.other_cost,
        )
        return f"{difference} per {unit} ({in_percent.shown(100 * abs(share))}%)"

    def range(self) -> str:
        """The ends of the saving's interval, in words."""
        return f"{self.per_row.shown(self.per_row.low)} to {self.per_row.shown(self.per_row.high)}"

    def other(self) -> str:
        """The other way's cost, written to as many digits as the saving."""
        if self.is_nothing:
            return amount(self.other_cost)
        return self.per_row.shown(self.other_cost)

    def in_words(self, rounded_like: Estimate | None = None) -> str:
        """The saving and its interval, as words that follow "Savings: ". `rounded_like` is as for `size`."""
        if self.is_nothing:
            return "none. The model saves nothing"
        interval = f"the saving's 95% interval is {self.range()}"
        if self.may_be_chance:
            return f"none that is clear; {interval}"
        if self.per_row.value > 0:
            return f"{self.size('row', rounded_like)}; {interval}"
        return f"none. The model is worse, by {self.size('row', rounded_like)}; {interval}"

    def __str__(self) -> str:
        return self.in_words()


def mix_in_words(mix: Floats, actions: Sequence[Label], weights: Floats | None = None) -> str:
    """A way of deciding without a model in words, such as "always deciding “good”".

    `mix` has each action's share, for all rows or for each of the rows that have these `weights`.
    """
    if mix.ndim == 2:
        how = "at random, segment by segment,"
        rates = np.average(mix, axis=0, weights=weights)
    else:
        how = "at random"
        rates = mix
    if np.count_nonzero(rates) == 1:
        return f"always deciding “{actions[int(rates.argmax())]}”"
    shares = ", ".join(f"{percent(rate)} “{action}”" for action, rate in zip(actions, rates, strict=True) if rate)
    return f"deciding {how} within the limits ({shares})"


def mean_costs(table: pd.DataFrame) -> dict[str, float]:
    """A backtest's costs per row over all its periods: for each way of renewing, and then for each of `OTHERS`."""

    def overall(lines: pd.DataFrame, column: str) -> float:
        return float(np.average(lines[column], weights=lines.get("weight", lines.rows)))

    by_renewal = {renewal: overall(lines, "cost") for renewal, lines in table.groupby("renew", sort=False)}
    without_model = {column: overall(table, column) for column in OTHERS if column in table}
    return by_renewal | without_model


def costs_by_period(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """A backtest with a line for each period and a column for each way of deciding, and its means in words."""
    other_columns = [name for name in OTHERS if name in table]
    shared_by_renewals = table.groupby("period")[["rows", *other_columns]].first()
    renewals = list(table.renew.unique())
    by_renewal = table.pivot(index="period", columns="renew", values="cost")[renewals]
    costs = by_renewal.join(shared_by_renewals)[["rows", *renewals, *other_columns]].rename(columns=OTHERS)
    means = "; ".join(f"{OTHERS.get(name, name)} {amount(cost)}" for name, cost in mean_costs(table).items())
    return costs.set_axis(costs.index.astype(str)), f"Over all the periods: {means}"
