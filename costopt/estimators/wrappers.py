"""Tuned thresholds, or MetaCost, around any scikit-learn classifier, which gets the columns as they were given."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Tags, get_tags
from sklearn.utils.parallel import Parallel, delayed

from costopt._base.arrays import Floats, seed_from, whole_number
from costopt._base.autologging import without_autologging
from costopt._base.tables import Table, warned
from costopt.data.dataset import Dataset
from costopt.data.row_hashes import HashedRows
from costopt.data.schema.column_types import RawColumn
from costopt.data.schema.schema import Inputs, Schema
from costopt.data.schema.type_inference import Inference
from costopt.decisions.constraints.kinds import Constraint
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.modes import ThresholdMode
from costopt.decisions.rule import METACOST
from costopt.estimators.base import CostClassifier
from costopt.learners.estimator import Estimator, require_classifier
from costopt.learners.metacost import require_plain_actions
from costopt.learners.trainer import FitRequest, Trainer
from costopt.model.members.estimator import plain_features
from costopt.search.final.finishing import Finished, finish, trial_candidate
from costopt.search.preparing import draw_folds
from costopt.validation.leaks import faults_passed_on
from costopt.validation.scheme import Validation
from costopt.validation.settings import Settings
from costopt.validation.splits import Split
from costopt.validation.units import with_units


class WrappingClassifier(CostClassifier):
    """A cost classifier around the user's `estimator`."""

    estimator: Any
    ignore: Any

    def _prepared(self, original: Dataset) -> tuple[Dataset, Schema]:
        """The rows to train on, and a schema that passes every feature to the estimator as it is.

        They are the `original` rows less those of zero weight. Rows that belong together, such as copies, are given
        one group, so that no fold parts them.
        """
        data = original.for_training()
        inputs = Inputs.of(original.table, self.ignore)
        raw_schema = Schema(inputs, tuple(map(RawColumn, inputs.features)))
        # Cost columns and ignored ones may be needed as numbers, so the schema does learn their formats. `stated` is
        # what the user said of the columns' types, and `amounts` are the types of the cost columns.
        schema = raw_schema.with_others(data.table, data.stated, data.amounts)
        data_with_units, _ = with_units(data, schema)
        return data_with_units, schema

    @without_autologging()
    def _finish(self, validation: Validation, schema: Schema, settings: Settings, refit: str, seed: int) -> Finished:
        """Train as a search with `estimator=` does, but with one trial. Keep the model, and warn of leaks."""
        data = validation.data
        trainer = Trainer(validation, schema, Estimator(self.estimator), seed, quick_bags=False)
        fold_tasks = (delayed(trainer.fit)(FitRequest(settings, fold)) for fold in range(trainer.n_folds))
        fits = Parallel(getattr(self, "n_jobs", None))(fold_tasks)
        candidate = trial_candidate(trainer, settings, fits, refit, trainer.fit)
        finished = finish(validation, [candidate], schema, HashedRows.of(schema, data.table, data.y))
        self._set_model(finished.model)

        def margins_of(rows: Table) -> Floats:
            return fits[0].predictor.margins(plain_features(schema).transform(rows, schema))

        # A column that leaks the label or counts the rows is warned of only if the classifier's scores depend on it.
        warning_by_column = faults_passed_on(data, _as_a_study_reads(schema, data), margins_of)
        warned(warning_by_column.values())
        return finished

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        estimator_tags = get_tags(self.estimator)
        tags.input_tags.allow_nan = estimator_tags.input_tags.allow_nan
        tags.input_tags.sparse = estimator_tags.input_tags.sparse
        return tags


def _as_a_study_reads(schema: Schema, data: Dataset) -> Schema:
    """Give a wrapper's columns their types, which only the checks for leaks and row counters need."""
    if sparse.issparse(data.table):
        return Schema.fit(data.table, schema.inputs.ignored)
    columns = []
    for unread, (_, cells) in zip(schema.columns, schema.select(data.table).items(), strict=True):
        try:
            columns.append(Inference(cells, unread.name, data.stated).decide())
        except (TypeError, ValueError):  # The classifier may take what a study refuses, such as lists.
            columns.append(unread)
    return replace(schema, columns=tuple(columns))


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
        original = Dataset.checked(X, y, self._costs_for(y), sample_weight, groups)
        data, schema = self._prepared(original)
        thresholding = ThresholdMode.checked(
            self.thresholds, self.rule, self.constraints, data.matrix, data.costs, data.weights
        )
        validation = draw_folds(original, data, schema, self.cv, seed, thresholding)
        refit = self.refit
        if refit == "auto":
            refit = "average" if validation.holds_out_every_row else "single"
        judged = self._finish(validation, schema, {"strategy": "threshold"}, refit, seed).judged
        self.estimators_ = self._model.estimators_
        self.best_cost_ = judged.cost
        return self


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
        original = Dataset.checked(X, y, self._costs_for(y), sample_weight, groups)
        data, schema = self._prepared(original)
        require_plain_actions(data.matrix)
        argmax = ThresholdMode.checked("argmax", "expected_cost", None, data.matrix, data.costs, data.weights)
        # The new labels are judged out of bag, so the last model sees no row's own label, and all can calibrate it.
        all_rows = np.arange(len(data.y))
        validation = Validation(data, [Split(all_rows, all_rows)], argmax)
        settings = {"strategy": METACOST, "n_bags": whole_number(self.n_bags, "n_bags")}
        finished = self._finish(validation, schema, settings, "average", seed_from(self.random_state))
        fit = finished.blend.candidates[0].fits[0]
        self.estimator_ = self._model.estimators_[0]
        self.relabelled_ = self.classes_[fit.learnt_y]
        return self
