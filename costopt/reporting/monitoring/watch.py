"""From rows, given at once or in parts, to each period's figures and alerts, and a verdict."""

from collections.abc import Iterator
from dataclasses import astuple
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from costopt._base.arrays import Floats
from costopt._base.labels import check_weights, encode_labels, one_per_row
from costopt._base.tables import Table, take_rows
from costopt.data.timeline import TimeColumn
from costopt.decisions.constraints.bounds import bind_constraints
from costopt.decisions.constraints.kinds import constraint_in_words
from costopt.decisions.intervals import Estimate, cost_interval, effective_groups, percent
from costopt.decisions.periods import spans_in_words
from costopt.decisions.sample import Sample
from costopt.model.parts import ModelParts
from costopt.reporting.evaluation import mix_without_model
from costopt.reporting.limits import Limit
from costopt.reporting.monitoring.feed import ACT, LOOK, Alert, Feed
from costopt.reporting.monitoring.outcomes import FEWEST_KNOWN, are_representative, outcome_alerts, settled_until
from costopt.reporting.monitoring.result import Monitoring
from costopt.reporting.monitoring.tally import UNKNOWN, Rows, Tally
from costopt.reporting.savings import Saving

_A_BATCH = 100  # Fewer rows show little, so the verdict then takes in the period before as well.
_MOST_POOLED = 6
_MOST_ROWS, _ROWS_IN_ALL, _FEWEST_ROWS = 2_000, 30_000, 300  # Of the sample in which a period's columns are checked.
_CLEAR_RATE, _LEAST_ODDS = 4.0, 1.6  # A rate has moved if by so many standard errors, and its odds by this factor.
_NO_RECORD = (
    "This model is from an earlier costopt, and has no record of its training. So only empty columns, limits and "
    "outcomes are checked. CostSearchCV.from_model makes one that has."
)


class Watch:
    """`starts` are the periods' first moments. Each keeps the outcomes of its share of `most_known` rows."""

    def __init__(self, model: ModelParts, column: TimeColumn | None, starts: Floats, most_known: int) -> None:
        self._model, self._column, self._starts, self._random = model, column, starts, np.random.default_rng(0)
        most_rows = int(np.clip(_ROWS_IN_ALL // len(starts), _FEWEST_ROWS, _MOST_ROWS))
        self._sizes, self._tallies = (most_rows, max(most_known // len(starts), most_rows)), dict[int, Tally]()

    def add(self, table: Table, y: Any, sample_weight: Any, times: Floats | None) -> None:
        n_rows, model = table.shape[0], self._model
        weights = check_weights(model.schema.amounts(sample_weight), n_rows, may_all_be_zero=True)
        weights, times = np.ones(n_rows) if weights is None else weights, np.zeros(n_rows) if times is None else times
        classes = np.full(n_rows, UNKNOWN)
        if y is not None:
            labels = pd.Series(one_per_row(y, "y", n_rows)).astype(object).to_numpy()
            is_known = ~pd.Series(labels).isin({""} - set(model.costs.classes)).to_numpy() & pd.notna(labels)
            classes[is_known] = encode_labels(labels[is_known], model.costs.classes) if is_known.any() else 0
        periods, keys = (
            np.where(weights > 0, np.searchsorted(self._starts, times, "right") - 1, -1),
            self._random.random(n_rows),
        )
        for period, own in pd.Series(periods).groupby(periods).indices.items():
            if period >= 0:
                tally = self._tallies.setdefault(period, Tally(model, *self._sizes))
                tally.add(take_rows(table, own), classes[own], weights[own], times[own], keys[own])

    def result(self) -> Monitoring:
        if not self._tallies:
            raise ValueError("There are no rows to monitor, or none with a weight.")
        order, column = sorted(self._tallies), self._column
        tallies = [self._tallies[at] for at in order]
        names = pd.Index(column.shown(self._starts[order]) if column else ["all"], name="period")
        ends = {end: [getattr(one, end) for one in tallies] for end in ("first", "last")}
        spans = (
            spans_in_words(pd.DataFrame({end: column.shown(own) for end, own in ends.items()}))
            if column
            else ["all rows"]
        )
        known, of_input = list(map(_settled, tallies)), [list(self._input_alerts(one)) for one in tallies]
        periods = pd.DataFrame(list(map(self._line, tallies, known)), names)
        is_dear = (periods.cost > periods.estimate).to_numpy()
        of_outcomes = [self._outcome_alerts(known[: at + 1], is_dear[: at + 1]) for at in range(len(known))]
        # Outcomes lag, so the verdict takes them from the latest periods that have them.
        judged = periods.cost.notna().to_numpy()
        recent, recently_judged = _latest(periods.rows.to_numpy()), _latest(periods.outcomes.to_numpy() * judged)
        found = [
            (names[at], *alert, is_current[at])
            for by_period, is_current in ((of_input, recent), (of_outcomes, recently_judged))
            for at in reversed(range(len(names)))
            for alert in by_period[at]
        ]
        alerts = pd.DataFrame(found, columns=["period", *Alert._fields, "is_current"])
        alerts = alerts.sort_values(["level", "is_current", "gravity"], ascending=[True, False, False], kind="stable")
        shown = alerts.drop(columns=["gravity", "is_current"]).reset_index(drop=True)
        current = shown[alerts.is_current.to_numpy(bool)]
        verdict = current.level.min() if len(current) else "ok"
        summary = self._summary(verdict, spans, periods, recently_judged & judged)
        return Monitoring(self._model, verdict, summary, shown, periods, spans, current)

    def _summary(self, verdict: str, spans: list[str], periods: pd.DataFrame, judged: Any) -> str:
        profile = self._model.profile
        is_as_it_was = (
            "The input looks as it did in training." if profile and profile.spreads else "No fault was found."
        )
        said = [
            {"ok": is_as_it_was, LOOK: "Something has changed that is worth a look.", ACT: "Something needs mending."}[
                verdict
            ]
        ]
        if judged.any():
            last = periods.iloc[at := np.flatnonzero(judged)[-1]]
            cost = Estimate(last.cost, last.cost_low, last.cost_high)
            against = f"{cost.shown(profile.estimate.value)} estimated, and " if profile and profile.estimate else ""
            against += cost.shown(last.baseline_cost)
            said.append(f"By the outcomes of {spans[at]}, a row cost {cost}, against {against} with no model.")
        else:
            said.append("Only outcomes can show whether the model is still right.")
        if periods.outcomes.iloc[-1] and not judged[-1]:
            said.append(
                "The latest outcomes are not judged yet: they are few, or their rows are unlike those that wait."
            )
        return " ".join(said + [_NO_RECORD] * (profile is None))

    def _line(self, tally: Tally, known: Rows | None) -> dict[str, Any]:
        model, figures = self._model, [np.nan] * 5
        if known is not None:
            saving = Saving.over_mix(known.sample, known.decisions, mix_without_model(model, known.sample))
            estimate = model.profile.estimate.value if model.profile and model.profile.estimate else np.nan
            figures = [*astuple(cost_interval(known.sample, known.decisions)), estimate, saving.other_cost]
        rates = {f"rate_{action}": rate for action, rate in zip(model.costs.actions, tally.means[1:], strict=True)}
        costs = dict(zip(("cost", "cost_low", "cost_high", "estimate", "baseline_cost"), figures, strict=True))
        return {"rows": tally.n_rows, **rates, "expected_cost": tally.means[0], "outcomes": tally.n_known, **costs}

    def _outcome_alerts(self, known: list[Any], is_dear: Any) -> list[Alert]:
        """For the last of these periods. If it shows too little alone, any run of dear periods is judged as one."""
        if (rows := known[-1]) is None:
            return []
        n_dear = int(np.cumprod(is_dear[::-1][:_MOST_POOLED]).sum())
        found = list(outcome_alerts(self._model, rows.sample, rows.decisions))
        for n_pooled in range(2, n_dear + 1):
            if any(alert.level == ACT for alert in found):
                break
            run = known[-n_pooled:]
            pooled = outcome_alerts(
                self._model, Sample.joined([one.sample for one in run]), np.concatenate([one.decisions for one in run])
            )
            found = [
                one._replace(message=f"Over the last {n_pooled} periods: {one.message}") for one in pooled
            ] or found
        return [*found, *self._limit_alerts(rows, True)]

    def _input_alerts(self, tally: Tally) -> Iterator[Alert]:
        model, table = self._model, tally.some.table
        yield from (*self._rate_alerts(tally), *self._limit_alerts(tally.some, False))
        for name, fault in tally.unreadable.items():
            yield Alert(name, "unreadable", fault, ACT, 1e6 + model.reliance.get(name, 0.0))
        if model.profile:
            found = Feed(model, model.profile, table, tally.some.sample.weights).alerts() if table.shape[1] else ()
            yield from (alert for alert in found if alert.column not in tally.unreadable)
        elif len(table) >= _A_BATCH and table.shape[1]:
            for name in model.missed_columns(table):
                yield Alert(
                    name, "empty", f"The column {name!r} is empty or unknown in every row.", ACT, model.reliance[name]
                )

    def _rate_alerts(self, tally: Tally) -> Iterator[Alert]:
        if (profile := self._model.profile) is None or profile.scores.rates is None:
            return
        rates, usual, weights = tally.means[1:], np.array(profile.scores.rates), tally.some.sample.weights
        n_rows = effective_groups(weights, None, len(weights)) * tally.n_rows / len(weights)
        errors = (
            2
            * np.abs(np.arcsin(np.sqrt(rates)) - np.arcsin(np.sqrt(usual)))
            / np.sqrt(1 / n_rows + 1 / profile.scores.n_rows)
        )
        odds = np.abs(logit(rates.clip(0.005, 0.995)) - logit(usual.clip(0.005, 0.995)))
        if (moved := (errors > _CLEAR_RATE) & (odds > np.log(_LEAST_ODDS))).any():
            at = int(np.argmax(np.where(moved, rates - usual, -np.inf)))
            action = self._model.costs.actions[at]
            words = f"{percent(rates[at])} of the rows get “{action}”, against {percent(usual[at])} in training."
            yield Alert(None, "rate", words, LOOK, -1.0)

    def _limit_alerts(self, rows: Rows, with_outcomes: bool) -> Iterator[Alert]:
        """A limit on a rate needs no outcomes."""
        for bound in bind_constraints(self._model.constraints, self._model.costs):
            if bound.needs_outcomes == with_outcomes:
                found = Limit.of(bound, rows.sample, rows.decisions)
                if found.excess > max(1.5 * found.reach, 0.1 * min(found.value, 1 - found.value)):
                    what = f"{found.share.as_percent()}{f' for {found.segment}' * bool(found.segment)}"
                    yield Alert(
                        None,
                        "limit",
                        f"A limit is broken. {constraint_in_words(bound.constraint)}: it is {what}.",
                        ACT,
                        -0.5,
                    )


def _latest(sizes: Any) -> Any:
    """Which periods, from the last one back, it takes to make up a batch."""
    return np.cumsum(sizes[::-1])[::-1] - sizes < _A_BATCH


def _settled(tally: Tally) -> Rows | None:
    """The rows whose outcomes can stand for their period."""
    if tally.n_known in (0, tally.n_rows):
        return tally.known if tally.n_known else None
    some, is_waiting = tally.some, tally.some.sample.y == UNKNOWN
    until = settled_until(some.times, ~is_waiting)
    known, waiting = tally.known[tally.known.times <= until], some.sample.proba[is_waiting & (some.times <= until)]
    return known if len(known) >= FEWEST_KNOWN and are_representative(known.sample, waiting) else None
