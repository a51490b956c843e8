"""Free text as it is written, cut into words and terms by ONNX's operators.

ONNX has no regular expressions to cut by, and no way to change letter case that works everywhere. So all the rows are
joined into one text, which is cut into characters. A table folds each, and words and terms are known by their hashes.
Memory then follows the length of all the text. ONNX's own `StringSplit` would pad every row to the longest.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

from costopt._base.words import AFTER, BEFORE, CAPITALS, MOST_DIGITS, Spelling
from costopt.data.features.notes import Vocabulary
from costopt.model.export import flat
from costopt.model.export.alphabet import (
    BASE,
    CAPITAL,
    CHARACTER_FACTORS,
    FIRST_FACTOR,
    LETTER,
    MOST_PARTS,
    N_PLACES,
    PIECE_MARK,
    ROW_FACTOR,
    SECOND_FACTOR,
    WORD_FACTORS,
    Alphabet,
    alphabet_of,
    phrase_key,
    term_key,
)
from costopt.model.export.graph import MICROSOFT, ML, Graph, Tensor

_END_OF_ROW = "\x1e"
_EXTRA_ROW = "a a"  # It ends every batch, so that there is always a word and a pair. Some operators fail on none.
_MOST_JOINS = 64  # Each halves the number of texts, which fits in 64 bits.


class _Words(NamedTuple):
    """The words of a batch. The last two fields have an entry for each character, and the others for each word."""

    rows: Tensor
    hashes: Tensor
    loose_hashes: Tensor
    n_digits: Tensor
    loose_codes: Tensor  # The characters of the words' loose forms.
    loose_owners: Tensor  # The word that each of those is in.


class _Terms(NamedTuple):
    """Each place where a term stands: its hash, how much it counts there, and its row."""

    keys: Tensor
    multiples: Tensor
    rows: Tensor


class Text:
    """A column of free text among the graph's inputs. Making it adds the steps that cut the text into words."""

    def __init__(self, cells: Tensor, spelling: Spelling) -> None:
        self._graph = cells.graph
        alphabet = alphabet_of(spelling.name)
        texts = cells.reshape(-1)
        self._n_rows = flat.length(texts)
        self._n_rows_with_extra = flat.add(self._n_rows, 1)

        packed, rows = self._read_characters(texts, alphabet)
        is_capital = flat.quotient(packed, CAPITAL)
        starts_two_capitals = flat.times(is_capital, flat.shifted(is_capital, 1))
        self._n_capitals = self._sum_by_row(starts_two_capitals, rows)

        codes, code_rows = _unpacked(packed, rows)
        self._words = _cut_into_words(codes, code_rows, alphabet)
        self._n_words_with_extra = flat.sizes(self._words.rows, self._n_rows_with_extra)

    def term_sums(self, vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
        """For each row, the sum of its terms' rows of weights, and its number of words, as in `Notes.term_sums`."""
        word_terms = _word_terms(self._words, vocabulary.is_damped)
        all_terms = [word_terms, _pair_terms(self._words, vocabulary.is_damped)]
        all_terms += [_piece_terms(self._words, size, word_terms.multiples) for size in vocabulary.piece_sizes]
        joined = _Terms(*(self._graph.node("Concat", *tensors, axis=0) for tensors in zip(*all_terms, strict=True)))

        sums = self._weight_sums(joined, vocabulary)
        if CAPITALS in vocabulary.terms:
            counts: Any = self._n_capitals.astype(float).reshape(-1, 1)
            damped_counts = np.minimum(counts, 1) + np.log(np.maximum(counts, 1))
            sums = sums + damped_counts * vocabulary.weights[list(vocabulary.terms).index(CAPITALS)]
        n_words = flat.first(self._n_words_with_extra, self._n_rows)
        return sums, n_words.astype(float).reshape(-1, 1)

    def codes(self, levels: Sequence[str], for_others: float, for_blanks: float) -> Tensor:
        """The position of each row's words among these phrases."""
        factors = _factors_by_place(self._words.rows, self._n_words_with_extra, WORD_FACTORS)
        phrases = self._sum_by_row(flat.times(self._words.hashes, factors), self._words.rows)
        # A row with no words has the hash 0.
        keys = [0, *map(phrase_key, levels)]
        codes = [for_blanks, *map(float, range(len(levels)))]
        encoded = self._graph.node(
            "LabelEncoder", phrases, domain=ML, keys_int64s=keys, values_floats=codes, default_float=for_others
        )
        return encoded.reshape(-1, 1)

    def _read_characters(self, texts: Tensor, alphabet: Alphabet) -> tuple[Tensor, Tensor]:
        """Each character of the batch as the alphabet packs it, and its row.

        A row with a character that cannot be read gets no decision. Such a character counts as a space.
        """
        node = self._graph.node
        is_usable = node("RegexFullMatch", texts, pattern=f"[^{_END_OF_ROW}\\x00]*")
        characters = _characters_of(is_usable.where(texts, ""))
        table = {"keys_strings": alphabet.characters, "values_int64s": alphabet.packed, "default_int64": -1}
        packed = node("LabelEncoder", characters, domain=ML, **table)
        rows = flat.sum_before(flat.equals(packed, ord(_END_OF_ROW)))

        n_unreadable = self._sum_by_row(flat.equals(packed, -1), rows)
        is_read = node("And", is_usable, node("Equal", n_unreadable, 0))
        self._graph.require(is_read.reshape(-1, 1))
        return node("Max", packed, ord(" ")), rows

    def _weight_sums(self, terms: _Terms, vocabulary: Vocabulary) -> Tensor:
        """For each row, the sum of its terms' weights. A term that the vocabulary lacks gets a row of zeros."""
        node = self._graph.node
        n_terms, width = vocabulary.weights.shape
        table = {"keys_int64s": list(map(term_key, vocabulary.terms)), "values_int64s": list(range(n_terms))}
        positions = node("LabelEncoder", terms.keys, domain=ML, default_int64=n_terms, **table)
        weights = positions.look_up(np.vstack([vocabulary.weights, np.zeros(width)])) * terms.multiples.reshape(-1, 1)
        zeros = node("Expand", 0.0, node("Concat", self._n_rows_with_extra, [width], axis=0))
        sums = node("ScatterND", zeros, terms.rows.reshape(-1, 1), weights, reduction="add")
        return flat.first(sums, self._n_rows)

    def _sum_by_row(self, values: Tensor, rows: Tensor) -> Tensor:
        return flat.first(flat.totals(values, rows, self._n_rows_with_extra), self._n_rows)


# From texts to words


def _characters_of(texts: Tensor) -> Tensor:
    """All the characters of these texts and of the extra row, with a mark at the end of each text."""
    node = texts.graph.node
    with_extra = node("Concat", texts, np.array([_EXTRA_ROW], object), axis=0)
    ended = node("StringConcat", with_extra, _END_OF_ROW)
    joined = node("Loop", np.int64(_MOST_JOINS), np.bool_(True), ended, body=_joining_neighbours(texts.graph))
    options = {"mark": 0, "mincharnum": 1, "pad_value": "", "separators": [""]}
    return node("Tokenizer", joined, domain=MICROSOFT, **options).reshape(-1)


def _joining_neighbours(graph: Graph) -> Any:
    """The body of a loop, which joins each text to its neighbour until one is left. That takes log₂ n turns."""
    body = graph.inner()
    texts = Tensor(body, body.new_name())
    end = np.iinfo(np.int64).max
    padded = body.node("Concat", texts, np.array([""], object), axis=0)
    evens = body.node("Slice", texts, [0], [end], [0], [2])
    odds = body.node("Slice", padded, [1], [end], [0], [2])
    joined = body.node("StringConcat", evens, odds)
    has_several = body.node("Greater", body.node("Size", joined), 1)

    # ONNX gives a body the number of the turn and whether to go on, which this one does not read.
    inputs = [
        helper.make_tensor_value_info(body.new_name(), TensorProto.INT64, []),
        helper.make_tensor_value_info(body.new_name(), TensorProto.BOOL, []),
        helper.make_tensor_value_info(texts.name, TensorProto.STRING, [None]),
    ]
    outputs = [
        helper.make_tensor_value_info(has_several.name, TensorProto.BOOL, []),
        helper.make_tensor_value_info(joined.name, TensorProto.STRING, [None]),
    ]
    return body.as_body(inputs, outputs)


def _unpacked(packed: Tensor, rows: Tensor) -> list[Tensor]:
    """Split each packed number into the code points that its character folds into, and give the row of each.

    The code points are the number's digits in `BASE`. Digits of 0 stand for nothing, and are dropped.
    """
    place_values = BASE ** np.arange(MOST_PARTS)
    digits = packed.graph.node("Mod", flat.quotient(packed.reshape(-1, 1), place_values), BASE).reshape(-1)
    digit_rows = flat.add(rows.reshape(-1, 1), np.zeros(MOST_PARTS, np.int64)).reshape(-1)
    return flat.where_set(digits, digits, digit_rows)


def _cut_into_words(codes: Tensor, rows: Tensor, alphabet: Alphabet) -> _Words:
    """The words in these folded characters. Each starts at a character that is not a letter after a letter."""
    kinds = codes.look_up(alphabet.kinds).astype(np.int64)
    is_letter = flat.equals(kinds, LETTER)
    continues_a_word = flat.times(is_letter, flat.shifted(is_letter, -1))
    # A separator's kind is 0, so this drops the separators.
    word_codes, code_rows, is_start = flat.where_set(kinds, codes, rows, flat.equals(continues_a_word, 0))
    owners = flat.add(flat.running_sum(is_start), -1)
    (word_rows,) = flat.where_set(is_start, code_rows)
    n_words = flat.length(word_rows)

    # In the loose form every digit is "0".
    loose = word_codes.look_up(alphabet.loose).astype(np.int64)
    loose_codes, loose_owners = flat.where_set(loose, loose, owners)
    return _Words(
        rows=word_rows,
        hashes=_word_hashes(word_codes, owners, n_words),
        loose_hashes=_word_hashes(loose_codes, loose_owners, n_words),
        n_digits=flat.totals(flat.equals(loose, ord("0")), owners, n_words),
        loose_codes=loose_codes,
        loose_owners=loose_owners,
    )


def _word_hashes(codes: Tensor, owners: Tensor, n_words: Tensor) -> Tensor:
    """Hash each word, as the sum of its code points times the factors of their places.

    `owners` has the number of the word that each code point is in.
    """
    factors = _factors_by_place(owners, flat.sizes(owners, n_words), CHARACTER_FACTORS)
    return flat.totals(flat.times(codes, factors), owners, n_words)


def _factors_by_place(owners: Tensor, owner_sizes: Tensor, factors: Any) -> Tensor:
    """Give each entry the factor for its place in its owner, as of a character in its word or a word in its row.

    All the places from the last factor's onwards share that factor.
    """
    return owners.graph.node("Min", flat.places(owners, owner_sizes), N_PLACES - 1).look_up(factors)


# From words to terms


def _word_terms(words: _Words, is_damped: bool) -> _Terms:
    """Each word is a term. A long number is known only by its loose form."""
    is_long_number = words.rows.graph.node("Greater", words.n_digits, MOST_DIGITS)
    keys = is_long_number.where(words.loose_hashes, words.hashes)
    return _Terms(keys, _multiples(words.hashes, words.rows, is_damped), words.rows)


def _pair_terms(words: _Words, is_damped: bool) -> _Terms:
    """Each word with the next one of its row is a term, in their loose forms."""
    next_hashes = flat.shifted(words.loose_hashes, 1)
    all_keys = flat.add(flat.times(words.loose_hashes, FIRST_FACTOR), flat.times(next_hashes, SECOND_FACTOR))
    is_in_one_row = flat.equals(words.rows, flat.shifted(words.rows, 1))
    keys, rows = flat.where_set(is_in_one_row, all_keys, words.rows)
    return _Terms(keys, _multiples(keys, rows, is_damped), rows)


def _piece_terms(words: _Words, size: int, word_multiples: Tensor) -> _Terms:
    """Each run of `size` characters within a marked word is a term, which counts as much as its word."""
    codes, word_numbers = _marked_words(words)
    all_keys: Any = PIECE_MARK
    for place in range(size):
        all_keys = flat.add(flat.times(flat.shifted(codes, place), CHARACTER_FACTORS[place]), all_keys)
    is_in_one_word = flat.equals(word_numbers, flat.shifted(word_numbers, size - 1))
    keys, piece_word_numbers = flat.where_set(is_in_one_word, all_keys, word_numbers)
    owners = flat.add(piece_word_numbers, -1)
    return _Terms(keys, owners.look_up(word_multiples), owners.look_up(words.rows))


def _marked_words(words: _Words) -> tuple[Tensor, Tensor]:
    """Give the characters of the loose words, with a mark before and after each word, and each character's word.

    Words are numbered from 1 here, so that none equals the 0 that a shift brings in from beyond the end.
    """
    lengths = flat.add(flat.sizes(words.loose_owners, flat.length(words.rows)), 2)
    total_length = lengths.graph.node("ReduceSum", lengths)
    is_first = flat.sizes(flat.sum_before(lengths), total_length)
    is_last = flat.sizes(flat.add(flat.running_sum(lengths), -1), total_length)
    marks = flat.add(flat.times(is_first, ord(BEFORE)), flat.times(is_last, ord(AFTER)))

    # Before a character stand two marks for each earlier word, and one for its own.
    n_marks_before = flat.add(flat.times(words.loose_owners, 2), 1)
    letter_positions = flat.add(flat.positions(words.loose_owners), n_marks_before)
    letters = flat.totals(words.loose_codes, letter_positions, total_length)
    return flat.add(marks, letters), flat.running_sum(is_first)


def _multiples(items: Tensor, rows: Tensor, is_damped: bool) -> Tensor:
    """How much an item counts in each place. If damped, its n places in one row together count 1 + ln n."""
    if not is_damped:
        return flat.ones_like(items).astype(float)
    keys_in_rows = flat.add(items, flat.times(rows, ROW_FACTOR))
    _, _, distinct_positions, distinct_counts = items.graph.nodes("Unique", 4, keys_in_rows)
    counts = distinct_positions.look_up(distinct_counts).astype(float)
    return (1 + np.log(counts)) / counts
