"""Which class a row's explanation speaks for. Contributions push toward a class, but a user may name an action."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from costopt._base.arrays import Ints, Mask
from costopt._base.labels import listed
from costopt._base.tables import Table, column_names
from costopt.decisions.sample import right_actions
from costopt.model.parts import ModelParts


def classes_behind(parts: ModelParts, table: Table, codes: Ints, labels: Sequence[Any]) -> Ints:
    """The position of the class that each row's label stands for, as "decline" stands for "bad".

    Row i has the label `labels[codes[i]]`. Where that may stand for several classes, the row's likeliest is taken.
    """
    is_candidate = np.zeros((len(labels), len(parts.costs.classes)), bool)
    for code, label in enumerate(labels):
        is_candidate[code] = _candidate_classes(parts, label)
    if (is_candidate.sum(axis=1) == 1).all():
        return is_candidate.argmax(axis=1)[codes]  # There is nothing to choose, so the rows need not be scored.
    candidates_proba = np.where(is_candidate[codes], parts.proba(table), -1)
    return candidates_proba.argmax(axis=1)


def _candidate_classes(parts: ModelParts, label: Any) -> Mask:
    """Which classes a label may stand for. A class stands for itself, and an action for those that it is right for.

    An action such as a review is right for no class. It stands for the costlier of two classes, or for any of more.
    """
    classes = parts.costs.classes
    actions = parts.costs.actions
    class_positions = np.arange(len(classes))
    if label in classes:
        return class_positions == classes.index(label)
    if label not in actions:
        choices = listed(dict.fromkeys((*classes, *actions)))
        raise ValueError(f"toward must be one of the classes or actions {choices}, not {label!r}.")

    right_action_by_class = right_actions(parts.costs, parts.averages.mean_costs(parts.costs))
    is_right_for = right_action_by_class == actions.index(label)
    if is_right_for.any():
        return is_right_for
    if len(classes) == 2:
        return class_positions == parts.class_position()
    return np.ones(len(classes), bool)


def decided_classes(parts: ModelParts, table: Table) -> Ints:
    """The class that each row's decision stands for. Without the columns that the rule reads, it is the likeliest."""
    can_decide = set(parts.needed) <= set(column_names(table))
    if can_decide:
        return classes_behind(parts, table, parts.decide(table).decisions, parts.costs.actions)
    return parts.proba(table).argmax(axis=1)
