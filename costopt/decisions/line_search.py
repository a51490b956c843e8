"""Exact search along one number t > 0, where each row takes the action a with the lowest fixed[a] + t × moving[a].

A threshold and a constraint's price both enter the rule this way. A row changes its action only where two of its lines
cross. So any total over the rows, such as their cost, is a step function of t, and one sort gives all its steps.
"""

from typing import NamedTuple

import numpy as np

from costopt._base.arrays import Floats, Ints, Mask

# Two values of t within this factor are the same but for rounding.
_SAME = 1 + 1e-12
# These stand for 0 and infinity, and their products stay finite.
_TINY = 1e-150
_HUGE = 1e150


class _Switches(NamedTuple):
    """The changes of decision as t grows: at `t[i]`, the row `rows[i]` goes from `before[i]` to `after[i]`."""

    t: Floats
    rows: Ints
    before: Ints
    after: Ints


class Line:
    """Every row's decision at every t, as a series of steps. `fixed` and `moving` are rows by actions.

    Step i runs from `edges[i]` to `edges[i + 1]`, and no row changes its decision inside a step. `reachable` marks the
    steps that have a width.
    """

    def __init__(self, fixed: Floats, moving: Floats) -> None:
        self._n_actions = fixed.shape[1]
        find_switches = _two_action_switches if self._n_actions == 2 else _envelope_switches
        self._first_decisions, switches = find_switches(fixed, moving)
        self._rows = switches.rows
        self._before = switches.before
        self._after = switches.after
        self._order = np.argsort(switches.t)
        self.edges = np.concatenate([[0.0], switches.t[self._order], [np.inf]])
        self.reachable = _reachable(self.edges)

    def totals(self, values: Floats) -> Floats:
        """For each step, the sum over rows of values[row, its decision]."""
        flat = values.ravel()
        offsets = self._rows * self._n_actions
        changes = flat[offsets + self._after] - flat[offsets + self._before]
        first_total = flat[np.arange(0, flat.size, self._n_actions) + self._first_decisions].sum()
        return np.cumsum(np.concatenate([[first_total], changes[self._order]]))


def _reachable(edges: Floats) -> Mask:
    """Which steps have a width. Rows that tie switch together, so the steps between them do not exist."""
    return edges[1:] > edges[:-1] * _SAME


def middle(low: float, high: float) -> float:
    """The t half-way between two others, measured in t / (1 + t), which is a probability for two classes."""
    low = min(low, _HUGE)
    high = min(high, _HUGE)
    # The complements are added up by themselves, since taking the probabilities from 1 would lose small ones.
    probabilities = low / (1 + low) + high / (1 + high)
    complements = 1 / (1 + low) + 1 / (1 + high)
    return float(np.clip(probabilities / complements, _TINY, _HUGE))


def widest_valley(edges: Floats, totals: Floats, allowed: np.ndarray | bool = True) -> tuple[float, float]:
    """The t in the middle of the widest run of `allowed` steps with the lowest total, and that total.

    `edges` and `totals` are those of a `Line`. Width is measured in t / (1 + t), so the last step's is finite too.
    """
    heights = np.where(_reachable(edges) & allowed, totals, np.inf)
    lowest = heights.min()
    rounding_error = 1e-12 * max(abs(totals[0]), abs(totals[-1]), 1.0)
    lowest_steps = np.flatnonzero(heights <= lowest + rounding_error)

    # A valley is a run of lowest steps, each of which starts where the one before it ends.
    follows_a_gap = edges[lowest_steps[1:]] > edges[lowest_steps[:-1] + 1] * _SAME
    starts_valley = np.concatenate([[True], follows_a_gap])
    ends_valley = np.roll(starts_valley, -1)
    starts = edges[lowest_steps[starts_valley]]
    ends = edges[lowest_steps[ends_valley] + 1]
    widest = np.argmax(1 / (1 + starts) - 1 / (1 + ends))
    return middle(starts[widest], ends[widest]), float(lowest)


def _two_action_switches(fixed: Floats, moving: Floats) -> tuple[Ints, _Switches]:
    """Each row's decision just above t = 0, and the switches. A row has one at most, where its two lines cross."""
    gap = fixed[:, 1] - fixed[:, 0]
    slope = moving[:, 1] - moving[:, 0]
    first_decisions = ((gap < 0) | ((gap == 0) & (slope < 0))).astype(np.intp)
    rows = np.flatnonzero(np.sign(gap) * np.sign(slope) < 0)
    with np.errstate(over="ignore"):
        crossings = np.minimum(-gap[rows] / slope[rows], _HUGE)
    return first_decisions, _Switches(crossings, rows, before=first_decisions[rows], after=1 - first_decisions[rows])


def _envelope_switches(fixed: Floats, moving: Floats) -> tuple[Ints, _Switches]:
    """Each row's decision just above t = 0, and the switches, for any number of actions.

    Each round finds the next switch of every row that has one left. A switch is always to an action with a smaller
    slope, so the rounds end.
    """
    is_lowest = fixed == fixed.min(axis=1, keepdims=True)
    first_decisions = np.where(is_lowest, moving, np.inf).argmin(axis=1)

    rows: Ints = np.arange(len(fixed))
    current = first_decisions
    last_t: Floats = np.zeros(len(fixed))
    rounds = []
    while len(rows):
        each = np.arange(len(rows))
        closing_speed = moving[each, current][:, None] - moving
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            crossings = np.where(closing_speed > 0, (fixed - fixed[each, current][:, None]) / closing_speed, np.inf)
        following = crossings.argmin(axis=1)
        next_t = np.maximum(crossings[each, following], last_t)

        switching = np.flatnonzero(next_t < _HUGE)
        switches = _Switches(next_t[switching], rows[switching], current[switching], following[switching])
        rounds.append(switches)

        # Only the rows that switched go on to the next round.
        rows = switches.rows
        current = switches.after
        last_t = switches.t
        fixed = fixed[switching]
        moving = moving[switching]
    return first_decisions, _Switches(*(np.concatenate(field) for field in zip(*rounds, strict=True)))
