"""A file's columns on their way to the schema, and its faults in terms of lines and flags."""

import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from costopt._base.advice import in_flags
from costopt._base.arrays import Floats
from costopt._base.labels import listed
from costopt._base.numbers import cells_as_text, matches, parse_amounts, read_numbers, without_missing_words
from costopt.api.cost_model import CostModel
from costopt.data.features.encoding import ColumnErrors
from costopt.data.io.files import TableFile
from costopt.data.schema.column_types import CategoryColumn, CellError, NumberColumn, trimmed_level
from costopt.data.schema.type_inference import Inference, holds_numbers

# Messages show only a few examples, so a large file of faults need not fill the memory or the screen.
_MOST_KEPT, _MOST_ERRORS = 100, 10


def raise_problems(problems: Sequence[str]) -> None:
    if len(problems) > 1:
        raise ValueError(f"There are {len(problems)} problems.\n" + "\n".join(f"- {problem}" for problem in problems))
    if problems:
        raise ValueError(problems[0])


def in_dialect(file: TableFile, column: pd.Series) -> pd.Series:
    """The column with decimal points, if --decimal or --thousands makes amounts of its text."""
    if holds_numbers(column) or not file.is_text or (file.dialect.decimal == "." and not file.dialect.thousands):
        return column
    rewritten = file.with_points(text := without_missing_words(cells_as_text(column)))
    is_amount = ~np.isnan(parse_amounts(rewritten))
    if (unclear := file.unexplained_points(text) & is_amount).any() and is_amount.sum() > column.count() / 2:
        raise CellError(unreadable(file, str(column.name), "numbers", column[unclear]), column[unclear], "numbers")
    return column.mask(is_amount, pd.Series(rewritten.to_pylist(), column.index, column.dtype))


def unreadable(file: TableFile, name: str, kind: str, cells: pd.Series, n_cells: int | None = None) -> str:
    more = (n_cells or len(cells)) - 1
    advice = (
        f"If {listed(cells.unique().tolist(), 5)} means missing, say so with --na, once for each. Otherwise correct it."
    )
    if kind == "numbers" and matches(cells_as_text(cells), r"^[^\pL]*\d[.,]\d[^\pL]*$").all():
        other = "," if file.dialect.decimal == "." else "."
        advice = (
            f"Pass --decimal '{other}' if that is the decimal mark, or --thousands to name the mark between thousands."
        )
    return (
        f"The column {name!r} holds {kind}, but {file.where(cells.index[0])} has {cells.iloc[0]!r}"
        + (f", and {more:,} more cannot be read" if more else "")
        + f". {advice}"
    )


def training_columns(
    file: TableFile, table: pd.DataFrame, stated: Mapping[str, str], numbers: Collection[str]
) -> tuple[pd.DataFrame, list[str]]:
    """The table, and its problems. A file can be put right by a flag, so what Python only warns of is refused here."""
    problems, columns = [], {}
    for name, column in table.items():
        kind = stated.get(name) or ("number" if name in numbers else None)
        if kind == "category" and not file.is_text:
            column = column.astype("category")
        columns[name] = column
        if column.dtype.kind in "biuf" and kind in (None, "number"):
            continue
        try:
            rewritten = in_dialect(file, column) if kind in (None, "number") else column
            found = Inference(rewritten, name, kind).decide()
        except CellError as error:
            problems.append(unreadable(file, name, error.held, error.cells))
            continue
        except (ValueError, TypeError) as error:
            problems.append(in_flags(error))
            continue
        columns[name] = rewritten if isinstance(found, NumberColumn) else column
        if isinstance(found, NumberColumn) and found.decimal == "," and file.is_text:
            problems.append(unreadable(file, name, "numbers", column[read_numbers(rewritten, ".")[1]]))
        elif found.marks:
            cells = column[rewritten.astype(object).map(trimmed_level).isin(found.marks)]
            problems.append(
                f"{unreadable(file, name, found.held, cells)} If it holds categories, pass --text {name!r}."
            )
    return pd.DataFrame(columns, copy=False), problems


def read_weights(file: TableFile, column: pd.Series, role: str = "weights") -> Floats:
    weights = read_numbers(in_dialect(file, column), ".")[0]
    if (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise ValueError(
            f"The {role} {column.name!r} must be numbers, none negative or missing, but "
            f"{file.where(column.index[wrong][0])} has {column[wrong].tolist()[0]!r}."
        )
    return weights


class ModelColumns:
    """Reads the columns that a model needs, a chunk at a time, and gathers what is wrong with them."""

    def __init__(self, file: TableFile, model: CostModel) -> None:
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
        has_commas = getattr(own, "decimal", ".") == "," or name in self._schema.decimal_commas
        is_number = isinstance(own, NumberColumn) or name in self._costs
        try:
            return in_dialect(self._file, column) if is_number and not has_commas else column
        except CellError as error:
            self.note(error)
            return pd.Series(0.0, column.index)  # So that the other columns are still checked.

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
