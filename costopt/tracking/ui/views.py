"""The views that `costopt ui` saves in MLflow and links to: one study's trials, and a table for each kind of run."""

import base64
import json
import zlib
from dataclasses import dataclass
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run

from costopt._base.labels import listed
from costopt.tracking.destination import Destination, quiet_mlflow
from costopt.tracking.runs import run_data
from costopt.tracking.ui.tables import NAME_COLUMN, columns_of, table_state
from costopt.tracking.ui.trials_view import trials_view

_TITLE_BY_KIND = {"study": "Compare studies", "backtest": "Backtests", "monitor": "Monitoring"}
_SUMMARY_PREFIXES = ("mean_", "alerts", "expected_cost")  # How the metrics of a whole backtest or monitor's run begin.
_STUDY_COLUMNS = (
    *columns_of("metrics", ["estimated_cost"]),
    *columns_of("params", ["strategy", "rows", "estimator", "data_fingerprint"]),
    *columns_of("metrics", ["estimated_cost_low", "estimated_cost_high"]),
    *columns_of("tags", [run_data.BLEND]),
    *columns_of("params", ["costs", "constraints", "thresholds", "features"]),
)
_STUDY_WIDTHS = {NAME_COLUMN: 250, "params.`rows`": 62, "params.`costs`": 240, "params.`constraints`": 240}
_SUMMARY_WIDTHS = {NAME_COLUMN: 400}


@dataclass(frozen=True)
class View:
    """A page of MLflow's UI. Its `state` is saved under `key`, in the experiment whose id is `experiment`."""

    title: str
    key: str
    experiment: str
    state: dict[str, Any]

    @property
    def path(self) -> str:
        """What follows the server's address in a link to this view.

        The part before # makes each view a page of its own. Within one page, Back keeps the other view's columns.
        """
        route = f"/experiments/{self.experiment}/runs?workflowType=machine_learning&viewStateShareKey={self.key}"
        return f"/?view={self.key[:16]}#{route}"


def save_views(uri: str, name: str | None) -> list[View]:
    """Save the views in the store at `uri`, and return them.

    The first shows the trials of the study of this name, or of the latest. Then each kind of run gets a table.
    """
    with quiet_mlflow():
        client = Destination(uri).connect()
        experiment_names = {experiment.experiment_id: experiment.name for experiment in client.search_experiments()}
        runs_by_kind = {
            kind: client.search_runs(list(experiment_names), _query_for(kind), order_by=["start_time DESC"])
            for kind in _TITLE_BY_KIND
        }
        if not any(runs_by_kind.values()):
            raise ValueError("MLflow has no study yet. Run one here first.")

        views = []
        if runs_by_kind["study"] or name is not None:
            views += _study_views(client, runs_by_kind["study"], name, experiment_names)
        for kind in ("backtest", "monitor"):
            runs = runs_by_kind[kind]
            views += _in_each_experiment(kind, runs, _summary_table(kind, runs), experiment_names)
        for view in views:
            _save(client, view)
        return views


def _study_views(
    client: MlflowClient, studies: list[Run], name: str | None, experiment_names: dict[str, str]
) -> list[View]:
    """The view of one study's trials, and then the tables of studies, with that study's experiment first."""
    study = _latest_study(studies, name)
    trials = View(
        title=f"Trials of {study.info.run_name}",
        key=f"costopt-{study.info.run_id}",
        experiment=study.info.experiment_id,
        state=trials_view(client, study),
    )
    table = table_state(_query_for("study"), "estimated_cost", list(_STUDY_COLUMNS), _STUDY_WIDTHS)
    return [trials, *_in_each_experiment("study", [study, *studies], table, experiment_names)]


def _latest_study(studies: list[Run], name: str | None) -> Run:
    """The parent run that ended last, of those that go by this name or id. A resumed study counts as a late one."""
    for run in sorted(studies, key=_last_active, reverse=True):
        stored_name = run.data.tags[run_data.STUDY_NAME]
        name_without_generation = stored_name.partition("#")[0]  # A study that was begun anew is stored as "name#2".
        if name is None or name in (run.info.run_name, stored_name, name_without_generation, run.info.run_id):
            return run
    names = listed(dict.fromkeys(run.info.run_name for run in studies), 30)
    raise ValueError(f"MLflow has no study named {name!r}. The studies there are {names}.")


def _last_active(run: Run) -> int:
    return run.info.end_time if run.info.end_time else run.info.start_time


def _summary_table(kind: str, runs: list[Run]) -> dict[str, Any]:
    """The table of backtests or of monitors' runs, with the metrics that sum each one up."""
    metrics = {name for run in runs for name in run.data.metrics if name.startswith(_SUMMARY_PREFIXES)}
    return table_state(_query_for(kind), None, columns_of("metrics", sorted(metrics)), _SUMMARY_WIDTHS)


def _in_each_experiment(
    kind: str, runs: list[Run], table: dict[str, Any], experiment_names: dict[str, str]
) -> list[View]:
    """A view of the table for each experiment that has some of these runs, since a view shows only one experiment."""
    experiment_ids = list(dict.fromkeys(run.info.experiment_id for run in runs))
    views = []
    for experiment_id in experiment_ids:
        title = _TITLE_BY_KIND[kind]
        if len(experiment_ids) > 1:
            title += f" in the experiment {experiment_names[experiment_id]}"
        views.append(View(title, f"costopt-{kind}-{experiment_id}", experiment_id, table))
    return views


def _query_for(kind: str) -> str:
    return f"tags.`{run_data.KIND}` = '{kind}'"


def _save(client: MlflowClient, view: View) -> None:
    """Store a view as a tag of its experiment, in the form of one that was saved in the UI."""
    now = run_data.milliseconds(None)
    packed_state = base64.b64encode(zlib.compress(json.dumps(view.state).encode())).decode()
    saved = {"name": view.title, "createdAt": now, "updatedAt": now, "state": f"deflate;{packed_state}"}
    # Older versions of MLflow's UI do not unpack the state, and read these fields beside it.
    for name in ("searchFilter", "orderByKey", "orderByAsc", "selectedColumns"):
        saved[name] = view.state[name]
    client.set_experiment_tag(view.experiment, f"mlflow.sharedViewState.{view.key}", json.dumps(saved))
