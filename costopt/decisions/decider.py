"""From margins to decisions."""

from dataclasses import dataclass

from costopt._base.arrays import Floats, Ints
from costopt.decisions.calibration import Calibration
from costopt.decisions.rule import Rule

METACOST = "metacost"
STRATEGIES = ("threshold", METACOST)


@dataclass(frozen=True, eq=False)
class Decider:
    """It serves a trial and the fitted model alike. No `rule` means the highest score."""

    strategy: str
    calibration: Calibration
    rule: Rule | None
    learnt_costs: bool = False

    def decide(self, margins: Floats, proba: Floats, costs: Floats) -> Ints:
        if self.rule is not None:
            return self.rule.decide(proba, costs)
        # Margins that already hold the costs must not be calibrated, which would take the costs out again.
        return (margins if self.learnt_costs else proba).argmax(axis=1)
