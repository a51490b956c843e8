"""When each row happened, when its outcome became known, and how much it still counts."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.advice import Advice
from costopt._base.arrays import Floats
from costopt._base.labels import listed
from costopt._base.numbers import TwoReadings
from costopt._base.tables import Table, column_names, column_of
from costopt.data.schema.column_types import DateColumn, NumberColumn, Quantity
from costopt.data.schema.dates import zone_named
from costopt.data.schema.stated import Stated
from costopt.data.schema.type_inference import Inference

TIME = Advice("time", "--time-order")
LABEL_DELAY = Advice("label_delay", "--label-delay")
# Ages are measured between these quantiles, so that one stray date cannot fade all the other rows away.
_SPAN = (0.01, 0.99)


@dataclass(frozen=True)
class TimeColumn:
    """A column of dates or numbers. Times are seconds, or for numbers those numbers."""

    type: Quantity

    @classmethod
    def of(cls, table: Table, name: Any, column_types: Any) -> "TimeColumn":
        if not isinstance(name, str | int) or (cells := column_of(table, name)) is None:
            columns = listed(column_names(table), 30)
            raise ValueError(TIME + f" must name a column of X, not {name!r:.80}. Its columns are {columns}.")
        inference = Inference(cells, str(name), Stated.of(column_types, column_names(table)))
        if not isinstance(found := inference.decide(), Quantity):
            held = listed(cells.dropna().iloc[:1].tolist()) or "nothing"
            raise ValueError(TIME + f" needs dates or numbers, but {name!r} holds {held}.")
        if inference.two_readings:  # A feature gets a warning, but here the folds would train on the future.
            raise TwoReadings(inference.two_readings)
        return cls(found)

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
