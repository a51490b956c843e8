"""The decision rule in words. They are made from the rule itself, so a report cannot say one thing and do another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import pairwise

import numpy as np
from scipy.special import expit

from costopt._base.arrays import Floats
from costopt._base.labels import Label
from costopt._base.wording import NO_MATHEMATICS, significant
from costopt.decisions.constraints.kinds import Constraint
from costopt.decisions.costs.matrix import CostMatrix, cost_array
from costopt.decisions.intervals import amount
from costopt.decisions.rule import Decider

_MOST_LOG_ODDS = 30.0  # Beyond it, a probability rounds to 0 or 1 in all but its last digits.
_WORTH_TELLING = 1.15  # Every tuned rule counts the outcomes a little unevenly, which tells a reader nothing.
_MOST_NAMED = 8  # A longer list is no longer a sentence.


class _InWords:
    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<p {NO_MATHEMATICS}>{escape(str(self))}</p>"


@dataclass(frozen=True, repr=False)
class Bands(_InWords):
    """With two classes and fixed costs, the probability of `label` alone decides. `cuts` lie between the `actions`."""

    label: Label
    cuts: list[float]
    actions: list[Label]

    def __str__(self) -> str:
        if not self.cuts:
            return f"It decides “{self.actions[0]}” in every case."
        cuts = [f"{significant(100 * cut, 3 if cut < 0.99 else 6)}%" for cut in self.cuts]
        ranges = [f"below {cuts[0]}", *(f"from {a} to {b}" for a, b in pairwise(cuts)), f"above {cuts[-1]}"]
        parts = [f"“{action}” {span}" for action, span in zip(self.actions, ranges, strict=True)]
        return f"It works out the chance of “{self.label}”, and decides {', '.join(parts[:-1])} and {parts[-1]}."


@dataclass(frozen=True, repr=False)
class Ratios(_InWords):
    thresholds: dict[Label, float]

    def __str__(self) -> str:
        return (
            "It divides the chance of each outcome by that outcome's threshold, and decides the outcome with the "
            f"largest result. The thresholds are {_named(self.thresholds)}."
        )


@dataclass(frozen=True, repr=False)
class AdjustedCosts(_InWords):
    """The least expected cost, after adding `prices` to the costs and multiplying each class's by its weight.

    `flat` replaces the stated costs under the ratio rule: it is the one cost of any mistake on each class.
    """

    weights: dict[Label, float]
    prices: dict[tuple[Label, Label], float]
    flat: dict[Label, float] | None
    per_row: bool
    by_row: tuple[Constraint, ...] = ()

    def __str__(self) -> str:
        steps = []
        if self.flat:
            steps.append(f"it gives every mistake on an outcome one cost: {_named(self.flat, amount)}")
        if self.prices:
            steps.append(f"for the sake of the limits, it adds {self._prices_in_words()}")
        steps += [
            f"it adds a price that depends on the case's “{one.per}”" for one in self.by_row if one.per is not None
        ]
        groups = " or ".join(dict.fromkeys(f"“{one._column}”" for one in self.by_row if one.per is None))
        if groups:
            steps.append(f"it adds a price by how likely the case is to be in each group of {groups}")
        if max(self.weights.values()) > _WORTH_TELLING:
            steps.append(f"it counts the costs of each outcome so many times: {_named(self.weights)}")
        own = (
            ", with that case's own costs, so no one threshold applies to all" if self.per_row and not self.flat else ""
        )
        start = f"For each case it works out how likely each outcome is, and what each decision should cost{own}."
        if not steps:
            is_exact = max(self.weights.values()) < 1.0005
            return f"{start} It takes the cheapest{'' if is_exact else ', after a small correction that was tuned'}."
        end = f" It never reads {groups}: the other columns stand in for the group when those prices are set." * bool(
            groups
        )
        first = "; then ".join(dict.fromkeys(steps))
        return f"{start} It does not simply take the cheapest. First, {first}. The lowest then decides.{end}"

    def _prices_in_words(self) -> str:
        parts = []
        for action in dict.fromkeys(taken for _, taken in self.prices):
            own = {true: price for (true, taken), price in self.prices.items() if taken == action}
            is_even = len(own) == len(self.weights) and np.allclose(list(own.values()), max(own.values()))
            added = significant(max(own.values()), 3) if is_even else f"an amount by true outcome ({_named(own)})"
            parts.append(f"{added} to the cost of “{action}”")
        return ", and ".join(parts[:_MOST_NAMED]) + (", and more" if len(parts) > _MOST_NAMED else "")


@dataclass(frozen=True, repr=False)
class HighestScore(_InWords):
    learnt_costs: bool

    def __str__(self) -> str:
        if not self.learnt_costs:
            return "It decides the outcome that it finds likeliest, whatever the costs."
        return (
            "It was trained to name the cheapest decision directly, from past cases relabelled by their costs. That is "
            "often not the outcome that it finds likeliest."
        )


Description = Bands | Ratios | AdjustedCosts | HighestScore


def describe_rule(
    decider: Decider, matrix: CostMatrix, watched: int, constraints: Sequence[Constraint] = ()
) -> Description:
    """`watched` is the class whose probability is quoted, where there are two."""
    rule, classes = decider.rule, matrix.classes
    reads_costs = rule is not None and rule.kind != "ratio"
    if len(classes) == 2 and not (matrix.columns and reads_costs) and not (rule and rule.row_prices):
        return _bands(decider, matrix, watched, cost_array(matrix) if reads_costs else 1 - np.eye(2))
    if rule is None:
        return HighestScore(decider.learnt_costs)
    if rule.kind == "ratio" and not rule.is_priced:
        return Ratios(dict(zip(classes, rule.thresholds.tolist(), strict=True)))
    weights, prices = 1 / (rule.thresholds * rule.scale), np.zeros((1, 1)) if rule.prices is None else rule.prices
    prices = prices - prices.min(axis=1, keepdims=True)  # The same amount on every action changes no decision.
    return AdjustedCosts(
        dict(zip(classes, (weights / weights.min()).tolist(), strict=True)),
        {(classes[true], matrix.actions[taken]): float(prices[true, taken]) for true, taken in np.argwhere(prices > 0)},
        None if reads_costs else dict(zip(classes, rule.scale.tolist(), strict=True)),
        bool(matrix.columns),
        tuple(constraints[int(key)] for key in sorted(rule.row_prices)),
    )


def _bands(decider: Decider, matrix: CostMatrix, watched: int, costs: Floats) -> Bands:
    def decided(log_odds: float) -> int:
        calibrated = log_odds * np.eye(2)[[watched]]
        margins = (calibrated - decider.calibration.bias) / decider.calibration.slope
        return int(decider.decide(margins, decider.calibration.proba(margins), costs)[0])

    switches = _switches(decided, -_MOST_LOG_ODDS, _MOST_LOG_ODDS)
    actions = [matrix.actions[one] for one in (decided(-_MOST_LOG_ODDS), *(after for _, after in switches))]
    return Bands(matrix.classes[watched], [float(expit(at)) for at, _ in switches], actions)


def _switches(decided: Callable[[float], int], low: float, high: float) -> list[tuple[float, int]]:
    """Each action has one interval, so equal decisions at both ends leave no room for another between them."""
    if decided(low) == (after := decided(high)):
        return []
    middle = (low + high) / 2
    return (
        [(middle, after)] if high - low < 1e-7 else _switches(decided, low, middle) + _switches(decided, middle, high)
    )


def _named(values: dict, write: Callable[[float], str] = lambda value: significant(value, 4)) -> str:
    ranked = sorted(values.items(), key=lambda pair: -pair[1])
    shown = ", ".join(f"“{label}” {write(value)}" for label, value in ranked[:_MOST_NAMED])
    return shown + (f", and {len(ranked) - _MOST_NAMED} lower ones" if len(ranked) > _MOST_NAMED else "")
