"""MLflow tracking for a user's own Optuna study."""

import threading
from collections.abc import Mapping
from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial

from costopt.search.objective import Link, objective_of, study_of
from costopt.tracking.destination import Destination, quiet_mlflow
from costopt.tracking.registry import LoggedModel, register
from costopt.tracking.study_logger import StudyLogger


class MLflowTracker:
    """An Optuna callback that logs a child run for each trial, under one parent run. Use it in a `with` block.

    On leaving the block it logs the trials that no callback saw, logs the best model and its report, and closes the
    parent. Passed as `CostSearchCV(tracking=...)`, it only says where the runs go.

    Parameters
    ----------
    uri : str, optional
        By default the tracking URI that you have set, or else `mlruns/mlflow.db`.
    experiment : str, optional
        By default the one that you have set, or else "costopt".
    run_name : str, optional
        The parent run's name. By default the study's.
    tags : dict, optional
        Tags for the parent run.

    Attributes
    ----------
    run_id, model_uri : str or None
        The parent run and the servable model, after the block.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> import optuna
    >>> with costopt.MLflowTracker(experiment="loans") as tracker:
    ...     optuna.create_study().optimize(costopt.CostObjective(X, y, costs), n_trials=2, callbacks=[tracker])
    >>> len(tracker.run_id)
    32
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
        self._model: LoggedModel | None = None
        self._tracked: dict[Study, StudyLogger] = {}

    def __enter__(self) -> "MLflowTracker":
        # The user's active run belongs to this thread, and callbacks may come on others.
        self._destination = Destination.resolve(self.uri, self.experiment, self.run_name, self.tags)
        # Opening the store imports most of MLflow, which is not safe once Optuna's threads are training.
        with quiet_mlflow():
            self._destination.connect()
        self._opening = threading.Lock()
        return self

    def __call__(self, study: Study, trial: FrozenTrial) -> None:
        self._track(study).log(trial)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if (study := study_of(error)) is not None:
                self._track(study)
            status = "FINISHED" if error is None else "FAILED" if isinstance(error, Exception) else "KILLED"
            for study, logger in self._tracked.items():
                self._close(study, logger, status)
        finally:
            self._destination, self._tracked = None, {}
            del self._opening  # A lock cannot be copied or pickled.

    def _track(self, study: Study) -> StudyLogger:
        if self._destination is None:
            raise RuntimeError(
                "Use the tracker in a with block, which closes its runs: with MLflowTracker() as tracker: ..."
            )
        with self._opening:
            if study not in self._tracked:
                logger = StudyLogger(study, None, self._destination)
                self._tracked[study], self.run_id = logger, logger.run_id
            return self._tracked[study]

    def _close(self, study: Study, logger: StudyLogger, status: str) -> None:
        result = None
        try:
            result = objective.result_if_any(study) if (objective := objective_of(study)) else None
        finally:
            logger.close(result, status)
            self._model, self.model_uri, self.run_id = logger.model, logger.model_uri, logger.run_id
            vars(study)["costopt_logged"] = Link((result, logger))

    def register(self, name: str, alias: str | None = None) -> str:
        """Add the logged model to the registry of the study's own store, linked to its run. Gives the version's URI."""
        if self._model is None:
            raise ValueError("This tracker has logged no model. It does so when its with block ends.")
        return register(self._model, name, alias)

    def __repr__(self) -> str:
        given = {name: getattr(self, name) for name in ("uri", "experiment", "run_name", "tags")}
        return f"MLflowTracker({', '.join(f'{name}={value!r}' for name, value in given.items() if value is not None)})"


def destination_of(tracking: Any) -> Destination:
    if tracking is True or isinstance(tracking, str):
        tracking = MLflowTracker(None if tracking is True else tracking)
    if not isinstance(tracking, MLflowTracker):
        raise TypeError(f"tracking must be True, False, a tracking URI or an MLflowTracker, not {tracking!r}.")
    return Destination.resolve(tracking.uri, tracking.experiment, tracking.run_name, tracking.tags)
