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
from costopt._base.tables import row_values
from costopt.data.checks import warned
from costopt.decisions.costs.matrix import cost_array
from costopt.decisions.intervals import warn_if_few_groups
from costopt.decisions.sample import Sample
from costopt.distributed.table import Part, Partitions, first_cautions, stacked
from costopt.model.parts import ModelParts
from costopt.reporting.scored import Scored
from costopt.reporting.segments import require_few_segments

MOST_PLAIN_ROWS = 200_000  # So many rows fit in any caller's memory, and get the same intervals as in pandas.
_BATCHES = 512  # Their spread is then known to about 3%.
_STEPS_PER_LOG_ODDS = 200  # Rows that are summed differ by at most 0.5% in odds.
_BY_BATCH, _BY_RISK = ["y", "decision", "likeliest", "segment", "unit"], ["y", "decision", "risk"]


@dataclass(frozen=True, eq=False)
class _Rows:
    """Frames of keys, `count`, `weight`, and numbered columns of weighted probabilities and costs."""

    table: pd.DataFrame
    by_risk: pd.DataFrame | None = None  # Set once the rows are summed.
    n_matches: int = 0  # With the model's training rows.
    cautions: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: ModelParts, by: Any, part: Part) -> "_Rows":
        found, n_rows = model.decide(part.X), len(part.X)
        weights = np.ones(n_rows) if part.weights is None else part.weights
        values = np.hstack([found.proba, found.costs.reshape(n_rows, -1)]) if model.costs.columns else found.proba
        risk = logit(found.proba[:, model.class_position()].clip(1e-12, 1 - 1e-12))
        segment = part.by if by is None else row_values(model.schema.inputs.align(part.X), by, "by")
        positions = np.arange(n_rows, dtype=np.uint64) + np.uint64(part.number << 40)
        table = pd.DataFrame(values * weights[:, None]).assign(
            y=encode_labels(part.y, model.costs.classes),
            decision=found.decisions,
            likeliest=found.proba.argmax(axis=1),
            segment=0 if segment is None else segment.reset_index(drop=True),
            unit=pd.util.hash_array(positions) if part.groups is None else part.groups,
            risk=np.floor(risk * _STEPS_PER_LOG_ODDS),
            count=1,
            weight=weights,
        )
        n_matches = int(model.training_rows.matches(model.schema, part.X).sum()) if model.training_rows else 0
        return cls.merged([cls(table, None, n_matches, part.cautions)])

    @classmethod
    def merged(cls, parts: list["_Rows"]) -> "_Rows":
        table = stacked([part.table for part in parts])
        found = sum(part.n_matches for part in parts), first_cautions(parts)
        if len(table) <= MOST_PLAIN_ROWS and all(part.by_risk is None for part in parts):
            return cls(table, None, *found)
        require_few_segments(table.segment.nunique())
        by_risk = [_summed(part.table, _BY_RISK) if part.by_risk is None else part.by_risk for part in parts]
        by_batch = _summed(table.assign(unit=table.unit % _BATCHES), _BY_BATCH)
        return cls(by_batch, _summed(stacked(by_risk), _BY_RISK), *found)


def _summed(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The keys that are not summed by keep a value, so that all tables have the same columns."""
    others = {name: 0 for name in (*_BY_BATCH, *_BY_RISK) if name not in keys}
    sums = table.drop(columns=list(others)).groupby(keys, dropna=False, observed=True, sort=False).sum()
    return sums.reset_index().assign(**others)[table.columns]


def scored_partitions(
    model: ModelParts, X: Any, y: Any, sample_weight: Any, groups: Any, by: Any
) -> tuple[Scored, pd.Series | None]:
    """The scored rows, and their segments."""
    name = by if isinstance(by, str | int) else None
    partitions = Partitions(X, y, sample_weight, groups, by if name is None else None)
    model.decide(partitions.empty)
    rows = partitions.reduce(partial(_Rows.of, model, name), _Rows.merged)
    is_summed, n_classes = rows.by_risk is not None, len(model.costs.classes)

    def scored(table: pd.DataFrame, by_risk: Scored | None = None) -> Scored:
        weights = table.weight.to_numpy()
        means = table[[column for column in table if isinstance(column, int)]].to_numpy() / weights[:, None]
        costs = means[:, n_classes:].reshape(len(table), n_classes, -1) if model.costs.columns else None
        sample = Sample(
            table.y.to_numpy(),
            means[:, :n_classes],
            cost_array(model.costs) if costs is None else costs,
            weights if is_summed or sample_weight is not None else None,
            pd.factorize(table.unit)[0] if is_summed or groups is not None else None,
            table["count"].to_numpy() if is_summed else None,
        )
        return Scored(model, sample, table.decision.to_numpy(), False, by_risk=by_risk)

    found = scored(rows.table, None if rows.by_risk is None else scored(rows.by_risk))
    seen = model.training_rows.caution(rows.n_matches, found.sample.n_rows) if model.training_rows else []
    found = replace(found, cautions=warned([*rows.cautions, *seen]))
    if groups is not None:
        warn_if_few_groups(found.sample.weights, found.sample.groups)
    return found, None if by is None else rows.table.segment.rename(by.name if name is None else name)
