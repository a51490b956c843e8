"""The names that a trial's settings may have, and what each means to XGBoost."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from costopt._base.arrays import whole_number
from costopt._base.labels import listed
from costopt.data.features.encoding import Encoder
from costopt.learners.base import Settings

TREE_PARAMETERS = (
    *("eta", "max_depth", "gamma", "lambda", "alpha", "min_child_weight", "max_delta_step", "subsample"),
    *("colsample_bytree", "colsample_bylevel", "colsample_bynode", "grow_policy", "max_leaves", "max_bin"),
    *("num_parallel_tree", "max_cat_to_onehot", "max_cat_threshold", "sampling_method", "max_cached_hist_node"),
    *("monotone_constraints", "interaction_constraints", "multi_strategy", "tree_method"),
)
OWN_PARAMETERS = ("n_estimators", "scale_pos_weight", "class_weight_power", "use_time")
ALIASES = {
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "reg_lambda": "lambda",
    "reg_alpha": "alpha",
    "num_boost_round": "n_estimators",
}


def check_own_parameter(name: str, value: Any) -> None:
    if name in ("n_estimators", "max_bin"):
        whole_number(value, name, 2 if name == "max_bin" else 1)
    if name == "scale_pos_weight" and not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise ValueError(f"scale_pos_weight must be a positive number, not {value!r}.")
    if name == "class_weight_power" and not (isinstance(value, Real) and abs(float(value)) <= 4):
        raise ValueError(f"class_weight_power must be a number between -4 and 4, not {value!r}.")
    if name == "tree_method" and value not in ("hist", "auto"):
        raise ValueError(f"tree_method must be 'hist', since each fold's bins are found only once, not {value!r}.")


def tree_parameters(settings: Settings, encoder: Encoder, rising: int) -> dict[str, Any]:
    """The settings that XGBoost takes, with column names turned into positions."""
    parameters = {name: value for name, value in settings.items() if name in TREE_PARAMETERS}
    if (monotone := parameters.pop("monotone_constraints", None)) is not None:
        parameters["monotone_constraints"] = _monotone(monotone, encoder, rising)
    if (allowed := parameters.pop("interaction_constraints", None)) is not None:
        if isinstance(allowed, str) or not all(isinstance(group, list | tuple) for group in allowed):
            raise ValueError(f"interaction_constraints must be a list of lists of column names, not {allowed!r}.")
        parameters["interaction_constraints"] = str([_with_date_parts(group, encoder) for group in allowed])
    return parameters


def _with_date_parts(group: Sequence[Any], encoder: Encoder) -> list[int]:
    named = [_position(name, encoder.names, "interaction_constraints") for name in group]
    parts = range(len(encoder.columns), len(encoder.names))
    return named + [part for part in parts if part not in named and encoder.names.index(encoder.sources[part]) in named]


def _monotone(given: Any, encoder: Encoder, rising: int) -> str:
    names, categorical = encoder.names, encoder.levels
    if isinstance(given, list | tuple) and len(given) == len(encoder.columns):
        given = dict(zip(names, given, strict=False))
    if not isinstance(given, Mapping) or any(sign not in (-1, 0, 1) for sign in given.values()):
        raise ValueError(f"monotone_constraints must be a dict of column names to -1, 0 or 1, not {given!r}.")
    signs = [0] * len(names)
    for name, sign in given.items():
        position = _position(name, names, "monotone_constraints")
        if sign and position in categorical:
            raise ValueError(f"monotone_constraints names {name!r}, which is categorical and so has no order.")
        signs[position] = int(sign) if rising else -int(sign)  # XGBoost's margin is for the second class.
    return f"({','.join(map(str, signs))})"


def _position(name: Any, names: Sequence[str], parameter: str) -> int:
    if str(name) not in names:
        raise ValueError(f"{parameter} names {name!r}, which is not a feature. The features are {listed(names, 30)}.")
    return names.index(str(name))
