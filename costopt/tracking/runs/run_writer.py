"""The one step of tracking: bring MLflow up to what a study's storage says.

It can be repeated, or cut short and repeated, and leaves no duplicates.
"""

import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, Run, ViewType
from mlflow.exceptions import MlflowException
from optuna.trial import FrozenTrial, TrialState

from costopt._base.files import is_on_this_machine, path_of
from costopt.tracking.publisher import Publisher
from costopt.tracking.registry import LoggedModel
from costopt.tracking.runs import run_data
from costopt.tracking.runs.describing import dataset_of, of_study, of_trial, thresholds_in, title_of, trial_tags
from costopt.tracking.runs.model_writer import ModelWriter
from costopt.tracking.runs.result_files import ResultFiles
from costopt.tracking.runs.run_data import RunData, milliseconds
from costopt.validation.settings import THRESHOLD_PREFIX

_LONGEST_NAME = 250  # This is the width of MLflow's column for a run's name.
# MLflow's default of 1,000 runs in a reply could take so long that the server would count as dead.
_PAGE = 250


@dataclass(frozen=True)
class StudyState:
    """What MLflow should show. A `status` of None is worked out from what MLflow has."""

    trials: Sequence[FrozenTrial]
    status: str | None = "RUNNING"
    result: ResultFiles | None = None


class RunWriter:
    """Runs are found by the study's key in their tags, so one whose id was lost in a crash is found all the same."""

    def __init__(self, publisher: Publisher, key: str, name: str, spec: Mapping[str, Any] | None) -> None:
        self._publisher = publisher
        self._key = key
        self._name = name
        self._spec = spec
        self.title = title_of(name, spec)
        self.models = ModelWriter(publisher)
        self.run_id: str | None = None
        self.model: LoggedModel | None = None
        self._runs: list[Run] = []
        self._former_parents: list[str] = []
        self._written_trials: set[int] = set()

    def bring_up_to(self, state: StudyState) -> None:
        self._read_runs()
        self._write_study()
        self.write_trials(state.trials)
        self._publisher.join()
        mark = self._parent.data.tags.get(run_data.RESULT) if self.model else None
        files = state.result
        if files is not None and files.run_data().tags[run_data.RESULT] == mark:
            files = None
        if files is not None:
            # The figures go first, so that an upload that fails cannot hold them back.
            self._write_result(files.run_data())
            mark = files.run_data().tags[run_data.RESULT]
        self._write_status(state.status or self._likely_status(mark, len(state.trials)))
        if files is not None:
            self._upload(files)

    def write_trials(self, trials: Sequence[FrozenTrial]) -> None:
        """Give each trial exactly one finished child run, going by the runs that were last read."""
        runs_by_trial = defaultdict(list)
        for run in self._of_kind("trial"):
            runs_by_trial[int(run.data.tags[run_data.TRIAL])].append(run)
        for trial in trials:
            if trial.number not in self._written_trials:
                self._written_trials.add(trial.number)
                self._write_trial(trial, runs_by_trial[trial.number])

    def _read_runs(self) -> None:
        self._publisher.join()
        runs = self._search()
        self._runs = [run for run in runs if run.info.lifecycle_stage == "active"]
        self._former_parents = [run.info.run_id for run in runs if run.data.tags[run_data.KIND] == "study"]
        self._written_trials = set()
        parents = sorted(self._of_kind("study"), key=lambda run: (run.info.start_time, run.info.run_id))
        for extra in parents[1:]:
            self._discard(extra)
        self._parent = parents[0] if parents else self._create_parent()
        self.run_id = self._parent.info.run_id
        self.model = self.models.find(self._parent)

    def _search(self) -> list[Run]:
        """A page is an offset into the runs, so one that another worker adds meanwhile makes a run appear twice."""
        experiments, query = [self._publisher.experiment_id], f"tags.`{run_data.STUDY_KEY}` = '{self._key}'"
        runs: dict[str, Run] = {}
        token = None
        while True:
            page = self._publisher.mlflow.search_runs(experiments, query, ViewType.ALL, _PAGE, page_token=token)
            runs |= {run.info.run_id: run for run in page}
            token = page.token
            if not token:
                return list(runs.values())

    def _write_study(self) -> None:
        destination, old_tags = self._publisher.destination, self._parent.data.tags
        study = of_study(self._spec)
        tags = study.tags | dict(destination.tags)
        # A name that the user has since changed in the UI stays, unless another is given here.
        if destination.run_name and destination.run_name != old_tags.get(run_data.GIVEN_NAME):
            tags[run_data.GIVEN_NAME] = tags[run_data.RUN_NAME] = destination.run_name[:_LONGEST_NAME]
        if old_tags.get(run_data.NOTE):
            tags.pop(run_data.NOTE, None)
        tags = {name: text for name, text in tags.items() if text != old_tags.get(name)}
        if self._spec is not None and not (self._parent.inputs and self._parent.inputs.dataset_inputs):
            self._publisher.alongside(partial(self._write_dataset, dataset_of(self._spec)))
        self._log_to(self._parent, replace(study, tags=tags))

    def _write_dataset(self, dataset: dict[str, str]) -> None:
        given = DatasetInput(Dataset(**dataset), [InputTag("mlflow.data.context", "training")])
        try:
            self._publisher.mlflow.log_inputs(self.run_id, [given])
        except MlflowException as error:
            if error.get_http_status_code() not in (400, 404, 501):  # A server without data sets can take the rest.
                raise

    def _write_trial(self, trial: FrozenTrial, runs: list[Run]) -> None:
        runs = sorted(runs, key=lambda run: (run.info.status == "RUNNING", run.info.run_id))
        for extra in runs[1:]:
            self._discard(extra)
        run = runs[0] if runs else None
        if run is not None:
            self._adopt(run)
        if run is None or run.info.status == "RUNNING":
            self._publisher.alongside(partial(self._fill_in, trial, run))

    def _adopt(self, run: Run) -> None:
        """Its own parent may have been deleted."""
        if run.data.tags.get(run_data.PARENT) != self.run_id:
            self._publisher.mlflow.set_tag(run.info.run_id, run_data.PARENT, self.run_id)

    def _fill_in(self, trial: FrozenTrial, run: Run | None) -> None:
        data, tags = of_trial(trial, self._spec), trial_tags(trial)
        if run is None:
            mark = "misses a limit" if data.metrics.get("constraint_shortfall") else tags[run_data.STATE]
            name = run_data.trial_name(trial.number, mark)
            run = self._create("trial", name, self.run_id, tags, milliseconds(trial.datetime_start))
        ended = milliseconds(trial.datetime_complete)
        self._log_to(run, data, ended)
        # MLflow shows KILLED with the red cross of a failure, which a pruned trial is not.
        status = "FAILED" if trial.state == TrialState.FAIL else "FINISHED"
        self._publisher.mlflow.set_terminated(run.info.run_id, status, ended)

    def _write_result(self, result: RunData) -> None:
        publisher, old = self._publisher, self._parent.data
        # The two marks say that the model and the files are there, so they are written with those.
        tags = {name: text for name, text in result.tags.items() if name not in (run_data.RESULT, run_data.MODEL_MARK)}
        sentences = tags[run_data.OWN_NOTE] = tags[run_data.NOTE]
        tags[run_data.NOTE] = run_data.with_note(
            old.tags.get(run_data.NOTE), old.tags.get(run_data.OWN_NOTE), sentences
        )
        for name in old.tags.keys() - {*tags, *publisher.destination.tags}:
            if name.startswith("best_"):
                publisher.mlflow.delete_tag(self.run_id, name)
        metrics = _outdated(old.metrics, (THRESHOLD_PREFIX, "estimated_savings")) | result.metrics
        publisher.log(str(self.run_id), RunData({}, metrics, tags), _step(result))
        for run in self._of_kind("trial"):
            publisher.alongside(partial(self._write_standing, run, result))
        earlier = {run.data.tags[run_data.COMPANION]: run for run in self._of_kind("companion")}
        unused = {name: {"weight": 0.0} for name in earlier}
        for name, figures in (unused | result.companions).items():
            publisher.alongside(partial(self._write_companion, name, figures, earlier.get(name)))
        publisher.join()

    def _write_standing(self, run: Run, result: RunData) -> None:
        """A trial's rank, and its part in the model."""
        number, old = run.data.tags[run_data.TRIAL], run.data.metrics
        is_chosen = number == result.tags[run_data.BEST_TRIAL]
        weight = result.weights.get(number, 0.0)
        tags, mark = {}, None
        if is_chosen:
            tags[run_data.CHOSEN], mark = "true", "chosen"
        else:
            mark = "in the model" if weight else None
            if run_data.CHOSEN in run.data.tags:
                self._publisher.mlflow.delete_tag(run.info.run_id, run_data.CHOSEN)
        own_names = [run_data.trial_name(number, own) for own in (None, "in the model", "chosen")]
        if run.info.run_name in own_names and run.info.run_name != run_data.trial_name(number, mark):
            tags[run_data.RUN_NAME] = run_data.trial_name(number, mark)

        metrics = _outdated(old, (run_data.MODEL_PREFIX,))
        if number in result.ranks:
            metrics["rank"] = result.ranks[number]
        if weight or is_chosen or old.get("weight"):
            metrics["weight"] = round(weight, 2)
        if weight or is_chosen:
            metrics |= {run_data.MODEL_PREFIX + name: value for name, value in thresholds_in(result.params).items()}
        metrics = {name: value for name, value in metrics.items() if value != old.get(name)}
        self._publisher.log(run.info.run_id, RunData({}, metrics, tags))

    def _write_companion(self, name: str, metrics: dict[str, float], run: Run | None) -> None:
        if run is None:
            run = self._create("companion", f"companion {name}", self.run_id, {run_data.COMPANION: name})
        self._adopt(run)
        self._publisher.log(run.info.run_id, RunData(metrics=metrics))
        self._publisher.mlflow.set_terminated(run.info.run_id, "FINISHED")

    def _likely_status(self, result_mark: str | None, n_trials: int) -> str:
        if self._parent.info.status != "RUNNING":
            return str(self._parent.info.status)
        has_last_result = result_mark is not None and result_mark.endswith(f" of {n_trials}")
        return "FINISHED" if has_last_result else "KILLED"

    def _write_status(self, status: str) -> None:
        if status != "RUNNING":
            self._publisher.mlflow.set_terminated(self.run_id, status)
        elif self._parent.info.status != status:
            self._publisher.mlflow.update_run(self.run_id, status)

    def _upload(self, files: ResultFiles) -> None:
        publisher, run_id = self._publisher, str(self.run_id)
        publisher.alongside(partial(self._write_model, files))
        location = self._parent.info.artifact_uri
        if is_on_this_machine(location):
            # MLflow caches a run's location for the life of the process, and after a copy that is the original's.
            shutil.copytree(files.artifacts, path_of(location), dirs_exist_ok=True)
        else:
            publisher.upload_to_run(run_id, files.artifacts)
        publisher.join()
        # This tag comes last, since it says that all the rest is there.
        publisher.mlflow.set_tag(run_id, run_data.RESULT, files.run_data().tags[run_data.RESULT])

    def _write_model(self, files: ResultFiles) -> None:
        """A logged model's figures are written once, since its page would list every value that they ever had."""
        result = files.run_data()
        mark = result.tags[run_data.MODEL_MARK]
        if self.model is not None and mark == self._parent.data.tags.get(run_data.MODEL_MARK):
            return
        model = self.models.log(self._parent, files.model, files.trusted(), result.params, mark)
        if model.model_id is None:
            data = RunData(tags={run_data.MODEL_PATH: str(model.path), run_data.MODEL_MARK: mark})
        else:
            self.models.retire_others(model.model_id, {str(self.run_id), *self._former_parents})
            costs = {name: value for name, value in result.metrics.items() if name.startswith("estimated_")}
            data = RunData({}, costs, {run_data.MODEL_ID: model.model_id, run_data.MODEL_MARK: mark})
        self._publisher.log(str(self.run_id), data, _step(result), model_id=model.model_id)
        self.model = model

    def _create_parent(self) -> Run:
        destination = self._publisher.destination
        tags = {**destination.tags, run_data.STUDY_NAME: self._name}
        return self._create("study", destination.run_name or self.title, destination.outer_run_id, tags)

    def _create(self, kind: str, name: str, under: str | None, tags: dict[str, str], start: int | None = None) -> Run:
        tags = tags | {run_data.KIND: kind, run_data.STUDY_KEY: self._key}
        if under:
            tags[run_data.PARENT] = under
        experiment_id = self._publisher.experiment_id
        run = self._publisher.mlflow.create_run(experiment_id, start, tags, name[:_LONGEST_NAME])
        self._runs.append(run)
        return run

    def _of_kind(self, kind: str) -> list[Run]:
        return [run for run in self._runs if run.data.tags[run_data.KIND] == kind]

    def _discard(self, run: Run) -> None:
        self._publisher.mlflow.set_terminated(run.info.run_id, "KILLED")
        self._publisher.mlflow.delete_run(run.info.run_id)
        self._runs.remove(run)

    def _log_to(self, run: Run, data: RunData, timestamp: int | None = None) -> None:
        """MLflow refuses a second value for a param, so those that the run has are left as they are."""
        params = {name: value for name, value in data.params.items() if name not in run.data.params}
        self._publisher.log(run.info.run_id, replace(data, params=params), 0, timestamp)


def _outdated(metrics: Mapping[str, float], prefixes: tuple[str, ...]) -> dict[str, float]:
    """A metric cannot be deleted, so one that may no longer hold becomes NaN, unless it gets a new value."""
    return {name: float("nan") for name in metrics if name.startswith(prefixes)}


def _step(result: RunData) -> int:
    return int(result.metrics["trials_complete"] + result.metrics["trials_pruned"])
