"""Where folds are trained: on this thread, or on several."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

from costopt.learners.base import Cancelled, FoldFit
from costopt.learners.trainer import FitRequest, Trainer
from costopt.learners.xgboost.checks import check_device

# Folds side by side beat XGBoost's own threads, but each can need its own copy of a matrix, and all share the GIL.
_MOST_CELLS_AT_ONCE, _MOST_FOLDS_AT_ONCE = 4e7, 8


@dataclass(frozen=True)
class Job:
    """One fold's training, under way or still to start."""

    result: Callable[[], FoldFit]
    cancel: Callable[[], Any]


class Pool(Protocol):
    @property
    def width(self) -> int:
        """How many folds it trains at once."""

    def submit(self, request: FitRequest) -> Job: ...

    def interrupt(self) -> None:
        """Make every job end soon, with Cancelled. Safe in a signal handler."""

    def close(self) -> None: ...


class LocalPool:
    def __init__(self, trainer: Trainer, cores: int) -> None:
        check_device(trainer.device)
        cells = len(trainer.data.y) * len(trainer.folds[0].features.encoder.names)
        room = max(int(_MOST_CELLS_AT_ONCE // cells), 1) if trainer.device == "cpu" else 1
        widest = min(cores, room, _MOST_FOLDS_AT_ONCE)
        self.width = max(range(1, widest + 1), key=lambda width: (width * (cores // width), width))
        self._trainer, self._cores = trainer, cores
        self._executor = ThreadPoolExecutor(self.width, "costopt") if self.width > 1 else None
        self._interrupted = False

    def submit(self, request: FitRequest) -> Job:
        dropped = threading.Event()
        # The booster on all rows is trained last, and alone.
        threads = self._cores if request.fold is None else self._cores // self.width

        def fit() -> FoldFit:
            if dropped.is_set():
                raise Cancelled
            return self._trainer.fit(request, threads, lambda: self._interrupted or dropped.is_set())

        if self._executor is None:
            return Job(fit, dropped.set)
        future: Future[FoldFit] = self._executor.submit(fit)
        return Job(future.result, dropped.set)

    def interrupt(self) -> None:
        self._interrupted = True

    def close(self) -> None:
        self._interrupted = True
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)
