"""What the two wrappers share. They train as a search with `estimator=` does, but on the columns as they were given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import Tags, get_tags

from costopt.data.checks.repeats import HashedRows
from costopt.data.checks.training_rows import TrainingRows
from costopt.data.dataset import Dataset
from costopt.data.schema.column_types import RawColumn
from costopt.data.schema.input_names import Inputs
from costopt.data.schema.schema import Schema
from costopt.data.splits import Split
from costopt.decisions.decider import Decider
from costopt.estimators.base import CostClassifier
from costopt.learners.base import FoldFit, Settings
from costopt.learners.estimator import Estimator
from costopt.learners.trainer import FitRequest, Trainer
from costopt.model.class_averages import ClassAverages
from costopt.model.members.ensemble import Ensemble, Member
from costopt.model.parts import ModelParts


class WrappingClassifier(CostClassifier):
    """A cost classifier around the user's `estimator`."""

    estimator: Any
    ignore: Any

    def _trainer(self, data: Dataset, splits: Sequence[Split], seed: int) -> Trainer:
        inputs = Inputs.of(data.table, self.ignore)
        schema = Schema(inputs, tuple(map(RawColumn, inputs.features))).with_others(
            data.table, data.stated, data.amounts
        )
        return Trainer(data, schema, splits, None, seed, "cpu", Estimator(self.estimator), quick_bags=False)

    def __sklearn_tags__(self) -> Tags:
        tags, own = super().__sklearn_tags__(), get_tags(self.estimator).input_tags
        tags.input_tags.allow_nan, tags.input_tags.sparse = own.allow_nan, own.sparse
        return tags


def fit_fold(trainer: Trainer, fold: int | None, settings: Settings | None = None) -> FoldFit:
    return trainer.fit(FitRequest(settings or {}, fold), 0, lambda: False)


def ensemble_of(trainer: Trainer, fits: Sequence[FoldFit], weights: Sequence[float]) -> Ensemble:
    features, name = trainer.folds[0].features, trainer.learner.name
    members = [Member(fit.predictor, features, weight, name) for fit, weight in zip(fits, weights, strict=True)]
    return Ensemble(trainer.schema, members, np.zeros(len(trainer.scale)))


def model_of(models: Ensemble, data: Dataset, decider: Decider, constraints: Any = ()) -> ModelParts:
    ensemble = replace(models, members=[member for member in models.members if member.weight])
    parts = ModelParts(data.matrix, tuple(constraints), ensemble, decider, ClassAverages.of(data, models.schema), None)
    return replace(parts, training_rows=TrainingRows.of(HashedRows.of(models.schema, data.table, data.y)))
