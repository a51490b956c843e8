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
    """The training rows, with everything that is known of each."""

    table: Table
    y: Ints  # Each row's class, as a position in `matrix.classes`.
    weights: Floats | None
    groups: Ints | None  # Each row's group, as a number.
    matrix: CostMatrix
    costs: Floats  # The matrix as numbers: (classes, actions), or (rows, classes, actions) if they differ by row.
    positive: Label | None  # The class that the user named as the one to catch.
    target: str | None  # The name of y.
    stated: Stated  # The user's column types.
    amounts: tuple[NumberColumn, ...]  # How the cost columns are read.
    beside: dict[str, "Origin"]  # Under "weights" and "groups", if there are any, the column that they came from.
    places: Ints  # Each row's position among the `n_given` rows that the user passed.
    n_given: int
    timeline: Timeline | None = None
    context: Context = NO_CONTEXT
    outcomes: Ints | None = None  # Rows that record the same event, such as copies, have the same number here.

    @classmethod
    def checked(
        cls, X: Any, y: Any, costs: CostMatrix, sample_weight: Any = None, groups: Any = None, column_types: Any = None
    ) -> "Dataset":
        """The data from the arguments of `fit`. What cannot be trained on is refused here."""
        table = as_table(X)
        n_rows = table.shape[0]
        require_aligned(X, y=y, sample_weight=sample_weight, groups=groups)
        stated = Stated.of(column_types, column_names(table))
        sample_weight = _weights_as_numbers(sample_weight, stated)

        label_codes, labels = factorize_labels(y, n_rows=n_rows)
        matrix = bind(costs, labels)
        classes = positions(labels, matrix.classes, "y")[label_codes]
        weights = check_weights(sample_weight, n_rows)
        group_codes = check_groups(groups, n_rows)
        target = y.name if isinstance(getattr(y, "name", None), str) else None

        amounts = _cost_column_types(table, matrix, stated)
        cost_table = amounts_in(table, amounts)
        row_costs = cost_array(matrix, cost_table)
        origins = {}
        for role, values in (("weights", sample_weight), ("groups", groups)):
            if values is not None:
                origins[role] = Origin.of(values, table, target, stated)

        data = cls(
            table=table,
            y=classes,
            weights=weights,
            groups=group_codes,
            matrix=matrix,
            costs=row_costs,
            positive=named_positive(costs),
            target=target,
            stated=stated,
            amounts=amounts,
            beside=origins,
            places=np.arange(n_rows),
            n_given=n_rows,
        )
        require_several_classes(classes[data.counted], matrix.classes)
        warn_of_doubtful_costs(row_costs, matrix)
        cost_values = cost_columns(matrix, cost_table)
        refuse_scaled_costs(cost_values)
        refuse_costs_that_tell(cost_values, classes, matrix)
        return data

    @property
    def counted(self) -> Ints:
        """The positions of the rows whose weight is not zero."""
        if self.weights is None:
            return np.arange(len(self.y))
        return np.flatnonzero(self.weights)

    @property
    def units(self) -> Units:
        """Which rows belong together, by their group or as records of one event."""
        return Units(self.groups, self.outcomes)

    @cached_property
    def scale(self) -> Floats:
        """What the worst mistake costs on each class."""
        return class_scale(self.costs, self.weights)

    @cached_property
    def by_mistake_cost(self) -> Ints:
        """The classes, starting with the one whose mistakes cost most."""
        class_weights = np.bincount(self.y, self.weights, len(self.scale))
        return classes_by_mistake_cost(self.scale, class_weights)

    @property
    def rising(self) -> int:
        """The position of the class that a user would call positive. A monotone constraint of 1 raises its probability.

        It is the class that was named so, or else the label 1 beside 0 or -1, or else the costliest to mistake.
        """
        if self.positive is not None:
            return self.matrix.classes.index(self.positive)
        if self.matrix.classes in ((0, 1), (-1, 1)):
            return 1
        return int(self.by_mistake_cost[0])

    def with_time(self, time: Any, label_delay: Any) -> "Dataset":
        """The data with a timeline from the column `time`, unless there is no such column or it has one already."""
        if time is None or self.timeline is not None:
            return self
        column = TimeColumn.of(self.table, time, self.stated)
        timeline = Timeline.of(self.table, column, label_delay)
        return replace(self, timeline=timeline, stated=column.stating(self.stated))

    def for_training(self) -> "Dataset":
        """The data without its rows of zero weight, and sorted by time if it has a timeline."""
        rows = self.counted
        if self.timeline is not None:
            rows = rows[np.argsort(self.timeline.times[rows], kind="stable")]
        if np.array_equal(rows, np.arange(len(self.y))):
            return self
        return self.rows(rows)

    @property
    def labels(self) -> NDArray[Any]:
        """Each row's class, as the user spelt it."""
        return label_array(self.matrix.classes)[self.y]

    def sample(self, rows: Ints, proba: Floats) -> Sample:
        """These rows with their probabilities, ready to be decided and costed."""
        # Without groups each row is its own group, since a splitter may hold a row out more than once.
        groups = rows if self.groups is None else self.groups[rows]
        return Sample(
            y=self.y[rows],
            proba=proba,
            costs=cost_rows(self.costs, rows),
            weights=take(self.weights, rows),
            groups=groups,
            context=self.context.rows(rows),
        )

    def rows(self, rows: Ints) -> "Dataset":
        """The data of these rows alone, in this order."""
        timeline = None if self.timeline is None else self.timeline.rows(rows)
        return replace(
            self,
            table=take_rows(self.table, rows),
            y=self.y[rows],
            weights=take(self.weights, rows),
            groups=take(self.groups, rows),
            costs=cost_rows(self.costs, rows),
            places=self.places[rows],
            timeline=timeline,
            context=self.context.rows(rows),
            outcomes=take(self.outcomes, rows),
        )


def _weights_as_numbers(sample_weight: Any, stated: Stated) -> Any:
    """A named column of text, such as "$1,200", as numbers. Any other weights come back as they are."""
    if not may_be_text(sample_weight) or sample_weight.name is None:
        return sample_weight
    column_type = Inference(sample_weight, str(sample_weight.name), stated).as_money()
    return pd.Series(column_type.floats(sample_weight), sample_weight.index, name=column_type.name)


def _cost_column_types(table: Table, matrix: CostMatrix, stated: Stated) -> tuple[NumberColumn, ...]:
    """How to read each column that the costs name and the table has."""
    column_types = {}
    for name in matrix.columns:
        cells = column_of(table, name)
        if cells is not None:
            column_types[str(name)] = Inference(cells, str(name), stated).as_money()
    return tuple(column_types.values())


class Origin(NamedTuple):
    """The name of the column that weights or groups came from, or "" if they came from none.

    A Series' name is no proof, since pandas keeps it on values that are worked out from a column, such as 1 / X.p.
    """

    name: str
    is_sure: bool  # Whether X has a column of that name with these values. If X lacks it, the name may still be right.

    @classmethod
    def of(cls, values: Any, table: Table, target: str | None, stated: Stated) -> "Origin":
        """Find the column that `values`, which are the weights or the groups, came from. `target` is y's name."""
        name = getattr(values, "name", None)
        if not isinstance(name, str) or name == target:
            return cls("", False)
        column = column_of(table, name)
        if column is None:
            return cls(name, False)
        if _holds_same_values(column, values, stated):
            return cls(name, True)
        return cls("", False)


def _holds_same_values(column: pd.Series, values: Any, stated: Stated) -> bool:
    """Whether these weights or groups are the column's own cells, or the amounts that its text spells."""
    if column.hasnans:  # No weight or group is missing.
        return False
    if values.dtype.kind in "iuf":
        try:
            column = _weights_as_numbers(column, stated)
        except (ValueError, TypeError):  # Its cells are no amounts.
            return False
    return np.array_equal(column.to_numpy(), values.to_numpy())
