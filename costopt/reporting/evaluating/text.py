"""An evaluation as it is printed: some sentences, and then its tables."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from costopt.decisions.constraints.bounds import FEWEST_COUNTED
from costopt.decisions.intervals import Estimate, amount, percent
from costopt.reporting.savings import Saving

if TYPE_CHECKING:
    from costopt.reporting.evaluation import Evaluation


def sentences_of(evaluation: "Evaluation") -> str:
    """The conclusions, one to a line: any missed limit, the cost, the savings, and any remarks."""
    lines = []
    for name, limit in evaluation.constraints.iterrows():
        if limit.verdict.startswith("missed"):
            lines.append(f"A limit is missed: {_limit_in_words(name, limit)}")
    unit = "weighted rows" if evaluation.is_weighted else "rows"
    lines.append(f"Cost per row: {_cost(evaluation)}, on {evaluation.n_rows:,} {unit}")
    lines += _savings_in_words(evaluation)
    remarks = [
        evaluation.limit_cost_in_words,
        evaluation.catch_in_words,
        *evaluation.rows.cautions,
        evaluation.shift_in_words,
    ]
    lines += [remark for remark in remarks if remark]
    return "\n".join(lines)


def tables_of(evaluation: "Evaluation") -> str:
    """The tables, with an empty line between them."""
    tables = [*_confusion_tables(evaluation), *_share_tables(evaluation)]
    if len(evaluation.constraints):
        lines = [_limit_in_words(name, limit) for name, limit in evaluation.constraints.iterrows()]
        tables.append("\n".join(["Constraints hold on average, not in each batch. On these rows:", *lines]))
    if evaluation.segments is not None:
        tables.append(_segment_table(evaluation, evaluation.segments))
    return "\n\n".join(tables)


def _cost(evaluation: "Evaluation") -> Estimate:
    return Estimate(evaluation.cost, *evaluation.interval)


def _limit_in_words(name: Any, limit: pd.Series) -> str:
    """One line of `Evaluation.constraints`, in words."""
    if np.isnan(limit.value):
        return f"{name}: {limit.verdict}. It needs its column, and {FEWEST_COUNTED} rows of a segment."
    words = f"{name}: {Estimate(limit.value, limit.low, limit.high).as_percent()}, {limit.verdict}"
    if limit.get("segment"):
        words += f" (the worst: {limit.segment})"
    return words


def _savings_in_words(evaluation: "Evaluation") -> list[str]:
    """A line for each simpler way of deciding. A way that is the same as an earlier one is left out."""
    lines = []
    if evaluation.is_random_cheaper:
        _, saving = evaluation.without_model
        lines.append(f"Savings against {evaluation.without_model_in_words}, at {saving.other()}: {saving}")

    constants = _constants_to_mention(evaluation)
    for action, (role, saving) in constants.items():
        if not evaluation.keeps_limits[action]:
            role += ", which breaks the constraints"
        lines.append(f"Savings against always deciding {action!r}, {role} ({saving.other()}): {saving}")

    decided = evaluation.rows
    blind_actions = {decided.matrix.actions[position] for position in np.unique(decided.blind)}
    is_blind_mentioned = len(blind_actions) == 1 and blind_actions <= constants.keys()
    if not is_blind_mentioned:
        saving = evaluation.blind_saving
        lines.append(f"Savings against the same model blind to costs ({saving.other()}): {saving}")
    return lines


def _constants_to_mention(evaluation: "Evaluation") -> dict[Any, tuple[str, Saving]]:
    """For each constant decision that is worth a line: why it is, in words, and the model's saving over it."""
    constants = {}
    if evaluation.is_beaten_by_another_constant:
        constants[evaluation.cheapest_action] = ("the cheapest constant on these rows", evaluation.cheapest_saving)
    baseline_role = "the cheapest constant decision"
    if evaluation.cheapest_action != evaluation.baseline_action:
        baseline_role += " in training"
    constants.setdefault(evaluation.baseline_action, (baseline_role, evaluation.saving))
    constants.setdefault(evaluation.permitted_action, ("the cheapest one permitted", evaluation.permitted_saving))
    return constants


def _confusion_tables(evaluation: "Evaluation") -> list[str]:
    """The confusion table in rows or weight, and in money."""
    in_order = evaluation.rows.in_stated_order
    unit = "weight" if evaluation.is_weighted else "rows"
    counts = in_order(evaluation.confusion).to_string(float_format=amount)
    costs = in_order(evaluation.confusion_cost).to_string(float_format=_cost(evaluation).shown)
    return [f"Confusion table, in {unit}\n{counts}", f"Cost per row, by kind of outcome\n{costs}"]


def _share_tables(evaluation: "Evaluation") -> list[str]:
    """A table of the shares that go by class, such as recall, and one of those that go by action."""
    decided = evaluation.rows
    by_class = evaluation.class_shares[["expected", "observed"]].add_suffix(" share")
    by_action = pd.DataFrame({"rate": evaluation.rate, "precision": evaluation.precision})
    if decided.catching.sum() > len(by_class):  # Some class is also caught by an action such as a review.
        by_class["caught"] = evaluation.caught
        by_action["hit rate"] = evaluation.hit_rate
    else:
        by_class["recall"] = evaluation.recall
    if evaluation.money_caught is not None:
        by_class["money caught"] = evaluation.money_caught
    tables = [decided.in_stated_order(by_class), decided.in_stated_order(by_action)]
    return [table.to_string(float_format=percent, na_rep="-") for table in tables]


def _segment_table(evaluation: "Evaluation", segments: pd.DataFrame) -> str:
    """The figures by segment, and under them the largest gap."""
    table = segments.drop(columns=["cost_low", "cost_high"])
    formats: dict[str, Any] = dict.fromkeys(table.select_dtypes(float), percent)
    formats["cost"] = _cost(evaluation).shown
    text = table.to_string(formatters=formats, na_rep="-")
    gap = evaluation.gap_in_words
    if gap is None:
        return text
    return f"{text}\n{gap}"
