"""A study's servable model in MLflow: one that is current, and none left pending."""

import re
import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mlflow.entities import LoggedModelOutput, Run
from mlflow.exceptions import MlflowException

from costopt.tracking.publisher import Publisher
from costopt.tracking.registry import LoggedModel
from costopt.tracking.runs import run_data
from costopt.tracking.runs.packaging import save_served

# A live server answers one request in this time. If it does not, the next upload discards the model.
_SECONDS_TO_DISCARD = 3
_SECONDS_TO_PACKAGE = 60  # Packaging is local, so its silence is no sign of a dead server. A minute is ample.
_MOST_OF_RUN_NAME = 150  # This leaves room for the mark, within any store's limit on a model's name.
_REFUSED_IN_NAME = re.compile(r"""[/:.%"'\\]""")


class ModelWriter:
    """Logs saved models as MLflow's servable ones. Only `discard_pending` may be called outside a task."""

    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._pending_id: str | None = None  # Of a logged model that has been created, and still lacks its files.

    def find(self, parent: Run) -> LoggedModel | None:
        """The model that the parent's tags name, unless it has been deleted."""
        path = parent.data.tags.get(run_data.MODEL_PATH)
        if path:
            return self._among_artifacts(parent, path)
        model_id = parent.data.tags.get(run_data.MODEL_ID)
        if not model_id:
            return None
        try:
            location = self._publisher.request().get_logged_model(model_id).artifact_location
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return LoggedModel(self._publisher.destination, parent.info.run_id, location, model_id)

    def log(self, parent: Run, file: Path, trusted: list[str], params: dict[str, str], mark: str) -> LoggedModel:
        """Log the saved model in `file` as an output of the run. Its name ends in `mark`, as in "trial 7 3fa9c1"."""
        publisher = self._publisher
        run_id = parent.info.run_id
        name = _model_name(parent.info.run_name, mark)
        tags = _current_or_replaced_tags(run_id, is_current=True)
        try:
            experiment_id = publisher.experiment_id()
            entry = publisher.request().create_logged_model(experiment_id, name, run_id, tags, params)
        except MlflowException as error:
            if not _means_no_logged_models(error):
                raise
            return self._log_as_artifact(parent, file, trusted, mark)

        self._pending_id = entry.model_id
        with self._packaged(file, trusted, run_id, entry.model_id) as folder:
            publisher.upload_to_model(entry.model_id, folder)
        publisher.request().finalize_logged_model(entry.model_id, "READY")
        self._pending_id = None
        publisher.request().log_outputs(run_id, [LoggedModelOutput(entry.model_id, 0)])
        return LoggedModel(publisher.destination, run_id, entry.artifact_location, entry.model_id)

    def retire_others(self, current_id: str, run_ids: Collection[str]) -> None:
        """Mark these runs' earlier models as replaced, and delete any that a crash left pending.

        The earlier models stay, since they may be registered.
        """
        publisher = self._publisher
        for run_id in run_ids:
            query = f"source_run_id = '{run_id}'"
            for model in publisher.request().search_logged_models([publisher.experiment_id()], query):
                if model.model_id == current_id or model.source_run_id != run_id:
                    continue
                if model.status != "READY":
                    publisher.request().delete_logged_model(model.model_id)
                elif model.tags.get(run_data.CURRENT) != "false":
                    tags = _current_or_replaced_tags(run_id, is_current=False)
                    publisher.request().set_logged_model_tags(model.model_id, tags)

    def discard_pending(self) -> None:
        """Try to delete a model whose upload was cut short.

        The upload's own thread may be stuck, and the server dead, so this gets another thread and little time.
        """
        if self._pending_id is None:
            return

        def discard() -> None:
            with suppress(MlflowException):
                self._publisher.destination.connect().delete_logged_model(self._pending_id)

        thread = threading.Thread(target=discard, daemon=True)
        thread.start()
        thread.join(_SECONDS_TO_DISCARD)

    def _log_as_artifact(self, parent: Run, file: Path, trusted: list[str], mark: str) -> LoggedModel:
        """Upload the model as a folder among the run's artifacts, for a server that has no logged models."""
        path = "model"
        if run_data.MODEL_PATH in parent.data.tags:
            # A path is never used twice, since a registered version may point to it.
            path = f"model-{mark.replace(' ', '-')}"
        with self._packaged(file, trusted, parent.info.run_id, model_id=None) as folder:
            self._publisher.upload_to_run(parent.info.run_id, folder, path)
        return self._among_artifacts(parent, path)

    def _among_artifacts(self, parent: Run, path: str) -> LoggedModel:
        location = f"{parent.info.artifact_uri}/{path}"
        return LoggedModel(self._publisher.destination, parent.info.run_id, location, model_id=None, path=path)

    @contextmanager
    def _packaged(self, file: Path, trusted: list[str], run_id: str, model_id: str | None) -> Iterator[Path]:
        """A temporary folder that holds the saved model as an MLflow model."""
        with tempfile.TemporaryDirectory() as scratch:
            self._publisher.tasks.set_deadline(_SECONDS_TO_PACKAGE)
            yield save_served(file, trusted, Path(scratch), model_id, run_id)


def _model_name(run_name: str, mark: str) -> str:
    """The run's name and the mark, without the characters that MLflow refuses in a model's name."""
    name = f"{run_name[:_MOST_OF_RUN_NAME]}, {mark}".replace(": ", ", ")
    return _REFUSED_IN_NAME.sub("_", name)


def _means_no_logged_models(error: MlflowException) -> bool:
    """Whether the server does not know the request for a logged model at all, as Azure ML does not."""
    return error.get_http_status_code() in (404, 501) or "error code 405" in str(error)


def _current_or_replaced_tags(run_id: str, is_current: bool) -> dict[str, str]:
    """The tags that say whether a model is its study's current one.

    MLflow's Models page shows no tags, and a model cannot be renamed. The page does show the source, under "Logged
    from", so the source reads "current in run 3fa9c1" or "replaced in run 3fa9c1".
    """
    standing = "current" if is_current else "replaced"
    return {run_data.CURRENT: str(is_current).lower(), "mlflow.source.name": f"{standing} in run {run_id[:6]}"}
