"""Free text as words, and whether a column holds such text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # Python's \w leaves vowel signs out.
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]+|[{_MARKS}]+)+")
_HAS_BREAK = re.compile(rf"\S\s+\S|[{_UNSPACED}]{{5}}")
_FEWEST_CELLS, _FEWEST_SHARED, _SHARED_IN_A_CELL = 30, 8, 1.3


def words_of(cell: Any) -> list[str]:
    """In lower case, without punctuation. A missing cell has none."""
    return _WORD.findall(unicodedata.normalize("NFKC", cell).lower()) if isinstance(cell, str) else []


def terms_of(cell: Any) -> list[str]:
    """Its words, and then each pair of neighbours."""
    words = words_of(cell)
    return words + [f"{first} {second}" for first, second in zip(words, words[1:], strict=False)]


def are_sentences(cells: Sequence[str]) -> bool:
    """Whether these distinct cells share their words. Codes such as "shop 12" and names of countries do not."""
    if len(cells) <= _FEWEST_CELLS or sum(bool(_HAS_BREAK.search(cell)) for cell in cells) < len(cells) / 2:
        return False
    counts = Counter(word for cell in cells for word in set(words_of(cell)) if not word.isdigit())
    shared = [count for count in counts.values() if count > 1]
    return len(shared) >= _FEWEST_SHARED and sum(shared) >= _SHARED_IN_A_CELL * len(cells)
