"""What tracking adds to a study's time: in a local store, on a distant server, and on one that does not answer."""

import contextlib
import os
import socket
import tempfile
import warnings

from data import generated, untracked
from proxy import proxy

from timings.measuring import in_new_process, seconds


def study_seconds(folder, n_rows, **options):
    X, y, costs = generated(n_rows, 20)
    with contextlib.chdir(folder):
        return seconds(untracked(costs, **options).fit, X, y)


def local():
    """A tracked study over an untracked one. Each is in a new process, so it pays for importing MLflow."""
    n_seeds = 2
    with tempfile.TemporaryDirectory() as scratch:
        in_new_process(study_seconds, scratch, 200, tracking=True, n_trials=1)  # This makes the database.
        for n_rows, n_jobs in ((3_000, 2), (100_000, 2), (100_000, 1)):
            without = 0.0
            tracked = 0.0
            for seed in range(n_seeds):
                options = {"n_jobs": n_jobs, "random_state": seed}
                without += in_new_process(study_seconds, scratch, n_rows, tracking=False, **options)
                tracked += in_new_process(study_seconds, scratch, n_rows, tracking=True, **options)
            yield (
                f"{n_rows:,} rows, n_jobs={n_jobs}: "
                f"{tracked / without:.2f} times the untracked {without / n_seeds:.1f} s"
            )


def distant():
    """The time and the requests of a study whose server is behind a slow proxy."""
    from costopt.tracking.ui.server import serve_ui

    X, y, costs = generated(3_000, 20)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["MLFLOW_ARTIFACTS_DESTINATION"] = f"{scratch}/artifacts"
        with serve_ui(f"sqlite:///{scratch}/server.db", None) as (address, _):
            untracked(costs, n_trials=1, tracking=address).fit(X, y)  # Both sides do their imports here.
            taken = seconds(untracked(costs).fit, X, y)
            yield f"untracked: {taken:.1f} s"

            port = int(address.rpartition(":")[2])
            for delay in (0, 0.2, 0.5):
                with proxy(port, delay) as far_server:
                    search = untracked(costs, tracking=far_server.uri)
                    taken = seconds(search.fit, X, y)
                yield f"{delay} s away: {len(far_server.requests)} requests, {taken:.1f} s, model {search.model_uri_}"


def outage():
    """The seconds that a study loses to a server that never answers."""
    X, y, costs = generated(3_000, 20)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), warnings.catch_warnings(action="ignore"):
        for fault in ("refuses connections", "hangs"):
            with socket.socket() as deaf_server:
                deaf_server.bind(("127.0.0.1", 0))
                if fault == "hangs":
                    deaf_server.listen()
                _, port = deaf_server.getsockname()
                without = seconds(untracked(costs, n_trials=10).fit, X, y)
                tracked = seconds(untracked(costs, n_trials=10, tracking=f"http://127.0.0.1:{port}").fit, X, y)
            yield f"a server that {fault} adds {tracked - without:.1f} s"
