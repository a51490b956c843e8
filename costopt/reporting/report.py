"""The report: one HTML page that needs no other file, with the conclusion first."""

import base64
import os
import re
from contextlib import suppress
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from costopt._base.arrays import Ints
from costopt._base.files import atomic_write
from costopt.decisions.constraints.kinds import constraint_in_words
from costopt.decisions.costs.cells import as_cell
from costopt.decisions.intervals import Estimate, amount, percent
from costopt.model.members.ensemble import NoImportances
from costopt.reporting.break_even import Findings, main_table
from costopt.reporting.evaluation import Evaluation
from costopt.reporting.plots import cost_plots, decision_plots, search_plots
from costopt.reporting.plots.curves import class_colours
from costopt.reporting.plots.drawing import GREY, is_right_to_left, render
from costopt.reporting.savings import Saving, mix_in_words
from costopt.reporting.scored import result_in, scored
from costopt.reporting.segments import FEWEST_ROWS, segment_name
from costopt.reporting.sensitivity import WhatIf
from costopt.reporting.summary import estimated_saving, has_plain_threshold
from costopt.search.result import StudyResult

_MOST_SOURCES_LISTED, _MOST_SEGMENTS_SHOWN = 8, 20  # Each table then fits on a printed page with its plot.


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
    if X is None and (incumbent is not None or by is not None):
        raise ValueError("incumbent and by describe the rows in X and y, and none were given.")
    rows = scored(source, X, y, sample_weight, groups, incumbent=incumbent, by=by)
    result = result_in(source) if hasattr(source, "__study_result__") else None
    today = rows.decisions_of(X, incumbent)
    against = None if today is None else Saving.of(rows.sample, rows.decisions, today)
    evaluation = Evaluation(rows.named, rows.segments_by(X, by))
    findings = findings_for(evaluation, today)
    figures = draw_all(result, evaluation, findings)
    page = report_html(result, evaluation, findings, figures, name or rows.model.target or "a model", against)
    with atomic_write(path) as stream:
        stream.write(page.encode())


def findings_for(evaluation: Evaluation, incumbent: Ints | None = None) -> Findings | str:
    """Or the reason that there are none: a formula can fail at the end of a range, though not at the likely value."""
    what_if = WhatIf(evaluation.rows, incumbent, within_limits=True)
    try:
        return Findings(what_if, main_table(what_if))
    except ValueError as error:
        return str(error).partition("\n")[0]


def draw_all(result: StudyResult | None, evaluation: Evaluation, findings: Findings | str) -> dict[str, bytes]:
    """The report's plots as SVG, by name."""
    of_decisions = ("confusion", "cost_curve", "recall_precision", "calibration")
    figures = {name: getattr(decision_plots, name)(evaluation.rows) for name in of_decisions}
    with suppress(NoImportances):
        figures["feature_importance"] = decision_plots.feature_importance(evaluation.rows.model)
    if isinstance(findings, Findings):
        figures["cost_sensitivity"] = cost_plots.cost_sensitivity(findings.table)
    colour = class_colours(evaluation.rows).get(evaluation.rows.model.class_position(), GREY)
    figures["bands"] = decision_plots.bands(evaluation.bands(), colour)
    if evaluation.segments is not None:
        figures["segments"] = decision_plots.segments(_largest(evaluation.segments), f"rate_{_watched(evaluation)[1]}")
    if result is not None:
        of_search = ["history", "parameter_importance"] + ([] if result.relabelled is None else ["relabelling"])
        figures |= {name: getattr(search_plots, name)(result) for name in of_search}
        figures |= {} if result.periods is None else {"periods": search_plots.periods(result.periods.table)}
        if not figures["parameter_importance"].axes[0].patches:  # Too few trials to tell.
            del figures["parameter_importance"]
    return {name: render(canvas, "svg") for name, canvas in figures.items()}


def _largest(segments: pd.DataFrame) -> pd.DataFrame:
    """Any that clearly miss a limit, and then the largest."""
    keeps_limits = segments.get("missed_limits", pd.Series("", segments.index)) == ""
    return segments.iloc[np.sort(np.lexsort((-segments.rows, keeps_limits))[:_MOST_SEGMENTS_SHOWN])]


def _watched(evaluation: Evaluation) -> tuple[Any, Any, Any]:
    """The class whose mistakes cost most, the action that segments are compared on, and that class's own action."""
    model, gap = evaluation.rows.model, evaluation.largest_gap
    position = model.class_position()
    own = model.costs.actions[evaluation.rows.right_actions[position]]
    return model.costs.classes[position], own if gap is None else gap.name.removeprefix("rate_"), own


def report_html(
    result: StudyResult | None,
    evaluation: Evaluation,
    findings: Findings | str,
    figures: dict[str, bytes],
    name: str,
    against_incumbent: Saving | None = None,
) -> str:
    rows, model = evaluation.rows, evaluation.rows.model
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("costopt.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_isolated,
    )
    environment.filters |= {"amount": amount, "percent": percent, "cell": as_cell, "limit": constraint_in_words}
    environment.filters |= {"segment": segment_name, "ordered": rows.shown}
    environment.filters["found"] = lambda row: Estimate(row.value, row.low, row.high).as_percent()
    mix, saving = evaluation.without_model
    saving = estimated_saving(result, evaluation) if result and rows.out_of_fold else saving
    measured, counts = Estimate(evaluation.cost, *evaluation.interval), evaluation.confusion
    return environment.get_template("report.html").render(
        name=name,
        result=result,
        evaluation=evaluation,
        model=model,
        held_out=not rows.out_of_fold,
        cautions=[*rows.cautions, *(f"In the study: {one}" for one in (result.cautions if result else ()))],
        incumbent=against_incumbent,
        watched=_watched(evaluation),
        segments=None if evaluation.segments is None else _largest(evaluation.segments),
        fewest_rows=FEWEST_ROWS,
        cost=result.estimate if result and rows.out_of_fold else measured,
        saving=saving,
        rival=mix_in_words(mix, model.costs.actions),
        findings=findings,
        rule=model.describe_rule(),
        has_plain_threshold=has_plain_threshold(model),
        decided=rows.shown(counts.div(counts.sum(axis=1), axis=0)),
        sources=_sources_of_cost(evaluation),
        limits=list(zip(model.constraints, evaluation.constraints.itertuples(), strict=True)),
        trials=result and result.trial_counts,
        pictures={key: base64.b64encode(picture).decode() for key, picture in figures.items()},
    )


def _isolated(value: Any) -> Any:
    """Right-to-left labels between Unicode's isolates, so that the words and figures beside them stay put."""
    if hasattr(value, "__html__") or not is_right_to_left(text := str(value)):
        return value
    return re.sub("“(.*?)”", "“\u2068\\1\u2069”", text) if "“" in text else f"\u2068{text}\u2069"


def _sources_of_cost(evaluation: Evaluation) -> list[dict[str, Any]]:
    """The pairings of outcome and decision that cost or earn most, and then all the others as one."""
    counts, money = evaluation.confusion.stack(), evaluation.confusion_cost.stack()
    cells = pd.DataFrame({"share": counts / counts.sum(), "cost": money}).reset_index()
    largest = cells.loc[cells.cost[cells.cost != 0].abs().nlargest(_MOST_SOURCES_LISTED).index]
    rest = {"true": "All others", "decision": "", **cells.drop(largest.index)[["share", "cost"]].sum()}
    return [*largest.to_dict("records"), *([rest] if rest["share"] else [])]
