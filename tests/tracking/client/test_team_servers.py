"""A real server, behind a proxy that makes it distant or busy, or makes it answer as Azure ML or Databricks does."""

import logging
import threading
import time
import warnings
from logging.handlers import BufferingHandler
from pathlib import Path
from types import SimpleNamespace

import mlflow
import pytest
from proxy import proxy
from support import assert_mirrored, loans, mlflow_client, quick, run, tiny

import costopt
from costopt import MLflowTracker
from costopt._base.files import path_of
from costopt.tracking import lookup, publisher

X, y = loans()
pytestmark = [pytest.mark.usefixtures("no_pictures"), pytest.mark.slow]


@pytest.fixture(scope="module")
def client(server):
    """A client that goes straight to the server."""
    client = mlflow_client(server.uri)
    client.search_experiments()  # The server's first answer is slow, and must not count against a test's time limit.
    return client


@pytest.fixture(scope="module")
def behind(server, client):
    """`with behind(...) as front` puts a proxy before the server."""
    port = int(server.uri.rpartition(":")[2])
    return lambda **options: proxy(port, **options)


def statuses_of_models(client, search):
    models = client.search_logged_models([client.get_run(search.run_id_).info.experiment_id])
    return [model.status for model in models if model.source_run_id == search.run_id_]


def assert_shows_result(parent, search):
    assert parent.info.status == "FINISHED"
    assert parent.data.metrics["estimated_cost"] == search.estimated_cost_.value


def assert_decides_alike(model, search):
    assert model.predict(X).tolist() == search.predict(X).tolist()


@pytest.fixture(scope="module")
def far_away(behind, new_folder):
    """A study whose every request takes 0.3 seconds, so that an upload of many files outlasts one request's limit."""
    log = BufferingHandler(capacity=10**6)
    with new_folder() as patch, behind(delay=0.3) as far, warnings.catch_warnings(action="error", category=UserWarning):
        patch.setattr(publisher, "REQUEST_SECONDS", 2.5)
        patch.setattr(logging.root, "handlers", [*logging.root.handlers, log])
        search = quick(tracking=far.uri, n_trials=6).fit(X, y)
        n_requests = len(far.requests)
        loaded = costopt.load(search.model_uri_)
    return SimpleNamespace(search=search, n_requests=n_requests, loaded=loaded, log_records=log.buffer)


def test_every_run_arrives_from_far_away(far_away, client):
    assert_shows_result(assert_mirrored(far_away.search.study_, client), far_away.search)


def test_the_model_arrives_from_far_away(far_away, client):
    assert statuses_of_models(client, far_away.search) == ["READY"]
    assert_decides_alike(far_away.loaded, far_away.search)


def test_a_study_makes_three_requests_for_each_trial_and_under_fifty_more(far_away):
    assert far_away.n_requests < 3 * 6 + 50


def test_parallel_requests_leave_urllib3_quiet_without_silencing_it(far_away):
    assert not [record for record in far_away.log_records if "urllib3" in record.name + record.getMessage()]
    assert logging.getLogger("urllib3.connectionpool").level == logging.NOTSET


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_spell_of_429_is_waited_out(client, behind, monkeypatch):
    monkeypatch.setattr(publisher, "REQUEST_SECONDS", 2)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
    upload_times = []

    def busy_for_four_seconds_from_first_upload(method, path, body):
        if method == "PUT":
            upload_times.append(time.monotonic())
        if upload_times and time.monotonic() < upload_times[0] + 4:
            return 429, "REQUEST_LIMIT_EXCEEDED"
        return None

    with behind(intercept=busy_for_four_seconds_from_first_upload) as limited:
        search = quick(tracking=limited.uri).fit(X, y)
        assert_decides_alike(costopt.load(search.model_uri_), search)
    assert_shows_result(assert_mirrored(search.study_, client), search)


@pytest.fixture(scope="module", params=["refused", "hangs"])
def failed_upload(request, client, behind, new_folder):
    """A study whose model could not be uploaded, with its parent run and its models as the study left them."""
    fault = request.param
    study_has_ended = threading.Event()

    def refuse_models_files(method, path, body):
        if method != "PUT" or "/models/" not in path:
            return None
        if fault == "hangs":
            study_has_ended.wait(60)
        return 403, "PERMISSION_DENIED"

    with new_folder() as patch, behind(intercept=refuse_models_files) as failing:
        patch.setattr(publisher, "REQUEST_SECONDS", 2)
        with pytest.warns(UserWarning, match="costopt sync"):
            search = quick(tracking=failing.uri, study_name=fault).fit(X, y)
        study_has_ended.set()
        folder = Path.cwd()
    parent = assert_mirrored(search.study_, client)
    return SimpleNamespace(search=search, folder=folder, parent=parent, statuses=statuses_of_models(client, search))


@pytest.mark.long
def test_a_failed_model_upload_leaves_the_parent_whole(failed_upload):
    assert_shows_result(failed_upload.parent, failed_upload.search)


@pytest.mark.long
def test_a_failed_model_upload_leaves_no_pending_model(failed_upload):
    assert failed_upload.search.model_uri_ is None
    assert failed_upload.statuses == []


@pytest.mark.long
def test_a_model_whose_upload_failed_cannot_be_registered(failed_upload):
    with pytest.raises(ValueError, match="not in MLflow"):
        failed_upload.search.register("loans")


@pytest.mark.long
def test_sync_sends_a_model_whose_upload_failed(failed_upload, server, client, monkeypatch):
    monkeypatch.chdir(failed_upload.folder)
    monkeypatch.setattr(publisher, "REQUEST_SECONDS", 60)
    assert run("sync", "--uri", server.uri).exit_code == 0
    assert statuses_of_models(client, failed_upload.search) == ["READY"]


@pytest.fixture(scope="module")
def azure(behind, new_folder):
    """A study that is fitted twice on a server which, like Azure ML, has no logged models. The proxy stays open."""

    def no_logged_models(method, path, body):
        if "logged-models" in path:
            return 404, "ENDPOINT_NOT_FOUND"
        return None

    with behind(intercept=no_logged_models) as front:
        with new_folder():
            search = quick(tracking=front.uri, study_name="azure").fit(X, y)
            front.requests.clear()
            resumed = quick(tracking=front.uri, study_name="azure").fit(X, y)
        methods_of_resume = {method for method, _ in front.requests}
        yield SimpleNamespace(search=search, resumed=resumed, methods_of_resume=methods_of_resume)


def test_without_logged_models_the_model_goes_under_the_run(azure):
    assert azure.search.model_uri_ == f"runs:/{azure.search.run_id_}/model"
    assert_decides_alike(costopt.load(azure.search.model_uri_), azure.search)


def test_a_model_under_the_run_is_not_uploaded_again(azure):
    assert azure.resumed.model_uri_ == azure.search.model_uri_
    assert "PUT" not in azure.methods_of_resume


def test_a_model_under_the_run_can_be_registered(azure):
    assert_decides_alike(costopt.load(azure.search.register("azure")), azure.search)


def test_databricks_refuses_an_experiment_whose_name_is_no_path(behind, monkeypatch):
    with behind() as workspace:
        monkeypatch.setenv("DATABRICKS_HOST", workspace.uri)
        monkeypatch.setenv("DATABRICKS_TOKEN", "none")
        with pytest.raises(ValueError, match="cannot be named 'loans'.*/Users/"):
            quick(tracking=MLflowTracker("databricks", "loans")).fit(X, y)


def test_a_server_that_wants_a_path_gets_the_default_experiment_under_shared(client, behind):
    def wants_a_path(method, path, body):
        if path.endswith("experiments/create") and b'"/' not in body:
            return 400, "INVALID_PARAMETER_VALUE", "An experiment name must be an absolute path within the workspace."
        if "name=costopt" in path:
            return 404, "RESOURCE_DOES_NOT_EXIST"
        return None

    with behind(intercept=wants_a_path) as workspace:
        search = tiny(tracking=workspace.uri).fit(X, y)
    experiment_id = client.get_run(search.run_id_).info.experiment_id
    assert client.get_experiment(experiment_id).name == "/Shared/costopt"


def test_an_experiment_that_is_neither_found_nor_created_is_refused_at_once(behind):
    def hidden(method, path, body):
        if method == "POST":
            return 400, "RESOURCE_ALREADY_EXISTS"
        return 404, "RESOURCE_DOES_NOT_EXIST"

    with behind(intercept=hidden) as odd, pytest.raises(ValueError, match="exists, but does not show it"):
        quick(tracking=odd.uri).fit(X, y)
    assert len(odd.requests) <= 4


def test_the_uri_of_a_shared_folder_keeps_its_host():
    assert "nas" in path_of("file://nas/team/artifacts")


def test_the_escapes_in_a_file_uri_are_decoded():
    assert path_of("file:///a%20b") == str(Path("/a b"))


@pytest.fixture(scope="module", params=["local", "server"])
def tuned(request, server, new_folder):
    """`costopt tune --register cli@live --out m`, run on one kind of store.

    `flags` are what a later command needs to find that store. `decisions` is what `predict` prints for the file m.
    """
    with new_folder() as patch:
        X.assign(outcome=y).to_csv("loans.csv", index=False)
        uri = None
        flags = []
        if request.param == "server":
            uri = server.uri
            flags = ["--uri", uri]
            patch.setenv("MLFLOW_TRACKING_URI", uri)
        costs = ("--target", "outcome", "--positive", "bad", "--fn", 5, "--fp", 1, "--trials", 1)
        printed = run("tune", "loans.csv", *costs, "--register", "cli@live", "--out", "m").stdout
        decisions = run("predict", "m", "loans.csv").stdout
        client = mlflow_client(uri)
        parent = client.get_run(client.get_model_version("cli", "1").run_id)
        return SimpleNamespace(
            folder=Path.cwd(), printed=printed, decisions=decisions, flags=flags, uri=client.tracking_uri, parent=parent
        )


@pytest.fixture
def later_command(tuned, monkeypatch):
    """Be in the study's folder as a new process would be, which does not remember where the model was registered."""
    monkeypatch.chdir(tuned.folder)
    lookup.STORES.clear()


def test_tune_prints_the_registered_version(tuned):
    assert "models:/cli/1" in tuned.printed


def test_the_registered_version_is_linked_to_the_studys_run(tuned):
    assert tuned.parent.data.tags["costopt.kind"] == "study"


def test_registering_creates_no_default_store_of_mlflows(tuned):
    assert not (tuned.folder / "mlflow.db").exists()


@pytest.mark.parametrize("form", ["models:/cli/1", "models:/cli@live", "models:/cli/latest", "models:/{model_id}"])
def test_predict_takes_every_form_of_model_uri(tuned, later_command, form):
    uri = form.format(model_id=tuned.parent.data.tags["costopt.model_id"])
    predicted = run("predict", uri, "loans.csv", *tuned.flags)
    assert predicted.exit_code == 0, predicted.stderr
    assert predicted.stdout == tuned.decisions


def test_predict_names_a_version_that_does_not_exist(tuned, later_command):
    assert "has no costopt model models:/cli/7" in run("predict", "models:/cli/7", "loans.csv", *tuned.flags).stderr


def test_mlflow_itself_loads_the_registered_version(tuned, later_command, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tuned.uri)
    assert len(mlflow.pyfunc.load_model("models:/cli@live").predict(X)) == len(X)
