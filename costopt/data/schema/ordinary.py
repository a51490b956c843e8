"""What a column's trees get for a cell that training hardly had: an ordinary row's value, and never an extreme one."""

from dataclasses import replace

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints
from costopt._base.tables import Table
from costopt.data.schema.column_types import UNKNOWN_LEVEL, CategoryColumn, ColumnType, Quantity
from costopt.data.schema.middles import FEWEST_TO_LEARN, fill_for, origin_for
from costopt.data.schema.schema import Schema


def with_ordinary_values(schema: Schema, features: Table, y: Ints) -> Schema:
    """With each column's `fill`, `rare` and `origin`."""
    if schema.is_sparse:
        return replace(schema, columns=_sparse_columns(schema, features))
    columns: list[ColumnType] = []
    for column, (_, cells) in zip(schema.columns, features.items(), strict=True):
        if isinstance(column, Quantity):
            values = column.floats(cells)
            column = replace(column, fill=fill_for(values), origin=0.0 if schema.is_exact else origin_for(values))
        elif isinstance(column, CategoryColumn) and column.levels:
            column = _with_ordinary_codes(column, cells, y)
        columns.append(column)
    return replace(schema, columns=tuple(columns))


def _sparse_columns(schema: Schema, features: Table) -> tuple[ColumnType, ...]:
    """A zero is a gap there, so there are plenty. Only a column of large numbers can need anything."""
    columns = list(schema.columns)
    for position in np.unique(features.indices[np.abs(features.data) > 2**24]) if not schema.is_exact else ():
        origin = origin_for(features.data[features.indices == position].astype(float))
        columns[position] = replace(columns[position], origin=origin)  # type: ignore[call-arg]
    return tuple(columns)


def _with_ordinary_codes(column: CategoryColumn, cells: pd.Series, y: Ints) -> CategoryColumn:
    positions = column.parse(cells)
    ordinary = _ordinary_level(positions, y, len(column.levels))
    has_rare_rows = np.count_nonzero(positions == UNKNOWN_LEVEL) >= FEWEST_TO_LEARN
    has_gaps = np.count_nonzero(np.isnan(positions)) >= FEWEST_TO_LEARN
    return replace(column, rare=len(column.levels) if has_rare_rows else ordinary, fill=None if has_gaps else ordinary)


def _ordinary_level(positions: Floats, y: Ints, n_levels: int) -> int:
    """The level whose mix of classes is most surely near that of all rows with a level."""
    has_level, n_classes = positions >= 0, int(y.max()) + 1
    cells = positions[has_level].astype(np.intp) * n_classes + y[has_level]
    counts = np.bincount(cells, minlength=n_levels * n_classes).reshape(n_levels, n_classes)
    sizes = np.maximum(counts.sum(axis=1), 1e-9)
    overall = counts.sum(axis=0) / max(counts.sum(), 1)
    distances = np.abs(counts / sizes[:, None] - overall).sum(axis=1)
    errors = np.sqrt(overall * (1 - overall)).sum() / np.sqrt(sizes)
    return int(np.argmin(distances + 2 * errors))
