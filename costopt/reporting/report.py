"""The report: one HTML page that needs no other file, with the conclusion first."""

import base64
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from costopt.decisions.constraints import Constraint, MaxRate, MinRecall
from costopt.decisions.costs import Cell, Column
from costopt.decisions.intervals import Estimate, amount, percent
from costopt.reporting import decision_plots, search_plots
from costopt.reporting.drawing import render
from costopt.reporting.evaluation import Evaluation, summarise
from costopt.reporting.scored import Scored
from costopt.reporting.summary import estimated_saving, has_plain_threshold, trial_counts
from costopt.search.result import StudyResult

_MOST_SOURCES_LISTED = 8


def draw_all(result: StudyResult, rows: Scored) -> dict[str, Figure]:
    of_decisions = ("confusion", "cost_curve", "recall_precision", "cost_sensitivity", "calibration")
    of_search = ["history", "parameter_importance"] + ([] if result.relabelled is None else ["relabelling"])
    return {
        **{name: getattr(decision_plots, name)(rows) for name in of_decisions},
        "feature_importance": decision_plots.feature_importance(result),
        **{name: getattr(search_plots, name)(result) for name in of_search},
    }


def report_html(
    result: StudyResult, rows: Scored, figures: dict[str, Figure], name: str, has_training_rows: bool = False
) -> str:
    evaluation, model = summarise(rows), rows.model
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("costopt.reporting"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"amount": amount, "percent": percent, "cell": _cell_in_words, "limit": _limit_in_words}
    saving = estimated_saving(result, evaluation) if rows.out_of_fold else evaluation.permitted_saving
    measured, counts = Estimate(evaluation.cost, *evaluation.interval), evaluation.confusion
    limits = [
        {"constraint": constraint, "found": Estimate(row.value, row.low, row.high), "verdict": row.verdict}
        for constraint, row in zip(model.constraints, evaluation.constraints.itertuples(), strict=True)
    ]
    return environment.get_template("report.html").render(
        name=name,
        result=result,
        evaluation=evaluation,
        model=model,
        held_out=not rows.out_of_fold,
        has_training_rows=has_training_rows,
        cost=result.estimate if rows.out_of_fold else measured,
        saving=saving,
        rule=model.describe_rule(),
        has_plain_threshold=has_plain_threshold(model),
        decided=counts.div(counts.sum(axis=1), axis=0),
        sources=_sources_of_cost(evaluation),
        limits=limits,
        missed=[
            limit
            for limit in limits
            if limit["verdict"] == "missed" or ("missed" in limit["verdict"] and not rows.out_of_fold)
        ],
        trials=trial_counts(result),
        has_importances=bool(figures["parameter_importance"].axes[0].patches),
        pictures={key: base64.b64encode(render(canvas, "svg")).decode() for key, canvas in figures.items()},
    )


def _sources_of_cost(evaluation: Evaluation) -> list[dict[str, Any]]:
    """The pairings of outcome and decision that cost or earn most, and then all the others as one."""
    counts, money = evaluation.confusion, evaluation.confusion_cost.to_numpy()
    shares = counts.to_numpy() / counts.to_numpy().sum()
    cells = sorted(map(tuple, np.argwhere(money != 0)), key=lambda cell: -abs(money[cell]))[:_MOST_SOURCES_LISTED]
    listed = [
        {
            "true": counts.index[true],
            "taken": counts.columns[taken],
            "share": shares[true, taken],
            "cost": money[true, taken],
        }
        for true, taken in cells
    ]
    others = np.ones(money.shape, bool)
    others[tuple(np.array(cells, int).reshape(-1, 2).T)] = False
    rest = {"true": "All others", "taken": "", "share": shares[others].sum(), "cost": money[others].sum()}
    return [*listed, rest] if rest["share"] else listed


def _cell_in_words(cell: Cell) -> str:
    if not isinstance(cell, Column):
        return amount(cell)
    return (
        (f"{cell.times:g} × " if cell.times != 1 else "") + str(cell.name) + (f" {cell.plus:+g}" if cell.plus else "")
    )


def _limit_in_words(constraint: Constraint) -> str:
    share = f"{constraint.value * 100:g}%"
    if isinstance(constraint, MaxRate):
        return f"At most {share} of cases get “{constraint.action}”"
    if isinstance(constraint, MinRecall):
        catching = " or ".join(f"“{action}”" for action in constraint.actions or [constraint.label])
        return f"At least {share} of “{constraint.label}” cases get {catching}"
    return f"At least {share} of the cases decided “{constraint.label}” truly are"
