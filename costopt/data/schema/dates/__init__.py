"""Dates and durations, typed or held as text."""

from costopt.data.schema.dates.clocks import ZONE_YEARS, in_utc, month_and_day, zone_changes, zone_named
from costopt.data.schema.dates.formats import ISO, DateFormat
from costopt.data.schema.dates.guessing import fitting_formats, formats_of_numbers, likely_first_year, unread_date
from costopt.data.schema.dates.reading import (
    Instants,
    are_timestamps,
    as_datetime,
    is_duration,
    read_dates,
    read_durations,
)

__all__ = [
    "ISO",
    "ZONE_YEARS",
    "DateFormat",
    "Instants",
    "are_timestamps",
    "as_datetime",
    "fitting_formats",
    "formats_of_numbers",
    "in_utc",
    "is_duration",
    "likely_first_year",
    "month_and_day",
    "read_dates",
    "read_durations",
    "unread_date",
    "zone_changes",
    "zone_named",
]
