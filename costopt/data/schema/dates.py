"""Dates and durations, typed or held as text."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from costopt._base.arrays import Floats
from costopt._base.numbers import MISSING_WORDS, cells_as_text, matches, may_be_text

ISO = "%Y-%m-%d"
_DAY_FIRST = ("%d-%b-%Y", "%d %b %Y", "%d/%b/%Y", "%d%b%Y", "%a, %d %b %Y")
_MONTH_FIRST = ("%b %d, %Y", "%b %d %Y", "%b-%d-%Y", "%b-%Y", "%b %Y", "%A, %b %d, %Y")
_NAMED = [form.replace("%b", month) for form in (*_DAY_FIRST, *_MONTH_FIRST) for month in ("%b", "%B")]
# These can be read in one way only, so any date column takes them.
_UNAMBIGUOUS = (ISO, "%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", *_NAMED)
# Where several fit a column, the first is taken: slashes are mostly American, and points and dashes European.
_FORMATS = (
    *_UNAMBIGUOUS,
    *(form.replace("%Y", "%y") for form in _NAMED),
    *("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%m.%d.%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%m.%d.%y", "%d-%m-%y", "%m-%d-%y", "%y/%m/%d", "%y-%m-%d"),
)
# How to write a number so that each of these formats can read it.
_AS_NUMBERS = dict.fromkeys(("%Y%m%d", "%Y%m", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"), ".0f")
_AS_NUMBERS |= {"%d%m%Y": "08.0f", "%m%d%Y": "08.0f", "%m%Y": "06.0f", "%m.%Y": "07.4f", "%Y.%m": ".2f"}
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# Versions such as 1.2.10 and codes such as 3-1-12 must not pass for dates.
_DATE_LIKE = re.compile(rf"(?=.*\d)(?=.*(\d{{4}}|{_MONTHS}|/)).{{5,45}}$|\d\d([-.])\d\d\2\d\d\b", re.I)
_YEAR, _NAME = r"(?:19|20)\d\d", r"(\pL{3,})\.?"
# How dates look in any language, and how many names of months they can have. "Spring 2021" has too few to be one.
_LOOKS = (
    (
        rf"^(?:\pL+\.?,? )?[0-3]?\d(?:st|nd|rd|th|er|\.)?(?: de)?[-/. ]*{_NAME}(?: de)?[-/., ]*(?:{_YEAR}|\d\d)\b",
        range(25),
    ),
    (rf"^{_NAME}[-/ ][0-3]?\d(?:st|nd|rd|th)?,? {_YEAR}\b", range(25)),
    (rf"^{_NAME}[-/ ]{_YEAR}$", range(10, 13)),
    (rf"^()(?:{_YEAR}[-/.年년] ?[01]?\d[-/.月월] ?[0-3]?\d|[0-3]?\d[-/.] ?[0-3]?\d[-/.] ?{_YEAR})(?:\D|$)", range(2)),
)
_TIME = re.compile(
    r"(?:T|,? +|(?<=\d{4}):)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? *([AP]M)? *(Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?$", re.I
)
_ISO_DAY, _ISO_TIME = r"\d{4}-\d\d-\d\d", r"[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_ISO_INSTANT = re.compile(rf"{_ISO_DAY}({_ISO_TIME}(Z|[-+]\d\d:[0-5]\d)?)?")
_QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])")
_CLOCK = r"\d+:[0-5]\d:[0-5]\d(\.\d+)?"
_DURATION = re.compile(rf"-?\d+ days?(,? \+?{_CLOCK})?|-?{_CLOCK}|\d\d?:[0-5]\d|-?P(-?\d+D)?T\d[\d.HMS]*[HMS]")
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
ZONE_YEARS = (1900, 2099)
# Those years, in steps of six days. No zone has changed its clock twice within one.
_ZONE_SECONDS = range(-2_208_988_800, 4_102_444_800, 6 * 86_400)
_NOT_A_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True)
class DateFormat:
    """A strftime format. A two-digit year falls in the hundred years from `first_year`."""

    pattern: str = ISO
    first_year: int | None = None

    @classmethod
    def given(cls, text: str) -> "DateFormat":
        """From "%d-%b-%y", or "%d-%b-%y from 1930"."""
        found = re.fullmatch(r"(.*) from (\d{4})", text)
        return cls(found[1], int(found[2])) if found else cls(text)

    def __str__(self) -> str:
        return self.pattern if self.first_year is None else f"{self.pattern} from {self.first_year}"

    def parser(self, others: Sequence[str] = _UNAMBIGUOUS) -> Callable[[str], datetime | None]:
        """Python's own parser reads the same dates under every version of pandas, 9999-12-31 among them."""

        @cache
        def day(text: str) -> datetime | None:
            if quarter := _QUARTER.fullmatch(text):
                text = f"{quarter[1]}-{3 * int(quarter[2]) - 2}"
            return next(filter(None, (self._strptime(text, form) for form in (self.pattern, *others))), None)

        def parse(text: str) -> datetime | None:
            if re.search("%[HIXc]", self.pattern) and (whole := self._strptime(text, self.pattern)):
                return whole
            if (clock := _TIME.search(text)) is None:
                return day(text)
            return _at_time(found, *clock.groups()) if (found := day(text[: clock.start()])) else None

        return parse

    def _strptime(self, text: str, pattern: str) -> datetime | None:
        try:
            found = datetime.strptime(text, pattern)
            if "%y" in pattern and self.first_year is not None:
                return found.replace(year=self.first_year + (found.year - self.first_year) % 100)
        except ValueError:
            return None
        return found


def _at_time(day: datetime, hour: str, minute: str, second: str, half: str, zone: str) -> datetime | None:
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    offset = "Z" if zone and zone.isalpha() else zone or ""
    try:
        return datetime.combine(day, time.fromisoformat(f"{hours:02}:{minute}:{second or '00'}{offset}"))
    except ValueError:
        return None


def fitting_formats(cells: Sequence[str]) -> list[str]:
    """The formats that read most of these distinct cells. More than one means that the cells are ambiguous."""
    # A few cells rule out most formats, before all the cells are parsed.
    probes = [cell for cell in cells[:: -(-len(cells) // 8)] if _DATE_LIKE.match(cell)]
    read = {}
    for pattern in _FORMATS if probes else ():
        if any(map(DateFormat(pattern).parser(()), probes)):
            dates = list(map(DateFormat(pattern).parser(), cells))
            # Codes can fit a format too, but seldom with a year in which anyone alive was born or has plans.
            if any(found and 1880 <= found.year <= 2100 for found in dates):
                read[pattern] = dates
    if probes and not read and all(map(_QUARTER.fullmatch, probes)):
        return [ISO]
    most = max((sum(map(bool, dates)) for dates in read.values()), default=0)
    readings = {tuple(dates): pattern for pattern, dates in reversed(read.items()) if sum(map(bool, dates)) == most}
    # Monthly figures fall on the first of each month far more often than on the first twelve days of January.
    ranked = sorted(readings, key=lambda dates: (any(d.day > 1 for d in dates if d), _FORMATS.index(readings[dates])))
    return [readings[dates] for dates in ranked] if most > len(cells) / 2 else []


def formats_of_numbers(values: Floats, patterns: Sequence[str] = tuple(_AS_NUMBERS)) -> list[str]:
    """Those that read all of these distinct numbers as dates, such as 20240131 or 6.2023."""

    def reads(pattern: str, value: float) -> bool:
        found = DateFormat(pattern).parser(())(_number_as_text(value, pattern))
        return bool(found and 1900 <= found.year <= 2100 and float(found.strftime(pattern)) == value)

    return [pattern for pattern in patterns if len(values) and all(reads(pattern, value) for value in values)]


def _number_as_text(value: float, pattern: str) -> str:
    """With the zeros that a number loses at either end."""
    return format(value, _AS_NUMBERS.get(pattern, ".0f" if float(value).is_integer() else ""))


def unread_date(text: Any) -> str | None:
    """A cell that no format reads, if most of these distinct cells look like dates."""
    for pattern, n_names in _LOOKS:
        like = text.filter(pa.array(matches(text, pattern)))
        names = pc.unique(pc.utf8_lower(pc.replace_substring_regex(like, pattern + ".*", r"\1")))
        if len(like) > len(text) / 2 and len(names) in n_names:
            parse = DateFormat().parser()
            return next((cell for cell in like.to_pylist() if parse(cell) is None), None)
    return None


def likely_first_year(years: Sequence[int]) -> int:
    """The century starts in the longest run of unused two-digit years, so that the dates span the shortest time."""
    used = np.unique(np.array(years) % 100)
    gaps = np.diff(used, append=used[0] + 100)
    widest = int(gaps.argmax())
    middle = int(used[widest] + gaps[widest] / 2 + 50.5)
    # The middle of the hundred years falls in 1940 to 2039, which suits dates of birth and of recent events.
    return 1940 + (middle - 1940) % 100 - 50


class Instants(NamedTuple):
    """`clock` is the time as written, and `offsets` its seconds ahead of UTC, or NaN where it has no zone."""

    clock: NDArray[np.datetime64]
    offsets: Floats
    unread: NDArray[np.bool_]


def read_dates(column: pd.Series, form: DateFormat) -> Instants:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M" and not isinstance(column.dtype, pd.ArrowDtype):
        clock, offsets = column.dt.tz_localize(None).to_numpy("datetime64[us]"), np.full(len(column), np.nan)
        if column.dt.tz is not None:
            offsets = (clock - column.dt.tz_convert(None).to_numpy("datetime64[us]")) / np.timedelta64(1, "s")
        return Instants(clock, offsets, np.zeros(len(column), bool))
    if form.pattern != ISO or not may_be_text(column):
        return _one_by_one(column, form)
    text = cells_as_text(column)
    first = re.fullmatch(rf"{_ISO_DAY}{_ISO_TIME}(Z|[-+]\d\d:?\d\d)", "".join(text[:1000].drop_null()[:1].to_pylist()))
    zone = first[3] if first else ""
    with suppress(pa.ArrowInvalid):
        return _iso_instants(text, len(zone))
    # Some cells are not like the first, and only those need the slow way.
    like = _ISO_TIME + re.sub(r"\d", r"\\d", re.sub("[-+]", "[-+]", zone)) if zone else f"({_ISO_TIME})?"
    is_like = matches(text, f"^{_ISO_DAY}{like}$")
    with suppress(pa.ArrowInvalid):
        parts = _iso_instants(text.filter(pa.array(is_like)), len(zone)), _one_by_one(column[~is_like], form)
        order = np.argsort(np.argsort(~is_like, kind="stable"))
        return Instants(*(np.concatenate(both)[order] for both in zip(*parts, strict=True)))
    return _one_by_one(column, form)


def are_timestamps(column: pd.Series) -> bool:
    """Whether every cell is ISO text with a time of day, or missing."""
    if not matches(cells_as_text(column.dropna().iloc[:1]), f"^{_ISO_DAY}{_ISO_TIME}").any():
        return False
    return not read_dates(column, DateFormat()).unread.any()


def _iso_instants(text: Any, zone_length: int) -> Instants:
    """By Arrow, which refuses them all unless each is a valid date and ends in a zone of that length."""
    clock = np.asarray(
        (pc.binary_slice(text.cast(pa.binary()), 0, -zone_length).cast(pa.string()) if zone_length else text).cast(
            pa.timestamp("us")
        )
    )
    offsets = np.full(len(text), np.nan)
    if zone_length:
        offsets = (clock - np.asarray(text.cast(pa.timestamp("us", "UTC")))) / np.timedelta64(1, "s")
    return Instants(clock, offsets, np.zeros(len(text), bool))


def _one_by_one(column: pd.Series, form: DateFormat) -> Instants:
    codes, distinct = pd.factorize(column.astype(object))
    parse = form.parser()
    found = [*(_as_datetime(cell, parse, form.pattern) for cell in distinct), None]
    micros = [(one.replace(tzinfo=None) - _EPOCH) // _MICROSECOND if one else _NOT_A_TIME for one in found]
    ahead = [one.utcoffset().total_seconds() if one and one.tzinfo else np.nan for one in found]  # type: ignore[union-attr]
    clock = np.array(micros, np.int64).view("datetime64[us]")
    return Instants(clock[codes], np.array(ahead)[codes], _unread(distinct, np.isnat(clock))[codes])


def as_datetime(cell: str | date, form: str) -> datetime | None:
    """One cell, as `read_dates` reads it in a column of this format."""
    if isinstance(cell, str) and form == ISO and _ISO_INSTANT.fullmatch(cell):
        with suppress(ValueError):
            return datetime.fromisoformat(cell)
    return _as_datetime(cell, lambda text: DateFormat.given(form).parser()(text))


def _as_datetime(cell: Any, parse: Callable[[str], datetime | None], pattern: str = ISO) -> datetime | None:
    if isinstance(cell, pd.Period | np.datetime64):
        cell = cell.start_time if isinstance(cell, pd.Period) else pd.Timestamp(cell)
    if isinstance(cell, datetime):
        return cell.to_pydatetime(warn=False) if isinstance(cell, pd.Timestamp) else cell
    if isinstance(cell, date):
        return datetime.combine(cell, time())
    return parse(_number_as_text(cell, pattern) if isinstance(cell, int | float) else str(cell).strip())


def in_utc(instants: Instants, zone: Any) -> NDArray[np.datetime64]:
    """A time without a zone is taken to be in `zone`, or in UTC if that is None."""
    if zone is None and np.isnan(instants.offsets).all():
        return instants.clock
    offsets = instants.offsets.copy()
    if zone is not None:
        naive = np.flatnonzero(np.isnan(offsets) & ~np.isnat(instants.clock))
        offsets[naive] = [
            (zone.utcoffset(one) or timedelta()).total_seconds() for one in instants.clock[naive].tolist()
        ]
    return instants.clock - np.nan_to_num(offsets).astype("timedelta64[s]")


def zone_named(name: str | None) -> Any:
    if name is None or name == "UTC":
        return name and UTC
    return time.fromisoformat(f"00:00{name}").tzinfo if name[0] in "+-" else ZoneInfo(name)


@cache
def zone_changes(name: str) -> tuple[Floats, Floats]:
    """The seconds since 1970 at which a zone's clock changes, and its offset before the first and from each on."""
    zone = ZoneInfo(name)

    def offset(seconds: int) -> float:
        return (_EPOCH.replace(tzinfo=UTC) + timedelta(0, seconds)).astimezone(zone).utcoffset().total_seconds()  # type: ignore[union-attr]

    offsets, changes = [offset(_ZONE_SECONDS[0])], []
    for start, end in pairwise(_ZONE_SECONDS):
        if offset(end) != offsets[-1]:
            changes.append(start + bisect_left(range(start, end), True, key=lambda at: offset(at) != offsets[-1]))
            offsets.append(offset(end))
    return np.array(changes, float), np.array(offsets)


def is_duration(cell: str) -> bool:
    return _DURATION.fullmatch(cell) is not None


def read_durations(column: pd.Series) -> tuple[Floats, NDArray[np.bool_]]:
    """Seconds, and which cells hold something else. A time of day is the time since midnight."""
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(float, na_value=np.nan).round(6), np.zeros(len(column), bool)
    codes, distinct = pd.factorize(column.astype(object))
    text = [str(pd.Timedelta(cell) if isinstance(cell, timedelta) else cell).strip() for cell in distinct]
    whole = [(cell + ":00" if cell.count(":") == 1 else cell) if is_duration(cell) else None for cell in text]
    seconds = pd.to_timedelta([*whole, None], errors="coerce").total_seconds().to_numpy(float).round(6)
    return seconds[codes], _unread(distinct, np.isnan(seconds))[codes]


def _unread(distinct: Any, failed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The last entry stands for the missing cells."""
    is_word = pd.Series(distinct[failed[:-1]]).astype(str).str.strip().str.lower().isin([*MISSING_WORDS, "nat"])
    return np.isin(np.arange(len(failed)), np.flatnonzero(failed[:-1])[~is_word.to_numpy()])


def month_and_day(days: Any) -> tuple[Any, Any]:
    """Of days since 1970, by arithmetic alone, so that ONNX can do it too. The method is Howard Hinnant's.

    Years are counted from March, which puts the leap day last, in eras of 400 years.
    """
    since_year_zero = days + 719_468
    of_era = since_year_zero - 146_097 * np.floor(since_year_zero / 146_097)
    without_leap_days = of_era - np.floor(of_era / 1_460) + np.floor(of_era / 36_524) - np.floor(of_era / 146_096)
    year = np.floor(without_leap_days / 365)
    of_year = of_era - (365 * year + np.floor(year / 4) - np.floor(year / 100))
    since_march = np.floor((5 * of_year + 2) / 153)
    day = of_year - np.floor((153 * since_march + 2) / 5) + 1
    return since_march + 3 - 12 * np.floor((since_march + 2) / 12), day
