"""A model with rows that it did not train on: the input of every figure."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Ints
from costopt._base.tables import row_values
from costopt.data.checks import warned
from costopt.data.checks.order import misordered
from costopt.decisions.constraints.kinds import changed
from costopt.decisions.costs.matrix import relabelled
from costopt.decisions.intervals import warn_if_few_groups
from costopt.decisions.measures import right_actions
from costopt.decisions.rule import Rule
from costopt.decisions.sample import Sample
from costopt.model.parts import ModelParts

if TYPE_CHECKING:
    from costopt.search.result import StudyResult


@dataclass(frozen=True, eq=False)
class Scored:
    model: ModelParts
    sample: Sample
    decisions: Ints
    out_of_fold: bool
    positions: Ints | None = None  # Among the rows that were given, since those of no weight are left out.
    by_risk: "Scored | None" = None  # Where alike rows were summed: the same rows, summed by their risk.
    cautions: tuple[str, ...] = ()

    @cached_property
    def named(self) -> "Scored":
        """For readers, to whom 0 and 1 say nothing: with labels such as "churned = 1"."""
        parts, classes = self.model, self.model.costs.classes
        if parts.target is None or len(classes) > 2 or any(isinstance(label, str) for label in classes):
            return self

        def name(label: Any) -> Any:
            return f"{parts.target} = {label}" if label in classes else label

        costs = relabelled(parts.costs, map(name, classes), map(name, parts.costs.actions))
        constraints = tuple(changed(one, **one._labels(name)) for one in parts.constraints)
        return replace(self, model=replace(parts, costs=costs, constraints=constraints))

    @cached_property
    def costliest_classes(self) -> list[int]:
        """All of them, led by that whose rows lose most through the model's mistakes."""
        sample = self.sample
        losses = sample.losses[np.arange(len(sample.y)), self.decisions]
        return np.argsort(-np.bincount(sample.y, losses, sample.proba.shape[1]), kind="stable").tolist()

    def values_of(self, X: Any, given: Any, role: str) -> Any:
        """A column of X, or values that were given for its rows, for the rows that count."""
        table = self.model.schema.inputs.align(X)
        values = pd.Series(row_values(table, given, role))
        return (self.model.schema.keys(values) if role == "by" else values).iloc[self.positions]

    @cached_property
    def theoretical(self) -> Rule:
        rule = self.model.rule
        if rule is None or rule.prices is not None:
            return Rule.theoretical(rule.kind if rule else "expected_cost", self.sample.costs, self.sample.weights)
        return rule.shrunk(0.0)

    @cached_property
    def right_actions(self) -> Ints:
        return right_actions(self.model.costs, self.sample.costs)


def result_in(source: Any) -> "StudyResult":
    """The study behind a fitted search."""
    if not hasattr(source, "__study_result__"):
        raise TypeError(f"This needs a fitted CostSearchCV, not {source!r:.80}. A saved model does not keep its study.")
    return source.__study_result__()


def model_in(source: Any) -> ModelParts:
    if not hasattr(source, "__model_parts__"):
        raise TypeError(f"This needs a CostModel or one of costopt's fitted classifiers, not {source!r:.80}.")
    return source.__model_parts__()


def scored(
    source: Any, X: Any = None, y: Any = None, sample_weight: Any = None, groups: Any = None, **beside: Any
) -> Scored:
    """The rows given, or without any the search's own out-of-fold rows. `beside` has other values for each row."""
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
    sample, decisions, counted = model.decide(X).labelled(y, sample_weight, groups)
    warn_if_few_groups(sample.weights, sample.groups)
    cautions = misordered(X, y=y, sample_weight=sample_weight, groups=groups, **beside) + model.seen_among(X, counted)
    return Scored(model, sample, decisions, False, counted, cautions=warned(cautions))
