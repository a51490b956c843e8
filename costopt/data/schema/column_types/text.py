"""A column of free text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from costopt._base.words import LOWER, SPELLINGS
from costopt.data.schema.column_types.base import require_missing
from costopt.data.schema.column_types.categories import CategoryColumn
from costopt.data.schema.column_types.levels import level_text


@dataclass(frozen=True)
class TextColumn(CategoryColumn):
    """Free text, whose words derived columns read. Short text that repeats, such as a job title, has levels too."""

    kind = "text"

    spelling: str = LOWER.name  # The name of the rule that cuts a cell into words.

    def parse(self, column: pd.Series) -> NDArray[Any]:
        """Each cell's position among the levels, as for a category. Without levels, every cell is NaN."""
        if not self.levels:
            return np.full(len(column), np.nan)
        return super().parse(column)

    def encode_cell(self, cell: Any) -> Sequence[float]:
        """The code of one cell's level, alone in a tuple. Its words are left to the derived columns.

        Without levels, every cell counts as a gap. A cell that is neither text nor a gap is not refused:
        `require_missing` only gives up this quick way, and the cell is then read with its column.
        """
        if not isinstance(cell, str):
            require_missing(cell)
        level = self._level_of(cell) if self.levels else None
        return (self._code_of(level),)

    def check(self) -> None:
        super().check()
        self._level_of("")  # It raises if there is no such spelling.

    def as_arrow(self, column: pd.Series) -> pa.Array:
        """The cells as one Arrow array of text."""
        if not isinstance(column.dtype, pd.StringDtype):
            column = self.typed(column)
        text = pa.array(column, pa.large_string(), from_pandas=True)
        if isinstance(text, pa.ChunkedArray):
            return text.combine_chunks()
        return text

    def typed(self, column: pd.Series) -> Any:
        """Each cell as a string. A missing cell is blank."""
        return column.astype(object).map(_as_text).astype(object)

    def unseen(self, column: pd.Series) -> pd.Series:
        """No cells, since new text is to be expected."""
        return column[:0]

    def _level_of(self, cell: Any) -> str | None:
        """The cell's words, with one space between them."""
        return " ".join(SPELLINGS[self.spelling].words(_as_text(cell)))


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if pd.isna(cell) is True:  # For a list, `isna` gives an array.
        return ""
    return level_text(cell)
