"""Fitting and asking any scikit-learn classifier."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Tags, get_tags

from costopt._base.arrays import Ints, take
from costopt._base.tables import Table, as_table, take_rows
from costopt.data.checks.repeats import HashedRows
from costopt.data.checks.training_rows import TrainingRows
from costopt.data.dataset import Dataset
from costopt.data.features.preprocessing import Features
from costopt.data.schema.column_types import RawColumn
from costopt.data.schema.input_names import Inputs
from costopt.data.schema.schema import Schema
from costopt.decisions.decider import Decider
from costopt.estimators.base import CostClassifier
from costopt.model.class_averages import ClassAverages
from costopt.model.classifier import Fitted
from costopt.model.members.ensemble import Ensemble, Member
from costopt.model.parts import ModelParts


class _OnRawColumns(Ensemble):
    """A user's classifier does its own encoding."""

    def matrices(self, table: Table) -> list[Any]:
        return [features_of(self.schema.inputs, table)] * len(self.members)


def ensemble_of(fitted: list[Fitted], weights: Sequence[float], inputs: Inputs) -> Ensemble:
    schema = Schema(inputs, tuple(map(RawColumn, inputs.features)))
    members = [Member(one, Features(schema.encoder), weight) for one, weight in zip(fitted, weights, strict=True)]
    return _OnRawColumns(schema, members, np.zeros(fitted[0].n_classes))


def model_of(models: Ensemble, data: Dataset, decider: Decider, constraints: Any = ()) -> ModelParts:
    ensemble = replace(models, members=[member for member in models.members if member.weight])
    parts = ModelParts(data.matrix, tuple(constraints), ensemble, decider, ClassAverages.of(data, models.schema), None)
    return replace(parts, training_rows=TrainingRows.of(HashedRows.of(models.schema, data.table, data.y)))


class WrappingClassifier(CostClassifier):
    """A cost classifier around the user's `estimator`."""

    estimator: Any

    def _fit_on(self, data: Dataset, inputs: Inputs, rows: Ints, y: Ints) -> Fitted:
        features = features_of(inputs, data.table, rows)
        return Fitted.of(self.estimator, features, y[rows], take(data.weights, rows), len(data.matrix.classes))

    def __sklearn_tags__(self) -> Tags:
        tags, own = super().__sklearn_tags__(), get_tags(self.estimator).input_tags
        tags.input_tags.allow_nan, tags.input_tags.sparse = own.allow_nan, own.sparse
        return tags


def require_scores(estimator: Any, *methods: str) -> None:
    if isinstance(estimator, type) or not any(hasattr(estimator, method) for method in methods):
        raise TypeError(
            f"estimator must be an instance of a classifier with {' or '.join(methods)}, not {estimator!r}."
        )


def features_of(inputs: Inputs, table: Table, rows: Ints | None = None) -> Any:
    """The columns that the wrapped classifier sees, as an array if X had no names."""
    features = inputs.select(as_table(table) if rows is None else take_rows(table, rows))
    return features.to_numpy() if isinstance(features, pd.DataFrame) and not inputs.named else features
