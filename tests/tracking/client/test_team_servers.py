"""A real server, behind a proxy that makes it distant or busy, or makes it answer as Azure ML or Databricks does."""

import logging
import threading
import time
from pathlib import Path

import mlflow
import pytest
from proxy import proxy
from support import assert_mirrored, loans, mlflow_client, quick, run

import costopt
from costopt import MLflowTracker
from costopt._base.files import path_of
from costopt.tracking import lookup
from costopt.tracking import publisher as background

X, y = loans()
pytestmark = [pytest.mark.usefixtures("no_pictures"), pytest.mark.slow]


@pytest.fixture
def behind(server):
    mlflow_client(server.uri).search_experiments()
    return lambda **options: proxy(int(server.uri.rpartition(":")[2]), **options)


def models_of(server, search):
    client = mlflow_client(server.uri)
    found = client.search_logged_models([client.get_run(search.run_id_).info.experiment_id])
    return [model for model in found if model.source_run_id == search.run_id_]


def assert_whole(server, search):
    parent = assert_mirrored(search.study_, mlflow_client(server.uri))
    assert (parent.info.status, parent.data.metrics["estimated_cost"]) == ("FINISHED", search.estimated_cost_.value)


@pytest.mark.filterwarnings("error::UserWarning")
def test_everything_arrives_from_far_away_though_an_upload_outlasts_the_wait(server, behind, monkeypatch, caplog):
    monkeypatch.setattr(background, "REQUEST_SECONDS", 2.5)
    with behind(delay=0.3) as far:
        search = quick(tracking=far.uri, n_trials=6).fit(X, y)
        assert len(far.requests) < 3 * 6 + 50
        assert (costopt.load(search.model_uri_).predict(X) == search.predict(X)).all()
    assert_whole(server, search)
    assert [model.status for model in models_of(server, search)] == ["READY"]
    assert logging.getLogger("urllib3.connectionpool").level == 0 and "urllib3" not in caplog.text


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_spell_of_429_is_waited_out(server, behind, monkeypatch):
    monkeypatch.setattr(background, "REQUEST_SECONDS", 2)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
    began = []

    def busy(method, path, body):
        began.extend([time.monotonic()] if method == "PUT" else [])
        return (429, "REQUEST_LIMIT_EXCEEDED") if began and time.monotonic() < began[0] + 4 else None

    with behind(intercept=busy) as limited:
        search = quick(tracking=limited.uri).fit(X, y)
        assert (costopt.load(search.model_uri_).predict(X) == search.predict(X)).all()
    assert_whole(server, search)


@pytest.mark.parametrize("fault", ["refused", "hangs"])
@pytest.mark.long
def test_a_failed_model_upload_leaves_the_parent_whole_and_no_pending_model(server, behind, fault, monkeypatch):
    monkeypatch.setattr(background, "REQUEST_SECONDS", 2)
    over = threading.Event()

    def broken(method, path, body):
        if method == "PUT" and "/models/" in path:
            over.wait(60 * (fault == "hangs"))
            return 403, "PERMISSION_DENIED"
        return None

    with behind(intercept=broken) as failing, pytest.warns(UserWarning, match="costopt sync"):
        search = quick(tracking=failing.uri, study_name=fault).fit(X, y)
        over.set()
    assert_whole(server, search)
    assert search.model_uri_ is None and not models_of(server, search)
    with pytest.raises(ValueError, match="not in MLflow"):
        search.register("loans")
    monkeypatch.setattr(background, "REQUEST_SECONDS", 60)
    assert run("sync", "--uri", server.uri).exit_code == 0
    assert [model.status for model in models_of(server, search)] == ["READY"]


def test_without_logged_models_the_model_goes_under_the_run(server, behind):
    with behind(intercept=lambda _, path, __: "logged-models" in path and (404, "ENDPOINT_NOT_FOUND")) as azure:
        options = {"tracking": azure.uri, "study_name": "azure"}
        search, n_requests = quick(**options).fit(X, y), len(azure.requests)
        assert search.model_uri_ == quick(**options).fit(X, y).model_uri_ == f"runs:/{search.run_id_}/model"
        assert "PUT" not in dict(azure.requests[n_requests:])
        for uri in (search.model_uri_, search.register("azure")):
            assert (costopt.load(uri).predict(X) == search.predict(X)).all()


def test_databricks_gets_a_path_in_the_workspace(server, behind, monkeypatch):
    with behind() as workspace:
        monkeypatch.setenv("DATABRICKS_HOST", workspace.uri)
        monkeypatch.setenv("DATABRICKS_TOKEN", "none")
        with pytest.raises(ValueError, match="cannot be named 'loans'.*/Users/"):
            quick(tracking=MLflowTracker("databricks", "loans")).fit(X, y)

    def wants_a_path(method, path, body):
        if path.endswith("experiments/create") and b'"/' not in body:
            return 400, "INVALID_PARAMETER_VALUE", "An experiment name must be an absolute path within the workspace."
        return "name=costopt" in path and (404, "RESOURCE_DOES_NOT_EXIST")

    with behind(intercept=wants_a_path) as workspace:
        search = quick(tracking=workspace.uri, n_trials=1).fit(X, y)
    client = mlflow_client(server.uri)
    assert client.get_experiment(client.get_run(search.run_id_).info.experiment_id).name == "/Shared/costopt"


def test_an_experiment_that_is_neither_found_nor_created(behind):
    def hidden(method, path, body):
        return (400, "RESOURCE_ALREADY_EXISTS") if method == "POST" else (404, "RESOURCE_DOES_NOT_EXIST")

    with behind(intercept=hidden) as odd, pytest.raises(ValueError, match="exists, but does not show it"):
        quick(tracking=odd.uri).fit(X, y)
    assert len(odd.requests) <= 4


def test_a_share_keeps_its_host():
    assert "nas" in path_of("file://nas/team/artifacts") and path_of("file:///a%20b") == str(Path("/a b"))


@pytest.mark.parametrize("store", ["local", "server"])
def test_from_the_command_line_to_the_registry_and_back(server, store, monkeypatch):
    X.assign(outcome=y).to_csv("loans.csv", index=False)
    with monkeypatch.context() as patch:
        if store == "server":
            patch.setenv("MLFLOW_TRACKING_URI", server.uri)
        costs = ("--target", "outcome", "--positive", "bad", "--fn", 5, "--fp", 1, "--trials", 1)
        assert "models:/cli/1" in run("tune", "loans.csv", *costs, "--register", "cli@live", "--out", "m").stdout
    lookup.STORES.clear()
    where, client = (("--uri", server.uri), mlflow_client(server.uri)) if store == "server" else ((), mlflow_client())
    version = client.get_model_version("cli", "1")
    assert client.get_run(version.run_id).data.tags["costopt.kind"] == "study" and not Path("mlflow.db").exists()
    model_id = client.get_run(version.run_id).data.tags["costopt.model_id"]
    for uri in ("models:/cli/1", "models:/cli@live", "models:/cli/latest", f"models:/{model_id}"):
        assert run("predict", uri, "loans.csv", *where).stdout == run("predict", "m", "loans.csv").stdout
    assert "has no costopt model models:/cli/7" in run("predict", "models:/cli/7", "loans.csv", *where).stderr
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    assert len(mlflow.pyfunc.load_model("models:/cli@live").predict(X)) == len(X)
