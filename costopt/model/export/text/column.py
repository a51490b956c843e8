"""What the rest of the graph reads from a column of free text: its terms' weights, and its code as a category."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from costopt._base.words import CAPITALS, Spelling
from costopt.data.features.notes import Vocabulary
from costopt.model.export.graph import ML, Tensor
from costopt.model.export.text import flat
from costopt.model.export.text.alphabet import WORD_FACTORS, alphabet_of, phrase_key, term_key
from costopt.model.export.text.characters import Batch, read_characters
from costopt.model.export.text.terms import Terms, terms_of
from costopt.model.export.text.words import cut_into_words, factors_by_place

_NO_WORDS = 0  # The hash of a row without words, since it is an empty sum.


class Text:
    """A column of free text among the graph's inputs. Making it adds the steps that cut the text into words."""

    def __init__(self, cells: Tensor, spelling: Spelling) -> None:
        self._graph = cells.graph
        alphabet = alphabet_of(spelling.name)
        self._batch = Batch(cells)
        characters, self._n_capital_pairs = read_characters(self._batch, alphabet)
        self._words = cut_into_words(characters, alphabet)
        self._n_words_with_extra_row = flat.sizes(self._words.rows, self._batch.n_rows_with_extra)

    def term_sums(self, vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
        """Two tensors: the sums of each row's terms' weights, and a column with each row's number of words.

        A term has a row of weights in the vocabulary, so the first tensor has as many columns as that has.
        """
        sums = self._weight_sums(terms_of(self._words, vocabulary), vocabulary)
        if CAPITALS in vocabulary.terms:
            counts: Any = self._n_capital_pairs.astype(float).reshape(-1, 1)
            damped_counts = np.minimum(counts, 1) + np.log(np.maximum(counts, 1))  # It is 1 + ln n, or 0 for none.
            capitals_weights = vocabulary.weights[list(vocabulary.terms).index(CAPITALS)]
            sums = sums + damped_counts * capitals_weights
        n_words = self._batch.without_extra_row(self._n_words_with_extra_row)
        return sums, n_words.astype(float).reshape(-1, 1)

    def codes(self, levels: Sequence[str], for_others: float, for_blanks: float) -> Tensor:
        """Each row's position among `levels`, which are phrases that match by their words alone.

        A row with other words gets `for_others`, and a row with none gets `for_blanks`.
        """
        factors = factors_by_place(self._words.rows, self._n_words_with_extra_row, WORD_FACTORS)
        row_hashes = self._batch.sum_by_row(flat.times(self._words.hashes, factors), self._words.rows)
        table = {
            "keys_int64s": [_NO_WORDS, *map(phrase_key, levels)],
            "values_floats": [for_blanks, *map(float, range(len(levels)))],
            "default_float": for_others,
        }
        return self._graph.node("LabelEncoder", row_hashes, domain=ML, **table).reshape(-1, 1)

    def _weight_sums(self, terms: Terms, vocabulary: Vocabulary) -> Tensor:
        """For each row, add up its terms' weights, each times the term's count. An unknown term has weights of 0."""
        node = self._graph.node
        n_known, width = vocabulary.weights.shape
        table = {
            "keys_int64s": list(map(term_key, vocabulary.terms)),
            "values_int64s": list(range(n_known)),
            "default_int64": n_known,
        }
        positions = node("LabelEncoder", terms.keys, domain=ML, **table)
        known_weights_then_zeros = np.vstack([vocabulary.weights, np.zeros(width)])
        weights = positions.look_up(known_weights_then_zeros) * terms.counts.reshape(-1, 1)

        shape = node("Concat", self._batch.n_rows_with_extra, [width], axis=0)
        zeros = node("Expand", 0.0, shape)
        # ScatterND would be shorter, but ONNX Runtime's threads lose some of its additions to the same row.
        row_of_each_weight = node("Expand", terms.rows.reshape(-1, 1), node("Shape", weights))
        sums = node("ScatterElements", zeros, row_of_each_weight, weights, reduction="add")
        return self._batch.without_extra_row(sums)
