"""A model's answer for some rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import check_groups, check_weights, encode_labels, label_array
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

    @property
    def actions(self) -> NDArray[Any]:
        return label_array(self.matrix.actions)[self.decisions]

    def labelled(self, y: Any, sample_weight: Any = None, groups: Any = None) -> tuple[Sample, Ints, Ints]:
        """The rows whose weight is not zero: as a sample, their decisions, and their positions."""
        n_rows = len(self.decisions)
        weights, true = check_weights(sample_weight, n_rows), encode_labels(y, self.matrix.classes, n_rows=n_rows)
        sample = Sample(true, self.proba, self.costs, weights, check_groups(groups, n_rows))
        counted = np.arange(n_rows) if weights is None else np.flatnonzero(weights)
        return sample.rows(counted), self.decisions[counted], counted

    def expected_costs(self) -> pd.DataFrame:
        return pd.DataFrame(expected_costs(self.proba, self.costs), self.index, list(self.matrix.actions))

    def to_frame(self, with_costs: bool = False) -> pd.DataFrame:
        """What serving and the command line give."""
        table = pd.DataFrame(self.proba, self.index, [f"probability_{label}" for label in self.matrix.classes])
        table.insert(0, "decision", self.actions)
        return pd.concat([table, self.expected_costs().add_prefix("expected_cost_")], axis=1) if with_costs else table
