"""The columns that a model was trained on, and how new input is matched to them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from costopt._base.labels import listed
from costopt._base.tables import Table, as_records, as_table, column_names, has_names, records_frame, take_columns


@dataclass(frozen=True)
class Inputs:
    """`columns` is all of the training X, and `features` the part that the model learnt from."""

    columns: tuple[str, ...]
    features: tuple[str, ...]

    @classmethod
    def of(cls, table: Table, ignore: Any) -> "Inputs":
        columns = column_names(table)
        if len(set(columns)) < len(columns):
            raise ValueError("X has columns whose names read the same as text, such as 1 and '1'. Rename one.")
        several = isinstance(ignore, Iterable) and not isinstance(ignore, str)
        ignored = [] if ignore is None else [str(name) for name in (ignore if several else [ignore])]
        if unknown := [name for name in ignored if name not in columns]:
            raise ValueError(f"ignore names {listed(unknown)}, which X lacks. Its columns are {listed(columns, 30)}.")
        features = tuple(name for name in columns if name not in ignored)
        if not features:
            raise ValueError(
                f"X has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required. Add one, or ignore fewer."
            )
        return cls(tuple(columns), features)

    @property
    def named(self) -> bool:
        return self.columns != tuple(str(position) for position in range(len(self.columns)))

    def align(self, X: Any) -> Table:
        """X under the training names. Columns match by name, or by position where either side has no names."""
        X = records_frame(rows) if (rows := as_records(X)) else X
        table = as_table(X)
        # A frame's columns 0, 1, 2 are names if the model knows them, and an array's never are.
        is_frame = isinstance(X, pd.DataFrame) or hasattr(X, "to_pandas")
        if (has_names(table) and self.named) or (is_frame and set(self.features) <= set(column_names(table))):
            return table
        if table.shape[1] not in (len(self.columns), len(self.features)):
            raise ValueError(
                f"X has {table.shape[1]} features, but CostModel is expecting {len(self.columns)} features as input."
            )
        if not self.named and table.shape[1] == len(self.columns) and not has_names(table):
            return table
        frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table.toarray())
        return frame.set_axis(self.columns if table.shape[1] == len(self.columns) else self.features, axis=1)

    def select(self, table: Table) -> Table:
        """The feature columns of an aligned table, in training order."""
        position = {name: index for index, name in enumerate(column_names(table))}
        if missing := [name for name in self.features if name not in position]:
            raise ValueError(f"X lacks the columns {listed(missing)}, which the model was trained on.")
        return take_columns(table, [position[name] for name in self.features])
