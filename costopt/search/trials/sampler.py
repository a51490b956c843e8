"""The default sampler: a few known-good trials, and then TPE."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, Trial, TrialState

from costopt.search.storage.records import OUTCOME, read
from costopt.search.trials.space import within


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
