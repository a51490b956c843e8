"""The settings that a study tries before any others: those of `start_from`, or another study's best."""

from collections.abc import Mapping
from typing import Any

from optuna.distributions import BaseDistribution

from costopt.decisions.rule import THRESHOLD_PREFIX
from costopt.learners.base import Inapplicable, storable
from costopt.model.parts import ModelParts
from costopt.search.storage.records import Complete
from costopt.search.trials.ranges import within
from costopt.search.trials.refusals import check_setting, standard_name, warn_of_overruled
from costopt.search.trials.space import Space
from costopt.search.trials.thresholds import check_thresholds
from costopt.validation.settings import as_settings, threshold_names


def starting_settings(start_from: Any, space: Space) -> list[dict[str, Any]]:
    """The settings to enqueue, from a dict, a complete trial, a model, a search, or a list of them.

    This study's own options win over those of its sources.
    """
    if start_from is None:
        return []
    sources = start_from if isinstance(start_from, list | tuple) else [start_from]
    starts = []
    for source in sources:
        is_by_hand = isinstance(source, Mapping)
        for settings in _settings_in(source, space):
            start = _applicable(space.labelled(settings), space, is_by_hand)
            if start and start not in starts:
                starts.append(start)
    return starts


def _settings_in(source: Any, space: Space) -> list[Mapping[str, Any]]:
    """The settings in a dict, a complete trial, a model or a search. A model that blends trials has several."""
    if isinstance(source, Mapping):
        return [source]
    if isinstance(source, Complete):
        return [_settings_of_trial(source, space)]
    if hasattr(source, "__model_parts__"):
        return _settings_of_model(source.__model_parts__(), space)
    raise TypeError(f"start_from takes a fitted search, a model, a dict or a list of them, not {source!r:.80}.")


def _settings_of_trial(complete: Complete, space: Space) -> dict[str, Any]:
    """A trial's parameters and settings, with the thresholds of its rule."""
    settings = complete.trial.params | complete.outcome.settings
    rule = complete.outcome.decider.rule
    if rule is not None:
        settings |= as_settings(rule.thresholds, space.trainer.data)
    return settings


def _settings_of_model(model: ModelParts, space: Space) -> list[Mapping[str, Any]]:
    """The settings of each trial that the model blends, with the winner's first.

    If the new study's `search_space` is a function, only the winner's are given, along with the values that the old
    study's function `suggested`, under its own names. A model without a recipe lacks those, and gives all its trials'.
    """
    if model.params is None:
        raise ValueError("That model does not hold its settings. Pass the search's best_params_ to start_from.")
    all_settings: list[Mapping[str, Any]] = [model.params, *model.blended_params]
    if model.recipe is None:
        return all_settings
    inherited = model.recipe.inherited
    if callable(space.config.search_space):
        all_settings = [inherited.suggested | model.params]
    # `rising` is the class whose risk monotone constraints are about: a label in the model, and a position in the data.
    classes = space.trainer.data.matrix.classes
    if inherited.rising in classes and inherited.rising != classes[space.trainer.data.rising]:
        return [_with_signs_reversed(settings) for settings in all_settings]
    return all_settings


def _with_signs_reversed(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """The same settings, for a study whose monotone constraints are about the other class.

    A model's settings have been through JSON, so a tuple of signs is a list by now.
    """
    signs = settings.get("monotone_constraints")
    if isinstance(signs, dict):
        return {**settings, "monotone_constraints": {name: -sign for name, sign in signs.items()}}
    if isinstance(signs, list):
        return {**settings, "monotone_constraints": [-sign for sign in signs]}
    return settings


def _applicable(settings: Mapping[str, Any], space: Space, is_by_hand: bool) -> dict[str, Any]:
    """The settings, without those that cannot apply in this study.

    `is_by_hand` says that the user wrote them as a dict. Those can hold a mistake, so a wrong one is refused, and an
    overruled one gets a warning.

    The result is as Optuna stores it. It has standard names, such as "eta" for "learning_rate", and only JSON's types.
    A choice that is an object, such as a scaler, comes and stays as its label: the text "StandardScaler()".
    """
    start = _applicable_thresholds(settings, space, is_by_hand)
    for written_name, value in storable(settings).items():
        if written_name.startswith(THRESHOLD_PREFIX):
            continue
        if callable(space.config.search_space) and written_name not in space.names:
            start[written_name] = value  # The function may ask for it.
            continue
        try:
            name = standard_name(written_name, space.names, "start_from")
            if _is_allowed(name, value, space, is_by_hand):
                value_behind_label = space.unlabelled({name: value})[name]
                check_setting(name, value_behind_label, space.trainer)
                start[name] = value
        except ValueError as error:
            if is_by_hand and not isinstance(error, Inapplicable):
                raise
    if is_by_hand:
        warn_of_overruled(_overruled(settings, start, space), "start_from")
    return start


def _overruled(settings: Mapping[str, Any], start: Mapping[str, Any], space: Space) -> list[str]:
    """The names of the settings that this study's own options kept out of the start.

    A setting that merely does not apply here is passed over, and so is one that the study fixes at the same value.
    """
    fixed = space.fixed | space.config.stated_thresholds
    overruled_names = []
    for written_name, value in settings.items():
        name = space.names.get(written_name, written_name)
        is_fixed_alike = name in fixed and storable(fixed[name]) == storable(value)
        if name in start or is_fixed_alike:
            continue
        is_set_by_an_option = space.is_users(name)
        if is_set_by_an_option or name.startswith(THRESHOLD_PREFIX):
            overruled_names.append(written_name)
    return overruled_names


def _is_allowed(name: str, value: Any, space: Space, is_by_hand: bool) -> bool:
    """Whether a start may have this value: it lies in the parameter's range, or no option of the user's sets it."""
    if name in space.distributions and within(value, space.distributions[name]):
        return True
    if name == "features" and not space.trainer.learner.is_tuned and not is_by_hand:
        return False  # Columns that suited the boosters are not forced on the user's estimator.
    return not space.is_users(name)


def _applicable_thresholds(settings: Mapping[str, Any], space: Space, is_by_hand: bool) -> dict[str, Any]:
    """The thresholds among the settings, or none if this study is not to start from them.

    A number that the user has typed is kept. A model's thresholds are found afresh, unless the study samples them.
    """
    if not space.config.leaves_thresholds_open:
        return {}
    if not is_by_hand and not space.config.samples_thresholds:
        return {}
    thresholds = {name: value for name, value in settings.items() if str(name).startswith(THRESHOLD_PREFIX)}
    try:
        check_thresholds(thresholds, space.trainer.data, "start_from")
    except ValueError:
        if is_by_hand:
            raise
        return {}
    if not _lie_in_stated_ranges(thresholds, space):
        return {}
    return storable(thresholds)


def _lie_in_stated_ranges(thresholds: Mapping[str, Any], space: Space) -> bool:
    """Whether these thresholds lie in all the ranges that `search_space` gives. It is False if that fixes any."""
    names = threshold_names(space.trainer.data)
    all_thresholds = dict(thresholds)
    if space.config.stated_thresholds and len(thresholds) == len(names) - 1:
        # The threshold that is left out follows from the others, and may be the one that has a range.
        remainder = 1 - sum(thresholds.values())
        all_thresholds = dict.fromkeys(names, remainder) | all_thresholds
    for name, setting in space.config.stated_thresholds.items():
        if not isinstance(setting, BaseDistribution) or not within(all_thresholds.get(name), setting):
            return False
    return True
