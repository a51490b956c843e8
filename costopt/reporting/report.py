"""The report: one HTML page that needs no other file, with the conclusion first."""

import base64
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from costopt.decisions.constraints import Constraint, MaxRate, MinRecall
from costopt.decisions.costs import Cell, Column
from costopt.decisions.intervals import Estimate, amount
from costopt.reporting import decision_plots, search_plots
from costopt.reporting.curves import classes_shown
from costopt.reporting.drawing import render
from costopt.reporting.evaluation import share_saved, summarise
from costopt.reporting.scored import Scored
from costopt.reporting.summary import trial_counts
from costopt.search.result import StudyResult

_MOST_MISTAKES_LISTED = 8


def draw_all(result: StudyResult, rows: Scored) -> dict[str, Figure]:
    of_decisions = ("confusion", "cost_curve", "recall_precision", "cost_sensitivity", "calibration")
    of_search = ["history", "parameter_importance"] + ([] if result.relabelled is None else ["relabelling"])
    return {
        **{name: getattr(decision_plots, name)(rows) for name in of_decisions},
        "feature_importance": decision_plots.feature_importance(result),
        **{name: getattr(search_plots, name)(result) for name in of_search},
    }


def report_html(result: StudyResult, rows: Scored, figures: dict[str, Figure], name: str) -> str:
    evaluation, model = summarise(rows), result.model
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("costopt.reporting"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"amount": amount, "percent": _percent, "cell": _cell_in_words, "limit": _limit_in_words}
    return environment.get_template("report.html").render(
        name=name,
        result=result,
        evaluation=evaluation,
        model=model,
        held_out=not rows.out_of_fold,
        cost=result.estimate if rows.out_of_fold else Estimate(evaluation.cost, *evaluation.interval),
        share_saved=share_saved,
        cut_off=_cut_off(rows),
        mistakes=_costliest_mistakes(rows, evaluation.confusion.to_numpy(), evaluation.confusion_cost.to_numpy()),
        limits=list(zip(model.constraints, evaluation.constraints.itertuples(), strict=True)),
        trials=trial_counts(result),
        pictures={key: base64.b64encode(render(canvas, "svg")).decode() for key, canvas in figures.items()},
    )


def _cut_off(rows: Scored) -> dict[str, Any] | None:
    """The rule in one sentence, where it is that simple."""
    costs, rule = rows.model.costs, rows.model.rule_
    if rule is None or len(costs.classes) > 2 or costs.actions != costs.classes:
        return None
    if not np.array_equal(rule.shape(rows.sample.costs), 1 - np.eye(2)):
        return None
    (flagged,) = classes_shown(rows)
    return {"label": costs.classes[flagged], "other": costs.classes[1 - flagged], "threshold": rule.thresholds[flagged]}


def _costliest_mistakes(rows: Scored, counts: Any, money: Any) -> list[dict[str, Any]]:
    costs = rows.model.costs
    outcomes = [
        {
            "true": costs.classes[true],
            "taken": costs.actions[taken],
            "share": counts[true, taken] / counts.sum(),
            "cost": money[true, taken],
        }
        for true, taken in np.argwhere(counts > 0)
        if taken != rows.right_actions[true]
    ]
    return sorted(outcomes, key=lambda outcome: -outcome["cost"])[:_MOST_MISTAKES_LISTED]


def _percent(share: float) -> str:
    return "–" if np.isnan(share) else f"{share:.1%}"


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
        return f"At least {share} of “{constraint.label}” cases are caught"
    return f"At least {share} of the cases decided “{constraint.label}” truly are"
