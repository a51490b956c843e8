"""What each level of a limit costs, on rows that are scored already."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import pandas as pd

from costopt.decisions.constraints.bounds import Bound, bind_constraints
from costopt.decisions.constraints.kinds import Constraint, constraint_in_words, is_same_limit, with_value
from costopt.decisions.constraints.prices import priced_at, solve_prices
from costopt.decisions.intervals import Estimate, cost_interval, percent
from costopt.decisions.modes import ThresholdMode
from costopt.learners.stand_ins import row_context
from costopt.reporting.decided_rows import DecidedRows, result_in, scored
from costopt.validation.limits import luck_of_choices

_N_LEVELS = 7


def trade_off(search: Any, constraint: Constraint, values: Sequence[float]) -> pd.DataFrame:
    """What each value of one limit would cost, with the search's other limits kept. The model is not trained again.

    Parameters
    ----------
    search : fitted CostSearchCV
        Its out-of-fold rows are used.
    constraint : MinRecall, MinPrecision, MaxRate or MinRatio
        One of the search's own, whatever its value, or a new one.
    values : list of float
        The values to try. Where segments have their own, it is the loosest, and the others keep in proportion.

    Returns
    -------
    table : DataFrame
        For each `value`: the `cost` per row, the value that was `reached`, and whether all limits were `met`. `extra`
        is the cost above the model's own, with its paired 95% interval from `extra_low` to `extra_high`.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0, random_state=0).fit(X, y)
    >>> costopt.trade_off(search, costopt.MaxRate(1, 0.3), [0.2, 0.3]).reached.round(1).tolist()
    [0.2, 0.3]
    """
    rows = scored(result_in(search))
    model = rows.model
    bind_constraints([constraint], model.costs)
    if not np.ndim(values) or not len(values):
        raise ValueError(f"values must be a list of shares to try, such as [0.8, 0.9], not {values!r}.")
    constraints = list(model.constraints)
    is_same = [is_same_limit(constraint, limit) for limit in constraints]
    index = is_same.index(True) if any(is_same) else len(constraints)
    constraints[index : index + 1] = [constraint]
    if constraint._column is not None and not any(is_same):
        rows = _with_segments(rows, constraints)
    return levels_of(rows, index, values, constraints)


def _with_segments(rows: DecidedRows, constraints: Sequence[Constraint]) -> DecidedRows:
    """The rows with the segments of a limit that the search did not have."""
    if rows.folds is None:
        raise ValueError(f"{constraints[-1]} needs the search's table, which one on Dask, or a copy, does not keep.")
    bounds = bind_constraints(constraints, rows.model.costs)
    _, context = row_context(rows.folds, rows.model.schema, bounds)
    return replace(rows, sample=replace(rows.sample, context=context.rows(rows.folds.held)))


def _as_in_fitting(rows: DecidedRows, constraints: Sequence[Constraint]) -> list[Bound]:
    """The limits with the allowance that fitting makes, for being solved on the rows that judge them."""
    model, sample = rows.model, rows.sample
    if not constraints:
        return []
    bounds = ThresholdMode.checked(
        "auto", model.rule_kind, constraints, model.costs, sample.costs, sample.weights
    ).bounds
    allowances = luck_of_choices([sample], model.unpriced_rule, bounds)
    return [replace(bound, allowance=allowance) for bound, allowance in zip(bounds, allowances, strict=True)]


def levels_of(
    rows: DecidedRows,
    index: int,
    values: Sequence[float] | None = None,
    constraints: Sequence[Constraint] | None = None,
    own_cost: float | None = None,
) -> pd.DataFrame:
    """The cost at each value of the limit at `index` among the `constraints`, which by default are the model's.

    Each is the model's `own_cost` plus an extra. The model's own limits are solved afresh just as each other value is,
    so that the extra is the limit's alone.
    """
    model, sample, rule = rows.model, rows.sample, rows.model.unpriced_rule
    own_bounds = _as_in_fitting(rows, model.constraints)
    is_own = constraints is None or tuple(constraints) == model.constraints
    bounds = own_bounds if is_own else _as_in_fitting(rows, constraints or ())
    bound = bounds[index]
    if index < len(own_bounds):
        bounds = [*own_bounds[:index], replace(bound, allowance=own_bounds[index].allowance), *own_bounds[index + 1 :]]
    as_fitted = sample.decide(solve_prices(sample, rule, own_bounds, thorough=False).rule if own_bounds else rule)
    if own_cost is None:
        own_cost = cost_interval(sample, rows.decisions).value
    if values is None:
        values = _usual_levels(bound, bound.found(sample, sample.decide(rule))[0])
    lines = []
    for value in values:
        if index < len(own_bounds) and with_value(bound.constraint, value) == model.constraints[index]:
            decisions, reached, is_met = as_fitted, bound.found(sample, rows.decisions)[0], True
        else:
            decisions, reached, is_met = priced_at(sample, rule, bounds, index, value)
        extra = cost_interval(sample, decisions, as_fitted)
        lines.append((float(value), own_cost + extra.value, reached, is_met, *astuple(extra)))
    table = pd.DataFrame(lines, columns=["value", "cost", "reached", "met", "extra", "extra_low", "extra_high"])
    table.attrs = {"limit": constraint_in_words(bound.constraint), "stated": bound.value}
    return table


def _usual_levels(bound: Bound, free: float) -> list[float]:
    """From where the limit stops binding, which is the share that is reached `free` of it, to well past its value."""
    stated = bound.value
    past = stated / 2 if bound.sign > 0 else (1 + stated) / 2
    levels = np.linspace(stated if np.isnan(free) else free, past, _N_LEVELS).round(3)
    return np.unique([stated, *levels]).tolist()


def levels_in_words(table: pd.DataFrame) -> str:
    """The nearest and the furthest value on each side of the stated one."""
    sentences = []
    for side in (table[table.value < table.attrs["stated"]], table[table.value > table.attrs["stated"]]):
        for level in side.iloc[sorted({0, len(side) - 1}) if len(side) else []].itertuples():
            extra = Estimate(level.extra, level.extra_low, level.extra_high)
            if not level.met:
                price = "it could not be met"
            elif extra.low <= 0 <= extra.high:
                price = "the cost would not be clearly different"
            else:
                price = (
                    f"it would cost {extra.shown(abs(extra.value))} {'more' if extra.value > 0 else 'less'} per case"
                )
            sentences.append(f"At {percent(level.value)} {price}.")
    return " ".join(sentences)
