"""A model's answer for some rows."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import label_array
from costopt.data.schema.schema import Schema
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.rule import expected_costs
from costopt.decisions.sample import Sample


@dataclass(frozen=True, eq=False)
class Prediction:
    """Each row's probabilities and cost matrix, and the position of its action."""

    matrix: CostMatrix
    index: pd.Index | None
    proba: Floats
    costs: Floats
    decisions: Ints
    schema: Schema

    @property
    def actions(self) -> NDArray[Any]:
        return label_array(self.matrix.actions)[self.decisions]

    def labelled(self, y: Any, sample_weight: Any = None, groups: Any = None) -> tuple[Sample, Ints, Ints]:
        """The rows whose weight is not zero: as a sample, their decisions, and their positions."""
        weights = self.schema.amounts(sample_weight)
        sample, counted = Sample.checked(y, self.matrix.classes, self.proba, self.costs, weights, groups)
        return sample, self.decisions[counted], counted

    def expected_costs(self) -> pd.DataFrame:
        return pd.DataFrame(expected_costs(self.proba, self.costs), self.index, list(self.matrix.actions))

    def to_frame(self, with_costs: bool = False) -> pd.DataFrame:
        """What serving and the command line give."""
        table = pd.DataFrame(self.proba, self.index, [f"probability_{label}" for label in self.matrix.classes])
        table.insert(0, "decision", self.actions)
        return pd.concat([table, self.expected_costs().add_prefix("expected_cost_")], axis=1) if with_costs else table
