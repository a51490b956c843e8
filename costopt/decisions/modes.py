"""How a study or an estimator turns out-of-fold probabilities into the rule that it will decide with."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from costopt._base.arrays import Floats
from costopt._base.labels import listed
from costopt.decisions.constraints.bounds import Bound, bind_constraints
from costopt.decisions.constraints.prices import PricedRule, solve_prices
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.rule import Rule, check_rule, threshold_vector
from costopt.decisions.sample import Sample
from costopt.decisions.thresholds import solve_thresholds

MODES = ("auto", "solve", "sample", "theoretical", "argmax")
# On calibrated probabilities, most of the empirical minimum's distance from the theoretical thresholds is noise.
_LEAST_SHARE = 0.1
# Searching one free threshold over pure noise finds a gain of up to about two standard errors.
_CHANCE_GAIN = 2.0
# An out-of-fold row says less about the final model than a row that this very model had scored would.
_OUT_OF_FOLD_WORTH = 0.6


@dataclass(frozen=True, eq=False)
class ThresholdMode:
    """`start` holds the theoretical thresholds, or the user's if `mode` is "fixed"."""

    mode: str
    start: Rule
    bounds: tuple[Bound, ...]

    @classmethod
    def checked(
        cls, thresholds: Any, rule: str, constraints: Any, costs: CostMatrix, array: Floats, weights: Floats | None
    ) -> "ThresholdMode":
        check_rule(rule, costs.classes, costs.actions)
        start, bounds = Rule.theoretical(rule, array, weights), bind_constraints(constraints, costs)
        if not isinstance(thresholds, str):
            start, mode = start.with_thresholds(threshold_vector(thresholds, costs.classes)), "fixed"
        elif (mode := thresholds) not in MODES:
            raise ValueError(f"thresholds must be one of {listed(MODES)}, or a dict by label, not {thresholds!r}.")
        if bounds and mode in ("argmax", "fixed"):
            raise ValueError(
                f"Constraints are met by moving the thresholds, which thresholds={thresholds!r} forbids. "
                "Use thresholds='auto', or drop the constraints."
            )
        if mode == "argmax" and costs.actions != costs.classes:
            raise ValueError("thresholds='argmax' can only choose among the classes, but the costs name other actions.")
        return cls(mode, start, tuple(replace(bound, row_worth=_OUT_OF_FOLD_WORTH) for bound in bounds))

    def without_confidence(self) -> "ThresholdMode":
        return replace(self, bounds=tuple(bound.without_confidence() for bound in self.bounds))

    def roughly(self) -> "ThresholdMode":
        """For one fold, which has too few rows for a confidence, or for every segment's own prices.

        A limit that holds in every segment also holds on all the rows together, and that is priced in its place.
        """
        bounds = []
        for bound in self.without_confidence().bounds:
            bounds.append(bound if bound.is_ratio or bound.names_its_segments else replace(bound, key=""))
        return replace(self, bounds=tuple(bounds))

    def mode_for(self, learnt_costs: bool) -> str:
        if self.mode != "auto":
            return self.mode
        return "argmax" if learnt_costs and not self.bounds else "solve"

    def solve(self, sample: Sample, mode: str, proposed: Rule | None = None) -> PricedRule:
        """The rule for these rows, starting from `proposed` if a sampler chose the thresholds."""
        rule = proposed or self.start
        if mode == "solve":
            rule = shrunk_to_evidence(sample, rule, solve_thresholds(sample, rule, thorough=False))
        if not self.bounds:
            return PricedRule(rule, 0.0, ())
        priced = solve_prices(sample, rule, self.bounds, thorough=False)
        if mode == "sample" and priced.rule.is_priced and sample.costs.shape[-1] > 2:
            return self._nearest_to_given(sample, rule, priced)
        return priced

    def _nearest_to_given(self, sample: Sample, given: Rule, priced: PricedRule) -> PricedRule:
        """Given thresholds may be another model's, and then they already hold the effect of its prices.

        Pricing them would count that twice. So they are also priced with that effect taken out first, and whichever
        rule ends nearer to them is kept.
        """
        usual = solve_prices(sample, given.shrunk(0), self.bounds, thorough=False).rule
        unpriced = replace(usual, thresholds=given.thresholds).rescaled(given.scale)
        again = solve_prices(sample, unpriced, self.bounds, thorough=False)

        def distance(result: PricedRule) -> tuple[float, float]:
            return result.shortfall, np.ptp(np.log(result.rule.thresholds / given.thresholds))

        return min(priced, again, key=distance)


def shrunk_to_evidence(sample: Sample, theoretical: Rule, solved: Rule) -> Rule:
    """Move from the theoretical thresholds towards the solved ones as far as their measured gain warrants."""
    rows = np.arange(len(sample.y))
    gains = sample.losses[rows, sample.decide(theoretical)] - sample.losses[rows, sample.decide(solved)]
    if gains.sum() <= 1e-9:
        return theoretical
    if sample.groups is not None:
        gains = np.bincount(sample.groups, gains).astype(float)
    chance = _CHANCE_GAIN**2 * (len(solved.thresholds) - 1) * (gains @ gains)
    return solved.shrunk(max(_LEAST_SHARE, 1 - chance / gains.sum() ** 2))
