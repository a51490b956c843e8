"""What a model's decisions cost on labelled rows, and what they save."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from costopt.decisions.arrays import Floats, take
from costopt.decisions.constraints import Bound, bind_constraints, confusion_table
from costopt.decisions.intervals import Estimate, amount, mean_interval, share_interval
from costopt.decisions.labels import Label
from costopt.decisions.measures import measures
from costopt.decisions.rule import average_cost, class_scale, row_costs
from costopt.reporting.scored import Scored, scored


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Costs are means per row. Print it for the same in words.

    `baseline_action` is the cheapest constant decision, chosen on the training rows. `permitted_action` is the same,
    unless that breaks a constraint which another constant keeps. `blind_cost` is that of the same model acting on its
    likeliest class. The confusion tables have true classes in the rows, and `confusion_cost` adds up to `cost`. Recall
    and precision count a class's own action, or else the action that costs least on it.
    """

    n_rows: int
    cost: float
    interval: tuple[float, float]
    baseline_action: Label
    baseline_cost: float
    permitted_action: Label
    permitted_cost: float
    blind_cost: float
    confusion: pd.DataFrame
    confusion_cost: pd.DataFrame
    recall: pd.Series
    precision: pd.Series
    rate: pd.Series
    constraints: pd.DataFrame

    @property
    def savings(self) -> float | None:
        """The share of the baseline's cost that is saved, or None if that cost is not positive."""
        return share_saved(self.cost, self.baseline_cost)

    @property
    def savings_over_blind(self) -> float | None:
        return share_saved(self.cost, self.blind_cost)

    def to_frame(self) -> pd.DataFrame:
        """One row per figure: `measure`, the `true` class and `decision` it is about, `value`, `low` and `high`."""
        rows: list[dict[str, Any]] = [
            {"measure": "cost", "value": self.cost, "low": self.interval[0], "high": self.interval[1]},
            {"measure": "baseline_cost", "decision": self.baseline_action, "value": self.baseline_cost},
            {"measure": "savings", "value": self.savings},
            {"measure": "permitted_cost", "decision": self.permitted_action, "value": self.permitted_cost},
            {"measure": "blind_cost", "value": self.blind_cost},
            {"measure": "savings_over_blind", "value": self.savings_over_blind},
        ]
        for measure, table in (("confusion", self.confusion), ("confusion_cost", self.confusion_cost)):
            rows += [
                {"measure": measure, "true": true, "decision": taken, "value": value}
                for true, row in table.iterrows()
                for taken, value in row.items()
            ]
        for measure, about in (("recall", "true"), ("precision", "decision"), ("rate", "decision")):
            rows += [
                {"measure": measure, about: label, "value": value} for label, value in getattr(self, measure).items()
            ]
        rows += [{"measure": name, **row} for name, row in self.constraints.iterrows()]
        frame = pd.DataFrame(rows, columns=["measure", "true", "decision", "value", "low", "high"], dtype=object)
        return frame.astype({"measure": "str", "value": float, "low": float, "high": float})

    def __repr__(self) -> str:
        def percent(share: float) -> str:
            return f"{share:.1%}"

        by_action = pd.DataFrame({"rate": self.rate, "precision": self.precision})
        lines = [
            f"Cost per row: {Estimate(self.cost, *self.interval)}, on {self.n_rows:,} rows",
            f"Savings against always deciding {self.baseline_action!r}, the cheapest constant decision "
            f"({amount(self.baseline_cost)}): {comparison(self.cost, self.baseline_cost)}",
            f"Savings against the same model blind to costs ({amount(self.blind_cost)}): "
            f"{comparison(self.cost, self.blind_cost)}",
            f"\nConfusion table, in rows\n{self.confusion.to_string(float_format=amount)}",
            f"\nCost per row, by kind of outcome\n{self.confusion_cost.to_string(float_format=amount)}",
            f"\n{self.recall.to_frame().to_string(float_format=percent, na_rep='-')}",
            f"\n{by_action.to_string(float_format=percent, na_rep='-')}",
        ]
        if self.permitted_action != self.baseline_action:
            lines.insert(
                2,
                f"That breaks the constraints. Savings against always deciding {self.permitted_action!r}, which keeps "
                f"them ({amount(self.permitted_cost)}): {comparison(self.cost, self.permitted_cost)}",
            )
        if len(self.constraints):
            lines.append("\nConstraints hold on average, not in each batch. On these rows:")
            lines += [
                f"{name}: {Estimate(row.value, row.low, row.high):.1%}, {row.verdict}"
                for name, row in self.constraints.iterrows()
            ]
        return "\n".join(lines)


def share_saved(cost: float, other: float) -> float | None:
    return 1 - cost / other if other > 0 else None


def comparison(cost: float, other: float) -> str:
    share = share_saved(cost, other)
    size = f"{amount(abs(other - cost))} per row" + ("" if share is None else f" ({abs(share):.1%})")
    if np.isclose(cost, other, rtol=1e-9, atol=0):
        return "none, as it costs the same"
    return size if cost < other else f"none. The model is worse, by {size}"


def evaluate(model: Any, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Evaluation:
    """What a model's decisions cost, and save, on rows that it has not seen.

    Parameters
    ----------
    model : CostModel or fitted costopt classifier
        The model to judge.
    X : DataFrame, array or sparse matrix
        The rows.
    y : array
        Their labels.
    sample_weight : array, optional
        How much each row counts.
    groups : array, optional
        Rows with the same value, such as one customer's, are not independent.

    Returns
    -------
    evaluation : Evaluation
        It has `cost`, `interval`, `savings`, `confusion`, `recall` and more. Print it for the same in words.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0).fit(X[:200], y[:200])
    >>> evaluation = costopt.evaluate(search, X[200:], y[200:])
    >>> evaluation.n_rows, evaluation.baseline_action
    (100, 1)
    """
    if X is None or y is None:
        raise ValueError("evaluate needs both X and y.")
    return summarise(scored(model, X, y, sample_weight, groups))


def summarise(rows: Scored) -> Evaluation:
    sample, matrix = rows.sample, rows.model.costs
    y, costs, weights = sample.y, sample.costs, sample.weights
    shape = len(matrix.classes), len(matrix.actions)
    classes, actions = pd.Index(matrix.classes, name="true"), pd.Index(matrix.actions, name="decision")
    charged = row_costs(costs, y, rows.decisions)
    cost = mean_interval(charged, weights, sample.groups, float(class_scale(costs, weights).max()))
    bounds = bind_constraints(rows.model.constraints, matrix)
    baseline, permitted = map(matrix.actions.index, rows.model.baselines_)
    counts = confusion_table(y, rows.decisions, weights, shape)
    money = confusion_table(y, rows.decisions, charged if weights is None else charged * weights, shape) / counts.sum()
    found = measures(counts, rows.right_actions)
    return Evaluation(
        n_rows=len(y),
        cost=cost.value,
        interval=(cost.low, cost.high),
        baseline_action=matrix.actions[baseline],
        baseline_cost=average_cost(costs, y, np.full(len(y), baseline), weights),
        permitted_action=matrix.actions[permitted],
        permitted_cost=average_cost(costs, y, np.full(len(y), permitted), weights),
        blind_cost=average_cost(costs, y, rows.right_actions[sample.proba.argmax(axis=1)], weights),
        confusion=pd.DataFrame(counts.astype(int) if weights is None else counts, classes, actions),
        confusion_cost=pd.DataFrame(money, classes, actions),
        recall=pd.Series(found["recall"], classes, name="recall"),
        precision=pd.Series(found["precision"], actions, name="precision"),
        rate=pd.Series(found["rate"], actions, name="rate"),
        constraints=pd.DataFrame(
            [_check(bound, rows) for bound in bounds],
            index=[repr(bound.constraint) for bound in bounds],
            columns=["limit", "value", "low", "high", "verdict"],
        ),
    )


def _check(bound: Bound, rows: Scored) -> tuple[float, float, float, float, str]:
    y, decisions = rows.sample.y, rows.decisions
    base = row_costs(bound.base, y, decisions) > 0
    hits: Floats = row_costs(bound.counted, y, decisions)[base]
    share = share_interval(hits, take(rows.sample.weights, base), take(rows.sample.groups, base))
    verdict = "missed"
    if not base.any():
        verdict = "no rows to count"
    elif not bound.shortfall(share.value):
        verdict = "met"
    elif share.low <= bound.constraint.value <= share.high:
        verdict = "missed, but within sampling error"
    return bound.constraint.value, share.value, share.low, share.high, verdict
