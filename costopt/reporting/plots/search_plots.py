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
from optuna.distributions import BaseDistribution
from optuna.importance import get_param_importances
from optuna.trial import FrozenTrial, TrialState, create_trial

from costopt._base.wording import significant
from costopt.decisions.costs.matrix import stated_order
from costopt.decisions.intervals import Estimate, amount
from costopt.reporting.decided_rows import result_in
from costopt.reporting.plots.drawing import (
    BLUE,
    GREY,
    MOST_IN_A_GRID,
    ORANGE,
    bars,
    figure,
    grid,
    largest_cells,
    with_legend,
)
from costopt.reporting.savings import OTHERS, mean_costs
from costopt.search.objective import objective_of
from costopt.search.result import trial_table
from costopt.search.storage import records
from costopt.search.storage.store import study_in_memory
from costopt.search.trials.ranges import within

_FEWEST_TRIALS_FOR_IMPORTANCE = 10  # With fewer there is about one trial for each parameter.
_MOST_TICKS = 6  # More numbers would run into each other along the axis.


def _trials_in(search: Any) -> list[FrozenTrial]:
    """The finished trials of a fitted search, or of an Optuna study."""
    if not isinstance(search, optuna.Study):
        return result_in(search).trials
    trials = records.finished(search)
    if not records.ranked(trials):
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
    _draw_pruned(panel, table[table.folds == 0], ".", "pruned (first look only)")
    _draw_pruned(panel, table[table.folds > 0], "x", "pruned (first folds only)")
    panel.plot(table.number, table.cv_cost, "o", color=BLUE, label="complete")
    panel.plot(chosen.number, chosen.cv_cost, "*", color=ORANGE, markersize=15, label="chosen")
    if table.partial_cost.notna().any():
        panel.axhline(chosen.split0_cost.item(), linestyle=":", color=ORANGE, label="chosen, on the first fold")
    failed_numbers = table.number[table.state == "failed"]
    if not failed_numbers.empty:  # They have no cost, so they are drawn along the top of the panel.
        heights = np.full(len(failed_numbers), 0.98)
        in_panel_heights = panel.get_xaxis_transform()
        panel.plot(failed_numbers, heights, "v", color="firebrick", label="failed", transform=in_panel_heights)
    panel.set(xlabel="Trial", ylabel="Cost per row")
    return with_legend(panel)


def _draw_pruned(panel: Axes, trials: pd.DataFrame, marker: str, label: str) -> None:
    """Draw those of these trials that were pruned, each at the cost that it had by then."""
    if trials.partial_cost.notna().any():
        panel.plot(trials.number, trials.partial_cost, marker, color=GREY, label=label)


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
    trials = _comparable_trials(_trials_in(search))
    importances: dict[str, float] = {}
    if len(trials) >= _FEWEST_TRIALS_FOR_IMPORTANCE:
        study = study_in_memory("first fold")
        study.add_trials(trials)
        with warnings.catch_warnings(action="ignore"):
            importances = get_param_importances(study)
    measure = "Share of the differences between trials" if importances else "Too few trials to tell"
    return bars("Which parameters mattered", pd.Series(importances, dtype=float), measure)


def _comparable_trials(trials: list[FrozenTrial]) -> list[FrozenTrial]:
    """Copies of the trials that searched the same ranges as the last one, for Optuna to find importances from.

    Each copy counts as complete, and its value is the trial's first score, since pruned trials have that too.
    Parameters that had only one possible value are left out.
    """
    scored_trials = [trial for trial in trials if trial.intermediate_values and trial.state != TrialState.FAIL]
    if not scored_trials:
        return []
    space = {name: options for name, options in scored_trials[-1].distributions.items() if not options.single()}
    if not space:
        return []
    copies = []
    for trial in scored_trials:
        if _is_drawn_from(trial, space):
            first_step = min(trial.intermediate_values)
            params = {name: trial.params[name] for name in space}
            copies.append(create_trial(params=params, distributions=space, value=trial.intermediate_values[first_step]))
    return copies


def _is_drawn_from(trial: FrozenTrial, space: Mapping[str, BaseDistribution]) -> bool:
    """Whether the trial has each of these distributions, and a value within it."""
    return all(
        trial.distributions.get(name) == distribution and within(trial.params[name], distribution)
        for name, distribution in space.items()
    )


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
    objective = objective_of(search)
    result = objective.result(search) if objective else result_in(search)
    if result.relabelled is None:
        raise ValueError("The chosen trial did not use MetaCost, so nothing was relabelled.")
    class_order, _ = stated_order(result.model.costs)
    classes = [result.model.costs.classes[position] for position in class_order]
    class_sizes = result.relabelled.sum(axis=1, keepdims=True)
    unordered_shares = result.relabelled / np.maximum(class_sizes, 1e-300)  # A class of no rows gets zeros.
    shares = unordered_shares[np.ix_(class_order, class_order)]
    if len(classes) > MOST_IN_A_GRID:
        shares_moved = shares * (1 - np.eye(len(classes)))
        largest_moves = largest_cells(shares_moved, classes, classes)
        return bars("What MetaCost relabelled most", largest_moves, "Share of the true class's rows")
    texts = [[f"{share:.0%}" for share in row] for row in shares]
    # The shares are negated to be drawn in blue, since red stands for a cost.
    return grid("What MetaCost relabelled", -shares, texts, classes, classes, "Label that the last model learnt")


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
    for renewal, lines in table.groupby("renew", sort=False):
        starts = _along_time(panel, lines.period)
        (curve,) = panel.plot(starts, lines.cost, "o-", markersize=4, label=f"{renewal}: {amount(means[renewal])}")
    # The rest is drawn from the lines of the last way of renewing, which the loop ends on.
    colour = curve.get_color()
    panel.fill_between(starts, lines.estimate_low, lines.estimate_high, color=colour, alpha=0.12, linewidth=0)
    for (column, name), style in zip(OTHERS.items(), (":", "--"), strict=True):
        if column in table:
            panel.plot(starts, lines[column], style, color=GREY, label=f"{name}: {amount(means[column])}")
    return with_legend(panel)


def periods(
    starts: pd.Series, costs: pd.DataFrame, others: Mapping[str, pd.Series], forecast: Estimate | None = None
) -> Figure:
    """A plot of the model's cost in each period, and of any `forecast` for the next.

    `starts` has each period's first moment. `costs` has three columns: each period's cost, and the low and high ends of
    its 95% interval. `others` has the periods' costs under up to three other ways of deciding, by name.
    """
    _, (panel,) = figure("Cost by period")
    moments = _along_time(panel, starts)
    cost, low, high = costs.to_numpy().T
    if np.isfinite(cost).any():
        panel.fill_between(moments, low, high, color=BLUE, alpha=0.12, linewidth=0)
        panel.plot(moments, cost, "o-", color=BLUE, label="the model")
    for (name, other_costs), style in zip(others.items(), ("s-", ".:", "--"), strict=False):
        if other_costs.notna().any():
            panel.plot(moments, other_costs, style, color=GREY, markersize=3, label=name)
    if forecast is not None:
        last_length = moments.iloc[-1] - moments.iloc[-2]
        next_start = moments.iloc[-1] + last_length
        panel.vlines(next_start, forecast.low, forecast.high, color=ORANGE)
        panel.plot([next_start], [forecast.value], "D", color=ORANGE, label="forecast")
    return with_legend(panel)


def _along_time(panel: Axes, moments: pd.Series) -> pd.Series:
    """Label the axes, and give the moments as Matplotlib can place them. They are durations, dates or numbers."""
    panel.set(xlabel="Start of the period", ylabel="Cost per row")
    if moments.dtype.kind == "m":
        panel.set_xlabel("Start of the period, in days")
        return moments / pd.Timedelta(days=1)
    if moments.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=7)
        panel.xaxis.set_major_locator(locator)
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        return moments.dt.tz_localize(None)
    stride = moments.nunique() // _MOST_TICKS + 1
    ticks = moments.drop_duplicates().iloc[::stride]
    panel.set_xticks(ticks, [significant(tick, 6, "") for tick in ticks])
    return moments
