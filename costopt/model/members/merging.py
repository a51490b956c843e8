"""Several boosters as one, made by joining their trees in XGBoost's JSON."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xgboost as xgb

from costopt._base.arrays import Floats

Tree: TypeAlias = dict[str, Any]  # As in XGBoost's JSON, where a leaf's value is its entry in "split_conditions".
LEAF = -1  # The left child of a leaf.


class Output(NamedTuple):
    """One margin of a booster: `base` plus its trees. Two classes have one margin, and more have one each."""

    base: float
    trees: list[Tree]


def outputs_of(booster: xgb.Booster) -> list[Output]:
    model = json.loads(booster.save_raw("json"))
    stored = model["learner"]["gradient_booster"]["model"]
    trees = zip(stored["trees"], stored["tree_info"], strict=True)
    # Without its trees, XGBoost itself turns base_score into margins, to the last digit.
    bases = _with_trees(model, []).inplace_predict(np.zeros((1, booster.num_features())), predict_type="margin")
    outputs = [Output(float(base), []) for base in bases.ravel()]
    for tree, first in trees:
        for at, one in enumerate(_with_single_leaves(tree), first):
            outputs[at].trees.append(one)
    return outputs


def has_vector_leaves(booster: xgb.Booster) -> bool:
    """Whether a leaf holds a value for each class, as under multi_strategy="multi_output_tree"."""
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    return any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in trees)


def merged_booster(boosters: Sequence[xgb.Booster], weights: Sequence[float], offset: Floats) -> xgb.Booster:
    """Its margins are the weighted sum of theirs, plus `offset`, which has one number for each class."""
    constant = np.diff(offset) if len(offset) == 2 else offset
    rounds: list[list[Tree]] = []
    for booster, weight in zip(boosters, weights, strict=True):
        bases, trees = zip(*outputs_of(booster), strict=True)
        constant = constant + weight * np.array(bases)
        rounds += [[_rescaled(tree, weight) for tree in one] for one in zip(*trees, strict=True)]
    # Not in base_score, which for two classes is a probability in float32, and so is coarse near 1. In the last trees,
    # the constant also leaves the running sum small, and with it the rounding errors.
    rounds[-1] = [_rescaled(tree, 1, plus) for tree, plus in zip(rounds[-1], constant, strict=True)]
    model = _frame_of(boosters[0], [0.5] if len(constant) == 1 else [0.0] * len(constant))
    return _with_trees(model, [list(enumerate(one)) for one in rounds])


def stacked_booster(boosters: Sequence[xgb.Booster]) -> xgb.Booster:
    """Its outputs are their margins side by side, to the last digit. It has one thread, since it is for a few rows."""
    outputs = [output for booster in boosters for output in outputs_of(booster)]
    model = _frame_of(boosters[0], [output.base for output in outputs])
    model["learner"]["objective"] = {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}}
    model["learner"]["learner_model_param"] |= {"num_class": "0", "num_target": str(len(outputs))}
    stacked = _with_trees(model, [[(at, tree) for at, output in enumerate(outputs) for tree in output.trees]])
    stacked.set_param({"nthread": 1})
    return stacked


def moved_booster(booster: xgb.Booster, columns: Sequence[int], width: int, types: list[str] | None) -> xgb.Booster:
    """The same trees, for a wider matrix that has their columns at these positions."""
    model = json.loads(booster.save_raw("json"))
    for tree in model["learner"]["gradient_booster"]["model"]["trees"]:
        tree["split_indices"] = [columns[at] for at in tree["split_indices"]]
        tree["tree_param"]["num_feature"] = str(width)
    model["learner"]["learner_model_param"]["num_feature"] = str(width)
    model["learner"]["feature_types"] = types or []
    return xgb.Booster(model_file=bytearray(json.dumps(model).encode()))


def _frame_of(booster: xgb.Booster, base_score: list[float]) -> dict[str, Any]:
    """The JSON around its trees."""
    model = json.loads(booster[:1].save_raw("json"))
    model["learner"]["learner_model_param"]["base_score"] = json.dumps(base_score)
    return model


def _with_trees(model: dict[str, Any], rounds: Sequence[Sequence[tuple[int, Tree]]]) -> xgb.Booster:
    """Each tree comes with the position of its output."""
    trees = [pair for one in rounds for pair in one]
    # Otherwise a booster with no trees takes its base_score for one that is still to be estimated, and ignores it.
    model["learner"]["learner_model_param"]["boost_from_average"] = "0"
    model["learner"]["gradient_booster"]["model"] |= {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": np.cumsum([0, *map(len, rounds)]).tolist(),
        "tree_info": [output for output, _ in trees],
        "trees": [tree | {"id": at} for at, (_, tree) in enumerate(trees)],
    }
    return xgb.Booster(model_file=bytearray(json.dumps(model).encode()))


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
