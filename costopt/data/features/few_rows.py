"""A few rows, read cell by cell. On so few, pandas' fixed costs are many times those of the trees.

Only plain cells are read here: those whose value is certain, such as a number or a known level. Any other raises
`NotPlain`, and all the rows are then read as a table, which alone has the warnings and the errors.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats
from costopt._base.ceilings import MAX_COST
from costopt._base.tables import as_records
from costopt.data.features.encoding import Reading
from costopt.data.schema.column_types import NotPlain, NumberColumn
from costopt.data.schema.schema import Schema

Row: TypeAlias = Mapping[str, Any]  # Its cells, by the name of their column.
_MOST_ROWS = 100  # With so many rows, it is about as quick to read whole columns.


class FewRows:
    """A reader of a schema's features, and of the cost columns that are named."""

    def __init__(self, schema: Schema, cost_columns: Sequence[Any] = ()) -> None:
        self._schema = schema
        self._cost_columns: dict[Any, NumberColumn] = {name: schema.numbers(name) for name in cost_columns}

    def read(self, X: Any) -> tuple[Reading, dict[Any, Floats]] | None:
        """The features and the cost columns, as a table would give them, or None if X must be read as a table."""
        rows = self._as_rows(X)
        if rows is None:
            return None
        try:
            values = [self._encoded(row) for row in rows]
            amounts = {name: _amounts(column, rows) for name, column in self._cost_columns.items()}
        except (NotPlain, KeyError):
            return None
        reading = Reading(np.array(values, self._schema.encoder.dtype), self._exact_cells(rows))
        return reading, amounts

    def _as_rows(self, X: Any) -> Sequence[Row] | None:
        """X as a list of rows, if it is a few records or a DataFrame of one row."""
        if self._schema.is_sparse:
            return None
        if isinstance(X, pd.DataFrame) and len(X) == 1:
            names = map(str, X.columns.tolist())
            row = dict(zip(names, X.to_numpy(object)[0], strict=True))
            has_repeated_names = len(row) < X.shape[1]
            return None if has_repeated_names else [row]
        rows = as_records(X)
        if rows and len(rows) <= _MOST_ROWS:
            return rows
        return None

    def _encoded(self, row: Row) -> list[float]:
        """One row of the matrix: a value for each column, and then the parts of any dates."""
        values = []
        date_parts = []
        for column in self._schema.columns:
            value, *parts = column.encode_cell(row[column.name])
            values.append(value)
            date_parts += parts
        return values + date_parts

    def _exact_cells(self, rows: Sequence[Row]) -> dict[int, Any]:
        """By column position, what derived columns need: a list of texts, or dates as seconds of shape (rows, 1)."""
        encoder = self._schema.encoder
        cells: dict[int, Any] = {}
        for position in encoder.text_columns:
            cells[position] = [row[encoder.columns[position].name] for row in rows]
        for position in encoder.date_columns:
            column: Any = encoder.columns[position]
            cells[position] = np.array([[column.parse_cell(row[column.name])] for row in rows])
        return cells


def _amounts(column: NumberColumn, rows: Sequence[Row]) -> Floats:
    """A cost column's numbers. A gap or a huge number is not plain, since it needs an error."""
    amounts = [column.parse_cell(row[column.name]) for row in rows]
    if not all(abs(amount) <= MAX_COST for amount in amounts):
        raise NotPlain
    return np.array(amounts)
