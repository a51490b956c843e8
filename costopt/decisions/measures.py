"""Recall, precision and the rate of each action, for trials and evaluations alike."""

import numpy as np
from numpy.typing import NDArray

from costopt._base.arrays import Floats, Ints
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.rule import regret, true_class_costs
from costopt.decisions.sample import Sample


def right_actions(matrix: CostMatrix, costs: Floats) -> Ints:
    """For each class, the action of its own name, or else the one that costs least on it."""
    regrets = regret(costs)
    cheapest = (regrets if regrets.ndim == 2 else regrets.mean(axis=0)).argmin(axis=1)
    pairs = zip(matrix.classes, cheapest, strict=True)
    return np.array([matrix.actions.index(label) if label in matrix.actions else other for label, other in pairs])


def catching_actions(costs: Floats, right: Ints, weights: Floats | None) -> NDArray[np.bool_]:
    """By class: its right action, and any such as a review, which is right for no class but beats the worst action."""
    means = costs if costs.ndim == 2 else np.average(costs, axis=0, weights=weights)
    is_right = np.eye(means.shape[1], dtype=bool)[right]
    return is_right | (~is_right.any(axis=0) & (means < means.max(axis=1, keepdims=True)))


def money_caught(sample: Sample, decisions: Ints, right: Ints, catching: NDArray[np.bool_]) -> Floats:
    """By class, the share of the stakes that is caught. A row's stake is what the right action saves over the worst."""
    worst, rows = np.average(sample.costs, axis=0, weights=sample.weights).argmax(axis=1), np.arange(len(sample.y))
    costs = true_class_costs(sample.costs, sample.y)
    stakes = (costs[rows, worst[sample.y]] - costs[rows, right[sample.y]]).clip(0)
    stakes = stakes if sample.weights is None else stakes * sample.weights
    caught, whole = (np.bincount(sample.y, stakes * part, len(right)) for part in (catching[sample.y, decisions], 1))
    return caught / np.where(whole > 0, whole, np.nan)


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
