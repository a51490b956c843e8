"""XGBoost's trees as one of ONNX's tree ensembles."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice
from typing import NamedTuple

from costopt.model.export.graph import ML, Tensor
from costopt.model.members.merging import LEAF, Output, Tree


class _Node(NamedTuple):
    """A split or a leaf. A split compares its `column` with `value`, in the way that `mode` names."""

    id: int
    mode: str
    value: float
    column: int = 0
    if_true: int = 0
    if_false: int = 0
    gap_is_true: bool = False

    @property
    def is_leaf(self) -> bool:
        return self.mode == "LEAF"


# ONNX Runtime 1.21 and 1.22 decide wrongly if every split tests for equality. This tree has another test, and adds 0.
_IDLE_TREE = (_Node(0, "BRANCH_LT", 0.0, if_true=1, if_false=2), _Node(1, "LEAF", 0.0), _Node(2, "LEAF", 0.0))


def tree_sums(matrix: Tensor, outputs: Sequence[Output], levels: Mapping[int, Sequence[str]]) -> Tensor:
    """The sum of each output's trees, without its base, as rows by outputs.

    An output is one margin of a booster. `levels` has the levels of each category, by its position in the `matrix`.
    """
    trees: list[Sequence[_Node]] = [list(_nodes(tree, levels)) for output in outputs for tree in output.trees]
    targets = [position for position, output in enumerate(outputs) for _ in output.trees]
    trees.append(_IDLE_TREE)
    targets.append(0)

    nodes = [node for tree in trees for node in tree]
    leaves = [node for node in nodes if node.is_leaf]
    leaf_trees = [number for number, tree in enumerate(trees) for node in tree if node.is_leaf]
    return matrix.graph.node(
        "TreeEnsembleRegressor",
        matrix,
        domain=ML,
        n_targets=len(outputs),
        nodes_treeids=[number for number, tree in enumerate(trees) for _ in tree],
        nodes_nodeids=[node.id for node in nodes],
        nodes_modes=[node.mode for node in nodes],
        nodes_featureids=[node.column for node in nodes],
        nodes_values=[0.0 if node.is_leaf else node.value for node in nodes],
        nodes_truenodeids=[node.if_true for node in nodes],
        nodes_falsenodeids=[node.if_false for node in nodes],
        nodes_missing_value_tracks_true=[int(node.gap_is_true) for node in nodes],
        target_treeids=leaf_trees,
        target_nodeids=[leaf.id for leaf in leaves],
        target_ids=[targets[number] for number in leaf_trees],
        target_weights=[leaf.value for leaf in leaves],
    )


def _nodes(tree: Tree, levels: Mapping[int, Sequence[str]]) -> Iterator[_Node]:
    """A tree's nodes, from the root down. A split on a set of levels becomes a chain of tests, one for each level."""
    codes_by_node = _codes_sent_right(tree)
    unused_ids = count(len(tree["left_children"]))
    waiting = [0]
    while waiting:
        node = waiting.pop()
        left = tree["left_children"][node]
        value = float(tree["split_conditions"][node])
        if left == LEAF:
            yield _Node(node, "LEAF", value)
            continue

        right = tree["right_children"][node]
        column = tree["split_indices"][node]
        gap_side = left if tree["default_left"][node] else right
        waiting += [right, left]
        if node not in codes_by_node:
            yield _Node(node, "BRANCH_LT", value, column, left, right, gap_side == left)
            continue

        # The chain tests the levels of the side that has fewer.
        codes = codes_by_node[node]
        tested_side = right
        other_side = left
        if len(codes) < len(levels[column]) < 2 * len(codes):
            codes = set(range(len(levels[column]))) - codes
            tested_side = left
            other_side = right
        chain = [node, *islice(unused_ids, max(len(codes) - 1, 0)), other_side]
        for code, here, onward in zip(sorted(codes), chain, chain[1:], strict=False):
            yield _Node(here, "BRANCH_EQ", float(code), column, tested_side, onward, gap_side == tested_side)


def _codes_sent_right(tree: Tree) -> dict[int, set[int]]:
    """For each node that splits on a category, the codes that go to its right child."""
    splits = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    return {node: set(tree["categories"][start : start + size]) for node, start, size in splits}
