"""The link between one stored study and its runs in MLflow. A running study and `costopt sync` both use it."""

import uuid
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from optuna import Study
from optuna.trial import FrozenTrial

from costopt._base.files import default_root
from costopt.search.resuming import stored_spec
from costopt.search.storage import records
from costopt.search.storage.store import study_folder
from costopt.search.storage.workers import WorkerRegistry
from costopt.tracking.destination import Destination, TrackingRefused
from costopt.tracking.publisher import Publisher
from costopt.tracking.runs.result_files import ResultFiles
from costopt.tracking.runs.run_writer import RunWriter, StudyState

# Under this attribute a study stores where its runs go, and the key with which they are tagged.
TRACKING = "costopt:tracking"


class Mirror:
    """Makes MLflow show what a study's storage holds.

    The `writer` knows what to write, and the `publisher` runs it on another thread. The `outbox` is a folder in which
    a result waits if MLflow could not take it.

    `workers` are the processes that share the study, or None for a user's own Optuna study.
    """

    def __init__(
        self, study: Study, workers: WorkerRegistry | None, destination: Destination, is_patient: bool = False
    ) -> None:
        self._study = study
        self._workers = workers
        key = self._store_key_and_destination(destination)
        self.outbox = ResultFiles(study_folder(default_root(), study.study_name) / f"outbox-{key}")
        self.publisher = Publisher(destination, is_patient)
        self.writer = RunWriter(self.publisher, key, study.study_name, stored_spec(study))

    def send_trial(self, trial: FrozenTrial) -> None:
        """Queue one finished trial for MLflow, and return at once."""
        self.publisher.tasks.add(partial(self.writer.write_trials, [trial]))

    def update(self, status: str | None, result: ResultFiles | None = None) -> bool:
        """Write to MLflow all that it lacks of the study, wait for that, and say whether it worked.

        `status` is MLflow's word for the study's state, or None to have it worked out from the runs. Without a
        `result`, one that waits in the outbox is sent, unless the study is still running.
        """
        self.publisher.tasks.try_again()
        with self._one_worker_at_a_time():
            state = self._state_to_show(status, result)
            self.publisher.tasks.add(partial(self.writer.bring_up_to, state))
            has_worked = self.publisher.tasks.wait()
        if has_worked and state.result is not None:
            self.outbox.delete()
        return has_worked

    def raise_if_fault_will_last(self) -> None:
        """After a failed update, raise if waiting cannot help.

        A server may come back by itself. A refusal, or a store on this machine that cannot be opened, will not.
        """
        if isinstance(self.publisher.tasks.error, TrackingRefused):
            raise self.publisher.tasks.error
        destination = self.publisher.destination
        if not destination.is_remote:
            raise TrackingRefused(f"MLflow cannot track to {destination.shown}: {self.publisher.failure}")

    def close(self) -> None:
        """Stop the publisher, and delete any model whose upload was cut short."""
        self.publisher.close()
        self.writer.models.discard_pending()

    def _store_key_and_destination(self, destination: Destination) -> str:
        """Note in the study where its runs go, and return its key. The first worker to come draws the key."""
        with self._one_worker_at_a_time():
            stored_key = self._study.user_attrs.get(TRACKING, {}).get("key")
            # The key goes into a folder's name and a query, so a stored one is checked to be a UUID.
            key = uuid.UUID(stored_key) if stored_key else uuid.uuid4()
            self._study.set_user_attr(TRACKING, {"key": key.hex, **destination.to_json(default_root())})
        return key.hex

    def _state_to_show(self, status: str | None, result: ResultFiles | None) -> StudyState:
        """The trials, the status and the result that this worker should now put in MLflow."""
        other_workers = self._workers.others() if self._workers else set()

        # This worker may have failed or been stopped, but the study goes on for as long as another is alive.
        if other_workers and status != "FINISHED":
            status = "RUNNING"

        if result is None and status != "RUNNING" and self.outbox.has_result:
            result = self.outbox

        # A worker that is alive logs its trials itself.
        trials = [
            trial for trial in records.finished(self._study) if trial.user_attrs.get(records.OWNER) not in other_workers
        ]
        return StudyState(trials, status, result)

    def _one_worker_at_a_time(self) -> AbstractContextManager[None]:
        if self._workers is None:
            return nullcontext()
        return self._workers.turn()
