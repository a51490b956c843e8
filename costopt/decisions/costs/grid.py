"""Reads the cells and the labels of a cost matrix, from any of the forms in which a user may write one."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from costopt._base.ceilings import MAX_ACTIONS, MAX_CLASSES
from costopt._base.labels import Label, listed, plain_label

SIZE_LIMITS = f"It needs at least two of each, and the limits are {MAX_CLASSES} classes and {MAX_ACTIONS} actions."
_LIST_TYPES = list | tuple | np.ndarray


class Grid(NamedTuple):
    """Unchecked cells, row by row, with the labels of the rows and of the columns if they came with any."""

    cells: list[list[Any]]
    row_labels: Sequence[Any] | None = None
    column_labels: Sequence[Any] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        if not self.cells:
            return 0, 0
        return len(self.cells), len(self.cells[0])

    def transposed(self) -> "Grid":
        columns = [list(column) for column in zip(*self.cells, strict=True)]
        return Grid(columns, row_labels=self.column_labels, column_labels=self.row_labels)


def read_grid(values: Any) -> Grid:
    """The grid in a DataFrame, a nested dict, a nested list or an array."""
    if isinstance(values, pd.DataFrame):
        return Grid(values.astype(object).to_numpy().tolist(), list(values.index), list(values.columns))
    if isinstance(values, Mapping) and values and all(isinstance(row, Mapping) for row in values.values()):
        return _from_dicts(values)
    if isinstance(values, np.ndarray):
        if values.size > MAX_CLASSES * MAX_ACTIONS:
            raise ValueError(f"The cost matrix has shape {values.shape}. {SIZE_LIMITS}")
        return _from_lists(values.tolist())
    return _from_lists(values)


def _from_dicts(rows: Mapping[Any, Mapping[Any, Any]]) -> Grid:
    columns = list(dict.fromkeys(label for row in rows.values() for label in row))
    for label, row in rows.items():
        lacking = [column for column in columns if column not in row]
        if lacking:
            raise ValueError(f"The costs for {label!r} lack {listed(lacking)}. State every cell, zeros too.")
    cells = [[row[column] for column in columns] for row in rows.values()]
    return Grid(cells, list(rows), columns)


def _from_lists(rows: Any) -> Grid:
    if not isinstance(rows, _LIST_TYPES) or len(rows) == 0 or not all(isinstance(row, _LIST_TYPES) for row in rows):
        raise ValueError("Costs must be a nested list, a 2-D array, a nested dict or a DataFrame.")
    lengths = [len(row) for row in rows]
    if len(set(lengths)) > 1:
        raise ValueError(f"The rows of the cost matrix differ in length: {listed(lengths)}.")
    return Grid([list(row) for row in rows])


def axis_labels(
    in_grid: Sequence[Any] | None, argument: Iterable[Any] | None, name: str, default: tuple[Label, ...]
) -> tuple[Label, ...]:
    """The labels of one axis: the grid's own, or else those of the argument called `name`, or else the default."""
    stated_labels = None if argument is None else _checked_labels(argument, name)
    if in_grid is None:
        return stated_labels if stated_labels else default
    grid_labels = _checked_labels(in_grid, name)
    if stated_labels is not None and set(stated_labels) != set(grid_labels):
        raise ValueError(
            f"{name} is {listed(stated_labels)}, but the costs are labelled {listed(grid_labels)}. Leave it out."
        )
    return grid_labels


def _checked_labels(labels: Iterable[Any], name: str) -> tuple[Label, ...]:
    if isinstance(labels, str | set | frozenset) or not isinstance(labels, Iterable):
        raise ValueError(f"{name} must be a list of labels in the matrix's order, not {labels!r:.80}.")
    plain_labels = tuple(plain_label(label) for label in labels)
    if len(set(plain_labels)) < len(plain_labels):
        raise ValueError(f"{name} names a label twice: {listed(plain_labels)}.")
    return plain_labels
