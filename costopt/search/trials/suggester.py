"""Choosing one trial's settings.

A parameter gets the first of these that it has:

1. A value that the study's options fix.
2. A value that the trial was given: by a grid, by enqueueing, or in a `FixedTrial`.
3. A value that the sampler draws from its range.
4. Its value in the first preset, if there is no sampler or the sampler leaves it alone.
"""

from collections.abc import Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BruteForceSampler, GridSampler
from optuna.trial import BaseTrial

from costopt._base.arrays import Floats
from costopt.learners.base import possible_values
from costopt.search.storage.records import GIVEN, PRESET, SAMPLED
from costopt.search.trials.given import Given, warn_of_misspelt_names, warn_of_unused_values
from costopt.search.trials.ranges import covering, is_continuous, suggest, within
from costopt.search.trials.sampler import PresetsThenTPE
from costopt.search.trials.space import Space, relevant
from costopt.search.trials.trial_thresholds import TrialThresholds

# These parameters have two choices. Each would double the trials of a `BruteForceSampler`, so it tries them only if
# the user names them.
_CHOICES_OF_KIND = ("features", "early_stopping")


class Suggester:
    """It chooses the settings of one trial, which may be a study's or a `FixedTrial`.

    `theoretical` are the thresholds that the costs imply.
    """

    def __init__(self, space: Space, trial: BaseTrial, theoretical: Floats) -> None:
        self._trial = trial
        self._space = space.for_trial(trial)
        self._given = Given.of(trial, self._space)
        self._thresholds = TrialThresholds(self._given, self._space, theoretical)

    def settings(self) -> dict[str, Any]:
        """All of the trial's settings. They hold thresholds only if the trial is not to solve them from its scores."""
        warn_of_misspelt_names(self._given, self._space)
        parameters = self._parameters()
        settings = self._space.fixed | self._space.unlabelled(parameters)
        thresholds = self._thresholds.choose()
        warn_of_unused_values(self._given, self._space, settings, thresholds)
        return relevant(settings) | thresholds

    @property
    def origin(self) -> str:
        """Where the settings came from: `GIVEN`, `PRESET` or `SAMPLED`. Ask after `settings`."""
        given = self._given
        if given.values or given.is_fixed_trial:
            return GIVEN
        if isinstance(given.sampler, PresetsThenTPE) and self._trial.number in given.sampler.preset_trials:
            return PRESET
        if all(distribution.single() for distribution in self._trial.distributions.values()):
            return GIVEN  # The sampler had nothing to choose.
        return SAMPLED

    def record_thresholds(self, thresholds: Mapping[str, float]) -> None:
        """Show the thresholds that the trial has solved among its parameters."""
        self._thresholds.record(thresholds)

    def _parameters(self) -> dict[str, Any]:
        """The value of each parameter that has a range or was given, by standard name.

        Optuna stores only plain values, so a choice that is an object comes as a label, such as "StandardScaler()".
        """
        space = self._space
        given = self._given
        # The trial knows a parameter by the name that the user wrote, such as "learning_rate" for "eta".
        written_names = {space.names[name]: name for name in (*given.grid, *given.values) if name in space.names}

        parameters = {}
        for name in dict.fromkeys([*space.distributions, *written_names]):
            written_name = written_names.get(name, name)
            if written_name in given.grid:
                # The grid's values may lie outside the parameter's range, so Optuna gets a range that holds them all.
                grid_range = covering(space.distributions.get(name), given.grid[written_name])
                parameters[name] = suggest(self._trial, written_name, grid_range)
            elif name in space.distributions:
                parameters[name] = self._value_in_range(name, written_name)
            elif not space.is_users(name):  # A given value overrules a default, but not one of the user's options.
                parameters[name] = given.values[written_name]
        return parameters

    def _value_in_range(self, name: str, written_name: str) -> Any:
        """The value of a parameter that has a range, and is in no grid."""
        given = self._given
        distribution = self._space.distributions[name]
        if written_name in given.values:
            return self._given_value(written_name, distribution)
        if given.is_fixed_trial or self._is_left_alone(name, distribution):
            first_possible = possible_values(distribution)[0]
            return self._space.presets[0].get(name, first_possible)
        return suggest(self._trial, written_name, distribution)

    def _given_value(self, written_name: str, distribution: BaseDistribution) -> Any:
        """The value that the trial was given. Where Optuna allows it, it is suggested, so that the study records it."""
        value = self._given.values[written_name]
        is_new_choice = isinstance(distribution, CategoricalDistribution) and not within(value, distribution)
        if self._given.is_fixed_trial or is_new_choice:
            return value
        return suggest(self._trial, written_name, distribution)

    def _is_left_alone(self, name: str, distribution: BaseDistribution) -> bool:
        """Whether this parameter stays at its preset, and is not offered to a sampler that tries every combination."""
        given = self._given
        is_set_by_user = self._space.is_users(name)
        if isinstance(given.sampler, GridSampler) or given.grid:
            is_enqueued = bool(given.values)
            if is_enqueued:
                return True  # It is no point of the grid, so the sampler has no value for it.
            # The grid lacks this parameter. If the user gave it a range, it is offered, so that Optuna reports the gap.
            return not is_set_by_user
        if isinstance(given.sampler, BruteForceSampler):
            return is_continuous(distribution) or (name in _CHOICES_OF_KIND and not is_set_by_user)
        return False
