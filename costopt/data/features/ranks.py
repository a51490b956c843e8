"""Ranks, which models of older releases give their trees in place of a column's numbers.

A column's `knots` are some of its training values, in order. With the knots 10, 20 and 40, the value 20 has the rank 2.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from costopt._base.arrays import Floats

# Text and spreadsheets keep about 15 digits, so fractions that are closer than this are one value.
_ROUNDING = 1e-14
_BELOW_ALL_KNOTS = 0.5  # Any rank under 1, which is that of the first knot, would do. Saved models expect this one.


def ranked(values: NDArray[Any], knots: Sequence[float]) -> Floats:
    """Each value's rank: 1 at the first knot, 2 at the second, and so on.

    Between two knots the rank rises by up to a half, so it stays below that of the next. Below the first knot and
    above the last it is constant. A gap stays a gap.
    """
    if not knots:
        return values
    edges = np.array(knots, values.dtype)
    is_present = values == values  # Unlike `np.isnan`, this also takes Python's long integers.
    filled = np.where(is_present, values, edges[:1])
    if _has_fractions(edges):
        n_passed = np.searchsorted(edges, filled + _ROUNDING * np.abs(filled), "right")
    else:
        n_passed = np.searchsorted(edges, filled, "right")

    # These tables have an entry for each number of knots that a value can have passed.
    ranks = np.append(_BELOW_ALL_KNOTS, np.arange(1, len(edges) + 1))
    starts = np.append(edges[:1], edges)
    widths = np.concatenate([[np.inf], np.diff(edges), [np.inf]])

    share_of_step = ((filled - starts[n_passed]) / widths[n_passed]).astype(float, copy=False)
    return np.where(is_present, ranks[n_passed] + share_of_step.clip(0, 1) / 2, np.nan)


def rank_of(value: float, knots: Sequence[float], slack: float) -> float:
    """`ranked` for one value, without NumPy's fixed costs. `slack` is what `slack_of(knots)` gives."""
    is_gap = value != value
    if not knots or is_gap:
        return value
    n_passed = bisect_right(knots, value + slack * abs(value))
    if n_passed == 0:
        return _BELOW_ALL_KNOTS
    if n_passed == len(knots):
        return n_passed
    start = knots[n_passed - 1]
    share_of_step = (value - start) / (knots[n_passed] - start)
    return n_passed + min(max(share_of_step, 0), 1) / 2


def slack_of(knots: Sequence[float]) -> float:
    """The share of itself by which a value may fall short of a knot, and still count as that knot."""
    return _ROUNDING if any(knot % 1 for knot in knots) else 0


def _has_fractions(values: NDArray[Any]) -> bool:
    return values.dtype != object and bool((values % 1 != 0).any())
