"""When a study has had enough trials."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from optuna.trial import FrozenTrial, TrialState

from costopt.search.storage.records import OUTCOME, read

# Trials in these states count towards `n_trials` and `patience`. A failed one does not.
COUNTED = (TrialState.COMPLETE, TrialState.PRUNED)
# To renew the study's patience, a trial must save this share of the best cost above that of perfect decisions.
_LEAST_IMPROVEMENT = 0.005


@dataclass(frozen=True)
class Budget:
    """A study's limits on trials, time and patience. `least_cost` is the cost of perfect decisions."""

    n_trials: int | None
    timeout: float | None
    patience: int | None
    least_cost: float
    is_stopped: Callable[[], bool]
    started: float = field(default_factory=time.monotonic)

    def is_met(self, trials: Sequence[FrozenTrial]) -> bool:
        """Whether the study may end. Short of `n_trials`, it may only once it has a complete trial."""
        counted_trials = _counted(trials)
        if self.n_trials is not None and len(counted_trials) >= self.n_trials:
            return True
        return _any_complete(counted_trials) and self._has_reached_another_limit(counted_trials)

    def needs_a_complete_trial(self, trials: Sequence[FrozenTrial]) -> bool:
        """Whether the study is due to end, and would have no model unless the next trial escapes pruning."""
        counted_trials = _counted(trials)
        if _any_complete(counted_trials):
            return False
        is_last = self.n_trials is not None and len(counted_trials) + 1 >= self.n_trials
        return is_last or self._has_reached_another_limit(counted_trials)

    def has_room(self, trials: Sequence[FrozenTrial]) -> bool:
        """Whether one more trial can start, counting on those under way to finish."""
        n_running = sum(trial.state == TrialState.RUNNING for trial in trials)
        if self._must_end:
            return n_running == 0
        return self.n_trials is None or len(_counted(trials)) + n_running < self.n_trials

    def ending(self, trials: Sequence[FrozenTrial]) -> str:
        """Which of its limits ended the study, in words."""
        if self.is_stopped():
            return "The study was told to stop, by a callback or by a sampler that had tried everything."
        seconds = time.monotonic() - self.started
        if self.n_trials is not None and len(_counted(trials)) >= self.n_trials:
            ending = f"It reached its limit of {self.n_trials} trials"
            if self.timeout is None or seconds >= self.timeout:
                return f"{ending}."
            return f"{ending} after {seconds:.0f} of its {self.timeout:g} seconds. To use them all, pass n_trials=None."
        if self.timeout is not None and seconds >= self.timeout:
            return f"It reached its timeout of {self.timeout:g} seconds."
        return f"Its patience ran out, after {self.patience} trials without a real improvement."

    @property
    def _must_end(self) -> bool:
        """Whether the study was told to stop, or is out of time."""
        if self.is_stopped():
            return True
        return self.timeout is not None and time.monotonic() - self.started >= self.timeout

    def _has_reached_another_limit(self, counted_trials: Sequence[FrozenTrial]) -> bool:
        """Whether a limit other than `n_trials` is reached."""
        if self._must_end:
            return True
        return self.patience is not None and self._n_since_improvement(counted_trials) >= self.patience

    def _n_since_improvement(self, counted_trials: Sequence[FrozenTrial]) -> int:
        """How many trials have ended since one came nearer to the constraints, or was really cheaper."""
        # Trials are compared by their shortfall, and then by their cost above that of perfect decisions.
        to_beat = (float("inf"), float("inf"))
        n_since = 0
        for trial in counted_trials:
            n_since += 1
            outcome = read(trial.user_attrs, OUTCOME)
            if not outcome:
                continue
            avoidable_cost = outcome["cv_cost"] - self.least_cost
            if (outcome["shortfall"], avoidable_cost) < to_beat:
                to_beat = (outcome["shortfall"], avoidable_cost * (1 - _LEAST_IMPROVEMENT))
                n_since = 0
        return n_since


def _counted(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    return [trial for trial in trials if trial.state in COUNTED]


def _any_complete(trials: Sequence[FrozenTrial]) -> bool:
    return any(trial.state == TrialState.COMPLETE for trial in trials)
