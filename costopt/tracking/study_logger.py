"""One study's tracking. MLflow is brought up to the study's storage at its start, as its trials end, and at its end."""

import shlex
import shutil
import tempfile
import uuid
import warnings
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path

from optuna import Study
from optuna.trial import FrozenTrial

from costopt._base.collector import collector_paused
from costopt._base.files import default_root
from costopt.search.result import StudyResult
from costopt.search.resuming import stored_spec
from costopt.search.storage import records
from costopt.search.storage.store import study_folder
from costopt.search.storage.workers import WorkerRegistry
from costopt.tracking.destination import Destination, TrackingRefused
from costopt.tracking.publisher import Publisher
from costopt.tracking.registry import LoggedModel
from costopt.tracking.runs.result_files import ResultFiles, write_model_files, write_report_files
from costopt.tracking.runs.run_writer import RunWriter, StudyState

TRACKING = "costopt:tracking"


class Mirror:
    """A study and its runs in MLflow. The `outbox` holds a result that MLflow has yet to get."""

    def __init__(
        self, study: Study, workers: WorkerRegistry | None, destination: Destination, is_patient: bool = False
    ) -> None:
        self._study = study
        self._workers = workers
        with self._turn():
            stored_key = study.user_attrs.get(TRACKING, {}).get("key")
            key = uuid.UUID(stored_key).hex if stored_key else uuid.uuid4().hex
            study.set_user_attr(TRACKING, {"key": key, **destination.to_json(default_root())})
        self.outbox = ResultFiles(study_folder(default_root(), study.study_name) / f"outbox-{key}")
        self.publisher = Publisher(destination, is_patient)
        self.writer = RunWriter(self.publisher, key, study.study_name, stored_spec(study))

    def update(self, status: str | None, result: ResultFiles | None = None) -> bool:
        """Bring MLflow up to the storage, and say whether that worked. Without a `result`, a waiting one is sent."""
        self.publisher.try_again()
        with self._turn():
            others = self._workers.others() if self._workers else set()
            if others and status != "FINISHED":
                status = "RUNNING"
            if result is None and status != "RUNNING" and self.outbox.contents.exists():
                result = self.outbox
            # A live worker logs its trials itself.
            trials = [
                trial for trial in records.finished(self._study) if trial.user_attrs.get(records.OWNER) not in others
            ]
            self.publisher.send(partial(self.writer.bring_up_to, StudyState(trials, status, result)))
            is_done = self.publisher.wait()
        if is_done and result is not None:
            shutil.rmtree(self.outbox.folder, ignore_errors=True)
        return is_done

    def close(self) -> None:
        self.publisher.close()
        self.writer.models.discard_pending()

    def _turn(self) -> AbstractContextManager[None]:
        return self._workers.turn() if self._workers else nullcontext()


class StudyLogger:
    """It raises only before the first trial, for a fault that the user must put right. Later faults are warnings."""

    @collector_paused()
    def __init__(self, study: Study, workers: WorkerRegistry | None, destination: Destination) -> None:
        self._name = study.study_name
        self._destination = destination
        self._has_warned = False
        self.tracking_uri = destination.uri
        self.model: LoggedModel | None = None
        self.model_uri: str | None = None
        self._mirror = Mirror(study, workers, destination)
        try:
            # This is waited for, since MLflow imports modules as it goes, which is not safe beside training.
            if not self._mirror.update("RUNNING"):
                refuse_lasting_fault(self._mirror.publisher)
                self._warn_once()
        except BaseException:
            self._mirror.close()
            raise

    @property
    def run_id(self) -> str | None:
        return self._mirror.writer.run_id

    def log(self, trial: FrozenTrial) -> None:
        self._mirror.publisher.send(partial(self._mirror.writer.write_trials, [trial]))
        if self._mirror.publisher.error is not None:
            self._warn_once()

    @collector_paused()
    def close(self, result: StudyResult | None, status: str) -> None:
        with closing(self._mirror), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            files = None if result is None else self._files_of(result, ResultFiles(Path(scratch)))
            if self._mirror.update(status, files):
                if files is not None and self._mirror.writer.model is not None:
                    self.model = self._mirror.writer.model
                    self.model_uri = self.model.uri
                return
            if files is not None:
                self._keep(files)
            self._warn_once()

    def _files_of(self, result: StudyResult, files: ResultFiles) -> ResultFiles | None:
        """Whatever goes wrong here only concerns the record, so it must not cost the user the model."""
        try:
            write_model_files(result, files)
        except Exception as error:
            warnings.warn(f"The model is fitted, but could not be written for MLflow: {error!r}", stacklevel=2)
        try:
            write_report_files(result, files, self._mirror.writer.title)
        except Exception as error:
            warnings.warn(
                f"The model is fitted, but its report could not be written for MLflow: {error!r}", stacklevel=2
            )
        return files if files.contents.exists() else None

    def _keep(self, files: ResultFiles) -> None:
        outbox = self._mirror.outbox
        try:
            shutil.rmtree(outbox.folder, ignore_errors=True)
            shutil.copytree(files.artifacts, outbox.artifacts)
            shutil.copy(files.contents, outbox.contents)
        except OSError as error:
            warnings.warn(f"The model is fitted, but could not be kept for costopt sync: {error}", stacklevel=2)

    def _warn_once(self) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        warnings.warn(
            f"MLflow at {self._destination.shown} is not recording this study: {self._mirror.publisher.failure}. "
            f"The study goes on. Unless MLflow is back by its end, its model will wait in {self._mirror.outbox.model}. "
            f"Fill MLflow in later with: costopt sync {shlex.quote(self._name)}",
            stacklevel=2,
        )


def refuse_lasting_fault(publisher: Publisher) -> None:
    """A server may come back by itself. A refusal, or a store on this machine that cannot be opened, will not."""
    if isinstance(publisher.error, TrackingRefused):
        raise publisher.error
    if not publisher.destination.is_remote:
        raise TrackingRefused(f"MLflow cannot track to {publisher.destination.shown}: {publisher.failure}")
