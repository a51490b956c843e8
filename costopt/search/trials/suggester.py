"""A trial's settings: from the user's function, from values that were enqueued, or from any of Optuna's samplers."""

import difflib
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.samplers import BaseSampler, BruteForceSampler, GridSampler
from optuna.trial import BaseTrial

from costopt._base.arrays import Floats, Mask, normalised
from costopt.learners.base import possible_values, storable
from costopt.search.storage.records import GIVEN, PRESET, SAMPLED
from costopt.search.trials.ranges import covering, is_continuous, suggest, within
from costopt.search.trials.refusals import warn_of_overruled
from costopt.search.trials.sampler import PresetsThenTPE
from costopt.search.trials.space import Space, relevant
from costopt.search.trials.thresholds import check_thresholds, share_range
from costopt.validation.settings import as_settings, from_settings, threshold_names

_ANY_NUMBER = FloatDistribution(-1e300, 1e300)
# How alike, by difflib's measure, a name must be to one of costopt's to be taken for a slip. A name that speaks of a
# threshold is unlikely to be meant for anything else, so it need be less alike.
_LIKENESS_OF_A_SLIP = 0.8
_LIKENESS_OF_A_THRESHOLD = 0.7


class Suggester:
    """It finds the settings of one trial, which may be a study's or a `FixedTrial`.

    `theoretical` are the thresholds that the costs imply.
    """

    def __init__(self, space: Space, trial: BaseTrial, theoretical: Floats) -> None:
        self._space = space.for_trial(trial)
        self._data = space.trainer.data
        self._trial = trial
        self._theoretical = theoretical
        self._sampler: BaseSampler | None = None  # A FixedTrial has none.
        self._grid: dict[str, Any] = {}
        if isinstance(trial, optuna.Trial):
            self._sampler = trial.study.sampler
            # Optuna keeps a grid, and enqueued values, among a trial's system attributes.
            attributes = trial.study.get_trials(deepcopy=False)[trial.number].system_attrs
            self._enqueued = attributes.get("fixed_params", {})
            self._grid = attributes.get("search_space", {})
        else:
            self._enqueued = _contents_of(trial, self._space)

    def settings(self) -> dict[str, Any]:
        """All of the trial's settings. They hold thresholds only if the trial is not to find its own."""
        self._warn_of_slips()
        settings = self._space.fixed | self._space.unlabelled(self._parameters())
        thresholds = self._thresholds()
        self._warn_of_overruled_values(settings, thresholds)
        return relevant(settings) | thresholds

    @property
    def origin(self) -> str:
        """Where the settings came from. Ask after `settings`."""
        if self._enqueued or self._sampler is None:
            return GIVEN
        if isinstance(self._sampler, PresetsThenTPE) and self._trial.number in self._sampler.preset_trials:
            return PRESET
        is_searched = any(not distribution.single() for distribution in self._trial.distributions.values())
        return SAMPLED if is_searched else GIVEN

    def record(self, thresholds: Mapping[str, float]) -> None:
        """Show the thresholds among the trial's parameters. A range of one value keeps each out of the search."""
        if self._sampler is None:
            return
        for name, value in thresholds.items():
            # Optuna would record an enqueued value, even one that the study's own options have overruled.
            is_overruled = self._enqueued.get(name, value) != value
            has_range = isinstance(self._space.config.stated_thresholds.get(name), BaseDistribution)
            if name not in self._trial.params and not is_overruled and not has_range:
                # Brute force needs a step, even in a range of one value.
                self._trial.suggest_float(name, value, value, step=1.0)

    # The learner's parameters

    def _parameters(self) -> dict[str, Any]:
        """The value or label of each parameter that has a range, or that the grid or the enqueued values set."""
        space = self._space
        written_names = {space.names[name]: name for name in (*self._grid, *self._enqueued) if name in space.names}
        parameters = {}
        for name in dict.fromkeys([*space.distributions, *written_names]):
            written_name = written_names.get(name, name)
            if name in space.distributions or written_name in self._grid:
                parameters[name] = self._searched(name, written_name)
            elif not space.is_users(name):
                parameters[name] = self._enqueued[written_name]
        return parameters

    def _searched(self, name: str, written_name: str) -> Any:
        """The value or label of a parameter that has a range. The trial knows it by the name as it was written."""
        distribution = self._space.distributions.get(name)
        if distribution is None or written_name in self._grid:
            return suggest(self._trial, written_name, covering(distribution, self._grid[written_name]))
        usual_value = self._space.presets[0].get(name, possible_values(distribution)[0])
        if self._sampler is None:
            return self._enqueued.get(written_name, usual_value)
        if written_name in self._enqueued:
            value = self._enqueued[written_name]
            if isinstance(distribution, CategoricalDistribution) and not within(value, distribution):
                return value  # Optuna would refuse a new choice.
        elif self._is_left_out(name, distribution):
            return usual_value
        return suggest(self._trial, written_name, distribution)

    def _is_left_out(self, name: str, distribution: BaseDistribution) -> bool:
        """Whether a sampler that tries every combination leaves this parameter alone, not being asked to try it."""
        is_users = self._space.is_users(name)
        if isinstance(self._sampler, GridSampler) or self._grid:
            return not is_users or bool(self._enqueued)
        if isinstance(self._sampler, BruteForceSampler):
            is_default_choice = name in ("features", "early_stopping") and not is_users
            return is_continuous(distribution) or is_default_choice
        return False

    # The thresholds

    def _thresholds(self) -> dict[str, float]:
        """The trial's thresholds by name, or none if it is to find its own from its scores."""
        names = threshold_names(self._data)
        stated = {}
        for name in names:
            value = self._stated_threshold(name)
            if value is not None:
                stated[name] = float(value)
        if not stated and not self._space.config.samples_thresholds:
            return {}
        check_thresholds(stated, self._data, "The trial")
        thresholds = np.array([stated.get(name, 0.0) for name in names])
        is_free = thresholds == 0
        if is_free.any():
            thresholds += (1 - thresholds.sum()) * self._sampled_shares(is_free)
        settings = as_settings(thresholds, self._data)
        settings |= {name: value for name, value in stated.items() if name in settings}
        self.record(settings)
        return settings

    def _stated_threshold(self, name: str) -> float | None:
        """The number that the user has given for this threshold, or one from the range that they have given."""
        setting = self._space.config.stated_thresholds.get(name)
        if setting is not None and not isinstance(setting, BaseDistribution):
            return setting
        if not self._space.config.leaves_thresholds_open:
            return None
        if name in self._grid:
            return suggest(self._trial, name, covering(setting, self._grid[name]))
        if setting is not None and self._sampler is not None and not self._is_remainder(name):
            return suggest(self._trial, name, setting)
        return self._enqueued.get(name)

    def _is_remainder(self, name: str) -> bool:
        """Whether every threshold but this one is enqueued, so that this one follows from them."""
        return [other for other in threshold_names(self._data) if other not in self._enqueued] == [name]

    def _sampled_shares(self, is_free: Mask) -> Floats:
        """How the free classes share what the stated thresholds leave. Each is drawn against the cheapest of them."""
        *drawn_classes, reference = [position for position in self._data.by_mistake_cost if is_free[position]]
        odds = is_free.astype(float)
        for position in sorted(drawn_classes):
            usual_odds = self._theoretical[position] / self._theoretical[reference]
            if self._sampler is None or self._grid:
                odds[position] = usual_odds
            else:
                share = suggest(self._trial, self._share_name(position), share_range(usual_odds))
                odds[position] = share / (1 - share)
        return normalised(odds)

    def _share_name(self, position: int) -> str:
        """The parameter that holds a class's share. Only with two classes is the share the threshold itself."""
        classes = self._data.matrix.classes
        if len(classes) > 2:
            return f"share_{classes[position]}"
        return threshold_names(self._data)[position]

    # Warnings

    def _warn_of_slips(self) -> None:
        """Warn of each unknown name that is close to one of costopt's. Others may belong to the user's objective."""
        known_names = [*self._space.names, *threshold_names(self._data)]
        for source, values in (("The grid", self._grid), ("The enqueued trial", self._enqueued)):
            for name in sorted(values.keys() - known_names - self._trial.params.keys()):
                likeness = _LIKENESS_OF_A_THRESHOLD if "threshold" in name else _LIKENESS_OF_A_SLIP
                for close_name in difflib.get_close_matches(name, known_names, n=1, cutoff=likeness):
                    warnings.warn(
                        f"{source} names {name!r}, which changes nothing. Did you mean {close_name!r}?", stacklevel=2
                    )

    def _warn_of_overruled_values(self, settings: Mapping[str, Any], thresholds: Mapping[str, float]) -> None:
        """Warn of the enqueued values that the trial does not get."""
        overruled_names = []
        for written_name, value in self._enqueued.items():
            name = self._space.names.get(written_name)
            if name in self._space.fixed and storable(settings[name]) != storable(value):
                overruled_names.append(written_name)
        used_thresholds = from_settings(thresholds, self._data)
        for position, name in enumerate(threshold_names(self._data)):
            if name not in self._enqueued:
                continue
            if used_thresholds is None or not np.isclose(used_thresholds[position], self._enqueued[name]):
                overruled_names.append(name)
        warn_of_overruled(overruled_names, "the trial")


def _contents_of(trial: BaseTrial, space: Space) -> dict[str, Any]:
    """The settings that a `FixedTrial` holds. It shows them only by refusing to suggest what it lacks."""
    contents = {}
    for written_name in (*space.names, *threshold_names(space.trainer.data)):
        if written_name in trial.params:  # The user's function has taken it.
            continue
        distribution = space.distributions.get(space.names.get(written_name, written_name))
        if isinstance(distribution, CategoricalDistribution):
            with suppress(ValueError):
                contents[written_name] = suggest(trial, written_name, distribution)
                continue
        number = _number_in(trial, written_name)
        if number is not None:
            contents[written_name] = number
    return contents


def _number_in(trial: BaseTrial, name: str) -> float | None:
    """The number that a `FixedTrial` holds under this name, or None if it holds nothing there."""
    try:
        number = suggest(trial, name, _ANY_NUMBER)
    except ValueError as error:
        if "not found" in str(error):
            return None
        raise ValueError(
            f"The FixedTrial's {name} is neither a number nor one of the search's choices. Set it in search_space."
        ) from error
    return int(number) if number.is_integer() else number
