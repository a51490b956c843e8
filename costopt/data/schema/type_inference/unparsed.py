"""The readers of columns that have nothing to parse: empty ones, and those that hold lists."""

from pandas.api.types import is_hashable

from costopt._base.wording import Advice
from costopt.data.schema.column_types import EmptyColumn, RawColumn
from costopt.data.schema.type_inference.score import NOTHING, Score
from costopt.data.schema.type_inference.training_column import TrainingColumn

LIST_IN_IGNORE = Advice("list it in ignore", "pass it to --ignore")


def score_gaps(column: TrainingColumn) -> Score:
    """Take the column if each cell is missing."""
    return Score.all_if(column.cells.isna().all())


def score_blanks(column: TrainingColumn) -> Score:
    """Take the column if each cell is missing or is blank text."""
    if column.holds_numbers or len(column.text):
        return NOTHING
    return Score.all_if(column.distinct.astype(str).str.strip().eq("").all())


def as_empty(column: TrainingColumn) -> EmptyColumn:
    """An unused column."""
    dtype = "float64" if column.cells.dtype.kind == "f" else "object"
    return EmptyColumn(column.name, "empty in training", dtype=dtype)


def score_containers(column: TrainingColumn) -> Score:
    """Take the column if any cell is a list, a dict or the like, which no other reader can take."""
    if column.cells.dtype != object or column.content == "string":
        return NOTHING
    return Score.all_if(not all(map(is_hashable, column.cells)))


def as_containers(column: TrainingColumn) -> RawColumn:
    """A column that a preprocessor gets as it is. Without a preprocessor, it is refused."""
    if not column.for_preprocessor:
        raise TypeError(
            f"The column {column.name!r} holds lists or other containers, but each argument must be a string or a "
            "number. Flatten it, or " + LIST_IN_IGNORE + "."
        )
    return RawColumn(column.name, "passed to the preprocessor as it is")
