"""MLflow's server, started for this machine only."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from costopt.tracking.destination import Destination
from costopt.tracking.local_store import local_uri

_LOOPBACK = "127.0.0.1"
_USUAL_PORT = 5000  # This is MLflow's own default.
_ANY_FREE_PORT = 0
_START_SECONDS = 180  # It takes about ten. This only ends the wait for one that hangs, even on a very busy machine.
_SECONDS_BETWEEN_CHECKS = 0.2


def default_uri(root: Path) -> str:
    """The store to show: the one that the user has set, or else the one in `root`, which must exist."""
    uri = Destination.resolve(uri=None, experiment=None, run_name=None, tags=None).uri
    if uri == local_uri(root) and not (root / "mlflow.db").exists():
        raise FileNotFoundError(
            f"There is no {root / 'mlflow.db'}. Run a study first, or start this in the folder where one ran."
        )
    return uri


@contextmanager
def serve_ui(uri: str, port: int | None) -> Iterator[tuple[str, "subprocess.Popen[bytes]"]]:
    """Start the server on loopback, yield its address and its process once it listens, and end it afterwards."""
    port = _free_port(port)
    environment = {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        **os.environ,
        # In the environment, a database's password does not show in the list of processes.
        "MLFLOW_BACKEND_STORE_URI": uri,
    }
    command = [sys.executable, "-m", "mlflow", "server", "--host", _LOOPBACK, "--port", str(port), "--workers", "1"]
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            _wait_until_listening(server, port, log)
            yield f"http://{_LOOPBACK}:{port}", server
        finally:
            server.terminate()
            server.wait()


def _free_port(wanted: int | None) -> int:
    """The wanted port, if it is free. If none is wanted, the usual one, or else any."""
    ports_to_try = [_USUAL_PORT, _ANY_FREE_PORT] if wanted is None else [wanted]
    for port in ports_to_try:
        with suppress(OSError), socket.create_server((_LOOPBACK, port)) as probe:
            return int(probe.getsockname()[1])
    raise OSError(f"Port {wanted} is in use, or not yours to use. Choose another with --port.")


def _wait_until_listening(server: "subprocess.Popen[bytes]", port: int, log: IO[bytes]) -> None:
    """Wait for the server to take connections. If it ends or hangs, raise with the last line of its log."""
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((_LOOPBACK, port)) == 0:
                return
        time.sleep(_SECONDS_BETWEEN_CHECKS)
    log.seek(0)
    last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    raise OSError(f"MLflow's server did not start: {last_line}")
