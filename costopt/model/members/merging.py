"""Several boosters as one. A weighted sum of margins is a sum of trees, each with its leaves scaled."""

import json
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import xgboost as xgb

from costopt._base.arrays import Floats

Tree: TypeAlias = dict[str, Any]  # As in XGBoost's JSON, where a leaf's value is its entry in "split_conditions".
LEAF = -1  # The left child of a leaf.


def merged_booster(boosters: Sequence[xgb.Booster], weights: Sequence[float], offset: Floats) -> xgb.Booster:
    """Its margins are the weighted sum of theirs, plus `offset`, which has one number for each class."""
    merged = xgb.Booster(model_file=bytearray(json.dumps(merged_model(boosters, weights, offset)).encode()))
    merged.set_param("nthread", json.loads(boosters[0].save_config())["learner"]["generic_param"]["nthread"])
    return merged


def merged_model(boosters: Sequence[xgb.Booster], weights: Sequence[float], offset: Floats) -> dict[str, Any]:
    """The same as XGBoost's JSON. Its trees alone give the margins."""
    constant = np.diff(offset) if len(offset) == 2 else offset
    rounds: list[tuple[Tree, ...]] = []
    for booster, weight in zip(boosters, weights, strict=True):
        model = json.loads(booster.save_raw("json"))
        constant = constant + weight * _base_margins(model)
        rounds += [tuple(_rescaled(tree, weight) for tree in one) for one in zip(*trees_by_output(model), strict=True)]
    # Not in base_score, which for two classes is a probability in float32, and so is coarse near 1. In the last trees,
    # the constant also leaves the running sum small, and with it the rounding errors.
    rounds[-1] = tuple(_rescaled(tree, 1, plus) for tree, plus in zip(rounds[-1], constant, strict=True))
    trees = [tree | {"id": at} for at, tree in enumerate(tree for one in rounds for tree in one)]
    learner, n_outputs = model["learner"], len(constant)
    learner["attributes"] = {}
    learner["learner_model_param"]["base_score"] = json.dumps([0.5] if n_outputs == 1 else [0.0] * n_outputs)
    learner["gradient_booster"]["model"] |= {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, n_outputs)),
        "tree_info": list(range(n_outputs)) * len(rounds),
        "trees": trees,
    }
    return model


def trees_by_output(model: dict[str, Any]) -> list[list[Tree]]:
    """From a booster's JSON, the trees that add to each margin. Two classes have one margin, and more have one each."""
    stored = model["learner"]["gradient_booster"]["model"]
    found: list[list[Tree]] = [[] for _ in range(max(int(model["learner"]["learner_model_param"]["num_class"]), 1))]
    for tree, first in zip(stored["trees"], stored["tree_info"], strict=True):
        for output, one in enumerate(_with_single_leaves(tree), first):
            found[output].append(one)
    return found


def _base_margins(model: dict[str, Any]) -> Floats:
    """In float32, as XGBoost works them out."""
    score = np.array(json.loads(model["learner"]["learner_model_param"]["base_score"]), np.float32, ndmin=1)
    is_binary = model["learner"]["objective"]["name"] == "binary:logistic"
    return (-np.log(1 / score - 1) if is_binary else score).astype(float)


def _rescaled(tree: Tree, times: float, plus: float = 0) -> Tree:
    nodes = zip(tree["split_conditions"], tree["left_children"], strict=True)
    return tree | {
        "split_conditions": [value * times + plus if left == LEAF else value for value, left in nodes],
        "base_weights": [value * times + plus for value in tree["base_weights"]],
    }


def _with_single_leaves(tree: Tree) -> list[Tree]:
    """Under multi_strategy="multi_output_tree" a leaf has a value for each class. That becomes one tree for each."""
    width = int(tree["tree_param"]["size_leaf_vector"])
    if width <= 1:
        return [tree]
    is_leaf, values = np.equal(tree["left_children"], LEAF), np.reshape(tree["base_weights"], (-1, width))
    if "leaf_weights" in tree:  # From XGBoost 3.2, where a leaf's right child is its row in these.
        values = np.resize(values, (len(is_leaf), width))
        values[is_leaf] = np.reshape(tree["leaf_weights"], (-1, width))[np.array(tree["right_children"])[is_leaf]]
    shared = dict.fromkeys(("loss_changes", "sum_hessian"), [1.0] * len(is_leaf)) | tree  # XGBoost 3.1 keeps neither.
    shared.pop("leaf_weights", None)
    shared["tree_param"] = tree["tree_param"] | {"size_leaf_vector": "1"}
    shared["right_children"] = np.where(is_leaf, LEAF, tree["right_children"]).tolist()
    shared["parents"] = [np.iinfo(np.int32).max, *tree["parents"][1:]]
    splits = np.where(is_leaf[:, None], values, np.array(tree["split_conditions"])[:, None])
    return [
        shared | {"split_conditions": own.tolist(), "base_weights": weights.tolist()}
        for own, weights in zip(splits.T, values.T, strict=True)
    ]
