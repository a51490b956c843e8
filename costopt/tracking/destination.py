"""Where a study's runs go. The user's own MLflow settings are read, and never changed."""

import logging
import os
import re
import secrets
import sqlite3
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from costopt._base.files import atomic_write, can_write_in, default_root
from costopt._base.wording import Advice
from costopt.tracking.workarounds import repair_paths

if TYPE_CHECKING:
    from mlflow import MlflowClient

DEFAULT_EXPERIMENT = "costopt"
_ELSEWHERE = "Work in another folder, or pass " + Advice("tracking=False", "--no-tracking") + "."
_RUN_LINKS = "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"
_CHATTY_LOGGERS = ("mlflow.store.db.utils", "alembic.runtime.migration", "mlflow.utils.environment", "mlflow.pyfunc")


class TrackingRefused(ValueError):
    """A fault that only the user can put right, so it is raised, where an outage would be waited out."""


@dataclass(frozen=True)
class Destination:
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
        active, own, experiment_id = None, os.environ.get("MLFLOW_TRACKING_URI"), os.environ.get("MLFLOW_EXPERIMENT_ID")
        if "mlflow" in sys.modules or (experiment_id is not None and not own):  # Otherwise the environment says it all.
            import mlflow

            active = mlflow.active_run()
            has_own = mlflow.is_tracking_uri_set() or active is not None or experiment_id is not None
            own = mlflow.get_tracking_uri() if has_own else None
        uri = str(uri) if uri is not None else own or local_uri(default_root())
        if uri != own:
            active, experiment_id = None, None  # They belong to another store.
        if active is not None:
            experiment_id = active.info.experiment_id
        name = experiment or (None if experiment_id else os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT)
        if (root := root_of(uri)) is not None and not can_write_in(root):
            raise TrackingRefused(f"MLflow's runs would go to {root}, which cannot be written. " + _ELSEWHERE)
        texts = {str(key): str(value) for key, value in (tags or {}).items()}
        return cls(uri, name, None if name else experiment_id, active.info.run_id if active else None, run_name, texts)

    @property
    def is_remote(self) -> bool:
        return self.uri.startswith(
            ("http:", "https:", "databricks", "arn:", "azureml:", "postgresql", "mysql", "mssql")
        )

    @property
    def shown(self) -> str:
        """The URI without any user name and password."""
        return without_credentials(self.uri)

    def connect(self) -> "MlflowClient":
        from mlflow import MlflowClient

        if (root := root_of(self.uri)) is None:
            return MlflowClient(self.uri)
        _create_database(root)
        repair_paths(root)
        try:
            return MlflowClient(self.uri)
        except Exception as error:  # A half-made database fails in many ways, from Alembic's to SQLite's.
            if not _is_half_made(root / "mlflow.db"):
                raise
            raise TrackingRefused(
                f"MLflow cannot open {root / 'mlflow.db'}, since its creation was cut short. It holds no runs, so "
                "delete that one file. Then run the study again, or fill MLflow in with: costopt sync"
            ) from error

    def open_experiment(self, client: "MlflowClient") -> str:
        from mlflow.exceptions import MlflowException

        name = self.experiment_name
        if name and self.uri.startswith("databricks") and not name.startswith("/"):
            return self._in_workspace(client, "Databricks wants a path in the workspace")
        try:
            experiment = client.get_experiment_by_name(name) if name else client.get_experiment(str(self.experiment_id))
            if experiment is None:
                root = root_of(self.uri)
                return client.create_experiment(str(name), new_artifact_location(root) if root else None)
        except MlflowException as error:
            if error.error_code == "INVALID_PARAMETER_VALUE" and "absolute path" in str(error):
                return self._in_workspace(client, str(error))
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
            if (experiment := client.get_experiment_by_name(str(name))) is None:  # Another worker may have been first.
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

    def _in_workspace(self, client: "MlflowClient", cause: str) -> str:
        if self.experiment_name != DEFAULT_EXPERIMENT:
            raise TrackingRefused(
                f"The experiment cannot be named {self.experiment_name!r}. {cause.rstrip('.')}. Give one such as "
                "tracking=MLflowTracker(experiment='/Users/YOUR_LOGIN/loans')."
            )
        return replace(self, experiment_name=f"/Shared/{DEFAULT_EXPERIMENT}").open_experiment(client)

    def to_json(self, root: Path) -> dict[str, Any]:
        """A store inside `root` has no URI here, so that it moves with the folder."""
        return vars(self) | {"uri": None if root_of(self.uri) == root else self.shown, "tags": dict(self.tags)}


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def local_uri(root: Path) -> str:
    """SQLAlchemy would decode a percent sign, and cut the path at a question mark."""
    from sqlalchemy import make_url  # It is slow to import.

    path = (root / "mlflow.db").as_posix()
    decodes = make_url("sqlite:///%25").database == "%"  # SQLAlchemy 2.1 does, and 2.0 does not.
    if not decodes and "?" in path:
        raise ValueError(f"This SQLAlchemy cannot open {path}, since it has a question mark. Work in another folder.")
    return "sqlite:///" + (path.replace("%", "%25").replace("?", "%3F") if decodes else path)


def root_of(uri: str) -> Path | None:
    """The folder, if this URI means the database in an mlruns/ folder."""
    from sqlalchemy import make_url

    if not uri.startswith("sqlite:///"):
        return None
    database = Path(make_url(uri).database or "").resolve()
    is_own = database.parent.name == "mlruns" or (database.parent / "studies").is_dir()
    return database.parent if database.name == "mlflow.db" and is_own else None


def _create_database(root: Path) -> None:
    """MLflow creates its tables in many steps, and can never open a database in which they were cut short."""
    from mlflow import MlflowClient

    if (database := root / "mlflow.db").exists():
        return
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / "mlflow.db.lock"), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        if not database.exists():  # Another study may have had the lock first.
            MlflowClient(local_uri(Path(scratch)))
            with atomic_write(database) as stream:
                stream.write(Path(scratch, "mlflow.db").read_bytes())


def _is_half_made(path: Path) -> bool:
    """MLflow adds its first experiment only after all the tables."""
    with closing(sqlite3.connect(path)) as database:
        has_table = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiments'").fetchone()
        return not (has_table and database.execute("SELECT 1 FROM experiments").fetchone())


def new_artifact_location(root: Path) -> str:
    return (root / "artifacts" / f"costopt-{secrets.token_hex(4)}").as_uri()


@contextmanager
def quiet_mlflow() -> Iterator[None]:
    """Against a server, MLflow prints two links for every run that ends."""

    def matters(record: logging.LogRecord) -> bool:
        # An environment made by uv has no pip, which harms nothing.
        return record.levelno >= logging.WARNING and "installed pip version" not in record.getMessage()

    with ExitStack() as undo:
        if _RUN_LINKS not in os.environ:
            os.environ[_RUN_LINKS] = "true"
            undo.callback(os.environ.pop, _RUN_LINKS, None)
        for logger in map(logging.getLogger, _CHATTY_LOGGERS):
            logger.addFilter(matters)
            undo.callback(logger.removeFilter, matters)
        yield
