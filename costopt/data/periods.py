"""Where the periods of a backtest, a report or the monitor begin.

A moment is a float in the unit of the time column, which for dates is seconds since 1970. `every` is the user's length
of a period, such as 'M', '30D' or a number.
"""

import re
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats
from costopt._base.wording import Advice
from costopt.data.schema.column_types import DAY, DateColumn
from costopt.data.timeline import TimeColumn, Timeline

EVERY = Advice("every", "--every")
_START = Advice("start", "--start")
_BACKTEST_PERIODS = 6  # The default that `backtest` documents.
_MOST_BY_DEFAULT = 13  # A year of months fits, even if it begins in the middle of one.
# By default a period holds about so many rows or more. A share of those has a standard error of at most 3 points.
_ROWS_IN_A_PERIOD = 300
_DAYS_IN = {"D": 1, "W": 7, "M": 31, "Q": 92}  # These are the longest day, week, month and quarter.
_MOST_PERIODS = 100_000  # Only a slip in the unit gives more.
_LONGEST_BREAK = pd.Timedelta(days=4)  # A month's last business day may lie some days before its end.


def period_starts(timeline: Timeline, every: Any, start: Any) -> Floats:
    """The first moment of each period of a backtest that has rows. The last period runs to the last row.

    Without a `start`, the periods cover about the later half of the rows.
    """
    column = timeline.column
    times = np.sort(timeline.times)
    first = times[len(times) // 2] if start is None else _stated_start(column, start)
    if not timeline.known_before(first).any() or first > times[-1]:
        moment, earliest, latest = column.shown([first, times[0], times[-1]])
        raise ValueError(
            _START + f" is {moment}, but the rows run from {earliest} to {latest}. A backtest needs rows with a known "
            "outcome before it, and rows to decide from it on."
        )

    if every is None:  # The rows from the start on are then cut into periods of equal size.
        n_before = len(times) / 2 if start is None else np.searchsorted(times, first)
        positions = n_before + (len(times) - n_before) * np.arange(1, _BACKTEST_PERIODS) / _BACKTEST_PERIODS
        later_starts = times[positions.astype(int)]
    elif isinstance(column.type, DateColumn):
        later_starts = _calendar_starts(column, first, times[-1], every, is_exact=start is not None)
        # Without a stated start, the first period is a whole month or week too.
        if start is None and len(later_starts) and timeline.known_before(later_starts[0]).any():
            first = later_starts[0]
    else:
        later_starts = _even_starts(first, times[-1], column.length(every, EVERY), every)

    starts = np.unique([first, *later_starts])
    rows_by_period = np.diff(np.searchsorted(times, [*starts, np.inf]))
    return starts[rows_by_period > 0]


def covering_starts(column: TimeColumn, first: float, last: float, n_rows: int, every: Any) -> Floats:
    """The starts of periods that cover `first` to `last`. By default they are few, and hold enough rows to judge."""
    most_periods = int(np.clip(n_rows // _ROWS_IN_A_PERIOD, 1, _MOST_BY_DEFAULT))
    if every is None and (most_periods == 1 or first == last):
        return np.array([first])
    if isinstance(column.type, DateColumn):
        frequency = every if every else _shortest_unit(last - first, most_periods)
        return np.unique([first, *_calendar_starts(column, first, last, frequency, is_exact=False)])
    if every is None:
        # The step is a hair longer, so that the last row does not start a period of its own.
        step = (last - first) / most_periods * (1 + 1e-9)
    else:
        step = column.length(every, EVERY)
    return _even_starts(first, last, step, every)


def _shortest_unit(seconds: float, most_periods: int) -> str:
    """The first of "D", "W", "M" and "Q" of which `most_periods` cover so many seconds, or else "Y"."""
    for unit, days in _DAYS_IN.items():
        if seconds <= most_periods * days * DAY:
            return unit
    return "Y"


def _even_starts(first: float, last: float, step: float, every: Any) -> Floats:
    """The moments from `first` up to `last` that are `step` apart. `every` is only quoted in an error."""
    _refuse_short_step(last - first, step, every)
    return first + step * np.arange(int((last - first) / step) + 1)


def _refuse_short_step(span: float, step: float, every: Any) -> None:
    if step <= 0 or span / step > _MOST_PERIODS:
        raise ValueError(EVERY + f" is {every!r}, which is too short for a period.")


def _stated_start(column: TimeColumn, start: Any) -> float:
    """The user's `start`, in the unit of the column's times."""
    if isinstance(column.type, DateColumn):
        wanted = "a date with the year first, such as '2025-07-01'"
        with suppress(ValueError, TypeError):
            # Otherwise pandas would take a number for nanoseconds, and guess between the day and the month.
            moment = pd.to_datetime(str(start), format="ISO8601")
            if not moment.tzinfo:
                moment = _in_zone(pd.DatetimeIndex([moment]), column)[0]
            return float(moment.timestamp())
    else:
        wanted = "one of those"
        with suppress(ValueError, TypeError):
            if column.type.kind == "number":
                return float(start)
            return column.length(start, _START)
    raise ValueError(_START + f" is {start!r}, but {column.name!r} holds {column.type.held}. Give {wanted}.")


def _calendar_starts(column: TimeColumn, first: float, last: float, every: Any, is_exact: bool) -> Floats:
    """The moments from `first` to `last` at which the calendar begins a period, on the column's own clock.

    Periods of a fixed length are counted from the midnight before `first`, or with `is_exact` from `first` itself.
    """
    frequency = _as_pandas_frequency(every)
    offset = _offset_of(frequency, column)
    begin, end = column.shown([first, last])
    clock_begin = begin.tz_localize(None)
    clock_end = end.tz_localize(None)
    has_fixed_length = isinstance(offset, pd.offsets.Tick | pd.offsets.Day) or type(offset) is pd.DateOffset
    origin = clock_begin if is_exact and has_fixed_length else clock_begin.normalize()

    # The first step may be a part of a period, so the second is measured.
    step = (origin + 2 * offset - (origin + offset)).total_seconds()
    _refuse_short_step(last - first, step, frequency)

    if step < DAY:  # Hours keep their length when the clocks change.
        zoned_origin = begin if is_exact else _in_zone(pd.DatetimeIndex([origin]), column)[0]
        moments = pd.date_range(zoned_origin, end, freq=offset)
    elif type(offset).__name__.endswith("End"):  # pandas gives each period's last day, and the next begins after it.
        last_days = pd.date_range(origin - _LONGEST_BREAK, clock_end, freq=offset)
        to_next_start = pd.offsets.Day() if isinstance(offset, pd.offsets.SemiMonthEnd) else pd.offsets.MonthBegin()
        moments = _in_zone(last_days + to_next_start, column)
    else:
        moments = _in_zone(pd.date_range(origin, clock_end, freq=offset), column)
    starts = np.array([moment.timestamp() for moment in moments])
    return starts[starts >= first]


def _as_pandas_frequency(every: Any) -> Any:
    """A frequency as pandas names the periods' starts: a week begins on Monday, and M, Q and Y on their first day."""
    if not isinstance(every, str):
        return every
    with_first_days = re.sub(r"^(\d*[MQY])E?$", r"\1S", every)
    return re.sub(r"^(\d*)W$", r"\1W-MON", with_first_days)


def _offset_of(frequency: Any, column: TimeColumn) -> Any:
    """The frequency as one of pandas' offsets. Anything that is none, such as a bare number, is refused."""
    if isinstance(frequency, str | timedelta | pd.offsets.BaseOffset):
        with suppress(ValueError):
            return pd.tseries.frequencies.to_offset(frequency)
    raise ValueError(
        EVERY + f" is {frequency!r}, but {column.name!r} holds dates. Give a frequency such as 'M', 'W' or '30D'."
    )


def _in_zone(clock_times: pd.DatetimeIndex, column: TimeColumn) -> pd.DatetimeIndex:
    """Times on the column's clock, as moments in its time zone.

    A time that summer time skips becomes the next that exists, and one that comes twice becomes the earlier.
    """
    zone = column.shown([0]).tz
    return clock_times.tz_localize(zone, ambiguous=np.ones(len(clock_times), bool), nonexistent="shift_forward")
