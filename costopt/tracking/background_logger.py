"""MLflow's calls, made on a thread of their own, so that a slow or dead server cannot hold a study up."""

import queue
import threading
import time
from collections.abc import Callable
from typing import Any

# MLflow itself retries for four minutes. A study waits this long at its start, and at worst once more at its end.
REQUEST_SECONDS = 6.5


class Stopped(Exception):
    pass


class BackgroundLogger:
    """Runs tasks in order. After the first one that fails it runs no more, since `costopt sync` will redo them."""

    def __init__(self, has_deadline: bool) -> None:
        self.error: Exception | None = None
        self._has_deadline, self._stopped = has_deadline, False
        self._deadline = float("inf")
        self._tasks: queue.SimpleQueue[Callable[[], Any] | threading.Event | None] = queue.SimpleQueue()
        threading.Thread(target=self._work, name="costopt-mlflow", daemon=True).start()

    def send(self, task: Callable[[], Any]) -> None:
        self._tasks.put(task)

    def extend_deadline(self, extra_seconds: float = 0.0) -> None:
        """A task calls this before each request, so that patience is per request."""
        if self._stopped:
            raise Stopped
        self._deadline = time.monotonic() + REQUEST_SECONDS + extra_seconds

    @property
    def has_failed(self) -> bool:
        return self.error is not None or (self._has_deadline and time.monotonic() > self._deadline)

    def wait(self) -> bool:
        """Whether every task so far has been done. It gives up as soon as one fails or stalls."""
        done = threading.Event()
        self._tasks.put(done)
        while not done.wait(0.05):
            if self.has_failed:
                return False
        return self.error is None

    def stop(self) -> None:
        self._stopped = True
        self._tasks.put(None)

    def _work(self) -> None:
        while (task := self._tasks.get()) is not None:
            if isinstance(task, threading.Event):
                task.set()
            elif self.error is None:
                try:
                    self.extend_deadline()
                    task()
                except Exception as error:
                    self.error = error
                self._deadline = float("inf")
