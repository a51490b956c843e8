"""The validation scheme for rows in time: each period is decided by what was known before it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from costopt._base.arrays import Floats, Ints, log_softmax, row_sums
from costopt.data.timeline import Timeline
from costopt.decisions.calibration import Calibration, fit_calibration
from costopt.decisions.constraints.prices import PricedRule
from costopt.decisions.intervals import Estimate
from costopt.decisions.modes import ThresholdMode
from costopt.decisions.periods import Periods
from costopt.decisions.rule import Rule
from costopt.decisions.sample import Sample
from costopt.model.parts import ModelParts
from costopt.validation.limits import solve_on_final_scores
from costopt.validation.scheme import Choice, FittedRule, Validation
from costopt.validation.settings import Settings
from costopt.validation.splits import Split, purged

# Periods differ by chance, so the past ones' correction is applied only in part: half, and more as they agree.
_LEAST_SHARE = 0.5
# These are the precisions of the slope and of each bias, which are spreads of 0.22 and 0.5. They keep a short period
# from moving either far.
_FORWARD_PRIOR = (20.0, 4.0)
_LEAST_PAST = 0.25  # A past that is smaller than this share of a period is too short to calibrate on.
_N_INNER_PERIODS = 8  # The first has no past to learn from, so it is kept to an eighth of the rows.


class _Past(NamedTuple):
    """What earlier periods teach: a calibration, their rows as it scores them, and a rule without prices."""

    calibration: Calibration
    sample: Sample
    rule: Rule


@dataclass(frozen=True, eq=False)
class Forward(Validation):
    """Each fold is a period, and its rows are in the order of their times."""

    timeline: Timeline

    look_fold = -1  # The latest period is most like the next.
    folds_are_alike = False

    def inner_splits(self, rows: Ints, seed: int) -> list[Split]:
        """Cut the rows into periods, each of which may learn only from what was known before it."""
        timeline = self.timeline.rows(rows)
        outcomes = self.data.units.rows(rows).outcomes
        splits = []
        for period in np.array_split(np.arange(len(rows)), min(_N_INNER_PERIODS, len(rows))):
            known_rows = np.flatnonzero(timeline.known_before(timeline.times[period[0]]))
            splits.append(purged(Split(known_rows, period), outcomes))
        return splits

    @property
    def time_name(self) -> str:
        return self.timeline.column.name

    def age_weights(self, rows: Ints, half_life: float | None) -> Floats:
        """Give each of these rows a weight that halves with each `half_life` of its age. With None, all weigh alike.

        `half_life` is a share of the time that the table spans up to the last of these rows.
        """
        fading = self.timeline.fading(int(rows.max()) + 1, half_life)
        return fading(self.timeline.times[rows])

    def periods(self, judged: FittedRule) -> Periods:
        times = self.timeline.times[self.held]
        return Periods.of(judged.sample, judged.decisions, self.fold_of_held, times, self.timeline.column.shown)

    def judge(self, margins: Floats, settings: Settings) -> FittedRule:
        """Decide each period by its own past, and fit the rule for new rows on all the periods.

        So the result's `sample` and `decisions` come from one fit for each period, and its `decider` from a last fit.
        """
        mode = self.mode_for(settings)
        periods = [self._period(fold, margins, settings, mode, self.thresholding) for fold in range(len(self.splits))]
        sample = self.sample(np.concatenate([period.sample.proba for period in periods]))
        decisions = np.concatenate([period.decisions for period in periods])
        calibration, past, rule = self._from_the_past(margins, settings, mode)
        priced = _with_prices(rule, past, self.thresholding)
        for_new_rows = self._decided(calibration, priced, settings, margins)
        return for_new_rows._replace(sample=sample, decisions=decisions)

    def judge_fold(self, margins: Sequence[Floats], settings: Settings, is_look: bool) -> FittedRule:
        """Decide the last period that has `margins` by its past. A look is at the latest period, with no past."""
        if is_look:
            return self._without_outcomes(margins[0], self.fold_of_held == len(self.splits) - 1, settings)
        last_fold = len(margins) - 1
        return self._period(last_fold, np.concatenate(margins), settings, "theoretical", self.thresholding.roughly())

    def judge_final(
        self, margins: Floats, final_scores: Callable[[], Floats], settings: Settings, rivals: Sequence[Sample]
    ) -> FittedRule:
        """Judge the periods, and then solve any constraints again for new rows, on the final model's scale."""
        judged = self.judge(margins, settings)
        if not self.thresholding.bounds:
            return judged
        calibration, past, rule = self._from_the_past(final_scores(), settings, self.mode_for(settings))
        # The mode "theoretical" searches for no thresholds, so only prices are added to those of `rule`.
        rule = solve_on_final_scores(past, past.weights, replace(self.thresholding, start=rule), "theoretical", rivals)
        decider = replace(judged.decider, calibration=calibration, rule=rule)
        return judged._replace(decider=decider, priced=PricedRule(rule, 0.0, ()))

    def decisions_for(self, model: ModelParts, decisions: Ints) -> Ints:
        return decisions  # They are what was done in each period, whatever the final model does.

    def luck(self, choice: Choice) -> float:
        """How much more each period costs under the trial that the other periods would have chosen.

        Each period's calibration and thresholds came from its past, so they had no luck.
        """
        costs = choice.fold_costs  # These are by trial and period, and the winner is trial 0.
        costs_in_other_periods = costs.sum(axis=1, keepdims=True) - costs
        chosen_trials = costs_in_other_periods.argmin(axis=0)
        extra = costs[chosen_trials, np.arange(len(chosen_trials))] - costs[0]
        return max(float(extra.mean()), 0.0)

    def estimate(self, judged: FittedRule, luck: float, gain: float) -> Estimate:
        """The cost to expect in the next period, from how the past periods' costs ran."""
        forecast = self.periods(judged).next_cost()
        low = max(forecast.low + luck, float(judged.sample.unavoidable.min()))
        return Estimate(forecast.value + luck, low, forecast.high + luck)

    def _period(
        self, fold: int, margins: Floats, settings: Settings, mode: str, thresholding: ThresholdMode
    ) -> FittedRule:
        """Decide a period by the rows of the earlier ones whose outcomes were known when it began."""
        in_period = np.flatnonzero(self.fold_of_held == fold)
        beginning = self.timeline.times[self.held[in_period[0]]]
        n_known = int(self.timeline.rows(self.held).known_before(beginning).sum())
        if n_known < _LEAST_PAST * len(in_period):
            return self._without_outcomes(margins[in_period], in_period, settings)
        # The held-out rows are in the order of their times, so the known ones come first.
        calibration, past, rule = self._from_the_past(margins[:n_known], settings, mode)
        priced = _with_prices(rule, past, thresholding)
        return self._decided(calibration, priced, settings, margins[in_period], in_period)

    def _without_outcomes(self, margins: Floats, at: Any, settings: Settings) -> FittedRule:
        """Decide the held-out rows at the positions `at`, which have these `margins` and no past to learn from.

        The model's own probabilities stand, and any prices are solved on labels that are drawn from them.
        """
        calibration = Calibration(1.0, np.zeros(margins.shape[1]))
        # The highest margin after Gumbel noise is a draw from the softmax.
        noise = np.random.default_rng(0).gumbel(size=margins.shape)
        drawn = replace(self.sample(calibration.proba(margins), at), y=(margins + noise).argmax(axis=1))
        priced = _with_prices(self.start_for(settings), drawn, self.thresholding.without_confidence())
        return self._decided(calibration, priced, settings, margins, at)

    def _from_the_past(self, margins: Floats, settings: Settings, mode: str) -> _Past:
        """Learn from the earliest held-out rows, which have these `margins`. The older a row is, the less it counts."""
        earliest = slice(len(margins))
        periods = self.fold_of_held[earliest]
        past = self.held_rows.rows(earliest)
        weights = self.age_weights(self.held[earliest], settings.get("calibration_half_life"))
        if past.weights is not None:
            weights = weights * past.weights
        calibration = shared_calibration(margins, past.y, weights, periods)
        past = replace(past, proba=calibration.proba(margins), weights=weights)
        # A gain from other thresholds is evidence only as far as the periods agree on it, however many rows they have.
        by_period = replace(past, groups=periods)
        unlimited = replace(self.thresholding, bounds=())
        rule = unlimited.solve(by_period, mode, self.start_for(settings)).rule
        return _Past(calibration, past, rule)


def _with_prices(rule: Rule, sample: Sample, thresholding: ThresholdMode) -> PricedRule:
    """Add to the rule the prices that meet any limits on these rows. No other thresholds are searched for."""
    return thresholding.solve(sample, "theoretical", rule)


def shared_calibration(margins: Floats, y: Ints, weights: Floats, periods: Ints) -> Calibration:
    """Fit one calibration on all the periods, and weaken it as far as they disagree on it.

    Its gain in log loss is divided by the sum of the gains of each period's own calibration. That share, squared, is
    applied, but never less than half.
    """

    def calibration_and_gain(rows: Any) -> tuple[Calibration, float]:
        calibration = fit_calibration(margins[rows], y[rows], weights[rows], _FORWARD_PRIOR)
        is_true = np.eye(margins.shape[1])[y[rows]]
        gains = log_softmax(calibration.slope * margins[rows] + calibration.bias) - log_softmax(margins[rows])
        return calibration, float(weights[rows] @ row_sums(gains * is_true))

    pooled, pooled_gain = calibration_and_gain(slice(None))
    share = _LEAST_SHARE
    if periods[-1] > 0:
        separate_gains = sum(calibration_and_gain(periods == period)[1] for period in range(periods[-1] + 1))
        share = float(np.clip((pooled_gain / max(separate_gains, 1e-12)) ** 2, _LEAST_SHARE, 1))
    return Calibration(1 + share * (pooled.slope - 1), share * pooled.bias)
