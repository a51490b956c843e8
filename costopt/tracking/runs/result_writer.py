"""A study's result in MLflow: its figures, each trial's and companion's part in the model, its files and its model.

A study that is resumed gets a new result, which must replace all that the earlier one left on the same runs.
"""

import math
import shutil
from collections.abc import Mapping
from functools import partial

from mlflow.entities import Run

from costopt._base.files import is_on_this_machine, path_of
from costopt.decisions.rule import THRESHOLD_PREFIX
from costopt.tracking.publisher import Publisher
from costopt.tracking.registry import LoggedModel
from costopt.tracking.runs import run_data
from costopt.tracking.runs.model_writer import ModelWriter
from costopt.tracking.runs.result_files import ResultFiles
from costopt.tracking.runs.run_data import RunData
from costopt.tracking.runs.study_runs import StudyRuns
from costopt.tracking.runs.texts import thresholds_in

# These tags say that the model and the files are there, so each is written only after its upload.
_MARKS = (run_data.RESULT, run_data.MODEL_MARK)
# These remarks go in the name of a trial's run.
_CHOSEN = "chosen"
_IN_THE_MODEL = "in the model"


class ResultWriter:
    """Writes a result to a study's runs, which must have been read. `model` is the study's current logged model."""

    def __init__(self, publisher: Publisher, runs: StudyRuns, models: ModelWriter) -> None:
        self.model: LoggedModel | None = None
        self._publisher = publisher
        self._runs = runs
        self._models = models

    def find_model(self) -> None:
        """Set `model` to the one that the parent run names."""
        self.model = self._models.find(self._runs.parent)

    @property
    def logged_mark(self) -> str | None:
        """The text that names the result which MLflow has, such as "trial 7 3fa9c1 of 40".

        It is None if no result has been uploaded in full, or if its model has since been deleted.
        """
        if self.model is None:
            return None
        return self._runs.parent.data.tags.get(run_data.RESULT)

    def is_logged(self, files: ResultFiles) -> bool:
        """Whether MLflow has this very result already."""
        return files.run_data().tags[run_data.RESULT] == self.logged_mark

    def write_figures(self, result: RunData) -> None:
        """Write all of the result that needs no upload, to the parent run and to its children."""
        self._write_to_parent(result)
        for run in self._runs.of_kind("trial"):
            self._publisher.tasks.start_in_parallel(partial(self._write_to_trial, run, result))

        run_by_companion = {run.data.tags[run_data.COMPANION]: run for run in self._runs.of_kind("companion")}
        # A companion of an earlier result keeps its run, but has no weight unless this result has it too.
        metrics_by_companion = {name: {"weight": 0.0} for name in run_by_companion} | result.companions
        for name, metrics in metrics_by_companion.items():
            self._publisher.tasks.start_in_parallel(
                partial(self._write_companion, name, metrics, run_by_companion.get(name))
            )
        self._publisher.tasks.finish_parallel()

    def upload(self, files: ResultFiles) -> None:
        """Upload the servable model and the parent run's files, and then mark the result as whole."""
        publisher = self._publisher
        publisher.tasks.start_in_parallel(partial(self._upload_model, files))
        location = self._runs.parent.info.artifact_uri
        if is_on_this_machine(location):
            # MLflow is not asked to upload, since it remembers a run's folder for the life of the process. If mlruns/
            # has been copied meanwhile, it would write into the old one.
            shutil.copytree(files.artifacts, path_of(location), dirs_exist_ok=True)
        else:
            publisher.upload_to_run(self._runs.parent_id, files.artifacts)
        publisher.tasks.finish_parallel()
        publisher.request().set_tag(self._runs.parent_id, run_data.RESULT, files.run_data().tags[run_data.RESULT])

    def _write_to_parent(self, result: RunData) -> None:
        """Write the result's metrics, tags and description, and withdraw those of an earlier result."""
        publisher = self._publisher
        present = self._runs.parent.data

        tags = {name: text for name, text in result.tags.items() if name not in _MARKS}
        sentences = result.tags[run_data.NOTE]
        earlier_sentences = present.tags.get(run_data.COSTOPT_NOTE)
        tags[run_data.COSTOPT_NOTE] = sentences
        tags[run_data.NOTE] = updated_description(present.tags.get(run_data.NOTE), earlier_sentences, sentences)

        for name in present.tags:
            is_still_wanted = name in tags or name in publisher.destination.tags
            if name.startswith("best_") and not is_still_wanted:
                publisher.request().delete_tag(self._runs.parent_id, name)

        metrics = _blanked(present.metrics, (THRESHOLD_PREFIX, "estimated_savings")) | result.metrics
        publisher.log(self._runs.parent_id, RunData(metrics=metrics, tags=tags), _step(result))

    def _write_to_trial(self, run: Run, result: RunData) -> None:
        """Show on a trial's run its rank, and its part in the model."""
        number = run.data.tags[run_data.TRIAL]
        tags = {}
        remark = None
        if number == result.tags[run_data.BEST_TRIAL]:
            remark = _CHOSEN
            tags[run_data.CHOSEN] = "true"
        else:
            if result.weights.get(number):
                remark = _IN_THE_MODEL
            if run_data.CHOSEN in run.data.tags:
                self._publisher.request().delete_tag(run.info.run_id, run_data.CHOSEN)

        # Any other name was given by the user, or says that the trial was pruned or missed a limit, and so it stays.
        replaceable_names = [run_data.trial_name(number, earlier) for earlier in (None, _IN_THE_MODEL, _CHOSEN)]
        name = run_data.trial_name(number, remark)
        if run.info.run_name in replaceable_names and run.info.run_name != name:
            tags[run_data.RUN_NAME] = name

        metrics = _changed_trial_metrics(run.data.metrics, number, result, is_in_model=remark is not None)
        self._publisher.log(run.info.run_id, RunData(metrics=metrics, tags=tags))

    def _write_companion(self, name: str, metrics: dict[str, float], run: Run | None) -> None:
        """Log a companion's metrics to its run, which is created if it has none."""
        if run is None:
            run = self._runs.create_child("companion", f"companion {name}", {run_data.COMPANION: name})
        self._runs.adopt(run)
        self._publisher.log(run.info.run_id, RunData(metrics=metrics))
        self._publisher.request().set_terminated(run.info.run_id, "FINISHED")

    def _upload_model(self, files: ResultFiles) -> None:
        """Log the servable model and make it the current one, unless MLflow has this very model already.

        A model's metrics are written only once too, since its page in the UI lists every value that they ever had.
        """
        parent = self._runs.parent
        result = files.run_data()
        mark = result.tags[run_data.MODEL_MARK]
        if self.model is not None and mark == parent.data.tags.get(run_data.MODEL_MARK):
            return
        model = self._models.log(parent, files.model, files.trusted(), result.params, mark)
        if model.model_id is None:  # The server has no logged models, so this one is a folder among the artifacts.
            data = RunData(tags={run_data.MODEL_PATH: str(model.path), run_data.MODEL_MARK: mark})
        else:
            self._models.retire_others(model.model_id, {self._runs.parent_id, *self._runs.former_parent_ids})
            estimates = {name: value for name, value in result.metrics.items() if name.startswith("estimated_")}
            data = RunData(metrics=estimates, tags={run_data.MODEL_ID: model.model_id, run_data.MODEL_MARK: mark})
        self._publisher.log(self._runs.parent_id, data, _step(result), model_id=model.model_id)
        self.model = model


def updated_description(description: str | None, earlier_sentences: str | None, sentences: str) -> str:
    """A run's description with costopt's new sentences in place of its earlier ones. What the user wrote stays.

    If the user has edited or removed the earlier sentences, the description is the user's, and is left as it is.
    """
    if not description:
        return f"{sentences} Open report.html under Artifacts for the whole picture."
    if earlier_sentences is None:
        return f"{sentences}\n\n{description}"
    return description.replace(earlier_sentences, sentences, 1)


def _changed_trial_metrics(
    present: Mapping[str, float], number: str, result: RunData, is_in_model: bool
) -> dict[str, float]:
    """A trial's rank, its weight and the model's thresholds, wherever they differ from its run's `present` metrics.

    A threshold that it no longer has is NaN. That differs from everything, so each new result logs it again.
    """
    metrics = _blanked(present, (run_data.MODEL_PREFIX,))
    if number in result.ranks:
        metrics["rank"] = result.ranks[number]
    was_in_model = bool(present.get("weight"))
    if is_in_model or was_in_model:
        metrics["weight"] = round(result.weights.get(number, 0.0), 2)
    if is_in_model:
        for name, threshold in thresholds_in(result.params).items():
            metrics[run_data.MODEL_PREFIX + name] = threshold
    return {name: value for name, value in metrics.items() if value != present.get(name)}


def _blanked(metrics: Mapping[str, float], prefixes: tuple[str, ...]) -> dict[str, float]:
    """NaN for each metric with one of these prefixes. A metric cannot be deleted, so this is how one is withdrawn."""
    return {name: math.nan for name in metrics if name.startswith(prefixes)}


def _step(result: RunData) -> int:
    """The step at which a result's metrics are logged: the number of trials that it was chosen from."""
    return int(result.metrics["trials_complete"] + result.metrics["trials_pruned"])
