"""Rows of different sizes to actions, at close to the least total cost, within each action's capacity.

Each full action gets a price for each unit of size, and a row takes the action with its lowest cost plus price. By
linear programming duality any prices give a lower bound on the cost, which shows when an assignment is close enough.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from costopt._base.arrays import Floats, Ints

_SWEEPS = 30  # Prices that have not settled by then have stalled, and the solver takes over.
_MOST_ROWS_UNSAMPLED = 5_000  # A twentieth of fewer rows says too little about the prices.
_SOLVER_SECONDS = 120  # An integer programme can run for hours. The manual states this limit.


def assign_sizes(costs: Floats, limits: Floats, sizes: Floats) -> Ints | None:
    """Above the optimum by at most one row's largest saving for each capped action. None if the rows do not fit."""
    if np.isfinite(limits[-1]):  # With no action to fall back on, even a fit can be hard to find.
        return None if sizes.sum() > limits.sum() else _by_solver(costs, limits, sizes, whole=True)
    n_capped, prices = len(limits) - 1, np.zeros(len(limits))
    chosen, sized = costs.argmin(axis=1), np.flatnonzero(sizes)
    costs, sizes = costs[sized] - costs[sized, -1:], sizes[sized]
    by_action, allowed = np.ascontiguousarray(costs.T) / sizes, n_capped * -costs.min(initial=0.0)
    if n_capped > 1 and len(sizes) > _MOST_ROWS_UNSAMPLED:
        # Prices that suit a sample nearly suit all the rows. Sixty sweeps of a twentieth cost three of the whole.
        some = np.random.default_rng(0).integers(len(sizes), size=len(sizes) // 20)
        _update_prices(by_action[:, some], sizes[some], limits * sizes[some].sum() / sizes.sum(), prices, 60)
    for _ in range(_SWEEPS):
        _update_prices(by_action, sizes, limits, prices, 3 if n_capped > 1 else 1)  # A lone price is right at once.
        lower_bound = (by_action + prices[:, None]).min(axis=0) @ sizes - prices[:-1] @ limits[:-1]
        found = _within_limits(by_action, limits, sizes, (by_action + prices[:, None]).argmin(axis=0))
        if costs[np.arange(len(found)), found].sum() - lower_bound <= allowed * (1 + 1e-9):
            break
    else:  # One price at a time can stall where two actions compete for the same rows.
        solved = _by_solver(costs, limits, sizes, whole=False)
        found = found if solved is None else _within_limits(by_action, limits, sizes, solved)
    chosen[sized] = found
    return chosen


def _update_prices(by_action: Floats, sizes: Floats, limits: Floats, prices: Floats, n_sweeps: int) -> None:
    for action in [*range(len(limits) - 1)] * n_sweeps:
        prices[action] = _unit_price(_gains(by_action, prices, action), sizes, limits[action])


def _gains(by_action: Floats, prices: Floats, action: int) -> Floats:
    """What each row saves by this action, before its price, over the best of the others."""
    best = np.full(by_action.shape[1], np.inf)
    for other in range(len(prices)):
        if other != action:
            np.minimum(best, by_action[other] + prices[other], out=best)
    return best - by_action[action]


def _unit_price(gains: Floats, sizes: Floats, limit: float) -> float:
    """The gain for each unit of size of the best row that no longer fits."""
    rows = np.flatnonzero(gains > 0)
    rows = rows[np.argsort(-gains[rows])]
    first_out = np.searchsorted(np.cumsum(sizes[rows]), limit, "right")
    return float(gains[rows[first_out]]) if first_out < len(rows) else 0.0


def _within_limits(by_action: Floats, limits: Floats, sizes: Floats, chosen: Ints) -> Ints:
    """Each action keeps its best rows that fit, and then takes unplaced rows, best for their size first."""
    last = len(limits) - 1
    for action in [*range(last)] * 2:
        rows = np.flatnonzero((chosen == action) | ((chosen == last) & (by_action[action] < 0)))
        rows = rows[np.lexsort((by_action[action, rows], chosen[rows] != action))]
        chosen[rows], room = last, limits[action]
        while len(rows := rows[sizes[rows] <= room]):
            totals = np.cumsum(sizes[rows])
            n_fitting = np.searchsorted(totals, room, "right")
            chosen[rows[:n_fitting]], room, rows = action, room - totals[n_fitting - 1], rows[n_fitting + 1 :]
    return chosen


def _by_solver(costs: Floats, limits: Floats, sizes: Floats, whole: bool) -> Ints | None:
    """Without `whole` rows may be split, which happens to one for each capacity at most. Those get the last action."""
    n_rows, n_actions = costs.shape
    one_each = LinearConstraint(sparse.kron(sparse.eye(n_rows), np.ones((1, n_actions)), "csc"), 1, 1)
    fitting = LinearConstraint(sparse.kron(sizes[None], sparse.eye(n_actions), "csc"), 0, limits)
    regrets = costs - costs.min(axis=1, keepdims=True)
    options = {"time_limit": _SOLVER_SECONDS, "mip_rel_gap": 1e-4}  # The manual promises 0.01%.
    scaled = (regrets / (regrets.mean() or 1.0)).ravel()
    solved = milp(scaled, integrality=int(whole), constraints=[one_each, fitting], options=options)
    if solved.x is None:
        if whole and solved.status != 2:  # 2 is a proof that nothing fits.
            raise ValueError(f"No assignment was found in {_SOLVER_SECONDS} seconds. Leave one action without a cap.")
        return None
    shares = solved.x.reshape(costs.shape)
    chosen = np.where(shares.max(axis=1) > 1 - 1e-5, shares.argmax(axis=1), n_actions - 1)
    passed = np.bincount(chosen, sizes, n_actions) - limits
    if whole and (passed > 1e-12 * limits).any():  # The solver allows itself a small excess.
        return _by_solver(costs, limits - np.where(passed > 0, 2 * passed + 1e-6, 0), sizes, whole)
    return chosen
