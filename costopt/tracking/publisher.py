"""MLflow's requests, made on a thread, so that neither its import nor a slow or dead server holds a study up."""

import gc
import queue
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from costopt.tracking.destination import Destination, quiet_mlflow, without_credentials
from costopt.tracking.runs.run_data import RunData, milliseconds
from costopt.tracking.workarounds import files_on_server, on_reply, watching_replies

# A server that is silent for this long counts as dead. A study waits so at its start, and at worst again at its end.
REQUEST_SECONDS = 6.5
# After "429 Too Many Requests" MLflow waits before it tries again, for up to two minutes.
_SECONDS_AFTER_429 = 130
_MOST_AT_ONCE = 6  # As many as a browser asks of one server, and within MLflow's pool of ten connections.
# Bytes a second. No reply comes while a file is on its way. A study gives up sooner than `costopt sync` does.
_SLOWEST_UPLOAD, _SLOWEST_UPLOAD_IF_PATIENT = 500_000, 10_000


class Publisher:
    """Runs tasks in order. After the first one that fails it runs no more, since `costopt sync` will redo them.

    A task's requests go through `mlflow`, `log` and the uploads. `is_patient` allows an upload more time.
    """

    def __init__(self, destination: Destination, is_patient: bool = False) -> None:
        self.destination, self._is_patient = destination, is_patient
        self.error: Exception | None = None
        self._stopped = False
        self._deadlines: dict[int, float] = {}
        self._slots = threading.Semaphore(_MOST_AT_ONCE)
        self._helpers: list[threading.Thread] = []
        self._tasks: queue.SimpleQueue[Callable[[], Any] | threading.Event | None] = queue.SimpleQueue()
        self._cleanup = ExitStack()
        self._cleanup.enter_context(quiet_mlflow())
        self._cleanup.enter_context(watching_replies() if destination.is_remote else nullcontext())
        threading.Thread(target=self._work, name="costopt-mlflow", daemon=True).start()
        self._freezes = "mlflow" not in sys.modules and not gc.get_freeze_count()
        for task in (self._freeze, partial(import_module, "mlflow"), self._freeze, self._connect, self._freeze):
            self.send(task)

    def send(self, task: Callable[[], Any]) -> None:
        self._tasks.put(task)

    def alongside(self, task: Callable[[], Any]) -> None:
        """From within a task: start one that need not wait for others. A distant server takes several at once."""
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
        """From within a task: wait for all that was started alongside."""
        self._deadlines.pop(threading.get_ident(), None)
        while self._helpers:
            self._helpers.pop().join()
        if self.error is not None:
            raise self.error

    def extend_deadline(self, extra_seconds: float = 0.0) -> None:
        """This comes before each request. `extra_seconds` also holds after each reply that the request gets."""
        if self._stopped:
            raise RuntimeError("Tracking has stopped.")
        on_reply(partial(self._replied, extra_seconds))
        self._replied(extra_seconds, 200)

    @property
    def failure(self) -> str | None:
        """Why nothing more is written. A server counts as alive while any one of the requests makes progress."""
        if self.error is not None:
            return without_credentials(f"{self.error!s:.600}") or repr(self.error)
        deadline = max(self._deadlines.copy().values(), default=float("inf"))
        return "it does not answer" if self.destination.is_remote and time.monotonic() > deadline else None

    @property
    def is_busy(self) -> bool:
        return not self._tasks.empty()

    def wait(self) -> bool:
        """Whether every task so far has been done. It gives up as soon as one fails or stalls."""
        done = threading.Event()
        self._tasks.put(self.join)
        self._tasks.put(done)
        while not done.wait(0.05):  # Only how soon a failure is noticed depends on this.
            if self.failure:
                return False
        return self.error is None

    def close(self) -> None:
        self._stopped = True
        self._tasks.put(None)
        self._cleanup.close()
        if self._freezes:
            gc.unfreeze()

    @property
    def mlflow(self) -> Any:
        """The client, for one request."""
        self.extend_deadline()
        return self._client

    def log(self, run_id: str, data: RunData, step: int = 0, timestamp: int | None = None, **linked: Any) -> None:
        """`linked` may name the `model_id` that the metrics also belong to."""
        from mlflow.entities import Metric, Param, RunTag

        now = timestamp or milliseconds(None)
        metrics = [Metric(name, float(value), now, step, **linked) for name, value in data.metrics.items()]
        metrics += [Metric(name, value, now, at) for name, own in data.steps.items() for at, value in enumerate(own, 1)]
        params, tags = [Param(*pair) for pair in data.params.items()], [RunTag(*pair) for pair in data.tags.items()]
        if metrics or params or tags:
            self.mlflow.log_batch(run_id, metrics, params, tags, synchronous=True)

    def upload_to_run(self, run: Any, folder: Path, path: str | None = None) -> None:
        self._upload(folder, run.info.artifact_uri, path, partial(self._client.log_artifacts, run.info.run_id))

    def upload_to_model(self, model: Any, folder: Path) -> None:
        send = lambda folder, _: self._client.log_model_artifacts(model.model_id, folder)  # noqa: E731
        self._upload(folder, model.artifact_location, None, send)

    def _upload(self, folder: Path, location: str, path: str | None, send: Callable[[str, str | None], None]) -> None:
        largest = max(one.stat().st_size for one in folder.rglob("*") if one.is_file())
        self.extend_deadline(largest / (_SLOWEST_UPLOAD_IF_PATIENT if self._is_patient else _SLOWEST_UPLOAD))
        if location.startswith("mlflow-artifacts:"):
            send = files_on_server(location, self.destination.uri).log_artifacts
        send(str(folder), path)

    def _freeze(self) -> None:
        """MLflow's import sets off several full collections. Until `close`, they skip the objects that exist by now."""
        if self._freezes and not self._stopped:
            gc.freeze()

    def _connect(self) -> None:
        self.extend_deadline()
        self._client = self.destination.connect()
        self.experiment_id = self.destination.open_experiment(self.mlflow)

    def _replied(self, extra_seconds: float, status: int) -> None:
        if status < 500:
            extra = _SECONDS_AFTER_429 if status == 429 else extra_seconds
            self._deadlines[threading.get_ident()] = time.monotonic() + REQUEST_SECONDS + extra

    def _run(self, task: Callable[[], Any]) -> None:
        try:
            if self.error is None:
                task()
        except Exception as error:
            self.error = self.error or error
        self._deadlines.pop(threading.get_ident(), None)

    def _work(self) -> None:
        while (task := self._tasks.get()) is not None:
            task.set() if isinstance(task, threading.Event) else self._run(task)
