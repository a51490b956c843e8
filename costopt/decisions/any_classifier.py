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
from costopt.decisions.rule import Rule, average_cost, averaged_over_rows, check_rule, regret
from costopt.decisions.sample import Sample
from costopt.decisions.thresholds import solve_thresholds

# Probabilities that were rounded for a file do not add up to exactly 1. At two decimals, three may miss it by 0.015.
_LEAST_SUM = 0.98
_MOST_SUM = 1.02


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
    matrix = bind(costs, columns, "classes")
    check_rule(rule, matrix.classes, matrix.actions)
    aligned = aligned_proba(proba, columns, matrix.classes)
    array = cost_array(matrix, X, len(aligned))
    sample, counted_rows = Sample.checked(y, matrix.classes, aligned, array, sample_weight)

    amounts = {name: values[counted_rows] for name, values in cost_columns(matrix, X).items()}
    refuse_costs_that_tell(amounts, sample.y, matrix)
    warn_of_doubtful_costs(sample.costs, matrix)

    theoretical_rule = Rule.theoretical(rule, sample.costs, sample.weights)
    tuned_rule = solve_thresholds(sample, theoretical_rule, thorough=True)
    bounds = bind_constraints(constraints, matrix)
    if any(bound.key for bound in bounds):  # Only a limit that goes by a column has a key.
        raise ValueError("tune_thresholds has only probabilities, so per and MinRatio need a CostSearchCV.")
    if bounds:
        tuned_rule = constrained(sample, tuned_rule, bounds, "with these probabilities")

    thresholds = dict(zip(matrix.classes, tuned_rule.thresholds.tolist(), strict=True))
    return TunedThresholds(thresholds, sample.cost(tuned_rule), tuned_rule, matrix, columns)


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
    n_rows = len(true_codes)
    decided_codes, decided_labels = factorize_labels(y_pred, "y_pred", n_rows)
    if isinstance(costs, CostMatrix) and set(costs.actions) == set(costs.classes):
        # The decisions are classes too, and may name one that y_true lacks.
        matrix = bind(costs, list(dict.fromkeys(true_labels + decided_labels)), "y_true or y_pred")
    else:
        matrix = bind(costs, true_labels, "y_true")
    y = positions(true_labels, matrix.classes, "y_true")[true_codes]
    decisions = positions(decided_labels, matrix.actions, "y_pred", "actions")[decided_codes]
    return average_cost(cost_array(matrix, X, n_rows), y, decisions, check_weights(sample_weight, n_rows))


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
    if len(values) and not (values.min() >= 0 and sums.min() > _LEAST_SUM and sums.max() < _MOST_SUM):
        raise ValueError("proba must hold probabilities: none missing or negative, and each row adding up to 1.")
    if tuple(columns) == tuple(classes):
        return values
    aligned = np.zeros((len(values), len(classes)))
    aligned[:, positions(columns, classes, "classes")] = values
    return aligned


def warn_of_doubtful_costs(costs: Floats, matrix: CostMatrix) -> None:
    """Warn if one action is always the best, or if wrong labels are. Either suggests a slip in the cost matrix."""
    is_always_best = ~regret(costs).reshape(-1, len(matrix.actions)).any(axis=0)
    if is_always_best.any():
        action = matrix.actions[int(is_always_best.argmax())]
        warnings.warn(
            f"Under these costs {action!r} is always the best action, whatever the true "
            "class, so no model can do better than choosing it every time. Check the signs, and rows=.",
            stacklevel=2,
        )
    else:
        warn_if_wrong_labels_win(averaged_over_rows(costs), matrix)


def warn_if_wrong_labels_win(mean_costs: Floats, matrix: CostMatrix) -> None:
    """Warn if every class has a wrong label that is cheaper than its own, as when profits are typed as costs."""
    if not set(matrix.classes) <= set(matrix.actions):
        return
    label_costs = mean_costs[:, positions(matrix.classes, matrix.actions, "classes")]
    if (label_costs.min(axis=1) < label_costs.diagonal()).all():
        warnings.warn(
            "Under these costs a wrong label is the cheapest for every class, so the model will aim at the wrong rows. "
            "If the figures are profits, change their signs: a gain is a negative cost.",
            stacklevel=2,
        )
