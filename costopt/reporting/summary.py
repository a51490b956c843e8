"""A study's result in a few lines."""

from collections import Counter

from costopt._base.digits import significant
from costopt.decisions.costs.matrix import stated_order
from costopt.decisions.description import Bands
from costopt.model.parts import ModelParts
from costopt.reporting.display import blend_in_words, columns_in_words, facts_html, facts_text, params_in_words
from costopt.reporting.evaluation import Evaluation, summarise
from costopt.reporting.savings import Saving
from costopt.reporting.scored import scored
from costopt.search.final.estimate import WIDENING
from costopt.search.result import StudyResult
from costopt.search.storage.records import STATE_NAMES


def trial_counts(result: StudyResult) -> dict[str, int]:
    counts = Counter(trial.state for trial in result.trials)
    return {name: counts[state] for state, name in STATE_NAMES.items()}


def has_plain_threshold(model: ModelParts) -> bool:
    """Whether `thresholds_` has the very probability at which the decision changes."""
    rule, thresholds = model.describe_rule(), model.thresholds
    if not isinstance(rule, Bands) or len(rule.cuts) != 1 or thresholds is None:
        return False
    return abs(rule.cuts[0] - thresholds[rule.label]) < 1e-6


def estimated_saving(result: StudyResult, evaluation: Evaluation) -> Saving:
    """`evaluation` is of the study's out-of-fold rows."""
    mix, found = evaluation.without_model
    if result.periods is None or found.is_nothing:
        return found.at_cost(found.other_cost if result.periods else result.estimate.value, WIDENING)
    per_row = result.periods.next_saving(result.sample, result.decisions, mix)
    other_cost = result.periods.next_cost().value + per_row.value
    size = found.other_size + other_cost - found.other_cost
    return Saving(per_row, other_cost, max(size, abs(other_cost))).at_cost(result.estimate.value, 1.0)


def _facts(result: StudyResult) -> dict[str, str]:
    evaluation, thresholds = summarise(scored(result)), result.model.thresholds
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
        f"Savings against {rival} ({saving.other()})": str(saving),
        "Limits": evaluation.limit_cost_in_words or "",
        **deciding,
        "Trials": ", ".join(f"{count} {state}" for state, count in trial_counts(result).items() if count)
        + f"; chose trial {result.number} ({result.params['strategy']})",
        "Runners-up": result.runners_up if len(result.trials) > 1 else "",
        "Estimator": "" if result.model.ensemble.boosters else result.model.ensemble.members[0].predictor.title,
        "Parameters": params_in_words(result.params),
        "Blend": blend_in_words(result.members.weight),
        **sampled,
        "Columns": columns_in_words(result.model),
        **({"Caution": " Also: ".join(result.cautions)} if result.cautions else {}),
    }


def summary_text(result: StudyResult) -> str:
    return facts_text(_facts(result))


def summary_html(result: StudyResult) -> str:
    return facts_html("CostSearchCV", _facts(result))
