"""Rows to actions at the least total cost, with a limit on how many rows each action may get."""

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment, linprog

from costopt._base.arrays import Floats, Ints

_MOST_PAIRS = 150_000  # Of a row and a slot. Up to about here, matching them is quicker than a linear programme.
_MARGIN_ROWS = 200  # For each action, at first. More make a linear programme slower, and fewer need more programmes.


def assign_counts(costs: Floats, limits: Floats) -> Ints | None:
    """Exact. Only the last limit may be infinite. None if the rows do not fit."""
    if limits.sum() < len(costs):
        return None
    slots = np.minimum(limits[np.isfinite(limits)], len(costs)).astype(int)
    if len(slots) == len(limits):
        return _solve(costs, slots, has_free=False)
    chosen, extra = np.full(len(costs), len(slots)), costs - costs[:, -1:]
    # A row that is not among any action's best, as many as there are slots in all, would lose its slot to one that is.
    place = min(slots.sum(), len(costs) - 1)
    rows = np.flatnonzero(((extra < 0) & (extra <= np.partition(extra, place, axis=0)[place])).any(axis=1))
    if len(slots) == 1:
        chosen[rows[extra[rows, 0].argsort(kind="stable")[: slots[0]]]] = 0
    elif len(rows):
        found = _solve(extra[rows], slots, has_free=True)
        chosen[rows] = np.where(extra[rows, found] < 0, found, len(slots))  # A slot that saves nothing stays empty.
    return chosen


def _solve(costs: Floats, slots: Ints, has_free: bool) -> Ints:
    """With `has_free` there is one more action, last, which costs 0 and has room for every row."""
    if len(costs) * slots.sum() > _MOST_PAIRS:
        return _by_prices(costs, np.append(slots, len(costs) + 1) if has_free else slots)[0]
    actions, chosen = np.repeat(np.arange(len(slots)), slots), np.full(len(costs), len(slots))
    rows, taken = linear_sum_assignment((np.minimum(costs, 0) if has_free else costs)[:, actions])
    chosen[rows] = actions[taken]
    # Of equal rows, the earlier get the cheaper actions.
    chosen[np.lexsort(costs.T)] = chosen[np.lexsort((costs[np.arange(len(costs)), chosen], *costs.T))]
    return chosen


def _by_prices(costs: Floats, limits: Ints) -> tuple[Ints, Floats]:
    """Each row's action, and each action's price.

    By linear programming duality, an assignment that fits is optimal if only full actions have a price, and every row
    has the action with its lowest cost plus price. Prices that suit a tenth of the rows nearly suit them all, so HiGHS
    gets only the rows near the margin between two actions, and then more of them until its prices suit the rest too.
    """
    if len(costs) <= _MARGIN_ROWS * len(limits):
        return _by_programme(costs, limits)
    tenth = costs[np.random.default_rng(0).integers(len(costs), size=len(costs) // 10)]
    prices = _by_prices(tenth, np.ceil(limits / 10).astype(int))[1]
    chosen, near = (costs + prices).argmin(axis=1), np.zeros(len(costs), bool)
    margins, n_margin = _margins(costs, prices, chosen), _MARGIN_ROWS
    while True:
        for action, limit in enumerate(limits):
            rows = np.flatnonzero((chosen == action) & ~near)
            if n_more := min(max(len(rows) - limit, 0) + n_margin, len(rows)):
                near[rows] = margins[rows] <= np.partition(margins[rows], n_more - 1)[n_more - 1]
        chosen[near], prices = _by_programme(costs[near], limits - np.bincount(chosen[~near], minlength=len(limits)))
        margins, n_margin = _margins(costs, prices, chosen), 2 * n_margin
        if (margins[~near] >= 0).all():
            return chosen, prices


def _margins(costs: Floats, prices: Floats, chosen: Ints) -> Floats:
    """What each row saves by its action over the best of the others, prices included."""
    rows, priced = np.arange(len(costs)), costs + prices
    own, priced[rows, chosen] = priced[rows, chosen], np.inf
    return priced.min(axis=1) - own


def _by_programme(costs: Floats, limits: Ints) -> tuple[Ints, Floats]:
    """A transport problem, whose corners are whole numbers. Equal rows share their variables."""
    regrets, groups, counts = np.unique(
        costs - costs.min(axis=1, keepdims=True), axis=0, return_inverse=True, return_counts=True
    )
    (n_groups, n_actions), positive = regrets.shape, regrets[regrets > 0]
    # HiGHS's tolerances are absolute. The unit is a small cost, since most may be huge, to forbid an action.
    scale = np.quantile(positive, 0.01) if len(positive) else 1.0
    options = {"presolve": False, "dual_feasibility_tolerance": 1e-10}  # The tightest that it takes.
    by_action = sparse.kron(np.ones((1, n_groups)), sparse.eye(n_actions), "csr")
    by_group = sparse.kron(sparse.eye(n_groups), np.ones((1, n_actions)), "csr")
    # On thousands of rows the interior point method is over ten times as fast as the simplex. It too ends at a corner.
    solved = linprog(regrets.ravel() / scale, by_action, limits, by_group, counts, method="highs-ipm", options=options)
    if not solved.success:
        raise ValueError(f"No assignment was found, perhaps since the costs differ too widely: {solved.message}")
    # Of equal rows, the earlier get the cheaper actions.
    actions, chosen = regrets.argsort(axis=1, kind="stable"), np.empty(len(costs), np.intp)
    amounts = np.take_along_axis(solved.x.round().astype(int).reshape(regrets.shape), actions, axis=1)
    chosen[groups.ravel().argsort(kind="stable")] = np.repeat(actions.ravel(), amounts.ravel())
    return chosen, -solved.ineqlin.marginals * scale
