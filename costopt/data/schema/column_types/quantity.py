"""What columns of numbers, dates and durations have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import EXACT_IN_FLOAT64, Floats
from costopt.data.features.ranks import rank_of, ranked, slack_of
from costopt.data.schema.column_types.base import ColumnType, NotPlain


@dataclass(frozen=True)
class Quantity(ColumnType):
    """A column whose values lie on a line: numbers, dates or durations.

    The trees get each value less `origin`, so that float32 keeps large values apart. An older model may have `knots`,
    which are some values of training in order, and its trees get each value's rank among those. A gap counts as `fill`,
    if that is set.
    """

    kind = "number"

    knots: tuple[float, ...] = field(default=(), kw_only=True)
    origin: float = field(default=0.0, kw_only=True)
    fill: float | None = field(default=None, kw_only=True)

    def floats(self, column: pd.Series) -> Floats:
        """Each cell's value. Dates give whole seconds since 1970, and durations give seconds."""
        raise NotImplementedError

    def parse_cell(self, cell: Any) -> float:
        """One cell's value, as `floats` gives it. It raises `NotPlain` unless that is quick and certain."""
        raise NotImplementedError

    def parse(self, column: pd.Series) -> NDArray[Any]:
        return self.floats(column)

    def encode(self, values: NDArray[Any]) -> list[Floats]:
        return [self.for_trees(self.filled(values))]

    def encode_cell(self, cell: Any) -> Sequence[float]:
        value = self._filled_cell(cell)
        if self.has_long_knots and abs(value) >= EXACT_IN_FLOAT64:
            if not isinstance(cell, int | np.integer):
                raise NotPlain
            return (self._cell_for_trees(int(cell)),)  # The float has lost the last digits.
        return (self._cell_for_trees(value),)

    def filled(self, values: Any) -> Any:
        """The values, with `fill` in their gaps."""
        if self.fill is None:
            return values
        return np.where(np.isnan(values), self.fill, values)

    def for_trees(self, values: Any) -> Any:
        """The values as ranks, or less the origin, so that float32 keeps them apart."""
        if self.knots:
            return ranked(values, self.knots)
        if self.origin:
            return values - self.origin
        return values

    def _filled_cell(self, cell: Any) -> float:
        """`floats` and then `filled`, for one cell."""
        value = self.parse_cell(cell)
        if value != value and self.fill is not None:
            return self.fill
        return value

    def _cell_for_trees(self, value: float) -> float:
        """`for_trees`, for one value."""
        if self.knots:
            return rank_of(value, self.knots, self.slack)
        return value - self.origin

    @cached_property
    def slack(self) -> float:
        """The share of itself by which a value may fall short of a knot, and still count as that knot."""
        if self.has_long_knots:
            return 0
        return slack_of(self.knots)

    @cached_property
    def has_long_knots(self) -> bool:
        """Whether the knots have more digits than a float holds, and so are kept as ints."""
        if not self.knots:
            return False
        return isinstance(self.knots[0], int) or isinstance(self.knots[-1], int)
