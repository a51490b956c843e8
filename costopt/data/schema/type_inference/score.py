"""How much of a column a reader reads, and the one rule that says whether that is enough."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from costopt._base.numbers import SHEET_ERROR, matches

# With fewer values than this, as in 0, 1, 2 and "3+", a word is a level like the others and not a slip.
MANY_VALUES = 20
# People have few ways to write "missing". More words than this, or than a fifth of the values, are content.
_MOST_MARKS = 20
_VALUES_PER_MARK = 5


class Score(NamedTuple):
    """How many of a column's distinct cells a reader reads, and how many words it leaves.

    Of "1", "2", "?" and "unknown", the reader of numbers reads two and leaves one word. A sign such as "?" or a
    spreadsheet's error is no word, since it can only mean a missing value.
    """

    n_cells: int
    n_read: int
    n_unread_words: int

    @classmethod
    def of(cls, text: Any, is_read: NDArray[np.bool_]) -> "Score":
        """The score of a reader that reads these of the distinct cells in `text`."""
        if not is_read.any():
            return NOTHING
        unread_cells = text.filter(pa.array(~is_read))
        is_word = matches(unread_cells, r"[\pL\pN]") & ~matches(unread_cells, SHEET_ERROR)
        return cls(len(text), int(is_read.sum()), int(is_word.sum()))

    @classmethod
    def all_if(cls, reads_column: bool) -> "Score":
        """The score of a reader that reads either a whole column or none of it."""
        return EVERYTHING if reads_column else NOTHING

    @property
    def is_enough(self) -> bool:
        """Whether the words that are left are few enough to be marks for a missing value."""
        if self.n_unread_words == 0:
            return self.n_read > 0
        most_marks = min(_MOST_MARKS, self.n_cells / _VALUES_PER_MARK)
        return self.n_read >= MANY_VALUES and self.n_unread_words <= most_marks


EVERYTHING = Score(n_cells=1, n_read=1, n_unread_words=0)
NOTHING = Score(n_cells=1, n_read=0, n_unread_words=1)
