"""The cuts at which a tree may split a column.

XGBoost's own lie on training values, and its last one just above the highest. A value that is rounded in service would
cross the first kind, and one beyond the last would follow the gaps. So costopt places them itself.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from costopt._base.arrays import Floats, Ints

FAR = np.float32(1e37)  # A cut at each end that no value passes.
FEWEST_CUTS = 3  # Two bins need one cut between them, and the two far ones.
MOST_ROWS = 20_000  # They give each of 256 bins enough rows to place its cut.
# Every later row falls in a date's last bin, so that bin has at least this share of the rows, and not a few by chance.
_LATEST_SHARE = 0.05
_TAIL_SHARES = 0.5 ** np.arange(1, 4)  # Of a bin. The first and the last bin are cut again at these.


def cuts_for(
    values: Floats,
    y: Ints,
    max_bin: int,
    levels: Mapping[int, Sequence[str]],
    hidden: Collection[int],
    dates: Collection[int] = (),
) -> Floats:
    """A matrix of `max_bin` rows, in which each column holds the cuts of that column of `values`, and then NaN.

    A column with the values 1, 2 and 4 gets -`FAR`, 1.5, 3 and `FAR`. Every class counts alike, so that the cuts are
    close where a rare class lies.

    The last three arguments name columns by position. A category, which has `levels`, gets only its highest code. Any
    other column that is `hidden`, which means that the trees may not use it, gets only 0, and so has a single bin. One
    of the `dates` gets no cut among its latest rows.
    """
    max_bin = max(max_bin, FEWEST_CUTS)
    weights = 1 / np.bincount(y)[y]
    cuts = np.full((max_bin, values.shape[1]), np.nan, np.float32)
    for position, column in enumerate(np.ascontiguousarray(values.T)):
        if position in levels:
            cuts[0, position] = max(len(levels[position]) - 1, 0)  # XGBoost gives a bin to each code up to the highest.
        elif position in hidden:
            cuts[0, position] = 0
        else:
            inner = _inner_cuts(column, weights, max_bin - 2)
            if position in dates and len(inner):
                inner = inner[inner <= np.nanquantile(column, 1 - _LATEST_SHARE)]
            in_order = [-FAR, *inner, FAR]
            cuts[: len(in_order), position] = in_order
    return cuts


def _inner_cuts(column: Floats, weights: Floats, most: int) -> Floats:
    """Up to `most` cuts, each half way between two neighbouring values of the column."""
    n_filled = np.count_nonzero(~np.isnan(column))
    order = np.argsort(column)[:n_filled]  # Gaps sort last.
    in_order = column[order]
    starts = np.flatnonzero(in_order[1:] > in_order[:-1]) + 1  # Where each value but the lowest begins.
    if len(starts) > most:
        weight_by_value = np.add.reduceat(weights[order], np.append(0, starts))
        starts = starts[_spread_out(weight_by_value, most)]
    below = in_order[starts - 1]
    above = in_order[starts]
    middles = below / 2 + above / 2
    # Two neighbouring floats have no number between them, so the cut is then the upper one.
    return np.where(middles > below, middles, above).clip(-FAR / 2, FAR / 2)


def _spread_out(weights: Floats, most: int) -> Ints:
    """Choose up to `most` distinct values after which to cut, so that the bins weigh alike, and give their positions.

    `weights` has the total weight of each distinct value, in order. Nine values of equal weight and `most` of 2 give
    [2, 5]: a cut after the third value, and one after the sixth. If there are cuts to spare, the first and the last bin
    are cut finer.
    """
    # A value that many rows share can fill only one bin, so its weight is capped at about a bin's. That lowers the
    # total, and with it a bin's weight, so it is done a few times.
    for _ in range(3):
        weights = np.minimum(weights, weights.sum() / most)
    has_cuts_to_spare = 2 * len(_TAIL_SHARES) < most / 4  # The two ends must take under a quarter of the cuts.
    tails = _TAIL_SHARES if has_cuts_to_spare else _TAIL_SHARES[:0]
    n_bins = most + 1 - 2 * len(tails)
    # A cut is wanted after each whole bin, and at the `tails`, such as half a bin from either end.
    bins_below_cuts = np.concatenate([tails, np.arange(1, n_bins), n_bins - tails])
    wanted_shares = bins_below_cuts / n_bins
    possible_shares = np.cumsum(weights)[:-1] / weights.sum()  # The share of the weight below a cut after each value.
    return np.unique(_nearest(possible_shares, wanted_shares))


def _nearest(in_order: Floats, wanted: Floats) -> Ints:
    """For each `wanted` number, the position of the nearest of these sorted ones."""
    midpoints = in_order[:-1] / 2 + in_order[1:] / 2
    return np.searchsorted(midpoints, wanted)


def with_far_rows(values: Any) -> Any:
    """Add two rows to a sparse matrix, with -`FAR` and `FAR` in every column that has any value.

    XGBoost then has a cut beyond each end. A sparse matrix has too many columns for costopt to place the other cuts.
    """
    is_used = sparse.csr_matrix(values.getnnz(axis=0)[None, :] > 0, dtype=np.float32)
    return sparse.vstack([values, -FAR * is_used, FAR * is_used], "csr", np.float32)


def at_cuts(values: Floats, cuts: Floats, levels: Collection[int]) -> Floats:
    """Copy `values` with each number lowered to the cut below it, so that XGBoost finds these very cuts by itself.

    `cuts` are from `cuts_for`. Gaps stay as they are, and so do the categories, whose positions are `levels`.
    """
    lowered = values.copy()
    for position in set(range(values.shape[1])).difference(levels):
        column = values[:, position]
        edges = cuts[~np.isnan(cuts[:, position]), position]
        below = edges[np.searchsorted(edges[1:], column, "right")]
        lowered[:, position] = np.where(np.isnan(column), np.nan, below)
    return lowered
