"""Plots of what a model is worth under other costs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from costopt.reporting.break_even import by_swing, main_table
from costopt.reporting.decided_rows import scored
from costopt.reporting.plots.curves import class_colours, net_benefits, title_for
from costopt.reporting.plots.drawing import (
    BLUE,
    GREY,
    LINE_HEIGHT,
    add_height,
    amount_tick,
    figure,
    percent_tick,
    with_legend,
)
from costopt.reporting.plots.labels import fitted, pair_labels
from costopt.reporting.sensitivity import WhatIf
from costopt.reporting.trade_off import trade_off as trade_off_table

_MOST_PANELS = 4  # More would not fit on a page.
_TITLE_HEIGHT = 0.6  # Inches.
_PANEL_HEIGHT = 1.7  # Inches.
_AXIS_LABEL_ROOM = 40  # Letters.
# Each whole percent, and each tenth of a percent below the first, since rare outcomes are treated at such risks.
_DECISION_CURVE_THRESHOLDS = np.concatenate([np.arange(10) / 1000, np.arange(1, 100) / 100])


def cost_sensitivity(
    source: Any,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    vary: Mapping[str, Any] | None = None,
    incumbent: Any = None,
    groups: Any = None,
) -> Figure:
    """The table of `costopt.sensitivity`, for the four assumptions or cells that move the saving most.

    The model breaks even where its line crosses the alternative's. The band around it is the saving's 95% interval.

    Parameters
    ----------
    source : fitted CostSearchCV or CostModel, or the table itself
        Without X and y, a search's own out-of-fold rows are shown.
    X, y, sample_weight : optional
        Rows that the model has not seen, their labels and their weights.
    vary, incumbent, groups : optional
        As for `costopt.sensitivity`.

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
    >>> costopt.plots.cost_sensitivity(search).savefig("cost_sensitivity.png")
    """
    if isinstance(source, pd.DataFrame):
        table = source
    else:
        table = main_table(WhatIf.of(source, X, y, sample_weight, groups, incumbent), vary)
    labels = _panel_labels(table)
    height = _TITLE_HEIGHT + _PANEL_HEIGHT * len(labels)
    canvas, panels = figure("If the stated costs are wrong", max(len(labels), 1), height, shares_x=False)
    if not labels:
        return canvas
    stated_values = table.attrs.get("stated", {})
    rival = table.attrs.get("against", "the alternative")
    for panel, (name, label) in zip(panels, labels.items(), strict=True):
        _draw_costs(panel, table[table.assumption == name].sort_values("value"), rival)
        if name in stated_values:
            _mark_stated(panel, stated_values[name])
        panel.set_xlabel(label)
        add_height(canvas, LINE_HEIGHT * label.count("\n"))
    return with_legend(panels[0])


def _panel_labels(table: pd.DataFrame) -> dict[str, str]:
    """The axis label for each of the few assumptions or cells that move the saving most, by name.

    `table` is from `sensitivity`. Assumptions come first, and then cells in the table's order.
    """
    main_names = by_swing(table)[:_MOST_PANELS]
    cells = table.attrs.get("cells", {})
    names = [name for name in main_names if name not in cells]
    names += [name for name in cells if name in main_names]
    labels = dict(zip(names, fitted(names, _AXIS_LABEL_ROOM), strict=True))
    for name, pair in zip(cells, pair_labels(cells.values(), _AXIS_LABEL_ROOM), strict=True):
        if name in labels:
            labels[name] = f"{pair}\n(true → decision), in multiples of the stated"
    return labels


def _draw_costs(panel: Axes, lines: pd.DataFrame, rival: str) -> None:
    """Draw the model's cost and its rival's, with red where the model costs more.

    `lines` are the rows of a `sensitivity` table for one assumption or cell. `rival` is the other way's name.
    """
    values = lines.value
    rival_costs = lines.cost + lines.saving
    panel.plot(values, lines.cost, ".-", color="black", label="the model")
    if lines.cost_if_known.notna().any():
        panel.plot(values, lines.cost_if_known, ":", color="black", label="if it knew the value")
    panel.plot(values, rival_costs, color=GREY, linewidth=2, label=rival)
    lowest_costs = rival_costs - lines.saving_high
    highest_costs = rival_costs - lines.saving_low
    panel.fill_between(values, lowest_costs, highest_costs, color="black", alpha=0.1, linewidth=0)
    panel.fill_between(
        values, rival_costs, lines.cost, where=lines.saving < 0, interpolate=True, color="firebrick", alpha=0.4, lw=0
    )
    panel.set_ylabel("Cost per row")
    panel.locator_params(nbins=5)
    panel.xaxis.set_major_formatter(amount_tick)
    panel.yaxis.set_major_formatter(amount_tick)


def _mark_stated(panel: Axes, value: float) -> None:
    panel.axvline(value, color=GREY, linewidth=0.8, linestyle="--", label="as stated")


def trade_off(source: Any, constraint: Any = None, values: Any = None) -> Figure:
    """The cost at each value of a limit that can be met. The band is the 95% interval of its change from the model's.

    Parameters
    ----------
    source : DataFrame, or fitted CostSearchCV
        The table that `costopt.trade_off` gave, or its first argument.
    constraint, values : optional
        With a search, its other two.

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
    >>> costopt.plots.trade_off(search, costopt.MaxRate(1, 0.3), [0.2, 0.3, 0.4]).savefig("trade_off.png")
    """
    table = source if isinstance(source, pd.DataFrame) else trade_off_table(source, constraint, values)
    levels = table[table.met].sort_values("value")
    model_cost = levels.cost - levels.extra
    lowest_costs = model_cost + levels.extra_low
    highest_costs = model_cost + levels.extra_high
    _, (panel,) = figure("What the limit costs")
    panel.fill_between(levels.value, lowest_costs, highest_costs, color=BLUE, alpha=0.12, linewidth=0)
    panel.plot(levels.value, levels.cost, "o-", color=BLUE, label="cost")
    if "stated" in table.attrs:
        _mark_stated(panel, table.attrs["stated"])
    panel.set(xlabel="The limit's value", ylabel="Cost per row")
    panel.xaxis.set_major_formatter(percent_tick)
    panel.yaxis.set_major_formatter(amount_tick)
    panel.locator_params(nbins=5)
    return with_legend(panel)


def net_benefit(source: Any, X: Any = None, y: Any = None, sample_weight: Any = None) -> Figure:
    """The decision curve (Vickers and Elkin, 2006), beside treating all and treating none.

    At a threshold t, the rows whose risk is t or more are treated. The net benefit is the true positives less
    t / (1 − t) times the false positives, per row. The risk is that of the class whose mistakes cost more, or with more
    classes of each of the five costliest against the rest.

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
    >>> costopt.plots.net_benefit(search).savefig("net_benefit.png")
    """
    decided = scored(source, X, y, sample_weight).named
    _, (panel,) = figure(title_for("Decision curve", decided))
    thresholds = _DECISION_CURVE_THRESHOLDS
    colours = class_colours(decided)
    treat_all_label = "treat all" if len(colours) == 1 else None
    top = 0.0
    for position, colour in colours.items():
        by_model, by_treating_all = net_benefits(decided.sample, position, thresholds)
        panel.plot(thresholds, by_model, color=colour, label=f"model: {decided.model.costs.classes[position]}")
        panel.plot(thresholds, by_treating_all, "--", color=colour, linewidth=1, label=treat_all_label)
        top = max(top, by_treating_all[0])  # No benefit is greater than that of treating all at a threshold of 0.
    if len(colours) > 1:  # One grey entry in the legend stands for the dashed lines of all the classes.
        panel.plot([], [], "--", color=GREY, linewidth=1, label="treat all")
    panel.plot(thresholds, np.zeros(len(thresholds)), color="black", linewidth=1, label="treat none")
    if top == 0:
        top = 1.0
    # The benefit of treating all falls without end as the threshold rises, so only a little below zero is shown.
    panel.set(xlabel="Threshold probability", ylabel="Net benefit", xlim=(0, 1), ylim=(-0.2 * top, 1.1 * top))
    panel.xaxis.set_major_formatter(percent_tick)
    return with_legend(panel)
