"""The training data, checked once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats, Ints, take
from costopt._base.labels import (
    Label,
    check_groups,
    check_weights,
    factorize_labels,
    label_array,
    positions,
    require_several_classes,
)
from costopt._base.numbers import may_be_text
from costopt._base.tables import Table, as_table, column_names, column_of, require_aligned, take_rows
from costopt.data.schema.column_types import NumberColumn
from costopt.data.schema.schema import amounts_in
from costopt.data.schema.type_inference import Inference, Stated
from costopt.data.timeline import TimeColumn, Timeline
from costopt.data.units import Units
from costopt.decisions.any_classifier import warn_of_doubtful_costs
from costopt.decisions.costs.column_checks import refuse_costs_that_tell, refuse_scaled_costs
from costopt.decisions.costs.matrix import CostMatrix, bind, cost_array, cost_columns, named_positive
from costopt.decisions.rule import NO_CONTEXT, Context, class_scale, classes_by_mistake_cost, cost_rows
from costopt.decisions.sample import Sample


@dataclass(frozen=True, eq=False)
class Dataset:
    """`y` and `groups` are positions, and `costs` is in the order of `matrix`. `amounts` read the cost columns."""

    table: Table
    y: Ints
    weights: Floats | None
    groups: Ints | None
    matrix: CostMatrix
    costs: Floats
    positive: Label | None
    target: str | None
    stated: Stated
    amounts: tuple[NumberColumn, ...]
    beside: dict[str, "Origin"]  # Where the weights and the groups came from, if there are any.
    places: Ints  # Among the `n_given` rows as they were given.
    n_given: int
    timeline: Timeline | None = None
    context: Context = NO_CONTEXT
    outcomes: Ints | None = None  # As in `Units`. `validation/units.py` finds them, and joins the groups by them.

    @classmethod
    def checked(
        cls, X: Any, y: Any, costs: CostMatrix, sample_weight: Any = None, groups: Any = None, column_types: Any = None
    ) -> "Dataset":
        table = as_table(X)
        require_aligned(X, y=y, sample_weight=sample_weight, groups=groups)
        stated = Stated.of(column_types, column_names(table))
        if may_be_text(sample_weight) and sample_weight.name is not None:
            own = Inference(sample_weight, str(sample_weight.name), stated).as_money()
            sample_weight = pd.Series(own.floats(sample_weight), sample_weight.index, name=own.name)
        n_rows = table.shape[0]
        codes, labels = factorize_labels(y, n_rows=n_rows)
        matrix = bind(costs, labels)
        encoded = positions(labels, matrix.classes, "y")[codes]
        weights = check_weights(sample_weight, n_rows)
        units, target = check_groups(groups, n_rows), y.name if isinstance(getattr(y, "name", None), str) else None
        priced = {str(name): cells for name in matrix.columns if (cells := column_of(table, name)) is not None}
        amounts = tuple(Inference(cells, name, stated).as_money() for name, cells in priced.items())
        array = cost_array(matrix, numbers := amounts_in(table, amounts))
        given = {"weights": sample_weight, "groups": groups}
        beside = {role: Origin.of(values, table, target) for role, values in given.items() if values is not None}
        data = cls(
            table,
            encoded,
            weights,
            units,
            matrix,
            array,
            named_positive(costs),
            target,
            stated,
            amounts,
            beside,
            np.arange(n_rows),
            n_rows,
        )
        require_several_classes(encoded[data.counted], matrix.classes)
        warn_of_doubtful_costs(data.costs, matrix)
        refuse_scaled_costs(cost_columns(matrix, numbers))
        refuse_costs_that_tell(cost_columns(matrix, numbers), encoded, matrix)
        return data

    @property
    def counted(self) -> Ints:
        """The rows whose weight is not zero."""
        return np.arange(len(self.y)) if self.weights is None else np.flatnonzero(self.weights)

    @property
    def units(self) -> Units:
        return Units(self.groups, self.outcomes)

    @cached_property
    def scale(self) -> Floats:
        """What the worst mistake costs on each class."""
        return class_scale(self.costs, self.weights)

    @cached_property
    def by_mistake_cost(self) -> Ints:
        return classes_by_mistake_cost(self.scale, np.bincount(self.y, self.weights, len(self.scale)))

    @property
    def rising(self) -> int:
        """The class whose probability a monotone constraint of 1 raises: the one that its user would call positive."""
        if self.positive is not None:
            return self.matrix.classes.index(self.positive)
        return 1 if self.matrix.classes in ((0, 1), (-1, 1)) else int(self.by_mistake_cost[0])

    def with_time(self, time: Any, label_delay: Any) -> "Dataset":
        if time is None or self.timeline is not None:
            return self
        column = TimeColumn.of(self.table, time, self.stated)
        return replace(self, timeline=Timeline.of(self.table, column, label_delay), stated=column.stating(self.stated))

    def for_training(self) -> "Dataset":
        """Without the rows of zero weight. Under time they are sorted, so that the table's order plays no part."""
        rows = self.counted
        if self.timeline is not None:
            rows = rows[np.argsort(self.timeline.times[rows], kind="stable")]
        return self if np.array_equal(rows, np.arange(len(self.y))) else self.rows(rows)

    @property
    def labels(self) -> NDArray[Any]:
        return label_array(self.matrix.classes)[self.y]

    def sample(self, rows: Ints, proba: Floats) -> Sample:
        """Without groups each row is its own, since a splitter may hold a row out more than once."""
        groups = rows if self.groups is None else self.groups[rows]
        return Sample(
            self.y[rows],
            proba,
            cost_rows(self.costs, rows),
            take(self.weights, rows),
            groups,
            None,
            self.context.rows(rows),
        )

    def rows(self, rows: Ints) -> "Dataset":
        by_row: dict[str, Any] = {
            name: take(getattr(self, name), rows) for name in ("y", "weights", "groups", "outcomes", "places")
        }
        by_row["timeline"] = self.timeline and self.timeline.rows(rows)
        return replace(
            self,
            table=take_rows(self.table, rows),
            costs=cost_rows(self.costs, rows),
            context=self.context.rows(rows),
            **by_row,
        )


class Origin(NamedTuple):
    """The name of a Series, or "" if it has none of its own.

    pandas keeps a column's name on values that are worked out from it, such as 1 / X.p. So the name `is_sure` to be
    that of a column with these values only if X has that column.
    """

    name: str
    is_sure: bool

    @classmethod
    def of(cls, values: Any, table: Table, target: str | None) -> "Origin":
        name = getattr(values, "name", None)
        if not isinstance(name, str) or name == target:
            return cls("", False)
        column = column_of(table, name)
        if column is None:
            return cls(name, False)
        if may_be_text(column) or np.array_equal(column.to_numpy(), values.to_numpy()):
            return cls(name, True)
        return cls("", False)
