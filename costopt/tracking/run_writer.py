"""Make MLflow match a study. Every step can be repeated, or cut short and repeated, without duplicates."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from optuna.trial import FrozenTrial, TrialState

from costopt.tracking import run_data
from costopt.tracking.destination import Destination
from costopt.tracking.local_store import path_of
from costopt.tracking.result_files import MODEL_FILE, ResultFiles
from costopt.tracking.run_data import RunData
from costopt.tracking.served import save_served

_SLOWEST_UPLOAD_BYTES_PER_SECOND = 500_000


class RunWriter:
    """Runs are found by the study's key in their tags, so one whose id was lost in a crash is found all the same."""

    def __init__(
        self,
        destination: Destination,
        key: str,
        name: str,
        spec: Mapping[str, Any] | None,
        before_request: Callable[[float], None],
    ) -> None:
        self._destination, self._key, self._name, self._spec = destination, key, name, spec
        self._before_request = before_request
        self._children: dict[int, str] = {}
        self._chosen: set[str] = set()
        self.run_id: str | None = None
        self.model_uri: str | None = None
        self.published: str | None = None

    @property
    def _mlflow(self) -> MlflowClient:
        self._before_request(0.0)
        return self._client

    def open(self) -> None:
        self._client = self._destination.connect()
        self._experiment_id = self._destination.open_experiment(self._mlflow)
        self._find_parent()
        self._log(str(self.run_id), run_data.of_study(self._spec), 0)

    def reconcile(self, trials: Iterable[FrozenTrial]) -> None:
        """Give each of these trials exactly one finished child run."""
        self._find_parent()
        found: dict[int, list[Run]] = {}
        for run in self._search("trial"):
            found.setdefault(int(run.data.tags[run_data.TRIAL]), []).append(run)
            if run_data.CHOSEN in run.data.tags:
                self._chosen.add(run.info.run_id)
        self._children = {}
        for trial in trials:
            runs = sorted(found.get(trial.number, []), key=lambda run: (run.info.status == "RUNNING", run.info.run_id))
            for extra in runs[1:]:
                self._discard(extra)
            if not runs:
                self.log_trial(trial)
                continue
            self._children[trial.number] = runs[0].info.run_id
            if runs[0].data.tags.get(run_data.PARENT) != self.run_id:
                self._mlflow.set_tag(runs[0].info.run_id, run_data.PARENT, self.run_id)
            if runs[0].info.status == "RUNNING":
                self._fill_in(runs[0].info.run_id, trial)

    def log_trial(self, trial: FrozenTrial) -> None:
        if trial.number in self._children:
            return
        tags = self._identity("trial") | {run_data.PARENT: self.run_id, run_data.TRIAL: str(trial.number)}
        tags |= run_data.trial_tags(trial)
        run = self._mlflow.create_run(
            self._experiment_id, _milliseconds(trial.datetime_start), tags, f"trial {trial.number}"
        )
        self._children[trial.number] = run.info.run_id
        self._fill_in(run.info.run_id, trial)

    def publish(self, files: ResultFiles) -> None:
        run_id, result = str(self.run_id), files.run_data()
        if self._artifact_uri.startswith(("file:", "/")):
            # MLflow caches a run's location for the life of the process, and after a copy that is the original's.
            shutil.copytree(files.artifacts, path_of(self._artifact_uri), dirs_exist_ok=True)
        else:
            self._upload(files.artifacts, lambda folder: self._client.log_artifacts(run_id, folder))
        model = self._mlflow.create_logged_model(self._experiment_id, "model", run_id)
        with tempfile.TemporaryDirectory() as scratch:
            self._before_request(60.0)  # This step is local, and no sign of a dead server.
            served = save_served(files.artifacts / MODEL_FILE, files.trusted(), Path(scratch), model.model_id, run_id)
            self._upload(served, lambda folder: self._client.log_model_artifacts(model.model_id, folder))
        self._mlflow.finalize_logged_model(model.model_id, "READY")
        self._mlflow.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
        for stale in self._parent_tags:
            if stale.startswith("best_") and stale not in {**result.tags, **self._destination.tags}:
                self._mlflow.delete_tag(run_id, stale)
        mark = {name: result.tags.pop(name) for name in [run_data.RESULT]} | {run_data.MODEL_ID: model.model_id}
        self._log(run_id, result, int(result.metrics["trials_complete"] + result.metrics["trials_pruned"]))
        self._log(run_id, RunData(tags=mark), 0)  # Last, since it says that all the rest is there.
        self._find_parent()

    def close(self, status: str) -> None:
        best = self._parent_tags.get("costopt.best_trial")
        if best is not None and (chosen := self._children.get(int(best))) is not None:
            for former in self._chosen - {chosen}:
                self._mlflow.delete_tag(former, run_data.CHOSEN)
            self._mlflow.set_tag(chosen, run_data.CHOSEN, "true")
        self.set_status(status)

    def set_status(self, status: str) -> None:
        if status == "RUNNING":
            self._mlflow.update_run(str(self.run_id), status)
        else:
            self._mlflow.set_terminated(str(self.run_id), status)

    def _find_parent(self) -> None:
        parents = sorted(self._search("study"), key=lambda run: (run.info.start_time, run.info.run_id))
        for extra in parents[1:]:
            self._discard(extra)
        destination = self._destination
        if not parents:
            outer = {run_data.PARENT: destination.outer_run_id} if destination.outer_run_id else {}
            tags = {**destination.tags, **outer, **self._identity("study"), run_data.STUDY_NAME: self._name}
            parents = [
                self._mlflow.create_run(
                    self._experiment_id, tags=tags, run_name=(destination.run_name or self._name)[:250]
                )
            ]
        self.run_id, self.status, self._parent_tags = (
            parents[0].info.run_id,
            parents[0].info.status,
            parents[0].data.tags,
        )
        self._artifact_uri = parents[0].info.artifact_uri
        self.published = self._parent_tags.get(run_data.RESULT)
        if (model_id := self._parent_tags.get(run_data.MODEL_ID)) is not None:
            self._find_model(model_id)

    def _find_model(self, model_id: str) -> None:
        try:
            location = self._mlflow.get_logged_model(model_id).artifact_location
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            self.published = self.model_uri = None
        else:
            # A path opens anywhere on this machine. "models:/" would first need the tracking URI to be set.
            self.model_uri = f"models:/{model_id}" if self._destination.is_remote else path_of(location)

    def _identity(self, kind: str) -> dict[str, Any]:
        return {run_data.KIND: kind, run_data.STUDY_KEY: self._key}

    def _search(self, kind: str) -> list[Run]:
        query = " and ".join(f"tags.`{name}` = '{value}'" for name, value in self._identity(kind).items())
        runs: list[Run] = []
        token = None
        while True:
            page = self._mlflow.search_runs([self._experiment_id], query, max_results=250, page_token=token)
            runs += page
            if not (token := page.token):
                return runs

    def _discard(self, run: Run) -> None:
        self._mlflow.set_terminated(run.info.run_id, "KILLED")
        self._mlflow.delete_run(run.info.run_id)

    def _fill_in(self, run_id: str, trial: FrozenTrial) -> None:
        ended = _milliseconds(trial.datetime_complete)
        self._log(run_id, run_data.of_trial(trial, self._spec), 0, ended)
        # MLflow shows KILLED with the red cross of a failure, which a pruned trial is not.
        self._mlflow.set_terminated(run_id, "FAILED" if trial.state == TrialState.FAIL else "FINISHED", ended)

    def _log(self, run_id: str, logged: RunData, step: int, timestamp: int | None = None) -> None:
        self._mlflow.log_batch(
            run_id,
            [
                Metric(name, float(value), timestamp or _milliseconds(None), step)
                for name, value in logged.metrics.items()
            ],
            [Param(*pair) for pair in logged.params.items()],
            [RunTag(*pair) for pair in logged.tags.items()],
            synchronous=True,
        )

    def _upload(self, folder: Path, send: Callable[[str], None]) -> None:
        sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
        self._before_request(sum(sizes) / _SLOWEST_UPLOAD_BYTES_PER_SECOND + 0.05 * len(sizes))
        send(str(folder))


def _milliseconds(moment: Any) -> int:
    return int((time.time() if moment is None else moment.timestamp()) * 1000)
