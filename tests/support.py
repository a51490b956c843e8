"""Generated data and small studies."""

import html
import os
import re
import signal
import socket
import subprocess
import sys
import time
import warnings
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from costopt import Column, CostMatrix, CostSearchCV, Formula, MaxRate, mean_cost

COSTS = CostMatrix.binary("bad", fn=5, fp=1)
GRADES = ["low", "mid", "high"]
GRADE_COSTS = CostMatrix([[0, 1, 4], [2, 0, 1], [9, 3, 0]], rows="true", classes=GRADES)
REVIEW_COSTS = CostMatrix(
    [[0, 0.3, 2], [8, 0.3, 0]], rows="true", classes=["good", "bad"], actions=["approve", "review", "decline"]
)
REPOSITORY = Path(__file__).parent.parent


def loans(n=600, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": random.normal(size=n),
            "debt": random.normal(size=n),
            "region": random.choice(["north", "south", "east"], n),
            "amount": random.uniform(1, 10, n).round(2),
        }
    )
    return X, pd.Series(np.where(random.random(n) < risk(X), "bad", "good"), name="outcome")


def risk(X):
    return expit(-1.3 + 1.4 * X.debt - X.income + (X.region == "south"))


def least_cost(X, y):
    """What knowing each loan's true risk would cost, under COSTS."""
    return mean_cost(y, np.where(risk(X) > 1 / 6, "bad", "good"), COSTS)


def graded(n=600, seed=0, labels=GRADES):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n, 3)), columns=["a", "b", "c"])
    proba = softmax(np.outer(X.a + X.b / 2, np.linspace(-1.5, 1.5, len(labels))), axis=1)
    return X, pd.Series(np.array(labels, dtype=object)[draw_classes(proba, random)])


def draw_classes(proba, random):
    return (proba.cumsum(axis=1) < random.random((len(proba), 1))).sum(axis=1).clip(max=proba.shape[1] - 1)


def noted(n=400, seed=0):
    """Free text in which a few words tell the risk."""
    random = np.random.default_rng(seed)
    is_bad = random.random(n) < 0.25
    usual = ["paid", "card", "call", "fee", "asked", "branch", "month", "online", "sent", "letter", "new", "plan"]
    is_telling = random.random(n) < np.where(is_bad, 0.85, 0.03)
    telling = np.where(is_telling, random.choice(["Overdue", "bailiff,", "arrears."], n), "thanks")
    notes = [" ".join([*random.choice(usual, 3), word, *random.choice(usual, 2)]) for word in telling]
    return pd.DataFrame({"notes": notes, "noise": random.normal(size=n)}), np.where(is_bad, "bad", "good")


PLAIN = {"features": "plain"}


def quick(costs=COSTS, **options):
    defaults = {"n_trials": 3, "cv": 3, "tracking": False, "verbose": 0, "n_jobs": 1, "random_state": 0}
    return CostSearchCV(costs, **defaults | options)


def tiny(costs=COSTS, **options):
    """For tests that need some model, and not a good one."""
    return quick(costs, **{"n_trials": 1, "cv": 2, "search_space": {"n_estimators": 10}} | options)


def words(search, *rows, **options):
    """The text of its report."""
    search.report("report.html", *rows, **options)
    page = re.sub(r"<style.*?</style>", " ", Path("report.html").read_text(encoding="utf-8"), flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def skip_pictures(assign=setattr):
    """Drawing is most of a small tracked study's time, so tests of delivery leave the pictures empty."""
    from costopt.reporting import report
    from costopt.reporting.plots import drawing

    for module in (drawing, report):
        assign(module, "render", lambda canvas, kind: b"")


def study_to_kill(folder, name):
    from kill import run_study

    skip_pictures()
    run_study(folder, name)


def states(search):
    return list(search.cv_results_["state"])


def start_python(code, *arguments, **options):
    """A process that can import this module."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | options.pop("env", {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], env=environment, **pipes | options)


def finish(process):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, err
    return out, err


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    result = condition()
    while not result:
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
        result = condition()
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def mlflow_process(*arguments, port, env=None):
    """One of MLflow's servers, in a process group of its own."""
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, "-m", "mlflow", *arguments, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    process = subprocess.Popen(command, env=os.environ | path | (env or {}), start_new_session=True)
    try:
        wait_until(lambda: is_listening(port) or process.poll() is not None)
        assert process.poll() is None
        yield process
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def tracking_server(folder, port):
    store = ["--backend-store-uri", f"sqlite:///{folder}/server.db", "--artifacts-destination", f"{folder}/artifacts"]
    return mlflow_process("server", *store, port=port)


def mlflow_client(uri=None):
    from mlflow import MlflowClient

    return MlflowClient(uri or f"sqlite:///{Path('mlruns/mlflow.db').resolve()}")


def all_runs(client, query=""):
    return client.search_runs([experiment.experiment_id for experiment in client.search_experiments()], query)


def runs_of_kind(client, kind):
    return all_runs(client, f"tags.`costopt.kind` = '{kind}'")


def assert_mirrored(study, client):
    """One parent, one finished child for each trial, and nothing else. Gives the parent."""
    runs = all_runs(client, f"tags.`costopt.study_key` = '{study.user_attrs['costopt:tracking']['key']}'")
    (parent,) = [run for run in runs if run.data.tags["costopt.kind"] == "study"]
    children = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    names = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}
    logged = sorted((int(run.data.tags["costopt.trial"]), run.data.tags["costopt.state"]) for run in children)
    assert logged == [(trial.number, names[trial.state.name]) for trial in study.trials]
    assert len(runs) == len(children) + 1
    assert "RUNNING" not in {run.info.status for run in runs}
    return parent


def run(*arguments, input=None):
    """The command line, in this process."""
    from click.testing import CliRunner

    from costopt.cli.main import main

    apart = {"mix_stderr": False} if hasattr(CliRunner(), "mix_stderr") else {}  # click 8.1
    return CliRunner(**apart).invoke(main, [str(argument) for argument in arguments], input, catch_exceptions=False)


def every_kind(n=600, seed=0, labels=("bad", "good")):
    """A table with each kind of column and with gaps, and labels that depend on all of the columns."""
    random = np.random.default_rng(seed)

    def seconds(most):
        return pd.to_timedelta(random.integers(0, most, n), "s")

    X = pd.DataFrame(
        {
            "income": random.normal(size=n),
            "decision": random.integers(-2, 3, n),
            "is_new": random.random(n) < 0.3,
            "meter": 4_000_000_000 + random.integers(0, 60, n),
            "close": 1 + random.integers(0, 300, n) / 3e9,
            "price": [f"${cents / 100:,.2f}" for cents in random.integers(1, 900_000, n)],
            "region": random.choice(["north", "Zürich", "中", "01", "True"], n),
            "shop": [f"shop {code}" for code in random.integers(0, 70, n)],
            "tier": pd.Categorical(random.integers(1, 5, n)),
            "day": (pd.Timestamp("1969-06-01") + seconds(4e7)).strftime("%d/%m/%Y"),
            "paid": (pd.Timestamp("2024-03-01", tz="UTC") + seconds(3e7)).tz_convert("Europe/Berlin"),
            "seen": pd.Timestamp("2024-01-01") + seconds(4_000),
            "wait": seconds(1e6) / 4,
        }
    )
    signals = [X.paid.dt.hour % 2, pd.to_datetime(X.day, dayfirst=True).dt.day_of_week > 3, X.shop.str[-1] < "5"]
    signals += [X[name].rank() > n / 2 for name in X]
    score = np.sum(np.array(signals, float), axis=0) + random.normal(size=n) / 2
    X = X.mask((random.random(X.shape) < 0.08) & ~X.columns.isin(["is_new", "tier", "decision"]))
    y = np.array(labels, object)[pd.qcut(score, len(labels), labels=False)]
    return X.assign(country=random.choice(["NA", "DE"], n), empty=np.nan, amount=random.uniform(1, 10, n)), y


@contextmanager
def every_column_earns():
    """For tests of how columns are read, on tables too small to show that each of them tells something."""
    with (
        mock.patch("costopt.validation.screening.EARNS", -np.inf),
        mock.patch("costopt.learners.verdicts.EARNS", -np.inf),
    ):
        yield


@cache
def model_of_every_kind(n_classes=2, constrained=False, strategy="threshold"):
    amounts = [[0, "tier", Formula("max(amount * rate, 2) - is_new")], [Column("amount", 2, 1), 1, 0]]
    costs = CostMatrix(
        amounts, rows="true", classes=["good", "bad"], actions=REVIEW_COSTS.actions, assume={"rate": 0.6}
    )
    if n_classes == 3:
        costs = GRADE_COSTS
    elif strategy == "metacost":
        costs = COSTS
    space = {"n_estimators": 25, "max_depth": 5, "min_child_weight": 0, "colsample_bytree": 0.4, "scale_pos_weight": 2}
    if n_classes == 3:
        space = {"n_estimators": 8, "max_depth": 5, "min_child_weight": 0, "num_parallel_tree": 2, "subsample": 0.8}
    options = {"constraints": [MaxRate("decline", 0.1)] if constrained else None, "strategy": strategy, "n_bags": 2}
    with warnings.catch_warnings(action="ignore"), every_column_earns():
        search = quick(costs, n_trials=1, cv=2, search_space=space, ignore="amount", **options)
        return search.fit(*every_kind(labels=costs.classes)).best_estimator_


def onnx_proba(model, table):
    """For columns of numbers and of text."""
    import onnxruntime

    model.to_onnx("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    feed = {}
    for given in session.get_inputs():
        column = table[[given.name]]
        feed[given.name] = (
            column.astype(object).fillna("").to_numpy() if "string" in given.type else column.to_numpy(float)
        )
    return session.run(["probabilities"], feed)[0]
