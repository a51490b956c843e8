"""What a model's decisions cost if the stated costs are wrong. Nothing is trained."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints, mean
from costopt._base.labels import did_you_mean, listed
from costopt.decisions.constraints.bounds import bind_constraints
from costopt.decisions.constraints.without_model import cheapest_mix
from costopt.decisions.costs.cells import finite
from costopt.decisions.costs.matrix import array_of, cells_in
from costopt.decisions.rule import class_scale, cost_rows, row_costs
from costopt.decisions.sample import Sample
from costopt.reporting.decided_rows import DecidedRows, scored
from costopt.reporting.evaluating.rivals import mean_action_costs
from costopt.reporting.savings import Saving

_STEPS_IN_A_RANGE = 10  # Tenths, so that a round range gives round values.
_MULTIPLES = (0.5, 0.75, 1.0, 1.5, 2.0)  # Where no range is stated, a cell is tried from half to twice its value.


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


class _Line(NamedTuple):
    """One line of the table that `sensitivity` gives and describes."""

    assumption: str
    value: float
    cost: float
    cost_if_known: float
    changed: float
    saving: float
    saving_low: float
    saving_high: float


class Changes(NamedTuple):
    """The positions of some rows, and a new decision for each of them."""

    rows: Ints
    decisions: Ints


@dataclass(frozen=True, eq=False)
class WhatIf:
    """Works out what some decisions cost and save if one figure in the costs has another value.

    A figure is known by its name. It is an assumption, or a cell such as "bad as good", whose values are multiples of
    the stated cell. The saving is against the `incumbent`'s decisions, or else against the cheapest way without a model
    that keeps the limits.
    """

    decided: DecidedRows
    incumbent: Ints | None = None

    @classmethod
    def of(cls, source: Any, X: Any, y: Any, sample_weight: Any, groups: Any, incumbent: Any) -> "WhatIf":
        """Make one from the arguments of `sensitivity`."""
        decided = scored(source, X, y, sample_weight, groups, incumbent=incumbent)
        return cls(decided, decided.decisions_of(X, incumbent))

    @cached_property
    def cells(self) -> dict[str, tuple[int, int]]:
        """The positions of each cell's class and action, by its name. An assumption of the same name hides a cell."""
        matrix = self.decided.model.costs
        cells = {}
        for row, label in enumerate(matrix.classes):
            for column, action in enumerate(matrix.actions):
                name = f"{label} as {action}"
                if name not in matrix.assumptions:
                    cells[name] = (row, column)
        return cells

    def stated(self, name: str) -> float:
        """The value that the figure has in the model's costs."""
        if name in self.cells:
            return 1.0
        return self.decided.model.costs.assumptions[name].likely

    def values_to_try(self, vary: Any = None) -> dict[str, Sequence[float]]:
        """The values for each figure: the user's `vary`, or else the stated ranges, or else multiples of the cells."""
        if vary is not None:
            if not isinstance(vary, Mapping) or not vary:
                raise ValueError(f"vary must be a dict by name, such as {{'lgd': [0.4, 0.6]}}, not {vary!r:.80}.")
            return {name: self._checked_values(name, values) for name, values in vary.items()}
        ranges = self._values_in_stated_ranges()
        if ranges:
            return ranges
        costs = self.decided.sample.costs
        return {name: _MULTIPLES for name, (row, column) in self.cells.items() if costs[..., row, column].any()}

    def _values_in_stated_ranges(self) -> dict[str, Sequence[float]]:
        """Values for each assumption that has a range, and that some cell uses."""
        matrix = self.decided.model.costs
        names_in_use = {name for cell in cells_in(matrix) for name in cell._names}
        return {
            name: _spanning(assumption.low, assumption.likely, assumption.high)
            for name, assumption in matrix.assumptions.items()
            if assumption.low < assumption.high and name in names_in_use
        }

    def _checked_values(self, name: Any, values: Any) -> list[float]:
        """A user's value or values for one figure, as a list of finite numbers."""
        names = [*self.decided.model.costs.assumptions, *self.cells]
        if name not in names:
            raise ValueError(
                f"{name!r} cannot be varied. The assumptions and cells are {listed(names)}.{did_you_mean(name, names)}"
            )
        if isinstance(values, str) or not np.iterable(values):
            values = [values]
        numbers = [finite(value, f"Each value of {name!r}") for value in values]
        if not numbers:
            raise ValueError(f"There are no values to try for {name!r}.")
        return numbers

    @property
    def why_rule_is_fixed(self) -> str | None:
        """Why the model cannot decide by other costs, or None if it can."""
        model = self.decided.model
        if model.constraints:
            return "its limits would have to be met afresh"
        if model.decider.learnt_costs:
            return "MetaCost learnt the stated costs through its labels"
        if model.rule is None:
            return "it takes the likeliest outcome, whatever the costs"
        return None

    def costs_at(self, name: str, value: float) -> Floats:
        """The rows' costs if this figure has this value, and the others are as stated.

        They are classes by actions, with rows as a first axis if costs differ by row.
        """
        if name not in self.cells:
            matrix = self.decided.model.costs.assuming(**{name: value})
            return array_of(matrix, self.decided.columns)
        row, column = self.cells[name]
        costs = self.decided.sample.costs.copy()
        costs[..., row, column] *= value
        return costs

    def changes_under(self, costs: Floats) -> Changes:
        """The decisions that would change if the model were given these costs, as by `with_costs`."""
        rule = self.decided.model.rule
        sample = self.decided.sample
        assert rule is not None
        # A "ratio" rule takes no notice of the costs that it decides under, so its thresholds are moved to suit them.
        # Only each class's scale counts, which is what its worst mistake costs. The other kind reads the costs itself.
        if rule.kind == "ratio":
            old_scale = class_scale(sample.costs, sample.weights)
            new_scale = class_scale(costs, sample.weights)
            rule = rule.rescaled(rule.scale * new_scale / old_scale)
        decisions = rule.decide(sample.proba, costs)
        # A row changes only if the new costs move the rule's decision, and to an action that the row does not have yet.
        moved_rows = np.flatnonzero(decisions != self._by_final_rule)
        changed_rows = moved_rows[decisions[moved_rows] != self.decided.decisions[moved_rows]]
        return Changes(changed_rows, decisions[changed_rows])

    @cached_property
    def _by_final_rule(self) -> Ints:
        """What the model's rule decides under the stated costs.

        A study's own rows may have been decided by other rules, such as one for each period. Where they differ from
        these decisions, that is not the doing of other costs.
        """
        assert self.decided.model.rule is not None
        return self.decided.sample.decide(self.decided.model.rule)

    def extra_cost(self, costs: Floats, changes: Changes) -> float:
        """What these changes to the present decisions add to the cost per row, under these costs."""
        sample = self.decided.sample
        changed_costs = cost_rows(costs, changes.rows)
        y = sample.y[changes.rows]
        after = row_costs(changed_costs, y, changes.decisions)
        before = row_costs(changed_costs, y, self.decided.decisions[changes.rows])
        extras = after - before
        total = extras.sum() if sample.weights is None else extras @ sample.weights[changes.rows]
        return float(total) / self._total_weight

    @property
    def _total_weight(self) -> float:
        return self._weight_of(slice(None))

    def _weight_of(self, rows: Ints | slice) -> float:
        sample = self.decided.sample
        if sample.weights is None:
            return float(len(sample.y[rows]))
        return float(sample.weights[rows].sum())

    @cached_property
    def _summed(self) -> tuple[Sample, Ints]:
        """A smaller sample that gives the same means sooner, and for each of its rows the position of one original.

        Rows that are alike, and were decided alike, become one row with their total weight. If costs differ by row,
        none are merged, so the costs of `costs_at` always fit it.
        """
        if self.incumbent is None:
            return self.decided.sample.summed(self.decided.decisions)
        return self.decided.sample.summed(self.decided.decisions, self.incumbent)

    def alternative(self, costs: Floats, sample: Sample) -> Floats:
        """Each action's share in the cheapest way to decide the sample's rows, under these costs, without a model."""
        model = self.decided.model
        bounds = bind_constraints(model.constraints, model.costs)
        if bounds:
            mix = cheapest_mix(bounds, replace(sample, costs=costs))
            if mix is not None:
                return mix
        action_costs = mean_action_costs(sample, costs)
        return np.eye(len(action_costs))[action_costs.argmin()]

    def saving(self, costs: Floats) -> Saving:
        """What the present decisions save if these costs are the true ones."""
        summed_sample, examples = self._summed
        sample = replace(summed_sample, costs=costs)
        decisions = self.decided.decisions[examples]
        if self.incumbent is None:
            return Saving.over_mix(sample, decisions, self.alternative(costs, summed_sample))
        return Saving.of(sample, decisions, self.incumbent[examples])

    def table(self, values: Mapping[str, Sequence[float]]) -> pd.DataFrame:
        """The table of `sensitivity` for these values of each figure. Its `attrs` hold what a plot of it needs."""
        lines = [self._line(name, value) for name in values for value in values[name]]
        table = pd.DataFrame(lines, columns=list(_Line._fields))
        table.attrs["stated"] = {name: self.stated(name) for name in values}
        table.attrs["cells"] = {name: self._labels_of(name) for name in values if name in self.cells}
        table.attrs["against"] = "no model" if self.incumbent is None else "today's decisions"
        return table

    def _labels_of(self, cell_name: str) -> tuple[Any, Any]:
        """A cell's class and action."""
        row, column = self.cells[cell_name]
        return self.decided.matrix.classes[row], self.decided.matrix.actions[column]

    def _line(self, name: str, value: float) -> _Line:
        costs = self.costs_at(name, value)
        sample, examples = self._summed
        cost = mean(row_costs(costs, sample.y, self.decided.decisions[examples]), sample.weights)
        if self.why_rule_is_fixed:
            cost_if_known = np.nan
            share_changed = np.nan
        else:
            changes = self.changes_under(costs)
            cost_if_known = cost + self.extra_cost(costs, changes)
            share_changed = self._weight_of(changes.rows) / self._total_weight
        saving = self.saving(costs).per_row
        return _Line(name, value, cost, cost_if_known, share_changed, saving.value, saving.low, saving.high)


def _spanning(low: float, likely: float, high: float) -> list[float]:
    """Evenly spaced values from `low` to `high`, and the `likely` one in its place among them."""
    values = {low, likely, high}
    for step in np.linspace(low, high, _STEPS_IN_A_RANGE + 1)[1:-1]:
        value = float(f"{step:.12g}")  # This turns 0.30000000000000004 into 0.3.
        if abs(value - likely) > 1e-9 * (high - low):  # Otherwise it is the likely value, but for rounding.
            values.add(value)
    return sorted(values)
