"""The tables and the hashes by which an ONNX graph reads free text. They are worked out here, in Python.

A *spelling* is a rule for cutting text into words. It first *folds* the text, which removes differences that do not
count, such as letter case. A word's *loose* form may be rougher still, as "cafe00" is for "café24".
"""

from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from costopt._base.arrays import Ints
from costopt._base.words import PIECE, SPELLINGS

# The characters that a file can read: the usual ones, mathematical letters and emoji.
_READABLE = (range(1, 0xD800), range(0xF900, 0x10000), range(0x1D400, 0x1D800), range(0x1F000, 0x1FB00))
_N_CODE_POINTS = _READABLE[-1].stop

# A character may fold into several, as "ß" does into "ss". Their code points are packed as the digits of one number in
# this `BASE`, which is above them all. One more digit in front is 1 for a capital. Three parts are the most that fit in
# 64 bits, so a character that folds into more is not readable.
BASE = 2**18
MOST_PARTS = 3
CAPITAL = BASE**MOST_PARTS

# The kind of a character is the number of words in a text of that character twice. That is 0 for a separator, 1 for a
# letter, and 2 for a character that is a word by itself, such as an emoji.
LETTER = 1

# A word's hash is the sum of its code points, each times a random odd factor for its place. The sum wraps around in 64
# bits, of which a difference of code points can waste 17 at most. So two words collide less than once in 10^13 times.
# Hardly a word is longer than `N_PLACES`. Its later characters share the last factor.
N_PLACES = 64
_FACTORS = np.random.RandomState(0).randint(2**62, size=(3, N_PLACES), dtype=np.int64) * 2 + 1
CHARACTER_FACTORS = _FACTORS[0]
WORD_FACTORS = _FACTORS[1]
PIECE_MARK, FIRST_FACTOR, SECOND_FACTOR, ROW_FACTOR = _FACTORS[2, :4]


class Alphabet(NamedTuple):
    """How a spelling treats each character.

    `packed` has what each of the `characters` folds into. `kinds` and `loose` are by the code point of a folded
    character. `loose` has the code point of its loose form, or 0 if that drops it.
    """

    characters: list[str]
    packed: list[int]
    kinds: Ints
    loose: Ints


@cache
def alphabet_of(spelling_name: str) -> Alphabet:
    """The table of all the characters that this spelling folds without regard to their neighbours."""
    spelling = SPELLINGS[spelling_name]
    alphabet = Alphabet([], [], np.zeros(_N_CODE_POINTS, np.int8), np.zeros(_N_CODE_POINTS, np.int32))
    for character in map(chr, chain(*_READABLE)):
        codes = [ord(part) for part in spelling.folded(character)]
        can_be_packed = len(codes) <= MOST_PARTS and max(codes, default=0) < _N_CODE_POINTS
        if not can_be_packed or not spelling.folds_alone(character):
            continue
        packed = sum(code * BASE**place for place, code in enumerate(codes))
        if spelling.n_capitals(character * 2):  # It counts only capitals that stand side by side.
            packed += CAPITAL
        alphabet.characters.append(character)
        alphabet.packed.append(packed)
        for code in codes:
            alphabet.kinds[code] = len(spelling.word.findall(chr(code) * 2))
            loose_form = spelling.loose(chr(code))
            alphabet.loose[code] = ord(loose_form) if loose_form else 0
    return alphabet


def term_key(term: str) -> int:
    """The hash that the graph finds for a word, a piece of a word, or a pair of words."""
    with np.errstate(over="ignore"):
        if " " in term:
            first, second = term.split(" ")
            return int(FIRST_FACTOR * _word_hash(first) + SECOND_FACTOR * _word_hash(second))
        if term.startswith(PIECE):
            return int(PIECE_MARK + _word_hash(term[1:]))
        return int(_word_hash(term))


def phrase_key(phrase: str) -> int:
    """The hash that the graph finds for a text of just these words.

    The phrase is a level of a column of text. Those have only a few words, so each word has a factor of its own.
    """
    hashes = np.array([_word_hash(word) for word in phrase.split()])
    return int(hashes @ WORD_FACTORS[: len(hashes)])


def _word_hash(word: str) -> np.int64:
    places = np.minimum(np.arange(len(word)), N_PLACES - 1)
    return np.array([ord(character) for character in word], np.int64) @ CHARACTER_FACTORS[places]
