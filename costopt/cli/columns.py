"""A file's columns and labels on their way to the schema, and its faults in terms of lines and flags."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from costopt._base.ceilings import MAX_CLASSES
from costopt._base.labels import Label, listed
from costopt._base.numbers import cells_as_text, matches, parse_amounts, plain_floats, read_numbers
from costopt._base.tables import CellError
from costopt._base.wording import in_flags
from costopt.api.cost_model import CostModel
from costopt.cli.reading.totals import RowsAboveTotals
from costopt.data.features.encoding import ColumnErrors
from costopt.data.io.files import TableFile
from costopt.data.schema.column_types import CategoryColumn, NumberColumn, level_text

# Messages show only a few examples, so a large file of faults need not fill the memory or the screen.
_MOST_KEPT, _MOST_ERRORS = 100, 10


def raise_problems(problems: Sequence[str]) -> None:
    if len(problems) > 1:
        raise ValueError(f"There are {len(problems)} problems.\n" + "\n".join(f"- {problem}" for problem in problems))
    if problems:
        raise ValueError(problems[0])


def unreadable(file: TableFile, name: str, kind: str, cells: pd.Series, n_cells: int | None = None) -> str:
    more, first, text = (n_cells or len(cells)) - 1, cells.iloc[0], cells_as_text(cells)
    advice = (
        f"If {listed(cells.unique().tolist(), 5)} means missing, say so with --na, once for each. Otherwise correct it."
    )
    fitting = [mark for mark in ".," if kind == "numbers" and not np.isnan(parse_amounts(text, mark)).any()]
    if kind in ("costs", "weights", "sizes"):
        advice = "Every row needs a finite number" + ("." if kind == "costs" else ", and none may be negative.")
    elif fitting and file.source.decimal:
        advice = f"That needs --decimal '{fitting[0]}'."
    elif fitting:
        advice = "Its other cells have another decimal mark. Write them all alike."
    elif kind.startswith("dates in") and matches(text, r"\d").all():
        advice = "Write it in that format, or as 2021-03-05."
    elif matches(text, r"\d").all():
        advice = "Correct it, or name it with --na if it means missing."
    return (
        f"The column {name!r} holds {kind}, but {file.where(cells.index[0])} "
        + ("has none" if pd.isna(first) else f"has {cells.tolist()[0]!r}")
        + (f", and {more:,} more cannot be read" if more else "")
        + f". {advice}"
    )


@contextmanager
def naming_lines(file: TableFile) -> Iterator[None]:
    """Cells that the schema refuses are told of by their lines, and with the flags that would put them right."""

    def in_words(error: Exception) -> str:
        if isinstance(error, CellError):
            return unreadable(file, str(error.cells.name), error.held, error.cells) + error.advice
        return in_flags(error)

    try:
        yield
    except (CellError, ColumnErrors) as error:
        raise_problems(list(map(in_words, error.errors if isinstance(error, ColumnErrors) else [error])))


def require_amounts(file: TableFile, column: pd.Series, role: str) -> pd.Series:
    """Find the faulty lines among costs, weights or sizes. Which of two readings holds makes no difference to that."""
    found = file.source.settled(cells_as_text(column))
    values = read_numbers(column, replace(found, unclear=None))[0]
    if (wrong := ~(np.isfinite(values) & ((values >= 0) | (role == "costs")))).any():
        raise ValueError(unreadable(file, str(column.name), role, column[wrong]))
    return column


def names_of(*models: CostModel, more: Iterable[Any] = ()) -> list[str]:
    """The columns that a file should have for these models."""
    own = [name for model in models if model.input_schema_.inputs.named for name in model.input_schema_.inputs.columns]
    return [*own, *filter(None, more)]


class ModelColumns:
    """Reads the columns that a model needs, a chunk at a time, and gathers what is wrong with them.

    `model` reads those and the `others` by the marks of the whole file, whatever one chunk suggests.
    """

    def __init__(self, file: TableFile, model: CostModel, others: Collection[str] = ()) -> None:
        self._file, self._schema, self._costs = file, model.input_schema_, list(map(str, model.costs.columns))
        inputs, needed = self._schema.inputs, model.__model_parts__().needed
        groups = [
            one.column for one in model.__model_parts__().row_context.segments.values() if one.column in file.names
        ]
        self.sources = {name: name for name in (*needed, *groups)}
        has_its_names = set(needed) <= set(file.names) and (inputs.named or not file.dialect.no_header)
        if not has_its_names and (file.dialect.no_header or not inputs.named):
            read = [name for name in inputs.columns if name in (*inputs.features, *needed)]
            if not (fitting := [names for names in (inputs.columns, read) if len(names) == len(file.names)]):
                raise ValueError(
                    f"{file.shown} has {len(file.names)} columns, and no names that the model knows. "
                    f"To match by position it needs exactly these: {listed(read, 50)}."
                )
            self.sources = dict(zip(fitting[0], file.names, strict=True))
        self.missing = file.lacks(self.sources.values(), "which the model needs")
        self.sources = {name: source for name, source in self.sources.items() if source in file.names}
        self.gaps = file.gaps_in([*self.sources.values(), *others])
        self.missing += self.gaps
        sources = {
            name: source
            for name, source in ({one: one for one in others} | self.sources).items()
            if source in file.names
        }
        tellers = {name: one for name, one in self._schema.tellers([*self._costs, *others]).items() if name in sources}
        cells = file.telling_cells({sources[name]: teller for name, teller in tellers.items()})
        schema = self._schema.reading(file.source, {name: cells[sources[name]] for name in tellers})
        self.model = CostModel(model.__model_parts__().with_schema(schema))
        self._unread: dict[str, tuple[str, pd.Series, int]] = {}
        self._errors: dict[str, None] = {}
        self._new_levels: dict[str, Counter[str]] = {}
        self._n_rows = 0

    def rows_above_totals(self) -> RowsAboveTotals:
        """A reader of the file that sets a last row of totals aside."""
        schema = self.model.input_schema_
        formats = {source: schema.numbers(name).given for name, source in self.sources.items()}
        return RowsAboveTotals(self._file, {source: marks for source, marks in formats.items() if marks.decimal})

    def chunks(
        self, others: Collection[str] = (), reader: RowsAboveTotals | None = None
    ) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Each chunk's X, beside its `others` as they are in the file."""
        for chunk in (reader or self._file).chunks(dict.fromkeys([*self.sources.values(), *others])):
            columns = {name: self._column(name, chunk[source]) for name, source in self.sources.items()}
            self._n_rows += len(chunk)
            absent = dict.fromkeys(self._schema.by_name, np.nan)
            yield pd.DataFrame(absent | columns, chunk.index), chunk[list(others)]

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
        """The features in which the text of a plain number tells the model no more than the number does."""
        parts = self.model.__model_parts__()
        segment_columns = {segments.column for segments in parts.row_context.segments.values()}
        names = []
        for column in parts.schema.columns:
            if not isinstance(column, NumberColumn) or column.name in segment_columns:
                continue
            has_points = column.given.decimal != "," and column.written.decimal != "," and not column.given.unclear
            if has_points and column.is_plain and not column.has_long_knots:
                names.append(column.name)
        return names

    def _column(self, name: str, column: pd.Series) -> pd.Series:
        own = self._schema.by_name.get(name)
        if isinstance(own, CategoryColumn):
            seen = self._new_levels.setdefault(name, Counter())
            for level, count in own.unseen(column).astype(object).value_counts().items():
                seen[level if level in seen or len(seen) < _MOST_KEPT else ""] += count
        return column

    def note(self, error: ValueError) -> None:
        for one in error.errors if isinstance(error, ColumnErrors) else [error]:
            if isinstance(one, CellError):
                held, first, count = self._unread.get(str(one.cells.name), (one.held, one.cells.head(_MOST_KEPT), 0))
                self._unread[str(one.cells.name)] = held, first, count + len(one.cells)
            elif len(self._errors) < _MOST_ERRORS:
                self._errors[in_flags(one)] = None

    def finish(self, more_problems: Sequence[str] = ()) -> None:
        """Raise every problem that was noted, or else warn of new levels."""
        unread = [
            unreadable(self._file, name, held, cells, count) for name, (held, cells, count) in self._unread.items()
        ]
        raise_problems([*self._file.problems, *more_problems, *unread, *self._errors])
        for name, levels in self._new_levels.items():
            if levels:
                warnings.warn(
                    f"The column {name!r} has levels that the model never saw, in {levels.total():,} of "
                    f"{self._n_rows:,} rows. They count as a rare level: {listed(filter(None, levels), 5)}.",
                    stacklevel=2,
                )


def read_labels(file: TableFile, labels: pd.Series) -> tuple[pd.Series, list[str]]:
    """The labels, and their problems. Only an empty cell, or a mark named with --na, is missing: NA is a label."""
    missing, problems = labels.isna() | labels.isin(["", *file.dialect.na]), []
    if missing.any():
        problems.append(
            f"The target {labels.name!r} is missing in {missing.sum()} rows, first on {file.where(missing.idxmax())}. "
            "Label those rows, or remove them."
        )
    labels = labels[~missing]
    distinct = labels.unique().tolist()
    if len(distinct) <= MAX_CLASSES:
        problems += near_copies(distinct, lambda label: f" ({file.where((labels == label).idxmax())})")
    # Whole numbers that are written back as they came: no leading zero, and well within int64.
    if file.is_text and all(re.fullmatch(r"0|-?[1-9]\d{0,15}", label) for label in distinct):
        return labels.astype("int64"), problems
    return labels, problems


def near_copies(distinct: Iterable[Any], place_of: Callable[[Any], str]) -> Iterator[str]:
    first_spelling: dict[str, Any] = {}
    for label in distinct:
        first = first_spelling.setdefault(" ".join(unicodedata.normalize("NFKC", str(label)).casefold().split()), label)
        if first != label:
            yield (
                f"The target has both {first!r} and {label!r}{place_of(label)}, which differ "
                "only in case, spaces or encoding. Spell them alike if they are one class, and further apart if not."
            )


def respell(label: Any, known: Sequence[Label]) -> Any:
    """The known label that reads the same, since a flag or a file cannot say whether 1 is text or a number.

    `costopt predict` writes an apostrophe before a label that a spreadsheet would run.
    """
    for spelling in (str, lambda one: level_text(one).removesuffix(".0")):
        for one in known:
            if spelling(one).strip() == spelling(label).strip().removeprefix("'" * (spelling(one)[:1] != "'")):
                return one
    return label


def require_known(label: Any, known: Sequence[Label], flag: str) -> Label:
    if (found := respell(label, known)) not in known:
        # Few tasks have so many classes, and a column of measurements nearly always has more values.
        hint = " That looks like a continuous target, not class labels." if len(known) > 20 else ""
        raise ValueError(f"{flag} is {label!r}, but the target's labels are {listed(known)}.{hint}")
    return found


def respelt(labels: pd.Series, known: Sequence[Label]) -> pd.Series:
    labels = labels.astype(object)
    # Labels are few. This bounds the work on a wrong column, which is refused afterwards.
    found = labels.map({label: respell(label, known) for label in labels.dropna().unique()[:1000]})
    return found.where(found.notna(), labels)
