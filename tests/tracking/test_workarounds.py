"""What each workaround relies on in its library, and that the library still makes it necessary."""

import inspect
import io
import shutil
import sqlite3
from contextlib import closing

import mlflow
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.pyfunc.scoring_server import parse_csv_input
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType
from packaging.version import Version

from costopt.tracking.local_store import local_uri, new_artifact_location
from costopt.tracking.workarounds import allow_csv, repair_paths


@pytest.mark.skipif(Version(mlflow.__version__) >= Version("3.19"), reason="This MLflow needs no patch")
def test_mlflow_reads_csv_for_inputs_of_any_type_only_once_patched(monkeypatch):
    def read(kind):
        return parse_csv_input(io.StringIO("amount\n3\n"), Schema([ColSpec(kind, "amount")])).amount

    monkeypatch.setattr(Schema, "pandas_types", inspect.unwrap(Schema.pandas_types))  # Other tests may have served.
    with pytest.raises(MlflowException, match="pandas types"):
        read(AnyType())
    allow_csv.__wrapped__()
    assert read(AnyType()).tolist() == [3]
    assert read("string").tolist() == ["3"]


def test_no_table_of_mlflow_keeps_the_old_path_of_a_repaired_folder(tmp_path):
    def tables_with(root):
        with closing(sqlite3.connect(new / "mlflow.db")) as database:
            return {line.split('"')[1] for line in database.iterdump() if f"/{root.parent.name}/mlruns/" in line}

    old = tmp_path / "before" / "mlruns"
    new = tmp_path / "after" / "mlruns"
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
