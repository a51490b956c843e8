"""What is searched: the learner's default space, with the user's choices laid over it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import BaseTrial, FixedTrial

from costopt.decisions.rule import METACOST, STRATEGIES, THRESHOLD_PREFIX
from costopt.learners.base import DERIVED, PLAIN, possible_values, storable
from costopt.learners.estimator import PREFIX
from costopt.learners.trainer import Trainer
from costopt.search.config import Config
from costopt.search.storage.records import Complete
from costopt.search.trials.ranges import by_label, within
from costopt.search.trials.refusals import (
    COSTOPT_SETTINGS,
    HALF_LIVES,
    TREE_CONSTRAINTS,
    check_setting,
    refuse_conflicts,
    standard_name,
)
from costopt.search.trials.thresholds import check_stated_thresholds

# Where strategies are compared, this many trials of each come first, and are never pruned.
COMPLETE_OF_EACH = 4
# These are shares of the time that the training rows span: from trusting only the latest period, to hardly fading.
_HALF_LIFE_RANGE = FloatDistribution(0.05, 10, log=True)


@dataclass(frozen=True)
class Space:
    """The settings that trials may have. Each parameter is either in `fixed` or in `distributions`.

    A categorical distribution holds labels that Optuna can store, and `choices` has the values that they stand for.
    `presets` are the settings of the first trials. `chosen` is the user's part alone, in a form that can be stored.
    `names` gives the standard name for each way of writing a parameter.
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
        """The space that these options describe. Settings that cannot work are refused."""
        names = {name: name for name in COSTOPT_SETTINGS}
        names |= trainer.learner.names([str(name) for name in config.stated_space])
        users_settings = _standardised(config.stated_space, names)
        strategy = _strategy_setting(config.strategy)
        check_setting("strategy", strategy, trainer)
        for name, setting in users_settings.items():
            check_setting(name, setting, trainer)
        check_stated_thresholds(config, trainer.data)

        defaults = {"strategy": strategy, "n_bags": config.n_bags} | _default_space(trainer, users_settings)
        first_trials = trainer.learner.first_trials(trainer.validation)
        overrides = users_settings
        if not config.search_rest:
            overrides = _held_at_preset(defaults, first_trials[0]) | users_settings
        settings = defaults | overrides
        refuse_conflicts(settings, trainer)

        fixed, distributions, choices = _fixed_and_searched(settings)
        chosen = {name: _as_json(setting) for name, setting in (overrides | config.stated_thresholds).items()}
        if "monotone_constraints" in overrides:  # Their signs are about one class's risk, so that class is stored too.
            chosen["rising_class"] = trainer.data.rising
        space = cls(fixed, distributions, choices, [], chosen, names, trainer, config)
        presets = [space.labelled(preset) for preset in _presets(first_trials, settings, trainer)]
        return replace(space, presets=presets)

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
        stated_thresholds = self.config.stated_thresholds.values()
        n_fixed = sum(not isinstance(threshold, BaseDistribution) for threshold in stated_thresholds)
        n_free = len(self.trainer.data.matrix.classes) - 1  # The thresholds add up to 1, so the last one follows.
        return self.config.samples_thresholds and n_fixed < n_free

    @property
    def probes(self) -> list[dict[str, Any]]:
        """Settings on which a user's estimator is tried out before the study, so that a fault shows at once.

        The first are the first preset's, as far as the ranges allow. Then come the ranges' lower and upper ends.
        """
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
        parameters = dict(settings)
        for name in self.choices.keys() & settings.keys():
            value = settings[name]
            choices = self.choices[name]
            labels = [label for label, choice in choices.items() if storable(choice) == storable(value)]
            # Both 1 and 1.0 may be choices, so one of the value's own type goes first.
            labels_of_its_type = [label for label in labels if type(choices[label]) is type(value)]
            if labels:
                parameters[name] = (labels_of_its_type + labels)[0]
        return parameters

    def unlabelled(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """The parameters, with the value that each label stands for. It is the reverse of `labelled`."""
        settings = dict(parameters)
        for name in self.choices.keys() & parameters.keys():
            if within(parameters[name], self.distributions[name]):
                settings[name] = self.choices[name][parameters[name]]
        return settings

    def settings_of(self, complete: Complete) -> dict[str, Any]:
        """A stored trial's settings, with the estimator's objects in place of the text that stands for them.

        So "StandardScaler()" becomes the scaler that `search_space` holds. Text that no object matches stays as it is.
        """
        settings = dict(complete.outcome.settings)
        if self.config.estimator is None:
            return settings
        space = self
        with suppress(ValueError):  # The function may have changed since, and ask for a parameter that the trial lacks.
            space = self.for_trial(FixedTrial(complete.trial.params))
        # The trial's parameters hold the label of each choice, which leads back to the object.
        parameters = space.labelled(settings) | complete.trial.params
        objects = space.unlabelled(parameters) | space.fixed
        for name, stored_value in settings.items():
            if storable(objects.get(name)) == stored_value:
                settings[name] = objects.get(name)
        return settings

    def is_users(self, name: str) -> bool:
        """Whether an option sets this parameter or its range, and not the default space."""
        return name in (*self.chosen, "strategy", "n_bags")


def relevant(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, without those that the others make meaningless."""
    relevant_settings = dict(settings)
    if settings.get("strategy") != METACOST:
        relevant_settings.pop("n_bags", None)
    if settings.get("early_stopping"):
        relevant_settings.pop("n_estimators", None)
    return relevant_settings


def _standardised(search_space: Mapping[Any, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """The user's settings under their standard names, without the thresholds.

    A fixed value becomes plain data, unless it is a parameter of the user's estimator, which may be any object.
    """
    settings: dict[str, Any] = {}
    for written_name, setting in search_space.items():
        if str(written_name).startswith(THRESHOLD_PREFIX):
            continue
        if written_name in TREE_CONSTRAINTS and written_name not in names:
            raise ValueError(
                f"{written_name} is kept only by costopt's own boosters, and not by an estimator. Set the estimator's "
                "own parameter for that, if it has one."
            )
        name = standard_name(written_name, names)
        if name in settings:
            raise ValueError(f"search_space sets {name!r} twice, once under an alias. Keep one.")
        if isinstance(setting, BaseDistribution) or name.startswith(PREFIX):
            settings[name] = setting
        else:
            settings[name] = storable(setting)
    return settings


def _fixed_and_searched(
    settings: Mapping[str, Any],
) -> tuple[dict[str, Any], dict[str, BaseDistribution], dict[str, dict[Any, Any]]]:
    """Sort the settings into a `Space`'s `fixed`, `distributions` and `choices`."""
    fixed = {}
    distributions: dict[str, BaseDistribution] = {}
    choices = {}
    for name, setting in settings.items():
        if isinstance(setting, CategoricalDistribution):
            choices[name] = by_label(setting.choices)
            distributions[name] = CategoricalDistribution(list(choices[name]))
        elif isinstance(setting, BaseDistribution):
            distributions[name] = setting
        else:
            fixed[name] = setting
    return fixed, distributions, choices


def _strategy_setting(strategy: Any) -> Any:
    """The option `strategy` as a setting: one value, or a distribution if it lists several."""
    if not isinstance(strategy, list | tuple) or not strategy:
        return strategy
    strategies = list(dict.fromkeys(strategy))
    if len(strategies) == 1:
        return strategies[0]
    return CategoricalDistribution(strategies)


def _default_space(trainer: Trainer, users_settings: Mapping[str, Any]) -> dict[str, Any]:
    """The learner's default ranges. For boosters it adds whether to derive columns, and how to use any time."""
    space = trainer.learner.space(trainer.validation, trainer.encoders, users_settings)
    if not trainer.learner.is_tuned:
        return space
    space["features"] = CategoricalDistribution([PLAIN, DERIVED]) if trainer.can_derive else PLAIN
    if trainer.time_name is not None:
        if trainer.time_columns:
            space["use_time"] = CategoricalDistribution([True, False])
        space |= dict.fromkeys(HALF_LIVES, _HALF_LIFE_RANGE)
    return space


def _held_at_preset(defaults: Mapping[str, Any], preset: Mapping[str, Any]) -> dict[str, Any]:
    """The preset's value for each parameter that the default space would search, but for the strategy."""
    values = {}
    for name, setting in defaults.items():
        if isinstance(setting, BaseDistribution) and name != "strategy":
            values[name] = preset.get(name, possible_values(setting)[0])
    return values


def _presets(first_trials: list[dict[str, Any]], settings: Mapping[str, Any], trainer: Trainer) -> list[dict[str, Any]]:
    """The settings of the study's first trials, made from the learner's `first_trials`.

    A user's estimator gets one for each value of `features` that is searched. Where strategies are compared, the first
    few are each tried under every strategy.
    """
    presets = first_trials
    if isinstance(settings.get("features"), BaseDistribution) and not trainer.learner.is_tuned:
        presets = [first_trials[0] | {"features": features} for features in possible_values(settings["features"])]
    if not isinstance(settings["strategy"], CategoricalDistribution):
        return presets
    strategies = settings["strategy"].choices
    return [preset | {"strategy": strategy} for preset in presets[:COMPLETE_OF_EACH] for strategy in strategies]


def _as_json(setting: Any) -> Any:
    """A value or a distribution, as the study's spec stores it."""
    if isinstance(setting, FloatDistribution | IntDistribution):
        return {"low": setting.low, "high": setting.high, "step": setting.step, "log": setting.log}
    if isinstance(setting, CategoricalDistribution):
        return {"choices": storable(setting.choices)}
    return storable(setting)
