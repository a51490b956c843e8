"""A study's servable model in MLflow: one that is current, and none left pending."""

import re
import tempfile
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from mlflow.entities import LoggedModelOutput, Run
from mlflow.exceptions import MlflowException

from costopt.tracking.publisher import Publisher
from costopt.tracking.registry import LoggedModel
from costopt.tracking.runs import run_data
from costopt.tracking.runs.packaging import save_served

_SECONDS_TO_DISCARD = 3  # One request to a live server. If it fails, the next upload discards the model.


class ModelWriter:
    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self.pending: str | None = None

    def find(self, parent: Run) -> LoggedModel | None:
        """The model that the parent's tags name, unless it has been deleted."""
        tags, run_id, destination = parent.data.tags, parent.info.run_id, self._publisher.destination
        if path := tags.get(run_data.MODEL_PATH):
            return LoggedModel(destination, run_id, f"{parent.info.artifact_uri}/{path}", None, path)
        if not (model_id := tags.get(run_data.MODEL_ID)):
            return None
        try:
            location = self._publisher.mlflow.get_logged_model(model_id).artifact_location
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return LoggedModel(destination, run_id, location, model_id)

    def log(self, parent: Run, file: Path, trusted: list[str], params: dict[str, str], mark: str) -> LoggedModel:
        publisher, run_id = self._publisher, parent.info.run_id
        # MLflow refuses these characters. The cut leaves room for the mark, within any store's limit on a name.
        name = re.sub(r"""[/:.%"'\\]""", "_", f"{parent.info.run_name[:150]}, {mark}".replace(": ", ", "))
        try:
            experiment_id = publisher.experiment_id
            model = publisher.mlflow.create_logged_model(experiment_id, name, run_id, _marks(True, run_id), params)
        except MlflowException as error:
            if error.get_http_status_code() not in (404, 501) and "error code 405" not in str(error):
                raise
            # Azure ML has no logged models. A path is never used twice, since a registered version may point to it.
            tags = parent.data.tags
            path = f"model-{mark.replace(' ', '-')}" if run_data.MODEL_PATH in tags else "model"
            self._upload(file, trusted, run_id, None, lambda folder: publisher.upload_to_run(run_id, folder, path))
            return LoggedModel(publisher.destination, run_id, f"{parent.info.artifact_uri}/{path}", None, path)
        model_id = self.pending = model.model_id
        self._upload(file, trusted, run_id, model_id, lambda folder: publisher.upload_to_model(model_id, folder))
        publisher.mlflow.finalize_logged_model(model_id, "READY")
        self.pending = None
        publisher.mlflow.log_outputs(run_id, [LoggedModelOutput(model_id, 0)])
        return LoggedModel(publisher.destination, run_id, model.artifact_location, model_id)

    def discard_pending(self) -> None:
        """The upload's own thread may be stuck, and the server dead, so this gets another thread and little time."""

        def discard() -> None:
            with suppress(MlflowException):
                self._publisher.destination.connect().delete_logged_model(self.pending)

        if self.pending is not None:
            (thread := threading.Thread(target=discard, daemon=True)).start()
            thread.join(_SECONDS_TO_DISCARD)

    def _upload(
        self, file: Path, trusted: list[str], run_id: str, model_id: str | None, send: Callable[[Path], None]
    ) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            # Packaging is local, so its silence is no sign of a dead server. A minute is ample.
            self._publisher.allow(60)
            send(save_served(file, trusted, Path(scratch), model_id, run_id))

    def retire_others(self, current: str, run_ids: Collection[str]) -> None:
        """Earlier winners of these runs stay, since they may be registered. Those left pending by a crash go."""
        publisher = self._publisher
        for run_id in run_ids:
            for other in publisher.mlflow.search_logged_models(
                [publisher.experiment_id], f"source_run_id = '{run_id}'"
            ):
                if other.model_id == current or other.source_run_id != run_id:
                    continue
                if other.status != "READY":
                    publisher.mlflow.delete_logged_model(other.model_id)
                elif other.tags.get(run_data.CURRENT) != "false":
                    publisher.mlflow.set_logged_model_tags(other.model_id, _marks(False, run_id))


def _marks(is_current: bool, run_id: str) -> dict[str, str]:
    """The Models page shows no tags, and a name cannot change. It does show the source, under "Logged from".

    Each study has a current model, so the mark says whose it is.
    """
    source = f"{'current' if is_current else 'replaced'} in run {run_id[:6]}"
    return {run_data.CURRENT: str(is_current).lower(), "mlflow.source.name": source}
