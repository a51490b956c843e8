"""The view of one study's trials: a table with the best first, and charts of their settings and costs."""

import json
from typing import Any, NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Run

from costopt.decisions.rule import THRESHOLD_PREFIX
from costopt.tracking.old_runs import TrialColumns, trial_columns
from costopt.tracking.runs import run_data
from costopt.tracking.runs.texts import key
from costopt.tracking.ui.tables import columns_of, table_state

_MOST_RUNS = 100  # The columns are chosen from so many of the cheapest runs, and a chart shows so many.
# These settings are shown first, in this order.
_MAIN_SETTINGS = ("strategy", "eta", "max_depth", "gamma", "lambda", "scale_pos_weight", "class_weight_power")
# More than a dozen axes would not be legible in one chart.
_MOST_SETTINGS = 7
_MOST_THRESHOLDS = 5
_WIDTHS = {"metrics.`cost`": 76, "metrics.`weight`": 76, "params.`eta`": 72}
_FOLDS_CHART = {
    "type": "LINE",
    "metricKey": "fold_cost",
    "xAxisKey": "step",
    "scaleType": "linear",
    "lineSmoothness": 0,
}


class _Children:
    """A study's child runs, and the names of the params and metrics that any of them has."""

    def __init__(self, runs: list[Run]) -> None:
        self.trials = [run for run in runs if run_data.TRIAL in run.data.tags]
        self.complete_trials = [run for run in self.trials if run.data.tags.get(run_data.STATE) == "complete"]
        self.param_names = {name for run in runs for name in run.data.params}
        self.metric_names = {name for run in runs for name in run.data.metrics}

    def varies(self, param: str) -> bool:
        return len({run.data.params.get(param) for run in self.trials}) > 1

    def is_in_every_complete_trial(self, param: str) -> bool:
        return all(param in run.data.params for run in self.complete_trials)

    def param_columns(self, names: list[str]) -> list[str]:
        """A column for each of these params that some run has."""
        return columns_of("params", [name for name in names if name in self.param_names])

    def metric_columns(self, names: list[str]) -> list[str]:
        """A column for each of these metrics that some run has."""
        return columns_of("metrics", [name for name in names if name in self.metric_names])


class _Section(NamedTuple):
    """A group of charts under one heading."""

    name: str
    n_columns: int
    charts: list[dict[str, Any]]


def trials_view(client: MlflowClient, study: Run) -> dict[str, Any]:
    """The saved state of the view, for the study whose parent run is given."""
    query = f"tags.`{run_data.PARENT}` = '{study.info.run_id}'"
    cheapest_first = [f"metrics.{run_data.CV_COST} ASC"]
    runs = client.search_runs([study.info.experiment_id], query, order_by=cheapest_first, max_results=_MOST_RUNS)
    children = _Children(runs)

    thresholds = _thresholds_to_show(study, children)
    settings = _settings_to_show(children)
    stored_as = trial_columns(children.metric_names, thresholds)

    columns = _columns(children, stored_as, settings, thresholds)
    sections = _chart_sections(children, stored_as.cost, settings[:_MOST_SETTINGS], thresholds)
    return table_state(query, stored_as.order, columns, _WIDTHS) | _charts_state(sections)


def _thresholds_to_show(study: Run, children: _Children) -> list[str]:
    """The names of the threshold params to show: those that were searched, or else any.

    The classes' thresholds add up to 1, so one fewer than all of them is enough.
    """
    thresholds = sorted(name for name in children.param_names if name.startswith(THRESHOLD_PREFIX))
    searched_names = set()
    # The params have every class's threshold, but the tag of exact settings has only the searched ones.
    for run in (study, *children.complete_trials):
        exact_params = json.loads(run.data.tags.get(run_data.EXACT_PARAMS, "{}"))
        searched_names |= {key(name) for name in exact_params}
    searched = [name for name in thresholds if name in searched_names]
    preferred = searched if searched else thresholds
    n_shown = min(len(thresholds) - 1, _MOST_THRESHOLDS)
    return preferred[:n_shown]


def _settings_to_show(children: _Children) -> list[str]:
    """The settings that differ among the trials: the main ones, then "features", and then the rest by the alphabet."""
    varying = {name for name in children.param_names if children.varies(name)}
    main_settings = [name for name in _MAIN_SETTINGS if name in varying]
    # The thresholds and the origin have columns of their own. The sampler draws thresholds as "share_" params.
    left_out = {*_MAIN_SETTINGS, "n_bags", "origin"}
    other_settings = [name for name in varying - left_out if not name.startswith((THRESHOLD_PREFIX, "share_"))]
    other_settings.sort(key=lambda name: (name != "features", name))
    return main_settings + other_settings


def _columns(children: _Children, stored_as: TrialColumns, settings: list[str], thresholds: list[str]) -> list[str]:
    """The table's columns, from left to right."""
    model_thresholds = [run_data.MODEL_PREFIX + name for name in thresholds]
    return [
        *children.metric_columns([stored_as.cost]),
        *children.param_columns([name for name in settings if name == "strategy"]),
        *columns_of(stored_as.thresholds_among, thresholds),
        *children.param_columns([name for name in settings if name != "strategy"]),
        *children.metric_columns(["weight", *model_thresholds]),
        *children.param_columns(["origin"]),
    ]


def _chart_sections(children: _Children, cost: str, settings: list[str], thresholds: list[str]) -> list[_Section]:
    bars = {"type": "BAR", "metricKey": cost}
    # This chart drops a trial that lacks one of its axes, as a MetaCost trial may lack thresholds.
    axes = [name for name in (*settings, *thresholds) if children.is_in_every_complete_trial(name)]
    parallel = {"type": "PARALLEL", "selectedParams": axes, "selectedMetrics": [run_data.CV_COST], "showAllRuns": False}
    scatters = [_scatter(name, cost) for name in (*thresholds, *settings)]
    return [
        _Section("Every trial", 1, [bars]),
        _Section("Complete trials", 1, [parallel]),
        _Section("Each setting, and each fold", 2, [*scatters, _FOLDS_CHART]),
    ]


def _scatter(param: str, cost: str) -> dict[str, Any]:
    return {"type": "SCATTER", "xaxis": {"key": param, "type": "PARAM"}, "yaxis": {"key": cost, "type": "METRIC"}}


def _charts_state(sections: list[_Section]) -> dict[str, Any]:
    """The sections as the UI saves them: a list of headings, and a list of charts that each name their heading."""
    headings = []
    charts = []
    for section_number, section in enumerate(sections):
        section_id = f"costopt-{section_number}"
        headings.append(
            {
                "uuid": section_id,
                "name": section.name,
                "columns": section.n_columns,
                "display": True,
                "isReordered": True,
            }
        )
        for chart_number, chart in enumerate(section.charts):
            chart_id = f"{section_id}-{chart_number}"
            charts.append({"uuid": chart_id, "metricSectionId": section_id, "runsCountToCompare": _MOST_RUNS, **chart})
    return {
        "runsHiddenMode": "SHOW_ALL",
        "isAccordionReordered": True,
        "compareRunSections": headings,
        "compareRunCharts": charts,
    }
