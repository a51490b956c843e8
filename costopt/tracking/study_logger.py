"""One study's tracking, from its parent run to its logged model. No fault of a server's reaches the study."""

import os
import shlex
import shutil
import sys
import tempfile
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

import optuna
from optuna import Study
from optuna.trial import FrozenTrial

from costopt._base.files import default_root
from costopt._base.labels import listed
from costopt.search.result import StudyResult
from costopt.search.spec import stored_spec
from costopt.search.storage import records
from costopt.search.storage.store import JOURNAL, Store, study_folder
from costopt.search.storage.workers import WorkerRegistry
from costopt.tracking.destination import DEFAULT_EXPERIMENT, Destination, TrackingRefused, local_uri
from costopt.tracking.publisher import Publisher
from costopt.tracking.registry import LoggedModel
from costopt.tracking.runs.describing import dataset_of, of_result, of_study, result_mark, title_of, trial_run
from costopt.tracking.runs.result_files import ResultFiles, write_model_files, write_report_files
from costopt.tracking.runs.run_data import RESULT, TrialRunData

TRACKING = "costopt:tracking"


class StudyLogger:
    """MLflow is imported and opened while the first trials run, so a refusal may come only after one of them.

    It is opened at once if the caller `waits`, or has imported it already. With `strict`, any fault is raised.
    """

    def __init__(
        self,
        study: Study,
        workers: WorkerRegistry | None,
        destination: Destination,
        strict: bool = False,
        waits: bool = False,
    ) -> None:
        self._study, self._workers, self._destination, self._strict = study, workers, destination, strict
        self._spec, self._is_open, self._has_reported = stored_spec(study), False, False
        self._writer: Any = None
        self._title = title_of(study.study_name, self._spec)
        self.model: LoggedModel | None = None
        self.model_uri: str | None = None
        with self._turn():
            key = uuid.UUID(study.user_attrs.get(TRACKING, {}).get("key") or uuid.uuid4().hex).hex
            study.set_user_attr(TRACKING, {"key": key, **destination.to_json(default_root())})
        self._outbox = ResultFiles(study_folder(default_root(), study.study_name) / f"outbox-{key}")
        waits = waits or strict or "mlflow" in sys.modules
        with ExitStack() as cleanup:
            self._opening = cleanup.enter_context(ExitStack())
            cleanup.callback(lambda: self._writer and self._writer.models.discard_pending())
            self._publisher = cleanup.enter_context(closing(Publisher(destination, is_patient=strict)))
            self._publisher.send(partial(self._open, key, self._own_trials()))
            if waits:
                self._publisher.wait()
                self._report_any_failure()
            self._cleanup = cleanup.pop_all()

    @property
    def run_id(self) -> str | None:
        return self._writer and self._writer.run_id

    def log(self, trial: FrozenTrial) -> None:
        run = trial_run(trial, self._spec)
        self._publisher.send(lambda: self._writer.log_trial(run))
        self._report_any_failure()

    def close(self, result: StudyResult | None, status: str | None) -> None:
        """Fill in what is missing, and log the result. Without a status, one is worked out."""
        with self._cleanup, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            files = ResultFiles(Path(scratch))
            write_model = cache(partial(self._written, write_model_files, result, files))
            draw = cache(partial(self._written, write_report_files, result, files, self._title))
            if self._publisher.is_busy and write_model():  # The plots are drawn while the trials' runs are written.
                draw()
            is_done = self._publisher.wait() and self._finish(result, status, files, write_model, draw)
            if not is_done and not self._is_refused and write_model():
                draw()
                self._keep(files)
            self._report_any_failure()

    def _open(self, key: str, trials: list[TrialRunData]) -> None:
        from costopt.tracking.runs.run_writer import RunWriter  # It imports MLflow.

        with self._opening:  # If the server stalls, the study's thread ends this turn, so that other workers go on.
            self._opening.enter_context(self._turn())
            self._writer = RunWriter(self._publisher, key, self._study.study_name, self._title)
            self._writer.open(of_study(self._spec), self._spec and dataset_of(self._spec))
            self._writer.reconcile(trials)
            if not self._strict:
                self._writer.set_status("RUNNING")
            self._publisher.join()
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
        send, writer = self._publisher.send, self._writer
        with self._turn():
            send(writer.find_runs)
            send(partial(writer.reconcile, self._own_trials()))
            self._publisher.wait()
            is_there = result is not None and writer.published == result_mark(result)
            waiting = self._outbox if result is None and self._outbox.contents.exists() else None
            sent = None if is_there else files if write_model() else waiting
            data = sent.run_data() if sent else of_result(result) if result and not is_there else None
            if data is not None:
                send(partial(writer.log_result, data))
            if status != "FINISHED" and self._workers and self._workers.others():
                status = "RUNNING"
            send(
                partial(
                    writer.set_status, status or self._status_found(data.tags[RESULT] if data else writer.published)
                )
            )
            if sent is not None:
                send(partial(writer.log_model, sent))
                draw()  # While the model is on its way.
                send(partial(writer.publish, sent))
            if not self._publisher.wait():
                return is_there
        if (sent is not None or is_there) and writer.model is not None:
            shutil.rmtree(self._outbox.folder, ignore_errors=True)
            self.model, self.model_uri = writer.model, writer.model.uri
        return True

    def _status_found(self, mark: str | None) -> str:
        if self._writer.status != "RUNNING":
            return self._writer.status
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

    @property
    def _is_refused(self) -> bool:
        """A store on this machine that cannot be opened will not come back by itself, as a server may."""
        error = self._publisher.error
        return isinstance(error, TrackingRefused) or bool(
            error and not self._is_open and not self._destination.is_remote
        )

    def _report_any_failure(self) -> None:
        if self._has_reported or not (cause := self._publisher.failure):
            return
        self._has_reported = True
        self._opening.close()
        if isinstance(error := self._publisher.error, TrackingRefused):
            raise error
        if self._is_refused:
            raise TrackingRefused(f"MLflow cannot track to {self._destination.shown}: {cause}")
        if self._strict:
            raise ConnectionError(f"MLflow at {self._destination.shown} could not be brought up to date: {cause}")
        warnings.warn(
            f"MLflow at {self._destination.shown} is not recording this study: {cause}. The study goes on, and "
            f"its model will wait in {self._outbox.model}. "
            f"Fill MLflow in later with: costopt sync {shlex.quote(self._study.study_name)}",
            stacklevel=2,
        )


def sync(root: Path, name: str | None, storage: str | None, uri: str | None) -> Iterator[str]:
    """Sync the study of this name, or every study that was tracked, and say what was done for each."""
    if storage is not None and "://" not in storage and not Path(storage).exists():
        raise FileNotFoundError(f"There is no journal file at {storage}.")
    places = [storage] if storage else sorted(root.glob(f"studies/*/{JOURNAL}"))
    known, synced = [], 0
    for store in map(Store.open, places):
        names = optuna.get_all_study_names(store.storage)
        known += names
        for found in names if name is None else store.generations(name):
            study = store.study(found)
            if name is not None or TRACKING in study.user_attrs:
                synced += 1
                yield _sync_study(study, store, root, uri)
    if not synced:
        wanted = "No tracked study" if name is None else f"No study named {name!r}"
        there = (
            f" The studies there are {listed(known)}." if known else " Run this where the study ran, or pass --storage."
        )
        raise ValueError(f"{wanted} is in {'that storage' if storage else root}.{there}")


def _sync_study(study: optuna.Study, store: Store, root: Path, uri: str | None) -> str:
    stored = {field: value for field, value in study.user_attrs.get(TRACKING, {}).items() if field != "key"}
    former = stored.pop("uri", None)
    # The stored URI has no password, and the server may have moved, so the environment's comes first.
    from_environment = os.environ.get("MLFLOW_TRACKING_URI") if former or not stored else None
    if uri is not None and uri != former:
        stored |= {"experiment_id": None, "outer_run_id": None}  # Ids mean nothing in another store.
    if not stored.get("experiment_id"):
        stored["experiment_name"] = stored.get("experiment_name") or DEFAULT_EXPERIMENT
    destination = Destination(uri or from_environment or former or local_uri(root), **stored)
    with WorkerRegistry(study, store.folder) as workers:
        workers.fail_stale_trials()
        tracked = StudyLogger(study, workers, destination, strict=True)
        tracked.close(None, None)
    n_trials = len(records.finished(study))
    return f"{study.study_name}: {n_trials} trials are in MLflow at {destination.shown}, under run {tracked.run_id}"
