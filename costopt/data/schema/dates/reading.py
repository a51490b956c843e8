"""Read a column of dates in a known format, or a column of durations."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from costopt._base.arrays import Floats
from costopt._base.numbers import MISSING_WORDS, cells_as_text, matches, may_be_text
from costopt.data.schema.dates.formats import ISO, DateFormat, number_as_text

_ISO_DAY = r"\d{4}-\d\d-\d\d"
_ISO_TIME = r"[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_ISO_INSTANT = re.compile(rf"{_ISO_DAY}({_ISO_TIME}(Z|[-+]\d\d:[0-5]\d)?)?")
_ISO_WITH_ZONE = re.compile(rf"{_ISO_DAY}{_ISO_TIME}(?P<zone>Z|[-+]\d\d:?\d\d)")
_MOST_LEADING_GAPS = 1_000  # The first filled cell is looked for among so many, so that no long column is copied.

_CLOCK = r"\d+:[0-5]\d:[0-5]\d(\.\d+)?"
_DURATION = re.compile(
    rf"-?\d+ days?(,? \+?{_CLOCK})?"  # Such as "3 days 04:05:06".
    rf"|-?{_CLOCK}"  # Such as "04:05:06".
    r"|\d\d?:[0-5]\d"  # Such as "14:30".
    r"|-?P(-?\d+D)?T\d[\d.HMS]*[HMS]"  # Such as "P3DT4H".
)

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_NOT_A_TIME = np.iinfo(np.int64).min  # NumPy's NaT, as a whole number.


class Instants(NamedTuple):
    """The dates of a column, row by row."""

    clock: NDArray[np.datetime64]  # The time as it was written, or NaT.
    offsets: Floats  # Its seconds ahead of UTC, or NaN where it has no zone.
    unread: NDArray[np.bool_]  # Whether the cell is neither a date nor missing.


def read_dates(column: pd.Series, form: DateFormat) -> Instants:
    """The dates in cells of any type. Text and numbers are read in the format `form`."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return _read_typed(column.dt.to_timestamp())
    if column.dtype.kind == "M" and not isinstance(column.dtype, pd.ArrowDtype):
        return _read_typed(column)
    if form.pattern == ISO and may_be_text(column):
        return _read_iso_text(column, form)
    return _read_one_by_one(column, form)


def are_timestamps(column: pd.Series) -> bool:
    """Whether the first filled cell is ISO text with a time of day, and every other is a date or missing."""
    first_cell = cells_as_text(column.dropna().iloc[:1])
    if not matches(first_cell, f"^{_ISO_DAY}{_ISO_TIME}").any():
        return False
    return not read_dates(column, DateFormat()).unread.any()


def _read_typed(column: pd.Series) -> Instants:
    """The instants in a column with one of pandas' own datetime dtypes."""
    clock = column.dt.tz_localize(None).to_numpy("datetime64[us]")
    if column.dt.tz is None:
        return _without_zone(clock)
    return _with_zone(clock, column.dt.tz_convert(None).to_numpy("datetime64[us]"))


def _without_zone(clock: NDArray[np.datetime64]) -> Instants:
    return Instants(clock, np.full(len(clock), np.nan), np.zeros(len(clock), bool))


def _with_zone(clock: NDArray[np.datetime64], utc: NDArray[np.datetime64]) -> Instants:
    offsets = (clock - utc) / np.timedelta64(1, "s")
    return Instants(clock, offsets, np.zeros(len(clock), bool))


def _read_iso_text(column: pd.Series, form: DateFormat) -> Instants:
    """Read the cells that are written like the first with Arrow, which is fast, and any others one by one."""
    text = cells_as_text(column)
    zone = _zone_of_first_cell(text)
    with suppress(pa.ArrowInvalid):
        return _read_with_arrow(text, len(zone))

    is_like_first = matches(text, _iso_pattern_with(zone))
    try:
        like_first = _read_with_arrow(text.filter(pa.array(is_like_first)), len(zone))
    except pa.ArrowInvalid:  # A cell such as 2024-02-30 has the right shape, but is no date.
        return _read_one_by_one(column, form)
    unlike_first = _read_one_by_one(column[~is_like_first], form)

    # The two halves are joined end to end, and then put back in the order of the rows.
    rows_as_read = np.argsort(~is_like_first, kind="stable")
    to_row_order = np.argsort(rows_as_read)
    return Instants(*(np.concatenate(halves)[to_row_order] for halves in zip(like_first, unlike_first, strict=True)))


def _zone_of_first_cell(text: Any) -> str:
    """The zone that the first filled cell ends in, such as "Z" or "+02:00". It is "" if there is none."""
    filled_cells = text[:_MOST_LEADING_GAPS].drop_null()
    if not len(filled_cells):
        return ""
    match = _ISO_WITH_ZONE.fullmatch(filled_cells[0].as_py())
    return match["zone"] if match else ""


def _iso_pattern_with(zone: str) -> str:
    """A pattern for ISO text whose zone has the same shape as this one."""
    if not zone:
        return f"^{_ISO_DAY}({_ISO_TIME})?$"
    with_any_sign = re.sub("[-+]", "[-+]", zone)
    with_any_digits = re.sub(r"\d", r"\\d", with_any_sign)
    return f"^{_ISO_DAY}{_ISO_TIME}{with_any_digits}$"


def _read_with_arrow(text: Any, zone_length: int) -> Instants:
    """Read ISO text all at once. Arrow raises unless each cell is a valid date and ends in a zone of that length."""
    if not zone_length:
        return _without_zone(np.asarray(text.cast(pa.timestamp("us"))))
    clock_text = pc.binary_slice(text.cast(pa.binary()), 0, -zone_length).cast(pa.string())
    clock = np.asarray(clock_text.cast(pa.timestamp("us")))
    return _with_zone(clock, np.asarray(text.cast(pa.timestamp("us", "UTC"))))


def _read_one_by_one(column: pd.Series, form: DateFormat) -> Instants:
    """Read each distinct cell in Python."""
    codes, distinct_cells = pd.factorize(column.astype(object))
    parse = form.parser()
    moments = [_cell_as_datetime(cell, parse, form.pattern) for cell in distinct_cells]
    moments.append(None)  # A missing cell has the code -1.

    clock = np.array([_microseconds_on_clock(moment) for moment in moments], np.int64).view("datetime64[us]")
    offsets = np.array([_seconds_ahead_of_utc(moment) for moment in moments])
    is_unread = _is_unread(distinct_cells, np.isnat(clock))
    return Instants(clock[codes], offsets[codes], is_unread[codes])


def _microseconds_on_clock(moment: datetime | None) -> int:
    if moment is None:
        return _NOT_A_TIME
    return (moment.replace(tzinfo=None) - _EPOCH) // _MICROSECOND


def _seconds_ahead_of_utc(moment: datetime | None) -> float:
    offset = None if moment is None else moment.utcoffset()
    return np.nan if offset is None else offset.total_seconds()


def as_datetime(cell: str | date, form: str) -> datetime | None:
    """One cell, as `read_dates` reads it in a column of this format."""
    if isinstance(cell, str) and form == ISO and _ISO_INSTANT.fullmatch(cell):
        with suppress(ValueError):
            return datetime.fromisoformat(cell)
    # The parser is made only if the cell needs one. The last argument is for numbers, and this cell is none.
    return _cell_as_datetime(cell, lambda text: DateFormat.given(form).parser()(text), ISO)


def _cell_as_datetime(cell: Any, parse: Callable[[str], datetime | None], pattern: str) -> datetime | None:
    """A cell of any type as Python's datetime. Text goes to `parse`, and so does a number, written in `pattern`."""
    if isinstance(cell, pd.Period):
        cell = cell.start_time
    elif isinstance(cell, np.datetime64):
        cell = pd.Timestamp(cell)

    if isinstance(cell, pd.Timestamp):
        return cell.to_pydatetime(warn=False)
    if isinstance(cell, datetime):
        return cell
    if isinstance(cell, date):
        return datetime.combine(cell, time())
    if isinstance(cell, int | float):
        return parse(number_as_text(cell, pattern))
    return parse(str(cell).strip())


def is_duration(cell: str) -> bool:
    """Whether the text is like "3 days 04:05:06", "14:30" or "P3DT4H"."""
    return _DURATION.fullmatch(cell) is not None


def read_durations(column: pd.Series) -> tuple[Floats, NDArray[np.bool_]]:
    """Each cell's seconds, and which cells hold something else. A time of day is the time since midnight."""
    if column.dtype.kind == "m":
        seconds = column.dt.total_seconds().to_numpy(float, na_value=np.nan).round(6)
        return seconds, np.zeros(len(column), bool)

    codes, distinct_cells = pd.factorize(column.astype(object))
    texts = [_duration_text(cell) for cell in distinct_cells]
    texts.append(None)  # A missing cell has the code -1.
    seconds = pd.to_timedelta(texts, errors="coerce").total_seconds().to_numpy(float).round(6)
    is_unread = _is_unread(distinct_cells, np.isnan(seconds))
    return seconds[codes], is_unread[codes]


def _duration_text(cell: Any) -> str | None:
    """The cell as text that pandas reads rightly, or None if it is no duration."""
    if isinstance(cell, timedelta):
        cell = pd.Timedelta(cell)
    text = str(cell).strip()
    if not is_duration(text):
        return None
    if text.count(":") == 1:
        return text + ":00"
    return text


def _is_unread(distinct_cells: pd.Index, has_no_value: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which cells gave no value, and are no word for a missing one either.

    `has_no_value` and the result have one more entry at their end, which stands for the missing cells.
    """
    positions = np.flatnonzero(has_no_value[:-1])
    words = pd.Series(distinct_cells[positions]).astype(str).str.strip().str.lower()
    means_missing = words.isin([*MISSING_WORDS, "nat"]).to_numpy()
    is_unread = np.zeros(len(has_no_value), bool)
    is_unread[positions[~means_missing]] = True
    return is_unread
