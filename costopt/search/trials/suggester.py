"""A trial's settings: from the user's function, from values that were enqueued, or from any of Optuna's samplers."""

import difflib
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BruteForceSampler, GridSampler
from optuna.trial import BaseTrial

from costopt._base.arrays import Floats, normalised
from costopt.learners.base import possible_values, storable
from costopt.search.storage.records import GIVEN, PRESET, SAMPLED
from costopt.search.trials.sampler import PresetsThenTPE, is_continuous, suggest
from costopt.search.trials.space import Space, relevant, warn_of_overruled, within
from costopt.search.trials.thresholds import check_thresholds, share_range
from costopt.validation.settings import as_settings, from_settings, threshold_names

_ANY_NUMBER = FloatDistribution(-1e300, 1e300)


class Suggester:
    """`theoretical` are the thresholds that the costs imply. The trial may be one of a study, or a `FixedTrial`."""

    def __init__(self, space: Space, trial: BaseTrial, theoretical: Floats) -> None:
        self._space = space.for_trial(trial)
        self._data = space.trainer.data
        self._trial = trial
        self._theoretical = theoretical
        self._sampler = None
        attributes = {}
        if isinstance(trial, optuna.Trial):
            self._sampler = trial.study.sampler
            # Optuna keeps a grid, and enqueued values, among a trial's system attributes.
            attributes = trial.study.get_trials(deepcopy=False)[trial.number].system_attrs
        self._enqueued = attributes.get("fixed_params", {})
        self._grid = attributes.get("search_space", {})
        if self._sampler is None:
            self._enqueued = _contents_of(trial, self._space)

    def settings(self) -> dict[str, Any]:
        """They hold thresholds only if this trial is not to find its own."""
        space = self._space
        self._warn_of_slips()
        as_written = {space.names[name]: name for name in (*self._grid, *self._enqueued) if name in space.names}
        parameters = {}
        for name in dict.fromkeys([*space.distributions, *as_written]):
            written = as_written.get(name, name)
            if name in space.distributions or written in self._grid:
                parameters[name] = self._searched(name, written)
            elif not space.is_users(name):
                parameters[name] = self._enqueued[written]
        settings = space.fixed | space.unlabelled(parameters)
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
        """A range of one value shows a threshold among the parameters, and keeps it out of the sampler's search."""
        for name, value in thresholds.items():
            # Optuna would record an enqueued value, even one that the study's own options have overruled.
            is_overruled = self._enqueued.get(name, value) != value
            has_range = isinstance(self._space.config.stated_thresholds.get(name), BaseDistribution)
            if self._sampler is not None and name not in self._trial.params and not is_overruled and not has_range:
                # Brute force needs a step, even in a range of one value.
                self._trial.suggest_float(name, value, value, step=1.0)

    def _searched(self, name: str, written: str) -> Any:
        """The value or label of a parameter that has a range. The trial knows it by the name as it was `written`."""
        distribution = self._space.distributions.get(name)
        if distribution is None or written in self._grid:
            return suggest(self._trial, written, _covering(distribution, self._grid[written]))
        usual = self._space.presets[0].get(name, possible_values(distribution)[0])
        if self._sampler is None:
            return self._enqueued.get(written, usual)
        if written in self._enqueued:
            value = self._enqueued[written]
            if isinstance(distribution, CategoricalDistribution) and not within(value, distribution):
                return value  # Optuna would refuse a new choice.
        elif self._is_left_out(name, distribution):
            return usual
        return suggest(self._trial, written, distribution)

    def _is_left_out(self, name: str, distribution: BaseDistribution) -> bool:
        """A sampler that tries every combination leaves alone what the user did not ask it to try."""
        is_users = self._space.is_users(name)
        if isinstance(self._sampler, GridSampler) or self._grid:
            return not is_users or bool(self._enqueued)
        if isinstance(self._sampler, BruteForceSampler):
            return is_continuous(distribution) or (name in ("features", "early_stopping") and not is_users)
        return False

    def _thresholds(self) -> dict[str, float]:
        stated = {}
        for name in threshold_names(self._data):
            value = self._stated_threshold(name)
            if value is not None:
                stated[name] = float(value)
        if not stated and not self._space.config.samples_thresholds:
            return {}
        check_thresholds(stated, self._data, "The trial")
        thresholds = np.array([stated.get(name, 0.0) for name in threshold_names(self._data)])
        if not thresholds.all():
            thresholds += (1 - thresholds.sum()) * self._sampled_shares(thresholds == 0)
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
            return suggest(self._trial, name, _covering(setting, self._grid[name]))
        names = threshold_names(self._data)
        is_remainder = name not in self._enqueued and sum(other in self._enqueued for other in names) == len(names) - 1
        if setting is not None and self._sampler is not None and not is_remainder:
            return suggest(self._trial, name, setting)
        return self._enqueued.get(name)

    def _sampled_shares(self, is_free: Any) -> Floats:
        """How the free classes share what the stated thresholds leave. Each is drawn against the cheapest of them."""
        *sampled, reference = [position for position in self._data.by_mistake_cost if is_free[position]]
        odds = is_free.astype(float)
        for position in sorted(sampled):
            # With more than two classes the share is not the threshold itself, so it has another name.
            name = threshold_names(self._data)[position]
            if len(is_free) > 2:
                name = f"share_{self._data.matrix.classes[position]}"
            usual_odds = self._theoretical[position] / self._theoretical[reference]
            if self._sampler is None or self._grid:
                odds[position] = usual_odds
            else:
                share = suggest(self._trial, name, share_range(usual_odds))
                odds[position] = share / (1 - share)
        return normalised(odds)

    def _warn_of_slips(self) -> None:
        """A name that is not close to any of ours may be a parameter of the user's own objective."""
        known = [*self._space.names, *threshold_names(self._data)]
        for source, names in (("The grid", self._grid), ("The enqueued trial", self._enqueued)):
            for name in sorted(names.keys() - known - self._trial.params.keys()):
                for close in difflib.get_close_matches(name, known, n=1, cutoff=0.7 if "threshold" in name else 0.8):
                    warnings.warn(
                        f"{source} names {name!r}, which changes nothing. Did you mean {close!r}?", stacklevel=2
                    )

    def _warn_of_overruled_values(self, settings: Mapping[str, Any], thresholds: Mapping[str, float]) -> None:
        overruled = []
        for written, value in self._enqueued.items():
            name = self._space.names.get(written)
            if name in self._space.fixed and storable(settings[name]) != storable(value):
                overruled.append(written)
        used = from_settings(thresholds, self._data)
        for position, name in enumerate(threshold_names(self._data)):
            if name in self._enqueued and (used is None or not np.isclose(used[position], self._enqueued[name])):
                overruled.append(name)
        warn_of_overruled(overruled, "the trial")


def _covering(distribution: BaseDistribution | None, values: Sequence[Any]) -> BaseDistribution:
    """A distribution that holds all of a grid's values."""
    if distribution and all(within(value, distribution) for value in values):
        return distribution
    if isinstance(distribution, FloatDistribution | IntDistribution):
        return type(distribution)(min(values), max(values), log=distribution.log and min(values) > 0)
    return CategoricalDistribution(values)


def _contents_of(trial: BaseTrial, space: Space) -> dict[str, Any]:
    """The settings that a `FixedTrial` holds. It shows them only by refusing to suggest what it lacks."""
    contents = {}
    for written in (*space.names, *threshold_names(space.trainer.data)):
        if written in trial.params:  # The user's function has taken it.
            continue
        distribution = space.distributions.get(space.names.get(written, written))
        if isinstance(distribution, CategoricalDistribution):
            with suppress(ValueError):
                contents[written] = suggest(trial, written, distribution)
                continue
        try:
            number = suggest(trial, written, _ANY_NUMBER)
        except ValueError as error:
            if "not found" not in str(error):
                raise ValueError(
                    f"The FixedTrial's {written} is neither a number nor one of the search's choices. "
                    "Set it in search_space."
                ) from error
        else:
            contents[written] = int(number) if float(number).is_integer() else number
    return contents
