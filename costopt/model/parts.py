"""Everything that a fitted model consists of."""

from dataclasses import dataclass
from typing import Any

from costopt.decisions.arrays import Floats, Ints
from costopt.decisions.calibration import Calibration
from costopt.decisions.constraints import Constraint
from costopt.decisions.costs import CostMatrix
from costopt.decisions.rule import Rule
from costopt.model.class_averages import ClassAverages
from costopt.model.ensemble import Ensemble


@dataclass(frozen=True, eq=False)
class Decider:
    """From margins to decisions, in a trial and in the fitted model alike. No `rule` means the highest score."""

    strategy: str
    calibration: Calibration
    rule: Rule | None
    learnt_costs: bool = False

    def decide(self, margins: Floats, proba: Floats, costs: Floats) -> Ints:
        if self.rule is not None:
            return self.rule.decide(proba, costs)
        # Margins that already hold the costs must not be calibrated, which would take the costs out again.
        return (margins if self.learnt_costs else proba).argmax(axis=1)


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
