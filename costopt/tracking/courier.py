"""MLflow's calls, made on a thread of their own, so that a slow or dead server cannot hold a study up."""

import queue
import threading
import time
from collections.abc import Callable
from typing import Any

# MLflow itself retries for four minutes. A study waits this long at its start, and at worst once more at its end.
PATIENCE_SECONDS = 6.5


class Abandoned(Exception):
    pass


class Courier:
    """Runs errands in order. After the first one that fails it runs no more, since `costopt sync` will redo them."""

    def __init__(self, impatient: bool) -> None:
        self.error: Exception | None = None
        self._impatient, self._abandoned = impatient, False
        self._deadline = float("inf")
        self._errands: queue.SimpleQueue[Callable[[], Any] | threading.Event | None] = queue.SimpleQueue()
        threading.Thread(target=self._work, name="costopt-mlflow", daemon=True).start()

    def send(self, errand: Callable[[], Any]) -> None:
        self._errands.put(errand)

    def still_moving(self, extra_seconds: float = 0.0) -> None:
        """An errand calls this before each request, so that patience is per request."""
        if self._abandoned:
            raise Abandoned
        self._deadline = time.monotonic() + PATIENCE_SECONDS + extra_seconds

    @property
    def in_trouble(self) -> bool:
        return self.error is not None or (self._impatient and time.monotonic() > self._deadline)

    def wait(self) -> bool:
        """Whether every errand so far has been done. It gives up as soon as one fails or stalls."""
        done = threading.Event()
        self._errands.put(done)
        while not done.wait(0.05):
            if self.in_trouble:
                return False
        return self.error is None

    def dismiss(self) -> None:
        self._abandoned = True
        self._errands.put(None)

    def _work(self) -> None:
        while (errand := self._errands.get()) is not None:
            if isinstance(errand, threading.Event):
                errand.set()
            elif self.error is None:
                try:
                    self.still_moving()
                    errand()
                except Exception as error:
                    self.error = error
                self._deadline = float("inf")
