"""Make MLflow's runs match a study. Every step can be repeated, or cut short and repeated, without duplicates."""

import shutil
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, Run
from mlflow.exceptions import MlflowException

from costopt._base.files import is_on_this_machine, path_of
from costopt.tracking.publisher import Publisher
from costopt.tracking.registry import LoggedModel
from costopt.tracking.runs import run_data
from costopt.tracking.runs.describing import thresholds_in
from costopt.tracking.runs.model_writer import ModelWriter
from costopt.tracking.runs.result_files import ResultFiles
from costopt.tracking.runs.run_data import RunData, TrialRunData

_LONGEST_NAME = 250  # The width of MLflow's column for a run's name.
_PAGE = 250  # Runs in one reply. MLflow's default of 1,000 could take so long that the server would count as dead.


class RunWriter:
    """Runs are found by the study's key in their tags, so one whose id was lost in a crash is found all the same."""

    def __init__(self, publisher: Publisher, key: str, name: str, title: str) -> None:
        self._publisher, self._key, self._name, self._title = publisher, key, name, title
        self._alongside, self.models = publisher.alongside, ModelWriter(publisher)
        self._found: list[Run] = []
        self._logged: set[int] = set()
        self.run_id: str | None = None
        self.model: LoggedModel | None = None
        self.published: str | None = None

    @property
    def status(self) -> str:
        return str(self._parent.info.status)

    def open(self, study: RunData, dataset: dict[str, str] | None) -> None:
        publisher, destination = self._publisher, self._publisher.destination
        self.find_runs()
        tags = dict(destination.tags)
        # A name that the user has since changed in the UI stays, unless another is given here.
        if destination.run_name and destination.run_name != self._parent.data.tags.get(run_data.GIVEN_NAME):
            tags |= dict.fromkeys((run_data.GIVEN_NAME, run_data.RUN_NAME), destination.run_name[:_LONGEST_NAME])
        if self._parent.data.tags.get(run_data.NOTE):
            tags.pop(run_data.NOTE, None)
        if dataset is not None and not (self._parent.inputs and self._parent.inputs.dataset_inputs):
            self._alongside(partial(self._log_dataset, dataset))
        publisher.log(str(self.run_id), _without(replace(study, tags=study.tags | tags), self._parent.data.params))

    def find_runs(self) -> None:
        self._publisher.join()
        self._found = self._search()
        parents = sorted(self._of_kind("study"), key=lambda run: (run.info.start_time, run.info.run_id))
        for extra in parents[1:]:
            self._discard(extra)
        self._parent = parents[0] if parents else self._create_parent()
        self.run_id, self.model = self._parent.info.run_id, self.models.find(self._parent)
        self.published = self._parent.data.tags.get(run_data.RESULT) if self.model else None

    def reconcile(self, trials: Iterable[TrialRunData]) -> None:
        """Give each of these trials exactly one finished child run, going by the runs that were last found."""
        found: dict[int, list[Run]] = {}
        for run in self._of_kind("trial"):
            found.setdefault(int(run.data.tags[run_data.TRIAL]), []).append(run)
        self._logged = set(found)
        for trial in trials:
            runs = sorted(found.get(trial.number, []), key=lambda run: (run.info.status == "RUNNING", run.info.run_id))
            for extra in runs[1:]:
                self._discard(extra)
            if not runs:
                self.log_trial(trial)
                continue
            if runs[0].data.tags.get(run_data.PARENT) != self.run_id:
                self._publisher.mlflow.set_tag(runs[0].info.run_id, run_data.PARENT, self.run_id)
            if runs[0].info.status == "RUNNING":
                self._alongside(partial(self._fill_in, runs[0], trial))

    def log_trial(self, trial: TrialRunData) -> None:
        def log() -> None:
            tags = {run_data.TRIAL: str(trial.number), **trial.tags}
            misses = trial.data.metrics.get("constraint_shortfall")
            name = run_data.trial_name(trial.number, "misses a limit" if misses else tags[run_data.STATE])
            run = self._create("trial", name, self.run_id, tags, trial.started)
            self._found.append(run)
            self._fill_in(run, trial)

        if trial.number not in self._logged:
            self._logged.add(trial.number)
            self._alongside(log)

    def log_result(self, result: RunData) -> None:
        """All that needs no upload. It goes first, so that a failed upload cannot hold it back."""
        publisher, run_id, old = self._publisher, str(self.run_id), self._parent.data
        publisher.join()
        tags = {name: text for name, text in result.tags.items() if name not in (run_data.RESULT, run_data.MODEL_MARK)}
        note = tags[run_data.OWN_NOTE] = tags[run_data.NOTE]
        tags[run_data.NOTE] = run_data.with_note(old.tags.get(run_data.NOTE), old.tags.get(run_data.OWN_NOTE), note)
        tags[run_data.MODEL_MARK] = self._logged_mark
        for stale in set(old.tags) - {*tags, *publisher.destination.tags}:
            if stale.startswith("best_"):
                self._alongside(partial(self._delete_tag, run_id, stale))
        # A metric cannot be deleted, so one that no longer holds becomes NaN.
        gone = [name for name in old.metrics if name.startswith(("threshold_", "estimated_savings"))]
        metrics = dict.fromkeys(gone, float("nan")) | result.metrics
        publisher.log(run_id, RunData({}, metrics, tags), _step(result))
        for run in self._of_kind("trial"):
            self._alongside(partial(self._rank, run, result))
        earlier = {run.data.tags[run_data.COMPANION]: run for run in self._of_kind("companion")}
        for name, own in ({name: {"weight": 0.0} for name in earlier} | result.companions).items():
            self._alongside(partial(self._log_companion, name, own, earlier.get(name)))
        publisher.join()

    def log_model(self, files: ResultFiles) -> None:
        self._alongside(partial(self._log_model, files))

    def _log_model(self, files: ResultFiles) -> None:
        publisher, run_id, result = self._publisher, str(self.run_id), files.run_data()
        mark = result.tags.get(run_data.MODEL_MARK, f"trial {result.tags[run_data.BEST_TRIAL]}")
        if self.model is None or mark != self._logged_mark:
            self.model = self.models.log(self._parent, files.model, files.trusted(), result.params, mark)
        model = self.model
        where = {run_data.MODEL_ID: model.model_id} if model.model_id else {run_data.MODEL_PATH: str(model.path)}
        costs = {name: value for name, value in result.metrics.items() if name.startswith("estimated_")}
        linked = RunData({}, costs if model.model_id else {}, where | {run_data.MODEL_MARK: mark})
        publisher.log(run_id, linked, _step(result), model_id=model.model_id)

    def publish(self, files: ResultFiles) -> None:
        publisher, run_id, result = self._publisher, str(self.run_id), files.run_data()
        if is_on_this_machine(location := self._parent.info.artifact_uri):
            # MLflow caches a run's location for the life of the process, and after a copy that is the original's.
            shutil.copytree(files.artifacts, path_of(location), dirs_exist_ok=True)
        else:
            publisher.upload_to_run(self._parent, files.artifacts)
        publisher.join()
        # Last, since it says that all the rest is there.
        publisher.mlflow.set_tag(run_id, run_data.RESULT, result.tags[run_data.RESULT])

    def set_status(self, status: str) -> None:
        if status != "RUNNING":
            self._publisher.mlflow.set_terminated(str(self.run_id), status)
        elif self.status != status:
            self._publisher.mlflow.update_run(str(self.run_id), status)

    @property
    def _logged_mark(self) -> str:
        """That of the model that is in MLflow. costopt 1.0 noted only its trial."""
        tags = self._parent.data.tags
        return tags.get(run_data.MODEL_MARK, f"trial {tags.get(run_data.BEST_TRIAL)}")

    def _log_dataset(self, dataset: dict[str, str]) -> None:
        given = DatasetInput(Dataset(**dataset), [InputTag("mlflow.data.context", "training")])
        try:
            self._publisher.mlflow.log_inputs(str(self.run_id), [given])
        except MlflowException as error:
            if error.get_http_status_code() not in (400, 404, 501):  # A server without data sets can take the rest.
                raise

    def _delete_tag(self, run_id: str, name: str) -> None:
        self._publisher.mlflow.delete_tag(run_id, name)

    def _rank(self, run: Run, result: RunData) -> None:
        number, tags = run.data.tags[run_data.TRIAL], {}
        is_chosen, rank = number == result.tags[run_data.BEST_TRIAL], result.ranks.get(number)
        weight, old = result.weights.get(number, float(is_chosen)), run.data.metrics
        names = [run_data.trial_name(number, mark) for mark in (None, "in the model", "chosen")]
        if run.info.run_name in names and run.info.run_name != (name := names[2 if is_chosen else weight > 0]):
            tags[run_data.RUN_NAME] = name
        if is_chosen:
            tags[run_data.CHOSEN] = "true"
        elif run_data.CHOSEN in run.data.tags:
            self._delete_tag(run.info.run_id, run_data.CHOSEN)
        metrics = {"rank": float(rank)} if rank else {}
        if (
            weight or is_chosen or old.get("weight")
        ):  # A trial in the model shows the model's thresholds, and not its own.
            source: Any = result.params if weight or is_chosen else run.data.params
            metrics |= {"weight": round(weight, 2), **thresholds_in(source)}
        metrics = {name: value for name, value in metrics.items() if value != old.get(name)}
        self._publisher.log(run.info.run_id, RunData({}, metrics, tags))

    def _log_companion(self, name: str, metrics: dict[str, float], run: Run | None) -> None:
        run = run or self._create("companion", f"companion {name}", self.run_id, {run_data.COMPANION: name})
        self._publisher.log(run.info.run_id, RunData(metrics=metrics))
        self._publisher.mlflow.set_terminated(run.info.run_id, "FINISHED")

    def _create_parent(self) -> Run:
        destination = self._publisher.destination
        tags = {**destination.tags, run_data.STUDY_NAME: self._name}
        return self._create("study", destination.run_name or self._title, destination.outer_run_id, tags)

    def _create(self, kind: str, name: str, under: str | None, tags: dict[str, str], start: int | None = None) -> Run:
        tags = tags | {run_data.KIND: kind, run_data.STUDY_KEY: self._key} | ({run_data.PARENT: under} if under else {})
        return self._publisher.mlflow.create_run(self._publisher.experiment_id, start, tags, name[:_LONGEST_NAME])

    def _of_kind(self, kind: str) -> list[Run]:
        return [run for run in self._found if run.data.tags.get(run_data.KIND) == kind]

    def _search(self) -> list[Run]:
        """A page is an offset into the runs, so one that another worker adds meanwhile makes a run appear twice."""
        experiments, query = [self._publisher.experiment_id], f"tags.`{run_data.STUDY_KEY}` = '{self._key}'"
        found: dict[str, Run] = {}
        token = None
        while True:
            page = self._publisher.mlflow.search_runs(experiments, query, max_results=_PAGE, page_token=token)
            found |= {run.info.run_id: run for run in page}
            if not (token := page.token):
                return list(found.values())

    def _discard(self, run: Run) -> None:
        self._publisher.mlflow.set_terminated(run.info.run_id, "KILLED")
        self._publisher.mlflow.delete_run(run.info.run_id)
        self._found.remove(run)

    def _fill_in(self, run: Run, trial: TrialRunData) -> None:
        run_id, ended = run.info.run_id, trial.ended
        self._publisher.log(run_id, _without(trial.data, run.data.params), 0, ended)
        # MLflow shows KILLED with the red cross of a failure, which a pruned trial is not.
        status = "FAILED" if trial.tags[run_data.STATE] == "failed" else "FINISHED"
        self._publisher.mlflow.set_terminated(run_id, status, ended)


def _without(data: RunData, logged: Collection[str]) -> RunData:
    """MLflow refuses a second value for a param, and costopt 1.0 wrote some in another form."""
    return replace(data, params={name: value for name, value in data.params.items() if name not in logged})


def _step(result: RunData) -> int:
    return int(result.metrics["trials_complete"] + result.metrics["trials_pruned"])
