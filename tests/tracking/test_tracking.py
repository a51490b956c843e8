"""A tracked study from end to end, in a local store."""

import json
import re
import shutil
import signal
import subprocess
import sys
import urllib.error
import urllib.request
import warnings
from pathlib import Path
from types import SimpleNamespace

import mlflow
import numpy as np
import optuna
import pandas as pd
import pytest
import sqlalchemy
from optuna.distributions import CategoricalDistribution
from support import (
    COSTS,
    REPOSITORY,
    all_runs,
    assert_mirrored,
    finish,
    free_port,
    graded,
    is_listening,
    loans,
    mlflow_client,
    mlflow_process,
    quick,
    run,
    runs_of_kind,
    start_python,
    tiny,
    wait_until,
)

import costopt
from costopt import Column, CostMatrix, CostObjective, FoldPruner, MLflowTracker
from costopt.tracking.local_store import local_uri
from costopt.tracking.ui.views import save_views

X, y = loans()
X = X.assign(
    region=X.region.astype("category").mask(X.amount > 9),
    age=(X.income * 9).round().astype("Int64"),
    branch=np.where(X.debt > 1, "01", "02"),
)
PER_ROW = CostMatrix.binary("bad", fn=Column("amount"), fp=1)


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    """One study, in a folder whose name MLflow and SQLAlchemy could misread."""
    name = "é 100%20 ?"
    if sqlalchemy.__version__.startswith("2.0"):
        name = "é 100%20"  # It cannot open a path that has a question mark.
    folder = tmp_path_factory.mktemp("tracked") / name
    folder.mkdir()
    space = {"max_delta_step": CategoricalDistribution([0, 1, -1])}
    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning, match="failed") as warned:
        patch.chdir(folder)
        search = quick(PER_ROW, n_trials=12, tracking=True, study_name="loans", search_space=space).fit(X, y)
    assert all("Trial" in str(warning.message) for warning in warned if warning.category is UserWarning)
    search.folder = folder
    search.uri = local_uri(folder / "mlruns")
    return search


def copy_of_model(search):
    return shutil.copytree(search.model_uri_, Path("model").resolve())


@pytest.fixture(scope="module")
def trials_and_runs(tracked):
    """Each trial of the tracked study, with its child run."""
    runs = runs_of_kind(mlflow_client(tracked.uri), "trial")
    run_by_number = {int(run.data.tags["costopt.trial"]): run for run in runs}
    return [(trial, run_by_number[trial.number]) for trial in tracked.study_.trials]


def test_every_trial_is_a_child_run_of_one_finished_parent(tracked, trials_and_runs):
    parent = assert_mirrored(tracked.study_, mlflow_client(tracked.uri))
    assert (parent.info.run_id, parent.info.status) == (tracked.run_id_, "FINISHED")
    assert {child.data.tags["costopt.state"] for _, child in trials_and_runs} == {"complete", "pruned", "failed"}


def test_a_setting_is_rounded_in_the_params_and_exact_in_a_tag(trials_and_runs):
    for trial, child in trials_and_runs:
        assert child.data.params["eta"] == f"{trial.params['eta']:.4g}"
        assert json.loads(child.data.tags["costopt.params"])["eta"] == trial.params["eta"]


def test_only_a_complete_trial_has_thresholds_and_a_cv_cost(trials_and_runs):
    for trial, child in trials_and_runs:
        is_complete = trial.state.name == "COMPLETE"
        assert ("threshold_bad" in child.data.params) == is_complete
        assert child.data.metrics.get("cv_cost") == (trial.value if is_complete else None)


def test_a_trials_value_is_its_projected_cost(trials_and_runs):
    for trial, child in trials_and_runs:
        assert child.data.metrics.get("projected_cost") == (None if pd.isna(trial.value) else trial.value)


def test_a_pruned_trial_says_so_and_has_a_partial_cost(trials_and_runs):
    for trial, child in trials_and_runs:
        is_pruned = trial.state.name == "PRUNED"
        assert ("(pruned)" in child.info.run_name) == is_pruned
        assert ("partial_cost" in child.data.metrics) == is_pruned


def test_a_failed_trial_has_its_error(trials_and_runs):
    for trial, child in trials_and_runs:
        assert ("max_delta_step" in child.data.tags.get("costopt.error", "")) == (trial.state.name == "FAIL")


def test_each_fold_is_a_step(tracked, trials_and_runs):
    client = mlflow_client(tracked.uri)
    for trial, child in trials_and_runs:
        if trial.state.name != "FAIL":
            steps = sorted(metric.step for metric in client.get_metric_history(child.info.run_id, "fold_cost"))
            assert steps == list(range(1, int(child.data.metrics["folds"]) + 1))


def test_only_the_best_trial_is_chosen(tracked, trials_and_runs):
    chosen = [trial.number for trial, child in trials_and_runs if "costopt.chosen" in child.data.tags]
    assert chosen == [tracked.best_trial_]


def test_the_parent_shows_the_result(tracked):
    parent = mlflow_client(tracked.uri).get_run(tracked.run_id_).data
    assert parent.metrics["estimated_cost"] == tracked.estimated_cost_.value
    assert parent.metrics["threshold_bad"] == tracked.thresholds_["bad"]
    assert json.loads(parent.tags["costopt.params"]) == tracked.best_params_


def test_the_parent_shows_the_options(tracked):
    params = mlflow_client(tracked.uri).get_run(tracked.run_id_).data.params
    assert params["costs"] == "fn amount, fp 1 (positive: bad)"
    assert {"data_fingerprint", "folds_fingerprint", "strategy"} <= set(params)


def test_nothing_is_written_outside_mlruns(tracked):
    assert [path.name for path in tracked.folder.parent.iterdir()] == [tracked.folder.name]
    assert [path.name for path in tracked.folder.iterdir()] == ["mlruns"]


@pytest.fixture(scope="module")
def artifacts(tracked):
    return Path(mlflow_client(tracked.uri).download_artifacts(tracked.run_id_, ""))


def test_the_parent_holds_the_model(tracked, artifacts):
    assert np.array_equal(costopt.load(artifacts / "model.costopt").predict(X), tracked.predict(X))


def test_the_parent_holds_the_report_and_its_plots(artifacts):
    assert "should save" in (artifacts / "report.html").read_text()
    assert len(list(artifacts.glob("plots/*.svg"))) == 9


def test_the_mlflow_model_takes_the_training_frame(tracked):
    folder = copy_of_model(tracked)  # MLflow cannot load from a path with %20 in it.
    table = mlflow.pyfunc.load_model(folder).predict(X)
    assert list(table) == ["decision", "probability_bad", "probability_good"]
    assert table.decision.tolist() == tracked.predict(X).tolist()


def test_the_mlflow_model_loads_without_costopt_or_pickle(tracked):
    folder = copy_of_model(tracked)
    assert not [path for path in folder.rglob("*") if path.suffix in (".pkl", ".pickle")]
    assert not any(
        "costopt" in (folder / name).read_text() for name in ("requirements.txt", "conda.yaml", "python_env.yaml")
    )
    code = """
import sys, mlflow, pandas
sys.meta_path[:] = [finder for finder in sys.meta_path if "costopt" not in repr(finder)]
sys.modules.update(dict.fromkeys(["optuna", "tqdm", "filelock"]))
rows = pandas.DataFrame([{"income": 0, "debt": 3, "region": "north", "amount": 9, "age": 1, "branch": "02"}])
print(mlflow.pyfunc.load_model(sys.argv[1]).predict(rows).decision[0], sys.modules["costopt"].__file__)"""
    assert finish(start_python(code, folder))[0].strip() == f"bad {folder}/code.zip/costopt/__init__.py"


# These rows have a gap, an unknown level, and whole numbers in a column that had floats.
REQUESTED = X.head(60).assign(amount=X.amount.round().astype(int), region=["mars", None, "south"] * 20)
REQUESTED.loc[0, "debt"] = np.nan
RECORDS = json.loads(REQUESTED.to_json(orient="records", double_precision=15))
JSON_BODIES = {
    "dataframe_records": RECORDS,
    "dataframe_split": json.loads(REQUESTED.to_json(orient="split", double_precision=15)),
    "inputs": {name: [record[name] for record in RECORDS] for name in REQUESTED},
    "instances": RECORDS,
}


class TestServingOverHttp:
    @pytest.fixture(scope="class")
    def post(self, tracked, new_folder):
        """A function that sends a request to MLflow's model server, and returns its answers as a table."""
        port = free_port()

        def post(body, kind="application/json"):
            address = f"http://127.0.0.1:{port}/invocations"
            request = urllib.request.Request(address, body.encode(), {"Content-Type": kind})
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
                return pd.DataFrame(json.load(response)["predictions"])

        with new_folder():
            model = str(copy_of_model(tracked))
            with mlflow_process("models", "serve", "-m", model, "--env-manager", "local", port=port):
                yield post

    @pytest.mark.parametrize("form", JSON_BODIES)
    def test_each_form_of_json_is_decided_as_predict_does(self, tracked, post, form):
        answers = post(json.dumps({form: JSON_BODIES[form]}))
        assert answers.decision.tolist() == tracked.predict(REQUESTED).tolist()
        assert answers.probability_bad.tolist() == pytest.approx(tracked.predict_proba(REQUESTED)[:, 0])

    def test_csv_is_decided_as_predict_does(self, tracked, post):
        answers = post(REQUESTED.to_csv(index=False), "text/csv")
        assert answers.probability_bad.tolist() == pytest.approx(tracked.predict_proba(REQUESTED)[:, 0])

    def test_a_single_row_with_a_gap_is_decided_as_among_others(self, tracked, post):
        answers = post(json.dumps({"dataframe_records": RECORDS[:1]}))
        assert answers.decision[0] == tracked.predict(REQUESTED)[0]

    def test_missing_columns_are_a_bad_request(self, post):
        with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
            post(json.dumps({"dataframe_records": [{"amount": 1}]}))
        assert "missing inputs" in refusal.value.read().decode()


@pytest.mark.slow
def test_the_ui_opens_on_the_trials_with_the_chosen_first_and_leaves_the_users_columns(tracked, page):
    shutil.copytree(tracked.folder / "mlruns", "mlruns")
    port = free_port()
    ui = subprocess.Popen(
        [sys.executable, "-m", "costopt", "ui", "--port", str(port)], stdout=subprocess.PIPE, text=True
    )
    try:
        trials, studies = re.findall(r"http://127.0.0.1\S+", "".join(ui.stdout.readline() for _ in range(4)))
        page.set_viewport_size({"width": 1280, "height": 800})
        page.set_default_timeout(45_000)
        page.goto(trials)
        page.wait_for_selector(f".ag-row[row-index='0'] >> text='trial {tracked.best_trial_} (chosen)'")
        table = page.locator(".ag-root").bounding_box()
        for name in ("cost", "threshold_bad", "eta"):
            header = page.wait_for_selector(f".ag-header-cell >> text='{name}'").bounding_box()
            assert header["x"] + header["width"] < table["x"] + table["width"]
        page.set_viewport_size({"width": 3200, "height": 1400})
        page.goto(studies)
        page.wait_for_selector(".ag-row >> text='no companions'")
        page.go_back()
        page.wait_for_selector(".ag-row >> text=(pruned)")
        assert "estimated_cost" not in page.inner_text(".ag-header")
        assert "threshold_bad" not in page.evaluate("JSON.stringify(localStorage)")  # Where the user's own columns are.
        page.goto(trials + "&compareRunsMode=CHART")
        for axis in ("eta", "max_depth", "gamma", "lambda", "scale_pos_weight", "threshold_bad", "cv_cost"):
            page.wait_for_selector(f".parcoords .dimension >> text={axis}")
        bars = page.locator(".js-plotly-plot").first.locator(".bars .point")
        wait_until(lambda: bars.count() >= sum(trial.state.name != "FAIL" for trial in tracked.study_.trials), 45)
        page.goto(studies)
        page.wait_for_selector(".ag-header-cell >> text='estimated_cost'")
        page.click(".ag-row >> text='loans'")
        page.goto(re.sub(r"(#[^?]*).*", r"\1", page.url) + "/artifacts/report.html?workflowType=machine_learning")
        assert "should save" in page.frame_locator("iframe").locator("h1").inner_text()
        page.click("text='plots'")
        page.click("text='cost_curve.svg'")
        page.wait_for_function("[...document.images].some(image => image.naturalWidth == 422)")
    finally:
        page.close()
        ui.send_signal(signal.SIGTERM)
        ui.wait(60)
    wait_until(lambda: not is_listening(port), 30)


def test_a_copied_folder_resumes_and_never_writes_into_the_original(tracked, no_pictures):
    def contents():
        return {path: path.read_bytes() for path in tracked.folder.rglob("*") if path.is_file()}

    before = contents()
    shutil.copytree(tracked.folder / "mlruns", "mlruns")
    options = {"tracking": True, "study_name": "loans", "search_space": tracked.search_space}
    same = quick(PER_ROW, n_trials=12, **options).fit(X, y)
    assert Path(same.model_uri_).is_relative_to(Path.cwd())
    assert Path(same.model_uri_).parent.name == Path(tracked.model_uri_).parent.name
    assert mlflow.pyfunc.load_model(same.model_uri_).predict(X).decision.tolist() == tracked.predict(X).tolist()
    with warnings.catch_warnings(action="ignore"):  # Some of its trials fail.
        longer = quick(PER_ROW, n_trials=14, **options).fit(X, y)
    assert assert_mirrored(longer.study_, mlflow_client()).info.run_id == tracked.run_id_
    assert len(all_runs(mlflow_client(), "tags.`costopt.chosen` = 'true'")) == 1
    assert contents() == before


@pytest.fixture(scope="module")
def odd_names(new_folder):
    """A study whose labels, columns and names have characters that could break a query or a path."""
    labels = ["<=50K", ">=50K", "e\u0301/../%"]
    rows, grades = graded(200, labels=labels)
    costs = CostMatrix(1 - np.eye(3), rows="true", classes=labels)
    tracker = MLflowTracker(experiment="o'clock", run_name="é'\"", tags={"team": 7})
    with new_folder():
        search = quick(costs, n_trials=1, tracking=tracker, study_name="../a b'")
        search.fit(rows.set_axis(["[a]", "<b>", "c,d"], axis=1), grades)
        parent = assert_mirrored(search.study_, mlflow_client())
        return SimpleNamespace(search=search, parent=parent, folder=Path.cwd())


def test_each_odd_label_gets_a_threshold_of_its_own(odd_names):
    metrics = odd_names.parent.data.metrics
    logged = [value for name, value in metrics.items() if name.startswith("threshold_")]
    assert sorted(logged) == sorted(odd_names.search.thresholds_.values())


def test_the_users_name_and_tags_are_kept_as_text(odd_names):
    assert odd_names.parent.info.run_name == "é'\""
    assert odd_names.parent.data.tags["team"] == "7"


def test_a_studys_name_cannot_lead_out_of_its_folder(odd_names):
    assert [path.name for path in odd_names.folder.iterdir()] == ["mlruns"]
    assert len(list((odd_names.folder / "mlruns" / "studies").iterdir())) == 1


@pytest.fixture
def deleted_experiment(odd_names):
    """Work on a copy of that study's store, in which its experiment has been deleted."""
    shutil.copytree(odd_names.folder / "mlruns", "mlruns")
    mlflow_client().delete_experiment(odd_names.parent.info.experiment_id)


def test_fit_says_how_to_restore_a_deleted_experiment(deleted_experiment):
    with pytest.raises(ValueError, match="has been deleted.*restore_experiment"):
        quick(tracking=MLflowTracker(experiment="o'clock")).fit(*loans())


def test_sync_leaves_the_time_at_which_a_study_ended(no_pictures):
    search = tiny(tracking=True, study_name="ended").fit(X, y)
    end_time = mlflow_client().get_run(search.run_id_).info.end_time
    assert run("sync", "ended").exit_code == 0
    assert mlflow_client().get_run(search.run_id_).info.end_time == end_time


def test_sync_refuses_a_deleted_experiment(deleted_experiment):
    assert "has been deleted" in run("sync", "../a b'").stderr


def test_the_users_mlflow_state_is_left_alone_and_their_registry_takes_the_model():
    code = """
import logging, os, mlflow, optuna
from sklearn.decomposition import PCA
from support import *
skip_pictures()
mlflow.set_tracking_uri("sqlite:///own.db")
experiment = mlflow.set_experiment("mine").experiment_id
mlflow.xgboost.autolog(silent=True), mlflow.sklearn.autolog(silent=True)
def state():
    levels = [logging.getLogger(name).level for name in ("", "optuna", "mlflow")]
    return levels, {k: v for k, v in os.environ.items() if "MLFLOW" in k}, mlflow.get_tracking_uri()
before = state()
alone = quick(tracking=True, preprocessor=PCA(), ignore="region", n_trials=1).fit(*loans())
assert len(mlflow.search_runs()) == 2 and mlflow.active_run() is None
with mlflow.start_run() as outer:
    print("quiet from here", file=sys.stderr)
    nested = quick(tracking=True, n_trials=1).fit(*loans())
    assert mlflow.active_run().info.run_id == outer.info.run_id
    assert mlflow.get_run(outer.info.run_id).info.status == "RUNNING"
parent = mlflow.get_run(nested.run_id_)
assert (parent.data.tags["mlflow.parentRunId"], parent.info.experiment_id) == (outer.info.run_id, experiment)
assert state() == before
assert not mlflow.utils.autologging_utils.autologging_is_disabled("sklearn")
print("to here", file=sys.stderr)
version = mlflow.register_model(alone.model_uri_, "loans").version
registered = mlflow.pyfunc.load_model(f"models:/loans/{version}")
assert registered.metadata.get_output_schema().input_names()[0] == "decision"
assert registered.predict(loans()[0]).decision.tolist() == alone.predict(loans()[0]).tolist()"""
    out, err = finish(start_python(code))
    assert out == ""
    assert "quiet from here\nto here\n" in err


def test_the_tracker_in_a_users_own_study(no_pictures):
    objective = CostObjective(X, y, COSTS, cv=3)
    study = optuna.create_study(pruner=FoldPruner())
    study.optimize(objective, n_trials=2)
    logged_so_far = []

    def count(*_):
        logged_so_far.append(wait_until(lambda: len(all_runs(mlflow_client())) == len(study.trials) + 1))

    with pytest.raises(ZeroDivisionError), MLflowTracker() as tracker:
        study.optimize(objective, n_trials=6, callbacks=[tracker, count])
        study.optimize(lambda trial: 1 / 0, n_trials=1, callbacks=[tracker])
    parent = assert_mirrored(study, mlflow_client())
    assert (parent.info.run_id, parent.info.status, len(logged_so_far)) == (tracker.run_id, "FAILED", 6)
    assert (
        mlflow.pyfunc.load_model(tracker.model_uri).predict(X).decision.tolist()
        == objective.best_model(study).predict(X).tolist()
    )


def test_a_first_trial_that_raises_is_still_logged():
    study = optuna.create_study()
    objective = CostObjective(X, y, COSTS, search_space={"subsample": CategoricalDistribution([7])})
    with pytest.raises(ValueError, match="subsample"), MLflowTracker() as tracker:
        study.optimize(objective, n_trials=3, callbacks=[tracker])
    assert assert_mirrored(study, mlflow_client()).info.status == "FAILED"


def test_a_model_logged_by_costopt_1_finds_its_loader():
    fixtures = REPOSITORY / "tests" / "fixtures" / "format-1"
    Path("data").mkdir()
    shutil.copy(fixtures / "review.costopt", "data/model.costopt")
    Path("data/trusted.json").write_text("[]")
    mlflow.pyfunc.save_model("logged", loader_module="costopt.tracking.served", data_path="data", pip_requirements=[])
    rows = pd.read_csv(fixtures / "review.csv")
    assert mlflow.pyfunc.load_model("logged").predict(rows).decision.tolist() == rows.decision.tolist()


@pytest.fixture(scope="module")
def untracked_model():
    return tiny().fit(X, y).with_base_rates({"bad": 0.5})


def test_a_model_is_registered_and_found_again_without_a_study(untracked_model):
    model = untracked_model
    assert costopt.register(model, "watched", "champion") == "models:/watched/1"
    assert costopt.compare({"a": model, "b": "models:/watched@champion"}, X[:50], y[:50]).difference.b == 0


def test_monitoring_gets_a_run_and_a_view_without_a_study(untracked_model):
    monitoring = costopt.monitor(untracked_model, X.assign(**{X.columns[0]: np.nan}), tracking=True)
    client = mlflow_client()
    (logged,) = runs_of_kind(client, "monitor")
    assert logged.data.metrics["expected_cost"] == monitoring.periods.expected_cost.iloc[0]
    assert monitoring.verdict in logged.info.run_name
    assert [artifact.path for artifact in client.list_artifacts(logged.info.run_id)] == ["monitor.html"]
    assert [view.title for view in save_views(client.tracking_uri, None)] == ["Monitoring"]


def test_a_run_whose_upload_fails_is_ended_and_leaves_no_pending_model(untracked_model):
    Path("no folder").touch()
    client = mlflow_client(f"sqlite:///{Path('own.db').resolve()}")
    experiment_id = client.create_experiment("blocked", Path("no folder", "files").resolve().as_uri())
    with pytest.raises(ConnectionError, match="did not record this model"):
        costopt.register(untracked_model, "blocked", tracking=MLflowTracker(client.tracking_uri, "blocked"))
    assert [logged.info.status for logged in client.search_runs([experiment_id])] == ["FAILED"]
    assert not client.search_logged_models([experiment_id])


def test_a_run_name_is_cut_to_what_every_store_can_hold(untracked_model):
    costopt.monitor(untracked_model, X, tracking=MLflowTracker(run_name="n" * 300))
    (logged,) = runs_of_kind(mlflow_client(), "monitor")
    assert logged.info.run_name == "n" * 250


def test_a_store_that_is_set_later_takes_the_next_registration(monkeypatch):
    model = tiny().fit(X, y).best_estimator_
    assert costopt.register(model, "moved") == "models:/moved/1"
    Path("team").mkdir()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('team/mlflow.db').resolve()}")
    assert costopt.register(model, "moved") == "models:/moved/1"
