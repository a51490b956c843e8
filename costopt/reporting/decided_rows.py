"""Labelled rows with a model's decisions on them: the input of every evaluation, plot and report."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import encode_labels, positions
from costopt._base.tables import Table, column_names, column_of, require_aligned, row_values, warned
from costopt.data.periods import EVERY, covering_starts
from costopt.data.schema.column_types import DateColumn
from costopt.data.timeline import TIME, TimeColumn
from costopt.decisions.constraints.kinds import changed
from costopt.decisions.costs.column_checks import refuse_costs_that_tell
from costopt.decisions.costs.matrix import CostMatrix, relabelled, stated_order
from costopt.decisions.intervals import warn_if_few_groups
from costopt.decisions.periods import Periods
from costopt.decisions.rule import Rule, cheapest, expected_costs
from costopt.decisions.sample import Sample, catching_actions, right_actions
from costopt.model.parts import ModelParts

if TYPE_CHECKING:
    from costopt.search.result import StudyResult
    from costopt.validation.scheme import Validation

_MOST_CROSSED = 9  # Ten columns of two values each would pass the limit on segments.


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
        if rule.is_priced:
            return Rule.theoretical(rule.kind, self.sample.costs, self.sample.weights)
        return rule.shrunk(0.0)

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

    def with_periods(self, X: Any) -> "DecidedRows":
        """The same rows divided into periods, if the model was tuned in time and every row of X has its time."""
        try:
            return replace(self, periods=self._periods_in(X))
        except ValueError:  # Some row has no time that can be read.
            return self

    def _periods_in(self, X: Any) -> Periods | None:
        """The periods that `monitor` would divide these rows into, or None if X has no column of times."""
        table = self.model.schema.inputs.align(X)
        name = time_of(self.model, column_names(table), time=None)
        if name is None or table.shape[0] == 0:
            return None
        column = time_column(self.model, table, name)
        all_times = column.times(table)
        starts = covering_starts(column, all_times.min(), all_times.max(), len(all_times), None)
        times = all_times[self.positions]
        row_periods = np.searchsorted(starts, times, "right")
        return Periods.of(self.sample, self.decisions, row_periods, times, column.shown)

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
        return encode_labels(labels.iloc[self.positions], self.model.costs.actions, role)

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


def segment_columns(table: Table, by: Any) -> pd.DataFrame:
    """The columns that a user's `by` stands for, with a value for each row of the table.

    `by` is a column of the table by name, a list of those, each row's value, or a DataFrame of such values.
    """
    if isinstance(by, pd.DataFrame):
        sources = [column for _, column in by.items()]
    elif _is_list_of_names(table, by):
        sources = by
    else:
        sources = [by]
    if not 0 < len(sources) <= _MOST_CROSSED:
        raise ValueError(
            f"by takes 1 to {_MOST_CROSSED} columns, or one value for each of the {table.shape[0]:,} rows."
        )
    columns = []
    for source in sources:
        column = pd.Series(row_values(table, source, "by")).reset_index(drop=True)
        if column.name is None:
            column = column.rename("segment")
        columns.append(column)
    return pd.concat(columns, axis=1)


def _is_list_of_names(table: Table, by: Any) -> bool:
    """Whether `by` is a list of columns' names, and not a list with a text for each row."""
    if not isinstance(by, list) or not all(isinstance(entry, str) for entry in by):
        return False
    return len(by) != table.shape[0] or set(by) <= set(column_names(table))


def time_of(model: ModelParts, names: Collection[str], time: Any, every: Any = None) -> Any:
    """The name of the column that dates new rows, or None if they are not dated.

    It is `time`, or by default the model's own if that is among the rows' `names`. `time=False` asks for none.
    """
    name_in_training = model.option("time")
    if time is None and name_in_training and name_in_training in names:
        return name_in_training
    if time is not None and time is not False:
        return time
    # If the model's own time has gone from the rows, that is for the monitor to tell of.
    is_time_absent = time is None and bool(name_in_training)
    if every is not None and not is_time_absent:
        raise ValueError(EVERY + " needs " + TIME + ", the column that says when each row happened.")
    return None


def time_column(model: ModelParts, table: Table, name: Any) -> TimeColumn:
    """The reader of a table's column of times. If the column is a feature, it is read as the model reads it."""
    feature = model.schema.by_name.get(str(name))
    cells = column_of(table, name)
    if cells is not None and isinstance(feature, DateColumn):
        return TimeColumn(feature)
    if cells is not None and cells.isna().all():
        return TimeColumn(DateColumn(str(name)))
    return TimeColumn.of(table, name, _stated_type(model, name))


def _stated_type(model: ModelParts, name: Any) -> Any:
    """What the `column_types` of the model's search say of this column, in the form that they were given in."""
    column_types = model.option("column_types")
    if not column_types:
        return None
    if not isinstance(column_types, dict):
        return column_types
    if name in column_types:
        return {name: column_types[name]}
    return None
