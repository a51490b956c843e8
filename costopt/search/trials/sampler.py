"""The default sampler, and a trial's settings from any of Optuna's samplers or from those that were enqueued."""

import copy
import difflib
import threading
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np
import optuna
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import (
    BaseSampler,
    BruteForceSampler,
    CmaEsSampler,
    GPSampler,
    GridSampler,
    RandomSampler,
    TPESampler,
)
from optuna.trial import FrozenTrial, Trial, TrialState

from costopt.learners.base import Inapplicable, possible_values, storable
from costopt.search.config import THRESHOLD_PREFIX
from costopt.search.storage.records import OUTCOME, Complete, read
from costopt.search.trials.space import Space, relevant, standard_name, within


class StartersThenTPE(BaseSampler):
    """Each trial is seeded by its number, so neither a resumed study nor a second worker replays a point."""

    def __init__(self, starters: Sequence[Mapping[str, Any]], seed: int, constrained: bool) -> None:
        self._starters, self._seed = starters, seed
        self._reports_constraints = constrained and not hasattr(Trial, "set_constraint")
        self._current: tuple[int, BaseSampler] | None = None
        # One sampler that lasts reads each trial's space once, where a new one would read every trial's again.
        self._spaces = self._tpe(None)

    def _tpe(self, seed: int | None) -> TPESampler:
        """Optuna 5's defaults, which Optuna 4 calls experimental."""
        constraints: dict[str, Any] = {"constraints_func": _shortfall} if self._reports_constraints else {}
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            return TPESampler(seed=seed, multivariate=True, constant_liar=True, **constraints)

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        if self._reports_constraints:
            self._spaces.after_trial(study, trial, state, values)

    def _sampler(self, study: Study, trial: FrozenTrial) -> BaseSampler:
        current = self._current
        if current is None or current[0] != trial.number:
            seed = int(np.random.SeedSequence([self._seed, trial.number]).generate_state(1)[0])
            ended = [one for one in study.get_trials(deepcopy=False) if one.state.is_finished()]
            # TPE learns nothing from a failure, and would go back to the same region.
            after_failure = bool(ended) and ended[-1].state == TrialState.FAIL
            current = self._current = trial.number, RandomSampler(seed) if after_failure else self._tpe(seed)
        return current[1]

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        if trial.number < len(self._starters):
            return {}
        is_tpe = isinstance(self._sampler(study, trial), TPESampler)
        return self._spaces.infer_relative_search_space(study, trial) if is_tpe else {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return self._sampler(study, trial).sample_relative(study, trial, search_space) if search_space else {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        starter = self._starters[trial.number] if trial.number < len(self._starters) else {}
        if param_name in starter and within(starter[param_name], param_distribution):
            return starter[param_name]
        return self._sampler(study, trial).sample_independent(study, trial, param_name, param_distribution)


def _shortfall(trial: FrozenTrial) -> list[float]:
    return [(read(trial.user_attrs, OUTCOME) or {}).get("shortfall", 0.0)]


class Suggester:
    def __init__(self, space: Space, trial: optuna.Trial) -> None:
        self._space, self._trial = space, trial
        # Optuna keeps a grid, and enqueued values, among a trial's system attributes.
        attributes = trial.study.get_trials(deepcopy=False)[trial.number].system_attrs
        self._enqueued, self._grid = attributes.get("fixed_params", {}), attributes.get("search_space", {})

    def settings(self) -> dict[str, Any]:
        space = self._space
        spelling = {space.names[name]: name for name in (*self._grid, *self._enqueued) if name in space.names}
        for unknown in set(self._grid) - set(spelling.values()):  # It may be a parameter of the user's own objective.
            for close in difflib.get_close_matches(unknown, space.names, n=1, cutoff=0.8):
                warnings.warn(
                    f"The grid names {unknown!r}, which changes nothing. Did you mean {close!r}?", stacklevel=2
                )
        settings = dict(space.fixed)
        for name in dict.fromkeys([*space.distributions, *spelling]):
            given, distribution = spelling.get(name, name), space.distributions.get(name)
            if given in self._grid:
                settings[name] = self.suggest(given, _covering(distribution, self._grid[given]))
            elif distribution and (given in self._enqueued or not self._is_left_out(name, distribution)):
                is_choice = isinstance(distribution, CategoricalDistribution)
                is_new = is_choice and given in self._enqueued and not within(self._enqueued[given], distribution)
                settings[name] = self._enqueued[given] if is_new else self.suggest(given, distribution)
            elif distribution:
                settings[name] = space.starters[0].get(name, possible_values(distribution)[0])
            elif not space.is_users(name):
                settings[name] = self._enqueued[given]
        return relevant(settings)

    def record(self, name: str, value: float) -> None:
        """A range of one value shows it among the parameters, and keeps it out of the sampler's search."""
        if name not in self._enqueued:  # Optuna would record the enqueued value, which this trial did not use.
            self._trial.suggest_float(name, value, value, step=1.0)  # Brute force needs a step, even here.

    def _is_left_out(self, name: str, distribution: BaseDistribution) -> bool:
        """A sampler that tries every combination leaves alone what the user did not ask it to try."""
        sampler = self._trial.study.sampler
        if isinstance(sampler, GridSampler) or self._grid:
            return not self._space.is_users(name) or bool(self._enqueued)
        is_unasked = name in ("features", "early_stopping") and not self._space.is_users(name)
        return isinstance(sampler, BruteForceSampler) and (_is_continuous(distribution) or is_unasked)

    def suggest(self, name: str, one: BaseDistribution) -> Any:
        if isinstance(one, FloatDistribution):
            return float(self._trial.suggest_float(name, one.low, one.high, step=one.step, log=one.log))
        if isinstance(one, IntDistribution):
            return int(self._trial.suggest_int(name, one.low, one.high, step=one.step, log=one.log))
        return storable(self._trial.suggest_categorical(name, possible_values(one)))


def _is_continuous(distribution: BaseDistribution) -> bool:
    return isinstance(distribution, FloatDistribution) and distribution.step is None and not distribution.single()


def _covering(distribution: BaseDistribution | None, values: Sequence[Any]) -> BaseDistribution:
    if distribution and all(within(value, distribution) for value in values):
        return distribution
    if isinstance(distribution, FloatDistribution | IntDistribution):
        return type(distribution)(min(values), max(values), log=distribution.log and min(values) > 0)
    return CategoricalDistribution(values)


def check_sampler(sampler: BaseSampler | None, space: Space) -> None:
    """Optuna would raise these only in a trial, and the first two only after ten of them."""
    for kind, package in ((GPSampler, "torch"), (CmaEsSampler, "cmaes")):
        if isinstance(sampler, kind) and find_spec(package) is None:
            raise ImportError(f"Optuna's {kind.__name__} needs {package}: pip install {package}.")
    for name, distribution in space.distributions.items():
        if isinstance(sampler, BruteForceSampler) and space.is_users(name) and _is_continuous(distribution):
            raise ValueError(f"BruteForceSampler cannot try every value of {name}. Give its distribution a step.")


def copy_of(sampler: Any) -> Any:
    """A deep copy. The genetic samplers hold a lock, which cannot be copied, so the copy gets a new one."""
    new_locks: dict[int, Any] = {}
    waiting = [sampler] if sampler is not None else []
    while waiting:
        for held in vars(waiting.pop()).values():
            for make in (threading.Lock, threading.RLock):
                new_locks |= {id(held): make()} if type(held) is type(make()) else {}
            waiting += [held] if isinstance(held, BaseSampler) else []
    return copy.deepcopy(sampler, new_locks)


def _settings_in(source: Any) -> list[Any]:
    """A model starts a study from each trial that it blends."""
    parts = source.__model_parts__() if hasattr(source, "__model_parts__") else None
    return [source] if parts is None else [parts.params, *parts.blended_params]


def starting_settings(start_from: Any, space: Space, samples_thresholds: bool) -> list[dict[str, Any]]:
    """What to enqueue for `start_from`, or for an old study's trials. This study's own options win over theirs."""
    starts = []
    sources = start_from if isinstance(start_from, list | tuple) else [] if start_from is None else [start_from]
    for origin, source in ((one, own) for one in sources for own in _settings_in(one)):
        given = source.trial.params | source.outcome.settings if isinstance(source, Complete) else source
        if given is None:
            raise ValueError("That model does not hold its settings. Pass the search's best_params_ to start_from.")
        if not isinstance(given, Mapping):
            raise TypeError(f"start_from takes a fitted search, a model, a dict or a list of them, not {source!r:.80}.")
        start: dict[str, Any] = {}
        for name, value in storable(dict(given)).items():
            if name.startswith(THRESHOLD_PREFIX):
                start |= {name: value} if samples_thresholds else {}
                continue
            # What cannot apply here is dropped. Only a dict can hold a slip, which is refused.
            with suppress(Inapplicable if origin is given else ValueError):
                name = standard_name(name, space.names, "start_from")
                searched = space.distributions.get(name)
                is_foreign = name == "features" and not space.trainer.learner.is_tuned and origin is not given
                if not (space.is_users(name) or is_foreign) or (searched and within(value, searched)):
                    space.check(name, value)
                    start[name] = value
        starts += [start] if start and start not in starts else []
    return starts
