"""Labelled rows with predicted probabilities, on which rules are tuned, and the measures of their decisions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats, Ints, mean, normalised, row_sums, take
from costopt._base.labels import Label, check_groups, check_weights, encode_labels
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.rule import (
    NO_CONTEXT,
    Context,
    Rule,
    average_cost,
    cost_rows,
    regret,
    true_class_costs,
    unavoidable_costs,
)


@dataclass(frozen=True, eq=False)
class Sample:
    y: Ints
    proba: Floats
    costs: Floats
    weights: Floats | None = None
    groups: Ints | None = None  # Rows of one group are not independent.
    counts: Ints | None = None  # If set, each row is the mean of so many alike ones, and its weight is their total.
    context: Context = NO_CONTEXT

    @classmethod
    def checked(
        cls,
        y: Any,
        classes: Sequence[Label],
        proba: Floats,
        costs: Floats,
        sample_weight: Any,
        groups: Any = None,
        context: Context = NO_CONTEXT,
    ) -> tuple["Sample", Ints]:
        """From a user's labels, weights and groups: the rows whose weight is not zero, and their positions."""
        weights, true = check_weights(sample_weight, len(proba)), encode_labels(y, classes, n_rows=len(proba))
        counted = np.arange(len(proba)) if weights is None else np.flatnonzero(weights)
        sample = cls(true, proba, costs, weights, check_groups(groups, len(proba)), None, context)
        return sample if len(counted) == len(proba) else sample.rows(counted), counted

    @classmethod
    def joined(cls, parts: Sequence["Sample"]) -> "Sample":
        """End to end, with the groups numbered from 0."""

        def join(name: str) -> Any:
            return None if vars(parts[0])[name] is None else np.concatenate([vars(part)[name] for part in parts])

        costs = parts[0].costs if parts[0].costs.ndim == 2 else join("costs")
        groups = None if parts[0].groups is None else np.unique(join("groups"), return_inverse=True)[1]
        return cls(
            join("y"),
            join("proba"),
            costs,
            join("weights"),
            groups,
            join("counts"),
            Context.joined([part.context for part in parts]),
        )

    @property
    def n_rows(self) -> int:
        return len(self.y) if self.counts is None else int(self.counts.sum())

    @cached_property
    def class_shares(self) -> Floats:
        return normalised(np.bincount(self.y, self.weights, self.proba.shape[1]).astype(float))

    def summed(self, *keys: Ints) -> tuple["Sample", Ints]:
        """Rows of one class, weight, group and keys as one, and a position for each. Per-row costs keep them apart.

        Means stay exact. Weights within 1% of each other count as one, which barely moves an interval.
        """
        if self.costs.ndim == 3:
            return self, np.arange(len(self.y))
        keys = (*keys, *self.context.codes.values())
        groups = None if self.groups is None or pd.Index(self.groups).is_unique else pd.factorize(self.groups)[0]
        weights, kinds = np.ones(len(self.y)) if self.weights is None else self.weights, self.y.astype(np.int64)
        for key in (*keys, (100 * np.log(weights / weights.min())).astype(int), *([] if groups is None else [groups])):
            kinds = pd.factorize(kinds * (key.max() + 1) + key)[0]
        firsts, totals = np.zeros(kinds.max() + 1, np.intp), np.bincount(kinds, weights).astype(float)
        firsts[kinds] = np.arange(len(kinds))
        proba = np.column_stack([np.bincount(kinds, weights * column) / totals for column in self.proba.T])
        counts, context = np.bincount(kinds), self.context.rows(firsts)
        return Sample(self.y[firsts], proba, self.costs, totals, take(groups, firsts), counts, context), firsts

    def rows(self, rows: Any) -> "Sample":
        weights, groups, counts = (take(one, rows) for one in (self.weights, self.groups, self.counts))
        return Sample(
            self.y[rows],
            self.proba[rows],
            cost_rows(self.costs, rows),
            weights,
            groups,
            counts,
            self.context.rows(rows),
        )

    def resampled(self, counts: Ints) -> "Sample":
        """Each row `counts` times. As in any bootstrap, each copy of a group is a group of its own."""
        rows = np.repeat(np.arange(len(counts)), counts)
        copies = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
        groups = None if self.groups is None else self.groups[rows] * counts.max() + copies
        return replace(self.rows(rows), groups=groups)

    def decide(self, rule: Rule) -> Ints:
        return rule.decide(self.proba, self.costs, self.context)

    def cost(self, rule: Rule) -> float:
        return average_cost(self.costs, self.y, self.decide(rule), self.weights)

    @cached_property
    def losses(self) -> Floats:
        """Each action's weighted regret on each row, in a unit that does not depend on how the costs were written."""
        regrets = regret(self.costs)
        return self.per_row(np.round(regrets / (regrets.max() or 1.0), 14))

    def loss(self, decisions: Ints) -> float:
        return float(self.losses[np.arange(len(self.y)), decisions].sum())

    def smoothed_costs(self, scale: Floats) -> Floats:
        """Each row's cost, averaged over every ratio that the classes' costs could have around the stated one.

        That is a Brier score in the costs' unit. It moves with every probability, where the cost itself moves only
        when a row crosses a threshold, so it tells two models apart on far fewer rows.
        """
        errors = self.proba * scale
        errors /= row_sums(errors)[:, None]
        errors[np.arange(len(self.y)), self.y] -= 1
        errors *= errors
        return self.unavoidable + scale[self.y] * row_sums(errors) / 2

    def rates(self, decisions: Ints) -> Floats:
        return normalised(np.bincount(decisions, self.weights, self.costs.shape[-1]).astype(float))

    def auc(self, position: int) -> float:
        """The chance that a row of this class is given a higher probability of it than another row. Ties count half."""
        ranks = np.unique(self.proba[:, position], return_inverse=True)[1]
        weights = 1.0 if self.weights is None else self.weights
        hits, others = (np.bincount(ranks, weights * side) for side in (self.y == position, self.y != position))
        return float(hits @ (np.cumsum(others) - others / 2) / (hits.sum() * others.sum() or np.nan))

    @cached_property
    def unavoidable(self) -> Floats:
        return unavoidable_costs(self.costs, self.y)

    def per_row(self, by_class: Floats) -> Floats:
        """A (classes, actions) table looked up for each row's true class, and weighted."""
        values = true_class_costs(by_class, self.y)
        return values if self.weights is None else values * (self.weights / mean(self.weights, None))[:, None]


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
