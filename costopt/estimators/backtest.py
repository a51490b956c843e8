"""What a search would have cost period by period, under each way of renewing its model."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from costopt._base.arrays import Ints, mean, normalised, row_sums, seed_from, take
from costopt._base.labels import encode_labels, listed
from costopt._base.tables import require_aligned, row_values
from costopt.api.cost_model import CostModel
from costopt.data.dataset import Dataset
from costopt.data.schema.type_inference import settled_on
from costopt.data.timeline import period_starts
from costopt.decisions.constraints.bounds import UnmetConstraints, bind_constraints
from costopt.decisions.constraints.without_model import cheapest_mix
from costopt.decisions.intervals import Estimate
from costopt.decisions.rule import row_costs, true_class_costs
from costopt.estimators.search_cv import CostSearchCV
from costopt.reporting.savings import RENEWALS
from costopt.search.config import Config
from costopt.search.renewing import renewed_rows
from costopt.search.trials.progress import progress_bar


def backtest(
    search: CostSearchCV,
    X: Any,
    y: Any,
    *,
    every: Any = None,
    start: Any = None,
    renew: str | Sequence[str] = "refit",
    incumbent: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
) -> pd.DataFrame:
    """What the search's model would have cost in each period, had it been made from what was known by then.

    Parameters
    ----------
    search : CostSearchCV
        It must have `time`. Only its options are used, and it is left unchanged.
    X, y : table and array
        All the rows, in any order, and their labels.
    every : str, timedelta or number, optional
        A period's length: a pandas frequency such as "M" or "14D", or a number in the unit of `time`. By default there
        are six periods of equally many rows.
    start : date or number, optional
        The first moment to decide. By default half of the rows come before it.
    renew : str or list of str, default="refit"
        What is done before each later period: "never" keeps the first model, "recalibrate" adjusts it to the outcomes
        that came in since, "refit" trains again with the same settings, and "search" runs the whole study again.
    incumbent : column name, array or model, optional
        Today's decisions.
    sample_weight, groups : array, optional
        As in `fit`.

    Returns
    -------
    table : DataFrame
        A row for each `period`, named by its first moment, and `renew`. It has the period's `rows`, any total `weight`,
        and its `cost` per row. `estimate`, `estimate_low` and `estimate_high` are what the model's own study expected.
        `baseline_cost` is of the decision without a model that was cheapest until then, within any limits.
        `incumbent_cost` is of today's.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(600, random_state=0)
    >>> X[:, 0] = range(600)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, time=0, n_trials=1, tracking=False, verbose=0)
    >>> costopt.backtest(search, X, y, every=100, renew="never").period.tolist()
    [300.0, 400.0, 500.0]
    """
    renewals = _checked(search, renew)
    config, sample_weight, groups = renewed_rows(Config.of(vars(search)), X, sample_weight, groups)
    data = Dataset.checked(X, y, search.costs, sample_weight, groups, config.column_types)
    data = data.with_time(config.time, config.label_delay)
    timeline: Any = data.timeline
    require_aligned(X, incumbent=incumbent)
    todays = None
    if incumbent is not None:
        given = incumbent.predict(X) if hasattr(incumbent, "predict") else incumbent
        todays = encode_labels(row_values(data.table, given, "incumbent"), data.matrix.actions, "incumbent")
        todays = todays[data.counted]
    data, timeline = data.rows(data.counted), timeline.rows(data.counted)
    starts = period_starts(timeline, every, start)
    judged = np.flatnonzero(timeline.times >= starts[0])
    _refuse_if_seen(incumbent, data, judged, "the incumbent", "pass the decisions that were made at the time")
    for source in config.start_from if isinstance(config.start_from, list | tuple) else [config.start_from]:
        _refuse_if_seen(source, data, judged, "the model in start_from", "set start_from=None")
    # A name would resume one period's study in the next, and a study's own tracking would bury the backtest's run.
    unnamed = {"study_name": None, "storage": None, "tracking": False, "verbose": 0}
    template = clone(search).set_params(**unnamed, random_state=(seed := seed_from(config.random_state)))
    template.set_params(ignore=config.ignore, column_types=settled_on(data.table, data.stated))
    found: list[dict[str, Any]] = []
    with ExitStack() as stack:
        log = None
        if config.tracking is not False:
            from costopt.tracking.single_runs import logging_backtest

            options = {
                "every": every,
                "start": timeline.column.shown(starts).astype(str)[0],
                "renew": ", ".join(renewals),
            }
            log = stack.enter_context(logging_backtest(config, data, options | {"random_state": seed}, found))
        bar = stack.enter_context(progress_bar(len(starts), "period", bool(config.verbose)))
        renewing = _Renewing(template, data, np.flatnonzero(timeline.known_before(starts[0])), renewals)
        for moment, end, period in zip(starts, [*starts[1:], np.inf], timeline.column.shown(starts), strict=True):
            known = np.flatnonzero(timeline.known_before(moment))
            renewing.learn(known, period)
            rows = np.flatnonzero((timeline.times >= moment) & (timeline.times < end))
            found += (
                lines := _judged(renewing.in_service, period, data.rows(rows), data.rows(known), take(todays, rows))
            )
            if log:
                log(lines)
            bar.update()
    return pd.DataFrame(found)


def _checked(search: Any, renew: Any) -> list[str]:
    if not isinstance(search, CostSearchCV):
        raise TypeError(f"backtest needs a CostSearchCV, to fit again on each period's past, not {search!r:.80}.")
    if search.time is None or search.time is False:
        raise ValueError("backtest needs a search with time, the column that says when each row happened.")
    renewals = list(renew) if isinstance(renew, list | tuple) else [renew]
    if not renewals or not all(one in RENEWALS for one in renewals):
        raise ValueError(f"renew must be one of {listed(RENEWALS)}, or a list of them, not {renew!r}.")
    takes_highest = "metacost" in str(search.strategy) and search.thresholds in ("auto", "argmax")
    if "recalibrate" in renewals and takes_highest and not search.constraints:
        raise ValueError(
            "A MetaCost model decides by its raw scores, so to recalibrate it would change no decision. Leave "
            "'recalibrate' out, or pass thresholds='solve'."
        )
    return list(dict.fromkeys(renewals))


@dataclass(frozen=True)
class _InService:
    """`estimate` is that of the study that trained the model, and `rows` are all that it has learnt from."""

    model: CostModel
    estimate: Estimate
    rows: Ints


class _Renewing:
    """One model for each way of renewing. All begin as the same one, and see only the rows that they are given."""

    def __init__(self, template: CostSearchCV, data: Dataset, known: Ints, renewals: Sequence[str]) -> None:
        self._template, self._data = template, data
        self._first = self._fitted(known)
        self.in_service = dict.fromkeys(renewals, self._first)

    def learn(self, known: Ints, period: Any) -> None:
        for renew, old in self.in_service.items():
            try:
                self.in_service[renew] = self._renewed(renew, old, known)
            except UnmetConstraints as error:
                warnings.warn(
                    f"Under {renew!r}, the old model also decides the period of {period}. {error}", stacklevel=3
                )

    def _renewed(self, renew: str, old: _InService, known: Ints) -> _InService:
        if renew == "never" or not len(new := np.setdiff1d(known, old.rows)):
            return old
        if renew == "refit":
            n_trials = 1 + len(self._first.model.__model_parts__().blended_params)
            return self._fitted(known, start_from=self._first.model, n_trials=n_trials, sampler=None, pruner=None)
        if renew == "search":
            return self._fitted(known)
        if len(np.unique(self._data.y[new])) < 2:  # They wait for a period that has another class.
            return old
        return replace(old, model=old.model.recalibrate(*self._arguments(new)), rows=known)

    def _fitted(self, rows: Ints, **options: Any) -> _InService:
        search = clone(self._template).set_params(**options).fit(*self._arguments(rows))
        return _InService(search.best_estimator_, search.estimated_cost_, rows)

    def _arguments(self, rows: Ints) -> tuple[Any, ...]:
        some = self._data.rows(rows)
        return some.table, some.labels, some.weights, some.groups


def _judged(
    in_service: dict[str, _InService], period: Any, rows: Dataset, past: Dataset, todays: Ints | None
) -> list[dict[str, Any]]:
    def cost(data: Dataset, decisions: Any) -> float:
        return mean(row_costs(data.costs, data.y, np.broadcast_to(decisions, len(data.y))), data.weights)

    size = {"rows": len(rows.y)} | ({} if rows.weights is None else {"weight": rows.weights.sum()})
    others = {"baseline_cost": _baseline_cost(next(iter(in_service.values())).model, rows, past)}
    others |= {} if todays is None else {"incumbent_cost": cost(rows, todays)}
    lines = []
    for renew, one in in_service.items():
        decisions, expected = encode_labels(one.model.predict(rows.table), rows.matrix.actions), one.estimate
        own = {"estimate": expected.value, "estimate_low": expected.low, "estimate_high": expected.high}
        lines.append({"period": period, "renew": renew, **size, "cost": cost(rows, decisions), **own, **others})
    return lines


def _baseline_cost(model: CostModel, rows: Dataset, past: Dataset) -> float:
    """What these rows cost under the way of deciding without a model that suited the past."""
    parts = model.__model_parts__()
    sample = rows.sample(np.arange(len(rows.y)), np.empty((len(rows.y), 0)))
    past_costs = np.average(true_class_costs(past.costs, past.y), axis=0, weights=past.weights)
    mix = None
    if parts.constraints:
        sample = replace(sample, context=parts.row_context.of(parts.schema, rows.table))
        past_shares = normalised(np.bincount(past.y, past.weights, len(past.scale)).astype(float))
        mix = cheapest_mix(bind_constraints(parts.constraints, parts.costs), sample, (past_shares, past_costs))
    if mix is None:
        mix = np.eye(len(past_costs))[past_costs.argmin()]
    return mean(row_sums(true_class_costs(rows.costs, rows.y) * mix), rows.weights)


def _refuse_if_seen(source: Any, data: Dataset, judged: Ints, name: str, cure: str) -> None:
    if hasattr(source, "__model_parts__"):
        for caution in source.__model_parts__().seen_among(data.table, judged, name):
            raise ValueError(f"{caution} Start the backtest after them, or {cure}.")
