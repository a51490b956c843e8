"""Where folds are trained: on this thread, on several, or on a Dask cluster."""

import os
import socket
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Protocol

from costopt.learners.base import Cancelled, FoldFit
from costopt.learners.boosters.parameters import check_device
from costopt.learners.trainer import FitRequest, Trainer

# Training folds side by side is faster than giving XGBoost more threads, but each fold can need a copy of the matrix.
# At four bytes to a cell, this holds the copies to 160 MB.
_MOST_CELLS_AT_ONCE = 4e7
# The folds' threads take turns to run Python, so beyond a few they mostly wait for each other.
_MOST_FOLDS_AT_ONCE = 8
_SECONDS_BETWEEN_CHECKS = 0.5  # While it waits for a fold on Dask, the pool checks this often for Ctrl-C.


@dataclass(frozen=True)
class Job:
    """One fold's training. `result()` waits for it, and `cancel()` drops it."""

    result: Callable[[], FoldFit]
    cancel: Callable[[], Any]

    @classmethod
    def done(cls, fit: FoldFit) -> "Job":
        """A job for a fold that is trained already."""
        return cls(result=lambda: fit, cancel=lambda: None)


class Pool(Protocol):
    """What trains a study's folds."""

    @property
    def width(self) -> int:
        """How many folds it trains at once."""

    def submit(self, request: FitRequest) -> Job:
        """Ask for one training, without waiting for it."""

    def interrupt(self) -> None:
        """Make every job end soon, with Cancelled. This is safe in a signal handler."""

    def close(self) -> None:
        """End every job, and free what the pool holds. It may be called again."""


class LocalPool:
    """It trains folds in this process. With a width of 1 it has no threads, and trains when a result is asked for."""

    def __init__(self, trainer: Trainer, device: str, cores: int) -> None:
        check_device(device)
        self.width = _local_width(trainer, cores) if device == "cpu" else 1
        self._trainer = trainer
        self._cores = cores
        self._executor = ThreadPoolExecutor(self.width, "costopt") if self.width > 1 else None
        self._is_interrupted = False

    def submit(self, request: FitRequest) -> Job:
        dropped = threading.Event()
        # The booster on all rows is trained last and alone, so it gets every core.
        threads = self._cores if request.fold is None else self._cores // self.width

        def is_cancelled() -> bool:
            return self._is_interrupted or dropped.is_set()

        def fit() -> FoldFit:
            if dropped.is_set():
                raise Cancelled
            return self._trainer.fit(request, threads, is_cancelled)

        if self._executor is None:
            return Job(result=fit, cancel=dropped.set)
        future = self._executor.submit(fit)
        return Job(result=future.result, cancel=dropped.set)

    def interrupt(self) -> None:
        self._is_interrupted = True

    def close(self) -> None:
        self._is_interrupted = True
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)


def _local_width(trainer: Trainer, cores: int) -> int:
    """How many folds to train side by side: the number that keeps most cores busy, and the larger on a tie."""
    n_cells = len(trainer.data.y) * len(trainer.encoders[0].names)
    n_that_fit_in_memory = max(int(_MOST_CELLS_AT_ONCE // n_cells), 1)
    widest = min(cores, n_that_fit_in_memory, _MOST_FOLDS_AT_ONCE)

    def busy_cores(width: int) -> int:
        return width * (cores // width)

    return max(range(widest, 0, -1), key=busy_cores)


class DaskPool:
    """It trains folds on a Dask cluster, where each takes one of a worker's threads."""

    def __init__(self, trainer: Trainer, device: str, client: Any) -> None:
        self._device = device
        self._plugin_name = f"costopt-{uuid.uuid4().hex}"
        self._is_interrupted = False
        self._closing = ExitStack()
        self._client = connected(client, self._closing)
        self._closing.callback(self._remove_plugin)
        try:
            self._client.run(check_device, device)
            self._client.register_plugin(_plugin_for(trainer), name=self._plugin_name)
        except BaseException:
            self.close()
            raise
        # The width is counted only once, because the same width gives the same study.
        self.width = self._count_places()

    def submit(self, request: FitRequest) -> Job:
        future = self._client.submit(_fit_on_worker, self._plugin_name, request, self._device, pure=False)

        def result() -> FoldFit:
            while not self._is_interrupted:
                try:
                    # This only waits. `distributed.wait` would need a default client.
                    future.exception(timeout=_SECONDS_BETWEEN_CHECKS)
                except TimeoutError:
                    continue
                return future.result()  # It stands outside the `try`, since the fold itself may raise a TimeoutError.
            raise Cancelled

        return Job(result=result, cancel=future.cancel)

    def interrupt(self) -> None:
        self._is_interrupted = True

    def close(self) -> None:
        self._is_interrupted = True
        self._closing.close()

    def _count_places(self) -> int:
        """How many folds the cluster can train at once: one on each card, or on each thread."""
        if self._device != "cpu":
            cards = set(self._client.run(card_here).values())
            if cards:
                return len(cards)
        return max(sum(self._client.nthreads().values()), 1)

    def _remove_plugin(self) -> None:
        with suppress(KeyError, ValueError, OSError):  # The plugin never arrived, or the scheduler has gone.
            self._client.unregister_worker_plugin(self._plugin_name)


def connected(client: Any, closing: ExitStack) -> Any:
    """The client itself, or a new one for that address, which `closing` will close."""
    if isinstance(client, str):
        new_client = _distributed().Client(client, set_as_default=False)
        closing.callback(new_client.close)
        return new_client
    if not isinstance(client, _distributed().Client):
        raise TypeError(f"client must be a dask.distributed Client or its scheduler's address, not {client!r}.")
    return client


def card_here() -> tuple[str, ...]:
    """What tells this process's GPU from others: the machine, its container's cards, and the first that CUDA shows."""
    first_card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    return socket.gethostname(), os.environ.get("NVIDIA_VISIBLE_DEVICES", ""), first_card


def _distributed() -> Any:
    """Dask's `distributed` package, which is optional."""
    try:
        import distributed
    except ImportError as error:
        raise ImportError("client= needs Dask: pip install 'dask[distributed]'.") from error
    return distributed


def _plugin_for(trainer: Trainer) -> Any:
    """A Dask plugin that holds the trainer.

    Dask hands a plugin to each worker once, also to those that join later, so a lost worker loses nothing.
    """

    class TrainerPlugin(_distributed().WorkerPlugin):  # type: ignore[misc]
        def __init__(self, trainer: Trainer) -> None:
            self.trainer = trainer
            self.has_ended = False

        def teardown(self, worker: Any) -> None:
            self.has_ended = True

    return TrainerPlugin(trainer)


def _fit_on_worker(plugin_name: str, request: FitRequest, device: str) -> FoldFit:
    """Train one fold on a Dask worker's thread, with the plugin's trainer. It stops if the plugin is removed."""
    plugin = _distributed().get_worker().plugins[plugin_name]
    with ExitStack() as stack:
        if device != "cpu":
            # Several folds on one card would be no faster, and could fill its memory.
            stack.enter_context(_distributed().Lock(f"costopt-{card_here()}-{device}"))
        return plugin.trainer.fit(request, 1, lambda: plugin.has_ended)
