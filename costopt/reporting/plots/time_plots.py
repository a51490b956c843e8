"""Costs period by period."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from costopt.decisions.intervals import amount
from costopt.reporting.backtest import OTHERS, mean_costs
from costopt.reporting.plots.drawing import BLUE, GREY, figure, with_legend


def backtest(table: pd.DataFrame) -> Figure:
    """Each period's cost under each way of renewing, from `costopt.backtest`. The legend gives the mean costs.

    The shaded band is the range that was expected for the last way of renewing.

    Parameters
    ----------
    table : DataFrame
        What `costopt.backtest` gave.

    Returns
    -------
    figure : matplotlib.figure.Figure
        A line for each way of renewing.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(600, random_state=0)
    >>> X[:, 0] = range(600)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, time=0, n_trials=1, tracking=False, verbose=0)
    >>> costopt.plots.backtest(costopt.backtest(search, X, y, renew="never")).savefig("backtest.png")
    """
    if not isinstance(table, pd.DataFrame) or not {"period", "renew", "rows", "cost"} <= set(table):
        raise TypeError(f"This needs the table that costopt.backtest gives, not {table!r:.80}.")
    _, (panel,) = figure("Cost by period")
    means = mean_costs(table)
    for renew, lines in table.groupby("renew", sort=False):
        when = _along_time(panel, lines.period)
        (line,) = panel.plot(when, lines.cost, "o-", markersize=4, label=f"{renew}: {amount(means[renew])}")
    panel.fill_between(when, lines.estimate_low, lines.estimate_high, color=line.get_color(), alpha=0.12, linewidth=0)
    for (column, name), style in zip(OTHERS.items(), (":", "--"), strict=True):
        if column in table:
            panel.plot(when, lines[column], style, color=GREY, label=f"{name}: {amount(means[column])}")
    return with_legend(panel)


def periods(table: pd.DataFrame) -> Figure:
    """A study's held-out periods, each with its 95% interval."""
    canvas, (panel,) = figure("Cost by period")
    when = _along_time(panel, table["first"])
    panel.fill_between(when, table.low, table.high, color=BLUE, alpha=0.12, linewidth=0)
    panel.plot(when, table.cost, "o-", color=BLUE)
    return canvas


def _along_time(panel: Axes, moments: pd.Series) -> pd.Series:
    """Label the axes, and give the moments as Matplotlib can place them."""
    panel.set(xlabel="Start of the period", ylabel="Cost per row")
    if moments.dtype.kind == "m":
        panel.set_xlabel("Start of the period, in days")
        return moments / pd.Timedelta(days=1)
    if moments.dtype.kind == "M":
        panel.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        return moments.dt.tz_localize(None)
    return moments
