"""The settings that a study tries before any others: those of `start_from`, or an older study's best."""

from collections.abc import Mapping
from typing import Any

from optuna.distributions import BaseDistribution

from costopt.learners.base import Inapplicable, storable
from costopt.search.storage.records import Complete
from costopt.search.trials.space import Space, standard_name, warn_of_overruled, within
from costopt.search.trials.thresholds import check_thresholds
from costopt.validation.settings import THRESHOLD_PREFIX, as_settings, threshold_names


def starting_settings(start_from: Any, space: Space) -> list[dict[str, Any]]:
    """What to enqueue. This study's own options win over those of its sources."""
    if start_from is None:
        return []
    sources = start_from if isinstance(start_from, list | tuple) else [start_from]
    starts = []
    for source in sources:
        for settings in _settings_in(source, space):
            start = _applicable(space.labelled(settings), space, is_typed=isinstance(source, Mapping))
            if start and start not in starts:
                starts.append(start)
    return starts


def _settings_in(source: Any, space: Space) -> list[Mapping[str, Any]]:
    """A model gives the settings of each trial that it blends."""
    if isinstance(source, Mapping):
        return [source]
    if isinstance(source, Complete):
        settings = source.trial.params | source.outcome.settings
        rule = source.outcome.decider.rule
        if rule is not None:
            settings |= as_settings(rule.thresholds, space.trainer.data)
        return [settings]
    if not hasattr(source, "__model_parts__"):
        raise TypeError(f"start_from takes a fitted search, a model, a dict or a list of them, not {source!r:.80}.")
    model = source.__model_parts__()
    if model.params is None:
        raise ValueError("That model does not hold its settings. Pass the search's best_params_ to start_from.")
    sources = [model.params, *model.blended_params]
    if model.recipe and callable(space.config.search_space):
        sources = [model.recipe.inherited.suggested | model.params]
    rising, data = model.recipe and model.recipe.inherited.rising, space.trainer.data
    if rising in data.matrix.classes and rising != data.matrix.classes[data.rising]:
        return [_reversed(settings) for settings in sources]
    return sources


def _reversed(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """The same settings, for a study whose monotone constraints are about the other class."""
    signs = settings.get("monotone_constraints")
    if isinstance(signs, dict):
        return {**settings, "monotone_constraints": {name: -sign for name, sign in signs.items()}}
    if isinstance(signs, list):
        return {**settings, "monotone_constraints": [-sign for sign in signs]}
    return settings


def _applicable(settings: Mapping[str, Any], space: Space, is_typed: bool) -> dict[str, Any]:
    """What cannot apply in this study is dropped. Typed settings can hold a slip, which is refused."""
    start = _thresholds_among(settings, space, is_typed)
    for written, value in storable(settings).items():
        if written.startswith(THRESHOLD_PREFIX):
            continue
        if callable(space.config.search_space) and written not in space.names:
            start[written] = value  # The function may ask for it.
            continue
        try:
            name = standard_name(written, space.names, "start_from")
            if _is_open(name, value, space, is_typed):
                space.check(name, space.unlabelled({name: value})[name])
                start[name] = value
        except ValueError as error:
            if is_typed and not isinstance(error, Inapplicable):
                raise
    if is_typed:
        warn_of_overruled(_overruled(settings, start, space), "start_from")
    return start


def _overruled(settings: Mapping[str, Any], start: Mapping[str, Any], space: Space) -> list[str]:
    """The names of the settings that did not reach the start, unless the study fixes them at the same value."""
    fixed = space.fixed | space.config.stated_thresholds
    overruled = []
    for written, value in settings.items():
        name = space.names.get(written, written)
        is_same = name in fixed and storable(fixed[name]) == storable(value)
        if name not in start and not is_same and (name.startswith(THRESHOLD_PREFIX) or space.is_users(name)):
            overruled.append(written)
    return overruled


def _is_open(name: str, value: Any, space: Space, is_typed: bool) -> bool:
    """Whether this study's options leave room for that value."""
    if name in space.distributions and within(value, space.distributions[name]):
        return True
    if name == "features" and not space.trainer.learner.is_tuned and not is_typed:
        return False  # Columns that suited the boosters are not forced on the user's estimator.
    return not space.is_users(name)


def _thresholds_among(settings: Mapping[str, Any], space: Space, is_typed: bool) -> dict[str, Any]:
    """A number that the user has typed is kept. A model's thresholds are found afresh, unless they are sampled."""
    config = space.config
    thresholds = {name: value for name, value in settings.items() if str(name).startswith(THRESHOLD_PREFIX)}
    if not config.leaves_thresholds_open or not (is_typed or config.samples_thresholds):
        return {}
    try:
        check_thresholds(thresholds, space.trainer.data, "start_from")
    except ValueError:
        if is_typed:
            raise
        return {}
    if not config.stated_thresholds:
        return storable(thresholds)
    names = threshold_names(space.trainer.data)
    implied = dict.fromkeys(names, 1 - sum(thresholds.values())) if len(thresholds) == len(names) - 1 else {}
    implied |= thresholds
    for name, setting in config.stated_thresholds.items():
        if not isinstance(setting, BaseDistribution) or not within(implied.get(name), setting):
            return {}
    return storable(thresholds)
