"""The one step of tracking: bring MLflow up to what a study's storage says.

It can be repeated, or cut short and repeated, and leaves no duplicates.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, Run
from mlflow.exceptions import MlflowException
from optuna.trial import FrozenTrial, TrialState

from costopt.tracking.publisher import Publisher
from costopt.tracking.registry import LoggedModel
from costopt.tracking.runs import run_data
from costopt.tracking.runs.model_writer import ModelWriter
from costopt.tracking.runs.result_files import ResultFiles
from costopt.tracking.runs.result_writer import ResultWriter
from costopt.tracking.runs.run_data import RunData, milliseconds
from costopt.tracking.runs.study_description import dataset_of, describe_study, title_of
from costopt.tracking.runs.study_runs import StudyRuns
from costopt.tracking.runs.trial_description import describe_trial, trial_tags

_STATUSES_WITHOUT_DATA_SETS = (400, 404, 501)  # A server that keeps no data sets answers with one of these.


@dataclass(frozen=True)
class StudyState:
    """What MLflow should show. A `status` of None is worked out from what MLflow has."""

    trials: Sequence[FrozenTrial]
    status: str | None = "RUNNING"
    result: ResultFiles | None = None


class RunWriter:
    """Writes one study's parent run and its trials' runs. Its methods are run as tasks of the publisher."""

    def __init__(self, publisher: Publisher, key: str, name: str, spec: Mapping[str, Any] | None) -> None:
        self.title = title_of(name, spec)
        self.models = ModelWriter(publisher)
        self._publisher = publisher
        self._spec = spec
        self._runs = StudyRuns(publisher, key, name, self.title)
        self._results = ResultWriter(publisher, self._runs, self.models)
        self._written_trials: set[int] = set()

    @property
    def run_id(self) -> str | None:
        """The parent run's id, once the runs have been read."""
        return self._runs.parent_id if self._runs.has_parent else None

    @property
    def model(self) -> LoggedModel | None:
        """The study's current model in MLflow, if it has one."""
        return self._results.model

    def bring_up_to(self, state: StudyState) -> None:
        """Read what MLflow has of the study, and write what it lacks.

        A result's mark tells it from others. "trial 7 3fa9c1 of 40" is a model of trial 7, chosen from 40 trials.
        """
        self._read_runs()
        self._write_study()
        self.write_trials(state.trials)
        self._publisher.tasks.finish_parallel()

        files = state.result
        if files is None or self._results.is_logged(files):
            self._write_status(state, self._results.logged_mark)
            return
        # The figures and the status go first, so that an upload that fails cannot hold them back.
        figures = files.run_data()
        new_mark = figures.tags[run_data.RESULT]
        self._results.write_figures(figures)
        self._write_status(state, new_mark)
        self._results.upload(files)

    def write_trials(self, trials: Sequence[FrozenTrial]) -> None:
        """Give each trial exactly one finished child run, going by the runs that were last read."""
        runs_by_number = defaultdict(list)
        for run in self._runs.of_kind("trial"):
            runs_by_number[int(run.data.tags[run_data.TRIAL])].append(run)
        for trial in trials:
            if trial.number not in self._written_trials:
                self._written_trials.add(trial.number)
                self._write_trial(trial, runs_by_number[trial.number])

    def _read_runs(self) -> None:
        self._publisher.tasks.finish_parallel()  # Trials that are still being written would be read as unfinished.
        self._runs.read()
        self._written_trials = set()
        self._results.find_model()

    def _write_study(self) -> None:
        """Give the parent run the study's options, its tags and its data set."""
        parent = self._runs.parent
        has_dataset = bool(parent.inputs and parent.inputs.dataset_inputs)
        if self._spec is not None and not has_dataset:
            self._publisher.tasks.start_in_parallel(partial(self._write_dataset, dataset_of(self._spec)))
        study = describe_study(self._spec)
        self._log_to(parent, replace(study, tags=self._changed_tags(study.tags)))

    def _changed_tags(self, study_tags: dict[str, str]) -> dict[str, str]:
        """The study's tags and the user's, without those that the parent run has already or must not get again."""
        destination = self._publisher.destination
        present_tags = self._runs.parent.data.tags
        tags = study_tags | dict(destination.tags)
        # RUN_NAME is the name that is shown, and GIVEN_NAME the last one that was passed in code. So a run that was
        # renamed in the UI keeps its name, until the code passes a new one.
        given_name = destination.run_name
        if given_name and given_name != present_tags.get(run_data.GIVEN_NAME):
            tags[run_data.GIVEN_NAME] = given_name
            tags[run_data.RUN_NAME] = given_name
        # The run's description may by now have costopt's result, or edits from the UI, so a tag must not replace it.
        if present_tags.get(run_data.NOTE):
            tags.pop(run_data.NOTE, None)
        return {name: text for name, text in tags.items() if text != present_tags.get(name)}

    def _write_dataset(self, dataset: dict[str, str]) -> None:
        training_input = DatasetInput(Dataset(**dataset), [InputTag("mlflow.data.context", "training")])
        try:
            self._publisher.request().log_inputs(self._runs.parent_id, [training_input])
        except MlflowException as error:
            if error.get_http_status_code() not in _STATUSES_WITHOUT_DATA_SETS:
                raise

    def _write_trial(self, trial: FrozenTrial, runs: list[Run]) -> None:
        """Leave the trial with exactly one finished run. A crash may have left it several `runs`, or half of one."""
        if not runs:
            self._publisher.tasks.start_in_parallel(partial(self._fill_in, trial, None))
            return
        finished_first = sorted(runs, key=lambda run: (run.info.status == "RUNNING", run.info.run_id))
        kept_run, *duplicates = finished_first
        for duplicate in duplicates:
            self._runs.discard(duplicate)
        self._runs.adopt(kept_run)
        if kept_run.info.status == "RUNNING":
            self._publisher.tasks.start_in_parallel(partial(self._fill_in, trial, kept_run))

    def _fill_in(self, trial: FrozenTrial, run: Run | None) -> None:
        """Log a trial to its unfinished run, or to a new one, and end that run."""
        data = describe_trial(trial, self._spec)
        if run is None:
            tags = trial_tags(trial)
            remark = "misses a limit" if data.metrics.get(run_data.SHORTFALL) else tags[run_data.STATE]
            name = run_data.trial_name(trial.number, remark)
            run = self._runs.create_child("trial", name, tags, milliseconds(trial.datetime_start))
        end_time = milliseconds(trial.datetime_complete)
        self._log_to(run, data, end_time)
        # MLflow shows KILLED with the red cross of a failure, which a pruned trial is not.
        status = "FAILED" if trial.state == TrialState.FAIL else "FINISHED"
        self._publisher.request().set_terminated(run.info.run_id, status, end_time)

    def _write_status(self, state: StudyState, result_mark: str | None) -> None:
        """End the parent run, or open it again for a study that has been resumed."""
        is_open = self._runs.parent.info.status == "RUNNING"
        status = state.status
        if status is None:
            if not is_open:
                return  # To end it again would move its end time.
            status = self._likely_status(result_mark, len(state.trials))
        if status != "RUNNING":
            self._publisher.request().set_terminated(self._runs.parent_id, status)
        elif not is_open:
            self._publisher.request().update_run(self._runs.parent_id, "RUNNING")

    def _likely_status(self, result_mark: str | None, n_trials: int) -> str:
        """How a study ended, if no worker has said. It finished if its result was made from all of its trials."""
        # A mark such as "trial 7 3fa9c1 of 40" ends in the number of trials that the result was chosen from.
        if result_mark is not None and result_mark.endswith(f" of {n_trials}"):
            return "FINISHED"
        return "KILLED"

    def _log_to(self, run: Run, data: RunData, timestamp: int | None = None) -> None:
        """Log the data to a run. MLflow refuses a second value for a param, so those that it has are left out."""
        new_params = {name: value for name, value in data.params.items() if name not in run.data.params}
        self._publisher.log(run.info.run_id, replace(data, params=new_params), timestamp=timestamp)
