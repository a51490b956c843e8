"""A column by which rows are grouped, as in `by` and `per`. Cells with the same value get the same key."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from costopt._base.arrays import EXACT_IN_FLOAT64
from costopt._base.numbers import cells_as_text, matches, may_be_text
from costopt._base.tables import CellError
from costopt.data.schema.column_types import CategoryColumn, NumberColumn, Quantity
from costopt.data.schema.schema import Schema
from costopt.data.schema.type_inference import Inference, Stated

_MOST_CODES = 50  # Up to so many whole numbers get a segment each in a report, so they are taken for codes.


@dataclass(frozen=True)
class Keys:
    """How a column's cells become keys, so that "$5" and "$5.00" fall into one group.

    `type` reads the text as numbers, dates or durations. With `are_numbers`, both those cells have the key 5. Without
    it, both have the text of whichever comes first. Without a type, the cells are their own keys.
    """

    type: Quantity | None = None
    are_numbers: bool = False

    @classmethod
    def of(cls, schema: Schema, cells: pd.Series) -> "Keys":
        """Choose how these cells become keys: as training read the column of their name, or else by their text."""
        if not may_be_text(cells) or isinstance(cells.dtype, pd.CategoricalDtype) or cells.isna().all():
            return cls()
        name = "values" if cells.name is None else str(cells.name)
        number_type = schema.numbers(name).settled(cells)  # It has the decimal mark that these cells show.

        training_type = schema.by_name.get(name)
        if isinstance(training_type, CategoryColumn):
            return cls()
        with suppress(CellError):  # Bands such as "18-25" may have the name of the column that they came from.
            if isinstance(training_type, NumberColumn):
                return cls._for_numbers(number_type, cells)
            if isinstance(training_type, Quantity):
                training_type.floats(cells)  # It raises unless the cells are such dates or durations.
                return cls(training_type)

        stated = Stated(formats={name: number_type.given})
        inferred_type = Inference(cells, name, stated, for_preprocessor=True).decide()
        if isinstance(inferred_type, NumberColumn):
            return cls._for_numbers(replace(number_type, marks=inferred_type.marks), cells)
        return cls()

    @classmethod
    def _for_numbers(cls, number_type: NumberColumn, cells: pd.Series) -> "Keys":
        """The keys of text that spells numbers. A few codes, and true and false, keep their spelling."""
        values = np.unique(number_type.floats(cells))
        if (np.abs(values[np.isfinite(values)]) >= EXACT_IN_FLOAT64).any():  # Floats would merge these.
            return cls()
        text = cells_as_text(cells)
        are_codes = len(values) <= _MOST_CODES and not matches(text, r"\D").any()
        has_digits = bool(matches(text, r"\d").any())
        return cls(number_type, are_numbers=has_digits and not are_codes)

    def __call__(self, column: pd.Series) -> pd.Series:
        """Each cell's key."""
        if self.type is None:
            return column
        values = self.type.floats(column)
        if self.are_numbers:
            numbers = pd.Series(values, index=column.index, name=column.name)
            are_whole = not np.isinf(values).any() and not (np.nan_to_num(values) % 1).any()
            return numbers.astype("Int64") if are_whole else numbers

        codes, _ = pd.factorize(values, sort=True)
        is_filled = codes >= 0
        first_spellings = column[is_filled].groupby(codes[is_filled]).first().tolist()
        return pd.Series(pd.Categorical.from_codes(codes, first_spellings), index=column.index, name=column.name)


def keys_of(schema: Schema, column: pd.Series) -> pd.Series:
    """Each cell's key, for a column that is at hand as a whole."""
    return Keys.of(schema, column)(column)
