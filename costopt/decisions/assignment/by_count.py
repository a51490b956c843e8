"""The cheapest assignment of rows to actions, where each action has room for so many rows. It is exact."""

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment, linprog

from costopt._base.arrays import Floats, Ints
from costopt.decisions.rule import regret

_MOST_PAIRS = 150_000  # Of a row and a slot. Up to about here, matching them is quicker than a linear programme.
_MARGIN_ROWS = 200  # For each action, at first. More make a linear programme slower, and fewer need more programmes.


def assign_counts(costs: Floats, limits: Floats) -> Ints | None:
    """Each row's action, or None if the rows do not fit.

    `costs` are rows by actions, and `limits` are by action. Only the last may be infinite: that is the free action.
    The others must be whole numbers.
    """
    if limits.sum() < len(costs):
        return None
    slots = np.minimum(limits[np.isfinite(limits)], len(costs)).astype(int)
    if len(slots) == len(limits):
        return _solve(costs, slots, has_free_action=False)

    free_action = len(slots)
    chosen = np.full(len(costs), free_action)
    extra_costs = costs - costs[:, -1:]
    rows = _contenders(extra_costs, n_slots=slots.sum())
    if len(slots) == 1:
        best_first = rows[extra_costs[rows, 0].argsort(kind="stable")]
        chosen[best_first[: slots[0]]] = 0
    elif len(rows):
        actions = _solve(extra_costs[rows], slots, has_free_action=True)
        # A slot that saves nothing stays empty.
        chosen[rows] = np.where(extra_costs[rows, actions] < 0, actions, free_action)
    return chosen


def _contenders(extra_costs: Floats, n_slots: int) -> Ints:
    """The rows that could get a slot, given what each action costs beyond the free one.

    With 10 slots in all, only an action's 10 best rows can get it. Any other row would lose its slot to one of those.
    """
    last_place = min(n_slots, len(extra_costs) - 1)
    costs_at_last_place = np.partition(extra_costs, last_place, axis=0)[last_place]
    is_contender = (extra_costs < 0) & (extra_costs <= costs_at_last_place)
    return np.flatnonzero(is_contender.any(axis=1))


def _solve(costs: Floats, slots: Ints, has_free_action: bool) -> Ints:
    """Each row's action, by whichever method is quicker for this size.

    The free action, if there is one, is the last. It costs 0, and has no entry in `slots`.
    """
    if len(costs) * slots.sum() <= _MOST_PAIRS:
        return _by_matching(costs, slots, has_free_action)
    limits = slots
    if has_free_action:
        limits = np.append(slots, len(costs) + 1)
    chosen, _ = _by_prices(costs, limits)
    return chosen


def _by_matching(costs: Floats, slots: Ints, has_free_action: bool) -> Ints:
    """Match rows to single slots. A row that gets none takes the free action."""
    action_of_slot = np.repeat(np.arange(len(slots)), slots)
    # Matching fills every slot that it can. A row that is better off with the free action must then count as 0.
    matching_costs = np.minimum(costs, 0) if has_free_action else costs
    matched_rows, matched_slots = linear_sum_assignment(matching_costs[:, action_of_slot])
    chosen = np.full(len(costs), len(slots))
    chosen[matched_rows] = action_of_slot[matched_slots]
    return _cheaper_actions_to_earlier_rows(costs, chosen)


def _cheaper_actions_to_earlier_rows(costs: Floats, chosen: Ints) -> Ints:
    """Swap actions among rows with equal costs, in `chosen`, so that the earlier rows have the cheaper actions.

    If the equal rows 2 and 5 hold (free, review), and a review is cheaper, they then hold (review, free).
    """
    # Both orders list the rows with equal ones together. They differ only within each run of equal rows.
    earliest_first = np.lexsort(costs.T)
    cheapest_first = np.lexsort((costs[np.arange(len(costs)), chosen], *costs.T))
    chosen[earliest_first] = chosen[cheapest_first]
    return chosen


def _by_prices(costs: Floats, limits: Ints) -> tuple[Ints, Floats]:
    """Each row's action, and each action's price: what must be added to its cost so that no more rows want it than fit.

    By linear programming duality, an assignment that fits is optimal if only full actions have a price, and every row
    has the action with its lowest cost plus price.

    The prices of a tenth of the rows serve as a guess. The solver then gets only the rows that are nearly tied between
    two actions at those prices, and more of them until its prices suit the rest too.
    """
    if len(costs) <= _MARGIN_ROWS * len(limits):
        return _by_programme(costs, limits)
    tenth = costs[np.random.default_rng(0).integers(len(costs), size=len(costs) // 10)]
    _, prices = _by_prices(tenth, np.ceil(limits / 10).astype(int))

    chosen = (costs + prices).argmin(axis=1)
    margins = _margins(costs, prices, chosen)
    is_open = np.zeros(len(costs), bool)  # The solver decides the open rows, and the others keep their actions.
    n_margin_rows = _MARGIN_ROWS
    while True:
        # Each action opens its most nearly tied rows: as many as it has over its limit, and `n_margin_rows` more.
        for action, limit in enumerate(limits):
            settled_rows = np.flatnonzero((chosen == action) & ~is_open)
            n_too_many = max(len(settled_rows) - limit, 0)
            n_to_open = min(n_too_many + n_margin_rows, len(settled_rows))
            if n_to_open:
                widest_opened = np.partition(margins[settled_rows], n_to_open - 1)[n_to_open - 1]
                is_open[settled_rows] = margins[settled_rows] <= widest_opened
        room = limits - np.bincount(chosen[~is_open], minlength=len(limits))
        chosen[is_open], prices = _by_programme(costs[is_open], room)
        margins = _margins(costs, prices, chosen)
        if (margins[~is_open] >= 0).all():
            return chosen, prices
        n_margin_rows *= 2


def _margins(costs: Floats, prices: Floats, chosen: Ints) -> Floats:
    """What each row saves by its action over the best of the others, prices included."""
    rows = np.arange(len(costs))
    priced_costs = costs + prices
    chosen_costs = priced_costs[rows, chosen]
    priced_costs[rows, chosen] = np.inf
    return priced_costs.min(axis=1) - chosen_costs


def _by_programme(costs: Floats, limits: Ints) -> tuple[Ints, Floats]:
    """Each row's action, and each action's price, by one linear programme.

    Equal rows are one kind, and each variable is how many rows of a kind get an action. That is a transport problem,
    whose corners are whole numbers.
    """
    regrets, kind_of_row, rows_by_kind = np.unique(regret(costs), axis=0, return_inverse=True, return_counts=True)
    n_kinds, n_actions = regrets.shape
    # The solver, HiGHS, has absolute tolerances. Most costs may be huge, to forbid actions, so the unit is a small one.
    positive_regrets = regrets[regrets > 0]
    unit = np.quantile(positive_regrets, 0.01) if len(positive_regrets) else 1.0
    solution = linprog(
        regrets.ravel() / unit,
        A_ub=sparse.kron(np.ones((1, n_kinds)), sparse.eye(n_actions), "csr"),
        b_ub=limits,
        A_eq=sparse.kron(sparse.eye(n_kinds), np.ones((1, n_actions)), "csr"),
        b_eq=rows_by_kind,
        # On thousands of rows the interior point method is over ten times as fast as the simplex. Both end at a corner.
        method="highs-ipm",
        options={"presolve": False, "dual_feasibility_tolerance": 1e-10},  # HiGHS takes no tighter tolerance.
    )
    if not solution.success:
        raise ValueError(f"No assignment was found, perhaps since the costs differ too widely: {solution.message}")

    # Hand each kind's actions out to its rows. Of equal rows, the earlier get the cheaper actions.
    counts = solution.x.round().astype(int).reshape(n_kinds, n_actions)
    ranked_actions = regrets.argsort(axis=1, kind="stable")
    ranked_counts = np.take_along_axis(counts, ranked_actions, axis=1)
    # Both lists go kind by kind. If a kind has 2 reviews and 1 dearer pass, its actions are review, review, pass.
    actions_in_kind_order = np.repeat(ranked_actions.ravel(), ranked_counts.ravel())
    rows_in_kind_order = kind_of_row.ravel().argsort(kind="stable")
    chosen = np.empty(len(costs), np.intp)
    chosen[rows_in_kind_order] = actions_in_kind_order
    prices = -solution.ineqlin.marginals * unit
    return chosen, prices
