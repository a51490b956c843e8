"""Plots of a model's decisions.

Each shows a fitted search's out-of-fold rows. Given X and y it shows those, and then takes a `CostModel` too.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from costopt._base.wording import significant
from costopt.decisions.intervals import percent
from costopt.reporting.decided_rows import DecidedRows, model_in, scored
from costopt.reporting.evaluation import Evaluation
from costopt.reporting.plots.curves import MOST_CLASSES, class_colours, reliability, threshold_curves, title_for
from costopt.reporting.plots.drawing import (
    BLUE,
    GREY,
    MOST_IN_A_GRID,
    amount_tick,
    bars,
    figure,
    grid,
    label_rows,
    pairs,
    percent_tick,
    with_legend,
)
from costopt.reporting.segments import segment_name

_MARKS: dict[str, dict[str, Any]] = {
    "theoretical": {"marker": "D", "mfc": "none", "markersize": 8, "color": "black"},
    "chosen": {"marker": "o", "color": "black"},
}


def cost_curve(source: Any, X: Any = None, y: Any = None, sample_weight: Any = None) -> Figure:
    """Cost against threshold, with the theoretical and chosen ones marked. With more classes, the five costliest.

    Parameters
    ----------
    source : fitted CostSearchCV or CostModel
        Without X and y, a search's own out-of-fold rows are shown.
    X, y, sample_weight : optional
        Rows that the model has not seen, their labels and their weights.

    Returns
    -------
    figure : matplotlib.figure.Figure
        Show it in a notebook, or call its `savefig`.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0, random_state=0).fit(X, y)
    >>> costopt.plots.cost_curve(search).savefig("cost_curve.png")
    """
    rows = scored(source, X, y, sample_weight).named
    table = threshold_curves(rows, MOST_CLASSES)
    _, (panel,) = figure(title_for("Cost at each threshold", rows))
    _draw_curves(panel, rows, table, "cost", ["theoretical", "chosen"] if rows.model.rule else ["chosen"])
    panel.yaxis.set_major_formatter(amount_tick)
    lowest, marked_cost = table.cost.min(), table.cost[table.chosen | table.theoretical].max()
    # The ends of a curve can be many times its minimum, and would flatten the part that matters.
    top = min(table.cost.max(), max(table.cost.quantile(0.7), marked_cost + (marked_cost - lowest)))
    if top > lowest:
        panel.set_ylim(lowest - (top - lowest) * 0.08, top + (top - lowest) * 0.08)
    panel.set_ylabel("Cost per row")
    return with_legend(panel)


def recall_precision(source: Any, X: Any = None, y: Any = None, sample_weight: Any = None) -> Figure:
    """Recall and precision against threshold. `threshold_table` gives the numbers.

    Parameters
    ----------
    source : fitted CostSearchCV or CostModel
        Without X and y, a search's own out-of-fold rows are shown.
    X, y, sample_weight : optional
        Rows that the model has not seen, their labels and their weights.

    Returns
    -------
    figure : matplotlib.figure.Figure
        Show it in a notebook, or call its `savefig`.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0, random_state=0).fit(X, y)
    >>> costopt.plots.recall_precision(search).savefig("recall_precision.png")
    """
    rows = scored(source, X, y, sample_weight).named
    table = threshold_curves(rows, MOST_CLASSES)
    _, panels = figure(title_for("Recall and precision at each threshold", rows), 2, 4.2)
    for panel, measure in zip(panels, ("recall", "precision"), strict=True):
        _draw_curves(panel, rows, table, measure, ["chosen"])
        panel.set(ylabel=measure.capitalize(), ylim=(0, 1.03))
        panel.yaxis.set_major_formatter(percent_tick)
    panels[0].set_xlabel("")
    return with_legend(panels[0])


def _draw_curves(panel: Axes, rows: DecidedRows, table: pd.DataFrame, measure: str, marks: list[str]) -> None:
    for (label, curve), colour in zip(table.groupby("class", sort=False), class_colours(rows).values(), strict=True):
        panel.plot(curve.threshold, curve[measure], color=colour, label=str(label))
    for mark in marks:
        if (marked := table[table[mark]]).size:
            panel.plot(marked.threshold, marked[measure], linestyle="", label=mark, **_MARKS[mark])
    if table.threshold[table.chosen | table.theoretical].min() < 0.08:
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter(amount_tick)
        panel.xaxis.set_minor_locator(NullLocator())
    panel.set_xlabel("Threshold")


def confusion(source: Any, X: Any = None, y: Any = None, sample_weight: Any = None) -> Figure:
    """The confusion table in money: the total cost and the number of rows of each kind of outcome.

    With more than four classes or actions, the ten costliest outcomes as bars.

    Parameters
    ----------
    source : fitted CostSearchCV or CostModel
        Without X and y, a search's own out-of-fold rows are shown.
    X, y, sample_weight : optional
        Rows that the model has not seen, their labels and their weights.

    Returns
    -------
    figure : matplotlib.figure.Figure
        Show it in a notebook, or call its `savefig`.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0, random_state=0).fit(X, y)
    >>> costopt.plots.confusion(search).savefig("confusion.png")
    """
    evaluation = Evaluation(scored(source, X, y, sample_weight).named)
    table = evaluation.rows.shown(evaluation.confusion)
    counts = table.to_numpy()
    money, weighted = evaluation.rows.shown(evaluation.confusion_cost).to_numpy(), evaluation.is_weighted
    money = money if weighted else money * counts.sum()  # A total of weighted costs would depend on the weights' unit.
    if max(money.shape) > MOST_IN_A_GRID:
        costliest = pairs(money, table.index, table.columns)
        measure = "Weighted cost per row" if weighted else "Total cost"
        return bars("The costliest outcomes: true class → decision", costliest, measure, are_shares=False)
    unit = " of the weight" * (money.shape[1] == 2) if weighted else " rows" * (money.shape[1] < MOST_IN_A_GRID)
    sizes = np.vectorize(percent)(counts / counts.sum()) if weighted else np.vectorize("{:,.0f}".format)(counts)
    cells = np.vectorize(lambda cost, size: f"{significant(cost, 4)}\n({size}{unit})")(money, sizes)
    title = "Weighted cost per row, by kind of outcome" if weighted else "Total cost of each kind of outcome"
    return grid(title, money, cells, table.index, table.columns, "Decision")


def calibration(source: Any, X: Any = None, y: Any = None, sample_weight: Any = None) -> Figure:
    """How often a class occurred, against the probability that the model gave it.

    Parameters
    ----------
    source : fitted CostSearchCV or CostModel
        Without X and y, a search's own out-of-fold rows are shown.
    X, y, sample_weight : optional
        Rows that the model has not seen, their labels and their weights.

    Returns
    -------
    figure : matplotlib.figure.Figure
        Show it in a notebook, or call its `savefig`.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0, random_state=0).fit(X, y)
    >>> costopt.plots.calibration(search).savefig("calibration.png")
    """
    rows = scored(source, X, y, sample_weight).named
    _, (panel,) = figure(title_for("Predicted probability against what happened", rows))
    panel.plot([0, 1], [0, 1], "--", color=GREY, label="perfect")
    for position, colour in class_colours(rows).items():
        label = str(rows.matrix.classes[position])
        panel.plot(*reliability(rows, position), "o-", markersize=4, color=colour, label=label)
    panel.set(xlabel="Predicted probability", ylabel="Observed share")
    return with_legend(panel)


def feature_importance(source: Any) -> Figure:
    """The 15 features that the trees gain most from.

    Parameters
    ----------
    source : fitted CostSearchCV or CostModel
        The model to show.

    Returns
    -------
    figure : matplotlib.figure.Figure
        Show it in a notebook, or call its `savefig`.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0, random_state=0).fit(X, y)
    >>> costopt.plots.feature_importance(search).savefig("feature_importance.png")
    """
    ensemble = model_in(source).ensemble
    measure = "Share of the trees' total gain" if ensemble.boosters else "Share of the estimator's own importances"
    return bars("What the model relies on", pd.Series(ensemble.importances()), measure)


def bands(table: pd.DataFrame, colour: str) -> Figure:
    _, (panel,) = figure("Outcomes by band of risk")
    panel.bar(table.index, table.observed_rate, color=colour, alpha=0.3)
    panel.plot(table.index, table.observed_rate, "s", color=colour, label="observed")
    panel.plot(table.index, table.expected_rate, "x", color="black", label="expected")
    panel.plot(table.index, table.cumulative_capture, color=GREY, label="captured so far")
    panel.set(xlabel="Band, from the highest risk", xticks=table.index, ylim=(0, 1.03))
    panel.yaxis.set_major_formatter(percent_tick)
    return with_legend(panel)


def segments(table: pd.DataFrame, measure: str) -> Figure:
    canvas, (panel,) = figure("Decisions by segment")
    panel.barh(np.arange(len(table)), table[measure], color=np.where(table.small, GREY, BLUE).tolist())
    label_rows(panel, list(map(segment_name, table.index)))
    panel.xaxis.set_major_formatter(percent_tick)
    panel.set_xlabel("Share of the segment")
    return canvas
