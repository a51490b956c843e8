"""The cheapest actions for a batch, when some actions have a capacity that must not be passed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import NUMBER, Floats, Ints
from costopt._base.labels import Label, listed, one_per_row
from costopt._base.numbers import read_numbers
from costopt.decisions.capacity.assignment import assign_counts
from costopt.decisions.capacity.knapsack import assign_sizes


def allocate(costs: Floats, actions: Sequence[Label], capacity: Any, per: Any = None, size: Any = None) -> Ints:
    """Each row's action, given its expected `costs` by action. `per` and `size` have one value for each row."""
    capped, limits = _checked(capacity, actions)
    sizes = None if size is None else _sizes(size, len(costs))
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
