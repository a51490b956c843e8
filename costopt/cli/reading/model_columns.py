"""The columns that a fitted model needs, read from a file a chunk at a time."""

import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from costopt._base.labels import listed
from costopt._base.numbers import plain_floats
from costopt._base.tables import CellError
from costopt._base.wording import in_flags
from costopt.api.cost_model import CostModel
from costopt.cli.reading.problems import errors_in, raise_problems, unreadable
from costopt.cli.reading.totals import RowsAboveTotals
from costopt.data.io.files import TableFile
from costopt.data.schema.column_types import CategoryColumn, NumberColumn
from costopt.data.schema.schema import Schema
from costopt.model.parts import ModelParts

# Messages show only a few examples, so a large file of faults need not fill the memory or the screen.
_MOST_EXAMPLES = 100
_MOST_ERRORS = 10


def names_of(*models: CostModel, more: Iterable[Any] = ()) -> list[str]:
    """The columns that a file should have for these models, and any `more` that flags name."""
    names: list[str] = []
    for model in models:
        inputs = model.input_schema_.inputs
        if inputs.named:
            names += inputs.columns
    return names + [name for name in more if name]


@dataclass
class _UnreadCells:
    """The cells of one column that are not of its `kind`: the first few as examples, and how many there are."""

    kind: str
    examples: pd.Series
    count: int = 0


class ModelColumns:
    """Reads the columns that a model needs, a chunk at a time, and gathers what is wrong with them.

    Attributes
    ----------
    sources
        For each of the model's columns that the file has, its name in the file.
    gaps
        A problem for each column of a workbook with cells that look filled but hold no value, such as formulas that
        were never calculated. They would wrongly pass for missing.
    missing
        Those problems, and one for the columns that the file lacks.
    model
        The model, set to read its own columns and the further `number_columns` in the formats of the whole file,
        whatever one chunk suggests.
    """

    def __init__(self, file: TableFile, model: CostModel, number_columns: Collection[str] = ()) -> None:
        parts = model.__model_parts__()
        self._file = file
        self._schema = parts.schema

        wanted_sources = _sources(file, parts)
        self.sources = {name: source for name, source in wanted_sources.items() if source in file.names}
        self.gaps = file.gaps_in([*self.sources.values(), *number_columns])
        self.missing = file.lacks(wanted_sources.values(), "which the model needs") + self.gaps
        self.model = CostModel(parts.with_schema(self._schema_for_file(parts, number_columns)))

        self._unread: dict[str, _UnreadCells] = {}
        self._other_errors: list[str] = []
        self._new_levels: dict[str, Counter[str]] = {}
        self._n_rows = 0

    def _schema_for_file(self, parts: ModelParts, number_columns: Collection[str]) -> Schema:
        """The model's schema, with the format of each number and date settled by the whole file."""
        sources = {name: name for name in number_columns if name in self._file.names} | self.sources
        # A teller picks out the cells that show a column's format, as 31/01/2024 shows that the day comes first.
        all_tellers = self._schema.tellers([*map(str, parts.costs.columns), *number_columns])
        tellers = {name: teller for name, teller in all_tellers.items() if name in sources}
        cells = self._file.telling_cells({sources[name]: teller for name, teller in tellers.items()})
        return self._schema.reading(self._file.source, {name: cells[sources[name]] for name in tellers})

    def rows_above_totals(self) -> RowsAboveTotals:
        """A reader for `chunks` that sets a last row of totals aside."""
        schema = self.model.input_schema_
        # `given` is how a column's numbers are written in this file. Its decimal mark is None if nothing showed it.
        formats = {source: schema.numbers(name).given for name, source in self.sources.items()}
        return RowsAboveTotals(self._file, {source: marks for source, marks in formats.items() if marks.decimal})

    def chunks(
        self, others: Collection[str] = (), reader: RowsAboveTotals | None = None
    ) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Each chunk's X, beside its `others` as they are in the file. A feature that is not read is left empty."""
        rows = self._file if reader is None else reader
        empty_features = dict.fromkeys(self._schema.by_name, np.nan)
        for chunk in rows.chunks(dict.fromkeys([*self.sources.values(), *others])):
            columns = {name: chunk[source] for name, source in self.sources.items()}
            for name, cells in columns.items():
                self._count_new_levels(name, cells)
            self._n_rows += len(chunk)
            yield pd.DataFrame(empty_features | columns, chunk.index), chunk[list(others)]

    def _count_new_levels(self, name: str, cells: pd.Series) -> None:
        """Count the levels that training never had. Once there are examples enough, the rest count under ""."""
        column_type = self._schema.by_name.get(name)
        if not isinstance(column_type, CategoryColumn):
            return
        counts = self._new_levels.setdefault(name, Counter())
        for level, count in column_type.unseen(cells).astype(object).value_counts().items():
            if level in counts or len(counts) < _MOST_EXAMPLES:
                counts[level] += count
            else:
                counts[""] += count

    def with_floats(self, X: pd.DataFrame) -> pd.DataFrame:
        """A chunk's X, with floats in each column of plain numbers. The model decides those alike, and far quicker."""
        if not self._file.is_text:
            return X
        columns = {name: column.array for name, column in X.items()}
        for name in self._plain_number_columns:
            text = pa.array(columns[name])
            values = plain_floats(text)
            # Text such as "nan" and "inf" is left for the schema to judge.
            if values is not None and np.isfinite(values).sum() == len(text) - text.null_count:
                columns[name] = values
        return pd.DataFrame(columns, X.index, copy=False)

    @cached_property
    def _plain_number_columns(self) -> list[str]:
        """The features that the model reads alike as the text "1.5" and as the float 1.5, so either may be given."""
        parts = self.model.__model_parts__()
        segment_columns = _segment_columns(parts)
        names = []
        for column in parts.schema.columns:
            if not isinstance(column, NumberColumn) or column.name in segment_columns:
                continue
            # `given` is how this file writes the numbers, and `written` how the training data did.
            has_points = column.given.decimal != "," and column.written.decimal != "," and not column.given.unclear
            # A plain column's numbers need no check or change. Long knots have more digits than a float would keep.
            if has_points and column.is_plain and not column.has_long_knots:
                names.append(column.name)
        return names

    def note(self, error: ValueError) -> None:
        """Keep what the model refused in one chunk, so that `finish` can tell of the whole file at once."""
        for column_error in errors_in(error):
            if isinstance(column_error, CellError):
                cells = column_error.cells
                first_cells = _UnreadCells(column_error.held, cells.head(_MOST_EXAMPLES))
                unread = self._unread.setdefault(str(cells.name), first_cells)
                unread.count += len(cells)
                continue
            message = in_flags(column_error)
            if message not in self._other_errors and len(self._other_errors) < _MOST_ERRORS:
                self._other_errors.append(message)

    def finish(self, more_problems: Sequence[str] = ()) -> None:
        """Raise every problem that was noted, or else warn of new levels."""
        unread_problems = [
            unreadable(self._file, name, cells.kind, cells.examples, cells.count)
            for name, cells in self._unread.items()
        ]
        raise_problems([*self._file.problems, *more_problems, *unread_problems, *self._other_errors])
        for name, levels in self._new_levels.items():
            if levels:
                warnings.warn(
                    f"The column {name!r} has levels that the model never saw, in {levels.total():,} of "
                    f"{self._n_rows:,} rows. They count as a rare level: {listed(filter(None, levels), 5)}.",
                    stacklevel=2,
                )


def _segment_columns(parts: ModelParts) -> list[str]:
    """The columns that the model's limits go by."""
    return [segments.column for segments in parts.row_context.segments.values()]


def _sources(file: TableFile, parts: ModelParts) -> dict[str, str]:
    """For each column that the model reads, the file's column that should hold it."""
    if _matches_by_name(file, parts):
        optional = [name for name in _segment_columns(parts) if name in file.names]
        return {name: name for name in (*parts.needed, *optional)}

    # By position, the file may have all the columns of training, or only those that the model uses.
    inputs = parts.schema.inputs
    used_names = {*inputs.features, *parts.needed}
    used_columns = [name for name in inputs.columns if name in used_names]
    for names in (inputs.columns, used_columns):
        if len(names) == len(file.names):
            return dict(zip(names, file.names, strict=True))
    raise ValueError(
        f"{file.shown} has {len(file.names)} columns, and no names that the model knows. "
        f"To match by position it needs exactly these: {listed(used_columns, 50)}."
    )


def _matches_by_name(file: TableFile, parts: ModelParts) -> bool:
    """Whether the file's columns are matched with the model's by name, and not by position.

    They are if both have names. If only one of the two has, the other's columns are numbered, and they are matched by
    name only if the file then has every name that the model needs.
    """
    model_has_names = parts.schema.inputs.named
    file_has_names = not file.dialect.no_header
    if model_has_names and file_has_names:
        return True
    if model_has_names or file_has_names:
        return set(parts.needed) <= set(file.names)
    return False
