"""A booster's trees as ONNX's TreeEnsembleRegressor, which gives its margins.

onnxmltools 1.16 cannot do this for categories with many levels. It walks a split's subtree again for each level in the
split, so 50 levels at depth 6 hang it, and 2,000 pass Python's limit on recursion.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from costopt.model.export.graph import ML, Tensor
from costopt.model.members.merging import LEAF, Tree

_NODE = ("treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")
_NODE_ATTRIBUTES = [f"nodes_{name}" for name in (*_NODE, "missing_value_tracks_true")]
_LEAF_ATTRIBUTES = [f"target_{name}" for name in ("treeids", "nodeids", "ids", "weights")]


def margins(matrix: Tensor, trees: Sequence[Sequence[Tree]], levels: Mapping[int, Sequence[str]]) -> Tensor:
    """Rows by classes. `trees` has those of each margin. With two classes, that is the second's, and the first is 0."""
    nodes: list[tuple[Any, ...]] = []
    leaves: list[tuple[Any, ...]] = []
    of_class = [(label, tree) for label, own in enumerate(trees, len(trees) == 1) for tree in own]
    for number, (label, tree) in enumerate(of_class):
        for node, mode, column, value, *branches in _nodes(tree, levels):
            nodes.append((number, node, mode, column, 0.0 if mode == "LEAF" else value, *branches))
            if mode == "LEAF":
                leaves.append((number, node, int(label), value))
    attributes = dict(zip(_NODE_ATTRIBUTES, zip(*nodes, strict=True), strict=True))
    attributes |= zip(_LEAF_ATTRIBUTES, zip(*leaves, strict=True), strict=True)
    return matrix.graph.node("TreeEnsembleRegressor", matrix, domain=ML, n_targets=max(len(trees), 2), **attributes)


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
