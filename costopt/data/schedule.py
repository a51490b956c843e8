"""Where a backtest's periods begin."""

import re
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.advice import Advice
from costopt._base.arrays import Floats
from costopt.data.schema.column_types import DateColumn
from costopt.data.timeline import TimeColumn, Timeline

_EVERY, _START = Advice("every", "--every"), Advice("start", "--start")
_N_PERIODS = 6
_MOST_PERIODS = 100_000  # Only a slip in the unit gives more.


def period_starts(timeline: Timeline, every: Any, start: Any) -> Floats:
    """The first moment of each period that has rows. The last period runs to the last row."""
    column, times = timeline.column, np.sort(timeline.times)
    first = times[len(times) // 2] if start is None else _moment(column, start)
    if not timeline.known_before(first).any() or first > times[-1]:
        moment, earliest, latest = column.shown([first, times[0], times[-1]])
        raise ValueError(
            _START + f" is {moment}, but the rows run from {earliest} to {latest}. A backtest needs rows with a known "
            "outcome before it, and rows to decide from it on."
        )
    if every is None:
        skipped = len(times) / 2 if start is None else np.searchsorted(times, first)
        later = times[(skipped + (len(times) - skipped) * np.arange(1, _N_PERIODS) / _N_PERIODS).astype(int)]
    elif isinstance(column.type, DateColumn):
        later = _in_calendar(column, first, times[-1], every, is_exact=start is not None)
        # Without a stated start, the first period is a whole month or week too.
        first = later[0] if start is None and len(later) and timeline.known_before(later[0]).any() else first
    else:
        step = column.length(every, _EVERY)
        later = first + step * np.arange(_count(times[-1] - first, step, every))
    starts = np.unique([first, *later])
    return starts[np.diff(np.searchsorted(times, [*starts, np.inf])) > 0]


def _count(span: float, step: float, every: Any) -> int:
    if step <= 0 or span / step > _MOST_PERIODS:
        raise ValueError(_EVERY + f" is {every!r}, which is too short for a period.")
    return int(span / step) + 1


def _moment(column: TimeColumn, given: Any) -> float:
    with suppress(ValueError, TypeError):
        if not isinstance(column.type, DateColumn):
            return column.length(given, _START) if column.type.kind != "number" else float(given)
        # pandas would take a number for nanoseconds, and guess between the day and the month.
        moment = pd.to_datetime(str(given), format="ISO8601")
        return float((moment if moment.tzinfo else moment.tz_localize(column.shown([0]).tz)).timestamp())
    wanted = (
        "a date with the year first, such as '2025-07-01'" if isinstance(column.type, DateColumn) else "one of those"
    )
    raise ValueError(_START + f" is {given!r}, but {column.name!r} holds {column.type.held}. Give {wanted}.")


def _in_calendar(column: TimeColumn, first: float, last: float, every: Any, is_exact: bool) -> Floats:
    if isinstance(every, str):
        # pandas anchors these on a period's last day, where its first is needed.
        every = re.sub(r"^(\d*)W$", r"\1W-MON", re.sub(r"^(\d*[MQY])E?$", r"\1S", every))
    try:
        offset = pd.tseries.frequencies.to_offset(
            every if isinstance(every, str | timedelta | pd.offsets.BaseOffset) else "?"
        )
    except ValueError:
        raise ValueError(
            _EVERY + f" is {every!r}, but {column.name!r} holds dates. Give a frequency such as 'M', 'W' or '30D'."
        ) from None
    begin, end = column.shown([first, last])
    is_fixed = isinstance(offset, pd.offsets.Tick | pd.offsets.Day) or type(offset) is pd.DateOffset
    begin = begin if is_exact and is_fixed else begin.normalize()
    _count(last - first, (begin + 2 * offset - (begin + offset)).total_seconds(), every)
    starts = np.array([moment.timestamp() for moment in pd.date_range(begin, end, freq=offset)])
    return starts[starts >= first]
