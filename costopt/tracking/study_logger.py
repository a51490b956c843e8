"""One study's tracking, from its parent run to its logged model. No fault of a server's reaches the study."""

import shlex
import shutil
import tempfile
import uuid
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache, partial
from pathlib import Path

from optuna import Study
from optuna.trial import FrozenTrial

from costopt._base.folders import default_root
from costopt.search.result import StudyResult
from costopt.search.storage import records
from costopt.search.storage.spec import stored_spec
from costopt.search.storage.store import study_folder
from costopt.search.workers.registry import WorkerRegistry
from costopt.tracking.client.background import BackgroundLogger
from costopt.tracking.client.destination import Destination, TrackingRefused
from costopt.tracking.models.inspecting import served_spec
from costopt.tracking.models.logged_model import LoggedModel
from costopt.tracking.publishing.base import Publisher, Standing
from costopt.tracking.runs.artifacts import write_model_files, write_report_files
from costopt.tracking.runs.describing import dataset_of, of_result, of_study, result_mark, trial_run
from costopt.tracking.runs.result_files import ResultFiles
from costopt.tracking.runs.run_data import RESULT, TrialRunData

TRACKING = "costopt:tracking"


class StudyLogger:
    """With `strict`, a fault is raised in place of the one warning. With `elsewhere`, trials do not wait for MLflow to
    open, so a refusal is raised after one of the first few.
    """

    def __init__(
        self,
        study: Study,
        workers: WorkerRegistry | None,
        destination: Destination,
        strict: bool = False,
        elsewhere: Publisher | None = None,
    ) -> None:
        self._study, self._workers, self._destination, self._strict = study, workers, destination, strict
        self._spec, self._standing, self._is_open, self._has_reported = stored_spec(study), Standing(), False, False
        self.model: LoggedModel | None = None
        self.model_uri: str | None = None
        with self._turn():
            key = uuid.UUID(study.user_attrs.get(TRACKING, {}).get("key") or uuid.uuid4().hex).hex
            study.set_user_attr(TRACKING, {"key": key, **destination.to_json(default_root())})
        self._outbox = ResultFiles(study_folder(default_root(), study.study_name) / f"outbox-{key}")
        with ExitStack() as cleanup:
            self._publisher, self._calls = elsewhere or _in_process(), BackgroundLogger(is_remote=False)
            cleanup.callback(self._publisher.close)
            cleanup.callback(self._calls.stop)
            self._calls.send(partial(self._open, key, self._own_trials()))
            if elsewhere is None:
                self._calls.wait()
                self._report_any_failure()
            self._cleanup = cleanup.pop_all()

    @property
    def run_id(self) -> str | None:
        return self._standing.run_id

    def log(self, trial: FrozenTrial) -> None:
        self._calls.send(partial(self._send, "log_trial", trial_run(trial, self._spec)))
        self._report_any_failure()

    def close(self, result: StudyResult | None, status: str | None) -> None:
        """Fill in what is missing, and log the result. Without a status, one is worked out."""
        with self._cleanup, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            files = ResultFiles(Path(scratch))
            write_model = cache(partial(self._written, write_model_files, result, files))
            draw = cache(partial(self._written, write_report_files, result, files, self._study.study_name))
            if not self._is_open and write_model():  # There is time for it while MLflow opens.
                draw()
            if self._calls.wait():
                with self._turn():
                    if not self._finish(result, status, files, write_model, draw) and write_model():
                        draw()
                        self._keep(files)
        self._report_any_failure()

    def _open(self, key: str, trials: list[TrialRunData]) -> None:
        with self._turn():
            self._publisher.start(self._destination, key, self._study.study_name, self._strict)
            self._send("open", of_study(self._spec), self._spec and dataset_of(self._spec))
            self._send("reconcile", trials)
            if not self._strict:
                self._send("set_status", "RUNNING")
            self._wait()
        if self._standing.is_refused:
            raise TrackingRefused(self._standing.failure)
        if self._standing.failure and not self._destination.is_remote:
            raise TrackingRefused(f"MLflow cannot track to {self._destination.shown}: {self._standing.failure}")
        self._is_open = True

    def _finish(
        self,
        result: StudyResult | None,
        status: str | None,
        files: ResultFiles,
        write_model: Callable[[], bool],
        draw: Callable[[], bool],
    ) -> bool:
        """Whether nothing of the result is left to keep for later."""
        self._send("find_runs")
        self._send("reconcile", self._own_trials())
        self._wait()
        is_there = result is not None and self._standing.published == result_mark(result)
        waiting = self._outbox if result is None and self._outbox.contents.exists() else None
        sent = None if is_there else files if write_model() else waiting
        data = sent.run_data() if sent else of_result(result) if result and not is_there else None
        if data is not None:
            self._send("log_result", data)
        if status != "FINISHED" and self._workers and self._workers.others():
            status = "RUNNING"
        self._send("set_status", status or self._status_found(data.tags[RESULT] if data else self._standing.published))
        if sent is not None:
            self._send("log_model", served_spec(sent.model, sent.trusted()), data)
            draw()  # While the model is on its way.
            self._send("publish", sent)
        if not self._wait():
            return is_there
        if (sent is not None or is_there) and (model := self._standing.model) is not None:
            shutil.rmtree(self._outbox.folder, ignore_errors=True)
            self.model, self.model_uri = model, model.uri
        return True

    def _send(self, step: str, *arguments: object) -> None:
        self._standing = self._publisher.send(step, *arguments)

    def _wait(self) -> bool:
        self._standing = self._publisher.wait()
        return self._standing.failure is None

    def _status_found(self, mark: str | None) -> str | None:
        if self._standing.status != "RUNNING":
            return self._standing.status
        return "FINISHED" if (mark or "").endswith(f" of {len(records.finished(self._study))}") else "KILLED"

    def _written(self, write: Callable[..., None], result: StudyResult | None, *arguments: object) -> bool:
        try:
            if result is not None:
                write(result, *arguments)
        except Exception as error:
            warnings.warn(
                f"The model is fitted, but it or its report could not be written for MLflow: {error!r}", stacklevel=2
            )
            return False
        return result is not None

    def _keep(self, files: ResultFiles) -> None:
        try:
            shutil.rmtree(self._outbox.folder, ignore_errors=True)
            shutil.copytree(files.artifacts, self._outbox.artifacts)
            shutil.copy(files.contents, self._outbox.contents)
        except OSError as error:
            warnings.warn(f"The model is fitted, but could not be kept for costopt sync: {error}", stacklevel=2)

    def _own_trials(self) -> list[TrialRunData]:
        """A live worker logs its trials itself."""
        trials = records.finished(self._study)
        others = self._workers.others() if self._workers else set()
        return [trial_run(trial, self._spec) for trial in trials if trial.user_attrs.get(records.OWNER) not in others]

    def _turn(self) -> AbstractContextManager[None]:
        return self._workers.turn() if self._workers else nullcontext()

    def _report_any_failure(self) -> None:
        # While MLflow opens, a failure may yet turn out to be a refusal.
        cause = self._standing.failure if self._is_open else None
        if self._has_reported or not (cause or self._calls.error):
            return
        self._has_reported = True
        if self._calls.error is not None:
            raise self._calls.error
        if self._strict:
            raise ConnectionError(f"MLflow at {self._destination.shown} could not be brought up to date: {cause}")
        warnings.warn(
            f"MLflow at {self._destination.shown} is not recording this study: {cause}. The study goes on, and "
            f"its model will wait in {self._outbox.model}. "
            f"Fill MLflow in later with: costopt sync {shlex.quote(self._study.study_name)}",
            stacklevel=2,
        )


def _in_process() -> Publisher:
    from costopt.tracking.publishing.in_process import InProcess  # It imports MLflow.

    return InProcess()
