"""What a sensitivity table means: what matters most, where the model stops paying, and which value to decide by."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from costopt._base.wording import significant
from costopt.reporting.savings import mix_in_words
from costopt.reporting.sensitivity import WhatIf

_MOST_CELLS = 6  # Each takes several passes over the rows, and a matrix can have thousands.


def main_table(what_if: WhatIf, vary: Mapping[str, Sequence[float]] | None = None) -> pd.DataFrame:
    """By default for every stated range, or else for the few cells that the saving rests on most."""
    values = what_if.values_to_try(vary)
    if vary is None and len(values) > _MOST_CELLS and set(values) <= set(what_if.cells):
        stakes = _stakes(what_if)
        kept = sorted(values, key=lambda name: -stakes[what_if.cells[name]])[:_MOST_CELLS]
        values = {name: own for name, own in values.items() if name in kept}
    return what_if.table(values)


class Findings:
    """`sentences` says it in words."""

    def __init__(self, what_if: WhatIf, table: pd.DataFrame) -> None:
        self.what_if, self.table, self._ranked = what_if, table, by_swing(table)
        self.sentences = ["Every cost is zero, so there is nothing to vary."]
        if self._ranked:
            first, *others = self._ranked
            self.sentences = [self._what_matters(first), self._paying(first), self._deciding(first)]
            self.sentences += filter(None, map(self._where_it_stops, others))

    def _lines(self, name: str) -> pd.DataFrame:
        return self.table[self.table.assumption == name].sort_values("value")

    def break_evens(self, name: str) -> list[tuple[float, bool]]:
        """Each value at which the saving passes zero, and whether the model pays above it."""
        what_if, lines = self.what_if, self._lines(name)
        values, nothing = lines.value.to_numpy(), self._nothing
        pays = lines.saving.to_numpy() > nothing

        def saving(value: float) -> float:
            return what_if.saving(what_if.costs_at(name, value)).per_row.value - nothing

        return [
            (brentq(saving, values[at], values[at + 1], xtol=1e-6 * np.ptp(values)), bool(pays[at + 1]))
            for at in np.flatnonzero(np.diff(pays))
        ]

    @property
    def _nothing(self) -> float:
        """A saving that is only rounding."""
        return 1e-12 * float(self.table[["cost", "saving"]].abs().max(axis=None))

    def worst_losses(self, name: str) -> pd.Series:
        """By the value that it decides by: the most that it loses, against knowing which of the values is true."""
        what_if, lines = self.what_if, self._lines(name).drop_duplicates("value")
        choices = list(dict.fromkeys([what_if.stated(name), *lines.value]))
        changes = [what_if.decisions_by(what_if.costs_at(name, value)) for value in choices]
        losses = []
        for line in lines.itertuples():
            truth = what_if.costs_at(name, line.value)
            losses.append([line.cost + what_if.extra_cost(truth, *one) - line.cost_if_known for one in changes])
        return pd.Series(np.max(losses, axis=0).clip(0), choices)

    def _subject(self, name: str) -> str:
        if name not in self.what_if.cells:
            return f"“{name}”"
        matrix, (true, taken) = self.what_if.rows.model.costs, self.what_if.cells[name]
        kind = "gain from" if self.what_if.rows.sample.costs[..., true, taken].mean() < 0 else "cost of"
        return f"the {kind} deciding “{matrix.actions[taken]}” for a “{matrix.classes[true]}” case"

    def _value(self, name: str, value: float, digits: int = 6) -> str:
        return significant(value, digits) + " times the stated one" * (name in self.what_if.cells)

    def _what_matters(self, name: str) -> str:
        lines, is_cell = self._lines(name), name in self.what_if.cells
        (low, high), costs, savings = (lines[column].iloc[[0, -1]] for column in ("value", "cost", "saving"))
        path = " to ".join(map(_money, savings))
        if (peak := lines.loc[lines.saving.idxmax()]).saving > savings.max() + self._nothing:
            first, last = map(_money, savings)
            path = f"{first} up to {_money(peak.saving)}, at {significant(peak.value, 6)}, and then down to {last}"
        kind, rank = "figure" if is_cell else "assumption", "matters most"
        if len(self._ranked) == 1 or np.ptp(lines.saving) <= self._nothing:
            rank = "was varied" if len(self._ranked) == 1 else "comes first, though none moves the saving,"
        return (
            f"The {kind} that {rank} is {self._subject(name)}. "
            f"As it goes from {significant(low, 6)} to {self._value(name, high)}, the cost per case "
            f"goes from {' to '.join(map(_money, costs))}, and the saving against {self._rival} from "
            f"{path}."
        )

    @property
    def _rival(self) -> str:
        if self.what_if.incumbent is not None:
            return "today's decisions"
        is_limited = self.what_if.rows.model.constraints
        return "the best that can be done without a model" if is_limited else "the cheapest fixed decision"

    def _paying(self, name: str) -> str:
        lines = self._lines(name)
        if words := self._where_it_stops(name):
            pays = self.what_if.saving(self.what_if.rows.sample.costs).per_row.value > self._nothing
            return words + " With the costs as stated, it does not pay." * (not pays)
        if not (lines.saving > self._nothing).any():
            return "The model pays nowhere in that range, so there is no break-even."
        doubt = ", though not surely: in part of it the likely range includes saving nothing"
        return f"The model does not stop paying anywhere in that range{doubt * bool((lines.saving_low <= 0).any())}."

    def _where_it_stops(self, name: str) -> str:
        parts = []
        for value, pays_above in self.break_evens(name):
            rival = self._rival
            if self.what_if.incumbent is None:
                rows = self.what_if.rows
                mix = self.what_if.alternative(self.what_if.costs_at(name, value), rows.sample)
                rival = mix_in_words(mix, rows.model.costs.actions, rows.sample.weights)
            side = "below" if pays_above else "above"
            parts.append(f"{side} {self._value(name, value, 3)}, where it breaks even with {rival}")
        return f"The model stops paying if {self._subject(name)} is {', or '.join(parts)}." if parts else ""

    def _deciding(self, name: str) -> str:
        if reason := self.what_if.why_rule_is_fixed:
            return (
                f"What it would cost if it decided by another value cannot be worked out for this model, since {reason}"
                ". So neither can the value to decide by: that needs a new study for each."
            )
        losses = self.worst_losses(name)
        best, most = losses.idxmin(), f"at most {_money(losses.min())} per case against knowing the truth"
        most = most if losses.min() > self._nothing else "nothing against knowing the truth"
        if losses.iloc[0] <= losses.min() + self._nothing:
            kept = "" if name in self.what_if.cells else f" of “{name}”, {self._value(name, losses.index[0])}"
            return f"To lose least over that range, keep deciding by the stated value{kept}. That loses {most}."
        return (
            f"To lose least over that range, decide as if {self._subject(name)} were {self._value(name, best)}. That "
            f"loses {most}, where the stated value can lose {_money(losses.iloc[0])}."
        )


def _money(value: float) -> str:
    return significant(value, 3)


def by_swing(table: pd.DataFrame) -> list[str]:
    """The assumptions, led by the one that moves the saving most."""
    swings = table.groupby("assumption", sort=False).saving.agg(lambda savings: savings.max() - savings.min())
    return swings.sort_values(ascending=False, kind="stable").index.tolist()


def _stakes(what_if: WhatIf) -> np.ndarray:
    """For each cell, how much the saving would change if the cell were doubled and the alternative stayed."""
    sample, n_actions = what_if.rows.sample, len(what_if.rows.model.costs.actions)
    theirs = (
        what_if.alternative(sample.costs, sample) if what_if.incumbent is None else np.eye(n_actions)[what_if.incumbent]
    )
    stakes = np.zeros(sample.costs.shape[-2:])
    np.add.at(stakes, sample.y, sample.per_row(sample.costs) * (theirs - np.eye(n_actions)[what_if.rows.decisions]))
    return np.abs(stakes)
