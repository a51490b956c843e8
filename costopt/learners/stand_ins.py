"""The segments of constraints that go by a column, and the boosters that stand in for a row's group."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xgboost as xgb

from costopt._base.arrays import Floats, Ints, normalised, take
from costopt._base.labels import listed
from costopt._base.numbers import MISSING_WORDS
from costopt._base.tables import column_names, column_of
from costopt.data.dataset import Dataset
from costopt.data.schema.column_types import RawColumn, trimmed_level
from costopt.data.schema.schema import Schema
from costopt.data.splits import Split
from costopt.decisions.constraints.bounds import FEWEST_COUNTED, Bound
from costopt.decisions.rule import Context
from costopt.model.row_context import RowContext, Segments

MOST_SEGMENTS, MOST_GROUPS = 1_000, 50
_FEWEST_ROWS = 100  # On fewer, a segment's own price is further off than the pooled one usually is.
# Held back, so that the final booster spreads its chances as the folds' do.
_STAND_IN = {"max_depth": 4, "eta": 0.15, "min_child_weight": 5, "lambda": 5, "max_bin": 64, "max_cat_to_onehot": 8}
_ROUNDS, _MOST_ROWS = 50, 50_000


def row_context(
    data: Dataset, schema: Schema, bounds: Sequence[Bound], splits: Sequence[Split]
) -> tuple[RowContext, Context]:
    """For new rows, and for these. A held-out row's chances come from a booster that has not seen it."""
    held, segments, chances = np.unique(np.concatenate([one.held for one in splits])), {}, {}
    for bound in (one for one in bounds if one.key):
        segments[bound.key] = own = _segments(data, bound, held)
        if bound.is_ratio:
            segments[bound.key], chances[bound.key] = _with_stand_in(own, data, schema, bound, splits)
    codes = {key: np.asarray(one.codes(data.table)) for key, one in segments.items()}
    return RowContext(segments), Context({key: one.names for key, one in segments.items()}, codes, chances)


def _segments(data: Dataset, bound: Bound, held: Ints) -> Segments:
    constraint, name = bound.constraint, str(bound.constraint._column)
    if (cells := column_of(data.table, name)) is None:
        raise ValueError(
            f"{constraint} names a column that X lacks. Its columns are {listed(column_names(data.table), 30)}."
        )
    texts = cells.astype(object).map(trimmed_level, "ignore").dropna().value_counts().index.to_series()
    texts = texts[~texts.str.casefold().duplicated() & (texts != "")]
    if bound.is_ratio:  # For a group, these words say that it is not known. A region may well be called NA.
        texts = texts[~texts.str.lower().isin(MISSING_WORDS)]
    if len(texts) > (most := MOST_GROUPS if bound.is_ratio else MOST_SEGMENTS):
        raise ValueError(
            f"{constraint} takes at most {most:,} segments, and {name!r} has {len(texts):,}. Put them into fewer."
        )
    every = Segments(name, tuple(sorted(texts)))
    codes, could_count = np.asarray(every.codes(data.table))[held], bound.classes[data.y[held]]
    n_rows, n_counted = (np.bincount(own, minlength=len(texts) + 1)[:-1] for own in (codes, codes[could_count]))
    is_large = dict(
        zip(every.names, (n_counted >= FEWEST_COUNTED) & (n_rows >= _FEWEST_ROWS * (not bound.is_ratio)), strict=True)
    )
    if isinstance(constraint.value, dict):
        found = every.reader.parse(pd.Series(list(constraint.value), dtype=object))
        if small := [
            one
            for one, at in zip(constraint.value, found, strict=True)
            if not at >= 0 or n_counted[int(at)] < FEWEST_COUNTED
        ]:
            raise ValueError(
                f"{constraint} has too few held-out rows of {listed(small)}. The segments are {listed(every.names)}."
            )
        return Segments(name, tuple(constraint.value))
    if sum(is_large.values()) < 1 + bound.is_ratio:
        raise ValueError(
            f"{constraint} needs larger segments: {name!r} has {len(texts):,} in {len(held):,} held-out rows."
        )
    return Segments(name, tuple(filter(is_large.get, is_large)), tuple(one for one in is_large if not is_large[one]))


def _with_stand_in(
    own: Segments, data: Dataset, schema: Schema, bound: Bound, splits: Sequence[Split]
) -> tuple[Segments, Floats]:
    if own.column in (*schema.inputs.features, *map(str, data.matrix.columns)):
        raise ValueError(f"{bound.constraint} must decide without {own.column!r}, but this model or its costs read it.")
    if any(isinstance(column, RawColumn) for column in schema.columns):
        raise ValueError(
            f"{bound.constraint} needs columns that costopt reads itself. Use CostSearchCV(estimator=...)."
        )
    values, codes, n_groups = (
        schema.encoder.transform(schema.select(data.table)),
        np.asarray(own.codes(data.table)),
        len(own.names),
    )
    is_known = (codes < n_groups) & bound.classes[data.y]
    own = replace(
        own, shares=tuple(normalised(np.bincount(codes[is_known], take(data.weights, is_known)) + 0.0).tolist())
    )
    objective = (
        {"objective": "binary:logistic"} if n_groups == 2 else {"objective": "multi:softprob", "num_class": n_groups}
    )

    def trained(rows: Ints) -> xgb.Booster:
        rows = (known := rows[is_known[rows]])[:: len(known) // _MOST_ROWS + 1]
        weights = None if data.weights is None else data.weights[rows] / data.weights.mean()
        matrix = xgb.DMatrix(
            values[rows],
            codes[rows],
            weight=weights,
            feature_types=schema.encoder.feature_types,
            enable_categorical=True,
            nthread=1,
        )
        return xgb.train(_STAND_IN | objective | {"nthread": 1}, matrix, _ROUNDS)

    chances = own.chances(whole := trained(np.arange(len(codes))), values)
    for train, held in splits:
        chances[held] = own.chances(trained(train), values[held])
    return replace(own, stand_in=whole), chances
