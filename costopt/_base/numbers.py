"""Numbers held as text, such as $3,425.00, 1.850 € and 13.5%. Only `NumberFormat.settled` chooses a decimal mark."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from costopt._base.arrays import Floats
from costopt._base.wording import Advice

# What pandas reads as missing, in lower case. In a column of text such a word can be a level: NA may be Namibia.
MISSING_WORDS = ("", "na", "n/a", "nan", "-nan", "null", "none", "#n/a", "#na", "<na>")
CURRENCY_WORDS = r"CZK|HUF|RON|RUB|TRY|KRW|HKD|SGD|kr\.?|zł|Kč|Ft|lei|Rs\.?|Fr\.|円|元"
CURRENCY = (
    rf"(?:[A-Z]{{0,2}}\p{{Sc}}|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|SEK|NOK|DKK|PLN|BRL|MXN|ZAR|{CURRENCY_WORDS})"
)
# Signs that mean one currency. A dollar, yen or crown of one country cannot be told from another's.
_SAME_CURRENCY = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "INR": "₹", "Rs": "₹", "PLN": "zł", "CZK": "Kč"}
_SAME_CURRENCY |= dict.fromkeys(("JPY", "CNY", "￥", "円", "元"), "¥") | dict.fromkeys(("SEK", "NOK", "DKK"), "kr")
SHEET_ERROR = r"^(#[\pL0/_¡¿. ]+[!?]|#N[/.]?[A-Z]|#+|Err:\d+)$"  # As a spreadsheet shows one, in any language.
_WORDS = {"true": 1, "false": 0, "inf": np.inf, "infinity": np.inf, "-inf": -np.inf, "-infinity": -np.inf}
_GAPS = " \u00a0\u2009\u202f"
_HAS_MARK = r"\d[.,]|(^|[^a-z])[.,]\d"  # The point in "kr. 5" is none.
# Where these currencies are at home, a comma stands between thousands. Brazil's R$ is not among them.
_AS_IN_DOLLARS = r"(^|[^R])([$£¥￥₹₩]|USD|GBP|JPY|INR)[^\d]*\d+,"
_BARE_POINT = r"^[-+−(]?\d+\.\d+([eE][-+]?\d+)?(\D?%)?\)?$"
_SPEAKS_AGAINST = {",": ",", ";": "."}  # A file's separator, and the decimal mark that seldom goes with it.
PASS_NUMBERS = Advice("Convert it to numbers", "Pass --decimal ',' or --decimal '.'")


class TwoReadings(ValueError):
    """Numbers or times that read differently under the two decimal marks."""


@dataclass(frozen=True)
class NumberFormat:
    """What is known of how some numbers are written. `separator` is that of their file, or "" in a workbook."""

    decimal: str | None = None
    thousands: str | None = None
    separator: str | None = None
    unclear: str | None = None  # A cell that either mark would fit, if nothing showed that `decimal` is the right one.

    def settled(self, text: Any, saved: "NumberFormat | None" = None) -> "NumberFormat":
        """The format of these cells: as stated here, or their only reading, or as `saved`, or the ordinary one."""
        if self.decimal is not None:
            return self
        saved = saved or NumberFormat()
        separator = saved.separator if self.separator is None else self.separator
        found = replace(saved, separator=separator, unclear=None)
        marked = text.filter(pa.array(matches(text, _HAS_MARK)))
        point, comma = (matches(marked, _amount(mark, saved.thousands)) for mark in ".,")
        if (point != comma).any():  # Where cells disagree, the fewer are the slips.
            return replace(found, decimal="," if comma.sum() > point.sum() else ".")
        either = marked.filter(pa.array(point))
        is_denied = separator != saved.separator and _SPEAKS_AGAINST.get(separator or "", "") == saved.decimal
        if not len(either) or (saved.decimal and not is_denied and not saved.unclear):
            return found
        is_ordinary = matches(either, _AS_IN_DOLLARS) | (matches(either, _BARE_POINT) & (separator in (None, ",")))
        if separator == "," and saved.decimal != ",":
            is_ordinary |= matches(either, ",")
        if is_ordinary.all():
            return replace(found, decimal=".")
        return replace(
            found, decimal=saved.decimal or ".", unclear=pc.min(either.filter(pa.array(~is_ordinary))).as_py()
        )

    @property
    def readings(self) -> str:
        point, comma = (parse_amounts(pa.array([self.unclear]), mark)[0] for mark in ".,")
        return f"{self.unclear!r} could be {point:.10g} or {comma:.10g}."

    def doubt(self, name: Any) -> str:
        return f"In the column {name!r}, {self.readings} "

    def warning(self, name: Any) -> str:
        return f"{self.doubt(name)}It is read as {self.parse(pa.array([self.unclear]))[0]:.10g}. "

    def parse(self, text: Any) -> Floats:
        return parse_amounts(text, self.decimal or ".", self.thousands)


UNKNOWN = NumberFormat()


def cells_as_text(column: pd.Series) -> Any:
    """An Arrow array of the cells without their outer spaces, with nulls for the missing ones."""
    if not isinstance(column.dtype, pd.StringDtype | pd.ArrowDtype) and pd.api.types.infer_dtype(column) != "string":
        column = column.astype(object).map(str, na_action="ignore").astype(object)
    return pc.utf8_trim_whitespace(pa.array(column, from_pandas=True).cast(pa.string()))


def may_be_text(column: Any) -> bool:
    return isinstance(column, pd.Series) and column.dtype.kind in "OU"


def written_cells(column: pd.Series) -> Any:
    """The same, with nulls also for the cells that are not text. A true number has no marks."""
    if pd.api.types.infer_dtype(column) != "string":
        column = column.astype(object)
        column = column.where(np.array([isinstance(cell, str) for cell in column], bool))
    return cells_as_text(column)


def matches(text: Any, pattern: str) -> NDArray[np.bool_]:
    if not len(text):  # On few cells, nearly all the time goes into compiling the pattern.
        return np.zeros(0, bool)
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def as_missing(text: Any, marks: Any) -> Any:
    is_mark = pc.is_in(text, pa.array(marks, pa.string()))
    return pc.if_else(is_mark, pa.scalar(None, pa.string()), text) if pc.any(is_mark).as_py() else text


def without_missing_words(text: Any) -> Any:
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(MISSING_WORDS)), pa.scalar(None, pa.string()), text)


def _amount(decimal: str, thousands: str | None) -> str:
    mark, other = re.escape(decimal), "," if decimal == "." else "."
    groups = [rf"(?:\Q{between}\E\d{{3}})+" for between in {other, *"'’", *_GAPS, thousands or other} - {decimal}]
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" * (decimal == ".")
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{'|'.join(sorted(groups))}){lakhs})"
    digits = rf"(?:{whole}(?:{mark}(?:\d*|[-–—]{{1,2}}))?|{mark}\d+)(?:[eE][-+]?\d+)?"  # 5,- is five and no cents.
    unit = rf"(?:[{_GAPS}]*(?:{CURRENCY}|%)[{_GAPS}]*)?"
    amount = f"{unit}{digits}{unit}"
    return rf"^(?:(?:{unit}[-+−])?{amount}|{unit}\({amount}\){unit}|{amount}-)$"


def plain_floats(text: Any) -> Floats | None:
    """None unless every cell is a number as Python writes it."""
    with suppress(pa.ArrowInvalid):
        text[:20].cast(pa.float64())  # Arrow is slow to fail on a long column.
        return np.asarray(text.cast(pa.float64()))
    return None


def parse_amounts(text: Any, decimal: str = ".", thousands: str | None = None) -> Floats:
    """NaN where a cell is no amount. Brackets make it negative, and 13.5% is 0.135."""
    plain = text if decimal == "." else pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    if (values := plain_floats(plain)) is not None:
        return values
    valid, values = matches(text, _amount(decimal, thousands)), np.full(len(text), np.nan)
    bare = pc.replace_substring_regex(text.filter(pa.array(valid)), rf"{CURRENCY}|[.,][-–—]+|[^-+−(\deE{decimal}]", "")
    signs = np.where(matches(bare, r"^[-−(]|-$"), -1, 1)
    digits = pc.replace_substring(pc.utf8_trim(bare, "-+−("), decimal, ".")
    values[valid] = np.asarray(digits.cast(pa.float64())) * signs
    values[matches(text, "%")] /= 100
    words = pc.index_in(
        pc.ascii_lower(pc.ascii_ltrim(text.filter(pa.array(~valid)), "+")), pa.array(list(_WORDS))
    ).fill_null(-1)
    values[~valid] = np.array([*_WORDS.values(), np.nan])[np.asarray(words)]
    return values


def units_in(text: Any) -> list[str]:
    """The currencies, and the percent sign, that these cells have."""
    found = pc.extract_regex(text, f"(?P<unit>{CURRENCY}|%)").drop_null().field("unit").unique().to_pylist()
    return sorted({_SAME_CURRENCY.get(unit.rstrip("."), unit.rstrip(".")) for unit in found})


def telling_cells(column: pd.Series) -> pd.Series:
    """A few cells that settle the format as all of them would, for a table that is read in parts."""
    if not may_be_text(column):
        return column.iloc[:0]
    text = written_cells(column)
    rows = np.flatnonzero(matches(text, _HAS_MARK))
    patterns = (_amount(".", None), _amount(",", None), _AS_IN_DOLLARS, _BARE_POINT, ",", "%")
    kinds = sum(matches(text.take(rows), pattern) << bit for bit, pattern in enumerate(patterns))
    # Several of each kind, so that one slip does not weigh as much as all the sound cells.
    return column.iloc[pd.Series(rows).groupby(kinds).head(20)]


def read_numbers(
    column: pd.Series, given: NumberFormat = UNKNOWN, saved: NumberFormat = UNKNOWN, is_money: bool = True
) -> tuple[Floats, NDArray[np.bool_]]:
    """The column's numbers, and which cells hold something else. Two readings are refused."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan), np.zeros(len(column), bool)
    text = without_missing_words(cells_as_text(column))
    if given == UNKNOWN and saved.decimal != "," and (values := plain_floats(text)) is not None:
        return values, np.isnan(values) & np.asarray(text.is_valid())
    found = given.settled(written := written_cells(column), saved)
    if found.unclear and (is_money or not saved.unclear):  # A feature that was a guess in training is read as it was.
        raise TwoReadings(found.doubt(column.name) + PASS_NUMBERS + ".")
    values = found.parse(text)
    if (is_typed := np.asarray(pc.and_(written.is_null(), text.is_valid()))).any():
        values = np.where(is_typed, parse_amounts(text), values)
    return values, np.isnan(values) & np.asarray(text.is_valid())
