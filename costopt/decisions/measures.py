"""Recall, precision and the rate of each action, for trials and evaluations alike."""

import numpy as np

from costopt._base.arrays import Floats, Ints
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.rule import regret


def right_actions(matrix: CostMatrix, costs: Floats) -> Ints:
    """For each class, the action of its own name, or else the one that costs least on it."""
    regrets = regret(costs)
    cheapest = (regrets if regrets.ndim == 2 else regrets.mean(axis=0)).argmin(axis=1)
    pairs = zip(matrix.classes, cheapest, strict=True)
    return np.array([matrix.actions.index(label) if label in matrix.actions else other for label, other in pairs])


def measures(confusion: Floats, right: Ints) -> dict[str, Floats]:
    """Recall is by class, and the others by action. Each is NaN where there is nothing to count."""
    is_right = np.eye(confusion.shape[1])[right]
    with np.errstate(invalid="ignore"):
        precision = (confusion * is_right).sum(axis=0) / confusion.sum(axis=0)
        return {
            "recall": (confusion * is_right).sum(axis=1) / confusion.sum(axis=1),
            "precision": np.where(is_right.any(axis=0), precision, np.nan),
            "rate": confusion.sum(axis=0) / confusion.sum(),
        }
