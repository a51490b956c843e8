"""What the winner will cost on new rows: its cross-validated cost, corrected. docs/estimate.md gives the method."""

from collections.abc import Sequence

import numpy as np
from optuna.trial import FrozenTrial

from costopt._base.arrays import Floats, Ints, mean
from costopt._base.tables import take_rows
from costopt.decisions.intervals import Estimate, cost_interval
from costopt.decisions.rule import row_costs
from costopt.decisions.sample import Sample
from costopt.search.final.blend import Blend, smoothed_regret
from costopt.search.problem import Problem
from costopt.search.storage import records
from costopt.search.storage.records import Outcome
from costopt.search.trials.trial import winner_scores

_MOST_CANDIDATES = 25  # Trials that rank lower would hardly ever win a draw.
# Large tables get fewer draws: each takes longer, and the optimism is smaller.
_FEWEST_DRAWS, _MOST_DRAWS, _DRAW_CELLS = 8, 30, 6e5
_MOST_ROWS_FOR_SPREAD = 3_000  # Every fold model scores these rows, and a mean over them is steady enough.
# The rows' own noise is not all: the final model is not quite the one that they scored.
WIDENING = 1.05
# Companions change more than trees between the folds and all the rows. On n rows that moves their share of the regret
# by up to this over √n. It was set on 90 studies of 600 rows, and checked on 207 others.
_COMPANIONS_REACH = 7.0


def estimate_cost(
    problem: Problem,
    trials: Sequence[tuple[FrozenTrial, Outcome]],
    blend: Blend,
    sample: Sample,
    decisions: Ints,
) -> Estimate:
    """`trials` is ranked. `sample` and `decisions` are the final blend's, over all the held-out rows."""
    floor = mean(sample.unavoidable, sample.weights)
    plain = cost_interval(sample, decisions)
    share = blend.weights[blend.own]  # The winner's luck reaches the blend only as far as the winner does.
    regret = max(plain.value + share * _optimism_of_choices(problem, trials) - floor, 0.0)
    # The regret that constraints force on every model would not shrink with more rows. That is left out, being small.
    value = floor + regret * (1 + blend.optimism) / (1 + _gain_from_all_rows(problem, blend))
    # A constant decision fits no noise, so the corrections are no larger than the model's differences from one.
    usual = np.full_like(decisions, np.bincount(decisions).argmax())
    most = mean(
        np.abs(np.subtract(*(row_costs(sample.costs, sample.y, one) for one in (decisions, usual)))), sample.weights
    )
    value = float(np.clip(value, plain.value - most, plain.value + most))
    doubt = _COMPANIONS_REACH * (1 - share) * (value - floor) / np.sqrt(len(np.unique(problem.held)))
    below, above = np.hypot(WIDENING * np.array([plain.value - plain.low, plain.high - plain.value]), doubt)
    return Estimate(value, max(float(value - below), float(sample.unavoidable.min())), float(value + above))


def stored_sample(problem: Problem, trial: FrozenTrial, outcome: Outcome) -> tuple[Floats, Sample]:
    """The out-of-fold margins that were stored with a trial, and their rows."""
    margins = records.unpack_margins(records.read(trial.user_attrs, records.PREDICTIONS), len(problem.trainer.scale))
    rows = problem.held[problem.stored_positions]
    return margins, problem.data.sample(rows, outcome.decider.calibration.proba(margins))


def _optimism_of_choices(problem: Problem, trials: Sequence[tuple[FrozenTrial, Outcome]]) -> float:
    """Choose the trial and its thresholds again on a bootstrap sample, and charge them on the rows it left out.

    After Tsamardinos, Greasidou and Borboudakis (2018). Subtracting the real winner's cost on the same rows removes
    most of the bootstrap's noise, so that few draws are needed.
    """
    rows, n_classes = problem.held[problem.stored_positions], len(problem.data.matrix.classes)
    candidates = []
    for trial, outcome in [pair for pair in trials if not pair[1].shortfall][:_MOST_CANDIDATES]:
        margins, sample = stored_sample(problem, trial, outcome)
        candidates.append((outcome.decider, sample, outcome.decider.decide(margins, sample.proba, sample.costs)))
    scores = np.array([winner_scores(problem, sample, decisions) for _, sample, decisions in candidates])
    _, first, winning = candidates[0]
    winning_costs = row_costs(first.costs, first.y, winning)
    weights = np.ones(len(rows)) if first.weights is None else first.weights

    units = np.unique(np.asarray(first.groups), return_inverse=True)[1]
    n_units, random = int(units.max()) + 1, np.random.default_rng(problem.seed)
    excess, charged = 0.0, 0.0
    for _ in range(int(np.clip(_DRAW_CELLS / (len(rows) * n_classes**2), _FEWEST_DRAWS, _MOST_DRAWS))):
        counts = np.bincount(random.integers(n_units, size=n_units), minlength=n_units)[units]
        decider, sample, decisions = candidates[int(np.argmin(scores @ (counts * weights)))]
        mode = problem.thresholding.mode_for(decider.learnt_costs)
        if mode == "solve" or (problem.thresholding.bounds and mode != "sample"):
            drawn = sample.resampled(counts)
            decisions = sample.decide(problem.thresholding.solve(drawn, mode).rule)
        left_out = weights * (counts == 0)
        excess += left_out @ (row_costs(sample.costs, sample.y, decisions) - winning_costs)
        charged += left_out.sum()
    # Choices made on more rows than were stored fit less noise.
    return max(excess / charged, 0.0) * np.sqrt(len(rows) / len(problem.held)) if charged else 0.0


def _gain_from_all_rows(problem: Problem, blend: Blend) -> float:
    """How much more regret one fold model has than the final model, as a share.

    The final model is rid of most of the scatter between fold models. That cannot be taken out of the out-of-fold
    scores, but it can be added once more, and the harm that this does is about the gain from removing it.
    """
    n_folds = problem.n_folds
    if n_folds < 3 or len(problem.held) != len(problem.data.y) or not problem.holds_out_every_row:
        return 0.0
    positions = problem.stored_positions[:: -(-len(problem.stored_positions) // _MOST_ROWS_FOR_SPREAD)]
    rows = problem.held[positions]
    own = problem.fold_of_held[positions]
    table = problem.schema.select(take_rows(problem.data.table, rows))
    features = [fold.features for fold in problem.trainer.folds]
    encoded = {one: one.transform(table, problem.schema) for one in set(features)}
    by_model = np.array([blend.fold_margins(fold, encoded[one]) for fold, one in enumerate(features)])
    # Compare two models that both trained on the row, or the difference would hold its label.
    each = np.arange(len(rows))
    scatter = (by_model[(own + 1) % n_folds, each] - by_model[(own + 2) % n_folds, each]) / np.sqrt(2)
    margins = blend.held_margins()[positions]
    twice = np.tile(rows, 2)
    as_is, noisier = (
        smoothed_regret(problem, twice, problem.calibration(both_ways, twice).proba(both_ways))
        for both_ways in (np.concatenate([margins, margins]), np.concatenate([margins + scatter, margins - scatter]))
    )
    return float(np.clip(noisier / max(as_is, 1e-300) - 1, 0, 0.5))
