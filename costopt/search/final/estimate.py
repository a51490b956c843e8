"""What the winner will cost on new rows: its cross-validated cost, corrected. docs/estimate.md gives the method."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from costopt._base.arrays import Floats, Ints, mean
from costopt._base.tables import take_rows
from costopt.data.features.derived import Step
from costopt.data.schema.schema import Schema
from costopt.data.splits import Folds
from costopt.decisions.intervals import WIDENING, Estimate, cost_interval
from costopt.decisions.modes import ThresholdMode
from costopt.decisions.rule import row_costs
from costopt.decisions.sample import Sample
from costopt.learners.deriving import Labelled, refitted
from costopt.search.final.blend import Blend, Candidate, smoothed_regret
from costopt.search.storage.records import Complete

_MOST_CANDIDATES = 25  # Trials that rank lower would hardly ever win a draw.
# Large tables get fewer draws: each takes longer, and the optimism is smaller.
_FEWEST_DRAWS, _MOST_DRAWS, _DRAW_CELLS = 8, 30, 6e5
_MOST_ROWS_FOR_TABLES = 20_000
_MOST_ROWS_FOR_SPREAD = 3_000  # Every fold model scores these rows, and a mean over them is steady enough.
# Companions change more than trees between the folds and all the rows. On n rows that moves their share of the regret
# by up to this over √n. It was set on 90 studies of 600 rows, and checked on 207 others.
_COMPANIONS_REACH = 7.0


def estimate_cost(folds: Folds, schema: Schema, blend: Blend, sample: Sample, decisions: Ints, luck: float) -> Estimate:
    """`sample` and `decisions` are the blend's, on all the held-out rows. `luck` is `optimism_of_choices`."""
    floor = mean(sample.unavoidable, sample.weights)
    plain = cost_interval(sample, decisions)
    share = float(blend.weights[0])  # The winner's luck reaches the blend only as far as the winner does.
    regret = max(plain.value + share * luck - floor, 0.0)
    # The regret that constraints force on every model would not shrink with more rows. That is left out, being small.
    value = floor + regret * (1 + blend.optimism) / (1 + _gain_from_all_rows(folds, schema, blend)) / (
        1 + _gain_from_fuller_tables(folds, schema, blend)
    )
    # A constant decision fits no noise, so the corrections are no larger than the model's differences from one.
    usual = np.full_like(decisions, np.bincount(decisions).argmax())
    most = mean(
        np.abs(np.subtract(*(row_costs(sample.costs, sample.y, one) for one in (decisions, usual)))), sample.weights
    )
    value = float(np.clip(value, plain.value - most, plain.value + most))
    of_companions = sum(weight for one, weight in blend.used if one.name != blend.candidates[0].name)
    doubt = _COMPANIONS_REACH * of_companions * (value - floor) / np.sqrt(len(np.unique(folds.held)))
    below, above = np.hypot(WIDENING * np.array([plain.value - plain.low, plain.high - plain.value]), doubt)
    return Estimate(value, max(float(value - below), float(sample.unavoidable.min())), float(value + above))


def optimism_of_choices(
    folds: Folds, thresholding: ThresholdMode, ranked: Sequence[Complete], seed: int, mode_for: Callable[[Any], str]
) -> float:
    """Choose the trial and its thresholds again on a bootstrap sample, and charge them on the rows it left out.

    After Tsamardinos, Greasidou and Borboudakis (2018). Subtracting the real winner's cost on the same rows removes
    most of the bootstrap's noise, so that few draws are needed.
    """
    rows, n_classes = folds.held[folds.stored_positions], len(folds.data.matrix.classes)
    candidates = []
    for one in [one for one in ranked if not one.outcome.shortfall][:_MOST_CANDIDATES]:
        (margins, sample), decider = one.stored_rows(folds), one.outcome.decider
        candidates.append(
            (
                mode_for(one.outcome.settings),
                sample,
                decider.decide(margins, sample.proba, sample.costs, sample.context),
            )
        )
    scores = np.array([row_costs(sample.costs, sample.y, decisions) for _, sample, decisions in candidates])
    _, first, winning = candidates[0]
    winning_costs = row_costs(first.costs, first.y, winning)
    weights = np.ones(len(rows)) if first.weights is None else first.weights

    units = np.unique(np.asarray(first.groups), return_inverse=True)[1]
    n_units, random = int(units.max()) + 1, np.random.default_rng(seed)
    excess, charged = 0.0, 0.0
    effort = 1 + 3 * any(bound.key for bound in thresholding.bounds)
    for _ in range(int(np.clip(_DRAW_CELLS / (effort * len(rows) * n_classes**2), _FEWEST_DRAWS, _MOST_DRAWS))):
        counts = np.bincount(random.integers(n_units, size=n_units), minlength=n_units)[units]
        mode, sample, decisions = candidates[int(np.argmin(scores @ (counts * weights)))]
        if mode == "solve" or (thresholding.bounds and mode != "sample"):
            drawn = sample.resampled(counts)
            decisions = sample.decide(thresholding.solve(drawn, mode).rule)
        left_out = weights * (counts == 0)
        excess += left_out @ (row_costs(sample.costs, sample.y, decisions) - winning_costs)
        charged += left_out.sum()
    # Choices made on more rows than were stored fit less noise.
    return max(excess / charged, 0.0) * np.sqrt(len(rows) / len(folds.held)) if charged else 0.0


def _gain_from_all_rows(folds: Folds, schema: Schema, blend: Blend) -> float:
    """How much more regret one fold model has than the final model, as a share.

    The final model is rid of most of the scatter between fold models. That cannot be taken out of the out-of-fold
    scores, but it can be added once more, and the harm that this does is about the gain from removing it.
    """
    n_folds = len(folds.splits)
    if n_folds < 3 or len(folds.held) != len(folds.data.y) or not folds.holds_out_every_row:
        return 0.0
    positions = folds.stored_positions[:: -(-len(folds.stored_positions) // _MOST_ROWS_FOR_SPREAD)]
    rows, own = folds.held[positions], folds.fold_of_held[positions]
    table = schema.select(take_rows(folds.data.table, rows))
    encoded = cache(lambda features: features.transform(table, schema))

    def of_fold_models(one: Candidate) -> Floats:
        return np.array([fit.predictor.margins(encoded(own)) for fit, own in zip(one.fits, one.features, strict=True)])

    by_model = blend.margins(of_fold_models)
    # Compare two models that both trained on the row, or the difference would hold its label.
    each = np.arange(len(rows))
    scatter = (by_model[(own + 1) % n_folds, each] - by_model[(own + 2) % n_folds, each]) / np.sqrt(2)
    margins = blend.margins()[positions]
    twice = np.tile(positions, 2)
    as_is, noisier = (
        smoothed_regret(folds.calibrated(both_ways, twice)[1], folds.data.scale)
        for both_ways in (np.concatenate([margins, margins]), np.concatenate([margins + scatter, margins - scatter]))
    )
    return float(np.clip(noisier / max(as_is, 1e-300) - 1, 0, 0.5))


def _gain_from_fuller_tables(folds: Folds, schema: Schema, blend: Blend) -> float:
    """The same for the weights of words and the rates of codes, which the final model learns from all the rows.

    A fold's are learnt again with as large a share of its rows left out, and the harm that this does is about the gain.
    """
    if not any(own.encoder.steps for one, _ in blend.used for own in one.features) or not folds.holds_out_every_row:
        return 0.0
    data, share, table = folds.data, len(folds.splits[0].train) / len(folds.data.y), schema.select(folds.data.table)
    n_folds = min(len(folds.splits), _MOST_ROWS_FOR_TABLES // len(folds.splits[0].held) + 1)
    values, texts = schema.encoder.transform(table), schema.encoder.texts(table)
    is_kept = np.random.default_rng(0).random(len(data.y)) < share
    is_kept = is_kept if data.groups is None else is_kept[np.unique(data.groups, return_inverse=True)[1]]

    @cache
    def with_fewer_rows(step: Step, fold: int) -> Step:
        rows = (train := folds.splits[fold].train)[is_kept[train]]
        weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
        own = {at: cells[rows] for at, cells in texts.items()}
        return refitted(step, values[rows], own, Labelled.of(data, rows, weights, 0)) if len(rows) else step

    def of_fold(one: Candidate, fold: int) -> Floats:
        encoder, fit, held = one.features[fold].encoder, one.fits[fold], folds.splits[fold].held
        if not encoder.steps:
            return fit.margins
        encoder = replace(encoder, steps=tuple(with_fewer_rows(step, fold) for step in encoder.steps))
        return (
            fit.predictor.margins(encoder.derive(values[held], {at: cells[held] for at, cells in texts.items()}))
            + fit.offset
        )

    at = folds.fold_of_held < n_folds
    poorer = blend.margins(lambda one: np.concatenate([of_fold(one, fold) for fold in range(n_folds)]))
    with_fewer, as_is = (
        smoothed_regret(folds.calibrated(one, at)[1], data.scale) for one in (poorer, blend.margins()[at])
    )
    return float(np.clip(with_fewer / max(as_is, 1e-300) - 1, 0, 0.5))
