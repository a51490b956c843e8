"""The readers of dates and of durations.

`column.text` holds each distinct cell once, as Arrow text, and `column.some_text` is a sample of those.
`DateFormat()` is the ISO format, as in 2024-01-31.
"""

from dataclasses import replace
from datetime import timedelta, timezone

import numpy as np
import pandas as pd

from costopt._base.numbers import N_PROBES, TwoReadings
from costopt.data.schema import dates
from costopt.data.schema.column_types import DAY, DateColumn, DurationColumn, EmptyColumn
from costopt.data.schema.dates import DateFormat, Instants
from costopt.data.schema.type_inference.score import EVERYTHING, MANY_VALUES, NOTHING, Score
from costopt.data.schema.type_inference.stated import Stated, is_date_format
from costopt.data.schema.type_inference.training_column import TrainingColumn

# What pandas' `infer_dtype` calls a column of dates, and one of durations.
_DATE_CONTENTS = {"datetime64", "datetime", "date", "period"}
_DURATION_CONTENTS = {"timedelta64", "timedelta", "time"}
_FEWEST_MONTHS = 6  # Fewer numbers such as 6.2023 may look like months by chance.


def score_typed_durations(column: TrainingColumn) -> Score:
    """Take the column if the cells are durations or times of day already."""
    return Score.all_if(column.content in _DURATION_CONTENTS or column.cells.dtype.kind == "m")


def score_written_durations(column: TrainingColumn) -> Score:
    """Count the cells such as "3 days 04:05:06" and "14:30"."""
    if not column.has_text_to_parse:
        return NOTHING
    is_read = np.array([dates.is_duration(cell) for cell in column.some_text.to_pylist()])
    return Score.of(column.some_text, is_read)


def as_durations(column: TrainingColumn) -> DurationColumn:
    """A column of durations, which the trees get in seconds."""
    _, is_unread = dates.read_durations(column.cells)
    marks = column.take_as_marks(is_unread, "durations")
    has_unit = isinstance(column.cells.dtype, np.dtypes.TimeDelta64DType)
    unit = column.cells.dt.unit if has_unit else "us"
    return DurationColumn(column.name, "durations, in seconds", marks, unit)


def score_timestamps(column: TrainingColumn) -> Score:
    """Take the column if the cells are dates already, or ISO text with a time of day.

    Such text is the usual long column of distinct cells, and this spares it the search for a format.
    """
    if _holds_dates(column):
        return EVERYTHING
    return Score.all_if(column.parse_text and not column.holds_numbers and dates.are_timestamps(column.cells))


def as_timestamps(column: TrainingColumn) -> DateColumn:
    """A column of dates in the ISO format."""
    return _date_column(column, DateFormat())


def score_dates_in_digits(column: TrainingColumn) -> Score:
    """Take the column if each cell is a date that is written as a number, such as 06.2023."""
    return Score.all_if(len(_formats_of_digits(column)) > 0)


def as_dates_in_digits(column: TrainingColumn) -> DateColumn:
    """A column of dates, read as if its user had stated the format that its digits fit."""
    formats = _formats_of_digits(column)
    # With the year first, the month comes before the day. Otherwise a second format is a real doubt.
    if len(formats) > 1 and not formats[0].startswith("%Y"):
        raise TwoReadings(
            f"The column {column.name!r} holds dates in which day and month cannot be told apart. Pass "
            + column.stating(formats[0], formats[1])
            + "."
        )
    return as_dates(replace(column, stated=Stated({column.name: formats[0]})))


def _formats_of_digits(column: TrainingColumn) -> list[str]:
    """The formats under which all of the column's numbers are dates, such as ["%Y%m%d"] for 20240131."""
    if not column.parse_text or column.is_cost or column.cells.dtype.kind == "b":
        return []

    def formats_of(cells: pd.Series) -> list[str]:
        values = pd.to_numeric(cells.astype(object), errors="coerce").to_numpy(float)
        if column.is_time:
            return dates.formats_of_numbers(values)
        # A feature such as 20240131 is in the right order as it is, but 06.2023 is not.
        return dates.formats_of_numbers(values, ["%m.%Y"])

    first_cells = column.cells.iloc[:N_PROBES].dropna()  # They rule most columns out quickly.
    if len(first_cells) and not formats_of(first_cells):
        return []
    if not column.is_time and len(column.some_distinct) < _FEWEST_MONTHS:
        return []
    return formats_of(column.some_distinct)


def score_written_dates(column: TrainingColumn) -> Score:
    """Count the cells that the best format of dates reads."""
    if not column.has_text_to_parse:
        return NOTHING
    cells = column.some_text.to_pylist()
    formats = dates.fitting_formats(cells)
    if not formats:
        return NOTHING
    parse = DateFormat(formats[0]).parser()
    return Score.of(column.some_text, np.array([parse(cell) is not None for cell in cells]))


def as_dates(column: TrainingColumn) -> DateColumn:
    """A column of dates, in the format that was stated, or else in the one that fits its cells."""
    if is_date_format(column.stated_kind):
        form = DateFormat.given(str(column.stated_kind))
    elif _holds_dates(column):
        form = DateFormat()
    else:
        form = _likeliest_format(column)
    return _date_column(column, _with_century(column, form))


def score_unreadable_dates(column: TrainingColumn) -> Score:
    """Take the column if most cells look like dates in a format or a language that is not known."""
    if not column.has_text_to_parse or column.for_preprocessor or len(column.some_text) < MANY_VALUES:
        return NOTHING
    return Score.all_if(dates.unread_date(column.some_text) is not None)


def as_unreadable_dates(column: TrainingColumn) -> EmptyColumn:
    """An unused column, with a warning. As categories, dates would teach nothing, since new rows have other ones."""
    example = column.remarks.quote([dates.unread_date(column.some_text)])
    column.remarks.doubts.append(
        f"The column {column.name!r} looks like dates, such as {example}, but no one format reads them all, so it is "
        "not used. Months' names are read in English only. Write the dates as 2021-03-05, or state their format. If "
        "they are categories, pass " + column.stating("category") + "."
    )
    return EmptyColumn(column.name, "dates that could not be read", dtype="object")


def _holds_dates(column: TrainingColumn) -> bool:
    return column.content in _DATE_CONTENTS or column.cells.dtype.kind == "M"


def _likeliest_format(column: TrainingColumn) -> DateFormat:
    """The format that fits the cells best, with a warning if another fits them as well."""
    cells = column.text.to_pylist()
    if not cells:
        return DateFormat()
    if column.holds_numbers or all(cell.isdigit() for cell in cells):  # Numbers that the user has stated to be dates.
        whole_part = cells[0].partition(".")[0]  # A float is written as 20240131.0.
        if len(whole_part) == len("20240131"):
            return DateFormat("%Y%m%d")
        return DateFormat()

    formats = dates.fitting_formats(column.some_text.to_pylist())
    if not formats:
        return DateFormat()
    if len(formats) > 1:
        example = column.remarks.quote([cells[len(cells) // 2]])
        doubt = (
            f"The column {column.name!r} holds dates such as {example}, in which day and month cannot be told apart. "
            f"They are read as {formats[0]}. To settle it, pass " + column.stating(formats[0], formats[1]) + "."
        )
        column.remarks.two_readings = doubt
        column.remarks.doubts.append(doubt)
    return DateFormat(formats[0])


def _with_century(column: TrainingColumn, form: DateFormat) -> DateFormat:
    """The format with a century for its two-digit years, if it lacks one. That is a guess, and may get a warning."""
    if "%y" not in form.pattern or form.first_year is not None:
        return form
    years = _years_in(column, form)
    if not years:
        # No cell has a two-digit year, so any that come later are taken to lie around 2000.
        return replace(form, first_year=dates.likely_first_year([2000]))

    full_form = replace(form, first_year=dates.likely_first_year(years))
    if not is_date_format(column.stated_kind):
        full_years = _years_in(column, full_form)
        column.remarks.doubts.append(
            f"The column {column.name!r} has two-digit years, so their century cannot be told. They are read as "
            f"{min(full_years)} to {max(full_years)}. To settle it, pass "
            + column.stating(full_form)
            + ", with the earliest year that they can mean."
        )
    return full_form


def _years_in(column: TrainingColumn, form: DateFormat) -> list[int]:
    """The year of each distinct cell that is in just this format."""
    parse = form.parser(fallbacks=())
    moments = [parse(cell) for cell in column.text.to_pylist()]
    return [moment.year for moment in moments if moment is not None]


def _date_column(column: TrainingColumn, form: DateFormat) -> DateColumn:
    """A column of dates in this format, with its zone, and with the weekday and the hour where they vary."""
    held = "dates" if form == DateFormat() else f"dates in the format {form}"
    instants = dates.read_dates(column.cells, form)
    marks = column.take_as_marks(instants.unread, held)
    has_unit = column.cells.dtype.kind == "M" and not isinstance(column.cells.dtype, pd.ArrowDtype)
    unit = column.cells.dt.unit if has_unit else "us"
    is_guess = column.remarks.two_readings is not None

    zoneless_type = DateColumn(column.name, held, marks, format=str(form), unit=unit, is_guess=is_guess)
    date_type = _with_zone(zoneless_type, column, instants)
    parts = _varying_parts(date_type, column, instants)
    if not parts:
        return date_type
    return replace(date_type, parts=parts, note=f"{held}, with their {' and '.join(parts)}")


def _with_zone(date_type: DateColumn, column: TrainingColumn, instants: Instants) -> DateColumn:
    """The type with the cells' time zone, if they have any."""
    if np.isnan(instants.offsets).all():
        return date_type
    # Text has offsets such as +01:00 and +02:00, and no zone's name. The weekday is read at the largest, since at the
    # smaller one a summer's midnight would fall on the day before.
    offset = int(np.nanmax(instants.offsets))
    zone_name = _zone_name(column)
    if zone_name is not None:
        return replace(date_type, zone=zone_name, offset=offset, is_local=zone_name != "UTC")
    if offset == 0:
        return replace(date_type, zone="UTC")
    offset_text = str(timezone(timedelta(seconds=offset))).removeprefix("UTC")
    return replace(date_type, zone=offset_text, offset=offset)


def _zone_name(column: TrainingColumn) -> str | None:
    """The name of the one zone that all the cells have, such as "Europe/Paris", or None."""
    if column.content == "string":
        return None
    # Only objects can differ in their zones. Any other dtype has one for all its cells.
    moments = column.distinct if column.cells.dtype == object else column.distinct.iloc[:1]
    zones = {getattr(moment, "tzinfo", None) for moment in moments}
    # The standard library calls a zone's name `key`, and pytz calls it `zone`.
    names = {getattr(zone, "key", getattr(zone, "zone", None)) for zone in zones}
    return names.pop() if len(names) == 1 else None


def _varying_parts(date_type: DateColumn, column: TrainingColumn, instants: Instants) -> tuple[str, ...]:
    """Those of "weekday" and "hour" that are worth a column of their own, since the rows differ in them.

    Dates that are all the first of a month have no weekday to speak of, and those all at midnight have no hour.
    """
    clock = instants.clock[~np.isnat(instants.clock)]
    states_days = (clock.astype("datetime64[D]") != clock.astype("datetime64[M]")).any()
    states_hours = (clock.astype("datetime64[s]").astype(np.int64) % DAY).any()

    with_both_parts = replace(date_type, parts=("weekday", "hour"))
    seconds = with_both_parts.floats(column.cells)
    _, weekdays, hours = with_both_parts.encode(seconds[~np.isnan(seconds)])

    parts = []
    if states_days and np.ptp(weekdays):
        parts.append("weekday")
    if states_hours and np.ptp(hours):
        parts.append("hour")
    return tuple(parts)
