"""Ranks in place of numbers that XGBoost's float32 would merge, such as account numbers and epoch seconds.

Trees see only the order of values, so a rank among some training values, the knots, loses them nothing.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from costopt._base.arrays import Floats

EXACT_IN_FLOAT32, EXACT_IN_FLOAT64 = 2**24, 2**53  # Above these, whole numbers begin to merge.
# Four knots for each of XGBoost's 256 bins, from a sample that has twenty rows for each knot.
_MOST_KNOTS, _MOST_ROWS = 1024, 20_000
# Text and spreadsheets keep about 15 digits, so fractions that are closer than this are one value.
_ROUNDING = 1e-14


def knots_for(values: NDArray[Any]) -> tuple[float, ...]:
    """Empty if float32 keeps these values apart. Whole numbers past float64's precision come as Python's own."""
    present = values[values == values]
    if not len(present):
        return ()
    sample = np.sort(
        np.append(present[:: len(present) // _MOST_ROWS + 1], present[[present.argmin(), present.argmax()]])
    )
    distinct = np.unique(sample)
    if len(distinct) < 2 or not np.abs(distinct).max() < np.finfo(np.float32).max:
        return ()
    if _has_fractions(distinct):
        distinct = distinct[np.append(True, np.diff(distinct) > 10 * _ROUNDING * np.abs(distinct[1:]))]
    merged = np.diff(distinct.astype(np.float32)) == 0
    # A few of any long column of fractions merge by chance, which does no harm.
    if not merged.any() or (merged.mean() < 0.05 and not (np.abs(distinct[1:][merged]) >= EXACT_IN_FLOAT32).any()):
        return ()
    if len(distinct) > _MOST_KNOTS:
        # A value that many rows share is a quantile, and the value after it closes its interval.
        at = np.searchsorted(distinct, sample[np.linspace(0, len(sample) - 1, _MOST_KNOTS // 2).astype(int)])
        distinct = distinct[np.unique(np.clip([at, at + 1], 0, len(distinct) - 1))]
    return tuple(distinct.tolist())


def ranked(values: NDArray[Any], knots: Sequence[float]) -> Floats:
    """1 at the first knot, 2 at the second and so on. Between two it rises by up to a half, and so stays below."""
    if not knots:
        return values
    edges, present = np.array(knots, values.dtype), values == values
    found = np.where(present, values, edges[:1])
    passed = np.searchsorted(edges, found + _ROUNDING * np.abs(found) if _has_fractions(edges) else found, "right")
    # By the number of knots passed. Below the first knot and above the last, the rank does not rise.
    ranks, starts = np.append(0.5, np.arange(1, len(edges) + 1)), np.append(edges[:1], edges)
    widths = np.concatenate([[np.inf], np.diff(edges), [np.inf]])
    share = ((found - starts[passed]) / widths[passed]).astype(float, copy=False)
    return np.where(present, ranks[passed] + share.clip(0, 1) / 2, np.nan)


def rank_of(value: float, knots: Sequence[float], slack: float) -> float:
    """`ranked` for one value, without NumPy's fixed costs. `slack` is `slack_of` the knots."""
    if not knots or value != value:
        return value
    passed = bisect_right(knots, value + slack * abs(value))
    if passed in (0, len(knots)):
        return passed or 0.5
    return passed + min(max((value - knots[passed - 1]) / (knots[passed] - knots[passed - 1]), 0), 1) / 2


def slack_of(knots: Sequence[float]) -> float:
    """The share of itself by which a value may fall short of a knot, and still count as that knot."""
    return _ROUNDING if any(knot % 1 for knot in knots) else 0


def _has_fractions(values: NDArray[Any]) -> bool:
    return values.dtype != object and bool((values % 1 != 0).any())
