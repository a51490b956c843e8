"""The dates in a table that may say when each row happened, though the study was not told so."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats
from costopt._base.tables import column_of
from costopt._base.wording import Advice
from costopt.data.dataset import Dataset
from costopt.data.schema.column_types import DAY, ColumnType, DateColumn, NumberColumn
from costopt.data.schema.dates import formats_of_numbers
from costopt.data.schema.schema import Schema
from costopt.data.schema.type_inference import Stated
from costopt.data.timeline import TimeColumn, Timeline
from costopt.validation.scheme import Validation
from costopt.validation.splits import Split, forward_splits

# A day of birth must not be taken for the table's time, since risk moves along it as it does with age. The middle 80%
# of adults' births span more years than this.
_MOST_YEARS = 20
_LEAST_SHARE_DATED = 0.5  # A date that most rows lack cannot be the table's time.
_CELLS_TRIED = 100  # So many cells are read first, which spares an ignored column of ids or of text the full reading.
# Rows are taken to be unsorted if more than this share of the held-out ones are earlier than their training rows.
# Rows that are sorted only by the day, or that arrive a little late, stay well below it.
_MOST_EARLY = 0.25
_UNIX_SECONDS = (1e9, 2.2e9)  # As seconds since 1970, these lie in 2001 and in 2039.
_N_PERIODS = 5  # That is as many as a study with `time` has by default.


class Date(NamedTuple):
    """A column or a level of the index that may say when each row happened."""

    timeline: Timeline
    is_index: bool

    @property
    def name(self) -> str:
        return self.timeline.column.name

    @property
    def as_time(self) -> Advice:
        """How to make it the study's time."""
        option = Advice(f"time={self.name!r}", f"--time {self.name!r}")
        if self.is_index:
            return "X.reset_index() and " + option
        return option

    def periods(self) -> list[Split]:
        """Splits that train on the past of each period along this date. Rows that have no date are left out."""
        times = self.timeline.times
        n_dated = np.isfinite(times).sum()
        rows_in_order = np.argsort(times, kind="stable")[:n_dated]  # Missing times sort last.
        splits = forward_splits(self.timeline.rows(rows_in_order), _N_PERIODS)
        return [Split(rows_in_order[train], rows_in_order[held]) for train, held in splits]


def dates_in(data: Dataset, schema: Schema, has_preprocessor: bool) -> Iterator[Date]:
    """The dates among the columns, ignored ones too, and among the levels of the index."""
    if not isinstance(data.table, pd.DataFrame):
        return
    for name in schema.inputs.columns:
        feature_type = schema.by_name.get(name)
        if has_preprocessor and not isinstance(feature_type, DateColumn):
            feature_type = None  # Dates that the preprocessor refuses are left as written, so the type proves nothing.
        timeline = _timeline_along(name, column_of(data.table, name), feature_type, data.stated)
        if timeline is not None:
            yield Date(timeline, is_index=False)
    index = data.table.index
    for level, level_name in enumerate(index.names):
        name = str(level_name) if level_name else "index"
        timeline = _timeline_along(name, pd.Series(index.get_level_values(level)), None, data.stated)
        if timeline is not None:
            yield Date(timeline, is_index=True)


def _timeline_along(name: str, cells: pd.Series, feature_type: ColumnType | None, stated: Stated) -> Timeline | None:
    """Each row's time by these cells, or None if they cannot be the table's time.

    `feature_type` is how the schema has read the cells, or None if that is not known. `stated` has the types and
    formats that the user has given.
    """
    with suppress(ValueError, TypeError):  # An ignored column may hold anything.
        if _are_unix_times(cells):
            numbers = NumberColumn(name)
            return Timeline(TimeColumn(numbers), numbers.floats(cells), delay=0.0)
        date_type = _date_type(name, cells, feature_type, stated)
        if date_type is None:
            return None
        times = date_type.floats(cells)
        if _may_be_the_time(times):
            return Timeline(TimeColumn(date_type), times, delay=0.0)
    return None


def _are_unix_times(cells: pd.Series) -> bool:
    """Whether these are numbers that all fit as seconds or milliseconds since 1970, in this century's first decades."""
    if cells.dtype.kind not in "iuf" or cells.notna().mean() < _LEAST_SHARE_DATED:
        return False
    earliest, latest = _UNIX_SECONDS
    return any(earliest * unit <= cells.min() and cells.max() <= latest * unit for unit in (1, 1_000))


def _date_type(name: str, cells: pd.Series, feature_type: ColumnType | None, stated: Stated) -> DateColumn | None:
    """The cells' type if the option `time` would read them as dates, and otherwise None.

    The schema's `feature_type` settles it where it can. Otherwise a few cells are tried before all are read.
    """
    if isinstance(feature_type, DateColumn):
        return feature_type
    if cells.dtype.kind in "iuf" and not cells.min() > 1:  # No date in digits is so small.
        return None
    step = len(cells) // _CELLS_TRIED + 1
    some_cells = cells.dropna().iloc[::step].astype(object).infer_objects()
    # The schema has found any dates among the features, but for those in digits: it leaves 20240131 a number or a code.
    is_read_already = feature_type is not None and feature_type.kind != "unused"
    if is_read_already and not _may_be_dates_in_digits(some_cells):
        return None
    if _read_as_dates(name, some_cells, stated) is None:
        return None
    return _read_as_dates(name, cells, stated)


def _may_be_dates_in_digits(cells: pd.Series) -> bool:
    """Whether the middle one of the cells' numbers reads as a date. One at either end could be a mark such as -999."""
    numbers = np.sort(pd.to_numeric(cells, errors="coerce").dropna().to_numpy(float))
    if len(numbers) == 0:
        return False
    return len(formats_of_numbers(numbers[[len(numbers) // 2]])) > 0


def _read_as_dates(name: str, cells: pd.Series, stated: Stated) -> DateColumn | None:
    """Read the cells as the option `time` would. Give their type if that makes them dates, and otherwise None."""
    column_type = TimeColumn.of(cells.to_frame(name), name, stated).type
    if isinstance(column_type, DateColumn):
        return column_type
    return None


def _may_be_the_time(times: Floats) -> bool:
    """Whether most rows have this date, and it spans too few years to be a day of birth."""
    is_mostly_there = np.isfinite(times).mean() >= _LEAST_SHARE_DATED
    if not is_mostly_there:
        return False
    middle_span = np.ptp(np.nanquantile(times, (0.1, 0.9)))
    return bool(middle_span < _MOST_YEARS * 365 * DAY)


def unsorted_rows(validation: Validation, schema: Schema, has_preprocessor: bool) -> list[str]:
    """A caution for folds that take the rows to be in time order, if the table has dates and none bears that out."""
    dates = dates_in(validation.data, schema, has_preprocessor)
    counts = [(_n_early(validation, date.timeline.times), date.name) for date in dates]
    if not counts:
        return []
    n_early, name = min(counts)
    if n_early <= _MOST_EARLY * len(validation.held):
        return []
    return [
        f"TimeSeriesSplit takes the rows to be in time order, but they are not sorted by {name!r}: {n_early:,} of the "
        f"{len(validation.held):,} held-out rows were judged by a model of later ones. If that column says when each "
        f"row happened, pass time={name!r} and a number for cv."
    ]


def _n_early(validation: Validation, times: Floats) -> int:
    """How many held-out rows are earlier than the latest tenth of their fold's training rows."""
    n_early = 0
    for train, held in validation.splits:
        if np.isfinite(times[train]).any():
            start_of_last_tenth = np.nanquantile(times[train], 0.9)
            n_early += int(np.count_nonzero(times[held] < start_of_last_tenth))
    return n_early
