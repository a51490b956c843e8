"""Studies that earlier releases stored."""

import shutil
import warnings
from pathlib import Path

import optuna
import pandas as pd
import pytest
from support import COSTS, REPOSITORY, assert_mirrored, mlflow_client, quick, run

from costopt import CostMatrix, CostObjective
from costopt.search.storage.store import Store

JOURNAL = Path("mlruns/studies/s/journal.log")
pytestmark = pytest.mark.usefixtures("no_pictures")


def stored(version):
    """The study, and the rows that it ran on."""
    fixtures = REPOSITORY / "tests" / "fixtures" / f"format-{version}"
    JOURNAL.parent.mkdir(parents=True)
    shutil.copy(fixtures / "journal.log", JOURNAL)
    X = pd.read_csv(fixtures / "study.csv")
    return Store.open(JOURNAL).study("s"), X, X.pop("outcome")


def best_first(study):
    outcomes = [one.user_attrs["costopt:outcome"] for one in study.trials if "costopt:outcome" in one.user_attrs]
    return [one["settings"] for one in sorted(outcomes, key=lambda one: one["score"])]


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_it_stays_whole_and_its_successor_tries_its_best_first(version):
    old, X, y = stored(version)
    before, best = (old.trials, old.user_attrs), best_first(old)[:3]
    with pytest.warns(UserWarning, match="'s' is from an earlier costopt.*goes on as 's#2'"):
        search = quick(study_name="s", n_trials=6, random_state=None, tracking=True).fit(X, y)
    assert search.study_.study_name == "s#2" and len(search.study_.trials) == len(best)
    for trial, settings in zip(search.study_.trials, best, strict=True):
        assert (trial.params["eta"], trial.params["max_depth"]) == (settings["eta"], settings["max_depth"])
    assert_mirrored(search.study_, mlflow_client())

    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*earlier costopt")  # It says so only once.
        longer = quick(study_name="s", n_trials=11, random_state=None).fit(X, y)
    assert longer.study_.study_name == "s#2" and len(longer.study_.trials) == 11 - 6
    again = Store.open(JOURNAL).study("s")
    assert (again.trials, again.user_attrs) == before


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_other_labels_or_costs_are_refused_before_anything_is_stored(version):
    _, X, y = stored(version)
    with pytest.raises(ValueError, match="changed: y"):
        quick(study_name="s").fit(X, y.to_numpy()[::-1])
    with pytest.raises(ValueError, match="changed: costs"):
        quick(CostMatrix.binary("bad", fn=6, fp=1), study_name="s").fit(X, y)
    assert Store.open(JOURNAL).generations("s") == ["s"]


def test_a_study_of_this_format_goes_on_under_its_own_name():
    old, X, y = stored(5)
    before = [(one.params, one.value) for one in old.trials]
    search = quick(study_name="s", n_trials=len(before) + 1).fit(X, y)
    assert search.study_.study_name == "s" and [(one.params, one.value) for one in search.study_.trials[:-1]] == before


def test_a_study_that_is_started_afresh_carries_nothing_even_when_resumed():
    _, X, y = stored(3)
    quick(study_name="s", if_exists="new", n_trials=1).fit(X, y)
    assert len(quick(study_name="s", n_trials=7).fit(X, y).study_.trials) == 7


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_sync_still_fills_mlflow_in(version):
    stored(version)
    assert run("sync", "s").exit_code == 0
    assert_mirrored(Store.open(JOURNAL).study("s"), mlflow_client())


@pytest.mark.parametrize("version", [1, 3])
def test_a_users_own_study_gives_its_model_unchanged_and_can_go_on(version):
    old, X, y = stored(version)
    study, objective = (
        optuna.load_study(study_name="s", storage=Store.open(JOURNAL).storage),
        CostObjective(X, y, COSTS),
    )
    assert objective.best_model(study).params_["eta"] in [one["eta"] for one in best_first(old)[:3]]
    assert (study.trials, study.user_attrs) == (before := (old.trials, old.user_attrs))
    study.optimize(objective, 2)
    assert study.trials[:6] == before[0] and study.user_attrs["costopt:spec"] == before[1]["costopt:spec"]
    assert objective.estimated_cost(study).low < study.best_value + 0.2
