"""What a trial was given before it started: enqueued values, a sampler's grid, or the contents of a `FixedTrial`."""

import difflib
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.samplers import BaseSampler
from optuna.trial import BaseTrial

from costopt.learners.base import storable
from costopt.search.trials.ranges import suggest
from costopt.search.trials.refusals import warn_of_overruled
from costopt.search.trials.space import Space
from costopt.validation.settings import from_settings, threshold_names

_ANY_NUMBER = FloatDistribution(-1e300, 1e300)  # A `FixedTrial` warns of a value outside the range that is asked for.
# A name is taken for a misspelling if it is this alike to one of costopt's. difflib's measure is the share of the
# letters that match, so 0.8 allows one wrong letter in five.
_LIKENESS_OF_A_MISSPELLING = 0.8
# A name with "threshold" in it is unlikely to be meant for anything else, so it need be less alike.
_LIKENESS_OF_A_THRESHOLD = 0.7


@dataclass(frozen=True)
class Given:
    """A trial, with what it was given. Names are as the user wrote them, so they may be aliases.

    `values` were enqueued for the trial, or are held by a `FixedTrial`, which has no `sampler`. `grid` has the values
    that a `GridSampler` tries for each name.
    """

    trial: BaseTrial
    sampler: BaseSampler | None
    values: Mapping[str, Any]
    grid: Mapping[str, Any]

    @classmethod
    def of(cls, trial: BaseTrial, space: Space) -> "Given":
        """Read what this trial was given."""
        if not isinstance(trial, optuna.Trial):
            return cls(trial, sampler=None, values=_values_in_fixed_trial(trial, space), grid={})
        # Optuna keeps a grid, and enqueued values, among a trial's system attributes.
        attributes = trial.study.get_trials(deepcopy=False)[trial.number].system_attrs
        values = attributes.get("fixed_params", {})
        grid = attributes.get("search_space", {})
        return cls(trial, trial.study.sampler, values, grid)

    @property
    def is_fixed_trial(self) -> bool:
        """Whether the trial stands outside any study, so that nothing can be sampled for it."""
        return self.sampler is None


def _values_in_fixed_trial(trial: BaseTrial, space: Space) -> dict[str, Any]:
    """The values that a `FixedTrial` holds under the names that costopt knows.

    Optuna has no public way to list them, so the trial is asked for each name in turn. A misspelt name is never asked
    for, and so cannot be warned of.
    """
    values = {}
    for written_name in (*space.names, *threshold_names(space.trainer.data)):
        if written_name in trial.params:  # The user's `search_space` function has taken it.
            continue
        name = space.names.get(written_name, written_name)
        distribution = space.distributions.get(name)
        if isinstance(distribution, CategoricalDistribution):
            with suppress(ValueError):  # The trial lacks the name, or holds none of the choices.
                values[written_name] = suggest(trial, written_name, distribution)
        if written_name not in values:
            number = _number_in_fixed_trial(trial, written_name)
            if number is not None:
                values[written_name] = number
    return values


def _number_in_fixed_trial(trial: BaseTrial, name: str) -> float | None:
    """The number that a `FixedTrial` holds under this name, or None if it holds nothing there."""
    try:
        number = suggest(trial, name, _ANY_NUMBER)
    except ValueError as error:
        if "not found" in str(error):
            return None
        raise ValueError(
            f"The FixedTrial's {name} is neither a number nor one of the search's choices. Set it in search_space."
        ) from error
    if number.is_integer():
        return int(number)
    return number


def warn_of_misspelt_names(given: Given, space: Space) -> None:
    """Warn of each unknown name that is close to one of costopt's. Others may belong to the user's objective."""
    known_names = [*space.names, *threshold_names(space.trainer.data)]
    for source, values in (("The grid", given.grid), ("The enqueued trial", given.values)):
        unknown_names = values.keys() - known_names - given.trial.params.keys()
        for name in sorted(unknown_names):
            likeness = _LIKENESS_OF_A_THRESHOLD if "threshold" in name else _LIKENESS_OF_A_MISSPELLING
            close_names = difflib.get_close_matches(name, known_names, n=1, cutoff=likeness)
            if close_names:
                warnings.warn(
                    f"{source} names {name!r}, which changes nothing. Did you mean {close_names[0]!r}?", stacklevel=2
                )


def warn_of_unused_values(
    given: Given, space: Space, settings: Mapping[str, Any], thresholds: Mapping[str, float]
) -> None:
    """Warn of the given values that differ from the `settings` and `thresholds` which the trial really gets."""
    overruled_names = []
    for written_name, value in given.values.items():
        name = space.names.get(written_name)
        if name in space.fixed and storable(settings[name]) != storable(value):
            overruled_names.append(written_name)

    data = space.trainer.data
    used_thresholds = from_settings(thresholds, data)
    for position, name in enumerate(threshold_names(data)):
        if name not in given.values:
            continue
        if used_thresholds is None or not np.isclose(used_thresholds[position], given.values[name]):
            overruled_names.append(name)
    warn_of_overruled(overruled_names, "the trial")
