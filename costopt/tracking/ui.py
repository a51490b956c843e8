"""MLflow's own UI, with links that open on something worth seeing."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from mlflow import MlflowClient
from mlflow.entities import Run

from costopt.search.space import THRESHOLD_PREFIX
from costopt.tracking import run_data
from costopt.tracking.destination import Destination
from costopt.tracking.local_store import local_uri
from costopt.tracking.quiet import quiet_mlflow

_LOOPBACK, _USUAL_PORT, _START_SECONDS = "127.0.0.1", 5000, 180
_LEADING_PARAMS = ("eta", "max_depth", "gamma", "lambda", "scale_pos_weight", "class_weight_power", "strategy")
_STUDY_COLUMNS = (
    *(f"metrics.`{name}`" for name in ("estimated_cost", "estimated_cost_low", "estimated_cost_high", "best_cost")),
    *(f"params.`{name}`" for name in ("strategy", "thresholds", "data_fingerprint", "folds_fingerprint", "costs")),
)


def view_links(uri: str, name: str | None) -> dict[str, str]:
    """Paths in the UI, by what they show. Left alone, it opens on an empty page about traces."""
    with quiet_mlflow():
        client = Destination(uri).connect()
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        found = client.search_runs(experiments, f"tags.`{run_data.KIND}` = 'study'", order_by=["start_time DESC"])
        studies = [
            run
            for run in found
            if name is None
            or run.data.tags[run_data.STUDY_NAME].partition("#")[0] == name
            or run.data.tags[run_data.STUDY_NAME] == name
        ]
        if not studies:
            raise ValueError(
                f"MLflow has no study{'' if name is None else f' named {name!r}'} yet. Run one here first."
            )
        latest = studies[0]
        children = f"tags.`{run_data.PARENT}` = '{latest.info.run_id}'"
        return {
            f"Trials of {latest.data.tags[run_data.STUDY_NAME]}": _view(
                client, latest, latest.info.run_id, children, "cv_cost", _trial_columns(client, latest, children)
            ),
            "Compare studies": _view(
                client, latest, "studies", f"tags.`{run_data.KIND}` = 'study'", "estimated_cost", list(_STUDY_COLUMNS)
            ),
        }


def _trial_columns(client: MlflowClient, parent: Run, children: str) -> list[str]:
    trials = client.search_runs(
        [parent.info.experiment_id], children, order_by=["metrics.cv_cost ASC"], max_results=100
    )
    names = {name for run in trials for name in run.data.params}
    varying = {name for name in names if len({run.data.params.get(name) for run in trials}) > 1}
    thresholds = sorted(name for name in names if name.startswith(THRESHOLD_PREFIX))
    shown = dict.fromkeys([*thresholds, *(name for name in _LEADING_PARAMS if name in names), *sorted(varying)])
    return [
        "metrics.`cv_cost`",
        "metrics.`partial_cost`",
        *(f"params.`{name}`" for name in shown),
        f"tags.`{run_data.STATE}`",
        f"tags.`{run_data.CHOSEN}`",
    ]


def _view(client: MlflowClient, run: Run, key: str, query: str, sorted_by: str, columns: list[str]) -> str:
    """A link can filter and sort, but only a view stored with the experiment can choose the columns."""
    state = {
        "searchFilter": query,
        "orderByKey": f"metrics.`{sorted_by}`",
        "orderByAsc": True,
        "selectedColumns": columns,
        "columnOrder": columns,
    }
    client.set_experiment_tag(run.info.experiment_id, f"mlflow.sharedViewState.costopt-{key}", json.dumps(state))
    return f"/#/experiments/{run.info.experiment_id}/runs?workflowType=machine_learning&viewStateShareKey=costopt-{key}"


@contextmanager
def serve_ui(uri: str, port: int | None) -> Iterator[tuple[str, "subprocess.Popen[bytes]"]]:
    """Start the server on loopback, give its address once it listens, and end it afterwards."""
    port = _free_port(port)
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true", **os.environ}
    command = [sys.executable, "-m", "mlflow", "server", "--host", _LOOPBACK, "--port", str(port), "--workers", "1"]
    with tempfile.TemporaryFile() as log:
        # In the environment, a database's password does not show in the list of processes.
        server = subprocess.Popen(command, env=environment | {"MLFLOW_BACKEND_STORE_URI": uri}, stdout=log, stderr=log)
        try:
            _wait_until_listening(server, port, log)
            yield f"http://{_LOOPBACK}:{port}", server
        finally:
            server.terminate()
            server.wait()


def _free_port(wanted: int | None) -> int:
    for port in [_USUAL_PORT, 0] if wanted is None else [wanted]:
        try:
            with socket.create_server((_LOOPBACK, port)) as probe:
                return int(probe.getsockname()[1])
        except OSError:
            continue
    raise OSError(f"Port {wanted} is in use, or not yours to use. Choose another with --port.")


def _wait_until_listening(server: "subprocess.Popen[bytes]", port: int, log: IO[bytes]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((_LOOPBACK, port)) == 0:
                return
        time.sleep(0.2)
    log.seek(0)
    raise OSError(
        f"MLflow's server did not start: {log.read().decode(errors='replace').strip().rpartition(chr(10))[2]}"
    )


def default_uri(root: Path) -> str:
    uri = Destination.resolve(None, None, None, None).uri
    if uri == local_uri(root) and not (root / "mlflow.db").exists():
        raise FileNotFoundError(
            f"There is no {root / 'mlflow.db'}. Run a study first, or start this in the folder where one ran."
        )
    return uri
