"""The cheapest actions for a batch, when some actions have a capacity in rows or in size.

This file checks a user's capacities and splits the rows into batches. The solvers are in `assignment/`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import NUMBER, Floats, Ints, rows_by_code, take
from costopt._base.labels import Label, as_named_column, listed, one_per_row
from costopt._base.numbers import read_numbers
from costopt.decisions.assignment.by_count import assign_counts
from costopt.decisions.assignment.by_size import assign_sizes


def allocate(costs: Floats, actions: Sequence[Label], capacity: Any, per: Any = None, size: Any = None) -> Ints:
    """The position of each row's action, given its expected `costs` by action.

    `per` names each row's batch, and every batch has the whole capacity. `size` is how much of it each row takes up.
    """
    if isinstance(capacity, Mapping) and any(isinstance(limit, Mapping) for limit in capacity.values()):
        return _allocate_by_segment(costs, actions, capacity, per, size)
    capped_actions, limits = _checked_limits(capacity, actions)
    sizes = _checked_sizes(size, len(costs))
    _refuse_shares(limits, sizes)

    free_actions = np.array([action for action in range(len(actions)) if action not in capped_actions])
    if not len(free_actions):
        return _assign_each_batch(costs, limits, per, sizes, capacity)

    # The actions without a capacity count as one, which comes last: whichever of them suits the row best.
    best_free_action = free_actions[costs[:, free_actions].argmin(axis=1)]
    merged_costs = np.column_stack([costs[:, capped_actions], costs[np.arange(len(costs)), best_free_action]])
    columns = _assign_each_batch(merged_costs, np.append(limits, np.inf), per, sizes, capacity)
    chosen = best_free_action
    for column, action in enumerate(capped_actions):
        chosen[columns == column] = action
    return chosen


def _assign_each_batch(costs: Floats, limits: Floats, per: Any, sizes: Floats | None, capacity: Any) -> Ints:
    """Each row's column of `costs`, with every batch kept within `limits`. An error quotes the user's `capacity`."""
    chosen = np.empty(len(costs), np.intp)
    for name, rows in _batches(per, len(costs)):
        batch_costs = costs[rows]
        if sizes is None:
            assignment = assign_counts(batch_costs, np.floor(limits))
        else:
            assignment = assign_sizes(batch_costs, limits, sizes[rows])
        if assignment is None:
            where = "" if per is None else f" of {name!r}"
            raise ValueError(
                f"No assignment of the {len(batch_costs):,} rows{where} fits the capacity {dict(capacity)!r}, since "
                "every action has a cap. Raise one, or leave one action without."
            )
        chosen[rows] = assignment
    return chosen


def _allocate_by_segment(
    costs: Floats, actions: Sequence[Label], capacity: Mapping[Any, Any], per: Any, size: Any
) -> Ints:
    """Like `allocate`, where an action's capacity may be a dict by segment."""
    if per is None:
        raise ValueError("A capacity by segment needs per, the column of those segments.")
    sizes = _checked_sizes(size, len(costs))
    chosen = np.empty(len(costs), np.intp)
    for segment, rows in _batches(per, len(costs)):
        segment_capacity = {action: _limit_in(segment, limit) for action, limit in capacity.items()}
        lacking = [action for action, limit in segment_capacity.items() if limit is None]
        if lacking:
            raise ValueError(
                f"The capacity of {listed(lacking)} has no entry for {segment!r}. For no cap, give math.inf."
            )
        chosen[rows] = allocate(costs[rows], actions, segment_capacity, [segment] * len(rows), take(sizes, rows))
    return chosen


def _limit_in(segment: Any, limit: Any) -> Any:
    """One action's capacity in a segment, or None if it has no entry. Segments match as text, or else by value."""
    if not isinstance(limit, Mapping):
        return limit
    limit_by_text = {str(name): value for name, value in limit.items()}
    return limit_by_text.get(str(segment), limit.get(segment))


def _checked_limits(capacity: Any, actions: Sequence[Label]) -> tuple[list[int], Floats]:
    """The positions of the actions that have a finite capacity, in order, and those capacities."""
    if not isinstance(capacity, Mapping):
        raise TypeError(f"capacity must be a dict by action, such as {{{actions[-1]!r}: 10}}, not {capacity!r:.80}.")
    unknown_actions = [action for action in capacity if action not in actions]
    if unknown_actions:
        raise ValueError(f"capacity names {listed(unknown_actions)}, but the actions are {listed(actions)}.")
    if not all(isinstance(limit, NUMBER) and float(limit) >= 0 for limit in capacity.values()):
        raise ValueError(f"Each capacity must be a number, 0 or more, not {dict(capacity)!r}.")
    limits = {actions.index(action): float(limit) for action, limit in capacity.items() if float(limit) < np.inf}
    capped_actions = sorted(limits)
    return capped_actions, np.array([limits[action] for action in capped_actions])


def _checked_sizes(size: Any, n_rows: int) -> Floats | None:
    """A user's `size` as a number for each row, or None if the capacities count rows."""
    if size is None:
        return None
    column = as_named_column(one_per_row(size, "size", n_rows), "size")
    if column.dtype.kind in "mM":
        raise ValueError("size holds dates or durations. Convert it to numbers, in the capacity's unit.")
    sizes, _ = read_numbers(column)
    wrong_rows = np.flatnonzero(~(np.isfinite(sizes) & (sizes >= 0)))
    if len(wrong_rows):
        raise ValueError(f"size must be finite numbers, none negative or missing. See position {wrong_rows[0]}.")
    return sizes


def _refuse_shares(limits: Floats, sizes: Floats | None) -> None:
    """Refuse a capacity between 0 and 1 that has room for no row, since it was surely meant as a share."""
    smallest_size = 1.0 if sizes is None else sizes[sizes > 0].min(initial=1)
    for limit in limits:
        if 0 < limit < smallest_size:
            raise ValueError(
                f"A capacity of {limit:g} has room for no row. It is a count, or a total of size, and not a share. "
                "For a share, multiply it by the number of rows, or fit with MaxRate."
            )


def _batches(per: Any, n_rows: int) -> list[tuple[Any, Any]]:
    """Each batch's name and rows. Without `per`, all the rows are one batch."""
    if n_rows == 0:
        return []
    if per is None:
        return [(None, slice(None))]
    codes, names = pd.factorize(one_per_row(per, "per", n_rows))
    if codes.min() < 0:
        raise ValueError(f"per is missing at position {codes.argmin()}, so that row belongs to no batch.")
    return list(zip(names.tolist(), rows_by_code(codes, len(names)), strict=True))
