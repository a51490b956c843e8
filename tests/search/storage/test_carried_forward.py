"""Studies that earlier releases stored."""

import shutil
import warnings
from pathlib import Path

import optuna
import pandas as pd
import pytest
from optuna.pruners import NopPruner
from optuna.trial import TrialState, create_trial
from support import COSTS, REPOSITORY, assert_mirrored, mlflow_client, quick, run

from costopt import CostMatrix, CostObjective, FoldPruner
from costopt.search.storage.records import FORMAT_VERSION, OUTCOME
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
    """The settings of the study's complete trials, from the best down."""
    outcomes = [trial.user_attrs[OUTCOME] for trial in study.trials if OUTCOME in trial.user_attrs]
    return [outcome["settings"] for outcome in sorted(outcomes, key=lambda outcome: outcome["score"])]


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_it_stays_whole_and_its_successor_tries_its_best_first(version):
    old, X, y = stored(version)
    before = (old.trials, old.user_attrs)
    best = best_first(old)[:3]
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
    before = [(trial.params, trial.value) for trial in old.trials]
    search = quick(study_name="s", n_trials=len(before) + 1).fit(X, y)
    assert search.study_.study_name == "s"
    assert [(trial.params, trial.value) for trial in search.study_.trials[:-1]] == before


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
def test_a_users_own_study_gives_its_model_unchanged(version):
    study, objective = own_study(version)
    before = (study.trials, study.user_attrs)
    assert objective.best_model(study).params_["eta"] in [settings["eta"] for settings in best_first(study)[:3]]
    assert (study.trials, study.user_attrs) == before


@pytest.mark.parametrize("version", [1, 3])
def test_a_users_own_study_can_go_on(version):
    study, objective = own_study(version)
    old_trials = study.trials
    old_spec = study.user_attrs["costopt:spec"]
    study.optimize(objective, 2)
    assert study.trials[:6] == old_trials
    assert study.user_attrs["costopt:spec"] == old_spec
    assert objective.estimated_cost(study).low < study.best_value + 0.2


def own_study(version, **options):
    """An old study as its user would load it, and an objective for it."""
    _, X, y = stored(version)
    study = optuna.load_study(study_name="s", storage=Store.open(JOURNAL).storage, **options)
    return study, CostObjective(X, y, COSTS, n_jobs=1)


def add_complete_trial(study, template, cost):
    """Add a copy of a complete trial that claims this cost."""
    outcome = template.user_attrs[OUTCOME] | {"cv_cost": cost, "score": cost}
    attributes = template.user_attrs | {OUTCOME: outcome}
    study.add_trial(
        create_trial(value=cost, params=template.params, distributions=template.distributions, user_attrs=attributes)
    )


def test_an_old_trial_does_not_win_by_its_stored_cost():
    study, objective = own_study(4, pruner=NopPruner())
    study.enqueue_trial({"max_depth": 2})
    study.optimize(objective, 1)
    add_complete_trial(study, study.trials[6], cost=0.01)
    add_complete_trial(study, study.trials[1], cost=0.0)
    assert objective.best_trial(study).number == 7
    assert objective.result(study).cv_cost == 0.01


def test_an_old_trial_does_not_lose_by_its_stored_cost():
    """The old trials cost 0.392 and 0.383 on the present folds, and the new one claims 0.55."""
    old_study, objective = own_study(4)
    new_study = optuna.create_study()
    new_study.optimize(objective, 1)
    study = optuna.create_study()
    add_complete_trial(study, old_study.trials[0], cost=8.0)
    add_complete_trial(study, old_study.trials[1], cost=9.0)
    add_complete_trial(study, new_study.trials[0], cost=0.55)
    assert objective.best_trial(study).number == 1
    assert objective.best_model(study).params_["max_depth"] == old_study.trials[1].params["max_depth"]


def test_a_new_trial_is_pruned_only_against_new_ones():
    study = optuna.create_study(pruner=FoldPruner(keep=[0.5], n_startup_trials=1))

    def add(score, outcome=None):
        if outcome is None:
            study.add_trial(create_trial(state=TrialState.PRUNED, intermediate_values={1: score}))
        else:
            study.add_trial(create_trial(value=score, intermediate_values={1: score}, user_attrs={OUTCOME: outcome}))

    def is_pruned(score):
        trial = study.ask()
        trial.report(score, 1)
        verdict = trial.should_prune()
        study.tell(trial, state=TrialState.FAIL)
        return verdict

    add(1, {"format_version": 4})
    add(2)
    assert not is_pruned(9)
    add(6, {"format_version": FORMAT_VERSION})
    assert not is_pruned(5)
    assert is_pruned(7)
