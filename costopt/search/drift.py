"""A study without `time` is checked along its dates, in case its estimate would not hold for the next period."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints, mean
from costopt._base.tables import column_of
from costopt._base.wording import Advice
from costopt.data.dataset import Dataset
from costopt.data.schema.column_types import DAY, DateColumn
from costopt.data.schema.schema import Schema
from costopt.data.timeline import TimeColumn, Timeline
from costopt.decisions.constraints.prices import PricedRule
from costopt.decisions.intervals import Estimate, cost_interval
from costopt.learners.trainer import FitRequest, Trainer
from costopt.search.storage.records import Complete
from costopt.validation.forward import Forward
from costopt.validation.scheme import FittedRule, Validation
from costopt.validation.settings import Settings
from costopt.validation.splits import Split, forward_splits, kept_apart

# Risk moves along a day of birth as it does with age. The middle 80% of adults' births span more years than this.
_MOST_YEARS = 20
_CELLS_TRIED = 100  # They spare an ignored column of ids or of text the full reading.
_MOST_EARLY = 0.25  # Rows that are sorted by the day, or that arrive a little late, stay well below this share.
_N_PERIODS = 5
# The latest rows must have this many times the avoidable cost of the shuffled folds, and lie so many errors above them.
_LEAST_RATIO, _LEAST_ERRORS = 1.25, 3.5


class Date(NamedTuple):
    """A column or a level of the index that may say when each row happened."""

    timeline: Timeline
    is_index: bool

    @property
    def name(self) -> str:
        return self.timeline.column.name

    @property
    def as_time(self) -> Advice:
        """How to make it the study's time."""
        option = Advice(f"time={self.name!r}", f"--time {self.name!r}")
        return "X.reset_index() and " + option if self.is_index else option

    def periods(self) -> list[Split]:
        """Rows that have no date are left out."""
        times = self.timeline.times
        order = np.argsort(times, kind="stable")[: np.isfinite(times).sum()]
        periods = forward_splits(self.timeline.rows(order), _N_PERIODS)
        return [Split(order[train], order[held]) for train, held in periods]


class Drift(NamedTuple):
    """The winner's settings, trained on the past of each period along a date."""

    date: Date
    validation: Forward
    judged: FittedRule
    estimate: Estimate

    def in_words(self, shuffled: Estimate) -> str:
        return (
            f"The cost drifts along {self.date.name!r}, so the estimate is for the next period. Over a mix of all "
            f"those times it would be {shuffled}. To train for the next period too, pass " + self._advice
        )

    def refuse_confidence(self) -> None:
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
    """`trainer` is the study's own, and `settings` are the winner's."""

    trainer: Trainer
    winner: Complete
    settings: Settings

    def worst_drift(self, shuffled: Estimate) -> Drift | None:
        """The check can only raise an estimate."""
        drifts = [self._along(date) for date in dates_in(self.trainer.data, self.trainer.schema) if self._drifts(date)]
        dearer = [drift for drift in drifts if drift.estimate.value > shuffled.value]
        return max(dearer, key=lambda drift: drift.estimate.value, default=None)

    def _drifts(self, date: Date) -> bool:
        """Whether the latest fifth of the rows costs clearly more than shuffled rows did. That takes one training."""
        periods = date.periods()
        if len(periods) < 2:
            return False
        latest = self._trainable([Split(periods[-2].train, np.concatenate([periods[-2].held, periods[-1].held]))])
        if not latest:
            return False
        late = self._judged(latest)
        late_cost = cost_interval(late.sample, late.decisions)

        # The rows that have this date may be dearer than the others, so only they are compared.
        searched = self.trainer.validation
        is_dated = np.isfinite(date.timeline.times[searched.held[searched.stored_positions]])
        usual = self.winner.stored_rows(searched)[1].rows(is_dated)
        usual_cost = cost_interval(usual, self.winner.decisions[is_dated])
        error = np.hypot(late_cost.high - late_cost.low, usual_cost.high - usual_cost.low) / (2 * 1.96)
        unavoidable = mean(usual.unavoidable, usual.weights)
        is_clear = late_cost.value - usual_cost.value > _LEAST_ERRORS * error
        return bool(is_clear and late_cost.value - unavoidable >= _LEAST_RATIO * (usual_cost.value - unavoidable))

    def _along(self, date: Date) -> Drift:
        splits = self._trainable(date.periods())
        forward = Forward(self.trainer.data, splits, self.trainer.validation.thresholding, date.timeline)
        judged = self._judged(splits)
        return Drift(date, forward, judged, forward.estimate(judged, 0.0, 0.0))

    def _trainable(self, splits: list[Split]) -> list[Split]:
        """With every unit on one side, as in the study's own folds."""
        data = self.trainer.data
        splits = kept_apart(kept_apart(splits, data.groups), data.outcomes)
        return [split for split in splits if _has_several_classes(data.y[split.train])]

    def _judged(self, splits: list[Split]) -> FittedRule:
        """The model will not be calibrated again before the next period, so neither are these rows."""
        trainer, outcome = self.trainer.with_splits(splits), self.winner.outcome
        validation, rounds = trainer.validation, round(np.mean(outcome.rounds))
        fits = [trainer.fit(FitRequest(self.settings, fold, rounds)) for fold in range(len(splits))]
        margins = np.concatenate([fit.margins for fit in fits])
        sample = validation.sample(outcome.decider.calibration.proba(margins))
        decisions = outcome.decider.decide(margins, sample.proba, sample.costs, sample.context)
        return FittedRule(outcome.decider, PricedRule(validation.thresholding.start, 0.0, ()), sample, decisions)


def _has_several_classes(y: Ints) -> bool:
    return len(np.unique(y)) > 1


def unsorted_rows(validation: Validation, schema: Schema) -> list[str]:
    """For folds that take the rows to be in time order: a caution if no date bears that out."""
    counts = [(_n_early(validation, date.timeline.times), date.name) for date in dates_in(validation.data, schema)]
    n_early, name = min(counts, default=(0, ""))
    if n_early <= _MOST_EARLY * len(validation.held):
        return []
    return [
        f"TimeSeriesSplit takes the rows to be in time order, but they are not sorted by {name!r}: {n_early:,} of the "
        f"{len(validation.held):,} held-out rows were judged by a model of later ones. If that column says when each "
        f"row happened, pass time={name!r} and a number for cv."
    ]


def _n_early(validation: Validation, times: Floats) -> int:
    """How many held-out rows lie before a tenth or more of their training rows."""
    n_early = 0
    for train, held in validation.splits:
        if np.isfinite(times[train]).any():
            n_early += int(np.count_nonzero(times[held] < np.nanquantile(times[train], 0.9)))
    return n_early


def dates_in(data: Dataset, schema: Schema) -> Iterator[Date]:
    """Among the columns, ignored ones too, and the levels of the index."""
    if not isinstance(data.table, pd.DataFrame):
        return
    columns = [(name, column_of(data.table, name), False) for name in schema.inputs.columns]
    index = data.table.index
    for level, name in enumerate(index.names):
        columns.append((str(name or "index"), pd.Series(index.get_level_values(level)), True))
    for name, cells, is_index in columns:
        with suppress(ValueError, TypeError):  # An ignored column may hold anything.
            column = _as_dates(name, cells, data, None if is_index else schema.by_name.get(name))
            if column is None:
                continue
            times = column.floats(cells)
            is_mostly_there = np.isfinite(times).mean() >= 0.5
            if is_mostly_there and np.ptp(np.nanquantile(times, (0.1, 0.9))) < _MOST_YEARS * 365 * DAY:
                yield Date(Timeline(TimeColumn(column), times, 0.0), is_index)


def _as_dates(name: str, cells: pd.Series, data: Dataset, as_feature: object) -> DateColumn | None:
    """Numbers such as 20240131 are dates here, though as a feature they stay numbers."""
    if isinstance(as_feature, DateColumn):
        return as_feature
    if cells.dtype.kind in "iuf" and not cells.min() > 1:
        return None
    some = cells.dropna().iloc[:: len(cells) // _CELLS_TRIED + 1].astype(object).infer_objects()
    if not isinstance(TimeColumn.of(some.to_frame(name), name, data.stated).type, DateColumn):
        return None
    column = TimeColumn.of(cells.to_frame(name), name, data.stated).type
    return column if isinstance(column, DateColumn) else None
