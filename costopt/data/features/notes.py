"""A column of free text, cut into words once. Python sees each distinct word, and Arrow and NumPy do the rest.

An *item* is what is counted in a text: a word, a pair of neighbouring words, or the use of capitals.
A *term* is what a model has a weight for. A word gives several: itself, and its *pieces*, which are runs of a few of
its letters. Any other item is one term. A `Spelling` is the rule that cuts a text into words.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from costopt._base.arrays import Floats, Ints
from costopt._base.words import CAPITALS, SPELLINGS, Spelling


class Vocabulary(Protocol):
    """The terms that a model knows, and how it finds and counts them.

    `weights` has a row for each of `terms`. With `is_damped`, an item that comes n times counts 1 + ln n.
    """

    @property
    def terms(self) -> Sequence[str]: ...

    @property
    def weights(self) -> Floats: ...

    @property
    def spelling(self) -> str: ...

    @property
    def piece_sizes(self) -> Sequence[int]: ...

    @property
    def is_damped(self) -> bool: ...


class Items(NamedTuple):
    """How often each row has each item.

    `counts` is a sparse matrix of rows by items. Its columns are the `words`, and then the `others`, which are the
    pairs and last the mark for capitals. `n_words` has each row's number of words.
    """

    counts: Any
    n_words: Ints
    words: list[str]
    others: pa.Array


class Terms(NamedTuple):
    """The terms that each item gives. `of_items` is a sparse matrix of items by terms, and `names` are the terms."""

    of_items: Any
    names: pa.Array


@dataclass(frozen=True, eq=False)
class Notes:
    """The texts in `cells` at `positions`, or all of them. Its subsets share the work that any of them has done."""

    cells: pa.Array
    positions: Ints | None = None
    _cache: dict[Any, Any] = field(default_factory=dict)

    def __getitem__(self, rows: Any) -> "Notes":
        positions = np.arange(len(self.cells)) if self.positions is None else self.positions
        return replace(self, positions=positions[rows])

    def counts(self, spelling: Spelling, is_damped: bool, dtype: type = np.float32) -> Any:
        """A new sparse matrix of these rows by items, with each count n, or with `is_damped` 1 + ln n."""
        all_counts = self._items(spelling).counts
        counts = all_counts.copy() if self.positions is None else all_counts[self.positions]
        counts = counts.astype(dtype, copy=False)
        if is_damped:
            np.log(counts.data, out=counts.data)
            counts.data += 1
        return counts

    def n_words(self, spelling: Spelling) -> Ints:
        """The number of words in each of these rows."""
        n_words = self._items(spelling).n_words
        return n_words if self.positions is None else n_words[self.positions]

    def terms(self, spelling: Spelling, piece_sizes: Sequence[int]) -> Terms:
        """The terms of all the cells, and not only of these rows."""
        key = spelling.name, tuple(piece_sizes)
        if key not in self._cache:
            self._cache[key] = _terms_of(self._items(spelling), spelling, piece_sizes)
        return self._cache[key]

    def n_letters(self) -> int:
        """The length of all the cells together, in bytes of UTF-8. Outside ASCII, a letter counts as several."""
        total = pc.sum(pc.binary_length(self.cells)).as_py()
        return 0 if total is None else int(total)

    def term_sums(self, vocabulary: Vocabulary) -> tuple[Floats, Floats]:
        """For each row, the sum of its terms' rows of weights, and its number of words."""
        spelling = SPELLINGS[vocabulary.spelling]
        terms = self.terms(spelling, vocabulary.piece_sizes)
        wanted_terms = pa.array(vocabulary.terms, terms.names.type)
        term_positions = pc.index_in(wanted_terms, terms.names).fill_null(-1).to_numpy()
        is_in_cells = term_positions >= 0

        items_by_terms = terms.of_items[:, term_positions[is_in_cells]]
        weighted_items = np.flatnonzero(items_by_terms.getnnz(axis=1))
        item_weights = items_by_terms[weighted_items] @ vocabulary.weights[is_in_cells]
        sums = self.counts(spelling, vocabulary.is_damped, float)[:, weighted_items] @ item_weights
        return sums, self.n_words(spelling)[:, None].astype(float)

    def _items(self, spelling: Spelling) -> Items:
        """The items of all the cells, which are counted once for each spelling."""
        if spelling.name not in self._cache:
            self._cache[spelling.name] = _items_of(self.cells, spelling)
            pa.default_memory_pool().release_unused()  # Arrow would keep all that it took, which NumPy cannot use.
        return self._cache[spelling.name]


class _Occurrences(NamedTuple):
    """Every place where a chunk, a word or a pair stands, in reading order: its row, and its code among `distinct`."""

    rows: Ints
    codes: Ints
    distinct: pa.Array

    def counted(self, n_rows: int) -> Any:
        """A sparse matrix of how often each row has each of `distinct`."""
        return _counted(self.rows, self.codes, (n_rows, len(self.distinct)))


def _items_of(cells: pa.Array, spelling: Spelling) -> Items:
    """Count the words, the pairs and the capitals of every cell."""
    n_rows = len(cells)
    chunks = _chunks_in(cells)
    words = _words_in(chunks, spelling)
    pairs = _pairs_in(words, spelling)

    capitals_by_chunk = np.array([spelling.n_capitals(chunk) for chunk in chunks.distinct.to_pylist()], np.float32)
    capitals_by_row = np.bincount(chunks.rows, capitals_by_chunk[chunks.codes], n_rows).astype(np.float32)

    blocks = [words.counted(n_rows), pairs.counted(n_rows), sparse.csr_matrix(capitals_by_row[:, None])]
    return Items(
        counts=sparse.hstack(blocks, "csr"),
        n_words=np.bincount(words.rows, minlength=n_rows),
        words=words.distinct.to_pylist(),
        others=pa.concat_arrays([pairs.distinct, pa.array([CAPITALS], pairs.distinct.type)]),
    )


def _chunks_in(cells: pa.Array) -> _Occurrences:
    """Cut the cells at their spaces, into chunks such as "(late-fee)". A chunk may hold several words, or none."""
    chunks_by_row = pc.utf8_split_whitespace(cells.fill_null(""))
    encoded = chunks_by_row.flatten().dictionary_encode()
    rows = pc.list_parent_indices(chunks_by_row).to_numpy().astype(np.int32)
    return _Occurrences(rows, encoded.indices.to_numpy(), encoded.dictionary)


def _words_in(chunks: _Occurrences, spelling: Spelling) -> _Occurrences:
    """Cut each distinct chunk into words, and put those words wherever the chunk stands."""
    word_lists = [spelling.words(chunk) for chunk in chunks.distinct.to_pylist()]
    words_by_chunk = pa.array(word_lists, pa.list_(pa.large_string()))
    del word_lists  # Python's strings take several times the memory of Arrow's.
    encoded = words_by_chunk.flatten().dictionary_encode()
    codes_by_chunk = pa.ListArray.from_arrays(words_by_chunk.offsets, encoded.indices)
    codes_by_place = codes_by_chunk.take(pa.array(chunks.codes))
    rows = np.repeat(chunks.rows, pc.list_value_length(codes_by_place).to_numpy())
    return _Occurrences(rows, codes_by_place.flatten().to_numpy(), encoded.dictionary)


def _pairs_in(words: _Occurrences, spelling: Spelling) -> _Occurrences:
    """The pairs of neighbouring words within a row, with each word in its loose form: "café24" may be "cafe00"."""
    encoded = pa.array(map(spelling.loose, words.distinct.to_pylist()), pa.large_string()).dictionary_encode()
    loose_words = encoded.dictionary
    loose_codes = encoded.indices.to_numpy()[words.codes]

    # A pair's key is a number of two digits, which are the codes of its words.
    base = max(len(loose_words), 1)
    are_neighbours = words.rows[1:] == words.rows[:-1]
    keys = loose_codes[:-1][are_neighbours].astype(np.int64) * base + loose_codes[1:][are_neighbours]
    pair_codes, distinct_keys = pd.factorize(keys)
    del keys  # It has 8 bytes for each word of the whole column.

    firsts, seconds = np.divmod(distinct_keys, base)
    space = pa.scalar(" ", loose_words.type)
    pairs = pc.binary_join_element_wise(loose_words.take(firsts), loose_words.take(seconds), space)
    return _Occurrences(words.rows[1:][are_neighbours], pair_codes.astype(np.int32), pairs)


def _counted(rows: Ints, codes: Ints, shape: tuple[int, int]) -> Any:
    """A sparse matrix of how often each row has each code."""
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, codes)), shape)


def _terms_of(items: Items, spelling: Spelling, piece_sizes: Sequence[int]) -> Terms:
    """Find each item's terms: those that the spelling finds in a word, and for any other item, itself."""
    terms_by_word = pa.array((spelling.terms(word, piece_sizes) for word in items.words), pa.list_(pa.large_string()))
    encoded = terms_by_word.flatten().dictionary_encode()
    shape = len(items.words), len(encoded.dictionary)
    words_by_terms = _counted(pc.list_parent_indices(terms_by_word).to_numpy(), encoded.indices.to_numpy(), shape)
    others_by_terms = sparse.identity(len(items.others), np.float32)
    items_by_terms = sparse.block_diag([words_by_terms, others_by_terms], "csc")
    return Terms(sparse.csc_matrix(items_by_terms), pa.concat_arrays([encoded.dictionary, items.others]))
