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
    """The range from which a sampler draws c / (c + reference), for a threshold c whose usual odds are given."""
    low = 1 / (1 + _SAMPLED_ODDS_FACTOR / theoretical_odds)
    high = 1 / (1 + 1 / (_SAMPLED_ODDS_FACTOR * theoretical_odds))
    return FloatDistribution(float(f"{low:.6g}"), float(f"{high:.6g}"), log=True)


def check_thresholds(stated: Mapping[str, Any], data: Dataset, option: str) -> None:
    """`stated` has a number or a distribution for each of some thresholds."""
    known = threshold_names(data)
    unknown = [name for name in stated if name not in known]
    if unknown:
        raise ValueError(f"{option} names {listed(unknown)}, but the thresholds to search are {listed(known)}.")
    ends = [possible_values(setting) for setting in stated.values()]
    are_positive = all(isinstance(end, Real) and float(end) > 0 for values in ends for end in values)
    if are_positive:
        highest, lowest = sum(map(max, ends)), sum(map(min, ends))
        if len(stated) < len(known) and highest < 1:
            return
        if len(stated) == len(known) and np.allclose([highest, lowest], 1):
            return
    raise ValueError(
        f"{option} has {dict(stated)}. Thresholds must lie above 0, and at their highest add up to less than 1. "
        "Leave one class out, and it takes the remainder."
    )


def check_stated_thresholds(config: Config, data: Dataset) -> None:
    stated = config.stated_thresholds
    check_thresholds(stated, data, "search_space")
    if not isinstance(config.thresholds, Mapping):
        return
    fixed = dict(zip(threshold_names(data), threshold_vector(config.thresholds, data.matrix.classes), strict=True))
    for name, value in stated.items():
        if not np.isclose(value, fixed[name]):
            raise ValueError(
                f"search_space sets {name} to {value:g}, and thresholds sets it to {fixed[name]:g}. Give only one."
            )
