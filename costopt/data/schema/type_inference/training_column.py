"""A training column as the readers see it. Each fact about its cells is worked out once, when it is asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from costopt._base.arrays import Floats
from costopt._base.labels import listed
from costopt._base.numbers import (
    UNKNOWN,
    NumberFormat,
    cells_as_text,
    matches,
    may_be_text,
    parse_amounts,
    read_numbers,
    without_missing_words,
    written_cells,
)
from costopt._base.privacy import LONG_NUMBER, digest
from costopt._base.tables import CellError
from costopt._base.wording import COLUMN_TYPES, column_type
from costopt.data.schema.column_types import trimmed_level
from costopt.data.schema.type_inference.stated import Stated

# What pandas' `infer_dtype` calls a column of numbers.
_NUMBER_CONTENTS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_MOST_CELLS_TRIED = 2_000  # Dates are parsed one by one in each format, so an even sample chooses the format.
_FEWEST_WITH_A_MARK = 20  # A word that fewer rows have in place of a number may be a remark about somebody.
# Decimals without padding, such as 1.85 and 2.125, could all have three places by chance if there were fewer.
_FEWEST_THOUSANDS = 5


def holds_numbers(column: pd.Series) -> bool:
    """Whether the cells are numbers already, whatever the column's dtype."""
    return infer_dtype(column, skipna=True) in _NUMBER_CONTENTS


@dataclass
class Remarks:
    """What a column's user should hear about how it was read."""

    doubts: list[str] = field(default_factory=list)
    quotes: list[str] = field(default_factory=list)  # The parts of the doubts that show cells. They are never saved.
    two_readings: str | None = None  # A feature gets a warning of this, and a column of times a refusal.

    def quote(self, cells: Sequence[Any], most: int = 1) -> str:
        """Some cells as a doubt shows them. The text is noted, so that it can be left out of a saved model."""
        text = listed(cells, most)
        self.quotes.append(text)
        return text


@dataclass
class TrainingColumn:
    """One column of the training rows, with what was stated of it and what it is for."""

    sample: pd.Series  # The cells at hand. They are the whole column, unless `others` is set.
    name: str
    stated: Stated = Stated()
    for_preprocessor: bool = False
    parse_text: bool = True  # Without it, text is always categories.
    others: pd.Series | None = None  # If the table is too large to hold, its cells that could change the type.
    is_cost: bool = False
    is_time: bool = False  # A column of times may hold dates such as 20240131.
    remarks: Remarks = field(default_factory=Remarks)

    @property
    def stated_kind(self) -> str | None:
        return self.stated.kinds.get(self.name)

    @cached_property
    def cells(self) -> pd.Series:
        """The sample, followed by the `others`."""
        if self.others is None:
            return self.sample
        cells = pd.concat([self.sample, self.others], ignore_index=True)
        if isinstance(self.sample.dtype, pd.CategoricalDtype):
            return cells.astype("category")
        return cells

    @cached_property
    def content(self) -> str:
        """What pandas calls the type of the cells, such as "string", "integer" or "mixed"."""
        return infer_dtype(self.cells, skipna=True)

    @property
    def holds_numbers(self) -> bool:
        return self.content in _NUMBER_CONTENTS

    @cached_property
    def distinct(self) -> pd.Series:
        """Each cell once, without the missing ones."""
        return pd.Series(self.cells.unique(), dtype=self.cells.dtype).dropna()

    @property
    def some_distinct(self) -> pd.Series:
        """An even sample of `distinct`, for the checks that take the cells one by one."""
        step = len(self.distinct) // _MOST_CELLS_TRIED + 1
        return self.distinct.iloc[::step]

    @cached_property
    def text(self) -> Any:
        """The distinct cells as Arrow text, without words such as "NA".

        They are sorted, so that the order of the rows changes nothing.
        """
        text = pc.unique(without_missing_words(cells_as_text(self.distinct))).drop_null()
        return text.take(pc.sort_indices(text))

    @cached_property
    def some_text(self) -> Any:
        """An even sample of `text`, for the checks that take the cells one by one."""
        step = math.ceil(len(self.text) / _MOST_CELLS_TRIED)
        return self.text[::step]

    @cached_property
    def has_text_to_parse(self) -> bool:
        """Whether the cells are text that could spell numbers, dates or durations."""
        if not self.parse_text or self.holds_numbers:
            return False
        return bool(matches(self.text, r"(?i)\d|^(true|false)$").any())

    @cached_property
    def number_format(self) -> NumberFormat:
        """The decimal and thousands marks: as they were stated, or else as the cells show them."""
        stated_format = self.stated.formats.get(self.name, UNKNOWN)
        if stated_format.decimal is not None:
            return stated_format
        if not may_be_text(self.cells):
            return UNKNOWN
        text = written_cells(self.distinct)
        # Stating the kind "number" confirms that 1,850 has no decimals, as a file with commas between its cells does.
        separator = "," if self.stated_kind == "number" else None
        shown_format = stated_format.settled(text, NumberFormat(separator=separator))
        # `unclear` is a cell such as 1.850, if either decimal mark would fit all the cells.
        if shown_format.unclear and _are_thousands(text):
            other_mark = "," if "." in shown_format.unclear else "."
            return replace(shown_format, decimal=other_mark)
        return shown_format if shown_format.decimal else UNKNOWN

    @cached_property
    def is_amount(self) -> NDArray[np.bool_]:
        """Which cells of `text` spell a number with either decimal mark. A wrong mark must not make categories."""
        is_amount = ~np.isnan(self.number_format.parse(self.text))
        if is_amount.all():
            return is_amount
        other_mark = "." if self.number_format.decimal == "," else ","
        return is_amount | ~np.isnan(parse_amounts(self.text, other_mark))

    @cached_property
    def as_numbers(self) -> tuple[Floats, NDArray[np.bool_]]:
        """Each cell's number in `number_format`, and which cells hold something else."""
        return read_numbers(self.cells, replace(self.number_format, unclear=None))

    def take_as_marks(self, is_unread: NDArray[np.bool_], held: str) -> tuple[str, ...]:
        """Take the cells that were not read for marks of a missing value, with a warning, and return those marks.

        They are refused if the column's kind was stated, or if its user could have named them with --na. `held` says
        what the other cells are, such as "numbers".
        """
        unread_cells = self.cells[is_unread].astype(object)
        marks = sorted({trimmed_level(cell) for cell in unread_cells.unique()})
        if not marks:
            return ()
        if self.stated_kind is not None:
            message = (
                COLUMN_TYPES + f" says that {self.name!r} holds {held}, but it has {listed(marks, 5)}. "
                "Correct these values, or make them missing."
            )
            raise CellError(message, unread_cells, held.split()[0])
        if self.stated.is_strict:
            advice = f" If it holds categories, pass --text {self.name!r}."
            raise CellError(f"The column {self.name!r} has {listed(marks, 5)}.", unread_cells, held, advice)

        self.remarks.doubts.append(
            f"The column {self.name!r} is mostly {held}, so {self.remarks.quote(marks, 5)} counts as missing, in "
            f"{len(unread_cells):,} rows. If that is wrong, correct those rows or pass "
            + self.stating("category")
            + "."
        )
        n_rows = unread_cells.map(trimmed_level).value_counts()
        return tuple(_as_saved(mark, n_rows[mark]) for mark in marks)

    def stating(self, *kinds: object) -> str:
        """Words such as "column_types={'zip': 'category'}" for each of these kinds, with "or" between them."""
        advice = column_type(self.name, kinds[0])
        for kind in kinds[1:]:
            advice = advice + " or " + column_type(self.name, kind)
        return advice


def _as_saved(mark: str, n_rows: int) -> str:
    """A word for a missing value as a model keeps it: as a short hash, if it is rare or has a long number."""
    if n_rows < _FEWEST_WITH_A_MARK or LONG_NUMBER.search(mark):
        return digest(mark)
    return mark


def _are_thousands(text: Any) -> bool:
    """Whether the marks in cells such as 1.850 stand between thousands.

    They do if there are many, beside cells such as 950. Decimals would be written 950.000, or else 1.85.
    """
    has_mark = matches(text, r"\d[.,]\d")
    is_bare_hundreds = matches(text, r"[1-9]\d\d") & ~has_mark
    return bool(has_mark.sum() >= _FEWEST_THOUSANDS and is_bare_hundreds.any())
