"""Labelled rows with predicted probabilities, on which rules are tuned, and the measures of their decisions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints, Mask, divisor, mean, normalised, row_sums, take
from costopt._base.labels import Label, check_groups, check_weights, encode_labels
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.rule import (
    NO_CONTEXT,
    Context,
    Rule,
    average_cost,
    averaged_over_rows,
    cost_rows,
    regret,
    true_class_costs,
    unavoidable_costs,
)


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows whose true class is known, each with a model's probabilities and with its costs.

    It is all that is needed to tune a rule, or to measure what its decisions cost. It holds arrays only: no features,
    no model and no labels. Classes and actions are positions in the bound cost matrix.
    """

    y: Ints  # Each row's true class.
    proba: Floats  # Rows by classes.
    costs: Floats  # Classes by actions, or one such table for each row.
    weights: Floats | None = None
    groups: Ints | None = None  # Rows of one group are not independent.
    counts: Ints | None = None  # If set, each row is the mean of so many alike ones, and its weight is their total.
    context: Context = NO_CONTEXT  # Each row's segment or group, for the limits that go by a column.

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
        """A sample from a user's labels, weights and groups, and the positions of the rows that are in it.

        Rows with a weight of zero are left out.
        """
        n_rows = len(proba)
        weights = check_weights(sample_weight, n_rows)
        true_classes = encode_labels(y, classes, n_rows=n_rows)
        sample = cls(true_classes, proba, costs, weights, check_groups(groups, n_rows), context=context)
        if weights is None or weights.all():
            return sample, np.arange(n_rows)
        counted_rows = np.flatnonzero(weights)
        return sample.rows(counted_rows), counted_rows

    @classmethod
    def joined(cls, parts: Sequence["Sample"]) -> "Sample":
        """Several samples end to end, with the groups numbered from 0."""
        costs = parts[0].costs
        if costs.ndim == 3:
            costs = np.concatenate([part.costs for part in parts])
        groups = _end_to_end([part.groups for part in parts])
        if groups is not None:
            _, groups = np.unique(groups, return_inverse=True)
        return cls(
            y=np.concatenate([part.y for part in parts]),
            proba=np.concatenate([part.proba for part in parts]),
            costs=costs,
            weights=_end_to_end([part.weights for part in parts]),
            groups=groups,
            counts=_end_to_end([part.counts for part in parts]),
            context=Context.joined([part.context for part in parts]),
        )

    @property
    def n_rows(self) -> int:
        """How many rows it stands for, which is more than it holds if it has been summed."""
        return len(self.y) if self.counts is None else int(self.counts.sum())

    @cached_property
    def class_shares(self) -> Floats:
        """Each class's share of the weight."""
        return normalised(np.bincount(self.y, self.weights, self.proba.shape[1]).astype(float))

    def summed(self, *keys: Ints) -> tuple["Sample", Ints]:
        """A smaller sample in which alike rows are one, and for each of its rows the position of one original.

        Rows are alike if they have the same class, weight, group, segments and `keys`. Means stay exact. Costs that
        differ by row keep all the rows apart.

        The sample must not have `counts` yet. A Dask table's may have them, but it goes only to `evaluate`, which does
        not sum it again. No weight may be zero, and `checked` leaves such rows out.
        """
        if self.costs.ndim == 3:
            return self, np.arange(len(self.y))
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        # Weights within 1% of each other count as one, which barely moves an interval.
        weight_steps = (100 * np.log(weights / weights.min())).astype(int)
        all_keys = [*keys, *self.context.codes.values(), weight_steps]
        groups = None
        if self.groups is not None and not pd.Index(self.groups).is_unique:
            groups, _ = pd.factorize(self.groups)
            all_keys.append(groups)

        # Each row's kind is a number for its combination of the class and the keys.
        kinds = self.y.astype(np.int64)
        for key in all_keys:
            kinds, _ = pd.factorize(kinds * (key.max() + 1) + key)
        examples = np.zeros(kinds.max() + 1, np.intp)
        examples[kinds] = np.arange(len(kinds))

        total_weights = np.bincount(kinds, weights).astype(float)
        mean_proba = np.column_stack([np.bincount(kinds, weights * column) / total_weights for column in self.proba.T])
        smaller = Sample(
            y=self.y[examples],
            proba=mean_proba,
            costs=self.costs,
            weights=total_weights,
            groups=take(groups, examples),
            counts=np.bincount(kinds),
            context=self.context.rows(examples),
        )
        return smaller, examples

    def rows(self, rows: Any) -> "Sample":
        """Some of the rows, by their positions or by a mask."""
        return Sample(
            y=self.y[rows],
            proba=self.proba[rows],
            costs=cost_rows(self.costs, rows),
            weights=take(self.weights, rows),
            groups=take(self.groups, rows),
            counts=take(self.counts, rows),
            context=self.context.rows(rows),
        )

    def decide(self, rule: Rule) -> Ints:
        """The rule's action for each row."""
        return rule.decide(self.proba, self.costs, self.context)

    def cost(self, rule: Rule) -> float:
        """The mean cost of the rule's decisions."""
        return average_cost(self.costs, self.y, self.decide(rule), self.weights)

    @cached_property
    def losses(self) -> Floats:
        """Each action's weighted regret, as rows by actions. The unit is the largest regret, whatever the currency."""
        regrets = regret(self.costs)
        # A float holds almost 16 digits. Rounding to 14 removes the noise that a change of currency leaves in the last.
        return self.per_row(np.round(regrets / divisor(regrets.max()), 14))

    def loss(self, decisions: Ints) -> float:
        """The total of the `losses` of these decisions."""
        return float(self.losses[np.arange(len(self.y)), decisions].sum())

    def smoothed_costs(self, scale: Floats) -> Floats:
        """Give each row a cost that changes smoothly with its probabilities. `scale` is each class's worst regret.

        It is the row's unavoidable cost, plus a Brier score in the costs' unit. The probabilities are multiplied by
        `scale`, and brought back to a sum of 1. Their squared errors are added up, and halved so that the most is 1.
        That is multiplied by the scale of the true class.

        With a scale of (1, 4), the probabilities (0.8, 0.2) become (0.5, 0.5). A row of the second class then gets
        4 * (0.25 + 0.25) / 2 = 1.

        It moves with every probability, where the cost itself moves only when a row crosses a threshold, so it tells
        two models apart on far fewer rows.
        """
        # One array is reused to save memory. It holds the cost-weighted probabilities, and then their squared errors.
        errors = self.proba * scale
        errors /= row_sums(errors)[:, None]
        errors[np.arange(len(self.y)), self.y] -= 1
        errors *= errors
        return self.unavoidable + scale[self.y] * row_sums(errors) / 2

    def rates(self, decisions: Ints) -> Floats:
        """Each action's share of the weight."""
        return normalised(np.bincount(decisions, self.weights, self.costs.shape[-1]).astype(float))

    def auc(self, position: int) -> float:
        """The chance that a row of this class is given a higher probability of it than another row. Ties count half.

        It is NaN unless there are rows of both sorts.
        """
        from sklearn.metrics import roc_auc_score  # A loaded model that only predicts need not wait for this import.

        is_in_class = self.y == position
        has_weight = slice(None) if self.weights is None else self.weights > 0
        if len(np.unique(is_in_class[has_weight])) < 2:
            return np.nan
        return float(roc_auc_score(is_in_class, self.proba[:, position], sample_weight=self.weights))

    @cached_property
    def unavoidable(self) -> Floats:
        """What each row would cost if its class were known."""
        return unavoidable_costs(self.costs, self.y)

    def per_row(self, table: Floats) -> Floats:
        """For each row, the line of `table` for its true class, times its weight over the mean weight: rows by actions.

        `table` is classes by actions, or one such for each row. It may hold costs, or the 0s and 1s of what a limit
        counts. With the costs [[0, 1], [5, 0]] and no weights, a row of the second class gets [5, 0].
        """
        values = true_class_costs(table, self.y)
        if self.weights is None:
            return values
        return values * (self.weights / mean(self.weights, None))[:, None]


def _end_to_end(arrays: Sequence[Any]) -> Any:
    """Optional arrays joined into one, or None if they are None."""
    return None if arrays[0] is None else np.concatenate(arrays)


def right_actions(matrix: CostMatrix, costs: Floats) -> Ints:
    """For each class, the action of its own name, or else the one that costs least on it."""
    actions = averaged_over_rows(regret(costs)).argmin(axis=1)
    for position, label in enumerate(matrix.classes):
        if label in matrix.actions:
            actions[position] = matrix.actions.index(label)
    return actions


def catching_actions(costs: Floats, right: Ints, weights: Floats | None) -> Mask:
    """Which actions count as catching each class: classes by actions.

    They are its `right` action, and any such as a review, which is right for no class but beats the worst action.
    """
    mean_costs = averaged_over_rows(costs, weights)
    is_right = np.eye(mean_costs.shape[1], dtype=bool)[right]
    is_right_for_none = ~is_right.any(axis=0)
    beats_the_worst = mean_costs < mean_costs.max(axis=1, keepdims=True)
    return is_right | (is_right_for_none & beats_the_worst)


def money_caught(sample: Sample, decisions: Ints, right: Ints, catching: Mask) -> Floats:
    """By class, the share of the stakes that is caught, for costs that differ by row.

    A row's stake is what the right action saves on it, over the action that is worst for its class on average.
    """
    worst = np.average(sample.costs, axis=0, weights=sample.weights).argmax(axis=1)
    rows = np.arange(len(sample.y))
    costs = true_class_costs(sample.costs, sample.y)
    stakes = (costs[rows, worst[sample.y]] - costs[rows, right[sample.y]]).clip(0)
    if sample.weights is not None:
        stakes = stakes * sample.weights
    caught_stakes = np.bincount(sample.y, stakes * catching[sample.y, decisions], len(right))
    all_stakes = np.bincount(sample.y, stakes, len(right))
    return caught_stakes / np.where(all_stakes > 0, all_stakes, np.nan)


def measures(confusion: Floats, right: Ints) -> dict[str, Floats]:
    """Each class's recall, and each action's precision and rate. Each is NaN where there is nothing to count.

    `confusion` is classes by actions, and `right` has the right action of each class. The keys are "recall",
    "precision" and "rate".
    """
    is_right = np.eye(confusion.shape[1])[right]
    correct = confusion * is_right
    with np.errstate(invalid="ignore"):
        precision = correct.sum(axis=0) / confusion.sum(axis=0)
        return {
            "recall": correct.sum(axis=1) / confusion.sum(axis=1),
            "precision": np.where(is_right.any(axis=0), precision, np.nan),
            "rate": confusion.sum(axis=0) / confusion.sum(),
        }
