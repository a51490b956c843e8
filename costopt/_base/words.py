"""Free text as words and terms, and whether a column holds such text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_ACCENTS = "\u0300-\u036f"
_MARKS = _ACCENTS + "\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # Python's \w leaves vowel signs out.
_SIGNS = "$\u00a2-\u00a5\u20a0-\u20cf\u2190-\u2bff\U0001f000-\U0001faff"  # Currencies, symbols and emoji.
_DIGIT = re.compile(r"\d")
_ACCENT = re.compile(f"[{_ACCENTS}]")

# A piece of a word is marked with PIECE, and the word's two ends with BEFORE and AFTER. No word has these characters.
PIECE = "~"
BEFORE = "<"
AFTER = ">"
CAPITALS = "^^"  # The term for two capital letters in a row.
MOST_DIGITS = 4  # A year or a short code has so many. A word with more is known only by its shape.

_FEWEST_CELLS = 30  # Fewer distinct cells are the levels of a category, whatever they look like.
_NEARLY_UNIQUE = 1.25  # With fewer rows to a value, most values are seen once, and whole cells teach nothing.
_FEW_ROWS = 20  # A value with fewer rows teaches little by itself.


class Spelling:
    """How a cell is cut into words. A saved model names the spelling that its terms are in."""

    name: str
    word: re.Pattern[str]

    def folded(self, text: str) -> str:
        """The text without the differences that do not count, such as letter case."""
        raise NotImplementedError

    def folds_alone(self, character: str) -> bool:
        """Whether it is folded in the same way whatever stands beside it."""
        return True

    def loose(self, word: str) -> str:
        """The form in which a word enters its pairs and its pieces."""
        return word

    def n_capitals(self, text: str) -> int:
        """How often two capital letters stand in a row, in a spelling that counts them."""
        return 0

    def words(self, text: object) -> list[str]:
        """The folded words of a cell, in order. A missing cell has none."""
        if not isinstance(text, str):
            return []
        return self.word.findall(self.folded(text))

    def items(self, text: object) -> tuple[Counter[str], int]:
        """How often the text has each word, each pair of neighbours and capitals, and its number of words."""
        words = self.words(text)
        items = Counter(words)
        items.update(f"{first} {second}" for first, second in pairwise(map(self.loose, words)))
        n_capitals = self.n_capitals(text) if isinstance(text, str) else 0
        if n_capitals:
            items[CAPITALS] = n_capitals
        return items, len(words)

    def terms(self, item: str, piece_sizes: Sequence[int]) -> list[str]:
        """The terms that one item of a text counts for.

        A word stands for itself, and for each run of its letters of the given sizes. Any other item is one term.
        """
        if " " in item or item == CAPITALS:
            return [item]
        loose = self.loose(item)
        is_long_number = loose != item and len(_DIGIT.findall(item)) > MOST_DIGITS
        terms = [loose] if is_long_number else [item]
        marked = BEFORE + loose + AFTER
        for size in piece_sizes:
            terms += [PIECE + marked[start : start + size] for start in range(len(marked) - size + 1)]
        return terms


class _Lower(Spelling):
    """Words in lower case."""

    name = "lower"
    word = re.compile(rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]+|[{_MARKS}]+)+")
    _joins_a_neighbour = re.compile(f"[{_ACCENTS}\u1160-\u11ff\u3099\u309a\u03a3]")

    def folded(self, text: str) -> str:
        return unicodedata.normalize("NFKC", text).lower()

    def folds_alone(self, character: str) -> bool:
        return not self._joins_a_neighbour.match(character)


class _Folded(Spelling):
    """Words in no case at all, so that STRASSE is straße. Signs and emoji are words too, and digits have a shape."""

    name = "folded"
    word = re.compile(rf"[{_UNSPACED}{_SIGNS}]|(?:[^\W_{_UNSPACED}{_SIGNS}]+|[{_MARKS}]+)+")

    def folded(self, text: str) -> str:
        if text.isascii():
            return text.lower()
        caseless = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
        # Turkish has two letters i, with a dot and without. Other languages' capitals cannot tell them apart.
        return caseless.replace("\u0307", "").replace("\u0131", "i")

    def loose(self, word: str) -> str:
        if word.isascii() and word.isalpha():
            return word
        return _ACCENT.sub("", _DIGIT.sub("0", word))  # Capitals are often written without their accents.

    def n_capitals(self, text: str) -> int:
        if text[1:].islower():
            return 0
        return sum(first and second for first, second in pairwise(map(str.isupper, text)))


LOWER = _Lower()
FOLDED = _Folded()
SPELLINGS = {spelling.name: spelling for spelling in (LOWER, FOLDED)}


def is_free_text(distinct: Sequence[str], rows_per_value: float) -> bool:
    """Whether cells such as these say more by their parts than as wholes.

    That is so if they share their words, as notes and tags do, or if hardly any two rows have the same one. Codes such
    as "shop 12" and names of countries share too few.
    """
    if len(distinct) <= _FEWEST_CELLS:
        return False
    if rows_per_value < _NEARLY_UNIQUE:
        return True
    cells = [FOLDED.words(cell) for cell in distinct]
    n_with_several_words = sum(len(words) > 1 for words in cells)
    if n_with_several_words < len(cells) / 2:
        return False

    cells_by_word = Counter(word for words in cells for word in set(words) if not word.isdigit())
    shared_counts = [count for count in cells_by_word.values() if count > 1]
    n_shared_words = len(shared_counts)
    n_uses = sum(shared_counts)
    # Sentences draw on a vocabulary, and the usual one has more than one word of it.
    are_sentences = n_shared_words >= 8 and n_uses >= 1.3 * len(cells)
    # Where values have few rows, a single shared word in most of them is already worth reading.
    are_rare_with_a_name = n_shared_words >= 2 and n_uses >= 0.8 * len(cells) and rows_per_value < _FEW_ROWS
    return are_sentences or are_rare_with_a_name
