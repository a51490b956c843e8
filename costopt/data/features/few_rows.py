"""A few rows, read cell by cell. On so few, pandas' fixed costs are many times those of the trees.

Only plain cells are read here. Any other sends its rows the usual way, which alone has the warnings and the errors.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats
from costopt._base.limits import MAX_COST
from costopt._base.tables import as_records
from costopt.data.features.derived import Texts
from costopt.data.features.encoding import Values
from costopt.data.schema.column_types import NotPlain, NumberColumn
from costopt.data.schema.schema import Schema

_MOST_ROWS = 100  # By here, whole columns are about as quick.


class FewRows:
    """It reads a schema's features, and the cost columns that are named."""

    def __init__(self, schema: Schema, cost_columns: Sequence[Any] = ()) -> None:
        self._schema = schema
        self._amounts: dict[Any, NumberColumn] = {name: schema.numbers(name) for name in cost_columns}

    def read(self, X: Any) -> tuple[Values, Texts, dict[Any, Floats]] | None:
        """The matrix, any free text and the cost columns, as a table would give them, or None if X must go as one."""
        if (rows := self._rows(X)) is None:
            return None
        try:
            values = [self._encoded(row) for row in rows]
            amounts = {name: [_amount(own, row[own.name]) for row in rows] for name, own in self._amounts.items()}
        except (NotPlain, KeyError):
            return None
        encoder = self._schema.encoder
        texts = {at: [row[encoder.columns[at].name] for row in rows] for at in encoder.text_columns}
        return np.array(values, encoder.dtype), texts, {name: np.array(own) for name, own in amounts.items()}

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
