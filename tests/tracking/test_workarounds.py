"""What each workaround relies on in its library, and that the library still makes it necessary."""

import inspect
import io
import logging
import shutil
import sqlite3
from contextlib import closing

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.pyfunc.scoring_server import parse_csv_input
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType
from proxy import proxy

from costopt.tracking.destination import local_uri, new_artifact_location
from costopt.tracking.workarounds import allow_csv, files_on_server, on_reply, repair_paths, watching_replies


def test_mlflow_reads_csv_for_inputs_of_any_type_only_once_patched(monkeypatch):
    def read(kind):
        return parse_csv_input(io.StringIO("amount\n3\n"), Schema([ColSpec(kind, "amount")])).amount

    monkeypatch.setattr(Schema, "pandas_types", inspect.unwrap(Schema.pandas_types))  # Other tests may have served.
    with pytest.raises(MlflowException, match="pandas types"):
        read(AnyType())
    allow_csv.__wrapped__()
    assert read(AnyType()).tolist() == [3] and read("string").tolist() == ["3"]


def test_each_reply_within_one_call_of_mlflow_is_seen_and_not_shown(monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_JITTER", "0")
    answers, seen = iter([(429, "REQUEST_LIMIT_EXCEEDED")] * 2 + [(404, "RESOURCE_DOES_NOT_EXIST")]), []
    on_reply(seen.append)
    with proxy(None, intercept=lambda *_: next(answers)) as busy, watching_replies():
        assert MlflowClient(busy.uri).get_experiment_by_name("loans") is None
    assert seen == [429, 429, 404]
    assert logging.getLogger("urllib3.connectionpool").level == 0 and "urllib3" not in caplog.text


def test_no_table_of_mlflow_keeps_the_old_path_of_a_repaired_folder(tmp_path):
    def tables_with(root):
        with closing(sqlite3.connect(new / "mlflow.db")) as database:
            return {line.split('"')[1] for line in database.iterdump() if f"/{root.parent.name}/mlruns/" in line}

    old, new = tmp_path / "before" / "mlruns", tmp_path / "after" / "mlruns"
    old.mkdir(parents=True)
    client = MlflowClient(local_uri(old), local_uri(old))
    experiment = client.create_experiment("loans", new_artifact_location(old))
    run_id = client.create_run(experiment).info.run_id
    model = client.create_logged_model(experiment, "model", run_id)
    client.create_registered_model("loans")
    client.create_model_version("loans", model.artifact_location, run_id)
    shutil.copytree(old, new)
    stale = tables_with(old)
    repair_paths(new)
    assert stale == tables_with(new) == {"experiments", "runs", "logged_models", "model_versions"}
    assert not tables_with(old)


def test_a_servers_files_are_sought_on_that_server_and_not_on_the_global_one():
    found = files_on_server("mlflow-artifacts:/1/models", "http://127.0.0.1:9/team")
    assert found.artifact_uri == "http://127.0.0.1:9/team/api/2.0/mlflow-artifacts/artifacts/1/models"
