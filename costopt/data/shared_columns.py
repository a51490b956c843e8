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
    """Yield lists of two or more names, of columns in all of which far more pairs of rows agree than chance explains.

    `n_distinct` is each column's number of values.
    """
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
    # A large table is sampled by taking all the rows of some of the values, so that no unit is split.
    rows = np.flatnonzero(codes % (len(codes) // _MOST_ROWS + 1) == 0)
    codes = codes[rows]
    n_pairs = _n_equal_pairs(codes)

    shared = [start]
    for name in names:
        if name == start or not n_pairs:
            continue
        other_codes = pd.factorize(columns[name].iloc[rows], use_na_sentinel=False)[0]
        n_all_pairs = len(rows) * (len(rows) - 1) / 2
        chance_of_agreeing = _n_equal_pairs(other_codes) / n_all_pairs
        joint_codes = pd.factorize(codes * np.int64(len(rows)) + other_codes)[0]  # One for each pair of codes.
        n_kept = _n_equal_pairs(joint_codes)
        if n_kept > _TIMES_CHANCE * chance_of_agreeing * n_pairs:
            shared.append(name)
            codes = joint_codes
            n_pairs = n_kept
    return shared


def _n_equal_pairs(codes: Ints) -> float:
    """Count the pairs of rows that have the same code."""
    sizes = np.bincount(codes).astype(float)
    return float(sizes @ (sizes - 1) / 2)
