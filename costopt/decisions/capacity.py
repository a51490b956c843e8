"""The cheapest actions for a batch, when some actions have a capacity in rows or in size."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import LinearConstraint, linear_sum_assignment, linprog, milp

from costopt._base.arrays import NUMBER, Floats, Ints, take
from costopt._base.labels import Label, listed, one_per_row
from costopt._base.numbers import read_numbers

_MOST_PAIRS = 150_000  # Of a row and a slot. Up to about here, matching them is quicker than a linear programme.
_MARGIN_ROWS = 200  # For each action, at first. More make a linear programme slower, and fewer need more programmes.
_SWEEPS = 30  # Prices that have not settled by then have stalled, and the solver takes over.
_MOST_ROWS_UNSAMPLED = 5_000  # A twentieth of fewer rows says too little about the prices.
_SOLVER_SECONDS = 120  # An integer programme can run for hours. The manual states this limit.


def allocate(costs: Floats, actions: Sequence[Label], capacity: Any, per: Any = None, size: Any = None) -> Ints:
    """Each row's action, given its expected `costs` by action. `per` and `size` have one value for each row."""
    if isinstance(capacity, Mapping) and any(isinstance(most, Mapping) for most in capacity.values()):
        return _by_segment(costs, actions, capacity, per, size)
    capped, limits = _checked(capacity, actions)
    sizes = None if size is None else _sizes(size, len(costs))
    if shares := [
        most for most in limits if 0 < most < 1 and (sizes is None or most < sizes[sizes > 0].min(initial=1))
    ]:
        raise ValueError(
            f"A capacity of {shares[0]:g} has room for no row. It is a count, or a total of size, and not a share. "
            "For a share, multiply it by the number of rows, or fit with MaxRate."
        )
    free = [position for position in range(len(actions)) if position not in capped]
    # The actions without a capacity count as one, last: whichever of them suits the row best.
    best_free = np.array(free)[costs[:, free].argmin(axis=1)] if free else None
    merged = costs[:, capped]
    if best_free is not None:
        merged, limits = np.column_stack([merged, costs[np.arange(len(costs)), best_free]]), np.append(limits, np.inf)
    chosen = np.empty(len(costs), np.intp)
    for name, rows in _batches(per, len(costs)):
        own = merged[rows]
        found = assign_counts(own, np.floor(limits)) if sizes is None else assign_sizes(own, limits, sizes[rows])
        if found is None:
            where = "" if per is None else f" of {name!r}"
            raise ValueError(
                f"No assignment of the {len(own):,} rows{where} fits the capacity {dict(capacity)!r}, since every "
                "action has a cap. Raise one, or leave one action without."
            )
        chosen[rows] = found
    positions = np.array([*capped, 0])[chosen]
    return positions if best_free is None else np.where(chosen == len(capped), best_free, positions)


def _by_segment(costs: Floats, actions: Sequence[Label], capacity: Mapping[Any, Any], per: Any, size: Any) -> Ints:
    if per is None:
        raise ValueError("A capacity by segment needs per, the column of those segments.")
    chosen, sizes = np.empty(len(costs), np.intp), None if size is None else _sizes(size, len(costs))
    for name, rows in _batches(per, len(costs)):
        caps = {
            action: {str(key): one for key, one in most.items()}.get(str(name), most.get(name))
            if isinstance(most, Mapping)
            else most
            for action, most in capacity.items()
        }
        if lacking := [action for action, most in caps.items() if most is None]:
            raise ValueError(f"The capacity of {listed(lacking)} has no entry for {name!r}. For no cap, give math.inf.")
        chosen[rows] = allocate(costs[rows], actions, caps, [name] * len(rows), take(sizes, rows))
    return chosen


def _checked(capacity: Any, actions: Sequence[Label]) -> tuple[list[int], Floats]:
    if not isinstance(capacity, Mapping):
        raise TypeError(f"capacity must be a dict by action, such as {{{actions[-1]!r}: 10}}, not {capacity!r:.80}.")
    if unknown := [action for action in capacity if action not in actions]:
        raise ValueError(f"capacity names {listed(unknown)}, but the actions are {listed(actions)}.")
    if not all(isinstance(most, NUMBER) and float(most) >= 0 for most in capacity.values()):
        raise ValueError(f"Each capacity must be a number, 0 or more, not {dict(capacity)!r}.")
    finite = {actions.index(action): float(most) for action, most in capacity.items() if float(most) < np.inf}
    return sorted(finite), np.array([finite[position] for position in sorted(finite)])


def _sizes(size: Any, n_rows: int) -> Floats:
    column = pd.Series(one_per_row(size, "size", n_rows), name=getattr(size, "name", None) or "size")
    if column.dtype.kind in "mM":
        raise ValueError("size holds dates or durations. Convert it to numbers, in the capacity's unit.")
    sizes = read_numbers(column)[0]
    if len(wrong := np.flatnonzero(~(np.isfinite(sizes) & (sizes >= 0)))):
        raise ValueError(f"size must be finite numbers, none negative or missing. See position {wrong[0]}.")
    return sizes


def _batches(per: Any, n_rows: int) -> list[tuple[Any, Any]]:
    if per is None or not n_rows:
        return [(None, slice(None))] if n_rows else []
    codes, names = pd.factorize(one_per_row(per, "per", n_rows))
    if codes.min() < 0:
        raise ValueError(f"per is missing at position {codes.argmin()}, so that row belongs to no batch.")
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return list(zip(names.tolist(), rows, strict=True))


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


def assign_sizes(costs: Floats, limits: Floats, sizes: Floats) -> Ints | None:
    """Above the optimum by at most one row's largest saving for each capped action. None if the rows do not fit.

    Each full action gets a price for each unit of size, and a row takes the action with its lowest cost plus price. By
    linear programming duality any prices give a lower bound on the cost, which shows when a result is close enough.
    """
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
