"""XGBoost's default search space and first trials. docs/search.md gives the reasons for the ranges."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from costopt.data.dataset import Dataset
from costopt.data.features.encoding import Encoder
from costopt.learners.base import DERIVED, PLAIN
from costopt.validation.scheme import Validation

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
# The first trials, in the order of _TREES, then how far the class weights go towards the costs, from 0 to 1, and
# then max_cat_to_onehot and features.
_STARTERS = (
    (0.12, 7, 1e-3, 3.0, 1e-3, 0.2, 0.8, 1.0, 0.3, 0.0, 16, PLAIN),
    (0.12, 5, 1e-3, 3.0, 1e-3, 1.0, 0.8, 0.8, 0.5, 0.3, 16, DERIVED),
    (0.15, 9, 1e-3, 1.0, 1e-3, 0.1, 0.9, 1.0, 0.25, 0.3, 4, PLAIN),
    (0.2, 2, 1e-3, 5.0, 1e-3, 1.0, 0.8, 1.0, 0.4, 0.3, 16, DERIVED),
    (0.3, 6, 1e-3, 0.5, 1e-3, 0.05, 1.0, 1.0, 1.0, 0.0, 4, PLAIN),
    (0.1, 3, 0.3, 15.0, 0.3, 3.0, 0.6, 0.6, 0.3, 0.0, 16, PLAIN),
    (0.15, 6, 1e-3, 1.0, 1e-3, 0.5, 0.7, 1.0, 0.6, 1.0, 4, DERIVED),
)
# Periods are too few and too noisy to rank many settings, so under time two kinds of trial compete, and are blended.
# One stops early, as in any study. The other has many shallow trees, held back so little that they can follow the
# latest rows, and its rounds are searched.
_TREES_IN_TIME: dict[str, BaseDistribution] = {
    "eta": FloatDistribution(0.1, 0.4, log=True),
    "max_depth": IntDistribution(1, 8, log=True),
    "lambda": FloatDistribution(1, 5, log=True),
    "min_child_weight": FloatDistribution(0.2, 2, log=True),
    "subsample": FloatDistribution(0.8, 1),
    "colsample_bytree": FloatDistribution(0.8, 1),
    "colsample_bynode": FloatDistribution(0.3, 1, log=True),
    "n_estimators": IntDistribution(50, 250, log=True),
    "early_stopping": CategoricalDistribution([False, True]),
}
# In the order of _TREES_IN_TIME, and then features, use_time and the two half-lives.
_TIME_STARTERS = (
    (0.3, 2, 3.0, 1.0, 1.0, 1.0, 0.5, 160, False, PLAIN, True, 10.0, 0.3),
    (0.12, 6, 3.0, 0.5, 0.8, 1.0, 0.3, 100, True, PLAIN, True, 10.0, 0.3),
    (0.12, 5, 3.0, 0.5, 0.8, 1.0, 0.3, 100, True, DERIVED, True, 10.0, 0.3),
    (0.25, 3, 3.0, 1.0, 0.9, 1.0, 0.5, 100, False, DERIVED, True, 2.0, 0.2),
    (0.3, 2, 3.0, 1.0, 1.0, 1.0, 0.5, 100, False, PLAIN, True, 0.1, 0.1),
    (0.25, 3, 3.0, 1.0, 0.9, 1.0, 0.5, 100, False, PLAIN, False, 10.0, 0.3),
    (0.12, 4, 3.0, 1.0, 0.8, 1.0, 0.5, 100, True, PLAIN, False, 2.0, 0.3),
)
# A column with fewer levels than this is split one level against the rest, and any other into two sets of levels.
_ONE_HOT_LIMITS = (16, 4)
_BINS = {0: 64, 8_000: 128, 100_000: 256}  # `max_bin` from each number of rows on. Finer bins need rows to pay.


def default_space(validation: Validation, encoders: Sequence[Encoder], chosen: Collection[str]) -> dict[str, Any]:
    """The distribution or the fixed value of each parameter. The user has set those in `chosen`."""
    data = validation.data
    max_bin = _BINS[max(n_rows for n_rows in _BINS if n_rows <= len(data.y))]
    space = {**_TREES, "max_bin": max_bin, "max_cat_to_onehot": _one_hot_limit(encoders[0])}
    if len(data.scale) > 2:
        space["class_weight_power"] = FloatDistribution(0, 1)
    elif "class_weight_power" not in chosen:
        space["scale_pos_weight"] = FloatDistribution(1, _cost_ratio(data), log=True)
    if validation.time_name is None:
        return space
    space |= _TREES_IN_TIME
    if "n_estimators" in chosen:
        space["early_stopping"] = False
    return space


def first_trials(validation: Validation) -> list[dict[str, Any]]:
    """The settings that a study tries before it samples any."""
    data = validation.data
    if validation.time_name is not None:
        names = (*_TREES_IN_TIME, "features", "use_time", "half_life", "calibration_half_life")
        plain = {
            "gamma": 1e-3,
            "alpha": 1e-3,
            "class_weight_power": 0.0,
            "scale_pos_weight": 1.0,
            "max_cat_to_onehot": _ONE_HOT_LIMITS[0],
        }
        return [dict(zip(names, values, strict=True)) | plain for values in _TIME_STARTERS]
    trials = []
    for *trees, power, one_hot_limit, features in _STARTERS:
        settings: dict[str, Any] = dict(zip(_TREES, trees, strict=True))
        settings["class_weight_power"] = power
        settings["scale_pos_weight"] = _cost_ratio(data) ** power
        settings["max_cat_to_onehot"] = one_hot_limit
        settings["features"] = features
        trials.append(settings)
    return trials


def _cost_ratio(data: Dataset) -> float:
    """Give the ratio of the classes' highest cost of a mistake to their lowest, kept between 3 and 30.

    It is at least 3, so that there is a range to search, and at most 30, beyond which one class drowns the other.
    """
    return float(np.clip(np.round(data.scale.max() / data.scale.min(), 6), 3, 30))


def _one_hot_limit(encoder: Encoder) -> int | BaseDistribution:
    """The setting for max_cat_to_onehot, which is searched only where some column's splits depend on it."""
    sizes = [len(levels) for levels in encoder.levels.values()]
    matters = any(min(_ONE_HOT_LIMITS) <= size < max(_ONE_HOT_LIMITS) for size in sizes)
    if matters:
        return CategoricalDistribution(_ONE_HOT_LIMITS)
    return _ONE_HOT_LIMITS[0]
