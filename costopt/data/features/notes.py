"""A column of free text, cut into words once. Python sees each distinct word, and Arrow and NumPy do the rest."""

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
    """`weights` has a row for each of `terms`. With `is_damped`, an item that comes n times counts 1 + ln n."""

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
    """`counts` is a sparse matrix of rows by items, as `Spelling.items` gives them: `words`, and then `others`."""

    counts: Any
    n_words: Ints
    words: list[str]
    others: pa.Array


class Terms(NamedTuple):
    """`of_items` is a sparse matrix of items by terms, and `names` are the terms."""

    of_items: Any
    names: pa.Array


@dataclass(frozen=True, eq=False)
class Notes:
    """The rows of `cells` at `positions`, or all of them. Its parts share the work that any of them has done."""

    cells: pa.Array
    positions: Ints | None = None
    _done: dict[Any, Any] = field(default_factory=dict)

    def __getitem__(self, rows: Any) -> "Notes":
        positions = np.arange(len(self.cells)) if self.positions is None else self.positions
        return replace(self, positions=positions[rows])

    def counts(self, spelling: Spelling, is_damped: bool, dtype: type = np.float32) -> Any:
        """These rows by items."""
        counts = self._items(spelling).counts
        counts = counts.copy() if self.positions is None else counts[self.positions]
        counts = counts.astype(dtype, copy=False)
        if is_damped:
            np.log(counts.data, out=counts.data)
            counts.data += 1
        return counts

    def n_words(self, spelling: Spelling) -> Ints:
        n_words = self._items(spelling).n_words
        return n_words if self.positions is None else n_words[self.positions]

    def terms(self, spelling: Spelling, piece_sizes: Sequence[int]) -> Terms:
        key = spelling.name, tuple(piece_sizes)
        if key not in self._done:
            self._done[key] = _terms_of(self._items(spelling), spelling, piece_sizes)
        return self._done[key]

    def n_letters(self) -> int:
        return int(pc.sum(pc.binary_length(self.cells)).as_py() or 0)

    def term_sums(self, vocabulary: Vocabulary) -> tuple[Floats, Floats]:
        """For each row, the sum of its terms' rows of weights, and its number of words."""
        spelling = SPELLINGS[vocabulary.spelling]
        terms = self.terms(spelling, vocabulary.piece_sizes)
        columns = pc.index_in(pa.array(vocabulary.terms, terms.names.type), terms.names).fill_null(-1).to_numpy()
        of_items = terms.of_items[:, columns[columns >= 0]]
        known = np.flatnonzero(of_items.getnnz(axis=1))
        by_item = of_items[known] @ vocabulary.weights[columns >= 0]
        sums = self.counts(spelling, vocabulary.is_damped, float)[:, known] @ by_item
        return sums, self.n_words(spelling)[:, None].astype(float)

    def _items(self, spelling: Spelling) -> Items:
        if spelling.name not in self._done:
            self._done[spelling.name] = _items_of(self.cells, spelling)
            pa.default_memory_pool().release_unused()  # Arrow would keep all that it took, which NumPy cannot use.
        return self._done[spelling.name]


def _items_of(cells: pa.Array, spelling: Spelling) -> Items:
    # A chunk is what stands between two spaces, such as "(late-fee)". It may hold several words, or none.
    by_row = pc.utf8_split_whitespace(cells.fill_null(""))
    chunks = by_row.flatten().dictionary_encode()
    row_of_chunk = pc.list_parent_indices(by_row).to_numpy().astype(np.int32)
    del by_row
    distinct_chunks, chunk_codes = chunks.dictionary.to_pylist(), chunks.indices.to_numpy()
    chunk_words = pa.array([spelling.words(chunk) for chunk in distinct_chunks], pa.list_(pa.large_string()))
    words = chunk_words.flatten().dictionary_encode()
    in_order = pa.ListArray.from_arrays(chunk_words.offsets, words.indices).take(chunks.indices)
    word_codes = in_order.flatten().to_numpy()
    rows = np.repeat(row_of_chunk, pc.list_value_length(in_order).to_numpy())

    distinct_words = words.dictionary.to_pylist()
    loose = pa.array(map(spelling.loose, distinct_words), pa.large_string()).dictionary_encode()
    pair_rows, pair_codes, pairs = _pairs(rows, loose.indices.to_numpy()[word_codes], loose.dictionary)
    n_capitals = np.array([spelling.n_capitals(chunk) for chunk in distinct_chunks], np.float32)
    capitals = np.bincount(row_of_chunk, n_capitals[chunk_codes], len(cells)).astype(np.float32)

    blocks = [
        _counted(rows, word_codes, (len(cells), len(distinct_words))),
        _counted(pair_rows, pair_codes, (len(cells), len(pairs))),
        sparse.csr_matrix(capitals[:, None]),
    ]
    others = pa.concat_arrays([pairs, pa.array([CAPITALS], pairs.type)])
    return Items(sparse.hstack(blocks, "csr"), np.bincount(rows, minlength=len(cells)), distinct_words, others)


def _pairs(rows: Ints, codes: Ints, words: pa.Array) -> tuple[Ints, Ints, pa.Array]:
    """For each pair of neighbouring words, its row and its code. Also the pair that each code stands for."""
    are_neighbours = rows[1:] == rows[:-1]
    keys = codes[:-1][are_neighbours].astype(np.int64) * len(words) + codes[1:][are_neighbours]
    pair_codes, keys = pd.factorize(keys)
    firsts, seconds = np.divmod(keys, max(len(words), 1))
    pairs = pc.binary_join_element_wise(words.take(firsts), words.take(seconds), pa.scalar(" ", words.type))
    return rows[1:][are_neighbours], pair_codes.astype(np.int32), pairs


def _counted(rows: Ints, codes: Ints, shape: tuple[int, int]) -> Any:
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, codes)), shape)


def _terms_of(items: Items, spelling: Spelling, piece_sizes: Sequence[int]) -> Terms:
    by_word = pa.array((spelling.terms(word, piece_sizes) for word in items.words), pa.list_(pa.large_string()))
    terms = by_word.flatten().dictionary_encode()
    shape = len(items.words), len(terms.dictionary)
    of_words = _counted(pc.list_parent_indices(by_word).to_numpy(), terms.indices.to_numpy(), shape)
    of_items = sparse.block_diag([of_words, sparse.identity(len(items.others), np.float32)], "csc")
    return Terms(sparse.csc_matrix(of_items), pa.concat_arrays([terms.dictionary, items.others]))
