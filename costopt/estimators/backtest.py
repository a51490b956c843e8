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
from costopt.data.periods import period_starts
from costopt.data.schema.type_inference import settled_on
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
        `baseline_cost` is of the decision without a model that was cheapest until then, within any limits. Under a
        limit by segment, it is the cheapest on the period's own rows. `incumbent_cost` is of today's.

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
    renewals = _checked_renewals(search, renew)
    # A search that `from_model` made finds its weights and groups in the columns of X that held the old model's.
    config, sample_weight, groups = renewed_rows(Config.of(vars(search)), X, sample_weight, groups)
    all_rows = Dataset.checked(X, y, search.costs, sample_weight, groups, config.column_types)
    all_rows = all_rows.with_time(config.time, config.label_delay)
    incumbent_decisions = _incumbent_decisions(incumbent, X, all_rows)
    data = all_rows.rows(all_rows.counted)  # Rows of no weight are left out.
    timeline: Any = data.timeline

    starts = period_starts(timeline, every, start)
    ends = [*starts[1:], np.inf]
    periods = timeline.column.shown(starts)
    _refuse_models_that_saw(np.flatnonzero(timeline.times >= starts[0]), data, incumbent, config.start_from)
    seed = seed_from(config.random_state)
    template = _search_for_a_period(search, config, data, seed)

    lines: list[dict[str, Any]] = []
    with ExitStack() as stack:
        log = None
        if config.tracking is not False:
            from costopt.tracking.single_runs import logging_backtest

            options = {
                "every": every,
                "start": periods.astype(str)[0],
                "renew": ", ".join(renewals),
                "random_state": seed,
            }
            log = stack.enter_context(logging_backtest(config, data, options, lines))
        bar = stack.enter_context(progress_bar(len(starts), "period", bool(config.verbose)))
        renewing = _Renewing(template, data, np.flatnonzero(timeline.known_before(starts[0])), renewals)
        for period, period_start, period_end in zip(periods, starts, ends, strict=True):
            past_rows = np.flatnonzero(timeline.known_before(period_start))
            renewing.learn(past_rows, period)
            rows = np.flatnonzero((timeline.times >= period_start) & (timeline.times < period_end))
            period_lines = _lines_of_period(
                renewing.in_service, period, data.rows(rows), data.rows(past_rows), take(incumbent_decisions, rows)
            )
            lines += period_lines
            if log:
                log(period_lines)
            bar.update()
    return pd.DataFrame(lines)


def _checked_renewals(search: Any, renew: Any) -> list[str]:
    """Give the ways of renewing as a list, or raise if this search cannot be backtested under them."""
    if not isinstance(search, CostSearchCV):
        raise TypeError(f"backtest needs a CostSearchCV, to fit again on each period's past, not {search!r:.80}.")
    if search.time is None or search.time is False:
        raise ValueError("backtest needs a search with time, the column that says when each row happened.")
    renewals = list(renew) if isinstance(renew, list | tuple) else [renew]
    if not renewals or not all(renewal in RENEWALS for renewal in renewals):
        raise ValueError(f"renew must be one of {listed(RENEWALS)}, or a list of them, not {renew!r}.")
    decides_by_raw_scores = "metacost" in str(search.strategy) and search.thresholds in ("auto", "argmax")
    if "recalibrate" in renewals and decides_by_raw_scores and not search.constraints:
        raise ValueError(
            "A MetaCost model decides by its raw scores, so to recalibrate it would change no decision. Leave "
            "'recalibrate' out, or pass thresholds='solve'."
        )
    return list(dict.fromkeys(renewals))


def _incumbent_decisions(incumbent: Any, X: Any, data: Dataset) -> Ints | None:
    """The position of today's action for each row whose weight is not zero, or None without an incumbent."""
    if incumbent is None:
        return None
    require_aligned(X, incumbent=incumbent)
    column = incumbent
    if hasattr(incumbent, "predict"):
        column = incumbent.predict(X)
    labels = row_values(data.table, column, "incumbent")
    decisions = encode_labels(labels, data.matrix.actions, "incumbent", kind="actions")
    return decisions[data.counted]


def _refuse_models_that_saw(rows: Ints, data: Dataset, incumbent: Any, start_from: Any) -> None:
    """Raise if the incumbent, or a model that the search starts from, was trained on these rows."""
    _refuse_if_seen(incumbent, data, rows, "the incumbent", "pass the decisions that were made at the time")
    sources = start_from if isinstance(start_from, list | tuple) else [start_from]
    for source in sources:
        _refuse_if_seen(source, data, rows, "the model in start_from", "set start_from=None")


def _refuse_if_seen(source: Any, data: Dataset, rows: Ints, name: str, cure: str) -> None:
    """Raise if `source` is a model that was trained on some of these rows. `name` and `cure` go into the message."""
    if not hasattr(source, "__model_parts__"):
        return
    cautions = source.__model_parts__().seen_among(data.table, rows, name)
    if cautions:
        raise ValueError(f"{cautions[0]} Start the backtest after them, or {cure}.")


def _search_for_a_period(search: CostSearchCV, config: Config, data: Dataset, seed: int) -> CostSearchCV:
    """A silent copy of the search, which reads every period's columns in the formats of the whole table."""
    # A name would resume one period's study in the next, and a study's own tracking would bury the backtest's run.
    return clone(search).set_params(
        study_name=None,
        storage=None,
        tracking=False,
        verbose=0,
        random_state=seed,
        ignore=config.ignore,
        column_types=settled_on(data.table, data.stated),
    )


@dataclass(frozen=True)
class _InService:
    """A model that decides a period, with the estimate of the study that trained it, and all the rows it has learnt."""

    model: CostModel
    estimate: Estimate
    rows: Ints


class _Renewing:
    """One model for each way of renewing. All begin as the same one, and see only the rows that they are given."""

    def __init__(self, template: CostSearchCV, data: Dataset, past_rows: Ints, renewals: Sequence[str]) -> None:
        self._template = template
        self._data = data
        self._first = self._fitted(past_rows)
        self.in_service = dict.fromkeys(renewals, self._first)

    def learn(self, past_rows: Ints, period: Any) -> None:
        """Renew each model before a period, on the rows whose outcomes are known by then."""
        for renew, old in self.in_service.items():
            try:
                self.in_service[renew] = self._renewed(renew, old, past_rows)
            except UnmetConstraints as error:
                warnings.warn(
                    f"Under {renew!r}, the old model also decides the period of {period}. {error}", stacklevel=3
                )

    def _renewed(self, renew: str, old: _InService, past_rows: Ints) -> _InService:
        """The model that follows `old` under one way of renewing."""
        if renew == "never":
            return old
        new_rows = np.setdiff1d(past_rows, old.rows)
        if not len(new_rows):
            return old
        if renew == "refit":
            # These trials are the first model's winner, and the trials that were blended with it.
            n_trials = 1 + len(self._first.model.__model_parts__().blended_params)
            return self._fitted(past_rows, start_from=self._first.model, n_trials=n_trials, sampler=None, pruner=None)
        if renew == "search":
            return self._fitted(past_rows)
        # What remains is "recalibrate".
        if len(np.unique(self._data.y[new_rows])) < 2:  # Rows of one class wait for a period that has another.
            return old
        return replace(old, model=old.model.recalibrate(*self._fit_arguments(new_rows)), rows=past_rows)

    def _fitted(self, rows: Ints, **options: Any) -> _InService:
        """The model of a study on these rows, with these options changed."""
        search = clone(self._template).set_params(**options)
        search.fit(*self._fit_arguments(rows))
        return _InService(search.best_estimator_, search.estimated_cost_, rows)

    def _fit_arguments(self, rows: Ints) -> tuple[Any, ...]:
        """X, y, sample_weight and groups for these rows."""
        data = self._data.rows(rows)
        return data.table, data.labels, data.weights, data.groups


def _lines_of_period(
    in_service: dict[str, _InService], period: Any, rows: Dataset, past: Dataset, incumbent_decisions: Ints | None
) -> list[dict[str, Any]]:
    """The table's lines for one period: one for each way of renewing."""

    def cost_of(decisions: Ints) -> float:
        return mean(row_costs(rows.costs, rows.y, decisions), rows.weights)

    size: dict[str, Any] = {"rows": len(rows.y)}
    if rows.weights is not None:
        size["weight"] = rows.weights.sum()
    any_model = next(iter(in_service.values())).model  # All have the same costs and limits.
    other_costs = {"baseline_cost": _baseline_cost(any_model, rows, past)}
    if incumbent_decisions is not None:
        other_costs["incumbent_cost"] = cost_of(incumbent_decisions)

    lines = []
    for renew, current in in_service.items():
        decisions = encode_labels(current.model.predict(rows.table), rows.matrix.actions)
        lines.append(
            {
                "period": period,
                "renew": renew,
                **size,
                "cost": cost_of(decisions),
                "estimate": current.estimate.value,
                "estimate_low": current.estimate.low,
                "estimate_high": current.estimate.high,
                **other_costs,
            }
        )
    return lines


def _baseline_cost(model: CostModel, rows: Dataset, past: Dataset) -> float:
    """What these rows cost under the way of deciding without a model that suited the past.

    That is the one cheapest action, or under limits the cheapest random mix of actions that keeps them. The mix goes by
    the past's class shares and costs too, unless a limit divides the rows into segments. It is then chosen on `rows`.
    """
    parts = model.__model_parts__()
    past_costs = np.average(true_class_costs(past.costs, past.y), axis=0, weights=past.weights)
    mix = None
    if parts.constraints:
        no_probabilities = np.empty((len(rows.y), 0))  # A sample must have some, but a mix does not read them.
        sample = rows.sample(np.arange(len(rows.y)), no_probabilities)
        sample = replace(sample, context=parts.row_context.of(parts.schema, rows.table))
        n_classes = len(past.matrix.classes)
        past_shares = normalised(np.bincount(past.y, past.weights, n_classes).astype(float))
        bounds = bind_constraints(parts.constraints, parts.costs)
        # It goes by `in_training` if the rows are all in one segment, and otherwise by the `sample`.
        mix = cheapest_mix(bounds, sample, in_training=(past_shares, past_costs))
    if mix is None:
        mix = np.eye(len(past_costs))[past_costs.argmin()]
    return mean(row_sums(true_class_costs(rows.costs, rows.y) * mix), rows.weights)
