"""Columns of dates and of durations."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats
from costopt._base.numbers import cells_as_text
from costopt.data.schema.column_types.base import NotPlain, require_missing
from costopt.data.schema.column_types.quantity import Quantity
from costopt.data.schema.dates import (
    ISO,
    DateFormat,
    Instants,
    as_datetime,
    fitting_formats,
    in_utc,
    month_and_day,
    read_dates,
    read_durations,
    zone_changes,
    zone_named,
)

DAY = 86_400  # In seconds.
_SECOND = timedelta(seconds=1)
_EPOCH = datetime(1970, 1, 1)
_EPOCH_IN_UTC = _EPOCH.replace(tzinfo=UTC)
# A century has 3e15 microseconds, and a float counts exactly up to 9e15. So up to here, all ways to the seconds agree.
_MOST_DAYS = 36_500
_MOST_TELLING = 200  # Three days in five are above 12, so among so many distinct dates one shows which is the day.


@dataclass(frozen=True)
class DateColumn(Quantity):
    """A column of dates. The trees get whole seconds since 1970, and the `parts`, such as the weekday."""

    kind = "date"

    format: str = ISO
    zone: str | None = None  # The name of training's time zone, or its offset such as "+02:00".
    offset: int = 0  # The parts are read on a clock that is so many seconds ahead of UTC.
    unit: str = "us"  # The resolution that a preprocessor got.
    parts: tuple[str, ...] = ()
    is_local: bool = False  # Whether the parts follow the clock of `zone`, with its summer time, and not `offset`.
    is_guess: bool = False  # Training did not show which is the day, so rows that show another order prove it wrong.
    given: str | None = None  # The format of the rows at hand, where they come in parts. It is not saved.

    @property
    def held(self) -> str:  # type: ignore[override]
        return f"dates in the format {self.format}"

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.name, *(f"{self.name} ({part})" for part in self.parts)

    def telling(self, column: pd.Series) -> pd.Series:
        """Pick a few of the cells that training's format cannot read. `settled` finds their format from those."""
        is_unread = read_dates(column, DateFormat.given(self.format)).unread
        unread_cells = column[is_unread].drop_duplicates()
        step = len(unread_cells) // _MOST_TELLING + 1
        return unread_cells[~unread_cells.isin(self.marks)].iloc[::step]

    def settled(self, telling: pd.Series) -> "DateColumn":
        """A copy that reads every part of a table alike, in the format that the `telling` cells of all parts show."""
        return replace(self, given=self._format_shown_by(telling))

    def _format_shown_by(self, telling: pd.Series) -> str:
        """The format of these cells, if they show which is the day and the century. Otherwise, training's."""
        if not len(telling):
            return self.format
        formats = fitting_formats(cells_as_text(telling).to_pylist())
        if len(formats) != 1 or "%y" in formats[0]:
            return self.format
        is_reordered = sorted(formats[0]) == sorted(self.format)  # %d/%m/%Y has the same characters as %m/%d/%Y.
        if self.is_guess and is_reordered:
            # The model learnt from wrong dates. Training's format leaves these cells unread, so `read` refuses them.
            return self.format
        return formats[0]

    def read(self, column: pd.Series) -> NDArray[np.datetime64]:
        """Each cell's instant, in UTC. Cells that are no dates are refused."""
        instants = self._in_best_format(column)
        advice = " In JSON, write dates as ISO text." if column.dtype.kind in "iuf" else ""
        self._require_read(column, instants.unread, advice)
        self._warn_if_zones_differ(instants)
        return in_utc(instants, zone_named(self.zone))

    def _in_best_format(self, column: pd.Series) -> Instants:
        """Read the dates in the `given` format, if there is one.

        Otherwise they are read in training's format, unless the format that they show reads more of them.
        """
        if self.given is not None:
            return read_dates(column, DateFormat.given(self.given))
        as_in_training = read_dates(column, DateFormat.given(self.format))
        if not as_in_training.unread.any():
            return as_in_training
        shown_format = self._format_shown_by(self.telling(column))
        as_shown = read_dates(column, DateFormat.given(shown_format))
        if as_shown.unread.sum() < as_in_training.unread.sum():
            return as_shown
        return as_in_training

    def _warn_if_zones_differ(self, instants: Instants) -> None:
        """Warn if any time has a zone and training's had none, or the other way round."""
        has_zone = ~np.isnan(instants.offsets[~np.isnat(instants.clock)])
        training_had_zone = self.zone is not None
        if (has_zone == training_had_zone).all():
            return
        difference = "without" if training_had_zone else "with"
        assumed_zone = self.zone if training_had_zone else "UTC"
        warnings.warn(
            f"The column {self.name!r} has times {difference} a time zone, unlike in training. Those without one are "
            f"taken to be in {assumed_zone}.",
            stacklevel=3,
        )

    def floats(self, column: pd.Series) -> Floats:
        instants = self.read(column).astype("datetime64[s]")
        return np.where(np.isnat(instants), np.nan, instants.astype(np.int64))

    def parse_cell(self, cell: Any) -> float:
        """One date's whole seconds since 1970, or NaN. A cell that needs a warning or a closer look is `NotPlain`."""
        if cell is pd.NaT or not isinstance(cell, str | date):
            require_missing(cell)
            return np.nan
        moment = as_datetime(cell, self.format)
        if moment is None or (moment.tzinfo is None) != (self.zone is None):
            raise NotPlain
        epoch = _EPOCH_IN_UTC if self.zone else _EPOCH
        return float((moment - epoch) // _SECOND)

    def encode(self, values: NDArray[Any]) -> list[Floats]:
        """From seconds since 1970, the date's own column for the trees, and then one for each of `parts`."""
        seconds = self.filled(values)
        return [self.for_trees(seconds), *self.parts_at(self._on_local_clock(seconds))]

    def encode_cell(self, cell: Any) -> Sequence[float]:
        seconds = self._filled_cell(cell)
        clock_parts = self.parts_at(self._on_local_clock(seconds)) if self.parts else ()
        return self._cell_for_trees(seconds), *clock_parts

    def check(self) -> None:
        super().check()
        self._on_local_clock(0.0)  # With `is_local`, it raises if there is no such zone.

    @cached_property
    def clock(self) -> tuple[Floats, Floats]:
        """The local clock, as the moments at which it changes, and its offsets from UTC. Both are in seconds.

        There is one offset more than there are changes, since the first holds before any change.
        """
        if self.is_local:
            return zone_changes(self.zone)
        return np.empty(0), np.array([float(self.offset)])

    def _on_local_clock(self, seconds: Any) -> Any:
        """Seconds since 1970 in UTC, moved to the clock on which the weekday and the hour are read."""
        changes, offsets = self.clock
        return seconds + offsets[changes.searchsorted(seconds, "right")]

    def parts_at(self, local_seconds: Any) -> list[Any]:
        """The value of each of `parts`, such as the weekday, at these seconds since 1970 on the local clock.

        It uses arithmetic alone, so that ONNX can do it too.
        """
        hours = np.floor(local_seconds / 3600)
        days = np.floor(hours / 24)
        # 1 January 1970 was a Thursday, and Monday is 0. On floats, NumPy's % is several times slower than this.
        parts = {"weekday": days + 3 - 7 * np.floor((days + 3) / 7), "hour": hours - 24 * days}
        if "month" in self.parts or "day" in self.parts:
            parts["month"], parts["day"] = month_and_day(days)
        return [parts[name] for name in self.parts]

    def typed(self, column: pd.Series) -> Any:
        """The dates as the user's preprocessor got them in training: in that resolution, and in that zone if any."""
        dates = pd.DatetimeIndex(self.read(column)).as_unit(self.unit)
        if self.zone is None:
            return dates
        return dates.tz_localize("UTC").tz_convert(zone_named(self.zone))


@dataclass(frozen=True)
class DurationColumn(Quantity):
    """A column of durations, or of times of day. The trees get seconds."""

    held = "durations"

    unit: str = "us"  # The resolution that a preprocessor got.

    def floats(self, column: pd.Series) -> Floats:
        seconds, is_unread = read_durations(column)
        self._require_read(column, is_unread, " A bare number has no unit: write '3 days 04:05:06'.")
        return seconds

    def parse_cell(self, cell: Any) -> float:
        """The seconds of one timedelta, or NaN for a gap. It is the quick way to read a cell.

        Any other cell, such as "3 days", is `NotPlain`, which has it read with its column by `floats`.
        """
        if not isinstance(cell, timedelta):
            require_missing(cell)
            return np.nan
        if getattr(cell, "nanoseconds", 0) or abs(cell.days) >= _MOST_DAYS:
            raise NotPlain
        return float(np.round(cell / _SECOND, 6))

    def typed(self, column: pd.Series) -> Any:
        """The cells as timedeltas, in the resolution that the user's preprocessor got in training."""
        microseconds = np.round(self.parse(column) * 1e6)
        return pd.to_timedelta(microseconds, "us").as_unit(self.unit)
