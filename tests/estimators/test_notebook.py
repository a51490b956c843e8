"""What a search and its model offer to someone who works with them by hand."""

import numpy as np
import optuna
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from support import COSTS, GRADE_COSTS, GRADES, graded, loans, quick, states

import costopt
from costopt import CostMatrix, plots
from costopt.decisions.intervals import Estimate

X, y = loans(300)


@pytest.fixture(scope="module")
def search():
    return quick().fit(X.rename(columns={"debt": "<b>debt"}), y)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_callbacks_see_each_trial_end_and_can_stop_the_study(n_jobs):
    seen = []
    callbacks = [lambda _, trial: seen.append(trial), optuna.study.MaxTrialsCallback(5, states=None)]
    search = clone(quick(n_trials=None, callbacks=callbacks, n_jobs=n_jobs)).fit(X, y)
    assert sorted(seen, key=lambda trial: trial.number) == search.study_.trials
    assert "failed" not in states(search)
    assert len(seen) == 5 if n_jobs == 1 else 5 <= len(seen) < 20


def test_a_stopped_study_still_gets_a_model_and_resumes():
    options = {"pruner": optuna.pruners.ThresholdPruner(upper=0), "study_name": "s"}
    search = quick(n_trials=9, callbacks=[lambda study, _: study.stop()], **options).fit(X, y)
    assert states(search) == ["pruned", "complete"]
    assert len(states(quick(n_trials=4, **options).fit(X, y))) == 4


def test_callbacks_that_are_no_list_are_refused():
    with pytest.raises(TypeError, match="callbacks must be a list"):
        quick(callbacks=print).fit(X, y)


def test_the_history_of_an_empty_study_is_refused():
    with pytest.raises(ValueError, match="no complete trial"):
        plots.history(optuna.create_study())


def test_the_searchs_plots_take_an_own_study():
    options = {"estimator": LogisticRegression(), "strategy": "metacost", "n_bags": 2, "cv": 2, "ignore": "region"}
    study = optuna.create_study()
    space = {"estimator__tol": optuna.distributions.FloatDistribution(1e-4, 1, log=True)}
    study.optimize(costopt.CostObjective(X, y, COSTS, search_space=space, n_jobs=1, **options), n_trials=2)
    (chosen,) = [line for line in plots.history(study).axes[0].lines if line.get_label() == "chosen"]
    assert chosen.get_xydata().tolist() == [[study.best_trial.number, study.best_value]]
    assert plots.parameter_importance(study).axes
    assert plots.relabelling(study).axes


def test_the_rule_displays_in_words(search):
    rule = search.describe_rule()
    assert repr(rule) == str(rule)
    assert str(rule) in rule._repr_html_()
    assert str(rule) in search.best_estimator_._repr_html_()


def test_a_search_and_its_model_display_their_settings(search):
    for page in (search._repr_html_(), search.best_estimator_._repr_html_()):
        assert f"max_depth={search.best_params_['max_depth']}," in page


def test_a_search_and_its_model_display_a_columns_name_as_text(search):
    for page in (search._repr_html_(), search.best_estimator_._repr_html_()):
        assert "&lt;b&gt;debt" in page
        assert "<b>" not in page


def test_an_evaluation_displays_in_words_with_its_segments_names_as_text(search):
    new, new_y = loans(300, seed=1)
    new = new.rename(columns={"debt": "<b>debt"})
    page = search.best_estimator_.evaluate(new, new_y, by=["<i>", "a"] * 150)._repr_html_()
    assert "<p>Cost per row: " in page
    assert "<pre>Confusion table" in page
    assert "&lt;i&gt;" in page


def test_a_search_and_its_model_have_the_same_methods(search):
    model = search.best_estimator_
    new, new_y = loans(300, seed=1)
    new = new.rename(columns={"debt": "<b>debt"})
    dearer = CostMatrix.binary("bad", fn=9, fp=1)
    assert search.decide(new).to_frame().equals(model.decide(new).to_frame())
    assert search.with_costs(dearer).thresholds_ == model.with_costs(dearer).thresholds_ != model.thresholds_
    assert search.with_thresholds({"bad": 0.25}).thresholds_ == {"bad": 0.25, "good": 0.75}
    assert repr(model.evaluate(new, new_y, by="region")) == repr(search.evaluate(new, new_y, by="region"))


@pytest.mark.filterwarnings("error")
def test_start_from_drops_what_cannot_apply(search):
    timed = {"half_life": 0.5, "use_time": False, "monotone_constraints": {"a": 1}}
    settings = {name: value for name, value in search.best_params_.items() if name != "threshold_bad"}
    for start in (search, settings | timed):
        params = quick(GRADE_COSTS, start_from=start, n_trials=1).fit(*graded(200)).best_params_
        assert params["eta"] == search.best_params_["eta"]
        assert not {"scale_pos_weight", *timed} & set(params)


@pytest.mark.filterwarnings("error")
def test_another_learner_can_start_from_a_search_of_trees(search):
    linear = quick(estimator=LogisticRegression(), start_from=search, ignore="region").fit(X, y)
    assert states(linear) == ["complete"]
    assert np.isfinite(linear.best_cost_)


@pytest.mark.filterwarnings("error")
def test_a_start_with_an_impossible_setting_is_refused():
    with pytest.raises(ValueError, match="max_bin"):
        quick(start_from={"max_bin": 0}).fit(X, y)


def test_a_cell_that_ends_with_fit_shows_one_summary_and_the_next_cell_shows_it_again(capsys):
    interactive = pytest.importorskip("IPython.core.interactiveshell")
    shell = interactive.InteractiveShell.instance(user_ns={"search": quick(n_trials=1, verbose=1), "X": X, "y": y})
    try:
        for cell in ("search.fit(X, y)", "search"):
            shell.run_cell(cell)
            assert capsys.readouterr().out.count("Estimated cost per row") == 1
    finally:
        interactive.InteractiveShell.clear_instance()


def test_costs_show_as_a_labelled_table():
    page = CostMatrix.binary("<b>", fn="amount", fp=1)._repr_html_()
    assert all(text in page for text in ("<th>true</th>", "<th>decision</th>", "&lt;b&gt;", "<td>amount</td>"))


def test_an_estimate_shows_rounded():
    assert repr(Estimate(0.53219, 0.47001, 0.60123)) == "Estimate(0.53 (95% interval 0.47 to 0.60))"


def test_the_summary_gives_three_classes_thresholds(capsys):
    search = quick(GRADE_COSTS, n_trials=1, verbose=1).fit(*graded(300))
    assert f"Thresholds: low {search.thresholds_['low']:.3g}, mid " in capsys.readouterr().out


def test_an_evaluation_begins_with_a_missed_limit():
    search = quick(constraints=[costopt.MaxRate("bad", 0.3)], n_trials=1).fit(X, y)
    riskier, labels = loans(seed=1)
    assert repr(search.evaluate(riskier.assign(debt=riskier.debt + 2), labels)).startswith("A limit is missed: MaxRate")


def test_an_evaluation_does_not_repeat_a_constant_as_the_blind_model():
    rare = np.where(np.arange(300) % 30 == 0, "bad", "good")
    assert repr(quick(n_trials=1).fit(X, rare).evaluate()).count("Savings against") == 1


@pytest.mark.parametrize("toward", [None, "decisions"])
def test_rows_that_go_to_a_review_get_reasons_for_their_likeliest_class(toward):
    cells = {true: {action: 6 * (action != true) for action in GRADES} | {"review": 2.5} for true in GRADES}
    rows, labels = graded()
    search = quick(CostMatrix(cells, rows="true"), n_trials=1).fit(rows, labels)
    likeliest = search.classes_[search.predict_proba(rows).argmax(axis=1)]
    decisions = search.predict(rows)
    reasons = search.reasons(rows, top=1, toward=None if toward is None else decisions)
    is_reviewed = decisions == "review"
    assert is_reviewed.any()
    assert reasons.reason_1.notna().mean() > 0.9
    assert reasons.contribution_1[is_reviewed].equals(search.reasons(rows, 1, likeliest).contribution_1[is_reviewed])
