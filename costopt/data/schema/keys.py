"""A column by which rows are grouped, as in `by` and `per`. Cells with the same value get the same key."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from costopt._base.numbers import cells_as_text, matches, may_be_text, written_cells
from costopt._base.tables import CellError
from costopt.data.features.ranks import EXACT_IN_FLOAT64
from costopt.data.schema.column_types import CategoryColumn, ColumnType, NumberColumn, Quantity
from costopt.data.schema.schema import Schema
from costopt.data.schema.type_inference import Inference, Stated

_MOST_CODES = 50  # So many whole numbers still get a segment each.


@dataclass(frozen=True)
class Keys:
    """Text is read as `type`. Its keys are its numbers if `are_numbers`, and otherwise each value's first spelling."""

    type: Quantity | None = None
    are_numbers: bool = False

    @classmethod
    def of(cls, schema: Schema, cells: pd.Series) -> "Keys":
        if not may_be_text(cells) or isinstance(cells.dtype, pd.CategoricalDtype) or cells.isna().all():
            return cls()
        name = "values" if cells.name is None else str(cells.name)
        number = schema.numbers(name)
        number = replace(number, given=number.given.settled(written_cells(cells), number.written))
        own = schema.by_name.get(name)
        with suppress(CellError):  # Bands that were made from a column keep its name, but hold other cells.
            if isinstance(own, Quantity | CategoryColumn):
                return cls._read_as(number if isinstance(own, NumberColumn) else own, cells)
        found = Inference(cells, name, Stated(formats={name: number.given}), for_preprocessor=True).decide()
        if isinstance(found, NumberColumn):
            return cls._read_as(replace(number, marks=found.marks), cells)
        return cls()

    @classmethod
    def _read_as(cls, own: ColumnType, cells: pd.Series) -> "Keys":
        if not isinstance(own, Quantity):
            return cls()
        values, text = np.unique(own.floats(cells)), cells_as_text(cells)
        if not isinstance(own, NumberColumn):
            return cls(own)
        if (np.abs(values[np.isfinite(values)]) >= EXACT_IN_FLOAT64).any():  # Floats would merge these.
            return cls()
        are_codes = len(values) <= _MOST_CODES and not matches(text, r"\D").any()
        return cls(own, bool(matches(text, r"\d").any()) and not are_codes)

    def __call__(self, column: pd.Series) -> pd.Series:
        if self.type is None:
            return column
        values = self.type.floats(column)
        if self.are_numbers:
            numbers = pd.Series(values, column.index, name=column.name)
            return numbers if np.isinf(values).any() or (np.nan_to_num(values) % 1).any() else numbers.astype("Int64")
        codes, _ = pd.factorize(values, sort=True)
        spellings = column[codes >= 0].groupby(codes[codes >= 0]).first().tolist()
        return pd.Series(pd.Categorical.from_codes(codes, spellings), column.index, name=column.name)


def keys_of(schema: Schema, column: pd.Series) -> pd.Series:
    return Keys.of(schema, column)(column)
