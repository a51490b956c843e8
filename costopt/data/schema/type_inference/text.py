"""The reader of free text."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from costopt._base.ceilings import MAX_LEVELS
from costopt._base.privacy import LONG_NUMBER
from costopt._base.words import FOLDED
from costopt.data.schema.column_types import TextColumn, level_text
from costopt.data.schema.type_inference.categories import warn_if_mostly_numbers
from costopt.data.schema.type_inference.score import EVERYTHING, NOTHING, Score
from costopt.data.schema.type_inference.training_column import TrainingColumn

_MOST_WORDS_IN_A_LEVEL = 6  # A longer text is a sentence, and no title.
_FEWEST_WORDS_IN_A_PHRASE = 2
# If n rows have d distinct cells, at least 2d - n rows have a cell that no other has. Above this share of distinct
# cells that is over three fifths of the rows, of which levels teach nothing.
_MOST_DISTINCT_SHARE = 0.8

# The cut-offs below were not fitted. Each lies between two kinds of column, which its comment names.
_MOST_PLAIN_LEVELS = 30  # A menu has up to a few dozen choices, and those are levels however they are worded.
# A word is shared if several distinct cells have it. Labels such as "north shop 12" share a handful of words in all,
# and sentences share dozens.
_FEWEST_SHARED_WORDS = 8
# Labels such as "shop 12" or "Smith Road" have one shared word each, and sentences have several.
_LEAST_SHARED_PER_SENTENCE = 1.3
# Where values have few rows, one shared word is worth reading, as the merchant is in "BETWIN 482913".
_FEW_ROWS = 20  # Among so many rows, a share near a half still has a standard error of 0.5 / √20, or 11 points.
_FEWEST_NAMES = 2  # A single word that all the cells share tells none of them apart.
_LEAST_SHARE_WITH_A_NAME = 0.8  # As in other readers, a fifth of the cells may be exceptions.


def score_free_text(column: TrainingColumn) -> Score:
    """Take the column if `is_free_text` says so of its cells.

    For a preprocessor the cells must have two words on average. That is then enough, unless the column has gaps or the
    dtype "category".
    """
    if not column.parse_text:
        return NOTHING
    strings = [cell for cell in column.some_distinct if type(cell) is str]
    if column.for_preprocessor:
        are_phrases = bool(strings) and np.mean([len(cell.split()) for cell in strings]) >= _FEWEST_WORDS_IN_A_PHRASE
        # In free text a gap reaches a preprocessor as "", and in categories as NaN, which a vectoriser refuses.
        if not are_phrases:
            return NOTHING
        # So phrases without a gap count as text, since the preprocessor may be reading their words.
        if not column.cells.hasnans and column.cells.dtype != "category":
            return EVERYTHING
    rows_per_value = int(column.cells.count()) / max(len(column.distinct), 1)
    return Score.all_if(is_free_text(strings, rows_per_value))


def is_free_text(distinct: Sequence[str], rows_per_value: float) -> bool:
    """Whether these distinct cells say more by their words than as wholes.

    That is so if they share their words, as notes and tags do, or if hardly any two rows have the same one. Labels such
    as "shop 12" and names of countries share too few.
    """
    if len(distinct) <= _MOST_PLAIN_LEVELS:
        return False
    if rows_per_value < 1 / _MOST_DISTINCT_SHARE:
        return True
    word_lists = [FOLDED.words(cell) for cell in distinct]
    n_cells = len(word_lists)
    n_phrases = sum(len(words) >= _FEWEST_WORDS_IN_A_PHRASE for words in word_lists)
    if n_phrases < n_cells / 2:  # Most cells are one word, which says no more than the cell does.
        return False

    cells_by_word = Counter(word for words in word_lists for word in set(words) if not word.isdigit())
    shared_counts = [count for count in cells_by_word.values() if count > 1]
    n_shared_words = len(shared_counts)
    n_uses = sum(shared_counts)
    are_sentences = n_shared_words >= _FEWEST_SHARED_WORDS and n_uses >= _LEAST_SHARED_PER_SENTENCE * n_cells
    share_names = n_shared_words >= _FEWEST_NAMES and n_uses >= _LEAST_SHARE_WITH_A_NAME * n_cells
    return are_sentences or (share_names and rows_per_value < _FEW_ROWS)


def as_free_text(column: TrainingColumn) -> TextColumn:
    """A column of free text. For the trees, its repeated phrases are levels too."""
    warn_if_mostly_numbers(column)
    levels = () if column.for_preprocessor else _repeated_phrases(column)
    return TextColumn(column.name, "free text", levels=levels, spelling=FOLDED.name)


def _repeated_phrases(column: TrainingColumn) -> tuple[str, ...]:
    """The short texts that several rows have, such as job titles, each as its words in one plain spelling.

    There are none if nearly all rows have a text of their own.
    """
    if len(column.distinct) > _MOST_DISTINCT_SHARE * column.sample.count():
        return ()
    rows_by_cell = column.sample.value_counts()
    phrases = [" ".join(FOLDED.words(level_text(cell))) for cell in rows_by_cell.index]
    rows_by_phrase = rows_by_cell.groupby(phrases).sum()
    repeated_phrases = rows_by_phrase[rows_by_phrase > 1].nlargest(MAX_LEVELS).index
    short_phrases = [phrase for phrase in repeated_phrases if 0 < len(phrase.split()) <= _MOST_WORDS_IN_A_LEVEL]
    return tuple(sorted(phrase for phrase in short_phrases if not LONG_NUMBER.search(phrase)))
