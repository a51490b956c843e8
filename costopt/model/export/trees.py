"""The boosters' trees as one TreeEnsembleRegressor.

onnxmltools 1.16 cannot do this for categories with many levels. It walks a split's subtree again for each level in the
split, so 50 levels at depth 6 hang it, and 2,000 pass Python's limit on recursion.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from costopt.model.export.graph import ML, Tensor
from costopt.model.members.merging import LEAF, Output, Tree

_NODE = ("treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")
_NODE_ATTRIBUTES = [f"nodes_{name}" for name in (*_NODE, "missing_value_tracks_true")]
_LEAF_ATTRIBUTES = [f"target_{name}" for name in ("treeids", "nodeids", "ids", "weights")]


def tree_sums(matrix: Tensor, outputs: Sequence[Output], levels: Mapping[int, Sequence[str]]) -> Tensor:
    """Rows by outputs, without their bases."""
    nodes: list[tuple[Any, ...]] = []
    leaves: list[tuple[Any, ...]] = []
    for number, (target, tree) in enumerate((at, tree) for at, one in enumerate(outputs) for tree in one.trees):
        for node, mode, column, value, *branches in _nodes(tree, levels):
            nodes.append((number, node, mode, column, 0.0 if mode == "LEAF" else value, *branches))
            if mode == "LEAF":
                leaves.append((number, node, target, value))
    attributes = dict(zip(_NODE_ATTRIBUTES, zip(*nodes, strict=True), strict=True))
    attributes |= zip(_LEAF_ATTRIBUTES, zip(*leaves, strict=True), strict=True)
    return matrix.graph.node("TreeEnsembleRegressor", matrix, domain=ML, n_targets=len(outputs), **attributes)


def _nodes(tree: Tree, levels: Mapping[int, Sequence[str]]) -> Iterator[tuple[Any, ...]]:
    """Each node's id, mode, column and value, where it leads if true and if false, and whether a gap counts as true."""
    places = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    codes_at = {node: set(tree["categories"][start : start + size]) for node, start, size in places}
    waiting, next_id = [0], len(tree["left_children"])
    while waiting:
        node = waiting.pop()
        left, right, column = (tree[name][node] for name in ("left_children", "right_children", "split_indices"))
        value, on_gap = float(tree["split_conditions"][node]), left if tree["default_left"][node] else right
        if left == LEAF:
            yield node, "LEAF", 0, value, 0, 0, 0
            continue
        waiting += [right, left]
        if node not in codes_at:
            yield node, "BRANCH_LT", column, value, left, right, int(on_gap == left)
            continue
        # XGBoost sends a set of levels to the right. Here that is a chain of tests, for the side that has fewer.
        codes, yes, no = codes_at[node], right, left
        if len(codes) < len(levels[column]) < 2 * len(codes):
            codes, yes, no = set(range(len(levels[column]))) - codes, left, right
        chain = [node, *range(next_id, next_id := next_id + len(codes) - 1), no]
        for code, here, onward in zip(sorted(codes), chain, chain[1:], strict=False):
            yield here, "BRANCH_EQ", column, float(code), yes, onward, int(on_gap == yes)
