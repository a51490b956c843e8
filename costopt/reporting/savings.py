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

RENEWALS = ("never", "recalibrate", "refit", "search")
OTHERS = {"baseline_cost": "no model", "incumbent_cost": "today's decisions"}


@dataclass(frozen=True)
class Saving:
    """`per_row` is negative if the model is worse. `other_size` is the other way's cost with its gains counted too."""

    per_row: Estimate
    other_cost: float
    other_size: float

    @classmethod
    def of(cls, sample: Sample, decisions: Ints, others: Ints) -> "Saving":
        extra, theirs = cost_interval(sample, decisions, others), row_costs(sample.costs, sample.y, others)
        per_row = Estimate(0.0 - extra.value, 0.0 - extra.high, 0.0 - extra.low)
        return cls(per_row, mean(theirs, sample.weights), mean(np.abs(theirs), sample.weights))

    @classmethod
    def over_mix(cls, sample: Sample, decisions: Ints, mix: Floats) -> "Saving":
        """Against actions that are drawn at random, in these shares: for all rows, or for each."""
        theirs = true_class_costs(sample.costs, sample.y)
        sizes = (mean((costs * mix).sum(axis=1), sample.weights) for costs in (theirs, np.abs(theirs)))
        return cls(saving_over_mix(sample, decisions, mix), *sizes)

    def at_cost(self, cost: float, widening: float) -> "Saving":
        """The same saving, moved to an estimate of the model's cost."""
        value, found = self.other_cost - cost, self.per_row
        low, high = (value + (end - found.value) * widening for end in (found.low, found.high))
        return replace(self, per_row=Estimate(value, low, high))

    @property
    def is_nothing(self) -> bool:
        return abs(self.per_row.value) <= 1e-9 * self.other_size

    @property
    def may_be_chance(self) -> bool:
        return not self.is_nothing and self.per_row.low <= 0 <= self.per_row.high

    @property
    def is_loss(self) -> bool:
        return self.per_row.value < 0 and not self.is_nothing and not self.may_be_chance

    @property
    def share(self) -> float | None:
        """None where a percentage would mislead: gains cancel most of the other cost, or the saving dwarfs it."""
        if self.other_cost > self.other_size / 2 and -2 <= self.per_row.value / self.other_cost <= 1:
            return self.per_row.value / self.other_cost
        return None

    def size(self, unit: str, scale: Estimate | None = None) -> str:
        """The difference, whichever way it goes. With a `scale`, it is that of the two costs as that rounds them."""
        found, share, other = self.per_row, self.share, self.other_cost
        size = (
            scale.shown(abs(scale.rounded(other) - scale.rounded(other - found.value)))
            if scale
            else found.shown(abs(found.value))
        )
        if share is None:
            return f"{size} per {unit}"
        in_percent = Estimate(*(100 * one / self.other_cost for one in vars(found).values()))
        return f"{size} per {unit} ({in_percent.shown(100 * abs(share))}%)"

    def range(self) -> str:
        return f"{self.per_row.shown(self.per_row.low)} to {self.per_row.shown(self.per_row.high)}"

    def other(self) -> str:
        return amount(self.other_cost) if self.is_nothing else self.per_row.shown(self.other_cost)

    def __str__(self) -> str:
        return self.in_words()

    def in_words(self, scale: Estimate | None = None) -> str:
        if self.is_nothing:
            return "none. The model saves nothing"
        if self.may_be_chance:
            return f"none that is clear; the saving's 95% interval is {self.range()}"
        verdict = "" if self.per_row.value > 0 else "none. The model is worse, by "
        return f"{verdict}{self.size('row', scale)}; the saving's 95% interval is {self.range()}"


def mix_in_words(mix: Floats, actions: Sequence[Label], weights: Floats | None = None) -> str:
    """`mix` has each action's share, for all rows or for each of the rows that have these `weights`."""
    how, rates = "at random", mix
    if mix.ndim == 2:
        how, rates = "at random, segment by segment,", np.average(mix, axis=0, weights=weights)
    if np.count_nonzero(rates) == 1:
        return f"always deciding “{actions[int(rates.argmax())]}”"
    shares = ", ".join(f"{percent(share)} “{action}”" for action, share in zip(actions, rates, strict=True) if share)
    return f"deciding {how} within the limits ({shares})"


def mean_costs(table: pd.DataFrame) -> dict[str, float]:
    """Per row over all the periods: by way of renewing, and then by the name of each other column of costs."""

    def overall(lines: pd.DataFrame, column: str) -> float:
        return float(np.average(lines[column], weights=lines.get("weight", lines.rows)))

    by_renew = {renew: overall(lines, "cost") for renew, lines in table.groupby("renew", sort=False)}
    return by_renew | {column: overall(table, column) for column in OTHERS if column in table}


def costs_by_period(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """A backtest with a column for each way of deciding, and its means in words."""
    others = table.groupby("period")[["rows", *(name for name in OTHERS if name in table)]].first()
    costs = table.pivot(index="period", columns="renew", values="cost")[table.renew.unique()].join(others)
    means = "; ".join(f"{OTHERS.get(name, name)} {amount(cost)}" for name, cost in mean_costs(table).items())
    shown = costs[["rows", *costs.columns.drop("rows")]].rename(columns=OTHERS)
    return shown.set_axis(shown.index.astype(str)), f"Over all the periods: {means}"
