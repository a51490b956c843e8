"""The one decision rule and the one cost computation.

A cost array has shape (classes, actions), or (rows, classes, actions) where costs differ by row.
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


def cost_rows(costs: Floats, rows: Any) -> Floats:
    return costs if costs.ndim == 2 else costs[rows]


def row_costs(costs: Floats, y: Ints, decisions: Ints) -> Floats:
    """What each row's decision costs, given its true class."""
    if costs.ndim == 2:
        return costs.ravel()[y * costs.shape[1] + decisions]
    return costs[np.arange(len(y)), y, decisions]


def average_cost(costs: Floats, y: Ints, decisions: Ints, weights: Floats | None) -> float:
    return mean(row_costs(costs, y, decisions), weights)


def true_class_costs(costs: Floats, y: Ints) -> Floats:
    """What every action would cost on each row: rows by actions."""
    return costs.take(y, axis=0) if costs.ndim == 2 else costs[np.arange(len(y)), y]


def unavoidable_costs(costs: Floats, y: Ints) -> Floats:
    """What each row would cost if its class were known."""
    return true_class_costs(costs.min(axis=-1, keepdims=True), y)[:, 0]


def decision_costs(costs: Floats, decisions: Ints) -> Floats:
    """What each row's decision would cost under every class: rows by classes."""
    return costs.T.take(decisions, axis=0) if costs.ndim == 2 else costs[np.arange(len(decisions)), :, decisions]


def expected_costs(proba: Floats, costs: Floats) -> Floats:
    return proba @ costs if costs.ndim == 2 else np.einsum("nj,nja->na", proba, costs)


def regret(costs: Floats) -> Floats:
    return costs - costs.min(axis=-1, keepdims=True)


def class_scale(costs: Floats, weights: Floats | None = None) -> Floats:
    """s_j: the regret of the worst action on each class, or 1 where no action is worse than another."""
    worst = regret(costs).max(axis=-1)
    scale = worst if costs.ndim == 2 else np.average(worst, axis=0, weights=weights)
    return np.where(scale > 0, scale, 1.0)


def classes_by_mistake_cost(scale: Floats, shares: Floats | Ints) -> Ints:
    """The class whose mistakes cost most comes first. On a tie the rarer one does, and then the later."""
    return np.lexsort((-np.arange(len(scale)), shares, -np.round(scale / scale.max(), _DIGITS)))


def theoretical_thresholds(scale: Floats) -> Floats:
    return np.array([float(f"{share:.{_DIGITS + 2}g}") for share in normalised(1 / scale)])


def cheapest(scores: Floats) -> Ints:
    """Each row's lowest column. A tie goes to the first."""
    if scores.shape[1] == 2:
        return (scores[:, 1] < scores[:, 0]).astype(np.intp)
    return scores.argmin(axis=1)


def check_rule(rule: str, classes: Sequence[Label], actions: Sequence[Label]) -> None:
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
    return vector if abs(vector.sum() - 1) < 1e-9 else normalised(vector)


@dataclass(frozen=True, eq=False)
class Context:
    """What is known of some rows for the limits that go by a column, under each limit's key.

    `codes` are each row's position among the `names` of the segments that have prices. Every other row has the code
    after those. `labels` has the name of the segment of each such other row, and None for a named or a blank one.
    For a gap between groups the rule reads `chances`: a row's probability of each group, over that group's share.
    """

    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    codes: Mapping[str, Ints] = field(default_factory=dict)
    chances: Mapping[str, Floats] = field(default_factory=dict)
    labels: Mapping[str, Any] = field(default_factory=dict)

    def rows(self, rows: Any) -> "Context":
        if not self.names:
            return self
        by_row = [{key: values[rows] for key, values in getattr(self, name).items()} for name in _BY_ROW]
        return Context(self.names, *by_row)

    @classmethod
    def joined(cls, parts: Sequence["Context"]) -> "Context":
        def join(name: str) -> dict[str, Any]:
            keys = getattr(parts[0], name)
            return {key: np.concatenate([getattr(part, name)[key] for part in parts]) for key in keys}

        return cls(parts[0].names, *map(join, _BY_ROW))


_BY_ROW = ("codes", "chances", "labels")


NO_CONTEXT = Context()


@dataclass(frozen=True, eq=False)
class Rule(ArrayRecord):
    """Decide argmin_a Σ_j (π_j / c_j) S(j, a), where S is the regret over its scale.

    Under the ratio rule S is 1 − I. `prices` are what constraints add to the costs before the regret is taken.
    `row_prices` has more such tables for each constraint that goes by a column: one for each segment or group.
    """

    kind: str
    thresholds: Floats
    scale: Floats
    prices: Floats | None = None
    row_prices: Mapping[str, Floats] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        stored, by_row = super().to_json(), {key: table.tolist() for key, table in self.row_prices.items()}
        del stored["row_prices"]
        return stored | ({"row_prices": by_row} if by_row else {})

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Rule":
        by_row = {key: np.array(table, float) for key, table in stored.get("row_prices", {}).items()}
        return super().from_json({**stored, "row_prices": by_row})

    @property
    def is_priced(self) -> bool:
        return self.prices is not None or bool(self.row_prices)

    @classmethod
    def theoretical(cls, kind: str, costs: Floats, weights: Floats | None = None) -> "Rule":
        scale = class_scale(costs, weights)
        return cls(kind, theoretical_thresholds(scale), scale)

    def with_thresholds(self, thresholds: Floats) -> "Rule":
        return replace(self, thresholds=thresholds)

    def rescaled(self, scale: Floats, prices: Floats | None = None) -> "Rule":
        """The same correction to the theoretical thresholds, for costs of another scale, and with no other prices."""
        return Rule(self.kind, normalised(self.thresholds * self.scale / scale), scale, prices)

    def shrunk(self, share: float) -> "Rule":
        """Thresholds `share` of the way from the theoretical ones to these, in log space."""
        theoretical = theoretical_thresholds(self.scale)
        return self.with_thresholds(normalised(self.thresholds**share * theoretical ** (1 - share)))

    def costs_as_seen(self, costs: Floats) -> Floats:
        """The ratio rule sees every error on a class as equally costly."""
        return self.scale[:, None] * (1 - np.eye(len(self.scale))) if self.kind == "ratio" else costs

    def shape(self, costs: Floats, context: Context = NO_CONTEXT) -> Floats:
        seen = self.costs_as_seen(costs)
        priced = seen if self.prices is None else seen + self.prices
        for key, tables in self.row_prices.items():
            if key in context.chances:
                priced = priced + (context.chances[key] @ tables.reshape(len(tables), -1)).reshape(
                    -1, *tables.shape[1:]
                )
            else:
                priced = priced + tables[context.codes[key]]
        return np.round(regret(priced) / self.scale[:, None], _DIGITS)

    def scores(self, proba: Floats, costs: Floats, context: Context = NO_CONTEXT) -> Floats:
        """Rows by actions. The lowest is decided."""
        return expected_costs(proba, self.shape(costs, context) / self.thresholds[:, None])

    def decide(self, proba: Floats, costs: Floats, context: Context = NO_CONTEXT) -> Ints:
        return cheapest(self.scores(proba, costs, context))


@dataclass(frozen=True, eq=False)
class Decider:
    """It serves a trial and the fitted model alike. No `rule` means the highest score."""

    strategy: str
    calibration: Calibration
    rule: Rule | None
    learnt_costs: bool = False

    def decide(self, margins: Floats, proba: Floats, costs: Floats, context: Context = NO_CONTEXT) -> Ints:
        if self.rule is not None:
            return self.rule.decide(proba, costs, context)
        # Margins that already hold the costs must not be calibrated, which would take the costs out again.
        return (margins if self.learnt_costs else proba).argmax(axis=1)
