"""A model or a study's result in a few lines, as text or as a notebook's table.

Each line is a fact: a name and some words. A fact whose words are empty is not shown.
"""

from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING, Any

from costopt._base.labels import listed
from costopt._base.wording import NO_MATHEMATICS, significant
from costopt.decisions.constraints.kinds import constraint_in_words
from costopt.decisions.costs.matrix import stated_order
from costopt.decisions.costs.wording import costs_in_words
from costopt.decisions.description import Bands
from costopt.decisions.intervals import WIDENING
from costopt.decisions.rule import THRESHOLD_PREFIX
from costopt.model.parts import ModelParts
from costopt.reporting.decided_rows import scored
from costopt.reporting.evaluation import Evaluation
from costopt.reporting.savings import Saving

if TYPE_CHECKING:
    from costopt.search.result import StudyResult

_MOST_COLUMNS_NAMED = 6  # So many of each kind are named, so that a wide table's summary stays short.
_SAME_PROBABILITY = 1e-6  # Two probabilities that are nearer than this differ only by rounding.


def summary_text(result: "StudyResult") -> str:
    return facts_text(_study_facts(result))


def summary_html(result: "StudyResult") -> str:
    return facts_html("CostSearchCV", _study_facts(result))


def facts_text(facts: Mapping[str, str]) -> str:
    """The facts, one to a line."""
    return "\n".join(f"{name}: {words}" for name, words in facts.items() if words)


def facts_html(title: str, facts: Mapping[str, str]) -> str:
    """The facts as an HTML table, for a notebook."""
    style = 'style="text-align:left"'
    rows = "".join(
        f"<tr><th {style}>{escape(name)}</th><td {style}>{escape(words)}</td></tr>"
        for name, words in facts.items()
        if words
    )
    return f"<table {NO_MATHEMATICS}><caption {style}>{title}</caption>{rows}</table>"


def model_facts(model: ModelParts) -> dict[str, str]:
    """What a model can say of itself, without its study."""
    return {
        "Rule": str(model.describe_rule()),
        "Costs": costs_in_words(model.costs, model.class_position()),
        "Constraints": "; ".join(map(constraint_in_words, model.constraints)),
        "Estimator": model.ensemble.members[0].predictor.title,
        "Parameters": _params_in_words(model.params),
        "Blended with": "; ".join(map(_params_in_words, model.blended_params)),
        "Blend": _blend_in_words(model.ensemble.blend),
        "Columns": columns_in_words(model),
    }


def _study_facts(result: "StudyResult") -> dict[str, str]:
    """What a study found, with the cost first."""
    return {
        **_cost_facts(result),
        **_rule_facts(result.model),
        **_trial_facts(result),
        **_winner_facts(result),
        "Rows": _partitioned_rows_in_words(result),
        "Columns": columns_in_words(result.model),
        "Caution": " Also: ".join(result.cautions),
    }


def _cost_facts(result: "StudyResult") -> dict[str, str]:
    """The estimated cost, the saving against deciding without a model, and what any limits cost."""
    evaluation = Evaluation(scored(result))
    # The rows that are drawn from a Dask table have weights even if the user gave none.
    is_weighted = evaluation.is_weighted if result.partitioned is None else result.partitioned.is_weighted
    title = "Estimated cost per row"
    if result.periods is not None:
        title += " in the next period"
    if is_weighted:
        title += ", weighted"
    facts = {title: str(result.estimate)}
    if result.periods is not None:
        facts["Cost by period"] = str(result.periods)

    saving = estimated_saving(result, evaluation)
    rival_cost = result.estimate.shown(saving.other_cost)
    facts[f"Savings against {_rival_in_words(evaluation)} ({rival_cost})"] = saving.in_words(result.estimate)
    limit_cost = evaluation.limit_cost_in_words
    if limit_cost is not None:
        facts["Limits"] = limit_cost
    return facts


def _rival_in_words(evaluation: Evaluation) -> str:
    """The way of deciding without a model that the summary compares with."""
    if evaluation.is_random_cheaper:
        return "deciding at random within the limits"
    words = f"always deciding {evaluation.permitted_action!r}"
    if not evaluation.keeps_limits[evaluation.permitted_action]:
        words += ", which breaks the constraints"
    return words


def _rule_facts(model: ModelParts) -> dict[str, str]:
    """How the model decides: by its thresholds, by its rule in words, or both."""
    costs = model.costs
    thresholds = model.thresholds
    is_plain = has_plain_threshold(model)
    # The thresholds alone do not decide if costs differ by row, or if there is a further action such as a review.
    # They would then mislead, and are left out.
    chooses_among_many_classes = len(costs.classes) > 2 and costs.actions == costs.classes and not costs.columns
    facts = {}
    if thresholds and (is_plain or chooses_among_many_classes):
        class_order, _ = stated_order(costs)
        labels = [costs.classes[position] for position in class_order]
        facts["Thresholds"] = ", ".join(f"{label} {significant(thresholds[label], 3)}" for label in labels)
    if not is_plain:
        facts["Rule"] = str(model.describe_rule())
    return facts


def _trial_facts(result: "StudyResult") -> dict[str, str]:
    """How the search went."""
    facts = {"Trials": f"{result.trials_in_words}; chose trial {result.number} ({result.params['strategy']})"}
    if len(result.trials) > 1:
        facts["Ended"] = result.ending
        facts["Gain"] = str(result.gain)
        facts["Runners-up"] = result.runners_up
    facts["Strategies"] = result.by_strategy
    return facts


def _winner_facts(result: "StudyResult") -> dict[str, str]:
    """What the final model is made of."""
    ensemble = result.model.ensemble
    facts = {}
    if not ensemble.boosters:
        facts["Estimator"] = ensemble.members[0].predictor.title
    facts["Blend"] = blend_of(result)
    for number in result.blended:
        title = "Parameters" if len(result.blended) == 1 else f"Parameters of trial {number}"
        facts[title] = _params_in_words(result.settings_in_order(number))
    return facts


def _partitioned_rows_in_words(result: "StudyResult") -> str:
    """How many of a Dask table's rows each step used, or nothing for a table in memory."""
    counts = result.partitioned
    if counts is None:
        return ""
    which_rows = "others" if result.periods is None else "of the searched ones"
    return (
        f"{counts.whole:,}; searched on {counts.searched:,}, trained on {counts.trained:,}, "
        f"estimated on {result.n_held_out:,} {which_rows}"
    )


def estimated_saving(result: "StudyResult", evaluation: Evaluation) -> Saving:
    """The saving to expect on new rows, against deciding without a model. For rows in time, that in the next period.

    `evaluation` is of the study's out-of-fold rows. Its saving is moved to agree with the study's estimate of the cost.
    """
    action_shares, measured = evaluation.without_model
    if result.periods is None:
        # The interval is widened a little, since the final model is not quite the one that scored these rows.
        return measured.at_cost(result.estimate.value, WIDENING)
    if measured.is_nothing:  # The model decides as its rival does, so it will save nothing next period either.
        return measured.at_cost(measured.other_cost, WIDENING)
    per_row = result.periods.next_saving(result.sample, result.decisions, action_shares)
    other_cost = result.periods.next_cost().value + per_row.value
    # The rival's costs without their signs are taken to move by as much as its cost does.
    other_size = measured.other_size + other_cost - measured.other_cost
    forecast = Saving(per_row, other_cost, max(other_size, abs(other_cost)))
    return forecast.at_cost(result.estimate.value, widening=1.0)


def has_plain_threshold(model: ModelParts) -> bool:
    """Whether the model decides by cutting one class's probability at one point, which is that class's threshold."""
    rule = model.describe_rule()
    thresholds = model.thresholds
    if not isinstance(rule, Bands) or len(rule.cuts) != 1 or thresholds is None:
        return False
    return abs(rule.cuts[0] - thresholds[rule.label]) < _SAME_PROBABILITY


def columns_in_words(model: ModelParts) -> str:
    """How many columns of each kind the model reads, and the first few names of each."""
    kinds = model.schema_table["kind"]
    names_by_kind = kinds.index.groupby(kinds)
    return "; ".join(
        f"{len(names)} {kind} ({listed(names, _MOST_COLUMNS_NAMED)})" for kind, names in names_by_kind.items()
    )


def blend_of(result: "StudyResult") -> str:
    """The weight of each trial and each companion, or nothing if the model is of one trial."""
    trial_weights = {f"trial {number}": weight for number, weight in result.blended.items()}
    companion_weights = dict(result.members.weight[1:])  # The first member is the searched learner.
    return _blend_in_words(trial_weights | companion_weights)


def _blend_in_words(weights: Mapping[str, float]) -> str:
    """Each member's weight, or nothing if there is only one."""
    if len(weights) <= 1:
        return ""
    return ", ".join(f"{name} {weight:.0%}" for name, weight in weights.items())


def _params_in_words(params: Mapping[str, Any] | None) -> str:
    """A trial's settings, as "name=value". The strategy and the thresholds are left to other facts."""
    if params is None:
        return ""
    settings = []
    for name, value in params.items():
        if name == "strategy" or name.startswith(THRESHOLD_PREFIX):
            continue
        if isinstance(value, float):
            settings.append(f"{name}={value:.3g}")
        else:
            settings.append(f"{name}={value!r:.80}")
    return ", ".join(settings)
