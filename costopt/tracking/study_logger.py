"""The tracking of one study, as the study sees it: open the runs, log each trial, and close with the result.

Optuna's storage is the record of truth, and a `Mirror` copies it to MLflow. This module decides when that happens, and
what the user is told if it fails:

- Before the first trial, a fault that only the user can put right is raised.
- Any other fault is a warning, and the study goes on.
- If MLflow is still away at the end, the result is kept on disk, and `costopt sync` can send it later.
"""

import shlex
import tempfile
import warnings
from contextlib import closing
from pathlib import Path

from optuna import Study
from optuna.trial import FrozenTrial

from costopt._base.collector import collector_paused
from costopt.search.result import StudyResult
from costopt.search.storage.workers import WorkerRegistry
from costopt.tracking.destination import Destination
from costopt.tracking.mirror import Mirror
from costopt.tracking.registry import LoggedModel
from costopt.tracking.runs.result_files import ResultFiles, write_model_files, write_report_files


class StudyLogger:
    """Logs one study to MLflow. Making it opens the study's parent run.

    `model` and `model_uri` stay None until `close` has put the study's model in MLflow.
    """

    @collector_paused()
    def __init__(self, study: Study, workers: WorkerRegistry | None, destination: Destination) -> None:
        self.tracking_uri = destination.uri
        self.model: LoggedModel | None = None
        self.model_uri: str | None = None
        self._study_name = study.study_name
        self._destination = destination
        self._has_warned = False
        self._mirror = Mirror(study, workers, destination)
        try:
            self._open_runs()
        except BaseException:
            self._mirror.close()
            raise

    @property
    def run_id(self) -> str | None:
        """The id of the parent run, or None if MLflow was never reached."""
        return self._mirror.writer.run_id

    def log(self, trial: FrozenTrial) -> None:
        """Log a trial that has ended, without waiting for MLflow."""
        self._mirror.send_trial(trial)
        # Since nothing is waited for, an error that shows here may be that of an earlier trial.
        if self._mirror.publisher.tasks.error is not None:
            self._warn_once_of_outage()

    @collector_paused()
    def close(self, result: StudyResult | None, status: str) -> None:
        """Log the result and any trials that MLflow lacks, end the parent run with `status`, and stop tracking.

        `result` is None if the study has made no model.
        """
        with closing(self._mirror), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            files = None
            if result is not None:
                files = self._write_files(result, Path(scratch))

            is_up_to_date = self._mirror.update(status, files)

            if not is_up_to_date:
                if files is not None:
                    self._keep_for_sync(files)
                self._warn_once_of_outage()
            elif files is not None:
                self._remember_logged_model()

    def _open_runs(self) -> None:
        """Find or create the parent run, and log the trials that the study has already.

        The first trial waits for this. MLflow imports modules as it goes, and an import on one thread can deadlock
        while another trains.
        """
        is_up_to_date = self._mirror.update("RUNNING")
        if not is_up_to_date:
            self._mirror.raise_if_fault_will_last()
            self._warn_once_of_outage()

    def _write_files(self, result: StudyResult, folder: Path) -> ResultFiles | None:
        """Write the model and its report into `folder`, ready to upload. Return None if the model cannot be written.

        Whatever goes wrong here only concerns the record. It must not cost the user the model, so it is a warning.
        """
        files = ResultFiles(folder)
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
        return files if files.has_result else None

    def _remember_logged_model(self) -> None:
        model = self._mirror.writer.model
        if model is not None:
            self.model = model
            self.model_uri = model.uri

    def _keep_for_sync(self, files: ResultFiles) -> None:
        """Put the result in the outbox, from where `costopt sync` or the study's next run will send it."""
        try:
            files.copy_to(self._mirror.outbox)
        except OSError as error:
            warnings.warn(f"The model is fitted, but could not be kept for costopt sync: {error}", stacklevel=2)

    def _warn_once_of_outage(self) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        warnings.warn(
            f"MLflow at {self._destination.shown} is not recording this study: {self._mirror.publisher.failure}. "
            f"The study goes on. Unless MLflow is back by its end, its model will wait in {self._mirror.outbox.model}. "
            f"Fill MLflow in later with: costopt sync {shlex.quote(self._study_name)}",
            stacklevel=2,
        )
