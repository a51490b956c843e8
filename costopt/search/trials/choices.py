"""Choices of a categorical parameter that Optuna cannot store, such as tuples or scalers, get labels that it can."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from costopt.learners.base import text_of


def by_label(choices: Sequence[Any]) -> dict[Any, Any]:
    """Each choice under the label that stands for it among a trial's parameters."""
    choices_by_label: dict[Any, Any] = {}
    for position, choice in enumerate(choices):
        if isinstance(choice, np.generic):
            choice = choice.item()
        if isinstance(choice, bool | int | float | str | None):
            choices_by_label[choice] = choice
            continue
        label = text_of(choice)
        if label in choices_by_label:  # Two lambdas, for example, are written alike.
            label = f"{label} ({position})"
        choices_by_label[label] = choice
    return choices_by_label
