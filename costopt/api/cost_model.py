"""The fitted model, and `costopt.evaluate`."""

import copy
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import xgboost as xgb
from numpy.typing import NDArray

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import (
    Label,
    check_weights,
    label_array,
    listed,
    require_several_classes,
)
from costopt._base.tables import column_names, is_partitioned, require_aligned, require_in_memory, row_values, warned
from costopt.data.schema.keys import keys_of
from costopt.data.schema.schema import Schema
from costopt.decisions.calibration import estimate_mix
from costopt.decisions.capacity import allocate
from costopt.decisions.constraints.bounds import bind_constraints, broken_by
from costopt.decisions.constraints.kinds import Constraint
from costopt.decisions.costs.matrix import CostMatrix, array_of, bind, check_names
from costopt.decisions.description import Description
from costopt.decisions.rule import Rule, average_cost
from costopt.decisions.sample import Sample
from costopt.model import updating
from costopt.model.explanation.contributions import contributions
from costopt.model.explanation.reasons import decided_by, top_reasons, with_telling_words
from costopt.model.explanation.toward import classes_behind, decided_classes
from costopt.model.members.ensemble import calibrated_booster
from costopt.model.model_file import write_model
from costopt.model.parts import ModelParts, Prediction
from costopt.reporting.decided_rows import DecidedRows, model_in, scored
from costopt.reporting.evaluation import Evaluation
from costopt.reporting.summary import facts_html, facts_text, model_facts

_MOST_REASONS = 100  # Each adds three columns, so a request must not ask for any number.
_A_BATCH = 100  # In fewer rows a column can be empty by chance.
_MOST_MISFIT = 0.1  # Base rates are refused if the best mix of the classes leaves more of the scores unexplained.


class CostModel:
    """Boosters, their calibration and the decision rule.

    Parameters
    ----------
    parts : ModelParts
        Internal. Get a model from a search, or from `costopt.load`.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0, random_state=0).fit(X, y)
    >>> model = search.best_estimator_
    >>> model.with_thresholds({1: 0.25}).thresholds_
    {0: 0.75, 1: 0.25}
    >>> list(model.decide(X).to_frame())
    ['decision', 'probability_0', 'probability_1']
    """

    def __init__(self, parts: ModelParts) -> None:
        self._parts = parts

    @property
    def costs(self) -> CostMatrix:
        """The costs that it decides by."""
        return self._parts.costs

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        """The limits that it was tuned to keep."""
        return self._parts.constraints

    @property
    def classes_(self) -> NDArray[Any]:
        """The true classes, in sorted order."""
        return label_array(self.costs.classes)

    @property
    def actions_(self) -> NDArray[Any]:
        """What it can decide."""
        return label_array(self.costs.actions)

    @property
    def thresholds_(self) -> dict[Label, float] | None:
        """What `predict` applies to `predict_proba`, or None if it takes the highest score."""
        return self._parts.thresholds

    @property
    def boosters_(self) -> list[xgb.Booster]:
        """XGBoost's own boosters."""
        # Each was trained with its own derived columns. `widened` rewrites them to read one matrix that has them all.
        return [booster for booster, _ in self._parts.ensemble.widened.boosters]

    @property
    def booster_weights_(self) -> list[float]:
        """The share of each booster in the model's margins."""
        return [member.weight for _, member in self._parts.ensemble.boosters]

    @property
    def estimators_(self) -> list[Any]:
        """The fitted copies of the user's `estimator`, whose labels are the classes' positions."""
        members = self._parts.ensemble.own_members
        return [estimator for member in members for estimator in member.predictor.estimators]

    @property
    def blend_(self) -> pd.Series:
        """The weight of the boosters, as "xgboost", or of the "estimator", and of each companion. They sum to 1."""
        return pd.Series(self._parts.ensemble.blend, name="weight")

    @property
    def feature_importances_(self) -> pd.Series:
        """Each feature's share of the gain or importance. With a preprocessor, the features are its outputs."""
        return pd.Series(self._parts.ensemble.importances(), name="importance")

    @property
    def derived_(self) -> pd.DataFrame:
        """The model's derived columns: each one's `kind`, its input `columns`, and its `share` of the gain."""
        return self._parts.ensemble.derived()

    @property
    def schema_(self) -> pd.DataFrame:
        """How each column is read: its `kind` ("number", "category", "text", "date" or "unused"), and a `note`."""
        return self._parts.schema_table

    @property
    def input_schema_(self) -> Schema:
        """The reader of columns that `schema_` describes."""
        return self._parts.schema

    @property
    def rule_(self) -> Rule | None:
        """The thresholds with their scale and any constraints' prices, or None if the highest score decides."""
        return self._parts.decider.rule

    @property
    def params_(self) -> dict[str, Any] | None:
        """The settings of the trial that this model came from. A model saved by costopt 1.0 has none."""
        return copy.deepcopy(self._parts.params)

    @property
    def target_(self) -> str | None:
        """The name of the column of labels in training."""
        return self._parts.target

    @property
    def baselines_(self) -> tuple[Label, Label]:
        """The cheapest constant decision on the training rows, and the cheapest that keeps the constraints."""
        if not self._parts.averages.are_exact_for(self.costs):
            warnings.warn(
                "with_costs brought a formula that is not linear, and the model keeps only its columns' means, so "
                "baselines_ is a guess. evaluate finds the cheapest constant decision on the rows that it is given.",
                stacklevel=2,
            )
        cheapest, permitted = self._parts.baselines
        return self.costs.actions[cheapest], self.costs.actions[permitted]

    def transform(self, X: Any) -> list[Any]:
        """What each of `boosters_` or `estimators_` reads. For a booster, a category is the code of its level."""
        ensemble = self._parts.ensemble
        # The list has one matrix for each booster or estimator, in their order. `own_members` are all but the
        # companions. Boosters are widened as in `boosters_`, so their matrices have all the derived columns.
        without_companions = replace(ensemble, members=ensemble.widened.own_members)
        matrices = without_companions.matrices(self.input_schema_.inputs.align(X))
        pairs = zip(without_companions.members, matrices, strict=True)
        return [member.predictor.input_for(matrix) for member, matrix in pairs]

    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities of the true classes, in the order of `classes_`. Lazy, for a Dask DataFrame."""
        if is_partitioned(X):
            return self._lazily("predict_proba", X)
        proba = self._parts.proba(X)
        self._warn_of_missed_columns(X, len(proba))
        return proba

    def predict(self, X: Any) -> NDArray[Any]:
        """The action for each row. A dict is one row, and a list of dicts several. Lazy, for a Dask DataFrame."""
        if is_partitioned(X):
            return self._lazily("predict", X)
        return self.decide(X).actions

    def decide(self, X: Any) -> Prediction:
        """Probabilities, costs and actions in one pass. `.to_frame()` gives what the served model answers."""
        prediction = self._parts.decide(X)
        self._warn_of_missed_columns(X, len(prediction.proba))
        return prediction

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Minus the mean cost per row, so that higher is better."""
        if is_partitioned(X):
            from costopt.distributed.evaluation import partitioned_score

            return partitioned_score(self, X, y, sample_weight)
        sample, decisions, _ = self.decide(X).labelled(y, sample_weight)
        require_aligned(X, y=y, sample_weight=sample_weight)
        return -average_cost(sample.costs, sample.y, decisions, sample.weights)

    def fit(self, X: Any, y: Any) -> NoReturn:
        """Always refuses. scikit-learn's inspection tools accept only an object that has this method."""
        raise TypeError("A CostModel is already fitted, and cannot be fitted again. Use CostSearchCV on the new rows.")

    def __model_parts__(self) -> ModelParts:
        """All that it holds. The classifiers have this method too, so other code takes any of them as a model."""
        return self._parts

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        inputs = InputTags(allow_nan=True, sparse=True, string=True)
        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags(), input_tags=inputs)

    def expected_costs(self, X: Any) -> pd.DataFrame:
        """Each action's expected cost on each row, in the costs' own unit, without thresholds or constraints."""
        if is_partitioned(X):
            return self._lazily("expected_costs", X)
        return self.decide(X).expected_costs()

    def allocate(self, X: Any, capacity: Mapping[Any, Any], *, per: Any = None, size: Any = None) -> NDArray[Any]:
        """The actions of least total expected cost for a batch, within `capacity`: the most that each action may get.

        `per` applies the capacity within each day or team, and `size` counts money or minutes in place of rows. Each is
        a column's name, or one value for each row. A cap may be a dict by segment of `per`. Thresholds and
        constraints play no part, and it warns if the result is expected to break a constraint.
        """
        prediction = self.decide(X)
        require_aligned(X, per=per, size=size)
        segments = self._column_or_values(X, per, "per")
        if isinstance(segments, pd.Series):
            segments = keys_of(self.input_schema_, segments)
        size_cells = self._column_or_values(X, size, "size")
        sizes = self.input_schema_.amounts(size_cells)  # A column of text, such as "1,200", is read as numbers.
        allocation = allocate(prediction.expected_costs().to_numpy(), self.costs.actions, capacity, segments, sizes)

        bounds = bind_constraints(self.constraints, self.costs)
        # The true classes are unknown, so the decisions only fill their place. The check goes by the probabilities.
        sample = Sample(prediction.decisions, prediction.proba, prediction.costs, context=prediction.context)
        for constraint, share in broken_by(bounds, sample, allocation, usual=prediction.decisions):
            warnings.warn(
                f"This allocation is expected to give {share:.1%} for {constraint}, which it breaks: allocate keeps "
                "the capacity at the least cost, and leaves constraints out. predict keeps them.",
                stacklevel=2,
            )
        return self.actions_[allocation]

    def explain(self, X: Any, toward: Any = None) -> pd.DataFrame:
        """Each feature's contribution to each row's calibrated log-odds of the class `toward`, and the `base_value`.

        A row sums to those log-odds, or with more than two classes to that class's score less the mean of the others'.
        `toward` is by default the class whose mistakes cost most. It may also be an action, or either for each row.
        """
        # An action stands for the class that it is right for, as "decline" does for "bad". One such as "review", which
        # is right for none, stands for the costlier of two classes, or for the row's likeliest of more.
        inputs = self.input_schema_.inputs
        base_name = "base_value"
        while base_name in inputs.features:
            base_name += "_"
        table = inputs.align(X)
        values = contributions(self._parts, table, self._classes_toward(X, table, toward))
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(values, index=index, columns=[*inputs.features, base_name])

    def reasons(
        self, X: Any, top: int = 4, toward: Any = None, families: Mapping[str, Any] | None = None
    ) -> pd.DataFrame:
        """The features that push each row hardest towards the class: `reason_1`, `value_1`, `contribution_1` and on.

        `toward` is as in `explain`, but with more than two classes each row's own decision is the default, and the
        column `toward` then names the class that its reasons speak for. A feature that pushes away is never a reason,
        so a row may have fewer than `top`. The value of a free text is its few most telling words. `families` adds up
        several columns under one name. With per-row costs or constraints, `decided_by` names the cost columns or
        "a limit" where the risk alone would have decided otherwise.
        """
        if not isinstance(top, int | np.integer) or isinstance(top, bool) or not 1 <= top <= _MOST_REASONS:
            raise ValueError(f"The number of reasons must be a whole number from 1 to {_MOST_REASONS}, not {top!r}.")
        schema = self.input_schema_
        table = schema.inputs.align(X)
        follows_decisions = toward is None and len(self.costs.classes) > 2
        if follows_decisions:
            classes = decided_classes(self._parts, table)
        else:
            classes = self._classes_toward(X, table, toward)
        pushes = contributions(self._parts, table, classes)[:, :-1]  # The last column is the base value.
        values = with_telling_words(self._parts, schema.select(table), classes)
        if not families:
            families = {}
        reasons = top_reasons(pushes, values, schema.inputs.features, int(top), families)
        if follows_decisions:
            reasons["toward"] = self.classes_[classes]
        goes_by_more_than_risk = bool(self.costs.columns) or bool(self.constraints)
        if goes_by_more_than_risk and set(self._parts.needed) <= set(column_names(table)):
            reasons["decided_by"] = decided_by(self._parts, self._parts.decide(X))
        if isinstance(X, pd.DataFrame):
            return reasons.set_axis(X.index)
        return reasons

    def _classes_toward(self, X: Any, table: Any, toward: Any) -> Ints:
        """For each row, the position of the class that a user's `toward` stands for. `table` is X, aligned."""
        if toward is None:
            return np.full(table.shape[0], self._parts.class_position())
        if np.ndim(toward) == 0:
            return classes_behind(self._parts, table, np.zeros(table.shape[0], int), [toward])
        require_aligned(X, toward=toward)
        codes, labels = pd.factorize(pd.Series(row_values(table, toward, "toward")), use_na_sentinel=False)
        return classes_behind(self._parts, table, codes, list(labels))

    def estimate_base_rates(self, X: Any, sample_weight: Any = None) -> dict[Label, float]:
        """Each class's share of these unlabelled rows, if only the mix has changed and not how each class looks.

        It refuses if their scores clearly fit no mix of the classes as they were.
        """
        require_in_memory(X)
        proba = self.predict_proba(X)
        if len(proba) == 0:
            raise ValueError("X has no rows to estimate base rates from.")
        require_aligned(X, sample_weight=sample_weight)
        weights = check_weights(self.input_schema_.amounts(sample_weight), len(proba))
        training_shares = self._parts.averages.shares
        profile = self._parts.profile
        if profile is not None:
            misfit = profile.scores.misfit(proba, training_shares, profile.risky, weights)
            if misfit > _MOST_MISFIT:
                raise ValueError(
                    f"More than the mix of classes has changed: no mix accounts for {misfit:.0%} of these rows' scores."
                    " So their base rates cannot be told without labels. costopt.monitor shows what has changed."
                )
        mix = estimate_mix(proba, training_shares, weights)
        return dict(zip(self.costs.classes, mix.tolist(), strict=True))

    def with_base_rates(self, rates: Mapping[Any, float]) -> "CostModel":
        """A new model for rows in which the classes have these shares. One may be left out, and takes the remainder."""
        return CostModel(updating.with_base_rates(self._parts, rates))

    def recalibrate(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> "CostModel":
        """A new model, calibrated on newly labelled rows that it has not seen. Constraints are solved again on them."""
        sample_weight, groups = self._parts.weights_and_groups(X, sample_weight, groups)
        sample, _, counted_rows = self.decide(X).labelled(y, sample_weight, groups)
        require_aligned(X, y=y, sample_weight=sample_weight, groups=groups)
        warned(self._parts.seen_among(X, counted_rows))
        require_several_classes(sample.y, self.costs.classes)
        return CostModel(updating.recalibrated(self._parts, sample))

    def evaluate(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        by: Any = None,
        costs: CostMatrix | None = None,
        decisions: Any = None,
    ) -> Evaluation:
        """The cost, savings and confusion table on unseen rows. See `costopt.evaluate`."""
        return evaluate(self, X, y, sample_weight, groups, by=by, costs=costs, decisions=decisions)

    def report(
        self,
        path: str | os.PathLike[str],
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        incumbent: Any = None,
        by: Any = None,
    ) -> None:
        """Write a one-page HTML report on new rows.

        It leads with the saving over any `incumbent`: another model, today's decisions, or the name of their column.
        `by` names a column, or gives each row's segment. Several columns are crossed.
        """
        from costopt.reporting.report import write_report  # Predicting should not wait for Matplotlib and Optuna.

        write_report(self, path, X, y, sample_weight, groups, incumbent, by)

    def describe_rule(self) -> Description:
        """How it decides, in words."""
        return self._parts.describe_rule()

    def with_thresholds(self, thresholds: Mapping[Any, float]) -> "CostModel":
        """A new model that decides with these thresholds. One class may be left out, and takes the remainder."""
        return CostModel(updating.with_thresholds(self._parts, thresholds))

    def with_costs(self, costs: CostMatrix) -> "CostModel":
        """A new model for other costs. It keeps the tuned correction, so costlier misses flag more rows."""
        # The correction is how far tuning moved the thresholds from those that the costs imply. If it doubled the odds
        # of a threshold, the new threshold has twice the odds that the new costs imply.
        return CostModel(updating.with_costs(self._parts, costs))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file. An existing one is replaced only by a complete one. It warns if it holds training rows."""
        write_model(self._parts, path)

    def to_xgboost(self) -> xgb.Booster:
        """One ordinary booster, whose `predict` on `transform(X)[0]` is the calibrated probability."""
        return calibrated_booster(self._parts.ensemble, self._parts.decider.calibration)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the whole decision as one ONNX file, after checking it against `predict`. It needs the extra `onnx`."""
        try:
            from costopt.model.export.onnx_file import write_onnx
        except ModuleNotFoundError as error:
            raise ImportError(f"{error}. Exporting to ONNX needs: pip install onnx onnxruntime") from error
        write_onnx(self._parts, path)

    def _warn_of_missed_columns(self, X: Any, n_rows: int) -> None:
        """Warn of each column that the model relies on, and that says nothing in a whole batch of rows."""
        if n_rows < _A_BATCH:
            return
        for name in self._parts.missed_columns(self.input_schema_.inputs.align(X)):
            warnings.warn(
                f"The column {name!r} is empty or unknown in every row, and the model relies on it, so these "
                "decisions may be far off. Check where that column comes from.",
                stacklevel=3,
            )

    def _lazily(self, method: str, X: Any) -> Any:
        """What the named method gives for a Dask DataFrame, to be computed partition by partition."""
        from costopt.distributed.evaluation import lazily  # Dask is optional.

        return lazily(self, method, X)

    def _column_or_values(self, X: Any, argument: Any, role: str) -> Any:
        """The column of X that an argument names, or else the argument itself. Errors call it `role`."""
        if isinstance(argument, str | int):
            return row_values(self.input_schema_.inputs.align(X), argument, role)
        return argument

    def _repr_html_(self) -> str:
        return facts_html("CostModel", model_facts(self._parts))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(facts_text(model_facts(self._parts)))

    def __repr__(self) -> str:
        return f"CostModel(strategy={self._parts.decider.strategy!r}, thresholds={self.thresholds_!r})"


def evaluate(
    model: Any,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    *,
    by: Any = None,
    costs: CostMatrix | None = None,
    decisions: Any = None,
) -> Evaluation:
    """What a model's decisions cost, and save, on rows that it has not seen.

    Parameters
    ----------
    model : CostModel or fitted costopt classifier
        The model to judge.
    X : DataFrame, array or sparse matrix
        The rows. A Dask DataFrame is scored partition by partition, and the others are then Dask Series.
    y : array
        Their labels. With a search, pass None for both to judge its out-of-fold rows, as on a small table.
    sample_weight : array, optional
        How much each row counts.
    groups : array, optional
        Rows with the same value, such as one customer's, are not independent.
    by : column name, array, list of names or DataFrame, optional
        Each row's segment, such as its age group or region. It need not be a feature. Several columns are crossed.
    costs : CostMatrix, optional
        Other costs to charge the same decisions by. The model still decides by its own.
    decisions : array or column name, optional
        What was decided for each row, as by `allocate`, to charge in place of the model's own decisions.

    Returns
    -------
    evaluation : Evaluation
        It has `cost`, `interval`, `savings`, `confusion`, `segments` and more. Print it for the same in words.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0).fit(X[:200], y[:200])
    >>> evaluation = costopt.evaluate(search, X[200:], y[200:])
    >>> evaluation.n_rows, evaluation.baseline_action
    (100, 1)
    """
    needs_rows = y is not None or costs is not None or decisions is not None
    if (X is None and needs_rows) or (X is not None and y is None):
        raise ValueError("evaluate needs both X and y.")
    parts = model_in(model)
    other_costs = None if costs is None else _checked_other_costs(parts, costs)
    if is_partitioned(X) and decisions is None:
        from costopt.distributed.evaluation import scored_partitions

        sample_weight, groups = parts.weights_and_groups(X, sample_weight, groups)
        decided, segments = scored_partitions(parts, X, y, sample_weight, groups, by, other_costs)
        return Evaluation(decided, segments)
    decided = scored(model, X, y, sample_weight, groups, by=by, decisions=decisions)
    users_decisions = decided.decisions_of(X, decisions, "decisions")
    if users_decisions is not None:
        decided = replace(decided, decisions=users_decisions)
    if other_costs is not None:
        decided = _charged_by(decided, X, other_costs)
    return Evaluation(decided, decided.segments_by(X, by))


def _checked_other_costs(model: ModelParts, costs: CostMatrix) -> CostMatrix:
    """The costs, bound to the model's classes. They are refused if they cannot charge all of its decisions."""
    classes = model.costs.classes
    actions = model.costs.actions
    matrix = bind(costs, classes, "The model")
    if matrix.classes != classes or not set(actions) <= set(matrix.actions):
        raise ValueError(
            f"costs must have the model's classes, {listed(classes)}, and its actions, {listed(actions)}. "
            f"They have {listed(matrix.classes)} and {listed(matrix.actions)}."
        )
    return matrix


def _charged_by(decided: DecidedRows, X: Any, matrix: CostMatrix) -> DecidedRows:
    """The same decisions under other costs, which may read columns of X that the model does not."""
    model = decided.model
    check_names(matrix, column_names(model.schema.inputs.align(X)))
    columns = {name: values[decided.positions] for name, values in model.cost_columns(X, matrix).items()}
    return decided.charged_by(matrix, array_of(matrix, columns))
