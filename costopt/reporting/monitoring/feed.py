"""What has changed in a period's columns, and how far each change moves the model's decisions."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints, mean, normalised
from costopt._base.labels import listed
from costopt._base.wording import significant
from costopt.data.schema.column_types import RawColumn
from costopt.decisions.intervals import effective_groups, percent
from costopt.model.parts import ModelParts, Prediction
from costopt.model.profile import FILLED, LEVELS, MISSING, NEW, NUMBERS, Profile, Spread, differ, distance

LOOK, ACT = "look", "act"
_CHANCE, _LEAST_CHANGE = 1e-4, 0.03  # For each column: of a false alarm, and the share of its rows that must move.
# By harm: what a change adds to the expected cost of mistakes, as a share. docs/benchmarks.md says how these were set.
_FAULT_TO_LOOK, _FAULT_TO_ACT, _SHIFT_TO_LOOK = 0.002, 0.03, 0.03
_LEAST_FACTOR = 1.5  # A smaller one is no other unit.


class Alert(NamedTuple):
    """`gravity` orders the alerts of one `level`."""

    column: str | None
    kind: str
    message: str
    level: str
    gravity: float = 0.0


@dataclass(frozen=True, eq=False)
class _Column:
    spread: Spread
    cells: pd.Series
    values: Floats
    bins: Ints
    shares: Floats

    @property
    def gains(self) -> Floats:
        return self.shares - self.spread.shares

    @property
    def change(self) -> float:
        return distance(self.shares, self.spread.shares)


@dataclass(frozen=True, eq=False)
class Feed:
    """Some rows of one period, beside the model's record of its training."""

    model: ModelParts
    profile: Profile
    table: pd.DataFrame
    weights: Floats

    def alerts(self) -> Iterator[Alert]:
        n_rows = effective_groups(self.weights, None, len(self.weights))
        changed = [
            one
            for one in map(self._read, self.profile.spreads)
            if one.change >= _LEAST_CHANGE
            and differ(one.shares, one.spread.shares, n_rows, self.profile.n_rows, _CHANCE)
        ]
        for one in changed:
            (kind, what), (moved, harm), name = self._what_changed(one, changed), self._effect(one), one.spread.name
            effect = "" if moved is None else f" That changes about {percent(moved)} of the decisions."
            if kind == "unlike":  # The trees are flat out there, so the harm that they show is too little.
                harm = max(harm, self._rough_harm(one) * (harm >= _FAULT_TO_LOOK))
            if harm >= (_SHIFT_TO_LOOK if kind == "shift" else _FAULT_TO_LOOK):
                level = ACT if harm >= _FAULT_TO_ACT and kind not in ("shift", "unlike") else LOOK
                yield Alert(name, kind, f"The column {name!r} {what}.{effect}", level, harm)

    def _read(self, spread: Spread) -> _Column:
        cells, schema = self.table[spread.name], self.model.schema
        values = spread.values(schema, cells) if spread.kind == NUMBERS else np.empty(0)
        bins = spread.bins_of(values) if spread.kind == NUMBERS else spread.bins(schema, cells)
        return _Column(spread, cells, values, bins, spread.shares_of(bins, self.weights))

    def _fits(self, one: _Column, spread: Spread, factor: float = 1.0) -> bool:
        """Whether the column is far more like this spread than like its own."""
        if not one.spread.kind == spread.kind != FILLED:
            return False
        bins = spread.bins_of(one.values / factor) if len(one.values) else spread.bins(self.model.schema, one.cells)
        return distance(spread.shares_of(bins, self.weights), spread.shares) < min(one.change / 2, 0.2)

    def _what_changed(self, one: _Column, changed: list[_Column]) -> tuple[str, str]:
        spread, half = one.spread, one.change / 2
        for other in changed:
            if other is not one and self._fits(one, other.spread) and self._fits(other, spread):
                return "swapped", f"seems to be swapped with {other.spread.name!r}"
        if one.gains[MISSING] > half:
            before = percent(spread.shares[MISSING])
            return "empty", f"is empty in {percent(one.shares[MISSING])} of the rows, against {before} in training"
        if spread.kind == LEVELS and one.gains[NEW] > half:
            examples = listed(one.cells[one.bins == spread.n_bins + NEW].value_counts().index[:3].tolist())
            return "new levels", f"has new levels in {percent(one.shares[NEW])} of the rows, such as {examples}"
        if spread.kind != FILLED and len(common := one.cells.value_counts(normalize=True)[:1]):
            at = one.bins[(one.cells == common.index[0]).to_numpy(bool, na_value=False).argmax()]
            if common.iloc[0] > 0.99 or (spread.kind == NUMBERS and common.iloc[0] - spread.shares[at] > 1.5 * half):
                return "constant", f"is {common.index.tolist()[0]!r:.80} in {percent(common.iloc[0])} of the rows"
        if spread.kind == NUMBERS:
            factor = _size(one.values, self.weights) / _size(np.array(spread.typical), np.array(spread.shares[:-1]))
            is_other = abs(np.log(factor)) > np.log(_LEAST_FACTOR)
            if is_other and any(self._fits(one, spread, own) for own in (factor, 10 ** np.log10(factor).round())):
                return (
                    "unit",
                    f"is about {significant(float(f'{factor:.2g}'), 2)} times what it was, as if in another unit",
                )
            if one.gains[[0, -2]].sum() > half:
                ends = " to ".join(significant(spread.cuts[end], 4) for end in (0, -1))
                return "unlike", (
                    f"lies outside training's range, {ends}, in {percent(one.shares[[0, -2]].sum())} of the rows. "
                    "The model has seen none like them, so their risk is a guess"
                )
        return "shift", f"is spread otherwise than in training, in {percent(one.change)} of the rows"

    @cached_property
    def _decisions(self) -> Ints:
        return self._decided(self.table).decisions

    def _decided(self, table: pd.DataFrame) -> Prediction:
        with warnings.catch_warnings(action="ignore"):  # Any were given when the rows were first read.
            return self.model.decide(table)

    def _rough_harm(self, one: _Column) -> float:
        return self.model.reliance.get(one.spread.name, 0.0) ** 2 * one.change

    def _effect(self, one: _Column) -> tuple[float | None, float]:
        """The share of decisions that would differ if the column were spread as in training, and the harm."""
        if one.spread.kind == FILLED:
            return None, self._rough_harm(one)
        found, rule = self._decided(self.table.assign(**{one.spread.name: self._restored(one)})), self.model.rule
        scores = 1 - found.proba if rule is None else rule.scores(found.proba, found.costs, found.context)
        taken, least = (
            mean(scores[np.arange(len(scores)), own], self.weights) for own in (self._decisions, found.decisions)
        )
        return mean(found.decisions != self._decisions, self.weights), abs(taken - least) / max(least, 1e-300)

    def _restored(self, one: _Column) -> Any:
        """Rows leave the bins that have too many for those that lack some. Numbers keep their order."""
        spread, random, bins = one.spread, np.random.default_rng(0), one.bins.copy()
        leaves = random.random(len(bins)) * one.shares[bins] < one.gains[bins]
        bins[leaves] = random.choice(spread.n_bins, leaves.sum(), p=normalised((-one.gains).clip(0)))
        typical = np.array([*spread.typical, *[np.nan] * (spread.n_bins - len(spread.typical))], object)
        if spread.kind == LEVELS:
            return np.where(leaves, typical[bins], one.cells.to_numpy(object))
        ranked = np.flatnonzero(np.maximum(bins, one.bins) < spread.n_bins + MISSING)
        bins[ranked[np.lexsort((random.random(len(ranked)), one.values[ranked]))]] = np.sort(bins[ranked])
        values = np.where(bins == one.bins, one.values, typical[bins].astype(float))
        is_raw = isinstance(self.model.schema.by_name.get(spread.name), RawColumn)
        return values.astype(one.cells.dtype) if is_raw and one.cells.dtype == bool else values


def _size(values: Floats, weights: Floats) -> float:
    """The geometric mean of the sizes that are not zero."""
    counts = np.isfinite(values) & (values != 0) & (weights > 0)
    return float(np.exp(mean(np.log(np.abs(values[counts])), weights[counts]))) if counts.any() else np.nan
