"""What the three classifiers share."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_is_fitted

from costopt._base.arrays import Floats
from costopt.api.cost_model import CostModel
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.description import Description
from costopt.model.parts import ModelParts
from costopt.model.prediction import Prediction


class CostClassifier(ClassifierMixin, BaseEstimator):
    costs: CostMatrix

    def __cost_model__(self) -> CostModel:
        check_is_fitted(self)
        return self._model

    def __model_parts__(self) -> ModelParts:
        return self.__cost_model__().__model_parts__()

    def predict(self, X: Any) -> NDArray[Any]:
        """The action for each row."""
        return self.__cost_model__().predict(X)

    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities of the true classes, in the order of `classes_`."""
        return self.__cost_model__().predict_proba(X)

    def decide(self, X: Any) -> Prediction:
        """Probabilities, costs and actions in one pass. See `CostModel.decide`."""
        return self.__cost_model__().decide(X)

    def expected_costs(self, X: Any) -> pd.DataFrame:
        """Each action's expected cost on each row, for ranking a queue."""
        return self.__cost_model__().expected_costs(X)

    def allocate(self, X: Any, capacity: Mapping[Any, float], *, per: Any = None, size: Any = None) -> NDArray[Any]:
        """The cheapest actions for a batch that pass no capacity. See `CostModel.allocate`."""
        return self.__cost_model__().allocate(X, capacity, per=per, size=size)

    def estimate_base_rates(self, X: Any, sample_weight: Any = None) -> dict[Any, float]:
        """Each class's share of these unlabelled rows. See `CostModel.estimate_base_rates`."""
        return self.__cost_model__().estimate_base_rates(X, sample_weight)

    def describe_rule(self) -> Description:
        """How it decides, in words."""
        return self.__cost_model__().describe_rule()

    def with_thresholds(self, thresholds: Mapping[Any, float]) -> CostModel:
        """A new model that decides with these thresholds."""
        return self.__cost_model__().with_thresholds(thresholds)

    def with_costs(self, costs: CostMatrix) -> CostModel:
        """A new model for other costs. See `CostModel.with_costs`."""
        return self.__cost_model__().with_costs(costs)

    def with_base_rates(self, rates: Mapping[Any, float]) -> CostModel:
        """A new model for rows in which the classes have these shares."""
        return self.__cost_model__().with_base_rates(rates)

    def recalibrate(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> CostModel:
        """A new model, calibrated on newly labelled rows."""
        return self.__cost_model__().recalibrate(X, y, sample_weight, groups)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Minus the mean cost per row, so that higher is better."""
        return self.__cost_model__().score(X, y, sample_weight)

    def _store(self, arguments: dict[str, Any]) -> None:
        """A scikit-learn constructor only keeps each argument under its own name."""
        self.__dict__.update({name: value for name, value in arguments.items() if name not in ("self", "__class__")})

    def _costs_for(self, y: Any) -> CostMatrix:
        if getattr(y, "shape", (0,))[1:] == (1,):
            warnings.warn(
                "A column-vector y was passed when a 1d array was expected.", DataConversionWarning, stacklevel=3
            )
        return self.costs

    def _set_model(self, parts: ModelParts) -> None:
        model = self._model = CostModel(parts)
        inputs = parts.schema.inputs
        self.classes_, self.actions_, self.thresholds_ = model.classes_, model.actions_, model.thresholds_
        self.n_features_in_ = len(inputs.columns)
        if inputs.named:
            self.feature_names_in_ = np.array(inputs.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
