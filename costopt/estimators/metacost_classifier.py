"""MetaCost around any scikit-learn classifier."""

from typing import Any

import numpy as np

from costopt._base.arrays import whole_number
from costopt._base.seeds import seed_from
from costopt.data.dataset import Dataset
from costopt.data.splits import Split
from costopt.decisions.calibration import fit_calibration
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.decider import METACOST, Decider
from costopt.estimators.wrapped import WrappingClassifier, ensemble_of, fit_fold, model_of
from costopt.learners.estimator import require_classifier
from costopt.learners.metacost import require_plain_actions


class MetaCostClassifier(WrappingClassifier):
    """Relabel each training row with its cheapest class, judged out of bag, and fit one model to that.

    This is MetaCost (Domingos, 1999). `predict` is that model's own choice, and `predict_proba` its scores, calibrated
    against the original labels.

    Parameters
    ----------
    estimator : scikit-learn classifier
        It needs `predict_proba`.
    costs : CostMatrix
        What each action costs for each true class.
    n_bags : int, default=10
        MetaCost's number of bootstrap models.
    ignore : column name or list of them, optional
        Columns of X that are not features. Costs may still read them.
    random_state : int, optional
        The seed of the bags.

    Attributes
    ----------
    estimator_ : classifier or None
        The last model, whose labels are the classes' positions. None if every row got the same label.
    relabelled_ : array
        The new label of each row whose weight is not zero.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> from sklearn.linear_model import LogisticRegression
    >>> metacost = costopt.MetaCostClassifier(LogisticRegression(), costs, random_state=0).fit(X, y)
    >>> bool(metacost.relabelled_.sum() > y.sum())  # Doubtful rows move to the class that is costly to miss.
    True
    """

    def __init__(
        self, estimator: Any, costs: CostMatrix, *, n_bags: int = 10, ignore: Any = None, random_state: Any = None
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> "MetaCostClassifier":
        """Fit the bags, relabel the rows, and fit the last model."""
        require_classifier(self.estimator, methods=["predict_proba"])
        data = Dataset.checked(X, y, self._costs_for(y), sample_weight, groups)
        data = data.rows(data.counted)
        require_plain_actions(data.matrix)
        trainer = self._trainer(data, [Split(np.arange(len(data.y)), np.arange(1))], seed_from(self.random_state))
        fit = fit_fold(trainer, 0, {"strategy": METACOST, "n_bags": whole_number(self.n_bags, "n_bags")})
        last = ensemble_of(trainer, [fit], [1])
        # The new labels were judged out of bag, so the last model has not seen a row's own label.
        calibration = fit_calibration(last.margins(data.table), data.y, data.weights)
        self._set_model(model_of(last, data, Decider(METACOST, calibration, None, learnt_costs=True)))
        self.estimator_, self.relabelled_ = self._model.estimators_[0], self.classes_[fit.learnt_y]
        return self
