"""Registering a logged model, and loading a model from wherever it is. MLflow is imported only when needed."""

import json
import os
import re
import tempfile
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from costopt._base.files import is_on_this_machine, path_of
from costopt.api.cost_model import CostModel
from costopt.model.model_file import read_model
from costopt.tracking.destination import Destination, quiet_mlflow
from costopt.tracking.lookup import MLFLOW_SCHEMES, STORES, fetch
from costopt.tracking.served import FILE_IN_FOLDER

_VERSIONS_TAG = "mlflow.modelVersions"  # Without this tag, the UI calls a logged model "Not registered".


@dataclass(frozen=True)
class LoggedModel:
    """A servable model that is in MLflow, with its files at `location`.

    It has a `model_id`, or on a server without logged models a `path` among its run's artifacts.
    """

    destination: Destination
    run_id: str
    location: str
    model_id: str | None
    path: str | None = None

    @property
    def uri(self) -> str:
        """What a user passes to `load`. A server's URI is also noted in `STORES`, so that `load` finds the server.

        A local store gives a path. That opens anywhere on this machine, where "models:/" would need the tracking URI.
        """
        if not self.destination.is_remote:
            return path_of(self.location) if is_on_this_machine(self.location) else self.location
        uri = f"models:/{self.model_id}" if self.model_id else f"runs:/{self.run_id}/{self.path}"
        STORES[uri] = self.destination.uri
        return uri


def check_registry_names(name: str, alias: str | None) -> None:
    """Raise if MLflow's registry would refuse this name or this alias."""
    if not isinstance(name, str) or not name.strip(" .") or re.search("[/:]", name):
        raise ValueError(f"MLflow cannot register a model as {name!r}. Give a name, without a slash or a colon.")
    if alias is None:
        return
    is_well_formed = re.fullmatch(r"[\w-]{1,255}", str(alias))
    is_reserved = re.fullmatch(r"latest|v\d+", str(alias), re.IGNORECASE)
    if is_reserved or not is_well_formed:
        raise ValueError(
            f"MLflow refuses the alias {alias!r}. Use letters, digits, - and _, as in 'champion'. It keeps 'latest', "
            "and v with a number, for the versions themselves."
        )


def register(model: LoggedModel, name: str, alias: str | None) -> str:
    """Add a logged model to its store's registry, as a new version of `name`, and return that version's URI."""
    check_registry_names(name, alias)
    with quiet_mlflow():
        client = model.destination.connect()
        version = _add_version(client, model, name, alias)
        if model.model_id:
            _show_version_on_model(client, model.model_id, name, version)
    STORES[f"models:/{name}"] = model.destination.uri
    return f"models:/{name}/{version}"


def _add_version(client: Any, model: LoggedModel, name: str, alias: str | None) -> Any:
    """Create the version, and return its number. If the registry refuses a step, the earlier ones are undone."""
    from mlflow.exceptions import MlflowException

    with ExitStack() as undo:
        try:
            client.create_registered_model(name)
            undo.callback(_delete_if_empty, client, name)
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS"):
                raise
        source = model.uri if model.destination.is_databricks else model.location
        version = client.create_model_version(name, source, model.run_id, model_id=model.model_id).version
        undo.callback(client.delete_model_version, name, version)
        if alias is not None:
            client.set_registered_model_alias(name, alias, version)
        undo.pop_all()  # Every step has worked, so none is undone.
    return version


def _delete_if_empty(client: Any, name: str) -> None:
    """Delete a registered model, unless someone else has added a version meanwhile."""
    if not client.get_registered_model(name).latest_versions:
        client.delete_registered_model(name)


def _show_version_on_model(client: Any, model_id: str, name: str, version: Any) -> None:
    """Add a registered version to those that the logged model's page lists."""
    versions = json.loads(client.get_logged_model(model_id).tags.get(_VERSIONS_TAG, "[]"))
    versions.append({"name": name, "version": version})
    client.set_logged_model_tags(model_id, {_VERSIONS_TAG: json.dumps(versions)})


def load(
    path: str | os.PathLike[str], trusted: Collection[str | type] | None = None, tracking: str | None = None
) -> CostModel:
    """Open a saved, logged or registered model. No code from it is run.

    Parameters
    ----------
    path : str or path
        A file that `CostModel.save` wrote, a search's `model_uri_`, or any URI of MLflow's registry, such as
        "models:/NAME/VERSION", "models:/NAME/latest" or "models:/NAME@ALIAS".
    trusted : list of types or of their full names, optional
        A preprocessor or companion with types that skops does not trust by default loads only if they are named here.
    tracking : str, optional
        The tracking URI in which to look a "models:/" URI up. By default the one that you have set, or else the one
        that a study of this process logged it to, or else `mlruns/mlflow.db`.

    Returns
    -------
    model : CostModel
        It decides as the saved one did.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0, random_state=0).fit(X, y)
    >>> search.best_estimator_.save("model.costopt")
    >>> bool((costopt.load("model.costopt").predict(X) == search.predict(X)).all())
    True
    """
    if isinstance(path, str) and path.startswith(MLFLOW_SCHEMES):
        with tempfile.TemporaryDirectory() as scratch:
            return CostModel(read_model(fetch(path, tracking, scratch), trusted))
    if isinstance(path, str) and path.startswith("file:"):
        path = path_of(path)
    is_logged_folder = (Path(path) / "MLmodel").exists()
    file = Path(path) / FILE_IN_FOLDER if is_logged_folder else path
    return CostModel(read_model(file, trusted))
