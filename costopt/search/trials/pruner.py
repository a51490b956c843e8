"""Pruning that suits cross-validation."""

import math
from collections.abc import Sequence

from optuna import Study
from optuna.pruners import BasePruner
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from costopt.search.storage.records import LOOK, kind_of, on_present_folds
from costopt.search.trials.space import COMPLETE_OF_EACH
from costopt.validation.scheme import Validation

# The shares of the trials that go on. The first judgement is the strictest, since it saves the most work.
_AFTER_LOOK = 0.15
_AFTER_FOLDS = (0.4, 0.7)
_AFTER_FOLDS_WITH_NO_LOOK = (0.1, 0.3)
_LARGE_TABLE = 8_000  # From so many rows on, one fold ranks the trials nearly as five do.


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
        self.n_startup_trials = n_startup_trials
        self.keep_after_look = keep_after_look
        self.keep: tuple[float, ...] = _AFTER_FOLDS
        self._keep_with_no_look: tuple[float, ...] = _AFTER_FOLDS_WITH_NO_LOOK
        if keep is not None:
            self.keep = tuple(keep)
            self._keep_with_no_look = self.keep
        elif keep_after_look is None:
            self.keep_after_look = _AFTER_LOOK

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        """Whether to stop this trial now. Optuna calls it."""
        step = trial.last_step
        if step is None:
            return False
        states = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.RUNNING)
        trials = on_present_folds(study.get_trials(deepcopy=False, states=states))
        others = [other for other in trials if other.number != trial.number]
        if self._is_spared(trial, others):
            return False

        score = trial.intermediate_values[step]
        if math.isnan(score):
            return True
        same_kind = [other for other in others if kind_of(other.params) == kind_of(trial.params)]
        rival_scores = [other.intermediate_values[step] for other in same_kind if step in other.intermediate_values]
        if study.direction == StudyDirection.MINIMIZE:
            n_ahead = sum(rival <= score for rival in rival_scores)
        else:
            n_ahead = sum(rival >= score for rival in rival_scores)
        # With 9 rivals and a share of 0.3 there are 3 places, so the trial is stopped if 3 rivals are ahead of it.
        n_places = math.ceil(self._share_that_goes_on(trial) * (len(rival_scores) + 1))
        return n_ahead >= n_places

    def _is_spared(self, trial: FrozenTrial, others: Sequence[FrozenTrial]) -> bool:
        """Whether the trial is among the first of the study, of its kind, or of its strategy."""
        earlier_kinds = [kind_of(other.params) for other in others if other.number < trial.number]
        kind = kind_of(trial.params)
        if len(earlier_kinds) < self.n_startup_trials or kind not in earlier_kinds:
            return True
        if kind.strategy is None:  # The strategy is a parameter only where several are compared.
            return False
        n_of_its_strategy = sum(earlier.strategy == kind.strategy for earlier in earlier_kinds)
        return n_of_its_strategy < COMPLETE_OF_EACH

    def _share_that_goes_on(self, trial: FrozenTrial) -> float:
        """The share that is kept among the trials that have reported as often as this one."""
        shares = self._keep_with_no_look
        if LOOK in trial.user_attrs:
            after_look = 1.0 if self.keep_after_look is None else self.keep_after_look
            shares = (after_look, *self.keep)
        n_reports = len(trial.intermediate_values)
        if n_reports > len(shares):
            return shares[-1]
        return shares[n_reports - 1]

    def __repr__(self) -> str:
        return (
            f"FoldPruner(keep={self.keep}, n_startup_trials={self.n_startup_trials}, "
            f"keep_after_look={self.keep_after_look})"
        )


def default_pruner(validation: Validation, n_strategies: int) -> FoldPruner:
    """The pruner of `pruner="auto"`. The better one fold ranks the trials, the fewer of them go on.

    docs/methods.md has the shares as a table.
    """
    # Periods differ from each other, so one of them ranks the trials poorly however large it is.
    one_fold_ranks_well = len(validation.data.y) >= _LARGE_TABLE and validation.folds_are_alike
    if one_fold_ranks_well:
        return FoldPruner(keep=(0.2, 0.3), n_startup_trials=n_strategies, keep_after_look=0.125)
    if n_strategies > 1:
        # Each strategy has only a share of the trials, and should still complete some sampled ones.
        return FoldPruner(keep=(0.5, 0.7), keep_after_look=0.3)
    # Each kind of trial sends its best on, so these shares are lower than a plain `FoldPruner()` has.
    return FoldPruner(keep=(0.3, 0.6), keep_after_look=0.12)
