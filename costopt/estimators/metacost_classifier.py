"""MetaCost around any scikit-learn classifier."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from costopt.data.dataset import Dataset
from costopt.data.inputs import Inputs
from costopt.data.seeds import seed_from
from costopt.decisions.arrays import Floats, Ints, take
from costopt.decisions.calibration import fit_calibration
from costopt.decisions.costs import CostMatrix
from costopt.decisions.sample import Sample
from costopt.estimators.base import CostClassifier
from costopt.estimators.wrapping import Fitted, features_of, inherit_input_tags, require_scores
from costopt.training.metacost import draw_bags, out_of_bag_proba, relabelling_rule, require_plain_actions
from costopt.training.parameters import whole_number


class MetaCostClassifier(CostClassifier):
    """Relabel each training row with its cheapest class, judged out of bag, and fit one model to that (Domingos, 1999).

    `estimator` needs `predict_proba`. After `fit`, `estimator_` is that one model, fitted on the classes' positions,
    or None if every row got the same label. `relabelled_` has the new label of each row whose weight is not zero.
    """

    def __init__(
        self, estimator: Any, costs: CostMatrix, *, n_bags: int = 10, ignore: Any = None, random_state: Any = None
    ) -> None:
        self.estimator = estimator
        self.costs = costs
        self.n_bags = n_bags
        self.ignore = ignore
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> "MetaCostClassifier":
        require_scores(self.estimator, "predict_proba")
        data = Dataset.checked(X, y, self._costs_for(y), sample_weight, groups)
        data = data.rows(data.counted)
        require_plain_actions(data.matrix)
        inputs, n_classes = Inputs.of(data.table, self.ignore), len(data.matrix.classes)
        features = features_of(inputs, data.table)

        def fit_on(rows: Ints, labels: Ints) -> Fitted:
            return Fitted(
                self.estimator, features_of(inputs, data.table, rows), labels[rows], take(data.weights, rows), n_classes
            )

        def predict(_: int, counts: Ints) -> Floats:
            return fit_on(np.repeat(np.arange(len(counts)), counts), data.y).proba(features)

        bags = draw_bags(len(data.y), data.groups, whole_number(self.n_bags, "n_bags"), seed_from(self.random_state))
        out_of_bag = Sample(data.y, out_of_bag_proba(bags, predict), data.costs, data.weights)
        new_y = out_of_bag.decide(relabelling_rule(out_of_bag))
        self._fitted = fit_on(np.arange(len(new_y)), new_y)
        # The new labels were judged out of bag, so the last model has not seen a row's own label.
        self._calibration = fit_calibration(self._fitted.margins(features), data.y, data.weights)
        self._describe(data.matrix, inputs)
        self.estimator_, self.relabelled_ = self._fitted.estimator, self.classes_[new_y]
        return self

    def _margins(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self._fitted.margins(features_of(self._inputs, self._inputs.align(X)))

    def predict(self, X: Any) -> NDArray[Any]:
        """The last model's own choice."""
        choices = self._margins(X).argmax(axis=1)
        return self.classes_[choices]

    def predict_proba(self, X: Any) -> Floats:
        """The last model's scores, calibrated against the original labels."""
        margins = self._margins(X)
        return self._calibration.proba(margins)

    def __sklearn_tags__(self) -> Tags:
        return inherit_input_tags(super().__sklearn_tags__(), self.estimator)
