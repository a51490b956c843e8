"""Several boosters as one, made by joining their trees in XGBoost's JSON."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xgboost as xgb

from costopt._base.arrays import Floats

Tree: TypeAlias = dict[str, Any]  # As in XGBoost's JSON, where a leaf's value is its entry in "split_conditions".
LEAF = -1  # The left child of a leaf.
_NO_PARENT = np.iinfo(np.int32).max  # The parent of the root, in a tree whose leaves hold one value each.


class Output(NamedTuple):
    """One margin of a booster: `base` plus its trees. Two classes have one margin, and more have one each."""

    base: float
    trees: list[Tree]


def outputs_of(booster: xgb.Booster) -> list[Output]:
    """A booster's margins, each as a base and a list of trees whose leaves hold one value."""
    model = _as_json(booster)
    trees = _forest(model)["trees"]
    first_outputs = _forest(model)["tree_info"]

    # Without its trees, XGBoost itself turns base_score into margins, to the last digit.
    any_row = np.zeros((1, booster.num_features()))
    bases = _with_trees(model, []).inplace_predict(any_row, predict_type="margin")

    outputs = [Output(float(base), []) for base in bases.ravel()]
    for tree, first_output in zip(trees, first_outputs, strict=True):
        for position, single_tree in enumerate(_with_single_leaves(tree), first_output):
            outputs[position].trees.append(single_tree)
    return outputs


def has_vector_leaves(booster: xgb.Booster) -> bool:
    """Whether a leaf holds a value for each class, as under multi_strategy="multi_output_tree"."""
    return any(_values_per_leaf(tree) > 1 for tree in _forest(_as_json(booster))["trees"])


def merged_booster(boosters: Sequence[xgb.Booster], weights: Sequence[float], offset: Floats) -> xgb.Booster:
    """A booster whose margins are the weighted sum of theirs, plus `offset`, which has one number for each class."""
    constants = offset
    if len(offset) == 2:
        constants = np.diff(offset)  # A booster of two classes has one margin: the second's score less the first's.
    rounds: list[list[Tree]] = []
    for booster, weight in zip(boosters, weights, strict=True):
        outputs = outputs_of(booster)
        constants = constants + weight * np.array([output.base for output in outputs])
        for trees in zip(*(output.trees for output in outputs), strict=True):
            rounds.append([_rescaled(tree, weight) for tree in trees])

    # The constants go in the last trees, where they leave the running sum small, and with it the rounding errors.
    # base_score would not do: for two classes it is a probability in float32, and so is coarse near 1.
    rounds[-1] = [_rescaled(tree, 1, constant) for tree, constant in zip(rounds[-1], constants, strict=True)]
    if len(constants) == 1:
        neutral_base_score = [0.5]  # As a probability, this is a margin of 0.
    else:
        neutral_base_score = [0.0] * len(constants)
    model = _frame_of(boosters[0], neutral_base_score)
    return _with_trees(model, [list(enumerate(trees)) for trees in rounds])


def stacked_booster(boosters: Sequence[xgb.Booster]) -> xgb.Booster:
    """A booster whose outputs are their margins side by side, to the last digit.

    It has one thread, since it is for a few rows.
    """
    outputs = [output for booster in boosters for output in outputs_of(booster)]
    model = _frame_of(boosters[0], [output.base for output in outputs])
    # A regression gives its sums as they are, and may have any number of them.
    model["learner"]["objective"] = {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}}
    model["learner"]["learner_model_param"] |= {"num_class": "0", "num_target": str(len(outputs))}
    only_round = [(position, tree) for position, output in enumerate(outputs) for tree in output.trees]
    stacked = _with_trees(model, [only_round])
    stacked.set_param({"nthread": 1})
    return stacked


def moved_booster(booster: xgb.Booster, columns: Sequence[int], width: int, types: list[str] | None) -> xgb.Booster:
    """The same trees, for a wider matrix that has their columns at these positions."""
    model = _as_json(booster)
    for tree in _forest(model)["trees"]:
        tree["split_indices"] = [columns[position] for position in tree["split_indices"]]
        tree["tree_param"]["num_feature"] = str(width)
    model["learner"]["learner_model_param"]["num_feature"] = str(width)
    model["learner"]["feature_types"] = [] if types is None else types
    return _as_booster(model)


def _as_json(booster: xgb.Booster) -> dict[str, Any]:
    return json.loads(booster.save_raw("json"))


def _as_booster(model: dict[str, Any]) -> xgb.Booster:
    return xgb.Booster(model_file=bytearray(json.dumps(model).encode()))


def _forest(model: dict[str, Any]) -> dict[str, Any]:
    """The part of a booster's JSON that holds its trees."""
    return model["learner"]["gradient_booster"]["model"]


def _values_per_leaf(tree: Tree) -> int:
    return int(tree["tree_param"]["size_leaf_vector"])


def _frame_of(booster: xgb.Booster, base_score: list[float]) -> dict[str, Any]:
    """A booster's JSON with another `base_score`, for `_with_trees` to fill. One round is enough to copy it from."""
    model = _as_json(booster[:1])
    model["learner"]["learner_model_param"]["base_score"] = json.dumps(base_score)
    return model


def _with_trees(model: dict[str, Any], rounds: Sequence[Sequence[tuple[int, Tree]]]) -> xgb.Booster:
    """Put these trees in place of the model's own, and load it. Each tree comes with the position of its output."""
    placed_trees = [placed for one_round in rounds for placed in one_round]
    # Otherwise a booster with no trees takes its base_score for one that is still to be estimated, and ignores it.
    model["learner"]["learner_model_param"]["boost_from_average"] = "0"
    _forest(model).update(
        gbtree_model_param={"num_parallel_tree": "1", "num_trees": str(len(placed_trees))},
        iteration_indptr=np.cumsum([0, *map(len, rounds)]).tolist(),
        tree_info=[output for output, _ in placed_trees],
        trees=[tree | {"id": number} for number, (_, tree) in enumerate(placed_trees)],
    )
    return _as_booster(model)


def _rescaled(tree: Tree, times: float, plus: float = 0) -> Tree:
    """The tree with each leaf's value multiplied by `times`, and then raised by `plus`."""
    nodes = zip(tree["split_conditions"], tree["left_children"], strict=True)
    return tree | {
        "split_conditions": [value * times + plus if left == LEAF else value for value, left in nodes],
        "base_weights": [value * times + plus for value in tree["base_weights"]],
    }


def _with_single_leaves(tree: Tree) -> list[Tree]:
    """One tree for each value that this tree's leaves hold, which is several under "multi_output_tree"."""
    if _values_per_leaf(tree) <= 1:
        return [tree]
    is_leaf = np.equal(tree["left_children"], LEAF)
    node_values = _node_values(tree, is_leaf)
    conditions = np.where(is_leaf[:, None], node_values, np.array(tree["split_conditions"])[:, None])

    # A plain tree needs "loss_changes" and "sum_hessian", which XGBoost 3.1 does not keep for this kind.
    template = dict.fromkeys(("loss_changes", "sum_hessian"), [1.0] * len(is_leaf)) | tree
    template.pop("leaf_weights", None)
    template["tree_param"] = tree["tree_param"] | {"size_leaf_vector": "1"}
    # A plain tree has its own marks for a leaf's right child, and for the root's parent.
    template["right_children"] = np.where(is_leaf, LEAF, tree["right_children"]).tolist()
    template["parents"] = [_NO_PARENT, *tree["parents"][1:]]
    return [
        template | {"split_conditions": class_conditions.tolist(), "base_weights": class_values.tolist()}
        for class_conditions, class_values in zip(conditions.T, node_values.T, strict=True)
    ]


def _node_values(tree: Tree, is_leaf: Any) -> Floats:
    """The values of a tree with several in each leaf, as nodes by classes."""
    width = _values_per_leaf(tree)
    values = np.reshape(tree["base_weights"], (-1, width))
    # From XGBoost 3.2 the leaves' values are kept apart, and a leaf's right child is its row among them.
    if "leaf_weights" in tree:
        leaf_rows = np.array(tree["right_children"])[is_leaf]
        # This makes sure of a row for each node. Any filler at a split is harmless, as predictions read only leaves.
        values = np.resize(values, (len(is_leaf), width))
        values[is_leaf] = np.reshape(tree["leaf_weights"], (-1, width))[leaf_rows]
    return values
