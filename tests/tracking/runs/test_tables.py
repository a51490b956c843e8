"""What the runs show, and what a resume does to them."""

import copy
import json
import math
import sys
import zipfile
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import FunctionTransformer
from support import all_runs, finish, graded, loans, mlflow_client, quick, run, start_python

import costopt
from costopt import Column, CostMatrix, MaxRate, MLflowTracker
from costopt.decisions.costs.wording import costs_in_words
from costopt.search.storage import records
from costopt.tracking.runs.model_code import requirements_of
from costopt.tracking.runs.trial_description import describe_trial
from costopt.tracking.ui.server import default_uri
from costopt.tracking.ui.views import save_views

X, y = loans()
pytestmark = pytest.mark.usefixtures("no_pictures")


def test_costs_in_words():
    per_row = CostMatrix([[0, Column("amount", 0.5)], [1, -2]], rows="true", classes=["bad", "good"])
    assert costs_in_words(per_row, 0) == "fn 0.5 × amount, fp 1, tn -2 (positive: bad)"


def test_trials_and_the_parent_share_keys_and_studies_on_the_same_rows_share_a_data_set():
    labels = ["<30", ">30", "NO"]
    rows, labelled = graded(300, labels=labels)
    costs = CostMatrix(1 - np.eye(3), rows="true", classes=labels)
    searches = [
        quick(own, tracking=True, n_trials=1, constraints=[MaxRate("NO", 0.5)]).fit(table, labelled)
        for own, table in (
            (costs, rows),
            (costs, rows[["a"]]),
            (CostMatrix(2 - 2 * np.eye(3), rows="true", classes=labels), rows),
        )
    ]
    parents = [mlflow_client().get_run(search.run_id_) for search in searches]
    data = [parent.inputs.dataset_inputs[0].dataset for parent in parents]
    assert data[0].digest == data[1].digest != data[2].digest
    assert [column["name"] for column in json.loads(data[0].schema)["mlflow_colspec"]] == ["a", "b", "c"]
    assert parents[0].data.params["constraints"] == "At most 50% of cases get “NO”"
    child = all_runs(mlflow_client(), "tags.`costopt.kind` = 'trial'")[0]
    for keys in (child.data.params, parents[0].data.metrics):
        assert {key for key in keys if key.startswith("threshold_")} == {
            f"threshold_{one}" for one in ("below_30", "above_30", "NO")
        }


def test_a_resume_keeps_the_users_text_and_marks_one_model():
    def fit(n_trials, name="first", **options):
        tracker = MLflowTracker(run_name=name, tags={"name": name})
        options = {"strategy": ["threshold", "metacost"], "n_bags": 2, "study_name": "s", "pruner": None} | options
        return quick(tracking=tracker, n_trials=n_trials, **options).fit(X, y)

    first, client = fit(1, start_from={"strategy": "threshold", "n_estimators": 1, "max_depth": 1}), mlflow_client()
    note = client.get_run(first.run_id_).data.tags["mlflow.note.content"]
    client.set_tag(first.run_id_, "mlflow.note.content", f"Checked by audit. {note} Keep \\1 this.")
    second = fit(2, "second", start_from={"strategy": "metacost"})
    parent = client.get_run(first.run_id_)
    assert second.thresholds_ is None and math.isnan(parent.data.metrics["threshold_bad"])
    assert not [name for name in parent.data.tags if name.startswith("best_threshold")]
    text = parent.data.tags["mlflow.note.content"]
    assert text.startswith("Checked by audit.") and text.endswith("Keep \\1 this.") and "Trial 1 was chosen" in text
    assert (parent.info.run_name, parent.data.tags["name"]) == ("second", "second")
    client.set_tag(first.run_id_, "mlflow.note.content", "Mine alone")
    third = fit(3, "second", start_from={"strategy": "threshold", "n_estimators": 1, "max_depth": 2})
    assert third.model_uri_ == second.model_uri_ != first.model_uri_
    assert client.get_run(first.run_id_).data.tags["mlflow.note.content"] == "Mine alone"
    models = {one.name.rpartition(" ")[0]: one for one in client.search_logged_models([parent.info.experiment_id])}
    assert {name: one.tags["costopt.current"] for name, one in models.items()} == {
        "first, trial 0": "false",
        "second, trial 1": "true",
    }
    current = models["second, trial 1"]
    assert [models[name].tags["mlflow.source.name"] for name in sorted(models)] == [
        f"replaced in run {first.run_id_[:6]}",
        f"current in run {first.run_id_[:6]}",
    ]
    assert current.params["strategy"] == "metacost" and "estimated_cost" in {metric.key for metric in current.metrics}
    trials = sorted(all_runs(client, "tags.`costopt.kind` = 'trial'"), key=lambda one: one.data.metrics["rank"])
    assert [one.info.run_name for one in trials][0] == "trial 1 (chosen)" and "chosen" not in trials[
        1
    ].info.run_name + trials[2].info.run_name
    assert [view.title for view in save_views(client.tracking_uri, "second")] == ["Trials of second", "Compare studies"]
    assert "The studies there are 'second'" in run("ui", "third").stderr


def test_each_companion_is_a_child_run_and_the_blend_is_served():
    options = {"tracking": True, "study_name": "s", "n_trials": 1}
    plain = quick(**options).fit(X, y)
    search = quick(companions={"linear": LogisticRegression(), "constant": DummyClassifier()}, **options).fit(X, y)
    runs = {one.info.run_name: one.data for one in all_runs(mlflow_client(), "tags.`costopt.kind` = 'companion'")}
    assert runs["companion linear"].metrics["weight"] == search.blend_["linear"] > 0
    assert (
        runs["companion constant"].metrics["weight"] == 0
        and runs["companion linear"].tags["mlflow.parentRunId"] == plain.run_id_
    )
    assert runs["companion linear"].metrics["cv_cost"] < runs["companion constant"].metrics["cv_cost"]
    client = mlflow_client()
    assert client.get_run(search.run_id_).data.tags["costopt.blend"] == f"linear {search.blend_['linear']:.0%}"
    logged = json.loads(Path(client.download_artifacts(search.run_id_, "best_params.json")).read_text())
    assert logged["threshold_bad"] == search.thresholds_["bad"] != plain.thresholds_["bad"]
    served = mlflow.pyfunc.load_model(search.model_uri_)
    assert served.predict(X).probability_bad.to_numpy() == pytest.approx(search.predict_proba(X)[:, 0])
    assert "scikit-learn==" in Path(search.model_uri_, "requirements.txt").read_text()


def test_the_signature_has_inputs_and_takes_what_predict_takes():
    table = X.assign(
        region=X.region.astype("category"),
        count=pd.array([1, None, 3] * 200, "Int64"),
        flag=X.debt > 0,
        opened=pd.date_range("2020-01-01", periods=600, tz="Europe/Paris"),
        waited=pd.to_timedelta(X.amount, "D"),
        price=X.amount.map("${:.2f}".format),
        id=range(600),
    )
    search = quick(tracking=True, n_trials=1, ignore="id").fit(table, y)
    served = mlflow.pyfunc.load_model(search.model_uri_)
    assert served.metadata.get_input_schema().input_names() == list(table)
    for rows in (
        table,
        table.drop(columns="id").iloc[::-1, ::-1].assign(more=1),
        table.assign(income=1, region=None),
        table[:0],
    ):
        assert served.predict(rows).probability_bad.tolist() == search.predict_proba(rows)[:, 0].tolist()
    example = served.metadata.load_input_example(search.model_uri_)
    assert len(served.predict(example)) == 1 and example.income[0] not in set(table.income)
    unnamed = quick(tracking=True, n_trials=1).fit(values := X[["income", "debt"]].to_numpy(), y)
    assert (
        mlflow.pyfunc.load_model(unnamed.model_uri_).predict(values).decision.tolist()
        == unnamed.predict(values).tolist()
    )
    assert (costopt.load(unnamed.model_uri_).predict(values) == unnamed.predict(values)).all()


@pytest.mark.slow
def test_a_preprocessors_own_module_travels_and_its_packages_are_required(monkeypatch, tmp_path):
    Path("source").mkdir()
    Path("source/own_steps.py").write_text("def numbers(table):\n    return table[['income', 'debt']]\n")
    monkeypatch.syspath_prepend(tmp_path / "source")
    step = FunctionTransformer(__import__("own_steps").numbers)
    folder = quick(tracking=True, n_trials=1, preprocessor=step).fit(X, y).model_uri_
    del sys.modules["own_steps"]
    assert "own_steps.py" in zipfile.ZipFile(f"{folder}/code.zip").namelist()
    code = "import sys, mlflow, support; print(len(mlflow.pyfunc.load_model(sys.argv[1]).predict(support.loans()[0])))"
    assert finish(start_python(code, folder))[0].strip() == "600"
    assert any(line.startswith("optuna==") for line in requirements_of(True, ["optuna.study.Study"]).packages)


def test_a_package_from_conda_is_required_though_it_records_where_it_was_built(monkeypatch, tmp_path):
    (info := tmp_path / "brewed-1.2.dist-info").mkdir()
    (info / "METADATA").write_text("Name: brewed\nVersion: 1.2\n")
    (info / "top_level.txt").write_text("brewed\n")
    (info / "direct_url.json").write_text('{"dir_info": {}, "url": "file:///build/work"}')
    monkeypatch.syspath_prepend(tmp_path)
    for installer, is_required in (("conda", True), ("pip\n", False)):
        (info / "INSTALLER").write_text(installer)
        required, carried = requirements_of(True, ["brewed.Step"])
        assert ("brewed==1.2" in required, carried) == (is_required, [] if is_required else ["brewed"])


def test_a_registration_shows_on_the_model_and_a_refused_one_leaves_nothing(monkeypatch):
    search, client = quick(tracking=True, n_trials=1).fit(X, y), mlflow_client()
    for name, alias in (("credit", "v1"), ("credit", "Latest"), ("credit", "a b"), ("a/b", None)):
        with pytest.raises(ValueError, match="MLflow (refuses|cannot)"):
            search.register(name, alias)
    assert [search.register("credit", "v1_live"), search.register("other")] == ["models:/credit/1", "models:/other/1"]

    def forbidden(*arguments):
        raise MlflowException("No permission")

    monkeypatch.setattr(mlflow.MlflowClient, "set_registered_model_alias", forbidden)
    for name in ("credit", "third"):
        with pytest.raises(MlflowException, match="No permission"):
            search.register(name, "live")
    assert len(client.search_model_versions()) == len(client.search_registered_models()) == 2
    model = client.get_logged_model(client.get_run(search.run_id_).data.tags["costopt.model_id"])
    versions = json.loads(model.tags["mlflow.modelVersions"])
    assert [(one["name"], int(one["version"])) for one in versions] == [("credit", 1), ("other", 1)]


def test_the_command_line_refuses_an_alias_before_the_study():
    X.assign(outcome=y).to_csv("loans.csv", index=False)
    costs = ("--target", "outcome", "--positive", "bad", "--fn", 5, "--fp", 1)
    assert "refuses the alias 'v1'" in run("tune", "loans.csv", *costs, "--register", "credit@v1").stderr
    assert not Path("mlruns").exists()


def test_every_trial_has_one_cost_and_those_in_the_model_show_its_thresholds():
    limit = [costopt.MaxRate("bad", 0.2)]
    search = quick(tracking=True, n_trials=12, constraints=limit).fit(*loans(900))
    runs = sorted(all_runs(mlflow_client(), "tags.`costopt.kind` = 'trial'"), key=lambda one: one.data.metrics["order"])
    costs = [one.data.metrics["cost"] for one in runs]
    assert len(runs) == 12 and costs == sorted(costs) and costs[0] == float(f"{search.best_cost_:.4g}")
    assert runs[0].info.run_name == f"trial {search.best_trial_} (chosen)"
    assert runs[0].data.metrics["model_threshold_bad"] == float(f"{search.thresholds_['bad']:.4g}")
    own = search.study_.trials[search.best_trial_].params["threshold_bad"]
    assert runs[0].data.metrics["threshold_bad"] == float(f"{own:.4g}")
    for one in runs[1:]:
        assert ("projected" in one.info.run_name) == (one.data.tags["costopt.state"] == "pruned")
        assert ("in the model" in one.info.run_name) == (one.data.metrics.get("weight", 0) > 0)
    parent = mlflow_client().get_run(search.run_id_)
    assert (
        parent.info.run_name.endswith(": XGBoost, 900 rows")
        and "The search gained" in parent.data.tags["mlflow.note.content"]
    )


def test_the_ui_opens_the_study_that_was_resumed():
    for name, n_trials in (("a", 1), ("b", 1), ("a", 2)):
        quick(tracking=True, study_name=name, n_trials=n_trials).fit(*loans())
    assert save_views(default_uri(Path("mlruns").resolve()), None)[0].title == "Trials of a"


def test_a_trial_that_misses_a_limit_is_listed_after_a_dearer_one_that_meets_it():
    search = quick(n_trials=1).fit(X, y)
    trial, spec = search.study_.trials[0], records.read(search.study_.user_attrs, "costopt:spec")
    missing = copy.deepcopy(trial)
    missing.user_attrs[records.OUTCOME] |= {"cv_cost": 0.0, "shortfall": 0.1, "nearest": [0.3]}
    met, missed = (describe_trial(version, spec).metrics for version in (trial, missing))
    assert missed["cost"] < met["cost"] and missed["order"] > met["order"]


def models_of(search):
    client = mlflow.MlflowClient(search.tracking_uri_)
    return client.search_logged_models([client.get_run(search.run_id_).info.experiment_id])


def current_models(search):
    return [model for model in models_of(search) if model.tags["costopt.current"] == "true"]


def test_after_a_warm_start_the_current_model_has_one_estimate_which_is_the_latest():
    search = quick(tracking=True, warm_start=True, n_trials=1).fit(X, y)
    run_id = search.run_id_
    for n_trials in (2, 4):
        search.set_params(n_trials=n_trials).fit(X, y)
    (current,) = current_models(search)
    estimates = [metric.value for metric in current.metrics if metric.key == "estimated_cost"]
    assert estimates == [search.estimated_cost_.value] and search.run_id_ == run_id


def test_after_a_deleted_run_one_model_is_current():
    search = quick(tracking=True, study_name="s", n_trials=1).fit(X, y)
    mlflow_client().delete_run(search.run_id_)
    search.fit(X, y)
    assert len(models_of(search)) == 2 and [model.source_run_id for model in current_models(search)] == [search.run_id_]


def test_load_takes_every_form_of_registry_uri():
    first, second = (quick(tracking=True, n_trials=1, random_state=seed).fit(X, y) for seed in (1, 2))
    first.register("risk@eu", "live")
    second.register("risk@eu")
    with pytest.warns(FutureWarning):
        mlflow_client().transition_model_version_stage("risk@eu", "1", "Production")
    for suffix, search in {"/production": first, "@live": first, "/LATEST": second, "/2": second}.items():
        assert costopt.load(f"models:/risk@eu{suffix}").thresholds_ == search.thresholds_
    with pytest.raises(FileNotFoundError, match="no version in the stage 'Staging'"):
        costopt.load("models:/risk@eu/Staging")


def test_each_experiment_gets_a_table_of_its_studies_and_companions_show_in_the_name():
    quick(tracking=MLflowTracker(experiment="a"), n_trials=1).fit(X, y)
    search = quick(tracking=MLflowTracker(experiment="b"), n_trials=1, companions={"linear": LogisticRegression()})
    assert [view.title for view in save_views(search.fit(X, y).tracking_uri_, None)] == [
        "Trials of outcome: XGBoost with companions, 600 rows",
        "Compare studies in the experiment b",
        "Compare studies in the experiment a",
    ]
