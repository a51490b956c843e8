"""Views of MLflow's UI that open on something worth seeing. Left alone, it opens on an empty page about traces."""

import base64
import json
import time
import zlib
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run

from costopt.decisions.labels import listed
from costopt.search.space import THRESHOLD_PREFIX
from costopt.tracking import run_data
from costopt.tracking.destination import Destination
from costopt.tracking.quiet import quiet_mlflow

_NAMED_PARAMS = ("eta", "max_depth", "gamma", "lambda", "scale_pos_weight", "class_weight_power")
_MOST_THRESHOLDS = 6
_STUDY_COLUMNS = (
    "attributes.`Dataset`",
    *(f"metrics.`{name}`" for name in ("estimated_cost", "estimated_cost_low", "estimated_cost_high", "best_cost")),
    *(f"params.`{name}`" for name in ("costs", "constraints", "strategy", "thresholds", "features", "rows")),
)


def view_links(uri: str, name: str | None) -> dict[str, str]:
    """Paths in the UI, by what they show."""
    with quiet_mlflow():
        client = Destination(uri).connect()
        study = _latest_study(client, name)
        title, everyone = f"Trials of {study.info.run_name}", f"tags.`{run_data.KIND}` = 'study'"
        return {
            title: _save(client, study, study.info.run_id, title, _trials_view(client, study)),
            "Compare studies": _save(
                client, study, "studies", "Compare studies", _table(everyone, "estimated_cost", list(_STUDY_COLUMNS))
            ),
        }


def _latest_study(client: MlflowClient, name: str | None) -> Run:
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    found = client.search_runs(experiments, f"tags.`{run_data.KIND}` = 'study'", order_by=["start_time DESC"])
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
        *({"type": "SCATTER", "xaxis": {"key": name, "type": "PARAM"}, "yaxis": cost} for name in leading),
    ]
    return _table(children, "rank" if "rank" in metrics else "cv_cost", columns) | {
        "runsHiddenMode": "SHOW_ALL",
        "isAccordionReordered": True,
        "compareRunSections": [
            {"uuid": "costopt", "name": "Settings against cost", "display": True, "isReordered": True}
        ],
        "compareRunCharts": [
            {"uuid": f"costopt-{number}", "metricSectionId": "costopt", "runsCountToCompare": 100, **chart}
            for number, chart in enumerate(charts)
        ],
    }


def _table(query: str, sorted_by: str, columns: list[str]) -> dict[str, Any]:
    order = {"orderByKey": f"metrics.`{sorted_by}`", "orderByAsc": True}
    return {"searchFilter": query, **order, "selectedColumns": columns, "columnOrder": columns}


def _save(client: MlflowClient, run: Run, key: str, title: str, state: dict[str, Any]) -> str:
    """Only a saved view keeps its columns through a reload. Older UIs read the plain fields beside `state`."""
    now, packed = int(time.time() * 1000), base64.b64encode(zlib.compress(json.dumps(state).encode())).decode()
    saved = {"name": title, "createdAt": now, "updatedAt": now, "state": f"deflate;{packed}"}
    plain = {name: state[name] for name in ("searchFilter", "orderByKey", "orderByAsc", "selectedColumns")}
    client.set_experiment_tag(
        run.info.experiment_id, f"mlflow.sharedViewState.costopt-{key}", json.dumps(saved | plain)
    )
    return f"/#/experiments/{run.info.experiment_id}/runs?workflowType=machine_learning&viewStateShareKey=costopt-{key}"
