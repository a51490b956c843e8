"""Small helpers for Optuna's distributions, which give the range of each parameter."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import BaseTrial

from costopt.learners.base import possible_values, text_of

_STEP_TOLERANCE = 1e-8  # Optuna allows as much when it checks that a value lies on a step.


def within(value: Any, distribution: BaseDistribution) -> bool:
    """Whether the distribution could give this value."""
    if not isinstance(distribution, FloatDistribution | IntDistribution):
        return isinstance(value, Real | str | None) and value in possible_values(distribution)
    if not isinstance(value, Real) or not distribution.low <= float(value) <= distribution.high:
        return False
    if distribution.step is None:
        return True
    n_steps = (float(value) - distribution.low) / distribution.step
    return abs(n_steps - round(n_steps)) < _STEP_TOLERANCE


def is_continuous(distribution: BaseDistribution) -> bool:
    """Whether the distribution has too many values to try them all."""
    return isinstance(distribution, FloatDistribution) and distribution.step is None and not distribution.single()


def covering(distribution: BaseDistribution | None, values: Sequence[Any]) -> BaseDistribution:
    """A distribution that holds all of a grid's values.

    It is this one if it does, or else a range of the same kind. Where no such range could, as for [2, None], it is a
    choice among the values.
    """
    if distribution is not None and all(within(value, distribution) for value in values):
        return distribution
    are_numbers = all(isinstance(value, Real) for value in values)
    if isinstance(distribution, FloatDistribution | IntDistribution) and are_numbers:
        is_log = distribution.log and min(values) > 0
        are_whole = all(value % 1 == 0 for value in values)
        if are_whole or isinstance(distribution, FloatDistribution):
            return type(distribution)(min(values), max(values), log=is_log)
    return CategoricalDistribution(values)


def suggest(trial: BaseTrial, name: str, distribution: BaseDistribution) -> Any:
    """Ask a trial for a value from any kind of distribution."""
    if isinstance(distribution, FloatDistribution):
        return float(
            trial.suggest_float(name, distribution.low, distribution.high, step=distribution.step, log=distribution.log)
        )
    if isinstance(distribution, IntDistribution):
        return int(
            trial.suggest_int(name, distribution.low, distribution.high, step=distribution.step, log=distribution.log)
        )
    return trial.suggest_categorical(name, possible_values(distribution))


def by_label(choices: Sequence[Any]) -> dict[Any, Any]:
    """Each choice under the label that stands for it among a trial's parameters.

    Optuna stores only plain values. They are their own labels, and any other choice, such as a scaler, gets its text.
    So does 1.0 after 1, since Optuna takes the two for the same and scikit-learn does not.
    """
    choices_by_label: dict[Any, Any] = {}
    for position, choice in enumerate(choices):
        if isinstance(choice, np.generic):
            choice = choice.item()
        if isinstance(choice, bool | int | float | str | None):
            first_equal = choices_by_label.setdefault(choice, choice)
            if type(first_equal) is type(choice):
                continue
        label = text_of(choice)
        if label in choices_by_label:  # Two lambdas, for example, are written alike.
            label = f"{label} ({position})"
        choices_by_label[label] = choice
    return choices_by_label
