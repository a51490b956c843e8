"""Numbers held as text, such as $3,425.00, 1.850 € and 13.5%. Only `NumberFormat.settled` chooses a decimal mark.

In this file, `text` and `cells` are Arrow arrays of strings, and a `column` is a pandas Series.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from costopt._base.arrays import Floats, Mask
from costopt._base.wording import Advice

# What pandas reads as missing, in lower case. In a column of text such a word can be a level: NA may be Namibia.
MISSING_WORDS = ("", "na", "n/a", "nan", "-nan", "null", "none", "#n/a", "#na", "<na>")
CURRENCY_WORDS = r"CZK|HUF|RON|RUB|TRY|KRW|HKD|SGD|kr\.?|zł|Kč|Ft|lei|Rs\.?|Fr\.|円|元"
CURRENCY = (
    rf"(?:[A-Z]{{0,2}}\p{{Sc}}|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|SEK|NOK|DKK|PLN|BRL|MXN|ZAR|{CURRENCY_WORDS})"
)
# Other ways to write one currency. A bare $ is taken for the dollar of the United States.
_SAME_CURRENCY = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "INR": "₹", "Rs": "₹", "PLN": "zł", "CZK": "Kč"}
_SAME_CURRENCY |= {"￥": "¥", "円": "JPY", "元": "CNY"}
_SHARED_SIGN = {"JPY": "¥", "CNY": "¥", "SEK": "kr", "NOK": "kr", "DKK": "kr"}  # Several currencies have these signs.
SHEET_ERROR = r"^(#[\pL0/_¡¿. ]+[!?]|#N[/.]?[A-Z]|#+|Err:\d+)$"  # As a spreadsheet shows one, in any language.
_VALUE_OF_WORD = {"true": 1, "false": 0, "inf": np.inf, "infinity": np.inf, "-inf": -np.inf, "-infinity": -np.inf}
_GAPS = " \u00a0\u2009\u202f"  # A space, and its narrow and non-breaking forms.
_HAS_MARK = r"\d[.,]|(^|[^a-z])[.,]\d"  # A point or a comma in a number. The point in "kr.5" belongs to the word.
# An amount such as $1,850. Where these currencies are at home, a comma stands between thousands.
# Brazil's R$ is not among them.
_COMMA_AFTER_DOLLARS = r"(^|[^R])([$£¥￥₹₩]|USD|GBP|JPY|INR)[^\d]*\d+,"
# A number such as 1.850, with a decimal point and no currency.
_BARE_POINT = r"^[-+−(]?\d+\.\d+([eE][-+]?\d+)?(\D?%)?\)?$"
_UNUSUAL_DECIMAL = {",": ",", ";": "."}  # By a file's separator, the decimal mark that seldom goes with it.
_TELLING_CELLS = 20  # So many of each kind are kept, so that one slip does not weigh as much as all the sound cells.
N_PROBES = 20  # A test is tried on so many cells first. A column that fails it nearly always does so among them.
PASS_NUMBERS = Advice("Convert it to numbers", "Pass --decimal ',' or --decimal '.'")


class TwoReadings(ValueError):
    """Numbers or times that read differently under the two decimal marks."""


@dataclass(frozen=True)
class NumberFormat:
    """What is known of how some numbers are written.

    `separator` stands between the cells of their file. It is "" in a workbook, and None in Parquet or a DataFrame.
    `unclear` is set if the decimal mark is only a guess: it is then a cell that either mark would fit, such as 1.850.
    """

    decimal: str | None = None
    thousands: str | None = None
    separator: str | None = None
    unclear: str | None = None

    def settled(self, text: Any, saved: "NumberFormat | None" = None) -> "NumberFormat":
        """The format of these cells, with their decimal mark decided as far as it can be.

        The mark is the one stated here, or else the one that fits more cells, or else the one `saved` in training, or
        else the point where that is customary, as in $1,850. Failing all those it is a guess, and `unclear` is set.
        If no amount has a point or a comma, nothing needs deciding, and the saved mark stands even if that is None.
        """
        if self.decimal is not None:
            return self
        if saved is None:
            saved = NumberFormat()
        separator = saved.separator if self.separator is None else self.separator
        as_saved = replace(saved, separator=separator, unclear=None)

        marked_cells = _cells_where(text, matches(text, _HAS_MARK))
        fits_point = matches(marked_cells, _amount_pattern(".", saved.thousands))
        fits_comma = matches(marked_cells, _amount_pattern(",", saved.thousands))
        if (fits_point != fits_comma).any():
            # Some cell, such as 0,5, fits only one mark. Where such cells disagree, the fewer are the slips.
            decimal = "," if fits_comma.sum() > fits_point.sum() else "."
            return replace(as_saved, decimal=decimal)

        ambiguous_cells = _cells_where(marked_cells, fits_point)  # Either mark fits these, as it does 1.850.
        if not len(ambiguous_cells):
            return as_saved
        if saved._is_sure_under(separator):  # A mark that training only guessed settles nothing.
            return as_saved

        has_ordinary_reading = _reads_with_a_point(ambiguous_cells, separator, saved.decimal)
        if has_ordinary_reading.all():
            return replace(as_saved, decimal=".")
        example = pc.min(_cells_where(ambiguous_cells, ~has_ordinary_reading)).as_py()
        return replace(as_saved, decimal=saved._decimal_or_point, unclear=example)

    def _is_sure_under(self, separator: str | None) -> bool:
        """Whether this format's decimal mark was no guess, and still holds for a file with this separator."""
        if not self.decimal or self.unclear:
            return False
        if separator is None or separator == self.separator:
            return True
        return _UNUSUAL_DECIMAL.get(separator) != self.decimal

    @property
    def _decimal_or_point(self) -> str:
        return self.decimal if self.decimal else "."

    @property
    def readings(self) -> str:
        """A sentence that gives both readings of the unclear cell."""
        cell = pa.array([self.unclear])
        with_point = parse_amounts(cell, ".")[0]
        with_comma = parse_amounts(cell, ",")[0]
        return f"{self.unclear!r} could be {with_point:.10g} or {with_comma:.10g}."

    def doubt(self, name: Any) -> str:
        """The start of a message, such as "In the column 'fee', '1.850' could be 1.85 or 1850. "."""
        return f"In the column {name!r}, {self.readings} "

    def warning(self, name: Any) -> str:
        """The words of `doubt`, followed by the reading that is taken."""
        value = self.parse(pa.array([self.unclear]))[0]
        return f"{self.doubt(name)}It is read as {value:.10g}. "

    def parse(self, text: Any) -> Floats:
        """The number in each cell, read in this format, or NaN."""
        return parse_amounts(text, self._decimal_or_point, self.thousands)


UNKNOWN = NumberFormat()


def _reads_with_a_point(cells: Any, separator: str | None, saved_decimal: str | None) -> Mask:
    """Which of these cells, that either mark would fit, ordinarily have the point as their decimal mark.

    $1,850 has it anywhere. A bare 1.850 has it unless it comes from a workbook, or a text file not separated by commas.
    In a file that is separated by commas, 1,850 has it too, and so is 1850, unless training had a decimal comma.
    """
    is_ordinary = matches(cells, _COMMA_AFTER_DOLLARS)
    if separator in (None, ","):
        is_ordinary = is_ordinary | matches(cells, _BARE_POINT)
    if separator == "," and saved_decimal != ",":
        # In a file with commas between its cells, a comma in a number stands between thousands.
        is_ordinary = is_ordinary | matches(cells, ",")
    return is_ordinary


def _cells_where(text: Any, is_kept: Mask) -> Any:
    return text.filter(pa.array(is_kept))


def cells_as_text(column: pd.Series) -> Any:
    """An Arrow array of the cells without their outer spaces, with nulls for the missing ones."""
    if not isinstance(column.dtype, pd.StringDtype | pd.ArrowDtype) and pd.api.types.infer_dtype(column) != "string":
        column = column.astype(object).map(str, na_action="ignore").astype(object)
    return pc.utf8_trim_whitespace(pa.array(column, from_pandas=True).cast(pa.string()))


def may_be_text(column: Any) -> bool:
    """Whether this is a Series of a type that can hold text."""
    return isinstance(column, pd.Series) and column.dtype.kind in "OU"


def written_cells(column: pd.Series) -> Any:
    """Like `cells_as_text`, but with nulls also for the cells that are not text. A true number has no marks."""
    if pd.api.types.infer_dtype(column) == "string":
        return cells_as_text(column)
    cells = column.astype(object)
    is_text = np.array([isinstance(cell, str) for cell in cells], bool)
    return cells_as_text(cells.where(is_text))


def matches(text: Any, pattern: str) -> Mask:
    """Which cells of an Arrow array have a match of the pattern. A missing cell has none."""
    if not len(text):  # On few cells, nearly all the time goes into compiling the pattern.
        return np.zeros(0, bool)
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def as_missing(text: Any, marks: Any) -> Any:
    """The cells, with a null for each that is one of these marks."""
    is_mark = pc.is_in(text, pa.array(marks, pa.string()))
    if not pc.any(is_mark).as_py():
        return text
    return pc.if_else(is_mark, pa.scalar(None, pa.string()), text)


def without_missing_words(text: Any) -> Any:
    """The cells, with a null for each of the `MISSING_WORDS`, in any letter case."""
    is_missing = pc.is_in(pc.ascii_lower(text), pa.array(MISSING_WORDS))
    return pc.if_else(is_missing, pa.scalar(None, pa.string()), text)


def _amount_pattern(decimal: str, thousands: str | None) -> str:
    """A regular expression for a whole cell that is an amount with this decimal mark, with any sign and unit."""
    other_mark = "," if decimal == "." else "."
    group_marks = {other_mark, *"'’", *_GAPS}
    if thousands:
        group_marks.add(thousands)
    group_marks.discard(decimal)
    groups = "|".join(sorted(rf"(?:\Q{between}\E\d{{3}})+" for between in group_marks))

    whole_forms = [r"\d+", rf"[1-9]\d{{0,2}}(?:{groups})"]
    if decimal == ".":
        whole_forms.append(r"[1-9]\d?(?:,\d\d)+,\d{3}")  # India's lakhs and crores, as in 12,34,567.
    whole = f"(?:{'|'.join(whole_forms)})"

    mark = re.escape(decimal)
    fraction = rf"(?:{mark}(?:\d*|[-–—]{{1,2}}))"  # 5,- is five and no cents.
    exponent = r"(?:[eE][-+]?\d+)"
    digits = rf"(?:{whole}{fraction}?|{mark}\d+){exponent}?"
    unit = rf"(?:[{_GAPS}]*(?:{CURRENCY}|%)[{_GAPS}]*)?"
    amount = f"{unit}{digits}{unit}"

    with_any_sign_before = rf"(?:{unit}[-+−])?{amount}"
    in_brackets = rf"{unit}\({amount}\){unit}"
    with_minus_after = f"{amount}-"
    return f"^(?:{with_any_sign_before}|{in_brackets}|{with_minus_after})$"


def plain_floats(text: Any) -> Floats | None:
    """The cells as floats, or None unless every cell is a number as Python writes it."""
    with suppress(pa.ArrowInvalid):
        # Arrow is slow to fail on a long column, so a few cells are tried first.
        text[:N_PROBES].cast(pa.float64())
        return np.asarray(text.cast(pa.float64()))
    return None


def parse_amounts(text: Any, decimal: str = ".", thousands: str | None = None) -> Floats:
    """The number in each cell, or NaN where a cell is no amount. Brackets make it negative, and 13.5% is 0.135."""
    plain_values = plain_floats(_with_decimal_point(text, decimal))
    if plain_values is not None:
        return plain_values

    is_amount = matches(text, _amount_pattern(decimal, thousands))
    values = np.full(len(text), np.nan)
    values[is_amount] = _values_of_amounts(_cells_where(text, is_amount), decimal)
    values[matches(text, "%")] /= 100
    values[~is_amount] = _values_of_words(_cells_where(text, ~is_amount))
    return values


def _with_decimal_point(text: Any, decimal: str) -> Any:
    """The cells with a point as their decimal mark. Any other point is spoilt, so that it cannot pass for that mark."""
    if decimal == ".":
        return text
    return pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")


def _values_of_amounts(amounts: Any, decimal: str) -> Floats:
    """The signed numbers in cells that are known to be amounts, whatever their units."""
    neither_sign_nor_number = rf"{CURRENCY}|[.,][-–—]+|[^-+−(\deE{decimal}]"
    signed_numbers = pc.replace_substring_regex(amounts, neither_sign_nor_number, "")
    signs = np.where(matches(signed_numbers, r"^[-−(]|-$"), -1, 1)
    digits = pc.replace_substring(pc.utf8_trim(signed_numbers, "-+−("), decimal, ".")
    return np.asarray(digits.cast(pa.float64())) * signs


def _values_of_words(cells: Any) -> Floats:
    """The numbers that words such as "true" and "inf" stand for, and NaN for any other cell."""
    words = pc.ascii_lower(pc.ascii_ltrim(cells, "+"))
    positions = pc.index_in(words, pa.array(list(_VALUE_OF_WORD))).fill_null(-1)
    return np.array([*_VALUE_OF_WORD.values(), np.nan])[np.asarray(positions)]


def units_in(text: Any) -> list[str]:
    """The currencies, and the percent sign, that these cells have. "$5", "7 USD" and "2%" give ["$", "%"].

    Beside a code, its sign is taken to mean that code. So "5 SEK" and "6 kr" give ["SEK"].
    """
    unit_by_cell = pc.extract_regex(text, f"(?P<unit>{CURRENCY}|%)").drop_null().field("unit")
    spellings = [unit.rstrip(".") for unit in unit_by_cell.unique().to_pylist()]
    units = {_SAME_CURRENCY.get(spelling, spelling) for spelling in spellings}
    signs_of_codes = {_SHARED_SIGN.get(unit) for unit in units}
    return sorted(units - signs_of_codes)


def may_be_one_unit(first: str, second: str) -> bool:
    """Whether two of `units_in` may mean the same. "kr" may be SEK or DKK, but SEK is not DKK."""
    return first in (second, _SHARED_SIGN.get(second)) or second == _SHARED_SIGN.get(first)


def telling_cells(column: pd.Series) -> pd.Series:
    """Pick a few cells from which `NumberFormat.settled` finds the same decimal mark as from the whole column.

    Cells with a mark are sorted into kinds, such as those that only a decimal comma fits, and a few of each are kept.
    A table that is read in parts is settled from the picks of all its parts, in which a part's size hardly counts.
    """
    if not may_be_text(column):
        return column.iloc[:0]
    text = written_cells(column)
    marked_rows = np.flatnonzero(matches(text, _HAS_MARK))
    marked_cells = text.take(marked_rows)
    patterns = (_amount_pattern(".", None), _amount_pattern(",", None), _COMMA_AFTER_DOLLARS, _BARE_POINT, ",", "%")
    # A cell's kind has one bit for each pattern that it matches.
    fits = [matches(marked_cells, pattern) for pattern in patterns]
    kinds = sum(fit << bit for bit, fit in enumerate(fits))
    is_left = _left_after_pairing(fits_point=fits[0], fits_comma=fits[1])
    telling_rows = pd.Series(marked_rows[is_left]).groupby(np.asarray(kinds)[is_left]).head(_TELLING_CELLS)
    return column.iloc[telling_rows]


def _left_after_pairing(fits_point: Mask, fits_comma: Mask) -> Mask:
    """Which cells are left once those that only one mark fits cancel out in pairs, all but the last pair.

    Of 1,000 cells like 1,5 and 30 like 1.5, that leaves 971 and 1. So the comma still leads when only a few are kept.
    """
    only_point = np.flatnonzero(fits_point & ~fits_comma)
    only_comma = np.flatnonzero(fits_comma & ~fits_point)
    n_pairs = max(min(len(only_point), len(only_comma)) - 1, 0)
    is_left = np.ones(len(fits_point), bool)
    is_left[only_point[:n_pairs]] = False
    is_left[only_comma[:n_pairs]] = False
    return is_left


def read_numbers(
    column: pd.Series, given: NumberFormat = UNKNOWN, saved: NumberFormat = UNKNOWN, is_money: bool = True
) -> tuple[Floats, Mask]:
    """The column's numbers, and which cells hold something else. Cells with two readings are refused.

    `given` is what is known of this column's format, and `saved` is the format that it had in training.

    `is_money` is for numbers that must never be guessed at, such as costs and weights. A feature passes False. If its
    decimal mark was a guess in training, a cell such as 1.850 is then read by the same guess.
    """
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan), np.zeros(len(column), bool)

    text = without_missing_words(cells_as_text(column))
    is_present = np.asarray(text.is_valid())
    # If nothing suggests a decimal comma and Python can read every cell, the mark is the point. That is quick to try.
    if given == UNKNOWN and saved.decimal != ",":
        plain_values = plain_floats(text)
        if plain_values is not None:
            return plain_values, np.isnan(plain_values) & is_present

    written = written_cells(column)
    number_format = given.settled(written, saved)
    if number_format.unclear and (is_money or not saved.unclear):
        raise TwoReadings(number_format.doubt(column.name) + PASS_NUMBERS + ".")
    values = number_format.parse(text)

    # True numbers among the text were written out by Python, with a decimal point.
    is_true_number = np.asarray(written.is_null()) & is_present
    if is_true_number.any():
        values = np.where(is_true_number, parse_amounts(text), values)
    return values, np.isnan(values) & is_present
