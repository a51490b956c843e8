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

_POINTS = 120  # Smooth at the plots' width.
MOST_CLASSES = 5  # More lines cannot be told apart.
_N_COLOURS = 10  # Of Matplotlib's cycle.


def rule_of(rows: DecidedRows) -> Rule:
    """A model that takes its highest score decides as a ratio rule does, and its curves pass through that one."""
    decider = rows.model.decider
    if decider.rule is not None:
        return decider.rule
    # Calibration multiplies each class's odds by exp(bias), so dividing by it gives back MetaCost's own ranking.
    return Rule("ratio", softmax(decider.calibration.bias * decider.learnt_costs), rows.theoretical.scale)


def classes_shown(rows: DecidedRows, most: int | None = None) -> list[int]:
    """In the user's order. With two classes one threshold says it all: that of the class whose mistakes cost more."""
    shown = [rows.model.class_position()] if len(rows.matrix.classes) == 2 else rows.costliest_classes[:most]
    return [position for position in stated_order(rows.matrix)[0] if position in shown]


def class_colours(rows: DecidedRows) -> dict[int, str]:
    """By position, for the classes that get a line. Every plot of these rows gives a class the same one."""
    shown, order = classes_shown(rows, MOST_CLASSES), stated_order(rows.matrix)[0]
    return {position: f"C{(order if len(order) <= _N_COLOURS else shown).index(position)}" for position in shown}


def title_for(title: str, rows: DecidedRows) -> str:
    n_classes = len(rows.matrix.classes)
    return title + f",\nfor the {MOST_CLASSES} costliest of {n_classes} classes" * (n_classes > MOST_CLASSES)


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


def threshold_curves(rows: DecidedRows, most_classes: int | None = None) -> pd.DataFrame:
    sample, rule = rows.sample, rule_of(rows)
    shape, costs = rule.shape(sample.costs, sample.context), sample.per_row(sample.costs)
    n_classes, n_actions = sample.costs.shape[-2:]
    tables = []
    for moved in classes_shown(rows, most_classes):
        marked = np.clip([rule.thresholds[moved], rows.theoretical.thresholds[moved]], 1e-9, 1 - 1e-9)
        span = logit([min(marked.min() / 8, 0.02), max(1 - (1 - marked.max()) / 8, 0.9)])
        grid = np.unique(np.concatenate([expit(np.linspace(span[0], span[1], _POINTS)), marked]))
        line = threshold_line(sample.proba, shape, rule.thresholds, moved)
        steps = np.searchsorted(line.edges, (1 - grid) / grid) - 1
        own_class, own_action = np.eye(n_classes)[moved], np.eye(n_actions)[rows.right_actions[moved]]
        caught = line.totals(sample.per_row(np.outer(own_class, own_action)))[steps]
        flagged = line.totals(sample.per_row(np.outer(np.ones(n_classes), own_action)))[steps]
        present = mean(sample.y == moved, sample.weights) * len(sample.y)
        table = {
            "class": rows.model.costs.classes[moved],
            "threshold": grid,
            "cost": line.totals(costs)[steps] / len(sample.y),
            "recall": caught / (present or np.nan),
            "precision": caught / np.where(flagged > 1e-9, flagged, np.nan),
            "rate": flagged / len(sample.y),
            "chosen": grid == marked[0],
            "theoretical": grid == marked[1],
        }
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True)


def reliability(rows: DecidedRows, position: int, n_bins: int = 10) -> tuple[Floats, Floats]:
    """Mean predicted probability and observed share of one class, in bins of equal width that hold enough rows."""
    proba = rows.sample.proba[:, position]
    weights = np.ones(len(proba)) if rows.sample.weights is None else rows.sample.weights
    bins = np.minimum((proba * n_bins).astype(int), n_bins - 1)
    filled = np.bincount(bins, minlength=n_bins) >= min(10, len(proba) / n_bins)
    total, predicted, observed = (
        np.bincount(bins, weights * values, n_bins)[filled] for values in (1, proba, rows.sample.y == position)
    )
    return predicted / total, observed / total


def net_benefits(sample: Sample, position: int, thresholds: Floats) -> tuple[Floats, Floats]:
    """At each threshold: of treating the rows whose risk of the class reaches it, and of treating all."""
    weights = np.ones(len(sample.y)) if sample.weights is None else sample.weights
    n_reached = np.searchsorted(thresholds, sample.proba[:, position], side="right")
    true, false = (
        np.bincount(n_reached, weights * own, len(thresholds) + 1)[::-1].cumsum()[::-1] / weights.sum()
        for own in (sample.y == position, sample.y != position)
    )
    odds = thresholds / (1 - thresholds)
    return true[1:] - odds * false[1:], true[0] - odds * false[0]
