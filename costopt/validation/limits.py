"""Constraints, solved for the final model and not for the fold models. docs/constraints.md gives the method."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import log_expit
from scipy.stats import rankdata

from costopt._base.arrays import Floats, log_softmax
from costopt._base.tables import take_rows
from costopt.data.dataset import Dataset
from costopt.decisions.constraints.bounds import Bound, confusion_table, unmet
from costopt.decisions.constraints.prices import solve_prices, warn_if_few_rows
from costopt.decisions.modes import ThresholdMode
from costopt.decisions.rule import Rule
from costopt.decisions.sample import Sample
from costopt.model.members.ensemble import Ensemble
from costopt.validation.splits import Split

_MOST_ROWS = 20_000  # They fix a rank to within 0.7 points.
_FEWEST_TIED = 10  # A cut inside a smaller tie moves a share too little to matter.
# Twice the rows leave about half as much to luck, and the final model is a little better than the folds'.
_LUCK_ON_ALL_ROWS = 0.4
# Large problems get fewer halvings: each takes longer, and the luck is smaller.
_FEWEST_HALVINGS, _MOST_HALVINGS, _HALVING_CELLS = 3, 8, 1e5


def solve_on_final_scores(
    sample: Sample, splits: Sequence[Split], thresholding: ThresholdMode, mode: str, rivals: Sequence[Sample] = ()
) -> Rule:
    """`rivals` are the out-of-fold rows of the trials that the winner was chosen from, itself included."""
    weighted = replace(sample, weights=_by_training_size(sample, splits))
    luck = luck_of_choices(rivals or [sample], thresholding.start, thresholding.bounds)
    luck *= np.sqrt(len(rivals[0].y) / len(sample.y)) if rivals else 1  # Choices made on more rows fit less noise.
    for share in (1, 0.5, 0):  # A limit at the edge of what the model can do leaves no room for all of the allowance.
        bounds = tuple(replace(one, allowance=share * own) for one, own in zip(thresholding.bounds, luck, strict=True))
        priced = replace(thresholding, bounds=bounds).solve(weighted, mode)
        if not priced.shortfall:
            warn_if_few_rows(sample, priced.rule, thresholding.bounds)
            return priced.rule
    raise unmet(thresholding.bounds, priced.nearest, "by the final model")


def _by_training_size(sample: Sample, splits: Sequence[Split]) -> Floats | None:
    """Under a time split the early folds' models are weak, and say less about the final one."""
    sizes = np.concatenate([np.full(len(split.held), len(split.train)) for split in splits])
    if sizes.min() > 0.8 * sizes.max():
        return sample.weights
    return (sizes / sizes.max()) ** 2 * (1 if sample.weights is None else sample.weights)


def as_final_scores(
    data: Dataset, splits: Sequence[Split], held_margins: Sequence[Floats], models: Ensemble
) -> list[Floats]:
    """Each fold's held-out scores, as the final model would spread them.

    `models` has each fold's model and then any on all the rows, weighted as in the final model.

    No row is new to the final model. But both it and a fold's model have seen that fold's training rows, so a score
    maps to the one that has the same rank among those.
    """
    n_rows, random = len(data.y), np.random.default_rng(0)
    rows = np.sort(random.permutation(n_rows)[:_MOST_ROWS])
    margins = np.array(list(models.member_margins(take_rows(data.table, rows)))) + models.offset
    weights = np.array([member.weight for member in models.members])
    seen = np.array([np.isin(rows, split.train) for split in splits] + [rows >= 0] * (len(weights) - len(splits)))
    final = _log_odds(np.tensordot(weights, margins, 1))
    # Like is compared with like: only the members that trained on a row score it here.
    shares = weights[:, None] * seen
    trained = _log_odds(np.einsum("mn,mnj->nj", shares / np.maximum(shares.sum(axis=0), 1e-300), margins))
    mapped = []
    for split, held, own, known in zip(splits, held_margins, margins, seen, strict=False):
        # With more rows a model overfits less, so new rows rank more nearly as its training rows do.
        overfit = np.sqrt(len(split.train) / n_rows) if len(weights) > len(splits) else 1.0
        by_class = zip(
            *(one.T for one in (_log_odds(held), _log_odds(own[known]), trained[known], final[known])), strict=True
        )
        mapped.append(
            log_expit(np.column_stack([_matched(overfit, *one) for one in by_class])) if known.any() else held
        )
    return mapped


def _log_odds(margins: Floats) -> Floats:
    """Of each class against the rest. Rounding makes equal scores equal, however they were summed."""
    if margins.shape[1] == 2:
        return np.round(margins - margins[:, ::-1], 5).astype(float)
    log_proba = np.minimum(log_softmax(margins), -1e-15)
    return np.round(log_proba - np.log(-np.expm1(log_proba)), 5)


def _matched(overfit: float, held: Floats, own: Floats, trained: Floats, final: Floats) -> Floats:
    order, targets = np.argsort(own, kind="stable"), np.sort(trained)
    values, starts, counts = np.unique(own[order], return_index=True, return_counts=True)
    inside = np.clip(held, values[0], values[-1])
    by_training_rank = np.interp(inside, values, np.add.reduceat(targets, starts) / counts) + held - inside
    by_own_rank = np.interp((rankdata(held) - 0.5) / len(held), (np.arange(len(own)) + 0.5) / len(own), targets)
    mapped = overfit * by_training_rank + (1 - overfit) * by_own_rank
    # Where many rows tie, a row takes the final score of one that it ties with, so that no cut can fall inside a tie.
    at = np.searchsorted(values, inside - 2e-5)
    tied = np.flatnonzero((np.abs(values[at] - held) < 2e-5) & (counts[at] >= _FEWEST_TIED))
    mapped[tied] = final[order[starts[at[tied]] + tied % counts[at[tied]]]]
    return mapped


def luck_of_choices(rivals: Sequence[Sample], start: Rule, bounds: Sequence[Bound]) -> Floats:
    """By how much each constraint looks better met than it is, because the trial and the cut were chosen on these rows.

    Both are chosen again on half of the groups, and measured on the other half.
    """
    # Each segment has its own luck, which no one allowance suits, so they count as one here.
    first, bounds = rivals[0], ThresholdMode("solve", start, tuple(bounds)).roughly().bounds
    groups = np.unique(np.asarray(first.groups), return_inverse=True)[1]
    n_halvings = int(
        np.clip(_HALVING_CELLS / (len(groups) * len(rivals) * len(bounds) ** 2), _FEWEST_HALVINGS, _MOST_HALVINGS)
    )
    random, gaps = np.random.default_rng(0), []
    for _ in range(n_halvings if groups.max() else 0):
        in_half = (random.permutation(groups.max() + 1) % 2 == 0)[groups]
        for chosen_on in (in_half, ~in_half):  # Taking both halves in turn cancels their chance difference.
            halves = [rival.rows(chosen_on) for rival in rivals]
            solved = [solve_prices(half, start, bounds, thorough=False) for half in halves]
            best = min(range(len(rivals)), key=lambda one: (solved[one].shortfall, halves[one].cost(solved[one].rule)))
            if not solved[best].shortfall:
                sides = (halves[best], rivals[best].rows(~chosen_on))
                gaps.append([[_counts(one, side, solved[best].rule) for one in bounds] for side in sides])
    if not gaps:
        return np.zeros(len(bounds))
    with np.errstate(invalid="ignore", divide="ignore"):
        there, elsewhere = np.divide(*np.moveaxis(np.sum(gaps, axis=0), -1, 0))
    luck = np.array([bound.sign for bound in bounds]) * (elsewhere - there)
    return np.nan_to_num(luck).clip(0) * _LUCK_ON_ALL_ROWS


def _counts(bound: Bound, sample: Sample, rule: Rule) -> tuple[float, float]:
    """The two parts of its share, which can be added up over halves."""
    decisions = sample.decide(rule)
    if bound.is_ratio:
        return np.nan_to_num(bound.found(sample, decisions)[0], nan=1.0), 1.0
    if bound.key:
        counted, base = bound.totals(sample, decisions)
        return counted[:-1].sum(), base[:-1].sum()
    confusion = confusion_table(sample.y, decisions, sample.weights, sample.costs.shape[-2:])
    return (confusion * bound.counted).sum(), (confusion * bound.base).sum()
