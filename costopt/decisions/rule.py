"""The one decision rule and the one cost computation.

A cost array has shape (classes, actions), or (rows, classes, actions) where costs differ by row.

The ONNX export runs `regret` and `Rule.shape` on symbolic tensors. They may use only the operations that
`model/export/graph.py` supports.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from costopt._base.arrays import NUMBER, ArrayRecord, Floats, Ints, mean, normalised
from costopt._base.labels import Label, listed
from costopt.decisions.calibration import Calibration

RULES = ("expected_cost", "ratio")
# Rounding removes the last-digit noise that rescaling or shifting a matrix leaves, so ties fall the same way.
_DIGITS = 10
METACOST = "metacost"
STRATEGIES = ("threshold", METACOST)
THRESHOLD_PREFIX = "threshold_"  # Among a trial's settings, the threshold of the class "bad" is "threshold_bad".


def cost_rows(costs: Floats, rows: Any) -> Floats:
    """The cost array of some of the rows."""
    return costs if costs.ndim == 2 else costs[rows]


def row_costs(costs: Floats, y: Ints, decisions: Ints) -> Floats:
    """What each row's decision costs, given its true class."""
    if costs.ndim == 2:
        return costs.ravel()[y * costs.shape[1] + decisions]
    return costs[np.arange(len(y)), y, decisions]


def average_cost(costs: Floats, y: Ints, decisions: Ints, weights: Floats | None) -> float:
    return mean(row_costs(costs, y, decisions), weights)


def averaged_over_rows(costs: Floats, weights: Floats | None = None) -> Floats:
    """The mean cost of each action for each class, as one (classes, actions) table."""
    if costs.ndim == 2:
        return costs
    return np.average(costs, axis=0, weights=weights)


def true_class_costs(costs: Floats, y: Ints) -> Floats:
    """What every action would cost on each row: rows by actions."""
    if costs.ndim == 2:
        return costs.take(y, axis=0)
    return costs[np.arange(len(y)), y]


def unavoidable_costs(costs: Floats, y: Ints) -> Floats:
    """What each row would cost if its class were known."""
    return true_class_costs(costs.min(axis=-1, keepdims=True), y)[:, 0]


def decision_costs(costs: Floats, decisions: Ints) -> Floats:
    """What each row's decision would cost under every class: rows by classes."""
    if costs.ndim == 2:
        return costs.T.take(decisions, axis=0)
    return costs[np.arange(len(decisions)), :, decisions]


def expected_costs(proba: Floats, costs: Floats) -> Floats:
    """What every action is expected to cost on each row, given the row's probabilities: rows by actions."""
    if costs.ndim == 2:
        return proba @ costs
    return np.einsum("nj,nja->na", proba, costs)


def regret(costs: Floats) -> Floats:
    """How much more each action costs than the best action for the same class."""
    return costs - costs.min(axis=-1, keepdims=True)


def class_scale(costs: Floats, weights: Floats | None = None) -> Floats:
    """For each class, the regret of the worst action, or 1 where no action is worse than another.

    Costs that differ by row give its mean over the rows.
    """
    worst_regrets = regret(costs).max(axis=-1)
    if costs.ndim == 3:
        worst_regrets = np.average(worst_regrets, axis=0, weights=weights)
    return np.where(worst_regrets > 0, worst_regrets, 1.0)


def classes_by_mistake_cost(scale: Floats, shares: Floats | Ints) -> Ints:
    """The classes' positions, from the costliest mistakes down. On a tie the rarer comes first, and then the later."""
    costliest_first = -np.round(scale / scale.max(), _DIGITS)
    latest_first = -np.arange(len(scale))
    return np.lexsort((latest_first, shares, costliest_first))  # The last key counts most.


def theoretical_thresholds(scale: Floats) -> Floats:
    """The thresholds under which the rule takes the action of least expected cost.

    They are in proportion to 1 / scale. If mistakes on two classes cost 1 and 3, they are 0.75 and 0.25.
    """
    thresholds = normalised(1 / scale)
    # A threshold may be tiny, so it is rounded to significant digits, and not to decimals.
    return np.array([float(f"{threshold:.{_DIGITS + 2}g}") for threshold in thresholds])


def flat_costs(scale: Floats) -> Floats:
    """A cost matrix in which every mistake on a class costs that class's scale."""
    return scale[:, None] * (1 - np.eye(len(scale)))


def cheapest(scores: Floats) -> Ints:
    """Each row's lowest column. A tie goes to the first."""
    if scores.shape[1] == 2:
        return (scores[:, 1] < scores[:, 0]).astype(np.intp)
    return scores.argmin(axis=1)


def check_rule(rule: str, classes: Sequence[Label], actions: Sequence[Label]) -> None:
    """Refuse a `rule` argument that is unknown, or that cannot choose among these actions."""
    if rule not in RULES:
        raise ValueError(f"rule must be one of {listed(RULES)}, not {rule!r}.")
    if rule == "ratio" and tuple(actions) != tuple(classes):
        raise ValueError("rule='ratio' can only choose among the classes. Other actions need rule='expected_cost'.")


def threshold_vector(thresholds: Any, classes: Sequence[Label]) -> Floats:
    """Thresholds by label as a vector that sums to 1. One class may be left out, and takes the remainder."""
    if not isinstance(thresholds, Mapping):
        raise ValueError(f"Thresholds must be a dict by label, such as {{{classes[-1]!r}: 0.2}}, not {thresholds!r}.")
    missing = [label for label in classes if label not in thresholds]
    if len(missing) > 1 or any(label not in classes for label in thresholds):
        raise ValueError(f"The thresholds name {listed(thresholds)}, but the classes are {listed(classes)}.")
    if not all(isinstance(value, NUMBER) and 0 < float(value) < np.inf for value in thresholds.values()):
        raise ValueError(f"Thresholds must be positive, finite numbers, not {dict(thresholds)!r}.")
    remainder = 1 - sum(map(float, thresholds.values()))
    if missing and remainder <= 0:
        raise ValueError(f"The thresholds add up to 1 or more, which leaves nothing for {missing[0]!r}.")
    vector = np.array([thresholds.get(label, remainder) for label in classes], dtype=float)
    if abs(vector.sum() - 1) < 1e-9:  # Thresholds that already add up to 1 keep their exact digits.
        return vector
    return normalised(vector)


@dataclass(frozen=True, eq=False)
class Context:
    """Which segment or group each of some rows is in. Every field has an entry for each such limit, under its key.

    With the names ["north", "south"], rows in the south, on an isle and with a gap have the codes [1, 2, 2], and the
    labels [None, "isle", None].
    """

    # The segments that have a price of their own.
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Each row's position among those. Every other row has the code after the last.
    codes: Mapping[str, Ints] = field(default_factory=dict)
    # For a gap between groups: each row's probability of each group, over that group's share. The rule reads only this.
    chances: Mapping[str, Floats] = field(default_factory=dict)
    # The segment of each row that is in none of `names`, and None for any other row or a blank.
    labels: Mapping[str, Any] = field(default_factory=dict)

    def rows(self, rows: Any) -> "Context":
        """The context of some of the rows."""
        if not self.names:
            return self
        return Context(
            names=self.names,
            codes=_rows_of_each(self.codes, rows),
            chances=_rows_of_each(self.chances, rows),
            labels=_rows_of_each(self.labels, rows),
        )

    @classmethod
    def joined(cls, parts: Sequence["Context"]) -> "Context":
        """The contexts of several sets of rows, end to end."""
        return cls(
            names=parts[0].names,
            codes=_joined_by_key([part.codes for part in parts]),
            chances=_joined_by_key([part.chances for part in parts]),
            labels=_joined_by_key([part.labels for part in parts]),
        )


def _rows_of_each(arrays: Mapping[str, Any], rows: Any) -> dict[str, Any]:
    return {key: array[rows] for key, array in arrays.items()}


def _joined_by_key(parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


NO_CONTEXT = Context()


@dataclass(frozen=True, eq=False)
class Rule(ArrayRecord):
    """Turns each row's probabilities and costs into an action.

    It decides the action a with the lowest sum, over the classes j, of proba[j] / thresholds[j] × shape[j, a]. The
    shape is the regret over its class's `scale`. If `kind` is "ratio" it is 1 for every mistake, so that the class with
    the highest probability over its threshold is decided.

    `prices` is a (classes, actions) table that constraints add to the costs before the regret is taken. `row_prices`
    has more such tables for each constraint that goes by a column: one for each segment or group.
    """

    kind: str
    thresholds: Floats
    scale: Floats
    prices: Floats | None = None
    row_prices: Mapping[str, Floats] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        stored = super().to_json()
        if self.row_prices:
            stored["row_prices"] = {key: tables.tolist() for key, tables in self.row_prices.items()}
        else:
            del stored["row_prices"]
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Rule":
        row_prices = {key: np.array(tables, float) for key, tables in stored.get("row_prices", {}).items()}
        return super().from_json({**stored, "row_prices": row_prices})

    @property
    def is_priced(self) -> bool:
        """Whether any constraint adds to the costs."""
        return self.prices is not None or bool(self.row_prices)

    @classmethod
    def theoretical(cls, kind: str, costs: Floats, weights: Floats | None = None) -> "Rule":
        """The rule that the costs alone give, with nothing tuned."""
        scale = class_scale(costs, weights)
        return cls(kind, theoretical_thresholds(scale), scale)

    def with_thresholds(self, thresholds: Floats) -> "Rule":
        return replace(self, thresholds=thresholds)

    def rescaled(self, scale: Floats, prices: Floats | None = None) -> "Rule":
        """The rule for costs of another `scale`, with these `prices` in place of all that it has.

        The tuning is kept: the new thresholds stand to the new theoretical ones as the old stood to the old.
        """
        return Rule(self.kind, normalised(self.thresholds * self.scale / scale), scale, prices)

    def shrunk(self, share: float) -> "Rule":
        """The rule with thresholds `share` of the way from the theoretical ones to these, in log space."""
        theoretical = theoretical_thresholds(self.scale)
        return self.with_thresholds(normalised(self.thresholds**share * theoretical ** (1 - share)))

    def costs_as_seen(self, costs: Floats) -> Floats:
        """The costs that the rule goes by. The ratio rule sees every mistake on a class as equally costly."""
        if self.kind == "ratio":
            return flat_costs(self.scale)
        return costs

    def shape(self, costs: Floats, context: Context = NO_CONTEXT) -> Floats:
        """The cost array that the rule decides by: each action's regret, with all prices, over its class's scale.

        Without prices, fixed costs of [[0, 1], [5, 0]] have the shape [[0, 1], [1, 0]]. The 5 is then in the
        thresholds.
        """
        priced_costs = self.costs_as_seen(costs)
        if self.prices is not None:
            priced_costs = priced_costs + self.prices
        for key, tables in self.row_prices.items():
            priced_costs = priced_costs + _prices_by_row(tables, key, context)
        return np.round(regret(priced_costs) / self.scale[:, None], _DIGITS)

    def scores(self, proba: Floats, costs: Floats, context: Context = NO_CONTEXT) -> Floats:
        """A score for each row and action. The lowest is decided."""
        return expected_costs(proba, self.shape(costs, context) / self.thresholds[:, None])

    def decide(self, proba: Floats, costs: Floats, context: Context = NO_CONTEXT) -> Ints:
        """The position of each row's action."""
        return cheapest(self.scores(proba, costs, context))


def _prices_by_row(tables: Floats, key: str, context: Context) -> Floats:
    """Each row's table of prices for one constraint: its segment's, or all the groups' weighted by its chances."""
    if key not in context.chances:
        return tables[context.codes[key]]
    n_groups, n_classes, n_actions = tables.shape
    flat_prices = context.chances[key] @ tables.reshape(n_groups, -1)
    return flat_prices.reshape(-1, n_classes, n_actions)


@dataclass(frozen=True, eq=False)
class Decider:
    """All that lies between a model's margins and its decisions, for a trial and the fitted model alike.

    Without a `rule`, the class with the highest score is decided. `learnt_costs` says that the model was trained on
    rows relabelled by their costs, as MetaCost does.
    """

    strategy: str
    calibration: Calibration
    rule: Rule | None
    learnt_costs: bool = False

    def decide(self, margins: Floats, proba: Floats, costs: Floats, context: Context = NO_CONTEXT) -> Ints:
        """The position of each row's action. `proba` is what the calibration makes of the `margins`."""
        if self.rule is not None:
            return self.rule.decide(proba, costs, context)
        if self.learnt_costs:
            # Margins that already hold the costs must not be calibrated, which would take the costs out again.
            return margins.argmax(axis=1)
        return proba.argmax(axis=1)
