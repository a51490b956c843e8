"""Cost-minimising thresholds for any scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from costopt._base.arrays import take
from costopt._base.seeds import seed_from
from costopt.data.dataset import Dataset
from costopt.data.splits import draw_splits
from costopt.decisions.calibration import fit_calibration
from costopt.decisions.constraints.bounds import require_possible
from costopt.decisions.constraints.kinds import Constraint
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.decider import Decider
from costopt.decisions.thresholds.modes import ThresholdMode
from costopt.estimators.wrapped import WrappingClassifier, ensemble_of, fit_fold, model_of
from costopt.learners.estimator import require_classifier
from costopt.search.final.model import with_calibrated_mix
from costopt.search.final.rule import as_final_scores, solve_on_final_scores


class CostThresholdClassifier(WrappingClassifier):
    """Calibrate a classifier and tune its thresholds on out-of-fold scores, for any number of classes and any costs.

    Parameters
    ----------
    estimator : scikit-learn classifier
        It needs `predict_proba` or `decision_function`.
    costs : CostMatrix
        What each action costs for each true class.
    cv : int, splitter or list of index pairs, default=5
        A number means stratified, shuffled folds.
    thresholds : {"solve", "theoretical"} or dict, default="solve"
        Tuned, taken from the costs, or fixed by label.
    rule : {"expected_cost", "ratio"}, default="expected_cost"
        "ratio" decides the class with the highest probability over its threshold.
    constraints : list of MinRecall, MinPrecision and MaxRate, optional
        Limits that the decisions must keep.
    refit : {"auto", "average", "single"}, default="auto"
        The "average" of the fold models, or a "single" one on all rows. "auto" averages unless some rows are never held
        out.
    ignore : column name or list of them, optional
        Columns of X that are not features. Costs may still read them.
    n_jobs : int, optional
        How many folds are fitted at once.
    random_state : int, optional
        The seed of the folds, 0 by default.

    Attributes
    ----------
    thresholds_ : dict
        The thresholds by label.
    best_cost_ : float
        The out-of-fold cost per row, which is a little optimistic.
    estimators_ : list
        The fitted classifiers, whose labels are the classes' positions.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> from sklearn.linear_model import LogisticRegression
    >>> tuned = costopt.CostThresholdClassifier(LogisticRegression(), costs, thresholds="theoretical").fit(X, y)
    >>> round(tuned.thresholds_[1], 3)
    0.167
    """

    def __init__(
        self,
        estimator: Any,
        costs: CostMatrix,
        *,
        cv: Any = 5,
        thresholds: str | Mapping[Any, float] = "solve",
        rule: str = "expected_cost",
        constraints: Sequence[Constraint] | None = None,
        refit: str = "auto",
        ignore: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> "CostThresholdClassifier":
        """Fit the classifier on each fold, and tune on the held-out rows."""
        require_classifier(self.estimator)
        if self.refit not in ("auto", "average", "single"):
            raise ValueError(f"refit must be 'auto', 'average' or 'single', not {self.refit!r}.")
        if self.thresholds in ("sample", "argmax"):
            raise ValueError(f"thresholds must be 'solve', 'theoretical' or a dict by label, not {self.thresholds!r}.")
        seed = 0 if self.random_state is None else seed_from(self.random_state)
        data, splits = draw_splits(Dataset.checked(X, y, self._costs_for(y), sample_weight, groups), self.cv, seed)
        trainer = self._trainer(data, splits, seed)
        thresholding = ThresholdMode.checked(
            self.thresholds, self.rule, self.constraints, data.matrix, data.costs, data.weights
        )
        held = np.concatenate([split.held for split in splits])
        require_possible(thresholding.bounds, data.y[held], take(data.weights, held))

        fitted = Parallel(self.n_jobs)(delayed(fit_fold)(trainer, fold) for fold in range(len(splits)))
        margins = [fit.margins for fit in fitted]
        weights, mode = [1 / len(fitted)] * len(fitted), thresholding.mode_for(False)
        if self.refit == "single" or (self.refit == "auto" and len(np.unique(held)) < len(data.y)):
            weights = [0.0] * len(fitted) + [1.0]
            trainer.prepare_whole()
            fitted.append(fit_fold(trainer, None))
        models = ensemble_of(trainer, fitted, weights)
        scores = np.concatenate(as_final_scores(data, splits, margins, models) if thresholding.bounds else margins)
        calibration = fit_calibration(scores, data.y[held], take(data.weights, held))
        sample = data.sample(held, calibration.proba(scores))
        if thresholding.bounds:
            rule = solve_on_final_scores(sample, splits, thresholding, mode)
        else:
            rule = thresholding.solve(sample, mode).rule
        constraints = [bound.constraint for bound in thresholding.bounds]
        model = model_of(models, data, Decider("threshold", calibration, rule), constraints)
        self._set_model(with_calibrated_mix(model, data, splits))
        self.estimators_ = self._model.estimators_
        self.best_cost_ = sample.cost(rule)
        return self
