"""The user's own classifier as a member of a model, and the form in which it gets its columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats
from costopt._base.tables import Table
from costopt.data.features.encoding import Encoder, Values, hiding
from costopt.data.features.preprocessing import Features
from costopt.data.schema.column_types import EmptyColumn, RawColumn, TextColumn
from costopt.data.schema.schema import Schema
from costopt.model.classifier import Fitted, last_step
from costopt.model.members.base import Predictor, SavedPredictor
from costopt.model.transformer_file import dump_transformer

ESTIMATOR = "estimator"


class _AsGiven(Features):
    """It hands a wrapper's classifier the features as they came: as an array, if training had no names."""

    def transform(self, features: Table, schema: Schema) -> Values:
        if isinstance(features, pd.DataFrame) and not schema.inputs.named:
            return features.to_numpy()
        return features


def plain_features(schema: Schema) -> Features:
    """The `Features` of a member that has no preprocessor and no derived column."""
    if is_left_unread(schema):
        return _AsGiven(schema.encoder)
    return Features(schema.encoder)


def is_left_unread(schema: Schema) -> bool:
    """Whether this is a wrapper's schema, which reads no column and leaves all of them to its classifier."""
    return all(isinstance(column, RawColumn) for column in schema.columns)


def estimator_input(values: Values, encoder: Encoder, hidden: tuple[int, ...]) -> Any:
    """The matrix as the user's classifier gets it: a DataFrame with categories, and zeros in the `hidden` columns.

    It stays a matrix if it is sparse, or has neither names nor categories.
    """
    # Only a wrapper's encoder is not exact, and its columns are as they were given.
    if not encoder.is_exact or encoder.is_sparse:
        return values

    # Many classifiers refuse a column with no value at all, and a pipeline may name it, so it becomes zeros.
    # So does free text, for which its derived columns stand.
    empty = [
        position for position, column in enumerate(encoder.columns) if isinstance(column, EmptyColumn | TextColumn)
    ]
    visible = hiding(values, [*hidden, *empty])
    is_unnamed = encoder.names == tuple(map(str, range(len(encoder.names))))
    if is_unnamed and not encoder.levels:
        return visible

    names = None if is_unnamed else encoder.names
    frame = pd.DataFrame(visible, columns=names)
    for position, levels in encoder.levels.items():
        if position not in empty:
            codes = np.nan_to_num(visible[:, position], nan=-1).astype(int)
            frame.isetitem(position, pd.Categorical.from_codes(codes, levels))
    return frame


@dataclass(frozen=True, eq=False)
class EstimatorPredictor(Predictor):
    """The user's own fitted classifier. The `hidden` columns are zero for every row, as they were in training."""

    classifier: Fitted
    encoder: Encoder
    hidden: tuple[int, ...] = ()

    @property
    def title(self) -> str:
        estimator = self.classifier.estimator
        if estimator is None:
            return "a constant"
        return type(last_step(estimator)).__name__

    def input_for(self, values: Values) -> Any:
        return estimator_input(values, self.encoder, self.hidden)

    def margins(self, values: Values) -> Floats:
        margins = self.classifier.margins(self.input_for(values))
        if not np.isfinite(margins).all():
            raise ValueError("The estimator gives scores that are not finite.")
        return margins

    @property
    def estimators(self) -> list[Any]:
        return [self.classifier.estimator]

    def importances(self) -> dict[int, float] | None:
        """The estimator's own importances, if it has one for each column. A pipeline's would be of other columns."""
        importances: Any = getattr(self.classifier.estimator, "feature_importances_", None)
        if np.shape(importances) != (len(self.encoder.names),):
            return None
        return dict(enumerate(map(float, importances)))

    def saved(self) -> SavedPredictor:
        stored = self.classifier.to_json() | {"hidden": self.hidden}
        content = dump_transformer(self.classifier.estimator, ESTIMATOR)
        return SavedPredictor("estimator-{}.skops", content, {ESTIMATOR: stored})

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], estimator: Any, encoder: Encoder) -> "EstimatorPredictor":
        return cls(Fitted.from_json(stored, estimator), encoder, tuple(map(int, stored["hidden"])))
