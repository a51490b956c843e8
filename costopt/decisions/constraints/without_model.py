"""Two questions about limits that need no model, both of which a linear programme answers.

Could even a perfect model meet them? And what is the cheapest way to meet them with no model, by deciding at random?

A stratum is a set of rows that cannot be told apart. The programme has a variable for each stratum and action: the
share of those rows that get the action. A *mix* is such shares for all the actions.

A bound's `excess` is a (classes, actions) table whose total over the rows is at most 0 when the limit is met. A *cell*
is the rows of one segment or group, and is judged if it has a limit and enough rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from costopt._base.arrays import Floats, Ints, divisor, normalised
from costopt.decisions.constraints.bounds import TOLERANCE, Bound, UnmetConstraints, unmet
from costopt.decisions.constraints.kinds import with_value
from costopt.decisions.rule import regret, true_class_costs
from costopt.decisions.sample import Sample

_BISECTIONS = 14  # They leave an error of 2 ** -14, so a share is right to four digits.


def constant_keeps(bounds: Sequence[Bound], class_shares: Floats, action: int) -> bool:
    """Whether giving every row this action meets the constraints, in segments that have these shares of the classes."""
    for bound in bounds:
        limits = bound.constraint.value.values() if bound.names_its_segments else [bound.value]
        for limit in limits:
            excess = class_shares @ replace(bound, limits=limit).excess[:, action]
            if excess > TOLERANCE:
                return False
    return True


def cheapest_constants(bounds: Sequence[Bound], class_shares: Floats, costs: Floats) -> tuple[int, int]:
    """Two actions: the cheapest to give to every row, and the cheapest such action that meets the constraints.

    `costs` is each action's mean cost. If none meets the constraints, the second is the same as the first.
    """
    rounded_costs = np.round(_relative(costs), 10)  # Costs that differ only by rounding tie, and the first wins.
    ranked_actions = np.argsort(rounded_costs, kind="stable").tolist()
    cheapest = ranked_actions[0]
    for action in ranked_actions:
        if constant_keeps(bounds, class_shares, action):
            return cheapest, action
    return cheapest, cheapest


def cheapest_mix(
    bounds: Sequence[Bound], sample: Sample, in_training: tuple[Floats, Floats] | None = None
) -> Floats | None:
    """Each action's share in the cheapest random decision that meets the constraints, or None if none does.

    If refusing everyone is cheapest but at most 10% may be refused, that is to refuse 10% and to approve 90%.

    Under limits by segment the shares may differ by segment, so the result is rows by actions. Otherwise the choice
    goes by `in_training`, if that is given. It holds the classes' shares and the actions' mean costs in training.
    """
    strata = _strata(bounds, sample)
    n_strata = strata.max() + 1
    if n_strata == 1 and in_training is not None:
        class_shares, costs = in_training
        excess = sparse.csr_matrix([class_shares @ bound.excess for bound in bounds])
    else:
        weighted_costs = true_class_costs(sample.costs, sample.y) * _weight_shares(sample)[:, None]
        costs = _membership(strata, n_strata) @ weighted_costs
        excess = _excess(bounds, sample, strata)
    mix_by_stratum = _solve(_relative(costs).ravel(), excess, n_actions=sample.costs.shape[-1])
    if mix_by_stratum is None:
        return None
    if n_strata == 1:
        return mix_by_stratum[0]
    return mix_by_stratum[strata]


def require_possible(bounds: Sequence[Bound], sample: Sample) -> None:
    """Refuse constraints that no model could meet, even one that knew every label."""
    for bound in bounds:
        if not bound.counted[sample.y].any():
            raise UnmetConstraints(f"{bound.constraint} cannot be met: no training row has that class.")
        n_rows = int(bound.classes[sample.y].sum())
        least_margin = replace(bound, row_worth=1).margin(n_rows)
        required_share = bound.value - bound.sign * least_margin
        if not 0 <= required_share <= 1 and not bound.is_ratio:
            raise UnmetConstraints(
                f"{bound.constraint} cannot be shown on the {n_rows:,} held-out rows that count for it, even without "
                "one mistake. Relax the limit or the confidence, or bring more rows."
            )
    if not _is_possible(bounds, sample):
        nearest = [_nearest_possible(bounds, index, sample) for index in range(len(bounds))]
        raise unmet(bounds, nearest, "together, even by a perfect model")


def _is_possible(bounds: Sequence[Bound], sample: Sample) -> bool:
    """Whether a perfect model could meet all the bounds. Gaps between groups are left to the search."""
    share_bounds = [bound for bound in bounds if not bound.is_ratio]
    if not share_bounds:
        return True
    n_classes, n_actions = share_bounds[0].base.shape
    # A perfect model can also tell the classes apart.
    strata = _strata(share_bounds, sample) * n_classes + sample.y
    excess = _excess(share_bounds, sample, strata)
    no_costs = np.zeros(excess.shape[1])
    return _solve(no_costs, excess, n_actions) is not None


def _nearest_possible(bounds: Sequence[Bound], index: int, sample: Sample) -> float:
    """The strictest value of one bound that a perfect model could meet along with the others, by bisection."""
    bound = bounds[index]
    others = [*bounds[:index], *bounds[index + 1 :]]
    # The bisection runs between a value that limits nothing and one that is known, or most likely, to be too strict.
    loose = 1.0 if bound.sign > 0 else 0.0
    if bound.names_its_segments:
        strict = 1.0 - loose
    else:
        strict = bound.value
    for _ in range(_BISECTIONS):
        value = (strict + loose) / 2
        moved_bound = replace(bound, constraint=with_value(bound.constraint, value))
        if _is_possible([*others, moved_bound], sample):
            loose = value
        else:
            strict = value
    return loose


def _strata(bounds: Sequence[Bound], sample: Sample) -> Ints:
    """Each row's stratum. Rows share one if they are in the same cell of every limit by segment."""
    cell_codes = [sample.context.codes[bound.key] for bound in bounds if _is_by_segment(bound, sample)]
    if not cell_codes:
        return np.zeros(len(sample.y), np.intp)
    _, strata = np.unique(np.column_stack(cell_codes), axis=0, return_inverse=True)
    return strata.ravel()


def _is_by_segment(bound: Bound, sample: Sample) -> bool:
    return bound.key in sample.context.codes and not bound.is_ratio


def _excess(bounds: Sequence[Bound], sample: Sample, strata: Ints) -> sparse.csr_matrix:
    """The programme's inequalities, with a column for each variable. Under a mix, each row must total at most 0."""
    n_variables = (strata.max() + 1) * sample.costs.shape[-1]
    blocks = [sparse.csr_matrix((1, n_variables))]  # A row of zeros keeps the matrix from being empty.
    for bound in bounds:
        blocks += _inequalities(bound, sample, strata)
    return sparse.vstack(blocks).tocsr()


def _inequalities(bound: Bound, sample: Sample, strata: Ints) -> list[sparse.csr_matrix]:
    """One bound's inequalities, as blocks to stack in `_excess`.

    A plain limit has one inequality, a limit by segment one for each judged cell, and a gap one for each ordered pair
    of groups.
    """
    if bound.key not in sample.context.codes:
        return [_totals_by_cell(bound.excess, np.zeros_like(strata), 1, sample, strata)]
    codes = sample.context.codes[bound.key]
    limits = bound.cell_limits(sample)
    judged_cells = np.flatnonzero(bound.is_judged(sample))
    counted = _totals_by_cell(bound.counted, codes, len(limits), sample, strata)[judged_cells]
    base = _totals_by_cell(bound.base, codes, len(limits), sample, strata)[judged_cells]
    if not bound.is_ratio:
        return [bound.sign * (counted - sparse.diags(limits[judged_cells]) @ base)]

    n_actions = bound.base.shape[1]
    sizes = np.asarray(base.sum(axis=1)).ravel() / n_actions  # A group's rows are in the base under every action.
    rates = sparse.diags(1 / sizes) @ counted
    return [bound.value * rates[high] - rates[low] for high, low in permutations(range(len(judged_cells)), 2)]


def _totals_by_cell(table: Floats, codes: Ints, n_cells: int, sample: Sample, strata: Ints) -> sparse.csr_matrix:
    """For each cell and variable, the total of a (classes, actions) table if all of that stratum got that action."""
    n_actions = table.shape[1]
    values = table[sample.y] * _weight_shares(sample)[:, None]
    cells = np.repeat(codes, n_actions)
    variables = strata[:, None] * n_actions + np.arange(n_actions)
    n_variables = (strata.max() + 1) * n_actions
    return sparse.csr_matrix((values.ravel(), (cells, variables.ravel())), shape=(n_cells, n_variables))


def _membership(strata: Ints, n_strata: int) -> sparse.csr_matrix:
    """A matrix of strata by rows, with 1 where the row is in the stratum."""
    n_rows = len(strata)
    return sparse.csr_matrix((np.ones(n_rows), (strata, np.arange(n_rows))), shape=(n_strata, n_rows))


def _weight_shares(sample: Sample) -> Floats:
    """Each row's share of the total weight."""
    weights = np.ones(len(sample.y)) if sample.weights is None else sample.weights
    return normalised(weights)


def _relative(costs: Floats) -> Floats:
    """The actions' regrets, scaled to run from 0 to 1, since the solver's tolerances are absolute."""
    regrets = regret(costs)
    return regrets / divisor(regrets.max())


def _solve(costs: Floats, excess: sparse.csr_matrix, n_actions: int) -> Floats | None:
    """Each stratum's shares of the actions, or None if no shares keep the excess at 0 or below."""
    n_strata = len(costs) // n_actions
    sums_by_stratum = sparse.kron(sparse.eye(n_strata), np.ones((1, n_actions)), "csr")
    solution = linprog(costs, A_ub=excess, b_ub=np.zeros(excess.shape[0]), A_eq=sums_by_stratum, b_eq=np.ones(n_strata))
    if not solution.success:
        return None
    return solution.x.reshape(n_strata, n_actions).round(12) + 0.0  # Adding zero turns -0 into 0.
