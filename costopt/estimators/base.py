"""What the three classifiers share, and the mean cost as a scikit-learn scorer."""

import copy
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from costopt._base.arrays import Floats
from costopt.api.cost_model import CostModel
from costopt.decisions.any_classifier import mean_cost
from costopt.decisions.costs.matrix import CostMatrix
from costopt.learners.estimator import copy_estimator
from costopt.model.parts import ModelParts

_Given = ParamSpec("_Given")
_Found = TypeVar("_Found")


def of_its_model(
    method: Callable[Concatenate[CostModel, _Given], _Found],
) -> Callable[Concatenate[Any, _Given], _Found]:
    """A method of `CostModel` as one of a fitted classifier, with the same signature and docstring."""

    @wraps(method)
    def of_classifier(self: Any, /, *arguments: _Given.args, **named: _Given.kwargs) -> _Found:
        return method(self.__cost_model__(), *arguments, **named)

    return of_classifier


class CostClassifier(ClassifierMixin, BaseEstimator):
    costs: CostMatrix

    def __cost_model__(self) -> CostModel:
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

    @available_if(
        lambda self: isinstance(self.costs, CostMatrix) and len({*self.costs.classes, *self.costs.actions}) == 2
    )
    def decision_function(self, X: Any) -> Floats:
        """With two classes, a score above 0 where the second is decided. `OneVsRestClassifier` decides by it."""
        found, decider = self.decide(X), self.__model_parts__().decider
        if decider.rule is not None:
            return -np.diff(decider.rule.scores(found.proba, found.costs, found.context))[:, 0]
        log_odds = np.diff(np.log(np.maximum(found.proba, 1e-300)))[:, 0]
        return log_odds - np.diff(decider.calibration.bias) * decider.learnt_costs

    def __sklearn_clone__(self) -> Any:
        bare = copy.copy(self)
        if hasattr(own := getattr(self, "estimator", None), "get_params") and not isinstance(own, type):
            bare.__dict__.update(estimator=copy_estimator(own))
        return super(CostClassifier, bare).__sklearn_clone__()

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


class _CostScorer:
    """`make_scorer` would hide X from the metric, and per-row costs are read from it."""

    def __init__(self, costs: CostMatrix) -> None:
        self._costs = costs
        self._wants_weights: bool | str | None = True

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        return -mean_cost(y, estimator.predict(X), self._costs, X=X, sample_weight=sample_weight)

    def set_score_request(self, *, sample_weight: bool | str | None) -> "_CostScorer":
        self._wants_weights = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner="cost_scorer")
        request.score.add_request(param="sample_weight", alias=self._wants_weights)
        return request

    def _accept_sample_weight(self) -> bool:
        # GridSearchCV asks this of a scorer before it passes on the weights given to fit.
        return True

    def __repr__(self) -> str:
        return f"cost_scorer({self._costs!r})"


def cost_scorer(costs: CostMatrix) -> _CostScorer:
    """A scorer for `GridSearchCV` and `cross_val_score`.

    Parameters
    ----------
    costs : CostMatrix
        What each action costs for each true class.

    Returns
    -------
    scorer : callable
        It gives minus the mean cost per row of `predict`, and reads any cost columns from X.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> from sklearn.dummy import DummyClassifier
    >>> costopt.cost_scorer(costs)(DummyClassifier(strategy="constant", constant=1).fit(X, y), X[:2], [0, 1])
    -0.5
    """
    if not isinstance(costs, CostMatrix):
        raise TypeError(f"costs must be a CostMatrix, not {costs!r:.80}.")
    return _CostScorer(costs)
