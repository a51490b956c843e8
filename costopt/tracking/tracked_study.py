"""One study's tracking, from its parent run to its logged model. No fault of a server's reaches the study."""

import shlex
import shutil
import tempfile
import uuid
import warnings
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path

from optuna import Study
from optuna.trial import FrozenTrial

from costopt.search import records
from costopt.search.crew import Crew
from costopt.search.result import StudyResult
from costopt.search.spec import stored_spec
from costopt.search.storage import study_folder
from costopt.tracking.courier import Courier
from costopt.tracking.destination import Destination, TrackingRefused, without_credentials
from costopt.tracking.entries import result_mark
from costopt.tracking.mirror import Mirror
from costopt.tracking.parcel import MODEL_FILE, Parcel
from costopt.tracking.quiet import quiet_mlflow

TRACKING = "costopt:tracking"


class TrackedStudy:
    """With `strict`, a fault is raised in place of the one warning."""

    def __init__(
        self, study: Study, destination: Destination, root: Path, crew: Crew | None, strict: bool = False
    ) -> None:
        self._study, self._destination, self._root, self._crew, self._strict = study, destination, root, crew, strict
        self._warned = False
        self._cleanup = ExitStack()

    @property
    def run_id(self) -> str | None:
        return self._mirror.run_id

    def open(self) -> None:
        study, destination = self._study, self._destination
        with ExitStack() as cleanup, self._turn():
            cleanup.enter_context(quiet_mlflow())
            self._courier = Courier(impatient=destination.is_remote)
            cleanup.callback(self._courier.dismiss)
            key = uuid.UUID(study.user_attrs.get(TRACKING, {}).get("key") or uuid.uuid4().hex).hex
            study.set_user_attr(TRACKING, {"key": key, **destination.to_json(self._root)})
            self._outbox = Parcel(study_folder(self._root, study.study_name) / f"outbox-{key}")
            self._mirror = Mirror(destination, key, study.study_name, stored_spec(study), self._courier.still_moving)
            self._courier.send(self._mirror.open)
            self._courier.send(partial(self._mirror.reconcile, self._own_trials()))
            if not self._strict:
                self._courier.send(partial(self._mirror.set_status, "RUNNING"))
            if not self._courier.wait():
                error = self._courier.error
                if isinstance(error, TrackingRefused):
                    raise error
                if error is not None and not destination.is_remote:
                    raise TrackingRefused(
                        f"MLflow cannot track to {destination.shown}: {without_credentials(str(error))}"
                    ) from error
                self._complain()
            self._cleanup = cleanup.pop_all()

    def log(self, trial: FrozenTrial) -> None:
        self._courier.send(partial(self._mirror.log_trial, trial))
        if self._courier.in_trouble:
            self._complain()

    def close(self, result: StudyResult | None, status: str | None) -> str | None:
        """Fill in what is missing, log the result, and give the model's URI. Without a status, one is worked out."""
        mirror, courier = self._mirror, self._courier
        with self._cleanup, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            courier.wait()
            with self._turn():
                courier.send(partial(mirror.reconcile, self._own_trials()))
                up_to_date = courier.wait() and result is not None and mirror.published == result_mark(result)
                parcel = self._pack(result, Path(scratch) / "parcel") if result is not None and not up_to_date else None
                waiting = self._outbox if result is None and self._outbox.contents.exists() else None
                if (sent := parcel or waiting) is not None:
                    courier.send(partial(mirror.publish, sent))
                if status != "FINISHED" and self._crew and self._crew.others():
                    status = "RUNNING"
                n_finished = len(records.finished(self._study))
                courier.send(lambda: mirror.close(status or self._status_found(n_finished)))
                if courier.wait():
                    if sent is not None or up_to_date:
                        shutil.rmtree(self._outbox.folder, ignore_errors=True)
                    return mirror.model_uri if sent is not None or up_to_date else None
                if parcel is not None:
                    self._keep(parcel)
        self._complain()
        return None

    def _status_found(self, n_finished: int) -> str:
        if self._mirror.status != "RUNNING":
            return self._mirror.status
        is_whole = (self._mirror.published or "").endswith(f" of {n_finished}")
        return "FINISHED" if is_whole else "KILLED"

    def _pack(self, result: StudyResult, folder: Path) -> Parcel | None:
        parcel = Parcel(folder)
        try:
            parcel.pack(result, self._study.study_name)
        except Exception as error:
            warnings.warn(
                f"The model is fitted, but it and its report could not be written for MLflow: {error!r}", stacklevel=2
            )
            return None
        return parcel

    def _keep(self, parcel: Parcel) -> None:
        try:
            shutil.rmtree(self._outbox.folder, ignore_errors=True)
            shutil.copytree(parcel.artifacts, self._outbox.artifacts)
            shutil.copy(parcel.contents, self._outbox.contents)
        except OSError as error:
            warnings.warn(f"The model is fitted, but could not be kept for costopt sync: {error}", stacklevel=2)

    def _own_trials(self) -> list[FrozenTrial]:
        """A live worker logs its trials itself."""
        trials = records.finished(self._study)
        others = self._crew.others() if self._crew else set()
        return [trial for trial in trials if trial.user_attrs.get(records.OWNER) not in others]

    def _turn(self) -> AbstractContextManager[None]:
        return self._crew.turn() if self._crew else nullcontext()

    def _complain(self) -> None:
        error = self._courier.error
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
