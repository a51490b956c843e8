"""How alike neighbouring rows are, which tells the monitor how far a stretch of rows may differ by chance.

In a feed that is sorted by branch, a hundred rows in a row say little more than one row does. The *likeness* is the
intraclass correlation ρ. A count over n neighbours varies 1 + (n − 1) ρ times as much as one over n random rows.
"""

import numpy as np

from costopt._base.arrays import Floats, Ints, normalised
from costopt.model.spreads import MISSING

STRETCHES = (32, 256, 2048)  # The numbers of neighbouring rows whose likeness is measured. Saved models depend on them.
_FEWEST_STRETCHES = 4  # A variance of fewer has a standard error as large as itself.
_LEAST_VARIANCE = 1e-9  # It stands for the variance of a column that has only one bin.


def likeness_of(bins: Ints, n_bins: int, y: Ints, is_ordered: bool = False) -> list[list[float]]:
    """A pair of likenesses from 0 to 1 for each size of `STRETCHES`: that of the values, and that of the gaps.

    `bins` has each row's bin. The last bin, at the position `MISSING` or -1, is for gaps. Sizes that the rows are too
    few for are left out. Each row is compared with its class's shares of the bins, since a file may be sorted by its
    label.
    """
    summing = _summing_matrix(n_bins, is_ordered)
    shares_by_class = _counts(y, bins, n_bins) / np.bincount(y).clip(1)[:, None]
    expected_by_class = shares_by_class @ summing
    n_classes = len(expected_by_class)
    class_shares = normalised(np.bincount(y).astype(float))
    variances_if_random = class_shares @ (expected_by_class * (1 - expected_by_class))

    likeness = []
    for size in STRETCHES:
        n_stretches = len(bins) // size
        if n_stretches < _FEWEST_STRETCHES:
            break
        stretch_of_row = np.repeat(np.arange(n_stretches), size)
        n_rows = len(stretch_of_row)
        counts = _counts(stretch_of_row, bins[:n_rows], n_bins) @ summing
        expected_counts = _counts(stretch_of_row, y[:n_rows], n_classes) @ expected_by_class
        variances = ((counts - expected_counts) ** 2).sum(axis=0) / (n_stretches - 1) / size
        in_values = _correlation(variances[:MISSING], variances_if_random[:MISSING], size, n_stretches)
        in_gaps = _correlation(variances[MISSING:], variances_if_random[MISSING:], size, n_stretches)
        likeness.append([in_values, in_gaps])
    return likeness


def _summing_matrix(n_bins: int, is_ordered: bool) -> Floats:
    """A matrix whose column i has 1 for the bins that count i adds up. That is bin i alone, unless they are ordered.

    Ordered bins drift together, so count i is then of all the bins up to i. The gaps always have a count of their own.
    """
    summing = np.eye(n_bins)
    if is_ordered:
        value_bins = np.arange(n_bins - 1)
        summing[:MISSING, :MISSING] = value_bins[:, None] <= value_bins
    return summing


def _correlation(variances: Floats, variances_if_random: Floats, size: int, n_stretches: int) -> float:
    """The likeness ρ, from how much more some counts varied among stretches of `size` rows than at random.

    Both kinds of variance are per row, with an entry for each count. An excess that chance explains is not counted.
    """
    inflation = variances.sum() / max(variances_if_random.sum(), _LEAST_VARIANCE)
    # A random order gives an inflation of 1. Over k stretches, that has a standard error of √(2 / (k − 1)).
    by_chance = 1 + np.sqrt(2 / (n_stretches - 1))
    correlation = np.clip((inflation - by_chance) / (size - 1), 0, 1)
    return round(float(correlation), 5)


def _counts(rows: Ints, columns: Ints, n_columns: int) -> Ints:
    """A table of how often each pair of a row and a column occurs."""
    n_rows = int(rows.max()) + 1
    return np.bincount(rows * n_columns + columns, minlength=n_rows * n_columns).reshape(n_rows, n_columns)
