"""Thresholds and mean cost for the predictions of any classifier."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from costopt._base.arrays import Floats, row_sums
from costopt._base.labels import Label, check_weights, factorize_labels, label_array, listed, plain_label, positions
from costopt.decisions.constraints.bounds import bind_constraints
from costopt.decisions.constraints.kinds import Constraint
from costopt.decisions.constraints.prices import constrained
from costopt.decisions.costs.column_checks import refuse_costs_that_tell
from costopt.decisions.costs.matrix import CostMatrix, bind, cost_array, cost_columns
from costopt.decisions.rule import Rule, average_cost, check_rule, regret
from costopt.decisions.sample import Sample
from costopt.decisions.thresholds import solve_thresholds

_FEWEST_ROWS = 10  # Fewer of a class may share a cost by chance.


@dataclass(frozen=True, eq=False)
class TunedThresholds:
    """The thresholds by label, and the mean cost per row that they gave on the rows they were tuned on."""

    thresholds: dict[Label, float]
    cost: float
    _rule: Rule = field(repr=False)
    _costs: CostMatrix = field(repr=False)
    _columns: list[Label] = field(repr=False)

    def decide(self, proba: Any, X: Any = None) -> NDArray[Any]:
        """The action for each row of `proba`, whose columns are in the order given to `tune_thresholds`."""
        aligned = aligned_proba(proba, self._columns, self._costs.classes)
        decisions = self._rule.decide(aligned, cost_array(self._costs, X, len(aligned)))
        return label_array(self._costs.actions)[decisions]


def tune_thresholds(
    y: Any,
    proba: Any,
    costs: CostMatrix,
    *,
    classes: Sequence[Any],
    rule: str = "expected_cost",
    sample_weight: Any = None,
    constraints: Sequence[Constraint] | None = None,
    X: Any = None,
) -> TunedThresholds:
    """The thresholds with the lowest measured cost: exact for two classes, a coordinate search for more.

    Parameters
    ----------
    y : array
        The true labels.
    proba : array of rows by classes
        Out-of-fold probabilities. Thresholds tuned on rows that the model was fitted to will not carry over.
    costs : CostMatrix
        What each action costs for each true class.
    classes : list
        The label of each column of `proba`.
    rule : {"expected_cost", "ratio"}, default="expected_cost"
        "ratio" decides the class with the highest probability over its threshold.
    sample_weight : array, optional
        How much each row counts.
    constraints : list of MinRecall, MinPrecision and MaxRate, optional
        Limits that the decisions must keep.
    X : DataFrame or array, optional
        It holds any cost columns.

    Returns
    -------
    tuned : TunedThresholds
        It has `thresholds`, their `cost` on these rows, which is optimistic, and `decide(proba, X=None)`.

    Examples
    --------
    >>> import costopt
    >>> y = ["good", "good", "bad", "good", "bad", "bad"]
    >>> proba = [[1 - p, p] for p in (0.1, 0.2, 0.3, 0.6, 0.7, 0.9)]
    >>> costs = costopt.CostMatrix.binary(positive="bad", fn=5, fp=1)
    >>> tuned = costopt.tune_thresholds(y, proba, costs, classes=["good", "bad"])
    >>> round(tuned.thresholds["bad"], 2), tuned.decide([[0.6, 0.4]]).tolist()
    (0.25, ['bad'])
    """
    columns = [plain_label(label) for label in classes]
    costs = bind(costs, columns, "classes")
    check_rule(rule, costs.classes, costs.actions)
    aligned = aligned_proba(proba, columns, costs.classes)
    sample, counted = Sample.checked(y, costs.classes, aligned, cost_array(costs, X, len(aligned)), sample_weight)
    refuse_costs_that_tell({name: own[counted] for name, own in cost_columns(costs, X).items()}, sample.y, costs)
    warn_of_doubtful_costs(sample.costs, costs)
    tuned = solve_thresholds(sample, Rule.theoretical(rule, sample.costs, sample.weights), thorough=True)
    if bounds := bind_constraints(constraints, costs):
        if any(bound.key for bound in bounds):
            raise ValueError("tune_thresholds has only probabilities, so per and MinRatio need a CostSearchCV.")
        tuned = constrained(sample, tuned, bounds, "with these probabilities")
    by_label = dict(zip(costs.classes, tuned.thresholds.tolist(), strict=True))
    return TunedThresholds(by_label, sample.cost(tuned), tuned, costs, columns)


def mean_cost(y_true: Any, y_pred: Any, costs: CostMatrix, *, X: Any = None, sample_weight: Any = None) -> float:
    """The mean cost per row of some decisions.

    Parameters
    ----------
    y_true : array
        The true labels.
    y_pred : array
        The decisions.
    costs : CostMatrix
        What each action costs for each true class.
    X : DataFrame or array, optional
        It holds any cost columns.
    sample_weight : array, optional
        How much each row counts.

    Returns
    -------
    cost : float
        In the costs' own unit.

    Examples
    --------
    >>> from costopt import CostMatrix, mean_cost
    >>> mean_cost(["bad", "good"], ["good", "good"], CostMatrix.binary(positive="bad", fn=5, fp=1))
    2.5
    """
    true_codes, true_labels = factorize_labels(y_true, "y_true")
    taken_codes, taken_labels = factorize_labels(y_pred, "y_pred", len(true_codes))
    labels, name = true_labels, "y_true"
    if isinstance(costs, CostMatrix) and set(costs.actions) == set(costs.classes):
        labels, name = list(dict.fromkeys(true_labels + taken_labels)), "y_true or y_pred"
    costs = bind(costs, labels, name)
    y = positions(true_labels, costs.classes, "y_true")[true_codes]
    decisions = positions(taken_labels, costs.actions, "y_pred", "actions")[taken_codes]
    return average_cost(cost_array(costs, X, len(y)), y, decisions, check_weights(sample_weight, len(y)))


def aligned_proba(proba: Any, columns: Sequence[Label], classes: Sequence[Label]) -> Floats:
    """Checked probabilities in the order of `classes`. A class without a column has probability 0."""
    values = np.asarray(proba, dtype=float)
    if len(set(columns)) < max(len(columns), 2):
        raise ValueError(f"classes must name two or more different labels, one per column, not {listed(columns)}.")
    if values.ndim != 2 or values.shape[1] != len(columns):
        raise ValueError(
            f"proba must have one column for each of {listed(columns)}, as predict_proba gives, "
            f"but has shape {values.shape}."
        )
    sums = row_sums(values)
    if len(values) and not (values.min() >= 0 and sums.min() > 0.98 and sums.max() < 1.02):
        raise ValueError("proba must hold probabilities: none missing or negative, and each row adding up to 1.")
    if tuple(columns) == tuple(classes):
        return values
    aligned = np.zeros((len(values), len(classes)))
    aligned[:, positions(columns, classes, "classes")] = values
    return aligned


def warn_of_doubtful_costs(costs: Floats, matrix: CostMatrix) -> None:
    actions = matrix.actions
    never_worse = ~regret(costs).reshape(-1, len(actions)).any(axis=0)
    if never_worse.any():
        warnings.warn(
            f"Under these costs {actions[int(never_worse.argmax())]!r} is always the best action, whatever the true "
            "class, so no model can do better than choosing it every time. Check the signs, and rows=.",
            stacklevel=2,
        )
    else:
        warn_if_wrong_labels_win(costs if costs.ndim == 2 else costs.mean(axis=0), matrix)


def warn_if_wrong_labels_win(mean_costs: Floats, matrix: CostMatrix) -> None:
    if not set(matrix.classes) <= set(matrix.actions):
        return
    of_labels = mean_costs[:, positions(matrix.classes, matrix.actions, "classes")]
    if (of_labels.min(axis=1) < of_labels.diagonal()).all():
        warnings.warn(
            "Under these costs a wrong label is the cheapest for every class, so the model will aim at the wrong rows. "
            "If the figures are profits, change their signs: a gain is a negative cost.",
            stacklevel=2,
        )
