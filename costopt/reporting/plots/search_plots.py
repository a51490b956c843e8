"""Plots of a study's trials and periods, and of a backtest."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import optuna
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from optuna.importance import get_param_importances
from optuna.trial import FrozenTrial, TrialState, create_trial

from costopt._base.wording import significant
from costopt.decisions.costs.matrix import stated_order
from costopt.decisions.intervals import Estimate, amount
from costopt.reporting.decided_rows import result_in
from costopt.reporting.plots.drawing import BLUE, GREY, MOST_IN_A_GRID, ORANGE, bars, figure, grid, pairs, with_legend
from costopt.reporting.savings import OTHERS, mean_costs
from costopt.search.objective import objective_of
from costopt.search.result import trial_table
from costopt.search.storage import records
from costopt.search.storage.store import study_in_memory
from costopt.search.trials.space import within

_FEWEST_TRIALS_FOR_IMPORTANCE = 10  # With fewer there is about one trial for each parameter.


def _trials_in(search: Any) -> list[FrozenTrial]:
    if not isinstance(search, optuna.Study):
        return result_in(search).trials
    if not records.ranked(trials := records.finished(search)):
        raise ValueError(f"The study {search.study_name!r} has no complete trial of a CostObjective yet.")
    return trials


def history(search: Any) -> Figure:
    """Every trial's cost. A pruned trial's is from its first look or first folds only, and may mislead.

    Parameters
    ----------
    search : fitted CostSearchCV, or Optuna study of a CostObjective
        The study to show.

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
    >>> costopt.plots.history(search).savefig("history.png")
    """
    table = pd.DataFrame(trial_table(_trials_in(search)))
    chosen = table[table["rank"] == 1]
    _, (panel,) = figure("The search")
    for folds, mark, label in ((table.folds == 0, ".", "first look"), (table.folds > 0, "x", "first folds")):
        if table.partial_cost[folds].notna().any():
            panel.plot(table.number[folds], table.partial_cost[folds], mark, color=GREY, label=f"pruned ({label} only)")
    panel.plot(table.number, table.cv_cost, "o", color=BLUE, label="complete")
    panel.plot(chosen.number, chosen.cv_cost, "*", color=ORANGE, markersize=15, label="chosen")
    if table.partial_cost.notna().any():
        first_fold = chosen.split0_cost.item()
        panel.axhline(first_fold, linestyle=":", color=ORANGE, label="chosen, on the first fold")
    if (failed := table.number[table.state == "failed"]).size:
        at_top = np.full(len(failed), 0.98)
        panel.plot(failed, at_top, "v", color="firebrick", label="failed", transform=panel.get_xaxis_transform())
    panel.set(xlabel="Trial", ylabel="Cost per row")
    return with_legend(panel)


def parameter_importance(search: Any) -> Figure:
    """Optuna's importances, for the first look or fold: the one score that pruned trials have too.

    Parameters
    ----------
    search : fitted CostSearchCV, or Optuna study of a CostObjective
        The study to show.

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
    >>> costopt.plots.parameter_importance(search).savefig("parameter_importance.png")
    """
    trials = [one for one in _trials_in(search) if one.intermediate_values and one.state != TrialState.FAIL]
    searched = {name: one for trial in trials[-1:] for name, one in trial.distributions.items() if not one.single()}
    comparable = [
        create_trial(
            params={name: trial.params[name] for name in searched},
            distributions=searched,
            value=min(trial.intermediate_values.items())[1],
        )
        for trial in trials
        if all(
            trial.distributions.get(name) == one and within(trial.params[name], one) for name, one in searched.items()
        )
    ]
    importances: dict[str, float] = {}
    if searched and len(comparable) >= _FEWEST_TRIALS_FOR_IMPORTANCE:
        study = study_in_memory("first fold")
        study.add_trials(comparable)
        with warnings.catch_warnings(action="ignore"):
            importances = get_param_importances(study)
    measure = "Share of the differences between trials" if importances else "Too few trials to tell"
    return bars("Which parameters mattered", pd.Series(importances, dtype=float), measure)


def relabelling(search: Any) -> Figure:
    """The share of each class's training rows that MetaCost gave each label.

    Parameters
    ----------
    search : fitted CostSearchCV, or Optuna study of a CostObjective
        The study to show.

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
    >>> search = costopt.CostSearchCV(costs, strategy="metacost", n_trials=1, tracking=False, verbose=0).fit(X, y)
    >>> costopt.plots.relabelling(search).savefig("relabelling.png")
    """
    result = objective.result(search) if (objective := objective_of(search)) else result_in(search)
    if result.relabelled is None:
        raise ValueError("The chosen trial did not use MetaCost, so nothing was relabelled.")
    shares = result.relabelled / np.maximum(result.relabelled.sum(axis=1, keepdims=True), 1e-300)
    order = stated_order(result.model.costs)[0]
    classes, shares = [result.model.costs.classes[at] for at in order], shares[np.ix_(order, order)]
    if len(classes) > MOST_IN_A_GRID:
        moves = pairs(shares * (1 - np.eye(len(classes))), classes, classes)
        return bars("What MetaCost relabelled most", moves, "Share of the true class's rows")
    cells = [[f"{share:.0%}" for share in row] for row in shares]
    return grid("What MetaCost relabelled", -shares, cells, classes, classes, "Label that the last model learnt")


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


def periods(
    starts: pd.Series, costs: pd.DataFrame, others: Mapping[str, pd.Series], forecast: Estimate | None = None
) -> Figure:
    """`costs` has each period's cost and the ends of its 95% interval, and `others` further costs by name."""
    _, (panel,) = figure("Cost by period")
    when, (cost, low, high) = _along_time(panel, starts), costs.to_numpy().T
    if np.isfinite(cost).any():
        panel.fill_between(when, low, high, color=BLUE, alpha=0.12, linewidth=0)
        panel.plot(when, cost, "o-", color=BLUE, label="the model")
    for (name, own), style in zip(others.items(), ("s-", ".:", "--"), strict=False):
        if own.notna().any():
            panel.plot(when, own, style, color=GREY, markersize=3, label=name)
    if forecast is not None:
        following = when.iloc[-1] + (when.iloc[-1] - when.iloc[-2])
        panel.vlines(following, forecast.low, forecast.high, color=ORANGE)
        panel.plot([following], [forecast.value], "D", color=ORANGE, label="forecast")
    return with_legend(panel)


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
    panel.set_xticks(
        ticks := moments.drop_duplicates().iloc[:: moments.nunique() // 6 + 1],
        [significant(one, 6, "") for one in ticks],
    )
    return moments
