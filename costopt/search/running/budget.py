"""When a study has had enough trials."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from optuna.trial import FrozenTrial, TrialState

from costopt.search.storage.records import OUTCOME, read

COUNTED = (TrialState.COMPLETE, TrialState.PRUNED)
# As a share of the score above the cost of perfect decisions.
_LEAST_IMPROVEMENT = 0.005


@dataclass(frozen=True)
class Budget:
    n_trials: int | None
    timeout: float | None
    patience: int | None
    is_stopped: Callable[[], bool]
    started: float = field(default_factory=time.monotonic)

    def is_met(self, trials: Sequence[FrozenTrial], least_cost: float) -> bool:
        counted = [trial for trial in trials if trial.state in COUNTED]
        if self.n_trials is not None and len(counted) >= self.n_trials:
            return True
        return _any_complete(counted) and self._is_spent(counted, least_cost)

    def needs_a_complete_trial(self, trials: Sequence[FrozenTrial], least_cost: float) -> bool:
        """Whether the study is due to end, and would have no model unless the next trial escapes pruning."""
        counted = [trial for trial in trials if trial.state in COUNTED]
        is_last = self.n_trials is not None and len(counted) + 1 >= self.n_trials
        return not _any_complete(counted) and (is_last or self._is_spent(counted, least_cost))

    def _is_spent(self, counted: Sequence[FrozenTrial], least_cost: float) -> bool:
        return self._must_end or (
            self.patience is not None and _since_improvement(counted, least_cost) >= self.patience
        )

    @property
    def _must_end(self) -> bool:
        return self.is_stopped() or self.timeout is not None and time.monotonic() - self.started >= self.timeout

    def has_room(self, trials: Sequence[FrozenTrial]) -> bool:
        """Whether one more can start, counting on those under way to finish."""
        if self._must_end:
            return not any(trial.state == TrialState.RUNNING for trial in trials)
        return sum(trial.state in (*COUNTED, TrialState.RUNNING) for trial in trials) < (self.n_trials or float("inf"))


def _any_complete(trials: Sequence[FrozenTrial]) -> bool:
    return any(trial.state == TrialState.COMPLETE for trial in trials)


def _since_improvement(counted: Sequence[FrozenTrial], least_cost: float) -> int:
    to_beat, since = (float("inf"), float("inf")), 0
    for trial in counted:
        since += 1
        outcome = read(trial.user_attrs, OUTCOME)
        if outcome and (outcome["shortfall"], outcome["score"] - least_cost) < to_beat:
            to_beat, since = (outcome["shortfall"], (outcome["score"] - least_cost) * (1 - _LEAST_IMPROVEMENT)), 0
    return since
