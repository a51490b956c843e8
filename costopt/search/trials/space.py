"""What is searched: the learner's default space, with the user's choices laid over it."""

import difflib
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import BaseTrial, FixedTrial

from costopt._base.arrays import whole_number
from costopt._base.labels import listed
from costopt.decisions.rule import METACOST, STRATEGIES
from costopt.learners.base import DERIVED, PLAIN, Inapplicable, possible_values, storable
from costopt.learners.estimator import PREFIX
from costopt.learners.metacost import require_plain_actions
from costopt.learners.trainer import Trainer
from costopt.search.config import Config
from costopt.search.storage.records import Complete
from costopt.search.trials.choices import by_label
from costopt.search.trials.thresholds import check_stated_thresholds
from costopt.validation.settings import THRESHOLD_PREFIX

# Where strategies are compared, this many trials of each come first, and are never pruned.
COMPLETE_OF_EACH = 4
# These are shares of the time that the training rows span: from trusting only the latest period, to hardly fading.
_HALF_LIVES = dict.fromkeys(("half_life", "calibration_half_life"), FloatDistribution(0.05, 10, log=True))
_OWN_NAMES = ("strategy", "n_bags", "features", "use_time", *_HALF_LIVES)


@dataclass(frozen=True)
class Space:
    """The settings that trials may have.

    A categorical distribution holds labels that Optuna can store, and `choices` has the values that they stand for.
    `presets` are the settings of the first trials. `chosen` is the user's part alone, in a form that can be stored.
    """

    fixed: dict[str, Any]
    distributions: dict[str, BaseDistribution]
    choices: dict[str, dict[Any, Any]]
    presets: list[dict[str, Any]]
    chosen: dict[str, Any]
    names: Mapping[str, str]
    trainer: Trainer
    config: Config

    @classmethod
    def checked(cls, config: Config, trainer: Trainer) -> "Space":
        names = {name: name for name in _OWN_NAMES}
        names |= trainer.learner.names([str(name) for name in config.stated_space])
        chosen = _standardised(config.stated_space, names)
        strategy = _strategy_setting(config.strategy)
        for name, value in [("strategy", strategy), *chosen.items()]:
            _check(name, value, trainer)
        check_stated_thresholds(config, trainer.data)

        defaults = {"strategy": strategy, "n_bags": config.n_bags} | _default_space(trainer, chosen)
        presets = trainer.learner.first_trials(trainer.validation)
        if not config.search_rest:
            chosen = _held_still(defaults, presets[0]) | chosen
        merged = defaults | chosen
        _refuse_conflicts(merged, trainer)

        fixed: dict[str, Any] = {}
        distributions: dict[str, BaseDistribution] = {}
        choices = {}
        for name, value in merged.items():
            if isinstance(value, CategoricalDistribution):
                choices[name] = by_label(value.choices)
                distributions[name] = CategoricalDistribution(list(choices[name]))
            elif isinstance(value, BaseDistribution):
                distributions[name] = value
            else:
                fixed[name] = value

        stored = {name: _as_json(value) for name, value in (chosen | config.stated_thresholds).items()}
        if "monotone_constraints" in chosen:
            stored["rising_class"] = trainer.data.rising
        space = cls(fixed, distributions, choices, [], stored, names, trainer, config)
        return replace(space, presets=[space.labelled(preset) for preset in _presets(presets, merged, trainer)])

    def for_trial(self, trial: BaseTrial) -> "Space":
        """The space of one trial. Where `search_space` is a function, it is the space of what that function returns."""
        if not callable(self.config.search_space):
            return self
        settings = self.config.search_space(trial)
        if not isinstance(settings, Mapping):
            raise TypeError(f"The function search_space must return a dict of settings, not {settings!r:.80}.")
        return Space.checked(replace(self.config, search_space=settings), self.trainer)

    @property
    def has_settings_to_search(self) -> bool:
        """Whether trials can differ in anything but their strategy."""
        if callable(self.config.search_space) or set(self.distributions) - {"strategy"}:
            return True
        stated = self.config.stated_thresholds.values()
        n_fixed = sum(not isinstance(threshold, BaseDistribution) for threshold in stated)
        return self.config.samples_thresholds and n_fixed < len(self.trainer.data.matrix.classes) - 1

    @property
    def probes(self) -> list[dict[str, Any]]:
        """Settings to try before a study: about the first trial's, and then those at each end of the ranges."""
        lowest = {name: possible_values(values)[0] for name, values in self.distributions.items()}
        highest = {name: possible_values(values)[-1] for name, values in self.distributions.items()}
        usual = dict(lowest)
        for name, value in self.presets[0].items():
            if name in self.distributions and within(value, self.distributions[name]):
                usual[name] = value
        points = [usual, lowest, highest] if self.distributions else [{}]
        return [self.fixed | self.unlabelled(point) | {"strategy": STRATEGIES[0]} for point in points]

    def labelled(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings, with a label in place of each value that is one of its parameter's choices."""
        labelled = dict(settings)
        for name in self.choices.keys() & settings.keys():
            labels = [
                label for label, value in self.choices[name].items() if storable(value) == storable(settings[name])
            ]
            if labels:
                labelled[name] = labels[0]
        return labelled

    def unlabelled(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """The reverse of `labelled`."""
        settings = dict(parameters)
        for name in self.choices.keys() & parameters.keys():
            if within(parameters[name], self.distributions[name]):
                settings[name] = self.choices[name][parameters[name]]
        return settings

    def settings_of(self, complete: Complete) -> dict[str, Any]:
        """A stored trial's settings, with the estimator's objects in place of the text that stands for them."""
        settings = dict(complete.outcome.settings)
        if self.config.estimator is None:
            return settings
        space = self
        with suppress(ValueError):  # The function may have changed since, and ask for a parameter that the trial lacks.
            space = self.for_trial(FixedTrial(complete.trial.params))
        values = space.unlabelled(space.labelled(settings) | complete.trial.params) | space.fixed
        for name, stored in settings.items():
            if storable(values.get(name)) == stored:
                settings[name] = values.get(name)
        return settings

    def is_users(self, name: str) -> bool:
        """Whether an option sets this parameter or its range, and not the default space."""
        return name in (*self.chosen, "strategy", "n_bags")

    def check(self, name: str, value: Any) -> None:
        _check(name, value, self.trainer)


def relevant(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without the settings that the others make meaningless."""
    kept = dict(settings)
    if settings.get("strategy") != METACOST:
        kept.pop("n_bags", None)
    if settings.get("early_stopping"):
        kept.pop("n_estimators", None)
    return kept


def within(value: Any, distribution: BaseDistribution) -> bool:
    if not isinstance(distribution, FloatDistribution | IntDistribution):
        return isinstance(value, Real | str | None) and value in possible_values(distribution)
    if not isinstance(value, Real) or not distribution.low <= float(value) <= distribution.high:
        return False
    if distribution.step is None:
        return True
    steps = (float(value) - distribution.low) / distribution.step
    return abs(steps - round(steps)) < 1e-8


def standard_name(name: Any, names: Mapping[str, str], option: str = "search_space") -> str:
    if name in names:
        return names[name]
    # A prefix that all the names share would make any of them look close, so only the last parts are compared.
    by_last_part = {known.rpartition("__")[2]: known for known in names}
    close = difflib.get_close_matches(str(name).rpartition("__")[2], by_last_part, n=1)
    hint = f"Did you mean {by_last_part[close[0]]!r}?" if close else f"It takes {listed(names, len(names))}."
    raise ValueError(f"{option} has an unknown parameter, {name!r}. {hint}")


def _strategy_setting(strategy: Any) -> Any:
    if not isinstance(strategy, list | tuple) or not strategy:
        return strategy
    strategies = list(dict.fromkeys(strategy))
    return CategoricalDistribution(strategies) if len(strategies) > 1 else strategies[0]


def _default_space(trainer: Trainer, chosen: Mapping[str, Any]) -> dict[str, Any]:
    space = trainer.learner.space(trainer.validation, trainer.encoders, chosen)
    if not trainer.learner.is_tuned:
        return space
    space["features"] = CategoricalDistribution([PLAIN, DERIVED]) if trainer.can_derive else PLAIN
    if trainer.time_name is not None:
        if trainer.time_columns:
            space["use_time"] = CategoricalDistribution([True, False])
        space |= _HALF_LIVES
    return space


def _held_still(defaults: Mapping[str, Any], preset: Mapping[str, Any]) -> dict[str, Any]:
    """One value for each parameter that the default space would search, but for the strategy."""
    searched = [name for name, value in defaults.items() if isinstance(value, BaseDistribution) and name != "strategy"]
    return {name: preset.get(name, possible_values(defaults[name])[0]) for name in searched}


def _presets(presets: list[dict[str, Any]], space: Mapping[str, Any], trainer: Trainer) -> list[dict[str, Any]]:
    """The learner's presets, repeated for each kind of trial that is compared."""
    if isinstance(space.get("features"), BaseDistribution) and not trainer.learner.is_tuned:
        presets = [presets[0] | {"features": features} for features in possible_values(space["features"])]
    if isinstance(space["strategy"], CategoricalDistribution):
        strategies = space["strategy"].choices
        presets = [preset | {"strategy": strategy} for preset in presets[:COMPLETE_OF_EACH] for strategy in strategies]
    return presets


def _standardised(search_space: Mapping[Any, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """The user's settings under their standard names, without the thresholds."""
    chosen: dict[str, Any] = {}
    for given, value in search_space.items():
        if str(given).startswith(THRESHOLD_PREFIX):
            continue
        if given in ("monotone_constraints", "interaction_constraints") and given not in names:
            raise ValueError(
                f"{given} is kept only by costopt's own boosters, and not by an estimator. Set the estimator's own "
                "parameter for that, if it has one."
            )
        name = standard_name(given, names)
        if name in chosen:
            raise ValueError(f"search_space sets {name!r} twice, once under an alias. Keep one.")
        if isinstance(value, BaseDistribution) or name.startswith(PREFIX):
            chosen[name] = value
        else:
            chosen[name] = storable(value)
    return chosen


def _refuse_conflicts(space: Mapping[str, Any], trainer: Trainer) -> None:
    if METACOST in possible_values(space["strategy"]):
        if any(bound.key for bound in trainer.bounds):
            raise ValueError(
                "MetaCost learns one set of costs through its labels, so per and MinRatio need strategy='threshold'."
            )
        require_plain_actions(trainer.data.matrix)
        if trainer.companions:
            raise ValueError(
                "companions cannot be blended with MetaCost, whose scores hold the costs where theirs do not. "
                "Use strategy='threshold', or no companions."
            )
    for name in ("monotone_constraints", "interaction_constraints"):
        constraints = space.get(name, ())
        if isinstance(constraints, dict):
            constraints = constraints.values()
        if trainer.companions and constraints is not None and any(constraints):
            raise ValueError(
                f"The companions {listed(trainer.companions)} would break {name}, which only the boosters "
                "keep. Drop one or the other."
            )


def _check(name: str, setting: Any, trainer: Trainer) -> None:
    """`setting` is a value or a distribution."""
    if name not in _OWN_NAMES:
        trainer.learner.check(name, setting, trainer.validation, trainer.encoders)
        return
    if name in (*_HALF_LIVES, "use_time") and trainer.time_name is None:
        raise Inapplicable(f"{name} needs time, the column that says when each row happened.")
    for value in possible_values(setting):
        if name == "features":
            _check_features(value, trainer)
        elif name == "n_bags":
            whole_number(value, name)
        elif name == "use_time":
            _check_use_time(value, trainer)
        elif name in _HALF_LIVES:
            _check_half_life(name, value)
        elif value not in STRATEGIES:
            raise ValueError(f"strategy must be one of {listed(STRATEGIES)}, or a list of them, not {value!r}.")


def _check_features(features: Any, trainer: Trainer) -> None:
    if features not in (PLAIN, DERIVED):
        raise ValueError(f"features must be {PLAIN!r} or {DERIVED!r}, not {features!r}.")
    if features == DERIVED and not trainer.can_derive:
        raise Inapplicable("No columns are derived with a preprocessor or a sparse matrix.")


def _check_use_time(use_time: Any, trainer: Trainer) -> None:
    if not isinstance(use_time, bool):
        raise ValueError(f"use_time must be True or False, not {use_time!r}.")
    if not use_time and not trainer.time_columns and trainer.time_name in trainer.schema.by_name:
        raise Inapplicable(
            "use_time cannot hide the time from a preprocessor, or in a sparse matrix. List it in ignore."
        )


def _check_half_life(name: str, share: Any) -> None:
    if share is not None and not (isinstance(share, int | float) and 0 < share < np.inf):
        raise ValueError(f"{name} must be a positive share of the time that the rows span, or None, not {share!r}.")


def _as_json(setting: Any) -> Any:
    if isinstance(setting, FloatDistribution | IntDistribution):
        return {"low": setting.low, "high": setting.high, "step": setting.step, "log": setting.log}
    if isinstance(setting, CategoricalDistribution):
        return {"choices": storable(setting.choices)}
    return storable(setting)


def warn_of_overruled(names: Sequence[str], source: str) -> None:
    if names:
        warnings.warn(f"The study's own options overrule {listed(names)}, which {source} sets.", stacklevel=2)
