"""The limits as a linear programme: whether a perfect model could meet them, and the cheapest way to without any."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from costopt._base.arrays import Floats, Ints
from costopt.decisions.constraints.bounds import Bound, UnmetConstraints, unmet
from costopt.decisions.constraints.kinds import with_value
from costopt.decisions.rule import true_class_costs
from costopt.decisions.sample import Sample


def constant_keeps(bounds: Sequence[Bound], class_shares: Floats, action: int) -> bool:
    """Whether giving every row this action meets the constraints, in segments that have these shares of the classes."""
    for bound in bounds:
        values = bound.constraint.value.values() if bound.names_its_segments else [bound.value]
        if any(class_shares @ replace(bound, limits=value).excess[:, action] > 1e-9 for value in values):
            return False
    return True


def cheapest_constants(bounds: Sequence[Bound], class_shares: Floats, costs: Floats) -> tuple[int, int]:
    """Given each action's mean cost: the cheapest, and the cheapest that meets the constraints, if any does."""
    ranked = np.argsort(np.round(_relative(costs), 10), kind="stable").tolist()
    permitted = [action for action in ranked if constant_keeps(bounds, class_shares, action)]
    return ranked[0], permitted[0] if permitted else ranked[0]


def cheapest_mix(
    bounds: Sequence[Bound], sample: Sample, in_training: tuple[Floats, Floats] | None = None
) -> Floats | None:
    """Each action's share in the cheapest random decision that meets the constraints, or None if none does.

    Under limits by segment, anyone may decide by segment, so each row then gets shares of its own. Otherwise the choice
    goes by the classes' shares and the actions' mean costs `in_training`, if those are given.
    """
    strata = _strata(bounds, sample)
    n_strata, n_actions = strata.max() + 1, sample.costs.shape[-1]
    if n_strata == 1 and in_training is not None:
        class_shares, costs = in_training
        excess = sparse.csr_matrix([class_shares @ bound.excess for bound in bounds])
    else:
        row_costs = true_class_costs(sample.costs, sample.y) * _weights(sample)[:, None]
        costs = _totals_by(strata, n_strata) @ row_costs
        excess = _excess(bounds, sample, strata)
    solved = _solve(_relative(costs).ravel(), excess, n_actions)
    if solved is None:
        return None
    return solved[0] if n_strata == 1 else solved[strata]


def require_possible(bounds: Sequence[Bound], sample: Sample) -> None:
    """Refuse constraints that no model could meet, even one that knew every label."""
    for bound in bounds:
        if not bound.counted[sample.y].any():
            raise UnmetConstraints(f"{bound.constraint} cannot be met: no training row has that class.")
        n_rows = int(bound.classes[sample.y].sum())
        strictest = bound.value - bound.sign * replace(bound, row_worth=1).margin(n_rows)
        if not 0 <= strictest <= 1 and not bound.is_ratio:
            raise UnmetConstraints(
                f"{bound.constraint} cannot be shown on the {n_rows:,} held-out rows that count for it, even without "
                "one mistake. Relax the limit or the confidence, or bring more rows."
            )
    if bounds and not _is_possible(bounds, sample):
        nearest = [_nearest_possible(bounds, index, sample) for index in range(len(bounds))]
        raise unmet(bounds, nearest, "together, even by a perfect model")


def _is_possible(bounds: Sequence[Bound], sample: Sample) -> bool:
    """A perfect model can tell the classes apart in each stratum. Gaps between groups are left to the search."""
    bounds = [bound for bound in bounds if not bound.is_ratio]
    if not bounds:
        return True
    n_classes, n_actions = bounds[0].base.shape
    strata = _strata(bounds, sample) * n_classes + sample.y
    excess = _excess(bounds, sample, strata)
    return _solve(np.zeros(excess.shape[1]), excess, n_actions) is not None


def _nearest_possible(bounds: Sequence[Bound], index: int, sample: Sample) -> float:
    """By bisection, to four digits."""
    bound, others = bounds[index], [*bounds[:index], *bounds[index + 1 :]]
    strict, loose = float(bound.sign < 0), float(bound.sign > 0)
    if not bound.names_its_segments:
        strict = bound.value
    for _ in range(14):
        value = (strict + loose) / 2
        if _is_possible([*others, replace(bound, constraint=with_value(bound.constraint, value))], sample):
            loose = value
        else:
            strict = value
    return loose


def _strata(bounds: Sequence[Bound], sample: Sample) -> Ints:
    """Rows are in one stratum if they are in the same cell of every limit by segment."""
    by_segment = [sample.context.codes[bound.key] for bound in bounds if _is_by_segment(bound, sample)]
    if not by_segment:
        return np.zeros(len(sample.y), np.intp)
    return np.unique(np.column_stack(by_segment), axis=0, return_inverse=True)[1].ravel()


def _is_by_segment(bound: Bound, sample: Sample) -> bool:
    return bound.key in sample.context.codes and not bound.is_ratio


def _excess(bounds: Sequence[Bound], sample: Sample, strata: Ints) -> sparse.csr_matrix:
    """A row for each cell of each limit, and a column for each stratum and action. A mix must total at most 0."""
    blocks = []
    for bound in bounds:
        if bound.key not in sample.context.codes:
            blocks.append(_by_cell(bound.excess, np.zeros_like(strata), 1, sample, strata))
            continue
        codes, limits = sample.context.codes[bound.key], bound.cell_limits(sample)
        judged = np.flatnonzero(bound.is_judged(sample))
        counted = _by_cell(bound.counted, codes, len(limits), sample, strata)[judged]
        base = _by_cell(bound.base, codes, len(limits), sample, strata)[judged]
        if not bound.is_ratio:
            blocks.append(bound.sign * (counted - sparse.diags(limits[judged]) @ base))
            continue
        sizes = np.asarray(base.sum(axis=1)).ravel() / bound.base.shape[1]
        rates = sparse.diags(1 / sizes) @ counted
        blocks += [bound.value * rates[high] - rates[low] for high, low in permutations(range(len(judged)), 2)]
    width = (strata.max() + 1) * sample.costs.shape[-1]
    return sparse.vstack([sparse.csr_matrix((1, width)), *blocks]).tocsr()


def _by_cell(table: Floats, codes: Ints, n_cells: int, sample: Sample, strata: Ints) -> sparse.csr_matrix:
    """By cell, and by stratum and action: the total of a (classes, actions) table if all those rows got that action."""
    n_actions = table.shape[1]
    values = table[sample.y] * _weights(sample)[:, None]
    columns = strata[:, None] * n_actions + np.arange(n_actions)
    shape = n_cells, (strata.max() + 1) * n_actions
    return sparse.csr_matrix((values.ravel(), (np.repeat(codes, n_actions), columns.ravel())), shape)


def _totals_by(strata: Ints, n_strata: int) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(strata)), (strata, np.arange(len(strata)))), (n_strata, len(strata)))


def _weights(sample: Sample) -> Floats:
    """They add up to 1."""
    weights = np.ones(len(sample.y)) if sample.weights is None else sample.weights
    return weights / weights.sum()


def _relative(costs: Floats) -> Floats:
    """From 0 to 1, since the solver's tolerances are absolute."""
    regrets = costs - costs.min(axis=-1, keepdims=True)
    return regrets / (regrets.max() or 1.0)


def _solve(costs: Floats, excess: sparse.csr_matrix, n_actions: int) -> Floats | None:
    """Each stratum's shares of the actions, or None if no shares keep the excess at 0 or below."""
    n_strata = len(costs) // n_actions
    one_each = sparse.kron(sparse.eye(n_strata), np.ones((1, n_actions)), "csr")
    solved = linprog(costs, excess, np.zeros(excess.shape[0]), one_each, np.ones(n_strata))
    return solved.x.reshape(n_strata, n_actions).round(12) + 0.0 if solved.success else None
