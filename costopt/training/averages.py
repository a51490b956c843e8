"""What a model remembers of its training rows, so that it can take other costs without them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from costopt.decisions.arrays import Floats
from costopt.decisions.costs import CostMatrix, cost_array
from costopt.decisions.labels import listed
from costopt.decisions.rule import class_scale, regret
from costopt.decisions.tables import column_names, column_of
from costopt.training.dataset import Dataset


@dataclass(frozen=True, eq=False)
class ClassAverages:
    """Each class's share of the training rows, and its mean of every column that could serve as a cost."""

    shares: Floats
    means: Mapping[str, list[float]]

    @classmethod
    def of(cls, data: Dataset) -> "ClassAverages":
        n_classes = len(data.matrix.classes)
        weights = np.ones(len(data.y)) if data.weights is None else data.weights
        totals = np.bincount(data.y, weights, n_classes)
        columns = {}
        if isinstance(data.table, pd.DataFrame):
            named = zip(column_names(data.table), data.table.items(), strict=True)
            columns = {name: column for name, (_, column) in named if column.dtype.kind in "biuf"}
        columns |= {str(name): pd.to_numeric(column_of(data.table, name)) for name in data.matrix.columns}
        means = {}
        for name, column in columns.items():
            sums = np.bincount(data.y, weights * column.to_numpy(float, na_value=np.nan), n_classes)
            if np.isfinite(sums).all():
                means[name] = (sums / np.where(totals > 0, totals, 1)).tolist()
        return cls(totals / totals.sum(), means)

    def constants_by_cost(self, costs: CostMatrix) -> list[int]:
        """The actions, by what each would cost had every training row got it. Costs are linear, so means suffice."""
        totals = self.shares @ regret(self._mean_costs(costs))
        return np.argsort(np.round(totals / (totals.max() or 1.0), 10), kind="stable").tolist()

    def scale(self, costs: CostMatrix) -> Floats:
        return class_scale(self._mean_costs(costs))

    def _mean_costs(self, costs: CostMatrix) -> Floats:
        if unknown := [name for name in costs.columns if str(name) not in self.means]:
            raise ValueError(
                f"The costs read {listed(unknown)}, which the training rows lacked as a column of finite numbers. "
                "Use Column(name, times, plus) on one that they had, or train again."
            )
        array = cost_array(costs, pd.DataFrame({str(name): self.means[str(name)] for name in costs.columns}))
        return array if array.ndim == 2 else np.einsum("jja->ja", array)

    def to_json(self) -> dict[str, Any]:
        return {"shares": self.shares.tolist(), "means": dict(self.means)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "ClassAverages":
        return cls(np.array(stored["shares"], dtype=float), stored["means"])
