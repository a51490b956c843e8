"""Views of MLflow's UI that open on something worth seeing. Left alone, it opens on an empty page about traces."""

import base64
import json
import time
import zlib
from dataclasses import dataclass
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run

from costopt._base.labels import listed
from costopt.search.trials.space import THRESHOLD_PREFIX
from costopt.tracking.client.destination import Destination
from costopt.tracking.client.quiet import quiet_mlflow
from costopt.tracking.runs import run_data

_NAMED_PARAMS = ("eta", "max_depth", "gamma", "lambda", "scale_pos_weight", "class_weight_power")
_MOST_THRESHOLDS = 6  # With the named parameters, a dozen axes: more would not be legible in one chart.
_IS_STUDY = f"tags.`{run_data.KIND}` = 'study'"
_STUDY_COLUMNS = (
    "attributes.`Dataset`",
    *(f"metrics.`{name}`" for name in ("estimated_cost", "estimated_cost_low", "estimated_cost_high", "best_cost")),
    *(f"params.`{name}`" for name in ("costs", "constraints", "strategy", "thresholds", "features", "rows")),
)


@dataclass(frozen=True)
class View:
    title: str
    key: str
    experiment: str
    state: dict[str, Any]

    @property
    def path(self) -> str:
        return f"/#/experiments/{self.experiment}/runs?workflowType=machine_learning&viewStateShareKey={self.key}"


def save_views(uri: str, name: str | None) -> list[View]:
    """The trials of the study of this name, or of the latest, and the table of studies."""
    with quiet_mlflow():
        client = Destination(uri).connect()
        study = _latest_study(client, name)
        about, trials = study.info, _trials_view(client, study)
        studies = _table(_IS_STUDY, "estimated_cost", list(_STUDY_COLUMNS)) | _widths(["costs", "constraints"], 240)
        views = [
            View(f"Trials of {about.run_name}", f"costopt-{about.run_id}", about.experiment_id, trials),
            View("Compare studies", "costopt-studies", about.experiment_id, studies),
        ]
        for view in views:
            _save(client, view)
        return views


def _latest_study(client: MlflowClient, name: str | None) -> Run:
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    found = client.search_runs(experiments, _IS_STUDY, order_by=["start_time DESC"])
    if not found:
        raise ValueError("MLflow has no study yet. Run one here first.")
    for run in found:
        stored = run.data.tags[run_data.STUDY_NAME]
        if name in (None, run.info.run_name, stored, stored.partition("#")[0], run.info.run_id):
            return run
    known = listed(dict.fromkeys(run.info.run_name for run in found), 30)
    raise ValueError(f"MLflow has no study named {name!r}. The studies there are {known}.")


def _trials_view(client: MlflowClient, study: Run) -> dict[str, Any]:
    children = f"tags.`{run_data.PARENT}` = '{study.info.run_id}'"
    runs = client.search_runs([study.info.experiment_id], children, order_by=["metrics.cv_cost ASC"], max_results=100)
    trials = [run for run in runs if run_data.TRIAL in run.data.tags]
    names, metrics = ({name for run in runs for name in getattr(run.data, kind)} for kind in ("params", "metrics"))
    varying = {name for name in names if len({run.data.params.get(name) for run in trials}) > 1}
    thresholds = sorted(name for name in names if name.startswith(THRESHOLD_PREFIX))
    leading = [*(name for name in _NAMED_PARAMS if name in names), *thresholds[:_MOST_THRESHOLDS]]
    columns = [
        *(f"metrics.`{name}`" for name in ("rank", "cv_cost", "partial_cost", "folds", "weight") if name in metrics),
        f"tags.`{run_data.STATE}`",
        *(f"params.`{name}`" for name in dict.fromkeys([*thresholds, *leading, *sorted(varying)])),
    ]
    cost = {"key": "cv_cost", "type": "METRIC"}
    charts: list[dict[str, Any]] = [
        {"type": "PARALLEL", "selectedParams": leading, "selectedMetrics": ["cv_cost"], "showAllRuns": False},
        {"type": "LINE", "metricKey": "fold_cost", "xAxisKey": "step", "scaleType": "linear", "lineSmoothness": 0},
        *(
            {"type": "SCATTER", "xaxis": {"key": name, "type": "PARAM"}, "yaxis": cost, "runsCountToCompare": 100}
            for name in leading
        ),
    ]
    return _table(children, "rank" if "rank" in metrics else "cv_cost", columns) | {
        "runsHiddenMode": "SHOW_ALL",
        "isAccordionReordered": True,
        **_widths(leading),
        "compareRunSections": [
            {"uuid": uuid, "name": name, "columns": columns, "display": True, "isReordered": True}
            for uuid, name, columns in (("all", "All settings against cost", 1), ("each", "Folds, and each setting", 3))
        ],
        "compareRunCharts": [
            {"uuid": f"costopt-{number}", "metricSectionId": "each" if number else "all", **chart}
            for number, chart in enumerate(charts)
        ],
    }


def _table(query: str, sorted_by: str, columns: list[str]) -> dict[str, Any]:
    order = {"orderByKey": f"metrics.`{sorted_by}`", "orderByAsc": True}
    return {"searchFilter": query, **order, "selectedColumns": columns, "columnOrder": columns}


def _widths(params: list[str], least: int = 0) -> dict[str, Any]:
    """In pixels: room for the header's icons, and for each letter of its name."""
    return {"columnWidths": {f"params.`{name}`": max(least, 50 + 8 * len(name)) for name in params}}


def _save(client: MlflowClient, view: View) -> None:
    """In the form of a view that was saved in the UI. Older UIs read the plain fields beside `state`."""
    now, packed = int(time.time() * 1000), base64.b64encode(zlib.compress(json.dumps(view.state).encode())).decode()
    saved = {"name": view.title, "createdAt": now, "updatedAt": now, "state": f"deflate;{packed}"}
    plain = {name: view.state[name] for name in ("searchFilter", "orderByKey", "orderByAsc", "selectedColumns")}
    client.set_experiment_tag(view.experiment, f"mlflow.sharedViewState.{view.key}", json.dumps(saved | plain))
