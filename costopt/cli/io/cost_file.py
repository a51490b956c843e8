"""Costs from flags or from a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats
from costopt._base.json_input import parse_json
from costopt._base.labels import Label
from costopt._base.limits import MAX_ACTIONS, MAX_CLASSES, MAX_COST_FILE_BYTES
from costopt._base.numbers import cells_as_text, matches, parse_amounts
from costopt.cli.io.columns import raise_problems
from costopt.cli.io.labels import respell
from costopt.data.io.csv import Dialect
from costopt.data.io.files import open_table
from costopt.decisions.costs.cells import Column
from costopt.decisions.costs.matrix import CostMatrix


def cost_cell(text: str, dialect: Dialect) -> float | str:
    """A number with either the data's decimal mark or a point, or else the name of a column."""
    number = _numbers(pd.Series([text]), dialect)[0]
    return text if np.isnan(number) else float(number)


def _numbers(cells: pd.Series, dialect: Dialect) -> Floats:
    text = cells_as_text(cells)
    with_comma = matches(text, ",")
    numbers = np.where(with_comma, parse_amounts(text, dialect.decimal), parse_amounts(text))
    if (unclear := cells[matches(text, r"^[-+]?\d+,\d+$")]).size and dialect.decimal != "," and not dialect.thousands:
        raise ValueError(f"{unclear.iloc[0]!r} is not a plain number. For decimal commas, pass --decimal ','.")
    return np.where(matches(text, r"\d"), numbers, np.nan)


def read_costs(path: Path, rows: Literal["true", "predicted"], labels: Sequence[Label], dialect: Dialect) -> CostMatrix:
    """A table with labels in its first row and first column, or JSON: {row label: {column label: cost}}."""
    try:
        if path.stat().st_size > MAX_COST_FILE_BYTES:
            raise ValueError(f"it passes the limit of {MAX_COST_FILE_BYTES:,} bytes")
        cells = _from_json(path) if path.suffix.lower() == ".json" else _from_table(path, dialect)
        down, across = ([respell(label, labels) for label in axis] for axis in (cells.index, cells.columns))
        return CostMatrix(
            cells.set_axis(pd.Index(down, dtype=object)).set_axis(pd.Index(across, dtype=object), axis=1), rows=rows
        )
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
    nested = {label: {other: _json_cell(cell) for other, cell in row.items()} for label, row in document.items()}
    return CostMatrix(nested, rows="true").to_frame()


def _json_cell(cell: Any) -> Any:
    return Column(**cell) if isinstance(cell, dict) else cell


def _from_table(path: Path, dialect: Dialect) -> pd.DataFrame:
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
        )
    text = pd.Series(body.to_numpy().ravel(), dtype=object)
    numbers = _numbers(text, dialect)
    cells = np.where(np.isnan(numbers), text, numbers).reshape(body.shape)
    return pd.DataFrame(cells, grid.iloc[1:, 0].tolist(), grid.iloc[0, 1:].tolist())
