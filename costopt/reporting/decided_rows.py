"""A model with rows that it did not train on: the input of every figure."""

import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import encode_labels, listed, positions
from costopt._base.tables import Table, column_names, column_of, require_aligned, row_values, warned
from costopt.data.schema.column_types import DateColumn
from costopt.data.timeline import EVERY, TIME, TimeColumn, covering_starts
from costopt.decisions.constraints.kinds import changed
from costopt.decisions.costs.column_checks import refuse_costs_that_tell
from costopt.decisions.costs.matrix import CostMatrix, bind, relabelled, stated_order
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
    model: ModelParts
    sample: Sample
    decisions: Ints
    out_of_fold: bool
    positions: Ints | None = None  # Among the rows that were given, since those of no weight are left out.
    by_risk: "DecidedRows | None" = None  # Where alike rows were summed: the same rows, summed by their risk.
    cautions: tuple[str, ...] = ()
    columns: dict[Any, Floats] = field(default_factory=dict)  # The cost columns.
    charged: CostMatrix | None = None  # The sample's costs, if they are not those that the model decides by.
    unlimited: Ints | None = None  # Set where the sample can no longer give `without_limits`.
    periods: Periods | None = None
    folds: "Validation | None" = None  # Of out-of-fold rows.

    @property
    def matrix(self) -> CostMatrix:
        return self.charged or self.model.costs

    @property
    def without_limits(self) -> Ints:
        """The decisions of least expected cost."""
        if self.unlimited is not None:
            return self.unlimited
        return cheapest(expected_costs(self.sample.proba, self.sample.costs))

    @property
    def blind(self) -> Ints:
        """The decisions of the same model, acting on its likeliest class."""
        return self.right_actions[self.sample.proba.argmax(axis=1)]

    def of(self, rows: Ints) -> "DecidedRows":
        columns = {name: values[rows] for name, values in self.columns.items()}
        return DecidedRows(self.model, self.sample.rows(rows), self.decisions[rows], self.out_of_fold, columns=columns)

    def with_periods(self, X: Any) -> "DecidedRows":
        """As `monitor` divides them, if the model was tuned in time and every row of X has its time."""
        with suppress(ValueError):
            if found := dated(self.model, self.model.schema.inputs.align(X)):
                column, times, starts = found[0], found[1][self.positions], found[2]
                periods = Periods.of(
                    self.sample, self.decisions, np.searchsorted(starts, times, "right"), times, column.shown
                )
                return replace(self, periods=periods)
        return self

    def charged_by(self, matrix: CostMatrix, costs: Floats) -> "DecidedRows":
        """The same decisions under other costs, whose actions may be more, or in another order."""
        moved = positions(self.model.costs.actions, matrix.actions, "The model", "actions")
        decided: dict[str, Any] = {"decisions": moved[self.decisions], "unlimited": moved[self.without_limits]}
        return replace(self, sample=replace(self.sample, costs=costs), charged=matrix, **decided)

    def shown(self, table: Any) -> Any:
        """A table by `true` class or by `decision`, or by both, in the order that the user stated."""
        orders = dict(zip(("true", "decision"), stated_order(self.matrix), strict=True))
        for axis, index in enumerate(table.axes):
            table = table.take(orders[index.name], axis=axis) if index.name in orders else table
        return table

    @cached_property
    def named(self) -> "DecidedRows":
        """For readers, to whom 0 and 1 say nothing: with labels such as "churned = 1"."""
        parts, classes = self.model, self.model.costs.classes
        if parts.target is None or len(classes) > 2 or any(isinstance(label, str) for label in classes):
            return self

        def name(label: Any) -> Any:
            return f"{parts.target} = {label}" if label in classes else label

        costs = relabelled(parts.costs, map(name, classes), map(name, parts.costs.actions))
        constraints = tuple(changed(one, **one._labels(name)) for one in parts.constraints)
        return replace(self, model=replace(parts, costs=costs, constraints=constraints))

    @cached_property
    def costliest_classes(self) -> list[int]:
        """All of them, led by that whose rows lose most through the model's mistakes."""
        sample = self.sample
        losses = sample.losses[np.arange(len(sample.y)), self.decisions]
        return np.argsort(-np.bincount(sample.y, losses, sample.proba.shape[1]), kind="stable").tolist()

    def decisions_of(self, X: Any, incumbent: Any, role: str = "incumbent") -> Ints | None:
        """`incumbent` is a model, the decision for each row of X, or the name of their column."""
        if incumbent is None:
            return None
        if X is None:
            raise ValueError("incumbent describes the rows in X and y, and none were given.")
        today = incumbent.predict(X) if hasattr(incumbent, "predict") else incumbent
        today = pd.Series(row_values(self.model.schema.inputs.align(X), today, role))
        return encode_labels(today.iloc[self.positions], self.model.costs.actions, role)

    def segments_by(self, X: Any, by: Any) -> pd.DataFrame | None:
        if by is not None and X is None:
            return self._own_segments(by)
        return None if by is None else segment_columns(self.model.schema.inputs.align(X), by).iloc[self.positions]

    def _own_segments(self, by: Any) -> pd.DataFrame:
        """`by` names columns of the table that the search was fitted on, or has a value for each of its rows."""
        if self.folds is None:
            raise ValueError("by needs X and y here: a search on Dask, or a copy of one, does not keep its table.")
        data, held = self.folds.data, self.folds.held
        if isinstance(by, str | int) or (isinstance(by, list) and set(by) <= set(column_names(data.table))):
            return segment_columns(data.table, by).iloc[held]
        if len(by) != data.n_given:
            raise ValueError(
                f"by must name columns of X, or have a value for each of the {data.n_given:,} rows of fit."
            )
        return segment_columns(pd.DataFrame(index=range(len(by))), by).iloc[data.places[held]]

    @cached_property
    def theoretical(self) -> Rule:
        rule = self.model.rule
        if rule is None or rule.is_priced:
            return Rule.theoretical(rule.kind if rule else "expected_cost", self.sample.costs, self.sample.weights)
        return rule.shrunk(0.0)

    @cached_property
    def right_actions(self) -> Ints:
        return right_actions(self.matrix, self.sample.costs)

    @cached_property
    def catching(self) -> NDArray[np.bool_]:
        return catching_actions(self.sample.costs, self.right_actions, self.sample.weights)


def segment_columns(table: Table, by: Any) -> pd.DataFrame:
    """`by` is a column of X by name, a list of those, each row's value, or a DataFrame of such values."""
    several = [column for _, column in by.items()] if isinstance(by, pd.DataFrame) else [by]
    if isinstance(by, list) and all(isinstance(one, str) for one in by):
        several = by if len(by) != table.shape[0] or set(by) <= set(column_names(table)) else several
    if not 0 < len(several) <= _MOST_CROSSED:
        raise ValueError(
            f"by takes 1 to {_MOST_CROSSED} columns, or one value for each of the {table.shape[0]:,} rows."
        )
    columns = [pd.Series(row_values(table, one, "by")).reset_index(drop=True) for one in several]
    return pd.concat([one.rename("segment" if one.name is None else one.name) for one in columns], axis=1)


def time_of(model: ModelParts, names: Collection[str], time: Any, every: Any = None) -> Any:
    """The name of the column that dates new rows: the one given, or else the model's own if the rows have it."""
    own = model.option("time")
    found = own if time is None and own and own in names else None if time is False else time
    if found is None and every is not None:
        raise ValueError(EVERY + " needs " + TIME + ", the column that says when each row happened.")
    return found


def time_column(model: ModelParts, table: Table, name: Any) -> TimeColumn:
    """As the model reads it, if it is a feature."""
    own = model.schema.by_name.get(str(name))
    if isinstance(own, DateColumn) and column_of(table, name) is not None:
        return TimeColumn(own)
    cells = column_of(table, name)
    if cells is not None and cells.isna().all():
        return TimeColumn(DateColumn(str(name)))
    stated = model.option("column_types") or {}
    if isinstance(stated, dict):
        stated = {name: stated[name]} if name in stated else None
    return TimeColumn.of(table, name, stated)


def dated(
    model: ModelParts, table: Table, time: Any = None, every: Any = None
) -> tuple[TimeColumn, Floats, Floats] | None:
    """The rows' column of times, those times, and the first moment of each period."""
    if (name := time_of(model, column_names(table), time, every)) is None or not table.shape[0]:
        return None
    times = (column := time_column(model, table, name)).times(table)
    return column, times, covering_starts(column, times.min(), times.max(), len(times), every)


def other_costs(model: ModelParts, costs: CostMatrix) -> CostMatrix:
    """Costs that the model's decisions can be charged by."""
    matrix, own = bind(costs, model.costs.classes, "The model"), model.costs
    if matrix.classes != own.classes or not set(own.actions) <= set(matrix.actions):
        raise ValueError(
            f"costs must have the model's classes, {listed(own.classes)}, and its actions, {listed(own.actions)}. "
            f"They have {listed(matrix.classes)} and {listed(matrix.actions)}."
        )
    return matrix


def result_in(source: Any) -> "StudyResult":
    """The study behind a fitted search."""
    if not hasattr(source, "__study_result__"):
        raise TypeError(f"This needs a fitted CostSearchCV, not {source!r:.80}. A saved model does not keep its study.")
    return source.__study_result__()


def model_in(source: Any) -> ModelParts:
    if not hasattr(source, "__model_parts__"):
        raise TypeError(f"This needs a CostModel or one of costopt's fitted classifiers, not {source!r:.80}.")
    return source.__model_parts__()


def scored(
    source: Any, X: Any = None, y: Any = None, sample_weight: Any = None, groups: Any = None, **beside: Any
) -> DecidedRows:
    """The rows given, or without any the search's own out-of-fold rows. `beside` has other values for each row."""
    if isinstance(source, DecidedRows):
        return source
    model = model_in(source)
    if X is None and y is None:
        if not hasattr(source, "__study_result__"):
            raise ValueError("A model does not keep its training rows. Pass X and y that it has not seen.")
        if sample_weight is not None or groups is not None:
            warnings.warn(
                "sample_weight and groups describe the rows in X and y, and none were given, so they are not used. "
                "The search's own rows keep the weights and groups that they were fitted with.",
                stacklevel=3,
            )
        result = result_in(source)
        return DecidedRows(
            model,
            result.sample,
            result.decisions,
            True,
            columns=result.cost_columns,
            periods=result.periods,
            folds=result.table.validation,
        )
    sample_weight, groups = model.weights_and_groups(X, sample_weight, groups)
    sample, decisions, counted = model.decide(X).labelled(y, sample_weight, groups)
    warn_if_few_groups(sample.weights, sample.groups)
    require_aligned(X, y=y, sample_weight=sample_weight, groups=groups, **beside)
    cautions = model.seen_among(X, counted)
    columns = {name: values[counted] for name, values in model.cost_columns(X, model.costs).items()}
    refuse_costs_that_tell(columns, sample.y, model.costs)
    return DecidedRows(model, sample, decisions, False, counted, cautions=warned(cautions), columns=columns)
