"""Find the format of a column of dates from its cells."""

import math
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from costopt._base.arrays import Floats
from costopt._base.numbers import matches
from costopt.data.schema.dates.formats import ISO, NUMBER_FORMATS, QUARTER, TEXT_FORMATS, DateFormat, number_as_text

_N_PROBES = 8  # So few cells rule out most formats, before all the cells are parsed.
# Codes can fit a format too, but seldom with a year in which anyone alive was born or has plans.
_LIKELY_YEARS = range(1880, 2101)
_LIKELY_YEARS_IN_NUMBERS = range(1900, 2101)
# The middle of a century of two-digit years falls in 1940 to 2039, which suits dates of birth and of recent events.
_EARLIEST_MIDDLE_YEAR = 1940

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# Versions such as 1.2.10 and codes such as 3-1-12 must not pass for dates.
_MAY_BE_A_DATE = re.compile(
    rf"(?=.*\d)(?=.*(\d{{4}}|{_MONTHS}|/)).{{5,45}}$"  # It has a digit, and a year, a month's name or a slash.
    r"|\d\d([-.])\d\d\2\d\d\b",  # Or it is like 31.01.24.
    re.IGNORECASE,
)


class _Look(NamedTuple):
    """A shape of dates that holds in any language. The pattern's first group is the month's name."""

    pattern: str
    n_names: range  # How many different names such a column can have.


_YEAR = r"(?:19|20)\d\d"
_NAME = r"(\pL{3,})\.?"
_LOOKS = (
    # Such as "5. März 2021". Twelve months may each have a short name and a long one.
    _Look(
        rf"^(?:\pL+\.?,? )?[0-3]?\d(?:st|nd|rd|th|er|\.)?(?: de)?[-/. ]*{_NAME}(?: de)?[-/., ]*(?:{_YEAR}|\d\d)\b",
        range(25),
    ),
    # Such as "März 5, 2021".
    _Look(rf"^{_NAME}[-/ ][0-3]?\d(?:st|nd|rd|th)?,? {_YEAR}\b", range(25)),
    # Such as "März 2021". Seasons, as in "Spring 2021", have too few names to be months.
    _Look(rf"^{_NAME}[-/ ]{_YEAR}$", range(10, 13)),
    # Such as "2021年3月5日" or "5. 3. 2021", where the only name is the empty one.
    _Look(
        rf"^()(?:{_YEAR}[-/.年년] ?[01]?\d[-/.月월] ?[0-3]?\d|[0-3]?\d[-/.] ?[0-3]?\d[-/.] ?{_YEAR})(?:\D|$)", range(2)
    ),
)


def fitting_formats(cells: Sequence[str]) -> list[str]:
    """The formats that read most of these distinct cells, likeliest first. Several mean that the cells are unclear."""
    step = math.ceil(len(cells) / _N_PROBES)
    probes = [cell for cell in cells[::step] if _MAY_BE_A_DATE.match(cell)]
    if not probes:
        return []

    dates_by_format = _dates_by_format(cells, probes)
    if not dates_by_format:
        are_quarters = all(QUARTER.fullmatch(cell) for cell in probes)
        return [ISO] if are_quarters else []

    n_read = {pattern: len(dates) - dates.count(None) for pattern, dates in dates_by_format.items()}
    most_read = max(n_read.values())
    if most_read <= len(cells) / 2:
        return []

    # Formats that give the same dates leave no doubt, so the first stands for them all.
    format_by_dates: dict[tuple[datetime | None, ...], str] = {}
    for pattern, dates in dates_by_format.items():
        if n_read[pattern] == most_read:
            format_by_dates.setdefault(dates, pattern)

    # Monthly figures fall on the first of each month far more often than on the first twelve days of January.
    likeliest_first = sorted(format_by_dates, key=_has_days_past_the_first)
    return [format_by_dates[dates] for dates in likeliest_first]


def _dates_by_format(cells: Sequence[str], probes: Sequence[str]) -> dict[str, tuple[datetime | None, ...]]:
    """The cells' dates in each format that reads one of the probes, and gives some cell a likely year."""
    dates_by_format = {}
    for pattern in TEXT_FORMATS:
        parse_strictly = DateFormat(pattern).parser(fallbacks=())
        if not any(parse_strictly(cell) for cell in probes):
            continue
        parse = DateFormat(pattern).parser()
        dates = tuple(parse(cell) for cell in cells)
        if any(date is not None and date.year in _LIKELY_YEARS for date in dates):
            dates_by_format[pattern] = dates
    return dates_by_format


def _has_days_past_the_first(dates: Sequence[datetime | None]) -> bool:
    return any(date.day > 1 for date in dates if date is not None)


def formats_of_numbers(values: Floats, patterns: Sequence[str] = tuple(NUMBER_FORMATS)) -> list[str]:
    """The formats that read all of these distinct numbers as dates, such as 20240131 or 6.2023."""
    if not len(values):
        return []
    return [pattern for pattern in patterns if all(_is_date(value, pattern) for value in values)]


def _is_date(value: float, pattern: str) -> bool:
    """Whether the number is a likely date in this format, which written out again gives the same number."""
    parse_strictly = DateFormat(pattern).parser(fallbacks=())
    date = parse_strictly(number_as_text(value, pattern))
    if date is None or date.year not in _LIKELY_YEARS_IN_NUMBERS:
        return False
    return float(date.strftime(pattern)) == value


def unread_date(text: Any) -> str | None:
    """A cell that looks like a date but cannot be read, such as "5. März 2021", or None.

    `text` is an Arrow array of distinct cells. Most of them must look like dates.
    """
    for look in _LOOKS:
        date_like = text.filter(pa.array(matches(text, look.pattern)))
        month_names = pc.replace_substring_regex(date_like, look.pattern + ".*", r"\1")
        n_names = len(pc.unique(pc.utf8_lower(month_names)))
        if len(date_like) > len(text) / 2 and n_names in look.n_names:
            parse = DateFormat().parser()
            return next((cell for cell in date_like.to_pylist() if parse(cell) is None), None)
    return None


def likely_first_year(years: Sequence[int]) -> int:
    """The first of the hundred years in which these two-digit years fall. For 39, 60, 75, 90 and 03 it is 1921.

    It lies in the middle of the longest run of unused years, here 03 to 39, so that the dates span the shortest time.
    """
    used_years = np.unique(np.array(years) % 100)
    gaps = np.diff(used_years, append=used_years[0] + 100)
    widest = int(gaps.argmax())
    first_digits = used_years[widest] + gaps[widest] / 2
    middle_digits = int(first_digits + 50.5)  # Half a century on, and rounded.
    middle_year = _EARLIEST_MIDDLE_YEAR + (middle_digits - _EARLIEST_MIDDLE_YEAR) % 100
    return middle_year - 50
