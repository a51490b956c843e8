"""Pruning that suits cross-validation."""

import math
from collections.abc import Sequence

from optuna import Study
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial, TrialState


class FoldPruner(BasePruner):
    """Stop a trial that ranks low among the trials that have been through the same folds.

    `keep[k]` is the share that goes on after fold k + 1, and its last value serves for later folds. Only the latest
    report counts, since some folds are simply easier than others. The first `n_startup_trials` are never pruned.
    """

    def __init__(self, keep: Sequence[float] = (0.1, 0.3), n_startup_trials: int = 2) -> None:
        if not len(keep) or not all(0 < share <= 1 for share in keep):
            raise ValueError(f"keep must be shares above 0 and at most 1, one for each fold, not {keep!r}.")
        self.keep, self.n_startup_trials = tuple(keep), n_startup_trials

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        if (step := trial.last_step) is None:
            return False
        states = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.RUNNING)
        others = [one for one in study.get_trials(deepcopy=False, states=states) if one.number != trial.number]
        if sum(one.number < trial.number for one in others) < self.n_startup_trials:
            return False
        value = trial.intermediate_values[step]
        rivals = [one.intermediate_values[step] for one in others if step in one.intermediate_values]
        share = self.keep[min(len(trial.intermediate_values), len(self.keep)) - 1]
        sign = 1 if study.direction.name == "MINIMIZE" else -1
        ahead = sum(sign * rival <= sign * value for rival in rivals)
        return math.isnan(value) or ahead >= math.ceil(share * (len(rivals) + 1))

    def __repr__(self) -> str:
        return f"FoldPruner(keep={self.keep}, n_startup_trials={self.n_startup_trials})"
