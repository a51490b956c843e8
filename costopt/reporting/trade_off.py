"""What each level of a limit costs, on rows that are scored already.

A level is one value of the limit, such as 0.9 for a recall. A limit is solved by finding prices, which are added to the
actions' costs until the rule keeps it.
"""

from collections.abc import Sequence
from dataclasses import replace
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

_N_LEVELS = 7  # These are enough to draw a curve, and each needs its prices solved.
_COLUMNS = ["value", "cost", "reached", "met", "extra", "extra_low", "extra_high"]


def trade_off(search: Any, constraint: Constraint, values: Sequence[float]) -> pd.DataFrame:
    """What each value of one limit would cost, with the search's other limits kept. The model is not trained again.

    Parameters
    ----------
    search : fitted CostSearchCV
        Its out-of-fold rows are used.
    constraint : MinRecall, MinPrecision, MaxRate or MinRatio
        One of the search's own, whatever its value, or a new one.
    values : list of float
        The values to try. For a limit with a value by segment, each replaces the loosest, and the others move in
        proportion: with rates of at most 0.2 and 0.1, a value of 0.4 tries 0.4 and 0.2.

    Returns
    -------
    table : DataFrame
        For each `value`: the `cost` per row, the value that was `reached`, and whether all limits could be `met`.
        `extra` is the cost above the model's own, with its paired 95% interval from `extra_low` to `extra_high`.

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
    decided = scored(result_in(search))
    bind_constraints([constraint], decided.model.costs)  # This refuses a constraint that does not suit the costs.
    if np.ndim(values) == 0 or len(values) == 0:
        raise ValueError(f"values must be a list of shares to try, such as [0.8, 0.9], not {values!r}.")
    constraints = list(decided.model.constraints)
    for index, limit in enumerate(constraints):
        if is_same_limit(constraint, limit):
            constraints[index] = constraint
            return levels_of(decided, index, values, constraints)
    constraints.append(constraint)
    if constraint._column is not None:
        decided = _with_segments(decided, constraints)
    return levels_of(decided, len(constraints) - 1, values, constraints)


def levels_of(
    decided: DecidedRows,
    index: int,
    values: Sequence[float] | None = None,
    constraints: Sequence[Constraint] | None = None,
    model_cost: float | None = None,
) -> pd.DataFrame:
    """The table of `trade_off` for the limit at `index` among the `constraints`, which by default are the model's.

    Each cost is the `model_cost`, by default that on these rows, plus an extra. The extra compares two sets of
    decisions: those with the prices solved for that value, and those with the prices solved for the model's own limits.
    Both are solved here in the same way, so that only the value makes them differ.

    The table's `attrs` have the `limit` in words, and its `stated` value.
    """
    model = decided.model
    sample = decided.sample
    unpriced_rule = model.unpriced_rule
    model_bounds = _bounds_as_in_fitting(decided, model.constraints)
    bounds = _bounds_to_price(decided, model_bounds, constraints, index)
    bound = bounds[index]

    if model_bounds:
        stated_decisions = sample.decide(solve_prices(sample, unpriced_rule, model_bounds, thorough=False).rule)
    else:
        stated_decisions = sample.decide(unpriced_rule)
    if model_cost is None:
        model_cost = cost_interval(sample, decided.decisions).value
    if values is None:
        share_without_limits = bound.standing(sample, sample.decide(unpriced_rule)).share
        values = _usual_levels(bound, share_without_limits)

    lines = []
    for value in values:
        is_as_stated = index < len(model_bounds) and with_value(bound.constraint, value) == model.constraints[index]
        if is_as_stated:
            # This line is the model itself, so it has no extra, and shows what the model's own decisions reached.
            # A fit fails unless its limits can be met. With `time`, each period is decided by a rule from earlier
            # ones, so `reached` may still fall short.
            decisions = stated_decisions
            reached = bound.standing(sample, decided.decisions).share
            is_met = True
        else:
            decisions, reached, is_met = priced_at(sample, unpriced_rule, bounds, index, value)
        extra = cost_interval(sample, decisions, stated_decisions)
        lines.append((float(value), model_cost + extra.value, reached, is_met, extra.value, extra.low, extra.high))
    table = pd.DataFrame(lines, columns=_COLUMNS)
    table.attrs = {"limit": constraint_in_words(bound.constraint), "stated": bound.value}
    return table


def _with_segments(decided: DecidedRows, constraints: Sequence[Constraint]) -> DecidedRows:
    """The same rows with their segments for the last of the constraints, which the search did not have."""
    if decided.folds is None:
        raise ValueError(f"{constraints[-1]} needs the search's table, which one on Dask, or a copy, does not keep.")
    bounds = bind_constraints(constraints, decided.model.costs)
    _, context = row_context(decided.folds, decided.model.schema, bounds)
    sample = replace(decided.sample, context=context.rows(decided.folds.held))
    return replace(decided, sample=sample)


def _bounds_as_in_fitting(decided: DecidedRows, constraints: Sequence[Constraint]) -> list[Bound]:
    """The limits as `Bound`s, each tightened by an allowance for luck, as it is when a model is fitted.

    A limit that is solved on some rows is kept a little better there than it will be on new ones.
    """
    if not constraints:
        return []
    model = decided.model
    sample = decided.sample
    mode = ThresholdMode.checked("auto", model.rule_kind, constraints, model.costs, sample.costs, sample.weights)
    allowances = luck_of_choices([sample], model.unpriced_rule, mode.bounds)
    return [replace(bound, allowance=allowance) for bound, allowance in zip(mode.bounds, allowances, strict=True)]


def _bounds_to_price(
    decided: DecidedRows, model_bounds: list[Bound], constraints: Sequence[Constraint] | None, index: int
) -> list[Bound]:
    """All the limits to solve, with the one to vary at `index`. `model_bounds` are the model's own.

    If the one to vary is new, every allowance for luck is measured afresh. Otherwise all keep those of `model_bounds`.
    """
    if constraints is None or tuple(constraints) == decided.model.constraints:
        return model_bounds
    new_bounds = _bounds_as_in_fitting(decided, constraints)
    if index >= len(model_bounds):
        return new_bounds
    bounds = list(model_bounds)
    bounds[index] = replace(new_bounds[index], allowance=model_bounds[index].allowance)
    return bounds


def _usual_levels(bound: Bound, share_without_limits: float) -> list[float]:
    """The values to try by default: the stated one, and some from where the limit stops binding to well past it."""
    stated = bound.value
    start = stated if np.isnan(share_without_limits) else share_without_limits
    # The end is half way from the stricter of those two to the strictest, which is 0 or 1.
    if bound.sign > 0:  # It is an upper limit.
        end = min(stated, start) / 2
    else:
        end = (1 + max(stated, start)) / 2
    levels = np.linspace(start, end, _N_LEVELS).round(3)
    return np.unique([stated, *levels]).tolist()


def levels_in_words(table: pd.DataFrame) -> str:
    """Sentences on what the nearest and the furthest value would cost, on each side of the stated one."""
    below = table[table.value < table.attrs["stated"]]
    above = table[table.value > table.attrs["stated"]]
    sentences = []
    for side in (below, above):
        ends = side if len(side) <= 2 else side.iloc[[0, -1]]
        for level in ends.itertuples():
            sentences.append(f"At {percent(level.value)} {_price_in_words(level)}.")
    return " ".join(sentences)


def _price_in_words(level: Any) -> str:
    """What one line of the table says of the cost."""
    if not level.met:
        return "it could not be met"
    extra = Estimate(level.extra, level.extra_low, level.extra_high)
    if extra.low <= 0 <= extra.high:
        return "the cost would not be clearly different"
    direction = "more" if extra.value > 0 else "less"
    return f"it would cost {extra.shown(abs(extra.value))} {direction} per case"
