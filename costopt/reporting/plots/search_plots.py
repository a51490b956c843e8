"""Plots of the trials of a fitted search, or of a user's own study."""

import warnings
from typing import Any

import numpy as np
import optuna
import pandas as pd
from matplotlib.figure import Figure
from optuna.importance import get_param_importances
from optuna.trial import FrozenTrial, TrialState, create_trial

from costopt.decisions.costs.matrix import stated_order
from costopt.reporting.plots.drawing import BLUE, GREY, MOST_IN_A_GRID, ORANGE, bars, figure, grid, pairs, with_legend
from costopt.reporting.scored import result_in
from costopt.search.link import objective_of
from costopt.search.result import trial_table
from costopt.search.storage import records
from costopt.search.storage.store import Store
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
        study = Store.open(optuna.storages.InMemoryStorage()).study("first fold")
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
