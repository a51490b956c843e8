"""Derived columns: the fitted steps that make them, as plain numbers. `learners/derived/` fits them.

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
_LARGEST = 1e37  # It is within float32's range, which ends near 3e38.
# These stand for a missing and for an unknown code. Codes are whole numbers, so any two fractions would do.
_GAP = -0.37
_UNKNOWN = -0.73
_TELLING_SHARE = 0.25  # A word that pushes less than this share of the strongest word is not worth naming.


class Step:
    """A fitted way to derive some columns.

    `values` is always the matrix of the table's own columns, and positions are among those.
    """

    kind: ClassVar[str]

    @property
    def inputs(self) -> list[dict[int, float]]:
        """For each derived column, the positions of its inputs, with their shares of it, as in {0: 0.5, 3: 0.5}."""
        raise NotImplementedError

    def names(self, columns: Sequence[str]) -> list[str]:
        """A name for each derived column, made from the names of the table's own `columns`."""
        raise NotImplementedError

    def __call__(self, values: Any, cells: Cells) -> Any:
        """The derived columns of these rows, as an array of rows by columns."""
        raise NotImplementedError

    def usual(self, column: int) -> float:
        """A value of the input at this position that says nothing about a row. By default it is an unknown code.

        An explanation puts it in place of the row's own value, to see how much that input matters.
        """
        return _UNKNOWN

    def to_json(self) -> dict[str, Any]:
        stored = {"kind": self.kind}
        for field in fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            stored[field.name] = value.tolist() if isinstance(value, np.ndarray) else value
        return stored


@dataclass(frozen=True, eq=False)
class Words(Step):
    """From the free text at `column`: scores of how much it speaks for each class, and its number of words.

    A term is a word, a pair of words, or a piece of a word with one of the `piece_sizes`. `weights` has a row for each
    of `terms`: its weight in each score, and last its inverse document frequency squared, by which a text's scores are
    scaled as in TF-IDF. The first half of the scores are steady, and the second half trust rare terms too. Each half
    has a score for each class, or of two classes only the second's.

    `spelling` names the rule that cuts a text into words. With `is_damped`, a word that comes n times counts 1 + ln n.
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
        scores = [f"score {number}" for number in range(1, self.weights.shape[1])]
        return [f"{columns[self.column]} ({part})" for part in [*scores, "length"]]

    def __call__(self, values: Any, cells: Cells) -> Any:
        """Give each text's scores, and then its number of words.

        The texts are a plain list if they are few. Otherwise they are `Notes` or an ONNX graph's `Text`, which add up
        their own terms.
        """
        texts = cells[self.column]
        if isinstance(texts, list):
            sums, n_words = self._sums_of_few(texts)
        else:
            sums, n_words = texts.term_sums(self)
        n_scores = self.weights.shape[1] - 1
        norms = np.sqrt(sums[:, [n_scores]] + 1)
        return np.hstack([sums[:, np.arange(n_scores)] / norms, n_words])

    def telling(self, text: object, contrast: Floats, most: int) -> str:
        """Name up to `most` words of the text that explain a decision, with commas between them.

        `contrast` has a weight for each class, such as 1, -0.5 and -0.5 to explain the first of three. The words that
        most raise that weighted sum of the classes' scores are named.
        Pairs of words are named only if no single word raises it.
        """
        items, n_words = SPELLINGS[self.spelling].items(text)
        n_steady_scores = self.weights.shape[1] // 2
        scored_contrast = contrast[-n_steady_scores:]
        pushes = {item: self._weights_of(item)[:n_steady_scores] @ scored_contrast for item in items}
        candidates = [item for item in items if pushes[item] > 0]
        if not candidates:
            # The trees then went by the text's length, or by the words that it lacks.
            return "no telling word" if n_words else "blank"

        single_words = [item for item in candidates if " " not in item]
        if single_words:
            candidates = single_words
        candidates.sort(key=lambda item: (-pushes[item], item))
        least_push = _TELLING_SHARE * pushes[candidates[0]]
        strongest = [item for item in candidates if pushes[item] > least_push][:most]
        return unicodedata.normalize("NFC", ", ".join(strongest).replace(CAPITALS, "(capitals)"))

    @cached_property
    def _row_by_term(self) -> dict[str, int]:
        return {term: row for row, term in enumerate(self.terms)}

    def _rows_of(self, item: str) -> list[int]:
        """Find the rows of `weights` for the known terms of one item.

        An item is a word, a pair of neighbouring words, or the mark for capitals. A word's terms are itself and its
        pieces.
        """
        row_by_term = self._row_by_term
        terms = SPELLINGS[self.spelling].terms(item, self.piece_sizes)
        return [row_by_term[term] for term in terms if term in row_by_term]

    def _weights_of(self, item: str) -> Floats:
        """The sum of the rows of `weights` for one item's known terms."""
        return self.weights[self._rows_of(item)].sum(axis=0)

    def _sums_of_few(self, texts: list[Any]) -> tuple[Floats, Floats]:
        """Give each text's sum of its terms' rows of `weights`, and its number of words.

        `Notes.term_sums` gives the same, but has fixed costs that a few texts do not repay.
        """
        sums = np.zeros((len(texts), self.weights.shape[1]))
        n_words = np.zeros((len(texts), 1))
        for position, text in enumerate(texts):
            items, n_words[position] = SPELLINGS[self.spelling].items(text)
            rows = []
            multiples = []
            for item, count in items.items():
                item_rows = self._rows_of(item)
                multiple = 1 + math.log(count) if self.is_damped else count
                rows += item_rows
                multiples += [multiple] * len(item_rows)
            sums[position] = np.array(multiples) @ self.weights.take(rows, axis=0)
        return sums, n_words


@dataclass(frozen=True, eq=False)
class _OfPairs(Step):
    """A step in which each derived column comes from a `left` and a `right` column. The two may be the same."""

    left: Ints
    right: Ints

    @property
    def inputs(self) -> list[dict[int, float]]:
        pairs = zip(self.left.tolist(), self.right.tolist(), strict=True)
        return [dict.fromkeys(pair, 1 / len(set(pair))) for pair in pairs]


@dataclass(frozen=True, eq=False)
class Codes(_OfPairs):
    """What training showed of a code, such as a postcode, or of a pair of codes: how risky it is, and how common.

    `keys` has a number from `keys_of_codes` for each known code or pair, in order. `table` has a row for unknown codes,
    and then one for each key. A row holds how far some classes' rates lie above their overall ones, and last the code's
    share of the training rows. For each derived column, `part` says which entry of the row it takes, and `tags` numbers
    its pair of columns, so that equal codes of different columns get different keys.
    """

    kind = "codes"
    tags: Ints
    part: Ints
    keys: Floats
    table: Floats

    def names(self, columns: Sequence[str]) -> list[str]:
        rates = [f"rate {number}" for number in range(1, self.table.shape[1])]
        part_names = [*rates, "share"]
        names = []
        for inputs, part in zip(self.inputs, self.part, strict=True):
            sources = " & ".join(columns[position] for position in inputs)
            names.append(f"{sources} ({part_names[part]})")
        return names

    def __call__(self, values: Any, cells: Cells) -> Any:
        """Look each row's codes up in `table`. An unknown code gets the table's first row."""
        keys = keys_of_codes(values, self.left, self.right, self.tags)
        nearest_rows = np.searchsorted(self.keys, keys, "right")
        is_known = _looked_up(self._keys_by_row, nearest_rows) == keys
        rows = np.where(is_known, nearest_rows, 0)
        return _looked_up(self.table.ravel(), rows * self.table.shape[1] + self.part)

    @cached_property
    def _keys_by_row(self) -> Floats:
        """The key of each row of `table`. That of the first is NaN, which equals no key."""
        return np.append(np.nan, self.keys)


def _looked_up(table: Floats, positions: Any) -> Any:
    """`table[positions]`, whether the positions are an array or a tensor."""
    if isinstance(positions, np.ndarray):
        return table[positions]
    return positions.astype(np.int64).look_up(table)


def keys_of_codes(values: Any, left: Ints, right: Ints, tags: Ints) -> Any:
    """One number for each row and each pair of columns `left[i]` and `right[i]`, made from its two codes and `tags[i]`.

    Different whole multiples of 1, √2 and √3 never add up to the same.
    """
    return _codes_in(values, left) + _codes_in(values, right) * 2**0.5 + tags * 3**0.5


def _codes_in(values: Any, columns: Ints) -> Any:
    """These columns in float64, with a code of its own for a gap."""
    codes = values[:, columns].astype(float)
    return np.where(np.isnan(codes), _GAP, codes)


@dataclass(frozen=True, eq=False)
class Arithmetic(_OfPairs):
    """The ratio, difference or product of two numbers. `operator` says which, by position in `OPERATORS`.

    `medians` has a row for each derived column, with the median of its left and of its right column. `lows` and
    `highs` have the same shape. A value beyond them counts as that end of training's range.
    """

    kind = "arithmetic"
    operator: Ints
    medians: Floats
    lows: Floats | None = None
    highs: Floats | None = None

    def usual(self, column: int) -> float:
        """About the column's median in training."""
        is_this_column = np.column_stack([self.left, self.right]) == column
        return float(self.medians[is_this_column][0])

    def names(self, columns: Sequence[str]) -> list[str]:
        formulas = zip(self.left, self.operator, self.right, strict=True)
        return [f"{columns[left]} {OPERATORS[operator]} {columns[right]}" for left, operator, right in formulas]

    def __call__(self, values: Any, cells: Cells) -> Any:
        left = self._within_range(values[:, self.left].astype(float), side=0)
        right = self._within_range(values[:, self.right].astype(float), side=1)
        is_ratio = self.operator == OPERATORS.index("/")
        is_difference = self.operator == OPERATORS.index("-")
        results = np.where(is_ratio, left / right, np.where(is_difference, left - right, left * right))
        return np.where(abs(results) <= _LARGEST, results, np.nan)

    def _within_range(self, inputs: Any, side: int) -> Any:
        """Clip the inputs to training's range, and leave gaps as they are. `side` is 0 for left and 1 for right."""
        if self.lows is None or self.highs is None:
            return inputs
        lows = self.lows[:, side]
        highs = self.highs[:, side]
        return np.where(inputs <= lows, lows, np.where(highs <= inputs, highs, inputs))


@dataclass(frozen=True, eq=False)
class Span(Step):
    """The seconds from the date at position `start` to that at `end`.

    If either is missing, the result is `fill`. That is set only where training had too few gaps to learn from.
    """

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
        if self.fill is None:
            return seconds
        return np.where(np.isnan(seconds), self.fill, seconds)


@dataclass(frozen=True, eq=False)
class Directions(Step):
    """Principal components: weighted sums of the numbers at the positions `columns`.

    A gap counts as `centre`. Each number is clipped from `low` to `high`, and is standardised by `centre` and `scale`.
    `loadings` has the weights, by input and component.
    """

    kind = "directions"
    columns: Ints
    low: Floats
    high: Floats
    centre: Floats
    scale: Floats
    loadings: Floats

    def usual(self, column: int) -> float:
        """A gap, which counts as the column's centre."""
        return np.nan

    @property
    def inputs(self) -> list[dict[int, float]]:
        all_shares = self.loadings**2 / (self.loadings**2).sum(axis=0)
        positions = self.columns.tolist()
        return [
            {position: share for position, share in zip(positions, shares, strict=True) if share}
            for shares in all_shares.T
        ]

    def names(self, columns: Sequence[str]) -> list[str]:
        """Each direction is named after the two columns that have the largest shares of it."""
        names = []
        for number, shares in enumerate(self.inputs, 1):
            largest_first = sorted(shares, key=shares.__getitem__)[::-1]
            sources = ", ".join(columns[position] for position in largest_first[:2])
            names.append(f"direction {number} ({sources})")
        return names

    def __call__(self, values: Any, cells: Cells) -> Any:
        numbers = values[:, self.columns].astype(float)
        numbers = np.where(np.isnan(numbers), self.centre, numbers)
        numbers = np.minimum(np.maximum(numbers, self.low), self.high)
        return (numbers - self.centre) / self.scale @ self.loadings


_STEPS_BY_KIND = {step.kind: step for step in (Words, Span, Codes, Arithmetic, Directions)}
_LIST_FIELDS = ("terms", "piece_sizes")  # Every other list in a step's JSON was an array.


def step_from_json(stored: Mapping[str, Any]) -> Step:
    """The step that `Step.to_json` wrote."""
    arguments = {name: value for name, value in stored.items() if name != "kind"}
    for name, value in arguments.items():
        if isinstance(value, list) and name not in _LIST_FIELDS:
            arguments[name] = np.array(value)
    return _STEPS_BY_KIND[stored["kind"]](**arguments)
