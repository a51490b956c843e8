"""The segments of constraints that go by a column, and the boosters that stand in for a row's group."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xgboost as xgb

from costopt._base.arrays import Floats, Ints, normalised, take
from costopt._base.labels import listed
from costopt._base.tables import column_names, column_of
from costopt.data.dataset import Dataset
from costopt.data.features.derived import Step
from costopt.data.schema.column_types import CategoryColumn, RawColumn
from costopt.data.schema.schema import Schema
from costopt.data.units import FEWEST_UNITS
from costopt.decisions.constraints.bounds import FEWEST_COUNTED, Bound
from costopt.decisions.rule import Context
from costopt.learners.derived.training_rows import TrainingRows
from costopt.learners.derived.word_scores import fit_words
from costopt.model.row_context import RowContext, Segments, labels_of
from costopt.validation.scheme import Validation

# A limit's column is refused if it has more values than these. The second is for a gap between groups.
MOST_SEGMENTS = 1_000
MOST_GROUPS = 50
# The stand-in's trees are kept small, so that the final booster spreads its chances as the folds' boosters do.
_STAND_IN = {"max_depth": 4, "eta": 0.15, "min_child_weight": 5, "lambda": 5, "max_bin": 64, "max_cat_to_onehot": 8}
_ROUNDS = 50
_MOST_ROWS = 50_000  # A stand-in trains on an even sample of at most so many rows.


def row_context(validation: Validation, schema: Schema, bounds: Sequence[Bound]) -> tuple[RowContext, Context]:
    """Find the segments of each limit that goes by a column, and train a stand-in for each gap between groups.

    It gives the `RowContext` that a model keeps for new rows, and the `Context` of the study's own rows. A held-out
    row's chances come from a booster that has not seen it.
    """
    data = validation.data
    held = np.unique(validation.held)
    segments = {}
    chances = {}
    for bound in bounds:
        if bound.key:
            segments[bound.key] = _segments(data, bound, held)
        if bound.is_ratio:
            segments[bound.key], chances[bound.key] = _with_stand_in(segments[bound.key], validation, schema, bound)
    for_new_rows = RowContext(segments)
    return for_new_rows, for_new_rows.of(schema, data.table, chances)


def _labels_in(column: pd.Series, bound: Bound) -> list[str]:
    """List the distinct labels in a limit's column, each in its commonest spelling, or refuse too many."""
    commonest_first = pd.Series(labels_of(column, bound.is_ratio), dtype=object).value_counts().index.to_series()
    is_other_spelling = commonest_first.map(str.casefold).duplicated()
    labels = sorted(commonest_first[~is_other_spelling])
    most = MOST_GROUPS if bound.is_ratio else MOST_SEGMENTS
    if len(labels) > most:
        name = str(bound.constraint._column)
        raise ValueError(
            f"{bound.constraint} takes at most {most:,} segments, and {name!r} has {len(labels):,}. "
            "Put them into fewer."
        )
    return labels


def _segments(data: Dataset, bound: Bound, held: Ints) -> Segments:
    """Find the segments in a limit's column, or refuse a column that has too many or only small ones.

    A limit with a value for each of some named segments gets exactly those. Otherwise, the segments with too few of the
    `held` rows to get a price each are pooled.
    """
    constraint = bound.constraint
    name = str(bound.constraint._column)
    column = column_of(data.table, name)
    if column is None:
        columns = listed(column_names(data.table), 30)
        raise ValueError(f"{constraint} names a column that X lacks. Its columns are {columns}.")
    labels = _labels_in(column, bound)

    # Blank cells get the last code, and never a price.
    reader = CategoryColumn(name, levels=tuple(labels), any_case=True)
    codes = np.nan_to_num(reader.codes(column), nan=len(labels)).astype(int)[held]
    n_rows = np.bincount(codes, minlength=len(labels) + 1)
    is_counted = bound.classes[data.y[held]]  # These are the rows that the limit is about, such as the frauds.
    n_counted = np.bincount(codes[is_counted], minlength=len(labels) + 1)
    is_large = bound.can_price(n_rows, n_counted)
    is_large[-1] = False

    if bound.names_its_segments:
        named = list(constraint.value)
        positions = np.nan_to_num(reader.codes(pd.Series(named, dtype=object)), nan=-1).astype(int)
        small = [label for label, position in zip(named, positions, strict=True) if not is_large[position]]
        if small:
            raise ValueError(
                f"{constraint} has too few held-out rows of {listed(small)}. The segments are {listed(labels)}."
            )
        return Segments(name, tuple(named))

    n_in_pool = n_counted[~is_large].sum()
    if bound.is_ratio:  # This is a limit on the gap between groups, and a blank cell is in no group.
        n_in_pool -= n_counted[-1]
    is_pool_priced = bool(n_in_pool >= FEWEST_COUNTED)
    if not is_large.any() or (bound.is_ratio and is_large.sum() + is_pool_priced < 2):
        raise ValueError(
            f"{constraint} needs larger segments: {name!r} has {len(labels):,} in {len(held):,} held-out rows."
        )
    large = tuple(label for label, has_price in zip(labels, is_large, strict=False) if has_price)
    # The small ones are named in the model and its report, unless only one unit has the name.
    every_code = np.nan_to_num(reader.codes(column), nan=-1).astype(int)
    is_named = ~is_large[:-1] & (data.units.per_code(every_code, len(labels)) >= FEWEST_UNITS)
    return Segments(name, large, tuple(np.array(labels, object)[is_named]), is_pool_priced)


def _with_stand_in(segments: Segments, validation: Validation, schema: Schema, bound: Bound) -> tuple[Segments, Floats]:
    """Train a booster that predicts each row's group from the model's columns, so that the rule need not read it.

    It gives the segments with that stand-in, and each row's probability of each group, over the group's share.
    """
    data = validation.data
    _require_stand_in_possible(segments.column, data, schema, bound)
    n_groups = len(segments.names) + segments.is_pool_priced
    # Equal shares serve until the rows have been sorted into the groups and counted.
    segments = replace(segments, shares=(1 / n_groups,) * n_groups)
    cells = segments.cells(data.table)
    assert cells is not None
    groups = cells[0]
    # The stand-in learns from the rows that have a group, and are of a class that the limit is about.
    is_known = (groups < n_groups) & bound.classes[data.y]
    sizes = np.bincount(groups[is_known], take(data.weights, is_known)).astype(float)
    segments = replace(segments, shares=tuple(normalised(sizes).tolist()))

    reading = schema.encoder.read(schema.select(data.table))

    def trained(rows: Ints) -> Segments:
        """The segments with a stand-in that is trained on these rows. Any text gets word scores of the groups."""
        usable = rows[is_known[rows]]
        usable = usable[:: len(usable) // _MOST_ROWS + 1]
        weights = np.ones(len(usable))
        if data.weights is not None:
            weights = data.weights[usable]
        labelled = replace(TrainingRows.of(validation, usable, weights, 0), y=groups[usable], n_classes=n_groups)
        steps: list[Step] = []
        matrix = reading.values[usable]
        for position in schema.encoder.text_columns:
            step, cross_fitted = fit_words(position, reading.cells[position][usable], labelled)
            steps.append(step)
            matrix = np.hstack([matrix, cross_fitted()])
        with_steps = replace(segments, steps=tuple(steps))
        return replace(with_steps, stand_in=_booster(matrix, labelled, with_steps.encoder(schema).feature_types))

    def chances_of(fitted: Segments, rows: Ints) -> Floats:
        assert fitted.stand_in is not None
        return fitted.chances(fitted.stand_in, fitted.encoder(schema).derive(reading.rows(rows)))

    every_row = np.arange(len(groups))
    whole = trained(every_row)
    chances = chances_of(whole, every_row)
    for train, held in validation.splits:
        if is_known[train].any():
            chances[held] = chances_of(trained(train), held)
        else:  # Groups may have been recorded only lately. With none to learn from, each is as likely as usual.
            chances[held] = 1
    return whole, chances


def _require_stand_in_possible(group_column: str, data: Dataset, schema: Schema, bound: Bound) -> None:
    """Raise if the model reads the groups' column, or has no columns that a booster could read."""
    if group_column in (*schema.inputs.features, *map(str, data.matrix.columns)):
        raise ValueError(
            f"{bound.constraint} must decide without {group_column!r}, but this model or its costs read it."
        )
    if any(isinstance(column, RawColumn) for column in schema.columns):
        raise ValueError(
            f"{bound.constraint} needs columns that costopt reads itself. Use CostSearchCV(estimator=...)."
        )


def _booster(values: Floats, rows: TrainingRows, feature_types: list[str] | None) -> xgb.Booster:
    """A small booster that foretells the rows' labels, which here are their groups."""
    matrix = xgb.DMatrix(
        values, rows.y, weight=rows.weights, feature_types=feature_types, enable_categorical=True, nthread=1
    )
    parameters = _STAND_IN | {"objective": "binary:logistic", "nthread": 1}
    if rows.n_classes > 2:
        parameters |= {"objective": "multi:softprob", "num_class": rows.n_classes}
    return xgb.train(parameters, matrix, _ROUNDS)
