"""Pruning that suits cross-validation."""

import math
from collections.abc import Sequence

from optuna import Study
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial, TrialState

from costopt.search.storage.records import LOOK, kind_of
from costopt.search.trials.space import COMPLETE_OF_EACH
from costopt.validation.scheme import Validation

# The shares that go on. The first judgement is the strictest, since it saves the most work.
_AFTER_LOOK, _AFTER_FOLDS, _AFTER_FOLDS_WITH_NO_LOOK = 0.15, (0.4, 0.7), (0.1, 0.3)
_LARGE_TABLE = 8_000  # From here on, one fold ranks the trials nearly as five do.


class FoldPruner(BasePruner):
    """Stop a trial that ranks low among the trials that have come as far.

    Only the latest report counts, since some folds are simply easier than others. By default each trial first gets a
    cheap look, on a share of the rounds and rows, and only the best go on to the folds.

    Parameters
    ----------
    keep : sequence of float, optional
        The share of trials that goes on after each fold. The last value serves for later folds. By default (0.4, 0.7)
        after a first look, and (0.1, 0.3) without one.
    n_startup_trials : int, default=2
        So many trials are never pruned. Nor is the first of each value of `features`, nor the first four of each
        strategy where several are compared.
    keep_after_look : float, optional
        The share that goes on after the first look: 0.15 by default. If only `keep` is given, there is no look.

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

    def __init__(
        self, keep: Sequence[float] | None = None, n_startup_trials: int = 2, keep_after_look: float | None = None
    ) -> None:
        if keep is not None and (not len(keep) or not all(0 < share <= 1 for share in keep)):
            raise ValueError(f"keep must be shares above 0 and at most 1, one for each fold, not {keep!r}.")
        if keep_after_look is not None and not 0 < keep_after_look <= 1:
            raise ValueError(f"keep_after_look must be a share above 0 and at most 1, not {keep_after_look!r}.")
        self.keep, self.n_startup_trials = _AFTER_FOLDS if keep is None else tuple(keep), n_startup_trials
        self.keep_after_look = keep_after_look or (_AFTER_LOOK if keep is None else None)
        self._keep_with_no_look = _AFTER_FOLDS_WITH_NO_LOOK if keep is None else self.keep

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        """Whether to stop this trial now. Optuna calls it."""
        if (step := trial.last_step) is None:
            return False
        states = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.RUNNING)
        others = [one for one in study.get_trials(deepcopy=False, states=states) if one.number != trial.number]
        earlier = [kind_of(one.params) for one in others if one.number < trial.number]
        if len(earlier) < self.n_startup_trials or kind_of(trial.params) not in earlier:
            return False
        strategy = trial.params.get("strategy")
        if strategy is not None and sum(kind[0] == strategy for kind in earlier) < COMPLETE_OF_EACH:
            return False
        value = trial.intermediate_values[step]
        alike = [one for one in others if kind_of(one.params) == kind_of(trial.params)]
        rivals = [one.intermediate_values[step] for one in alike if step in one.intermediate_values]
        shares = (self.keep_after_look or 1, *self.keep) if LOOK in trial.user_attrs else self._keep_with_no_look
        share = shares[min(len(trial.intermediate_values), len(shares)) - 1]
        sign = 1 if study.direction.name == "MINIMIZE" else -1
        ahead = sum(sign * rival <= sign * value for rival in rivals)
        return math.isnan(value) or ahead >= math.ceil(share * (len(rivals) + 1))

    def __repr__(self) -> str:
        return (
            f"FoldPruner(keep={self.keep}, n_startup_trials={self.n_startup_trials}, "
            f"keep_after_look={self.keep_after_look})"
        )


def default_pruner(validation: Validation, n_strategies: int) -> FoldPruner:
    """Each kind of trial sends its own best on, so fewer of each need go than in a study of one kind.

    On a large table one fold ranks the trials nearly as five do, so fewer need go on. One period does not.
    """
    is_small = len(validation.data.y) < _LARGE_TABLE or not validation.folds_are_alike
    if is_small and n_strategies > 1:  # Each has only a share of the trials, and should complete some sampled ones.
        return FoldPruner(keep=(0.5, 0.7), keep_after_look=0.3)
    if is_small:
        return FoldPruner(keep=(0.3, 0.6), keep_after_look=0.12)
    return FoldPruner(keep=(0.2, 0.3), n_startup_trials=n_strategies, keep_after_look=0.125)
