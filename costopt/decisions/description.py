"""The decision rule in words. They are made from the rule itself, so a report cannot say one thing and do another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from costopt._base.arrays import Floats
from costopt._base.labels import Label
from costopt._base.wording import NO_MATHEMATICS, significant
from costopt.decisions.constraints.kinds import Constraint
from costopt.decisions.costs.matrix import CostMatrix, cost_array
from costopt.decisions.intervals import amount
from costopt.decisions.rule import Decider, Rule, regret

_MOST_LOG_ODDS = 30.0  # Beyond it, a probability rounds to 0 or 1 in all but its last digits.
_WORTH_TELLING = 1.15  # Every tuned rule weights the outcomes a little unevenly. Up to this factor, that is not told.
_NO_CORRECTION = 1.0005  # Weights that differ by less are equal to the four digits that are shown.
_MOST_NAMED = 8  # A longer list is no longer a sentence.
_PRECISION = 1e-7  # Of a cut, in log odds. It is finer than the six digits that are shown.


class _InWords:
    """Makes a description show itself as its sentences, at the prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<p {NO_MATHEMATICS}>{escape(str(self))}</p>"


@dataclass(frozen=True, repr=False)
class Bands(_InWords):
    """A rule in which the probability of `label` alone decides, as it does with two classes and fixed costs.

    `actions` are in the order of rising probability, and `cuts` are the probabilities between them.
    """

    label: Label
    cuts: list[float]
    actions: list[Label]

    def __str__(self) -> str:
        if not self.cuts:
            return f"It decides “{self.actions[0]}” in every case."
        cuts = [_cut_in_words(cut) for cut in self.cuts]
        inner_spans = [f"from {low} to {high}" for low, high in pairwise(cuts)]
        spans = [f"below {cuts[0]}", *inner_spans, f"above {cuts[-1]}"]
        bands = [f"“{action}” {span}" for action, span in zip(self.actions, spans, strict=True)]
        return f"It works out the chance of “{self.label}”, and decides {', '.join(bands[:-1])} and {bands[-1]}."


def _cut_in_words(cut: float) -> str:
    digits = 3 if cut < 0.99 else 6  # Near 100%, the nines use up the first digits.
    return f"{significant(100 * cut, digits)}%"


@dataclass(frozen=True, repr=False)
class Ratios(_InWords):
    """A rule that decides the class with the highest probability over its threshold."""

    thresholds: dict[Label, float]

    def __str__(self) -> str:
        return (
            "It divides the chance of each outcome by that outcome's threshold, and decides the outcome with the "
            f"largest result. The thresholds are {_named(self.thresholds)}."
        )


@dataclass(frozen=True, repr=False)
class AdjustedCosts(_InWords):
    """A rule that takes the least expected cost, after adding `prices` and weighting each class's costs.

    `prices` are by true class and action. `flat` replaces the stated costs under the ratio rule: it is the one cost of
    any mistake on each class. `per_row` says that costs differ by row. `by_row` has the limits whose prices do.
    """

    weights: dict[Label, float]
    prices: dict[tuple[Label, Label], float]
    flat: dict[Label, float] | None
    per_row: bool
    by_row: tuple[Constraint, ...] = ()

    def __str__(self) -> str:
        start = "For each case it works out how likely each outcome is, and what each decision should cost"
        if self.per_row and not self.flat:
            start += ", with that case's own costs, so no one threshold applies to all"

        adjustments = "; then ".join(dict.fromkeys(self._adjustments()))
        if not adjustments:
            if max(self.weights.values()) < _NO_CORRECTION:
                return f"{start}. It takes the cheapest."
            return f"{start}. It takes the cheapest, after a small correction that was tuned."

        text = f"{start}. It does not simply take the cheapest. First, {adjustments}. The lowest then decides."
        groups = self._group_columns()
        if groups:
            text += f" It never reads {groups}: the other columns stand in for the group when those prices are set."
        return text

    def _adjustments(self) -> list[str]:
        """A clause for each thing that the rule does to the costs, in order."""
        clauses = []
        if self.flat:
            clauses.append(f"it gives every mistake on an outcome one cost: {_named(self.flat, amount)}")
        if self.prices:
            clauses.append(f"for the sake of the limits, it adds {self._prices_in_words()}")
        for constraint in self.by_row:
            if constraint.per is not None:
                clauses.append(f"it adds a price that depends on the case's “{constraint.per}”")
        groups = self._group_columns()
        if groups:
            clauses.append(f"it adds a price by how likely the case is to be in each group of {groups}")
        if max(self.weights.values()) > _WORTH_TELLING:
            clauses.append(f"it counts the costs of each outcome so many times: {_named(self.weights)}")
        return clauses

    def _group_columns(self) -> str:
        """The columns between whose groups a gap is limited, in words, or nothing if there are none."""
        names = [f"“{constraint._column}”" for constraint in self.by_row if constraint.per is None]
        return " or ".join(dict.fromkeys(names))

    def _prices_in_words(self) -> str:
        priced_actions = dict.fromkeys(action for _, action in self.prices)
        clauses = [f"{self._price_in_words(action)} to the cost of “{action}”" for action in priced_actions]
        text = ", and ".join(clauses[:_MOST_NAMED])
        if len(clauses) > _MOST_NAMED:
            text += ", and more"
        return text

    def _price_in_words(self, action: Label) -> str:
        """What is added to one action: a single number if every class has the same."""
        price_by_class = {true: price for (true, taken), price in self.prices.items() if taken == action}
        prices = list(price_by_class.values())
        if len(prices) == len(self.weights) and np.allclose(prices, max(prices)):
            return significant(max(prices), 3)
        return f"an amount by true outcome ({_named(price_by_class)})"


@dataclass(frozen=True, repr=False)
class HighestScore(_InWords):
    """No rule at all: the class with the model's highest score is decided."""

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
    """The simplest description that fits the way in which `decider` decides.

    `watched` is the class whose probability is quoted, where there are two.
    """
    rule = decider.rule
    reads_costs = rule is not None and rule.kind != "ratio"
    has_row_costs = reads_costs and bool(matrix.columns)
    has_row_prices = rule is not None and bool(rule.row_prices)
    if len(matrix.classes) == 2 and not has_row_costs and not has_row_prices:
        if reads_costs:
            costs = cost_array(matrix)
        else:
            costs = 1 - np.eye(2)  # The decider ignores the costs, so any will do.
        return _bands(decider, matrix, watched, costs)
    if rule is None:
        return HighestScore(decider.learnt_costs)
    if rule.kind == "ratio" and not rule.is_priced:
        return Ratios(_by_label(rule.thresholds, matrix))
    return _adjusted_costs(rule, matrix, constraints)


def _adjusted_costs(rule: Rule, matrix: CostMatrix, constraints: Sequence[Constraint]) -> AdjustedCosts:
    """Describe a rule by how it changes the costs. The least weight is 1, and theoretical thresholds give all 1."""
    weights = 1 / (rule.thresholds * rule.scale)
    price_by_cell = {}
    if rule.prices is not None:
        prices = regret(rule.prices)  # The same amount on every action changes no decision.
        for true, taken in np.argwhere(prices > 0):
            price_by_cell[matrix.classes[true], matrix.actions[taken]] = float(prices[true, taken])
    flat = _by_label(rule.scale, matrix) if rule.kind == "ratio" else None
    return AdjustedCosts(
        weights=_by_label(weights / weights.min(), matrix),
        prices=price_by_cell,
        flat=flat,
        per_row=bool(matrix.columns),
        by_row=tuple(constraints[int(key)] for key in sorted(rule.row_prices)),
    )


def _by_label(values: Floats, matrix: CostMatrix) -> dict[Label, float]:
    return dict(zip(matrix.classes, values.tolist(), strict=True))


class _Switch(NamedTuple):
    """A place where the decision changes, and the action that is taken above it."""

    log_odds: float
    action: int


def _bands(decider: Decider, matrix: CostMatrix, watched: int, costs: Floats) -> Bands:
    """Find the ranges of the `watched` class's probability in which each action is taken, by trying the decider."""

    def action_at(log_odds: float) -> int:
        # The decider takes margins, so the calibration is undone on a row that has these log odds.
        calibrated = log_odds * np.eye(2)[[watched]]
        margins = (calibrated - decider.calibration.bias) / decider.calibration.slope
        return int(decider.decide(margins, decider.calibration.proba(margins), costs)[0])

    switches = _switches(action_at, -_MOST_LOG_ODDS, _MOST_LOG_ODDS)
    actions = [action_at(-_MOST_LOG_ODDS), *(switch.action for switch in switches)]
    return Bands(
        label=matrix.classes[watched],
        cuts=[float(expit(switch.log_odds)) for switch in switches],
        actions=[matrix.actions[action] for action in actions],
    )


def _switches(action_at: Callable[[float], int], low: float, high: float) -> list[_Switch]:
    """The changes of decision between two log odds, by bisection."""
    last_action = action_at(high)
    # Each action has one interval, so equal decisions at both ends leave no room for another between them.
    if action_at(low) == last_action:
        return []
    middle = (low + high) / 2
    if high - low < _PRECISION:
        return [_Switch(middle, last_action)]
    return _switches(action_at, low, middle) + _switches(action_at, middle, high)


def _four_digits(value: float) -> str:
    return significant(value, 4)


def _named(values: dict[Label, float], write: Callable[[float], str] = _four_digits) -> str:
    """Labels with their values, in words, from the highest value down."""
    ranked = sorted(values, key=lambda label: -values[label])
    text = ", ".join(f"“{label}” {write(values[label])}" for label in ranked[:_MOST_NAMED])
    if len(ranked) > _MOST_NAMED:
        text += f", and {len(ranked) - _MOST_NAMED} lower ones"
    return text
