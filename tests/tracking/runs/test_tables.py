"""What the tables of MLflow's UI show of a study, of its trials and of its companions."""

import copy
import json
from pathlib import Path
from types import SimpleNamespace

import mlflow
import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from support import graded, loans, mlflow_client, quick, runs_of_kind, tiny

from costopt import Column, CostMatrix, MaxRate, MLflowTracker
from costopt.decisions.costs.wording import costs_in_words
from costopt.search.storage import records
from costopt.tracking.runs.trial_description import describe_trial
from costopt.tracking.ui.server import default_uri
from costopt.tracking.ui.views import save_views

X, y = loans()
pytestmark = pytest.mark.usefixtures("no_pictures")


def parent_of(search):
    return mlflow_client(search.tracking_uri_).get_run(search.run_id_)


def to_four_digits(number):
    return float(f"{number:.4g}")


def test_costs_in_words():
    per_row = CostMatrix([[0, Column("amount", 0.5)], [1, -2]], rows="true", classes=["bad", "good"])
    assert costs_in_words(per_row, 0) == "fn 0.5 × amount, fp 1, tn -2 (positive: bad)"


@pytest.fixture(scope="module")
def same_rows(new_folder):
    """Three studies of the same rows, whose labels have signs that MLflow refuses in a name."""
    labels = ["<30", ">30", "NO"]
    rows, grades = graded(300, labels=labels)

    def fit(table, mistake_cost):
        costs = CostMatrix(mistake_cost * (1 - np.eye(3)), rows="true", classes=labels)
        return tiny(costs, tracking=True, constraints=[MaxRate("NO", 0.5)]).fit(table, grades)

    with new_folder():
        return SimpleNamespace(first=fit(rows, 1), fewer_columns=fit(rows[["a"]], 1), other_costs=fit(rows, 2))


def data_set_of(search):
    return parent_of(search).inputs.dataset_inputs[0].dataset


def test_studies_that_differ_only_in_their_features_share_a_data_set(same_rows):
    assert data_set_of(same_rows.fewer_columns).digest == data_set_of(same_rows.first).digest


def test_other_costs_make_another_data_set(same_rows):
    assert data_set_of(same_rows.other_costs).digest != data_set_of(same_rows.first).digest


def test_the_data_set_lists_the_columns(same_rows):
    columns = json.loads(data_set_of(same_rows.first).schema)["mlflow_colspec"]
    assert [column["name"] for column in columns] == ["a", "b", "c"]


def test_a_constraint_is_shown_in_words(same_rows):
    assert parent_of(same_rows.first).data.params["constraints"] == "At most 50% of cases get “NO”"


def test_a_trial_and_its_parent_name_the_thresholds_alike(same_rows):
    trial = runs_of_kind(mlflow_client(same_rows.first.tracking_uri_), "trial")[0]
    for names in (trial.data.params, parent_of(same_rows.first).data.metrics):
        thresholds = {name for name in names if name.startswith("threshold_")}
        assert thresholds == {"threshold_below_30", "threshold_above_30", "threshold_NO"}


@pytest.fixture(scope="module")
def blended(new_folder):
    """A study that was first run without companions, and then resumed with a good one and a useless one."""
    options = {"tracking": True, "study_name": "s", "n_trials": 1}
    companions = {"linear": LogisticRegression(), "constant": DummyClassifier()}
    with new_folder():
        earlier = quick(**options).fit(X, y)
        search = quick(companions=companions, **options).fit(X, y)
        runs = {run.info.run_name: run.data for run in runs_of_kind(mlflow_client(), "companion")}
    return SimpleNamespace(
        earlier=earlier, search=search, linear=runs["companion linear"], constant=runs["companion constant"]
    )


def test_a_companion_is_a_child_of_the_studys_run(blended):
    assert blended.linear.tags["mlflow.parentRunId"] == blended.earlier.run_id_


def test_a_companion_shows_its_weight(blended):
    assert blended.linear.metrics["weight"] == blended.search.blend_["linear"] > 0
    assert blended.constant.metrics["weight"] == 0


def test_a_companion_shows_its_cost(blended):
    assert blended.linear.metrics["cv_cost"] < blended.constant.metrics["cv_cost"]


def test_the_parent_names_only_the_companions_that_helped(blended):
    assert parent_of(blended.search).data.tags["costopt.blend"] == f"linear {blended.search.blend_['linear']:.0%}"


def test_the_file_of_best_settings_has_the_blends_threshold(blended):
    search = blended.search
    file = mlflow_client(search.tracking_uri_).download_artifacts(search.run_id_, "best_params.json")
    logged = json.loads(Path(file).read_text())
    assert logged["threshold_bad"] == search.thresholds_["bad"] != blended.earlier.thresholds_["bad"]


def test_the_served_model_is_the_blend(blended):
    served = mlflow.pyfunc.load_model(blended.search.model_uri_)
    assert served.predict(X).probability_bad.to_numpy() == pytest.approx(blended.search.predict_proba(X)[:, 0])


def test_a_served_blend_requires_scikit_learn(blended):
    assert "scikit-learn==" in Path(blended.search.model_uri_, "requirements.txt").read_text()


@pytest.fixture(scope="module")
def twelve_trials(new_folder):
    with new_folder():
        return quick(tracking=True, n_trials=12, constraints=[MaxRate("bad", 0.2)]).fit(*loans(900))


@pytest.fixture(scope="module")
def trial_runs(twelve_trials):
    """The trials' runs, in the order of the UI's table."""
    runs = runs_of_kind(mlflow_client(twelve_trials.tracking_uri_), "trial")
    return sorted(runs, key=lambda run: run.data.metrics["order"])


def test_every_trial_has_a_cost_and_the_cheapest_comes_first(trial_runs):
    costs = [run.data.metrics["cost"] for run in trial_runs]
    assert len(costs) == 12
    assert costs == sorted(costs)


def test_the_first_line_is_the_chosen_trial(twelve_trials, trial_runs):
    assert trial_runs[0].info.run_name == f"trial {twelve_trials.best_trial_} (chosen)"
    assert trial_runs[0].data.metrics["cost"] == to_four_digits(twelve_trials.best_cost_)


def test_the_chosen_trial_shows_its_threshold_beside_the_models(twelve_trials, trial_runs):
    best_trial = twelve_trials.study_.trials[twelve_trials.best_trial_]
    metrics = trial_runs[0].data.metrics
    assert metrics["threshold_bad"] == to_four_digits(best_trial.params["threshold_bad"])
    assert metrics["model_threshold_bad"] == to_four_digits(twelve_trials.thresholds_["bad"])


def test_a_pruned_trials_name_says_that_its_cost_is_projected(trial_runs):
    for run in trial_runs:
        assert ("projected" in run.info.run_name) == (run.data.tags["costopt.state"] == "pruned")


def test_a_runner_ups_name_says_whether_it_is_in_the_model(trial_runs):
    for run in trial_runs[1:]:
        assert ("in the model" in run.info.run_name) == (run.data.metrics.get("weight", 0) > 0)


def test_a_study_without_a_name_is_called_by_its_method_and_its_rows(twelve_trials):
    assert parent_of(twelve_trials).info.run_name == "outcome: XGBoost, 900 rows"


def test_the_description_says_what_the_search_gained(twelve_trials):
    assert "The search gained" in parent_of(twelve_trials).data.tags["mlflow.note.content"]


def test_a_trial_that_misses_a_limit_is_listed_after_a_dearer_one_that_meets_it():
    study = tiny().fit(X, y).study_
    spec = records.read(study.user_attrs, "costopt:spec")
    dear_trial = study.trials[0]
    missing_trial = copy.deepcopy(dear_trial)
    missing_trial.user_attrs[records.OUTCOME] |= {"cv_cost": 0.0, "shortfall": 0.1, "nearest": [0.3]}

    dear = describe_trial(dear_trial, spec).metrics
    missing = describe_trial(missing_trial, spec).metrics

    assert missing["cost"] < dear["cost"]
    assert missing["order"] > dear["order"]


def test_the_ui_opens_the_study_that_was_resumed():
    for name, n_trials in (("a", 1), ("b", 1), ("a", 2)):
        tiny(tracking=True, study_name=name, n_trials=n_trials).fit(X, y)
    assert save_views(default_uri(Path("mlruns").resolve()), None)[0].title == "Trials of a"


@pytest.fixture(scope="module")
def titles_of_views(new_folder):
    """What `costopt ui` links to after a study in the experiment a, and then one with a companion in b."""
    with new_folder():
        tiny(tracking=MLflowTracker(experiment="a")).fit(X, y)
        latest = tiny(tracking=MLflowTracker(experiment="b"), companions={"linear": LogisticRegression()}).fit(X, y)
        return [view.title for view in save_views(latest.tracking_uri_, None)]


def test_companions_show_in_a_studys_name(titles_of_views):
    assert titles_of_views[0] == "Trials of outcome: XGBoost with companions, 600 rows"


def test_each_experiment_gets_a_table_of_its_studies(titles_of_views):
    assert titles_of_views[1:] == ["Compare studies in the experiment b", "Compare studies in the experiment a"]
