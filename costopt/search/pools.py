"""Where folds are trained: on this thread, on several, or on a Dask cluster."""

import os
import socket
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Protocol

from costopt.learners.base import Cancelled, FoldFit
from costopt.learners.boosters.parameters import check_device
from costopt.learners.trainer import FitRequest, Trainer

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
    def __init__(self, trainer: Trainer, device: str, cores: int) -> None:
        check_device(device)
        cells = len(trainer.data.y) * len(trainer.encoders[0].names)
        room = max(int(_MOST_CELLS_AT_ONCE // cells), 1) if device == "cpu" else 1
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


def _dask() -> Any:
    try:
        import distributed
    except ImportError as error:
        raise ImportError("client= needs Dask: pip install 'dask[distributed]'.") from error
    return distributed


def _plugin_for(trainer: Trainer) -> Any:
    """Dask hands a plugin to each worker once, also to those that join later, so a lost worker loses nothing."""

    class TrainerPlugin(_dask().WorkerPlugin):  # type: ignore[misc]
        def __init__(self, trainer: Trainer) -> None:
            self.trainer, self.ended = trainer, False

        def teardown(self, worker: Any) -> None:
            self.ended = True

    return TrainerPlugin(trainer)


def card_here() -> tuple[str, ...]:
    """The machine, the cards that its container was given, and the first of them that CUDA shows."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    return socket.gethostname(), os.environ.get("NVIDIA_VISIBLE_DEVICES", ""), first


def _fit(plugin_name: str, request: FitRequest, device: str) -> FoldFit:
    plugin: Any = _dask().get_worker().plugins[plugin_name]
    # Several folds on one card would be no faster, and could fill its memory.
    with nullcontext() if device == "cpu" else _dask().Lock(f"costopt-{card_here()}-{device}"):
        return plugin.trainer.fit(request, 1, lambda: plugin.ended)


def connected(client: Any, closing: ExitStack) -> Any:
    """The client itself, or a new one for that address, which `closing` will close."""
    if isinstance(client, str):
        closing.callback((client := _dask().Client(client, set_as_default=False)).close)
    elif not isinstance(client, _dask().Client):
        raise TypeError(f"client must be a dask.distributed Client or its scheduler's address, not {client!r}.")
    return client


class DaskPool:
    """Each fold takes one of a worker's threads."""

    def __init__(self, trainer: Trainer, device: str, client: Any) -> None:
        self._closing = ExitStack()
        self._client = connected(client, self._closing)
        self._name, self._interrupted = f"costopt-{uuid.uuid4().hex}", False
        self._closing.callback(self._remove_plugin)
        try:
            self._client.run(check_device, device)
            self._client.register_plugin(_plugin_for(trainer), name=self._name)
        except BaseException:
            self.close()
            raise
        # Counted once, because the same width gives the same study.
        n_cards = 0 if device == "cpu" else len(set(self._client.run(card_here).values()))
        self._device, self.width = device, n_cards or max(sum(self._client.nthreads().values()), 1)

    def submit(self, request: FitRequest) -> Job:
        future = self._client.submit(_fit, self._name, request, self._device, pure=False)

        def result() -> FoldFit:
            while not self._interrupted:
                try:
                    future.exception(timeout=0.5)  # distributed.wait would need a default client.
                except TimeoutError:
                    continue
                return future.result()  # Outside the `try`, since the fold itself may raise a TimeoutError.
            raise Cancelled

        return Job(result, future.cancel)

    def interrupt(self) -> None:
        self._interrupted = True

    def close(self) -> None:
        self._interrupted = True
        self._closing.close()

    def _remove_plugin(self) -> None:
        with suppress(ValueError, OSError):  # The plugin never arrived, or the scheduler has gone.
            self._client.unregister_worker_plugin(self._name)
