"""What a sensitivity table means: what matters most, where the model stops paying, and which value to decide by.

A *figure* is one number in the costs. It is a named assumption, or a cell of the matrix such as "bad as good", whose
values are multiples of the stated cell. A `WhatIf` works out what the decisions cost if a figure has another value.

The table has a line for each figure, in the column `assumption`, and each `value`. If that value is the truth, `cost`
is what the present decisions cost, `cost_if_known` is what decisions made by it would, and `saving` is what the present
ones save against their rival: today's decisions, or else the cheapest way to decide without a model.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from costopt._base.arrays import Floats
from costopt._base.wording import significant
from costopt.reporting.savings import mix_in_words
from costopt.reporting.sensitivity import WhatIf

_MOST_CELLS = 6  # Each takes several passes over the rows, and a matrix can have thousands.
_ROUNDING = 1e-12  # A saving below this share of the table's largest figure is only rounding.
_PRECISION = 1e-6  # A break-even is found to this share of the range, which is finer than it is printed.
_STATED_DIGITS = 6  # A value that the user chose is printed in full.
_MEASURED_DIGITS = 3  # A figure that was measured on the rows is good for no more.


def main_table(what_if: WhatIf, vary: Mapping[str, Sequence[float]] | None = None) -> pd.DataFrame:
    """The sensitivity table for a report or a plot. Of many cells, it varies those that the saving rests on most."""
    values = what_if.values_to_try(vary)
    are_all_cells = set(values) <= set(what_if.cells)
    if vary is not None or len(values) <= _MOST_CELLS or not are_all_cells:
        return what_if.table(values)
    stakes = _stakes(what_if)
    main_cells = sorted(values, key=lambda name: -stakes[what_if.cells[name]])[:_MOST_CELLS]
    return what_if.table({name: values[name] for name in values if name in main_cells})


def _stakes(what_if: WhatIf) -> Floats:
    """How far doubling each cell would move the total saving, if the rival decided as before. By class and action."""
    sample = what_if.decided.sample
    one_hot = np.eye(len(what_if.decided.model.costs.actions))
    if what_if.incumbent is None:
        rival_shares = what_if.alternative(sample.costs, sample)
    else:
        rival_shares = one_hot[what_if.incumbent]
    row_stakes = sample.per_row(sample.costs) * (rival_shares - one_hot[what_if.decided.decisions])
    stakes = np.zeros(sample.costs.shape[-2:])
    np.add.at(stakes, sample.y, row_stakes)
    return np.abs(stakes)


def by_swing(table: pd.DataFrame) -> list[str]:
    """The names of the figures in a sensitivity table, led by the one that moves the saving most."""
    swings = table.groupby("assumption", sort=False).saving.agg(lambda savings: savings.max() - savings.min())
    return swings.sort_values(ascending=False, kind="stable").index.tolist()


class BreakEven(NamedTuple):
    """A value at which the saving passes zero, and whether the model pays above it or below."""

    value: float
    pays_above: bool


class Findings:
    """What a sensitivity `table` shows, as a list of `sentences`.

    They tell of the figure that matters most: how it moves the saving, where the model stops paying, and which value
    to decide by. Any other figure is mentioned only if it has a break-even.
    """

    def __init__(self, what_if: WhatIf, table: pd.DataFrame) -> None:
        self.what_if = what_if
        self.table = table
        self._ranked_names = by_swing(table)
        self.sentences = self._write_sentences()

    def break_evens(self, name: str) -> list[BreakEven]:
        """Each value of a figure at which the saving passes zero, between two of the values that were tried."""
        lines = self._lines(name)
        values = lines.value.to_numpy()
        pays = lines.saving.to_numpy() > self._no_saving

        def saving_at(value: float) -> float:
            costs = self.what_if.costs_at(name, value)
            return self.what_if.saving(costs).per_row.value - self._no_saving

        break_evens = []
        for step in np.flatnonzero(pays[:-1] != pays[1:]):
            value = brentq(saving_at, values[step], values[step + 1], xtol=_PRECISION * np.ptp(values))
            break_evens.append(BreakEven(value, pays_above=bool(pays[step + 1])))
        return break_evens

    def worst_losses(self, name: str) -> pd.Series:
        """For each value that the model could decide by, the most that it loses against knowing the true value.

        The series is indexed by the value, and the stated one comes first. Any value in the table may be the true one.
        """
        what_if = self.what_if
        lines = self._lines(name).drop_duplicates("value")
        choices = list(dict.fromkeys([what_if.stated(name), *lines.value]))
        changes_by_choice = [what_if.changes_under(what_if.costs_at(name, value)) for value in choices]
        losses_by_truth = []
        for truth in lines.itertuples():
            true_costs = what_if.costs_at(name, truth.value)
            extras = [what_if.extra_cost(true_costs, changes) for changes in changes_by_choice]
            losses_by_truth.append([truth.cost + extra - truth.cost_if_known for extra in extras])
        return pd.Series(np.max(losses_by_truth, axis=0).clip(0), index=choices)

    def _lines(self, name: str) -> pd.DataFrame:
        """One figure's lines of the table, from its lowest value up."""
        return self.table[self.table.assumption == name].sort_values("value")

    @cached_property
    def _no_saving(self) -> float:
        """The largest saving that is only rounding."""
        return _ROUNDING * float(self.table[["cost", "saving"]].abs().max(axis=None))

    def _write_sentences(self) -> list[str]:
        if not self._ranked_names:
            return ["Every cost is zero, so there is nothing to vary."]
        first, *others = self._ranked_names
        sentences = [self._what_matters(first), self._whether_it_pays(first), self._what_to_decide_by(first)]
        for name in others:
            sentence = self._where_it_stops_paying(name)
            if sentence is not None:
                sentences.append(sentence)
        return sentences

    def _what_matters(self, name: str) -> str:
        """Say that this figure matters most, and how the cost and the saving move with it."""
        lines = self._lines(name)
        kind = "figure" if name in self.what_if.cells else "assumption"
        if len(self._ranked_names) == 1:
            rank = "was varied"
        elif np.ptp(lines.saving) <= self._no_saving:
            rank = "comes first, though none moves the saving,"
        else:
            rank = "matters most"
        lowest = lines.iloc[0]
        highest = lines.iloc[-1]
        return (
            f"The {kind} that {rank} is {self._subject(name)}. "
            f"As it goes from {significant(lowest.value, _STATED_DIGITS)} to {self._value(name, highest.value)}, "
            f"the cost per case goes from {_money(lowest.cost)} to {_money(highest.cost)}, "
            f"and the saving against {self._rival} from {self._path_of_saving(lines)}."
        )

    def _path_of_saving(self, lines: pd.DataFrame) -> str:
        """The saving at each end of the range, and at its peak if that lies between them."""
        first = lines.saving.iloc[0]
        last = lines.saving.iloc[-1]
        peak = lines.loc[lines.saving.idxmax()]
        if peak.saving > max(first, last) + self._no_saving:
            peak_value = significant(peak.value, _STATED_DIGITS)
            return f"{_money(first)} up to {_money(peak.saving)}, at {peak_value}, and then down to {_money(last)}"
        return f"{_money(first)} to {_money(last)}"

    def _whether_it_pays(self, name: str) -> str:
        """Say where in this figure's range the model pays: in part of it, nowhere, or everywhere."""
        where_it_stops = self._where_it_stops_paying(name)
        if where_it_stops is not None:
            saving_as_stated = self.what_if.saving(self.what_if.decided.sample.costs)
            if saving_as_stated.per_row.value > self._no_saving:
                return where_it_stops
            return f"{where_it_stops} With the costs as stated, it does not pay."
        lines = self._lines(name)
        if not (lines.saving > self._no_saving).any():
            return "The model pays nowhere in that range, so there is no break-even."
        if (lines.saving_low <= 0).any():
            return (
                "The model does not stop paying anywhere in that range, though not surely: "
                "in part of it the likely range includes saving nothing."
            )
        return "The model does not stop paying anywhere in that range."

    def _where_it_stops_paying(self, name: str) -> str | None:
        """Name this figure's break-evens, if it has any."""
        clauses = []
        for value, pays_above in self.break_evens(name):
            side = "below" if pays_above else "above"
            value_in_words = self._value(name, value, _MEASURED_DIGITS)
            clauses.append(f"{side} {value_in_words}, where it breaks even with {self._rival_at(name, value)}")
        if not clauses:
            return None
        return f"The model stops paying if {self._subject(name)} is {', or '.join(clauses)}."

    def _what_to_decide_by(self, name: str) -> str:
        """Name the value of this figure whose worst loss is least."""
        reason = self.what_if.why_rule_is_fixed
        if reason is not None:
            return (
                f"What it would cost if it decided by another value cannot be worked out for this model, since {reason}"
                ". So neither can the value to decide by: that needs a new study for each."
            )
        losses = self.worst_losses(name)
        least_loss = losses.min()
        loss_as_stated = losses.iloc[0]
        if least_loss > self._no_saving:
            loss = f"at most {_money(least_loss)} per case against knowing the truth"
        else:
            loss = "nothing against knowing the truth"
        if loss_as_stated <= least_loss + self._no_saving:
            stated_value = "the stated value"
            if name not in self.what_if.cells:
                stated_value += f" of “{name}”, {self._value(name, losses.index[0])}"
            return f"To lose least over that range, keep deciding by {stated_value}. That loses {loss}."
        best_value = self._value(name, losses.idxmin())
        return (
            f"To lose least over that range, decide as if {self._subject(name)} were {best_value}. "
            f"That loses {loss}, where the stated value can lose {_money(loss_as_stated)}."
        )

    def _subject(self, name: str) -> str:
        """A figure in words: an assumption by its name, and a cell by what it is the cost of."""
        if name not in self.what_if.cells:
            return f"“{name}”"
        decided = self.what_if.decided
        matrix = decided.model.costs
        row, column = self.what_if.cells[name]
        is_gain = decided.sample.costs[..., row, column].mean() < 0
        kind = "gain from" if is_gain else "cost of"
        return f"the {kind} deciding “{matrix.actions[column]}” for a “{matrix.classes[row]}” case"

    def _value(self, name: str, value: float, digits: int = _STATED_DIGITS) -> str:
        """A figure's value in words. That of a cell is a multiple."""
        if name in self.what_if.cells:
            return f"{significant(value, digits)} times the stated one"
        return significant(value, digits)

    @property
    def _rival(self) -> str:
        """What the saving is measured against, in words that hold at any value."""
        if self.what_if.incumbent is not None:
            return "today's decisions"
        if self.what_if.decided.model.constraints:
            return "the best that can be done without a model"
        return "the cheapest fixed decision"

    def _rival_at(self, name: str, value: float) -> str:
        """What the saving is measured against if this figure has this value."""
        if self.what_if.incumbent is not None:
            return self._rival
        decided = self.what_if.decided
        mix = self.what_if.alternative(self.what_if.costs_at(name, value), decided.sample)
        return mix_in_words(mix, decided.model.costs.actions, decided.sample.weights)


def _money(value: float) -> str:
    return significant(value, _MEASURED_DIGITS)
