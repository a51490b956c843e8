"""A study without `time` is checked along its dates, in case its estimate would not hold for the next period."""

from typing import NamedTuple

import numpy as np

from costopt._base.arrays import Ints, mean
from costopt._base.wording import Advice
from costopt.decisions.constraints.prices import PricedRule
from costopt.decisions.intervals import Estimate, cost_interval
from costopt.learners.trainer import FitRequest, Trainer
from costopt.search.checks.dates import Date, dates_in
from costopt.search.storage.records import Complete
from costopt.validation.forward import Forward
from costopt.validation.scheme import FittedRule
from costopt.validation.settings import Settings
from costopt.validation.splits import Split, kept_apart

# The latest rows must have this many times the avoidable cost of the shuffled folds, for the drift to matter.
_LEAST_RATIO = 1.25
# They must also lie so many standard errors above those folds. Chance gives that about once in 4,000 times.
_LEAST_ERRORS = 3.5
_ERRORS_IN_AN_INTERVAL = 2 * 1.96  # A 95% interval is so many standard errors wide.


class Drift(NamedTuple):
    """What the winner's settings cost when they are trained on the past of each period along a date."""

    date: Date
    validation: Forward
    fitted_rule: FittedRule
    estimate: Estimate

    def in_words(self, shuffled_estimate: Estimate) -> str:
        """The caution that tells the user of the drift."""
        return (
            f"The cost drifts along {self.date.name!r}, so the estimate is for the next period. Over a mix of all "
            f"those times it would be {shuffled_estimate}. To train for the next period too, pass " + self._advice
        )

    def refuse_confidence(self) -> None:
        """Refuse any constraint that has a confidence, which shuffled folds cannot give under drift."""
        for bound in self.validation.thresholding.bounds:
            if bound.constraint.confidence is not None:
                raise ValueError(
                    f"The cost drifts along {self.date.name!r}, so shuffled folds cannot show that {bound.constraint} "
                    "will hold. To meet it on the periods, pass " + self._advice
                )

    @property
    def _advice(self) -> Advice:
        no_time = Advice("time=False", "--no-time")
        return self.date.as_time + ". If that column does not say when each row happened, pass " + no_time + "."


class DriftCheck(NamedTuple):
    """It looks for drift by training the winner on earlier rows, and judging it on later ones.

    `trainer` is the study's own, and `settings` are the winner's.
    """

    trainer: Trainer
    winner: Complete
    settings: Settings
    has_preprocessor: bool

    def worst_drift(self, shuffled_estimate: Estimate) -> Drift | None:
        """The drift that raises the estimate most, or None if none raises it."""
        dates = dates_in(self.trainer.data, self.trainer.schema, self.has_preprocessor)
        drifts = [self._drift_along(date) for date in dates if self._is_dearer_lately(date)]
        dearer_drifts = [drift for drift in drifts if drift.estimate.value > shuffled_estimate.value]
        return max(dearer_drifts, key=lambda drift: drift.estimate.value, default=None)

    def _is_dearer_lately(self, date: Date) -> bool:
        """Whether the last two periods cost clearly more than shuffled rows did. That takes one training."""
        periods = date.periods()
        if len(periods) < 2:
            return False
        late_rows = np.concatenate([periods[-2].held, periods[-1].held])
        late_splits = self._trainable([Split(periods[-2].train, late_rows)])
        if not late_splits:
            return False
        late = self._train_and_decide(late_splits)
        late_cost = cost_interval(late.sample, late.decisions)

        # The rows that have this date may be dearer than the others, so only they are compared.
        shuffled_folds = self.trainer.validation
        # A trial stores its decisions on only some of the held-out rows. These are their positions in the table.
        stored_rows = shuffled_folds.held[shuffled_folds.stored_positions]
        is_dated = np.isfinite(date.timeline.times[stored_rows])
        usual_sample = self.winner.stored_rows(shuffled_folds).sample.rows(is_dated)
        usual_cost = cost_interval(usual_sample, self.winner.decisions[is_dated])

        # The two costs are taken as independent, so the squares of their intervals' widths add up.
        width = np.hypot(late_cost.high - late_cost.low, usual_cost.high - usual_cost.low)
        standard_error = width / _ERRORS_IN_AN_INTERVAL
        is_clear = late_cost.value - usual_cost.value > _LEAST_ERRORS * standard_error
        unavoidable = mean(usual_sample.unavoidable, usual_sample.weights)  # Perfect decisions would cost this.
        is_large = late_cost.value - unavoidable >= _LEAST_RATIO * (usual_cost.value - unavoidable)
        return bool(is_clear and is_large)

    def _drift_along(self, date: Date) -> Drift:
        """Train the winner's settings on the past of each period along this date, and forecast the next one's cost."""
        splits = self._trainable(date.periods())
        forward = Forward(self.trainer.data, splits, self.trainer.validation.thresholding, date.timeline)
        fitted_rule = self._train_and_decide(splits)
        return Drift(date, forward, fitted_rule, forward.estimate(fitted_rule, luck=0.0, gain=0.0))

    def _trainable(self, splits: list[Split]) -> list[Split]:
        """The splits with every unit on one side, as in the study's folds. Any that trains on one class is dropped."""
        data = self.trainer.data
        with_whole_groups = kept_apart(splits, data.groups)
        with_whole_units = kept_apart(with_whole_groups, data.outcomes)  # Rows of one event, such as copies.
        return [split for split in with_whole_units if _has_several_classes(data.y[split.train])]

    def _train_and_decide(self, splits: list[Split]) -> FittedRule:
        """Train the winner's settings on these splits, and decide their held-out rows by the winner's own rule.

        The model will not be calibrated again before the next period, so neither are these rows.
        """
        trainer = self.trainer.with_splits(splits)
        decider = self.winner.outcome.decider
        rounds = round(np.mean(self.winner.outcome.rounds))
        fits = [trainer.fit(FitRequest(self.settings, fold, rounds)) for fold in range(len(splits))]
        margins = np.concatenate([fit.margins for fit in fits])
        sample = trainer.validation.sample(decider.calibration.proba(margins))
        decisions = decider.decide(margins, sample.proba, sample.costs, sample.context)
        # No prices were solved on these rows, so the study's starting rule fills that place.
        unpriced_rule = PricedRule(trainer.validation.thresholding.start, shortfall=0.0, nearest=())
        return FittedRule(decider, unpriced_rule, sample, decisions)


def _has_several_classes(y: Ints) -> bool:
    return len(np.unique(y)) > 1
