"""Columns whose cells have changed since training, and what each change costs."""

import warnings
from collections.abc import Iterator

import numpy as np

from costopt._base.arrays import Floats, Ints, mean
from costopt.decisions.intervals import percent
from costopt.decisions.rule import expected_costs, regret
from costopt.model.parts import ModelParts, Prediction
from costopt.model.profile import Profile
from costopt.model.spreads import MISSING, Spread
from costopt.reporting.monitoring.alerts import Alert
from costopt.reporting.monitoring.chance import Blocks, Check, grain_of
from costopt.reporting.monitoring.changes import Change, diagnosis
from costopt.reporting.monitoring.restoring import restored_cells
from costopt.reporting.monitoring.tally import Watched

_MOST_TRIED = 12  # Trying a change takes a prediction, so only those that promise the most harm are tried.
_ROWS_TRIED = 2_000  # A change is examined in at most this many of its rows.
_LEAST_SAVING = 0.1  # A model is taken to save at least this share of what its mistakes cost.
# A fault changes a column, or swaps two. If this many change together, the population may have changed instead.
_CHANGED_TOGETHER = 3


def feed_alerts(model: ModelParts, profile: Profile, rows: Watched) -> Iterator[Alert]:
    """An alert for each column that has changed, with the harm that this does. `rows` are in time order."""
    changes = sorted(_changes(model, profile, rows), key=lambda change: -_guessed_harm(model, change))
    gravest = changes[:_MOST_TRIED]
    for change in gravest:
        cause = diagnosis(change, [other for other in gravest if other.overlaps(change)])
        harm, remarks = _harm_of(model, change, cause.is_fault)
        message = " ".join([f"The column {change.name!r} {cause.what}.", *remarks])
        changed_together = {other.name for other in changes if other.overlaps(change)}
        may_be_sound = not cause.is_fault and len(changed_together) >= _CHANGED_TOGETHER
        first, last = rows.ends(change.episode.rows)
        yield Alert(change.name, cause.kind, message, harm, first, last, change.episode.is_current, may_be_sound)


def _harm_of(model: ModelParts, change: Change, is_fault: bool) -> tuple[float, list[str]]:
    """The greatest of the harms that are guessed or measured for a change, and sentences on the measured ones.

    A fault gets at least the guess, because the measurement can miss a grave one: it makes up the lost cells at random,
    with no regard to the other columns, and in a small batch few decisions hang on them. The price is an alarm for some
    columns of pure noise, since the guess goes by the trees' gain, of which those get a few percent.
    """
    harm = _guessed_harm(model, change) if is_fault else 0.0
    remarks = []
    if change.spread.kind in ("numbers", "levels"):  # A model keeps no texts or dates to put back.
        measured_harm, share_changed = _measured_harm(model, change)
        harm = max(harm, measured_harm)
        if share_changed:
            remarks.append(f"That changes about {percent(share_changed)} of the decisions.")
    if is_fault and change.name in model.row_context.required:
        harm = max(harm, change.size)
        remarks.append("A limit goes by it, and no longer binds those rows as it should.")
    return harm, remarks


def _changes(model: ModelParts, profile: Profile, rows: Watched) -> Iterator[Change]:
    """Each stretch of rows in which a column differs from training by more than chance."""
    blocks = Blocks.of(rows.times)
    weights = rows.weights
    for spread in profile.spreads:
        if spread.name not in rows.table:
            continue
        bins = spread.bins(model.schema, rows.table[spread.name])
        check = _check_of(spread, bins, blocks, weights, profile)
        for episode in check.episodes(n_checks=len(profile.spreads)):
            positions = np.arange(len(rows))[episode.rows]
            stride = len(positions) // _ROWS_TRIED + 1
            examined = positions[::stride]
            yield Change(model.schema, spread, episode, rows, examined, bins[examined])


def _check_of(spread: Spread, bins: Ints, blocks: Blocks, weights: Floats, profile: Profile) -> Check:
    """Make the check of whether a column's bins hold the shares of the rows that they held in training.

    `bins` has each row's bin. A spread may have `other_shares`, of the same rows counted plainly, such as without their
    weights. Any share between the two is as expected.
    """
    sides = _sides_of(spread)
    other_shares = spread.shares if spread.other_shares is None else spread.other_shares
    usual_shares = np.array([spread.shares, other_shares]) @ sides
    totals = blocks.sums(weights)[:, None]

    # For each size of stretch, training recorded how alike neighbours were in their values, and in having gaps. That
    # excuses no rows in the `impossible_bins`, which only a fault would fill.
    likeness = np.zeros((len(spread.likeness), sides.shape[1]))
    for size, (in_values, in_gaps) in enumerate(spread.likeness):
        likeness[size] = in_values
        likeness[size, spread.n_bins + MISSING] = in_gaps
    likeness[:, spread.impossible_bins] = 0
    return Check(
        blocks,
        seen=blocks.counts(bins, spread.n_bins, weights) @ sides,
        least=totals * usual_shares.min(axis=0),
        most=totals * usual_shares.max(axis=0).clip(1 / profile.n_rows),  # Training may have missed a bin by chance.
        grain=grain_of(weights, profile.unit_size),
        n_held_out=profile.n_rows,
        likeness=likeness,
    )


def _sides_of(spread: Spread) -> Floats:
    """The sets of bins whose rows are counted, as a table of bins by sides with a 1 for each member.

    Each bin is a side. Ordered bins also give all those up to a middle one, and all those from it on. Such long sides
    show a small shift, which no single bin does.
    """
    single_bins = np.eye(spread.n_bins)
    if not spread.is_ordered:
        return single_bins
    bins = np.arange(spread.n_bins)[:, None]
    middle_bins = np.arange(2, spread.n_bins - 2)
    is_filled = bins < spread.n_bins + MISSING  # MISSING is -1, since the last bin is for gaps.
    return np.hstack([single_bins, bins <= middle_bins, (bins >= middle_bins) & is_filled])


def _guessed_harm(model: ModelParts, change: Change) -> float:
    """Guess a change's harm without predicting, from its size and from how much the model relies on the column.

    The changed rows are taken to lose the column's share of what the model saves. For a column that the costs read,
    they lose all of it.
    """
    is_cost = change.name in map(str, model.costs.columns)
    share = 1.0 if is_cost else model.reliance.get(change.name, 0.0)
    return share * change.size * _saving(model)


def _saving(model: ModelParts) -> float:
    """What the model saves, as a multiple of what its mistakes cost. Both are from its held-out rows.

    If the mistakes of the best constant action cost 5 and the model's 2, it is 1.5. It is 1 if there is no record.
    """
    assert model.profile is not None
    held_out = model.profile.held_out
    if held_out.regret is None:
        return 1.0
    without_model = (model.averages.shares @ regret(model.averages.mean_costs(model.costs))).min()
    # A model that made no mistake on its held-out rows is taken to have made about one.
    with_model = max(held_out.regret, without_model / held_out.n_rows, 1e-300)
    # Under limits a model may cost more than a constant action that breaks them, and still matter.
    return float(max(without_model / with_model - 1, _LEAST_SAVING))


def _measured_harm(model: ModelParts, change: Change) -> tuple[float, float]:
    """Measure a change's harm by deciding its rows again, with the column put back to its usual spread.

    The model's view of the restored rows prices both sets of decisions. This gives the difference in cost, as a share
    of what the new decisions cost, and the share of the decisions that differ.
    """
    rows = change.rows
    with warnings.catch_warnings(action="ignore"):  # Any were given when the rows were first read.
        usual = model.decide(rows.table.assign(**{change.name: restored_cells(model, change)}))
    costs = _costs_of_actions(model, usual)
    positions = np.arange(len(rows))
    as_taken = mean(costs[positions, rows.decisions], rows.weights)
    as_usual = mean(costs[positions, usual.decisions], rows.weights)
    return abs(as_taken - as_usual) / max(as_usual, 1e-300), mean(usual.decisions != rows.decisions, rows.weights)


def _costs_of_actions(model: ModelParts, prediction: Prediction) -> Floats:
    """What each action costs each row: the rule's own scores, which price any limits, or else the expected regret."""
    if model.rule is None:
        return expected_costs(prediction.proba, regret(prediction.costs))
    return model.rule.scores(prediction.proba, prediction.costs, prediction.context)
