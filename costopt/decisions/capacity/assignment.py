"""Rows to actions at the least total cost, within each action's capacity.

Both solvers give each full action a price, so that every row has the action with its lowest cost plus price. By linear
programming duality, such an assignment is optimal if it fits and only full actions have a price.
"""

import heapq

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from costopt._base.arrays import Floats, Ints

_SWEEPS, _SIZE_SWEEPS, _MOST_ROWS_FROM_SCRATCH, _SOLVER_SECONDS = 4, 30, 5_000, 120


def assign_counts(costs: Floats, limits: Floats) -> Ints | None:
    """Exact. None if the rows do not fit."""
    return None if limits.sum() < len(costs) else _solve_counts(costs, limits)[0]


def _solve_counts(costs: Floats, limits: Floats, repair: bool = True) -> tuple[Ints, Floats]:
    capped, prices = np.flatnonzero(limits < len(costs)), np.zeros(len(limits))
    if len(capped) > 1 and len(costs) > _MOST_ROWS_FROM_SCRATCH:
        # Prices that suit a tenth of the rows nearly suit them all.
        tenth = costs[np.random.default_rng(0).integers(len(costs), size=len(costs) // 10)]
        prices[capped] = _solve_counts(tenth, np.ceil(limits / 10), repair=False)[1][capped]
    by_action = np.ascontiguousarray(costs.T)
    chosen = (costs + prices).argmin(axis=1)
    for _ in range(_SWEEPS if repair else 10 * _SWEEPS):
        for action in capped:
            _fill(by_action, prices, chosen, int(action), int(limits[action]))
        counts = np.bincount(chosen, minlength=len(limits))
        if ((counts == limits) | ((counts < limits) & (prices == 0))).all():
            return chosen, prices
    return (_repair(costs, limits, prices, chosen) if repair else chosen), prices


def _gains(by_action: Floats, prices: Floats, action: int) -> Floats:
    """What each row saves by this action, before its price, over the best of the others."""
    best = np.full(by_action.shape[1], np.inf)
    for other in range(len(prices)):
        if other != action:
            np.minimum(best, by_action[other] + prices[other], out=best)
    return best - by_action[action]


def _move_out(by_action: Floats, prices: Floats, chosen: Ints, action: int, rows: Ints) -> None:
    barred = np.where(np.arange(len(prices)) == action, np.inf, prices)
    chosen[rows] = (by_action[:, rows] + barred[:, None]).argmin(axis=0)


def _fill(by_action: Floats, prices: Floats, chosen: Ints, action: int, limit: int) -> None:
    """Give one action the rows that gain most by it. Of tied rows, its own come first, and then the earliest."""
    gains, has_it = _gains(by_action, prices, action), chosen == action
    prices[action] = price = max(np.partition(gains, len(gains) - limit - 1)[len(gains) - limit - 1], 0.0)
    taken, tied = gains > price, np.flatnonzero(gains == price)
    tied = np.concatenate([tied[has_it[tied]], tied[~has_it[tied]] if price > 0 else tied[:0]])
    taken[tied[: limit - taken.sum()]] = True
    _move_out(by_action, prices, chosen, action, np.flatnonzero(has_it & ~taken))
    chosen[taken] = action


def _repair(costs: Floats, limits: Floats, prices: Floats, chosen: Ints) -> Ints:
    """Successive shortest paths, in a graph of the actions and one more node that stands for spare capacity.

    An edge moves the row that is cheapest to move from one action to another.
    """
    n_actions, counts = len(limits), np.bincount(chosen, minlength=len(limits))
    used = np.where(prices > 0, limits, np.minimum(counts, limits)).astype(int)
    surplus = [*(counts - used).tolist(), int(used.sum()) - len(costs)]
    n_moves, tolerance = sum(one for one in surplus if one > 0), 1e-13 * (float(np.abs(costs).max()) + prices.max())
    queues: dict[tuple[int, int], list[tuple[float, int]]] = {}
    for source in range(n_actions):
        rows = np.flatnonzero(chosen == source)
        for target in set(range(n_actions)) - {source}:
            extra = costs[rows, target] - costs[rows, source]
            best = np.argpartition(extra, n_moves)[: n_moves + 1] if len(rows) > n_moves + 1 else np.arange(len(rows))
            queues[source, target] = sorted(zip(extra[best].tolist(), rows[best].tolist(), strict=True))
    for _ in range(n_moves):
        edges = [(action, n_actions, 0.0) for action in range(n_actions) if used[action] < limits[action]]
        edges += [(n_actions, action, 0.0) for action in range(n_actions) if used[action] > 0]
        for (source, target), queue in queues.items():
            while queue and chosen[queue[0][1]] != source:
                heapq.heappop(queue)
            edges += [(source, target, queue[0][0])] if queue else []
        path = _shortest_path(edges, surplus, tolerance)
        surplus[path[0]] -= 1
        surplus[path[-1]] += 1
        for source, target in reversed(list(zip(path, path[1:], strict=False))):
            if n_actions in (source, target):
                used[min(source, target)] += 1 if target == n_actions else -1
                continue
            chosen[row := heapq.heappop(queues[source, target])[1]] = target
            for other in set(range(n_actions)) - {target}:
                heapq.heappush(queues[target, other], (float(costs[row, other] - costs[row, target]), row))
    return chosen


def _shortest_path(edges: list[tuple[int, int, float]], surplus: list[int], tolerance: float) -> list[int]:
    """Bellman and Ford's, from the first node with a surplus to the nearest that lacks rows."""
    start = next(node for node, extra in enumerate(surplus) if extra > 0)
    distance, paths, changed = [np.inf] * len(surplus), {start: [start]}, True
    distance[start] = 0.0
    while changed:
        changed = False
        for source, target, length in edges:
            if distance[source] + length < distance[target] - tolerance and target not in paths[source]:
                distance[target], paths[target], changed = distance[source] + length, [*paths[source], target], True
    return paths[min((node for node in paths if surplus[node] < 0), key=distance.__getitem__)]


def assign_sizes(costs: Floats, limits: Floats, sizes: Floats) -> Ints | None:
    """Above the optimum by at most one row's largest saving for each capped action. None if the rows do not fit."""
    if np.isfinite(limits[-1]):  # With no action to fall back on, even a fit can be hard to find.
        return None if sizes.sum() > limits.sum() else _by_solver(costs, limits, sizes, whole=True)
    n_capped, prices = len(limits) - 1, np.zeros(len(limits))
    chosen, sized = costs.argmin(axis=1), np.flatnonzero(sizes)
    costs, sizes = costs[sized] - costs[sized, -1:], sizes[sized]
    by_action, allowed = np.ascontiguousarray(costs.T) / sizes, n_capped * -costs.min(initial=0.0)
    if n_capped > 1 and len(sizes) > _MOST_ROWS_FROM_SCRATCH:  # Prices that suit a sample nearly suit all the rows.
        some = np.random.default_rng(0).integers(len(sizes), size=len(sizes) // 20)
        _update_prices(by_action[:, some], sizes[some], limits * sizes[some].sum() / sizes.sum(), prices, 60)
    for _ in range(_SIZE_SWEEPS):
        _update_prices(by_action, sizes, limits, prices, 3 if n_capped > 1 else 1)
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
    options = {"time_limit": _SOLVER_SECONDS, "mip_rel_gap": 1e-4}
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
