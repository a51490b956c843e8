"""Constraints from flags such as --min-recall bad=0.9."""

from collections.abc import Sequence
from typing import Any

import click

from costopt.cli.options import name_and_value
from costopt.cli.reading.cost_file import cost_cell
from costopt.cli.reading.labels import respell
from costopt.data.io.csv import Dialect
from costopt.decisions.constraints.kinds import (
    Constraint,
    MaxRate,
    MinPrecision,
    MinRatio,
    MinRecall,
    changed,
    is_same_limit,
)
from costopt.decisions.costs.matrix import CostMatrix

_LIMIT_FLAGS = ("min_recall", "min_precision", "max_rate", "min_ratio")


def constraints_from(flags: dict[str, Any], costs: CostMatrix) -> list[Constraint]:
    """The limits that the flags state, and those of the model of --like that no flag replaces."""
    per = flags["limits_per"]
    new_limits = [_limit(flag, text, costs, per) for flag in _LIMIT_FLAGS for text in flags[flag]]
    if per and not any(limit.per for limit in new_limits):
        raise click.UsageError("--limits-per needs --min-recall, --min-precision or --max-rate.")

    old_limits = flags["like"].constraints if flags["like"] else ()
    limits = _joined(old_limits, new_limits)
    if flags["confidence"] is None:
        return limits
    if not limits:
        raise click.UsageError("--confidence needs --min-recall, --min-precision, --max-rate or --min-ratio.")
    return [changed(limit, confidence=flags["confidence"]) for limit in limits]


def _limit(flag: str, text: str, costs: CostMatrix, per: str | None) -> Constraint:
    """The constraint of one flag, whose text is such as "bad=0.9" or "review=10%"."""
    subject, share_text = name_and_value(text)
    share: Any = cost_cell(share_text, Dialect())  # The constraint refuses anything but a share.
    if flag == "max_rate":
        return MaxRate(_actions(subject, costs), share, per=per)
    if flag == "min_ratio":
        actions_text, _, column = subject.rpartition(":")
        if not actions_text:
            raise click.UsageError("--min-ratio needs the form ACTION:COL=SHARE, such as approve:sex=0.8.")
        return MinRatio(_actions(actions_text, costs), share, by=column)
    label, actions = _class_and_actions(subject, costs)
    kind = MinRecall if flag == "min_recall" else MinPrecision
    return kind(label, share, actions=actions, per=per)


def _class_and_actions(text: str, costs: CostMatrix) -> tuple[Any, Any]:
    """The two parts of LABEL:ACTION,ACTION, with None if it names no actions. A label may itself hold a colon."""
    whole_label = respell(text, costs.classes)
    if whole_label in costs.classes or ":" not in text:
        return whole_label, None
    label_text, _, actions_text = text.rpartition(":")
    actions = _actions(actions_text, costs) if actions_text else None
    return respell(label_text, costs.classes), actions


def _actions(text: str, costs: CostMatrix) -> Any:
    """One action, or a list if the text has commas. An action may itself hold a comma."""
    whole_action = respell(text, costs.actions)
    if whole_action in costs.actions or "," not in text:
        return whole_action
    return [respell(action, costs.actions) for action in text.split(",")]


def _joined(old_limits: Sequence[Constraint], new_limits: Sequence[Constraint]) -> list[Constraint]:
    """The old limits that stay, and then the new. A new limit that replaces an old one keeps its confidence."""
    staying = []
    successors = list(new_limits)
    for old_limit in old_limits:
        positions = [position for position, limit in enumerate(successors) if is_same_limit(old_limit, limit)]
        for position in positions:
            successors[position] = changed(successors[position], confidence=old_limit.confidence)
        if not positions:
            staying.append(old_limit)
    return staying + successors
