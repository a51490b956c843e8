"""A model with rows that it did not train on: the input of every figure."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from costopt.decisions.arrays import Ints
from costopt.decisions.intervals import warn_if_few_groups
from costopt.decisions.labels import check_groups, check_weights, encode_labels
from costopt.decisions.measures import right_actions
from costopt.decisions.rule import Rule
from costopt.decisions.sample import Sample
from costopt.model.cost_model import CostModel

if TYPE_CHECKING:
    from costopt.search.result import StudyResult


@dataclass(frozen=True, eq=False)
class Scored:
    model: CostModel
    sample: Sample
    decisions: Ints
    out_of_fold: bool

    @cached_property
    def theoretical(self) -> Rule:
        rule = self.model.rule_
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
    return Scored(model, sample.rows(counted), prediction.decisions[counted], False)
