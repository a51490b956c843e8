"""A Dask table's scored rows, in bounded memory: past some number, alike rows are kept as their sums.

Every figure is a sum over rows, so it stays exact. The intervals come from the differences between random batches of
rows, each of which holds whole groups.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from costopt._base.labels import encode_labels
from costopt._base.numbers import telling_cells
from costopt._base.tables import column_names, warned
from costopt.data.schema.keys import Keys
from costopt.decisions.costs.matrix import CostMatrix, array_of, check_names
from costopt.decisions.intervals import warn_if_few_groups
from costopt.decisions.rule import cheapest, expected_costs
from costopt.decisions.sample import Sample
from costopt.distributed.schema import as_numbers, reading
from costopt.distributed.table import Part, Partitions, no_rows_of, stacked
from costopt.model.parts import ModelParts
from costopt.reporting.decided_rows import DecidedRows, segment_columns
from costopt.reporting.segments import Fifths, number_counts, require_few_segments

MOST_PLAIN_ROWS = 200_000  # So many rows fit in any caller's memory, and get the same intervals as in pandas.
_BATCHES = 512  # Their spread is then known to about 3%.
_STEPS_PER_LOG_ODDS = 200  # Rows that are summed differ by at most 0.5% in odds.
_MOST_EXAMPLES = 2_000  # More than there can be segments.
_MOST_COUNTED, _DIGITS_COUNTED = 10**6, 5  # More values to segment by are rounded, which moves a cut by under 0.01%.
_BY_BATCH, _BY_RISK = ["y", "decision", "likeliest", "unlimited", "unit"], ["y", "decision", "risk"]


@dataclass(frozen=True, eq=False)
class _Rows:
    """Frames of keys, `count`, `weight`, and numbered columns of weighted probabilities and costs."""

    table: pd.DataFrame
    by_risk: pd.DataFrame | None = None  # Set once the rows are summed.
    n_matches: int = 0  # With the model's training rows.

    @classmethod
    def of(cls, model: ModelParts, matrix: CostMatrix, by: "_Segments", part: Part) -> "_Rows":
        found, n_rows = model.decide(part.X), len(part.X)
        weights = np.ones(n_rows) if part.weights is None else part.weights
        costs = found.costs if matrix is model.costs else array_of(matrix, model.cost_columns(part.X, matrix))
        values = np.hstack([found.proba, costs.reshape(n_rows, -1)]) if matrix.columns else found.proba
        risk = logit(found.proba[:, model.class_position()].clip(1e-12, 1 - 1e-12))
        positions = np.arange(n_rows, dtype=np.uint64) + np.uint64(part.number << 40)
        table = pd.DataFrame(values * weights[:, None]).assign(
            y=encode_labels(part.y, model.costs.classes),
            decision=found.decisions,
            likeliest=found.proba.argmax(axis=1),
            unlimited=cheapest(expected_costs(found.proba, found.costs)) if model.constraints else 0,
            **by.keys(part),
            unit=pd.util.hash_array(positions) if part.groups is None else part.groups,
            risk=np.floor(risk * _STEPS_PER_LOG_ODDS),
            count=1,
            weight=weights,
        )
        n_matches = int(model.training_rows.matches(model.schema, part.X).sum()) if model.training_rows else 0
        return cls.merged([cls(table, None, n_matches)])

    @classmethod
    def merged(cls, parts: list["_Rows"]) -> "_Rows":
        table = stacked([part.table for part in parts])
        n_matches = sum(part.n_matches for part in parts)
        if len(table) <= MOST_PLAIN_ROWS and all(part.by_risk is None for part in parts):
            return cls(table, None, n_matches)
        require_few_segments(max((table[key].nunique() for key in _segment_keys(table)), default=0))
        by_risk = [_summed(part.table, _BY_RISK) if part.by_risk is None else part.by_risk for part in parts]
        by_batch = _summed(table.assign(unit=table.unit % _BATCHES), [*_BY_BATCH, *_segment_keys(table)])
        return cls(by_batch, _summed(stacked(by_risk), _BY_RISK), n_matches)


@dataclass(frozen=True, eq=False)
class _Segments:
    """`names` are columns of X, or None if the partitions bring their own. `fifths` has any cuts, for each column."""

    model: ModelParts
    names: Any
    readers: tuple[Keys, ...] = ()
    fifths: tuple[Fifths | None, ...] = ()

    def cells(self, part: Part) -> list[pd.Series]:
        table = segment_columns(self.model.schema.inputs.align(part.X), part.by if self.names is None else self.names)
        return [column for _, column in table.items()]

    def examples(self, part: Part) -> list[pd.Series]:
        return _examples([self.cells(part)])

    def columns(self, part: Part) -> pd.DataFrame:
        return pd.concat([read(cells) for read, cells in zip(self.readers, self.cells(part), strict=True)], axis=1)

    def counts(self, part: Part) -> list[pd.Series]:
        return [number_counts(column).rename(name) for name, column in self.columns(part).items()]

    def keys(self, part: Part) -> dict[str, pd.Series]:
        pairs = zip(self.fifths, self.columns(part).items() if self.fifths else (), strict=True)
        return {f"segment {at}": cut(column) if cut else column for at, (cut, (_, column)) in enumerate(pairs)}


def _examples(parts: list[list[pd.Series]]) -> list[pd.Series]:
    """Of each column, enough cells to tell its kind and its marks."""
    columns = [stacked(pieces).drop_duplicates() for pieces in zip(*parts, strict=True)]
    return [stacked([column.head(_MOST_EXAMPLES), telling_cells(column)]) for column in columns]


def _added_counts(parts: list[list[pd.Series]]) -> list[pd.Series]:
    def added(*counts: pd.Series) -> pd.Series:
        total = pd.concat(counts).groupby(level=0).sum()
        if len(total) <= _MOST_COUNTED:
            return total
        values = total.index.to_numpy()
        unit = 10 ** (np.floor(np.log10(np.abs(values).clip(1e-290, 1e290))) + 1 - _DIGITS_COUNTED)
        return total.groupby(np.round(values / unit) * unit).sum()

    return list(map(added, *parts))


def _segment_keys(table: pd.DataFrame) -> list[str]:
    return [name for name in table if str(name).startswith("segment")]


def _summed(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The keys that are not summed by keep a value, so that all tables have the same columns."""
    others = {name: 0 for name in (*_BY_BATCH, *_BY_RISK, *_segment_keys(table)) if name not in keys}
    sums = table.drop(columns=list(others)).groupby(keys, dropna=False, observed=True, sort=False).sum()
    return sums.reset_index().assign(**others)[table.columns]


def scored_partitions(
    model: ModelParts, X: Any, y: Any, sample_weight: Any, groups: Any, by: Any, charged: CostMatrix | None
) -> tuple[DecidedRows, pd.DataFrame | None]:
    """The scored rows, and their segments."""
    is_named = isinstance(by, str | int | list)
    weights = as_numbers(sample_weight, model.schema.numbers(getattr(sample_weight, "name", None)))
    partitions, matrix = Partitions(X, y, weights, groups, None if is_named else by), charged or model.costs
    model.decide(partitions.empty)
    model = reading(model, X, matrix.columns).compute()
    if charged:
        check_names(charged, column_names(model.schema.inputs.align(partitions.empty)))
    segments = _Segments(model, by if is_named else None)
    examples = [] if by is None else partitions.reduce(segments.examples, _examples)
    segments = replace(segments, readers=tuple(Keys.of(model.schema, cells) for cells in examples))
    counts = [] if by is None else partitions.reduce(segments.counts, _added_counts)
    segments = replace(segments, fifths=tuple(map(Fifths.of, counts)))
    rows = partitions.reduce(partial(_Rows.of, model, matrix, segments), _Rows.merged)
    is_summed, n_classes = rows.by_risk is not None, len(model.costs.classes)

    def scored(table: pd.DataFrame, by_risk: DecidedRows | None = None) -> DecidedRows:
        weights = table.weight.to_numpy()
        means = table[[column for column in table if isinstance(column, int)]].to_numpy() / weights[:, None]
        costs = means[:, n_classes:].reshape(len(table), n_classes, -1) if matrix.columns else None
        sample = Sample(
            table.y.to_numpy(),
            means[:, :n_classes],
            array_of(matrix, {}) if costs is None else costs,
            weights if is_summed or sample_weight is not None else None,
            pd.factorize(table.unit)[0] if is_summed or groups is not None else None,
            table["count"].to_numpy() if is_summed else None,
        )
        found = DecidedRows(model, sample, table.decision.to_numpy(), False, by_risk=by_risk)
        return replace(found, unlimited=table.unlimited.to_numpy()).charged_by(matrix, sample.costs)

    found = scored(rows.table, None if rows.by_risk is None else scored(rows.by_risk))
    seen = model.training_rows.caution(rows.n_matches, found.sample.n_rows) if model.training_rows else []
    found = replace(found, cautions=warned(seen))
    if groups is not None:
        warn_if_few_groups(found.sample.weights, found.sample.groups)
    keys = rows.table[_segment_keys(rows.table)].copy()
    for key, cut in zip(keys, segments.fifths, strict=True):
        if cut:  # Stacking the partitions put the ranges in the order of the alphabet.
            keys[key] = pd.Categorical(keys[key].astype(object), cut(pd.Series([], dtype=float)).cat.categories)
    return found, None if by is None else keys.set_axis([one.name for one in counts], axis=1)


def lazily(model: Any, method: str, X: Any) -> Any:
    """A Dask Series or DataFrame with X's index and partitions. Missing columns are found at once."""
    answer, parts = partial(_answer, type(model), method), model.__model_parts__()
    return X.map_partitions(answer, reading(parts, X), meta=answer(no_rows_of(X), parts))


def _answer(kind: Any, method: str, X: pd.DataFrame, parts: ModelParts) -> Any:
    found = getattr(kind(parts), method)(X)
    if found.ndim == 1:
        return pd.Series(found, X.index, found.dtype, "decision")
    return found if isinstance(found, pd.DataFrame) else pd.DataFrame(found, X.index, list(parts.costs.classes))


def partitioned_score(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    parts = model.__model_parts__()
    score = type(model)(reading(parts, X).compute()).score
    sample_weight = as_numbers(sample_weight, parts.schema.numbers(getattr(sample_weight, "name", None)))
    total, weight = Partitions(X, y, sample_weight).reduce(partial(_total_score, score), partial(np.sum, axis=0))
    return float(total / weight)


def _total_score(score: Any, part: Part) -> Any:
    weight = len(part.X) if part.weights is None else part.weights.sum()
    return np.array([score(part.X, part.y, part.weights) * weight, weight])
