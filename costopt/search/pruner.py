"""Pruning that suits cross-validation."""

import math
from collections.abc import Sequence

from optuna import Study
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial, TrialState


class FoldPruner(BasePruner):
    """Stop a trial that ranks low among the trials that have been through the same folds.

    Only the latest report counts, since some folds are simply easier than others.

    Parameters
    ----------
    keep : sequence of float, default=(0.1, 0.3)
        The share of trials that goes on after each fold. The last value serves for later folds.
    n_startup_trials : int, default=2
        So many trials are never pruned.

    Examples
    --------
    >>> import optuna
    >>> from costopt import FoldPruner
    >>> study = optuna.create_study(pruner=FoldPruner(keep=[0.5], n_startup_trials=1))
    >>> first, second = study.ask(), study.ask()
    >>> first.report(0.4, step=1)
    >>> second.report(0.9, step=1)
    >>> second.should_prune()
    True
    """

    def __init__(self, keep: Sequence[float] = (0.1, 0.3), n_startup_trials: int = 2) -> None:
        if not len(keep) or not all(0 < share <= 1 for share in keep):
            raise ValueError(f"keep must be shares above 0 and at most 1, one for each fold, not {keep!r}.")
        self.keep, self.n_startup_trials = tuple(keep), n_startup_trials

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        """Whether to stop this trial now. Optuna calls it."""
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
