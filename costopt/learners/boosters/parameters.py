"""The names that a trial's settings may have, what each means to XGBoost, and whether it accepts them."""

import json
import re
import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import xgboost as xgb
from optuna.distributions import BaseDistribution

from costopt._base.arrays import whole_number
from costopt._base.labels import listed
from costopt.data.features.encoding import Encoder
from costopt.learners.base import Inapplicable, possible_values
from costopt.learners.boosters.cuts import FEWEST_CUTS
from costopt.validation.scheme import Validation
from costopt.validation.settings import Settings

TREE_PARAMETERS = (
    *("eta", "max_depth", "gamma", "lambda", "alpha", "min_child_weight", "max_delta_step", "subsample"),
    *("colsample_bytree", "colsample_bylevel", "colsample_bynode", "grow_policy", "max_leaves", "max_bin"),
    *("num_parallel_tree", "max_cat_to_onehot", "max_cat_threshold", "sampling_method", "max_cached_hist_node"),
    *("monotone_constraints", "interaction_constraints", "multi_strategy", "tree_method"),
)
# costopt applies these itself, and does not pass them to XGBoost.
COSTOPT_PARAMETERS = ("n_estimators", "early_stopping", "scale_pos_weight", "class_weight_power")
ALIASES = {
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "reg_lambda": "lambda",
    "reg_alpha": "alpha",
    "num_boost_round": "n_estimators",
}


def _check_for_costopt(name: str, value: Any) -> None:
    """Raise if costopt itself cannot take this value."""
    if name in ("n_estimators", "max_bin"):
        least = 2 if name == "max_bin" else 1
        whole_number(value, name, least)
    if name == "early_stopping" and not isinstance(value, bool):
        raise ValueError(f"early_stopping must be True or False, not {value!r}.")
    if name == "scale_pos_weight" and not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise ValueError(f"scale_pos_weight must be a positive number, not {value!r}.")
    # At a power of 4, a cost ratio of 100 gives weights 1e8 apart, which is more than a float32's digits span.
    if name == "class_weight_power" and not (isinstance(value, Real) and abs(float(value)) <= 4):
        raise ValueError(f"class_weight_power must be a number between -4 and 4, not {value!r}.")
    if name == "tree_method" and value not in ("hist", "auto"):
        raise ValueError(f"tree_method must be 'hist', since each fold's bins are found only once, not {value!r}.")


def tree_parameters(settings: Settings, encoder: Encoder, rising: int) -> dict[str, Any]:
    """The settings that XGBoost takes, with column names turned into positions."""
    parameters = {name: value for name, value in settings.items() if name in TREE_PARAMETERS}
    if "max_bin" in parameters:
        parameters["max_bin"] = max(parameters["max_bin"], FEWEST_CUTS)  # XGBoost keeps only `max_bin` of the cuts.
    monotone = parameters.pop("monotone_constraints", None)
    if monotone is not None:
        signs = _monotone_signs(monotone, encoder, rising)
        parameters["monotone_constraints"] = f"({','.join(map(str, signs))})"
    groups = parameters.pop("interaction_constraints", None)
    if groups is not None:
        if isinstance(groups, str) or not all(isinstance(group, list | tuple) for group in groups):
            raise ValueError(f"interaction_constraints must be a list of lists of column names, not {groups!r}.")
        parameters["interaction_constraints"] = str([_with_derived(group, encoder) for group in groups])
    return parameters


def _with_derived(group: Sequence[Any], encoder: Encoder) -> list[int]:
    """Give the matrix's positions for one group of an interaction constraint, which the user wrote as column names.

    They are those of the named columns, of the parts of their dates, and of all that is derived from those alone.
    So ["date", "x"] gives the positions of date and x, then of the date's month, and then of any ratio of x and that.
    """
    named = [_position(name, encoder.names, "interaction_constraints") for name in group]
    # `names`, `sources` and `inputs` all go by position in the matrix. The source of a date's month is the date's name.
    parts = [position for position, source in enumerate(encoder.sources) if encoder.names.index(source) in named]
    allowed_inputs = {*named, *parts}
    added = []  # A column that is not derived is its own input, so the parts of dates are added here too.
    for position, inputs in enumerate(encoder.inputs):
        if position not in named and allowed_inputs.issuperset(inputs):
            added.append(position)
    return named + added


def unconstrainable(settings: Settings, encoder: Encoder) -> list[int]:
    """The positions of the derived columns that would break a monotone or an interaction constraint.

    Those are the ones that come from a monotone column, and those that mix columns which no one group allows together.
    """
    if not encoder.steps:
        return []
    breaking: set[int] = set()
    monotone = settings.get("monotone_constraints")
    if monotone is not None:
        signs = _monotone_signs(monotone, encoder, 1)
        for position, inputs in enumerate(encoder.inputs):
            if any(signs[source] for source in inputs):
                breaking.add(position)
    groups = settings.get("interaction_constraints")
    if groups:
        allowed = {position for group in groups for position in _with_derived(group, encoder)}
        for position, inputs in enumerate(encoder.inputs):
            if len(inputs) > 1 and position not in allowed:
                breaking.add(position)
    return sorted(position for position in breaking if position >= encoder.n_own)


def _monotone_signs(stated: Any, encoder: Encoder, rising: int) -> list[int]:
    """Turn the user's monotone constraints into a sign for each column of the matrix, or refuse them.

    `stated` is a dict of signs by name, or a list with a sign for each of the table's columns. The user's signs are for
    the class at the position `rising`.
    """
    names = encoder.names
    categorical = encoder.levels
    by_name = stated
    if isinstance(stated, list | tuple) and len(stated) == len(encoder.columns):
        by_name = dict(zip(names, stated, strict=False))  # The table's columns come first among the matrix's.
    if not isinstance(by_name, Mapping) or any(sign not in (-1, 0, 1) for sign in by_name.values()):
        raise ValueError(f"monotone_constraints must be a dict of column names to -1, 0 or 1, not {by_name!r}.")
    signs = [0] * len(names)
    for name, sign in by_name.items():
        position = _position(name, names, "monotone_constraints")
        if sign and position in categorical:
            raise ValueError(f"monotone_constraints names {name!r}, which is categorical and so has no order.")
        signs[position] = int(sign)
    if rising == 0:  # XGBoost's margin is for the second class.
        return [-sign for sign in signs]
    return signs


def _position(name: Any, names: Sequence[str], parameter: str) -> int:
    if str(name) not in names:
        raise ValueError(f"{parameter} names {name!r}, which is not a feature. The features are {listed(names, 30)}.")
    return names.index(str(name))


def _one_round(parameters: Mapping[str, Any], n_classes: int = 2, has_levels: bool = False) -> xgb.Booster:
    """Train a booster for one round on a tiny table, to see what XGBoost makes of these parameters."""
    labels = np.arange(60 * n_classes) % n_classes  # These are enough rows for a tree to split.
    types = ["c" if has_levels else "q"]  # These are XGBoost's marks for a category and a quantity.
    matrix = xgb.DMatrix(labels[:, None].astype("f"), labels, feature_types=types, enable_categorical=True, nthread=1)
    objective = {}
    if n_classes > 2:
        objective = {"objective": "multi:softprob", "num_class": n_classes}
    booster = xgb.Booster({**parameters, **objective, "nthread": 1}, [matrix])
    booster.update(matrix, 0)
    return booster


def check_tree_parameter(name: str, value: Any, device: str, n_classes: int, has_levels: bool) -> None:
    """Raise if XGBoost refuses this value."""
    if value == "multi_output_tree" and xgb.__version__.startswith("3.1."):
        raise ValueError(
            "multi_strategy='multi_output_tree' needs XGBoost 3.2: 3.1 crashes when it stops such trees early."
        )
    try:
        # The booster is also sliced and saved, as it would be in a study.
        _one_round({name: value, "device": device}, n_classes, has_levels)[:1].save_raw()
    except xgb.core.XGBoostError as error:
        table = " for a table with categories" if has_levels and name == "multi_strategy" else ""
        raise ValueError(f"XGBoost refuses {name}={value!r}{table}: {str(error).splitlines()[0]}") from None


def check_device(device: Any) -> None:
    """Raise unless XGBoost runs on this device. It falls back with a mere warning, so it is asked where it ran."""
    if device == "cpu":
        return
    if not isinstance(device, str) or not re.fullmatch(r"cuda(:\d+)?", device):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    used = _device_used(device)
    if not used.startswith("cuda"):
        raise ValueError(
            f"device={device!r} needs a GPU and a CUDA build of XGBoost, but XGBoost found no usable GPU ({used}). "
            "Use device='cpu'."
        )
    if device not in ("cuda", used):
        raise ValueError(f"device={device!r} names a card that is not there: XGBoost would run on {used} instead.")


def _device_used(device: str) -> str:
    """The device that XGBoost takes when it is asked for this one, or its error."""
    try:
        with warnings.catch_warnings(action="ignore"):
            config = json.loads(_one_round({"device": device}).save_config())
        return config["learner"]["generic_param"]["device"]
    except xgb.core.XGBoostError as error:
        return str(error).splitlines()[0]


def check_setting(name: str, value: Any, validation: Validation, encoders: Sequence[Encoder], device: str) -> None:
    """Raise before the study for a value that this table's trials would fail on.

    A distribution is held to costopt's own rules, but only that of `multi_strategy` is tried on XGBoost. A trial that
    draws a value which XGBoost refuses fails with a warning, and the study goes on.
    """
    data = validation.data
    n_classes = len(data.scale)
    if name == "scale_pos_weight" and n_classes > 2:
        raise Inapplicable(
            "XGBoost ignores scale_pos_weight with more than two classes. Use class_weight_power, which weights "
            "each class by its cost to that power."
        )
    if name == "early_stopping" and validation.time_name is None:
        raise Inapplicable("early_stopping is searched only with time. Otherwise fix n_estimators to turn it off.")
    if name in ("monotone_constraints", "interaction_constraints"):
        for encoder in encoders:
            tree_parameters({name: value}, encoder, data.rising)
        if name == "monotone_constraints" and n_classes > 2:
            raise Inapplicable(
                "monotone_constraints needs two classes. With more, XGBoost pushes every class's score the same way, "
                "so no probability would be monotone."
            )
        return
    if isinstance(value, list | dict) or value is None:
        raise ValueError(
            f"search_space has {name}={value!r}. Give one value to fix it, or an Optuna distribution to search it, "
            "such as FloatDistribution(low, high) or CategoricalDistribution(choices)."
        )
    for possible in possible_values(value):
        _check_for_costopt(name, possible)
        # Any choice of multi_strategy is tried too, since it can fail with this table for every other setting.
        if name in TREE_PARAMETERS and (not isinstance(value, BaseDistribution) or name == "multi_strategy"):
            depends_on_device = name in ("sampling_method", "multi_strategy")
            device_to_try = device if depends_on_device else "cpu"
            has_levels = any(encoder.levels for encoder in encoders)
            check_tree_parameter(name, possible, device_to_try, n_classes, has_levels)
