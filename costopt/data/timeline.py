"""When each row happened, when its outcome was known, how much it still counts, and where periods begin."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats
from costopt._base.labels import listed
from costopt._base.numbers import TwoReadings
from costopt._base.tables import Table, column_names, column_of
from costopt._base.wording import Advice
from costopt.data.schema.column_types import DAY, DateColumn, NumberColumn, Quantity
from costopt.data.schema.dates import ISO, zone_named
from costopt.data.schema.type_inference import Inference, Stated

TIME = Advice("time", "--time-order")
LABEL_DELAY = Advice("label_delay", "--label-delay")
# Ages are measured between these quantiles, so that one stray date cannot fade all the other rows away.
_SPAN = (0.01, 0.99)
# pandas reads 3m and P3M as minutes, 3MS as milliseconds, and 1,5D as 15 days.
_MISREAD = re.compile(r"\d,\d|^P[^T]*[MY]|^[^Ph]*\d\s*([mM]|MS)(?![a-zA-Z])")
EVERY, _START = Advice("every", "--every"), Advice("start", "--start")
_N_PERIODS, _MOST_BY_DEFAULT, _ROWS_IN_A_PERIOD = 6, 13, 300
_UNITS = {"D": 1, "W": 7, "M": 31, "Q": 92}  # In days.
_MOST_PERIODS = 100_000  # Only a slip in the unit gives more.


@dataclass(frozen=True)
class TimeColumn:
    """A column of dates or numbers. Times are seconds, or for numbers those numbers."""

    type: Quantity

    @classmethod
    def of(cls, table: Table, name: Any, column_types: Any) -> "TimeColumn":
        if not isinstance(name, str | int) or (cells := column_of(table, name)) is None:
            columns = listed(column_names(table), 30)
            raise ValueError(TIME + f" must name a column of X, not {name!r:.80}. Its columns are {columns}.")
        inference = Inference(cells, str(name), Stated.of(column_types, column_names(table)), is_time=True)
        if not isinstance(found := inference.decide(), Quantity):
            held = listed(cells.dropna().iloc[:1].tolist()) or "nothing"
            raise ValueError(TIME + f" needs dates or numbers, but {name!r} holds {held}.")
        if inference.two_readings:  # A feature gets a warning, but here the folds would train on the future.
            raise TwoReadings(inference.two_readings)
        return cls(found)

    def stating(self, stated: Stated) -> Stated:
        """So that as a feature the column is read the same way, and is not taken for an identifier."""
        kind = self.type.format if isinstance(self.type, DateColumn) else "number"
        is_plain = self.name in stated.kinds or self.type.marks or kind == ISO
        return stated if is_plain else replace(stated, kinds={**stated.kinds, self.name: kind})

    @property
    def name(self) -> str:
        return self.type.name

    def times(self, table: Table) -> Floats:
        cells = column_of(table, self.name)
        if not (is_known := np.isfinite(times := self.type.floats(cells))).all():
            raise ValueError(f"Every row needs its {self.name!r}, but position {is_known.argmin()} has none.")
        return times

    def length(self, given: Any, option: str) -> float:
        """A length of time that a user gave, in the unit of `times`."""
        is_number, length = isinstance(self.type, NumberColumn), np.nan
        # pandas would take a bare number for nanoseconds.
        has_unit = isinstance(given, timedelta | np.timedelta64) or re.search("[a-zA-Z]$", str(given))
        if not is_number and isinstance(given, str) and _MISREAD.search(given):
            raise ValueError(
                option + f" is {given!r}, which could be read in two ways. Months and years have no fixed length, so "
                "give days, as in '90D' or '1.5D'. For minutes, write '3min'."
            )
        with suppress(ValueError, TypeError):
            length = float(given) if is_number else pd.Timedelta(given).total_seconds() if has_unit else np.nan
        if not 0 <= length < np.inf:
            wanted = "a number in that unit" if is_number else "a fixed length with its unit, such as '90D' or '12h'"
            raise ValueError(option + f" is {given!r}, but {self.name!r} holds {self.type.held}. Give {wanted}.")
        return length

    def shown(self, times: Any) -> pd.Index:
        """Times as the column's own kind of value."""
        if isinstance(self.type, DateColumn):
            dates = pd.DatetimeIndex(np.asarray(times).astype("int64").astype("datetime64[s]"))
            return dates.tz_localize("UTC").tz_convert(zone_named(self.type.zone)) if self.type.zone else dates
        return pd.Index(times) if isinstance(self.type, NumberColumn) else pd.to_timedelta(times, "s")


@dataclass(frozen=True, eq=False)
class Timeline:
    """A row's outcome is known once `delay` has passed since its time."""

    column: TimeColumn
    times: Floats
    delay: float

    @classmethod
    def of(cls, table: Table, column: TimeColumn, label_delay: Any) -> "Timeline":
        return cls(column, column.times(table), 0.0 if label_delay is None else column.length(label_delay, LABEL_DELAY))

    def rows(self, rows: Any) -> "Timeline":
        return replace(self, times=self.times[rows])

    def known_before(self, moment: float) -> NDArray[np.bool_]:
        return self.times < moment - self.delay

    def fading(self, n_rows: int, half_life: float | None) -> "Fading":
        """For a model of the first `n_rows` of sorted rows. `half_life` is a share of the time that those span."""
        first, last = np.quantile(self.times[:n_rows], _SPAN)
        return Fading(last, half_life * (last - first) if half_life and last > first else np.inf)


@dataclass(frozen=True)
class Fading:
    """A row counts half as much for each `half_life` that it lies before `latest`."""

    latest: float
    half_life: float

    def __call__(self, times: Floats) -> Floats:
        return 0.5 ** np.clip((self.latest - times) / self.half_life, 0, 40)  # A weight of 0 would drop a row.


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
        step = column.length(every, EVERY)
        later = first + step * np.arange(_count(times[-1] - first, step, every))
    starts = np.unique([first, *later])
    return starts[np.diff(np.searchsorted(times, [*starts, np.inf])) > 0]


def covering_starts(column: TimeColumn, first: float, last: float, n_rows: int, every: Any) -> Floats:
    """Periods that cover rows from `first` to `last`. By default they are few, and hold enough rows to judge."""
    most = int(np.clip(n_rows // _ROWS_IN_A_PERIOD, 1, _MOST_BY_DEFAULT))
    if every is None and (most == 1 or first == last):
        return np.array([first])
    if not isinstance(column.type, DateColumn):
        step = (last - first) / most * (1 + 1e-9) if every is None else column.length(every, EVERY)
        return first + step * np.arange(_count(last - first, step, every))
    every = every or next((unit for unit, days in _UNITS.items() if last - first <= most * days * DAY), "Y")
    return np.unique([first, *_in_calendar(column, first, last, every, is_exact=False)])


def _count(span: float, step: float, every: Any) -> int:
    if step <= 0 or span / step > _MOST_PERIODS:
        raise ValueError(EVERY + f" is {every!r}, which is too short for a period.")
    return int(span / step) + 1


def _moment(column: TimeColumn, given: Any) -> float:
    with suppress(ValueError, TypeError):
        if not isinstance(column.type, DateColumn):
            return column.length(given, _START) if column.type.kind != "number" else float(given)
        # pandas would take a number for nanoseconds, and guess between the day and the month.
        moment = pd.to_datetime(str(given), format="ISO8601")
        return float((moment if moment.tzinfo else _in_zone(pd.DatetimeIndex([moment]), column)[0]).timestamp())
    wanted = (
        "a date with the year first, such as '2025-07-01'" if isinstance(column.type, DateColumn) else "one of those"
    )
    raise ValueError(_START + f" is {given!r}, but {column.name!r} holds {column.type.held}. Give {wanted}.")


def _in_calendar(column: TimeColumn, first: float, last: float, every: Any, is_exact: bool) -> Floats:
    if isinstance(every, str):
        # A week begins on Monday, and pandas 3 no longer takes a bare M, Q or Y.
        every = re.sub(r"^(\d*)W$", r"\1W-MON", re.sub(r"^(\d*[MQY])E?$", r"\1S", every))
    try:
        offset = pd.tseries.frequencies.to_offset(
            every if isinstance(every, str | timedelta | pd.offsets.BaseOffset) else "?"
        )
    except ValueError:
        raise ValueError(
            EVERY + f" is {every!r}, but {column.name!r} holds dates. Give a frequency such as 'M', 'W' or '30D'."
        ) from None
    begin, end = column.shown([first, last])
    is_fixed = isinstance(offset, pd.offsets.Tick | pd.offsets.Day) or type(offset) is pd.DateOffset
    clock = begin.tz_localize(None) if is_exact and is_fixed else begin.tz_localize(None).normalize()
    step = (clock + 2 * offset - (clock + offset)).total_seconds()
    _count(last - first, step, every)
    if step < DAY:  # Hours keep their length when the clocks change.
        moments = pd.date_range(begin if is_exact else _in_zone(pd.DatetimeIndex([clock]), column)[0], end, freq=offset)
    elif type(offset).__name__.endswith("End"):  # pandas gives each period's last day, and the next begins after it.
        ends = pd.date_range(clock - pd.Timedelta(days=4), end.tz_localize(None), freq=offset)
        after = pd.offsets.Day() if isinstance(offset, pd.offsets.SemiMonthEnd) else pd.offsets.MonthBegin()
        moments = _in_zone(ends + after, column)
    else:
        moments = _in_zone(pd.date_range(clock, end.tz_localize(None), freq=offset), column)
    starts = np.array([moment.timestamp() for moment in moments])
    return starts[starts >= first]


def _in_zone(clock: pd.DatetimeIndex, column: TimeColumn) -> pd.DatetimeIndex:
    """A time that summer time skips becomes the next that exists, and one that comes twice the earlier."""
    return clock.tz_localize(column.shown([0]).tz, np.ones(len(clock), bool), "shift_forward")
