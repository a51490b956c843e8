"""What a model's decisions cost on labelled rows, and what they save.

The numbers are worked out in `evaluating/figures.py`. This module puts them into sentences and printed tables.
"""

from html import escape
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.wording import NO_MATHEMATICS
from costopt.decisions.constraints.bounds import FEWEST_COUNTED
from costopt.decisions.intervals import Estimate, amount, percent
from costopt.reporting.evaluating.figures import EvaluationFigures
from costopt.reporting.savings import Saving, mix_in_words
from costopt.reporting.segments import segment_name

_MOST_SHIFTS_NAMED = 3  # More would not read as one sentence.


class Evaluation(EvaluationFigures):
    """What a model's decisions cost on some labelled rows, and what they save. Print it for the same in words.

    Costs are means per row. `cost` has the 95% `interval`. `rows` holds the `DecidedRows` that were judged.

    `baseline_action` is the cheapest constant decision, chosen on the training rows. `permitted_action` is the same,
    unless that breaks a constraint which another constant keeps. `blind_cost` is that of the same model acting on its
    likeliest class. The confusion tables have true classes in the rows, and `confusion_cost` adds up to `cost`. Recall
    and precision count a class's own action, or else the action that costs least on it.

    `saving`, `permitted_saving` and `blind_saving` compare the model with those three, row by row. `cheapest_action` is
    the cheapest constant decision on these very rows. `class_shares` has each class's `expected` and `observed` share.

    `caught` is recall that also counts actions such as a review, and with per-row costs `money_caught` is the same by
    the money at stake. `hit_rate` is the share of each action's rows that are of the class whose mistakes cost most.

    With constraints, `random_rates` are the shares of the cheapest random decision that keeps them, `random_cost` is
    its cost, and `random_saving` the saving over it. `limit_cost` is what the model would save without them.

    With `by`, `segments` has the figures by segment, and `gaps` each one's largest gap between two large ones.
    """

    @property
    def without_model_in_words(self) -> str:
        """The way of deciding that reports compare with, such as "always deciding “good”"."""
        mix, _ = self.without_model
        return mix_in_words(mix, self.rows.matrix.actions, self.rows.sample.weights)

    @property
    def limit_cost_in_words(self) -> str | None:
        """A sentence on what the limits cost, or None if there are no limits."""
        cost = self.limit_cost
        if cost is None:
            return None
        if cost.value == cost.low == cost.high == 0:
            return "The limits cost nothing here: the model would decide the same without them."
        if cost.low <= 0:
            ends = f"{cost.shown(cost.low)} to {cost.shown(cost.high)}"
            return f"The limits have no clear cost here: the 95% interval is {ends} per case."
        return f"The limits cost {cost} per case, against the same model deciding without them."

    @property
    def catch_in_words(self) -> str | None:
        """A sentence on how much of the costliest class is caught, or None if its recall says it all."""
        matrix = self.rows.matrix
        position = self.rows.model.class_position()
        share_caught = self.caught.iloc[position]
        money_share = np.nan if self.money_caught is None else self.money_caught.iloc[position]
        catching_actions = [f"“{matrix.actions[action]}”" for action in np.flatnonzero(self.rows.catching[position])]
        is_just_recall = len(catching_actions) == 1 and np.isnan(money_share)
        if np.isnan(share_caught) or is_just_recall:
            return None
        words = (
            f"Of the “{matrix.classes[position]}” cases, {percent(share_caught)} are caught: "
            f"they get {' or '.join(catching_actions)}."
        )
        if not np.isnan(money_share):
            words += f" They hold {percent(money_share)} of the money at stake in such cases."
        return words

    @property
    def gap_in_words(self) -> str | None:
        """Two sentences on `largest_gap`, or None if there is none."""
        gap = self.largest_gap
        if gap is None:
            return None
        rates = self.segments[gap.name].to_dict()
        points = Estimate(100 * gap.gap, 100 * gap.low, 100 * gap.high)
        doubt = ", so it may be chance" if gap.low <= 0 else ""
        return (
            f"The largest gap is in the share decided “{gap.name.removeprefix('rate_')}”: "
            f"{percent(rates[gap.highest])} of “{segment_name(gap.highest)}” against "
            f"{percent(rates[gap.lowest])} of “{segment_name(gap.lowest)}”. "
            f"In percentage points that is {points}{doubt}."
        )

    @property
    def shift_in_words(self) -> str | None:
        """A remark, if some class is clearly more or less common than the model expected."""
        shifted_classes = self.class_shares[self.class_shares.differs].head(_MOST_SHIFTS_NAMED)
        if shifted_classes.empty:
            return None
        shifts = "; ".join(
            f"“{label}” is {percent(shares.observed)} of them, where it expected {percent(shares.expected)}"
            for label, shares in shifted_classes.iterrows()
        )
        return f"These rows are not what the model expected: {shifts}. It may need retraining."

    def __repr__(self) -> str:
        return f"{_sentences(self)}\n\n{_tables(self)}"

    def _repr_html_(self) -> str:
        paragraphs = "".join(f"<p>{escape(sentence)}</p>" for sentence in _sentences(self).splitlines())
        return f"<div {NO_MATHEMATICS}>{paragraphs}<pre>{escape(_tables(self))}</pre></div>"


def _sentences(evaluation: Evaluation) -> str:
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


def _tables(evaluation: Evaluation) -> str:
    """The tables, with an empty line between them."""
    tables = [*_confusion_tables(evaluation), *_share_tables(evaluation)]
    if len(evaluation.constraints):
        lines = [_limit_in_words(name, limit) for name, limit in evaluation.constraints.iterrows()]
        tables.append("\n".join(["Constraints hold on average, not in each batch. On these rows:", *lines]))
    if evaluation.segments is not None:
        tables.append(_segment_table(evaluation, evaluation.segments))
    return "\n\n".join(tables)


def _cost(evaluation: Evaluation) -> Estimate:
    return Estimate(evaluation.cost, *evaluation.interval)


def _limit_in_words(name: Any, limit: pd.Series) -> str:
    """One line of `Evaluation.constraints`, in words."""
    if np.isnan(limit.value):
        return f"{name}: {limit.verdict}. It needs its column, and {FEWEST_COUNTED} rows of a segment."
    words = f"{name}: {Estimate(limit.value, limit.low, limit.high).as_percent()}, {limit.verdict}"
    if limit.get("segment"):
        words += f" (the worst: {limit.segment})"
    return words


def _savings_in_words(evaluation: Evaluation) -> list[str]:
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


def _constants_to_mention(evaluation: Evaluation) -> dict[Any, tuple[str, Saving]]:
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


def _confusion_tables(evaluation: Evaluation) -> list[str]:
    """The confusion table in rows or weight, and in money."""
    in_order = evaluation.rows.in_stated_order
    unit = "weight" if evaluation.is_weighted else "rows"
    counts = in_order(evaluation.confusion).to_string(float_format=amount)
    costs = in_order(evaluation.confusion_cost).to_string(float_format=_cost(evaluation).shown)
    return [f"Confusion table, in {unit}\n{counts}", f"Cost per row, by kind of outcome\n{costs}"]


def _share_tables(evaluation: Evaluation) -> list[str]:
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


def _segment_table(evaluation: Evaluation, segments: pd.DataFrame) -> str:
    """The figures by segment, and under them the largest gap."""
    table = segments.drop(columns=["cost_low", "cost_high"])
    formats: dict[str, Any] = dict.fromkeys(table.select_dtypes(float), percent)
    formats["cost"] = _cost(evaluation).shown
    text = table.to_string(formatters=formats, na_rep="-")
    gap = evaluation.gap_in_words
    if gap is None:
        return text
    return f"{text}\n{gap}"
