"""What a model remembers of its training rows, so that it can take other costs without them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from costopt._base.arrays import ArrayRecord, Floats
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

    A linear cost's mean follows from those. `formulas` has the means of the others that the model was trained with.
    """

    shares: Floats
    means: Mapping[str, list[float]]
    formulas: Mapping[str, list[float]] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Dataset, schema: Schema) -> "ClassAverages":
        n_classes = len(data.matrix.classes)
        weights = np.ones(len(data.y)) if data.weights is None else data.weights
        totals = np.bincount(data.y, weights, n_classes)
        numbers = [] if schema.is_sparse else [one for one in schema.columns if isinstance(one, NumberColumn)]
        by_name = dict(zip(schema.inputs.columns, data.table.items(), strict=True)) if numbers else {}
        columns = chain(
            ((one.name, one.floats(by_name[one.name][1])) for one in numbers),
            ((own.name, own.floats(column_of(data.table, own.name))) for own in data.amounts),
        )

        def by_class(values: Floats) -> list[float]:
            return (np.bincount(data.y, weights * values, n_classes) / np.where(totals > 0, totals, 1)).tolist()

        n_units = data.units.per_code(data.y, n_classes)
        is_one_unit = (n_units > 0) & (n_units < FEWEST_UNITS)

        def without_own_values(means: list[float]) -> list[float]:
            if not is_one_unit.any():
                return means
            others = np.where(is_one_unit, 0, totals)
            stand_in = np.average(means, weights=others if others.any() else totals)
            return np.where(is_one_unit, stand_in, means).tolist()

        means = {name: found for name, values in columns if np.isfinite(found := by_class(values)).all()}
        means = {name: without_own_values(found) for name, found in means.items()}
        formulas = {
            key: without_own_values(by_class(data.costs.reshape(len(data.y), -1)[:, at]))
            for at, cell in enumerate(cells_in(data.matrix))
            if (key := _key(cell, data.matrix))
        }
        return cls(totals / totals.sum(), means, formulas)

    def are_exact_for(self, costs: CostMatrix) -> bool:
        has_columns = all(str(name) in self.means for name in costs.columns)
        return has_columns and all(key in self.formulas for cell in cells_in(costs) if (key := _key(cell, costs)))

    def baselines(self, costs: CostMatrix, constraints: Sequence[Constraint]) -> tuple[int, int]:
        """The cheapest constant action, and the cheapest that keeps the constraints."""
        totals = self.shares @ regret(self.mean_costs(costs))
        return cheapest_constants(bind_constraints(constraints, costs), self.shares, totals)

    def scale(self, costs: CostMatrix) -> Floats:
        return class_scale(self.mean_costs(costs))

    def mean_costs(self, costs: CostMatrix) -> Floats:
        """Each action's mean cost on each class. Unless `are_exact_for` these costs, it is a rough guide."""
        if unknown := [name for name in costs.columns if str(name) not in self.means]:
            raise ValueError(
                f"The costs read {listed(unknown)}, which in training was neither a cost nor a feature of finite "
                "numbers. Use one that was, or train again."
            )
        return np.array([[self._mean(cell, costs, true) for cell in row] for true, row in enumerate(costs._cells)])

    def _mean(self, cell: Cell, costs: CostMatrix, true: int) -> float:
        if (key := _key(cell, costs)) in self.formulas:
            return self.formulas[key][true]
        at_means = {name: self.means[str(name)][true] for name in cell._columns(costs.assumptions)}
        try:
            return cell._value(likely_values(costs) | at_means)
        except ValueError:
            if not key:
                raise
            return 0.0  # 1 / x has a value on rows of -1 and 1, but none at their mean.


def _key(cell: Cell, costs: CostMatrix) -> str:
    """The cell and its assumptions' values, or nothing if it is linear."""
    likely = likely_values(costs)
    return "" if cell._is_linear(likely) else json.dumps([str(cell), *(likely.get(name) for name in cell._names)])
