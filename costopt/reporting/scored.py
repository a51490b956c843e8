"""A model with rows that it did not train on: the input of every figure."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Ints
from costopt._base.labels import check_groups, check_weights, encode_labels
from costopt._base.tables import Table, column_of
from costopt.api.cost_model import CostModel
from costopt.decisions.constraints.kinds import constraint_from_json, constraint_to_json
from costopt.decisions.costs.matrix import costs_from_json, costs_to_json
from costopt.decisions.intervals import warn_if_few_groups
from costopt.decisions.measures import right_actions
from costopt.decisions.rule import Rule
from costopt.decisions.sample import Sample

if TYPE_CHECKING:
    from costopt.search.result import StudyResult


@dataclass(frozen=True, eq=False)
class Scored:
    model: CostModel
    sample: Sample
    decisions: Ints
    out_of_fold: bool
    positions: Ints | None = None  # Among the rows that were given, since those of no weight are left out.
    by_risk: "Scored | None" = None  # Where alike rows were summed: the same rows, summed by their risk.

    @cached_property
    def named(self) -> "Scored":
        """For readers, to whom 0 and 1 say nothing: with labels such as "churned = 1"."""
        parts = self.model.__model_parts__()
        classes, stored = parts.costs.classes, costs_to_json(parts.costs)
        if parts.target is None or len(classes) > 2 or any(isinstance(label, str) for label in classes):
            return self

        def name(label: Any) -> Any:
            if isinstance(label, list | tuple):
                return [name(one) for one in label]
            return f"{parts.target} = {label}" if label in classes else label

        costs = costs_from_json(stored | {side: name(stored[side]) for side in ("classes", "actions")})
        constraints = tuple(
            constraint_from_json(
                {key: name(one) if key in ("label", "action", "actions") else one for key, one in own.items()}
            )
            for own in map(constraint_to_json, parts.constraints)
        )
        return replace(self, model=CostModel(replace(parts, costs=costs, constraints=constraints)))

    @cached_property
    def costliest_classes(self) -> list[int]:
        """All of them, led by that whose rows lose most through the model's mistakes."""
        sample = self.sample
        losses = sample.losses[np.arange(len(sample.y)), self.decisions]
        return np.argsort(-np.bincount(sample.y, losses, sample.proba.shape[1]), kind="stable").tolist()

    def values_of(self, X: Any, given: Any, role: str) -> Any:
        """A column of X, or values that were given for its rows, for the rows that count."""
        table = self.model.input_schema_.inputs.align(X)
        return pd.Series(row_values(table, given, role)).iloc[self.positions]

    @cached_property
    def theoretical(self) -> Rule:
        rule = self.model.rule_
        if rule is None or rule.prices is not None:
            return Rule.theoretical(rule.kind if rule else "expected_cost", self.sample.costs, self.sample.weights)
        return rule.shrunk(0.0)

    @cached_property
    def right_actions(self) -> Ints:
        return right_actions(self.model.costs, self.sample.costs)


def row_values(table: Table, given: Any, role: str) -> Any:
    """`given` is a column's name, or one value for each row."""
    if isinstance(given, str | int):
        if (column := column_of(table, given)) is None:
            raise ValueError(f"{role} names the column {given!r}, which X lacks.")
        return column
    if np.ndim(given) != 1 or len(given) != table.shape[0]:
        raise ValueError(f"{role} must be a column's name, or have one value for each of the {table.shape[0]:,} rows.")
    return given


def result_in(source: Any) -> "StudyResult":
    """The study behind a fitted search."""
    if not hasattr(source, "__study_result__"):
        raise TypeError(f"This needs a fitted CostSearchCV, not {source!r:.80}. A saved model does not keep its study.")
    return source.__study_result__()


def model_in(source: Any) -> CostModel:
    if not hasattr(source, "__cost_model__"):
        raise TypeError(f"This needs a CostModel or one of costopt's fitted classifiers, not {source!r:.80}.")
    return source.__cost_model__()


def scored(source: Any, X: Any = None, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Scored:
    """The rows given, or without any the search's own out-of-fold rows."""
    if isinstance(source, Scored):
        return source
    model = model_in(source)
    if X is None and y is None:
        if not hasattr(source, "__study_result__"):
            raise ValueError("A model does not keep its training rows. Pass X and y that it has not seen.")
        if sample_weight is not None or groups is not None:
            warnings.warn(
                "sample_weight and groups describe the rows in X and y, and none were given, so they are not used. "
                "The search's own rows keep the weights and groups that they were fitted with.",
                stacklevel=3,
            )
        result = result_in(source)
        return Scored(model, result.sample, result.decisions, True)
    prediction = model.decide(X)
    n_rows = len(prediction.decisions)
    weights, true = check_weights(sample_weight, n_rows), encode_labels(y, model.costs.classes, n_rows=n_rows)
    sample = Sample(true, prediction.proba, prediction.costs, weights, check_groups(groups, n_rows))
    warn_if_few_groups(weights, sample.groups)
    counted = np.arange(n_rows) if weights is None else np.flatnonzero(weights)
    return Scored(model, sample.rows(counted), prediction.decisions[counted], False, counted)
