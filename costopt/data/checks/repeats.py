"""Copies of rows, as from a join or from over-sampling, told apart from rows that are equal by chance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy import sparse

from costopt._base.advice import Advice
from costopt._base.arrays import Ints
from costopt._base.tables import Table, take_rows
from costopt.data.checks.row_hashes import Hashes, column_hashes, row_hashes
from costopt.data.schema.schema import Schema

_LEAST_SHARE = 0.05  # Fewer copies lower the cost by less than its interval could show.
_LEAST_SHARE_OF_CLASS = 0.3  # Over-sampling copies more of a class than this. Small classes of real tables reach 0.2.
_FEWEST_REPEATED = 8  # A few rows, such as those with every cell empty, repeat in most tables.
_TIMES_CHANCE = 3  # Columns depend on each other, so rows are equal more often than `chance_of_twin` says.
_MOST_ROWS_TRIED, _MOST_BANDS = 20_000, 32  # They bound the time and memory of `chance_of_twin`.
_MOST_ODDS = 4.0  # Or one pair that differs in a nearly constant column would excuse any number of copies.
_GROUPS = Advice("groups= (or --groups)", "--groups")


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

    def caution(self, splits: Sequence[tuple[Ints, Ints]]) -> list[str]:
        """Copies do no harm while the folds keep them together."""
        if not self.has_copies:
            return []
        rows, y = self.labelled, self.y
        is_known = np.concatenate([np.isin(rows[held], rows[train]) for train, held in splits])
        classes = np.concatenate([y[held] for _, held in splits])
        if not (np.bincount(classes, is_known) > _LEAST_SHARE * np.bincount(classes)).any():
            return []
        n_copies = round(pd.Series(rows).duplicated().mean() * self.n_rows)
        return [
            f"{'About ' * (len(rows) < self.n_rows)}{n_copies:,} of the {self.n_rows:,} rows repeat an earlier row, as "
            "after a join or over-sampling. Models were judged on copies of rows that they had learnt, so the "
            "estimated cost may be far too low. Drop the duplicates, or keep them in one fold with " + _GROUPS + "."
        ]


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
