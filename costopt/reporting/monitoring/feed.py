"""Columns whose cells have changed since training, and what each change costs."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints, mean, normalised
from costopt.data.schema.column_types import DurationColumn, RawColumn
from costopt.decisions.intervals import percent
from costopt.decisions.rule import expected_costs, regret
from costopt.model.parts import ModelParts, Prediction
from costopt.model.profile import Profile
from costopt.model.spreads import MISSING, RARE, LevelSpread, NumberSpread, Spread
from costopt.reporting.monitoring.alerts import Alert
from costopt.reporting.monitoring.chance import Blocks, Check, grain_of
from costopt.reporting.monitoring.changes import Change, diagnosis
from costopt.reporting.monitoring.tally import Watched

_MOST_TRIED = 12  # Trying a change takes a prediction, so only those that promise the most harm are tried.
_ROWS_TRIED = 2_000  # A change is examined in at most this many of its rows.
_LEAST_SAVING = 0.1  # A model is taken to save at least this share of what its mistakes cost.
# A fault changes a column, or swaps two. If this many change together, the population may have changed instead.
_CHANGED_TOGETHER = 3


def feed_alerts(model: ModelParts, profile: Profile, rows: Watched) -> Iterator[Alert]:
    """An alert for each column that has changed, with the harm that this does. `rows` are in time order."""
    changes = sorted(_changes(model, profile, rows), key=lambda change: -_rough_harm(model, change))
    tried = changes[:_MOST_TRIED]
    for change in tried:
        kind, what, is_fault = diagnosis(change, [other for other in tried if other.overlaps(change)])
        changed_with_it = {other.name for other in changes if other.overlaps(change)}
        message = f"The column {change.name!r} {what}."
        # A fault also destroys what a column tells together with others, which `_tried_harm` cannot see.
        harm = _rough_harm(model, change) if is_fault else 0.0
        if change.spread.kind in ("numbers", "levels"):
            tried_harm, share_changed = _tried_harm(model, change)
            harm = max(harm, tried_harm)
            if share_changed:
                message += f" That changes about {percent(share_changed)} of the decisions."
        if change.name in model.row_context.required and is_fault:
            harm = max(harm, change.size)
            message += " A limit goes by it, and no longer binds those rows as it should."
        first, last = rows.ends(change.episode.rows)
        may_be_sound = not is_fault and len(changed_with_it) >= _CHANGED_TOGETHER
        yield Alert(change.name, kind, message, harm, first, last, change.episode.is_current, may_be_sound)


def _changes(model: ModelParts, profile: Profile, rows: Watched) -> Iterator[Change]:
    """Each stretch of rows in which a column differs from training by more than chance."""
    blocks = Blocks.of(rows.times)
    weights = rows.weights
    for spread in profile.spreads:
        if spread.name not in rows.table:
            continue
        bins = spread.bins(model.schema, rows.table[spread.name])
        for episode in _check_of(spread, bins, blocks, weights, profile).episodes(len(profile.spreads)):
            positions = np.arange(len(rows))[episode.rows]
            tried = positions[:: len(positions) // _ROWS_TRIED + 1]
            yield Change(model.schema, spread, episode, rows, tried, bins[tried])


def _check_of(spread: Spread, bins: Ints, blocks: Blocks, weights: Floats, profile: Profile) -> Check:
    """Make the check of whether a column's bins hold the shares of the rows that they held in training.

    Each bin is a side. So are the ordered bins up to each one, and from each one on, which shows a small shift.
    """
    sides = np.eye(spread.n_bins)
    if spread.is_ordered:
        order = np.arange(spread.n_bins)[:, None]
        inner = np.arange(2, spread.n_bins - 2)
        sides = np.hstack([sides, order <= inner, (order >= inner) & (order < spread.n_bins + MISSING)])
    other_shares = spread.shares if spread.other_shares is None else spread.other_shares
    usual_shares = np.array([spread.shares, other_shares]) @ sides
    totals = blocks.sums(weights)[:, None]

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


def _rough_harm(model: ModelParts, change: Change) -> float:
    """Guess a change's harm without predicting, from its size and from how much the model relies on the column.

    The changed rows are taken to lose the column's share of what the model saves. For a column that the costs read,
    they lose all of it.
    """
    is_cost = change.name in map(str, model.costs.columns)
    share = 1.0 if is_cost else model.reliance.get(change.name, 0.0)
    return share * change.size * _saving(model)


def _saving(model: ModelParts) -> float:
    """What the model saved on its held-out rows against the best constant action, as a multiple of its regret there.

    It is 1 if that regret is not recorded.
    """
    assert model.profile is not None
    held_out = model.profile.held_out
    if held_out.regret is None:
        return 1.0
    without_model = (model.averages.shares @ regret(model.averages.mean_costs(model.costs))).min()
    with_model = max(held_out.regret, without_model / held_out.n_rows, 1e-300)
    # Under limits a model may cost more than a constant action that breaks them, and still matter.
    return float(max(without_model / with_model - 1, _LEAST_SAVING))


def _tried_harm(model: ModelParts, change: Change) -> tuple[float, float]:
    """Measure a change's harm by deciding its rows again, with the column put back to its usual spread.

    The model's view of the restored rows prices both sets of decisions. This gives the difference in cost, as a share
    of what the new decisions cost, and the share of the decisions that differ.
    """
    rows = change.rows
    with warnings.catch_warnings(action="ignore"):  # Any were given when the rows were first read.
        usual = model.decide(rows.table.assign(**{change.name: _restored(model, change)}))
    costs = _costs_of_actions(model, usual)
    positions = np.arange(len(rows))
    as_taken = mean(costs[positions, rows.decisions], rows.weights)
    as_usual = mean(costs[positions, usual.decisions], rows.weights)
    return abs(as_taken - as_usual) / max(as_usual, 1e-300), mean(usual.decisions != rows.decisions, rows.weights)


def _costs_of_actions(model: ModelParts, prediction: Prediction) -> Floats:
    """What each action costs each row, by the rule's own scores, since those have the prices of any limits."""
    if model.rule is None:
        return expected_costs(prediction.proba, regret(prediction.costs))
    return model.rule.scores(prediction.proba, prediction.costs, prediction.context)


def _restored(model: ModelParts, change: Change) -> Any:
    """The column's cells, altered so that they are spread as in training.

    Rows picked at random leave the bins that have too many, for those that lack some.
    """
    spread = change.spread
    random = np.random.default_rng(0)
    bins = change.bins.copy()
    is_moved = random.random(len(bins)) * change.shares[bins] < change.gains[bins]
    if is_moved.any():
        bins[is_moved] = random.choice(spread.n_bins, is_moved.sum(), p=normalised((-change.gains).clip(0)))
    if isinstance(spread, LevelSpread):
        return np.where(is_moved, _levels_for(model, spread, bins, random), change.cells.to_numpy(object))

    assert isinstance(spread, NumberSpread)
    # Numbers keep their order, as they would after a change of unit.
    filled = np.flatnonzero(np.maximum(bins, change.bins) < spread.n_bins + MISSING)
    in_order = filled[np.lexsort((random.random(len(filled)), change.values[filled]))]
    bins[in_order] = np.sort(bins[filled])
    values = np.where(bins == change.bins, change.values, np.append(spread.typical, np.nan)[bins])
    column = model.schema.by_name.get(spread.name)
    if isinstance(column, DurationColumn):
        return pd.to_timedelta(values, "s")
    if isinstance(column, RawColumn) and change.cells.dtype == bool:
        return values.astype(bool)
    return values


def _levels_for(model: ModelParts, spread: LevelSpread, bins: Ints, random: np.random.Generator) -> Any:
    """A cell for each row that falls in the row's bin: a common level, a random rare one, a new one or a gap."""
    levels = np.array(spread.reader(model.schema).levels, object)
    cells = np.array([*levels[spread.cuts], None, "(a new level)", None], object)[bins]
    rare_levels = np.delete(levels, spread.cuts)
    is_rare = bins == spread.n_bins + RARE
    if len(rare_levels):
        cells[is_rare] = random.choice(rare_levels, is_rare.sum())
    return cells
