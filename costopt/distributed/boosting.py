"""One booster on the partitions of a table, trained by xgboost.dask, which cannot outlive a worker that has rows."""

import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xgboost as xgb

from costopt._base.arrays import Floats
from costopt._base.labels import listed
from costopt.data.features.encoding import Values
from costopt.learners.base import Cancelled
from costopt.model.members.ensemble import BoosterPredictor
from costopt.search.pools import card_here

Result = TypeVar("Result")
# For every worker to report. One that waits for a dead worker would otherwise hold its thread for good.
_SECONDS_TO_GATHER = 60
_SECONDS_BETWEEN_CHECKS = 0.5  # Soon enough for a person, and no load on the scheduler.
# The other workers can fail of a loss before the scheduler knows of it.
_SECONDS_TO_NOTICE = 2


class Block(NamedTuple):
    """One partition's training rows: as arrays, or as Dask's futures of them."""

    values: Values
    y: Floats
    weights: Floats


class _StopOn(xgb.callback.TrainingCallback):
    """Dask cannot cancel a task that has started."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        import distributed

        if distributed.Event(self._name).is_set():
            raise Cancelled
        return False


def require_own_cards(client: Any, device: Any) -> None:
    """xgboost.dask would refuse these too, but only after the search."""
    advice = "Pass device='cuda', and start one worker for each card, with its own CUDA_VISIBLE_DEVICES."
    if str(device).startswith("cuda:"):
        raise ValueError(f"device={device!r} names one card, but each Dask worker trains on its own. {advice}")
    cards = client.run(card_here) if device == "cuda" else {}
    if sharing := [worker for worker, card in cards.items() if list(cards.values()).count(card) > 1]:
        raise ValueError(f"The Dask workers {listed(sharing)} share a GPU, which XGBoost does not allow. {advice}")


class ClusterTraining:
    def __init__(self, client: Any) -> None:
        self._client, self._name = client, f"costopt-stop-{uuid.uuid4().hex}"
        self._training: set[str] = set()  # The workers that XGBoost runs on. Dask makes up for the loss of any other.

    def watched(self, work: Callable[[], Result]) -> Result:
        """`work`'s result, or an error as soon as XGBoost loses a worker. It may never return, so has a thread."""
        import distributed

        workers = set(self._client.nthreads())
        outcome: Future[Result] = Future()

        def run() -> None:
            try:
                with self._client.as_current():  # xgboost.dask also asks for the default one.
                    outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        def require_workers(cause: BaseException | None = None) -> None:
            needed = self._training or (workers if cause else set())
            if (lost := needed - set(present := self._client.nthreads())) or not present:
                raise RuntimeError(
                    f"The Dask cluster lost {', '.join(sorted(lost)) or 'its workers'} during the final training, "
                    "which cannot go on without them. Workers most often die for lack of memory. A study with a "
                    "study_name has kept its trials: fit it again to train the winner."
                ) from cause
            workers.update(present)

        threading.Thread(target=run, name="costopt-final-training", daemon=True).start()
        try:
            while not wait([outcome], _SECONDS_BETWEEN_CHECKS).done:
                require_workers()
            if (error := outcome.exception()) is not None:
                time.sleep(_SECONDS_TO_NOTICE)
                require_workers(error)
            return outcome.result()
        except BaseException:
            with suppress(OSError):  # The scheduler may have gone too.
                distributed.Event(self._name, self._client).set()
            raise

    def train(
        self,
        blocks: Sequence[Block],
        sizes: Sequence[int],
        parameters: Mapping[str, Any],
        rounds: int,
        n_columns: int,
        feature_types: list[str] | None,
    ) -> BoosterPredictor:
        import dask.array
        from xgboost import dask as xgb_dask

        def joined(field: int, *width: int) -> Any:
            pairs = zip(blocks, sizes, strict=True)
            return dask.array.concatenate(
                [dask.array.from_delayed(block[field], (size, *width), np.float32) for block, size in pairs if size]
            )

        matrix = xgb_dask.DaskQuantileDMatrix(
            self._client,
            joined(0, n_columns),
            joined(1),
            weight=joined(2),
            feature_types=feature_types,
            enable_categorical=True,
            max_bin=parameters["max_bin"],
        )
        self._training = set(matrix.worker_map)
        gathering = xgb.collective.Config(tracker_timeout=_SECONDS_TO_GATHER)
        trained = xgb_dask.train(
            self._client, dict(parameters), matrix, rounds, callbacks=[_StopOn(self._name)], coll_cfg=gathering
        )
        self._training = set()
        return BoosterPredictor(trained["booster"])
