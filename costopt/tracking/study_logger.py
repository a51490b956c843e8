"""One study's tracking, from its parent run to its logged model. No fault of a server's reaches the study."""

import shlex
import shutil
import tempfile
import threading
import uuid
import warnings
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path

from optuna import Study
from optuna.trial import FrozenTrial

from costopt.search.result import StudyResult
from costopt.search.storage import records
from costopt.search.storage.spec import stored_spec
from costopt.search.storage.store import default_root, study_folder
from costopt.search.workers.registry import WorkerRegistry
from costopt.tracking.client.background import BackgroundLogger
from costopt.tracking.client.connection import Connection
from costopt.tracking.client.destination import Destination, TrackingRefused, without_credentials
from costopt.tracking.client.quiet import quiet_mlflow
from costopt.tracking.models.model_uris import LoggedModel
from costopt.tracking.runs.result_files import MODEL_FILE, ResultFiles
from costopt.tracking.runs.run_data import RESULT, of_result, result_mark
from costopt.tracking.runs.run_writer import RunWriter
from costopt.tracking.workarounds.replies import watching_replies

TRACKING = "costopt:tracking"
_SECONDS_TO_DISCARD = 3  # One request to a live server. If it fails, the next upload discards the model.


class StudyLogger:
    """With `strict`, a fault is raised in place of the one warning."""

    def __init__(
        self, study: Study, workers: WorkerRegistry | None, destination: Destination, strict: bool = False
    ) -> None:
        self._study, self._workers, self._destination, self._strict = study, workers, destination, strict
        self._root, self._warned = default_root(), False
        self.model: LoggedModel | None = None
        self.model_uri: str | None = None
        with ExitStack() as cleanup, self._turn():
            cleanup.enter_context(quiet_mlflow())
            cleanup.enter_context(watching_replies() if destination.is_remote else nullcontext())
            self._background = BackgroundLogger(destination.is_remote)
            cleanup.callback(self._background.stop)
            key = uuid.UUID(study.user_attrs.get(TRACKING, {}).get("key") or uuid.uuid4().hex).hex
            study.set_user_attr(TRACKING, {"key": key, **destination.to_json(self._root)})
            self._outbox = ResultFiles(study_folder(self._root, study.study_name) / f"outbox-{key}")
            connection = Connection(destination, self._background, is_patient=self._strict)
            self._writer = RunWriter(connection, key, study.study_name, stored_spec(study))
            self._background.send(self._writer.open)
            self._background.send(partial(self._writer.reconcile, self._own_trials()))
            if not self._strict:
                self._background.send(partial(self._writer.set_status, "RUNNING"))
            if not self._background.wait():
                error = self._background.error
                if isinstance(error, TrackingRefused):
                    raise error
                if error is not None and not destination.is_remote:
                    raise TrackingRefused(
                        f"MLflow cannot track to {destination.shown}: {without_credentials(str(error))}"
                    ) from error
                self._report_failure()
            self._cleanup = cleanup.pop_all()

    @property
    def run_id(self) -> str | None:
        return self._writer.run_id

    def log(self, trial: FrozenTrial) -> None:
        self._background.send(partial(self._writer.log_trial, trial))
        if self._background.has_failed:
            self._report_failure()

    def close(self, result: StudyResult | None, status: str | None) -> None:
        """Fill in what is missing, and log the result. Without a status, one is worked out."""
        writer, background = self._writer, self._background
        with self._cleanup, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            is_new = result is not None and writer.published != result_mark(result)
            # While the last trials are on their way, the report is drawn.
            files = self._write_files(result, Path(scratch) / "result") if result and is_new else None
            background.wait()
            with self._turn():
                background.send(writer.find_runs)
                background.send(partial(writer.reconcile, self._own_trials()))
                up_to_date = background.wait() and result is not None and writer.published == result_mark(result)
                if result is not None and not up_to_date and not is_new:
                    files = self._write_files(result, Path(scratch) / "result")
                waiting = self._outbox if result is None and self._outbox.contents.exists() else None
                if (sent := None if up_to_date else files or waiting) is not None:
                    background.send(partial(writer.log_result, sent.run_data()))
                elif result is not None and not up_to_date:
                    background.send(partial(writer.log_result, of_result(result)))
                if status != "FINISHED" and self._workers and self._workers.others():
                    status = "RUNNING"
                n_finished = len(records.finished(self._study))
                background.send(lambda: writer.set_status(status or self._status_found(n_finished, sent)))
                if sent is not None:
                    background.send(partial(writer.publish, sent))
                if background.wait():
                    if (sent is not None or up_to_date) and writer.model is not None:
                        shutil.rmtree(self._outbox.folder, ignore_errors=True)
                        self.model, self.model_uri = writer.model, writer.model.uri
                    return
                self._discard_pending_model()
                if files is not None:
                    self._keep(files)
        self._report_failure()

    def _discard_pending_model(self) -> None:
        """The upload's own thread may be stuck, and the server dead, so this gets another thread and little time."""
        if self._writer.models.pending is not None:
            self._background.stop()
            discard = lambda: self._writer.models.discard_pending(self._destination.connect())  # noqa: E731
            (thread := threading.Thread(target=discard, daemon=True)).start()
            thread.join(_SECONDS_TO_DISCARD)

    def _status_found(self, n_finished: int, sent: ResultFiles | None) -> str:
        if self._writer.status != "RUNNING":
            return self._writer.status
        mark = sent.run_data().tags[RESULT] if sent else self._writer.published
        return "FINISHED" if (mark or "").endswith(f" of {n_finished}") else "KILLED"

    def _write_files(self, result: StudyResult, folder: Path) -> ResultFiles | None:
        files = ResultFiles(folder)
        try:
            files.write(result, self._study.study_name)
        except Exception as error:
            warnings.warn(
                f"The model is fitted, but it and its report could not be written for MLflow: {error!r}", stacklevel=2
            )
            return None
        return files

    def _keep(self, files: ResultFiles) -> None:
        try:
            shutil.rmtree(self._outbox.folder, ignore_errors=True)
            shutil.copytree(files.artifacts, self._outbox.artifacts)
            shutil.copy(files.contents, self._outbox.contents)
        except OSError as error:
            warnings.warn(f"The model is fitted, but could not be kept for costopt sync: {error}", stacklevel=2)

    def _own_trials(self) -> list[FrozenTrial]:
        """A live worker logs its trials itself."""
        trials = records.finished(self._study)
        others = self._workers.others() if self._workers else set()
        return [trial for trial in trials if trial.user_attrs.get(records.OWNER) not in others]

    def _turn(self) -> AbstractContextManager[None]:
        return self._workers.turn() if self._workers else nullcontext()

    def _report_failure(self) -> None:
        error = self._background.error
        cause = without_credentials(f"{error!s:.300}") if error else "it does not answer"
        if self._strict:
            raise ConnectionError(f"MLflow at {self._destination.shown} could not be brought up to date: {cause}")
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"MLflow at {self._destination.shown} is not recording this study: {cause}. The study goes on, and "
                f"its model will wait in {self._outbox.artifacts / MODEL_FILE}. "
                f"Fill MLflow in later with: costopt sync {shlex.quote(self._study.study_name)}",
                stacklevel=2,
            )
