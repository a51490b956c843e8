"""What every kind of column can do."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats
from costopt._base.labels import listed
from costopt._base.privacy import digest
from costopt._base.tables import CellError
from costopt.data.schema.column_types.levels import trimmed_level

# Python's and NumPy's own booleans, integers and floats.
NUMBER_TYPES = {float, int, bool, *(np.dtype(code).type for code in "?bhilqBHILQfd")}


class NotPlain(Exception):
    """The quick way to read one cell gives up. The cell is then read with its column, which may warn or refuse."""


def require_missing(cell: Any) -> None:
    """Raise `NotPlain` unless the cell is plainly missing."""
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return
    if isinstance(cell, float) and cell != cell:
        return
    raise NotPlain


def lost_digits(name: str) -> ValueError:
    """The error for long whole numbers that arrive as floats."""
    return ValueError(
        f"The column {name!r} came as floats, which have lost the last digits of its long whole numbers. Pass it as "
        "text, or with the dtype Int64."
    )


@dataclass(frozen=True)
class ColumnType:
    """How one column was read in training, and so how its new cells are read.

    `note` says that in words. `marks` are words such as "?" that stood for a missing value in training, and still do.
    A mark that few rows had is kept only as its digest, which is a short hash.
    """

    kind: ClassVar[str]  # Such as "number" or "category".
    held = "numbers"  # What an error says that the column held in training.

    name: str
    note: str = ""
    marks: tuple[str, ...] = ()

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the columns that `encode` gives."""
        return (self.name,)

    def parse(self, column: pd.Series) -> NDArray[Any]:
        """A number for each cell, and NaN for a missing one."""
        raise NotImplementedError

    def encode(self, values: NDArray[Any]) -> list[Floats]:
        """What `parse` gave, as one array for each of `outputs`."""
        return [values]

    def encode_cell(self, cell: Any) -> Sequence[float]:
        """`parse` and `encode` for one cell. It raises `NotPlain` unless that is quick and certain."""
        raise NotPlain

    def typed(self, column: pd.Series) -> Any:
        """The cells in the type that the user's preprocessor got in training, such as floats for "$5"."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise if a model's file has given this column fields that could not be used."""
        self.encode_cell(None)

    @classmethod
    def stored_name(cls) -> str:
        """What a model's file calls this type, such as "number"."""
        return cls.__name__.removesuffix("Column").lower()

    def to_json(self) -> dict[str, Any]:
        """The type's name, and each field that differs from its default."""
        stored: dict[str, Any] = {"type": self.stored_name()}
        for field in fields(self):
            value = getattr(self, field.name)
            # The field `given`, of numbers and dates, is the format of the rows at hand, and no part of the model.
            if value != field.default and field.name != "given":
                stored[field.name] = value
        return stored

    def _require_read(self, column: pd.Series, is_unread: NDArray[np.bool_], advice: str = "") -> None:
        """Refuse the cells that could not be read, except for the marks of a missing value."""
        if not is_unread.any():
            return
        unread_cells = column[is_unread].astype(object)
        is_mark = unread_cells.map(self._is_mark).to_numpy(bool)
        wrong_cells = unread_cells[~is_mark]
        if len(wrong_cells):
            examples = listed(wrong_cells.unique().tolist(), 5)
            fault = f"The column {self.name!r} held {self.held} in training, but now holds {examples}."
            raise CellError(f"{fault} Correct these values, or make them missing.{advice}", wrong_cells, self.held)

    def _is_mark(self, cell: Any) -> bool:
        """Whether the cell is one of training's words for a missing value."""
        text = trimmed_level(cell)
        return text in self.marks or digest(text) in self.marks
