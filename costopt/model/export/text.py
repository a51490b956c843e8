"""Free text as it is written, cut into words and terms by ONNX's operators.

ONNX has no regular expressions to cut by, and no way to change letter case that works everywhere. So all the rows are
joined into one text, which is cut into characters. A table folds each, and words and terms are known by their hashes.
"""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

from costopt._base.arrays import Ints
from costopt._base.words import AFTER, BEFORE, CAPITALS, MOST_DIGITS, PIECE, SPELLINGS, Spelling
from costopt.data.features.notes import Vocabulary
from costopt.model.export.graph import MICROSOFT, ML, Graph, Tensor

_END_OF_ROW = "\x1e"
_LAST_ROW = "a a"  # It ends every batch, so that there is always a word and a pair. Some operators fail on none.
# The characters that a file can read: the usual ones, mathematical letters and emoji.
_READABLE = (range(1, 0xD800), range(0xF900, 0x10000), range(0x1D400, 0x1D800), range(0x1F000, 0x1FB00))
_BASE, _MOST_PARTS = 2**18, 3  # A character folds into so many at most, which are the digits of one number.
_SEPARATOR, _LETTER, _WORD_ALONE = range(3)
_N_PLACES = 64  # Later characters of a word, and later words of a phrase, share the last place's factor.
# Sums of their multiples wrap around in 64 bits. Two texts then have the same hash about once in 10^13 times.
_OF_CHARACTERS, _OF_WORDS, _OF_OTHERS = (
    np.random.RandomState(0).randint(2**62, size=(3, _N_PLACES), dtype=np.int64) * 2 + 1
)
_PIECE, _FIRST, _SECOND, _ROW = _OF_OTHERS[:4]


class _Alphabet(NamedTuple):
    """`packed` has what each of the `characters` folds into. The others are by the code point of a folded character."""

    characters: list[str]
    packed: list[int]
    kinds: Ints
    loose: Ints  # 0 where the loose form drops it.


@cache
def _alphabet(name: str) -> _Alphabet:
    spelling = SPELLINGS[name]
    characters, packed = [], []
    kinds, loose = np.zeros(_READABLE[-1].stop, np.int8), np.zeros(_READABLE[-1].stop, np.int32)
    for character in map(chr, chain(*_READABLE)):
        codes = [ord(part) for part in spelling.folded(character)]
        if not spelling.folds_alone(character) or len(codes) > _MOST_PARTS or max(codes, default=0) >= len(kinds):
            continue
        is_capital = spelling.n_capitals(character * 2)
        characters.append(character)
        packed.append(sum(code * _BASE**place for place, code in enumerate(codes)) + is_capital * _BASE**_MOST_PARTS)
        for code in codes:
            kinds[code] = (_SEPARATOR, _LETTER, _WORD_ALONE)[len(spelling.word.findall(chr(code) * 2))]
            loose[code] = ord(spelling.loose(chr(code)) or "\0")
    return _Alphabet(characters, packed, kinds, loose)


def _hash(text: str) -> np.int64:
    places = np.minimum(np.arange(len(text)), _N_PLACES - 1)
    return np.array([ord(character) for character in text], np.int64) @ _OF_CHARACTERS[places]


def _key(term: str) -> int:
    with np.errstate(over="ignore"):
        if " " in term:
            first, second = term.split(" ")
            return int(_FIRST * _hash(first) + _SECOND * _hash(second))
        return int(_PIECE + _hash(term[1:]) if term.startswith(PIECE) else _hash(term))


class Text:
    """One column of the graph's input. Its tensors have an entry for each character, word or term of a batch."""

    def __init__(self, cells: Tensor, spelling: Spelling) -> None:
        self._graph = cells.graph
        self._spelling = spelling
        node, alphabet = self._node, _alphabet(spelling.name)
        cells = cells.reshape(-1)
        self._n_rows = node("Shape", cells)
        is_usable = node("RegexFullMatch", cells, pattern=f"[^{_END_OF_ROW}\\x00]*")
        characters = self._characters_of(is_usable.where(cells, ""))
        table = {"keys_strings": alphabet.characters, "values_int64s": alphabet.packed, "default_int64": -1}
        packed = node("LabelEncoder", characters, domain=ML, **table)
        rows = self._before(self._ones_where(node("Equal", packed, ord(_END_OF_ROW))))

        # A row with a character that the table lacks gets no decision.
        n_unreadable = self._by_row(self._ones_where(node("Less", packed, 0)), rows)
        node("And", is_usable, node("Equal", n_unreadable, 0)).reshape(-1, 1).all()
        packed = node("Max", packed, ord(" "))
        is_capital = node("Div", packed, _BASE**_MOST_PARTS)
        self._n_capitals = self._by_row(node("Mul", is_capital, self._shifted(is_capital, 1)), rows)

        parts = node("Mod", node("Div", packed.reshape(-1, 1), _BASE ** np.arange(_MOST_PARTS)), _BASE).reshape(-1)
        rows = node("Add", rows.reshape(-1, 1), np.zeros(_MOST_PARTS, np.int64)).reshape(-1)
        codes, rows = self._where_set(parts, parts, rows)
        self._cut_into_words(codes, rows, alphabet)

    def term_sums(self, vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
        """As `Notes.term_sums`."""
        node = self._node
        of_words = self._multiples(self._words, self._word_rows, vocabulary.is_damped)
        is_long_number = node("Greater", self._n_digits, MOST_DIGITS)
        terms = [(is_long_number.where(self._loose_words, self._words), of_words, self._word_rows)]

        pairs = node(
            "Add", node("Mul", self._loose_words, _FIRST), node("Mul", self._shifted(self._loose_words, 1), _SECOND)
        )
        is_pair = self._ones_where(node("Equal", self._word_rows, self._shifted(self._word_rows, 1)))
        pairs, pair_rows = self._where_set(is_pair, pairs, self._word_rows)
        terms.append((pairs, self._multiples(pairs, pair_rows, vocabulary.is_damped), pair_rows))
        for size in vocabulary.piece_sizes:
            pieces, words = self._pieces(size)
            terms.append((pieces, words.look_up(of_words), words.look_up(self._word_rows)))

        keys, multiples, rows = (node("Concat", *part, axis=0) for part in zip(*terms, strict=True))
        sums = self._weight_sums(keys, multiples, rows, vocabulary)
        if CAPITALS in vocabulary.terms:
            counts: Any = self._n_capitals.astype(float).reshape(-1, 1)
            damped = np.minimum(counts, 1) + np.log(np.maximum(counts, 1))
            sums = sums + damped * vocabulary.weights[list(vocabulary.terms).index(CAPITALS)]
        return sums, self._n_words.astype(float).reshape(-1, 1)

    def codes(self, levels: Sequence[str], for_others: float, for_blanks: float) -> Tensor:
        """The position of each row's words among these phrases."""
        node = self._node
        factors = self._places(self._word_rows, self._n_words_with_last).look_up(_OF_WORDS)
        phrases = self._by_row(node("Mul", self._words, factors), self._word_rows)
        keys = [
            int(np.array([_hash(word) for word in level.split()]) @ _OF_WORDS[: len(level.split())]) for level in levels
        ]
        table = {"keys_int64s": [0, *keys], "values_floats": [for_blanks, *map(float, range(len(levels)))]}
        return node("LabelEncoder", phrases, domain=ML, default_float=for_others, **table).reshape(-1, 1)

    def _characters_of(self, cells: Tensor) -> Tensor:
        node = self._node
        ended = node("StringConcat", node("Concat", cells, np.array([_LAST_ROW], object), axis=0), _END_OF_ROW)
        joined = node("Loop", np.int64(64), np.bool_(True), ended, body=_joining_neighbours(self._graph))
        options = {"mark": 0, "mincharnum": 1, "pad_value": "", "separators": [""]}
        return node("Tokenizer", joined, domain=MICROSOFT, **options).reshape(-1)

    def _cut_into_words(self, codes: Tensor, rows: Tensor, alphabet: _Alphabet) -> None:
        node = self._node
        kinds = codes.look_up(alphabet.kinds).astype(np.int64)
        is_letter = self._ones_where(node("Equal", kinds, _LETTER))
        starts = node("Sub", 1, node("Mul", is_letter, self._shifted(is_letter, -1)))
        codes, rows, starts = self._where_set(kinds, codes, rows, starts)
        words = node("Sub", node("CumSum", starts, 0), 1)
        (self._word_rows,) = self._where_set(starts, rows)
        self._n_words_with_last = self._totals(
            self._ones_like(self._word_rows), self._word_rows, node("Add", self._n_rows, 1)
        )
        self._n_words = node("Slice", self._n_words_with_last, [0], self._n_rows)

        loose = codes.look_up(alphabet.loose).astype(np.int64)
        n_in_all = node("Shape", self._word_rows)
        self._n_digits = self._totals(self._ones_where(node("Equal", loose, ord("0"))), words, n_in_all)
        self._words = self._hashes(codes, words, n_in_all)
        self._loose_codes, self._loose_of = self._where_set(loose, loose, words)
        self._loose_words = self._hashes(self._loose_codes, self._loose_of, n_in_all)

    def _hashes(self, codes: Tensor, words: Tensor, n_words: Tensor) -> Tensor:
        lengths = self._totals(self._ones_like(words), words, n_words)
        return self._totals(
            self._node("Mul", codes, self._places(words, lengths).look_up(_OF_CHARACTERS)), words, n_words
        )

    def _pieces(self, size: int) -> tuple[Tensor, Tensor]:
        """The key of each piece, and its word."""
        node, n_words = self._node, self._node("Shape", self._word_rows)
        # The words stand in a row, each between its two marks.
        lengths = node("Add", self._totals(self._ones_like(self._loose_of), self._loose_of, n_words), 2)
        n_in_all = node("ReduceSum", lengths)
        firsts, lasts = self._before(lengths), node("Sub", node("CumSum", lengths, 0), 1)
        inside = node(
            "Add", self._before(self._ones_like(self._loose_of)), node("Add", node("Mul", self._loose_of, 2), 1)
        )
        is_first, is_last = (self._totals(self._ones_like(ends), ends, n_in_all) for ends in (firsts, lasts))
        marks = node("Add", node("Mul", is_first, ord(BEFORE)), node("Mul", is_last, ord(AFTER)))
        codes = node("Add", marks, self._totals(self._loose_codes, inside, n_in_all))
        words = node("CumSum", is_first, 0)

        keys: Any = _PIECE
        for place in range(size):
            keys = node("Add", keys, node("Mul", self._shifted(codes, place), _OF_CHARACTERS[place]))
        is_within = self._ones_where(node("Equal", words, self._shifted(words, size - 1)))
        keys, words = self._where_set(is_within, keys, words)
        return keys, node("Sub", words, 1)

    def _multiples(self, items: Tensor, rows: Tensor, is_damped: bool) -> Tensor:
        """How much each coming of an item counts."""
        if not is_damped:
            return self._ones_like(items).astype(float)
        in_rows = self._node("Add", items, self._node("Mul", rows, _ROW))
        _, _, which, counts = self._graph.nodes("Unique", 4, in_rows)
        counts = which.look_up(counts).astype(float)
        return (1 + np.log(counts)) / counts

    def _weight_sums(self, keys: Tensor, multiples: Tensor, rows: Tensor, vocabulary: Vocabulary) -> Tensor:
        node, (n_terms, width) = self._node, vocabulary.weights.shape
        table = {"keys_int64s": list(map(_key, vocabulary.terms)), "values_int64s": list(range(n_terms))}
        terms = node("LabelEncoder", keys, domain=ML, default_int64=n_terms, **table)
        weights = terms.look_up(np.vstack([vocabulary.weights, np.zeros(width)])) * multiples.reshape(-1, 1)
        zeros = node("Expand", 0.0, node("Concat", node("Add", self._n_rows, 1), [width], axis=0))
        sums = node("ScatterND", zeros, rows.reshape(-1, 1), weights, reduction="add")
        return node("Slice", sums, [0], self._n_rows)

    # Small steps on flat tensors of whole numbers

    def _node(self, operator: str, *operands: Any, **attributes: Any) -> Tensor:
        return self._graph.node(operator, *operands, **attributes)

    def _ones_where(self, condition: Tensor) -> Tensor:
        return condition.astype(np.int64)

    def _ones_like(self, values: Tensor) -> Tensor:
        return self._node("Expand", 1, self._node("Shape", values))

    def _before(self, values: Tensor) -> Tensor:
        """The sum of the entries before each."""
        return self._node("CumSum", values, 0, exclusive=1)

    def _shifted(self, values: Tensor, by: int) -> Tensor:
        """The entry that lies `by` further on, or 0 beyond the ends."""
        padded = self._node("Pad", values, [max(-by, 0), max(by, 0)])
        return self._node("Slice", padded, [max(by, 0)], self._node("Add", self._node("Shape", values), max(by, 0)))

    def _where_set(self, flags: Tensor, *tensors: Tensor) -> list[Tensor]:
        is_set = flags.astype(bool)
        return [self._node("Compress", tensor, is_set) for tensor in tensors]

    def _totals(self, values: Tensor, owners: Tensor, n_owners: Tensor) -> Tensor:
        return self._node("ScatterElements", self._node("Expand", 0, n_owners), owners, values, reduction="add")

    def _by_row(self, values: Tensor, rows: Tensor) -> Tensor:
        with_last = self._totals(values, rows, self._node("Add", self._n_rows, 1))
        return self._node("Slice", with_last, [0], self._n_rows)

    def _places(self, owners: Tensor, sizes: Tensor) -> Tensor:
        """Each entry's place among those of its owner."""
        places = self._node("Sub", self._before(self._ones_like(owners)), owners.look_up(self._before(sizes)))
        return self._node("Min", places, _N_PLACES - 1)


def _joining_neighbours(graph: Graph) -> Any:
    """The body of a loop, which joins each text to its neighbour until one is left. That takes log₂ n turns."""
    turn, going, texts = (graph.new_name() for _ in range(3))
    body = graph.inner()
    before, end = Tensor(body, texts), np.iinfo(np.int64).max
    padded = body.node("Concat", before, np.array([""], object), axis=0)
    evens, odds = body.node("Slice", before, [0], [end], [0], [2]), body.node("Slice", padded, [1], [end], [0], [2])
    joined = body.node("StringConcat", evens, odds)
    has_several = body.node("Greater", body.node("Size", joined), 1)
    inputs = [(turn, TensorProto.INT64, []), (going, TensorProto.BOOL, []), (texts, TensorProto.STRING, [None])]
    outputs = [(has_several.name, TensorProto.BOOL, []), (joined.name, TensorProto.STRING, [None])]
    return body.as_body(*([helper.make_tensor_value_info(*value) for value in side] for side in (inputs, outputs)))
