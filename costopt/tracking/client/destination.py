"""Where a study's runs go. The user's own MLflow settings are read, and never changed."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from costopt._base.folders import default_root
from costopt.tracking.client.local_store import local_uri, new_artifact_location, root_of
from costopt.tracking.workarounds.moved_folder import repair_paths

if TYPE_CHECKING:
    from mlflow import MlflowClient

DEFAULT_EXPERIMENT = "costopt"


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

        if (root := root_of(self.uri)) is not None:
            root.mkdir(parents=True, exist_ok=True)
            repair_paths(root)
        return MlflowClient(self.uri)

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
