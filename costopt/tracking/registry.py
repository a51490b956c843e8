"""Where a logged model lies, how it is registered, and how it is found again. MLflow is imported only for that."""

import json
import os
import re
import tempfile
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from costopt._base.files import default_root, is_on_this_machine, path_of
from costopt.api.cost_model import CostModel
from costopt.model.model_file import read_model
from costopt.tracking.destination import Destination, local_uri, quiet_mlflow, without_credentials
from costopt.tracking.served import FILE_IN_FOLDER

# A models:/ URI does not say which server it is on, so those that this process gave out are remembered.
STORES: dict[str, str] = {}
_VERSIONS = "mlflow.modelVersions"  # Without this tag, the UI calls a logged model "Not registered".


@dataclass(frozen=True)
class LoggedModel:
    """It has a `model_id`, or on a server without logged models a `path` among its run's artifacts."""

    destination: Destination
    run_id: str
    location: str
    model_id: str | None
    path: str | None = None

    @property
    def uri(self) -> str:
        """A local path opens anywhere on this machine, where "models:/" would need the tracking URI to be set."""
        if not self.destination.is_remote:
            return path_of(self.location) if is_on_this_machine(self.location) else self.location
        uri = f"models:/{self.model_id}" if self.model_id else f"runs:/{self.run_id}/{self.path}"
        STORES[uri] = self.destination.uri
        return uri


def check_registry_names(name: str, alias: str | None) -> None:
    if not isinstance(name, str) or not name.strip(" .") or re.search("[/:]", name):
        raise ValueError(f"MLflow cannot register a model as {name!r}. Give a name, without a slash or a colon.")
    if alias is not None and not re.fullmatch(r"(?i)(?!(latest|v\d+)$)[\w-]{1,255}", str(alias)):
        raise ValueError(
            f"MLflow refuses the alias {alias!r}. Use letters, digits, - and _, as in 'champion'. It keeps 'latest', "
            "and v with a number, for the versions themselves."
        )


def register(model: LoggedModel, name: str, alias: str | None) -> str:
    """If the registry refuses a step, the earlier ones are undone."""
    from mlflow.exceptions import MlflowException

    check_registry_names(name, alias)
    with quiet_mlflow(), ExitStack() as undo:
        client = model.destination.connect()
        try:
            client.create_registered_model(name)
            undo.callback(_delete_if_empty, client, name)
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS"):
                raise
        source = model.uri if model.destination.uri.startswith("databricks") else model.location
        version = client.create_model_version(name, source, model.run_id, model_id=model.model_id).version
        undo.callback(client.delete_model_version, name, version)
        if alias is not None:
            client.set_registered_model_alias(name, alias, version)
        undo.pop_all()
        if model.model_id:
            known = json.loads(client.get_logged_model(model.model_id).tags.get(_VERSIONS, "[]"))
            client.set_logged_model_tags(
                model.model_id, {_VERSIONS: json.dumps([*known, {"name": name, "version": version}])}
            )
    STORES[f"models:/{name}"] = model.destination.uri
    return f"models:/{name}/{version}"


def _delete_if_empty(client: Any, name: str) -> None:
    """Someone else may have added a version meanwhile."""
    if not client.get_registered_model(name).latest_versions:
        client.delete_registered_model(name)


def store_for(name: str) -> str | None:
    """The store that the user has set, or else the one in which this process has registered that name."""
    import mlflow

    if mlflow.is_tracking_uri_set():
        return str(mlflow.get_tracking_uri())
    return STORES.get(f"models:/{name}")


def fetch(model_uri: str, tracking: str | None, scratch: str) -> Path:
    """The saved model behind a models:/ or runs:/ URI. Unless it is on this machine, it is put in `scratch`."""
    import mlflow
    from mlflow.exceptions import MlflowException

    uri = tracking or STORES.get(model_uri) or store_for(_parsed(model_uri)[0])
    if uri is None and not (default_root() / "mlflow.db").exists():
        raise FileNotFoundError(
            f"{model_uri} needs an MLflow store, and there is no mlruns/ here. Set MLFLOW_TRACKING_URI, or give the "
            "store as tracking= or --uri."
        )
    destination = Destination(uri or local_uri(default_root()))
    try:
        with quiet_mlflow():
            location = _location(destination, model_uri)
            if is_on_this_machine(location):
                path = Path(path_of(location)) / FILE_IN_FOLDER
                if not path.exists():
                    raise FileNotFoundError(f"MLflow at {destination.shown} has no costopt model {model_uri}.")
                return path
            wanted = f"{location}/{FILE_IN_FOLDER}"
            return Path(mlflow.artifacts.download_artifacts(wanted, dst_path=scratch, tracking_uri=destination.uri))
    except MlflowException as error:
        cause = without_credentials(f"{error!s:.300}")
        raise FileNotFoundError(f"MLflow at {destination.shown} has no costopt model {model_uri}: {cause}") from error


def _parsed(model_uri: str) -> tuple[str, str, str]:
    """Its name or id, its version or stage, and its alias. As in MLflow, only the last @ can begin an alias."""
    name, _, version = model_uri.removeprefix("models:/").strip("/").partition("/")
    if version or "@" not in name:
        return name, version, ""
    name, _, alias = name.rpartition("@")
    return name, "", alias


def _location(destination: Destination, model_uri: str) -> str:
    client = destination.connect()
    if model_uri.startswith("runs:/"):
        run_id, _, path = model_uri.removeprefix("runs:/").partition("/")
        run = client.get_run(run_id)
        for output in run.outputs.model_outputs if run.outputs else ():
            logged = client.get_logged_model(output.model_id)
            if logged.name == path:
                return logged.artifact_location
        return f"{run.info.artifact_uri}/{path}"
    name, version, alias = _parsed(model_uri)
    if not version and not alias:
        return client.get_logged_model(name).artifact_location
    if destination.uri.startswith("databricks") or model_uri.startswith("models://"):
        return model_uri  # Databricks lends its files only through MLflow's own route.
    if alias:
        version = client.get_model_version_by_alias(name, alias).version
    elif not version.isdigit():
        version = _latest_version(client, name, version)
    location = client.get_model_version_download_uri(name, str(version))
    return _location(destination, location) if location.startswith(("models:/", "runs:/")) else location


def _latest_version(client: Any, name: str, stage: str) -> str:
    """The latest in that stage, or for "latest" in any."""
    in_each_stage = client.get_registered_model(name).latest_versions
    versions = [latest.version for latest in in_each_stage if stage.lower() in ("latest", latest.current_stage.lower())]
    if not versions:
        raise FileNotFoundError(f"The registered model {name!r} has no version in the stage {stage!r}.")
    return str(max(map(int, versions)))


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
    if isinstance(path, str) and path.startswith(("models:/", "runs:/")):
        with tempfile.TemporaryDirectory() as scratch:
            return CostModel(read_model(fetch(path, tracking, scratch), trusted))
    if isinstance(path, str) and path.startswith("file:"):
        path = path_of(path)
    is_logged = (Path(path) / "MLmodel").exists()
    return CostModel(read_model(Path(path) / FILE_IN_FOLDER if is_logged else path, trusted))
