"""A column of numbers, which may be written as amounts or percentages."""

import re
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from costopt._base.arrays import EXACT_IN_FLOAT64, Floats
from costopt._base.labels import listed
from costopt._base.numbers import (
    UNKNOWN,
    NumberFormat,
    cells_as_text,
    matches,
    may_be_one_unit,
    may_be_text,
    plain_floats,
    read_numbers,
    units_in,
    written_cells,
)
from costopt.data.schema.column_types.base import NUMBER_TYPES, NotPlain, lost_digits, require_missing
from costopt.data.schema.column_types.levels import number_in
from costopt.data.schema.column_types.quantity import Quantity

# A float holds any 15 digits exactly.
_PLAIN_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?", re.ASCII)
_PLAIN_AMOUNT = re.compile(r"[$£€]?(\d{1,15}|[1-9]\d{0,2}(,\d{3}){1,4})(\.\d+)?", re.ASCII)
_THREE_DIGITS_AFTER_A_MARK = r"\d[.,]\d{3}(\D|$)"
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)

# A plain number in a column of percentages is suspect at ten times the largest in training, or well past 100%.
_TIMES_THE_LARGEST_SHARE = 10
_PAST_THE_WHOLE = 1.5
# A wrong guess at the decimal mark is out by a factor of 1,000, so a factor of 100 is suspect.
_TIMES_THE_LARGEST_GUESS = 100
# The limit for a model that lacks its largest value. An unclear cell has three digits at most before its mark.
_LARGEST_UNCLEAR_NUMBER = 999


@dataclass(frozen=True)
class NumberColumn(Quantity):
    """A column of numbers, with how training wrote them."""

    written: NumberFormat = UNKNOWN  # The decimal and thousands marks of training.
    percent: float = 0  # If training had percentages, the largest of them as a share.
    dtype: str | None = None  # The dtype that a preprocessor got.
    given: NumberFormat = UNKNOWN  # What is known of the marks of the rows at hand. It is not saved.
    unit: str = ""  # The currency or percent sign of training.
    largest: float = 0  # If the decimal mark was a guess, the largest value of training.
    suffix: str = ""  # A word that followed the numbers, such as "month". It may also be in the plural.

    def settled(self, telling: pd.Series) -> "NumberColumn":
        """A copy that reads every part of a table alike, in the format that the `telling` cells show.

        Those are a few cells from all the parts, such as 0,5, which show the decimal mark.
        """
        return replace(self, given=self.given.settled(written_cells(telling), self.written))

    def floats(self, column: pd.Series, is_money: bool = False) -> Floats:
        """Each cell's number, or NaN for a gap. Other text, and a unit or a scale unlike training's, are refused.

        With `is_money`, a cell that has two readings, such as 1.850, is refused even if training had to guess too.
        """
        if column.dtype.kind == "c":
            raise ValueError(f"Complex data not supported, as in the column {self.name!r}.")
        if column.name != self.name:
            column = column.rename(self.name)  # The errors name the column as training did.

        bare_cells = without_suffix(self._without_marks(column), self.suffix)
        values, is_unread = read_numbers(bare_cells, self.given, self.written, is_money)

        self._require_read(column, is_unread)
        self._require_same_unit(bare_cells, values)
        self._require_same_scale(column, values)
        return values

    def _without_marks(self, column: pd.Series) -> pd.Series:
        """The cells with gaps in place of `marks` such as "?" or -999, which must not sway the choice of a format."""
        if not self.marks:
            return column
        return column.mask(column.isin(self._marks_as_cells))

    def _require_same_unit(self, cells: pd.Series, values: Floats) -> None:
        """Refuse a currency or a percent sign that differs from training's."""
        if not may_be_text(cells):
            return
        text = cells_as_text(cells)
        if plain_floats(text) is not None:
            return
        amounts = pc.unique(text.filter(pa.array(~np.isnan(values))))
        units = units_in(amounts)
        training_unit = "%" if self.percent else self.unit
        if not units:
            return
        if len(units) == 1 and may_be_one_unit(units[0], training_unit):
            return
        # A column of plain numbers takes any one currency, since it may well have been in that.
        if not training_unit and len(units) == 1 and units != ["%"]:
            return
        held = f"amounts in {training_unit}" if training_unit else "plain numbers"
        raise ValueError(
            f"The column {self.name!r} held {held} in training, but now has {listed(units)}. Convert its values to "
            "the unit of training, and write them as then."
        )

    def _require_same_scale(self, column: pd.Series, values: Floats) -> None:
        """Refuse plain numbers above `_limit`, such as 13.5 where training had 13.5%.

        A cell that is written as training's were may be of any size.
        """
        if not self._limit:
            return
        large_cells = column[np.abs(values) > self._limit]
        if not len(large_cells):
            return
        if self.percent:
            as_in_training = "%"
            reading = "13.5% was read as 0.135"
            cure = "Add the % sign, or divide them by 100"
        else:
            as_in_training = _THREE_DIGITS_AFTER_A_MARK
            reading = f"{self.written.unclear!r} was read by a guess"
            cure = "Write them as then, or train again"
        if not matches(written_cells(large_cells), as_in_training).all():
            raise ValueError(
                f"The column {self.name!r} has plain numbers above {self._limit:.3g}, far beyond those of training, "
                f"where {reading}. {cure}."
            )

    def parse(self, column: pd.Series) -> NDArray[Any]:
        """Each cell's number, as a float.

        An older model ranks a column among its `knots`, which are values of training. If those are too long for floats,
        the result is an array of objects, in which long whole numbers keep all their digits.
        """
        values = self.floats(column)
        if not self.has_long_knots:
            return values
        long_rows = np.flatnonzero(np.isfinite(values) & (np.abs(values) >= EXACT_IN_FLOAT64))
        if column.dtype.kind == "f" and len(long_rows):
            raise lost_digits(self.name)
        exact_values = values.astype(object)
        for row, cell in zip(long_rows, column.iloc[long_rows], strict=True):
            number = number_in(str(cell).strip())
            exact_values[row] = int(number) if number else int(values[row])
        return exact_values

    def parse_cell(self, cell: Any) -> float:
        """One cell's number, or NaN. It raises `NotPlain` if `floats` might refuse the cell or read it otherwise."""
        if isinstance(cell, str):
            return self._parse_text_cell(cell)
        if type(cell) not in NUMBER_TYPES:
            require_missing(cell)
            return np.nan
        # An int may be too large to become a float, so it is compared as it is.
        number = cell if type(cell) is int else float(cell)
        limit = self._limit if self._limit else _LARGEST_FLOAT32
        if abs(number) > limit or cell in self._marks_as_cells:
            raise NotPlain
        return float(cell)

    def _parse_text_cell(self, cell: str) -> float:
        """The number in text such as "-12.5", or in "$1,250.00" where training showed a decimal point."""
        if self.given != UNKNOWN or self.written.decimal == "," or self.percent or self._limit or cell in self.marks:
            raise NotPlain
        if _PLAIN_NUMBER.fullmatch(cell):
            return float(cell)
        has_decimal_point = self.written.decimal == "." and not self.written.unclear
        if not has_decimal_point or not _PLAIN_AMOUNT.fullmatch(cell):
            raise NotPlain
        if self.unit and cell[0] in "$£€" and cell[0] != self.unit:
            raise NotPlain
        return float(cell.lstrip("$£€").replace(",", ""))

    def encode(self, values: NDArray[Any]) -> list[Floats]:
        """The numbers as the trees get them, in a list of one array."""
        if self.knots and (np.abs(values.astype(float)) > _LARGEST_FLOAT32).any():
            # A rank would hide a number that float32 cannot hold. Left as it is, it is refused by the encoder.
            return [values.astype(float)]
        return super().encode(values)

    def typed(self, column: pd.Series) -> Any:
        """The numbers in the dtype that a preprocessor got in training, or as floats if that cannot hold them."""
        has_training_dtype = column.dtype.kind in "biuf" and self.dtype in (None, str(column.dtype))
        if has_training_dtype and self.is_plain:
            return column
        values = self.floats(column)
        if self.dtype is None:
            return values.astype(float)
        with np.errstate(all="ignore"):
            converted = values.astype(self.dtype)
        if converted.dtype.kind == "f" or np.array_equal(converted, values):
            return converted
        return values  # Whole numbers cannot hold these fractions or gaps.

    def to_json(self) -> dict[str, Any]:
        written = {name: value for name, value in asdict(self.written).items() if value is not None}
        return super().to_json() | {"written": written}

    @property
    def is_plain(self) -> bool:
        """Whether cells that are numbers already need no check or change."""
        has_numeric_marks = len(self._marks_as_cells) > len(self.marks)
        return not self._limit and not has_numeric_marks

    @cached_property
    def _marks_as_cells(self) -> list[Any]:
        """Each mark as text, and a mark such as -999 also as a number."""
        numbers = [number_in(mark) for mark in self.marks]
        return [*self.marks, *(number for number in numbers if number is not None)]

    @cached_property
    def _limit(self) -> float:
        """The size above which a plain number is probably in another unit than training's. 0 is no limit."""
        if self.percent:
            return min(_TIMES_THE_LARGEST_SHARE * self.percent, _PAST_THE_WHOLE * max(self.percent, 1))
        if not self.written.unclear:
            return 0
        if self.largest:
            return _TIMES_THE_LARGEST_GUESS * self.largest
        return _LARGEST_UNCLEAR_NUMBER


def without_suffix(column: pd.Series, suffix: str) -> pd.Series:
    """The cells without a word after their number, in the singular or the plural: "36 months" becomes "36"."""
    if not suffix or not may_be_text(column):
        return column
    bare_text = pc.replace_substring_regex(cells_as_text(column), rf"(?i)([\d.,])\s*{suffix}s?$", r"\1")
    return pd.Series(bare_text.to_numpy(zero_copy_only=False), index=column.index, dtype=object, name=column.name)
