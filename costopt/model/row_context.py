"""How a model finds what its rule may know of a row besides its probabilities: its segment, and its likely group."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xgboost as xgb

from costopt._base.arrays import Floats, Ints, by_class, softmax
from costopt._base.numbers import MISSING_WORDS
from costopt._base.tables import Table, column_of
from costopt.data.features.derived import Step
from costopt.data.features.encoding import Encoder, Values
from costopt.data.schema.column_types import CategoryColumn, trimmed_level
from costopt.data.schema.schema import Schema
from costopt.decisions.rule import NO_CONTEXT, Context

POOLED = "the small ones together"


@dataclass(frozen=True, eq=False)
class Segments:
    """The segments of one constraint's column, such as the regions, or the groups of one that limits a gap."""

    column: str
    names: tuple[str, ...]  # The segments that have a price of their own.
    pooled: tuple[str, ...] = ()  # Those that had too few rows for that.
    is_pool_priced: bool = False  # Whether the pooled ones had enough rows together to keep the limit as one segment.

    # Only a gap between groups has these.
    shares: tuple[float, ...] = ()  # Each group's share of the rows.
    stand_in: xgb.Booster | None = None  # It guesses a row's group from the model's columns.
    steps: tuple[Step, ...] = ()  # They make the derived columns that the stand-in reads.

    @cached_property
    def reader(self) -> CategoryColumn:
        """A column type whose codes are the positions of the segments."""
        return CategoryColumn(self.column, levels=self.names, any_case=True)

    @property
    def cell_names(self) -> tuple[str, ...]:
        """The names of the segments that the limit is kept in.

        In a gap, the small groups together are one more group. Under other limits they are the rest, which has no name.
        """
        if self.shares and self.is_pool_priced:
            return *self.names, POOLED
        return self.names

    def cells(self, table: Table) -> tuple[Ints, Any] | None:
        """Give each row's segment as two arrays, `(codes, labels)`, or None if the table lacks the column.

        A code is a position among `cell_names`, and a row in none of those gets the next number. A label is the row's
        own value if that is not among `names`, and is otherwise None. With the names ("north", "south"), the cells
        "south", "isle" and a blank have the codes 1, 2, 2 and the labels None, "isle", None.
        """
        column = column_of(table, self.column)
        if column is None:
            return None
        positions = self.reader.codes(column)
        is_other = np.isnan(positions)
        labels = np.full(len(column), None, object)
        labels[is_other] = labels_of(column[is_other], are_groups=bool(self.shares))
        codes = np.where(is_other, len(self.cell_names), positions).astype(np.intp)
        if POOLED in self.cell_names:  # Any other group joins the pool. A blank stays in no group.
            codes[pd.notna(labels)] = len(self.names)
        return codes, labels

    def encoder(self, schema: Schema) -> Encoder:
        """The encoder that makes the stand-in's matrix."""
        return replace(schema.encoder, steps=self.steps)

    def chances(self, stand_in: xgb.Booster, values: Values) -> Floats:
        """Each row's probability of being in each group, over that group's share of all the rows.

        The result is by row and group, and 2 means twice as likely as usual. `values` come from `encoder`.
        """
        if not values.shape[0]:
            return np.empty((0, len(self.shares)))
        margins = by_class(stand_in.inplace_predict(values, predict_type="margin"))
        return softmax(margins) / self.shares


def labels_of(column: pd.Series, are_groups: bool) -> Any:
    """Each cell as the name of a segment, or None for a blank."""
    # For a group, a word such as NA says that it is not known. A region may well be called that.
    blanks = MISSING_WORDS if are_groups else ("",)
    codes, distinct_cells = pd.factorize(column.astype(object))
    labels: list[str | None] = []
    for cell in distinct_cells:
        label = trimmed_level(cell)
        labels.append(None if label.lower() in blanks else label)
    labels.append(None)  # A missing cell has the code -1, which picks this last entry.
    return np.array(labels, object)[codes]


@dataclass(frozen=True, eq=False)
class RowContext:
    """Makes the `Context` of new rows. `segments` has an entry under the key of each limit that goes by a column."""

    segments: Mapping[str, Segments] = field(default_factory=dict)

    @property
    def required(self) -> list[str]:
        """The columns that the rule reads."""
        columns = [segments.column for segments in self.segments.values() if segments.stand_in is None]
        return list(dict.fromkeys(columns))

    def of(self, schema: Schema, table: Table, chances: Mapping[str, Floats] | None = None) -> Context:
        """The context of these rows. Any `chances` are taken in place of those that the stand-ins would give.

        A row's true group is there only if the table has it, and only to check the gap by.
        """
        if not self.segments:
            return NO_CONTEXT
        for name in self.required:
            if column_of(table, name) is None:
                raise ValueError(f"X lacks the column {name!r}, by which the model's limits are set.")
        codes = {}
        labels = {}
        for key, segments in self.segments.items():
            cells = segments.cells(table)
            if cells is not None:
                codes[key], labels[key] = cells
        names = {key: segments.cell_names for key, segments in self.segments.items()}
        if chances is None:
            chances = self._chances(schema, table)
        return Context(names, codes, chances, labels)

    def _chances(self, schema: Schema, table: Table) -> dict[str, Floats]:
        """The stand-in's `chances` for these rows, under the key of each limit on a gap between groups."""
        chances = {}
        for key, segments in self.segments.items():
            if segments.stand_in is not None:
                values = segments.encoder(schema).transform(schema.select(table))
                chances[key] = segments.chances(segments.stand_in, values)
        return chances
