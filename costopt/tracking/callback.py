"""MLflow tracking for a user's own Optuna study."""

import threading
from collections.abc import Mapping
from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial

from costopt.search.objective import Link, objective_of, study_of
from costopt.tracking.destination import Destination, quiet_mlflow
from costopt.tracking.registry import LoggedModel, register
from costopt.tracking.runs.run_data import status_after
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
        self.uri = uri
        self.experiment = experiment
        self.run_name = run_name
        self.tags = tags
        self.run_id: str | None = None
        self.model_uri: str | None = None
        self._destination: Destination | None = None
        self._model: LoggedModel | None = None
        self._loggers: dict[Study, StudyLogger] = {}

    def __enter__(self) -> "MLflowTracker":
        # The user's active run belongs to this thread, and callbacks may come on others.
        self._destination = Destination.resolve(self.uri, self.experiment, self.run_name, self.tags)
        # Opening the store imports most of MLflow, which is not safe once Optuna's threads are training.
        with quiet_mlflow():
            self._destination.connect()
        self._loggers_lock = threading.Lock()
        return self

    def __call__(self, study: Study, trial: FrozenTrial) -> None:
        self._logger_for(study).log(trial)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            # Optuna runs no callback for a trial that raises, so this may be the first that is heard of its study.
            failed_study = study_of(error)
            if failed_study is not None:
                self._logger_for(failed_study)
            for study, logger in self._loggers.items():
                self._close(study, logger, status_after(error))
        finally:
            self._destination = None
            self._loggers = {}
            del self._loggers_lock  # A lock cannot be copied or pickled.

    def _logger_for(self, study: Study) -> StudyLogger:
        """The study's logger. The first call for a study makes it, and so opens the parent run."""
        if self._destination is None:
            raise RuntimeError(
                "Use the tracker in a with block, which closes its runs: with MLflowTracker() as tracker: ..."
            )
        with self._loggers_lock:
            if study not in self._loggers:
                logger = StudyLogger(study, None, self._destination)
                self._loggers[study] = logger
                self.run_id = logger.run_id
            return self._loggers[study]

    def _close(self, study: Study, logger: StudyLogger, status: str) -> None:
        """Make the study's best model, if it has one, and close its runs even if that fails."""
        result = None
        try:
            objective = objective_of(study)  # It is None unless the study ran a `CostObjective`.
            if objective:
                result = objective.result_if_any(study)
        finally:
            logger.close(result, status)
            self._model = logger.model
            self.model_uri = logger.model_uri
            self.run_id = logger.run_id
            # By this, `logger_of` can tell later that this very result is in MLflow. Pickling empties a `Link`.
            vars(study)["costopt_logged"] = Link((result, logger))

    def register(self, name: str, alias: str | None = None) -> str:
        """Add the logged model to the registry of the study's own store, linked to its run. Gives the version's URI."""
        if self._model is None:
            raise ValueError("This tracker has logged no model. It does so when its with block ends.")
        return register(self._model, name, alias)

    def __repr__(self) -> str:
        arguments = {"uri": self.uri, "experiment": self.experiment, "run_name": self.run_name, "tags": self.tags}
        shown = ", ".join(f"{name}={value!r}" for name, value in arguments.items() if value is not None)
        return f"MLflowTracker({shown})"


def destination_of(tracking: Any) -> Destination:
    """Where the runs go, for a `tracking` argument that is True, a tracking URI or a tracker."""
    if tracking is True:
        tracker = MLflowTracker()
    elif isinstance(tracking, str):
        tracker = MLflowTracker(tracking)
    elif isinstance(tracking, MLflowTracker):
        tracker = tracking
    else:
        raise TypeError(f"tracking must be True, False, a tracking URI or an MLflowTracker, not {tracking!r}.")
    return Destination.resolve(tracker.uri, tracker.experiment, tracker.run_name, tracker.tags)
