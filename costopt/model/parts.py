"""Everything that a fitted model consists of."""

from dataclasses import dataclass
from typing import Any

from costopt.decisions.constraints import Constraint
from costopt.decisions.costs import CostMatrix
from costopt.decisions.decider import Decider
from costopt.model.class_averages import ClassAverages
from costopt.model.ensemble import Ensemble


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
