"""The thresholds that a user states, and the ranges from which a sampler draws others."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from optuna.distributions import FloatDistribution

from costopt._base.labels import listed
from costopt.data.dataset import Dataset
from costopt.decisions.rule import threshold_vector
from costopt.learners.base import possible_values
from costopt.search.config import Config
from costopt.validation.settings import threshold_names

# Sampled odds reach this factor either way from the theoretical ones. Calibrated probabilities need far less.
_SAMPLED_ODDS_FACTOR = 8.0


def share_range(theoretical_odds: float) -> FloatDistribution:
    """The range from which a sampler draws a class's share: its threshold over the sum of that and a reference's.

    `theoretical_odds` is the ratio of the two thresholds that the costs imply. At odds of 1 the sampled odds run from
    1/8 to 8, so the share runs from 1/9 to 8/9. The ends are rounded, so that every machine stores the same range.
    """
    low = 1 / (1 + _SAMPLED_ODDS_FACTOR / theoretical_odds)
    high = 1 / (1 + 1 / (_SAMPLED_ODDS_FACTOR * theoretical_odds))
    return FloatDistribution(float(f"{low:.6g}"), float(f"{high:.6g}"), log=True)


def check_thresholds(stated: Mapping[str, Any], data: Dataset, option: str) -> None:
    """Refuse thresholds that cannot be. `stated` has a number or a distribution for some of them, by name."""
    names = threshold_names(data)
    unknown_names = [name for name in stated if name not in names]
    if unknown_names:
        raise ValueError(f"{option} names {listed(unknown_names)}, but the thresholds to search are {listed(names)}.")
    if not _can_add_up_to_one(stated, len(names)):
        raise ValueError(
            f"{option} has {dict(stated)}. Thresholds must lie above 0, and at their highest add up to less than 1. "
            "Leave one class out, and it takes the remainder."
        )


def _can_add_up_to_one(stated: Mapping[str, Any], n_thresholds: int) -> bool:
    """Whether the stated thresholds are positive, and leave room for any others, whatever is drawn for them."""
    ends_by_threshold = [possible_values(setting) for setting in stated.values()]
    for ends in ends_by_threshold:
        if not all(isinstance(end, Real) and float(end) > 0 for end in ends):
            return False
    highest_sum = sum(max(ends) for ends in ends_by_threshold)
    lowest_sum = sum(min(ends) for ends in ends_by_threshold)
    if len(stated) < n_thresholds:
        return highest_sum < 1
    return np.allclose([highest_sum, lowest_sum], 1)


def check_stated_thresholds(config: Config, data: Dataset) -> None:
    """Refuse thresholds in `search_space` that cannot be, or that contradict the option `thresholds`."""
    stated = config.stated_thresholds
    check_thresholds(stated, data, "search_space")
    if not isinstance(config.thresholds, Mapping):
        return
    fixed_values = threshold_vector(config.thresholds, data.matrix.classes)
    fixed = dict(zip(threshold_names(data), fixed_values, strict=True))
    for name, value in stated.items():  # These are numbers, since `Config` refuses a range beside fixed thresholds.
        if not np.isclose(value, fixed[name]):
            raise ValueError(
                f"search_space sets {name} to {value:g}, and thresholds sets it to {fixed[name]:g}. Give only one."
            )
