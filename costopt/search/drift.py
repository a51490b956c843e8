"""A study without `time` is checked along its columns of dates, in case its estimate would not hold for next month."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, mean
from costopt._base.tables import column_of
from costopt._base.wording import Advice
from costopt.data.dataset import Dataset
from costopt.data.schema.column_types import DAY, DateColumn
from costopt.data.schema.schema import Schema
from costopt.data.splits import Split, forward_splits
from costopt.data.timeline import TimeColumn, Timeline
from costopt.decisions.constraints.prices import PricedRule
from costopt.decisions.intervals import Estimate, cost_interval
from costopt.learners.trainer import FitRequest, Trainer
from costopt.search.final.forward import Forward, estimate_next_period
from costopt.search.final.validation import Judged, Validation
from costopt.search.storage.records import Complete

# Risk moves along a day of birth as it does with age. Adults' births span more years than a table's events do.
_BIRTH, _MOST_YEARS = re.compile(r"(?i)birth|(dob|born)($|[\W_])"), 30
_CELLS_TRIED = 100  # They spare an ignored column of ids or of text the full reading.
_MOST_EARLY = 0.25  # Rows that are sorted by the day, or that arrive a little late, stay well below this share.
_N_PERIODS, _MOST_DATES = 5, 3  # Each date takes as long to check as a trial does.
# The latest periods must differ from the shuffled folds by this ratio of avoidable costs and so many errors.
_LEAST_RATIO, _LEAST_ERRORS = 1.25, 3.5


class Drift(NamedTuple):
    """The winner's settings, trained on the past of each period along a date. `clarity` is in standard errors."""

    clarity: float
    validation: Forward
    judged: Judged
    estimate: Estimate

    def in_words(self, shuffled: Estimate) -> str:
        name = self.validation.timeline.column.name
        time = Advice(f"time={name!r}", f"--time {name!r}")
        return (
            f"The cost drifts along {name!r}, so the estimate is for the next period. Over a mix of all those times "
            f"it would be {shuffled}. To train for the next period too, pass " + time + ". If that column does not say "
            "when each row happened, pass " + Advice("time=False", "--no-time") + "."
        )


def clearest_drift(
    validation: Validation, trainer: Trainer, schema: Schema, winner: Complete, settings: Any
) -> Drift | None:
    timelines = _timelines(validation.data, schema)[:_MOST_DATES]
    found = [drift for timeline in timelines if (drift := _along(timeline, validation, trainer, winner, settings))]
    return max(found, key=lambda drift: drift.clarity, default=None)


def unsorted_rows(validation: Validation, schema: Schema) -> list[str]:
    """For folds that take the rows to be in time order: a caution if no column of dates bears that out."""

    def n_early(times: Floats) -> int:
        """Held-out rows that lie before a tenth or more of their training rows."""
        known = ((times[train][np.isfinite(times[train])], times[held]) for train, held in validation.splits)
        return sum(int((held < np.quantile(train, 0.9)).sum()) for train, held in known if len(train))

    counts = [(n_early(one.times), one.column.name) for one in _timelines(validation.data, schema)]
    n_wrong, name = min(counts, default=(0, ""))
    return [
        f"TimeSeriesSplit takes the rows to be in time order, but they are not sorted by {name!r}: {n_wrong:,} of the "
        f"{len(validation.held):,} held-out rows were judged by a model of later ones. If that column says when each "
        f"row happened, pass time={name!r} and a number for cv."
    ] * (n_wrong > _MOST_EARLY * len(validation.held))


def _timelines(data: Dataset, schema: Schema) -> list[Timeline]:
    """Of the columns that may say when each row happened, ignored ones too."""
    found = []
    for name in schema.inputs.columns if isinstance(data.table, pd.DataFrame) else ():
        cells: Any = column_of(data.table, name)
        with suppress(ValueError, TypeError):  # An ignored column may hold anything.
            own = schema.by_name.get(name)
            if not isinstance(own, DateColumn):
                is_too_small = cells.dtype.kind in "iuf" and not cells.min() > 1
                if is_too_small or own is not None and own.kind != "number":
                    continue
                some = (
                    cells.dropna().iloc[:: len(cells) // _CELLS_TRIED + 1].astype(object).infer_objects().to_frame(name)
                )
                is_date = isinstance(TimeColumn.of(some, name, data.stated).type, DateColumn)
                own = TimeColumn.of(data.table, name, data.stated).type if is_date else None
            if isinstance(own, DateColumn) and not _BIRTH.search(name):
                times = own.floats(cells)
                if np.isnan(times).mean() < 0.1 and np.ptp(np.nanquantile(times, (0.1, 0.9))) < _MOST_YEARS * 365 * DAY:
                    found.append(Timeline(TimeColumn(own), times, 0.0))
    return found


def _along(timeline: Timeline, shuffled: Validation, trainer: Trainer, winner: Complete, settings: Any) -> Drift | None:
    order = np.argsort(timeline.times, kind="stable")[: np.isfinite(timeline.times).sum()]
    splits = [Split(order[train], order[held]) for train, held in forward_splits(timeline.rows(order), _N_PERIODS)]
    if len(splits) < 2 or any(len(np.unique(shuffled.data.y[split.train])) < 2 for split in splits[-2:]):
        return None
    forward, outcome = Forward(shuffled.data, splits, shuffled.thresholding, timeline), winner.outcome
    on_the_past, rounds = trainer.with_folds(forward), round(np.mean(outcome.rounds))
    margins = np.concatenate([on_the_past.fit(FitRequest(settings, at, rounds)).margins for at in range(len(splits))])
    # The model will not be calibrated again before the next period, so neither are these.
    sample = forward.sample(outcome.decider.calibration.proba(margins))
    decisions = outcome.decider.decide(margins, sample.proba, sample.costs, sample.context)
    is_late = forward.fold_of_held >= len(splits) - 2
    late, floor = cost_interval(sample.rows(is_late), decisions[is_late]), mean(sample.unavoidable, sample.weights)
    stored, usual = winner.stored_rows(shuffled)
    usual_cost = cost_interval(usual, outcome.decider.decide(stored, usual.proba, usual.costs, usual.context))
    error = np.hypot(late.high - late.low, usual_cost.high - usual_cost.low) / (2 * 1.96)
    lower, higher = sorted([late.value, outcome.cv_cost])
    if not higher - lower > _LEAST_ERRORS * error or higher - floor < _LEAST_RATIO * (lower - floor):
        return None
    judged = Judged(outcome.decider, PricedRule(shuffled.thresholding.start, 0.0, ()), sample, decisions)
    estimate = estimate_next_period(forward.periods(judged), 0.0, 0.0, sample)
    return Drift((higher - lower) / max(error, 1e-300), forward, judged, estimate)
