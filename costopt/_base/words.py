"""How free text is cut into words, and into the terms that a model has weights for.

The *items* of "Late fee" are the words "late" and "fee", and the pair "late fee". A word gives several *terms*: itself,
and its *pieces*, which for three letters are "~<fe", "~fee" and "~ee>". Pieces let a misspelt word count too.

Saved models hold such terms, so a spelling must never change. A new way to cut text is a new `Spelling`.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

# The next four are ranges of Unicode, for use between the brackets of a pattern.
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_ACCENTS = "\u0300-\u036f"
# The vowel signs of Hebrew, Arabic and India's scripts are parts of words, but Python's \w leaves them out.
_MARKS = _ACCENTS + "\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_SIGNS = "$\u00a2-\u00a5\u20a0-\u20cf\u2190-\u2bff\U0001f000-\U0001faff"  # These are currencies, symbols and emoji.

_DIGIT = re.compile(r"\d")
_ACCENT = re.compile(f"[{_ACCENTS}]")
_DOT_ABOVE = "\u0307"
_DOTLESS_I = "\u0131"

# A piece of a word is marked with PIECE, and the word's two ends with BEFORE and AFTER. No word has these characters.
PIECE = "~"
BEFORE = "<"
AFTER = ">"
CAPITALS = "^^"  # This is the item, and the term, for two capital letters in a row.
# A year has four digits. A word with more may be somebody's number, so only its shape is kept: 48291 becomes 00000.
MOST_DIGITS = 4


class Spelling:
    """How a cell is cut into words. A saved model names the spelling that its terms are in."""

    name: str
    word: re.Pattern[str]  # It matches one word of folded text.

    def folded(self, text: str) -> str:
        """The text without the differences that do not count, such as letter case."""
        raise NotImplementedError

    def folds_alone(self, character: str) -> bool:
        """Whether the character is folded in the same way whatever stands beside it. ONNX folds them one by one."""
        return True

    def loose(self, word: str) -> str:
        """The rougher form that a word has in its pairs and its pieces, so that more words share those."""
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
        """Count each word, each pair of neighbouring words, and the capitals. Also give the number of words."""
        if not isinstance(text, str):
            return Counter(), 0
        words = self.words(text)
        items = Counter(words)
        items.update(f"{first} {second}" for first, second in pairwise(map(self.loose, words)))
        n_capitals = self.n_capitals(text)
        if n_capitals:
            items[CAPITALS] = n_capitals
        return items, len(words)

    def terms(self, item: str, piece_sizes: Sequence[int]) -> list[str]:
        """The terms that one item of a text counts for.

        A word gives itself, and its pieces of each of these sizes. A pair, and the item for capitals, are one term.
        """
        if " " in item or item == CAPITALS:
            return [item]
        loose = self.loose(item)
        # A word with digits differs from its loose form, so that quick test spares most words the count.
        is_long_number = loose != item and len(_DIGIT.findall(item)) > MOST_DIGITS
        terms = [loose] if is_long_number else [item]
        marked = BEFORE + loose + AFTER
        for size in piece_sizes:
            terms += [PIECE + marked[start : start + size] for start in range(len(marked) - size + 1)]
        return terms


class _Lower(Spelling):
    """Words in lower case. Only the models of older releases use this spelling."""

    name = "lower"
    word = re.compile(rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]+|[{_MARKS}]+)+")
    # Accents, parts of Korean syllables and Japanese voicing marks merge with the character before them. A capital
    # sigma has another lower case at the end of a word.
    _depends_on_neighbours = re.compile(f"[{_ACCENTS}\u1160-\u11ff\u3099\u309a\u03a3]")

    def folded(self, text: str) -> str:
        return unicodedata.normalize("NFKC", text).lower()

    def folds_alone(self, character: str) -> bool:
        return not self._depends_on_neighbours.match(character)


class _Folded(Spelling):
    """Words in no case at all, so that STRASSE is straße. Signs and emoji are words too, and digits have a shape."""

    name = "folded"
    word = re.compile(rf"[{_UNSPACED}{_SIGNS}]|(?:[^\W_{_UNSPACED}{_SIGNS}]+|[{_MARKS}]+)+")

    def folded(self, text: str) -> str:
        if text.isascii():
            return text.lower()
        # Unicode's caseless match normalises both before and after, since each step can undo the other.
        caseless = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
        # Turkish has two letters i, with a dot and without. Other languages' capitals cannot tell them apart.
        return caseless.replace(_DOT_ABOVE, "").replace(_DOTLESS_I, "i")

    def loose(self, word: str) -> str:
        """The word with 0 for each digit, and without its accents, which capitals often lack: "café24" is "cafe00"."""
        if word.isascii() and word.isalpha():
            return word
        return _ACCENT.sub("", _DIGIT.sub("0", word))

    def n_capitals(self, text: str) -> int:
        if text[1:].islower():  # Most text has no capital after its first letter, and this test is quick.
            return 0
        return sum(
            first_is_capital and next_is_capital
            for first_is_capital, next_is_capital in pairwise(map(str.isupper, text))
        )


LOWER = _Lower()
FOLDED = _Folded()
SPELLINGS = {spelling.name: spelling for spelling in (LOWER, FOLDED)}
