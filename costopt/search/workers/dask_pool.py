"""Folds trained on a Dask cluster. Sampling, pruning and tracking stay in this process."""

import uuid
from contextlib import ExitStack, suppress
from typing import Any

from costopt.learners.base import Cancelled, FoldFit
from costopt.learners.trainer import FitRequest, Trainer
from costopt.learners.xgboost.checks import check_device
from costopt.search.workers.local_pool import Job

try:
    import distributed
except ImportError as error:
    raise ImportError("client= needs Dask: pip install 'dask[distributed]'.") from error


class _TrainerPlugin(distributed.WorkerPlugin):
    """Dask hands a plugin to each worker once, also to those that join later, so a lost worker loses nothing."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.ended = trainer, False

    def teardown(self, worker: distributed.Worker) -> None:
        self.ended = True


def _fit(plugin_name: str, request: FitRequest) -> FoldFit:
    plugin: Any = distributed.get_worker().plugins[plugin_name]
    return plugin.trainer.fit(request, 1, lambda: plugin.ended)


def connected(client: Any, closing: ExitStack) -> Any:
    """The client itself, or a new one for that address, which `closing` will close."""
    if isinstance(client, str):
        closing.callback((client := distributed.Client(client, set_as_default=False)).close)
    elif not isinstance(client, distributed.Client):
        raise TypeError(f"client must be a dask.distributed Client or its scheduler's address, not {client!r}.")
    return client


class DaskPool:
    """Each fold takes one of a worker's threads."""

    def __init__(self, trainer: Trainer, client: Any) -> None:
        self._closing = ExitStack()
        self._client = connected(client, self._closing)
        self._name, self._interrupted = f"costopt-{uuid.uuid4().hex}", False
        try:
            self._client.submit(check_device, trainer.device, pure=False).result()
            self._client.register_plugin(_TrainerPlugin(trainer), name=self._name)
        except BaseException:
            self.close()
            raise
        # Counted once, because the same width gives the same study.
        self.width = max(sum(self._client.nthreads().values()), 1)

    def submit(self, request: FitRequest) -> Job:
        future = self._client.submit(_fit, self._name, request, pure=False)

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
        with suppress(ValueError, OSError):  # The plugin never arrived, or the scheduler has gone.
            self._client.unregister_worker_plugin(self._name)
        self._closing.close()
