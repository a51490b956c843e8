"""The training of one booster on a Dask cluster. It fails if a worker that holds some of the rows is lost."""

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
# Every worker must report within this time. One that waits for a dead worker would otherwise hold its thread for good.
_SECONDS_TO_GATHER = 60
_SECONDS_BETWEEN_CHECKS = 0.5  # Soon enough for a person, and no load on the scheduler.
# When a worker dies, the others can fail before the scheduler knows of it. So the cause is sought only after this time.
_SECONDS_TO_NOTICE = 2


class Block(NamedTuple):
    """One partition's training rows: as arrays, or as Dask's futures of them."""

    values: Values
    y: Floats
    weights: Floats


class _StopOnEvent(xgb.callback.TrainingCallback):
    """Ends the training once Dask's event of this name is set, since Dask cannot cancel a task that has started."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        import distributed

        if distributed.Event(self._name).is_set():
            raise Cancelled
        return False


def require_a_card_each(client: Any, device: Any) -> None:
    """Raise if the workers would not each train on a GPU of their own. XGBoost would say so only after the search."""
    advice = "Pass device='cuda', and start one worker for each card, with its own CUDA_VISIBLE_DEVICES."
    if str(device).startswith("cuda:"):
        raise ValueError(f"device={device!r} names one card, but each Dask worker trains on its own. {advice}")
    if device != "cuda":
        return
    card_by_worker = client.run(card_here)
    cards = list(card_by_worker.values())
    sharing_workers = [worker for worker, card in card_by_worker.items() if cards.count(card) > 1]
    if sharing_workers:
        raise ValueError(
            f"The Dask workers {listed(sharing_workers)} share a GPU, which XGBoost does not allow. {advice}"
        )


class ClusterTraining:
    """Trains a booster on a Dask cluster, and turns the loss of a worker into an error, where XGBoost would hang."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._stop_event_name = f"costopt-stop-{uuid.uuid4().hex}"
        # These are the workers that XGBoost is running on. Dask makes up for the loss of any other.
        self._training_workers: set[str] = set()

    def watched(self, work: Callable[[], Result]) -> Result:
        """Run `work` and return its result, or raise as soon as XGBoost loses a worker.

        On any error, and on Ctrl-C, the workers are told to stop training.
        """
        import distributed

        workers_ever_present = self._present_workers()
        outcome = self._start_on_thread(work)
        try:
            while not wait([outcome], _SECONDS_BETWEEN_CHECKS).done:
                workers_ever_present |= self._require_workers(self._training_workers)
            error = outcome.exception()
            if error is not None:
                time.sleep(_SECONDS_TO_NOTICE)
                # If the work failed outside the training, any worker that has gone may be the cause.
                suspects = self._training_workers if self._training_workers else workers_ever_present
                self._require_workers(suspects, cause=error)
            return outcome.result()
        except BaseException:
            with suppress(OSError):  # The scheduler may have gone too.
                distributed.Event(self._stop_event_name, self._client).set()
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
        """Train one booster on blocks of futures, which have `sizes` rows. Call this inside `watched`."""
        from xgboost import dask as xgb_dask

        matrix = xgb_dask.DaskQuantileDMatrix(
            self._client,
            _as_one_array([block.values for block in blocks], sizes, row_shape=(n_columns,)),
            _as_one_array([block.y for block in blocks], sizes),
            weight=_as_one_array([block.weights for block in blocks], sizes),
            feature_types=feature_types,
            enable_categorical=True,
            max_bin=parameters["max_bin"],
        )
        self._training_workers = set(matrix.worker_map)
        output = xgb_dask.train(
            self._client,
            dict(parameters),
            matrix,
            rounds,
            callbacks=[_StopOnEvent(self._stop_event_name)],
            coll_cfg=xgb.collective.Config(tracker_timeout=_SECONDS_TO_GATHER),
        )
        self._training_workers = set()
        return BoosterPredictor(output["booster"])

    def _start_on_thread(self, work: Callable[[], Result]) -> Future[Result]:
        """Start `work` on a thread that can be abandoned, since after the loss of a worker it may never return."""
        outcome: Future[Result] = Future()

        def run() -> None:
            try:
                with self._client.as_current():  # xgboost.dask also asks for the default client.
                    outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, name="costopt-final-training", daemon=True).start()
        return outcome

    def _present_workers(self) -> set[str]:
        return set(self._client.nthreads())

    def _require_workers(self, needed: set[str], cause: BaseException | None = None) -> set[str]:
        """Return the workers that are present. Raise if there are none, or if a needed one is not among them."""
        present = self._present_workers()
        lost = needed - present
        if present and not lost:
            return present
        names = ", ".join(sorted(lost)) if lost else "its workers"
        raise RuntimeError(
            f"The Dask cluster lost {names} during the final training, which cannot go on without them. Workers most "
            "often die for lack of memory. A study with a study_name has kept its trials: fit it again to train the "
            "winner."
        ) from cause


def _as_one_array(futures: Sequence[Any], sizes: Sequence[int], row_shape: tuple[int, ...] = ()) -> Any:
    """Futures of arrays that have `sizes` rows, as one Dask array. The empty ones are left out."""
    import dask.array

    chunks = []
    for future, size in zip(futures, sizes, strict=True):
        if size:
            chunks.append(dask.array.from_delayed(future, (size, *row_shape), np.float32))
    return dask.array.concatenate(chunks)
