"""MLflow's requests, made on a thread, so that a slow or dead server does not hold a study up."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from costopt.tracking.destination import Destination, quiet_mlflow, without_credentials
from costopt.tracking.runs.run_data import RunData, milliseconds

# A server that takes longer than this over a request counts as dead. MLflow itself would go on trying for minutes.
REQUEST_SECONDS = 6.5
# This is as many requests as a browser sends to one server, and is within MLflow's pool of ten connections.
_MOST_AT_ONCE = 6
# These are bytes a second. A study gives up on a slow upload sooner than `costopt sync` does.
_SLOWEST_UPLOAD, _SLOWEST_UPLOAD_IF_PATIENT = 500_000, 10_000


class Publisher:
    """It runs tasks in order. After one has failed it skips the rest, until `try_again`.

    A task makes its requests through `mlflow`, `log` and the uploads. `is_patient` allows an upload more time.
    """

    def __init__(self, destination: Destination, is_patient: bool = False) -> None:
        self.destination = destination
        self.error: Exception | None = None
        self._slowest_upload = _SLOWEST_UPLOAD_IF_PATIENT if is_patient else _SLOWEST_UPLOAD
        self._client: MlflowClient | None = None
        self._experiment_id: str | None = None
        self._deadlines: dict[int, float] = {}  # By thread: when its request must have been answered.
        self._slots = threading.Semaphore(_MOST_AT_ONCE)
        self._helpers: list[threading.Thread] = []
        self._tasks: queue.SimpleQueue[Callable[[], Any] | threading.Event | None] = queue.SimpleQueue()
        self._cleanup = ExitStack()
        self._cleanup.enter_context(quiet_mlflow())
        # The interpreter would wait for an executor's threads at its exit, also for one that a dead server holds.
        threading.Thread(target=self._work, name="costopt-mlflow", daemon=True).start()

    def send(self, task: Callable[[], Any]) -> None:
        self._tasks.put(task)

    def wait(self) -> bool:
        """Whether every task so far has been done. It gives up as soon as one fails or stalls."""
        done = threading.Event()
        self._tasks.put(done)
        while not done.wait(0.05):  # Only how soon a stall is noticed depends on this interval.
            latest = max(self._deadlines.copy().values(), default=float("inf"))
            if self.destination.is_remote and time.monotonic() > latest:
                self.error = self.error or TimeoutError("it does not answer")
                return False
        return self.error is None

    def try_again(self) -> None:
        """Forget a failure, unless a request from before it is still waiting for its answer."""
        self.wait()
        if not self._deadlines:
            self.error = None

    def close(self) -> None:
        self.error = self.error or RuntimeError("Tracking has stopped.")
        self._tasks.put(None)
        self._cleanup.close()

    @property
    def failure(self) -> str:
        """The error in words, without any password."""
        return without_credentials(f"{self.error!s:.600}") or repr(self.error)

    # The methods below are for tasks, and run on the publisher's threads.

    @property
    def mlflow(self) -> Any:
        """The client, for one request."""
        self.allow(REQUEST_SECONDS)
        if self._client is None:
            self._client = self.destination.connect()
        return self._client

    @property
    def experiment_id(self) -> str:
        if self._experiment_id is None:
            self._experiment_id = self.destination.open_experiment(self.mlflow)
        return self._experiment_id

    def allow(self, seconds: float) -> None:
        """Give this thread so long for what it does next."""
        if self.error is not None:
            raise self.error
        self._deadlines[threading.get_ident()] = time.monotonic() + seconds

    def alongside(self, task: Callable[[], Any]) -> None:
        """Start a task that need not wait for others. A distant server takes several at once."""
        if not self.destination.is_remote:
            task()
            return

        def run() -> None:
            self._run(task)
            self._slots.release()

        self._deadlines.pop(threading.get_ident(), None)
        self._slots.acquire()
        self._helpers.append(threading.Thread(target=run, name="costopt-mlflow", daemon=True))
        self._helpers[-1].start()

    def join(self) -> None:
        """Wait for all that was started alongside."""
        self._join_helpers()
        if self.error is not None:
            raise self.error

    def log(self, run_id: str, data: RunData, step: int = 0, timestamp: int | None = None, **linked: Any) -> None:
        """`linked` may name the `model_id` that the metrics also belong to."""
        now = timestamp or milliseconds(None)
        metrics = [Metric(name, float(value), now, step, **linked) for name, value in data.metrics.items()]
        for name, values in data.steps.items():
            metrics += [Metric(name, value, now, fold) for fold, value in enumerate(values, 1)]
        params = [Param(name, value) for name, value in data.params.items()]
        tags = [RunTag(name, value) for name, value in data.tags.items()]
        if metrics or params or tags:
            self.mlflow.log_batch(run_id, metrics, params, tags, synchronous=True)

    def upload_to_run(self, run_id: str, folder: Path, path: str | None = None) -> None:
        self._for_upload(folder).log_artifacts(run_id, str(folder), path)

    def upload_to_model(self, model_id: str, folder: Path) -> None:
        self._for_upload(folder).log_model_artifacts(model_id, str(folder))

    def _for_upload(self, folder: Path) -> Any:
        """The client, with time for a request for each file."""
        client = self.mlflow
        sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
        self.allow(len(sizes) * REQUEST_SECONDS + sum(sizes) / self._slowest_upload)
        return client

    def _join_helpers(self) -> None:
        self._deadlines.pop(threading.get_ident(), None)
        while self._helpers:
            self._helpers.pop().join()

    def _run(self, task: Callable[[], Any]) -> None:
        try:
            if self.error is None:
                task()
        except Exception as error:  # MLflow's stores fail with errors of many libraries.
            self.error = self.error or error
        self._deadlines.pop(threading.get_ident(), None)

    def _work(self) -> None:
        for task in iter(self._tasks.get, None):
            if isinstance(task, threading.Event):
                self._join_helpers()
                task.set()
            else:
                self._run(task)
