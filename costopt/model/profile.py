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
from costopt.model.likeness import STRETCHES, likeness_of
from costopt.model.spreads import (
    NEW,
    LevelSpread,
    SegmentSpread,
    Spread,
    is_blank,
    spread_from_json,
    unfilled_spreads,
)

# These two bound a profile's time and its size.
_MOST_STRETCHES = 10
_MOST_COLUMNS = 200
# Weights matter if they move a class's share or its mean probability by so much of itself. The share is a judgement.
_WEIGHTS_MATTER = 0.03
_SCORE_QUANTILES = (*np.arange(1, 10) / 10, 0.95, 0.98)  # The deciles, and finer bins where the risky rows are.
_MISFIT_BY_CHANCE = 1e-4  # A misfit leads to a refusal, so chance may cause one only this rarely.
_ROWS_TRIED_FIRST = 5  # A column that is not blank nearly always shows that at once.
_DECIMALS = 6  # Of a stored share. They are finer than one of the 20,480 rows that are counted at most.
_TINY = 1e-300  # It stands for 0 in a divisor.


def distance(shares: Floats, others: Any) -> float:
    """The share of the rows that would have to change bins, to turn one set of shares into the other."""
    return float(np.abs(shares - others).sum() / 2)


def shares_of(bins: Ints, n_bins: int, weights: Floats | None = None) -> Floats:
    """The share of the rows' weight in each bin."""
    return normalised(np.bincount(bins, weights, n_bins).astype(float))


def blank_columns(schema: Schema, table: Table) -> Iterator[str]:
    """The names of the features that are blank in every row."""
    if schema.is_sparse or not isinstance(table, pd.DataFrame):
        return
    features = schema.select(table)
    first_row = features.iloc[:1].to_numpy(object)[0]
    for position, (column, cell) in enumerate(zip(schema.columns, first_row, strict=True)):
        if isinstance(column, EmptyColumn):
            continue
        starts_with_number = isinstance(cell, float | int) and not np.isnan(float(cell))
        if starts_with_number and not isinstance(column, CategoryColumn):  # A category's number may be a new level.
            continue
        cells = features.iloc[:, position]
        starts_blank = is_blank(schema, column.name, cells[:_ROWS_TRIED_FIRST]).all()
        if starts_blank and is_blank(schema, column.name, cells).all():
            yield column.name


@dataclass(frozen=True)
class Scores:
    """How each class's scores were spread over some bins, whose `edges` are quantiles of the held-out rows' scores.

    With k classes, `by_class` has 2k lists of shares of the bins. The first k are of each class's held-out rows. The
    next k are of training rows as the final model scores them, since it spreads its scores otherwise than the folds'
    models. `n_rows` and `auc` are those of the held-out rows.

    In the methods, `mix` is the classes' shares, and a row's score is its risk of the class at the position `risky`.
    """

    n_rows: int
    edges: list[float]
    by_class: list[list[float]]
    auc: float | None

    @classmethod
    def of(cls, held_out: Sample, final: Sample, mix: Floats, risky: int) -> "Scores":
        """Record the scores of the `held_out` rows, and of some training rows as the `final` model scores them."""
        scores = _without_mix(held_out.proba, mix, risky)
        edges = np.unique(np.quantile(scores, _SCORE_QUANTILES))
        by_class = []
        for sample in (held_out, final):
            counts = np.zeros((len(mix), len(edges) + 1))
            bins = np.searchsorted(edges, _without_mix(sample.proba, mix, risky))
            weights = 1 if sample.weights is None else sample.weights
            np.add.at(counts, (sample.y, bins), weights)
            class_totals = counts.sum(axis=1, keepdims=True)
            by_class += (counts / class_totals.clip(_TINY)).tolist()
        auc = held_out.auc(risky)
        known_auc = None if np.isnan(auc) else auc
        return cls(held_out.n_rows, edges.tolist(), by_class, known_auc)

    def misfit(self, proba: Floats, mix: Floats, risky: int, weights: Floats | None) -> float:
        """The share of these rows' scores that no mix of the classes accounts for, or 0 if that may be chance."""
        bins = np.searchsorted(self.edges, _without_mix(proba, mix, risky))
        shares = shares_of(bins, len(self.edges) + 1, weights)
        by_class = np.array(self.by_class).T
        best_mix, _ = nnls(by_class, shares)
        fitted = normalised(by_class @ best_mix + 1e-12)  # The small term keeps the total above 0.
        if not differ(shares, fitted, len(proba), self.n_rows, _MISFIT_BY_CHANCE):
            return 0.0
        return distance(shares, fitted)


def differ(shares: Floats, others: Any, n_rows: float, n_others: float, chance: float) -> bool:
    """Whether two samples' shares of some bins differ by more than luck would give with this `chance`.

    The root of a share of n rows has a variance of about 1 / 4n, whatever the share. So the squared differences of the
    roots, in that unit, add up to a chi-squared statistic that a bin with few rows does not upset (Hellinger's test).
    """
    statistic = 4 * ((np.sqrt(shares) - np.sqrt(others)) ** 2).sum() / (1 / n_rows + 1 / n_others)
    n_bins_used = np.count_nonzero(shares + others)
    degrees_of_freedom = max(n_bins_used - 1, 1)
    return bool(statistic > chdtri(degrees_of_freedom, chance))


def _without_mix(proba: Floats, mix: Floats, risky: int) -> Floats:
    """Each row's risk as if the classes were equally common. `with_base_rates` leaves this score as it is."""
    ratios = proba / np.maximum(mix, 1e-12)
    return ratios[:, risky] / row_sums(ratios)


@dataclass(frozen=True)
class HeldOut:
    """What the model's decisions were like on its held-out rows."""

    n_rows: float  # How many rows of equal weight they are worth.
    rates: list[float] | None = None  # Each action's share of the rows.
    regret: float | None = None  # What mistakes cost on a row, on average.
    oversure: float = 1.0  # The true regret over the foretold one, as `oversureness` gives it.
    # How alike the actions of neighbouring rows were. There is a pair for each size of stretch, whose first entry says
    # that. The second is for gaps, which actions never have.
    likeness: list[list[float]] = field(default_factory=list)
    unweighted: list[float] | None = None  # The mean probabilities without the weights, if those matter.

    @classmethod
    def of(cls, sample: Sample, decisions: Ints, places: Any = None) -> "HeldOut":
        """Record these decisions. `places` are the rows' positions in the study's table, if they are out of order."""
        n_bins = sample.costs.shape[-1] + 1  # `likeness_of` takes a last bin for gaps, which no decision is in.
        regrets_by_true_class = decision_costs(regret(sample.costs), decisions)
        true_regrets = regrets_by_true_class[np.arange(len(decisions)), sample.y]
        foretold_regrets = row_sums(sample.proba * regrets_by_true_class)
        n_rows = effective_groups(sample.weights, None, len(decisions))
        order: Any = slice(None)
        if places is not None:
            order = np.argsort(places, kind="stable")
        return cls(
            n_rows=n_rows,
            rates=sample.rates(decisions).tolist(),
            regret=mean(true_regrets, sample.weights),
            oversure=oversureness(true_regrets, foretold_regrets, sample.weights, n_rows),
            likeness=likeness_of(decisions[order], n_bins, sample.y[order]),
            unweighted=_unweighted(sample),
        )


def oversureness(true: Floats, foretold: Floats, weights: Floats | None, n_rows: float) -> float:
    """The mean of the rows' `true` regrets over that of their `foretold` ones, less what chance explains.

    It is at least 1. A value of 1.3 says that mistakes cost at least 30% more than the probabilities foretold.
    """
    excess = true - foretold
    standard_error = np.sqrt(mean(excess**2, weights) / n_rows)
    sure_excess = max(mean(excess, weights) - 2 * standard_error, 0.0)  # This is the low end of its 95% interval.
    return float(1 + sure_excess / max(mean(foretold, weights), _TINY))


def _unweighted(sample: Sample) -> list[float] | None:
    """The mean probabilities without the weights, or None if the weights make little difference."""
    plain = np.concatenate([sample.proba.mean(axis=0), shares_of(sample.y, sample.proba.shape[1])])
    weighted = np.concatenate([np.average(sample.proba, axis=0, weights=sample.weights), sample.class_shares])
    if np.allclose(plain, weighted, rtol=_WEIGHTS_MATTER):
        return None
    return sample.proba.mean(axis=0).tolist()


@dataclass(frozen=True)
class Profile:
    """What a model records of its training, so that the monitor can tell whether new rows are like those."""

    n_rows: float  # How many rows of equal weight the spreads are worth.
    spreads: list[Spread]
    risky: int  # The position of the class that `scores` go by.
    scores: Scores
    held_out: HeldOut
    unit_size: float = 1.0  # How many rows a row's unit has, on average.
    estimate: Estimate | None = None
    origin: dict[str, Any] | None = None  # The search's versions, and fingerprints of its data.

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
        """Record the spreads of the most important features, of the cost columns and of the `limit_columns`."""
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
        """A copy without its rates, regret and estimate, which other thresholds, costs or base rates would change."""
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

    return [_filled(spread, data, schema, all_cells, rows) for spread in spreads]


def _filled(spread: Spread, data: Dataset, schema: Schema, all_cells: pd.Series, rows: Ints) -> Spread:
    """The spread with the shares of its bins, and the likeness of neighbours, as they are in these `rows`.

    Its `shares` are weighted, and allow for levels that would be new. Its `other_shares` are the rows counted plainly,
    or None if that makes no difference.
    """
    bins = spread.bins(schema, all_cells.iloc[rows])
    bins_if_held_out = bins
    if isinstance(spread, LevelSpread):
        # New rows bring new levels at about the rate at which a training row's level would be new without its unit.
        would_be_new = spread.unfamiliar(schema, all_cells, data.units)[rows]
        bin_of_new_levels = spread.n_bins + NEW  # NEW is negative, since it counts from the end.
        bins_if_held_out = np.where(would_be_new, bin_of_new_levels, bins)
    shares = shares_of(bins_if_held_out, spread.n_bins, take(data.weights, rows)).round(_DECIMALS).tolist()
    plain_shares = shares_of(bins, spread.n_bins).round(_DECIMALS).tolist()
    other_shares = None if plain_shares == shares else plain_shares
    with_shares = replace(spread, shares=shares, other_shares=other_shares)

    likeness = likeness_of(bins, spread.n_bins, data.y[rows], spread.is_ordered)
    if with_shares.is_calendar:
        # Each pair is the likeness of the values and that of the gaps. A whole batch may be of one month, so the
        # values count as wholly alike.
        if not likeness:
            likeness = [[0.0, 0.0]]
        likeness = [[1.0, in_gaps] for _, in_gaps in likeness]
    return replace(with_shares, likeness=likeness)
