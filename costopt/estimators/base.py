"""What the three classifiers share."""

import copy
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from costopt._base.arrays import Floats
from costopt.api.cost_model import CostModel
from costopt.decisions.costs.matrix import CostMatrix
from costopt.learners.estimator import copy_estimator
from costopt.model.parts import ModelParts

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_SMALLEST_PROBABILITY = 1e-300  # It keeps the logarithm finite.


def of_its_model(
    method: Callable[Concatenate[CostModel, _Arguments], _Result],
) -> Callable[Concatenate[Any, _Arguments], _Result]:
    """Turn a method of `CostModel` into a classifier's, which calls it on the fitted model and has its docstring."""

    @wraps(method)
    def of_classifier(self: Any, /, *arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        return method(self.__cost_model__(), *arguments, **named)

    return of_classifier


def _has_two_classes(classifier: "CostClassifier") -> bool:
    """Whether its costs have two classes, and no other actions."""
    costs = classifier.costs
    return isinstance(costs, CostMatrix) and len({*costs.classes, *costs.actions}) == 2


class CostClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that holds a `CostModel` once it is fitted, and offers that model's methods."""

    costs: CostMatrix

    def __cost_model__(self) -> CostModel:
        """The fitted model. Before `fit` this raises scikit-learn's NotFittedError."""
        check_is_fitted(self)
        return self._model

    def __model_parts__(self) -> ModelParts:
        return self.__cost_model__().__model_parts__()

    predict = of_its_model(CostModel.predict)
    predict_proba = of_its_model(CostModel.predict_proba)
    decide = of_its_model(CostModel.decide)
    expected_costs = of_its_model(CostModel.expected_costs)
    allocate = of_its_model(CostModel.allocate)
    estimate_base_rates = of_its_model(CostModel.estimate_base_rates)
    describe_rule = of_its_model(CostModel.describe_rule)
    with_thresholds = of_its_model(CostModel.with_thresholds)
    with_costs = of_its_model(CostModel.with_costs)
    with_base_rates = of_its_model(CostModel.with_base_rates)
    recalibrate = of_its_model(CostModel.recalibrate)
    score = of_its_model(CostModel.score)

    @available_if(_has_two_classes)
    def decision_function(self, X: Any) -> Floats:
        """With two classes, a score above 0 where the second is decided. `OneVsRestClassifier` decides by it."""
        prediction = self.decide(X)
        decider = self.__model_parts__().decider
        if decider.rule is not None:
            scores = decider.rule.scores(prediction.proba, prediction.costs, prediction.context)
            return -np.diff(scores)[:, 0]  # The rule takes the action with the lower score.
        # A model has no rule if its thresholds are "argmax", as MetaCost's are by default. The highest score decides.
        log_odds = np.diff(np.log(np.maximum(prediction.proba, _SMALLEST_PROBABILITY)))[:, 0]
        if decider.learnt_costs:
            # A MetaCost model decides by its raw scores, so the shift that calibration gave them is taken off.
            return log_odds - np.diff(decider.calibration.bias)
        return log_odds

    def __sklearn_clone__(self) -> Any:
        """Clone as scikit-learn does, but copy any `estimator` in a way that also works for CatBoost."""
        stand_in = copy.copy(self)
        estimator = getattr(self, "estimator", None)
        if hasattr(estimator, "get_params") and not isinstance(estimator, type):
            stand_in.__dict__.update(estimator=copy_estimator(estimator))
        return super(CostClassifier, stand_in).__sklearn_clone__()

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep each of a constructor's arguments under its own name, which is all that scikit-learn lets it do."""
        self.__dict__.update({name: value for name, value in arguments.items() if name not in ("self", "__class__")})

    def _costs_for(self, y: Any) -> CostMatrix:
        """The costs to fit these labels with. Labels in the shape (n, 1) get the warning that scikit-learn expects."""
        if getattr(y, "shape", ())[1:] == (1,):
            warnings.warn(
                "A column-vector y was passed when a 1d array was expected.", DataConversionWarning, stacklevel=3
            )
        return self.costs

    def _set_model(self, parts: ModelParts) -> None:
        """Keep a fitted model, and set the attributes that scikit-learn expects of a fitted classifier."""
        self._model = CostModel(parts)
        self.classes_ = self._model.classes_
        self.actions_ = self._model.actions_
        self.thresholds_ = self._model.thresholds_
        inputs = parts.schema.inputs
        self.n_features_in_ = len(inputs.columns)
        if inputs.named:
            self.feature_names_in_ = np.array(inputs.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
