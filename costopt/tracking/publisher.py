"""Requests to MLflow, made in the background so that a slow or dead server does not hold a study up.

A `TaskQueue` runs functions on another thread, and knows nothing of MLflow. A `Publisher` has one such queue, and the
requests that its tasks can make. The caller queues a task, and waits only when it needs the outcome:

    publisher.tasks.add(lambda: publisher.request().set_tag(run_id, "team", "risk"))
    if not publisher.tasks.wait():
        print(publisher.failure)
"""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from costopt.tracking.destination import Destination, error_in_words, quiet_mlflow
from costopt.tracking.runs.run_data import RunData, milliseconds

Task = Callable[[], Any]

# A server that takes longer than this over a request counts as dead. MLflow itself would go on trying for minutes.
# There is time for its first two retries, which come at once and after 4 to 5 seconds. The third waits 8 more.
REQUEST_SECONDS = 6.5
# Only how soon a dead server is noticed depends on this interval.
_SECONDS_BETWEEN_CHECKS = 0.05
# This is as many requests as a browser sends to one server, and is within MLflow's pool of ten connections.
_MOST_IN_PARALLEL = 6
# An upload that sends fewer bytes a second counts as dead. A study asks for 4 Mbit/s, since its user is waiting for
# the model. `costopt sync` and `register` have no other job than the upload, so they put up with 80 kbit/s.
_SLOWEST_UPLOAD = 500_000
_SLOWEST_UPLOAD_IF_PATIENT = 10_000


class TaskQueue:
    """Runs functions, called tasks, in order on a background thread.

    The first exception is kept as `error`, and the tasks after it are skipped until `try_again` is called.

    A request to a server cannot be cancelled. So a task sets a deadline before each request, and `wait` stops waiting
    once the deadline has passed. Unless the store `is_remote`, deadlines are ignored and nothing runs in parallel.
    """

    def __init__(self, is_remote: bool) -> None:
        self.error: Exception | None = None
        self._is_remote = is_remote
        self._deadline_by_thread: dict[int, float] = {}
        self._parallel_threads: list[threading.Thread] = []
        self._free_places = threading.Semaphore(_MOST_IN_PARALLEL)
        # Beside tasks, the queue takes an event from `wait`, and None from `close`.
        self._queue: queue.SimpleQueue[Task | threading.Event | None] = queue.SimpleQueue()
        _start_thread(self._work_through_queue)

    # The thread that owns the queue calls these four.

    def add(self, task: Task) -> None:
        """Queue a task, and return at once."""
        self._queue.put(task)

    def wait(self) -> bool:
        """Wait for the tasks that were added so far. Return False if one has failed, or the server does not answer."""
        all_done = threading.Event()
        self._queue.put(all_done)
        while not all_done.wait(_SECONDS_BETWEEN_CHECKS):
            if self._is_server_overdue():
                self._keep_first_error(TimeoutError("it does not answer"))
                return False
        return self.error is None

    def try_again(self) -> None:
        """Forget the error, so that new tasks are run. It stays if an earlier request still hangs."""
        self.wait()
        is_request_under_way = bool(self._deadline_by_thread)
        if not is_request_under_way:
            self.error = None

    def close(self) -> None:
        """Skip the tasks that remain, and let the background thread end."""
        self._keep_first_error(RuntimeError("Tracking has stopped."))
        self._queue.put(None)

    # A running task calls these three.

    def set_deadline(self, seconds: float) -> None:
        """Allow the calling task so many seconds for its next step. If any task has failed, end this one too."""
        self._raise_any_error()
        self._deadline_by_thread[threading.get_ident()] = time.monotonic() + seconds

    def start_in_parallel(self, task: Task) -> None:
        """Start a further task on a new thread, as soon as there is a place. For a local store, just run it."""
        if not self._is_remote:
            task()
            return

        def run_and_free_the_place() -> None:
            self._run(task)
            self._free_places.release()

        self._clear_deadline()  # Waiting for a place is no request.
        self._free_places.acquire()
        self._parallel_threads.append(_start_thread(run_and_free_the_place))

    def finish_parallel(self) -> None:
        """Wait for the tasks that were started in parallel, and raise if any has failed."""
        self._join_parallel_threads()
        self._raise_any_error()

    def _work_through_queue(self) -> None:
        """The background thread's loop."""
        while True:
            item = self._queue.get()
            if item is None:
                return
            if isinstance(item, threading.Event):
                self._join_parallel_threads()
                item.set()
            else:
                self._run(item)

    def _run(self, task: Task) -> None:
        """Run a task, unless an earlier one has failed, and keep its error."""
        try:
            if self.error is None:
                task()
        except Exception as error:  # MLflow's stores fail with errors of many libraries.
            self._keep_first_error(error)
        self._clear_deadline()

    def _join_parallel_threads(self) -> None:
        self._clear_deadline()  # Waiting for other threads is no request.
        while self._parallel_threads:
            self._parallel_threads.pop().join()

    def _clear_deadline(self) -> None:
        """Note that the calling thread has no request under way."""
        self._deadline_by_thread.pop(threading.get_ident(), None)

    def _is_server_overdue(self) -> bool:
        """Whether there are requests to a server under way, and every one of them is past its deadline."""
        deadlines = self._deadline_by_thread.copy()  # Other threads may change the original meanwhile.
        if not self._is_remote or not deadlines:
            return False
        return time.monotonic() > max(deadlines.values())

    def _keep_first_error(self, error: Exception) -> None:
        if self.error is None:
            self.error = error

    def _raise_any_error(self) -> None:
        if self.error is not None:
            raise self.error


def _start_thread(work: Callable[[], None]) -> threading.Thread:
    """Start a thread that does not keep Python from exiting.

    An executor's threads would do so, even one that is waiting for a dead server.
    """
    thread = threading.Thread(target=work, name="costopt-mlflow", daemon=True)
    thread.start()
    return thread


class Publisher:
    """The connection to one destination in MLflow, with a queue of `tasks` that write to it.

    Whatever makes a request must be called from inside a task. If it `is_patient`, an upload may take much longer.
    """

    def __init__(self, destination: Destination, is_patient: bool = False) -> None:
        self.destination = destination
        self._slowest_upload = _SLOWEST_UPLOAD_IF_PATIENT if is_patient else _SLOWEST_UPLOAD
        self._client: MlflowClient | None = None
        self._experiment_id: str | None = None
        self._quiet_until_closed = ExitStack()
        self._quiet_until_closed.enter_context(quiet_mlflow())
        self.tasks = TaskQueue(destination.is_remote)

    def close(self) -> None:
        """Skip the tasks that remain, and let MLflow print its notes again."""
        self.tasks.close()
        self._quiet_until_closed.close()

    @property
    def failure(self) -> str:
        """The error of the task that failed, in words."""
        message = error_in_words(self.tasks.error)
        if not message:
            return repr(self.tasks.error)
        return message

    def request(self) -> Any:
        """Start the clock for one request, and return the client to make it with: `request().get_run(run_id)`."""
        self.tasks.set_deadline(REQUEST_SECONDS)
        if self._client is None:
            self._client = self.destination.connect()
        return self._client

    def experiment_id(self) -> str:
        """The id of the destination's experiment. The first call looks the experiment up, or creates it."""
        if self._experiment_id is None:
            self._experiment_id = self.destination.open_experiment(self.request())
        return self._experiment_id

    def log(
        self, run_id: str, data: RunData, step: int = 0, timestamp: int | None = None, model_id: str | None = None
    ) -> None:
        """Log params, metrics and tags in one request. With a `model_id`, `data.metrics` belong to that model too."""
        if not timestamp:
            timestamp = milliseconds(None)
        metrics = []
        for name, value in data.metrics.items():
            metrics.append(Metric(name, float(value), timestamp, step, model_id=model_id))
        for name, fold_values in data.steps.items():
            for fold, value in enumerate(fold_values, start=1):
                metrics.append(Metric(name, value, timestamp, step=fold))
        params = [Param(name, value) for name, value in data.params.items()]
        tags = [RunTag(name, value) for name, value in data.tags.items()]
        if metrics or params or tags:
            self.request().log_batch(run_id, metrics, params, tags, synchronous=True)

    def upload_to_run(self, run_id: str, folder: Path, path: str | None = None) -> None:
        """Upload a folder's files as the run's artifacts, under `path` if one is given."""
        self._upload_request(folder).log_artifacts(run_id, str(folder), path)

    def upload_to_model(self, model_id: str, folder: Path) -> None:
        """Upload a folder's files as those of a logged model."""
        self._upload_request(folder).log_model_artifacts(model_id, str(folder))

    def _upload_request(self, folder: Path) -> Any:
        """Like `request`, but with time to upload the folder, which MLflow sends as one request for each file."""
        client = self.request()
        file_sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
        seconds_for_requests = len(file_sizes) * REQUEST_SECONDS
        seconds_for_bytes = sum(file_sizes) / self._slowest_upload
        self.tasks.set_deadline(seconds_for_requests + seconds_for_bytes)
        return client
