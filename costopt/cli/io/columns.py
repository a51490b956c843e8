"""A file's columns on their way to the schema, and its faults in terms of lines and flags."""

import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from costopt._base.advice import in_flags
from costopt._base.labels import listed
from costopt._base.numbers import cells_as_text, matches, parse_amounts, read_numbers
from costopt._base.tables import CellError
from costopt.api.cost_model import CostModel
from costopt.data.features.encoding import ColumnErrors
from costopt.data.io.files import TableFile
from costopt.data.schema.column_types import CategoryColumn, NumberColumn, trimmed_level
from costopt.data.schema.stated import Stated
from costopt.data.schema.type_inference import Inference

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
        advice = f"That needs --decimal '{fitting[0]}'. Without the flag, each column is read by its own marks."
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


def training_problems(file: TableFile, table: pd.DataFrame, stated: Stated, costs: Collection[str]) -> list[str]:
    """A file can be put right by a flag, so words among numbers, which Python only warns of, are refused here."""
    problems, stated = [], replace(stated, kinds={**dict.fromkeys(costs, "number"), **stated.kinds})
    for name, column in table.items():
        try:
            is_plain = column.dtype.kind in "biuf" and stated.kinds.get(name, "number") == "number"
            if not is_plain and (found := Inference(column, name, stated).decide()).marks:
                cells = column[column.astype(object).map(trimmed_level).isin(found.marks)]
                fault = unreadable(file, name, found.held, cells)
                problems.append(f"{fault} If it holds categories, pass --text {name!r}.")
            if name in costs:
                require_amounts(file, column, "costs")
        except CellError as error:
            problems.append(unreadable(file, name, error.held, error.cells))
        except (ValueError, TypeError) as error:
            problems.append(in_flags(error))
    return problems


def require_amounts(file: TableFile, column: pd.Series, role: str) -> pd.Series:
    """Find the faulty lines among costs, weights or sizes. Which of two readings holds makes no difference to that."""
    found = file.source.settled(cells_as_text(column))
    values = read_numbers(column, replace(found, unclear=None))[0]
    if (wrong := ~(np.isfinite(values) & ((values >= 0) | (role == "costs")))).any():
        raise ValueError(unreadable(file, str(column.name), role, column[wrong]))
    return column


class ModelColumns:
    """Reads the columns that a model needs, a chunk at a time, and gathers what is wrong with them.

    `model` reads those and the `others` by the marks of the whole file, whatever one chunk suggests.
    """

    def __init__(self, file: TableFile, model: CostModel, others: Collection[str] = ()) -> None:
        self._file, self._schema, self._costs = file, model.input_schema_, list(map(str, model.costs.columns))
        inputs, needed = self._schema.inputs, list(dict.fromkeys([*self._schema.required, *self._costs]))
        self.sources = {name: name for name in needed}
        has_its_names = set(needed) <= set(file.names) and (inputs.named or not file.dialect.no_header)
        if not has_its_names and (file.dialect.no_header or not inputs.named):
            if len(file.names) != len(inputs.columns):
                raise ValueError(
                    f"{file.shown} has {len(file.names)} columns, and no names that the model knows. "
                    f"To match by position it needs exactly these: {listed(inputs.columns, 50)}."
                )
            self.sources = dict(zip(inputs.columns, file.names, strict=True))
        self.missing = file.lacks(self.sources.values(), "which the model needs")
        self.missing += file.gaps_in([*self.sources.values(), *others])
        amounts = {own.name for own in self._schema.columns if isinstance(own, NumberColumn)} | {*self._costs}
        wanted = {name: source for name, source in self.sources.items() if name in amounts}
        wanted = {
            name: source for name, source in ({one: one for one in others} | wanted).items() if source in file.names
        }
        cells = file.telling_cells(set(wanted.values()))
        schema = self._schema.reading(file.source, {name: cells[source] for name, source in wanted.items()})
        self.model = CostModel(model.__model_parts__().with_schema(schema))
        self._unread: dict[str, tuple[str, pd.Series, int]] = {}
        self._errors: dict[str, None] = {}
        self._new_levels: dict[str, Counter[str]] = {}
        self._n_rows = 0

    def chunks(self, others: Collection[str] = ()) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Each chunk's X, beside its `others` as they are in the file."""
        for chunk in self._file.chunks(dict.fromkeys([*self.sources.values(), *others])):
            columns = {name: self._column(name, chunk[source]) for name, source in self.sources.items()}
            self._n_rows += len(chunk)
            absent = dict.fromkeys(self._schema.by_name, np.nan)
            yield pd.DataFrame(absent | columns, chunk.index), chunk[list(others)]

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
                    f"{self._n_rows:,} rows. They count as missing: {listed(filter(None, levels), 5)}.",
                    stacklevel=2,
                )
