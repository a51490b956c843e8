"""Fitting and asking any scikit-learn classifier."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import has_fit_parameter

from costopt.data.column_names import Inputs
from costopt.data.columns import RawColumn
from costopt.data.dataset import Dataset
from costopt.data.preprocessing import Features
from costopt.data.schema import Schema
from costopt.decisions.arrays import Floats, Ints, by_class, softmax
from costopt.decisions.decider import Decider
from costopt.decisions.tables import Table, as_table, take_rows
from costopt.model.class_averages import ClassAverages
from costopt.model.cost_model import CostModel
from costopt.model.ensemble import Ensemble, Member
from costopt.model.parts import ModelParts

_LEAST_PROBABILITY = 1e-7


class Fitted:
    """A classifier that answers for all classes. It is fitted on those present, numbered from 0 as XGBoost's needs."""

    def __init__(self, estimator: Any, features: Any, y: Ints, weights: Floats | None, n_classes: int) -> None:
        self.present, codes = np.unique(y, return_inverse=True)
        self.n_classes = n_classes
        self.estimator = None
        if len(self.present) > 1:
            self.estimator = clone(estimator).fit(features, codes, **_weight_argument(estimator, weights))

    def margins(self, features: Any) -> Floats:
        """Log probabilities, or the decision function where there are none."""
        known = np.zeros((features.shape[0], 1))
        if hasattr(self.estimator, "predict_proba"):
            known = np.log(np.maximum(self.proba(features)[:, self.present], _LEAST_PROBABILITY))
        elif self.estimator is not None:
            known = by_class(self.estimator.decision_function(features))
        margins = np.repeat(known.max(axis=1, keepdims=True) + np.log(_LEAST_PROBABILITY), self.n_classes, axis=1)
        margins[:, self.present] = known
        return margins

    def proba(self, features: Any) -> Floats:
        if self.estimator is None or not hasattr(self.estimator, "predict_proba"):
            return softmax(self.margins(features))
        proba = np.zeros((features.shape[0], self.n_classes))
        proba[:, self.present] = self.estimator.predict_proba(features)
        return proba


class _OnRawColumns(Ensemble):
    """A user's classifier does its own encoding."""

    def matrices(self, table: Table) -> list[Any]:
        return [features_of(self.schema.inputs, table)] * len(self.members)


def ensemble_of(fitted: list[Fitted], weights: Sequence[float], inputs: Inputs) -> Ensemble:
    schema = Schema(inputs, tuple(map(RawColumn, inputs.features)))
    members = [Member(one, Features(schema.encoder), weight) for one, weight in zip(fitted, weights, strict=True)]
    return _OnRawColumns(schema, members, np.zeros(fitted[0].n_classes))


def model_of(models: Ensemble, data: Dataset, decider: Decider, constraints: Any = ()) -> CostModel:
    ensemble = replace(models, members=[member for member in models.members if member.weight])
    averages = ClassAverages.of(data, models.schema)
    return CostModel(ModelParts(data.matrix, tuple(constraints), ensemble, decider, averages, None))


def _weight_argument(estimator: Any, weights: Floats | None) -> dict[str, Floats]:
    if weights is None:
        return {}
    if isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, last = estimator.steps[-1]
        return {f"{name}__{key}": value for key, value in _weight_argument(last, weights).items()}
    if (
        not has_fit_parameter(estimator, "sample_weight")
        and not hasattr(estimator, "estimator")
        and not isinstance(estimator, Pipeline)
    ):
        raise ValueError(
            f"{type(estimator).__name__} does not take sample_weight, so the weights could not count in training."
        )
    return {"sample_weight": weights}


def require_scores(estimator: Any, *methods: str) -> None:
    if isinstance(estimator, type) or not any(hasattr(estimator, method) for method in methods):
        raise TypeError(
            f"estimator must be an instance of a classifier with {' or '.join(methods)}, not {estimator!r}."
        )


def features_of(inputs: Inputs, table: Table, rows: Ints | None = None) -> Any:
    """The columns that the wrapped classifier sees, as an array if X had no names."""
    features = inputs.select(as_table(table) if rows is None else take_rows(table, rows))
    return features.to_numpy() if isinstance(features, pd.DataFrame) and not inputs.named else features


def inherit_input_tags(tags: Tags, estimator: Any) -> Tags:
    own = get_tags(estimator).input_tags
    tags.input_tags.allow_nan, tags.input_tags.sparse = own.allow_nan, own.sparse
    return tags
