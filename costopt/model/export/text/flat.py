"""Steps on flat tensors of whole numbers, from which the reading of free text is built.

The texts of a batch differ in length, so their characters or words stand in one flat tensor. A second tensor has the
*owner* of each entry: the position of its word, or of its row. Nothing is padded to the longest text.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from costopt.model.export.graph import Tensor


def add(left: Tensor, right: Any) -> Tensor:
    """The sum in whole numbers. A tensor's own `+` works in float64, and so do its other operators."""
    return left.graph.node("Add", left, right)


def times(left: Tensor, right: Any) -> Tensor:
    return left.graph.node("Mul", left, right)


def quotient(left: Tensor, right: Any) -> Tensor:
    return left.graph.node("Div", left, right)


def equals(left: Tensor, right: Any) -> Tensor:
    """1 where the two are equal, and 0 elsewhere."""
    return left.graph.node("Equal", left, right).astype(np.int64)


def length(values: Tensor) -> Tensor:
    return values.graph.node("Shape", values)


def ones_like(values: Tensor) -> Tensor:
    return values.graph.node("Expand", 1, length(values))


def first(values: Tensor, count: Tensor) -> Tensor:
    """`values[:count]`."""
    return values.graph.node("Slice", values, [0], count)


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors end to end."""
    return tensors[0].graph.node("Concat", *tensors, axis=0)


def running_sum(values: Tensor) -> Tensor:
    """[2, 3, 4] gives [2, 5, 9]."""
    return values.graph.node("CumSum", values, 0)


def sum_before(values: Tensor) -> Tensor:
    """[2, 3, 4] gives [0, 2, 5]."""
    return values.graph.node("CumSum", values, 0, exclusive=1)


def positions(values: Tensor) -> Tensor:
    """0, 1, 2 and so on, one for each entry."""
    return sum_before(ones_like(values))


def shifted(values: Tensor, by: int) -> Tensor:
    """For each entry, the one that lies `by` further on, or 0 beyond the ends. By 1, [2, 3, 4] gives [3, 4, 0]."""
    start = max(by, 0)
    padded = values.graph.node("Pad", values, [max(-by, 0), start])
    return values.graph.node("Slice", padded, [start], add(length(values), start))


def where_set(flags: Tensor, *tensors: Tensor) -> list[Tensor]:
    """Each of the tensors, with only the entries whose flag is not 0."""
    is_set = flags.astype(bool)
    return [flags.graph.node("Compress", tensor, is_set) for tensor in tensors]


def totals(values: Tensor, owners: Tensor, n_owners: Tensor) -> Tensor:
    """The sum of each owner's values."""
    zeros = values.graph.node("Expand", 0, n_owners)
    return values.graph.node("ScatterElements", zeros, owners, values, reduction="add")


def sizes(owners: Tensor, n_owners: Tensor) -> Tensor:
    """How many entries each owner has."""
    return totals(ones_like(owners), owners, n_owners)


def ones_at(chosen_positions: Tensor, total_length: Tensor) -> Tensor:
    """A tensor with 1 at each of these distinct positions, and 0 elsewhere."""
    return sizes(chosen_positions, total_length)


def places(owners: Tensor, owner_sizes: Tensor) -> Tensor:
    """Each entry's place among those of its owner. The owners [0, 0, 0, 1, 1] give [0, 1, 2, 0, 1]."""
    starts = owners.look_up(sum_before(owner_sizes))
    return owners.graph.node("Sub", positions(owners), starts)
