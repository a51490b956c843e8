"""Any scikit-learn classifier, as a member of a model. Saved files name this module, so it keeps its place."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from costopt._base.arrays import Floats, Ints, by_class, softmax
from costopt.model.members.ensemble import Predictor

_LEAST_PROBABILITY = 1e-7  # A tree or a vote can give exactly 0, whose logarithm would swamp the calibration.


@dataclass(frozen=True, eq=False)
class Fitted(Predictor):
    """A classifier for all classes. It is fitted on those `present`, numbered from 0 as XGBoost's needs."""

    estimator: Any
    present: Ints
    n_classes: int

    @classmethod
    def of(cls, estimator: Any, features: Any, y: Ints, weights: Floats | None, n_classes: int) -> Self:
        from sklearn.base import clone

        present, codes = np.unique(y, return_inverse=True)
        if len(present) == 1:
            return cls(None, present, n_classes)
        return cls(clone(estimator).fit(features, codes, **weight_argument(estimator, weights)), present, n_classes)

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


def weight_argument(estimator: Any, weights: Floats | None) -> dict[str, Floats]:
    from sklearn import get_config
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if weights is None:
        return {}
    if (is_pipeline := isinstance(estimator, Pipeline)) and not get_config()["enable_metadata_routing"]:
        name, last = estimator.steps[-1]
        return {f"{name}__{key}": value for key, value in weight_argument(last, weights).items()}
    if has_fit_parameter(estimator, "sample_weight") or hasattr(estimator, "estimator") or is_pipeline:
        return {"sample_weight": weights}
    name = type(estimator).__name__
    raise ValueError(f"{name} does not take sample_weight, so the weights could not count in training.")
