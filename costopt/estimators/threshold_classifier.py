"""Cost-minimising thresholds for any scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Tags
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from costopt.data.dataset import Dataset
from costopt.data.inputs import Inputs
from costopt.data.seeds import seed_from
from costopt.data.splits import draw_splits
from costopt.decisions.arrays import Floats, Ints, take
from costopt.decisions.calibration import fit_calibration
from costopt.decisions.constraints import Constraint, require_possible, unmet
from costopt.decisions.costs import CostMatrix, cost_array
from costopt.decisions.policy import Policy
from costopt.decisions.rule import cost_rows, expected_costs
from costopt.decisions.sample import Sample
from costopt.estimators.base import CostClassifier
from costopt.estimators.wrapping import Fitted, features_of, inherit_input_tags, require_scores


class CostThresholdClassifier(CostClassifier):
    """Calibrate a classifier and tune its thresholds on out-of-fold scores, for any number of classes and any costs.

    `estimator` needs `predict_proba` or `decision_function`. `thresholds` is "solve", "theoretical" or a dict by
    label. `refit` is "average" of the fold models or a "single" one on all rows; "auto" averages unless some rows are
    never held out. The other options are those of `CostSearchCV`, except that no `random_state` means a seed of 0.

    After `fit` it has `thresholds_`, `best_cost_` (out of fold, and a little optimistic) and `estimators_`, which were
    fitted on the classes' positions.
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
        self.estimator = estimator
        self.costs = costs
        self.cv = cv
        self.thresholds = thresholds
        self.rule = rule
        self.constraints = constraints
        self.refit = refit
        self.ignore = ignore
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> "CostThresholdClassifier":
        require_scores(self.estimator, "predict_proba", "decision_function")
        if self.refit not in ("auto", "average", "single"):
            raise ValueError(f"refit must be 'auto', 'average' or 'single', not {self.refit!r}.")
        if self.thresholds in ("sample", "argmax"):
            raise ValueError(f"thresholds must be 'solve', 'theoretical' or a dict by label, not {self.thresholds!r}.")
        seed = 0 if self.random_state is None else seed_from(self.random_state)
        data, splits = draw_splits(Dataset.checked(X, y, self._costs_for(y), sample_weight, groups), self.cv, seed)
        inputs = Inputs.of(data.table, self.ignore)
        policy = Policy.checked(self.thresholds, self.rule, self.constraints, data.matrix, data.costs, data.weights)
        held = np.concatenate([split.held for split in splits])
        require_possible(policy.bounds, data.y[held], take(data.weights, held))

        fitted = Parallel(self.n_jobs)(delayed(_fit)(self.estimator, data, inputs, split.train) for split in splits)
        margins = np.concatenate(
            [
                one.margins(features_of(inputs, data.table, split.held))
                for one, split in zip(fitted, splits, strict=True)
            ]
        )
        calibration = fit_calibration(margins, data.y[held], take(data.weights, held))
        sample = Sample(data.y[held], calibration.proba(margins), cost_rows(data.costs, held), take(data.weights, held))
        settled = policy.settle(sample, policy.mode_for("threshold"))
        if settled.shortfall:
            raise unmet(policy.bounds, settled.nearest, "by this classifier")
        if self.refit == "single" or (self.refit == "auto" and len(np.unique(held)) < len(data.y)):
            fitted = [_fit(self.estimator, data, inputs, np.arange(len(data.y)))]

        self._describe(data.matrix, inputs)
        self._fitted, self._calibration, self._rule = fitted, calibration, settled.rule
        self.estimators_ = [one.estimator for one in fitted]
        self.thresholds_ = dict(zip(data.matrix.classes, settled.rule.thresholds.tolist(), strict=True))
        self.best_cost_ = sample.cost(settled.rule)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities, in the order of `classes_`."""
        check_is_fitted(self)
        features = features_of(self._inputs, self._inputs.align(X))
        return self._calibration.proba(np.mean([one.margins(features) for one in self._fitted], axis=0))

    def predict(self, X: Any) -> NDArray[Any]:
        """The action for each row."""
        proba = self.predict_proba(X)
        return self.actions_[self._rule.decide(proba, cost_array(self._bound_costs, self._inputs.align(X)))]

    def expected_costs(self, X: Any) -> pd.DataFrame:
        """Each action's expected cost on each row, for ranking a queue."""
        values = expected_costs(self.predict_proba(X), cost_array(self._bound_costs, self._inputs.align(X)))
        return pd.DataFrame(values, X.index if isinstance(X, pd.DataFrame) else None, list(self._bound_costs.actions))

    def __sklearn_tags__(self) -> Tags:
        return inherit_input_tags(super().__sklearn_tags__(), self.estimator)


def _fit(estimator: Any, data: Dataset, inputs: Inputs, rows: Ints) -> Fitted:
    features = features_of(inputs, data.table, rows)
    return Fitted(estimator, features, data.y[rows], take(data.weights, rows), len(data.matrix.classes))
