"""Plots of a model's decisions.

Each shows a fitted search's out-of-fold rows. Given X and y it shows those, and then takes a `CostModel` too.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from costopt._base.arrays import Floats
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
    largest_cells,
    percent_tick,
    with_legend,
)
from costopt.reporting.segments import segment_name

_MARK_STYLES: dict[str, dict[str, Any]] = {
    "theoretical": {"marker": "D", "mfc": "none", "markersize": 8, "color": "black"},
    "chosen": {"marker": "o", "color": "black"},
}
_SHARE_LIMITS = (0, 1.03)  # A line at 100% would otherwise be half hidden by the frame.
_LOWEST_LINEAR_MARK = 0.08  # A lower threshold would be squeezed against the edge, so the axis is then logarithmic.
_SHARE_OF_CURVE_IN_VIEW = 0.7  # At least this share of the points stays in view when the steep ends are cut off.
_COST_MARGIN = 0.08  # The space above and below the costs in view, as a share of their range.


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
    decided = scored(source, X, y, sample_weight).named
    table = threshold_curves(decided, MOST_CLASSES)
    _, (panel,) = figure(title_for("Cost at each threshold", decided))
    marks = ["chosen"] if decided.model.rule is None else ["theoretical", "chosen"]
    _draw_curves(panel, decided, table, "cost", marks)
    panel.yaxis.set_major_formatter(amount_tick)
    _zoom_to_valley(panel, table)
    panel.set_ylabel("Cost per row")
    return with_legend(panel)


def _zoom_to_valley(panel: Axes, table: pd.DataFrame) -> None:
    """Cut off the ends of the cost curves, which can be so high that they flatten the part that matters."""
    lowest = table.cost.min()
    highest_mark = table.cost[table.chosen | table.theoretical].max()
    well_above_marks = highest_mark + (highest_mark - lowest)
    above_most_of_curve = table.cost.quantile(_SHARE_OF_CURVE_IN_VIEW)
    top = min(table.cost.max(), max(above_most_of_curve, well_above_marks))
    if top > lowest:
        margin = (top - lowest) * _COST_MARGIN
        panel.set_ylim(lowest - margin, top + margin)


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
    decided = scored(source, X, y, sample_weight).named
    table = threshold_curves(decided, MOST_CLASSES)
    _, panels = figure(title_for("Recall and precision at each threshold", decided), n_panels=2, height=4.2)
    for panel, measure in zip(panels, ("recall", "precision"), strict=True):
        _draw_curves(panel, decided, table, measure, marks=["chosen"])
        panel.set(ylabel=measure.capitalize(), ylim=_SHARE_LIMITS)
        panel.yaxis.set_major_formatter(percent_tick)
    panels[0].set_xlabel("")
    return with_legend(panels[0])


def _draw_curves(panel: Axes, decided: DecidedRows, table: pd.DataFrame, measure: str, marks: list[str]) -> None:
    """Draw one column of a threshold table as a curve for each class, and mark the thresholds named in `marks`."""
    colours = class_colours(decided).values()
    for (label, curve), colour in zip(table.groupby("class", sort=False), colours, strict=True):
        panel.plot(curve.threshold, curve[measure], color=colour, label=str(label))
    for mark in marks:
        points = table[table[mark]]
        if not points.empty:
            panel.plot(points.threshold, points[measure], linestyle="", label=mark, **_MARK_STYLES[mark])
    if table.threshold[table.chosen | table.theoretical].min() < _LOWEST_LINEAR_MARK:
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
    decided = scored(source, X, y, sample_weight).named
    evaluation = Evaluation(decided)
    table = decided.in_stated_order(evaluation.confusion)
    counts = table.to_numpy()
    costs_per_row = decided.in_stated_order(evaluation.confusion_cost).to_numpy()
    if evaluation.is_weighted:  # A total of weighted costs would depend on the weights' unit.
        costs = costs_per_row
        measure = "Weighted cost per row"
        title = "Weighted cost per row, by kind of outcome"
    else:
        costs = costs_per_row * counts.sum()
        measure = "Total cost"
        title = "Total cost of each kind of outcome"
    if max(costs.shape) > MOST_IN_A_GRID:
        costliest = largest_cells(costs, table.index, table.columns)
        return bars("The costliest outcomes: true class → decision", costliest, measure, are_shares=False)
    texts = _confusion_texts(costs, counts, evaluation.is_weighted)
    return grid(title, costs, texts, table.index, table.columns, "Decision")


def _confusion_texts(costs: Floats, counts: Floats, is_weighted: bool) -> list[list[str]]:
    """What each cell of the grid says: its cost, and under that its size. The size has its unit if there is room."""
    n_columns = costs.shape[1]

    def size_in_words(count: float) -> str:
        if is_weighted:
            unit = " of the weight" if n_columns == 2 else ""
            return percent(float(count / counts.sum())) + unit
        unit = " rows" if n_columns < MOST_IN_A_GRID else ""
        return f"{count:,.0f}{unit}"

    texts = []
    for class_costs, class_counts in zip(costs.tolist(), counts.tolist(), strict=True):
        cells = zip(class_costs, class_counts, strict=True)
        texts.append([f"{significant(cost, 4)}\n({size_in_words(count)})" for cost, count in cells])
    return texts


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
    decided = scored(source, X, y, sample_weight).named
    _, (panel,) = figure(title_for("Predicted probability against what happened", decided))
    panel.plot([0, 1], [0, 1], "--", color=GREY, label="perfect")
    for position, colour in class_colours(decided).items():
        predicted, observed = reliability(decided.sample, position)
        panel.plot(predicted, observed, "o-", markersize=4, color=colour, label=str(decided.matrix.classes[position]))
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
    """A plot of how often a class occurred, and was expected to, in each band of rows from the riskiest down.

    `table` is from `Evaluation.bands`, and `colour` is that class's.
    """
    _, (panel,) = figure("Outcomes by band of risk")
    panel.bar(table.index, table.observed_rate, color=colour, alpha=0.3)
    panel.plot(table.index, table.observed_rate, "s", color=colour, label="observed")
    panel.plot(table.index, table.expected_rate, "x", color="black", label="expected")
    panel.plot(table.index, table.cumulative_capture, color=GREY, label="captured so far")
    panel.set(xlabel="Band, from the highest risk", xticks=table.index, ylim=_SHARE_LIMITS)
    panel.yaxis.set_major_formatter(percent_tick)
    return with_legend(panel)


def segments(table: pd.DataFrame, measure: str) -> Figure:
    """A bar for each segment, of the share in the column `measure` of `Evaluation.segments`. Small ones are grey."""
    canvas, (panel,) = figure("Decisions by segment")
    panel.barh(np.arange(len(table)), table[measure], color=np.where(table.small, GREY, BLUE).tolist())
    label_rows(panel, list(map(segment_name, table.index)))
    panel.xaxis.set_major_formatter(percent_tick)
    panel.set_xlabel("Share of the segment")
    return canvas
