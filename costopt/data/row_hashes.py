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

# A table has copies if this share of its distinct rows repeats, or the next share of one class's.
_LEAST_SHARE = 0.05  # Fewer copies lower the cost by less than its interval could show.
_LEAST_SHARE_OF_CLASS = 0.3  # Over-sampling copies more of a class than this. Small classes of real tables reach 0.2.
_FEWEST_REPEATED = 8  # A few rows, such as those with every cell empty, repeat in most tables.
_TIMES_CHANCE = 3  # Columns depend on each other, so rows are equal more often than `chance_of_twin` says.
# These two bound the time and memory of `chance_of_twin`.
_MOST_ROWS_TRIED = 20_000
_MOST_BANDS = 32
_MOST_ODDS = 4.0  # Without it, one pair that differs in a nearly constant column would excuse any number of copies.
_MOST_KEPT = 32_768  # At 4 bytes each, that is 128 kB. Of a million training rows, it is still three in a hundred.
_LEAST_OLD = 0.01  # Fewer old rows lower a cost by less than a hundredth.
_STANDARD_ERRORS = 4  # Chance puts a normal count so far above its mean about once in 30,000 times.
_SPARSE_BANDS = 32  # A sparse matrix may have a million columns, so they are hashed in this many bands.

Hashes: TypeAlias = NDArray[np.uint64]


@dataclass(frozen=True, eq=False)
class HashedRows:
    """The hash and the class of each of a table's `n_rows` rows.

    For a large table they may be those of a sample, which has either all of a row's copies or none.
    """

    hashes: Hashes
    y: Ints
    n_rows: int
    chance_among: Callable[[int], float]  # `chance_of_twin` for so many rows. It is slow, so it waits until needed.

    @classmethod
    def of(cls, schema: Schema, table: Table, y: Ints) -> "HashedRows":
        features = schema.select(table)
        return cls(row_hashes(schema, features), y, len(y), partial(chance_of_twin, schema, features, y))

    @cached_property
    def chance(self) -> float:
        """How many of the table's rows would equal a given one by chance."""
        return self.chance_among(self.n_rows)

    @cached_property
    def labelled(self) -> Hashes:
        """A hash of each row together with its class."""
        return self.hashes + self.y.astype(np.uint64)

    @cached_property
    def has_copies(self) -> bool:
        """Whether far more of the distinct rows, or of one class's, repeat than chance explains."""
        _, first_rows, counts = np.unique(self.labelled, return_index=True, return_counts=True)
        repeated_by_class = np.bincount(self.y[first_rows], counts > 1)
        distinct_by_class = np.bincount(self.y[first_rows])
        n_repeated = repeated_by_class.sum()
        if n_repeated < _FEWEST_REPEATED:
            return False
        share = n_repeated / len(first_rows)
        share_by_class = repeated_by_class / np.maximum(distinct_by_class, 1)
        largest_class_share = share_by_class[repeated_by_class >= _FEWEST_REPEATED].max(initial=0)
        excess = max(share - _LEAST_SHARE, largest_class_share - _LEAST_SHARE_OF_CLASS)
        return bool(excess > 0 and excess > _TIMES_CHANCE * self.chance)


def chance_of_twin(schema: Schema, features: Table, y: Ints, n_rows: int) -> float:
    """How many of `n_rows` rows like these would equal a given one by chance.

    Where rows are equal by chance, many more are equal but for a few columns. Copies have no such near misses. So each
    block of columns is left out in turn, and the pairs that then become equal are multiplied by the odds that two rows
    agree in that block. The block that predicts the most equal pairs gives the answer. The label counts as a column.
    """
    rows = np.sort(np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS_TRIED])
    bands = _bands_and_label(schema, take_rows(features, rows), y[rows])
    distinct_hashes, distinct_rows = np.unique(bands.sum(axis=0), return_index=True)

    # Each band is a block. A one-hot column follows from its neighbours, so halves and quarters are blocks too.
    blocks = list(bands[:, distinct_rows])
    for n_parts in (2, 4):
        blocks += [part.sum(axis=0) for part in np.array_split(bands[:-1, distinct_rows], n_parts)]

    n_distinct = len(distinct_hashes)
    n_pairs = n_distinct * (n_distinct - 1.0) / 2
    expected_pairs = 0.0
    for block in blocks:
        n_agreeing = _equal_pairs(block)
        odds_of_agreeing = min(n_agreeing / max(n_pairs - n_agreeing, 1), _MOST_ODDS)
        n_near_misses = _equal_pairs(distinct_hashes - block)
        expected_pairs = max(expected_pairs, n_near_misses * odds_of_agreeing)
    # Each pair gives two rows a twin, and a row's twins grow in step with the table.
    return 2 * expected_pairs / n_distinct * n_rows / len(rows)


def _bands_and_label(schema: Schema, features: Table, y: Ints) -> Hashes:
    """An array of (bands + 1, rows): the hashes of each band, which is some of the columns, and last the labels."""
    n_columns = len(schema.columns)
    n_bands = min(n_columns, _MOST_BANDS)
    bands = np.zeros((n_bands + 1, len(y)), np.uint64)
    for position, hashes in enumerate(column_hashes(schema, features)):
        if sparse.issparse(features):
            bands[position % n_bands] += hashes
        else:
            bands[position * n_bands // n_columns] += hashes
    bands[-1] = y
    return bands


def _equal_pairs(values: Hashes) -> float:
    """How many pairs of these values are equal."""
    _, counts = np.unique(values, return_counts=True)
    return float(counts @ (counts - 1.0) / 2)


def is_sampled(hashes: Hashes, n_rows: int) -> NDArray[np.bool_]:
    """Which rows are in a sample of about `_MOST_KEPT` from a table of `n_rows`.

    The hash decides, so that every partition keeps the same rows, with all their copies.
    """
    largest_kept = min(2**64 * _MOST_KEPT // n_rows, 2**64 - 1)
    return hashes <= np.uint64(largest_kept)


@dataclass(frozen=True, eq=False)
class TrainingHashes:
    """What a model keeps of its `n_rows` training rows, to recognise them if it is judged on them later."""

    digests: NDArray[np.uint32]  # 32 bits of the hashes of some of those rows.
    n_rows: int
    known: float  # The chance that a training row is among the digests.
    by_chance: float  # The chance that a new row is.

    @classmethod
    def of(cls, rows: HashedRows) -> "TrainingHashes | None":
        """The record of these rows, or None if rows are so often equal by chance that a match says nothing."""
        hashes, counts = np.unique(rows.hashes[is_sampled(rows.hashes, rows.n_rows)], return_counts=True)
        if rows.has_copies:
            kept_hashes = hashes
            share_kept = counts.sum() / rows.n_rows
            by_chance = share_kept * rows.chance
        else:
            # A row that came twice will come again, so only the others are kept. By Good and Turing's estimate, a new
            # row equals one that came once as often as a training row is one of a pair.
            kept_hashes = hashes[counts == 1]
            share_kept = len(kept_hashes) / rows.n_rows
            by_chance = 2 * np.count_nonzero(counts == 2) / rows.n_rows
        if share_kept <= 2 * by_chance:  # A match must be over twice as likely for an old row as for a new one.
            return None
        return cls(np.sort(kept_hashes.astype(np.uint32)), rows.n_rows, float(share_kept), float(by_chance))

    def matches(self, schema: Schema, X: Table) -> NDArray[np.bool_]:
        """Which rows of X are among the digests."""
        features = schema.select(schema.inputs.align(X))
        is_match = np.isin(row_hashes(schema, features).astype(np.uint32), self.digests)
        if not isinstance(features, pd.DataFrame):
            return is_match
        # An older model ranks a column among its `knots`, which are values of training. All values beyond those have
        # one rank, and so one hash. A row with such a value is new.
        for position, column_type in enumerate(schema.columns):
            if isinstance(column_type, Quantity) and column_type.knots:
                values = column_type.floats(features.iloc[:, position])
                within_range = values.clip(float(column_type.knots[0]), float(column_type.knots[-1]))
                # The tolerance allows for the last digits that text loses.
                is_match &= np.isclose(values, within_range, rtol=1e-12, atol=0, equal_nan=True)
        return is_match

    def caution(self, n_matches: int, n_given: int, model: str = "the model") -> list[str]:
        """A list of one warning if `n_matches` among `n_given` rows are too many for new rows, or else an empty one."""
        # The chance is never 0, even if no training row came twice. Digests may also collide.
        chance = self.by_chance + 1 / self.n_rows + len(self.digests) / 2**32
        # That chance was itself counted from the training rows, which adds to the error.
        standard_error = np.sqrt(n_given * chance * (1 + 2 * n_given / self.n_rows))
        most_by_chance = n_given * chance + _STANDARD_ERRORS * standard_error + 1

        excess_matches = n_matches - n_given * self.by_chance
        n_old = min(round(excess_matches / (self.known - self.by_chance)), n_given)
        if n_matches <= most_by_chance or n_old < _LEAST_OLD * n_given:
            return []
        is_estimate = self.known < 1 or self.by_chance > 0
        about = "About " if is_estimate else ""
        return [
            f"{about}{n_old:,} of these {n_given:,} rows are among those that {model} was trained on, so it looks "
            "better and surer here than it will on new ones. Use only rows that were kept out of its training."
        ]

    def to_json(self) -> dict[str, Any]:
        return {"n_rows": self.n_rows, "known": self.known, "by_chance": self.by_chance}

    @classmethod
    def from_json(cls, stored: dict[str, Any], digests: bytes) -> "TrainingHashes":
        rows = cls(np.frombuffer(digests, "<u4"), stored["n_rows"], stored["known"], stored["by_chance"])
        if not (rows.n_rows >= 1 and 0 <= rows.by_chance < rows.known <= 1):
            raise ValueError("training_rows is not valid")
        return rows


def row_hashes(schema: Schema, features: Table) -> Hashes:
    """Each row's hash, which is the sum of its columns' hashes. Subtracting one of those leaves that column out.

    A row has one hash however it was typed or stored. Saved models hold such hashes, so they must not change.
    """
    return sum(column_hashes(schema, features), np.zeros(features.shape[0], np.uint64))


def column_hashes(schema: Schema, features: Table) -> Iterator[Hashes]:
    """The hashes of each column's cells in turn, or for a sparse matrix those of each band of columns."""
    if schema.is_sparse:
        yield from _band_hashes(schema.encoder.transform(features))
        return
    if sparse.issparse(features) and isinstance(schema.columns[0], RawColumn):
        yield from _band_hashes(features)
        return
    frame = pd.DataFrame(features.toarray()) if sparse.issparse(features) else features
    for position, column_type in enumerate(schema.columns):
        codes = _cell_codes(column_type, frame.iloc[:, position])
        yield _hashed_with_position(codes, np.uint64(position))


def _band_hashes(values: Table) -> Iterator[Hashes]:
    """For each band of a sparse matrix, the sum of each row's hashes in it. The columns take turns among the bands."""
    n_rows, n_columns = values.shape
    cells = values.tocoo()
    cell_hashes = _hashed_with_position(_bits(cells.data), cells.col.astype(np.uint64))
    cell_bands = cells.col % _SPARSE_BANDS
    for band in range(min(n_columns, _SPARSE_BANDS)):
        is_in_band = cell_bands == band
        sums = np.zeros(n_rows, np.uint64)
        np.add.at(sums, cells.row[is_in_band], cell_hashes[is_in_band])
        yield sums


def _cell_codes(column_type: ColumnType, column: pd.Series) -> Hashes:
    """A whole number for each cell, which is the same for cells that mean the same."""
    if _has_codes(column_type):
        return _bits(column_type.encode(column_type.parse(column))[0])
    if isinstance(column_type, RawColumn) and column.dtype.kind in "biuf":
        return _bits(column.to_numpy(float, na_value=np.nan))

    may_hold_lists = column.dtype == object and infer_dtype(column) != "string"
    hashable_cells = column.map(trimmed_level, "ignore") if may_hold_lists else column
    positions, distinct_cells = pd.factorize(hashable_cells)
    # A missing cell has the position -1, and so gets the empty text at the end.
    texts = np.array([*map(trimmed_level, distinct_cells), ""], object)
    return pd.util.hash_array(texts, categorize=False)[positions]


def _has_codes(column_type: ColumnType) -> bool:
    """Whether the schema turns such cells into numbers.

    It does not for free text, for a category without levels, or for a column that is kept as a preprocessor gets it.
    """
    if isinstance(column_type, RawColumn | TextColumn):
        return False
    if isinstance(column_type, CategoryColumn):
        return bool(column_type.levels) and not column_type.values
    return True


def _bits(values: NDArray[np.number]) -> Hashes:
    """The bits of each value as a float32, which hides the last digits that text loses."""
    with np.errstate(over="ignore"):
        # Equal values need equal bits. NaN has many forms, and adding 0.0 turns -0.0 into 0.0.
        canonical = np.where(np.isnan(values), np.inf, values + 0.0)
        return canonical.astype("<f4").view("<u4").astype(np.uint64)


def _hashed_with_position(codes: Hashes, position: Hashes | np.uint64) -> Hashes:
    """Hash the codes with their column's position, so that two columns cannot swap their values unseen."""
    position_bits = (position + np.uint64(1)) << np.uint64(32)
    return pd.util.hash_array(codes ^ position_bits)
