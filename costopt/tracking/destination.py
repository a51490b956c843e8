"""Where a study's runs go. The user's own MLflow settings are read, and never changed."""

import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from costopt._base.files import can_write_in, default_root
from costopt._base.wording import Advice
from costopt.tracking.local_store import create_database, is_half_made, local_uri, new_artifact_location, root_of
from costopt.tracking.runs.run_data import LONGEST_RUN_NAME
from costopt.tracking.workarounds import repair_paths

if TYPE_CHECKING:
    from mlflow import MlflowClient

DEFAULT_EXPERIMENT = "costopt"
_WORK_ELSEWHERE = "Work in another folder, or pass " + Advice("tracking=False", "--no-tracking") + "."
_REMOTE_SCHEMES = ("http:", "https:", "databricks", "arn:", "azureml:", "postgresql", "mysql", "mssql")
_LONGEST_ERROR = 600  # A server's error may quote a whole web page. This keeps a few lines of it.
_NO_RUN_LINKS = "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"
_CHATTY_LOGGERS = ("mlflow.store.db.utils", "alembic.runtime.migration", "mlflow.utils.environment", "mlflow.pyfunc")


class TrackingRefused(ValueError):
    """A fault that only the user can put right, so it is raised, where an outage would be waited out."""


class _UserSettings(NamedTuple):
    """What the user has told MLflow, in code or in the environment. Each is None if it was not set."""

    uri: str | None = None
    experiment_id: str | None = None
    active_run_id: str | None = None


def _user_settings() -> _UserSettings:
    """Read the user's settings, from the environment alone where that will do, since MLflow is slow to import."""
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    experiment_id = os.environ.get("MLFLOW_EXPERIMENT_ID")
    may_be_set_in_code = "mlflow" in sys.modules
    # An experiment's id without a URI means MLflow's own default store, and only MLflow knows where that is.
    needs_default_store = experiment_id is not None and not uri
    if not may_be_set_in_code and not needs_default_store:
        return _UserSettings(uri, experiment_id)

    import mlflow

    active_run = mlflow.active_run()
    if active_run is not None:
        return _UserSettings(mlflow.get_tracking_uri(), active_run.info.experiment_id, active_run.info.run_id)
    if mlflow.is_tracking_uri_set() or experiment_id is not None:
        return _UserSettings(mlflow.get_tracking_uri(), experiment_id)
    return _UserSettings()


@dataclass(frozen=True)
class Destination:
    """A tracking store, an experiment in it, and what the user wants on the parent run.

    The experiment is given by its name or by its id. `outer_run_id` is the user's active run, if there was one, and
    the parent run is nested under it. A study stores these fields by name, so they must keep their names.
    """

    uri: str
    experiment_name: str | None = None
    experiment_id: str | None = None
    outer_run_id: str | None = None
    run_name: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def resolve(
        cls, uri: Any, experiment: str | None, run_name: str | None, tags: Mapping[str, Any] | None
    ) -> "Destination":
        """Fill in what was not given: from the user's MLflow settings, or else with costopt's defaults."""
        settings = _user_settings()
        if uri is not None:
            store_uri = str(uri)
        elif settings.uri:
            store_uri = settings.uri
        else:
            store_uri = local_uri(default_root())
        if store_uri != settings.uri:
            settings = _UserSettings()  # The user's experiment and active run belong to another store.

        experiment_name = None
        experiment_id = None
        if experiment:
            experiment_name = experiment
        elif settings.experiment_id:
            experiment_id = settings.experiment_id
        elif os.environ.get("MLFLOW_EXPERIMENT_NAME"):
            experiment_name = os.environ["MLFLOW_EXPERIMENT_NAME"]
        else:
            experiment_name = DEFAULT_EXPERIMENT

        root = root_of(store_uri)
        if root is not None and not can_write_in(root):
            raise TrackingRefused(f"MLflow's runs would go to {root}, which cannot be written. " + _WORK_ELSEWHERE)
        tag_texts = {str(name): str(value) for name, value in tags.items()} if tags else {}
        if run_name:
            run_name = run_name[:LONGEST_RUN_NAME]
        return cls(store_uri, experiment_name, experiment_id, settings.active_run_id, run_name, tag_texts)

    @property
    def is_remote(self) -> bool:
        """Whether the store is reached over a network, and so may be slow, or away for a while."""
        return self.uri.startswith(_REMOTE_SCHEMES)

    @property
    def is_databricks(self) -> bool:
        return self.uri.startswith("databricks")

    @property
    def shown(self) -> str:
        """The URI without any user name and password."""
        return without_credentials(self.uri)

    def connect(self) -> "MlflowClient":
        """A client of the store. The database of an mlruns/ folder is first created, or repaired if it has moved."""
        from mlflow import MlflowClient

        root = root_of(self.uri)
        if root is None:
            return MlflowClient(self.uri)
        create_database(root)
        repair_paths(root)
        try:
            return MlflowClient(self.uri)
        except Exception as error:  # A half-made database fails in many ways, from Alembic's to SQLite's.
            if not is_half_made(root):
                raise
            raise TrackingRefused(
                f"MLflow cannot open {root / 'mlflow.db'}, since its creation was cut short. It holds no runs, so "
                "delete that one file. Then run the study again, or fill MLflow in with: costopt sync"
            ) from error

    def open_experiment(self, client: "MlflowClient") -> str:
        """The id of the experiment, which is created if it does not exist."""
        from mlflow.exceptions import MlflowException

        name = self.experiment_name
        if name and self.is_databricks and not name.startswith("/"):
            return self._open_in_workspace(client, "Databricks wants a path in the workspace")
        try:
            experiment = self._find_experiment(client)
            if experiment is None:
                return self._create_experiment(client)
        except MlflowException as error:
            if error.error_code == "INVALID_PARAMETER_VALUE" and "absolute path" in str(error):
                return self._open_in_workspace(client, str(error))
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
            # Another worker may have created it since it was looked for.
            experiment = client.get_experiment_by_name(str(name))
            if experiment is None:
                raise TrackingRefused(
                    f"MLflow at {self.shown} says that the experiment {name!r} exists, but does not show it. It may be "
                    "deleted, or someone else's. Use another, with tracking=MLflowTracker(experiment='...')."
                ) from error
        if experiment.lifecycle_stage == "deleted":
            raise TrackingRefused(
                f"The MLflow experiment {experiment.name!r} has been deleted, and MLflow keeps its name taken. Restore "
                f"it with MlflowClient({self.shown!r}).restore_experiment({experiment.experiment_id!r}), or use "
                "another, with tracking=MLflowTracker(experiment='...')."
            )
        return experiment.experiment_id

    def _find_experiment(self, client: "MlflowClient") -> Any:
        """The experiment, or None if there is none of that name."""
        if self.experiment_name:
            return client.get_experiment_by_name(self.experiment_name)
        return client.get_experiment(str(self.experiment_id))

    def _create_experiment(self, client: "MlflowClient") -> str:
        root = root_of(self.uri)
        artifact_location = new_artifact_location(root) if root else None
        return client.create_experiment(str(self.experiment_name), artifact_location)

    def _open_in_workspace(self, client: "MlflowClient", cause: str) -> str:
        """Open the default experiment on a server that wants paths as names. A name of the user's is not changed."""
        if self.experiment_name != DEFAULT_EXPERIMENT:
            raise TrackingRefused(
                f"The experiment cannot be named {self.experiment_name!r}. {cause.rstrip('.')}. Give one such as "
                "tracking=MLflowTracker(experiment='/Users/YOUR_LOGIN/loans')."
            )
        return replace(self, experiment_name=f"/Shared/{DEFAULT_EXPERIMENT}").open_experiment(client)

    def to_json(self, root: Path) -> dict[str, Any]:
        """The fields as a study stores them. A store inside `root` gets no URI, so that it moves with the folder."""
        uri = None if root_of(self.uri) == root else self.shown
        return vars(self) | {"uri": uri, "tags": dict(self.tags)}


def without_credentials(text: str) -> str:
    """The text, with the user name and password taken out of each URI in it."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def error_in_words(error: Exception | None) -> str:
    """The start of an error's message, without any password.

    Passwords are taken out first, since one is known only by the @ after it, which a cut could remove.
    """
    return without_credentials(str(error))[:_LONGEST_ERROR]


@contextmanager
def quiet_mlflow() -> Iterator[None]:
    """Hold back MLflow's notes, and the two links that it prints for every run that ends on a server."""

    def matters(record: logging.LogRecord) -> bool:
        # An environment made by uv has no pip, which harms nothing.
        return record.levelno >= logging.WARNING and "installed pip version" not in record.getMessage()

    with ExitStack() as undo:
        if _NO_RUN_LINKS not in os.environ:
            os.environ[_NO_RUN_LINKS] = "true"
            undo.callback(os.environ.pop, _NO_RUN_LINKS, None)
        for logger in map(logging.getLogger, _CHATTY_LOGGERS):
            logger.addFilter(matters)
            undo.callback(logger.removeFilter, matters)
        yield
