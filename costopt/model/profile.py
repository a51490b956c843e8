"""A model's record of its training, by which new rows are judged. It holds shares of bins, and no rows."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from scipy.special import chdtri

from costopt._base.arrays import Floats, Ints, mean, normalised, row_sums, take
from costopt._base.tables import Table, column_of
from costopt.data.dataset import Dataset
from costopt.data.schema.column_types import CategoryColumn, EmptyColumn
from costopt.data.schema.schema import Schema
from costopt.decisions.intervals import Estimate, effective_groups
from costopt.decisions.rule import decision_costs, regret
from costopt.decisions.sample import Sample
from costopt.model.spreads import (
    MISSING,
    NEW,
    LevelSpread,
    SegmentSpread,
    Spread,
    is_blank,
    spread_from_json,
    unfilled_spreads,
)

STRETCHES = (32, 256, 2048)  # The numbers of neighbouring rows whose likeness is measured.
# They bound a profile's time and its size.
_MOST_STRETCHES = 10
_MOST_COLUMNS = 200
_FEWEST_STRETCHES = 4  # Fewer say nothing of how stretches differ.
_WEIGHTS_MATTER = 0.03  # If they move a class's share or its mean probability by so much of itself.


def distance(shares: Floats, others: Any) -> float:
    """Total variation: the share of the rows that would have to change bins."""
    return float(np.abs(shares - others).sum() / 2)


def shares_of(bins: Ints, n_bins: int, weights: Floats | None = None) -> Floats:
    """The share of the rows' weight in each bin."""
    return normalised(np.bincount(bins, weights, n_bins).astype(float))


def likeness_of(bins: Ints, n_bins: int, y: Ints, is_ordered: bool = False) -> list[list[float]]:
    """How alike neighbouring rows are, for each size of `STRETCHES`: in their other bins, and in the last one.

    It is the intraclass correlation. At 0 a stretch of rows is a random sample, and at 1 it says no more than one row.
    Each class's mean is taken off first, since a file may be sorted by its label.
    """
    others = np.arange(n_bins - 1)
    class_shares = _counts(y, bins, n_bins) / np.bincount(y).clip(1)[:, None]
    # A column of `sides` adds up some bins. Ordered bins drift together, so there it takes all up to each one.
    sides = np.eye(n_bins)
    if is_ordered:
        sides[:MISSING, :MISSING] = others[:, None] <= others
    expected = class_shares @ sides
    variances = shares_of(y, len(expected)) @ (expected * (1 - expected))

    likeness = []
    for size in STRETCHES:
        n_stretches = len(bins) // size
        if n_stretches < _FEWEST_STRETCHES:
            break
        stretches = np.repeat(np.arange(n_stretches), size)
        counts = _counts(stretches, bins[: len(stretches)], n_bins) @ sides
        errors = counts - _counts(stretches, y[: len(stretches)], len(expected)) @ expected
        spreads = (errors**2).sum(axis=0) / (n_stretches - 1) / size
        by_chance = 1 + np.sqrt(2 / (n_stretches - 1))  # One standard error above what a random order gives.
        pair = []
        for part in (slice(MISSING), slice(MISSING, None)):
            inflation = spreads[part].sum() / max(variances[part].sum(), 1e-9)
            pair.append(round(float(np.clip((inflation - by_chance) / (size - 1), 0, 1)), 5))
        likeness.append(pair)
    return likeness


def _counts(rows: Ints, columns: Ints, n_columns: int) -> Ints:
    """A table of how often each pair of a row and a column occurs."""
    n_rows = int(rows.max()) + 1
    return np.bincount(rows * n_columns + columns, minlength=n_rows * n_columns).reshape(n_rows, n_columns)


def blank_columns(schema: Schema, table: Table) -> Iterator[str]:
    """The features that are blank in every row. The first row nearly always shows that one is not."""
    if schema.is_sparse or not isinstance(table, pd.DataFrame):
        return
    features = schema.select(table)
    first_row = features.iloc[:1].to_numpy(object)[0]
    for position, (column, cell) in enumerate(zip(schema.columns, first_row, strict=True)):
        is_number = isinstance(cell, float | int) and not np.isnan(float(cell))
        if isinstance(column, EmptyColumn) or (is_number and not isinstance(column, CategoryColumn)):
            continue
        cells = features.iloc[:, position]
        if is_blank(schema, column.name, cells[:5]).all() and is_blank(schema, column.name, cells).all():
            yield column.name


@dataclass(frozen=True)
class Scores:
    """How the held-out rows' scores were spread: each class's shares of some bins, and their AUC.

    The final model spreads its scores otherwise than the folds' models, so `by_class` goes on with its own shares.
    """

    n_rows: int
    edges: list[float]
    by_class: list[list[float]]
    auc: float | None

    @classmethod
    def of(cls, held_out: Sample, final: Sample, mix: Floats, risky: int) -> "Scores":
        scores = _without_mix(held_out.proba, mix, risky)
        edges = np.unique(np.quantile(scores, [*np.arange(1, 10) / 10, 0.95, 0.98]))
        by_class = []
        for sample in (held_out, final):
            counts = np.zeros((len(mix), len(edges) + 1))
            bins = np.searchsorted(edges, _without_mix(sample.proba, mix, risky))
            weights = 1 if sample.weights is None else sample.weights
            np.add.at(counts, (sample.y, bins), weights)
            by_class += (counts / counts.sum(axis=1, keepdims=True).clip(1e-300)).tolist()
        auc = held_out.auc(risky)
        known_auc = None if np.isnan(auc) else auc
        return cls(held_out.n_rows, edges.tolist(), by_class, known_auc)

    def misfit(self, proba: Floats, mix: Floats, risky: int, weights: Floats | None) -> float:
        """The share of these rows' scores that no mix of the classes accounts for, or 0 if that may be chance."""
        bins = np.searchsorted(self.edges, _without_mix(proba, mix, risky))
        shares = shares_of(bins, len(self.edges) + 1, weights)
        by_class = np.array(self.by_class).T
        fitted = normalised(by_class @ nnls(by_class, shares)[0] + 1e-12)
        if not differ(shares, fitted, len(proba), self.n_rows, 1e-4):
            return 0.0
        return distance(shares, fitted)


def differ(shares: Floats, others: Any, n_rows: float, n_others: float, chance: float) -> bool:
    """Whether two sets of shares differ by more than chance. Hellinger's test is not upset by a bin with few rows."""
    statistic = 4 * ((np.sqrt(shares) - np.sqrt(others)) ** 2).sum() / (1 / n_rows + 1 / n_others)
    return bool(statistic > chdtri(max(np.count_nonzero(shares + others) - 1, 1), chance))


def _without_mix(proba: Floats, mix: Floats, risky: int) -> Floats:
    """The risk as if the classes were equally common, which `with_base_rates` leaves as it is."""
    ratios = proba / np.maximum(mix, 1e-12)
    return ratios[:, risky] / row_sums(ratios)


@dataclass(frozen=True)
class HeldOut:
    """What the model's decisions were on its held-out rows, which are worth `n_rows` of equal weight.

    `rates` are the actions' shares, and `likeness` is that of neighbouring rows' actions. `regret` is what mistakes
    cost on a row, which was at least `oversure` times what the probabilities foretold. If weights changed the
    picture, `unweighted` has the mean probabilities without them.
    """

    n_rows: float
    rates: list[float] | None = None
    regret: float | None = None
    oversure: float = 1.0
    likeness: list[list[float]] = field(default_factory=list)
    unweighted: list[float] | None = None

    @classmethod
    def of(cls, sample: Sample, decisions: Ints, places: Any = None) -> "HeldOut":
        """`places` are the rows' positions in the study's table, if they are not in that order."""
        n_actions = sample.costs.shape[-1]
        by_class = decision_costs(regret(sample.costs), decisions)
        true_regrets = by_class[np.arange(len(decisions)), sample.y]
        foretold_regrets = row_sums(sample.proba * by_class)
        n_rows = effective_groups(sample.weights, None, len(decisions))
        order: Any = slice(None)
        if places is not None:
            order = np.argsort(places, kind="stable")
        return cls(
            n_rows=n_rows,
            rates=sample.rates(decisions).tolist(),
            regret=mean(true_regrets, sample.weights),
            oversure=oversureness(true_regrets, foretold_regrets, sample.weights, n_rows),
            likeness=likeness_of(decisions[order], n_actions + 1, sample.y[order]),
            unweighted=_unweighted(sample),
        )


def oversureness(true: Floats, foretold: Floats, weights: Floats | None, n_rows: float) -> float:
    """How many times the foretold regret the true one was, as far as chance does not explain it. It is at least 1."""
    excess = true - foretold
    standard_error = np.sqrt(mean(excess**2, weights) / n_rows)
    sure_excess = max(mean(excess, weights) - 2 * standard_error, 0.0)
    return float(1 + sure_excess / max(mean(foretold, weights), 1e-300))


def _unweighted(sample: Sample) -> list[float] | None:
    """The mean probabilities without the weights, or None if the weights make little difference."""
    plain = np.concatenate([sample.proba.mean(axis=0), shares_of(sample.y, sample.proba.shape[1])])
    weighted = np.concatenate([np.average(sample.proba, axis=0, weights=sample.weights), sample.class_shares])
    if np.allclose(plain, weighted, rtol=_WEIGHTS_MATTER):
        return None
    return sample.proba.mean(axis=0).tolist()


@dataclass(frozen=True)
class Profile:
    """What a model records of its training, for the monitor.

    The `spreads` are of rows that are worth `n_rows` of equal weight. A row's unit has `unit_size` rows on average.

    `risky` is the class that `scores` go by. `origin` has the search's versions and data.
    """

    n_rows: float
    spreads: list[Spread]
    risky: int
    scores: Scores
    held_out: HeldOut
    unit_size: float = 1.0
    estimate: Estimate | None = None
    origin: dict[str, Any] | None = None

    @classmethod
    def of(
        cls,
        data: Dataset,
        schema: Schema,
        importances: Mapping[str, float],
        limit_columns: Collection[str],
        scores: Scores,
        held_out: HeldOut,
    ) -> "Profile":
        rows = _some_stretches(len(data.y))
        most_used = sorted(schema.required, key=lambda name: -importances.get(name, 0))[:_MOST_COLUMNS]
        spreads = []
        if isinstance(data.table, pd.DataFrame):
            for name in dict.fromkeys([*most_used, *map(str, data.matrix.columns), *limit_columns]):
                with suppress(TypeError):  # A wrapper's classifier may take cells such as lists.
                    spreads += _spreads_of(data, schema, name, rows, name in limit_columns)
        n_rows = effective_groups(take(data.weights, rows), None, len(rows))
        unit_size = len(data.y) / effective_groups(None, data.groups, len(data.y))
        return cls(n_rows, spreads, int(data.by_mistake_cost[0]), scores, held_out, unit_size)

    def for_other_decisions(self) -> "Profile":
        """Under other thresholds, costs or base rates, the recorded decisions and estimate no longer hold."""
        return replace(self, held_out=replace(self.held_out, rates=None, regret=None), estimate=None)

    def to_json(self) -> dict[str, Any]:
        stored = asdict(replace(self, spreads=[]))
        stored["spreads"] = [spread.to_json() for spread in self.spreads]
        if self.estimate is not None and not np.isfinite(self.estimate.high - self.estimate.low):
            stored["estimate"] = None
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Profile":
        parts = dict(stored)
        parts["spreads"] = [spread_from_json(spread) for spread in stored["spreads"]]
        parts["scores"] = Scores(**stored["scores"])
        parts["held_out"] = HeldOut(**stored["held_out"])
        if stored["estimate"] is not None:
            parts["estimate"] = Estimate(**stored["estimate"])
        return cls(**parts)


def _some_stretches(n_rows: int) -> Ints:
    """All the rows, or of a long table a few stretches that are evenly spaced."""
    size = STRETCHES[-1]
    if n_rows <= _MOST_STRETCHES * size:
        return np.arange(n_rows)
    starts = np.linspace(0, n_rows - size, _MOST_STRETCHES).astype(int)
    return (starts[:, None] + np.arange(size)).ravel()


def _spreads_of(data: Dataset, schema: Schema, name: str, rows: Ints, is_limit_column: bool) -> list[Spread]:
    """The ways in which one column is watched, with the shares that these training rows have."""
    all_cells = column_of(data.table, name)
    assert all_cells is not None
    cells = all_cells.iloc[rows]
    units = data.units.rows(rows)
    is_time = data.timeline is not None and data.timeline.column.name == name
    if is_limit_column and name not in schema.required:
        spreads = [SegmentSpread(name).fitted(schema, cells, units)]
    else:
        spreads = unfilled_spreads(schema, name, cells, units, is_time)

    filled = []
    for spread in spreads:
        bins = spread.bins(schema, cells)
        as_held_out = bins
        if isinstance(spread, LevelSpread):
            as_held_out = np.where(spread.unfamiliar(schema, all_cells, data.units)[rows], spread.n_bins + NEW, bins)
        shares = shares_of(as_held_out, spread.n_bins, take(data.weights, rows)).round(6).tolist()
        plain_shares = shares_of(bins, spread.n_bins).round(6).tolist()
        other_shares = None if plain_shares == shares else plain_shares
        spread = replace(spread, shares=shares, other_shares=other_shares)
        likeness = likeness_of(bins, spread.n_bins, data.y[rows], spread.is_ordered)
        if spread.is_calendar:  # A whole batch may have one month, so it says no more than one row does.
            if not likeness:
                likeness = [[0.0, 0.0]]
            likeness = [[1.0, in_gaps] for _, in_gaps in likeness]
        filled.append(replace(spread, likeness=likeness))
    return filled
