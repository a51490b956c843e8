"""Constraints, solved for the final model and not for the fold models. docs/methods.md gives the method."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import log_expit
from scipy.stats import rankdata

from costopt._base.arrays import Floats, Mask, log_softmax
from costopt._base.tables import take_rows
from costopt.data.dataset import Dataset
from costopt.decisions.constraints.bounds import Bound, confusion_table, unmet
from costopt.decisions.constraints.prices import solve_prices, warn_if_few_rows
from costopt.decisions.modes import ThresholdMode
from costopt.decisions.rule import Rule
from costopt.decisions.sample import Sample
from costopt.model.members.ensemble import Ensemble
from costopt.validation.splits import Split

_MOST_ROWS = 20_000  # So many rows fix a score's rank to within 1.96 × 0.5 / √20,000, or 0.7 percentage points.
_ALIKE_IN_SIZE = 0.8  # The smallest shuffled fold has over this share of the largest's rows, even with uneven groups.
_TIE = 2e-5  # Scores are rounded to five places, so equal ones may differ by this much.
_FEWEST_TIED = 10  # A cut inside a smaller tie moves a share too little to matter.
# Twice the rows leave about half as much to luck, and the final model is a little better than the folds'.
_LUCK_ON_ALL_ROWS = 0.4
# Large problems get fewer halvings: each takes longer, and the luck is smaller.
_FEWEST_HALVINGS = 3
_MOST_HALVINGS = 8
_HALVING_CELLS = 1e5  # The work to spend on all the halvings, in rows times rivals times the square of the limits.


def solve_on_final_scores(
    sample: Sample, weights: Floats | None, thresholding: ThresholdMode, mode: str, rivals: Sequence[Sample] = ()
) -> Rule:
    """Find the rule that meets the limits on these held-out rows, or raise if none does.

    Each limit is first tightened by its luck, which `luck_of_choices` measures. `weights` replace the sample's own
    while the rule is solved. `mode` says how thresholds are found, as in `ThresholdMode.solve`. `rivals` are the
    out-of-fold rows of the trials that the winner was chosen from, itself included.
    """
    weighted = replace(sample, weights=weights)
    if rivals:
        luck = luck_of_choices(rivals, thresholding.start, thresholding.bounds)
        luck *= np.sqrt(len(rivals[0].y) / len(sample.y))  # Choices that are made on more rows fit less noise.
    else:
        luck = luck_of_choices([sample], thresholding.start, thresholding.bounds)

    # A limit at the edge of what the model can do leaves no room for all of the allowance.
    for share in (1, 0.5, 0):
        allowances = zip(thresholding.bounds, share * luck, strict=True)
        bounds = tuple(replace(bound, allowance=allowance) for bound, allowance in allowances)
        priced = replace(thresholding, bounds=bounds).solve(weighted, mode)
        if not priced.shortfall:
            warn_if_few_rows(sample, priced.rule, thresholding.bounds)
            return priced.rule
    raise unmet(thresholding.bounds, priced.nearest, "by the final model")


def weights_by_training_size(sample: Sample, splits: Sequence[Split]) -> Floats | None:
    """Weigh each held-out row by the square of its fold's training size, where those sizes differ.

    Under a TimeSeriesSplit the early folds' models are weak, and say less about the final one.
    """
    sizes = np.concatenate([np.full(len(split.held), len(split.train)) for split in splits])
    if sizes.min() > _ALIKE_IN_SIZE * sizes.max():
        return sample.weights
    by_size = (sizes / sizes.max()) ** 2
    if sample.weights is None:
        return by_size
    return by_size * sample.weights


def as_final_scores(
    data: Dataset, splits: Sequence[Split], held_margins: Sequence[Floats], models: Ensemble
) -> list[Floats]:
    """Guess the margins that the final model would give each fold's held-out rows, had it never seen them.

    `held_margins` and the result have an array for each fold, by row and class. `models` has each fold's model and then
    any on all the rows, weighted as in the final model.

    No row is new to the final model. But both it and a fold's model have seen that fold's training rows. So a held-out
    score that beats 90% of the fold model's scores of those rows becomes one that beats 90% of the final model's.
    """
    n_rows = len(data.y)
    rows = np.sort(np.random.default_rng(0).permutation(n_rows)[:_MOST_ROWS])
    # These margins are by member, row and class.
    margins = np.array(list(models.member_margins(take_rows(data.table, rows)))) + models.offset
    weights = np.array([member.weight for member in models.members])
    final_scores = _log_odds(np.tensordot(weights, margins, 1))

    # Like is compared with like: only the members that trained on a row score it here.
    was_trained_on = np.ones((len(weights), len(rows)), bool)
    for fold, split in enumerate(splits):
        was_trained_on[fold] = np.isin(rows, split.train)
    shares = weights[:, None] * was_trained_on
    shares = shares / np.maximum(shares.sum(axis=0), 1e-300)
    training_scores = _log_odds(np.einsum("mn,mnj->nj", shares, margins))

    mapped = []
    for fold, split in enumerate(splits):
        in_training = was_trained_on[fold]
        if not in_training.any():
            mapped.append(held_margins[fold])
            continue
        # With more rows a model overfits less, so new rows rank more nearly as its training rows do.
        overfit = 1.0
        has_model_of_all_rows = len(weights) > len(splits)
        if has_model_of_all_rows:
            overfit = np.sqrt(len(split.train) / n_rows)
        by_class = zip(
            _log_odds(held_margins[fold]).T,
            _log_odds(margins[fold][in_training]).T,
            training_scores[in_training].T,
            final_scores[in_training].T,
            strict=True,
        )
        matched = [_matched(overfit, *scores) for scores in by_class]
        mapped.append(log_expit(np.column_stack(matched)))
    return mapped


def _log_odds(margins: Floats) -> Floats:
    """The log-odds of each class against the rest. Rounding makes equal scores equal, however they were summed."""
    if margins.shape[1] == 2:
        return np.round(margins - margins[:, ::-1], 5).astype(float)
    log_proba = np.minimum(log_softmax(margins), -1e-15)
    return np.round(log_proba - np.log(-np.expm1(log_proba)), 5)


def _matched(overfit: float, held: Floats, by_fold: Floats, by_members: Floats, by_final: Floats) -> Floats:
    """Move one class's `held` scores to the final model's scale, by their ranks.

    The three `by_` arrays score the fold's training rows: by its own model, by the members that trained on each, and by
    all the members. A held-out score becomes the score that has its rank in `by_members`.

    That is done twice: with its rank in `by_fold`, and with its rank in `held`. The two results are averaged, and
    `overfit`, from 0 to 1, is the weight of the first.
    """
    order = np.argsort(by_fold, kind="stable")
    targets = np.sort(by_members)
    values, starts, counts = np.unique(by_fold[order], return_index=True, return_counts=True)

    inside = np.clip(held, values[0], values[-1])
    target_of_value = np.add.reduceat(targets, starts) / counts  # Tied scores take the mean of their ranks' targets.
    # A score beyond those of training keeps its distance from the nearest.
    by_training_rank = np.interp(inside, values, target_of_value) + held - inside

    held_ranks = (rankdata(held) - 0.5) / len(held)
    target_ranks = (np.arange(len(by_fold)) + 0.5) / len(by_fold)
    by_held_rank = np.interp(held_ranks, target_ranks, targets)
    mapped = overfit * by_training_rank + (1 - overfit) * by_held_rank

    # Where many rows tie, a row takes the final score of one that it ties with, so that no cut can fall inside a tie.
    nearest = np.searchsorted(values, inside - _TIE)
    tied = np.flatnonzero((np.abs(values[nearest] - held) < _TIE) & (counts[nearest] >= _FEWEST_TIED))
    # The remainder deals the tied held-out rows out among the training rows of their tie.
    partners = starts[nearest[tied]] + tied % counts[nearest[tied]]
    mapped[tied] = by_final[order[partners]]
    return mapped


def luck_of_choices(rivals: Sequence[Sample], start: Rule, bounds: Sequence[Bound]) -> Floats:
    """Measure by how much each limit looks better met on these rows than it will be on new ones.

    It gives a number for each of `bounds`: 0.01 means that a recall of 0.90 here will be about 0.89.

    That luck comes from having chosen the trial and the prices here. So both are chosen again on half of the groups,
    and measured on the other half. `rivals` has the same rows as each trial scored them.
    """
    # Each segment has its own luck, which no one allowance suits. `roughly` turns a limit that is the same in every
    # segment into one on all the rows, and drops any confidence.
    bounds = ThresholdMode("solve", start, tuple(bounds)).roughly().bounds
    groups = np.unique(np.asarray(rivals[0].groups), return_inverse=True)[1]
    if not groups.max():
        return np.zeros(len(bounds))
    work_of_a_halving = len(groups) * len(rivals) * len(bounds) ** 2
    n_halvings = int(np.clip(_HALVING_CELLS / work_of_a_halving, _FEWEST_HALVINGS, _MOST_HALVINGS))

    random = np.random.default_rng(0)
    counts = []
    for _ in range(n_halvings):
        in_half = (random.permutation(groups.max() + 1) % 2 == 0)[groups]
        for is_chosen_on in (in_half, ~in_half):  # Taking both halves in turn cancels their chance difference.
            counts_by_side = _choose_on_a_half(rivals, is_chosen_on, start, bounds)
            if counts_by_side is not None:
                counts.append(counts_by_side)
    if not counts:
        return np.zeros(len(bounds))

    totals = np.sum(counts, axis=0)  # By side, bound, and part of the share.
    with np.errstate(invalid="ignore", divide="ignore"):
        where_chosen, elsewhere = totals[..., 0] / totals[..., 1]
    # A sign is 1 for an upper limit and −1 for a lower one, so luck is positive if the other half does worse.
    luck = np.array([bound.sign for bound in bounds]) * (elsewhere - where_chosen)
    return np.nan_to_num(luck).clip(0) * _LUCK_ON_ALL_ROWS


def _choose_on_a_half(
    rivals: Sequence[Sample], is_chosen_on: Mask, start: Rule, bounds: Sequence[Bound]
) -> list[list[tuple[float, float]]] | None:
    """Choose the best rival and its prices on the marked rows. Give each limit's counts there, and on the other rows.

    It gives None if no rival meets the limits on the marked rows.
    """
    halves = [rival.rows(is_chosen_on) for rival in rivals]
    solved = [solve_prices(half, start, bounds, thorough=False) for half in halves]
    merits = [(priced.shortfall, half.cost(priced.rule)) for priced, half in zip(solved, halves, strict=True)]
    best = merits.index(min(merits))
    if solved[best].shortfall:
        return None
    sides = (halves[best], rivals[best].rows(~is_chosen_on))
    return [[_counts(bound, side, solved[best].rule) for bound in bounds] for side in sides]


def _counts(bound: Bound, sample: Sample, rule: Rule) -> tuple[float, float]:
    """The numerator and the denominator of a limit's share, which can be added up over halves."""
    decisions = sample.decide(rule)
    if bound.is_ratio:  # A gap between groups has no counts to add up. Over a denominator of 1, it is averaged.
        return np.nan_to_num(bound.standing(sample, decisions).share, nan=1.0), 1.0
    if bound.key:  # The limit is on named segments. The last total is that of all the other rows, which are free.
        counted, base = bound.totals(sample, decisions)
        return counted[:-1].sum(), base[:-1].sum()
    confusion = confusion_table(sample.y, decisions, sample.weights, sample.costs.shape[-2:])
    return (confusion * bound.counted).sum(), (confusion * bound.base).sum()
