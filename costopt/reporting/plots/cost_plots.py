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
    amount_tick,
    figure,
    fitted,
    pair_labels,
    percent_tick,
    with_legend,
)
from costopt.reporting.sensitivity import WhatIf
from costopt.reporting.trade_off import trade_off as trade_off_table

_MOST_PANELS = 4  # More would not fit on a page.
_PANEL_HEIGHT = 1.7  # Inches.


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
    table = source
    if not isinstance(source, pd.DataFrame):
        table = main_table(WhatIf.of(source, X, y, sample_weight, groups, incumbent), vary)
    names, cells = by_swing(table)[:_MOST_PANELS], table.attrs.get("cells", {})
    names = [name for name in names if name not in cells] + [name for name in cells if name in names]
    labels = dict(zip(names, fitted(names, 40), strict=True))
    for name, pair in zip(cells, pair_labels(cells.values(), 40), strict=True):
        labels[name] = f"{pair}\n(true → decision), in multiples of the stated"
    canvas, panels = figure("If the stated costs are wrong", len(names) or 1, 0.6 + _PANEL_HEIGHT * len(names), False)
    for panel, name in zip(panels, names, strict=False):
        _draw_costs(panel, table[table.assumption == name].sort_values("value"), table.attrs)
        if name in table.attrs.get("stated", ()):
            panel.axvline(table.attrs["stated"][name], color=GREY, linewidth=0.8, linestyle="--", label="as stated")
        panel.set_xlabel(labels[name])
        canvas.set_figheight(canvas.get_figheight() + 0.18 * labels[name].count("\n"))
    return with_legend(panels[0]) if names else canvas


def _draw_costs(panel: Axes, lines: pd.DataFrame, notes: Mapping[Any, Any]) -> None:
    values, other = lines.value, lines.cost + lines.saving
    panel.plot(values, lines.cost, ".-", color="black", label="the model")
    if lines.cost_if_known.notna().any():
        panel.plot(values, lines.cost_if_known, ":", color="black", label="if it knew the value")
    panel.plot(values, other, color=GREY, linewidth=2, label=notes.get("against", "the alternative"))
    panel.fill_between(values, other - lines.saving_high, other - lines.saving_low, color="black", alpha=0.1, lw=0)
    panel.fill_between(values, other, lines.cost, lines.saving < 0, True, color="firebrick", alpha=0.4, lw=0)
    panel.set_ylabel("Cost per row")
    panel.locator_params(nbins=5)
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter(amount_tick)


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
    (_, (panel,)), met = figure("What the limit costs"), table[table.met].sort_values("value")
    own = met.cost - met.extra
    panel.fill_between(met.value, own + met.extra_low, own + met.extra_high, color=BLUE, alpha=0.12, linewidth=0)
    panel.plot(met.value, met.cost, "o-", color=BLUE, label="cost")
    if "stated" in table.attrs:
        panel.axvline(table.attrs["stated"], color=GREY, linewidth=0.8, linestyle="--", label="as stated")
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
    rows = scored(source, X, y, sample_weight).named
    _, (panel,) = figure(title_for("Decision curve", rows))
    colours, top = class_colours(rows), 0.0
    # Rare outcomes are treated at risks well below 1%.
    thresholds = np.concatenate([np.arange(10) / 1000, np.arange(1, 100) / 100])
    for position, colour in colours.items():
        by_model, by_all = net_benefits(rows.sample, position, thresholds)
        panel.plot(thresholds, by_model, color=colour, label=f"model: {rows.model.costs.classes[position]}")
        panel.plot(
            thresholds, by_all, "--", color=colour, linewidth=1, label="treat all" if len(colours) == 1 else None
        )
        top = max(top, by_all[0])
    if len(colours) > 1:
        panel.plot([], [], "--", color=GREY, linewidth=1, label="treat all")
    panel.plot(thresholds, 0 * thresholds, color="black", linewidth=1, label="treat none")
    top = top or 1.0
    panel.set(xlabel="Threshold probability", ylabel="Net benefit", xlim=(0, 1), ylim=(-0.2 * top, 1.1 * top))
    panel.xaxis.set_major_formatter(percent_tick)
    return with_legend(panel)
