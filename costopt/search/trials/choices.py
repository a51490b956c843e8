"""Choices of a categorical parameter that Optuna cannot store, such as tuples or scalers, get labels that it can."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from costopt.learners.base import text_of


def by_label(choices: Sequence[Any]) -> dict[Any, Any]:
    """Each choice under the label that stands for it among a trial's parameters."""
    labelled: dict[Any, Any] = {}
    for position, choice in enumerate(choices):
        if isinstance(choice, np.generic):
            choice = choice.item()
        if isinstance(choice, bool | int | float | str | None):
            labelled[choice] = choice
            continue
        label = text_of(choice)
        if label in labelled:  # Two lambdas, for example, are written alike.
            label = f"{label} ({position})"
        labelled[label] = choice
    return labelled
