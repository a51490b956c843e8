"""Exact search along one number t > 0, where each row decides argmin_a (fixed[a] + t × moving[a]).

A threshold and a constraint's price both enter the rule this way. Any total over the rows is then a step function of t.
"""

import numpy as np

from costopt._base.arrays import Floats, Ints

# Breakpoints this close together are one breakpoint, seen through rounding.
_SAME = 1 + 1e-12
_TINY, _HUGE = 1e-150, 1e150  # They stand for 0 and infinity, and their products stay finite.


class Line:
    """Step i runs from `edges[i]` to `edges[i + 1]`, and no row changes its decision inside a step."""

    def __init__(self, fixed: Floats, moving: Floats) -> None:
        self._n_actions = fixed.shape[1]
        switches = _two_action_switches if self._n_actions == 2 else _envelope_switches
        self._first, at, self._rows, self._before, self._after = switches(fixed, moving)
        self._order = np.argsort(at)
        self.edges = np.concatenate([[0.0], at[self._order], [np.inf]])
        self.reachable = _reachable(self.edges)

    def totals(self, values: Floats) -> Floats:
        """For each step, the sum over rows of values[row, its decision]."""
        flat, offsets = values.ravel(), self._rows * self._n_actions
        changes = flat[offsets + self._after] - flat[offsets + self._before]
        start = flat[np.arange(0, flat.size, self._n_actions) + self._first].sum()
        return np.cumsum(np.concatenate([[start], changes[self._order]]))


def _reachable(edges: Floats) -> np.ndarray:
    """Rows that tie switch together, so the steps between them do not exist."""
    return edges[1:] > edges[:-1] * _SAME


def middle(low: float, high: float) -> float:
    """The t half-way between two others, measured in t / (1 + t), which is a probability for two classes."""
    low, high = min(low, _HUGE), min(high, _HUGE)
    return float(np.clip((low / (1 + low) + high / (1 + high)) / (1 / (1 + low) + 1 / (1 + high)), _TINY, _HUGE))


def widest_valley(edges: Floats, totals: Floats, allowed: np.ndarray | bool = True) -> tuple[float, float]:
    """The middle of the widest run of steps with the lowest total, and that total."""
    heights = np.where(_reachable(edges) & allowed, totals, np.inf)
    lowest = heights.min()
    floor = np.flatnonzero(heights <= lowest + 1e-12 * max(abs(totals[0]), abs(totals[-1]), 1.0))
    starts_valley = np.concatenate([[True], edges[floor[1:]] > edges[floor[:-1] + 1] * _SAME])
    lows, highs = edges[floor[starts_valley]], edges[floor[np.roll(starts_valley, -1)] + 1]
    widest = np.argmax(1 / (1 + lows) - 1 / (1 + highs))
    return middle(lows[widest], highs[widest]), float(lowest)


def _two_action_switches(fixed: Floats, moving: Floats) -> tuple[Ints, Floats, Ints, Ints, Ints]:
    gap, slope = fixed[:, 1] - fixed[:, 0], moving[:, 1] - moving[:, 0]
    first = ((gap < 0) | ((gap == 0) & (slope < 0))).astype(np.intp)
    rows = np.flatnonzero(np.sign(gap) * np.sign(slope) < 0)
    with np.errstate(over="ignore"):
        return first, np.minimum(-gap[rows] / slope[rows], _HUGE), rows, first[rows], 1 - first[rows]


def _envelope_switches(fixed: Floats, moving: Floats) -> tuple[Ints, Floats, Ints, Ints, Ints]:
    """Walk every row's lower envelope at once. Each switch is to an action with a smaller slope, so it ends."""
    first = np.where(fixed == fixed.min(axis=1, keepdims=True), moving, np.inf).argmin(axis=1)
    rows, current, reached = np.arange(len(fixed)), first, np.zeros(len(fixed))
    found = []
    while len(rows):
        own = np.arange(len(rows))
        descent = moving[own, current][:, None] - moving
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            crossings = np.where(descent > 0, (fixed - fixed[own, current][:, None]) / descent, np.inf)
        following = crossings.argmin(axis=1)
        at = np.maximum(crossings[own, following], reached)
        going = np.flatnonzero(at < _HUGE)
        found.append((at[going], rows[going], current[going], following[going]))
        rows, current, reached, fixed, moving = rows[going], following[going], at[going], fixed[going], moving[going]
    at, rows, before, after = (np.concatenate(part) for part in zip(*found, strict=True))
    return first, at, rows, before, after
