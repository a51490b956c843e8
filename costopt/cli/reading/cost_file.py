"""Costs from flags or from a file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from costopt._base.arrays import Floats
from costopt._base.ceilings import MAX_ACTIONS, MAX_CLASSES, MAX_COST_FILE_BYTES
from costopt._base.files import parse_json
from costopt._base.labels import Label
from costopt._base.numbers import NumberFormat, cells_as_text, matches
from costopt.cli.options import name_and_value
from costopt.cli.reading.labels import respell
from costopt.cli.reading.problems import raise_problems
from costopt.data.io.csv import Dialect
from costopt.data.io.files import open_table
from costopt.decisions.costs.cells import Formula, cell_from_json
from costopt.decisions.costs.matrix import CostMatrix


def cost_cell(text: str, dialect: Dialect, columns: Collection[str] = ()) -> float | str | Formula:
    """One cost from its text: "2.5" gives a float, "=0.1 * amount" a formula, and any other text is a column's name.

    A number may have the data's decimal mark or a point. Text that is among the data's `columns` is never a formula.
    """
    return _cells(pd.Series([text], dtype=object), dialect, columns)[0]


def _cells(texts: pd.Series, dialect: Dialect, columns: Collection[str]) -> list[Any]:
    """Each text as `cost_cell` reads it. They are read together, since they share a decimal mark."""
    has_equals_sign = texts.str.lstrip().str.startswith("=")
    numbers = _numbers(texts.mask(has_equals_sign, ""), dialect)
    cells: list[Any] = []
    for text, number in zip(texts, numbers, strict=True):
        if text.lstrip().startswith("=") and text not in columns:
            cells.append(Formula(text.lstrip().removeprefix("=").strip()))
        elif np.isnan(number):
            cells.append(text)
        else:
            cells.append(float(number))
    return cells


def flag_numbers(flag: str, texts: Sequence[str], separator: str, dialect: Dialect) -> dict[str, list[float]]:
    """The numbers by name, from the repeats of a flag such as --assume lgd=0.4:0.6:0.8."""
    numbers_by_name: dict[str, list[float]] = {}
    for name, text in map(name_and_value, texts):
        numbers = _numbers(pd.Series(text.split(separator), dtype=object), dialect)
        if np.isnan(numbers).any():
            raise ValueError(f"{flag} {name}={text} needs numbers, with {separator!r} between them.")
        if name.strip() in numbers_by_name:
            raise ValueError(f"{flag} names {name!r} twice.")
        numbers_by_name[name.strip()] = numbers.tolist()
    return numbers_by_name


def _numbers(cells: pd.Series, dialect: Dialect) -> Floats:
    """The cells as numbers, with NaN for those that are none.

    Costs may have decimal points whatever the data's mark, so the cells with a comma and those without are read apart.
    Under --decimal ',' both "2,5" and "2.5" are then 2.5. A cell that could be read in two ways is refused.
    """
    # The file's separator helps to settle the mark: where commas part the cells, "1,234" is 1234.
    data_format = NumberFormat(decimal=dialect.decimal, separator=dialect.sep)
    format_without_comma = data_format
    if dialect.decimal == ",":
        # With no mark and no separator to go by, "2.5" is 2.5, but "1.234" is unclear.
        format_without_comma = NumberFormat(separator="")

    text = cells_as_text(cells)
    has_comma = matches(text, ",")
    numbers = np.full(len(cells), np.nan)
    for rows, stated_format in ((has_comma, data_format), (~has_comma, format_without_comma)):
        text_of_rows = text.filter(pa.array(rows))
        number_format = stated_format.settled(text_of_rows)
        if number_format.unclear:  # "1.234" may be 1234, but "1.2340" cannot, since thousands come in threes.
            raise ValueError(
                f"{number_format.readings} Write it with no mark between thousands, or with a fourth decimal."
            )
        numbers[rows] = number_format.parse(text_of_rows)
    # A word such as "inf" or "true" is the name of a column here.
    return np.where(matches(text, r"\d"), numbers, np.nan)


def read_costs(
    path: Path,
    rows: Literal["true", "predicted"],
    labels: Sequence[Label],
    dialect: Dialect,
    columns: Collection[str] = (),
    assume: Mapping[str, Any] | None = None,
) -> CostMatrix:
    """The cost matrix in a file, with its labels spelt as the data's `labels` are.

    The file is a table with labels in its first row and first column, or JSON: {row label: {column label: cost}}.
    `rows` says what its rows stand for. `dialect` and `columns` are the data's, and `assume` has the named values that
    formulas may use.
    """
    try:
        if path.stat().st_size > MAX_COST_FILE_BYTES:
            raise ValueError(f"it passes the limit of {MAX_COST_FILE_BYTES:,} bytes")
        if path.suffix.lower() == ".json":
            cells = _from_json(path)
        else:
            cells = _from_table(path, dialect, columns)
        cells.index = pd.Index([respell(label, labels) for label in cells.index], dtype=object)
        cells.columns = pd.Index([respell(label, labels) for label in cells.columns], dtype=object)
        return CostMatrix(cells, rows=rows, assume=assume)
    except (ValueError, TypeError) as error:
        raise ValueError(f"The cost file {path} cannot be used: {error}") from None


def _require_few(count: int, what: str, n_spare: int = 0) -> None:
    """Refuse a matrix with too many "rows" or "columns", before any work is spent on its cells.

    `n_spare` of those counted may turn out to hold no costs.
    """
    if count - n_spare > max(MAX_CLASSES, MAX_ACTIONS):
        raise ValueError(
            f"it has {count:,} {what}, and the limits are {MAX_CLASSES} classes and {MAX_ACTIONS} actions."
        )


def _from_json(path: Path) -> pd.DataFrame:
    """The cells of a JSON cost file, under its labels."""
    document = parse_json(path.read_bytes())
    if not isinstance(document, dict) or not all(isinstance(row, dict) for row in document.values()):
        raise ValueError(
            'it must be an object of objects, such as {"good": {"good": 0, "bad": 1}, "bad": {"good": 5, "bad": 0}}.'
        )
    column_labels = {label for row in document.values() for label in row}
    _require_few(len(document), "rows")
    _require_few(len(column_labels), "columns")
    cells_by_row = {}
    for row_label, row in document.items():
        cells_by_row[row_label] = {column_label: cell_from_json(cell) for column_label, cell in row.items()}
    # With rows="true" the table keeps the file's layout. The caller says what the rows really stand for.
    return CostMatrix(cells_by_row, rows="true").to_frame()


def _from_table(path: Path, dialect: Dialect, columns: Collection[str]) -> pd.DataFrame:
    """The cells of a cost table, under its labels."""
    # Its first row has an empty corner, so it is not read as a header.
    with open_table(path, Dialect(encoding=dialect.encoding, no_header=True)) as file:
        # Beside the costs, it has a column of labels and perhaps an empty one.
        _require_few(len(file.names) - 1, "columns", n_spare=1)
        whole_grid = file.read(file.names, text=file.names).astype(object).fillna("")
        raise_problems(file.problems)
    is_column_used = whole_grid.ne("").any()
    grid = whole_grid.loc[:, is_column_used]
    _require_few(grid.shape[0] - 1, "rows")
    _require_few(grid.shape[1] - 1, "columns")

    body = grid.iloc[1:, 1:]
    # Only the corner may be blank.
    has_blank = grid.iloc[1:].eq("").any(axis=None) or grid.iloc[:1, 1:].eq("").any(axis=None)
    if body.empty or has_blank:
        message = "it needs labels in its first row and first column, and a cost in every other cell, zeros too."
        if path.suffix.lower() == ".xlsx":
            message += " In a workbook, type a formula as text, after an apostrophe."
        raise ValueError(message)

    row_labels = grid.iloc[1:, 0].tolist()
    column_labels = grid.iloc[0, 1:].tolist()
    texts = pd.Series(body.to_numpy().ravel(), dtype=object)
    cells = np.array(_cells(texts, replace(dialect, sep=file.source.separator), columns), dtype=object)
    return pd.DataFrame(cells.reshape(body.shape), index=row_labels, columns=column_labels)
