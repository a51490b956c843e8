"""The thresholds that a trial has before it is trained, because the user states them or asks to have them sampled.

Most trials have none, and solve theirs from their scores. Thresholds add up to 1. So the stated ones are taken first,
and the other classes share what is left.
"""

from collections.abc import Mapping

import numpy as np
from optuna.distributions import BaseDistribution

from costopt._base.arrays import Floats, Mask, normalised
from costopt.search.trials.given import Given
from costopt.search.trials.ranges import covering, suggest
from costopt.search.trials.space import Space
from costopt.search.trials.thresholds import check_thresholds, share_range
from costopt.validation.settings import as_settings, threshold_names


class TrialThresholds:
    """It chooses one trial's thresholds. `theoretical` are those that the costs imply, in the order of the classes.

    `given` has the Optuna `trial`, the `values` that were enqueued for it, and any `GridSampler`'s `grid`. It
    `is_fixed_trial` if the trial is in no study, so that nothing can be sampled.
    """

    def __init__(self, given: Given, space: Space, theoretical: Floats) -> None:
        self._given = given
        self._config = space.config
        self._data = space.trainer.data
        self._names = threshold_names(self._data)
        self._theoretical = theoretical

    def choose(self) -> dict[str, float]:
        """Give the thresholds under names such as "threshold_bad", and record them on the trial.

        The dict is empty if the trial is to solve them from its scores.
        """
        stated = self._stated_thresholds()
        if not stated and not self._config.samples_thresholds:
            return {}
        check_thresholds(stated, self._data, "The trial")

        thresholds = np.array([stated.get(name, 0.0) for name in self._names])
        is_unstated = thresholds == 0
        if is_unstated.any():
            remainder = 1 - thresholds.sum()
            thresholds += remainder * self._shares_of_remainder(is_unstated)

        settings = as_settings(thresholds, self._data)
        # A stated number is kept to its last digit.
        settings |= {name: value for name, value in stated.items() if name in settings}
        self.record(settings)
        return settings

    def record(self, thresholds: Mapping[str, float]) -> None:
        """Show these thresholds among the trial's parameters, where Optuna's tables and plots find them.

        Optuna stores a parameter only when it is suggested, so each is suggested from a range of that one value.
        """
        given = self._given
        if given.is_fixed_trial:
            return
        for name, value in thresholds.items():
            is_recorded = name in given.trial.params
            # Optuna would record an enqueued value, even one that the study's options have overruled.
            is_overruled = given.values.get(name, value) != value
            has_range = isinstance(self._config.stated_thresholds.get(name), BaseDistribution)
            if is_recorded or is_overruled or has_range:
                continue
            given.trial.suggest_float(name, value, value, step=1.0)  # `BruteForceSampler` needs some step.

    def _stated_thresholds(self) -> dict[str, float]:
        stated = {}
        for name in self._names:
            value = self._stated_threshold(name)
            if value is not None:
                stated[name] = float(value)
        return stated

    def _stated_threshold(self, name: str) -> float | None:
        """The user's number for this threshold, or one from their grid or range. It is None if they have given none."""
        given = self._given
        in_search_space = self._config.stated_thresholds.get(name)
        if in_search_space is not None and not isinstance(in_search_space, BaseDistribution):
            return in_search_space
        if not self._config.leaves_thresholds_open:  # The option `thresholds` is a dict or "argmax".
            return None
        if name in given.grid:
            range_of_grid = covering(in_search_space, given.grid[name])
            return suggest(given.trial, name, range_of_grid)
        if in_search_space is not None and self._may_be_sampled(name):
            return suggest(given.trial, name, in_search_space)
        return given.values.get(name)

    def _may_be_sampled(self, name: str) -> bool:
        """Whether there is a sampler, and this threshold does not simply follow from the enqueued ones."""
        names_not_enqueued = [other for other in self._names if other not in self._given.values]
        return not self._given.is_fixed_trial and names_not_enqueued != [name]

    def _shares_of_remainder(self, is_unstated: Mask) -> Floats:
        """How the classes with no stated threshold share what is left. The shares add up to 1.

        The class whose mistakes cost least is the reference, and each other one gets odds against it. So odds of 3 for
        one other class give that class 0.75, and the reference 0.25.
        """
        costliest_first = [position for position in self._data.by_mistake_cost if is_unstated[position]]
        *other_classes, reference = costliest_first
        odds = is_unstated.astype(float)
        for position in sorted(other_classes):
            odds[position] = self._odds_against(reference, position)
        return normalised(odds)

    def _odds_against(self, reference: int, position: int) -> float:
        """A class's threshold over the reference class's: sampled around what the costs imply, if it can be."""
        theoretical_odds = self._theoretical[position] / self._theoretical[reference]
        if self._given.is_fixed_trial or self._given.grid:
            return theoretical_odds
        share = suggest(self._given.trial, self._share_name(position), share_range(theoretical_odds))
        return share / (1 - share)

    def _share_name(self, position: int) -> str:
        """The name under which a class's share is sampled: its threshold over the sum of that and the reference's.

        With two classes that sum is 1, so the share is the threshold itself, and has its name.
        """
        classes = self._data.matrix.classes
        if len(classes) > 2:
            return f"share_{classes[position]}"
        return self._names[position]
