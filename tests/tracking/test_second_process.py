"""A program that has not imported MLflow tracks through a second process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import assert_mirrored, finish, loans, mlflow_client, start_python, wait_until

import costopt
from costopt.search.storage.store import Store

pytestmark = pytest.mark.slow
START = """
import sys, psutil
from support import *
skip_pictures()
"""


@pytest.fixture(autouse=True)
def store(empty_store):
    Path("mlruns").mkdir()
    shutil.copy(empty_store, "mlruns/mlflow.db")


def test_a_script_with_no_main_guard_and_a_function_of_its_own():
    script = """
from sklearn.preprocessing import FunctionTransformer
def doubled(table):
    return 2 * table
print("started")
search = quick(tracking=True, study_name="s", preprocessor=FunctionTransformer(doubled), ignore="region").fit(*loans())
assert "mlflow" not in sys.modules and not psutil.Process().children()
print(search.run_id_, search.model_uri_, search.register("loans"), sep="\\n")
"""
    Path("script.py").write_text(START + script)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    done = subprocess.run([sys.executable, "script.py"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "MLflow" not in done.stderr, done.stderr
    _, run_id, model_uri, version = done.stdout.splitlines()
    parent = assert_mirrored(Store.open("mlruns/studies/s/journal.log").study("s"), client := mlflow_client())
    assert (parent.info.run_id, parent.info.status, version) == (run_id, "FINISHED", "models:/loans/1")
    assert {"report.html", "plots"} < {one.path for one in client.list_artifacts(run_id)}
    assert (Path(model_uri) / "code.zip").exists()


def test_a_refusal_stops_the_study_and_a_lost_process_loses_no_model():
    (client := mlflow_client()).delete_experiment(client.create_experiment("gone"))
    code = """
import costopt, pytest, time
def until_open(study, trial):
    time.sleep(0.2)
def kill_when_open(study, trial):
    if trial.number == 0:
        wait_until(is_logged)
        psutil.Process().children()[0].kill()
def is_logged():
    import sqlite3
    return sqlite3.connect("mlruns/mlflow.db").execute("SELECT 1 FROM runs WHERE status = 'FINISHED'").fetchall()
with pytest.raises(ValueError, match="has been deleted"):
    quick(tracking=costopt.MLflowTracker(experiment="gone"), n_trials=1000, callbacks=[until_open]).fit(*loans())
with pytest.warns(UserWarning, match="has ended.*costopt sync s"):
    quick(tracking=True, study_name="s", callbacks=[kill_when_open]).fit(*loans())
assert "mlflow" not in sys.modules and not psutil.Process().children()
"""
    finish(start_python(START + code))
    (kept,) = Path("mlruns").glob("studies/s/outbox-*/artifacts/model.costopt")
    assert len(costopt.load(kept).predict(loans()[0])) == 600


def test_it_ends_with_a_killed_parent():
    code = (
        "from costopt.tracking.publishing.second_process import *; kept = SecondProcess(); print(flush=True); input()"
    )
    with start_python(code, stdin=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (child,) = psutil.Process(parent.pid).children()
        parent.kill()
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
