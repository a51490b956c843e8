"""A model or a study's result in a few lines, as text or as a notebook's table."""

from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING, Any

from costopt._base.labels import listed
from costopt._base.wording import NO_MATHEMATICS, significant
from costopt.decisions.constraints.kinds import constraint_in_words
from costopt.decisions.costs.matrix import costs_in_words, stated_order
from costopt.decisions.description import Bands
from costopt.decisions.intervals import WIDENING
from costopt.model.parts import ModelParts
from costopt.reporting.decided_rows import scored
from costopt.reporting.evaluation import Evaluation
from costopt.reporting.savings import Saving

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
        "Blended with": "; ".join(map(params_in_words, model.blended_params)),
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
    model = result.model
    facts = _cost_facts(result)
    # With costs that differ by row, or with a review, no probability is cut at these numbers, so they would mislead.
    is_plain_choice = model.costs.actions == model.costs.classes and not model.costs.columns
    if model.thresholds and (has_plain_threshold(model) or (is_plain_choice and len(model.costs.classes) > 2)):
        labels = [model.costs.classes[position] for position in stated_order(model.costs)[0]]
        facts["Thresholds"] = ", ".join(f"{label} {significant(model.thresholds[label], 3)}" for label in labels)
    if not has_plain_threshold(model):
        facts["Rule"] = str(model.describe_rule())
    facts["Trials"] = f"{result.trials_in_words}; chose trial {result.number} ({result.params['strategy']})"
    if len(result.trials) > 1:
        facts |= {"Ended": result.ending, "Gain": str(result.gain), "Runners-up": result.runners_up}
    facts["Strategies"] = result.by_strategy
    if not model.ensemble.boosters:
        facts["Estimator"] = model.ensemble.members[0].predictor.title
    facts["Blend"] = blend_of(result)
    for number in result.blended:
        title = "Parameters" if len(result.blended) == 1 else f"Parameters of trial {number}"
        facts[title] = params_in_words(result.settings_in_order(number))
    if result.partitioned:
        rows = result.partitioned
        which = "others" if result.periods is None else "of the searched ones"
        facts["Rows"] = (
            f"{rows.whole:,}; searched on {rows.searched:,}, trained on {rows.trained:,}, "
            f"estimated on {result.n_held_out:,} {which}"
        )
    facts["Columns"] = columns_in_words(model)
    facts["Caution"] = " Also: ".join(result.cautions)
    return facts


def _cost_facts(result: "StudyResult") -> dict[str, str]:
    evaluation = Evaluation(scored(result))
    title = "Estimated cost per row"
    if result.periods is not None:
        title += " in the next period"
    if (result.partitioned or evaluation).is_weighted:
        title += ", weighted"
    facts = {title: str(result.estimate)}
    if result.periods is not None:
        facts["Cost by period"] = str(result.periods)

    rival = f"always deciding {evaluation.permitted_action!r}"
    if evaluation.is_random_cheaper:
        rival = "deciding at random within the limits"
    elif not evaluation.keeps_limits[evaluation.permitted_action]:
        rival += ", which breaks the constraints"
    saving = estimated_saving(result, evaluation)
    facts[f"Savings against {rival} ({result.estimate.shown(saving.other_cost)})"] = saving.in_words(result.estimate)
    facts["Limits"] = evaluation.limit_cost_in_words or ""
    return facts


def blend_of(result: "StudyResult") -> str:
    """The weight of each trial and each companion, or nothing if the model is of one trial."""
    trials = {f"trial {number}": weight for number, weight in result.blended.items()}
    return blend_in_words(trials | dict(result.members.weight[1:]))


def summary_text(result: "StudyResult") -> str:
    return facts_text(_facts(result))


def summary_html(result: "StudyResult") -> str:
    return facts_html("CostSearchCV", _facts(result))
