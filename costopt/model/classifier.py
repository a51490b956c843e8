"""Any scikit-learn classifier, as a member of a model. Files of format 2 name this module, so it keeps its place."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints, by_class
from costopt._base.sklearn_output import present_output, with_output

_LEAST_PROBABILITY = 1e-7  # A tree or a vote can give exactly 0, whose logarithm would swamp the calibration.
# Where scikit-learn's neighbours, support vector machines and Gaussian processes keep their rows.
_ROW_ATTRIBUTES = ("_fit_X", "support_vectors_", "X_train_", "X_", "component_indices_")


@dataclass(frozen=True, eq=False)
class Fitted:
    """A classifier for all classes. It is fitted on those `present`, numbered from 0 as XGBoost's needs."""

    estimator: Any
    present: Ints
    n_classes: int
    transform_output: str | None = None

    @classmethod
    def of(cls, estimator: Any, features: Any, y: Ints, weights: Floats | None, n_classes: int) -> Self:
        """It fits `estimator` itself, so pass a copy."""
        present, codes = np.unique(y, return_inverse=True)
        if len(present) == 1:
            return cls(None, present, n_classes)
        estimator.fit(_as_it_takes(estimator, features), codes, **weight_argument(estimator, weights))
        return cls(estimator, present, n_classes, present_output())

    def to_json(self) -> dict[str, Any]:
        return {
            "present": self.present.tolist(),
            "n_classes": self.n_classes,
            "transform_output": self.transform_output,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], estimator: Any) -> Self:
        return cls(
            estimator, np.array(stored["present"], int), int(stored["n_classes"]), stored.get("transform_output")
        )

    def margins(self, features: Any) -> Floats:
        """Log probabilities, or the decision function where there are none."""
        known, features = np.zeros((features.shape[0], 1)), _as_it_takes(self.estimator, features)
        with with_output(self.transform_output):
            if hasattr(self.estimator, "predict_proba"):
                proba = np.asarray(self.estimator.predict_proba(features), float)
                known = np.log(np.maximum(proba, _LEAST_PROBABILITY))
            elif self.estimator is not None:
                known = by_class(self.estimator.decision_function(features))
        margins = np.repeat(known.max(axis=1, keepdims=True) + np.log(_LEAST_PROBABILITY), self.n_classes, axis=1)
        margins[:, self.present] = known
        return margins


def library_of(estimator: Any) -> str:
    return type(estimator).__module__.partition(".")[0]


def _as_it_takes(estimator: Any, features: Any) -> Any:
    """LightGBM refuses punctuation in a column's name, and CatBoost a gap among categories."""
    libraries = {library_of(one) for one in (estimator, *dict(getattr(estimator, "estimators", None) or ()).values())}
    if not isinstance(features, pd.DataFrame):
        return features
    if "lightgbm" in libraries and any(re.search(r'[,:"\[\]{}]', str(name)) for name in features):
        features = features.set_axis([f"column_{at}" for at in range(features.shape[1])], axis=1)
    if "catboost" in libraries:
        features = features.copy(deep=False)
        for name in features.select_dtypes(exclude=["number", "bool"]):
            features[name] = features[name].astype(object).fillna("").astype("category")
    return features


def last_step(estimator: Any) -> Any:
    return last_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator


def weight_argument(estimator: Any, weights: Floats | None) -> dict[str, Floats]:
    from sklearn import get_config
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if weights is None:
        return {}
    if (is_pipeline := isinstance(estimator, Pipeline)) and not get_config()["enable_metadata_routing"]:
        name, last = estimator.steps[-1]
        return {f"{name}__{key}": value for key, value in weight_argument(last, weights).items()}
    is_wrapper = hasattr(estimator, "estimator") or hasattr(estimator, "estimators")
    # A wrapper hands them on to the classifier inside it, or refuses them itself.
    if has_fit_parameter(estimator, "sample_weight") or is_wrapper or is_pipeline:
        return {"sample_weight": weights}
    name = type(estimator).__name__
    raise ValueError(f"{name} does not take sample_weight, so the weights could not count in training.")


def keeps_rows(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(keeps_rows, value))
    if isinstance(value, type) or not (hasattr(value, "get_params") or hasattr(value, "predict_proba")):
        return False
    own = getattr(value, "__dict__", {})
    return any(name in own for name in _ROW_ATTRIBUTES) or keeps_rows(list(own.values()))
