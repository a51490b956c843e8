"""A few rows, read cell by cell. On so few, pandas' fixed costs are many times those of the trees.

Only plain cells are read here. Any other sends its rows the usual way, which alone has the warnings and the errors.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats
from costopt._base.ceilings import MAX_COST
from costopt._base.tables import as_records
from costopt.data.features.encoding import Reading
from costopt.data.schema.column_types import NotPlain, NumberColumn
from costopt.data.schema.schema import Schema

_MOST_ROWS = 100  # By here, whole columns are about as quick.


class FewRows:
    """It reads a schema's features, and the cost columns that are named."""

    def __init__(self, schema: Schema, cost_columns: Sequence[Any] = ()) -> None:
        self._schema = schema
        self._amounts: dict[Any, NumberColumn] = {name: schema.numbers(name) for name in cost_columns}

    def read(self, X: Any) -> tuple[Reading, dict[Any, Floats]] | None:
        """The features and the cost columns, as a table would give them, or None if X must go as one."""
        if (rows := self._rows(X)) is None:
            return None
        try:
            values = [self._encoded(row) for row in rows]
            amounts = {name: [_amount(own, row[own.name]) for row in rows] for name, own in self._amounts.items()}
        except (NotPlain, KeyError):
            return None
        reading = Reading(np.array(values, self._schema.encoder.dtype), self._cells(rows))
        return reading, {name: np.array(column) for name, column in amounts.items()}

    def _cells(self, rows: Sequence[Mapping[str, Any]]) -> dict[int, Any]:
        encoder = self._schema.encoder
        cells: dict[int, Any] = {}
        for position in encoder.text_columns:
            cells[position] = [row[encoder.columns[position].name] for row in rows]
        for position in encoder.date_columns:
            column: Any = encoder.columns[position]
            cells[position] = np.array([[column.parse_cell(row[column.name])] for row in rows])
        return cells

    def _rows(self, X: Any) -> Sequence[Mapping[str, Any]] | None:
        if self._schema.is_sparse:
            return None
        if isinstance(X, pd.DataFrame) and len(X) == 1:
            row = dict(zip(map(str, X.columns.tolist()), X.to_numpy(object)[0], strict=True))
            return [row] if len(row) == X.shape[1] else None
        rows = as_records(X)
        return rows if rows and len(rows) <= _MOST_ROWS else None

    def _encoded(self, row: Mapping[str, Any]) -> list[float]:
        first, parts = [], []
        for own in self._schema.columns:
            value, *more = own.encode_cell(row[own.name])
            first.append(value)
            parts += more
        return first + parts


def _amount(own: NumberColumn, cell: Any) -> float:
    if not abs(value := own.parse_cell(cell)) <= MAX_COST:
        raise NotPlain
    return value
