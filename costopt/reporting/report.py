"""The report: one HTML page that needs no other file, with the conclusion first.

This module works out the findings and draws the plots. `report_page.py` puts them on the page.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from costopt._base.arrays import Ints
from costopt._base.labels import listed
from costopt._base.tables import column_names
from costopt.data.periods import covering_starts
from costopt.decisions.periods import Periods
from costopt.model.members.ensemble import NoImportances
from costopt.model.parts import ModelParts
from costopt.reporting.break_even import Findings, main_table
from costopt.reporting.decided_rows import DecidedRows, result_in, scored
from costopt.reporting.evaluation import Evaluation
from costopt.reporting.monitoring.dating import time_column, time_of
from costopt.reporting.pages import write_page
from costopt.reporting.plots import cost_plots, decision_plots, search_plots
from costopt.reporting.plots.curves import class_colours
from costopt.reporting.plots.drawing import GREY, render
from costopt.reporting.report_page import compared_action, report_html, segments_to_show
from costopt.reporting.sensitivity import WhatIf
from costopt.reporting.trade_off import levels_of
from costopt.search.result import StudyResult

_MOST_TRADE_OFFS = 6  # Each solves the limits again at several values, and adds a plot.
_MOST_CLASSES_IN_TITLE = 4  # More would not fit on the title's line.


def write_report(
    source: Any,
    path: str | os.PathLike[str],
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    incumbent: Any,
    by: Any,
    name: str | None = None,
) -> None:
    """Write the report of a model or a search, from the arguments of `report`. `name` goes in the title."""
    decided = scored(source, X, y, sample_weight, groups, incumbent=incumbent, by=by)
    if X is not None:
        decided = _with_periods(decided, X)
    result = result_in(source) if hasattr(source, "__study_result__") else None
    todays_decisions = decided.decisions_of(X, incumbent)
    evaluation = Evaluation(decided.named, decided.segments_by(X, by))
    if not name:
        name = _default_name(decided.model)
    page, _ = report_of(result, evaluation, name, todays_decisions)
    write_page(page, path)


def report_of(
    result: StudyResult | None, evaluation: Evaluation, name: str, todays_decisions: Ints | None = None
) -> tuple[str, dict[str, bytes]]:
    """The page, and its plots as SVG by name. `result` is None for a model that has no study."""
    findings = _findings(evaluation, todays_decisions)
    trade_offs = _trade_offs(result, evaluation)
    pictures = draw_all(result, evaluation, findings, trade_offs)
    page = report_html(result, evaluation, findings, trade_offs, pictures, name, todays_decisions)
    return page, pictures


def _with_periods(decided: DecidedRows, X: Any) -> DecidedRows:
    """The same rows divided into periods, if the model was tuned in time and every row of X has its time."""
    try:
        return replace(decided, periods=_periods_in(decided, X))
    except ValueError:  # Some row has no time that can be read.
        return decided


def _periods_in(decided: DecidedRows, X: Any) -> Periods | None:
    """The periods that `monitor` would divide these rows into, or None if X has no column of times."""
    table = decided.model.schema.inputs.align(X)
    name = time_of(decided.model, column_names(table), time=None)
    if name is None or table.shape[0] == 0:
        return None
    column = time_column(decided.model, table, name)
    all_times = column.times(table)
    starts = covering_starts(column, all_times.min(), all_times.max(), len(all_times), None)
    times = all_times[decided.positions]
    row_periods = np.searchsorted(starts, times, "right")
    return Periods.of(decided.sample, decided.decisions, row_periods, times, column.shown)


def _default_name(model: ModelParts) -> str:
    if model.target:
        return f"deciding on {model.target}"
    return f"deciding on {listed(model.costs.classes, _MOST_CLASSES_IN_TITLE)}"


def _findings(evaluation: Evaluation, todays_decisions: Ints | None) -> Findings | str:
    """What follows if the stated costs are wrong, or else the reason why that cannot be worked out.

    A formula can fail at the end of a range, though not at the likely value.
    """
    decided = evaluation.rows
    if decided.out_of_fold and decided.periods is not None:
        # The headline is for the next period, and the last one is most like it.
        decided = decided.subset(decided.periods.members[-1])
    what_if = WhatIf(decided, todays_decisions)
    try:
        return Findings(what_if, main_table(what_if))
    except ValueError as error:
        first_line, _, _ = str(error).partition("\n")
        return first_line


def _trade_offs(result: StudyResult | None, evaluation: Evaluation) -> dict[int, pd.DataFrame]:
    """A table of what other values of each limit would cost, by the limit's position. It is empty without a study.

    The differences in cost are found on the study's rows, and added to the cost that the report leads with. New rows
    are not used, since a limit that is solved on the rows that then judge it looks far too cheap.
    """
    if result is None:
        return {}
    study_rows = replace(scored(result), model=evaluation.rows.model)  # That model has the labels that readers see.
    model_cost = result.estimate.value if evaluation.rows.out_of_fold else evaluation.cost
    n_limits = min(len(evaluation.limits), _MOST_TRADE_OFFS)
    return {index: levels_of(study_rows, index, model_cost=model_cost) for index in range(n_limits)}


def draw_all(
    result: StudyResult | None, evaluation: Evaluation, findings: Findings | str, trade_offs: Mapping[int, pd.DataFrame]
) -> dict[str, bytes]:
    """The report's plots as SVG, by name."""
    decided = evaluation.rows
    figures = {
        "confusion": decision_plots.confusion(decided),
        "cost_curve": decision_plots.cost_curve(decided),
        "recall_precision": decision_plots.recall_precision(decided),
        "calibration": decision_plots.calibration(decided),
    }
    with suppress(NoImportances):
        figures["feature_importance"] = decision_plots.feature_importance(decided.model)
    if isinstance(findings, Findings):
        figures["cost_sensitivity"] = cost_plots.cost_sensitivity(findings.table)
    risky_colour = class_colours(decided).get(decided.model.class_position(), GREY)
    figures["bands"] = decision_plots.bands(evaluation.bands(), risky_colour)
    if evaluation.segments is not None:
        measure = f"rate_{compared_action(evaluation)}"
        figures["segments"] = decision_plots.segments(segments_to_show(evaluation.segments), measure)
    if decided.periods is not None and len(decided.periods.table) > 1:
        figures["periods"] = _periods_figure(result, evaluation, decided.periods)
    for index, table in trade_offs.items():
        figures[f"trade_off_{index}"] = cost_plots.trade_off(table)
    if result is not None:
        figures |= _search_figures(result)
    return {name: render(canvas, "svg") for name, canvas in figures.items()}


def _periods_figure(result: StudyResult | None, evaluation: Evaluation, periods: Periods) -> Figure:
    """Each period's cost with the model and without one. A study's own rows also get its forecast."""
    decided = evaluation.rows
    table = periods.table
    action_shares, _ = evaluation.without_model
    savings = periods.savings(decided.sample, decided.decisions, action_shares)
    costs_without_model = table.cost + [saving.value for saving in savings]
    forecast = None
    if result is not None and decided.out_of_fold:
        forecast = result.estimate
    costs = table[["cost", "low", "high"]]
    return search_plots.periods(table["first"], costs, {"no model": costs_without_model}, forecast)


def _search_figures(result: StudyResult) -> dict[str, Figure]:
    """The plots of a study's trials, leaving out any that would have nothing to show."""
    figures = {"history": search_plots.history(result)}
    importances = search_plots.parameter_importance(result)
    if importances.axes[0].patches:  # It has no bars if there were too few trials to tell.
        figures["parameter_importance"] = importances
    if result.relabelled is not None:
        figures["relabelling"] = search_plots.relabelling(result)
    return figures
