"""What each level of a limit costs, on rows that are scored already."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import pandas as pd

from costopt.decisions.constraints.bounds import Bound, bind_constraints
from costopt.decisions.constraints.kinds import Constraint, changed, constraint_in_words
from costopt.decisions.constraints.prices import priced_at, solve_prices
from costopt.decisions.intervals import cost_interval
from costopt.decisions.modes import ThresholdMode
from costopt.reporting.scored import Scored, result_in, scored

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
        The values to try.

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
    rows, _ = scored(result_in(search)), bind_constraints([constraint], result_in(search).model.costs)
    if not np.ndim(values) or not len(values):
        raise ValueError(f"values must be a list of shares to try, such as [0.8, 0.9], not {values!r}.")
    model, kinds = rows.model, [changed(one, value=0, confidence=None) for one in (*rows.model.constraints, constraint)]
    index, constraints = kinds.index(kinds[-1]), list(model.constraints)
    constraints[index : index + 1] = [constraint]
    rows = replace(priced_afresh(rows), model=replace(model, constraints=tuple(constraints)))
    if constraint._column is not None and str(index) not in rows.sample.context.names:
        from costopt.learners.stand_ins import row_context

        if rows.folds is None:
            raise ValueError(f"{constraint} needs the search's table, which one on Dask, or a copy, does not keep.")
        bounds = bind_constraints(constraints, model.costs)
        context = row_context(rows.folds.data, model.schema, bounds, rows.folds.splits)[1].rows(rows.folds.held)
        rows = replace(rows, sample=replace(rows.sample, context=context))
    return levels_of(rows, index, values)


def _bounds(rows: Scored) -> tuple[Bound, ...]:
    model, sample = rows.model, rows.sample
    return ThresholdMode.checked(
        "auto", model.rule_kind, model.constraints, model.costs, sample.costs, sample.weights
    ).bounds


def priced_afresh(rows: Scored) -> Scored:
    """Decided as each other value will be, so that a difference in cost is the limit's alone."""
    rule, bounds = rows.model.unpriced_rule, _bounds(rows)
    rule = solve_prices(rows.sample, rule, bounds, thorough=False).rule if bounds else rule
    return replace(rows, decisions=rows.sample.decide(rule))


def levels_of(rows: Scored, index: int, values: Sequence[float] | None = None) -> pd.DataFrame:
    """By default from where the limit stops binding to somewhat past its stated value."""
    model, sample, rule, bounds, lines = rows.model, rows.sample, rows.model.unpriced_rule, _bounds(rows), []
    if values is None:
        stated, sign = bounds[index].value, bounds[index].sign
        free = np.nan_to_num(bounds[index].found(sample, sample.decide(rule))[0], nan=stated)
        past = stated * 0.5 if sign > 0 else (1 + stated) / 2
        values = np.unique([stated, *np.linspace(free, past, _N_LEVELS).round(3)]).tolist()
    for value in values:
        decisions, reached, is_met = priced_at(sample, rule, bounds, index, value)
        extra = astuple(cost_interval(sample, decisions, rows.decisions))
        lines.append((float(value), cost_interval(sample, decisions).value, reached, is_met, *extra))
    table = pd.DataFrame(lines, columns=["value", "cost", "reached", "met", "extra", "extra_low", "extra_high"])
    table.attrs = {"limit": constraint_in_words(model.constraints[index]), "stated": bounds[index].value}
    return table
