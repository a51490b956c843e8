"""The numbers behind the plots."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

from costopt._base.arrays import Floats, mean
from costopt.decisions.costs.matrix import stated_order
from costopt.decisions.rule import Rule
from costopt.decisions.sample import Sample
from costopt.decisions.thresholds import threshold_line
from costopt.reporting.decided_rows import DecidedRows, scored

MOST_CLASSES = 5  # More lines cannot be told apart.
_N_COLOURS = 10  # Matplotlib's cycle has so many.
_POINTS = 120  # A curve of so many is smooth at the plots' width.
_USUAL_THRESHOLDS = (0.02, 0.9)  # A curve spans at least these.
_MARGIN = 8  # A curve goes on until it is so many times nearer to 0, and to 1, than its marked thresholds are.
_TINY = 1e-9  # A smaller threshold has no usable odds, and a smaller sum of weights is only rounding.
_N_BINS = 10  # The calibration plot has a point for each tenth of the probability.
_FEWEST_IN_A_BIN = 10  # The observed share of fewer rows is mostly noise.


def classes_shown(decided: DecidedRows, most: int | None = None) -> list[int]:
    """The positions of the `most` costliest classes, in the user's order.

    With two classes one threshold says it all, so only the class whose mistakes cost more is shown.
    """
    if len(decided.matrix.classes) == 2:
        return [decided.model.class_position()]
    class_order, _ = stated_order(decided.matrix)
    costliest = decided.costliest_classes[:most]
    return [position for position in class_order if position in costliest]


def class_colours(decided: DecidedRows) -> dict[int, str]:
    """The colour of each class that gets a line, by its position. Every plot of these rows gives a class the same."""
    shown_classes = classes_shown(decided, MOST_CLASSES)
    class_order, _ = stated_order(decided.matrix)
    colour_order = class_order if len(class_order) <= _N_COLOURS else shown_classes
    return {position: f"C{colour_order.index(position)}" for position in shown_classes}


def title_for(title: str, decided: DecidedRows) -> str:
    """The title, with a remark if some classes get no line."""
    n_classes = len(decided.matrix.classes)
    if n_classes > MOST_CLASSES:
        return f"{title},\nfor the {MOST_CLASSES} costliest of {n_classes} classes"
    return title


def threshold_table(source: Any, X: Any = None, y: Any = None, sample_weight: Any = None) -> pd.DataFrame:
    """Cost per row, recall, precision and rate as each class's threshold moves against all the others.

    Parameters
    ----------
    source : fitted CostSearchCV or CostModel
        Without X and y, a search's own out-of-fold rows are shown.
    X, y, sample_weight : optional
        Rows that the model has not seen, their labels and their weights.

    Returns
    -------
    table : DataFrame
        One row for each class and threshold.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0, random_state=0).fit(X, y)
    >>> list(costopt.plots.threshold_table(search))[:6]
    ['class', 'threshold', 'cost', 'recall', 'precision', 'rate']
    """
    return threshold_curves(scored(source, X, y, sample_weight))


def threshold_curves(decided: DecidedRows, most_classes: int | None = None) -> pd.DataFrame:
    """The table of `threshold_table`, for the costliest classes or by default for all."""
    sample = decided.sample
    rule = _rule_to_move(decided)
    shape = rule.shape(sample.costs, sample.context)
    action_costs = sample.per_row(sample.costs)
    positions = classes_shown(decided, most_classes)
    curves = [_threshold_curve(decided, rule, shape, action_costs, position) for position in positions]
    return pd.concat(curves, ignore_index=True)


def _rule_to_move(decided: DecidedRows) -> Rule:
    """The rule whose thresholds a curve moves: the model's own, if it has one.

    A model that simply takes its highest score has none. It gets a "ratio" rule that decides alike, by taking the class
    whose probability is largest over its threshold.
    """
    decider = decided.model.decider
    if decider.rule is not None:
        return decider.rule
    bias = decider.calibration.bias
    if decider.learnt_costs:  # The model is MetaCost's, which learnt the costs through its labels.
        # Calibration multiplies each class's odds by exp(bias), so dividing by it gives back MetaCost's own ranking.
        thresholds = softmax(bias)
    else:
        thresholds = np.full(len(bias), 1 / len(bias))
    return Rule("ratio", thresholds, decided.theoretical.scale)


def _threshold_curve(decided: DecidedRows, rule: Rule, shape: Any, action_costs: Floats, position: int) -> pd.DataFrame:
    """The cost, recall, precision and rate at each threshold of the class at `position`, as rows of the table.

    `shape` is the cost array that the rule decides by, from `Rule.shape`. `action_costs` is rows by actions, and has
    what each action would really cost, times the row's weight.
    """
    sample = decided.sample
    n_rows = len(sample.y)
    n_classes, n_actions = sample.costs.shape[-2:]
    marks = np.clip([rule.thresholds[position], decided.theoretical.thresholds[position]], _TINY, 1 - _TINY)
    chosen, theoretical = marks
    thresholds = _thresholds_around(marks)

    # The line has every row's decision as this one threshold moves. Decisions change only at its `edges`, which are
    # thresholds written as odds, (1 - t) / t. A step is the stretch between two edges, and each threshold lies in one.
    line = threshold_line(sample.proba, shape, rule.thresholds, position)
    steps = np.searchsorted(line.edges, (1 - thresholds) / thresholds) - 1

    # `line.totals` adds up, for each step, the value that each row has for the action that it then gets.
    is_class = np.eye(n_classes)[position]
    is_right_action = np.eye(n_actions)[decided.right_actions[position]]
    n_caught = line.totals(sample.per_row(np.outer(is_class, is_right_action)))[steps]
    n_flagged = line.totals(sample.per_row(np.outer(np.ones(n_classes), is_right_action)))[steps]
    n_of_class = mean(sample.y == position, sample.weights) * n_rows
    if n_of_class == 0:
        n_of_class = np.nan
    return pd.DataFrame(
        {
            "class": decided.model.costs.classes[position],
            "threshold": thresholds,
            "cost": line.totals(action_costs)[steps] / n_rows,
            "recall": n_caught / n_of_class,
            "precision": n_caught / np.where(n_flagged > _TINY, n_flagged, np.nan),
            "rate": n_flagged / n_rows,
            "chosen": thresholds == chosen,
            "theoretical": thresholds == theoretical,
        }
    )


def _thresholds_around(marks: Floats) -> Floats:
    """Rising thresholds, evenly spaced in log-odds, that include the marked ones and reach well past them."""
    usual_lowest, usual_highest = _USUAL_THRESHOLDS
    lowest = min(marks.min() / _MARGIN, usual_lowest)
    highest = max(1 - (1 - marks.max()) / _MARGIN, usual_highest)
    evenly_spaced = expit(np.linspace(logit(lowest), logit(highest), _POINTS))
    return np.unique(np.concatenate([evenly_spaced, marks]))


def reliability(sample: Sample, position: int) -> tuple[Floats, Floats]:
    """Mean predicted probability and observed share of one class, in bins of equal width that hold enough rows."""
    proba = sample.proba[:, position]
    weights = np.ones(len(proba)) if sample.weights is None else sample.weights
    bins = np.minimum((proba * _N_BINS).astype(int), _N_BINS - 1)
    fewest_rows = min(_FEWEST_IN_A_BIN, len(proba) / _N_BINS)  # However small the sample, some bin has so many.
    has_enough_rows = np.bincount(bins, minlength=_N_BINS) >= fewest_rows

    def sums_by_bin(values: Floats) -> Floats:
        return np.bincount(bins, values, minlength=_N_BINS)[has_enough_rows].astype(float)

    bin_weights = sums_by_bin(weights)
    predicted = sums_by_bin(weights * proba) / bin_weights
    observed = sums_by_bin(weights * (sample.y == position)) / bin_weights
    return predicted, observed


def net_benefits(sample: Sample, position: int, thresholds: Floats) -> tuple[Floats, Floats]:
    """The net benefit at each rising threshold: of treating the rows whose risk reaches it, and of treating all.

    The risk is that of the class at `position`. At a threshold t, the net benefit is the true positives less
    t / (1 - t) times the false positives, per row.
    """
    weights = np.ones(len(sample.y)) if sample.weights is None else sample.weights
    n_thresholds_reached = np.searchsorted(thresholds, sample.proba[:, position], side="right")

    def shares_treated(is_counted: Any) -> Floats:
        """The share of all rows that are counted and treated: first if all are treated, and then at each threshold."""
        sums = np.bincount(n_thresholds_reached, weights * is_counted, minlength=len(thresholds) + 1)
        return sums[::-1].cumsum()[::-1] / weights.sum()

    true_positives = shares_treated(sample.y == position)
    false_positives = shares_treated(sample.y != position)
    odds = thresholds / (1 - thresholds)
    by_model = true_positives[1:] - odds * false_positives[1:]
    by_treating_all = true_positives[0] - odds * false_positives[0]
    return by_model, by_treating_all
