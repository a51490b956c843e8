"""A tracking server that is down, hangs or goes away."""

import os
import signal
import socket
import warnings
from pathlib import Path

import numpy as np
import optuna
import pytest
from click.testing import CliRunner
from support import (
    assert_mirrored,
    loans,
    mlflow_client,
    quick,
)

import costopt
from costopt import MLflowTracker
from costopt.cli.main import main
from costopt.tracking import publisher

X, y = loans()
pytestmark = [pytest.mark.usefixtures("no_pictures"), pytest.mark.slow]


def fit_with_one_warning(search):
    """Fit while the server is away. The only warning must say where the model is kept, and hold no password."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", UserWarning)
        search.fit(X, y)
    (message,) = [str(warning.message) for warning in warned if warning.category is UserWarning]
    assert "costopt sync" in message
    assert "secret" not in message
    assert search.model_uri_ is None
    (kept,) = Path("mlruns").rglob("model.costopt")
    assert str(kept) in message
    assert np.array_equal(costopt.load(kept).predict(X), search.predict(X))


@pytest.mark.parametrize("fault", ["down", "hangs"])
def test_a_server_that_is_not_there_costs_one_warning_and_sync_fills_it_in(server, fault, monkeypatch):
    monkeypatch.setattr(publisher, "REQUEST_SECONDS", 0.5)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if fault == "hangs":
            deaf.listen()
        search = quick(tracking=f"http://me:secret@127.0.0.1:{deaf.getsockname()[1]}", study_name=fault, n_trials=6)
        fit_with_one_warning(search)
        refused = CliRunner().invoke(main, ["sync"])
    assert refused.exit_code == 1
    assert "could not be brought up to date" in refused.stderr
    assert "secret" not in next(Path("mlruns").rglob("journal.log")).read_text()
    monkeypatch.setattr(publisher, "REQUEST_SECONDS", 60)
    for _ in range(2):
        assert CliRunner().invoke(main, ["sync", "--uri", server.uri], catch_exceptions=False).exit_code == 0
    client = mlflow_client(server.uri)
    parent = assert_mirrored(search.study_, client)
    assert (parent.info.status, parent.data.metrics["estimated_cost"]) == ("FINISHED", search.estimated_cost_.value)
    assert len(client.get_run(parent.info.run_id).outputs.model_outputs) == 1
    assert not list(Path("mlruns").rglob("model.costopt"))


def test_a_server_that_stops_mid_study_is_filled_in_by_a_resume(server, monkeypatch):
    class Stopper(optuna.pruners.NopPruner):
        def prune(self, study, trial):
            if trial.number == 3:
                monkeypatch.setattr(publisher, "REQUEST_SECONDS", 0.5)
                os.killpg(server.pid, signal.SIGSTOP)
            return False

    monkeypatch.setattr(publisher, "REQUEST_SECONDS", 3)
    options = {"tracking": MLflowTracker(server.uri, "stopped"), "study_name": "s", "n_trials": 6}
    mlflow_client(server.uri).search_experiments()
    try:
        fit_with_one_warning(quick(pruner=Stopper(), **options))
    finally:
        os.killpg(server.pid, signal.SIGCONT)
    monkeypatch.setattr(publisher, "REQUEST_SECONDS", 60)
    resumed = quick(**options).fit(X, y)
    assert assert_mirrored(resumed.study_, mlflow_client(server.uri)).info.run_id == resumed.run_id_
    assert resumed.model_uri_.startswith("models:/")
