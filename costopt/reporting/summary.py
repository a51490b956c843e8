"""A model or a study's result in a few lines, as text or as a notebook's table."""

from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING, Any

from costopt._base.labels import listed
from costopt._base.wording import significant
from costopt.decisions.constraints.kinds import constraint_in_words
from costopt.decisions.costs.matrix import costs_in_words, stated_order
from costopt.decisions.description import NO_MATHEMATICS, Bands
from costopt.decisions.intervals import WIDENING
from costopt.model.parts import ModelParts
from costopt.reporting.evaluation import Evaluation
from costopt.reporting.savings import Saving
from costopt.reporting.scored import scored

if TYPE_CHECKING:
    from costopt.search.result import StudyResult


def facts_text(facts: Mapping[str, str]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in facts.items() if value)


def facts_html(title: str, facts: Mapping[str, str]) -> str:
    cell = 'style="text-align:left"'
    rows = "".join(
        f"<tr><th {cell}>{escape(name)}</th><td {cell}>{escape(value)}</td></tr>"
        for name, value in facts.items()
        if value
    )
    return f"<table {NO_MATHEMATICS}><caption {cell}>{title}</caption>{rows}</table>"


def columns_in_words(model: ModelParts) -> str:
    kinds = model.schema_table["kind"]
    return "; ".join(f"{len(names)} {kind} ({listed(names, 6)})" for kind, names in kinds.index.groupby(kinds).items())


def params_in_words(params: Mapping[str, Any] | None) -> str:
    """Without the strategy and the thresholds, which are told apart."""
    return ", ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value!r:.80}"
        for name, value in (params or {}).items()
        if name != "strategy" and not name.startswith("threshold_")
    )


def blend_in_words(weights: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {weight:.0%}" for name, weight in weights.items()) if len(weights) > 1 else ""


def model_facts(model: ModelParts) -> dict[str, str]:
    return {
        "Rule": str(model.describe_rule()),
        "Costs": costs_in_words(model.costs, model.class_position()),
        "Constraints": "; ".join(map(constraint_in_words, model.constraints)),
        "Estimator": model.ensemble.members[0].predictor.title,
        "Parameters": params_in_words(model.params),
        "Blend": blend_in_words(model.ensemble.blend),
        "Columns": columns_in_words(model),
    }


def has_plain_threshold(model: ModelParts) -> bool:
    """Whether `thresholds_` has the very probability at which the decision changes."""
    rule, thresholds = model.describe_rule(), model.thresholds
    if not isinstance(rule, Bands) or len(rule.cuts) != 1 or thresholds is None:
        return False
    return abs(rule.cuts[0] - thresholds[rule.label]) < 1e-6


def estimated_saving(result: "StudyResult", evaluation: Evaluation) -> Saving:
    """`evaluation` is of the study's out-of-fold rows."""
    mix, found = evaluation.without_model
    if result.periods is None or found.is_nothing:
        return found.at_cost(found.other_cost if result.periods else result.estimate.value, WIDENING)
    per_row = result.periods.next_saving(result.sample, result.decisions, mix)
    other_cost = result.periods.next_cost().value + per_row.value
    size = found.other_size + other_cost - found.other_cost
    return Saving(per_row, other_cost, max(size, abs(other_cost))).at_cost(result.estimate.value, 1.0)


def _facts(result: "StudyResult") -> dict[str, str]:
    evaluation, thresholds = Evaluation(scored(result)), result.model.thresholds
    saving, action = estimated_saving(result, evaluation), evaluation.permitted_action
    rival = f"always deciding {action!r}" + (
        "" if evaluation.keeps_limits[action] else ", which breaks the constraints"
    )
    if evaluation.is_random_cheaper:
        rival = "deciding at random within the limits"
    deciding, matrix = {"Rule": str(result.model.describe_rule())}, result.model.costs
    if thresholds and has_plain_threshold(result.model):
        labels = [matrix.classes[at] for at in stated_order(matrix)[0]]
        deciding = {"Thresholds": ", ".join(f"{label} {significant(thresholds[label], 3)}" for label in labels)}
    rows, sampled = result.partitioned, {}
    if rows:
        used = f"searched on {rows.searched:,}, trained on {rows.trained:,}, estimated on {result.n_held_out:,}"
        used += " others" if result.periods is None else " of the searched ones"
        sampled = {"Rows": f"{rows.whole:,}; {used}"}
    when = "" if result.periods is None else " in the next period"
    weighted = ", weighted" if (rows or evaluation).is_weighted else ""
    return {
        f"Estimated cost per row{when}{weighted}": str(result.estimate),
        **({} if result.periods is None else {"Cost by period": str(result.periods)}),
        f"Savings against {rival} ({result.estimate.shown(saving.other_cost)})": saving.in_words(result.estimate),
        "Limits": evaluation.limit_cost_in_words or "",
        **deciding,
        "Trials": ", ".join(f"{count} {state}" for state, count in result.trial_counts.items() if count)
        + f"; chose trial {result.number} ({result.params['strategy']})",
        "Gain": str(result.gain) if len(result.trials) > 1 else "",
        "Runners-up": result.runners_up if len(result.trials) > 1 else "",
        "Strategies": result.by_strategy,
        "Estimator": "" if result.model.ensemble.boosters else result.model.ensemble.members[0].predictor.title,
        "Parameters": params_in_words(result.params),
        "Blend": blend_in_words(
            {f"trial {at}": own for at, own in result.blended.items()} | dict(result.members.weight[1:])
        ),
        **sampled,
        "Columns": columns_in_words(result.model),
        **({"Caution": " Also: ".join(result.cautions)} if result.cautions else {}),
    }


def summary_text(result: "StudyResult") -> str:
    return facts_text(_facts(result))


def summary_html(result: "StudyResult") -> str:
    return facts_html("CostSearchCV", _facts(result))
