"""What the three classifiers share."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import DataConversionWarning

from costopt.data.inputs import Inputs
from costopt.decisions.costs import CostMatrix
from costopt.decisions.labels import label_array
from costopt.decisions.tuning import mean_cost
from costopt.estimators.recoding import classes_of_caller, refuse_recoded


class CostClassifier(ClassifierMixin, BaseEstimator):
    costs: CostMatrix
    _bound_costs: CostMatrix
    _inputs: Inputs
    _outer_classes: list[Any] | None = None

    def predict(self, X: Any) -> Any:
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Minus the mean cost per row, so that higher is better."""
        decisions = self.predict(X)
        return -mean_cost(y, decisions, self._bound_costs, X=self._inputs.align(X), sample_weight=sample_weight)

    def _costs_for(self, y: Any) -> CostMatrix:
        if getattr(y, "shape", (0,))[1:] == (1,):
            warnings.warn(
                "A column-vector y was passed when a 1d array was expected.", DataConversionWarning, stacklevel=3
            )
        refuse_recoded(y, self.costs, self._outer_classes)
        return self.costs

    def __sklearn_clone__(self) -> Any:
        cloned = super().__sklearn_clone__()
        if classes := self._outer_classes or classes_of_caller():
            cloned._outer_classes = classes
        return cloned

    def _describe(self, costs: CostMatrix, inputs: Inputs) -> None:
        self._bound_costs, self._inputs = costs, inputs
        self.classes_, self.actions_ = label_array(costs.classes), label_array(costs.actions)
        self.n_features_in_ = len(inputs.columns)
        if inputs.named:
            self.feature_names_in_ = np.array(inputs.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
