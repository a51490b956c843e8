"""A model's record of its training, by which new rows are judged. It holds shares and quantiles, and no rows."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import nnls
from scipy.special import chdtri

from costopt._base.arrays import Floats, Ints, normalised, row_sums, take
from costopt._base.tables import Table, column_of, take_rows
from costopt.data.dataset import Dataset
from costopt.data.schema.column_types import CategoryColumn, DateColumn, EmptyColumn, Quantity, TextColumn
from costopt.data.schema.schema import Schema
from costopt.decisions.intervals import Estimate
from costopt.decisions.sample import Sample

NUMBERS, LEVELS, FILLED = "numbers", "levels", "filled"
RARE, NEW, MISSING = -3, -2, -1  # The last bins. Only levels can be rare or new.
_QUANTILES = (0.005, *np.arange(1, 10) / 10, 0.995)
_MOST_ROWS, _MOST_COLUMNS, _MOST_LEVELS = 20_000, 200, 20


def distance(shares: Floats, others: Any) -> float:
    """Total variation: the share of the rows that would have to change bins."""
    return float(np.abs(shares - others).sum() / 2)


def differ(shares: Floats, others: Any, n_rows: float, n_others: float, chance: float) -> bool:
    """By Hellinger's chi-squared test, which a bin with few rows does not upset."""
    statistic = 4 * ((np.sqrt(shares) - np.sqrt(others)) ** 2).sum() / (1 / n_rows + 1 / n_others)
    return bool(statistic > chdtri(max(np.count_nonzero(shares + others) - 1, 1), chance))


@dataclass(frozen=True)
class Spread:
    """A column's `shares` by bin. `cuts` are numbers' edges, or common levels' codes, and `typical` a value by bin.

    Of dates, which always move on, and of free text, it knows only how often they are filled.
    """

    name: str
    kind: str
    cuts: list[float]
    typical: list[Any]
    shares: list[float]

    @classmethod
    def of(cls, schema: Schema, name: str, cells: pd.Series, weights: Floats | None, is_time: bool) -> "Spread":
        own, found = schema.by_name.get(name), cls(name, FILLED, [], [], [])
        if isinstance(own, CategoryColumn) and not isinstance(own, TextColumn):
            codes = pd.Series(own.parse(cells)).loc[lambda codes: codes >= 0].value_counts().index.astype(int).tolist()
            common, rare = codes[:_MOST_LEVELS], codes[_MOST_LEVELS : _MOST_LEVELS + 1]
            found = cls(name, LEVELS, common, [own.levels[code] for code in common + rare], [])
        elif own is None or (isinstance(own, Quantity) and own.held == "numbers") or cells.dtype.kind in "biuf":
            numbers = replace(found, kind=NUMBERS)
            if not (is_time or isinstance(own, DateColumn | TextColumn)) and len(
                known := (values := numbers.values(schema, cells))[np.isfinite(values)]
            ):
                edges = np.unique(np.quantile(known, _QUANTILES, method="nearest"))
                edges = np.append(np.nextafter(edges[0], -np.inf), edges[1:] if len(edges) > 3 else edges)
                middles = pd.Series(known).groupby(np.searchsorted(edges, known)).quantile(0.5, "nearest")
                typical = [middles.get(at, edges[min(at, len(edges) - 1)]) for at in range(len(edges) + 1)]
                found = cls(name, NUMBERS, edges.tolist(), list(map(float, typical)), [])
        return replace(found, shares=found.shares_of(found.bins(schema, cells), weights).round(6).tolist())

    @property
    def n_bins(self) -> int:
        return len(self.cuts) + (3 if self.kind == LEVELS else 2)

    @property
    def blank_share(self) -> float:
        return sum(self.shares[NEW if self.kind == LEVELS else MISSING :])

    def values(self, schema: Schema, cells: pd.Series) -> Floats:
        return schema.numbers(self.name).floats(cells, self.name not in schema.by_name)

    def bins_of(self, values: Floats) -> Ints:
        return np.where(np.isnan(values), self.n_bins + MISSING, np.searchsorted(self.cuts, values))

    def bins(self, schema: Schema, cells: pd.Series) -> Ints:
        if self.kind == NUMBERS:
            return self.bins_of(self.values(schema, cells))
        if self.kind == FILLED:
            return is_blank(schema, self.name, cells).astype(int)
        own: Any = schema.by_name[self.name]
        codes, cells = own.parse(cells), cells.reset_index(drop=True)
        found = pd.Index(self.cuts).get_indexer(codes)
        found[found < 0] = np.where(np.isnan(codes[found < 0]), MISSING, RARE)
        found[own.unseen(cells).index] = NEW
        return found % self.n_bins

    def shares_of(self, bins: Ints, weights: Floats | None) -> Floats:
        return normalised(np.bincount(bins, weights, self.n_bins).astype(float))


def is_blank(schema: Schema, name: str, cells: pd.Series) -> NDArray[np.bool_]:
    """Whether each cell tells the model nothing: it is empty, or has a level that training lacked."""
    own = schema.by_name[name]
    if isinstance(own, TextColumn):
        return (own.typed(cells).str.strip() == "").to_numpy(bool)
    is_parsed = isinstance(own, Quantity) or (isinstance(own, CategoryColumn) and not own.values)
    if is_parsed and isinstance(own, CategoryColumn):
        return ~(own.parse(cells) >= 0)
    return pd.isna(own.parse(cells) if is_parsed else cells.to_numpy())


def blank_columns(schema: Schema, table: Table) -> Iterator[str]:
    """The features that are blank in every row. The first row nearly always shows that one is not."""
    if schema.is_sparse or not isinstance(table, pd.DataFrame):
        return
    features = schema.select(table)
    for at, (own, cell) in enumerate(zip(schema.columns, features.iloc[:1].to_numpy(object)[0], strict=True)):
        if isinstance(cell, float | int) and cell == cell and not isinstance(own, CategoryColumn):
            continue
        column = features.iloc[:, at]
        if not isinstance(own, EmptyColumn) and all(is_blank(schema, own.name, column[:n]).all() for n in (5, None)):
            yield own.name


@dataclass(frozen=True)
class Scores:
    """Of the held-out rows: each class's shares of the bins of a score, their AUC, and each action's rate.

    The final model spreads its scores otherwise than the folds' models, so `by_class` goes on with its own shares.
    """

    n_rows: int
    edges: list[float]
    by_class: list[list[float]]
    auc: float | None
    rates: list[float] | None

    @classmethod
    def of(cls, sample: Sample, final: Sample, rates: Floats, mix: Floats, risky: int) -> "Scores":
        scores, n_classes, auc = _without_mix(sample.proba, mix, risky), len(mix), sample.auc(risky)
        edges = np.unique(np.quantile(scores, [*np.arange(1, 10) / 10, 0.95, 0.98]))
        counts = np.zeros((2, n_classes, len(edges) + 1))
        for own, one in zip(counts, (sample, final), strict=True):
            bins = np.searchsorted(edges, _without_mix(one.proba, mix, risky))
            np.add.at(own, (one.y, bins), 1 if one.weights is None else one.weights)
        by_class = np.vstack(counts / counts.sum(axis=2, keepdims=True).clip(1e-300))
        return cls(sample.n_rows, edges.tolist(), by_class.tolist(), None if np.isnan(auc) else auc, rates.tolist())

    def misfit(self, proba: Floats, mix: Floats, risky: int, weights: Floats | None) -> float:
        """The share of these rows' scores that no mix of the classes accounts for, or 0 if that may be chance."""
        bins = np.searchsorted(self.edges, _without_mix(proba, mix, risky))
        shares, by_class = normalised(np.bincount(bins, weights, len(self.edges) + 1) + 0.0), np.array(self.by_class).T
        fitted = normalised(by_class @ nnls(by_class, shares)[0] + 1e-12)
        return distance(shares, fitted) * differ(shares, fitted, len(proba), self.n_rows, 1e-4)


def _without_mix(proba: Floats, mix: Floats, risky: int) -> Floats:
    """The risk as if the classes were equally common, which `with_base_rates` leaves as it is."""
    ratios = proba / np.maximum(mix, 1e-12)
    return ratios[:, risky] / row_sums(ratios)


@dataclass(frozen=True)
class Profile:
    """`risky` is the class that `scores` go by. `origin` has the search's versions and data."""

    n_rows: int
    spreads: list[Spread]
    risky: int
    scores: Scores
    estimate: Estimate | None = None
    origin: dict[str, Any] | None = None

    @classmethod
    def of(cls, data: Dataset, schema: Schema, importances: Mapping[str, float], scores: Scores) -> "Profile":
        rows = np.sort(np.random.default_rng(0).permutation(len(data.y))[:_MOST_ROWS])
        table, weights, spreads = take_rows(data.table, rows), take(data.weights, rows), []
        used = sorted(schema.required, key=lambda name: -importances.get(name, 0))[:_MOST_COLUMNS]
        time = data.timeline and data.timeline.column.name
        for name in dict.fromkeys([*used, *map(str, data.matrix.columns)]) if isinstance(table, pd.DataFrame) else ():
            with suppress(TypeError):  # A wrapper's classifier may take cells such as lists.
                spreads.append(Spread.of(schema, name, column_of(table, name), weights, name == time))
        return cls(len(rows), spreads, int(data.by_mistake_cost[0]), scores)

    def for_other_decisions(self) -> "Profile":
        """Under other thresholds, costs or base rates, the recorded rates and estimate no longer hold."""
        return replace(self, scores=replace(self.scores, rates=None), estimate=None)

    def to_json(self) -> dict[str, Any]:
        is_known = self.estimate is not None and np.isfinite(self.estimate.high - self.estimate.low)
        return asdict(self if is_known else replace(self, estimate=None))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Profile":
        spreads, estimate = [Spread(**one) for one in stored["spreads"]], stored["estimate"]
        if any(not isinstance(one.name, str) or np.array(one.shares, float).shape != (one.n_bins,) for one in spreads):
            raise ValueError("profile is not valid")
        read = {"spreads": spreads, "scores": Scores(**stored["scores"]), "estimate": estimate and Estimate(**estimate)}
        return cls(**{**stored, **read})
