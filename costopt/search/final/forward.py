"""The validation scheme for rows in time: each period is decided by what was known before it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from costopt._base.arrays import Floats, Ints, log_softmax, mean, row_sums
from costopt.data.schema.schema import Schema
from costopt.data.timeline import Timeline
from costopt.decisions.calibration import Calibration, fit_calibration
from costopt.decisions.constraints.prices import PricedRule
from costopt.decisions.intervals import Estimate
from costopt.decisions.modes import ThresholdMode
from costopt.decisions.periods import Periods
from costopt.decisions.rule import Rule
from costopt.decisions.sample import Sample
from costopt.learners.base import Settings
from costopt.model.parts import ModelParts
from costopt.search.final.blend import Blend
from costopt.search.final.rule import solve_on_final_scores
from costopt.search.final.validation import Judged, Validation
from costopt.search.storage.records import Complete

# Periods differ by chance, so the past ones' correction is applied only in part: half, and more as they agree.
_LEAST_SHARE = 0.5
# Precisions of the slope and of each bias. They keep a short period from moving either far.
_FORWARD_PRIOR = (20.0, 4.0)


@dataclass(frozen=True, eq=False)
class Forward(Validation):
    """The rows are sorted by time, and each fold is a period."""

    timeline: Timeline

    look_fold, folds_are_alike = -1, False  # The latest period is most like the next.

    def judge(self, margins: Floats, settings: Settings, start: Rule) -> Judged:
        mode, thresholding = self.mode_for(settings), self.thresholding
        periods = [self._period(fold, margins, settings, start, mode, thresholding) for fold in range(len(self.splits))]
        sample = self.sample(np.concatenate([one.sample.proba for one in periods]))
        calibration, past, rule = self._from_the_past(margins, settings, start, mode)
        judged = self._decided(calibration, thresholding.solve(past, "theoretical", rule), settings, margins)
        return judged._replace(sample=sample, decisions=np.concatenate([one.decisions for one in periods]))

    def judge_fold(self, margins: Sequence[Floats], settings: Settings, start: Rule, is_look: bool) -> Judged:
        if is_look:
            return self._without_outcomes(margins[0], self.fold_of_held == len(self.splits) - 1, settings, start)
        thresholding = self.thresholding.roughly()
        return self._period(len(margins) - 1, np.concatenate(margins), settings, start, "theoretical", thresholding)

    def judge_final(self, blend: Blend, schema: Schema, start: Rule, rivals: Sequence[Sample]) -> Judged:
        settings = blend.candidates[0].settings
        judged = self.judge(blend.margins(), settings, start)
        if not self.thresholding.bounds:
            return judged
        scores = self._final_scores(blend, schema)
        calibration, past, rule = self._from_the_past(scores, settings, start, self.mode_for(settings))
        rule = solve_on_final_scores(past, self.splits, replace(self.thresholding, start=rule), "theoretical", rivals)
        decider = replace(judged.decider, calibration=calibration, rule=rule)
        return judged._replace(decider=decider, priced=PricedRule(rule, 0.0, ()))

    def decisions_for(self, model: ModelParts, decisions: Ints) -> Ints:
        return decisions  # They are what was done in each period, whatever the final model does.

    def luck(self, ranked: Sequence[Complete], seed: int) -> float:
        """How much more each period costs under the trial that the other periods would have chosen."""
        costs = np.array([one.outcome.fold_costs for one in ranked if not one.outcome.shortfall])
        chosen = (costs.sum(axis=1, keepdims=True) - costs).argmin(axis=0)
        return max(float(np.mean(costs[chosen, np.arange(len(chosen))] - costs[0])), 0.0)

    def estimate(self, blend: Blend, schema: Schema, judged: Judged, start: Rule, luck: float) -> Estimate:
        return estimate_next_period(self.periods(judged), blend.weights[0] * luck, blend.optimism, judged.sample)

    def periods(self, judged: Judged) -> Periods:
        times = self.timeline.times[self.held]
        return Periods.of(judged.sample, judged.decisions, self.fold_of_held, times, self.timeline.column.shown)

    def _period(
        self, fold: int, margins: Floats, settings: Settings, start: Rule, mode: str, thresholding: ThresholdMode
    ) -> Judged:
        """Decided by the rows of the earlier periods whose outcomes were known when it began."""
        own = np.flatnonzero(self.fold_of_held == fold)
        n_known = int(self.timeline.rows(self.held).known_before(self.timeline.times[self.held[own[0]]]).sum())
        if n_known < len(own) / 4:
            return self._without_outcomes(margins[own], own, settings, start)
        calibration, past, rule = self._from_the_past(margins[:n_known], settings, start, mode)
        return self._decided(calibration, thresholding.solve(past, "theoretical", rule), settings, margins[own], own)

    def _without_outcomes(self, margins: Floats, at: Any, settings: Settings, start: Rule) -> Judged:
        """The model's own probabilities stand, and any prices are solved on outcomes that are drawn from them."""
        calibration = Calibration(1.0, np.zeros(margins.shape[1]))
        noise = np.random.default_rng(0).gumbel(size=margins.shape)
        drawn = replace(self.sample(calibration.proba(margins), at), y=(margins + noise).argmax(axis=1))
        priced = self.thresholding.without_confidence().solve(drawn, "theoretical", start)
        return self._decided(calibration, priced, settings, margins, at)

    def _from_the_past(
        self, margins: Floats, settings: Settings, start: Rule, mode: str
    ) -> tuple[Calibration, Sample, Rule]:
        """`margins` are the earliest held-out rows'. Gives a calibration, those rows, and thresholds without prices.

        The older a row is, the less it counts in all three.
        """
        at = slice(len(margins))
        rows, periods, past = self.held[at], self.fold_of_held[at], self.held_rows.rows(at)
        weights = self.timeline.fading(rows[-1] + 1, settings.get("calibration_half_life"))(self.timeline.times[rows])
        weights *= 1 if past.weights is None else past.weights
        calibration = shared_calibration(margins, past.y, weights, periods)
        past = replace(past, proba=calibration.proba(margins), weights=weights)
        # A gain from other thresholds is evidence only as far as the periods agree on it, however many rows they have.
        by_period = replace(past, groups=periods)
        return calibration, past, replace(self.thresholding, bounds=()).solve(by_period, mode, start).rule


def shared_calibration(margins: Floats, y: Ints, weights: Floats, periods: Ints) -> Calibration:
    """One calibration for all the periods, applied in full only if it suits each of them.

    Its gain in log loss is compared with the sum of the gains of each period's own. That share, squared, is applied.
    """

    def fitted(rows: Any) -> tuple[Calibration, float]:
        found, true = (
            fit_calibration(margins[rows], y[rows], weights[rows], _FORWARD_PRIOR),
            np.eye(margins.shape[1])[y[rows]],
        )
        gains = log_softmax(found.slope * margins[rows] + found.bias) - log_softmax(margins[rows])
        return found, float(weights[rows] @ row_sums(gains * true))

    (pooled, gain), share = fitted(slice(None)), _LEAST_SHARE
    if periods[-1] > 0:
        own_gains = sum(fitted(periods == period)[1] for period in range(periods[-1] + 1))
        share = float(np.clip((gain / max(own_gains, 1e-12)) ** 2, _LEAST_SHARE, 1))
    return Calibration(1 + share * (pooled.slope - 1), share * pooled.bias)


def estimate_next_period(periods: Periods, luck: float, optimism: float, sample: Sample) -> Estimate:
    """`optimism` is the blend's, as a share of the avoidable cost."""
    found, floor = periods.next_cost(), mean(sample.unavoidable, sample.weights)
    shift = luck + max(found.value - floor, 0.0) * optimism
    return Estimate(found.value + shift, max(found.low + shift, float(sample.unavoidable.min())), found.high + shift)
