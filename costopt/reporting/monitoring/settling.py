"""Which of the known outcomes can be judged. Bad ones often come in first, and some decisions never get any."""

from typing import NamedTuple

import numpy as np

from costopt._base.arrays import Floats, Ints, Mask
from costopt.reporting.evaluating.figures import class_share
from costopt.reporting.monitoring.reading import UNKNOWN
from costopt.reporting.monitoring.tally import Watched

_KOLMOGOROV = 1.63  # Chance passes it one time in a hundred.
_CLEAR = 3.0  # Standard errors.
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
    waiting = sampled[(sampled.times <= until) & (sampled.sample.y == UNKNOWN)]
    if len(with_outcomes) and len(waiting) and not _are_alike(with_outcomes, waiting):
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
    """The last moment before outcomes thin out. Of later rows the bad outcomes may be in, and the good ones not."""
    moments, positions = np.unique(times, return_inverse=True)
    n_known = np.bincount(positions, is_known)
    n_rows = np.bincount(positions)
    while 0 < n_known.sum() < n_rows.sum():
        share = n_known.sum() / n_rows.sum()
        lead = np.cumsum(n_known - share * n_rows)
        if lead.max() < _KOLMOGOROV * np.sqrt(n_rows.sum() * share * (1 - share)):
            break
        n_known = n_known[: lead.argmax() + 1]
        n_rows = n_rows[: lead.argmax() + 1]
    if len(n_rows) == len(moments):
        return np.inf
    return float(moments[len(n_rows) - 1])


def _are_alike(with_outcomes: Watched, waiting: Watched) -> bool:
    """Whether the rows with an outcome are like those without, among the rows that got the same action."""
    usual = int(waiting.sample.proba.sum(axis=0).argmax())
    is_usual = with_outcomes.sample.y == usual
    if not is_usual.any():
        return False
    decisions = np.concatenate([with_outcomes.decisions, waiting.decisions])
    scores = np.concatenate([with_outcomes.sample.proba[:, usual], waiting.sample.proba[:, usual]])
    scores -= (np.bincount(decisions, scores) / np.bincount(decisions).clip(1))[decisions]
    known_scores = scores[: len(with_outcomes)]
    waiting_scores = scores[len(with_outcomes) :]
    gap = abs(waiting_scores.mean() - known_scores.mean())
    if gap > _CLEAR * scores.std() * np.sqrt(1 / len(with_outcomes) + 1 / len(waiting)):
        return False
    # If only the unusual outcomes are early, the rows that wait are more like the usual ones than like all.
    share = class_share(with_outcomes.sample, usual)
    seems_a_rise = share["differs"] and share["observed"] < share["expected"]
    return not (seems_a_rise and abs(waiting_scores.mean() - known_scores[is_usual].mean()) < gap)
