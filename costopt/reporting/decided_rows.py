"""Labelled rows with a model's decisions on them: the input of every evaluation, plot and report."""

import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import encode_labels, positions
from costopt._base.tables import column_names, require_aligned, row_values, warned
from costopt.decisions.constraints.kinds import changed
from costopt.decisions.costs.column_checks import refuse_costs_that_tell
from costopt.decisions.costs.matrix import CostMatrix, relabelled, stated_order
from costopt.decisions.intervals import warn_if_few_groups
from costopt.decisions.periods import Periods
from costopt.decisions.rule import Rule, cheapest, expected_costs
from costopt.decisions.sample import Sample, catching_actions, right_actions
from costopt.model.parts import ModelParts
from costopt.reporting.segments import segment_columns

if TYPE_CHECKING:
    from costopt.search.result import StudyResult
    from costopt.validation.scheme import Validation


@dataclass(frozen=True, eq=False)
class DecidedRows:
    """Labelled rows, the action that was decided for each, and the model that they are to judge.

    The rows are either new ones that a user gave, or a study's own out-of-fold rows. `scored` makes both kinds.

    Attributes
    ----------
    model
        The model that is judged.
    sample
        Each row's true class, predicted probabilities, costs, weight and group. Rows of no weight are left out.
    decisions
        Each row's action, as a position among `matrix.actions`. It is the model's, unless the user gave others.
    out_of_fold
        Whether these are a study's own rows, each scored by a fold's model that had not seen it.
    positions
        Where each row is in the user's X, which may also have rows of no weight. None if there is no X in memory.
    by_risk
        The same rows summed by their risk, for the AUC and the bands. It is set only for a large Dask table, whose
        `sample` sums alike rows whatever their risk.
    cautions
        Sentences to show beside the figures, such as that the model was trained on some of these rows.
    columns
        The values of each column that the model's costs read, so that the costs can be worked out again.
    charged
        The matrix behind `sample.costs`, if that is not the one that the model decides by.
    unlimited
        The value of `without_limits`. It is set where the sample can no longer give it, as under other costs.
    periods
        The rows and the cost of each period, if the model was tuned in time and the rows have their times.
    folds
        The validation scheme that held out a study's rows. It leads to the study's table, and is None without one.
    """

    model: ModelParts
    sample: Sample
    decisions: Ints
    out_of_fold: bool
    positions: Ints | None = None
    by_risk: "DecidedRows | None" = None
    cautions: tuple[str, ...] = ()
    columns: dict[Any, Floats] = field(default_factory=dict)
    charged: CostMatrix | None = None
    unlimited: Ints | None = None
    periods: Periods | None = None
    folds: "Validation | None" = None

    @property
    def matrix(self) -> CostMatrix:
        """The costs that the decisions are charged by."""
        if self.charged is not None:
            return self.charged
        return self.model.costs

    @property
    def without_limits(self) -> Ints:
        """The decisions of least expected cost, which heed no constraint."""
        if self.unlimited is not None:
            return self.unlimited
        return cheapest(expected_costs(self.sample.proba, self.sample.costs))

    @property
    def blind(self) -> Ints:
        """The decisions of the same model if it were blind to costs, and acted on its likeliest class."""
        return self.right_actions[self.sample.proba.argmax(axis=1)]

    @cached_property
    def right_actions(self) -> Ints:
        """For each class, the action of its own name, or else the one that costs least on it."""
        return right_actions(self.matrix, self.sample.costs)

    @property
    def risky_action(self) -> Any:
        """The label of the action that is right for the class whose mistakes cost most."""
        return self.matrix.actions[self.right_actions[self.model.class_position()]]

    @cached_property
    def catching(self) -> NDArray[np.bool_]:
        """For each class and action, whether the action catches the class: it is right for it, or is a review."""
        return catching_actions(self.sample.costs, self.right_actions, self.sample.weights)

    @cached_property
    def costliest_classes(self) -> list[int]:
        """The positions of all the classes, led by the one whose rows lose most through these decisions."""
        sample = self.sample
        row_losses = sample.losses[np.arange(len(sample.y)), self.decisions]
        class_losses = np.bincount(sample.y, row_losses, minlength=sample.proba.shape[1])
        return np.argsort(-class_losses, kind="stable").tolist()

    @cached_property
    def theoretical(self) -> Rule:
        """The rule that the costs alone would give, with no tuning and no constraints."""
        rule = self.model.rule
        if rule is None:
            return Rule.theoretical("expected_cost", self.sample.costs, self.sample.weights)
        if rule.is_priced:  # It has constraints.
            return Rule.theoretical(rule.kind, self.sample.costs, self.sample.weights)
        return rule.shrunk(0.0)  # This keeps none of the way from the theoretical thresholds to the tuned ones.

    @cached_property
    def named(self) -> "DecidedRows":
        """The same rows with labels such as "churned = 1", since a bare 0 or 1 says nothing to a reader."""
        model = self.model
        classes = model.costs.classes
        if model.target is None or len(classes) > 2 or any(isinstance(label, str) for label in classes):
            return self

        def name(label: Any) -> Any:
            return f"{model.target} = {label}" if label in classes else label

        costs = relabelled(model.costs, map(name, classes), map(name, model.costs.actions))
        constraints = tuple(changed(constraint, **constraint._labels(name)) for constraint in model.constraints)
        return replace(self, model=replace(model, costs=costs, constraints=constraints))

    def subset(self, rows: Ints) -> "DecidedRows":
        """The rows at these positions, with their decisions and cost columns. The other fields are left unset."""
        columns = {name: values[rows] for name, values in self.columns.items()}
        return DecidedRows(self.model, self.sample.rows(rows), self.decisions[rows], self.out_of_fold, columns=columns)

    def charged_by(self, matrix: CostMatrix, costs: Floats) -> "DecidedRows":
        """The same decisions under other costs, whose actions may be more, or in another order."""
        new_positions = positions(self.model.costs.actions, matrix.actions, "The model", "actions")
        return replace(
            self,
            sample=replace(self.sample, costs=costs),
            decisions=new_positions[self.decisions],
            charged=matrix,
            unlimited=new_positions[self.without_limits],
        )

    def in_stated_order(self, table: Any) -> Any:
        """The table with its axes named `true` and `decision` in the order in which the user stated the costs."""
        class_order, action_order = stated_order(self.matrix)
        orders = {"true": class_order, "decision": action_order}
        for axis, index in enumerate(table.axes):
            if index.name in orders:
                table = table.take(orders[index.name], axis=axis)
        return table

    def decisions_of(self, X: Any, incumbent: Any, role: str = "incumbent") -> Ints | None:
        """What someone else decides for these rows, as positions among the model's actions.

        `incumbent` is a model, the decision for each row of X, or the name of their column. Errors call it `role`.
        """
        if incumbent is None:
            return None
        if X is None:
            raise ValueError("incumbent describes the rows in X and y, and none were given.")
        values_or_name = incumbent.predict(X) if hasattr(incumbent, "predict") else incumbent
        labels = pd.Series(row_values(self.model.schema.inputs.align(X), values_or_name, role))
        return encode_labels(labels.iloc[self.positions], self.model.costs.actions, role, kind="actions")

    def segments_by(self, X: Any, by: Any) -> pd.DataFrame | None:
        """These rows' values in the columns that `by` stands for. Without X, they come from the study's table."""
        if by is None:
            return None
        if X is None:
            return self._segments_in_study(by)
        return segment_columns(self.model.schema.inputs.align(X), by).iloc[self.positions]

    def _segments_in_study(self, by: Any) -> pd.DataFrame:
        """The same for out-of-fold rows. `by` names columns of the study's table, or has a value for each row of it."""
        if self.folds is None:
            raise ValueError("by needs X and y here: a search on Dask, or a copy of one, does not keep its table.")
        data = self.folds.data
        held_out = self.folds.held
        is_list_of_names = isinstance(by, list) and set(by) <= set(column_names(data.table))
        if isinstance(by, str | int) or is_list_of_names:
            return segment_columns(data.table, by).iloc[held_out]
        if len(by) != data.n_given:
            raise ValueError(
                f"by must name columns of X, or have a value for each of the {data.n_given:,} rows of fit."
            )
        no_columns = pd.DataFrame(index=range(len(by)))
        return segment_columns(no_columns, by).iloc[data.places[held_out]]


def scored(
    source: Any, X: Any = None, y: Any = None, sample_weight: Any = None, groups: Any = None, **beside: Any
) -> DecidedRows:
    """A model's decisions on the rows in X and y, or without any, a search's decisions on its out-of-fold rows.

    `beside` has the user's other arguments with a value for each row. They are only checked to line up with X.
    """
    if isinstance(source, DecidedRows):
        return source
    model = model_in(source)
    if X is None and y is None:
        return _out_of_fold_rows(source, model, sample_weight, groups)
    sample_weight, groups = model.weights_and_groups(X, sample_weight, groups)
    sample, decisions, counted_rows = model.decide(X).labelled(y, sample_weight, groups)
    warn_if_few_groups(sample.weights, sample.groups)
    require_aligned(X, y=y, sample_weight=sample_weight, groups=groups, **beside)
    cautions = model.seen_among(X, counted_rows)
    columns = {name: values[counted_rows] for name, values in model.cost_columns(X, model.costs).items()}
    refuse_costs_that_tell(columns, sample.y, model.costs)
    return DecidedRows(
        model, sample, decisions, out_of_fold=False, positions=counted_rows, cautions=warned(cautions), columns=columns
    )


def _out_of_fold_rows(search: Any, model: ModelParts, sample_weight: Any, groups: Any) -> DecidedRows:
    """The rows that a search held out. It warns if it is given weights or groups, which it cannot use."""
    if not hasattr(search, "__study_result__"):
        raise ValueError("A model does not keep its training rows. Pass X and y that it has not seen.")
    if sample_weight is not None or groups is not None:
        warnings.warn(
            "sample_weight and groups describe the rows in X and y, and none were given, so they are not used. "
            "The search's own rows keep the weights and groups that they were fitted with.",
            stacklevel=4,
        )
    result = result_in(search)
    return DecidedRows(
        model,
        result.sample,
        result.decisions,
        out_of_fold=True,
        columns=result.cost_columns,
        periods=result.periods,
        folds=result.table.validation,
    )


def result_in(source: Any) -> "StudyResult":
    """The study behind a fitted search."""
    if not hasattr(source, "__study_result__"):
        raise TypeError(f"This needs a fitted CostSearchCV, not {source!r:.80}. A saved model does not keep its study.")
    return source.__study_result__()


def model_in(source: Any) -> ModelParts:
    """The model behind a CostModel, a fitted classifier or a study's result."""
    if not hasattr(source, "__model_parts__"):
        raise TypeError(f"This needs a CostModel or one of costopt's fitted classifiers, not {source!r:.80}.")
    return source.__model_parts__()
