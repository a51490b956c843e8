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
from costopt.cli.columns import raise_problems, respell
from costopt.cli.options import name_and_value
from costopt.data.io.csv import Dialect
from costopt.data.io.files import open_table
from costopt.decisions.costs.cells import Formula, cell_from_json
from costopt.decisions.costs.matrix import CostMatrix


def cost_cell(text: str, dialect: Dialect, columns: Collection[str] = ()) -> float | str | Formula:
    """A number with either the data's decimal mark or a point, a formula after "=", or else the name of a column."""
    return _cells(pd.Series([text], dtype=object), dialect, columns)[0]


def _cells(texts: pd.Series, dialect: Dialect, columns: Collection[str]) -> list[Any]:
    def cell(text: str, number: float) -> Any:
        if text.lstrip().startswith("="):
            return text if text in columns else Formula(text.lstrip()[1:].strip())
        return text if np.isnan(number) else float(number)

    return list(map(cell, texts, _numbers(texts.mask(texts.str.lstrip().str.startswith("="), ""), dialect)))


def flag_numbers(flag: str, given: Sequence[str], separator: str, dialect: Dialect) -> dict[str, list[float]]:
    """From flags such as --assume lgd=0.4:0.6:0.8."""
    found: dict[str, list[float]] = {}
    for name, text in map(name_and_value, given):
        numbers = _numbers(pd.Series(text.split(separator), dtype=object), dialect)
        if np.isnan(numbers).any():
            raise ValueError(f"{flag} {name}={text} needs numbers, with {separator!r} between them.")
        if name.strip() in found:
            raise ValueError(f"{flag} names {name!r} twice.")
        found[name.strip()] = numbers.tolist()
    return found


def _numbers(cells: pd.Series, dialect: Dialect) -> Floats:
    """Costs may have decimal points whatever the data's mark, so --decimal ',' settles only the cells with a comma."""
    text, numbers = cells_as_text(cells), np.full(len(cells), np.nan)
    for_points = (
        NumberFormat(separator="") if dialect.decimal == "," else NumberFormat(dialect.decimal, None, dialect.sep)
    )
    has_comma = matches(text, ",")
    for rows, source in ((has_comma, NumberFormat(dialect.decimal, None, dialect.sep)), (~has_comma, for_points)):
        if (found := source.settled(own := text.filter(pa.array(rows)))).unclear:
            raise ValueError(f"{found.readings} Write it with no mark between thousands, or with a fourth decimal.")
        numbers[rows] = found.parse(own)
    return np.where(matches(text, r"\d"), numbers, np.nan)


def read_costs(
    path: Path,
    rows: Literal["true", "predicted"],
    labels: Sequence[Label],
    dialect: Dialect,
    columns: Collection[str] = (),
    assume: Mapping[str, Any] | None = None,
) -> CostMatrix:
    """A table with labels in its first row and first column, or JSON: {row label: {column label: cost}}."""
    try:
        if path.stat().st_size > MAX_COST_FILE_BYTES:
            raise ValueError(f"it passes the limit of {MAX_COST_FILE_BYTES:,} bytes")
        cells = _from_json(path) if path.suffix.lower() == ".json" else _from_table(path, dialect, columns)
        down, across = ([respell(label, labels) for label in axis] for axis in (cells.index, cells.columns))
        cells = cells.set_axis(pd.Index(down, dtype=object)).set_axis(pd.Index(across, dtype=object), axis=1)
        return CostMatrix(cells, rows=rows, assume=assume)
    except (ValueError, TypeError) as error:
        raise ValueError(f"The cost file {path} cannot be used: {error}") from None


def _require_size(n_rows: int, n_columns: int) -> None:
    if max(n_rows, n_columns) > max(MAX_CLASSES, MAX_ACTIONS):
        raise ValueError(
            f"it has {n_rows} rows and {n_columns} columns, "
            f"and the limits are {MAX_CLASSES} classes and {MAX_ACTIONS} actions."
        )


def _from_json(path: Path) -> pd.DataFrame:
    document = parse_json(path.read_bytes())
    if not isinstance(document, dict) or not all(isinstance(row, dict) for row in document.values()):
        raise ValueError(
            'it must be an object of objects, such as {"good": {"good": 0, "bad": 1}, "bad": {"good": 5, "bad": 0}}.'
        )
    _require_size(len(document), len({label for row in document.values() for label in row}))
    nested = {label: {other: cell_from_json(cell) for other, cell in row.items()} for label, row in document.items()}
    return CostMatrix(nested, rows="true").to_frame()


def _from_table(path: Path, dialect: Dialect, columns: Collection[str]) -> pd.DataFrame:
    # Its first row has an empty corner, so it is not read as a header.
    with open_table(path, Dialect(encoding=dialect.encoding, no_header=True)) as file:
        _require_size(0, len(file.names) - 2)
        grid = file.read(file.names, text=file.names).astype(object).fillna("")
        raise_problems(file.problems)
    grid = grid.loc[:, grid.ne("").any()]
    _require_size(grid.shape[0] - 1, grid.shape[1] - 1)
    body = grid.iloc[1:, 1:]
    if body.empty or body.eq("").any(axis=None) or grid.iloc[0, 1:].eq("").any():
        raise ValueError(
            "it needs labels in its first row and first column, and a cost in every other cell, zeros too."
            + " In a workbook, type a formula as text, after an apostrophe." * (path.suffix.lower() == ".xlsx")
        )
    text = pd.Series(body.to_numpy().ravel(), dtype=object)
    cells = np.array(_cells(text, replace(dialect, sep=file.source.separator), columns), dtype=object).reshape(
        body.shape
    )
    return pd.DataFrame(cells, grid.iloc[1:, 0].tolist(), grid.iloc[0, 1:].tolist())
