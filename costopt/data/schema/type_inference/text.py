"""The reader of free text."""

import numpy as np

from costopt._base.ceilings import MAX_LEVELS
from costopt._base.privacy import LONG_NUMBER
from costopt._base.words import FOLDED, is_free_text
from costopt.data.schema.column_types import TextColumn, level_text
from costopt.data.schema.type_inference.categories import warn_if_mostly_numbers
from costopt.data.schema.type_inference.score import EVERYTHING, NOTHING, Score
from costopt.data.schema.type_inference.training_column import TrainingColumn

_MOST_WORDS_IN_A_LEVEL = 6  # A longer text is a sentence, and no title.
_MOST_DISTINCT_SHARE = 0.8  # Above this, nearly all rows have their own text, and levels would serve too few.


def score_free_text(column: TrainingColumn) -> Score:
    """Everything, if the cells say more by their words than as wholes."""
    if not column.parse_text:
        return NOTHING
    strings = [cell for cell in column.some_distinct if type(cell) is str]
    if column.for_preprocessor:
        are_phrases = bool(strings) and np.mean([len(cell.split()) for cell in strings]) >= 2
        if not are_phrases:  # A preprocessor gets blanks for the gaps of free text only.
            return NOTHING
        # A preprocessor that has had no gap in a column of phrases may be reading their words.
        if not column.cells.hasnans and column.cells.dtype != "category":
            return EVERYTHING
    rows_per_value = int(column.cells.count()) / max(len(column.distinct), 1)
    return Score.all_if(is_free_text(strings, rows_per_value))


def as_free_text(column: TrainingColumn) -> TextColumn:
    """A column of free text. For the trees, its repeated phrases are levels too."""
    warn_if_mostly_numbers(column)
    levels = () if column.for_preprocessor else _repeated_phrases(column)
    return TextColumn(column.name, "free text", levels=levels, spelling=FOLDED.name)


def _repeated_phrases(column: TrainingColumn) -> tuple[str, ...]:
    """Short texts that several rows have, such as job titles, unless nearly all rows have their own."""
    if len(column.distinct) > _MOST_DISTINCT_SHARE * column.sample.count():
        return ()
    rows_by_cell = column.sample.value_counts()
    phrases = [" ".join(FOLDED.words(level_text(cell))) for cell in rows_by_cell.index]
    rows_by_phrase = rows_by_cell.groupby(phrases).sum()
    repeated_phrases = rows_by_phrase[rows_by_phrase > 1].nlargest(MAX_LEVELS).index
    short_phrases = [phrase for phrase in repeated_phrases if 0 < len(phrase.split()) <= _MOST_WORDS_IN_A_LEVEL]
    return tuple(sorted(phrase for phrase in short_phrases if not LONG_NUMBER.search(phrase)))
