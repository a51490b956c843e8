"""The formats in which dates are written, and how one of them reads a cell."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from functools import cache

ISO = "%Y-%m-%d"
_DAY_FIRST = ("%d-%b-%Y", "%d %b %Y", "%d/%b/%Y", "%d%b%Y", "%a, %d %b %Y")
_MONTH_FIRST = ("%b %d, %Y", "%b %d %Y", "%b-%d-%Y", "%b-%Y", "%b %Y", "%A, %b %d, %Y")
# Each of those with the month's short name, and with its long one.
_WITH_NAMES = [pattern.replace("%b", month) for pattern in (*_DAY_FIRST, *_MONTH_FIRST) for month in ("%b", "%B")]

# These can be read in one way only, so any date column takes them.
_UNAMBIGUOUS = (ISO, "%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", *_WITH_NAMES)

# Where several fit a column, the first is taken: slashes are mostly American, and points and dashes European.
TEXT_FORMATS = (
    *_UNAMBIGUOUS,
    *(pattern.replace("%Y", "%y") for pattern in _WITH_NAMES),
    *("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%m.%d.%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%m.%d.%y", "%d-%m-%y", "%m-%d-%y", "%y/%m/%d", "%y-%m-%d"),
)

# The formats of dates that may be held as numbers, each with how to print a number so that the format can read it.
NUMBER_FORMATS = {
    "%Y%m%d": ".0f",
    "%Y%m": ".0f",
    "%Y%m%d%H": ".0f",
    "%Y%m%d%H%M": ".0f",
    "%Y%m%d%H%M%S": ".0f",
    "%d%m%Y": "08.0f",
    "%m%d%Y": "08.0f",
    "%m%Y": "06.0f",
    "%m.%Y": "07.4f",
    "%Y.%m": ".2f",
}

QUARTER = re.compile(r"(?P<year>\d{4})[- ]?Q(?P<quarter>[1-4])")
_TIME_AT_THE_END = re.compile(
    r"(?:T|,? +|(?<=\d{4}):)"  # This stands between the day and the time.
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" *(?P<half>[AP]M)?"
    r" *(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class DateFormat:
    """A strftime format. A two-digit year falls in the hundred years from `first_year`."""

    pattern: str = ISO
    first_year: int | None = None

    @classmethod
    def given(cls, text: str) -> "DateFormat":
        """The format that a user wrote as "%d-%b-%y", or as "%d-%b-%y from 1930"."""
        with_year = re.fullmatch(r"(.*) from (\d{4})", text)
        if with_year is None:
            return cls(text)
        return cls(with_year[1], int(with_year[2]))

    def __str__(self) -> str:
        if self.first_year is None:
            return self.pattern
        return f"{self.pattern} from {self.first_year}"

    def parser(self, fallbacks: Sequence[str] = _UNAMBIGUOUS) -> Callable[[str], datetime | None]:
        """A function that reads one cell in this format or in one of the `fallbacks`, and gives None if it cannot.

        A time of day may follow the date. Python's own parser is used, since it reads the same dates under every
        version of pandas, 9999-12-31 among them.
        """
        pattern_has_time = re.search("%[HIXc]", self.pattern) is not None

        @cache  # Many cells of a column have the same day.
        def parse_day(text: str) -> datetime | None:
            day_text = _quarter_as_month(text)
            for pattern in (self.pattern, *fallbacks):
                day = self._strptime(day_text, pattern)
                if day is not None:
                    return day
            return None

        def parse(text: str) -> datetime | None:
            if pattern_has_time:
                moment = self._strptime(text, self.pattern)
                if moment is not None:
                    return moment
            clock = _TIME_AT_THE_END.search(text)
            if clock is None:
                return parse_day(text)
            day = parse_day(text[: clock.start()])
            if day is None:
                return None
            return _at_time(day, clock)

        return parse

    def _strptime(self, text: str, pattern: str) -> datetime | None:
        """The date in this one pattern, with a two-digit year put into its century."""
        try:
            moment = datetime.strptime(text, pattern)
            if "%y" in pattern and self.first_year is not None:
                return moment.replace(year=self.first_year + (moment.year - self.first_year) % 100)
        except ValueError:
            return None
        return moment


def _quarter_as_month(text: str) -> str:
    """The first month of a quarter: "2018Q4" becomes "2018-10". Other text stays as it is."""
    match = QUARTER.fullmatch(text)
    if match is None:
        return text
    first_month = 3 * int(match["quarter"]) - 2
    return f"{match['year']}-{first_month}"


def _at_time(day: datetime, clock: re.Match[str]) -> datetime | None:
    """The day at the time that `_TIME_AT_THE_END` matched, or None if there is no such time."""
    parts = clock.groupdict(default="")
    hour = int(parts["hour"])
    if parts["half"]:
        hour %= 12
    if parts["half"].upper() == "PM":
        hour += 12
    second = parts["second"] if parts["second"] else "00"
    offset = "Z" if parts["zone"].isalpha() else parts["zone"]
    try:
        return datetime.combine(day, time.fromisoformat(f"{hour:02}:{parts['minute']}:{second}{offset}"))
    except ValueError:
        return None


def number_as_text(value: float, pattern: str) -> str:
    """A number as a date of this format is written, with the zeros that a number loses at either end."""
    if pattern in NUMBER_FORMATS:
        return format(value, NUMBER_FORMATS[pattern])
    if float(value).is_integer():
        return format(value, ".0f")
    return format(value)
