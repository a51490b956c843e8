"""Rows that occur twice: copies within a table, and training rows among those that a model is judged on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype
from scipy import sparse

from costopt._base.arrays import Ints
from costopt._base.tables import Table, take_rows
from costopt.data.schema.column_types import CategoryColumn, ColumnType, Quantity, RawColumn, TextColumn, trimmed_level
from costopt.data.schema.schema import Schema

_LEAST_SHARE = 0.05  # Fewer copies lower the cost by less than its interval could show.
_LEAST_SHARE_OF_CLASS = 0.3  # Over-sampling copies more of a class than this. Small classes of real tables reach 0.2.
_FEWEST_REPEATED = 8  # A few rows, such as those with every cell empty, repeat in most tables.
_TIMES_CHANCE = 3  # Columns depend on each other, so rows are equal more often than `chance_of_twin` says.
_MOST_ROWS_TRIED, _MOST_BANDS = 20_000, 32  # They bound the time and memory of `chance_of_twin`.
_MOST_ODDS = 4.0  # Or one pair that differs in a nearly constant column would excuse any number of copies.
_MOST_KEPT = 32_768  # 128 kB. Of a million training rows, any hundred still have three that are known.
_LEAST_OLD = 0.01  # Fewer old rows lower a cost by less than a hundredth.
_STANDARD_ERRORS = 4  # Beyond the matches that chance explains.
Hashes: TypeAlias = NDArray[np.uint64]
_SPARSE_BANDS = 32  # A sparse matrix may have a million columns, so they are hashed in this many bands.


@dataclass(frozen=True, eq=False)
class HashedRows:
    """The hashes and classes of a table's `n_rows` rows, or of a sample that has all of a row's copies or none."""

    hashes: Hashes
    y: Ints
    n_rows: int
    chance_among: Callable[[int], float]  # `chance_of_twin`, which is slow and seldom needed.

    @classmethod
    def of(cls, schema: Schema, table: Table, y: Ints) -> "HashedRows":
        features = schema.select(table)
        return cls(row_hashes(schema, features), y, len(y), partial(chance_of_twin, schema, features, y))

    @cached_property
    def chance(self) -> float:
        return self.chance_among(self.n_rows)

    @cached_property
    def labelled(self) -> Hashes:
        return self.hashes + self.y.astype(np.uint64)

    @cached_property
    def has_copies(self) -> bool:
        """Whether far more of the distinct rows, or of one class's, repeat than chance explains."""
        _, first, counts = np.unique(self.labelled, return_index=True, return_counts=True)
        repeated, distinct = np.bincount(self.y[first], counts > 1), np.bincount(self.y[first])
        of_class = (repeated / np.maximum(distinct, 1))[repeated >= _FEWEST_REPEATED].max(initial=0)
        excess = max(repeated.sum() / max(len(first), 1) - _LEAST_SHARE, of_class - _LEAST_SHARE_OF_CLASS)
        return bool(repeated.sum() >= _FEWEST_REPEATED and excess > 0 and excess > _TIMES_CHANCE * self.chance)


def chance_of_twin(schema: Schema, features: Table, y: Ints, n_rows: int) -> float:
    """How many of `n_rows` rows like these would equal a given one by chance.

    Where rows are equal by chance, many more are equal but for a few columns. Copies have no such near misses. So each
    block of columns is left out in turn, and the pairs that then become equal are multiplied by the odds that two rows
    agree in that block. The label counts as a column.
    """
    rows = np.sort(np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS_TRIED])
    n_bands = min(len(schema.columns), _MOST_BANDS)
    bands = np.zeros((n_bands + 1, len(rows)), np.uint64)
    for position, hashes in enumerate(column_hashes(schema, take_rows(features, rows))):
        bands[position % n_bands if sparse.issparse(features) else position * n_bands // len(schema.columns)] += hashes
    bands[-1] = y[rows]
    whole, first = np.unique(bands.sum(axis=0), return_index=True)
    # A one-hot column follows from its neighbours, so those are left out together too.
    blocks = [*bands[:, first], *(part.sum(axis=0) for n in (2, 4) for part in np.array_split(bands[:-1, first], n))]
    all_pairs, expected = _equal_pairs(np.zeros_like(whole)), 0.0
    for block in blocks:
        agreeing = _equal_pairs(block)
        expected = max(expected, _equal_pairs(whole - block) * min(agreeing / max(all_pairs - agreeing, 1), _MOST_ODDS))
    return 2 * expected / len(whole) * n_rows / len(rows)


def _equal_pairs(values: Hashes) -> float:
    counts = np.unique(values, return_counts=True)[1]
    return float(counts @ (counts - 1.0) / 2)


def is_sampled(hashes: Hashes, n_rows: int) -> NDArray[np.bool_]:
    """The hash decides, so that every partition keeps the same rows, with all their copies."""
    return hashes <= np.uint64(min(2**64 * _MOST_KEPT // n_rows, 2**64 - 1))


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """32 bits of the hashes of some of `n_rows` rows. A training row has the chance `known` of being among `digests`,
    and a new row the chance `by_chance`.
    """

    digests: NDArray[np.uint32]
    n_rows: int
    known: float
    by_chance: float

    @classmethod
    def of(cls, rows: HashedRows) -> "TrainingRows | None":
        """None if rows are so often equal by chance that a match says nothing."""
        hashes, counts = np.unique(rows.hashes[is_sampled(rows.hashes, rows.n_rows)], return_counts=True)
        if rows.has_copies:
            known = counts.sum() / rows.n_rows
            by_chance = known * rows.chance
        else:
            # A row that came twice will come again, so only the others are kept. Good and Turing give their chance.
            hashes = hashes[counts == 1]
            known, by_chance = len(hashes) / rows.n_rows, 2 * np.count_nonzero(counts == 2) / rows.n_rows
        digests = np.sort(hashes.astype(np.uint32))
        return cls(digests, rows.n_rows, float(known), float(by_chance)) if known > 2 * by_chance else None

    def matches(self, schema: Schema, X: Table) -> NDArray[np.bool_]:
        features = schema.select(schema.inputs.align(X))
        found = np.isin(row_hashes(schema, features).astype(np.uint32), self.digests)
        for position, own in enumerate(schema.columns if isinstance(features, pd.DataFrame) else ()):
            if isinstance(own, Quantity) and own.knots:  # All values beyond training's have one rank, and so one hash.
                values = own.floats(features.iloc[:, position])
                inside = values.clip(float(own.knots[0]), float(own.knots[-1]))
                found &= np.isclose(values, inside, rtol=1e-12, atol=0, equal_nan=True)
        return found

    def caution(self, n_matches: int, n_given: int, model: str = "the model") -> list[str]:
        chance = self.by_chance + 1 / self.n_rows + len(self.digests) / 2**32  # Never 0, though no row came twice.
        error = np.sqrt(n_given * chance * (1 + 2 * n_given / self.n_rows))  # That chance is itself a count.
        n_old = min(round((n_matches - n_given * self.by_chance) / (self.known - self.by_chance)), n_given)
        if n_matches <= n_given * chance + _STANDARD_ERRORS * error + 1 or n_old < _LEAST_OLD * n_given:
            return []
        about = "About " * (self.known < 1 or self.by_chance > 0)
        return [
            f"{about}{n_old:,} of these {n_given:,} rows are among those that {model} was trained on, so it looks "
            "better and surer here than it will on new ones. Use only rows that were kept out of its training."
        ]

    def to_json(self) -> dict[str, Any]:
        return {"n_rows": self.n_rows, "known": self.known, "by_chance": self.by_chance}

    @classmethod
    def from_json(cls, stored: dict[str, Any], digests: bytes) -> "TrainingRows":
        found = cls(np.frombuffer(digests, "<u4"), stored["n_rows"], stored["known"], stored["by_chance"])
        if not (found.n_rows >= 1 and 0 <= found.by_chance < found.known <= 1):
            raise ValueError("training_rows is not valid")
        return found


def row_hashes(schema: Schema, features: Table) -> Hashes:
    """The sum of the row's column hashes. Subtracting one of those gives the hash of the row without that column.

    A row has one hash however it was typed or stored. Saved models hold such hashes, so they must not change.
    """
    return sum(column_hashes(schema, features), np.zeros(features.shape[0], np.uint64))


def column_hashes(schema: Schema, features: Table) -> Iterator[Hashes]:
    if schema.is_sparse or sparse.issparse(features) and isinstance(schema.columns[0], RawColumn):
        yield from _band_hashes(schema.encoder.transform(features) if schema.is_sparse else features)
        return
    frame = pd.DataFrame(features.toarray()) if sparse.issparse(features) else features
    for position, own in enumerate(schema.columns):
        yield _placed(_cell_codes(own, frame.iloc[:, position]), np.uint64(position))


def _band_hashes(values: Table) -> Iterator[Hashes]:
    cells = values.tocoo()
    hashes, bands = _placed(_bits(cells.data), cells.col.astype(np.uint64)), cells.col % _SPARSE_BANDS
    for band in range(min(values.shape[1], _SPARSE_BANDS)):
        sums, is_in = np.zeros(values.shape[0], np.uint64), bands == band
        np.add.at(sums, cells.row[is_in], hashes[is_in])
        yield sums


def _cell_codes(own: ColumnType, column: pd.Series) -> Hashes:
    if not isinstance(own, RawColumn | TextColumn) and not (
        isinstance(own, CategoryColumn) and (own.values or not own.levels)
    ):
        return _bits(own.encode(own.parse(column))[0])
    # The schema has no codes for free text, or for what only a preprocessor reads.
    if isinstance(own, RawColumn) and column.dtype.kind in "biuf":
        return _bits(column.to_numpy(float, na_value=np.nan))
    may_hold_lists = column.dtype == object and infer_dtype(column) != "string"
    rows, cells = pd.factorize(column.map(trimmed_level, "ignore") if may_hold_lists else column)
    return pd.util.hash_array(np.array([*map(trimmed_level, cells), ""], object), categorize=False)[rows]


def _bits(values: NDArray[np.number]) -> Hashes:
    """Of float32, which hides the last digits that text loses. There is one missing value, and one zero."""
    with np.errstate(over="ignore"):
        return np.where(np.isnan(values), np.inf, values + 0.0).astype("<f4").view("<u4").astype(np.uint64)


def _placed(codes: Hashes, position: Hashes | np.uint64) -> Hashes:
    return pd.util.hash_array(codes ^ ((position + np.uint64(1)) << np.uint64(32)))
