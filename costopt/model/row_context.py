"""How a model finds what its rule may know of a row besides its probabilities: its segment, and its likely group."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import xgboost as xgb

from costopt._base.arrays import Floats, Ints, by_class, softmax
from costopt._base.tables import Table, column_of
from costopt.data.features.encoding import Values
from costopt.data.schema.column_types import CategoryColumn
from costopt.data.schema.schema import Schema
from costopt.decisions.rule import NO_CONTEXT, Context


@dataclass(frozen=True, eq=False)
class Segments:
    """A constraint's column and the `names` of its segments. The `pooled` ones had too few rows to be among those.

    For a gap between groups, `stand_in` predicts the group from the model's features, and `shares` are the groups'.
    """

    column: str
    names: tuple[str, ...]
    pooled: tuple[str, ...] = ()
    shares: tuple[float, ...] = ()
    stand_in: xgb.Booster | None = None

    @cached_property
    def reader(self) -> CategoryColumn:
        return CategoryColumn(self.column, levels=self.names, any_case=True)

    def codes(self, table: Table) -> Ints | None:
        cells = column_of(table, self.column)
        return None if cells is None else np.nan_to_num(self.reader.parse(cells), nan=len(self.names)).astype(np.intp)

    def chances(self, stand_in: xgb.Booster, values: Values) -> Floats:
        if not values.shape[0]:
            return np.empty((0, len(self.names)))
        return softmax(by_class(stand_in.inplace_predict(values, predict_type="margin"))) / self.shares


@dataclass(frozen=True, eq=False)
class RowContext:
    """`segments` are by the key of each constraint that goes by a column."""

    segments: Mapping[str, Segments] = field(default_factory=dict)

    @property
    def required(self) -> list[str]:
        """The columns that the rule reads."""
        return list(dict.fromkeys(one.column for one in self.segments.values() if one.stand_in is None))

    def of(self, schema: Schema, table: Table) -> Context:
        """A row's true group is there only if the table has it, and only to check the gap by."""
        if not self.segments:
            return NO_CONTEXT
        for name in self.required:
            if column_of(table, name) is None:
                raise ValueError(f"X lacks the column {name!r}, by which the model's limits are set.")
        codes = {key: own for key, one in self.segments.items() if (own := one.codes(table)) is not None}
        gaps = {key: (one, one.stand_in) for key, one in self.segments.items() if one.stand_in is not None}
        values = schema.encoder.transform(schema.select(table)) if gaps else None
        chances = {key: one.chances(stand_in, values) for key, (one, stand_in) in gaps.items()}
        return Context({key: one.names for key, one in self.segments.items()}, codes, chances)
