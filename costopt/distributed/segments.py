"""The segments of a Dask table's evaluation, settled from all the partitions so that each is cut in the same way."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.numbers import telling_cells
from costopt.data.schema.keys import Keys
from costopt.distributed.table import Part, Partitions, stacked
from costopt.model.parts import ModelParts
from costopt.reporting.segments import Fifths, number_counts, segment_columns

_KEY_PREFIX = "segment"
_MOST_EXAMPLES = 2_000  # This is more than there can be segments.
# A column with more distinct values is rounded to so many digits, which moves a cut by under 0.01%.
_MOST_COUNTED = 10**6
_DIGITS_COUNTED = 5


@dataclass(frozen=True, eq=False)
class Segments:
    """Puts each row of a partition in its segment, such as its region, or its fifth of the amounts.

    Each tuple has an entry for every column of `evaluate`'s `by`. They are empty if there is no `by`.
    """

    model: ModelParts
    columns_of_X: Any = None  # The name or names that the user gave, or None if the partitions bring their own `by`.
    readers: tuple[Keys, ...] = ()  # Each turns a column's cells into numbers, dates or levels.
    fifths: tuple[Fifths | None, ...] = ()  # The ranges into which a column is cut, or None if it is not cut.
    names: tuple[Any, ...] = ()  # What the user calls the columns.

    @classmethod
    def settled(cls, model: ModelParts, columns_of_X: Any, partitions: Partitions) -> "Segments":
        """The table's segments. One pass over it learns how each column is read, and a second where it is cut."""
        unread = cls(model, columns_of_X)
        examples = partitions.reduce(unread._examples, _merged_examples)
        uncut = replace(unread, readers=tuple(Keys.of(model.schema, cells) for cells in examples))
        value_counts = partitions.reduce(uncut._value_counts, _merged_counts)
        return replace(
            uncut,
            fifths=tuple(Fifths.of(counts) for counts in value_counts),
            names=tuple(counts.name for counts in value_counts),
        )

    def keys(self, part: Part) -> dict[str, pd.Series]:
        """Each row's segment in each column, under the names "segment 0", "segment 1" and so on."""
        if not self.fifths:
            return {}
        columns = [column for _, column in self._read(part).items()]
        keys = {}
        for position, (column, cut) in enumerate(zip(columns, self.fifths, strict=True)):
            keys[f"{_KEY_PREFIX} {position}"] = cut(column) if cut else column
        return keys

    def as_given(self, table: pd.DataFrame) -> pd.DataFrame:
        """The `keys` that have been gathered in a table, under the user's names, and with their ranges in order."""
        keys = table[segment_keys(table)].copy()
        for key, cut in zip(keys, self.fifths, strict=True):
            if cut:
                # Stacking the partitions put the ranges in the order of the alphabet.
                ranges = cut(pd.Series([], dtype=float)).cat.categories
                keys[key] = pd.Categorical(keys[key].astype(object), ranges)
        return keys.set_axis(list(self.names), axis=1)

    def _cells(self, part: Part) -> list[pd.Series]:
        """The columns that the segments go by, as they stand in the partition."""
        by = part.by if self.columns_of_X is None else self.columns_of_X
        table = segment_columns(self.model.schema.inputs.align(part.X), by)
        return [column for _, column in table.items()]

    def _examples(self, part: Part) -> list[pd.Series]:
        """A few distinct cells of each column in this partition, which are enough to tell how it is read."""
        return _merged_examples([self._cells(part)])

    def _read(self, part: Part) -> pd.DataFrame:
        """The columns, with their cells read as numbers, dates or levels."""
        columns = [read(cells) for read, cells in zip(self.readers, self._cells(part), strict=True)]
        return pd.concat(columns, axis=1)

    def _value_counts(self, part: Part) -> list[pd.Series]:
        """For each column, how many of the partition's rows have each number. A column of text has no counts."""
        return [number_counts(column).rename(name) for name, column in self._read(part).items()]


def segment_keys(table: pd.DataFrame) -> list[str]:
    """The names of a table's columns that came from `Segments.keys`."""
    return [name for name in table if str(name).startswith(_KEY_PREFIX)]


def _merged_examples(columns_by_partition: list[list[pd.Series]]) -> list[pd.Series]:
    """Of each column, enough cells to tell its kind, and the marks in its numbers."""
    examples = []
    for pieces in zip(*columns_by_partition, strict=True):
        cells = stacked(pieces).drop_duplicates()
        examples.append(stacked([cells.head(_MOST_EXAMPLES), telling_cells(cells)]))
    return examples


def _merged_counts(counts_by_partition: list[list[pd.Series]]) -> list[pd.Series]:
    """For each column, how many rows have each value in all these partitions together."""
    totals = []
    for counts in zip(*counts_by_partition, strict=True):
        total = pd.concat(counts).groupby(level=0).sum()
        if len(total) > _MOST_COUNTED:
            total = total.groupby(_rounded(total.index.to_numpy())).sum()
        totals.append(total)
    return totals


def _rounded(values: Any) -> Any:
    """The values to a few significant digits."""
    sizes = np.abs(values).clip(1e-290, 1e290)  # Zero and infinity have no first digit.
    last_digit = 10 ** (np.floor(np.log10(sizes)) + 1 - _DIGITS_COUNTED)
    return np.round(values / last_digit) * last_digit
