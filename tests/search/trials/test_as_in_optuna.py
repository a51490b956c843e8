"""A study as Optuna's users expect it: define by run, fixed trials, warm starts and fair shares."""

import pickle
import re

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FixedTrial
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from support import COSTS, GRADE_COSTS, graded, loans, quick, states, words

from costopt import CostMatrix, CostObjective, CostSearchCV, MaxRate, MLflowTracker, plots

X, y = loans(300)
NUMBERS = X[["income", "debt"]]
FAST = {"n_estimators": 5, "features": "plain"}


def scaled_regression():
    return Pipeline([("scale", StandardScaler()), ("fit", LogisticRegression())])


@pytest.mark.parametrize("values", [[2, None], [2, "sqrt"], [2, 0.5]])
def test_a_grid_may_hold_values_that_no_range_of_whole_numbers_does(values):
    name = "estimator__max_features"
    grid = optuna.samplers.GridSampler({name: values})
    space = {name: IntDistribution(1, 2)}
    search = quick(estimator=DecisionTreeClassifier(), search_space=space, sampler=grid, pruner=None).fit(NUMBERS, y)
    assert {trial.params[name] for trial in search.study_.trials} == set(values)


@pytest.mark.parametrize("value", [1, 1.0])
def test_one_column_and_all_columns_are_two_choices_though_1_equals_1_point_0(value):
    name = "estimator__max_features"
    space = {name: CategoricalDistribution([1, 1.0])}
    search = quick(estimator=DecisionTreeClassifier(), search_space=space, start_from={name: value}, n_trials=1)
    assert repr(search.fit(NUMBERS, y).best_params_[name]) == repr(value)


def test_numpy_choices_are_stored_as_plain_numbers():
    space = FAST | {"max_depth": CategoricalDistribution(list(np.arange(2, 5)))}
    search = quick(search_space=space, study_name="s").fit(X, y)
    assert type(search.best_params_["max_depth"]) is int
    assert CostSearchCV.from_model(search).search_space["max_depth"].choices == (2, 3, 4)


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
@pytest.mark.parametrize("as_function", [False, True])
def test_a_choice_of_scalers_is_stored_and_trained_again_after_a_resume(as_function):
    def function(trial):
        is_standard = trial.suggest_categorical("is_standard", [False, True])
        return {"estimator__scale": StandardScaler(with_std=False) if is_standard else MinMaxScaler()}

    choices = {"estimator__scale": CategoricalDistribution([MinMaxScaler(), StandardScaler(with_std=False)])}
    options = {"estimator": scaled_regression(), "search_space": function if as_function else choices}
    first = quick(study_name="s", **options).fit(NUMBERS, y)
    resumed = quick(study_name="s", **options).fit(NUMBERS, y)
    assert repr(resumed.best_estimator_.estimators_[0]["scale"]) == repr(first.best_params_["estimator__scale"])
    assert isinstance(first.best_params_["estimator__scale"], MinMaxScaler | StandardScaler)
    assert np.array_equal(resumed.predict_proba(NUMBERS), first.predict_proba(NUMBERS))
    with pytest.raises(ValueError, match="search_space.*Pass them again"):
        CostSearchCV.from_model(first)


def test_strategies_take_turns_and_each_is_sampled_from_its_own_trials(monkeypatch):
    seen = []
    sample_relative = optuna.samplers.TPESampler.sample_relative

    def watched(sampler, study, trial, space):
        seen.append({other.params["strategy"] for other in study.trials if other.params})
        return sample_relative(sampler, study, trial, space)

    monkeypatch.setattr(optuna.samplers.TPESampler, "sample_relative", watched)
    search = quick(strategy=["threshold", "metacost"], n_bags=2, n_trials=14, search_space=FAST, cv=2).fit(X, y)
    assert [trial.params["strategy"] for trial in search.study_.trials] == ["threshold", "metacost"] * 7
    assert seen == [{"threshold"}, {"metacost"}] * 3
    assert list(search.cv_results_["origin"]) == ["preset"] * 8 + ["sampled"] * 6


def test_strategies_are_compared_on_the_winners_columns():
    search = quick(strategy=["threshold", "metacost"], n_bags=2, n_trials=4, cv=2).fit(X, y)
    board = search.leaderboard_
    features = search.best_params_["features"]
    for trial in board[board.features == features].trial:
        assert f"the best on {features} columns is trial {trial} " in search._result.by_strategy


def test_a_function_sets_some_settings_and_the_default_space_the_rest():
    search = quick(search_space=lambda trial: {"learning_rate": trial.suggest_float("rate", 0.3, 0.4)}).fit(X, y)
    winner = search.study_.trials[search.best_trial_]
    assert search.best_params_["eta"] == winner.params["rate"]
    assert "eta" not in winner.params
    assert "max_depth" in winner.params


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (None, "must return a dict"),
        ({"max_dept": 3}, "Did you mean 'max_depth'"),
        ({"monotone_constraints": {"debt": 1}}, "would break monotone_constraints"),
    ],
)
def test_what_a_function_returns_is_checked_as_a_dict_is(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        quick(search_space=lambda trial: settings, companions={"linear": LogisticRegression()}).fit(X, y)


def test_a_function_may_prune_its_trial():
    def space(trial):
        if trial.number == 1:
            raise optuna.TrialPruned
        return FAST

    assert states(quick(search_space=space, pruner=None).fit(X, y)) == ["complete", "pruned", "complete"]


def test_a_fixed_or_finished_trial_costs_what_it_did_in_the_study():
    objective = CostObjective(*graded(300), GRADE_COSTS, cv=2, n_jobs=1)
    study = optuna.create_study()
    study.optimize(objective, n_trials=1)
    assert objective(FixedTrial(study.best_params)) == objective(study.best_trial) == study.best_value
    assert objective(FixedTrial({"max_depth": 2})) != objective(FixedTrial({"max_depth": 5}))


def test_an_own_study_gets_a_leaderboard_plots_and_a_report(no_pictures):
    objective = CostObjective(X, y, COSTS, cv=2, n_jobs=1, ignore="amount")
    study = optuna.create_study()
    study.optimize(objective, n_trials=3)
    search = CostSearchCV.from_study(study, objective)
    assert (search.best_cost_, search.ignore, search.tracking_uri_) == (study.best_value, "amount", None)
    assert sorted(search.leaderboard_.trial) == [0, 1, 2]
    assert plots.history(search).axes
    assert np.array_equal(search.predict(X), objective.best_model(study).predict(X))
    assert "The search tried 3 settings" in words(search)


@pytest.mark.parametrize("options", [{"random_state": None}, {"study_name": "s", "if_exists": "new"}])
def test_warm_start_goes_on_with_the_same_study_also_after_pickling(options):
    search = quick(search_space=FAST, warm_start=True, **options).fit(X, y)
    before = [(trial.params, trial.value) for trial in search.study_.trials]
    search = pickle.loads(pickle.dumps(search)).set_params(n_trials=5).fit(X, y)
    after = [(trial.params, trial.value) for trial in search.study_.trials]
    assert len(after) == 5
    assert after[:3] == before


def test_warm_start_on_other_rows_is_refused_and_the_model_stays():
    search = quick(search_space=FAST, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match=r"X \(in 'debt'\).*warm_start=False"):
        search.fit(X.assign(debt=X.debt + 1), y)
    assert len(search.study_.trials) == 3
    assert len(search.predict(X)) == 300


def test_a_resume_takes_a_new_range():
    quick(study_name="s", search_space=FAST | {"max_depth": IntDistribution(2, 3)}).fit(X, y)
    search = quick(study_name="s", n_trials=5, search_space=FAST | {"max_depth": IntDistribution(11, 12)}).fit(X, y)
    assert [trial.params["max_depth"] > 10 for trial in search.study_.trials] == [False] * 3 + [True] * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"search_space": FAST | {"n_estimators": 6}}, r"n_estimators \(was 5, now fixed at 6\)"),
        ({"search_space": FAST | {"monotone_constraints": {"debt": 1}}}, r"monotone_constraints \(was not fixed"),
        (
            {"search_space": FAST | {"eta": FloatDistribution(0.1, 0.5)}},
            "eta .*keeps a parameter's choices, kind and scale",
        ),
        ({"costs": CostMatrix.binary("bad", fn=6, fp=1)}, r"deciding 'good' on 'bad' \(was 5.0, now 6.0\)"),
        ({"constraints": [MaxRate("bad", 0.3)]}, r"was \[\], now \[MaxRate\('bad', 0.3\)\]"),
    ],
)
def test_a_refused_resume_names_what_changed(change, message):
    search = quick(study_name="s", n_trials=1, search_space=FAST).fit(X, y)
    with pytest.raises(ValueError, match=message):
        search.set_params(**change).fit(X, y)


def test_sampled_thresholds_have_one_scale_everywhere():
    search = quick(GRADE_COSTS, thresholds="sample", search_space=FAST).fit(*graded(300))
    for shown in (search.best_params_, search.study_.trials[search.best_trial_].params, search.leaderboard_.iloc[0]):
        for label in ("low", "high"):
            assert shown[f"threshold_{label}"] == pytest.approx(search.thresholds_[label])


@pytest.mark.parametrize(
    "options",
    [
        {"search_space": {"strategy": "threshold", "threshold_bad": 0.4}},
        {"search_space": {"threshold_good": 0.6}, "thresholds": "theoretical"},
        {"search_space": lambda trial: {"threshold_bad": 0.4}},
        {"start_from": {"threshold_bad": 0.4}},
    ],
)
def test_a_number_for_a_threshold_is_used(options):
    assert quick(n_trials=1, **options).fit(X, y).thresholds_["bad"] == pytest.approx(0.4)


def test_two_numbers_for_one_threshold_are_refused():
    with pytest.raises(ValueError, match="to 0.4, and thresholds sets it to 0.3"):
        quick(search_space={"threshold_bad": 0.4}, thresholds={"bad": 0.3}).fit(X, y)


def test_a_model_to_start_from_has_its_thresholds_found_afresh():
    old = quick(n_trials=1, search_space={"threshold_bad": 0.9}).fit(X, y)
    assert quick(n_trials=1, start_from=old).fit(X, y).thresholds_["bad"] < 0.4


def test_best_params_train_the_same_rule_again_under_a_limit():
    limits = [MaxRate("bad", 0.3)]
    first = quick(constraints=limits, n_trials=1).fit(X, y)
    again = quick(constraints=limits, n_trials=1, search_space=first.best_params_).fit(X, y)
    assert again.thresholds_ == pytest.approx(first.thresholds_)


def test_a_stated_threshold_that_breaks_a_limit_is_moved_with_a_warning():
    with pytest.warns(UserWarning, match="threshold_bad was set to 0.05, and was moved"):
        search = quick(constraints=[MaxRate("bad", 0.3)], n_trials=1, search_space={"threshold_bad": 0.05}).fit(X, y)
    assert search.evaluate().rate["bad"] <= 0.3


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ({"timeout": 300}, "limit of 3 trials after .* of its 300 seconds"),
        ({"timeout": 1e-9}, "reached its timeout"),
        ({"patience": 2, "n_trials": None}, "patience ran out"),
        ({"callbacks": [lambda study, trial: trial.number and study.stop()]}, "told to stop"),
    ],
)
def test_the_summary_says_what_ended_the_study(options, ending):
    search = quick(search_space=FAST, **options).fit(X, y)
    assert re.search(ending, search._result.ending)


def test_more_trials_are_not_ruled_out_unless_a_sampled_one_was_completed():
    class OnlyTheFirst(optuna.pruners.BasePruner):
        def prune(self, study, trial):
            return trial.number > 0

    search = quick(n_trials=10, search_space=FAST, pruner=OnlyTheFirst()).fit(X, y)
    assert "No sampled trial was completed" in str(search._result.gain)


def test_a_fixed_trial_takes_aliases_and_settings_that_are_not_searched():
    objective = CostObjective(X, y, COSTS, search_space=FAST)
    usual = objective(FixedTrial({}))
    assert objective(FixedTrial({"eta": 0.9})) == objective(FixedTrial({"learning_rate": 0.9})) != usual
    assert objective(FixedTrial({"max_delta_step": 0.001})) != usual


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ({"search_space": FAST | {"max_depth": IntDistribution(2, 3)}}, {"max_depth": 8}),
        ({"search_space": FAST | {"threshold_bad": 0.3}}, {"threshold_bad": 0.6}),
        ({"search_space": FAST, "thresholds": {"bad": 0.3}}, {"threshold_bad": 0.6}),
    ],
)
def test_a_number_that_the_study_overrules_is_named(options, start):
    (name,) = start
    with pytest.warns(UserWarning, match=f"overrule '{name}'"):
        quick(start_from=start, n_trials=1, **options).fit(X, y)


def test_an_enqueued_threshold_that_the_study_overrules_is_named():
    study = optuna.create_study()
    study.enqueue_trial({"threshold_bad": 0.6})
    with pytest.warns(UserWarning, match="overrule 'threshold_bad'"):
        study.optimize(CostObjective(X, y, COSTS, search_space=FAST, thresholds={"bad": 0.3}), n_trials=1)


def test_the_other_classs_threshold_may_be_given_beside_a_range():
    space = FAST | {"threshold_bad": FloatDistribution(0.1, 0.5)}
    search = quick(search_space=space, start_from={"threshold_good": 0.75}, n_trials=1).fit(X, y)
    assert search.thresholds_["bad"] == pytest.approx(0.25)


def test_a_start_keeps_the_parameters_that_a_function_has_named():
    def space(trial):
        return FAST | {"max_depth": trial.suggest_int("depth", 1, 40)}

    first = quick(search_space=space, n_trials=6).fit(X, y)
    second = quick(search_space=space, start_from=first.best_estimator_, n_trials=1, random_state=7).fit(X, y)
    assert second.best_params_["max_depth"] == first.best_params_["max_depth"]


def test_best_params_do_not_count_the_prices_of_a_limit_twice():
    rows, grades = graded(1500)
    costliest = GRADE_COSTS.classes[-1]
    options = {"costs": GRADE_COSTS, "constraints": [MaxRate(costliest, 0.1)], "n_trials": 1}
    first = quick(**options).fit(rows, grades)
    second = quick(search_space=first.best_params_, **options).fit(rows, grades)
    assert np.mean(first.predict(rows) == second.predict(rows)) > 0.95


def test_from_study_has_the_trackers_run():
    study = optuna.create_study()
    objective = CostObjective(X, y, COSTS, search_space=FAST)
    with MLflowTracker() as tracker:
        study.optimize(objective, n_trials=1, callbacks=[tracker])
    search = CostSearchCV.from_study(study, objective)
    assert (search.run_id_, search.model_uri_) == (tracker.run_id, tracker.model_uri)
    study.optimize(objective, n_trials=1)
    assert CostSearchCV.from_study(study, objective).model_uri_ is None
