"""Derived columns: the fitted steps that make them, as plain numbers. `learners/deriving.py` fits them.

A step's arithmetic is written once. It takes an array, for a table or one row, or a tensor of an ONNX graph.
"""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np

from costopt._base.arrays import Floats, Ints
from costopt._base.words import CAPITALS, LOWER, SPELLINGS

# What float32 cannot hold, by position in the matrix: the cells of free text, and the exact seconds of dates.
Cells: TypeAlias = Mapping[int, Any]
OPERATORS = ("/", "-", "*")
_LARGEST = 1e37  # Within float32.
_GAP, _UNKNOWN = -0.37, -0.73  # They stand for a missing and an unknown code, since no code has these values.


class Step:
    """`values` is always the matrix of the table's own columns, and positions are among those."""

    kind: ClassVar[str]

    @property
    def inputs(self) -> list[dict[int, float]]:
        """For each derived column, the columns that it comes from, with their shares of it."""
        raise NotImplementedError

    def names(self, columns: Sequence[str]) -> list[str]:
        raise NotImplementedError

    def __call__(self, values: Any, cells: Cells) -> Any:
        raise NotImplementedError

    def usual(self, column: int) -> float:
        """The value of an input that says nothing about a row. For a code, that is an unknown one."""
        return _UNKNOWN

    def to_json(self) -> dict[str, Any]:
        stored = {"kind": self.kind}
        for part in fields(self):  # type: ignore[arg-type]
            value = getattr(self, part.name)
            stored[part.name] = value.tolist() if isinstance(value, np.ndarray) else value
        return stored


@dataclass(frozen=True, eq=False)
class Words(Step):
    """Linear scores of a text's terms, scaled as in TF-IDF, and its number of words.

    `weights` has a row for each of `terms`: its weight in each score, and last its inverse document frequency squared.
    The other fields are as in `notes.Vocabulary`.
    """

    kind = "words"
    column: int
    terms: Sequence[str]
    weights: Floats
    spelling: str = LOWER.name
    piece_sizes: Sequence[int] = ()
    is_damped: bool = False

    @property
    def inputs(self) -> list[dict[int, float]]:
        return [{self.column: 1.0}] * self.weights.shape[1]

    def names(self, columns: Sequence[str]) -> list[str]:
        parts = [*(f"score {number}" for number in range(1, self.weights.shape[1])), "length"]
        return [f"{columns[self.column]} ({part})" for part in parts]

    def __call__(self, values: Any, cells: Cells) -> Any:
        texts = cells[self.column]
        sums, n_words = self._sums_of_few(texts) if isinstance(texts, list) else texts.term_sums(self)
        last = self.weights.shape[1] - 1
        return np.hstack([sums[:, np.arange(last)] / np.sqrt(sums[:, [last]] + 1), n_words])

    def telling(self, text: object, contrast: Floats, most: int) -> str:
        """The words that raise this mix of the classes' scores most, or else the pairs."""
        items, n_words = SPELLINGS[self.spelling].items(text)
        n_scored = self.weights.shape[1] // 2  # The first scores are the steadier ones.
        pushes = {item: self._weights_of(item)[:n_scored] @ contrast[-n_scored:] for item in items}
        words = [item for item in items if pushes[item] > 0 and " " not in item]
        pushing = sorted(words or [item for item in items if pushes[item] > 0], key=lambda item: (-pushes[item], item))
        if not pushing:  # Then the trees went by its length, or by the words that it lacks.
            return "no telling word" if n_words else "blank"
        strongest = [item for item in pushing if pushes[item] > pushes[pushing[0]] / 4][:most]
        return unicodedata.normalize("NFC", ", ".join(strongest).replace(CAPITALS, "(capitals)"))

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {term: row for row, term in enumerate(self.terms)}

    def _rows_of(self, item: str) -> list[int]:
        rows = self._rows
        return [rows[term] for term in SPELLINGS[self.spelling].terms(item, self.piece_sizes) if term in rows]

    def _weights_of(self, item: str) -> Floats:
        return self.weights[self._rows_of(item)].sum(axis=0)

    def _sums_of_few(self, texts: list[Any]) -> tuple[Floats, Floats]:
        """As `Notes.term_sums`, without its fixed costs."""
        sums, n_words = np.zeros((len(texts), self.weights.shape[1])), np.zeros((len(texts), 1))
        for position, text in enumerate(texts):
            items, n_words[position] = SPELLINGS[self.spelling].items(text)
            rows, multiples = [], []
            for item, count in items.items():
                of_item = self._rows_of(item)
                rows += of_item
                multiples += [1 + math.log(count) if self.is_damped else count] * len(of_item)
            sums[position] = np.array(multiples) @ self.weights.take(rows, axis=0)
        return sums, n_words


@dataclass(frozen=True, eq=False)
class _OfPairs(Step):
    left: Ints
    right: Ints

    @property
    def inputs(self) -> list[dict[int, float]]:
        pairs = zip(self.left.tolist(), self.right.tolist(), strict=True)
        return [dict.fromkeys(pair, 1 / len(set(pair))) for pair in pairs]


@dataclass(frozen=True, eq=False)
class Codes(_OfPairs):
    """For a code, or a pair of codes: a class's smoothed rate among the training rows that had it, or their share.

    `table` has a row for unknown codes and then one for each of the sorted `keys`. Each derived column takes one `part`
    of a row, of which the last is the share. `tags` keep the keys of different columns apart.
    """

    kind = "codes"
    tags: Ints
    part: Ints
    keys: Floats
    table: Floats

    def names(self, columns: Sequence[str]) -> list[str]:
        parts = [*(f"rate {number}" for number in range(1, self.table.shape[1])), "share"]
        pairs = zip(self.inputs, self.part, strict=True)
        return [f"{' & '.join(columns[at] for at in inputs)} ({parts[part]})" for inputs, part in pairs]

    def __call__(self, values: Any, cells: Cells) -> Any:
        keys = keys_of_codes(values, self.left, self.right, self.tags)
        at = np.searchsorted(self.keys, keys, "right")
        row = np.where(_looked_up(self._keys_by_row, at) == keys, at, 0)
        return _looked_up(self.table.ravel(), row * self.table.shape[1] + self.part)

    @cached_property
    def _keys_by_row(self) -> Floats:
        return np.append(np.nan, self.keys)


def _looked_up(table: Floats, at: Any) -> Any:
    return table[at] if isinstance(at, np.ndarray) else at.astype(np.int64).look_up(table)


def keys_of_codes(values: Any, left: Ints, right: Ints, tags: Ints) -> Any:
    """One number for each pair of codes. No whole multiples of 1, √2 and √3 add up to the same."""
    first, second = (values[:, columns].astype(float) for columns in (left, right))
    first, second = (np.where(np.isnan(codes), _GAP, codes) for codes in (first, second))
    return first + second * 2**0.5 + tags * 3**0.5


@dataclass(frozen=True, eq=False)
class Arithmetic(_OfPairs):
    """The ratio, difference or product of two numbers, by position in `OPERATORS`."""

    kind = "arithmetic"
    operator: Ints
    medians: Floats  # Of the left and the right column.

    def usual(self, column: int) -> float:
        return float(self.medians[np.column_stack([self.left, self.right]) == column][0])

    def names(self, columns: Sequence[str]) -> list[str]:
        each = zip(self.left, self.operator, self.right, strict=True)
        return [f"{columns[left]} {OPERATORS[operator]} {columns[right]}" for left, operator, right in each]

    def __call__(self, values: Any, cells: Cells) -> Any:
        left, right = values[:, self.left].astype(float), values[:, self.right].astype(float)
        found = np.where(self.operator == 0, left / right, np.where(self.operator == 1, left - right, left * right))
        return np.where(abs(found) <= _LARGEST, found, np.nan)


@dataclass(frozen=True, eq=False)
class Span(Step):
    """The seconds from one date to another. Where training had hardly a gap, a gap counts as `fill`."""

    kind = "span"
    start: int
    end: int
    fill: float | None

    @property
    def inputs(self) -> list[dict[int, float]]:
        return [{self.start: 0.5, self.end: 0.5}]

    def names(self, columns: Sequence[str]) -> list[str]:
        return [f"{columns[self.end]} - {columns[self.start]}"]

    def __call__(self, values: Any, cells: Cells) -> Any:
        seconds = cells[self.end] - cells[self.start]
        return seconds if self.fill is None else np.where(np.isnan(seconds), self.fill, seconds)


@dataclass(frozen=True, eq=False)
class Directions(Step):
    """Principal components of some numbers. Each number is kept from `low` to `high`, and a gap counts as `centre`."""

    kind = "directions"
    columns: Ints
    low: Floats
    high: Floats
    centre: Floats
    scale: Floats
    loadings: Floats

    def usual(self, column: int) -> float:
        return np.nan

    @property
    def inputs(self) -> list[dict[int, float]]:
        shares = self.loadings**2 / (self.loadings**2).sum(axis=0)
        return [{at: share for at, share in zip(self.columns.tolist(), own, strict=True) if share} for own in shares.T]

    def names(self, columns: Sequence[str]) -> list[str]:
        first = [sorted(inputs, key=inputs.__getitem__)[:-3:-1] for inputs in self.inputs]
        return [f"direction {number} ({', '.join(columns[at] for at in own)})" for number, own in enumerate(first, 1)]

    def __call__(self, values: Any, cells: Cells) -> Any:
        own = values[:, self.columns].astype(float)
        own = np.minimum(np.maximum(np.where(np.isnan(own), self.centre, own), self.low), self.high)
        return (own - self.centre) / self.scale @ self.loadings


def step_from_json(stored: Mapping[str, Any]) -> Step:
    kinds = {kind.kind: kind for kind in (Words, Span, Codes, Arithmetic, Directions)}
    parts = {name: value for name, value in stored.items() if name != "kind"}
    for name, value in parts.items():
        if isinstance(value, list) and name not in ("terms", "piece_sizes"):
            parts[name] = np.array(value)
    return kinds[stored["kind"]](**parts)
