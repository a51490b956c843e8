"""The figures and tables that fill in `templates/report.html` and the parts that it includes."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Ints
from costopt.data.schema.type_inference import Stated
from costopt.decisions.intervals import Estimate
from costopt.decisions.rule import THRESHOLD_PREFIX
from costopt.model.parts import ModelParts
from costopt.reporting.break_even import Findings
from costopt.reporting.evaluation import Evaluation
from costopt.reporting.limits import Limit
from costopt.reporting.pages import page_from
from costopt.reporting.plots.drawing import MOST_IN_A_GRID
from costopt.reporting.savings import Saving
from costopt.reporting.segments import FEWEST_ROWS
from costopt.reporting.summary import estimated_saving, has_plain_threshold
from costopt.reporting.trade_off import levels_in_words
from costopt.search.result import StudyResult

# With no more lines than these, each table fits on a printed page with its plot.
_MOST_SOURCES_LISTED = 8
_MOST_SEGMENTS_SHOWN = 20
_MOST_COLUMNS_LISTED = 200  # A wider table would bury the rest of the report.
_FIXED_EDGES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)  # Round risks, at which a reviewer can compare two reports.


def report_html(
    result: StudyResult | None,
    evaluation: Evaluation,
    findings: Findings | str,
    trade_offs: Mapping[int, pd.DataFrame],
    pictures: dict[str, bytes],
    name: str,
    todays_decisions: Ints | None = None,
) -> str:
    """The whole page, with the pictures inside it."""
    decided = evaluation.rows
    model = decided.model
    cautions = list(decided.cautions)
    trial_counts = None
    if result is not None:
        cautions += [f"In the study: {caution}" for caution in result.cautions]
        trial_counts = result.trial_counts
    segments = None
    missed_in_segments = []
    if evaluation.segments is not None:
        segments = segments_to_show(evaluation.segments)
        missed_in_segments = _missed_in_segments(evaluation.limits, segments)
    return page_from(
        "report.html",
        title=f"Cost report: {name}",
        result=result,
        evaluation=evaluation,
        model=model,
        ordered=decided.in_stated_order,
        pictures={key: base64.b64encode(picture).decode() for key, picture in pictures.items()},
        # The conclusion.
        **_headline_figures(result, evaluation, todays_decisions),
        on_new_rows=not decided.out_of_fold,
        rival=evaluation.without_model_in_words,
        cautions=cautions,
        periods=decided.periods,
        # What it decides, and within which limits.
        rule=model.describe_rule(),
        has_plain_threshold=has_plain_threshold(model),
        shares_of_actions=_shares_of_actions(evaluation),
        risky_class=model.costs.classes[model.class_position()],
        risky_action=decided.risky_action,
        limits=evaluation.limits,
        limits_broken_today=_limits_broken_today(evaluation, todays_decisions),
        trade_offs={index: levels_in_words(table) for index, table in trade_offs.items()},
        # Where the cost comes from, and who bears it.
        findings=findings,
        segments=segments,
        missed_in_segments=missed_in_segments,
        compared_action=compared_action(evaluation),
        fewest_rows=FEWEST_ROWS,
        sources=_sources_of_cost(evaluation),
        most_in_a_grid=MOST_IN_A_GRID,
        # For the specialist and the reviewer.
        trials=trial_counts,
        threshold_prefix=THRESHOLD_PREFIX,
        fixed_bands=evaluation.bands(edges=_FIXED_EDGES),
        columns=_column_table(model),
        most_columns=_MOST_COLUMNS_LISTED,
        made_with=_made_with(model),
    )


def _headline_figures(
    result: StudyResult | None, evaluation: Evaluation, todays_decisions: Ints | None
) -> dict[str, Any]:
    """The costs and savings that the page leads with: as measured on new rows, or else as the study estimates them.

    `saving` is against deciding without a model. `blind_cost` is what the same model would cost if it ignored the
    costs, and acted on its likeliest class.
    """
    decided = evaluation.rows
    blind_cost = evaluation.blind_cost
    if result is not None and decided.out_of_fold:
        cost = result.estimate
        saving = estimated_saving(result, evaluation)
        if decided.periods is not None:
            blind_saving = decided.periods.next_saving(decided.sample, decided.decisions, decided.blind)
            blind_cost = cost.value + blind_saving.value
    else:
        cost = Estimate(evaluation.cost, *evaluation.interval)
        _, saving = evaluation.without_model

    if todays_decisions is None:
        saving_over_today = None
        leading_saving = saving
    else:
        saving_over_today = Saving.of(decided.sample, decided.decisions, todays_decisions)
        leading_saving = saving_over_today
    return {
        "cost": cost,
        "blind_cost": blind_cost,
        "saving": saving,
        "saving_over_today": saving_over_today,
        "leading_saving": leading_saving,
        # All the leading figures are rounded alike, as the surer of these two is.
        "scale": min(cost, leading_saving.per_row, key=_uncertainty),
        "is_forecast": decided.out_of_fold and decided.periods is not None,
    }


def _uncertainty(estimate: Estimate) -> float:
    """The width of an interval. One of no width says nothing of how to round, and counts as the widest."""
    width = estimate.high - estimate.low
    return np.inf if width == 0 else width


def _shares_of_actions(evaluation: Evaluation) -> pd.DataFrame:
    """A table with a column for each action.

    Its rows are the share of all cases that get the action, the share of each class's cases that get it, and last the
    hit rate: the share of those who get it that are truly of the risky class.
    """
    decided = evaluation.rows
    counts = evaluation.confusion
    by_class = decided.in_stated_order(counts.div(counts.sum(axis=1), axis=0))
    risky_class = decided.model.costs.classes[decided.model.class_position()]
    names = ["All"]
    names += [f"Truly “{label}”" for label in by_class.index]
    names += [f"Hit rate: of those who get it, truly “{risky_class}”"]
    shares = np.vstack(
        [decided.in_stated_order(evaluation.rate), by_class, decided.in_stated_order(evaluation.hit_rate)]
    )
    return pd.DataFrame(shares, index=names, columns=by_class.columns)


def _limits_broken_today(evaluation: Evaluation, todays_decisions: Ints | None) -> list[Limit]:
    """Those of the model's limits that today's decisions clearly miss."""
    if todays_decisions is None:
        return []
    limits = [Limit.of(limit.bound, evaluation.rows.sample, todays_decisions) for limit in evaluation.limits]
    return [limit for limit in limits if limit.verdict == "missed"]


def _missed_in_segments(limits: Sequence[Limit], segments: pd.DataFrame) -> list[tuple[Limit, pd.Index]]:
    """Each limit that some of these segments clearly miss, with their labels."""
    missed = []
    for limit in limits:
        is_missed = segments.missed_limits.str.contains(str(limit.bound.constraint), regex=False)
        if is_missed.any():
            missed.append((limit, segments.index[is_missed]))
    return missed


def segments_to_show(segments: pd.DataFrame) -> pd.DataFrame:
    """As many segments as fit, in their own order: any that clearly miss a limit, and then the largest."""
    keeps_limits = np.ones(len(segments), bool)
    if "missed_limits" in segments:
        keeps_limits = (segments.missed_limits == "").to_numpy()
    by_priority = np.lexsort((-segments.rows, keeps_limits))  # The last key sorts first.
    return segments.iloc[np.sort(by_priority[:_MOST_SEGMENTS_SHOWN])]


def compared_action(evaluation: Evaluation) -> Any:
    """The action that segments are compared on: the one whose rate differs most between them, if any can be told."""
    gap = evaluation.largest_gap
    if gap is None:
        return evaluation.rows.risky_action
    return gap.name.removeprefix("rate_")


def _sources_of_cost(evaluation: Evaluation) -> list[dict[str, Any]]:
    """The pairings of outcome and decision that cost or earn most, and then all the others as one.

    Each has its `true` class, its `decision`, its `share` of the rows, and the `cost` that it adds to the mean.
    """
    counts = evaluation.confusion.stack()
    cells = pd.DataFrame({"share": counts / counts.sum(), "cost": evaluation.confusion_cost.stack()}).reset_index()
    largest = cells.cost[cells.cost != 0].abs().nlargest(_MOST_SOURCES_LISTED).index
    sources = cells.loc[largest].to_dict("records")
    rest = cells.drop(largest)[["share", "cost"]].sum()
    if rest["share"] != 0:
        sources.append({"true": "All others", "decision": "", **rest})
    return sources


def _column_table(model: ModelParts) -> pd.DataFrame:
    """How each column is read, and any direction in which it is held to move the risk."""
    table = model.schema_table
    rising_class = "the positive class"
    if model.recipe is not None and model.recipe.inherited.rising is not None:
        rising_class = f"“{model.recipe.inherited.rising}”"
    for name, sign in _monotone_signs(model).items():
        if sign and name in table.index:
            verb = "lowers" if sign > 0 else "raises"
            table.loc[name, "note"] += f". A higher value never {verb} the chance of {rising_class}"
    return table


def _monotone_signs(model: ModelParts) -> dict[Any, Any]:
    """The model's `monotone_constraints` by column, whether they were given by name or in the columns' order."""
    if model.params is None:
        return {}
    signs = model.params.get("monotone_constraints")
    if not signs:
        return {}
    if isinstance(signs, dict):
        return signs
    return dict(zip(model.schema.inputs.features, signs, strict=False))


def _made_with(model: ModelParts) -> dict[str, str]:
    """The options that the model was made with, and where it came from, in words. Empty ones are left out."""
    options: dict[str, Any] = {"rule": model.rule_kind}
    if model.recipe is not None:
        inherited = model.recipe.inherited
        options |= {name: model.option(name) for name in model.recipe.options if name != "random_state"}
        options |= {"weights": inherited.weights, "groups": inherited.groups, "base rates": inherited.base_rates}
    if model.profile is not None and model.profile.origin:
        options |= model.profile.origin
    return {name: _option_in_words(value) for name, value in options.items() if value or value == 0}


def _option_in_words(value: Any) -> str:
    if isinstance(value, Stated):
        value = value.kinds
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {_option_in_words(entry)}" for name, entry in value.items())
    return str(value)
