"""What a model's decisions cost if the stated costs are wrong. Nothing is trained."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints, mean, take
from costopt._base.labels import did_you_mean, listed
from costopt.decisions.constraints.bounds import bind_constraints
from costopt.decisions.constraints.without_model import cheapest_mix
from costopt.decisions.costs.cells import finite
from costopt.decisions.costs.matrix import array_of, cells_in
from costopt.decisions.rule import class_scale, cost_rows, row_costs, true_class_costs
from costopt.decisions.sample import Sample
from costopt.reporting.decided_rows import DecidedRows, scored
from costopt.reporting.savings import Saving

COLUMNS = ["assumption", "value", "cost", "cost_if_known", "changed", "saving", "saving_low", "saving_high"]
_STEPS_IN_A_RANGE = 10  # Tenths, so that a round range gives round values.
_MULTIPLES = (0.5, 0.75, 1.0, 1.5, 2.0)


def sensitivity(
    model: Any,
    X: Any,
    y: Any,
    *,
    vary: Mapping[str, Any] | None = None,
    incumbent: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
) -> pd.DataFrame:
    """What the model's decisions cost and save if one assumption is wrong, and the others are as stated.

    Parameters
    ----------
    model : CostModel or fitted costopt classifier
        The model to judge.
    X : DataFrame, array or sparse matrix
        Rows that it has not seen.
    y : array
        Their labels.
    vary : dict, optional
        The values to try, by the name of an assumption. A cell is named as "bad as good", true class first, and its
        values are multiples. By default the stated ranges, or without any half to twice each cell that is not zero.
    incumbent : model, array or column name, optional
        Today's decisions, to measure the saving against.
    sample_weight : array, optional
        How much each row counts.
    groups : array, optional
        Rows with the same value, such as one customer's, are not independent.

    Returns
    -------
    table : DataFrame
        One row for each `assumption` and `value`. If that value is the truth, `cost` is what the present decisions
        cost per row, and `cost_if_known` what they would cost if the model decided by it, which would alter the share
        `changed`. Those two are NaN where `with_costs` is refused, as under constraints and MetaCost. `saving`, with
        its 95% interval from `saving_low` to `saving_high`, is against the incumbent, or else against the cheapest
        way to decide these rows at that value without a model, within any limits.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(1, fn=costopt.Formula("loss"), fp=1, assume={"loss": (2, 5, 12)})
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0).fit(X[:200], y[:200])
    >>> costopt.sensitivity(search, X[200:], y[200:]).value.tolist()[:4]
    [2.0, 3.0, 4.0, 5.0]
    """
    if X is None or y is None:
        raise ValueError("sensitivity needs both X and y.")
    what_if = WhatIf.of(model, X, y, sample_weight, groups, incumbent)
    return what_if.table(what_if.values_to_try(vary))


@dataclass(frozen=True, eq=False)
class WhatIf:
    """With no `incumbent`, the saving is against the cheapest way without a model that keeps the limits."""

    rows: DecidedRows
    incumbent: Ints | None = None

    @classmethod
    def of(cls, source: Any, X: Any, y: Any, sample_weight: Any, groups: Any, incumbent: Any) -> "WhatIf":
        rows = scored(source, X, y, sample_weight, groups, incumbent=incumbent)
        return cls(rows, rows.decisions_of(X, incumbent))

    @cached_property
    def cells(self) -> dict[str, tuple[int, int]]:
        matrix = self.rows.model.costs
        return {
            f"{true} as {taken}": (down, across)
            for down, true in enumerate(matrix.classes)
            for across, taken in enumerate(matrix.actions)
            if f"{true} as {taken}" not in matrix.assumptions
        }

    def stated(self, name: str) -> float:
        return 1.0 if name in self.cells else self.rows.model.costs.assumptions[name].likely

    def values_to_try(self, vary: Any = None) -> dict[str, Sequence[float]]:
        matrix = self.rows.model.costs
        if vary is not None:
            if not isinstance(vary, Mapping) or not vary:
                raise ValueError(f"vary must be a dict by name, such as {{'lgd': [0.4, 0.6]}}, not {vary!r:.80}.")
            return {name: self._checked(name, values) for name, values in vary.items()}
        used = {name for cell in cells_in(matrix) for name in cell._names}
        ranges = {name: one for name, one in matrix.assumptions.items() if one.low < one.high and name in used}
        if ranges:
            return {name: _spanning(*one) for name, one in ranges.items()}
        return {name: _MULTIPLES for name, at in self.cells.items() if self.rows.sample.costs[(..., *at)].any()}

    def _checked(self, name: Any, values: Any) -> list[float]:
        if name not in (known := [*self.rows.model.costs.assumptions, *self.cells]):
            raise ValueError(
                f"{name!r} cannot be varied. The assumptions and cells are {listed(known)}.{did_you_mean(name, known)}"
            )
        if not (given := list(values) if np.iterable(values) and not isinstance(values, str) else [values]):
            raise ValueError(f"There are no values to try for {name!r}.")
        return [finite(value, f"Each value of {name!r}") for value in given]

    @property
    def why_rule_is_fixed(self) -> str | None:
        """Why the model cannot decide by other costs, if it cannot."""
        model = self.rows.model
        if model.constraints:
            return "its limits would have to be met afresh"
        if model.decider.learnt_costs:
            return "MetaCost learnt the stated costs through its labels"
        return "it takes the likeliest outcome, whatever the costs" if model.rule is None else None

    def costs_at(self, name: str, value: float) -> Floats:
        if name not in self.cells:
            return array_of(self.rows.model.costs.assuming(**{name: value}), self.rows.columns)
        costs = self.rows.sample.costs.copy()
        costs[(..., *self.cells[name])] *= value
        return costs

    def decisions_by(self, costs: Floats) -> tuple[Ints, Ints]:
        """The rows that `with_costs` would decide otherwise, and their new decisions."""
        rule, sample = self.rows.model.rule, self.rows.sample
        assert rule is not None
        if rule.kind == "ratio":  # It sees only the costs' scale. Under the other rule, the scale cancels.
            old, new = (class_scale(one, sample.weights) for one in (sample.costs, costs))
            rule = rule.rescaled(rule.scale * new / old)
        decisions = rule.decide(sample.proba, costs)
        moved = np.flatnonzero(decisions != self._by_final_rule)
        moved = moved[decisions[moved] != self.rows.decisions[moved]]
        return moved, decisions[moved]

    @cached_property
    def _by_final_rule(self) -> Ints:
        """A study's own rows may have been decided by other rules, such as one for each period."""
        assert self.rows.model.rule is not None
        return self.rows.sample.decide(self.rows.model.rule)

    def extra_cost(self, costs: Floats, moved: Ints, decisions: Ints) -> float:
        """Per row, of these changes to the present decisions."""
        own, y, weights = cost_rows(costs, moved), self.rows.sample.y[moved], take(self.rows.sample.weights, moved)
        extra = row_costs(own, y, decisions) - row_costs(own, y, self.rows.decisions[moved])
        return float(extra.sum() if weights is None else extra @ weights) / self._weight_of(slice(None))

    def _weight_of(self, rows: Any) -> float:
        sample = self.rows.sample
        return float(len(sample.y[rows]) if sample.weights is None else sample.weights[rows].sum())

    @cached_property
    def _alike(self) -> tuple[Sample, Ints]:
        """Fewer rows that give the same figures, and which of the rows each stands for."""
        by_row = [self.rows.decisions, *([] if self.incumbent is None else [self.incumbent])]
        return self.rows.sample.summed(*by_row)

    def alternative(self, costs: Floats, sample: Sample | None = None) -> Floats:
        """The share of each action, in the cheapest way of deciding that needs no model."""
        sample, matrix = sample or self._alike[0], self.rows.model.costs
        totals = np.average(true_class_costs(costs, sample.y), axis=0, weights=sample.weights)
        bounds = bind_constraints(self.rows.model.constraints, matrix)
        mix = cheapest_mix(bounds, replace(sample, costs=costs)) if bounds else None
        return np.eye(len(totals))[totals.argmin()] if mix is None else mix

    def saving(self, costs: Floats) -> Saving:
        sample, firsts = self._alike
        sample, decisions = replace(sample, costs=costs), self.rows.decisions[firsts]
        if self.incumbent is None:
            return Saving.over_mix(sample, decisions, self.alternative(costs))
        return Saving.of(sample, decisions, self.incumbent[firsts])

    def table(self, values: Mapping[str, Sequence[float]]) -> pd.DataFrame:
        table = pd.DataFrame([self._line(name, value) for name in values for value in values[name]], columns=COLUMNS)
        table.attrs["stated"] = {name: self.stated(name) for name in values}
        matrix, cells = self.rows.matrix, {name: self.cells[name] for name in values if name in self.cells}
        table.attrs["cells"] = {name: (matrix.classes[true], matrix.actions[at]) for name, (true, at) in cells.items()}
        table.attrs["against"] = "no model" if self.incumbent is None else "today's decisions"
        return table

    def _line(self, name: str, value: float) -> tuple[Any, ...]:
        costs, (sample, firsts) = self.costs_at(name, value), self._alike
        cost = mean(row_costs(costs, sample.y, self.rows.decisions[firsts]), sample.weights)
        if_known = changed = np.nan
        if not self.why_rule_is_fixed:
            moved, decisions = self.decisions_by(costs)
            if_known = cost + self.extra_cost(costs, moved, decisions)
            changed = self._weight_of(moved) / self._weight_of(slice(None))
        return name, value, cost, if_known, changed, *vars(self.saving(costs).per_row).values()


def _spanning(low: float, likely: float, high: float) -> list[float]:
    inner = (float(f"{value:.12g}") for value in np.linspace(low, high, _STEPS_IN_A_RANGE + 1)[1:-1])
    return sorted({low, likely, high, *(value for value in inner if abs(value - likely) > 1e-9 * (high - low))})
