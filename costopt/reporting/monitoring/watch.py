"""From rows, given at once or in parts, to alerts, each period's figures and a verdict."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats
from costopt._base.labels import check_weights
from costopt._base.tables import Table
from costopt.decisions.constraints.bounds import bind_constraints
from costopt.decisions.intervals import percent
from costopt.decisions.sample import Sample
from costopt.model.parts import ModelParts
from costopt.model.profile import HeldOut, distance
from costopt.reporting.monitoring.alerts import ACT, HARM_TO_LOOK, OK, Alert
from costopt.reporting.monitoring.dating import Dating
from costopt.reporting.monitoring.feed import feed_alerts
from costopt.reporting.monitoring.outcomes import outcome_alerts
from costopt.reporting.monitoring.rates import limit_alerts, rate_alerts
from costopt.reporting.monitoring.reading import Refusal, Refusals, decided, outcomes_in
from costopt.reporting.monitoring.result import Monitoring
from costopt.reporting.monitoring.settling import Settled, settled
from costopt.reporting.monitoring.tally import Totals, Watched

_MOST_ROWS = 50_000  # Columns and rates are checked in a sample of at most this many rows.
_A_BATCH = 100  # A refused cell is a thing of the past once so many rows have followed it.
_ROWS_BEHIND_AN_OLD_MODEL = 1_000  # A model with no record of its held-out rows is taken to have had this many.


class Watch:
    """Takes rows in parts, and then judges them. It keeps the outcomes of up to `most_outcomes` rows."""

    def __init__(self, model: ModelParts, dating: Dating, most_outcomes: int) -> None:
        self._model = model
        self._dating = dating
        self._most_outcomes = most_outcomes
        self._random = np.random.default_rng(0)
        self._totals = Totals(len(dating.starts), len(model.costs.actions))
        self._n_given = 0
        self._has_weights = False
        self._sampled: Watched | None = None
        self._with_outcomes: Watched | None = None
        self._refused_times: dict[Refusal, list[Floats]] = {}

    def add(self, table: Table, y: Any, sample_weight: Any) -> None:
        """Decide more rows, and add them to the totals and to two random samples.

        One sample is of the rows with outcomes, and has no cells. The other is of all the rows, with their cells.
        """
        model = self._model
        n_rows = table.shape[0]
        times = self._dating.times_of(self._n_given, n_rows)
        self._n_given += n_rows
        weights = check_weights(model.schema.amounts(sample_weight), n_rows, may_all_be_zero=True)
        self._has_weights = sample_weight is not None
        if weights is None:
            weights = np.ones(n_rows)
        if not weights.any():
            return

        table, prediction, refused_cells = decided(model, table)
        classes, refused_outcomes = outcomes_in(model, y, n_rows)
        self._note_refusals(refused_cells | refused_outcomes, times, weights)
        sample = Sample(classes, prediction.proba, prediction.costs, weights, context=prediction.context)
        no_cells = pd.DataFrame(index=range(n_rows))
        keys = self._random.random(n_rows)  # A sample keeps the rows with the lowest keys.
        rows = Watched(sample, prediction.decisions, times, keys, no_cells)[weights > 0]
        self._totals.add(rows, self._dating.periods_of(rows.times))
        with_outcomes = rows[rows.has_outcome].after(self._with_outcomes)
        self._with_outcomes = with_outcomes.at_most(self._most_outcomes)

        # Cells take much memory, so they are copied only for the rows that may stay in the sample.
        cells = table if isinstance(table, pd.DataFrame) else no_cells
        counted = np.flatnonzero(weights)
        by_key = counted[np.argsort(keys[counted])]
        kept = np.sort(by_key[:_MOST_ROWS])
        sampled = Watched(sample, prediction.decisions, times, keys, cells)[kept]
        self._sampled = sampled.after(self._sampled).at_most(_MOST_ROWS)

    def _note_refusals(self, refusals: Refusals, times: Floats, weights: Floats) -> None:
        """Keep the times of the rows that `predict` would have refused."""
        for refusal, is_refused in refusals.items():
            refused_times = times[is_refused & (weights > 0)]
            if len(refused_times):
                self._refused_times.setdefault(refusal, []).append(refused_times)

    def result(self) -> Monitoring:
        """Run every check on the rows so far."""
        if self._sampled is None or self._with_outcomes is None:
            raise ValueError("There are no rows to monitor, or none with a weight.")
        model = self._model
        rows = self._sampled.in_time_order()
        alerts = [*self._refusal_alerts(rows), *self._undated_alerts()]
        alerts = _distinct([*alerts, *self._column_alerts(rows)])
        outcomes = settled(rows, self._with_outcomes.in_time_order())  # These are the ones that can be judged.

        held_out = HeldOut(_ROWS_BEHIND_AN_OLD_MODEL)
        unit_size = 1.0
        if model.profile is not None:
            held_out = model.profile.held_out
            unit_size = model.profile.unit_size
        lacks_weights = not self._has_weights and _look_unweighted(model, held_out, rows)
        if not lacks_weights:
            alerts += self._decision_alerts(held_out, unit_size, rows, outcomes, alerts)
        return Monitoring.of(model, self._dating, self._totals, _distinct(alerts), outcomes, lacks_weights)

    def _decision_alerts(
        self, held_out: HeldOut, unit_size: float, rows: Watched, outcomes: Settled, on_feed: Sequence[Alert]
    ) -> list[Alert]:
        """Alerts on limits, rates and outcomes, but for what a fault in the input already explains.

        `on_feed` are the alerts that were found on the input.
        """
        model = self._model
        bounds = bind_constraints(model.constraints, model.costs)
        bounds_on_decisions = [bound for bound in bounds if not bound.needs_outcomes]
        bounds_on_outcomes = [bound for bound in bounds if bound.needs_outcomes]
        alerts = list(limit_alerts(bounds_on_decisions, held_out, unit_size, rows))
        for alert in rate_alerts(model, held_out, unit_size, rows):
            if not any(_overlap(alert, other) for other in on_feed):
                alerts.append(alert)

        with_outcomes = _without_broken_feeds(outcomes.rows, on_feed)
        if len(with_outcomes) == 0:
            return alerts
        are_all_actions = not outcomes.blind_actions
        alerts += outcome_alerts(model, held_out, unit_size, with_outcomes, are_all_actions)
        if are_all_actions:
            alerts += limit_alerts(bounds_on_outcomes, held_out, unit_size, with_outcomes)
        return alerts

    def _column_alerts(self, rows: Watched) -> Iterator[Alert]:
        """Alerts on columns that have changed. A model with no profile can show only those that are wholly empty."""
        model = self._model
        if model.profile is not None:
            yield from feed_alerts(model, model.profile, rows)
        elif len(rows) >= _A_BATCH and rows.table.shape[1]:
            first_of_batch = int(np.searchsorted(rows.times, rows.times[-_A_BATCH]))
            latest = slice(first_of_batch, None)
            for name in model.missed_columns(rows.table.iloc[latest]):
                message = f"The column {name!r} is empty or unknown in every row."
                harm = 1 + model.reliance[name]  # Each calls for action, and the most used column comes first.
                yield Alert(name, "empty", message, harm, *rows.ends(latest), is_current=True)

    def _refusal_alerts(self, rows: Watched) -> Iterator[Alert]:
        """An alert for each fault that kept cells or outcomes from being read.

        One refused cell stops `predict` for its whole batch, so its harm is infinite. An outcome that is none of the
        model's classes costs only its own row's evidence.
        """
        for refusal, parts in self._refused_times.items():
            times = np.concatenate(parts)
            if refusal.kind == "new outcomes":
                share_of_outcomes = len(times) / (len(times) + self._totals.n_outcomes.sum())
                harm = max(share_of_outcomes, HARM_TO_LOOK)
                is_current = True
            else:
                harm = np.inf
                n_later_rows = int(np.sum(rows.times > times.max()))
                is_current = n_later_rows < _A_BATCH
            message = f"{refusal.what}, in {len(times):,} of {self._totals.n_rows.sum():,} rows."
            yield Alert(refusal.column, refusal.kind, message, harm, times.min(), times.max(), is_current)

    def _undated_alerts(self) -> Iterator[Alert]:
        """An alert if some rows have no usable time."""
        dating = self._dating
        if dating.column is not None and dating.is_undated.any():
            share = float(dating.is_undated.mean())
            times = dating.times[dating.is_undated]
            message = (
                f"The column {dating.column.name!r} is empty or far from all other rows' in {len(times):,} of "
                f"{len(dating.times):,} rows ({percent(share)}). Each is counted with the row before it."
            )
            harm = max(share, HARM_TO_LOOK)
            yield Alert(dating.column.name, "undated", message, harm, times.min(), times.max(), is_current=True)


def _without_broken_feeds(rows: Watched, on_feed: Sequence[Alert]) -> Watched:
    """The rows outside the times in which the input called for action. Outcomes within say nothing of the model.

    A few refused cells or outcomes leave the rows around them sound, so those alerts exclude nothing.
    """
    for alert in on_feed:
        if alert.level == ACT and alert.kind not in ("unreadable", "new outcomes"):
            rows = rows[(rows.times < alert.first) | (rows.times > alert.last)]
    return rows


def _look_unweighted(model: ModelParts, held_out: HeldOut, rows: Watched) -> bool:
    """Whether the rows' mean probabilities are nearer to training's unweighted ones than to its weighted class shares.

    If so, the rows need weights like training's before they can be compared with it.
    """
    if held_out.unweighted is None:  # Training had no weights that mattered.
        return False
    risks = rows.sample.proba.mean(axis=0)
    return distance(risks, held_out.unweighted) < distance(risks, model.averages.shares)


def _overlap(alert: Alert, other: Alert) -> bool:
    """Whether the two alerts' spans of time have a moment in common."""
    return alert.first <= other.last and other.first <= alert.last


def _distinct(alerts: Sequence[Alert]) -> list[Alert]:
    """The alerts that do harm, with only the gravest of any that are about the same column at the same time.

    A current alert is never dropped in favour of one that is over.
    """
    kept: list[Alert] = []
    for alert in sorted(alerts, key=lambda alert: -alert.harm):
        same = [other for other in kept if alert.column and other.column == alert.column and _overlap(alert, other)]
        is_covered = any(other.is_current or not alert.is_current for other in same)
        if alert.level != OK and not is_covered:
            kept.append(alert)
    return kept
