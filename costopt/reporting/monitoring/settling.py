"""Which of the known outcomes can be judged.

The known outcomes mislead if they are not like those that are still unknown. Three kinds are therefore left out:

1. Those of an action that hardly ever gets one. Nobody learns whether a declined loan would have been repaid.
2. Those of the latest rows, while many still wait. Frauds are reported before the other payments are called honest.
3. All of them, if one class seems to be heard of sooner throughout, as when only complaints are recorded.
"""

from typing import NamedTuple

import numpy as np

from costopt._base.arrays import Floats, Ints, Mask
from costopt.reporting.evaluating.class_shares import class_share
from costopt.reporting.monitoring.tally import Watched

_HARDLY_ANY = 0.01  # An action gets no outcomes if its rows have them less than this share as often as another's.
# Where this many outcomes are expected, chance gives none about once in 100 times, since exp(-4.5) is 0.011.
_FEWEST_EXPECTED = 4.5
# Kolmogorov's test: chance takes a running count this far ahead once in 200 times, since exp(-2 × 1.63²) is 0.005.
_KOLMOGOROV = 1.63
_LATEST_PART = 1 / 4  # This much of the rows after a fall in outcomes shows whether they have come back.
_MODEL_ERROR = 1.5  # A model may expect a third too few rows of a rare class, and 1 / (1 - 1/3) is 1.5.
_COUNTING_ERROR = 2  # A count passes its mean by so many standard errors about once in 40 times.


class Settled(NamedTuple):
    """The `rows` whose outcomes can be judged, and the positions of the `blind_actions`, which get no outcomes."""

    rows: Watched
    blind_actions: list[int]


def settled(sampled: Watched, with_outcomes: Watched) -> Settled:
    """Pick the rows of `with_outcomes` that can be judged.

    `sampled` is a random sample of all the rows, with or without an outcome. It shows which ones lack theirs.
    """
    if not _is_partly_known(sampled.has_outcome):
        return Settled(with_outcomes, [])

    blind_actions = actions_without_outcomes(sampled.decisions, sampled.has_outcome)
    sampled = sampled[~np.isin(sampled.decisions, blind_actions)]
    candidates = with_outcomes[~np.isin(with_outcomes.decisions, blind_actions)]

    last_moment = settled_until(sampled.times, sampled.has_outcome)
    if _is_one_class_heard_sooner(sampled[sampled.times <= last_moment]):
        no_rows = candidates[:0]
        return Settled(no_rows, blind_actions)
    return Settled(candidates[candidates.times <= last_moment], blind_actions)


def _is_partly_known(has_outcome: Mask) -> bool:
    """Whether some rows have an outcome and some have none."""
    return bool(has_outcome.any() and not has_outcome.all())


def actions_without_outcomes(decisions: Ints, has_outcome: Mask) -> list[int]:
    """The positions of the actions whose rows hardly ever get an outcome, and are too many for that to be chance."""
    n_rows = np.bincount(decisions)
    n_known = np.bincount(decisions, has_outcome)
    known_shares = n_known / n_rows.clip(1)
    has_hardly_any = known_shares < _HARDLY_ANY * known_shares.max()
    n_expected = n_rows * has_outcome.mean()
    return np.flatnonzero(has_hardly_any & (n_expected > _FEWEST_EXPECTED)).tolist()


class _Counts(NamedTuple):
    """For each of some moments, in time order: how many rows it has, and how many of those have an outcome."""

    n_rows: Ints
    n_known: Ints

    @property
    def known_share(self) -> float:
        return float(self.n_known.sum() / self.n_rows.sum())

    def during(self, moments: slice) -> "_Counts":
        return _Counts(self.n_rows[moments], self.n_known[moments])


def settled_until(times: Floats, has_outcome: Mask) -> float:
    """The last moment before outcomes become clearly rarer, or infinity if they never do.

    If all the rows of days 1 to 60 have an outcome, and few later ones do, it is day 60. Outcomes may thin out in
    several steps, so the rows before each fall are searched for an earlier one.
    """
    moments, moment_of_row = np.unique(times, return_inverse=True)
    counts = _Counts(np.bincount(moment_of_row), np.bincount(moment_of_row, has_outcome))
    last_moment = np.inf
    while True:
        n_before = _moments_before_fall(counts)
        if n_before is None or _have_come_back(counts, n_before):
            return last_moment
        last_moment = float(moments[n_before - 1])
        counts = counts.during(slice(n_before))


def _moments_before_fall(counts: _Counts) -> int | None:
    """How many moments come before the clearest fall in outcomes, or None if chance explains every fall.

    The fall is where the running count of outcomes is furthest ahead of what an even spread of them would give.
    """
    share = counts.known_share
    if not 0 < share < 1:
        return None
    n_ahead = np.cumsum(counts.n_known - share * counts.n_rows)
    standard_error = np.sqrt(counts.n_rows.sum() * share * (1 - share))
    if n_ahead.max() < _KOLMOGOROV * standard_error:
        return None
    return int(n_ahead.argmax()) + 1


def _have_come_back(counts: _Counts, n_before: int) -> bool:
    """Whether outcomes fell after `n_before` moments only for a while, as when those of a few days were lost.

    They have come back if the latest rows have them more nearly as often as the rows before the fall than those after.
    """
    before = counts.during(slice(n_before))
    after = counts.during(slice(n_before, None))
    n_rows_from_the_end = np.cumsum(counts.n_rows[::-1])
    n_latest_moments = int(np.searchsorted(n_rows_from_the_end, _LATEST_PART * after.n_rows.sum())) + 1
    latest = counts.during(slice(-n_latest_moments, None))
    return latest.known_share > (before.known_share + after.known_share) / 2


def _is_one_class_heard_sooner(rows: Watched) -> bool:
    """Whether some outcomes seem to come in sooner because of what they are, in all the rows or in one action's.

    Rows that wait for any other reason do no harm, since the known ones are judged by what was expected of just them.
    """
    usual_class = int(rows.sample.proba.sum(axis=0).argmax())
    rows_by_action = [rows[rows.decisions == action] for action in np.unique(rows.decisions)]
    return any(_does_waiting_explain_the_mix(part, usual_class) for part in [rows, *rows_by_action])


def _does_waiting_explain_the_mix(rows: Watched, usual_class: int) -> bool:
    """Whether the known outcomes have an unexpected mix of classes, which the waiting rows may put right.

    Outcomes are of two kinds here: the `usual_class`, and all others. The kind of which too many are known is called
    early, and the other kind late.
    """
    is_known = rows.has_outcome
    if not _is_partly_known(is_known):
        return False
    share = class_share(rows.sample.rows(is_known), usual_class)
    if not share.differs:
        return False

    chances_of_usual = rows.sample.proba[:, usual_class]
    is_usual = rows.sample.y[is_known] == usual_class
    if share.observed > share.expected:
        chances_of_late = 1 - chances_of_usual
        is_late = ~is_usual
    else:
        chances_of_late = chances_of_usual
        is_late = is_usual

    n_too_many = abs(share.observed - share.expected) * is_known.sum()
    if n_too_many > _most_early_outcomes(chances_of_late[~is_known]):
        return False
    return _look_late(chances_of_late[~is_known], chances_of_late[is_known], is_late)


def _most_early_outcomes(chances_of_late: Floats) -> float:
    """The most outcomes of the early kind that may fairly be expected of rows with these chances.

    If the waiting rows lack all of those, the known rows have as many too many. A larger surplus is a true change.
    """
    n_expected = (1 - chances_of_late).sum()
    return float(_MODEL_ERROR * n_expected + _COUNTING_ERROR * np.sqrt(n_expected))


def _look_late(waiting_chances: Floats, known_chances: Floats, is_late: Mask) -> bool:
    """Whether the waiting rows look more like the known rows of the late kind than like all the known rows.

    Rows are compared by their mean chance of being of the late kind. `is_late` marks those among the known rows.
    """
    if not is_late.any():
        return True
    distance_from_late = abs(waiting_chances.mean() - known_chances[is_late].mean())
    distance_from_all = abs(waiting_chances.mean() - known_chances.mean())
    return bool(distance_from_late < distance_from_all)
