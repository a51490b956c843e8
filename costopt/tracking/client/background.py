"""MLflow's calls, made on other threads, so that a slow or dead server cannot hold a study up."""

import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from costopt.tracking.workarounds.replies import on_reply

# A server that is silent for this long counts as dead. A study waits so at its start, and at worst again at its end.
REQUEST_SECONDS = 6.5
# After "429 Too Many Requests" MLflow waits before it tries again, for up to two minutes.
_SECONDS_AFTER_429 = 130
_MOST_AT_ONCE = 6  # As many as a browser asks of one server, and within MLflow's pool of ten connections.


class BackgroundLogger:
    """Runs tasks in order. After the first one that fails it runs no more, since `costopt sync` will redo them."""

    def __init__(self, is_remote: bool) -> None:
        self.error: Exception | None = None
        self._is_remote, self._stopped = is_remote, False
        self._deadlines: dict[int, float] = {}
        self._slots = threading.Semaphore(_MOST_AT_ONCE)
        self._helpers: list[threading.Thread] = []
        self._tasks: queue.SimpleQueue[Callable[[], Any] | threading.Event | None] = queue.SimpleQueue()
        threading.Thread(target=self._work, name="costopt-mlflow", daemon=True).start()

    def send(self, task: Callable[[], Any]) -> None:
        self._tasks.put(task)

    def alongside(self, task: Callable[[], Any]) -> None:
        """From within a task: start one that need not wait for others. A distant server takes several at once."""
        if not self._is_remote:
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
        """A task calls this before each request. `extra_seconds` also holds after each reply that the request gets."""
        if self._stopped:
            raise RuntimeError("Tracking has stopped.")
        on_reply(partial(self._replied, extra_seconds))
        self._replied(extra_seconds, 200)

    @property
    def has_failed(self) -> bool:
        """Requests may queue behind each other, so the server counts as alive while any of them makes progress."""
        deadline = max(self._deadlines.copy().values(), default=float("inf"))
        return self.error is not None or (self._is_remote and time.monotonic() > deadline)

    def wait(self) -> bool:
        """Whether every task so far has been done. It gives up as soon as one fails or stalls."""
        done = threading.Event()
        self._tasks.put(self.join)
        self._tasks.put(done)
        while not done.wait(0.05):  # Only how soon a failure is noticed depends on this.
            if self.has_failed:
                return False
        return self.error is None

    def stop(self) -> None:
        self._stopped = True
        self._tasks.put(None)

    def _replied(self, extra_seconds: float, status: int) -> None:
        if status < 500:
            extra = _SECONDS_AFTER_429 if status == 429 else extra_seconds
            self._deadlines[threading.get_ident()] = time.monotonic() + REQUEST_SECONDS + extra

    def _run(self, task: Callable[[], Any]) -> None:
        try:
            if self.error is None:
                self.extend_deadline()
                task()
        except Exception as error:
            self.error = self.error or error
        self._deadlines.pop(threading.get_ident(), None)

    def _work(self) -> None:
        while (task := self._tasks.get()) is not None:
            task.set() if isinstance(task, threading.Event) else self._run(task)
