"""What a column's trees get for a cell that training hardly had: an ordinary row's value, and never an extreme one."""

from dataclasses import replace

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints
from costopt._base.tables import Table
from costopt.data.schema.column_types import UNKNOWN_LEVEL, CategoryColumn, ColumnType, Quantity
from costopt.data.schema.middles import EXACT_IN_FLOAT32, FEWEST_TO_LEARN, fill_for, origin_for
from costopt.data.schema.schema import Schema
from costopt.data.units import SINGLE_ROWS, Units

_NEARLY_NO_ROWS = 1e-9  # It stands in for 0, so that a level without rows gets a huge error and no NaN.


def with_ordinary_values(schema: Schema, features: Table, y: Ints, units: Units = SINGLE_ROWS) -> Schema:
    """A copy of the schema whose columns have learnt three things from the training rows.

    `fill` is what a gap becomes, and `rare` is the code of a level that was not kept. `origin` is subtracted from large
    numbers, so that float32 keeps them apart.
    """
    if schema.is_sparse:
        return _with_sparse_origins(schema, features)
    columns: list[ColumnType] = []
    for column, (_, cells) in zip(schema.columns, features.items(), strict=True):
        if isinstance(column, Quantity):
            values = column.floats(cells)
            origin = 0.0 if schema.is_exact else origin_for(values)
            columns.append(replace(column, fill=fill_for(values, units), origin=origin))
        elif isinstance(column, CategoryColumn) and column.levels:
            columns.append(_with_ordinary_codes(column, cells, y))
        else:
            columns.append(column)
    return replace(schema, columns=tuple(columns))


def _with_sparse_origins(schema: Schema, features: Table) -> Schema:
    """The schema with an origin for each column of large numbers in a CSR matrix.

    A sparse matrix needs no fill: its zeros are gaps, so there are plenty to learn from.
    """
    if schema.is_exact:
        return schema
    columns = list(schema.columns)
    is_large = np.abs(features.data) > EXACT_IN_FLOAT32
    for position in np.unique(features.indices[is_large]):
        values = features.data[features.indices == position].astype(float)
        columns[position] = replace(columns[position], origin=origin_for(values))  # type: ignore[call-arg]
    return replace(schema, columns=tuple(columns))


def _with_ordinary_codes(column: CategoryColumn, cells: pd.Series, y: Ints) -> CategoryColumn:
    """The column with codes for rare levels and for gaps. Where training had few, they get an ordinary level's."""
    positions = column.parse(cells)  # Each row's place among the levels, or `UNKNOWN_LEVEL`, or NaN for a gap.
    ordinary_code = _ordinary_level(positions, y, len(column.levels))
    can_learn_rare = np.count_nonzero(positions == UNKNOWN_LEVEL) >= FEWEST_TO_LEARN
    can_learn_gaps = np.count_nonzero(np.isnan(positions)) >= FEWEST_TO_LEARN
    rare = len(column.levels) if can_learn_rare else ordinary_code
    fill = None if can_learn_gaps else ordinary_code
    return replace(column, rare=rare, fill=fill)


def _ordinary_level(positions: Floats, y: Ints, n_levels: int) -> int:
    """The position of the level whose shares of the classes are nearest to those of all rows with a level.

    Two standard errors are added to each level's distance, so that a small level cannot win by luck.
    """
    has_level = positions >= 0
    n_classes = int(y.max()) + 1
    level_and_class = positions[has_level].astype(np.intp) * n_classes + y[has_level]
    counts = np.bincount(level_and_class, minlength=n_levels * n_classes).reshape(n_levels, n_classes)

    level_sizes = np.maximum(counts.sum(axis=1), _NEARLY_NO_ROWS)
    overall_mix = counts.sum(axis=0) / max(counts.sum(), 1)
    distances = np.abs(counts / level_sizes[:, None] - overall_mix).sum(axis=1)
    standard_errors = np.sqrt(overall_mix * (1 - overall_mix)).sum() / np.sqrt(level_sizes)
    return int(np.argmin(distances + 2 * standard_errors))
