"""Limits that are broken, and actions that are taken far more or less often than they were."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import logit

from costopt._base.arrays import Floats, Ints
from costopt.decisions.constraints.bounds import Bound
from costopt.decisions.constraints.kinds import constraint_in_words
from costopt.decisions.intervals import percent
from costopt.decisions.rule import row_costs
from costopt.model.parts import ModelParts
from costopt.model.profile import HeldOut
from costopt.reporting.limits import Limit, segments_to_judge
from costopt.reporting.monitoring.alerts import HARM_TO_LOOK, Alert
from costopt.reporting.monitoring.chance import Blocks, Check, grain_of
from costopt.reporting.monitoring.tally import Watched

# The final model's rates differ a little from the folds' models', so only odds that halve or double are told.
_LEAST_ODDS = 2.0


def rate_alerts(model: ModelParts, held_out: HeldOut, unit_size: float, rows: Watched) -> Iterator[Alert]:
    """An alert for each stretch of rows in which an action is taken far more or less often than in training.

    This can show a change that no single column does. No harm is known, so such an alert is only worth a look.
    """
    if held_out.rates is None:
        return
    usual = np.array(held_out.rates)
    blocks = Blocks.of(rows.times)
    expected = blocks.sums(rows.weights)[:, None] * usual.clip(1 / held_out.n_rows)
    seen = blocks.counts(rows.decisions, len(usual), rows.weights)
    # Each size of stretch has a likeness of values and one of gaps. Decisions have no gaps, so the first is taken.
    likeness = np.array(held_out.likeness).reshape(-1, 2)[:, :1]
    check = Check(blocks, seen, expected, expected, grain_of(rows.weights, unit_size), held_out.n_rows, likeness)
    for episode in check.episodes():
        rate = rows.sample.rows(episode.rows).rates(rows.decisions[episode.rows])[episode.side]
        usual_rate = usual[episode.side]
        if abs(logit(rate) - logit(usual_rate)) > np.log(_LEAST_ODDS):
            action = model.costs.actions[episode.side]
            message = f"{percent(rate)} of the rows get “{action}”, against {percent(usual_rate)} in training."
            yield Alert(None, "rate", message, HARM_TO_LOOK, *rows.ends(episode.rows), episode.is_current)


def limit_alerts(bounds: Sequence[Bound], held_out: HeldOut, unit_size: float, rows: Watched) -> Iterator[Alert]:
    """An alert for each stretch of rows that breaks a limit by more than chance.

    The harm is the excess, as a share of the limit's distance from 0 or from 1, whichever is nearer.
    """
    for bound in bounds:
        check = _check_of(bound, held_out, unit_size, rows)
        if check is None:
            continue
        for episode in check.episodes(len(bounds)):
            limit = Limit.of(bound, rows.sample.rows(episode.rows), rows.decisions[episode.rows])
            if limit.excess > 0:
                harm = limit.excess / max(min(limit.value, 1 - limit.value), 1e-9)
                whose = f" for {limit.segment}" if limit.segment else ""
                share = limit.share.as_percent()
                message = f"A limit is broken. {constraint_in_words(bound.constraint)}: it is {share}{whose}."
                yield Alert(None, "limit", message, harm, *rows.ends(episode.rows), episode.is_current)


def _check_of(bound: Bound, held_out: HeldOut, unit_size: float, rows: Watched) -> Check | None:
    """The check of one limit, or None if there is nothing to judge.

    Each segment is a side, which counts the rows that go against the limit. The limit is on the share of the `counted`
    rows among those in its `base`, as of the bad rows that are caught among all bad rows.
    """
    segments: dict[str, Ints] = {"": np.arange(len(rows))}
    if bound.key:  # The limit goes by a column.
        if bound.key not in rows.sample.context.codes:
            return None
        segments = segments_to_judge(bound, rows.sample)[0]
    if not segments:
        return None
    blocks = Blocks.of(rows.times)
    sides = np.full(len(rows), len(segments))
    for side, members in enumerate(segments.values()):
        sides[members] = side

    def sums_by_segment(cells: Floats) -> Floats:
        """The weight of the rows in these cells of the confusion table, by block and segment."""
        weights = rows.weights * row_costs(cells, rows.sample.y, rows.decisions)
        sums = blocks.counts(sides, len(segments) + 1, weights)
        return sums[:, :-1]  # The last column has the rows of no segment.

    counted = sums_by_segment(bound.counted)
    base = sums_by_segment(bound.base)
    grain = grain_of(rows.weights, unit_size)
    if bound.is_ratio:
        return _check_of_ratio(bound.value, blocks, counted, base, grain, held_out.n_rows)

    values = np.full(len(segments), bound.value)
    if bound.names_its_segments:
        values = np.array([bound.constraint.value[name] for name in segments])
    against = counted
    allowed = values
    if bound.sign < 0:  # A recall of at least 90% allows 10% of misses, and it is those that are counted.
        against = base - counted
        allowed = 1 - values
    allowed = allowed.clip(1 / held_out.n_rows)
    # A count among a fixed number of rows is binomial, and varies 1 - p times as much as a Poisson count.
    return Check(
        blocks,
        seen=against,
        least=np.zeros_like(base),
        most=allowed * base,
        grain=grain * (1 - allowed),
        n_held_out=held_out.n_rows,
    )


def _check_of_ratio(
    ratio: float, blocks: Blocks, counted: Floats, base: Floats, grain: float, n_held_out: float
) -> Check:
    """The check that each group's rate is at least `ratio` times the highest. A rate is `counted` over `base`."""
    sizes = base.sum(axis=0).clip(1e-300)
    rates = counted.sum(axis=0) / sizes
    lowest_allowed = ratio * rates.max()
    # The highest rate is measured too, so its error adds to each other group's.
    grains = grain * (1 + sizes / sizes[rates.argmax()]) * (1 - lowest_allowed)
    return Check(blocks, seen=counted, least=lowest_allowed * base, most=base, grain=grains, n_held_out=n_held_out)
