"""Columns whose cells are not parsed: one that is of no use, and one that only a preprocessor can read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt.data.schema.column_types.base import ColumnType


@dataclass(frozen=True)
class EmptyColumn(ColumnType):
    """A column that had no value in training, or none of use. Whatever it holds now counts as missing."""

    kind = "unused"

    dtype: str = "float64"

    def parse(self, column: pd.Series) -> NDArray[Any]:
        return np.full(len(column), np.nan)

    def encode_cell(self, cell: Any) -> Sequence[float]:
        return (np.nan,)

    def typed(self, column: pd.Series) -> Any:
        return pd.Series(np.nan, index=column.index, dtype=self.dtype)


@dataclass(frozen=True)
class RawColumn(ColumnType):
    """A column that only a preprocessor can read, such as one of lists."""

    kind = "category"

    def check(self) -> None:
        """Do nothing, since it has no fields that could be wrong."""

    def typed(self, column: pd.Series) -> Any:
        """The cells as they are, with NaN for every kind of missing object."""
        if column.dtype == object or column.isna().all():
            return column.astype(object).where(column.notna(), np.nan)
        return column
