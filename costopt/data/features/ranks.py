"""Ranks among a column's `knots`, which some saved models give their trees in place of its numbers."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from costopt._base.arrays import Floats

EXACT_IN_FLOAT64 = 2**53  # Above this, whole numbers begin to merge.
# Text and spreadsheets keep about 15 digits, so fractions that are closer than this are one value.
_ROUNDING = 1e-14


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
