"""Tracking to a local store in awkward conditions: a fresh program, a fault on the way, or a ruined database."""

import itertools
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import MlflowClient
from support import assert_mirrored, finish, loans, mlflow_client, quick, start_python, tiny

from costopt import MLflowTracker
from costopt.search.storage.store import Store
from costopt.tracking.runs import study_runs

pytestmark = pytest.mark.usefixtures("no_pictures")
START = """
import sys, psutil
from support import *
skip_pictures()
"""


@pytest.fixture
def store(empty_store):
    Path("mlruns").mkdir()
    shutil.copy(empty_store, "mlruns/mlflow.db")


@pytest.mark.slow
def test_a_script_under_a_python_that_prints_at_start_up(store):
    script = """
def alone(study, trial):
    assert not psutil.Process().children()
search = quick(tracking=True, study_name="s", callbacks=[alone]).fit(*loans())
print(search.run_id_, search.model_uri_, search.register("loans"), sep="\\n")
"""
    Path("script.py").write_text(START + script)
    Path("sitecustomize.py").write_text("print('Welcome')")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([".", str(Path(__file__).parent.parent)])}
    done = subprocess.run([sys.executable, "script.py"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "MLflow" not in done.stderr
    _, run_id, model_uri, version = done.stdout.splitlines()
    client = mlflow_client()
    parent = assert_mirrored(Store.open("mlruns/studies/s/journal.log").study("s"), client)
    assert (parent.info.run_id, parent.info.status, version) == (run_id, "FINISHED", "models:/loans/1")
    assert {"report.html", "plots"} < {artifact.path for artifact in client.list_artifacts(run_id)}
    assert (Path(model_uri) / "code.zip").exists()


def test_a_refusal_comes_before_the_first_trial(store):
    client = mlflow_client()
    ended = []
    client.delete_experiment(client.create_experiment("gone"))
    with pytest.raises(ValueError, match="has been deleted"):
        quick(tracking=MLflowTracker(experiment="gone"), callbacks=[lambda *both: ended.append(both)]).fit(*loans())
    assert not ended


def test_a_fault_during_the_study_is_a_warning_and_the_model_is_kept(store):
    def delete_experiment(study, trial):
        if trial.number == 0:
            mlflow_client().delete_experiment(mlflow_client().get_experiment_by_name("costopt").experiment_id)

    with pytest.warns(UserWarning, match="is not recording this study"):
        search = quick(tracking=True, callbacks=[delete_experiment]).fit(*loans())
    assert search.model_uri_ is None
    assert len(list(Path("mlruns/studies").rglob("model.costopt"))) == 1


def test_a_fault_that_passes_leaves_nothing_missing(store, monkeypatch):
    create_run = MlflowClient.create_run
    n_created = itertools.count()

    def fails_once(*arguments):
        if next(n_created) == 2:
            raise OSError("The disk is full")
        return create_run(*arguments)

    monkeypatch.setattr(MlflowClient, "create_run", fails_once)
    search = quick(tracking=True).fit(*loans())
    assert assert_mirrored(search.study_, mlflow_client()).info.status == "FINISHED"
    assert search.model_uri_ is not None


@pytest.mark.slow
@pytest.mark.long
def test_a_kill_while_the_database_is_created_leaves_none_and_then_two_studies_start_together():
    die = """
import os, sqlalchemy
@sqlalchemy.event.listens_for(sqlalchemy.Engine, "before_cursor_execute")
def die(connection, cursor, statement, *_):
    if "ALTER TABLE" in statement:
        os._exit(9)
"""
    study = "assert tiny(tracking=True).fit(*loans(100)).model_uri_"
    assert start_python(START + die + study, env={"TMPDIR": str(Path.cwd())}).wait() == 9
    assert not Path("mlruns/mlflow.db").exists()
    processes = [start_python(START + study) for _ in range(2)]
    for process in processes:
        finish(process)


def test_a_database_that_is_ruined_already_is_given_its_cure(store):
    with closing(sqlite3.connect("mlruns/mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")
    with pytest.raises(ValueError, match="holds no runs, so delete that one file"):
        tiny(tracking=True).fit(*loans(100))


def test_a_folder_that_cannot_be_written_names_the_way_out():
    Path("mlruns").write_text("A file stands in its place, which stops even an administrator.")
    with pytest.raises(ValueError, match="cannot be written.*tracking=False"):
        tiny(tracking=True).fit(*loans(100))


def test_a_run_that_appears_on_two_pages_is_not_taken_for_a_duplicate(monkeypatch):
    search_runs = MlflowClient.search_runs

    def overlapping(client, *arguments, page_token=None, **options):
        """As when another worker adds a run between two requests."""
        page = search_runs(client, *arguments, page_token=page_token, **options)
        if page_token:
            first_page = search_runs(client, *arguments, **options)
            page.insert(0, first_page[-1])
        return page

    monkeypatch.setattr(study_runs, "_PAGE", 2)
    monkeypatch.setattr(MlflowClient, "search_runs", overlapping)
    search = quick(tracking=True, n_trials=4).fit(*loans(100))
    assert_mirrored(search.study_, mlflow_client())
