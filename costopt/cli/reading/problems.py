"""A file's faults, told in terms of its lines and of the flags that would put them right."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd

from costopt._base.labels import listed
from costopt._base.numbers import cells_as_text, matches, parse_amounts, read_numbers
from costopt._base.tables import CellError
from costopt._base.wording import in_flags
from costopt.data.features.encoding import ColumnErrors
from costopt.data.io.files import TableFile


def raise_problems(problems: Sequence[str]) -> None:
    """Raise one error that lists all the problems, if there are any."""
    if len(problems) > 1:
        bullets = "\n".join(f"- {problem}" for problem in problems)
        raise ValueError(f"There are {len(problems)} problems.\n{bullets}")
    if problems:
        raise ValueError(problems[0])


def errors_in(error: Exception) -> Sequence[Exception]:
    """The errors of the single columns, if this error gathers several, and otherwise this one."""
    if isinstance(error, ColumnErrors):
        return error.errors
    return [error]


def unreadable(file: TableFile, name: str, kind: str, cells: pd.Series, n_cells: int | None = None) -> str:
    """The message for `cells` that are not of their column's `kind`. `n_cells` counts them, if only some are given."""
    first_cell = "none" if pd.isna(cells.iloc[0]) else repr(cells.tolist()[0])
    fault = f"The column {name!r} holds {kind}, but {file.where(cells.index[0])} has {first_cell}"
    if n_cells is None:
        n_cells = len(cells)
    n_more = n_cells - 1
    if n_more:
        fault += f", and {n_more:,} more cannot be read"
    return f"{fault}. {_advice(file, kind, cells)}"


def _advice(file: TableFile, kind: str, cells: pd.Series) -> str:
    """What the user can do about cells that cannot be read."""
    if kind == "costs":
        return "Every row needs a finite number."
    if kind in ("weights", "sizes"):
        return "Every row needs a finite number, and none may be negative."

    text = cells_as_text(cells)
    if kind == "numbers":
        fitting_marks = [mark for mark in ".," if not np.isnan(parse_amounts(text, mark)).any()]
        if fitting_marks and file.source.decimal:
            return f"That needs --decimal '{fitting_marks[0]}'."
        if fitting_marks:
            return "Its other cells have another decimal mark. Write them all alike."

    if not matches(text, r"\d").all():
        examples = listed(cells.unique().tolist(), 5)
        return f"If {examples} means missing, say so with --na, once for each. Otherwise correct it."
    if kind.startswith("dates in"):
        return "Write it in that format, or as 2021-03-05."
    return "Correct it, or name it with --na if it means missing."


@contextmanager
def naming_lines(file: TableFile) -> Iterator[None]:
    """Reword the schema's errors, so that they name the file's lines and the flags that would help."""

    def in_words(error: Exception) -> str:
        if isinstance(error, CellError):
            return unreadable(file, str(error.cells.name), error.held, error.cells) + error.advice
        return in_flags(error)

    try:
        yield
    except (CellError, ColumnErrors) as error:
        raise_problems([in_words(column_error) for column_error in errors_in(error)])


def require_amounts(file: TableFile, column: pd.Series, role: str) -> pd.Series:
    """Return a column of "costs", "weights" or "sizes" as it is, or raise an error that names its faulty lines."""
    number_format = file.source.settled(cells_as_text(column))
    # A cell that could be read in two ways is a valid amount in either.
    values, _ = read_numbers(column, replace(number_format, unclear=None))
    is_faulty = ~np.isfinite(values)
    if role != "costs":
        is_faulty |= values < 0
    if is_faulty.any():
        raise ValueError(unreadable(file, str(column.name), role, column[is_faulty]))
    return column
