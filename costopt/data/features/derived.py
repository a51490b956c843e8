"""Derived columns: the fitted steps that make them, as plain numbers. `learners/deriving.py` fits them.

A step's arithmetic is written once. It takes an array, for a table or one row, or a tensor of an ONNX graph.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np

from costopt._base.arrays import Floats, Ints
from costopt._base.words import terms_of, words_of

Texts: TypeAlias = Mapping[int, Any]  # The cells of each column of free text, by its position in the matrix.
OPERATORS = ("/", "-", "*")
_LARGEST = 1e37  # Within float32.
_GAP, _UNKNOWN = -0.37, -0.73  # They stand for a missing and an unknown code, since no code has these values.


class Step:
    """`values` is always the matrix of the table's own columns, in float64, and positions are among those."""

    kind: ClassVar[str]

    @property
    def inputs(self) -> list[dict[int, float]]:
        """For each derived column, the columns that it comes from, with their shares of it."""
        raise NotImplementedError

    def names(self, columns: Sequence[str]) -> list[str]:
        raise NotImplementedError

    def __call__(self, values: Any, texts: Texts) -> Any:
        raise NotImplementedError

    def usual(self, column: int) -> float:
        """The value of an input that says nothing about a row. For a code, that is an unknown one."""
        return _UNKNOWN

    def to_json(self) -> dict[str, Any]:
        own = {one.name: getattr(self, one.name) for one in fields(self)}  # type: ignore[arg-type]
        return {"kind": self.kind} | {name: getattr(one, "tolist", lambda one=one: one)() for name, one in own.items()}


@dataclass(frozen=True, eq=False)
class Words(Step):
    """Linear scores of a text's terms, scaled as in TF-IDF, and its number of words.

    `weights` has a row for each of `terms`: its weight in each score, and last its inverse document frequency squared.
    """

    kind = "words"
    column: int
    terms: Any
    weights: Floats

    @property
    def inputs(self) -> list[dict[int, float]]:
        return [{self.column: 1.0}] * self.weights.shape[1]

    def names(self, columns: Sequence[str]) -> list[str]:
        parts = [*(f"score {number}" for number in range(1, self.weights.shape[1])), "length"]
        return [f"{columns[self.column]} ({part})" for part in parts]

    def __call__(self, values: Any, texts: Texts) -> Any:
        cells = texts[self.column]
        sums, n_words = cells.term_sums(self.terms, self.weights) if hasattr(cells, "term_sums") else self._sums(cells)
        last = self.weights.shape[1] - 1
        return np.hstack([sums[:, np.arange(last)] / np.sqrt(sums[:, [last]] + 1), n_words])

    def telling(self, cell: Any, contrast: Floats, most: int) -> str:
        """The single words that raise this mix of the classes' scores most, or else the pairs."""
        known = {term: self._rows[term] for term in terms_of(cell) if term in self._rows}
        n_scored = self.weights.shape[1] // 2  # The first scores are the steadier ones.
        pushes = self.weights[list(known.values()), :n_scored] @ contrast[-n_scored:]
        ranked = sorted((" " in term, -push, term) for term, push in zip(known, pushes, strict=True) if push > 0)
        if not ranked:  # Then the trees went by its length, or by the words that it lacks.
            return "no telling word" if words_of(cell) else "blank"
        return ", ".join(
            [term for is_pair, push, term in ranked if is_pair == ranked[0][0] and push < ranked[0][1] / 4][:most]
        )

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {term: row for row, term in enumerate(self.terms)}

    def _sums(self, cells: Sequence[Any]) -> tuple[Floats, Floats]:
        sums, n_words, rows = np.zeros((len(cells), self.weights.shape[1])), np.zeros((len(cells), 1)), self._rows
        for at, terms in enumerate(map(terms_of, cells)):
            sums[at] = self.weights.take([rows[term] for term in terms if term in rows], 0).sum(axis=0)
            n_words[at] = (len(terms) + 1) // 2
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

    def __call__(self, values: Any, texts: Texts) -> Any:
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
    filled = np.where(np.isnan(values), _GAP, values)
    return filled[:, left] + filled[:, right] * 2**0.5 + tags * 3**0.5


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

    def __call__(self, values: Any, texts: Texts) -> Any:
        left, right = values[:, self.left], values[:, self.right]
        found = np.where(self.operator == 0, left / right, np.where(self.operator == 1, left - right, left * right))
        return np.where(abs(found) <= _LARGEST, found, np.nan)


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

    def __call__(self, values: Any, texts: Texts) -> Any:
        own = values[:, self.columns]
        own = np.minimum(np.maximum(np.where(np.isnan(own), self.centre, own), self.low), self.high)
        return (own - self.centre) / self.scale @ self.loadings


def step_from_json(stored: Mapping[str, Any]) -> Step:
    kind = {one.kind: one for one in (Words, Codes, Arithmetic, Directions)}[stored["kind"]]
    arrays = {
        name: one if name in ("column", "terms") else np.array(one) for name, one in stored.items() if name != "kind"
    }
    return kind(**arrays)  # type: ignore[arg-type]
