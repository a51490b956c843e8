"""The report: one HTML page that needs no other file, with the conclusion first."""

import base64
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Ints
from costopt._base.labels import listed
from costopt.data.schema.type_inference import Stated
from costopt.decisions.intervals import Estimate
from costopt.model.members.ensemble import NoImportances
from costopt.model.parts import ModelParts
from costopt.reporting.break_even import Findings, main_table
from costopt.reporting.decided_rows import result_in, scored
from costopt.reporting.evaluation import Evaluation
from costopt.reporting.limits import Limit
from costopt.reporting.pages import page_from, write_page
from costopt.reporting.plots import cost_plots, decision_plots, search_plots
from costopt.reporting.plots.curves import class_colours
from costopt.reporting.plots.drawing import GREY, render
from costopt.reporting.savings import Saving
from costopt.reporting.segments import FEWEST_ROWS
from costopt.reporting.sensitivity import WhatIf
from costopt.reporting.summary import estimated_saving, has_plain_threshold
from costopt.reporting.trade_off import levels_in_words, levels_of
from costopt.search.result import StudyResult

_MOST_SOURCES_LISTED, _MOST_SEGMENTS_SHOWN = 8, 20  # Each table then fits on a printed page with its plot.
_MOST_TRADE_OFFS = 6
_FIXED_EDGES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)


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
    rows = scored(source, X, y, sample_weight, groups, incumbent=incumbent, by=by)
    rows = rows if X is None else rows.with_periods(X)
    result = result_in(source) if hasattr(source, "__study_result__") else None
    today = rows.decisions_of(X, incumbent)
    evaluation = Evaluation(rows.named, rows.segments_by(X, by))
    page, _ = report_of(result, evaluation, name or _subject(rows.model), today)
    write_page(page, path)


def report_of(
    result: StudyResult | None, evaluation: Evaluation, name: str, today: Ints | None = None
) -> tuple[str, dict[str, bytes]]:
    """The page, and its plots."""
    findings, prices = findings_for(evaluation, today), _prices_of_limits(result, evaluation)
    figures = draw_all(result, evaluation, findings, prices)
    return report_html(result, evaluation, findings, prices, figures, name, today), figures


def _prices_of_limits(result: StudyResult | None, evaluation: Evaluation) -> dict[int, pd.DataFrame]:
    """What other values of each limit would cost, around the cost that the report gives.

    Only a study has rows to price them on. A limit that is solved on the rows that then judge it looks far too cheap.
    """
    if result is None:
        return {}
    rows = replace(scored(result), model=evaluation.rows.model)
    own_cost = result.estimate.value if evaluation.rows.out_of_fold else evaluation.cost
    indices = range(min(len(evaluation.limits), _MOST_TRADE_OFFS))
    return {index: levels_of(rows, index, own_cost=own_cost) for index in indices}


def findings_for(evaluation: Evaluation, incumbent: Ints | None = None) -> Findings | str:
    """Or the reason that there are none: a formula can fail at the end of a range, though not at the likely value."""
    rows = evaluation.rows
    if rows.out_of_fold and rows.periods:  # The headline is for the next period, and the last one is most like it.
        rows = rows.of(rows.periods.members[-1])
    what_if = WhatIf(rows, incumbent)
    try:
        return Findings(what_if, main_table(what_if))
    except ValueError as error:
        return str(error).partition("\n")[0]


def draw_all(
    result: StudyResult | None, evaluation: Evaluation, findings: Findings | str, prices: Mapping[int, pd.DataFrame]
) -> dict[str, bytes]:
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
    if (periods := (rows := evaluation.rows).periods) and len(table := periods.table) > 1:
        savings = periods.savings(rows.sample, rows.decisions, evaluation.without_model[0])
        others = {"no model": table.cost + [one.value for one in savings]}
        forecast = result.estimate if result and rows.out_of_fold else None
        figures["periods"] = search_plots.periods(table["first"], table[["cost", "low", "high"]], others, forecast)
    figures |= {f"trade_off_{index}": cost_plots.trade_off(table) for index, table in prices.items()}
    if result is not None:
        of_search = ["history", "parameter_importance"] + ([] if result.relabelled is None else ["relabelling"])
        figures |= {name: getattr(search_plots, name)(result) for name in of_search}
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
    prices: Mapping[int, pd.DataFrame],
    figures: dict[str, bytes],
    name: str,
    today: Ints | None = None,
) -> str:
    rows, model = evaluation.rows, evaluation.rows.model
    _, saving = evaluation.without_model
    saving = estimated_saving(result, evaluation) if result and rows.out_of_fold else saving
    measured, counts = Estimate(evaluation.cost, *evaluation.interval), evaluation.confusion
    is_forecast, blind_cost = rows.out_of_fold and rows.periods is not None, evaluation.blind_cost
    if result and rows.periods and is_forecast:
        blind_cost = result.estimate.value + rows.periods.next_saving(rows.sample, rows.decisions, rows.blind).value
    cost, incumbent = (
        result.estimate if result and rows.out_of_fold else measured,
        None if today is None else Saving.of(rows.sample, rows.decisions, today),
    )
    return page_from(
        "report.html",
        title=f"Cost report: {name}",
        ordered=rows.shown,
        periods=rows.periods,
        is_forecast=is_forecast,
        blind_cost=blind_cost,
        result=result,
        evaluation=evaluation,
        model=model,
        held_out=not rows.out_of_fold,
        cautions=[*rows.cautions, *(f"In the study: {one}" for one in (result.cautions if result else ()))],
        incumbent=incumbent,
        scale=min(cost, (incumbent or saving).per_row, key=lambda one: one.high - one.low or np.inf),
        todays_limits=[] if today is None else [Limit.of(one.bound, rows.sample, today) for one in evaluation.limits],
        columns=_columns(model),
        made_with=_made_with(model),
        fixed_bands=evaluation.bands(edges=_FIXED_EDGES),
        watched=_watched(evaluation),
        segments=None if evaluation.segments is None else _largest(evaluation.segments),
        fewest_rows=FEWEST_ROWS,
        cost=cost,
        saving=saving,
        rival=evaluation.without_model_in_words,
        findings=findings,
        rule=model.describe_rule(),
        has_plain_threshold=has_plain_threshold(model),
        decided=rows.shown(counts.div(counts.sum(axis=1), axis=0)),
        sources=_sources_of_cost(evaluation),
        limits=evaluation.limits,
        prices={index: levels_in_words(table) for index, table in prices.items()},
        trials=result and result.trial_counts,
        pictures={key: base64.b64encode(picture).decode() for key, picture in figures.items()},
    )


def _subject(model: ModelParts) -> str:
    return f"deciding on {model.target or listed(model.costs.classes, 4)}"


def _columns(model: ModelParts) -> pd.DataFrame:
    """How each is read, and any direction in which it is held to move the risk."""
    table, signs = model.schema_table, (model.params or {}).get("monotone_constraints") or {}
    rising = model.recipe and model.recipe.inherited.rising
    for name, sign in (
        signs.items() if isinstance(signs, dict) else zip(model.schema.inputs.features, signs, strict=False)
    ):
        if sign and name in table.index:
            label = "the positive class" if rising is None else f"“{rising}”"
            table.loc[name, "note"] += (
                f". A higher value never {'lowers' if sign > 0 else 'raises'} the chance of {label}"
            )
    return table


def _made_with(model: ModelParts) -> dict[str, str]:
    def in_words(value: Any) -> str:
        if isinstance(value, Stated):
            value = value.kinds
        if isinstance(value, Mapping):
            return ", ".join(f"{name} {in_words(entry)}" for name, entry in value.items())
        return str(value)

    options: dict[str, Any] = {"rule": model.rule_kind}
    if model.recipe is not None:
        inherited = model.recipe.inherited
        options |= {name: model.option(name) for name in model.recipe.options if name != "random_state"}
        options |= {"weights": inherited.weights, "groups": inherited.groups, "base rates": inherited.base_rates}
    if model.profile is not None and model.profile.origin:
        options |= model.profile.origin
    return {name: in_words(value) for name, value in options.items() if value or value == 0}


def _sources_of_cost(evaluation: Evaluation) -> list[dict[str, Any]]:
    """The pairings of outcome and decision that cost or earn most, and then all the others as one."""
    counts, money = evaluation.confusion.stack(), evaluation.confusion_cost.stack()
    cells = pd.DataFrame({"share": counts / counts.sum(), "cost": money}).reset_index()
    largest = cells.loc[cells.cost[cells.cost != 0].abs().nlargest(_MOST_SOURCES_LISTED).index]
    rest = {"true": "All others", "decision": "", **cells.drop(largest.index)[["share", "cost"]].sum()}
    return [*largest.to_dict("records"), *([rest] if rest["share"] else [])]
