"""costopt with Optuna's own samplers and pruners, in its search and in a user's study."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec

import numpy as np
import optuna
import pytest
from optuna import pruners, samplers
from optuna.distributions import FloatDistribution
from sklearn.base import clone
from support import COSTS, REVIEW_COSTS, loans, quick, states

import costopt
from costopt import CostObjective, MaxRate

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning", "error:Trial")
X, y = loans(200)
SAMPLERS = {
    "BruteForceSampler": {},
    "CmaEsSampler": {"popsize": 2},
    "GPSampler": {"n_startup_trials": 2},
    "GridSampler": {"search_space": {"learning_rate": [0.05, 0.3], "max_leaves": [2, 4, 8]}},
    "NSGAIISampler": {"population_size": 2},
    "NSGAIIISampler": {"population_size": 2},
    "PartialFixedSampler": {"fixed_params": {"eta": 0.3}, "base_sampler": samplers.NSGAIISampler(population_size=2)},
    "QMCSampler": {},
    "RandomSampler": {},
    "TPESampler": {"n_startup_trials": 2},
}
PRUNERS = {
    "HyperbandPruner": {"min_resource": 1, "max_resource": 5},
    "MedianPruner": {"n_startup_trials": 1},
    "NopPruner": {},
    "PatientPruner": {"wrapped_pruner": None, "patience": 0},
    "PercentilePruner": {"percentile": 10, "n_startup_trials": 1},
    "SuccessiveHalvingPruner": {},
    "ThresholdPruner": {"upper": 0.3},
    "WilcoxonPruner": {"p_threshold": 0.3},
}


def test_these_are_all_that_optuna_ships():
    for module, tried in ((samplers, SAMPLERS), (pruners, PRUNERS)):
        assert {name for name in module.__all__ if name[0].isupper() and not name.startswith("Base")} == set(tried)


@pytest.mark.parametrize("name", SAMPLERS)
def test_every_sampler(name):
    make = partial(getattr(samplers, name), **SAMPLERS[name])
    options = {"cv": 2, "constraints": [MaxRate("bad", 0.5)]}
    search = clone(quick(sampler=make(), n_trials=6, n_jobs=2, pruner=None, **options))
    needed = {"GPSampler": "torch", "CmaEsSampler": "cmaes"}.get(name)
    if needed and not find_spec(needed):
        with pytest.raises(ImportError, match=f"pip install {needed}"):
            search.fit(X, y)
        return
    objective = CostObjective(X, y, COSTS, **options)
    study = optuna.create_study(sampler=make(), pruner=pruners.NopPruner())
    study.optimize(objective, n_trials=6)
    for done, model in ((search.fit(X, y).study_, search), (study, objective.best_model(study))):
        assert [trial.state.name for trial in done.trials] == ["COMPLETE"] * 6
        assert len({str(trial.user_attrs["costopt:outcome"]["settings"]) for trial in done.trials}) > 1
        assert costopt.evaluate(model, X, y).savings > 0


@pytest.mark.parametrize("name", PRUNERS)
def test_every_pruner(name):
    make = partial(getattr(pruners, name), **PRUNERS[name])
    study = optuna.create_study(sampler=samplers.RandomSampler(0), pruner=make(), study_name="own")
    study.optimize(CostObjective(X, y, COSTS), n_trials=10)
    search = quick(pruner=make(), n_trials=10, cv=5).fit(X, y)
    other_states = set() if name == "NopPruner" else {"PRUNED"}
    for done in (study, search.study_):
        assert {trial.state.name for trial in done.trials} - {"COMPLETE"} == other_states


def test_a_grid_is_tried_once_by_its_aliases_with_the_rest_held_still():
    grid = samplers.GridSampler({"learning_rate": [0.05, 0.3], "num_boost_round": [3, 4]})
    search = quick(sampler=grid, n_trials=20, n_jobs=2, pruner=None).fit(X, y)
    tried = [trial.user_attrs["costopt:outcome"]["settings"] for trial in search.study_.trials]
    pairs = [(settings.pop("eta"), settings.pop("n_estimators")) for settings in tried]
    assert sorted(pairs) == [(0.05, 3), (0.05, 4), (0.3, 3), (0.3, 4)]
    assert all(settings == tried[0] for settings in tried)


def test_a_misspelt_name_in_a_grid_is_warned_of():
    with pytest.warns(UserWarning, match="Did you mean 'max_depth'"):
        quick(sampler=samplers.GridSampler({"max_dept": [2]})).fit(X, y)


def test_brute_force_ends_when_it_has_tried_everything():
    space = {"max_depth": 2, "eta": FloatDistribution(0.25, 0.75, step=0.25)}
    search = quick(sampler=samplers.BruteForceSampler(), search_space=space, n_trials=9).fit(X, y)
    assert sorted(search.cv_results_["param_eta"]) == [0.25, 0.5, 0.75]


def test_brute_force_refuses_a_range_without_a_step():
    sampler = samplers.BruteForceSampler()
    with pytest.raises(ValueError, match="Give its distribution a step"):
        quick(sampler=sampler, search_space={"eta": FloatDistribution(0.1, 0.3)}).fit(X, y)


def test_the_objective_runs_in_another_process():
    objective = CostObjective(X, y, COSTS, cv=((train, ~train) for train in (X.index < 150, X.index > 50)))
    study = optuna.create_study(storage="sqlite:///own.db")
    study.optimize(objective, n_trials=1)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(study.optimize, objective, 2).result()
    copy = pickle.loads(pickle.dumps(objective))
    assert len(study.trials) == 3
    assert copy.estimated_cost(study) == objective.estimated_cost(study)


def test_objectives_with_different_strategies_do_not_share_a_study():
    study = optuna.create_study()
    study.optimize(CostObjective(X, y, COSTS), n_trials=1)
    study.optimize(CostObjective(X, y, COSTS, search_space={"max_depth": 2, "strategy": "threshold"}), n_trials=1)
    for options in ({"strategy": "metacost"}, {"search_space": {"strategy": "metacost"}}):
        with pytest.raises(ValueError, match="changed: strategy"):
            study.optimize(CostObjective(X, y, COSTS, **options), n_trials=1)


def test_a_trial_records_the_recall_precision_and_rates_of_its_decisions():
    search = quick(REVIEW_COSTS, n_trials=1, cv=[(X.index < 120, X.index >= 120)], refit="average").fit(X, y)
    evaluation = search.evaluate(X[120:], y[120:])
    recorded = search.study_.trials[0].user_attrs
    for name in ("recall", "precision", "rate"):
        shares = {label: value for label, value in recorded[name].items() if value is not None}
        assert shares == pytest.approx(getattr(evaluation, name).dropna().to_dict())
    assert search.cv_results_["rate_review"][0] == evaluation.rate["review"]
    assert search.best_score_ == -search.best_cost_


def test_cost_and_recall_as_two_objectives_tracked(no_pictures):
    objective = CostObjective(X, y, costopt.CostMatrix.binary("bad", fn=1.5, fp=1), thresholds="sample", cv=2)
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=samplers.RandomSampler(0))

    def both(trial):
        cost = objective(trial)
        return trial.user_attrs["recall"]["bad"], cost

    with costopt.MLflowTracker() as tracker:
        study.optimize(both, n_trials=6, callbacks=[tracker])
    assert tracker.model_uri
    assert len(study.best_trials) > 1
    for trial in study.best_trials:
        assert objective.best_model(study, trial).thresholds_["bad"] == pytest.approx(trial.params["threshold_bad"])


@pytest.fixture(scope="module")
def old():
    search = quick(search_space={"max_leaves": 5, "max_bin": 32}, n_trials=9, refit="single", random_state=4)
    return search.fit(*loans(200, seed=1))


@pytest.mark.parametrize("sampler", [None, samplers.RandomSampler(1)])
def test_start_from_runs_old_settings_first_and_searches_on(sampler, old):
    old.best_estimator_.save("old")
    starts = [old, costopt.load("old"), {"learning_rate": 0.11}]
    for n_trials in (3, 5):
        new = clone(quick(start_from=starts, sampler=sampler, study_name="s", pruner=None, n_trials=n_trials)).fit(X, y)
    first, second, *rest = (trial.user_attrs["costopt:outcome"]["settings"] for trial in new.study_.trials)
    assert first == {name: value for name, value in old.best_params_.items() if name != "threshold_bad"}
    assert second["eta"] == 0.11
    assert len({str(settings) for settings in [first, second, *rest]}) == len(states(new)) == 5


def test_this_studys_own_options_win_over_start_from():
    start = {"max_depth": 9, "eta": 0.2, "strategy": "metacost", "gamma": 0.5}
    space = {"max_depth": 2, "eta": FloatDistribution(0.4, 0.5)}
    params = quick(start_from=start, search_space=space, n_trials=1).fit(X, y).best_params_
    assert (params["max_depth"], params["strategy"], params["gamma"]) == (2, "threshold", 0.5)
    assert params["eta"] >= 0.4


def test_an_unknown_parameter_in_start_from_is_refused():
    with pytest.raises(ValueError, match="start_from has an unknown parameter, 'max_dept'"):
        quick(start_from={"max_dept": 2}).fit(X, y)


@pytest.mark.filterwarnings("error")
def test_enqueued_best_params_are_run_with_their_threshold():
    old = quick().fit(X, y)
    study = optuna.create_study()
    objective = CostObjective(X, y, COSTS, cv=3)
    study.enqueue_trial(old.best_params_ | {"threshold_bad": 0.9})
    study.optimize(objective, n_trials=1)
    assert study.best_params["threshold_bad"] == 0.9
    assert objective.best_model(study).params_ == old.best_params_ | {"threshold_bad": 0.9}
    np.testing.assert_array_equal(objective.best_model(study).predict_proba(X), old.predict_proba(X))
    with pytest.warns(UserWarning, match="start_from"):
        quick(search_space=old.best_params_, n_trials=2).fit(X, y)
