"""MLflow's UI: its server, and views that open on a study. Left alone, it opens on an empty page about traces."""

import base64
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from mlflow import MlflowClient
from mlflow.entities import Run

from costopt._base.labels import listed
from costopt.tracking.destination import Destination, local_uri, quiet_mlflow
from costopt.tracking.runs import run_data
from costopt.tracking.runs.describing import key
from costopt.validation.settings import THRESHOLD_PREFIX

_NAMED_PARAMS = ("strategy", "eta", "max_depth", "gamma", "lambda", "scale_pos_weight", "class_weight_power")
_MOST_SETTINGS, _MOST_THRESHOLDS = 7, 5  # More than a dozen axes would not be legible in one chart.
_TITLES = {"study": "Compare studies", "backtest": "Backtests", "monitor": "Monitoring"}
_SUMMARIES = ("mean_", "alerts", "expected_cost")  # How the metrics of a whole backtest or monitor's run begin.
_NAME = "attributes.`Run Name`"
_STUDY_COLUMNS = (
    "metrics.`estimated_cost`",
    *(f"params.`{name}`" for name in ("strategy", "rows", "estimator", "data_fingerprint")),
    *(f"metrics.`{name}`" for name in ("estimated_cost_low", "estimated_cost_high")),
    f"tags.`{run_data.BLEND}`",
    *(f"params.`{name}`" for name in ("costs", "constraints", "thresholds", "features")),
)
# The name and "Created" cannot be hidden. Narrowed, they leave a small screen room for the settings.
_PINNED = {_NAME: 215, "runDateAndNestInfo": 36}
_WIDE = _PINNED | {_NAME: 250, "params.`rows`": 62, "params.`costs`": 240, "params.`constraints`": 240}
_NARROW = _PINNED | {"metrics.`cost`": 76, "metrics.`weight`": 76, "params.`eta`": 72}
_FOLDS_CHART = {
    "type": "LINE",
    "metricKey": "fold_cost",
    "xAxisKey": "step",
    "scaleType": "linear",
    "lineSmoothness": 0,
}
_LOOPBACK, _USUAL_PORT = "127.0.0.1", 5000  # MLflow's own default.
_START_SECONDS = 180  # It takes about ten. This only ends the wait for one that hangs, even on a very busy machine.


@dataclass(frozen=True)
class View:
    title: str
    key: str
    experiment: str
    state: dict[str, Any]

    @property
    def path(self) -> str:
        """The part before # makes each view a page of its own. Within one page, Back keeps the other view's columns."""
        route = f"/experiments/{self.experiment}/runs?workflowType=machine_learning&viewStateShareKey={self.key}"
        return f"/?view={self.key[:16]}#{route}"


def save_views(uri: str, name: str | None) -> list[View]:
    """The trials of the study of this name, or of the latest, and a table for each kind of run that there is."""
    with quiet_mlflow():
        client = Destination(uri).connect()
        experiments = {experiment.experiment_id: experiment.name for experiment in client.search_experiments()}
        views = []
        runs = {
            kind: client.search_runs(list(experiments), _of_kind(kind), order_by=["start_time DESC"])
            for kind in _TITLES
        }
        if not any(runs.values()):
            raise ValueError("MLflow has no study yet. Run one here first.")
        if runs["study"] or name is not None:
            about = (study := _latest_study(runs["study"], name)).info
            studies = _table(_of_kind("study"), "estimated_cost", list(_STUDY_COLUMNS), _WIDE)
            trials = _trials_view(client, study)
            views.append(View(f"Trials of {about.run_name}", f"costopt-{about.run_id}", about.experiment_id, trials))
            views += _in_each_experiment("study", [study, *runs["study"]], studies, experiments)
        for kind in filter(runs.get, ("backtest", "monitor")):
            metrics = sorted({name for run in runs[kind] for name in run.data.metrics if name.startswith(_SUMMARIES)})
            table = _table(_of_kind(kind), None, _keys("metrics", metrics, metrics), _PINNED | {_NAME: 400})
            views += _in_each_experiment(kind, runs[kind], table, experiments)
        for view in views:
            _save(client, view)
        return views


def _in_each_experiment(kind: str, runs: list[Run], table: dict[str, Any], names: dict[str, str]) -> list[View]:
    """One of MLflow's views shows one experiment, so each experiment that has such runs gets its own."""
    experiments = list(dict.fromkeys(run.info.experiment_id for run in runs))
    views = []
    for experiment in experiments:
        title = _TITLES[kind]
        if len(experiments) > 1:
            title += f" in the experiment {names[experiment]}"
        views.append(View(title, f"costopt-{kind}-{experiment}", experiment, table))
    return views


def _of_kind(kind: str) -> str:
    return f"tags.`{run_data.KIND}` = '{kind}'"


def _latest_study(found: list[Run], name: str | None) -> Run:
    for run in sorted(found, key=lambda run: -(run.info.end_time or run.info.start_time)):  # A resumed one ended last.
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
    complete = [run for run in trials if run.data.tags.get(run_data.STATE) == "complete"]
    thresholds = sorted(name for name in names if name.startswith(THRESHOLD_PREFIX))
    # The thresholds add up to 1, so the g − 1 that are searched are enough.
    exact = [json.loads(run.data.tags.get(run_data.EXACT_PARAMS, "{}")) for run in (study, *complete)]
    named = {key(name) for params in exact for name in params}
    shown = ([name for name in thresholds if name in named] or thresholds)[: len(thresholds) - 1][:_MOST_THRESHOLDS]
    varying = {name for name in varying if not name.startswith("share_")}
    others = sorted(
        varying - {*thresholds, *_NAMED_PARAMS, "n_bags", "origin"}, key=lambda name: (name != "features", name)
    )
    settings = [*(name for name in _NAMED_PARAMS if name in varying), *others]
    # A study of an earlier release has only its complete trials' costs, and its thresholds only as params.
    cost, order = (run_data.COST, run_data.ORDER) if run_data.COST in metrics else ("cv_cost", "cv_cost")
    n_first, kind = int("strategy" in varying), "metrics" if {*shown} <= metrics else "params"
    columns = [
        *_keys("metrics", [cost], metrics),
        *_keys("params", settings[:n_first], names),
        *_keys(kind, shown, names),
        *_keys("params", settings[n_first:], names),
        *_keys("metrics", ["weight", *(run_data.MODEL_PREFIX + name for name in shown)], metrics),
        *_keys("params", ["origin"], names),
    ]
    # The chart drops a trial that lacks one of its axes, as a MetaCost trial may lack thresholds.
    axes = [name for name in (*settings[:_MOST_SETTINGS], *shown) if all(name in run.data.params for run in complete)]
    sections = {
        "Every trial": (1, [{"type": "BAR", "metricKey": cost}]),
        "Complete trials": (1, [_parallel(axes, "cv_cost")]),
        "Each setting, and each fold": (
            2,
            [*(_scatter(name, cost) for name in (*shown, *settings[:_MOST_SETTINGS])), _FOLDS_CHART],
        ),
    }
    return _table(children, order, columns, _NARROW) | {
        "runsHiddenMode": "SHOW_ALL",
        "isAccordionReordered": True,
        "compareRunSections": [
            {"uuid": f"costopt-{at}", "name": name, "columns": n_columns, "display": True, "isReordered": True}
            for at, (name, (n_columns, _)) in enumerate(sections.items())
        ],
        "compareRunCharts": [
            {"uuid": f"costopt-{at}-{number}", "metricSectionId": f"costopt-{at}", "runsCountToCompare": 100, **chart}
            for at, (_, charts) in enumerate(sections.values())
            for number, chart in enumerate(charts)
        ],
    }


def _keys(kind: str, wanted: Iterable[str], known: Container[str]) -> list[str]:
    return [f"{kind}.`{name}`" for name in wanted if name in known]


def _parallel(params: list[str], cost: str) -> dict[str, Any]:
    return {"type": "PARALLEL", "selectedParams": params, "selectedMetrics": [cost], "showAllRuns": False}


def _scatter(param: str, cost: str) -> dict[str, Any]:
    return {"type": "SCATTER", "xaxis": {"key": param, "type": "PARAM"}, "yaxis": {"key": cost, "type": "METRIC"}}


def _table(query: str, sorted_by: str | None, columns: list[str], widths: dict[str, int]) -> dict[str, Any]:
    """Each column is as wide as its whole header: in pixels, its margins and each letter of its name."""
    in_order = [*(column for column in _PINNED if column in widths), *columns]
    widths = {column: max(28 + 8 * len(column.split("`")[1]), 88) for column in columns} | widths
    order = {
        "orderByKey": f"metrics.`{sorted_by}`" if sorted_by else "attributes.start_time",
        "orderByAsc": bool(sorted_by),
    }
    return {
        "searchFilter": query,
        **order,
        "selectedColumns": columns,
        "columnOrder": in_order,
        "columnWidths": widths,
    }


def _save(client: MlflowClient, view: View) -> None:
    """In the form of a view that was saved in the UI. Older UIs read the plain fields beside `state`."""
    now, packed = int(time.time() * 1000), base64.b64encode(zlib.compress(json.dumps(view.state).encode())).decode()
    saved = {"name": view.title, "createdAt": now, "updatedAt": now, "state": f"deflate;{packed}"}
    plain = {name: view.state[name] for name in ("searchFilter", "orderByKey", "orderByAsc", "selectedColumns")}
    client.set_experiment_tag(view.experiment, f"mlflow.sharedViewState.{view.key}", json.dumps(saved | plain))


@contextmanager
def serve_ui(uri: str, port: int | None) -> Iterator[tuple[str, "subprocess.Popen[bytes]"]]:
    """Start the server on loopback, give its address once it listens, and end it afterwards."""
    port = _free_port(port)
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true", **os.environ}
    command = [sys.executable, "-m", "mlflow", "server", "--host", _LOOPBACK, "--port", str(port), "--workers", "1"]
    with tempfile.TemporaryFile() as log:
        # In the environment, a database's password does not show in the list of processes.
        server = subprocess.Popen(command, env=environment | {"MLFLOW_BACKEND_STORE_URI": uri}, stdout=log, stderr=log)
        try:
            _wait_until_listening(server, port, log)
            yield f"http://{_LOOPBACK}:{port}", server
        finally:
            server.terminate()
            server.wait()


def _free_port(wanted: int | None) -> int:
    for port in [_USUAL_PORT, 0] if wanted is None else [wanted]:
        with suppress(OSError), socket.create_server((_LOOPBACK, port)) as probe:
            return int(probe.getsockname()[1])
    raise OSError(f"Port {wanted} is in use, or not yours to use. Choose another with --port.")


def _wait_until_listening(server: "subprocess.Popen[bytes]", port: int, log: IO[bytes]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((_LOOPBACK, port)) == 0:
                return
        time.sleep(0.2)
    log.seek(0)
    last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    raise OSError(f"MLflow's server did not start: {last_line}")


def default_uri(root: Path) -> str:
    uri = Destination.resolve(None, None, None, None).uri
    if uri == local_uri(root) and not (root / "mlflow.db").exists():
        raise FileNotFoundError(
            f"There is no {root / 'mlflow.db'}. Run a study first, or start this in the folder where one ran."
        )
    return uri
