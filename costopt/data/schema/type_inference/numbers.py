"""The readers of numbers: as they are, as amounts in text, and before a word such as "months".

`column.text` holds each distinct cell once, as Arrow text. A format's `unclear` is a cell such as "1,234", which either
decimal mark would fit. It is set only if the mark had to be guessed.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from costopt._base.arrays import EXACT_IN_FLOAT64, Floats
from costopt._base.labels import listed
from costopt._base.numbers import (
    N_PROBES,
    PASS_NUMBERS,
    TwoReadings,
    matches,
    may_be_text,
    plain_floats,
    units_in,
    without_missing_words,
)
from costopt._base.tables import CellError
from costopt._base.wording import Advice
from costopt.data.schema.column_types import NumberColumn, without_suffix
from costopt.data.schema.type_inference.score import EVERYTHING, MANY_VALUES, NOTHING, Score
from costopt.data.schema.type_inference.training_column import TrainingColumn

ZERO_PADDED = r"^0\d+$"
_TOO_LONG_FOR_A_FLOAT = r"^-?\d{16,}$"  # A float holds any 15 digits exactly.
_NUMBER_AND_WORD = r"^[-+]?\d[\d.,]* ?(?P<word>\pL{1,20}[²³]?)$"


def score_numbers(column: TrainingColumn) -> Score:
    """Count the cells that are numbers, or that spell one, such as $3,425.00 or 13.5%."""
    if column.holds_numbers:
        return EVERYTHING
    if not column.has_text_to_parse:
        return NOTHING
    return Score.of(column.text, column.is_amount)


def as_numbers(column: TrainingColumn) -> NumberColumn:
    """A column of numbers, with the marks and the unit in which its text writes them."""
    written = column.number_format
    unit = ""
    percent = 0.0
    note = "numbers"
    if not column.holds_numbers:
        unit = _unit_of(column)
        percent = _largest_share(column)
        note += _how_written(unit, written.decimal)
        if written.unclear:
            _warn_of_unclear_mark(column)

    values, is_unread = column.as_numbers
    marks = column.take_as_marks(is_unread, "numbers")

    largest = 0.0  # After a guess at the decimal mark, new numbers far above training's largest can be refused.
    if written.unclear:
        largest = _rounded_up(float(np.nanmax(np.abs(values))))
        # The model needs only the shape of the unclear cell, and so keeps none of its digits.
        written = replace(written, unclear=re.sub(r"\d", "1", written.unclear))
    dtype = _dtype_name(column.cells.dtype, values)
    return NumberColumn(
        column.name, note, marks, written=written, percent=percent, dtype=dtype, unit=unit, largest=largest
    )


def score_numbers_before_a_word(column: TrainingColumn) -> Score:
    """Count the cells that are numbers without the word that follows most of them, as in "36 months"."""
    if column.stated_kind == "number":
        may_apply = may_be_text(column.cells) and len(column.text) > 0
    else:
        # A few such values serve as well as levels.
        may_apply = column.has_text_to_parse and not column.for_preprocessor and len(column.text) >= MANY_VALUES
    if not may_apply or not _suffix_of(column.text):
        return NOTHING
    if column.stated_kind == "number":
        return EVERYTHING  # Any cell that is left unread is then refused by name.
    return score_numbers(_without_its_word(column))


def as_numbers_before_a_word(column: TrainingColumn) -> NumberColumn:
    """A column of numbers, which is read without the word that follows them."""
    suffix = _suffix_of(column.text)
    numbers = as_numbers(_without_its_word(column))
    return replace(numbers, note=f"{numbers.note}, before the word {suffix!r}", suffix=suffix)


def _without_its_word(column: TrainingColumn) -> TrainingColumn:
    bare_cells = without_suffix(column.cells, _suffix_of(column.text))
    return replace(column, sample=bare_cells, others=None)


def as_money(column: TrainingColumn) -> NumberColumn:
    """A column that costs or weights are read from. What would be a doubt in a feature is refused here."""
    written = column.number_format
    if written.unclear:
        raise TwoReadings(written.doubt(column.name) + _how_to_settle_mark(column))
    if not may_be_text(column.cells):
        return NumberColumn(column.name, written=written)
    _, is_unread = column.as_numbers
    if is_unread.any():
        unread_cells = column.cells[is_unread].astype(object)
        examples = listed(unread_cells.unique().tolist(), 5)
        message = (
            f"The column {column.name!r} must hold finite numbers, but has {examples}. Correct or drop those rows."
        )
        raise CellError(message, unread_cells, "numbers")
    return NumberColumn(column.name, written=written, percent=_largest_share(column), unit=_unit_of(column))


def floats_if_plain(cells: Any) -> Floats | None:
    """Arrow text as floats if every cell is a plain number or missing, and otherwise None.

    A cell such as "007", or one with more digits than a float holds, is not plain: as a float it would lose something.
    The reader of files uses this to hold plain numbers in less memory.
    """
    values = plain_floats(cells)
    if values is None:
        values = plain_floats(without_missing_words(cells))
        if values is None or np.isnan(values).all():  # "None" in every row may yet be a level.
            return None
    # Each pattern is slow, and so follows a quick test.
    if matches(cells.filter(pc.starts_with(cells, "0")), ZERO_PADDED).any():
        return None
    if (np.abs(values) >= EXACT_IN_FLOAT64).any() and matches(cells, _TOO_LONG_FOR_A_FLOAT).any():
        return None
    return values


def _unit_of(column: TrainingColumn) -> str:
    """The currency or percent sign of the amounts, or "" if they have none. Several are refused."""
    is_read = ~np.isnan(column.number_format.parse(column.text))
    units = units_in(column.text.filter(pa.array(is_read)))
    if len(units) > 1:
        raise ValueError(
            f"The column {column.name!r} mixes {listed(units)}, so its amounts cannot be compared. Convert them to "
            "one unit, or if they are categories pass " + column.stating("category") + "."
        )
    return units[0] if units else ""


def _largest_share(column: TrainingColumn) -> float:
    """The largest percentage as a share, rounded up. It is 0 if there are none."""
    percentages = column.text.filter(pa.array(matches(column.text, "%")))
    shares = np.abs(column.number_format.parse(percentages))
    return _rounded_up(float(shares[np.isfinite(shares)].max(initial=0)))


def _how_written(unit: str, decimal: str | None) -> str:
    """The end of the column's note, such as ", from amounts in $"."""
    if unit == "%":
        return ", from percentages: 13.5% is 0.135"
    words = ""
    if unit:
        words += f", from amounts in {unit}"
    if decimal == ",":
        words += ", with decimal commas"
    return words


def _warn_of_unclear_mark(column: TrainingColumn) -> None:
    """Tell the user that a cell such as 1,234 has two readings, and which was taken."""
    warning = column.number_format.warning(column.name)
    cure = _how_to_settle_mark(column)
    column.remarks.two_readings = column.number_format.doubt(column.name) + cure
    column.remarks.doubts.append(warning + cure)
    # All that follows the column's name shows a cell's value, so it is noted as a quote, which no model saves.
    column.remarks.quotes.append(warning.removeprefix(f"In the column {column.name!r}, ").strip())


def _how_to_settle_mark(column: TrainingColumn) -> str:
    """A sentence that tells the user how to state this column's decimal mark, worded for Python and for flags."""
    in_python = f"{PASS_NUMBERS}, or pass {column.stating('1.234,5', '1,234.5')}"
    return Advice(in_python, PASS_NUMBERS.in_flags) + " to settle it."


def _dtype_name(dtype: Any, values: Floats) -> str:
    """The dtype that a preprocessor gets: the column's own, if NumPy can hold these values in that."""
    numpy_dtype = getattr(dtype, "numpy_dtype", dtype)
    if numpy_dtype.kind == "f":
        return numpy_dtype.name
    if numpy_dtype.kind in "biu" and not np.isnan(values).any():
        return numpy_dtype.name
    return "float64"


def _suffix_of(text: Any) -> str:
    """The word that follows a number in most of these cells, in the singular. It is "" if there is none, or several."""
    if not matches(text[:N_PROBES], _NUMBER_AND_WORD).any():
        return ""
    has_word = matches(text, _NUMBER_AND_WORD)
    if has_word.mean() <= 0.5:
        return ""
    words = pc.extract_regex(text.filter(pa.array(has_word)), _NUMBER_AND_WORD).field("word").unique().to_pylist()
    singulars = {_singular(word.lower()) for word in words}
    if len(singulars) != 1 or units_in(text):  # A currency is part of an amount.
        return ""
    return singulars.pop()


def _singular(word: str) -> str:
    """The word without a final s. An s by itself is the unit of seconds."""
    return word if word == "s" else word.removesuffix("s")


def _rounded_up(value: float) -> float:
    """The value rounded up to two digits, so that a model holds no row's own value."""
    if not 0 < value < np.inf:
        return value
    decimals = 1 - int(np.floor(np.log10(value)))
    scale = 10.0**decimals
    two_digits = float(np.ceil(round(value * scale, 6)))  # Without `round`, a float's last bit could add one.
    return round(two_digits / scale, decimals)
