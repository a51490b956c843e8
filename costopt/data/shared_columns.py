"""Columns that together name a unit, where no single one does: a person's age, height and district, on every visit."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from costopt._base.arrays import Ints

_MOST_COLUMNS = 40  # Those with the most values tell units apart best, and a few of them are enough.
_N_STARTS = 4  # The column with the most values may be one that varies within a unit, so several are tried.
_MOST_ROWS = 20_000  # They bound the time that a large table takes.
_TIMES_CHANCE = 2  # A column that varies within a unit keeps only about as many pairs as chance does.


def shared_columns(columns: Mapping[str, pd.Series], n_distinct: Mapping[str, int]) -> Iterator[Sequence[str]]:
    """Sets of columns in which far more pairs of rows are equal than chance explains."""
    names = sorted(columns, key=lambda name: -n_distinct[name])[:_MOST_COLUMNS]
    tried: set[str] = set()
    for start in names[:_N_STARTS]:
        if start in tried:
            continue
        shared = _grown_from(start, names, columns)
        tried.update(shared)
        if len(shared) > 1:
            yield shared


def _grown_from(start: str, names: Sequence[str], columns: Mapping[str, pd.Series]) -> list[str]:
    """Grow a set of columns from `start`, and give their names.

    Another column joins if the pairs of rows that are equal so far are equal in it far more often than chance explains.
    """
    codes = pd.factorize(columns[start], use_na_sentinel=False)[0]
    # The sample has all the rows of some values, so that no unit is cut.
    rows = np.flatnonzero(codes % (len(codes) // _MOST_ROWS + 1) == 0)
    codes = codes[rows]
    n_pairs = _n_equal_pairs(codes)

    shared = [start]
    for name in names:
        if name == start or not n_pairs:
            continue
        other_codes = pd.factorize(columns[name].iloc[rows], use_na_sentinel=False)[0]
        by_chance = _n_equal_pairs(other_codes) / (len(rows) * (len(rows) - 1) / 2)
        both = pd.factorize(codes * np.int64(len(rows)) + other_codes)[0]
        n_kept = _n_equal_pairs(both)
        if n_kept > _TIMES_CHANCE * by_chance * n_pairs:
            shared.append(name)
            codes = both
            n_pairs = n_kept
    return shared


def _n_equal_pairs(codes: Ints) -> float:
    """Count the pairs of rows that have the same code."""
    sizes = np.bincount(codes).astype(float)
    return float(sizes @ (sizes - 1) / 2)
