"""From a batch's characters to its words, each of which is known by a hash.

A word also has a *loose* form, in which every digit is "0" and accents are dropped. Pairs and pieces are made of those.
"""

from typing import NamedTuple

import numpy as np

from costopt._base.arrays import Ints
from costopt.model.export.graph import Tensor
from costopt.model.export.text import flat
from costopt.model.export.text.alphabet import CHARACTER_FACTORS, LETTER, N_PLACES, Alphabet
from costopt.model.export.text.characters import Characters


class Words(NamedTuple):
    """The words of a batch, in order. Four fields have an entry for each word, and two for each loose character."""

    rows: Tensor
    hashes: Tensor
    loose_hashes: Tensor
    n_digits: Tensor
    loose_codes: Tensor  # The code points of all the words' loose forms.
    loose_owners: Tensor  # The position of the word that each of those is in.


def cut_into_words(characters: Characters, alphabet: Alphabet) -> Words:
    """Drop the separators. Each character that is left starts a word, unless it is a letter straight after a letter.

    Digits count as letters:

        characters   p a y   $ 5 0
        is_start     1 0 0   1 1 0
        owners       0 0 0   1 2 2
    """
    kinds = characters.codes.look_up(alphabet.kinds).astype(np.int64)
    is_letter = flat.equals(kinds, LETTER)
    continues_a_word = flat.times(is_letter, flat.shifted(is_letter, -1))
    would_start = flat.equals(continues_a_word, 0)
    # A separator's kind is 0, so this drops the separators.
    codes, code_rows, is_start = flat.where_set(kinds, characters.codes, characters.rows, would_start)
    owners = flat.add(flat.running_sum(is_start), -1)
    (word_rows,) = flat.where_set(is_start, code_rows)
    n_words = flat.length(word_rows)

    # A character that the loose form drops has the code 0 there.
    loose = codes.look_up(alphabet.loose).astype(np.int64)
    loose_codes, loose_owners = flat.where_set(loose, loose, owners)
    return Words(
        rows=word_rows,
        hashes=_word_hashes(codes, owners, n_words),
        loose_hashes=_word_hashes(loose_codes, loose_owners, n_words),
        n_digits=flat.totals(flat.equals(loose, ord("0")), owners, n_words),
        loose_codes=loose_codes,
        loose_owners=loose_owners,
    )


def _word_hashes(codes: Tensor, owners: Tensor, n_words: Tensor) -> Tensor:
    """Hash each word as `alphabet.py` does: add up its code points, each times the factor for its place in the word."""
    word_lengths = flat.sizes(owners, n_words)
    factors = factors_by_place(owners, word_lengths, CHARACTER_FACTORS)
    return flat.totals(flat.times(codes, factors), owners, n_words)


def factors_by_place(owners: Tensor, owner_sizes: Tensor, factors: Ints) -> Tensor:
    """Give each entry the factor for its place in its owner: a character's in its word, or a word's in its row.

    All the places from the last factor's onwards share that factor.
    """
    places = flat.places(owners, owner_sizes)
    capped_places = owners.graph.node("Min", places, N_PLACES - 1)
    return capped_places.look_up(factors)
