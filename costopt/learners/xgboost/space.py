"""XGBoost's default search space and first trials. docs/search.md gives the reasons for the ranges."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from costopt.learners.base import Inapplicable, check_use_time, possible_values
from costopt.learners.trainer import Trainer
from costopt.learners.xgboost.checks import check_tree_parameter
from costopt.learners.xgboost.parameters import TREE_PARAMETERS, check_own_parameter, tree_parameters

_TREES: dict[str, BaseDistribution] = {
    "eta": FloatDistribution(0.1, 0.5, log=True),
    "max_depth": IntDistribution(2, 10),
    "gamma": FloatDistribution(1e-3, 1, log=True),
    "lambda": FloatDistribution(0.3, 20, log=True),
    "alpha": FloatDistribution(1e-3, 1, log=True),
    "min_child_weight": FloatDistribution(0.05, 5, log=True),
    "subsample": FloatDistribution(0.6, 1),
    "colsample_bytree": FloatDistribution(0.6, 1),
    "colsample_bynode": FloatDistribution(0.15, 1, log=True),
}
# The first trials, in the order of _TREES, then how far the class weights go towards the costs, from 0 to 1.
_STARTERS = (
    (0.12, 7, 1e-3, 3.0, 1e-3, 0.2, 0.8, 1.0, 0.3, 0.0),
    (0.12, 4, 1e-3, 3.0, 1e-3, 1.0, 0.8, 0.8, 0.5, 0.5),
    (0.15, 9, 1e-3, 1.0, 1e-3, 0.1, 0.9, 1.0, 0.25, 0.3),
    (0.2, 2, 1e-3, 5.0, 1e-3, 1.0, 0.8, 1.0, 0.4, 0.3),
    (0.3, 6, 1e-3, 0.5, 1e-3, 0.05, 1.0, 1.0, 1.0, 0.0),
    (0.1, 3, 0.3, 15.0, 0.3, 3.0, 0.6, 0.6, 0.3, 0.0),
    (0.15, 6, 1e-3, 1.0, 1e-3, 0.5, 0.7, 1.0, 0.6, 1.0),
)
# Periods are too few and too noisy to rank many settings, so under time the ranges keep to what tends to last: many
# shallow trees, held back so little that they can follow the latest rows. Early stopping would choose a period's rounds
# by that period's own outcomes, so the rounds are searched.
_TREES_IN_TIME: dict[str, BaseDistribution] = {
    "eta": FloatDistribution(0.2, 0.4, log=True),
    "max_depth": IntDistribution(1, 6, log=True),
    "lambda": FloatDistribution(1, 5, log=True),
    "min_child_weight": FloatDistribution(0.2, 2, log=True),
    "subsample": FloatDistribution(0.8, 1),
    "colsample_bytree": FloatDistribution(0.8, 1),
    "colsample_bynode": FloatDistribution(0.3, 1, log=True),
    "n_estimators": IntDistribution(50, 250, log=True),
}
# In the order of _TREES, and then rounds, use_time and the two half-lives. No pruner stops the first two.
_TIME_STARTERS = (
    (0.3, 2, 1e-3, 3.0, 1e-3, 1.0, 1.0, 1.0, 0.5, 160, True, 10.0, 0.3),
    (0.25, 3, 1e-3, 3.0, 1e-3, 1.0, 0.9, 1.0, 0.5, 100, True, 2.0, 0.2),
    (0.3, 2, 1e-3, 3.0, 1e-3, 1.0, 1.0, 1.0, 0.5, 100, True, 0.1, 0.1),
    (0.25, 3, 1e-3, 3.0, 1e-3, 1.0, 0.9, 1.0, 0.5, 100, False, 10.0, 0.3),
    (0.2, 6, 1e-3, 3.0, 1e-3, 0.5, 0.8, 1.0, 0.3, 60, True, 10.0, 0.3),
)
# A column with fewer levels than this is split one level against the rest, and any other into two sets of levels.
_ONE_HOT_LIMITS = (16, 4)


def default_space(trainer: Trainer, chosen: Collection[str], bins: Mapping[int, int]) -> dict[str, Any]:
    max_bin = bins[max(n_rows for n_rows in bins if n_rows <= len(trainer.data.y))]
    space = {**_TREES, "max_bin": max_bin, "max_cat_to_onehot": _one_hot_limit(trainer)}
    if len(trainer.scale) > 2:
        space["class_weight_power"] = FloatDistribution(0, 1)
    elif "class_weight_power" not in chosen:
        space["scale_pos_weight"] = FloatDistribution(1, _cost_ratio(trainer), log=True)
    if trainer.data.timeline is not None:
        space |= _TREES_IN_TIME
    return space | ({"use_time": CategoricalDistribution([True, False])} if trainer.time_columns else {})


def first_trials(trainer: Trainer) -> list[dict[str, Any]]:
    if trainer.data.timeline is not None:
        names = (*_TREES, "n_estimators", "use_time", "half_life", "calibration_half_life")
        plain = {"class_weight_power": 0.0, "scale_pos_weight": 1.0, "max_cat_to_onehot": _ONE_HOT_LIMITS[0]}
        return [dict(zip(names, values, strict=True)) | plain for values in _TIME_STARTERS]
    return [
        dict(zip(_TREES, trees, strict=True))
        | {"class_weight_power": power, "scale_pos_weight": _cost_ratio(trainer) ** power}
        | {"max_cat_to_onehot": _ONE_HOT_LIMITS[number in (2, 4, 6)]}
        for number, (*trees, power) in enumerate(_STARTERS)
    ]


def _cost_ratio(trainer: Trainer) -> float:
    """At least 3, so that there is a range to search, and at most 30, beyond which one class drowns the other."""
    return float(np.clip(np.round(trainer.scale.max() / trainer.scale.min(), 6), 3, 30))


def _one_hot_limit(trainer: Trainer) -> int | BaseDistribution:
    """Searched only where some column's splits depend on it."""
    sizes = [len(levels) for levels in trainer.folds[0].features.encoder.levels.values()]
    matters = any(min(_ONE_HOT_LIMITS) <= size < max(_ONE_HOT_LIMITS) for size in sizes)
    return CategoricalDistribution(_ONE_HOT_LIMITS) if matters else _ONE_HOT_LIMITS[0]


def check_setting(name: str, value: Any, trainer: Trainer) -> None:
    n_classes, encoders = len(trainer.scale), [fold.features.encoder for fold in trainer.folds]
    if name == "scale_pos_weight" and n_classes > 2:
        raise Inapplicable(
            "XGBoost ignores scale_pos_weight with more than two classes. Use class_weight_power, which weights "
            "each class by its cost to that power."
        )
    if name == "use_time":
        check_use_time(possible_values(value), trainer)
    if name in ("monotone_constraints", "interaction_constraints"):
        for encoder in encoders:
            tree_parameters({name: value}, encoder, trainer.rising)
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
    for one in possible_values(value):
        check_own_parameter(name, one)
        # Any choice of multi_strategy is tried too, since it can fail with this table for every other setting.
        if name in TREE_PARAMETERS and (not isinstance(value, BaseDistribution) or name == "multi_strategy"):
            device = trainer.device if name in ("sampling_method", "multi_strategy") else "cpu"
            check_tree_parameter(name, one, device, n_classes, any(encoder.levels for encoder in encoders))
