import pickle
import shutil
from functools import cache

import numpy as np
import optuna
import pandas as pd
import pytest
import xgboost
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial
from sklearn.metrics import confusion_matrix
from support import COSTS, GRADE_COSTS, GRADES, PLAIN, graded, least_cost, loans, quick, states

from costopt import CostMatrix, CostObjective, FoldPruner, mean_cost

NAMED = {"eta", "max_depth", "gamma", "lambda", "alpha", "min_child_weight", "subsample", "colsample_bytree"}


@cache
def main_job():
    return quick(n_trials=15, cv=5, search_space=PLAIN).fit(*loans(1500))


def test_the_main_job_writes_and_prints_nothing(tmp_path, capfd):
    main_job.cache_clear()  # It must be fitted here to be watched. The tests below then share that fit.
    search = main_job()
    X, y = loans(5000, seed=1)
    search.score(X, y)
    search.predict(X)
    search.predict_proba(X)
    states(search)
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


def test_the_main_job_costs_little_more_than_knowing_the_true_risks():
    search = main_job()
    X, y = loans(5000, seed=1)
    assert -search.score(X, y) == mean_cost(y, search.predict(X), COSTS) < 1.08 * least_cost(X, y)


def test_the_threshold_is_the_real_cut_off():
    search = main_job()
    X, _ = loans(5000, seed=1)
    assert np.array_equal(search.predict(X) == "bad", search.predict_proba(X)[:, 0] > search.thresholds_["bad"])


def test_pruned_trials_count_towards_n_trials():
    assert len(states(main_job())) == 15
    assert set(states(main_job())) == {"complete", "pruned"}


def test_a_trial_holds_the_tree_settings_the_class_weight_and_the_threshold():
    search = main_job()
    assert NAMED | {"scale_pos_weight", "threshold_bad"} <= set(search.study_.trials[search.best_trial_].params)


def test_the_best_settings_cost_and_threshold_are_the_chosen_trials():
    search = main_job()
    chosen = search.study_.trials[search.best_trial_]
    assert chosen.params.items() <= search.best_params_.items()
    assert chosen.value == search.best_cost_
    assert chosen.params["threshold_bad"] == search.thresholds_["bad"]


def test_a_complete_trial_has_a_full_cost_and_a_pruned_one_a_partial_cost():
    results = pd.DataFrame(main_job().cv_results_)
    assert results.cv_cost.isna().equals(results.state == "pruned")
    assert results.partial_cost.isna().equals(results.state == "complete")


def test_a_trials_value_is_the_cost_of_its_out_of_fold_decisions():
    X, y = loans()
    folds = [(np.setdiff1d(np.arange(600), held), held) for held in np.arange(600).reshape(3, -1)]
    search = quick(cv=folds, refit="average", thresholds={"bad": 0.3}, search_space=PLAIN).fit(X, y)
    model = search.best_estimator_
    parts = model._parts
    decisions = []
    for booster, values, (_, held) in zip(model.boosters_, model.transform(X), folds, strict=True):
        margin = booster.inplace_predict(values[held], predict_type="margin")
        proba = parts.decider.calibration.proba(np.column_stack([0 * margin, margin]) + parts.ensemble.offset)
        decisions += ["bad" if p > 0.3 else "good" for p in proba[:, 0]]
    assert search.best_cost_ == pytest.approx((confusion_matrix(y, decisions) * [[0, 5], [1, 0]]).sum() / 600)


def test_progress_shows_the_best_cost_on_a_terminal(capfd, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    quick(verbose=1).fit(*loans())
    out, err = capfd.readouterr()
    assert "best cost" in err
    assert "3/3" in err
    assert out.startswith("Estimated cost per row")


@pytest.mark.parametrize("strategy", ["threshold", "metacost"])
@pytest.mark.parametrize("mode", ["auto", "solve", "sample", "theoretical", "argmax", "fixed"])
@pytest.mark.parametrize(("costs", "make"), [(COSTS, loans), (GRADE_COSTS, graded)], ids=["two", "three"])
def test_every_thresholds_mode(costs, make, mode, strategy):
    X, y = make(400)
    fixed = dict(zip(sorted(y.unique()), [0.2, 0.8] if costs is COSTS else [0.2, 0.5, 0.3], strict=True))
    search = quick(costs, thresholds=fixed if mode == "fixed" else mode, strategy=strategy, n_bags=2, n_trials=2).fit(
        X, y
    )
    recorded = [name for name in search.best_params_ if name.startswith("threshold_")]
    assert search.best_strategy_ == strategy
    if mode == "argmax" or (mode, strategy) == ("auto", "metacost"):
        assert search.thresholds_ is None
        assert not recorded
        highest = search.classes_[search.predict_proba(X).argmax(axis=1)]
        assert np.array_equal(search.predict(X), highest) == (strategy == "threshold")
        return
    assert len(recorded) == len(fixed) - 1
    assert sum(search.thresholds_.values()) == pytest.approx(1)
    distributions = search.study_.trials[0].distributions
    drawn = [
        name for name in distributions if name.startswith(("threshold_", "share_")) and not distributions[name].single()
    ]
    assert len(drawn) == (len(recorded) if mode == "sample" else 0)
    if mode == "fixed":
        assert search.thresholds_ == fixed
    if mode == "theoretical":
        assert np.array_equal(search.predict(X), search.expected_costs(X).idxmin(axis=1))


def test_the_ratio_rule_in_a_study():
    X, y = graded()
    search = quick(GRADE_COSTS, rule="ratio").fit(X, y)
    ratios = search.predict_proba(X) / list(search.thresholds_.values())
    assert np.array_equal(search.predict(X), search.classes_[ratios.argmax(axis=1)])


def test_strategies_are_searched_against_each_other_and_metacost_is_pruned():
    options = {"n_bags": 2, "n_trials": 18, "search_space": PLAIN, "sampler": optuna.samplers.RandomSampler(0)}
    search = quick(strategy=["threshold", "metacost"], **options).fit(*loans())
    results = pd.DataFrame(search.cv_results_)
    assert set(results.param_strategy) == {"threshold", "metacost"}
    assert results.folds[results.param_strategy == "metacost"].min() == 0  # Dropped after its first look.
    assert search.best_strategy_ == results.param_strategy[search.best_trial_]


@pytest.mark.parametrize("n_jobs", [1, 2, 5])
def test_the_same_seed_and_n_jobs_give_the_same_study(n_jobs):
    X, y = graded(300)
    first, second = (quick(GRADE_COSTS, n_trials=16, n_jobs=n_jobs).fit(X, y) for _ in range(2))
    assert [(t.params, t.state, t.value) for t in first.study_.trials] == [
        (t.params, t.state, t.value) for t in second.study_.trials
    ]
    assert np.array_equal(first.predict_proba(X), second.predict_proba(X))


@pytest.mark.parametrize("strategy", ["threshold", "metacost"])
def test_the_same_costs_written_differently_give_the_same_decisions(strategy):
    X, y = graded(400)
    values = GRADE_COSTS.to_frame().to_numpy(float)
    variants = [
        CostMatrix(values.T, rows="predicted", classes=GRADES),
        CostMatrix(values[::-1, ::-1] * 0.013, rows="true", classes=GRADES[::-1]),
        CostMatrix(values * 700 + [[-3.7], [11], [0.1]], rows="true", classes=GRADES),
    ]
    options = {"strategy": strategy, "n_bags": 2, "n_trials": 14 if strategy == "threshold" else 3}
    first, *others = (quick(costs, **options).fit(X, y).predict(X) for costs in [GRADE_COSTS, *variants])
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize(
    ("costs", "make", "strategy"), [(COSTS, loans, ["threshold", "metacost"]), (GRADE_COSTS, graded, "metacost")]
)
def test_best_params_retrain_the_winner(costs, make, strategy):
    X, y = make(400)
    old = quick(costs, strategy=strategy, n_bags=2, n_trials=5, refit="single").fit(X, y)
    new = quick(costs, search_space=old.best_params_, n_trials=1, refit="single").fit(X, y)
    assert new.best_params_ == old.best_params_
    assert np.array_equal(new.predict_proba(X), old.predict_proba(X))


def test_search_space_takes_aliases_distributions_and_fixed_rounds():
    space = {
        "learning_rate": FloatDistribution(0.5, 0.6),
        "max_depth": np.int64(2),
        "n_estimators": 7,
        "max_bin": IntDistribution(16, 32, step=16),
    }
    search = quick(search_space=space, n_trials=5).fit(*loans())
    assert all(0.5 <= trial.params["eta"] <= 0.6 and "max_depth" not in trial.params for trial in search.study_.trials)
    assert {booster.num_boosted_rounds() for booster in search.best_estimator_.boosters_} == {7}


@pytest.mark.parametrize(
    ("refit", "weights"), [("average", [1 / 3] * 3), ("single", [1]), ("auto", [1 / 6] * 3 + [1 / 2])]
)
def test_refit(refit, weights):
    assert quick(refit=refit, search_space=PLAIN).fit(*loans()).best_estimator_.booster_weights_ == pytest.approx(
        weights
    )


def test_a_timeout_stops_a_study_once_it_has_a_complete_trial():
    assert states(quick(n_trials=None, timeout=1e-9).fit(*loans())) == ["complete"]


@pytest.mark.filterwarnings("ignore:search_space fixes")
def test_patience_stops_a_study():
    search = quick(n_trials=500, patience=4, search_space=quick(n_trials=1).fit(*loans()).best_params_).fit(*loans())
    assert len(states(search)) == 5


def test_a_grid_sampler_ends_the_study_when_it_runs_out():
    fixed = quick(n_trials=1).fit(*loans()).best_params_ | {"max_depth": IntDistribution(1, 3)}
    search = quick(search_space=fixed, sampler=optuna.samplers.GridSampler({"max_depth": [1, 3]}), n_trials=9).fit(
        *loans()
    )
    assert sorted(search.cv_results_["param_max_depth"]) == [1, 3]


def test_fold_pruner_compares_the_same_fold_and_only_the_latest_report():
    study = optuna.create_study(pruner=FoldPruner(keep=(0.5,), n_startup_trials=3))
    for first, second in [(1, 10), (2, 11), (3, 12)]:
        study.add_trial(create_trial(value=second, intermediate_values={1: first, 2: second}))

    def pruned(*reports):
        trial = study.ask()
        for step, value in enumerate(reports, 1):
            trial.report(value, step)
        verdict = trial.should_prune()
        study.tell(trial, state=TrialState.FAIL)
        return verdict

    assert [pruned(1.5), pruned(2.5), pruned(0.1, 9), pruned(0.1, 50)] == [False, True, False, True]


def test_by_default_each_of_two_strategies_has_a_complete_trial():
    search = quick(strategy=["threshold", "metacost"], n_bags=2, n_trials=2).fit(*loans())
    assert states(search) == ["complete", "complete"]
    assert list(search.cv_results_["param_strategy"]) == ["threshold", "metacost"]


def test_the_limit_on_cached_histograms_leaves_deep_trees_as_they_were():
    X, y = loans(6000)
    deep = {"max_depth": 14, "min_child_weight": 0, "gamma": 0, "colsample_bynode": 1, "n_estimators": 3}
    limited, unlimited = (
        quick(n_trials=1, search_space=deep | more).fit(X, y) for more in ({}, {"max_cached_hist_node": 65536})
    )
    assert limited.best_estimator_.boosters_[0].get_dump()[0].count("leaf") > 256
    np.testing.assert_allclose(limited.predict_proba(X), unlimited.predict_proba(X), atol=1e-6)


@pytest.fixture(scope="module", params=[1, 2], ids=["one thread", "two threads"])
def users_study(request, tmp_path_factory):
    """A study that a user has run in a database, and its objective."""
    database = tmp_path_factory.mktemp("own") / "own.db"
    sampler = optuna.samplers.TPESampler(seed=0)
    study = optuna.create_study(storage=f"sqlite:///{database}", pruner=FoldPruner(), sampler=sampler)
    objective = CostObjective(*loans(), COSTS, cv=3, search_space=PLAIN)
    study.optimize(objective, n_trials=10, n_jobs=request.param)
    return study, objective


def test_a_users_own_study_prunes_some_trials_and_fails_none(users_study):
    study, _ = users_study
    assert {trial.state for trial in study.trials} == {TrialState.COMPLETE, TrialState.PRUNED}


def test_the_best_model_has_the_best_trials_threshold(users_study):
    study, objective = users_study
    assert objective.best_model(study).thresholds_["bad"] == objective.best_trial(study).params["threshold_bad"]


def test_the_estimates_interval_holds_the_best_trials_cost(users_study):
    study, objective = users_study
    estimate = objective.estimated_cost(study)
    assert estimate.low < objective.best_trial(study).value < estimate.high


def test_a_new_objective_makes_the_same_model_of_a_study(users_study):
    study, objective = users_study
    X, y = loans()
    expected = objective.best_model(study).predict_proba(X)
    assert np.array_equal(CostObjective(X, y, COSTS, cv=3).best_model(study).predict_proba(X), expected)


def test_an_objective_of_other_rows_is_refused_a_study(users_study):
    study, _ = users_study
    X, y = loans()
    with pytest.raises(ValueError, match="changed: X"):
        CostObjective(X.assign(debt=0.0), y, COSTS, cv=3).best_model(study)


def test_a_study_that_maximises_is_refused():
    with pytest.raises(ValueError, match="minimize"):
        optuna.create_study(direction="maximize").optimize(CostObjective(*loans(), COSTS), n_trials=1)


def test_a_failing_trial_does_not_end_the_study_or_count():
    with pytest.warns(UserWarning, match="failed. The study goes on"):
        search = quick(search_space={"max_delta_step": CategoricalDistribution([0, 1, -1])}, n_trials=14).fit(*loans())
    assert "failed" in states(search)
    assert len(states(search)) - states(search).count("failed") == 14


@pytest.mark.filterwarnings("ignore:Trial")
def test_a_fault_that_fails_every_trial_stops_the_study_with_the_real_error():
    with pytest.raises(ValueError, match="(?s)subsample.*first 5 trials"):
        quick(search_space={"subsample": FloatDistribution(2, 3)}, n_trials=50).fit(*loans())


def test_cuda_without_a_gpu_is_an_error():
    try:
        search = quick(device="cuda").fit(*loans())
    except ValueError as error:
        assert "no usable GPU" in str(error)
    else:
        assert '"device":"cpu"' in search.best_estimator_.boosters_[0].save_config()
        assert shutil.which("nvidia-smi"), "it ran on the CPU without saying so"


def test_every_booster_is_moved_to_the_cpu_before_it_is_given_rows_from_memory(monkeypatch):
    """With refit="single" the fold models are not in the final model, but the estimate has them score rows."""
    moved_boosters = []
    scoring_boosters = []
    set_param = xgboost.Booster.set_param
    inplace_predict = xgboost.Booster.inplace_predict

    def watched_set_param(booster, params, *rest):
        if params == {"device": "cpu", "nthread": 1}:
            moved_boosters.append(booster)
        return set_param(booster, params, *rest)

    def watched_predict(booster, *arguments, **named):
        assert booster in moved_boosters
        scoring_boosters.append(booster)
        return inplace_predict(booster, *arguments, **named)

    monkeypatch.setattr(xgboost.Booster, "set_param", watched_set_param)
    monkeypatch.setattr(xgboost.Booster, "inplace_predict", watched_predict)
    quick(n_trials=1, cv=3, n_jobs=1, refit="single", search_space=PLAIN).fit(*loans(200))
    assert len(set(scoring_boosters)) == 3 + 1


@pytest.mark.parametrize("options", [{}, {"study_name": "kept"}])
def test_a_fitted_search_can_be_pickled(options):
    X, y = loans()
    search = quick(**options).fit(X, y)
    assert np.array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


@pytest.mark.parametrize("budget", [{"timeout": 0.3}, {"patience": 4}, {"n_trials": 4}])
def test_a_study_ends_with_a_model_though_the_pruner_stops_every_trial(budget):
    search = quick(pruner=optuna.pruners.ThresholdPruner(upper=0), **{"n_trials": None} | budget).fit(*loans())
    assert states(search).count("complete") == 1
    assert len(search.predict(loans()[0])) == 600


def test_a_card_that_is_not_there_is_an_error(monkeypatch):
    monkeypatch.setattr("costopt.learners.boosters.parameters._device_used", lambda device: "cuda:0")
    with pytest.raises(ValueError, match="'cuda:7' names a card that is not there"):
        quick(device="cuda:7").fit(*loans())


@pytest.mark.filterwarnings("error:Trial")
@pytest.mark.skipif(xgboost.__version__.startswith("3.1."), reason="it is always refused there")
def test_one_tree_for_all_classes_works_or_is_refused_before_any_trial():
    X, y = graded()
    search = quick(GRADE_COSTS, search_space={"multi_strategy": "multi_output_tree"})
    assert search.fit(X, y).evaluate(X, y).savings > 0
    X = X.assign(a=np.where(X.a > 0, "up", "down"))
    try:
        search.fit(X, y)
    except ValueError as error:
        assert "for a table with categories" in str(error)
        assert not hasattr(error, "__notes__")
    else:
        assert search.evaluate(X, y).savings > 0
    search.report("report.html")
