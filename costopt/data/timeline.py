"""When each row happened, when its outcome was known, and how much it still counts."""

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
from costopt.data.schema.column_types import DateColumn, NumberColumn, Quantity
from costopt.data.schema.dates import ISO, zone_named
from costopt.data.schema.type_inference import Inference, Stated

TIME = Advice("time", "--time")
LABEL_DELAY = Advice("label_delay", "--label-delay")
# Ages are measured between these quantiles, so that one stray date cannot fade all the other rows away.
_SPAN = (0.01, 0.99)
# pandas reads 3m and P3M as minutes, 3MS as milliseconds, and 1,5D as 15 days.
_MISREAD = re.compile(r"\d,\d|^P[^T]*[MY]|^[^Ph]*\d\s*([mM]|MS)(?![a-zA-Z])")
_MOST_HALVINGS = 40  # An old row keeps a weight of 2**-40, or about 1e-12, since a weight of 0 would drop it.


@dataclass(frozen=True)
class TimeColumn:
    """A column of dates or numbers. Times are seconds, or for numbers those numbers."""

    type: Quantity

    @classmethod
    def of(cls, table: Table, name: Any, column_types: Any) -> "TimeColumn":
        """The table's column of this name, which must hold dates or numbers that have only one reading."""
        cells = column_of(table, name) if isinstance(name, str | int) else None
        if cells is None:
            columns = listed(column_names(table), 30)
            raise ValueError(TIME + f" must name a column of X, not {name!r:.80}. Its columns are {columns}.")
        inference = Inference(cells, str(name), Stated.of(column_types, column_names(table)), is_time=True)
        column_type = inference.decide()
        if not isinstance(column_type, Quantity):
            examples = cells.dropna().iloc[:1].tolist()
            held = listed(examples) if examples else "nothing"
            raise ValueError(TIME + f" needs dates or numbers, but {name!r} holds {held}.")
        if inference.two_readings:  # A feature gets a warning, but here the folds would train on the future.
            raise TwoReadings(inference.two_readings)
        return cls(column_type)

    def stating(self, stated: Stated) -> Stated:
        """`stated`, with this column added as a number or with its dates' format, unless its user has stated it.

        As a feature it is then read as it is here, where 20240131 is a date, and is not taken for an identifier.
        """
        if self.name in stated.kinds:
            return stated
        if self.type.marks:  # A stated kind would refuse these words for a missing value.
            return stated
        if isinstance(self.type, NumberColumn):
            kind = "number"
        elif isinstance(self.type, DateColumn) and self.type.format != ISO:
            kind = self.type.format
        else:  # Durations and ISO dates are read in the same way without being stated.
            return stated
        return replace(stated, kinds={**stated.kinds, self.name: kind})

    @property
    def name(self) -> str:
        return self.type.name

    def times(self, table: Table) -> Floats:
        """Each row's time. It is an error if a row has none."""
        times = self.type.floats(column_of(table, self.name))
        has_time = np.isfinite(times)
        if not has_time.all():
            raise ValueError(f"Every row needs its {self.name!r}, but position {has_time.argmin()} has none.")
        return times

    def length(self, value: Any, option: str) -> float:
        """A length of time that a user gave as this `option`, in the unit of `times`."""
        if isinstance(self.type, NumberColumn):
            length = _number_or_nan(value)
            wanted = "a number in that unit"
        else:
            if isinstance(value, str) and _MISREAD.search(value):
                raise ValueError(
                    option + f" is {value!r}, which could be read in two ways. Months and years have no fixed length, "
                    "so give days, as in '90D' or '1.5D'. For minutes, write '3min'."
                )
            length = _seconds_or_nan(value)
            wanted = "a fixed length with its unit, such as '90D' or '12h'"
        if not 0 <= length < np.inf:
            raise ValueError(option + f" is {value!r}, but {self.name!r} holds {self.type.held}. Give {wanted}.")
        return length

    def shown(self, times: Any) -> pd.Index:
        """Times as the column's own kind of value: numbers, durations or dates."""
        if isinstance(self.type, NumberColumn):
            return pd.Index(times)
        if not isinstance(self.type, DateColumn):
            return pd.to_timedelta(times, "s")
        dates = pd.DatetimeIndex(np.asarray(times).astype("int64").astype("datetime64[s]"))
        if not self.type.zone:
            return dates
        return dates.tz_localize("UTC").tz_convert(zone_named(self.type.zone))


def _number_or_nan(value: Any) -> float:
    with suppress(ValueError, TypeError):
        return float(value)
    return np.nan


def _seconds_or_nan(value: Any) -> float:
    """The seconds in a length such as "90D". It must have a unit, as pandas takes a bare number for nanoseconds."""
    if isinstance(value, timedelta | np.timedelta64) or re.search("[a-zA-Z]$", str(value)):
        with suppress(ValueError, TypeError):
            return pd.Timedelta(value).total_seconds()
    return np.nan


@dataclass(frozen=True, eq=False)
class Timeline:
    """When each row happened. Its outcome is known once `delay` has passed since then."""

    column: TimeColumn
    times: Floats
    delay: float

    @classmethod
    def of(cls, table: Table, column: TimeColumn, label_delay: Any) -> "Timeline":
        times = column.times(table)
        delay = 0.0 if label_delay is None else column.length(label_delay, LABEL_DELAY)
        return cls(column, times, delay)

    def rows(self, rows: Any) -> "Timeline":
        return replace(self, times=self.times[rows])

    def known_before(self, moment: float) -> NDArray[np.bool_]:
        """Which rows' outcomes are known before this moment."""
        return self.times < moment - self.delay

    def fading(self, n_rows: int, half_life: float | None) -> "Fading":
        """The weights by age for a model of the `n_rows` earliest rows. The times must be in order.

        `half_life` is a share of the time that those rows span. With None, every row has the weight 1.
        """
        first, last = np.quantile(self.times[:n_rows], _SPAN)
        if half_life and last > first:
            return Fading(last, half_life * (last - first))
        return Fading(last, np.inf)


@dataclass(frozen=True)
class Fading:
    """Weights by age. A row counts half as much for each `half_life` that it lies before `latest`."""

    latest: float
    half_life: float

    def __call__(self, times: Floats) -> Floats:
        n_halvings = (self.latest - times) / self.half_life
        return 0.5 ** np.clip(n_halvings, 0, _MOST_HALVINGS)
