"""The thread on which runs are written, so that a slow or dead server does not hold a study up."""

import math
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

Task = Callable[[], Any]

# A server that takes longer than this over a request counts as dead. MLflow itself would go on trying for minutes.
REQUEST_SECONDS = 6.5
# Only how soon a stall is noticed depends on this interval.
_SECONDS_BETWEEN_CHECKS = 0.05
# This is as many requests as a browser sends to one server, and is within MLflow's pool of ten connections.
_MOST_AT_ONCE = 6
# These are bytes a second. A study gives up on a slow upload sooner than `costopt sync` does.
_SLOWEST_UPLOAD = 500_000
_SLOWEST_UPLOAD_IF_PATIENT = 10_000


class Publisher:
    """Runs tasks in order on a thread of its own, and notices when the server stops answering them.

    A task is a function that makes requests through `mlflow`, `log` and the uploads. The first failure is kept as
    `error`, and the tasks after it are skipped until `try_again`. `is_patient` allows an upload more time.

    A request cannot be cancelled. So each thread notes by when its request should be answered, and `wait` gives up
    once that time has passed.
    """

    def __init__(self, destination: Destination, is_patient: bool = False) -> None:
        self.destination = destination
        self.error: Exception | None = None
        self._slowest_upload = _SLOWEST_UPLOAD_IF_PATIENT if is_patient else _SLOWEST_UPLOAD
        self._client: MlflowClient | None = None
        self._experiment_id: str | None = None
        self._deadline_by_thread: dict[int, float] = {}
        self._side_threads: list[threading.Thread] = []
        self._free_side_threads = threading.Semaphore(_MOST_AT_ONCE)
        # An event in the queue is set when all before it is done. None ends the thread.
        self._queue: queue.SimpleQueue[Task | threading.Event | None] = queue.SimpleQueue()
        self._cleanup = ExitStack()
        self._cleanup.enter_context(quiet_mlflow())
        # The interpreter would wait for an executor's threads at its exit, also for one that a dead server holds.
        threading.Thread(target=self._work_through_queue, name="costopt-mlflow", daemon=True).start()

    def send(self, task: Task) -> None:
        """Queue a task, and return at once."""
        self._queue.put(task)

    def wait(self) -> bool:
        """Wait for every task so far, and say whether all were done. It gives up as soon as one fails or stalls."""
        all_done = threading.Event()
        self._queue.put(all_done)
        while not all_done.wait(_SECONDS_BETWEEN_CHECKS):
            if self._has_stalled():
                self._fail(TimeoutError("it does not answer"))
                return False
        return self.error is None

    def try_again(self) -> None:
        """Forget a failure, unless a request from before it is still waiting for its answer."""
        self.wait()
        if not self._deadline_by_thread:
            self.error = None

    def close(self) -> None:
        """Skip the tasks that remain, and let the thread end."""
        self._fail(RuntimeError("Tracking has stopped."))
        self._queue.put(None)
        self._cleanup.close()

    @property
    def failure(self) -> str:
        """The error in words, without any password."""
        message = without_credentials(f"{self.error!s:.600}")
        if not message:
            return repr(self.error)
        return message

    def _has_stalled(self) -> bool:
        """Whether a server is overdue with every request that is under way."""
        latest_deadline = max(self._deadline_by_thread.copy().values(), default=math.inf)
        return self.destination.is_remote and time.monotonic() > latest_deadline

    def _fail(self, error: Exception) -> None:
        """Keep the error, unless there is an earlier one."""
        if self.error is None:
            self.error = error

    # The methods below are for tasks, and run on the publisher's threads.

    @property
    def mlflow(self) -> Any:
        """The client, for one request. Reading this starts the time that the request is allowed."""
        self.allow(REQUEST_SECONDS)
        if self._client is None:
            self._client = self.destination.connect()
        return self._client

    @property
    def experiment_id(self) -> str:
        """The id of the destination's experiment, which is opened when it is first asked for."""
        if self._experiment_id is None:
            self._experiment_id = self.destination.open_experiment(self.mlflow)
        return self._experiment_id

    def allow(self, seconds: float) -> None:
        """Give this thread so long for what it does next. After a failure this raises, which ends the task."""
        if self.error is not None:
            raise self.error
        self._deadline_by_thread[threading.get_ident()] = time.monotonic() + seconds

    def alongside(self, task: Task) -> None:
        """Start a task that need not wait for others. A server takes several at once, and a local store does not."""
        if not self.destination.is_remote:
            task()
            return

        def run_and_make_room() -> None:
            self._run(task)
            self._free_side_threads.release()

        self._clear_deadline()
        self._free_side_threads.acquire()
        thread = threading.Thread(target=run_and_make_room, name="costopt-mlflow", daemon=True)
        self._side_threads.append(thread)
        thread.start()

    def join(self) -> None:
        """Wait for all that was started alongside, and raise if any of it failed."""
        self._join_side_threads()
        if self.error is not None:
            raise self.error

    def log(
        self, run_id: str, data: RunData, step: int = 0, timestamp: int | None = None, model_id: str | None = None
    ) -> None:
        """Log params, metrics and tags in one request. With a `model_id`, the metrics belong to that model too."""
        if not timestamp:
            timestamp = milliseconds(None)
        metrics = [
            Metric(name, float(value), timestamp, step, model_id=model_id) for name, value in data.metrics.items()
        ]
        for name, fold_values in data.steps.items():
            metrics += [Metric(name, value, timestamp, fold) for fold, value in enumerate(fold_values, 1)]
        params = [Param(name, value) for name, value in data.params.items()]
        tags = [RunTag(name, value) for name, value in data.tags.items()]
        if metrics or params or tags:
            self.mlflow.log_batch(run_id, metrics, params, tags, synchronous=True)

    def upload_to_run(self, run_id: str, folder: Path, path: str | None = None) -> None:
        self._client_for_upload(folder).log_artifacts(run_id, str(folder), path)

    def upload_to_model(self, model_id: str, folder: Path) -> None:
        self._client_for_upload(folder).log_model_artifacts(model_id, str(folder))

    def _client_for_upload(self, folder: Path) -> Any:
        """The client, with time for a request for each file, and for all their bytes."""
        client = self.mlflow
        file_sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
        self.allow(len(file_sizes) * REQUEST_SECONDS + sum(file_sizes) / self._slowest_upload)
        return client

    def _clear_deadline(self) -> None:
        """Note that this thread has no request under way."""
        self._deadline_by_thread.pop(threading.get_ident(), None)

    def _join_side_threads(self) -> None:
        self._clear_deadline()
        while self._side_threads:
            self._side_threads.pop().join()

    def _run(self, task: Task) -> None:
        """Run a task, unless an earlier one has failed, and keep its error."""
        try:
            if self.error is None:
                task()
        except Exception as error:  # MLflow's stores fail with errors of many libraries.
            self._fail(error)
        self._clear_deadline()

    def _work_through_queue(self) -> None:
        for item in iter(self._queue.get, None):
            if isinstance(item, threading.Event):
                self._join_side_threads()
                item.set()
            else:
                self._run(item)
