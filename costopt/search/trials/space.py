"""What is searched: the learner's default space, with the user's choices laid over it."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from costopt._base.arrays import whole_number
from costopt._base.labels import listed
from costopt.decisions.rule import METACOST, STRATEGIES
from costopt.learners.base import DERIVED, PLAIN, Inapplicable, possible_values, storable
from costopt.learners.trainer import Trainer
from costopt.search.config import THRESHOLD_PREFIX, Config

COMPLETE_OF_EACH = 4  # Where strategies are compared, so many trials of each come first, and are never pruned.
# Shares of the time that the training rows span: from trusting only the latest period, to hardly fading at all.
_HALF_LIVES = dict.fromkeys(("half_life", "calibration_half_life"), FloatDistribution(0.05, 10, log=True))


@dataclass(frozen=True)
class Space:
    """`chosen` is the user's part alone, in a form that can be stored and compared."""

    fixed: dict[str, Any]
    distributions: dict[str, BaseDistribution]
    starters: list[dict[str, Any]]
    chosen: dict[str, Any]
    names: Mapping[str, str]
    trainer: Trainer
    threshold_ranges: dict[str, BaseDistribution]

    @classmethod
    def checked(cls, config: Config, trainer: Trainer) -> "Space":
        strategy, learner = config.strategy, trainer.learner
        strategies = list(dict.fromkeys(strategy)) if isinstance(strategy, list | tuple) and strategy else [strategy]
        names = {name: name for name in ("strategy", "n_bags", "features", "use_time", *_HALF_LIVES)} | dict(
            learner.names
        )
        chosen = _standardised(config.search_space, names)
        for name, value in [*(("strategy", one) for one in strategies), *chosen.items()]:
            _check(name, value, trainer)
        default = {"strategy": CategoricalDistribution(strategies) if len(strategies) > 1 else strategies[0]}
        merged = default | {"n_bags": config.n_bags} | learner.space(trainer.data, trainer.encoders, chosen)
        if learner.is_tuned:
            merged["features"] = CategoricalDistribution([PLAIN, DERIVED]) if trainer.can_derive else PLAIN
        if trainer.data.timeline and learner.is_tuned:
            merged |= (
                {"use_time": CategoricalDistribution([True, False])} if trainer.time_columns else {}
            ) | _HALF_LIVES
        starters = learner.first_trials(trainer.data)
        if not config.search_rest:
            rest = [name for name, one in merged.items() if isinstance(one, BaseDistribution) and name != "strategy"]
            chosen = {name: starters[0].get(name, possible_values(merged[name])[0]) for name in rest} | chosen
        merged |= chosen
        distributions = {name: value for name, value in merged.items() if isinstance(value, BaseDistribution)}
        if "features" in distributions and not learner.is_tuned:
            starters = [starters[0] | {"features": one} for one in possible_values(merged["features"])]
        if isinstance(merged["strategy"], CategoricalDistribution):
            starters = [
                one | {"strategy": each} for one in starters[:COMPLETE_OF_EACH] for each in merged["strategy"].choices
            ]
        direction = {"rising_class": trainer.data.rising} if "monotone_constraints" in chosen else {}
        space = cls(
            {name: value for name, value in merged.items() if name not in distributions},
            distributions,
            starters,
            {name: _as_json(value) for name, value in (chosen | config.threshold_ranges).items()} | direction,
            names,
            trainer,
            config.threshold_ranges,
        )
        ranges, known = space.threshold_ranges, list(space.threshold_names.values())
        if unknown := [name for name in ranges if name not in known]:
            raise ValueError(f"search_space names {listed(unknown)}, but the thresholds to search are {listed(known)}.")
        ends = [possible_values(one) for one in ranges.values()]
        if not all(isinstance(end, Real) and float(end) > 0 for own in ends for end in own) or sum(map(max, ends)) >= 1:
            raise ValueError(
                f"The ranges of {listed(ranges)} must lie above 0, and their upper ends add up to less than 1."
            )
        return space

    @property
    def threshold_names(self) -> dict[int, str]:
        """The g − 1 thresholds that are parameters, by class: all but the class whose mistakes cost least."""
        data = self.trainer.data
        return {at: f"{THRESHOLD_PREFIX}{data.matrix.classes[at]}" for at in sorted(data.by_mistake_cost[:-1].tolist())}

    @property
    def probes(self) -> list[dict[str, Any]]:
        """Settings to try before a study: about the first trial's, and then those at each end of the ranges."""
        ends = [{name: possible_values(one)[end] for name, one in self.distributions.items()} for end in (0, -1)]
        usual = {
            name: own for name, one in self.distributions.items() if within(own := self.starters[0].get(name), one)
        }
        points = [ends[0] | usual, *ends] if self.distributions else [{}]
        return [self.fixed | point | {"strategy": STRATEGIES[0]} for point in points]

    def is_users(self, name: str) -> bool:
        """Whether an option sets this parameter or its range, and not the default space."""
        return name in (*self.chosen, "strategy", "n_bags")

    def check(self, name: str, value: Any) -> None:
        _check(name, value, self.trainer)


def relevant(settings: Mapping[str, Any]) -> dict[str, Any]:
    unused = {"n_bags": settings.get("strategy") != METACOST, "n_estimators": settings.get("early_stopping")}
    return {name: value for name, value in settings.items() if not unused.get(name)}


def within(value: Any, distribution: BaseDistribution) -> bool:
    if not isinstance(distribution, FloatDistribution | IntDistribution):
        return value in possible_values(distribution)
    if not isinstance(value, Real):
        return False
    steps = 0 if distribution.step is None else (float(value) - distribution.low) / distribution.step
    return bool(distribution.low <= float(value) <= distribution.high and steps == round(steps))


def standard_name(name: Any, names: Mapping[str, str], option: str = "search_space") -> str:
    if name not in names:
        # A prefix that all the names share would make any of them look close.
        tails = {one.rpartition("__")[2]: one for one in names}
        close = [tails[one] for one in difflib.get_close_matches(str(name).rpartition("__")[2], tails, n=1)]
        hint = f"Did you mean {close[0]!r}?" if close else f"It takes {listed(names, len(names))}."
        raise ValueError(f"{option} has an unknown parameter, {name!r}. {hint}")
    return names[name]


def _standardised(search_space: Any, names: Mapping[str, str]) -> dict[str, Any]:
    if not isinstance(search_space, Mapping | None):
        raise TypeError(f"search_space must be a dict of Optuna distributions or fixed values, not {search_space!r}.")
    chosen: dict[str, Any] = {}
    for given, value in (search_space or {}).items():
        if str(given).startswith(THRESHOLD_PREFIX):
            continue
        if (name := standard_name(given, names)) in chosen:
            raise ValueError(f"search_space sets {name!r} twice, once under an alias. Keep one.")
        chosen[name] = value if isinstance(value, BaseDistribution) else storable(value)
    return chosen


def _check(name: str, value: Any, trainer: Trainer) -> None:
    if name in trainer.learner.names:
        trainer.learner.check(name, value, trainer.data, trainer.encoders)
        return
    for one in possible_values(value):
        if name == "features":
            if one not in (PLAIN, DERIVED):
                raise ValueError(f"features must be {PLAIN!r} or {DERIVED!r}, not {one!r}.")
            if one == DERIVED and not trainer.can_derive:
                raise Inapplicable("No columns are derived with a preprocessor, a sparse matrix or a large Dask table.")
        elif name == "n_bags":
            whole_number(one, name)
        elif name in (*_HALF_LIVES, "use_time") and trainer.data.timeline is None:
            raise Inapplicable(f"{name} needs time, the column that says when each row happened.")
        elif name == "use_time":
            if not isinstance(one, bool):
                raise ValueError(f"use_time must be True or False, not {one!r}.")
            if not one and not trainer.time_columns and trainer.time_name in trainer.schema.by_name:
                raise Inapplicable(
                    "use_time cannot hide the time from a preprocessor, or in a sparse matrix. List it in ignore."
                )
        elif name in _HALF_LIVES:
            if one is not None and not (isinstance(one, int | float) and 0 < one < np.inf):
                raise ValueError(
                    f"{name} must be a positive share of the time that the rows span, or None, not {one!r}."
                )
        elif one not in STRATEGIES:
            raise ValueError(f"strategy must be one of {listed(STRATEGIES)}, or a list of them, not {one!r}.")


def _as_json(value: Any) -> Any:
    if isinstance(value, FloatDistribution | IntDistribution):
        return {"low": value.low, "high": value.high, "step": value.step, "log": value.log}
    return {"choices": storable(value.choices)} if isinstance(value, CategoricalDistribution) else value
