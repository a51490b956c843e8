"""Everything that a fitted model consists of."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from costopt._base.labels import listed
from costopt.decisions.constraints.kinds import Constraint
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.decider import Decider
from costopt.model.class_averages import ClassAverages
from costopt.model.members.ensemble import Ensemble


@dataclass(frozen=True, eq=False)
class ModelParts:
    costs: CostMatrix
    constraints: tuple[Constraint, ...]
    ensemble: Ensemble
    decider: Decider
    averages: ClassAverages
    target: str | None
    rule_kind: str = "expected_cost"  # Kept apart from the rule, since a model that has none may be given thresholds.
    params: dict[str, Any] | None = None

    def class_position(self, label: Any = None) -> int:
        """By default that of the class whose mistakes cost most, or on a tie the rarer."""
        classes = self.costs.classes
        if label is None:
            scale = self.averages.scale(self.costs)
            return int(
                np.lexsort((-np.arange(len(scale)), self.averages.shares, -np.round(scale / scale.max(), 10)))[0]
            )
        if label not in classes:
            raise ValueError(f"toward must be one of the classes {listed(classes)}, not {label!r}.")
        return classes.index(label)
