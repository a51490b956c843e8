"""What a model remembers of its training rows, so that it can take other costs without them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from costopt._base.arrays import ArrayRecord, Floats, Ints, Mask
from costopt._base.labels import listed
from costopt._base.tables import column_of
from costopt.data.dataset import Dataset
from costopt.data.schema.column_types import NumberColumn
from costopt.data.schema.schema import Schema
from costopt.data.units import FEWEST_UNITS
from costopt.decisions.constraints.bounds import bind_constraints
from costopt.decisions.constraints.kinds import Constraint
from costopt.decisions.constraints.without_model import cheapest_constants
from costopt.decisions.costs.cells import Cell
from costopt.decisions.costs.matrix import CostMatrix, cells_in, likely_values
from costopt.decisions.rule import class_scale, regret


@dataclass(frozen=True, eq=False)
class ClassAverages(ArrayRecord):
    """Each class's share of the training rows, and its mean of each cost column and each feature that is a number.

    `means` has a list by class under each column's name. The mean of a linear cost, like 2 × amount, follows from it.
    `formulas` has such a list for each cost that is not linear, and that the model was trained with.

    The mean of a class that has a single unit would be that unit's value, so it shares a mean with the largest class.
    """

    shares: Floats
    means: Mapping[str, list[float]]
    formulas: Mapping[str, list[float]] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Dataset, schema: Schema) -> "ClassAverages":
        """Take the averages of the training rows. A column with a gap or an infinite value gets none."""
        n_classes = len(data.matrix.classes)
        weights = np.ones(len(data.y)) if data.weights is None else data.weights
        class_weights = np.bincount(data.y, weights, n_classes).astype(float)
        is_pooled = _pooled_classes(data.units.per_code(data.y, n_classes))

        def class_means(values: Floats) -> list[float]:
            totals = np.bincount(data.y, weights * values, n_classes)
            means = totals / np.where(class_weights > 0, class_weights, 1)
            if is_pooled.any() and np.isfinite(means).all():
                means[is_pooled] = np.average(means[is_pooled], weights=class_weights[is_pooled])
            return means.tolist()

        means = {}
        for name, values in _number_columns(data, schema):
            column_means = class_means(values)
            if np.isfinite(column_means).all():
                means[name] = column_means

        formulas = {}
        for position, cell in enumerate(cells_in(data.matrix)):
            key = _formula_key(cell, data.matrix)
            if key is not None:
                costs_by_cell = data.costs.reshape(len(data.y), -1)
                formulas[key] = class_means(costs_by_cell[:, position])
        return cls(class_weights / class_weights.sum(), means, formulas)

    def are_exact_for(self, costs: CostMatrix) -> bool:
        """Whether the mean of every one of these costs follows from what is kept."""
        has_columns = all(str(name) in self.means for name in costs.columns)
        keys = (_formula_key(cell, costs) for cell in cells_in(costs))
        return has_columns and all(key is None or key in self.formulas for key in keys)

    def baselines(self, costs: CostMatrix, constraints: Sequence[Constraint]) -> tuple[int, int]:
        """The cheapest action to give every row, and the cheapest such action that keeps the constraints."""
        regret_by_action = self.shares @ regret(self.mean_costs(costs))
        return cheapest_constants(bind_constraints(constraints, costs), self.shares, regret_by_action)

    def scale(self, costs: CostMatrix) -> Floats:
        """What the worst mistake costs on each class, on average."""
        return class_scale(self.mean_costs(costs))

    def mean_costs(self, costs: CostMatrix) -> Floats:
        """Each action's mean cost on each class. Unless `are_exact_for` these costs, it is a rough guide."""
        unknown = [name for name in costs.columns if str(name) not in self.means]
        if unknown:
            raise ValueError(
                f"The costs read {listed(unknown)}, which in training was neither a cost nor a feature of finite "
                "numbers. Use one that was, or train again."
            )
        means = []
        for true_class, cells in enumerate(costs._cells):
            means.append([self._mean_cost(cell, costs, true_class) for cell in cells])
        return np.array(means)

    def _mean_cost(self, cell: Cell, costs: CostMatrix, true_class: int) -> float:
        """A cell's stored mean on one class, or else its value at that class's means."""
        key = _formula_key(cell, costs)
        if key is not None and key in self.formulas:
            return self.formulas[key][true_class]
        column_means = {name: self.means[str(name)][true_class] for name in cell._columns(costs.assumptions)}
        try:
            return cell._value(likely_values(costs) | column_means)
        except ValueError:
            if key is None:
                raise
            return 0.0  # 1 / x has a value on rows of -1 and 1, but none at their mean.


def _number_columns(data: Dataset, schema: Schema) -> Iterator[tuple[str, Floats]]:
    """The name and the values of each feature that is a number, and then of each cost column."""
    numbers = [column for column in schema.columns if isinstance(column, NumberColumn)]
    if numbers and not schema.is_sparse:
        cells_by_name = {
            name: cells for name, (_, cells) in zip(schema.inputs.columns, data.table.items(), strict=True)
        }
        for column in numbers:
            yield column.name, column.floats(cells_by_name[column.name])
    for column in data.amounts:
        yield column.name, column.floats(column_of(data.table, column.name))


def _pooled_classes(n_units: Ints) -> Mask:
    """Which classes share a mean: those with too few units to keep theirs, and the class with the most units.

    Leaving a lone unit out would not hide it. A model also keeps means of all the rows, such as its rule's scale, and
    taking the other classes from those would leave that unit's value.
    """
    is_pooled = (n_units > 0) & (n_units < FEWEST_UNITS)
    if is_pooled.any():
        is_pooled[n_units.argmax()] = True
    return is_pooled


def _formula_key(cell: Cell, costs: CostMatrix) -> str | None:
    """The key of a cell in `formulas`, made of its text and its assumptions' values, or None if it is linear."""
    assumed = likely_values(costs)
    if cell._is_linear(assumed):
        return None
    return json.dumps([str(cell), *(assumed.get(name) for name in cell._names)])
