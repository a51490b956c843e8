"""From a trial's held-out margins to its calibration, its rule and its decisions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from costopt._base.arrays import Floats, Ints, log_softmax, row_sums
from costopt.decisions.calibration import Calibration, fit_calibration
from costopt.decisions.constraints.prices import PricedRule
from costopt.decisions.decider import METACOST, Decider
from costopt.decisions.rule import Rule
from costopt.decisions.sample import Sample
from costopt.decisions.thresholds.modes import ThresholdMode
from costopt.learners.base import Settings
from costopt.search.problem import Problem

# Periods differ by chance, so the past ones' correction is applied only in part: half, and more as they agree.
_LEAST_SHARE = 0.5
# Precisions of the slope and of each bias. They keep a short period from moving either far.
_FORWARD_PRIOR = (20.0, 4.0)


class Judged(NamedTuple):
    """`decider` is for new rows. Under time, each row of `sample` was calibrated and decided by its own past."""

    decider: Decider
    priced: PricedRule
    sample: Sample
    decisions: Ints


def judge_fold(problem: Problem, settings: Settings, margins: Sequence[Floats], start: Rule, is_look: bool) -> Judged:
    """The last of the folds that have `margins` so far, or else the first look, for the pruner."""
    fold = len(margins) - 1
    # One fold is too few rows to solve thresholds on, or to support a confidence. Prices are solved, or it would be
    # another problem's cost.
    judge = _Judge(problem, settings, problem.thresholding.without_confidence(), "theoretical", start)
    if problem.data.timeline is not None:
        return (
            judge.period(np.concatenate(margins), fold)
            if not is_look
            else judge.without_outcomes(margins[0], problem.trainer.folds[-1].split.held)
        )
    judge = judge if problem.n_folds > 1 else replace(judge, thresholding=problem.thresholding)
    return judge.in_hindsight(margins[fold], problem.trainer.folds[fold].split.held)


def judge_folds(problem: Problem, settings: Settings, margins: Floats, start: Rule) -> Judged:
    """All the held-out rows."""
    mode = problem.thresholding.mode_for(settings["strategy"] == METACOST)
    judge = _Judge(problem, settings, problem.thresholding, mode, start)
    if problem.data.timeline is None:
        return judge.in_hindsight(margins, problem.held)
    periods = [judge.period(margins, fold) for fold in range(problem.n_folds)]
    sample = problem.data.sample(problem.held, np.concatenate([one.sample.proba for one in periods]))
    return Judged(*judge.from_the_past(margins), sample, np.concatenate([one.decisions for one in periods]))


@dataclass(frozen=True, eq=False)
class _Judge:
    problem: Problem
    settings: Settings
    thresholding: ThresholdMode
    mode: str
    start: Rule

    def in_hindsight(self, margins: Floats, rows: Ints) -> Judged:
        calibration = self.problem.calibration(margins, rows)
        sample = self.problem.data.sample(rows, calibration.proba(margins))
        decider, priced = self._decider(calibration, self.thresholding.solve(sample, self.mode, self.start))
        return Judged(decider, priced, sample, decider.decide(margins, sample.proba, sample.costs))

    def period(self, margins: Floats, fold: int) -> Judged:
        """Decided by the earlier periods' rows whose outcomes were known when it began."""
        data, held = self.problem.data, self.problem.held
        assert data.timeline is not None
        own = np.flatnonzero(self.problem.fold_of_held == fold)
        n_known = int(data.timeline.rows(held).known_before(data.timeline.times[held[own[0]]]).sum())
        if n_known < len(own) / 4:
            return self.without_outcomes(margins[own], held[own])
        return self._applied(*self.from_the_past(margins[:n_known]), margins[own], held[own])

    def from_the_past(self, margins: Floats) -> tuple[Decider, PricedRule]:
        """For the rows that follow the first held-out ones, which have these margins."""
        calibration, sample, rule = forward_rule(self.problem, self.settings, margins, self.mode, self.start)
        return self._decider(calibration, self.thresholding.solve(sample, "theoretical", rule))

    def without_outcomes(self, margins: Floats, rows: Ints) -> Judged:
        """The model's own probabilities stand, and any prices are solved on outcomes that are drawn from them."""
        calibration = Calibration(1.0, np.zeros(margins.shape[1]))
        proba, noise = calibration.proba(margins), np.random.default_rng(0).gumbel(size=margins.shape)
        drawn = replace(self.problem.data.sample(rows, proba), y=(margins + noise).argmax(axis=1))
        priced = self.thresholding.without_confidence().solve(drawn, "theoretical", self.start)
        return self._applied(*self._decider(calibration, priced), margins, rows)

    def _applied(self, decider: Decider, priced: PricedRule, margins: Floats, rows: Ints) -> Judged:
        sample = self.problem.data.sample(rows, decider.calibration.proba(margins))
        return Judged(decider, priced, sample, decider.decide(margins, sample.proba, sample.costs))

    def _decider(self, calibration: Calibration, priced: PricedRule) -> tuple[Decider, PricedRule]:
        learns_costs = self.settings["strategy"] == METACOST
        rule = None if self.thresholding.mode_for(learns_costs) == "argmax" else priced.rule
        return Decider(self.settings["strategy"], calibration, rule, learns_costs), priced


def forward_rule(
    problem: Problem, settings: Settings, margins: Floats, mode: str, start: Rule
) -> tuple[Calibration, Sample, Rule]:
    """From the first held-out rows: a calibration, those rows with faded weights, and thresholds without prices."""
    data, rows, periods = problem.data, problem.held[: len(margins)], problem.fold_of_held[: len(margins)]
    assert data.timeline is not None
    weights = data.timeline.fading(rows[-1] + 1, settings.get("calibration_half_life"))(data.timeline.times[rows])
    weights *= 1 if data.weights is None else data.weights[rows]
    calibration = shared_calibration(margins, data.y[rows], weights, periods)
    sample = replace(data.sample(rows, calibration.proba(margins)), weights=weights)
    # A gain from other thresholds is evidence only as far as the periods agree on it, however many rows they have.
    by_period = replace(sample, groups=periods)
    return calibration, sample, replace(problem.thresholding, bounds=()).solve(by_period, mode, start).rule


def shared_calibration(margins: Floats, y: Ints, weights: Floats, periods: Ints) -> Calibration:
    """The calibration of all the periods, applied by the squared share of their own gains that it achieves."""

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
