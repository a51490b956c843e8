"""A cheap assignment of rows to actions, where each row has a size and each action has room for a total of sizes.

`unit_costs`, below, is actions by rows: what an action costs beyond the free one, for each unit of the row's size.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from costopt._base.arrays import Floats, Ints, divisor
from costopt.decisions.rule import regret

_MOST_CHECKS = 30  # Prices that have not settled after so many checks have stalled, and the solver takes over.
_MOST_ROWS_UNSAMPLED = 5_000  # A twentieth of fewer rows says too little about the prices.
_SOLVER_SECONDS = 120  # An integer programme can run for hours. The manual states this limit.
_SOLVER_GAP = 1e-4  # The manual promises a cost within 0.01% of the optimum.
_PROVED_INFEASIBLE = 2  # The status with which SciPy's `milp` says that nothing fits.


def assign_sizes(costs: Floats, limits: Floats, sizes: Floats) -> Ints | None:
    """Each row's action, or None if the rows do not fit.

    `costs` are rows by actions, and `limits` are by action. Only the last may be infinite: that is the free action. The
    total cost is above the optimum by at most one row's largest saving for each capped action. With no free action it
    is within `_SOLVER_GAP` of the optimum. If the solver runs out of time, the rows still fit, but may cost more.
    """
    if np.isfinite(limits[-1]):  # With no action to fall back on, even a fit can be hard to find.
        if sizes.sum() > limits.sum():
            return None
        return _by_solver(costs, limits, sizes, whole=True)
    chosen = costs.argmin(axis=1)  # A row without a size takes up no room, so it keeps its cheapest action.
    sized_rows = np.flatnonzero(sizes)
    extra_costs = costs[sized_rows] - costs[sized_rows, -1:]
    chosen[sized_rows] = _by_prices(extra_costs, limits, sizes[sized_rows])
    return chosen


def _by_prices(extra_costs: Floats, limits: Floats, sizes: Floats) -> Ints:
    """Each row's action, found by giving each full action a price for a unit of size.

    A row prefers the action with its lowest cost plus price. A sweep sets each price once.
    By linear programming duality any prices give a lower bound on the cost, which shows when a result is close enough.
    """
    n_capped = len(limits) - 1
    unit_costs = np.ascontiguousarray(extra_costs.T) / sizes
    largest_saving = -extra_costs.min(initial=0.0)
    allowed_excess = n_capped * largest_saving * (1 + 1e-9)  # This is what is promised, with room for rounding.
    # A lone price is right at once. Several get three sweeps between two checks of the result.
    n_sweeps = 3 if n_capped > 1 else 1

    prices = _first_prices(unit_costs, limits, sizes)
    for _ in range(_MOST_CHECKS):
        _update_prices(unit_costs, sizes, limits, prices, n_sweeps)
        lower_bound = (unit_costs + prices[:, None]).min(axis=0) @ sizes - prices[:-1] @ limits[:-1]
        preferred = (unit_costs + prices[:, None]).argmin(axis=0)
        chosen = _within_limits(unit_costs, limits, sizes, preferred)
        total_cost = extra_costs[np.arange(len(chosen)), chosen].sum()
        if total_cost - lower_bound <= allowed_excess:
            return chosen

    # One price at a time can stall where two actions compete for the same rows.
    solution = _by_solver(extra_costs, limits, sizes, whole=False)
    if solution is None:
        return chosen
    return _within_limits(unit_costs, limits, sizes, solution)


def _first_prices(unit_costs: Floats, limits: Floats, sizes: Floats) -> Floats:
    """Prices to start from: those that suit a sample of the rows if there are many, and otherwise zeros."""
    prices = np.zeros(len(limits))
    n_capped = len(limits) - 1
    if n_capped > 1 and len(sizes) > _MOST_ROWS_UNSAMPLED:
        # Sixty sweeps of a twentieth of the rows cost as much as three of the whole.
        rows = np.random.default_rng(0).integers(len(sizes), size=len(sizes) // 20)
        limits_for_sample = limits * sizes[rows].sum() / sizes.sum()
        _update_prices(unit_costs[:, rows], sizes[rows], limits_for_sample, prices, n_sweeps=60)
    return prices


def _update_prices(unit_costs: Floats, sizes: Floats, limits: Floats, prices: Floats, n_sweeps: int) -> None:
    """Set each capped action's price in turn, in place, to the lowest at which the rows that want it fit."""
    for _ in range(n_sweeps):
        for action in range(len(limits) - 1):
            prices[action] = _unit_price(_gains(unit_costs, prices, action), sizes, limits[action])


def _gains(unit_costs: Floats, prices: Floats, action: int) -> Floats:
    """What each row saves by this action, before its price, over the best of the others."""
    best_of_others = np.full(unit_costs.shape[1], np.inf)
    for other in range(len(prices)):
        if other != action:
            np.minimum(best_of_others, unit_costs[other] + prices[other], out=best_of_others)
    return best_of_others - unit_costs[action]


def _unit_price(gains: Floats, sizes: Floats, limit: float) -> float:
    """The gain for each unit of size of the best row that no longer fits, or 0 if all that gain do fit."""
    gaining_rows = np.flatnonzero(gains > 0)
    best_first = gaining_rows[np.argsort(-gains[gaining_rows])]
    n_fitting = np.searchsorted(np.cumsum(sizes[best_first]), limit, "right")
    if n_fitting == len(best_first):
        return 0.0
    return float(gains[best_first[n_fitting]])


def _within_limits(unit_costs: Floats, limits: Floats, sizes: Floats, chosen: Ints) -> Ints:
    """Change `chosen` so that it fits, and give it back.

    Each action keeps its best rows that fit, and then takes rows from the free action, best for their size first.
    """
    free_action = len(limits) - 1
    for _ in range(2):  # The second pass offers each action the rows that later ones gave up.
        for action in range(free_action):
            would_gain = (chosen == free_action) & (unit_costs[action] < 0)
            candidates = np.flatnonzero((chosen == action) | would_gain)
            is_newcomer = chosen[candidates] != action
            # The action's own rows come first, and then the newcomers. Each lot has its best rows first.
            queue = candidates[np.lexsort((unit_costs[action, candidates], is_newcomer))]
            chosen[queue] = free_action
            _admit(queue, action, limits[action], sizes, chosen)
    return chosen


def _admit(queue: Ints, action: int, room: float, sizes: Floats, chosen: Ints) -> None:
    """Give the action, in `chosen`, to each row of the queue in turn that still fits."""
    while True:
        queue = queue[sizes[queue] <= room]
        if not len(queue):
            return
        running_totals = np.cumsum(sizes[queue])
        n_fitting = np.searchsorted(running_totals, room, "right")
        chosen[queue[:n_fitting]] = action
        room = room - running_totals[n_fitting - 1]
        queue = queue[n_fitting + 1 :]


def _by_solver(costs: Floats, limits: Floats, sizes: Floats, whole: bool) -> Ints | None:
    """Each row's action by an integer programme, or None if the rows are proved not to fit.

    If `whole` is false, the solver may split a row between actions, which it does to at most one row for each capacity.
    A split row is given the last action.

    When time runs out, it gives the best that it has found. With nothing found, it raises if `whole`, and otherwise
    gives None.
    """
    n_rows, n_actions = costs.shape
    one_action_each = LinearConstraint(sparse.kron(sparse.eye(n_rows), np.ones((1, n_actions)), "csc"), 1, 1)
    within_limits = LinearConstraint(sparse.kron(sizes[None], sparse.eye(n_actions), "csc"), 0, limits)
    regrets = regret(costs)
    solution = milp(
        (regrets / divisor(regrets.mean())).ravel(),
        integrality=int(whole),
        constraints=[one_action_each, within_limits],
        options={"time_limit": _SOLVER_SECONDS, "mip_rel_gap": _SOLVER_GAP},
    )
    if solution.x is None:
        if whole and solution.status != _PROVED_INFEASIBLE:
            raise ValueError(f"No assignment was found in {_SOLVER_SECONDS} seconds. Leave one action without a cap.")
        return None

    shares = solution.x.reshape(costs.shape)
    is_unsplit = shares.max(axis=1) > 1 - 1e-5  # HiGHS takes a share within 1e-6 of 1 for a whole one.
    chosen = np.where(is_unsplit, shares.argmax(axis=1), n_actions - 1)
    excess = np.bincount(chosen, sizes, n_actions) - limits
    if whole and (excess > 1e-12 * limits).any():
        # The solver allows itself a small excess, so it is asked again with those limits lowered by more than that.
        # Its tolerance is an absolute 1e-6, so a smaller step might leave its answer as it was.
        lower_limits = limits - np.where(excess > 0, 2 * excess + 1e-6, 0)
        return _by_solver(costs, lower_limits, sizes, whole)
    return chosen
