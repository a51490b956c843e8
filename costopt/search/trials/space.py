"""What is searched: the default space, with the user's choices laid over it. docs/search.md gives the reasons."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from costopt.learners.base import learner_named
from costopt.learners.trainer import Trainer
from costopt.learners.xgboost.checks import check_tree_parameter
from costopt.learners.xgboost.parameters import (
    TREE_PARAMETERS,
    check_own_parameter,
    standard_name,
    tree_parameters,
)
from costopt.search.config import Config

THRESHOLD_PREFIX = "threshold_"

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
# A column with fewer levels than this is split one level against the rest, and any other into two sets of levels.
_ONE_HOT_LIMITS = (16, 4)
_ROWS_FOR_FINE_BINS, _ROWS_FOR_FINEST_BINS = 8_000, 100_000


@dataclass(frozen=True)
class Space:
    """`chosen` is the user's part alone, in a form that can be stored and compared."""

    fixed: dict[str, Any]
    distributions: dict[str, BaseDistribution]
    starters: list[dict[str, Any]]
    chosen: dict[str, Any]
    trainer: Trainer

    @classmethod
    def checked(cls, config: Config, trainer: Trainer) -> "Space":
        strategy = config.strategy
        strategies = list(dict.fromkeys(strategy)) if isinstance(strategy, list | tuple) and strategy else [strategy]
        for one in strategies:
            learner_named(one)
        chosen = _standardised(config.search_space)
        for name, value in chosen.items():
            _check(name, value, trainer)
        default = {
            "strategy": CategoricalDistribution(strategies) if len(strategies) > 1 else strategies[0],
            "n_bags": config.n_bags,
            **_TREES,
            "max_bin": _bins(len(trainer.data.y), trainer.format_version),
            "max_cat_to_onehot": _one_hot_limit(trainer),
        }
        ratio = float(np.clip(np.round(trainer.scale.max() / trainer.scale.min(), 6), 3, 30))
        if len(trainer.scale) > 2:
            default["class_weight_power"] = FloatDistribution(0, 1)
        elif "class_weight_power" not in chosen:
            default["scale_pos_weight"] = FloatDistribution(1, ratio, log=True)
        merged = default | chosen
        distributions = {name: value for name, value in merged.items() if isinstance(value, BaseDistribution)}
        starters = [
            dict(zip(_TREES, trees, strict=True))
            | {"class_weight_power": power, "scale_pos_weight": ratio**power}
            | {"max_cat_to_onehot": _ONE_HOT_LIMITS[number in (2, 4, 6)]}
            for number, (*trees, power) in enumerate(_STARTERS)
        ]
        if isinstance(merged["strategy"], CategoricalDistribution):
            starters = [one | {"strategy": each} for one in starters[:2] for each in merged["strategy"].choices]
        direction = {"rising_class": trainer.rising} if "monotone_constraints" in chosen else {}
        return cls(
            {name: value for name, value in merged.items() if name not in distributions},
            distributions,
            starters,
            {name: _as_json(value) for name, value in chosen.items()} | direction,
            trainer,
        )

    @property
    def strategies(self) -> Sequence[Any]:
        return possible_values(self.distributions.get("strategy") or self.fixed["strategy"])

    def is_users(self, name: str) -> bool:
        """Whether an option sets this parameter or its range, and not the default space."""
        return name in (*self.chosen, "strategy", "n_bags")

    def check(self, name: str, value: Any) -> None:
        _check(name, value, self.trainer)


def _bins(n_rows: int, format_version: int) -> int:
    if n_rows < _ROWS_FOR_FINE_BINS:
        return 64
    return 128 if n_rows < _ROWS_FOR_FINEST_BINS and format_version > 1 else 256


def _one_hot_limit(trainer: Trainer) -> int | BaseDistribution:
    """Searched only where some column's splits depend on it."""
    sizes = [len(levels) for levels in trainer.folds[0].features.encoder.levels.values()]
    matters = any(min(_ONE_HOT_LIMITS) <= size < max(_ONE_HOT_LIMITS) for size in sizes)
    return CategoricalDistribution(_ONE_HOT_LIMITS) if matters else _ONE_HOT_LIMITS[0]


def relevant(settings: Mapping[str, Any]) -> dict[str, Any]:
    uses_bags = "strategy" in settings and learner_named(settings["strategy"]).uses_bags
    return {name: value for name, value in settings.items() if name != "n_bags" or uses_bags}


def within(value: Any, distribution: BaseDistribution) -> bool:
    if not isinstance(distribution, FloatDistribution | IntDistribution):
        return value in possible_values(distribution)
    steps = 0 if distribution.step is None else (value - distribution.low) / distribution.step
    return bool(distribution.low <= value <= distribution.high and steps == round(steps))


def possible_values(value: Any) -> Sequence[Any]:
    """The values, or the extremes, that a setting can take."""
    if isinstance(value, FloatDistribution | IntDistribution):
        return value.low, value.high
    return value.choices if isinstance(value, CategoricalDistribution) else [value]


def _standardised(search_space: Any) -> dict[str, Any]:
    if not isinstance(search_space, Mapping | None):
        raise TypeError(f"search_space must be a dict of Optuna distributions or fixed values, not {search_space!r}.")
    chosen: dict[str, Any] = {}
    for given, value in (search_space or {}).items():
        if str(given).startswith(THRESHOLD_PREFIX):
            if isinstance(value, BaseDistribution):
                raise ValueError(f"search_space cannot search {given!r}. Use thresholds='sample' for that.")
            continue  # It came with best_params_, and thresholds are found afresh.
        if (name := standard_name(given)) in chosen:
            raise ValueError(f"search_space sets {name!r} twice, once under an alias. Keep one.")
        chosen[name] = value if isinstance(value, BaseDistribution) else storable(value)
    return chosen


def _check(name: str, value: Any, trainer: Trainer) -> None:
    if name == "scale_pos_weight" and len(trainer.scale) > 2:
        raise ValueError(
            "XGBoost ignores scale_pos_weight with more than two classes. Use class_weight_power, which weights "
            "each class by its cost to that power."
        )
    if name in ("monotone_constraints", "interaction_constraints"):
        for encoder in (fold.features.encoder for fold in trainer.folds):
            tree_parameters({name: value}, encoder, trainer.rising)
        if name == "monotone_constraints" and len(trainer.scale) > 2:
            raise ValueError(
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
        learner_named(one) if name == "strategy" else check_own_parameter(name, one)
    # Any choice of multi_strategy is tried too, since it can fail with this table for every other setting.
    if name in TREE_PARAMETERS and (not isinstance(value, BaseDistribution) or name == "multi_strategy"):
        has_levels = any(fold.features.encoder.levels for fold in trainer.folds)
        for one in possible_values(value):
            device = trainer.device if name in ("sampling_method", "multi_strategy") else "cpu"
            check_tree_parameter(name, one, device, len(trainer.scale), has_levels)


def storable(value: Any) -> Any:
    """As it will come back from the study's storage."""
    return json.loads(json.dumps(value, default=lambda one: one.tolist() if hasattr(one, "tolist") else repr(one)))


def _as_json(value: Any) -> Any:
    if isinstance(value, FloatDistribution | IntDistribution):
        return {"low": value.low, "high": value.high, "step": value.step, "log": value.log}
    return {"choices": storable(value.choices)} if isinstance(value, CategoricalDistribution) else value
