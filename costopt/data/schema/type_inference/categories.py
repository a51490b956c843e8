"""The readers of categories, and of codes that look like numbers.

A `score_` function says whether its reader takes a column, and the `as_` function then makes the column's type.
`column.text` holds each distinct cell once, as Arrow text. `column.is_amount` says which of those spell a number.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from costopt._base.ceilings import MAX_LEVELS
from costopt._base.labels import listed
from costopt._base.numbers import MISSING_WORDS, matches
from costopt._base.privacy import without_long_numbers
from costopt.data.schema.column_types import CategoryColumn, level_text, number_in, trimmed_level
from costopt.data.schema.middles import EXACT_IN_FLOAT32, origin_for
from costopt.data.schema.type_inference.numbers import ZERO_PADDED, score_numbers
from costopt.data.schema.type_inference.score import EVERYTHING, MANY_VALUES, NOTHING, Score
from costopt.data.schema.type_inference.training_column import TrainingColumn

_MOST_DECLARED = 100  # A preprocessor may rely on a short list of declared categories, so that is kept whole.
_FEWEST_ROWS_PER_CODE = 3  # Codes repeat, and measurements with so many digits hardly do.
_LEAST_SHARE_KEPT_APART = 0.95  # If float32 merges fewer than one value in twenty, they serve as numbers.
_MOSTLY = 0.8  # Up to a fifth of a column's values may be slips, which is also what a `Score` allows.
_CATEGORICAL_DTYPES = ("category", "ordered")


def score_padded_codes(column: TrainingColumn) -> Score:
    """Take the column if any cell has a leading zero, unless the others show that it is a slip among amounts."""
    if not column.has_text_to_parse or not matches(column.text, ZERO_PADDED).any():
        return NOTHING
    return Score.all_if(not _zeros_are_slips(column))


def _zeros_are_slips(column: TrainingColumn) -> bool:
    """Whether a cell such as 0450 stands among amounts, such as 950 and 1200.50, and not among codes.

    Beside the code 0450, no code would be shorter, as 950 is, or have a sign or decimals, as 1200.50 has. The zeros are
    slips if such cells outnumber the padded ones by more than four to one.
    """
    if len(column.text) < MANY_VALUES or not score_numbers(column).is_enough:
        return False
    numbers = column.text.filter(pa.array(column.is_amount))
    is_padded = matches(numbers, r"^0\d")  # There is one at least: the caller found a cell such as 0450.
    lengths = np.asarray(pc.utf8_length(numbers))
    is_unlike_a_code = lengths < lengths[is_padded].min()

    has_sign_or_mark = matches(numbers, r"\D")
    if not has_sign_or_mark[is_padded].any():
        is_unlike_a_code |= has_sign_or_mark

    n_unlike = is_unlike_a_code.sum()
    return bool(n_unlike > _MOSTLY * (n_unlike + is_padded.sum()))


def as_padded_codes(column: TrainingColumn) -> CategoryColumn:
    """A column of categories, with a warning if the cells do not show whether they are codes or amounts."""
    text = column.text
    padded_cells = text.filter(pa.array(matches(text, ZERO_PADDED)))
    # Codes have one length or are few, and they have no signs or decimals.
    has_many_lengths = len(pc.unique(pc.utf8_length(text))) > 1
    is_uneven = len(text) >= MANY_VALUES and (has_many_lengths or len(padded_cells) == 1)
    has_signs = matches(text.filter(pa.array(column.is_amount)), r"\D").any()
    if (is_uneven or has_signs) and score_numbers(column).is_enough:
        examples = column.remarks.quote(padded_cells.to_pylist(), 3)
        column.remarks.doubts.append(
            f"The column {column.name!r} looks like numbers, but the leading zero of {examples} makes each value a "
            "category. To settle it, pass " + column.stating("number", "category") + "."
        )
    return _category_column(column, "codes with leading zeros")


def score_long_codes(column: TrainingColumn) -> Score:
    """Take the column if the cells are whole numbers that repeat, and that float32 cannot keep apart.

    The branch codes 3, 4100000001 and 4100000002 are an example. As numbers, the last two would be one to the trees.
    """
    if not column.parse_text:  # The caller wants no cell to be read as another kind than its own.
        return NOTHING
    if column.for_preprocessor or column.is_cost or column.is_time:  # These need numbers, and not in float32.
        return NOTHING
    if not score_numbers(column).is_enough:
        return NOTHING
    values, is_unread = column.as_numbers
    numbers = values[np.isfinite(values)]
    if is_unread.any() or not (np.abs(numbers) > EXACT_IN_FLOAT32).any() or (numbers % 1).any():
        return NOTHING

    n_distinct = len(column.text)
    as_the_trees_get_them = (numbers - origin_for(numbers)).astype(np.float32)
    are_merged = len(np.unique(as_the_trees_get_them)) < _LEAST_SHARE_KEPT_APART * n_distinct
    are_repeated = n_distinct <= min(len(numbers) / _FEWEST_ROWS_PER_CODE, MAX_LEVELS)
    return Score.all_if(are_merged and are_repeated)


def as_long_codes(column: TrainingColumn) -> CategoryColumn:
    """A column of categories, since as numbers the trees could not tell its codes apart."""
    return _category_column(column, "codes with many digits")


def score_categories(column: TrainingColumn) -> Score:
    """Take any column, since any cell can be a level."""
    return EVERYTHING


def as_categories(column: TrainingColumn) -> CategoryColumn:
    """A column of categories, with a warning if a few words kept it from being numbers."""
    warn_if_mostly_numbers(column)
    return _category_column(column, "categories")


def warn_if_mostly_numbers(column: TrainingColumn) -> None:
    """Name the words that kept a column from being read as numbers, unless its user has said what it is."""
    if column.stated_kind is not None or column.content == "categorical" or not column.has_text_to_parse:
        return
    if len(column.text) < MANY_VALUES or column.is_amount.mean() <= _MOSTLY:
        return
    words = column.text.filter(pa.array(~column.is_amount)).to_pylist()
    column.remarks.doubts.append(
        f"The column {column.name!r} is mostly numbers, but {column.remarks.quote(words, 5)} makes each value a "
        "category. Correct those, or if they are codes pass " + column.stating("category") + "."
    )


def _category_column(column: TrainingColumn, description: str) -> CategoryColumn:
    """The type of a column of categories, with the levels that are worth keeping. `description` starts its note."""
    dtype = _dtype_for_preprocessor(column)
    value_by_level = _kept_levels(column, dtype)

    # A CSV request turns a level such as NA into a gap. If training had one such level and no gaps, that can be undone:
    # `missing_as` is then the level as which a gap is read.
    missing_words = sorted(level for level in value_by_level if level.lower() in MISSING_WORDS)
    missing_as = None
    if len(missing_words) == 1 and not column.cells.hasnans:
        missing_as = missing_words[0]
    # A blank is a gap, except for a preprocessor that has had blanks and no other gaps.
    if not (column.for_preprocessor and missing_as == ""):
        value_by_level.pop("", None)

    note = f"{description}: {len(value_by_level):,} levels"
    lost_words = [word for word in missing_words if word]
    if lost_words and missing_as is None:
        note += f"; a CSV request to a served model cannot tell {listed(lost_words)} from missing"

    if column.for_preprocessor:
        return _for_preprocessor(column, note, value_by_level, dtype, missing_as)
    return _for_trees(column, note, set(value_by_level), missing_as)


def _for_trees(column: TrainingColumn, note: str, levels: set[str], missing_as: str | None) -> CategoryColumn:
    """The type that gives each level a code. Long numbers, which may be somebody's, are saved as digests."""
    saved_levels = levels
    if column.stated_kind != "category":  # Whoever states that kind has said that the codes are to be kept as they are.
        saved_levels = {without_long_numbers(level) for level in levels}
    if missing_as == "":  # For the trees, a blank is a gap and no level.
        missing_as = None
    return CategoryColumn(
        column.name,
        note,
        levels=tuple(sorted(saved_levels)),
        missing_as=missing_as,
        any_case=True,
        hides_digits=saved_levels != levels,
    )


def _for_preprocessor(
    column: TrainingColumn, note: str, value_by_level: dict[str, Any], dtype: str, missing_as: str | None
) -> CategoryColumn:
    """The type that gives a preprocessor each level as training had it, such as "01" where a CSV reader made it 1."""
    if dtype in _CATEGORICAL_DTYPES:
        levels = tuple(value_by_level)
    else:  # Other text reaches the preprocessor unchanged, so the model need not hold it.
        levels = tuple(level for level in value_by_level if _changes_on_the_way(level))
    values = tuple(value_by_level[level] for level in levels)
    return CategoryColumn(
        column.name, note, levels=levels, values=values, dtype=dtype, missing_as=missing_as, any_case=True
    )


def _dtype_for_preprocessor(column: TrainingColumn) -> str:
    """The kind of column in which a preprocessor is to get the levels: "ordered", "category", "object" or "text"."""
    dtype = column.cells.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "ordered" if dtype.ordered else "category"
    if column.holds_numbers:  # Only a user's `column_types` makes such a column categories for a preprocessor.
        return "category"
    if column.cells.dtype == object:
        return "object"
    return "text"


def _kept_levels(column: TrainingColumn, dtype: str) -> dict[str, Any]:
    """The levels that a model keeps, as a dict from each one's text to the value that a preprocessor gets for it.

    A level that only one row has is left out, since it teaches nothing, and may be somebody's name or number. But a
    preprocessor gets all of a short list of categories that were declared, by their dtype or in `column_types`.
    """
    value_by_level = {trimmed_level(cell): _storable(cell) for cell in _level_cells(column)}
    if column.for_preprocessor and dtype in _CATEGORICAL_DTYPES and len(value_by_level) <= _MOST_DECLARED:
        return value_by_level

    # For a large table, `others` has each level of all its rows up to twice, so the sample is not counted again.
    counted_cells = column.cells if column.others is None else column.others
    rows_by_cell = counted_cells.value_counts()
    rows_by_level = rows_by_cell.groupby([trimmed_level(cell) for cell in rows_by_cell.index]).sum()
    rare_levels = set(rows_by_level.index[rows_by_level <= 1])
    return {
        level: value
        for level, value in value_by_level.items()
        if level not in rare_levels or level.lower() in MISSING_WORDS
    }


def _level_cells(column: TrainingColumn) -> list[Any]:
    """The distinct cells. For a preprocessor they are in the type and the order in which it is to get them."""
    if column.for_preprocessor and isinstance(column.cells.dtype, pd.CategoricalDtype):
        return column.cells.dtype.categories.tolist()
    cells = column.distinct.tolist()
    if not column.for_preprocessor or column.content == "string":
        return cells
    if column.holds_numbers:
        return sorted(cells)
    return [level_text(cell) for cell in cells]


def _storable(cell: Any) -> Any:
    """The cell as a value that JSON can hold."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, int | float) and np.isfinite(float(cell)):
        return cell
    return level_text(cell)


def _changes_on_the_way(level: str) -> bool:
    """Whether a CSV reader would turn this text into a gap, a boolean or a number."""
    return level.lower() in (*MISSING_WORDS, "true", "false") or number_in(level) is not None
