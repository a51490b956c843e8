"""Rows on which an export would show its faults. A model keeps no training rows, so they are made up."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats
from costopt._base.words import SPELLINGS
from costopt.data.features.derived import Words
from costopt.data.schema.column_types import CategoryColumn, ColumnType, DateColumn, DurationColumn, Quantity
from costopt.decisions.costs.matrix import array_of
from costopt.model.export.columns import number_of_level
from costopt.model.export.inputs import DENSE_INPUT, input_names, text_inputs
from costopt.model.members.merging import LEAF, Tree
from costopt.model.parts import ModelParts

# A fault that shows on one row in a hundred passes a thousand rows once in 23,000 times.
_MOST_ROWS = 1_000
_FEWEST_ROWS = 10
_MOST_CELLS = 5_000_000  # A wide, sparse model gets fewer rows, since they go in dense.
_SHARE_MISSING = 0.1  # Every column then has gaps, while most cells still reach the splits.
_TERMS_IN_A_TEXT = 4  # So a text has several pairs of words too.
_UNKNOWN_TEXT = "a level that training never had"
_UNKNOWN_NUMBER = -0.123  # It is unlikely to be any category's level.
_SECONDS_APART = 5_000  # Every other date is moved by this, so that not all are at the same time of day.
_LONGEST_SECONDS = 9e9  # It is within pandas' range in nanoseconds.
_LARGEST_NUMBER = 1e36  # It is well within float32's range.


class MadeUpRows:
    """Seeded rows with values on both sides of the trees' splits, unknown levels and gaps."""

    def __init__(self, parts: ModelParts, trees: Sequence[Tree]) -> None:
        self._parts = parts
        self._schema = parts.schema
        self._input_names = input_names(parts)
        self._text_inputs = text_inputs(parts)
        self._positions = {column.name: position for position, column in enumerate(self._schema.columns)}
        self._splits = _split_values(trees)
        self._random = np.random.default_rng(0)

        names = list(self._input_names) if self._schema.inputs.named else self._schema.inputs.columns
        self._n_rows = int(np.clip(_MOST_CELLS // len(names), _FEWEST_ROWS, _MOST_ROWS))
        columns = {name: self._draw_column(name) for name in names}
        amounts = {}
        for name in map(str, parts.costs.columns):
            columns[name], amounts[name] = self._draw_cost_column(name, columns[name])

        usable = [row for row in range(self._n_rows) if _has_costs(parts, amounts, row)]
        if not usable:
            raise ValueError(
                "The export could not be checked, since the costs have no value on any of its made-up rows."
            )
        self._columns = {name: values[usable] for name, values in columns.items()}

    def as_inputs(self) -> dict[str, NDArray[Any]]:
        """The rows as the ONNX file takes them."""
        if not self._schema.inputs.named:
            return {DENSE_INPUT: np.column_stack(list(self._columns.values()))}
        return {self._input_names[name]: values[:, None] for name, values in self._columns.items()}

    def as_table(self) -> pd.DataFrame:
        """The rows as `predict` takes them."""
        return pd.DataFrame({name: self._as_cells(name, values) for name, values in self._columns.items()})

    def _as_cells(self, name: str, values: NDArray[Any]) -> Any:
        column = self._schema.by_name.get(name)
        if isinstance(column, DateColumn):
            return pd.to_datetime(values, unit="s", utc=True)
        if isinstance(column, DurationColumn):
            return pd.to_timedelta(values, unit="s")
        if name in self._text_inputs:
            return np.where(values == "", None, values)  # type: ignore[call-overload]
        return values

    def _draw_column(self, name: str) -> NDArray[Any]:
        """A column of values that are worth trying, with some gaps. In free text, every other row has known terms."""
        values = self._random.choice(self._values_to_try(name), self._n_rows)
        for step in self._parts.ensemble.widened.members[0].features.encoder.steps:
            if isinstance(step, Words) and step.column == self._positions.get(name):
                values[::2] = self._draw_texts(step)[::2]
        is_gap = self._random.random(self._n_rows) < _SHARE_MISSING
        values[is_gap] = "" if name in self._text_inputs else np.nan
        return values

    def _draw_texts(self, step: Words) -> list[str]:
        """Texts made of a step's terms, with capitals and commas, in characters that the file can read."""
        terms_by_row = self._random.choice(np.array(step.terms, object), (self._n_rows, _TERMS_IN_A_TEXT))
        is_readable = SPELLINGS[step.spelling].folds_alone
        return ["".join(filter(is_readable, ", ".join(terms).title())) for terms in terms_by_row]

    def _draw_cost_column(self, name: str, drawn: NDArray[Any]) -> tuple[NDArray[Any], Floats]:
        """Draw a cost column without gaps. It comes back twice: as the file takes it, and as numbers.

        About half of its numbers are those that were `drawn` for it as a feature, and the rest are near its training
        means. A category gets those of its levels that are numbers.
        """
        column = self._schema.by_name.get(name)
        if isinstance(column, CategoryColumn):
            levels = [level for level in column.levels if np.isfinite(number_of_level(level))]
            if not levels:
                levels = ["1"]
            texts = self._random.choice(np.array(levels, object), self._n_rows)
            amounts = np.array([number_of_level(text) for text in texts])
            cells = texts if name in self._text_inputs else amounts
            return cells, amounts
        means = self._random.choice(self._parts.averages.means.get(name, [1.0]), self._n_rows)
        usual = means * self._random.choice([1, 1, 0.5, 0.9, 1.1, 2], self._n_rows)
        takes_usual = np.isnan(drawn) | (self._random.random(self._n_rows) < 0.5)
        amounts = np.where(takes_usual, usual, drawn)
        return amounts, amounts

    def _values_to_try(self, name: str) -> NDArray[Any]:
        """The values to draw a column from: numbers around its splits, or its levels and one that is unknown."""
        column = self._type_of(name)
        if not isinstance(column, CategoryColumn):
            return _numbers_to_try(column, self._splits.get(self._positions.get(name, -1), []))
        if name in self._text_inputs:
            return np.array([*filter(None, column.levels), _UNKNOWN_TEXT], object)
        return np.array([*map(number_of_level, column.levels), _UNKNOWN_NUMBER])

    def _type_of(self, name: str) -> ColumnType | None:
        """The type that reads a column: a category if a limit goes by its segments, or else its feature's, or None."""
        all_segments = self._parts.row_context.segments.values()
        readers = {segments.column: segments.reader for segments in all_segments if segments.stand_in is None}
        return readers.get(name, self._schema.by_name.get(name))


def _split_values(trees: Sequence[Tree]) -> dict[int, list[float]]:
    """The values at which the trees split each column of the matrix."""
    values_by_column = defaultdict(list)
    for tree in trees:
        nodes = zip(tree["left_children"], tree["split_indices"], tree["split_conditions"], strict=True)
        for left, column, value in nodes:
            if left != LEAF:
                values_by_column[column].append(value)
    return values_by_column


def _numbers_to_try(column: ColumnType | None, splits: list[float]) -> Floats:
    """Values of a column that fall on each of the trees' `splits`, and just below it.

    If the trees get the column's rank among some *knots*, they are the values at, between and beyond those instead.
    """
    if isinstance(column, Quantity) and column.knots:
        knots = np.array(column.knots)
        midpoints = knots - np.diff(knots, prepend=knots[0] - 1) / 2
        values = np.concatenate([knots, midpoints, knots[-1:] + 1])
    else:
        edges = np.array(splits, np.float32)
        values = np.concatenate([edges, np.nextafter(edges, np.float32(-np.inf)), [0, 1]])
        if isinstance(column, Quantity):
            values = values + column.origin
    if isinstance(column, DateColumn | DurationColumn):
        values[1::2] += _SECONDS_APART
        values = np.round(values).clip(-_LONGEST_SECONDS, _LONGEST_SECONDS)
    return values[np.abs(values) < _LARGEST_NUMBER]


def _has_costs(parts: ModelParts, amounts: Mapping[str, Floats], row: int) -> bool:
    """Whether the costs have a value on this row. A formula may have none on made-up numbers."""
    if not amounts:
        return True
    try:
        array_of(parts.costs, {name: amounts[str(name)][row] for name in parts.costs.columns})
    except ValueError:
        return False
    return True
