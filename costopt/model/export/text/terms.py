"""From a batch's words to its terms: the words, the pairs of neighbours, and the pieces of words.

Each term gets the hash that `alphabet.term_key` gives its text.
"""

from typing import Any, NamedTuple

import numpy as np

from costopt._base.words import AFTER, BEFORE, MOST_DIGITS
from costopt.data.features.notes import Vocabulary
from costopt.model.export.graph import Tensor
from costopt.model.export.text import flat
from costopt.model.export.text.alphabet import CHARACTER_FACTORS, FIRST_FACTOR, PIECE_MARK, ROW_FACTOR, SECOND_FACTOR
from costopt.model.export.text.words import Words


class Terms(NamedTuple):
    """An entry for each time that a term occurs in a batch: its hash, how much it counts that time, and its row."""

    keys: Tensor
    counts: Tensor
    rows: Tensor


def terms_of(words: Words, vocabulary: Vocabulary) -> Terms:
    """All the terms of the kinds that this vocabulary has, whether or not it knows them."""
    word_terms = _word_terms(words, vocabulary.is_damped)
    kinds = [word_terms, _pair_terms(words, vocabulary.is_damped)]
    for size in vocabulary.piece_sizes:
        kinds.append(_piece_terms(words, size, word_terms.counts))
    return Terms(
        keys=flat.joined([terms.keys for terms in kinds]),
        counts=flat.joined([terms.counts for terms in kinds]),
        rows=flat.joined([terms.rows for terms in kinds]),
    )


def _word_terms(words: Words, is_damped: bool) -> Terms:
    """Each word is a term. A long number is known only by its loose form, such as "000000"."""
    is_long_number = words.rows.graph.node("Greater", words.n_digits, MOST_DIGITS)
    keys = is_long_number.where(words.loose_hashes, words.hashes)
    return Terms(keys, _counts(words.hashes, words.rows, is_damped), words.rows)


def _pair_terms(words: Words, is_damped: bool) -> Terms:
    """Each word with the next one of its row is a term, in their loose forms."""
    next_hashes = flat.shifted(words.loose_hashes, 1)
    first_parts = flat.times(words.loose_hashes, FIRST_FACTOR)
    second_parts = flat.times(next_hashes, SECOND_FACTOR)
    all_keys = flat.add(first_parts, second_parts)
    is_in_one_row = flat.equals(words.rows, flat.shifted(words.rows, 1))
    keys, rows = flat.where_set(is_in_one_row, all_keys, words.rows)
    return Terms(keys, _counts(keys, rows, is_damped), rows)


def _piece_terms(words: Words, size: int, word_counts: Tensor) -> Terms:
    """Each run of `size` characters of a marked word is a term, which counts as much as its word.

    With a size of 3, "pay" gives "<pa", "pay" and "ay>".
    """
    codes, word_numbers = _marked_words(words)
    # The run that starts at every character is hashed. Those that reach into the next word are then dropped.
    all_keys: Any = PIECE_MARK
    for place in range(size):
        codes_at_place = flat.shifted(codes, place)
        all_keys = flat.add(flat.times(codes_at_place, CHARACTER_FACTORS[place]), all_keys)
    is_in_one_word = flat.equals(word_numbers, flat.shifted(word_numbers, size - 1))
    keys, piece_word_numbers = flat.where_set(is_in_one_word, all_keys, word_numbers)
    owners = flat.add(piece_word_numbers, -1)
    return Terms(keys, owners.look_up(word_counts), owners.look_up(words.rows))


def _marked_words(words: Words) -> tuple[Tensor, Tensor]:
    """The code points of the loose words with a mark before and after each, and the number of each one's word.

        codes          < p a y > < u p >
        word numbers   1 1 1 1 1 2 2 2 2

    Words are numbered from 1 here, so that none equals the 0 that a shift brings in from beyond the end.
    """
    loose_lengths = flat.sizes(words.loose_owners, flat.length(words.rows))
    lengths = flat.add(loose_lengths, 2)
    total_length = lengths.graph.node("ReduceSum", lengths)

    first_positions = flat.sum_before(lengths)
    is_first = flat.ones_at(first_positions, total_length)
    last_positions = flat.add(flat.running_sum(lengths), -1)
    is_last = flat.ones_at(last_positions, total_length)
    marks = flat.add(flat.times(is_first, ord(BEFORE)), flat.times(is_last, ord(AFTER)))

    # Before a character stand two marks for each earlier word, and one for its own.
    n_marks_before = flat.add(flat.times(words.loose_owners, 2), 1)
    letter_positions = flat.add(flat.positions(words.loose_owners), n_marks_before)
    letters = flat.totals(words.loose_codes, letter_positions, total_length)  # This has 0 where a mark goes.
    return flat.add(marks, letters), flat.running_sum(is_first)


def _counts(hashes: Tensor, rows: Tensor, is_damped: bool) -> Tensor:
    """How much a word or a pair counts each time that it occurs. That is 1, unless repeats are damped.

    If they are, n repeats in one row count 1 + ln n together, and so each counts an nth of that.
    """
    if not is_damped:
        return flat.ones_like(hashes).astype(float)
    hashes_with_rows = flat.add(hashes, flat.times(rows, ROW_FACTOR))
    _, _, distinct_positions, distinct_repeats = hashes.graph.nodes("Unique", 4, hashes_with_rows)
    n_repeats = distinct_positions.look_up(distinct_repeats).astype(float)
    return (1 + np.log(n_repeats)) / n_repeats
