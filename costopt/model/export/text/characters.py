"""From a batch of texts to one flat tensor of its characters, with the row of each.

ONNX's own `StringSplit` would pad every row to the longest. So all the rows are joined into one text, which is cut into
characters. Memory then follows the length of all the text.
"""

from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

from costopt.model.export.graph import MICROSOFT, ML, Graph, Tensor
from costopt.model.export.text import flat
from costopt.model.export.text.alphabet import BASE, CAPITAL, MOST_PARTS, Alphabet

_END_OF_ROW = "\x1e"  # It is ASCII's record separator. A row that has it, or a null character, is not read.
_EXTRA_ROW = "a a"  # It ends every batch, so that there is always a word and a pair. Some operators fail on none.
_MOST_JOINS = 64  # Each halves the number of texts, and there are fewer than 2 ** 64.
_UNREADABLE = -1  # What a character gets if the alphabet lacks it.


class Batch:
    """The texts of one input, as a flat tensor. An extra row is read after them, and is left out of every result."""

    def __init__(self, cells: Tensor) -> None:
        self.texts = cells.reshape(-1)
        self.n_rows = flat.length(self.texts)
        self.n_rows_with_extra = flat.add(self.n_rows, 1)

    def without_extra_row(self, by_row: Tensor) -> Tensor:
        return flat.first(by_row, self.n_rows)

    def sum_by_row(self, values: Tensor, rows: Tensor) -> Tensor:
        """Add up whole numbers by their `rows`, which gives a total for each text."""
        return self.without_extra_row(flat.totals(values, rows, self.n_rows_with_extra))


class Characters(NamedTuple):
    """The folded characters of a batch: each one's code point, and the row that it is in."""

    codes: Tensor
    rows: Tensor


def read_characters(batch: Batch, alphabet: Alphabet) -> tuple[Characters, Tensor]:
    """The batch's folded characters, and for each row how often two capitals stood side by side before the folding."""
    packed, rows = _looked_up(batch, alphabet)
    is_capital = flat.quotient(packed, CAPITAL)
    starts_two_capitals = flat.times(is_capital, flat.shifted(is_capital, 1))
    n_capital_pairs = batch.sum_by_row(starts_two_capitals, rows)
    return _unpacked(packed, rows), n_capital_pairs


def _looked_up(batch: Batch, alphabet: Alphabet) -> tuple[Tensor, Tensor]:
    """Each character's number in `alphabet.packed`, and its row. A row with an unreadable one gets no decision."""
    graph = batch.texts.graph
    can_be_joined = graph.node("RegexFullMatch", batch.texts, pattern=f"[^{_END_OF_ROW}\\x00]*")
    characters = _characters_of(can_be_joined.where(batch.texts, ""))
    table = {"keys_strings": alphabet.characters, "values_int64s": alphabet.packed, "default_int64": _UNREADABLE}
    packed = graph.node("LabelEncoder", characters, domain=ML, **table)
    ends_a_row = flat.equals(packed, ord(_END_OF_ROW))
    rows = flat.sum_before(ends_a_row)

    n_unreadable = batch.sum_by_row(flat.equals(packed, _UNREADABLE), rows)
    is_read = graph.node("And", can_be_joined, graph.node("Equal", n_unreadable, 0))
    graph.require(is_read.reshape(-1, 1))
    # The unreadable characters and the ends of the rows are below the space, so they become spaces.
    return graph.node("Max", packed, ord(" ")), rows


def _characters_of(texts: Tensor) -> Tensor:
    """All the characters of these texts and of the extra row, with `_END_OF_ROW` after each text."""
    graph = texts.graph
    with_extra = graph.node("Concat", texts, np.array([_EXTRA_ROW], object), axis=0)
    ended = graph.node("StringConcat", with_extra, _END_OF_ROW)
    joined = graph.node("Loop", np.int64(_MOST_JOINS), np.bool_(True), ended, body=_joining_neighbours(graph))
    # An empty separator makes the tokenizer cut after every character.
    options = {"mark": 0, "mincharnum": 1, "pad_value": "", "separators": [""]}
    return graph.node("Tokenizer", joined, domain=MICROSOFT, **options).reshape(-1)


def _joining_neighbours(graph: Graph) -> Any:
    """The body of a loop that joins texts in pairs until one is left: [a, b, c], then [ab, c], then [abc]."""
    body = graph.inner()
    texts = Tensor(body, body.new_name())
    padded = body.node("Concat", texts, np.array([""], object), axis=0)  # An odd text at the end needs a partner.
    left_texts = _every_other(texts, start=0)
    right_texts = _every_other(padded, start=1)
    joined = body.node("StringConcat", left_texts, right_texts)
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


def _every_other(values: Tensor, start: int) -> Tensor:
    """`values[start::2]`."""
    end = np.iinfo(np.int64).max
    axis = 0
    step = 2
    return values.graph.node("Slice", values, [start], [end], [axis], [step])


def _unpacked(packed: Tensor, rows: Tensor) -> Characters:
    """Split each packed number into the code points that its character folds into, as "ß" does into "s" and "s".

    The code points are the number's digits in `BASE`. Digits of 0 stand for nothing, and are dropped.
    """
    place_values = BASE ** np.arange(MOST_PARTS)
    quotients = flat.quotient(packed.reshape(-1, 1), place_values)
    digits = packed.graph.node("Mod", quotients, BASE).reshape(-1)
    # Adding a row of zeros repeats each character's row, once for each of its digits.
    digit_rows = flat.add(rows.reshape(-1, 1), np.zeros(MOST_PARTS, np.int64)).reshape(-1)
    return Characters(*flat.where_set(digits, digits, digit_rows))
