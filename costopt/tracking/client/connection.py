"""An MLflow client whose every request is watched for progress."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, Metric, Param, Run, RunTag

from costopt.tracking.client.background import BackgroundLogger
from costopt.tracking.client.destination import Destination
from costopt.tracking.runs.run_data import RunData, milliseconds
from costopt.tracking.workarounds.server_files import files_on_server

# Bytes a second. No reply comes while a file is on its way. A study gives up sooner than `costopt sync` does.
_SLOWEST_UPLOAD, _SLOWEST_UPLOAD_IF_PATIENT = 500_000, 10_000


class Connection:
    def __init__(self, destination: Destination, background: BackgroundLogger, is_patient: bool) -> None:
        self.destination, self.background, self._is_patient = destination, background, is_patient

    def open(self) -> None:
        self._client = self.destination.connect()
        self.experiment_id = self.destination.open_experiment(self.mlflow)

    @property
    def mlflow(self) -> MlflowClient:
        self.background.extend_deadline()
        return self._client

    def log(self, run_id: str, data: RunData, step: int = 0, timestamp: int | None = None, **linked: Any) -> None:
        """`linked` may name the `model_id` that the metrics also belong to."""
        now = timestamp or milliseconds(None)
        metrics = [Metric(name, float(value), now, step, **linked) for name, value in data.metrics.items()]
        metrics += [Metric(name, value, now, at) for name, own in data.steps.items() for at, value in enumerate(own, 1)]
        params, tags = [Param(*pair) for pair in data.params.items()], [RunTag(*pair) for pair in data.tags.items()]
        if metrics or params or tags:
            self.mlflow.log_batch(run_id, metrics, params, tags, synchronous=True)

    def upload_to_run(self, run: Run, folder: Path, path: str | None = None) -> None:
        self._upload(folder, run.info.artifact_uri, path, partial(self._client.log_artifacts, run.info.run_id))

    def upload_to_model(self, model: LoggedModel, folder: Path) -> None:
        send = lambda folder, _: self._client.log_model_artifacts(model.model_id, folder)  # noqa: E731
        self._upload(folder, model.artifact_location, None, send)

    def _upload(self, folder: Path, location: str, path: str | None, send: Callable[[str, str | None], None]) -> None:
        largest = max(one.stat().st_size for one in folder.rglob("*") if one.is_file())
        self.background.extend_deadline(largest / (_SLOWEST_UPLOAD_IF_PATIENT if self._is_patient else _SLOWEST_UPLOAD))
        if location.startswith("mlflow-artifacts:"):
            send = files_on_server(location, self.destination.uri).log_artifacts
        send(str(folder), path)
