"""The default sampler, and what costopt needs to know of Optuna's own."""

import copy
import threading
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, BruteForceSampler, CmaEsSampler, GPSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, Trial, TrialState, create_trial

from costopt.learners.base import possible_values
from costopt.search.storage.records import OUTCOME, read
from costopt.search.storage.store import study_in_memory
from costopt.search.trials.ranges import is_continuous, suggest, within
from costopt.search.trials.space import Space

# This is TPE's own default for the trials that it draws at random. Strategies that are compared share them.
_STARTUP_TRIALS = 10


class PresetsThenTPE(BaseSampler):
    """The default sampler. It gives the presets first, and then asks TPE, Optuna's usual sampler.

    `presets` has the settings of trial 0, of trial 1 and so on. `constrained` says that the study has constraints.
    Strategies that are compared take turns, and TPE sees each one's trials alone. Each trial is seeded by its number,
    so neither a resumed study nor a second worker replays a point.
    """

    def __init__(self, presets: Sequence[Mapping[str, Any]], seed: int, constrained: bool) -> None:
        self._presets = presets
        self._seed = seed
        # In Optuna 4 a trial cannot state its own constraints, so the sampler must.
        self._reports_constraints = constrained and not hasattr(Trial, "set_constraint")
        # This TPE draws nothing. It works out which parameters the trials share, and remembers the trials that it has
        # read, where a new one would read them all again.
        self._lasting_tpe = self._tpe(None)
        # A trial asks for its parameters one by one, so what was made for the latest trial is kept, with its number.
        self._latest_sampler: tuple[int, BaseSampler] | None = None
        self._latest_twin: tuple[int, Trial] | None = None
        self.preset_trials: set[int] = set()  # The numbers of the trials that took some value from a preset.

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """The parameters that TPE draws together. With none, Optuna asks `sample_independent` for each."""
        if trial.number < len(self._presets) or _compared_strategies(study) or _follows_a_failure(study):
            return {}
        return self._lasting_tpe.infer_relative_search_space(study, trial)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """Values for the parameters that are drawn together. Optuna calls it."""
        if not search_space:
            return {}
        return self._sampler_for(study, trial).sample_relative(study, trial, search_space)

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """A value for one parameter: the preset's, the strategy whose turn it is, or else TPE's. Optuna calls it."""
        if trial.number < len(self._presets):
            preset = self._presets[trial.number]
            if param_name in preset and within(preset[param_name], param_distribution):
                self.preset_trials.add(trial.number)
                return preset[param_name]
        if param_name == "strategy":
            return _next_strategy(study, trial, possible_values(param_distribution))
        if _compared_strategies(study):
            return suggest(self._twin_of(study, trial), param_name, param_distribution)
        return self._sampler_for(study, trial).sample_independent(study, trial, param_name, param_distribution)

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        """Let TPE store how far the trial misses the constraints, where the trial cannot do so itself."""
        if self._reports_constraints:
            self._lasting_tpe.after_trial(study, trial, state, values)

    def _tpe(self, seed: int | None, n_startup_trials: int = _STARTUP_TRIALS) -> TPESampler:
        """TPE with Optuna 5's defaults, which Optuna 4 calls experimental."""
        options: dict[str, Any] = {"multivariate": True, "constant_liar": True, "warn_independent_sampling": False}
        if self._reports_constraints:
            options["constraints_func"] = _shortfall
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ExperimentalWarning)
            warnings.filterwarnings("ignore", "`warn_independent_sampling`", FutureWarning)
            return TPESampler(seed=seed, n_startup_trials=n_startup_trials, **options)

    def _sampler_for(self, study: Study, trial: FrozenTrial) -> BaseSampler:
        """The sampler of this one trial, seeded by its number."""
        if self._latest_sampler is not None:
            number, sampler = self._latest_sampler
            if number == trial.number:
                return sampler
        seed = int(np.random.SeedSequence([self._seed, trial.number]).generate_state(1)[0])
        if _follows_a_failure(study):
            # TPE learns nothing from a failure, and would go back to the same region.
            sampler = RandomSampler(seed)
        else:
            n_strategies = max(len(_compared_strategies(study)), 1)
            sampler = self._tpe(seed, _STARTUP_TRIALS // n_strategies)
        self._latest_sampler = trial.number, sampler
        return sampler

    def _twin_of(self, study: Study, trial: FrozenTrial) -> Trial:
        """A twin of this trial, in a scratch study that holds only the trials of its strategy.

        Values are drawn for the twin, so that TPE learns nothing from the other strategies' trials.
        """
        if self._latest_twin is not None:
            number, twin = self._latest_twin
            if number == trial.number:
                return twin
        strategy_in_turn = _next_strategy(study, trial, _compared_strategies(study))
        strategy = trial.params.get("strategy", strategy_in_turn)
        strategy_study = study_in_memory("one strategy", self._sampler_for(study, trial))
        for other in study.get_trials(deepcopy=False):
            is_alike = other.number != trial.number and other.params.get("strategy") == strategy
            if is_alike and other.state != TrialState.FAIL:
                strategy_study.add_trial(_as_tpe_sees_it(other))
        twin = strategy_study.ask()
        self._latest_twin = trial.number, twin
        return twin


def _follows_a_failure(study: Study) -> bool:
    """Whether the latest of the trials that have ended failed."""
    ended_trials = [trial for trial in study.get_trials(deepcopy=False) if trial.state.is_finished()]
    return bool(ended_trials) and ended_trials[-1].state == TrialState.FAIL


def _compared_strategies(study: Study) -> Sequence[Any]:
    """The strategies among which the study's trials choose, if they do."""
    for trial in study.get_trials(deepcopy=False):
        if "strategy" in trial.distributions:
            return possible_values(trial.distributions["strategy"])
    return []


def _next_strategy(study: Study, trial: FrozenTrial, strategies: Sequence[Any]) -> Any:
    """The strategy that has had the fewest trials before this one."""
    earlier_trials = study.get_trials(deepcopy=False)[: trial.number]
    counts = Counter(other.params.get("strategy") for other in earlier_trials)
    return min(strategies, key=lambda strategy: counts[strategy])


def _as_tpe_sees_it(trial: FrozenTrial) -> FrozenTrial:
    """A copy of a trial without its large attributes, and without enqueued values that lie outside their ranges."""
    names = [name for name, value in trial.params.items() if within(value, trial.distributions[name])]
    return create_trial(
        state=trial.state,
        values=trial.values,
        params={name: trial.params[name] for name in names},
        distributions={name: trial.distributions[name] for name in names},
        intermediate_values=trial.intermediate_values,
        system_attrs=trial.system_attrs,
    )


def _shortfall(trial: FrozenTrial) -> list[float]:
    """How far a trial misses the constraints, in the form that TPE's `constraints_func` gives."""
    outcome = read(trial.user_attrs, OUTCOME)
    if not outcome:
        return [0.0]
    return [outcome["shortfall"]]


def check_sampler(sampler: BaseSampler | None, space: Space) -> None:
    """Refuse a sampler that cannot work here. Optuna would do so only in a trial, and for some only after ten."""
    for kind, package in ((GPSampler, "torch"), (CmaEsSampler, "cmaes")):
        if isinstance(sampler, kind) and find_spec(package) is None:
            raise ImportError(f"Optuna's {kind.__name__} needs {package}: pip install {package}.")
    if isinstance(sampler, BruteForceSampler):
        for name, distribution in space.distributions.items():
            if space.is_users(name) and is_continuous(distribution):
                raise ValueError(f"BruteForceSampler cannot try every value of {name}. Give its distribution a step.")


def copy_of(sampler: Any) -> Any:
    """A deep copy of a sampler. The genetic ones hold a lock, which cannot be copied, so the copy gets a new one."""
    if sampler is None:
        return None
    # `deepcopy` looks in this table, by an object's id, for copies that are made already.
    new_locks: dict[int, Any] = {}
    _add_new_locks(sampler, new_locks)
    return copy.deepcopy(sampler, new_locks)


def _add_new_locks(sampler: BaseSampler, new_locks: dict[int, Any]) -> None:
    """Add a new lock under the id of each one that this sampler holds, or that a sampler inside it does."""
    for attribute in vars(sampler).values():
        if isinstance(attribute, BaseSampler):
            _add_new_locks(attribute, new_locks)
        for new_lock in (threading.Lock(), threading.RLock()):
            if type(attribute) is type(new_lock):
                new_locks[id(attribute)] = new_lock
