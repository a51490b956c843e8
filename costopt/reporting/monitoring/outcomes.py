"""Known outcomes beside what the model expected of just those rows, and what would mend a difference."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from costopt._base.arrays import Floats, mean, row_sums
from costopt.decisions.intervals import Estimate, cost_interval, percent
from costopt.decisions.rule import decision_costs, regret
from costopt.model.parts import ModelParts
from costopt.model.profile import HeldOut
from costopt.model.updating import recalibrated
from costopt.reporting.monitoring.alerts import HARM_TO_LOOK, Alert
from costopt.reporting.monitoring.chance import Blocks, Check, grain_of
from costopt.reporting.monitoring.tally import Watched
from costopt.reporting.savings import Saving

_REGRET = 0  # The first side is the cost of mistakes, and each class's rows follow.
_NEW_STUDY = (
    "Check that the columns and the outcomes still mean what they did. "
    "Run a new study that includes these rows if so, and promote it if compare finds it cheaper on later ones."
)
# If recalibrating leaves less than this share of the calibration's slope, the model has lost its ranking of the rows,
# which is more than a move in the classes' mix.
_LEAST_SLOPE_KEPT = 0.6


class _Regrets(NamedTuple):
    """What each row's decision cost above the best one: as `seen`, and as the model `expected`.

    `squares` has the square of `seen` plus its expected square. It shows how large single mistakes are, and so how
    unevenly their sum comes.
    """

    seen: Floats
    expected: Floats
    squares: Floats


def outcome_alerts(
    model: ModelParts, held_out: HeldOut, unit_size: float, rows: Watched, are_all_actions: bool
) -> Iterator[Alert]:
    """An alert for each stretch of outcomes that the model did not expect, with advice.

    `rows` are in time order. Unless they `are_all_actions`, some decisions never get an outcome. `unit_size` is the
    mean size of training's units. The harm is the rise in the cost of mistakes, or what recalibrating would save if
    that is more, as a share of what the mistakes were expected to cost.
    """
    regrets = _regrets(held_out, rows)
    weights = rows.weights
    for episode in _check_of(rows, regrets, held_out, unit_size).episodes():
        usual = max(mean(regrets.expected[episode.rows], weights[episode.rows]), 1e-300)
        rise = mean(regrets.seen[episode.rows], weights[episode.rows]) - usual
        gain = _gain_of_recalibrating(model, rows[episode.rows], are_all_actions)
        saved = 0.0 if gain is None else gain.value
        harm = max(rise, saved) / usual
        is_of_one_class = np.ptp(rows.sample.y[episode.rows]) == 0
        if is_of_one_class:  # The other outcomes may have stopped coming in.
            harm = max(harm, HARM_TO_LOOK)

        kind = "outcomes"
        sentences = []
        if rise > HARM_TO_LOOK * usual:
            kind = "cost"
            sentences.append(_rise_in_words(rows[episode.rows], rise))
        sentences.append(_mix_in_words(model, rows[episode.rows], episode.side))
        if episode.is_current:
            sentences.append(_advice(gain))
        yield Alert(None, kind, " ".join(sentences), harm, *rows.ends(episode.rows), episode.is_current)


def _check_of(rows: Watched, regrets: _Regrets, held_out: HeldOut, unit_size: float) -> Check:
    """Make the check of whether mistakes cost no more than expected, and each class is as common as expected."""
    blocks = Blocks.of(rows.times)
    weights = rows.weights
    proba = rows.sample.proba
    n_blocks = len(blocks.sizes)
    n_classes = proba.shape[1]
    seen_by_class = blocks.counts(rows.sample.y, n_classes, weights)
    least_by_class = blocks.sums(weights[:, None] * proba)
    most_by_class = blocks.sums(weights[:, None] * proba.clip(1 / held_out.n_rows))

    # A grain is the size of one event in a sum: a row for a class's count, and a typical mistake's cost for the regret.
    grains = np.full((n_blocks, 1 + n_classes), grain_of(weights, unit_size))
    amounts = blocks.sums(weights * (regrets.seen + regrets.expected))
    grains[:, _REGRET] = unit_size * blocks.sums(weights**2 * regrets.squares) / amounts.clip(1e-300)
    return Check(
        blocks,
        seen=np.column_stack([blocks.sums(weights * regrets.seen), seen_by_class]),
        least=np.column_stack([np.zeros(n_blocks), least_by_class]),
        most=np.column_stack([blocks.sums(weights * regrets.expected), most_by_class]),
        grain=grains,
        n_held_out=held_out.n_rows,
    )


def _regrets(held_out: HeldOut, rows: Watched) -> _Regrets:
    """Work out each row's regrets. What is expected allows for how oversure the model was on its held-out rows."""
    # This is the regret of each row's decision, for each class that the row might have.
    by_class = decision_costs(regret(rows.sample.costs), rows.decisions)
    seen = by_class[np.arange(len(rows)), rows.sample.y]
    # No number of held-out rows shows that a mistake cannot happen.
    chances = held_out.oversure * rows.sample.proba + 1 / held_out.n_rows / by_class.shape[1]
    expected = row_sums(chances * by_class)
    expected_squares = row_sums(chances * by_class**2)
    return _Regrets(seen, expected, squares=seen**2 + expected_squares)


def _gain_of_recalibrating(model: ModelParts, rows: Watched, are_all_actions: bool) -> Estimate | None:
    """What recalibrating would have saved per row, or None if it is not clearly a gain or cannot be advised.

    Each half of the rows is decided by the model as recalibrated on the other half.
    """
    if model.constraints and not are_all_actions:
        return None  # The limits would be solved again on rows that are not like all.
    calibration = model.decider.calibration
    decisions = rows.decisions.copy()
    is_even = np.arange(len(rows)) % 2 == 0
    for is_decided in (is_even, ~is_even):
        half = rows.sample.rows(is_decided)
        if len(np.unique(half.y)) < 2:
            return None
        try:
            renewed = recalibrated(replace(model, profile=None), rows.sample.rows(~is_decided))
        except ValueError:
            return None  # It is refused, as it is for MetaCost.
        if renewed.decider.calibration.slope < _LEAST_SLOPE_KEPT * calibration.slope:
            return None  # A broken column can do that too, and then a flattened model would outlast the fault.
        # Undoing the old calibration gives back the model's own scores.
        margins = (np.log(half.proba.clip(1e-300)) - calibration.bias) / calibration.slope
        proba = renewed.decider.calibration.proba(margins)
        decisions[is_decided] = renewed.decider.decide(margins, proba, half.costs, half.context)
    gain = Saving.of(rows.sample, decisions, rows.decisions).per_row
    if gain.low > 0:
        return gain
    return None


def _rise_in_words(rows: Watched, rise: float) -> str:
    """A sentence on what these rows cost, and on what the model expected, which is `rise` less per row."""
    cost = cost_interval(rows.sample, rows.decisions)
    expected = cost.shown(cost.value - rise)
    return f"By {len(rows):,} outcomes, a row cost {cost}, where the model expected {expected} of these very rows."


def _mix_in_words(model: ModelParts, rows: Watched, side: int) -> str:
    """A sentence on how common a class was: the `side`'s own, or else the costly one."""
    position = model.class_position() if side == _REGRET else side - 1
    seen = percent(rows.sample.class_shares[position])
    expected = percent(mean(rows.sample.proba[:, position], rows.weights))
    return f"“{model.costs.classes[position]}” was {seen} of the outcomes, where the model expected {expected}."


def _advice(gain: Estimate | None) -> str:
    """What to do: recalibrate if that has a clear `gain`, and otherwise check the data and run a new study."""
    if gain is None:
        return _NEW_STUDY
    return f"Recalibrating on these rows would have saved {gain} a row."
