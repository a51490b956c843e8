"""From one of MLflow's models:/ or runs:/ URIs to the file of the saved model. MLflow is imported only when needed."""

from pathlib import Path
from typing import Any, NamedTuple

from costopt._base.files import default_root, is_on_this_machine, path_of
from costopt.tracking.destination import Destination, error_in_words, quiet_mlflow
from costopt.tracking.local_store import local_uri
from costopt.tracking.served import FILE_IN_FOLDER

MLFLOW_SCHEMES = ("models:/", "runs:/")
# A model's URI does not say which store it is in. This holds the tracking URI for each that this process gave out.
STORES: dict[str, str] = {}


class _ModelUri(NamedTuple):
    """The parts of a models:/ URI. With neither a version nor an alias, `name` is the id of a logged model."""

    name: str
    version: str = ""  # A number, a stage, or "latest".
    alias: str = ""

    @classmethod
    def parse(cls, model_uri: str) -> "_ModelUri":
        """Split a URI into its parts. As in MLflow, only the last @ can begin an alias."""
        name, _, version = model_uri.removeprefix("models:/").strip("/").partition("/")
        if version or "@" not in name:
            return cls(name, version)
        name_before_alias, _, alias = name.rpartition("@")
        return cls(name_before_alias, alias=alias)


def fetch(model_uri: str, tracking: str | None, scratch: str) -> Path:
    """The saved model behind a models:/ or runs:/ URI. Unless it is on this machine, it is put in `scratch`."""
    import mlflow
    from mlflow.exceptions import MlflowException

    destination = Destination(_store_to_look_in(model_uri, tracking))
    try:
        with quiet_mlflow():
            folder = _model_folder(destination, model_uri)
            if not is_on_this_machine(folder):
                remote = f"{folder}/{FILE_IN_FOLDER}"
                return Path(mlflow.artifacts.download_artifacts(remote, dst_path=scratch, tracking_uri=destination.uri))
    except MlflowException as error:
        cause = error_in_words(error)
        raise FileNotFoundError(f"MLflow at {destination.shown} has no costopt model {model_uri}: {cause}") from error
    file = Path(path_of(folder)) / FILE_IN_FOLDER
    if not file.exists():
        raise FileNotFoundError(f"MLflow at {destination.shown} has no costopt model {model_uri}.")
    return file


def store_of_name(name: str) -> str | None:
    """The tracking URI of the store in which this process last registered that name, if it has."""
    return STORES.get(f"models:/{name}")


def _store_to_look_in(model_uri: str, tracking: str | None) -> str:
    """The tracking URI of the store that most likely has this model."""
    import mlflow

    if tracking:
        return tracking
    if model_uri in STORES:
        return STORES[model_uri]
    if mlflow.is_tracking_uri_set():
        return str(mlflow.get_tracking_uri())
    registered_in = store_of_name(_ModelUri.parse(model_uri).name)
    if registered_in is not None:
        return registered_in
    if not (default_root() / "mlflow.db").exists():
        raise FileNotFoundError(
            f"{model_uri} needs an MLflow store, and there is no mlruns/ here. Set MLFLOW_TRACKING_URI, or give the "
            "store as tracking= or --uri."
        )
    return local_uri(default_root())


def _model_folder(destination: Destination, model_uri: str) -> str:
    """Where the files of a logged or registered model lie, as a URI."""
    client = destination.connect()
    if model_uri.startswith("runs:/"):
        return _folder_in_run(client, model_uri)
    parts = _ModelUri.parse(model_uri)
    if not parts.version and not parts.alias:
        return client.get_logged_model(parts.name).artifact_location
    if destination.is_databricks or model_uri.startswith("models://"):
        return model_uri  # Databricks lends its files only through MLflow's own route.
    source = client.get_model_version_download_uri(parts.name, _version_number(client, parts))
    if source.startswith(MLFLOW_SCHEMES):
        return _model_folder(destination, source)
    return source


def _folder_in_run(client: Any, run_uri: str) -> str:
    """Where runs:/ID/NAME lies: it is the run's logged model of that name, or else a folder among its artifacts."""
    run_id, _, name = run_uri.removeprefix("runs:/").partition("/")
    run = client.get_run(run_id)
    outputs = run.outputs.model_outputs if run.outputs else ()
    for output in outputs:
        logged_model = client.get_logged_model(output.model_id)
        if logged_model.name == name:
            return logged_model.artifact_location
    return f"{run.info.artifact_uri}/{name}"


def _version_number(client: Any, parts: _ModelUri) -> str:
    """The number of the registered version that a URI's alias, stage or number stands for."""
    if parts.alias:
        return str(client.get_model_version_by_alias(parts.name, parts.alias).version)
    if parts.version.isdigit():
        return parts.version
    return _latest_version(client, parts.name, stage=parts.version)


def _latest_version(client: Any, name: str, stage: str) -> str:
    """The number of the latest version in that stage, or for "latest" in any."""
    numbers = []
    for latest_in_stage in client.get_registered_model(name).latest_versions:
        if stage.lower() in ("latest", latest_in_stage.current_stage.lower()):
            numbers.append(int(latest_in_stage.version))
    if not numbers:
        raise FileNotFoundError(f"The registered model {name!r} has no version in the stage {stage!r}.")
    return str(max(numbers))
