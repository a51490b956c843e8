"""The fitted model."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import xgboost as xgb
from numpy.typing import NDArray

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import (
    Label,
    check_groups,
    check_weights,
    encode_labels,
    label_array,
    listed,
    require_several_classes,
)
from costopt._base.tables import column_of, is_partitioned
from costopt.data.schema.schema import Schema
from costopt.decisions.base_rates import estimate_mix, mix_vector
from costopt.decisions.capacity.allocation import allocate
from costopt.decisions.constraints.kinds import Constraint
from costopt.decisions.costs.matrix import CostMatrix, bind, cost_array
from costopt.decisions.description import Description, describe_rule
from costopt.decisions.rule import Rule, average_cost, check_rule, expected_costs, threshold_vector
from costopt.decisions.sample import Sample
from costopt.model.explanation import contributions, top_reasons
from costopt.model.file.model_file import write_model
from costopt.model.parts import ModelParts
from costopt.model.updating import recalibrated, with_mix

_MOST_REASONS = 100


@dataclass(frozen=True, eq=False)
class Prediction:
    """Each row's probabilities and cost matrix, and the position of its action."""

    matrix: CostMatrix
    index: pd.Index | None
    proba: Floats
    costs: Floats
    decisions: Ints

    def expected_costs(self) -> pd.DataFrame:
        return pd.DataFrame(expected_costs(self.proba, self.costs), self.index, list(self.matrix.actions))

    def to_frame(self, with_costs: bool = False) -> pd.DataFrame:
        """What serving and the command line give."""
        table = pd.DataFrame(self.proba, self.index, [f"probability_{label}" for label in self.matrix.classes])
        table.insert(0, "decision", label_array(self.matrix.actions)[self.decisions])
        return pd.concat([table, self.expected_costs().add_prefix("expected_cost_")], axis=1) if with_costs else table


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
        rule = self._parts.decider.rule
        return None if rule is None else dict(zip(self.costs.classes, rule.thresholds.tolist(), strict=True))

    @property
    def boosters_(self) -> list[xgb.Booster]:
        """XGBoost's own boosters."""
        return [booster for booster, _ in self._parts.ensemble.boosters]

    @property
    def booster_weights_(self) -> list[float]:
        """The share of each booster in the model's margins."""
        return [member.weight for _, member in self._parts.ensemble.boosters]

    @property
    def blend_(self) -> pd.Series:
        """The weight of the boosters, as "xgboost", and of each companion. They sum to 1."""
        return pd.Series(self._parts.ensemble.blend, name="weight")

    @property
    def feature_importances_(self) -> pd.Series:
        """Each feature's share of the boosters' total gain. With a preprocessor, the features are its outputs."""
        return pd.Series(self._parts.ensemble.importances(), name="importance")

    @property
    def schema_(self) -> pd.DataFrame:
        """How each column is read: its `kind` ("number", "category", "date" or "unused"), and a `note` in words."""
        return self.input_schema_.to_frame(self.costs.columns)

    @property
    def input_schema_(self) -> Schema:
        """The reader of columns that `schema_` describes."""
        return self._parts.ensemble.schema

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
        cheapest, permitted = self._parts.averages.baselines(self.costs, self.constraints)
        return self.costs.actions[cheapest], self.costs.actions[permitted]

    def transform(self, X: Any) -> list[Any]:
        """The matrix that each of `boosters_` reads. A categorical column holds the codes of its levels."""
        boosters = replace(self._parts.ensemble, members=[member for _, member in self._parts.ensemble.boosters])
        return boosters.matrices(self.input_schema_.inputs.align(X))

    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities of the true classes, in the order of `classes_`. Lazy, for a Dask DataFrame."""
        if is_partitioned(X):
            return self._lazily("predict_proba", X)
        ensemble = self._parts.ensemble
        return self._parts.decider.calibration.proba(ensemble.margins(ensemble.schema.inputs.align(X)))

    def predict(self, X: Any) -> NDArray[Any]:
        """The action for each row. Lazy, for a Dask DataFrame."""
        if is_partitioned(X):
            return self._lazily("predict", X)
        return self.actions_[self.decide(X).decisions]

    def decide(self, X: Any) -> Prediction:
        """Probabilities, costs and actions in one pass. `.to_frame()` gives what the served model answers."""
        schema, decider = self.input_schema_, self._parts.decider
        table, index = schema.inputs.align(X), X.index if isinstance(X, pd.DataFrame) else None
        costs = cost_array(self.costs, schema.for_costs(table, self.costs.columns))
        proba = decider.calibration.proba(margins := self._parts.ensemble.margins(table))
        return Prediction(self.costs, index, proba, costs, decider.decide(margins, proba, costs))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Minus the mean cost per row, so that higher is better."""
        if is_partitioned(X):
            from costopt.distributed.prediction import partitioned_score

            return partitioned_score(self, X, y, sample_weight)
        prediction = self.decide(X)
        n_rows = len(prediction.decisions)
        true = encode_labels(y, self.costs.classes, n_rows=n_rows)
        return -average_cost(prediction.costs, true, prediction.decisions, check_weights(sample_weight, n_rows))

    def fit(self, X: Any, y: Any) -> NoReturn:
        """Always refuses. scikit-learn's inspection tools accept only an object that has this method."""
        raise TypeError("A CostModel is already fitted, and cannot be fitted again. Use CostSearchCV on the new rows.")

    def __cost_model__(self) -> "CostModel":
        return self

    def __model_parts__(self) -> ModelParts:
        return self._parts

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        inputs = InputTags(allow_nan=True, sparse=True, string=True)
        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags(), input_tags=inputs)

    def expected_costs(self, X: Any) -> pd.DataFrame:
        """Each action's expected cost on each row, in the costs' own unit, without thresholds or constraints."""
        return self._lazily("expected_costs", X) if is_partitioned(X) else self.decide(X).expected_costs()

    def allocate(self, X: Any, capacity: Mapping[Any, float], *, per: Any = None, size: Any = None) -> NDArray[Any]:
        """The actions of least total expected cost for a batch, within `capacity`: the most that each action may get.

        `per` applies the capacity within each day or team, and `size` counts money or minutes in place of rows. Each is
        a column's name, or one value for each row. Thresholds and constraints play no part.
        """
        costs = self.decide(X).expected_costs().to_numpy()
        per, size = (self._values(X, one, name) for one, name in ((per, "per"), (size, "size")))
        return self.actions_[allocate(costs, self.costs.actions, capacity, per, size)]

    def explain(self, X: Any, toward: Any = None) -> pd.DataFrame:
        """Each feature's contribution to each row's calibrated log-odds of the class `toward`, and the `base_value`.

        A row sums to those log-odds, or with more than two classes to that class's score less the mean of the others'.
        `toward` is by default the class whose mistakes cost most.
        """
        inputs, base = self.input_schema_.inputs, "base_value"
        while base in inputs.features:
            base += "_"
        found = contributions(self._parts, inputs.align(X), self._parts.class_position(toward))
        return pd.DataFrame(found, X.index if isinstance(X, pd.DataFrame) else None, [*inputs.features, base])

    def reasons(self, X: Any, top: int = 4, toward: Any = None) -> pd.DataFrame:
        """The features that push each row hardest towards the class: `reason_1`, `value_1`, `contribution_1` and on.

        A feature that pushes away is never a reason, so a row may have fewer than `top`.
        """
        if not isinstance(top, int | np.integer) or isinstance(top, bool) or not 1 <= top <= _MOST_REASONS:
            raise ValueError(f"The number of reasons must be a whole number from 1 to {_MOST_REASONS}, not {top!r}.")
        pushes, schema = self.explain(X, toward), self.input_schema_
        features = schema.select(schema.inputs.align(X))
        return top_reasons(pushes.to_numpy()[:, :-1], features, schema.inputs.features, int(top)).set_axis(pushes.index)

    def estimate_base_rates(self, X: Any, sample_weight: Any = None) -> dict[Label, float]:
        """Each class's share of these unlabelled rows, if only the mix has changed and not how each class looks."""
        if not len(proba := self.predict_proba(X)):
            raise ValueError("X has no rows to estimate base rates from.")
        mix = estimate_mix(proba, self._parts.averages.shares, check_weights(sample_weight, len(proba)))
        return dict(zip(self.costs.classes, mix.tolist(), strict=True))

    def with_base_rates(self, rates: Mapping[Any, float]) -> "CostModel":
        """A new model for rows in which the classes have these shares. One may be left out, and takes the remainder."""
        self._refuse_if_constrained("with_base_rates", "Use recalibrate on labelled rows, which solves them again")
        return CostModel(with_mix(self._parts, mix_vector(rates, self.costs.classes, self._parts.averages.shares)))

    def recalibrate(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> "CostModel":
        """A new model, calibrated on newly labelled rows that it has not seen. Constraints are solved again on them."""
        prediction = self.decide(X)
        n_rows, classes = len(prediction.decisions), self.costs.classes
        true, weights = encode_labels(y, classes, n_rows=n_rows), check_weights(sample_weight, n_rows)
        sample = Sample(true, prediction.proba, prediction.costs, weights, check_groups(groups, n_rows))
        sample = sample if weights is None else sample.rows(weights > 0)
        require_several_classes(sample.y, classes)
        return CostModel(recalibrated(self._parts, sample))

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
        `by` names a column, or gives each row's segment.
        """
        # The one call upwards through the layers, made so that a loaded model has this method as a search does.
        import_module("costopt.reporting.report").write_report(self, path, X, y, sample_weight, groups, incumbent, by)

    def describe_rule(self) -> Description:
        """How it decides. Print the result for that in words."""
        scale = self._parts.averages.scale(self.costs)
        return describe_rule(self._parts.decider, self.costs, int(scale[1] >= scale[0]))

    def with_thresholds(self, thresholds: Mapping[Any, float]) -> "CostModel":
        """A new model that decides with these thresholds. One class may be left out, and takes the remainder."""
        self._refuse_if_constrained("with_thresholds")
        rule = self._parts.decider.rule or Rule.theoretical(
            self._parts.rule_kind, np.diag(-self._parts.averages.scale(self.costs))
        )
        return self._deciding(rule.with_thresholds(threshold_vector(thresholds, self.costs.classes)), self.costs)

    def with_costs(self, costs: CostMatrix) -> "CostModel":
        """A new model for other costs. It keeps the tuned correction, so costlier misses flag more rows."""
        self._refuse_if_constrained("with_costs")
        rule, averages = self._parts.decider.rule, self._parts.averages
        if self._parts.decider.learnt_costs:
            raise ValueError("A MetaCost model learnt its costs through its labels, so other costs need a new study.")
        if rule is None:
            raise ValueError("This model takes the highest score whatever the costs. Call with_thresholds first.")
        costs = bind(costs, self.costs.classes, "The model")
        if costs.classes != self.costs.classes:
            raise ValueError(
                f"The costs have the classes {listed(costs.classes)}, the model {listed(self.costs.classes)}."
            )
        check_rule(rule.kind, costs.classes, costs.actions)
        scale = averages.scale(costs)
        if costs.columns:
            # The class means give a per-row scale only roughly. The old scale shows how roughly, and that cancels.
            scale = scale * rule.scale / averages.scale(self.costs)
        return self._deciding(rule.rescaled(scale), costs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file. An existing one is replaced only by a complete one. It warns if it holds training rows."""
        write_model(self._parts, path)

    def _lazily(self, method: str, X: Any) -> Any:
        from costopt.distributed.prediction import lazily  # Dask is optional.

        return lazily(self, method, X)

    def _values(self, X: Any, given: Any, role: str) -> Any:
        if not isinstance(given, str | int):
            return given
        table = self.input_schema_.inputs.align(X)
        if (column := column_of(table, given)) is None:
            raise ValueError(f"{role} names the column {given!r}, which X lacks.")
        is_amount = role == "size" and column.dtype.kind == "O"
        return self.input_schema_.for_costs(table, [given]).iloc[:, 0] if is_amount else column

    def _deciding(self, rule: Rule, costs: CostMatrix) -> "CostModel":
        return CostModel(replace(self._parts, costs=costs, decider=replace(self._parts.decider, rule=rule)))

    def _refuse_if_constrained(
        self, method: str, advice: str = "Fit again with search_space=best_params_, n_trials=1"
    ) -> None:
        if self.constraints:
            raise ValueError(
                f"{method} would break the constraints {listed(self.constraints)}: their prices were solved on "
                f"out-of-fold rows, which the model does not keep. {advice}."
            )

    def __repr__(self) -> str:
        return f"CostModel(strategy={self._parts.decider.strategy!r}, thresholds={self.thresholds_!r})"
