"""What a model remembers of its training rows, so that it can take other costs without them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from costopt._base.arrays import ArrayRecord, Floats
from costopt._base.labels import listed
from costopt._base.numbers import read_numbers
from costopt._base.tables import column_of
from costopt.data.dataset import Dataset
from costopt.data.schema.column_types import NumberColumn
from costopt.data.schema.schema import Schema
from costopt.decisions.constraints.bounds import bind_constraints, constant_keeps
from costopt.decisions.constraints.kinds import Constraint
from costopt.decisions.costs.matrix import CostMatrix, cost_array
from costopt.decisions.rule import class_scale, regret


@dataclass(frozen=True, eq=False)
class ClassAverages(ArrayRecord):
    """Each class's share of the training rows, and its mean of each cost column and each feature that is a number."""

    shares: Floats
    means: Mapping[str, list[float]]

    @classmethod
    def of(cls, data: Dataset, schema: Schema) -> "ClassAverages":
        n_classes = len(data.matrix.classes)
        weights = np.ones(len(data.y)) if data.weights is None else data.weights
        totals = np.bincount(data.y, weights, n_classes)
        numbers = [] if schema.is_sparse else [one for one in schema.columns if isinstance(one, NumberColumn)]
        by_name = dict(zip(schema.inputs.columns, data.table.items(), strict=True)) if numbers else {}
        columns = chain(
            ((one.name, one.parse(by_name[one.name][1])) for one in numbers),
            ((str(name), read_numbers(column_of(data.table, name))[0]) for name in data.matrix.columns),
        )
        means = {}
        for name, values in columns:
            sums = np.bincount(data.y, weights * values, n_classes)
            if np.isfinite(sums).all():
                means[name] = (sums / np.where(totals > 0, totals, 1)).tolist()
        return cls(totals / totals.sum(), means)

    def baselines(self, costs: CostMatrix, constraints: Sequence[Constraint]) -> tuple[int, int]:
        """The cheapest constant action, and the cheapest that keeps the constraints. Costs are linear, so means do."""
        totals, bounds = self.shares @ regret(self._mean_costs(costs)), bind_constraints(constraints, costs)
        constants = np.argsort(np.round(totals / (totals.max() or 1.0), 10), kind="stable").tolist()
        allowed = [one for one in constants if constant_keeps(bounds, self.shares, one)]
        return constants[0], (allowed or constants)[0]

    def scale(self, costs: CostMatrix) -> Floats:
        return class_scale(self._mean_costs(costs))

    def _mean_costs(self, costs: CostMatrix) -> Floats:
        if unknown := [name for name in costs.columns if str(name) not in self.means]:
            raise ValueError(
                f"The costs read {listed(unknown)}, which in training was neither a cost nor a feature of finite "
                "numbers. Use Column(name, times, plus) on one that was, or train again."
            )
        array = cost_array(costs, pd.DataFrame({str(name): self.means[str(name)] for name in costs.columns}))
        return array if array.ndim == 2 else np.einsum("jja->ja", array)
