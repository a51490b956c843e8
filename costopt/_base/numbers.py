"""Numbers held as text, such as $3,425.00, (120.00) and 13.5%. Features and costs are read alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from costopt._base.arrays import Floats

# What pandas reads as missing, in lower case. In a column of text such a word can be a level: NA may be Namibia.
MISSING_WORDS = ("", "na", "n/a", "nan", "-nan", "null", "none", "#n/a", "#na", "<na>")
CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|SEK|NOK|DKK|PLN|BRL|MXN|ZAR)"
_GAP = r"[ \x{a0}\x{202f}]"


def cells_as_text(column: pd.Series) -> Any:
    """An Arrow array of the cells without their outer spaces, with nulls for the missing ones."""
    if not isinstance(column.dtype, pd.StringDtype | pd.ArrowDtype):
        column = column.astype(object).map(str, na_action="ignore").astype(object)
    return pc.utf8_trim_whitespace(pa.array(column, from_pandas=True).cast(pa.string()))


def matches(text: Any, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def as_missing(text: Any, marks: Sequence[str]) -> Any:
    is_mark = pc.is_in(text, pa.array(marks, pa.string()))
    return pc.if_else(is_mark, pa.scalar(None, pa.string()), text) if is_mark.true_count else text


def without_missing_words(text: Any) -> Any:
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(MISSING_WORDS)), pa.scalar(None, pa.string()), text)


def parse_amounts(text: Any, decimal: str = ".") -> Floats:
    """NaN where a cell is no amount. Brackets make it negative, and 13.5% is 0.135."""
    if decimal == ".":
        try:
            return np.asarray(text.cast(pa.float64()))
        except pa.ArrowInvalid:
            pass
    mark, other = (r"\.", ",") if decimal == "." else (",", r"\.")
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:{other}|['’]|{_GAP})\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}\.\d*)"
    digits = rf"(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?"
    unit, sign = rf"(?:{_GAP}*{CURRENCY}{_GAP}*)?", "[-+−]"
    amount = rf"{unit}{digits}{unit}(?:{_GAP}*%)?"
    valid = matches(text, rf"^(?:(?:{unit}{sign})?{amount}|{unit}\({amount}\){unit}|{amount}-)$")
    bare = pc.replace_substring_regex(text.filter(pa.array(valid)), rf"{CURRENCY}|{other}|{_GAP}|['’%)]", "")
    negative = matches(bare, r"^[-−(]|-$")
    bare = pc.replace_substring(pc.utf8_trim(bare, "-+−("), decimal, ".")
    values = np.full(len(text), np.nan)
    values[valid] = np.asarray(bare.cast(pa.float64())) * np.where(negative, -1, 1)
    values[matches(text, "%")] /= 100
    for word, value in (("true", 1), ("false", 0), (r"\+?inf(inity)?", np.inf), ("-inf(inity)?", -np.inf)):
        values[matches(text, f"(?i)^{word}$")] = value
    return values


def decimal_mark(text: Any) -> str:
    """A point, unless a comma makes sense of more cells."""
    if not matches(text, ",").any():
        return "."
    return min(".,", key=lambda mark: np.isnan(parse_amounts(text, mark)).sum())


def read_numbers(column: pd.Series, decimal: str | None = None) -> tuple[Floats, NDArray[np.bool_]]:
    """The column's numbers, whatever its type, and which cells hold something else. Those are NaN too."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan), np.zeros(len(column), bool)
    text = without_missing_words(cells_as_text(column))
    values = parse_amounts(text, decimal or decimal_mark(text))
    if decimal != "." and column.dtype == object:  # A true number among text is not spelt with a comma.
        typed = column.map(lambda cell: not isinstance(cell, str)).to_numpy(bool)
        values = np.where(typed, parse_amounts(text), values)
    return values, np.isnan(values) & np.asarray(text.is_valid())
