"""Registering a logged model, and finding its file again from a URI."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from costopt._base.folders import default_root
from costopt.tracking.client.destination import Destination, without_credentials
from costopt.tracking.client.local_store import is_on_this_machine, local_uri, path_of
from costopt.tracking.client.quiet import quiet_mlflow
from costopt.tracking.models.logged_model import STORES, LoggedModel
from costopt.tracking.models.registry_names import check_registry_names
from costopt.tracking.models.served_spec import FILE_IN_FOLDER

_VERSIONS = "mlflow.modelVersions"  # Without this tag, the UI calls a logged model "Not registered".


def register(model: LoggedModel, name: str, alias: str | None) -> str:
    """If the registry refuses a step, the earlier ones are undone."""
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


def _delete_if_empty(client: MlflowClient, name: str) -> None:
    """Someone else may have added a version meanwhile."""
    if not client.get_registered_model(name).latest_versions:
        client.delete_registered_model(name)


def fetch(model_uri: str, tracking: str | None, scratch: str) -> Path:
    """The saved model behind a models:/ or runs:/ URI. Unless it is on this machine, it is put in `scratch`."""
    named = re.fullmatch(r"models:/([^/@]+)(?:/([^/]+)|@(.+))?/?", model_uri)
    own = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    uri = tracking or STORES.get(model_uri) or own or STORES.get(f"models:/{named and named[1]}")
    if uri is None and not (default_root() / "mlflow.db").exists():
        raise FileNotFoundError(
            f"{model_uri} needs an MLflow store, and there is no mlruns/ here. Set MLFLOW_TRACKING_URI, or give the "
            "store as tracking= or --uri."
        )
    destination = Destination(uri or local_uri(default_root()))
    try:
        with quiet_mlflow():
            location = _location(destination, model_uri, named)
            if is_on_this_machine(location):
                return Path(path_of(location)) / FILE_IN_FOLDER
            wanted = f"{location}/{FILE_IN_FOLDER}"
            return Path(mlflow.artifacts.download_artifacts(wanted, dst_path=scratch, tracking_uri=destination.uri))
    except MlflowException as error:
        cause = without_credentials(f"{error!s:.300}")
        raise FileNotFoundError(f"MLflow at {destination.shown} has no costopt model {model_uri}: {cause}") from error


def _location(destination: Destination, model_uri: str, named: re.Match[str] | None) -> str:
    client = destination.connect()
    if under_run := re.fullmatch(r"runs:/([^/]+)/(.+)", model_uri):
        return f"{client.get_run(under_run[1]).info.artifact_uri}/{under_run[2]}"
    if named is None:
        raise ValueError(f"{model_uri} is none of models:/ID, models:/NAME/VERSION and models:/NAME@ALIAS.")
    name, version, alias = named.groups()
    if destination.uri.startswith("databricks") and (version or alias):
        return model_uri  # Unity Catalog lends its files only through MLflow's own route.
    if not (version or alias):
        return client.get_logged_model(name).artifact_location
    if alias:
        version = client.get_model_version_by_alias(name, alias).version
    elif version == "latest":
        versions = client.get_registered_model(name).latest_versions
        version = max((int(one.version) for one in versions), default=1)
    location = client.get_model_version_download_uri(name, str(version))
    again = location.startswith(("models:/", "runs:/"))
    return _location(destination, location, re.fullmatch(named.re, location)) if again else location
