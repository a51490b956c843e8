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
# A rule still goes this share of the way, so that it always leans as its rows do. That costs nothing measurable.
_LEAST_SHARE = 0.1
# Searching one free threshold over pure noise finds a gain of up to about two standard errors.
_CHANCE_GAIN = 2.0
# An out-of-fold row says less about the final model than a row that this very model had scored would.
_OUT_OF_FOLD_WORTH = 0.6


@dataclass(frozen=True, eq=False)
class ThresholdMode:
    """A study's `thresholds`, `rule` and `constraints` arguments, checked, and the way from a sample to its rule.

    `mode` is one of `MODES`, or "fixed" if the user gave the thresholds. `start` then holds those, and otherwise the
    theoretical ones.
    """

    mode: str
    start: Rule
    bounds: tuple[Bound, ...]

    @classmethod
    def checked(
        cls, thresholds: Any, rule: str, constraints: Any, costs: CostMatrix, array: Floats, weights: Floats | None
    ) -> "ThresholdMode":
        """Make it from the user's arguments, or refuse them. `array` is the training rows' cost array."""
        check_rule(rule, costs.classes, costs.actions)
        start = Rule.theoretical(rule, array, weights)
        bounds = bind_constraints(constraints, costs)
        if not isinstance(thresholds, str):
            mode = "fixed"
            start = start.with_thresholds(threshold_vector(thresholds, costs.classes))
        elif thresholds in MODES:
            mode = thresholds
        else:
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
        """The same, but aiming at each limit itself, with no safety margin."""
        return replace(self, bounds=tuple(bound.without_confidence() for bound in self.bounds))

    def roughly(self) -> "ThresholdMode":
        """Give a copy with simpler limits for one fold, which has too few rows for a confidence or for each segment.

        A limit that holds in every segment also holds on all the rows together, and that is priced in its place. An
        empty `key` means such a limit on all the rows.
        """
        bounds = []
        for bound in self.without_confidence().bounds:
            if bound.is_ratio or bound.names_its_segments:
                bounds.append(bound)
            else:
                bounds.append(replace(bound, key=""))
        return replace(self, bounds=tuple(bounds))

    def mode_for(self, learnt_costs: bool) -> str:
        """The mode for one model, with "auto" settled. A model that has learnt the costs needs no thresholds."""
        if self.mode != "auto":
            return self.mode
        if learnt_costs and not self.bounds:
            return "argmax"
        return "solve"

    def solve(self, sample: Sample, mode: str, proposed: Rule | None = None) -> PricedRule:
        """Find the rule for these rows, with the prices that meet any constraints.

        It starts from `proposed` if a sampler chose the thresholds, and otherwise from `start`. Only the mode "solve"
        searches for cheaper thresholds before the prices are found.
        """
        rule = self.start if proposed is None else proposed
        if mode == "solve":
            cheapest_rule = solve_thresholds(sample, rule, thorough=False)
            rule = shrunk_to_evidence(sample, rule, cheapest_rule)
        if not self.bounds:
            return PricedRule(rule, 0.0, ())
        priced = solve_prices(sample, rule, self.bounds, thorough=False)
        if mode == "sample" and priced.rule.is_priced and sample.costs.shape[-1] > 2:
            return self._nearest_to_proposed(sample, rule, priced)
        return priced

    def _nearest_to_proposed(self, sample: Sample, proposed: Rule, priced: PricedRule) -> PricedRule:
        """Price the proposed thresholds in a second way, and keep whichever result ends nearer to them.

        They may be another model's, and then they already hold the effect of its prices. Pricing them as they are
        would count that twice, so the second way takes that effect out first.
        """
        priced_theoretical = solve_prices(sample, proposed.shrunk(0), self.bounds, thorough=False).rule
        without_prices = priced_theoretical.with_thresholds(proposed.thresholds).rescaled(proposed.scale)
        priced_again = solve_prices(sample, without_prices, self.bounds, thorough=False)

        def shortfall_and_distance(result: PricedRule) -> tuple[float, float]:
            distance = np.ptp(np.log(result.rule.thresholds / proposed.thresholds))
            return result.shortfall, distance

        return min(priced, priced_again, key=shortfall_and_distance)


def shrunk_to_evidence(sample: Sample, theoretical: Rule, solved: Rule) -> Rule:
    """Move from the theoretical thresholds towards the solved ones as far as their measured gain warrants.

    The share of the way is 1 − (the gain that chance would give / the gain)².
    """
    rows = np.arange(len(sample.y))
    gains = sample.losses[rows, sample.decide(theoretical)] - sample.losses[rows, sample.decide(solved)]
    if gains.sum() <= 1e-9:
        return theoretical
    if sample.groups is not None:
        gains = np.bincount(sample.groups, gains).astype(float)
    n_free_thresholds = len(solved.thresholds) - 1
    squared_chance_gain = _CHANCE_GAIN**2 * n_free_thresholds * (gains @ gains)
    share = 1 - squared_chance_gain / gains.sum() ** 2
    return solved.shrunk(max(_LEAST_SHARE, share))
