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
# Fitted neighbours, support vector machines, Gaussian processes and the like have one of these, and keep rows.
_SIGNS_OF_KEPT_ROWS = ("n_samples_fit_", "support_vectors_", "X_train_", "X_", "component_indices_")
_REFUSED_BY_LIGHTGBM = re.compile(r'[,:"\[\]{}]')  # In the name of a column.


@dataclass(frozen=True, eq=False)
class Fitted:
    """A fitted classifier that scores all the classes, though its rows may have had only some.

    It was fitted on the classes that were `present`, numbered from 0 as XGBoost's classifier needs. If only one was
    present, `estimator` is None.
    """

    estimator: Any
    present: Ints
    n_classes: int
    transform_output: str | None = None  # scikit-learn's setting of that name in training. It is used to predict too.

    @classmethod
    def of(cls, estimator: Any, features: Any, y: Ints, weights: Floats | None, n_classes: int) -> Self:
        """Fit `estimator` on these rows. It is changed in place, so pass a copy."""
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
        return cls(estimator, np.array(stored["present"], int), int(stored["n_classes"]), stored["transform_output"])

    def margins(self, features: Any) -> Floats:
        """Log probabilities, or the decision function where there are none. An absent class is far below the best."""
        present_margins = self._present_margins(_as_it_takes(self.estimator, features))
        absent_margin = present_margins.max(axis=1, keepdims=True) + np.log(_LEAST_PROBABILITY)
        margins = np.repeat(absent_margin, self.n_classes, axis=1)
        margins[:, self.present] = present_margins
        return margins

    def _present_margins(self, features: Any) -> Floats:
        if self.estimator is None:
            return np.zeros((features.shape[0], 1))
        with with_output(self.transform_output):
            if hasattr(self.estimator, "predict_proba"):
                proba = np.asarray(self.estimator.predict_proba(features), float)
                return np.log(np.maximum(proba, _LEAST_PROBABILITY))
            return by_class(self.estimator.decision_function(features))


def library_of(estimator: Any) -> str:
    """The name of the package that defines its class, such as "lightgbm"."""
    return type(estimator).__module__.partition(".")[0]


def _as_it_takes(estimator: Any, features: Any) -> Any:
    """The features without what this estimator's library, or that of any estimator that it votes over, would refuse.

    LightGBM refuses punctuation in a column's name, and CatBoost a gap among categories.
    """
    if not isinstance(features, pd.DataFrame):
        return features
    libraries = {library_of(estimator)}
    if getattr(estimator, "estimators", None):
        libraries |= {library_of(voter) for _, voter in estimator.estimators}

    if "lightgbm" in libraries and any(_REFUSED_BY_LIGHTGBM.search(str(name)) for name in features):
        features = features.set_axis([f"column_{position}" for position in range(features.shape[1])], axis=1)
    if "catboost" in libraries:
        features = features.copy(deep=False)
        for name in features.select_dtypes(exclude=["number", "bool"]):
            features[name] = features[name].astype(object).fillna("").astype("category")
    return features


def last_step(estimator: Any) -> Any:
    """The classifier at the end of a pipeline, or the estimator itself if it is no pipeline."""
    while hasattr(estimator, "steps"):
        _, estimator = estimator.steps[-1]
    return estimator


def weight_argument(estimator: Any, weights: Floats | None) -> dict[str, Floats]:
    """The keyword argument by which this estimator's `fit` takes the rows' weights."""
    from sklearn import get_config
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if weights is None:
        return {}
    is_pipeline = isinstance(estimator, Pipeline)
    if is_pipeline and not get_config()["enable_metadata_routing"]:
        step_name, step = estimator.steps[-1]
        return {f"{step_name}__{key}": value for key, value in weight_argument(step, weights).items()}
    # A wrapper hands them on to the classifier inside it, or refuses them itself.
    is_wrapper = hasattr(estimator, "estimator") or hasattr(estimator, "estimators")
    if has_fit_parameter(estimator, "sample_weight") or is_wrapper or is_pipeline:
        return {"sample_weight": weights}
    name = type(estimator).__name__
    raise ValueError(f"{name} does not take sample_weight, so the weights could not count in training.")


def keeps_rows(value: Any) -> bool:
    """Whether this estimator, or any inside it or in this list, holds rows that it was trained on."""
    if isinstance(value, list | tuple):
        return any(map(keeps_rows, value))
    is_estimator = hasattr(value, "get_params") or hasattr(value, "predict_proba")
    if isinstance(value, type) or not is_estimator:
        return False

    from sklearn.impute import KNNImputer

    attributes = getattr(value, "__dict__", {})
    if isinstance(value, KNNImputer):  # It keeps its rows, but no public attribute shows that.
        return "n_features_in_" in attributes
    if any(name in attributes for name in _SIGNS_OF_KEPT_ROWS):
        return True
    return keeps_rows(list(attributes.values()))
