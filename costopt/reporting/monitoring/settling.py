"""Which of the known outcomes can be judged. Bad ones often come in first, and some decisions never get any."""

from typing import NamedTuple

import numpy as np

from costopt._base.arrays import Floats, Ints, Mask
from costopt.reporting.evaluating.figures import class_share
from costopt.reporting.monitoring.reading import UNKNOWN
from costopt.reporting.monitoring.tally import Watched

_KOLMOGOROV = 1.63  # This is the critical value of Kolmogorov's test, which chance passes one time in a hundred.
_CLEAR = 3.0  # An action's lack of outcomes is clear from this many standard errors.
# Waiting rows may hold this multiple of the expected outcomes, as a model may expect a third too few of a rare class.
_MODEL_ERROR = 1.5
_HARDLY_ANY = 0.01  # An action whose rows have outcomes this much less often than another's is taken to get none.


class Settled(NamedTuple):
    """The `rows` whose outcomes can be judged, and the positions of the `blind_actions`, which get no outcomes."""

    rows: Watched
    blind_actions: list[int]


def settled(sampled: Watched, with_outcomes: Watched) -> Settled:
    """Pick the outcomes that can be judged, from a sample of all the rows and one of the rows with an outcome."""
    is_known = sampled.sample.y != UNKNOWN
    if is_known.all() or not is_known.any():
        return Settled(with_outcomes, [])
    blind_actions = _blind_actions(sampled.decisions, is_known)
    sampled = sampled[~np.isin(sampled.decisions, blind_actions)]
    until = settled_until(sampled.times, sampled.sample.y != UNKNOWN)
    with_outcomes = with_outcomes[(with_outcomes.times <= until) & ~np.isin(with_outcomes.decisions, blind_actions)]
    if _wait_by_outcome(sampled[sampled.times <= until]):
        with_outcomes = with_outcomes[:0]
    return Settled(with_outcomes, blind_actions)


def _blind_actions(decisions: Ints, is_known: Mask) -> list[int]:
    """The actions whose rows get no outcomes, such as a declined loan."""
    n_rows = np.bincount(decisions)
    n_known = np.bincount(decisions, is_known)
    shares = n_known / n_rows.clip(1)
    is_clear = n_rows * is_known.mean() > _CLEAR**2 / 2  # With fewer rows, it may have no outcome by chance.
    return np.flatnonzero(is_clear & (shares < _HARDLY_ANY * shares.max())).tolist()


def settled_until(times: Floats, is_known: Mask) -> float:
    """The last moment before known outcomes become clearly rarer, or infinity if they never do.

    Of later rows the bad outcomes may be in, and the good ones not. The rows are cut where the count of known outcomes
    is furthest ahead of an even spread, and cut again until chance explains what is left.
    """
    moments, positions = np.unique(times, return_inverse=True)
    n_known = np.bincount(positions, is_known)
    n_rows = np.bincount(positions)
    while 0 < n_known.sum() < n_rows.sum():
        share = n_known.sum() / n_rows.sum()
        n_ahead_of_even = np.cumsum(n_known - share * n_rows)
        if n_ahead_of_even.max() < _KOLMOGOROV * np.sqrt(n_rows.sum() * share * (1 - share)):
            break
        n_earlier = int(n_ahead_of_even.argmax()) + 1
        if _have_recovered(n_known, n_rows, n_earlier):
            break
        n_known = n_known[:n_earlier]
        n_rows = n_rows[:n_earlier]
    if len(n_rows) == len(moments):
        return np.inf
    return float(moments[len(n_rows) - 1])


def _have_recovered(n_known: Ints, n_rows: Ints, n_earlier: int) -> bool:
    """Whether outcomes thin out after the first `n_earlier` moments only for a while, as when some days' were lost.

    It is so if the last quarter of the later rows has a share of known outcomes that is nearer to the share before the
    cut than to the share after it. `n_known` and `n_rows` are counts by moment.
    """
    share_before = n_known[:n_earlier].sum() / n_rows[:n_earlier].sum()
    share_after = n_known[n_earlier:].sum() / n_rows[n_earlier:].sum()
    rows_to_the_end = np.cumsum(n_rows[::-1])
    n_latest = int(np.searchsorted(rows_to_the_end, n_rows[n_earlier:].sum() / 4)) + 1
    latest_share = n_known[-n_latest:].sum() / n_rows[-n_latest:].sum()
    return bool(latest_share > (share_before + share_after) / 2)


def _wait_by_outcome(rows: Watched) -> bool:
    """Whether one kind of outcome seems to come in sooner than the others, so that the known ones would mislead.

    This is asked of all the rows, and of each action's. Rows that wait for any other reason do no harm, since the known
    ones are judged by what was expected of just them.
    """
    usual_class = int(rows.sample.proba.sum(axis=0).argmax())
    parts = [rows] + [rows[rows.decisions == action] for action in np.unique(rows.decisions)]
    return any(_may_hide_a_difference(part, usual_class) for part in parts)


def _may_hide_a_difference(rows: Watched, usual_class: int) -> bool:
    """Whether the known outcomes differ from what was expected only because one kind of outcome may come in late.

    The two kinds are `usual_class` and all the others. The waiting rows must be enough to make up the difference, and
    must look like rows of the late kind.
    """
    is_known = rows.sample.y != UNKNOWN
    if is_known.all() or not is_known.any():
        return False
    share = class_share(rows.sample.rows(is_known), usual_class)
    if not share["differs"]:
        return False

    # The early outcomes are those of which there are too many, and the late ones are the others.
    late_chances = rows.sample.proba[:, usual_class]
    is_late = rows.sample.y[is_known] == usual_class
    if share["observed"] > share["expected"]:
        late_chances = 1 - late_chances
        is_late = ~is_late
    n_too_many = abs(share["observed"] - share["expected"]) * is_known.sum()
    n_early_expected = (1 - late_chances[~is_known]).sum()
    if n_too_many > _MODEL_ERROR * n_early_expected + 2 * np.sqrt(n_early_expected):
        return False
    if not is_late.any():
        return True

    # If the waiting rows are late ones, they look more like the late ones that are known than like all of those.
    waiting_chance = late_chances[~is_known].mean()
    from_late = abs(waiting_chance - late_chances[is_known][is_late].mean())
    from_all = abs(waiting_chance - late_chances[is_known].mean())
    return bool(from_late < from_all)
