"""Which columns a model was given, and how a new table's columns are matched with them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from costopt._base.labels import listed
from costopt._base.tables import (
    Table,
    as_records,
    as_table,
    column_names,
    has_names,
    records_frame,
    respelt_names,
    take_columns,
)


@dataclass(frozen=True)
class Inputs:
    """The names of the training X: all its `columns`, and the `features` that the model learnt from."""

    columns: tuple[str, ...]
    features: tuple[str, ...]

    @classmethod
    def of(cls, table: Table, ignore: Any) -> "Inputs":
        """The names of a training table, whose features are the columns that `ignore` does not name."""
        columns = column_names(table)
        if len(set(columns)) < len(columns):
            raise ValueError("X has columns whose names read the same as text, such as 1 and '1'. Rename one.")
        ignored_names = names_in(ignore)
        unknown_names = [name for name in ignored_names if name not in columns]
        if unknown_names:
            raise ValueError(
                f"ignore names {listed(unknown_names)}, which X lacks. Its columns are {listed(columns, 30)}."
            )
        features = tuple(name for name in columns if name not in ignored_names)
        if not features:
            raise ValueError(
                f"X has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required. Add one, or ignore fewer."
            )
        return cls(tuple(columns), features)

    @property
    def ignored(self) -> list[str]:
        """The columns that are no features."""
        features = set(self.features)
        return [name for name in self.columns if name not in features]

    @cached_property
    def named(self) -> bool:
        """Whether the columns had names of their own, and not only their positions."""
        return self.columns != tuple(str(position) for position in range(len(self.columns)))

    def align(self, X: Any) -> Table:
        """X as a table whose columns have the training names. It may still lack some, or have more.

        Columns match by name, or by position where either side has no names.
        """
        records = as_records(X)  # It is None unless X is a dict, or a list of dicts with one for each row.
        if records:
            table = as_table(records_frame(records, set(self.features)))
        else:
            table = self._with_training_spelling(as_table(X))

        if self.named and has_names(table):
            return table
        # A frame's columns 0, 1, 2 are names if the model knows them, and an array's never are.
        is_frame = bool(records) or isinstance(X, pd.DataFrame) or hasattr(X, "to_pandas")
        if is_frame and set(self.features) <= set(column_names(table)):
            return table
        return self._named_by_position(table)

    def _with_training_spelling(self, table: Table) -> Table:
        """The table with a name such as "Income" changed to training's "income"."""
        if not self.named or not has_names(table):
            return table
        new_names = respelt_names(column_names(table), self.columns)
        return table.rename(columns=new_names) if new_names else table

    def _named_by_position(self, table: Table) -> Table:
        """A table that has either all the training columns or only the features, in their order, under their names."""
        n_columns = table.shape[1]
        has_all_columns = n_columns == len(self.columns)
        if not has_all_columns and n_columns != len(self.features):
            raise ValueError(
                f"X has {n_columns} features, but CostModel is expecting {len(self.columns)} features as input."
            )
        if has_all_columns and not self.named and not has_names(table):
            return table
        frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table.toarray())
        names = self.columns if has_all_columns else self.features
        return frame.set_axis(names, axis=1)

    def select(self, table: Table) -> Table:
        """The feature columns of an aligned table, in training order."""
        positions = {name: position for position, name in enumerate(column_names(table))}
        missing_names = [name for name in self.features if name not in positions]
        if missing_names:
            raise ValueError(f"X lacks the columns {listed(missing_names)}, which the model was trained on.")
        return take_columns(table, [positions[name] for name in self.features])


def names_in(option: Any) -> list[str]:
    """An option that takes a column's name, a list of names or None, as a list."""
    if option is None:
        return []
    if isinstance(option, Iterable) and not isinstance(option, str):
        return [str(name) for name in option]
    return [str(option)]
