"""The table of readers, which decides the type of a column in a frame, a file or a Dask table alike.

Each reader scores a column by how much of it it reads, and the first whose score is enough gives the type. A kind that
the user has stated narrows the table. The last reader that is left takes the column whatever its score, and refuses
any cells that it cannot read.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from costopt._base.ceilings import MAX_LEVELS
from costopt.data.schema.column_types import CategoryColumn, ColumnType, NumberColumn
from costopt.data.schema.type_inference import categories, numbers, text, times, unparsed
from costopt.data.schema.type_inference.score import Score
from costopt.data.schema.type_inference.stated import AS_WRITTEN, KINDS, is_date_format
from costopt.data.schema.type_inference.training_column import TrainingColumn

_UNSTATED = "unstated"
_DATE_FORMAT = "a date's format"
_ANY_KIND = {_UNSTATED, _DATE_FORMAT, AS_WRITTEN, *KINDS}


class Reader(NamedTuple):
    """One way to read a column."""

    score: Callable[[TrainingColumn], Score]  # How much of the column it reads.
    build: Callable[[TrainingColumn], ColumnType]  # The column's type. It notes any doubts in the column's remarks.
    kinds: Collection[str] = (_UNSTATED,)  # The stated kinds under which it is tried.


# The narrower reader comes first: "007" is a code before it is a number, and any cell at all can be a category.
READERS = (
    Reader(unparsed.score_gaps, unparsed.as_empty, _ANY_KIND),
    Reader(unparsed.score_containers, unparsed.as_containers, _ANY_KIND),
    Reader(times.score_typed_durations, times.as_durations, {_UNSTATED, "number", "date"}),
    Reader(times.score_timestamps, times.as_timestamps),
    Reader(times.score_dates_in_digits, times.as_dates_in_digits),
    Reader(unparsed.score_blanks, unparsed.as_empty),
    Reader(categories.score_padded_codes, categories.as_padded_codes),
    Reader(categories.score_long_codes, categories.as_long_codes),
    Reader(numbers.score_numbers_before_a_word, numbers.as_numbers_before_a_word, {_UNSTATED, "number"}),
    Reader(numbers.score_numbers, numbers.as_numbers, {_UNSTATED, "number"}),
    Reader(times.score_written_durations, times.as_durations),
    Reader(times.score_written_dates, times.as_dates, {_UNSTATED, "date", _DATE_FORMAT}),
    Reader(times.score_unreadable_dates, times.as_unreadable_dates),
    Reader(text.score_free_text, text.as_free_text, {_UNSTATED, AS_WRITTEN, "text"}),
    Reader(categories.score_categories, categories.as_categories, {_UNSTATED, AS_WRITTEN, "category"}),
)


def reader_for(column: TrainingColumn) -> Reader:
    """The first reader of the column's stated kind that reads enough of it, or else the last of that kind."""
    kind = _kind_asked_for(column)
    *earlier_readers, last_reader = [reader for reader in READERS if kind in reader.kinds]
    for reader in earlier_readers:
        if reader.score(column).is_enough:
            return reader
    return last_reader


def _kind_asked_for(column: TrainingColumn) -> str:
    """The column's stated kind, as the table names it."""
    if is_date_format(column.stated_kind):
        return _DATE_FORMAT
    if column.stated_kind is not None:
        return column.stated_kind
    if column.content == "categorical":  # That dtype says that the cells are no numbers or dates.
        return AS_WRITTEN
    return _UNSTATED


class Inference(TrainingColumn):
    """A training column that decides its own type, and then tells the doubts that its user should hear."""

    def decide(self) -> ColumnType:
        """The column's type, from the first reader that takes it. Any doubts are in `doubts` afterwards."""
        if self.content == "complex":
            raise ValueError(
                f"Complex data not supported, as in the column {self.name!r}. Split it into two real columns."
            )
        column_type = reader_for(self).build(self)
        if isinstance(column_type, CategoryColumn) and len(column_type.levels) > MAX_LEVELS:
            raise ValueError(
                f"The column {self.name!r} has {len(column_type.levels):,} levels, and the limit is {MAX_LEVELS:,}. "
                "If it is an identifier, "
                + unparsed.LIST_IN_IGNORE
                + ". Otherwise make it numbers, or encode it with a preprocessor."
            )
        distinct_marks = dict.fromkeys([*column_type.marks, *self.stated.na])
        return replace(column_type, marks=tuple(distinct_marks))

    def as_money(self) -> NumberColumn:
        """The type of a column that costs or weights are read from."""
        return numbers.as_money(self)

    @property
    def doubts(self) -> list[str]:
        return self.remarks.doubts

    @property
    def quotes(self) -> list[str]:
        """The parts of the doubts that show cells."""
        return self.remarks.quotes

    @property
    def two_readings(self) -> str | None:
        """The words with which to refuse the column, if its numbers or dates could be read in two ways."""
        return self.remarks.two_readings
