"""MLflow tracking for a user's own Optuna study."""

import threading
from collections.abc import Mapping
from types import TracebackType
from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial

from costopt.decisions.constraints import UnmetConstraints
from costopt.search import records
from costopt.search.objective import objectives, result_of, trials_started
from costopt.search.storage import default_root
from costopt.tracking.destination import Destination
from costopt.tracking.tracked_study import TrackedStudy

_opening = threading.Lock()


class MLflowTracker:
    """An Optuna callback that logs a child run for each trial, under one parent run. Use it in a `with` block.

    On leaving the block it logs the trials that no callback saw, logs the best model and its report, and closes the
    parent. Passed as `CostSearchCV(tracking=...)`, it only says where the runs go.

    By default they go to the URI and experiment that the user has set, or else to `mlruns/mlflow.db`.
    """

    def __init__(
        self,
        uri: str | None = None,
        experiment: str | None = None,
        run_name: str | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        self.uri, self.experiment, self.run_name, self.tags = uri, experiment, run_name, tags
        self.run_id: str | None = None
        self.model_uri: str | None = None
        self._destination: Destination | None = None
        self._tracked: dict[Study, TrackedStudy] = {}
        self._trials_before: dict[Study, int] = {}

    def __enter__(self) -> "MLflowTracker":
        self._root = default_root()
        # The user's active run belongs to this thread, and callbacks may come on others.
        self._destination = Destination.resolve(self._root, self.uri, self.experiment, self.run_name, self.tags)
        self._trials_before = dict(trials_started)
        return self

    def __call__(self, study: Study, trial: FrozenTrial) -> None:
        self._track(study).log(trial)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if not self._tracked:
                # Optuna calls no callback for a trial that raises, so the first trial's fault would go unrecorded.
                for study, started in list(trials_started.items()):
                    if started > self._trials_before.get(study, 0):
                        self._track(study)
            for study, tracked in self._tracked.items():
                self._close(study, tracked, status_after(error))
        finally:
            self._destination, self._tracked, self._trials_before = None, {}, {}

    def _track(self, study: Study) -> TrackedStudy:
        if self._destination is None:
            raise RuntimeError(
                "Use the tracker in a with block, which closes its runs: with MLflowTracker() as tracker: ..."
            )
        with _opening:
            if study not in self._tracked:
                tracked = TrackedStudy(study, self._destination, self._root, None)
                tracked.open()
                self._tracked[study], self.run_id = tracked, tracked.run_id
            return self._tracked[study]

    def _close(self, study: Study, tracked: TrackedStudy, status: str) -> None:
        result = None
        try:
            if study in objectives and records.ranked(records.finished(study)):
                result = result_of(objectives[study], study)
        except UnmetConstraints:
            pass  # best_model raises it, when the user asks for a model.
        finally:
            self.model_uri, self.run_id = tracked.close(result, status), tracked.run_id

    def __repr__(self) -> str:
        given = {name: getattr(self, name) for name in ("uri", "experiment", "run_name", "tags")}
        return f"MLflowTracker({', '.join(f'{name}={value!r}' for name, value in given.items() if value is not None)})"


def status_after(error: BaseException | None) -> str:
    if error is None:
        return "FINISHED"
    return "FAILED" if isinstance(error, Exception) else "KILLED"
