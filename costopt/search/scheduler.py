"""Which trial of a `CostSearchCV` goes next, and what happens when one fails or the user presses Ctrl-C."""

import copy
import math
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.samplers import BruteForceSampler, GridSampler
from optuna.trial import FrozenTrial, TrialState

from costopt._base.arrays import mean
from costopt.learners.base import Cancelled
from costopt.search.objective import Objective
from costopt.search.pools import Pool
from costopt.search.storage import records
from costopt.search.storage.store import StoppableStudy
from costopt.search.storage.workers import WorkerRegistry
from costopt.search.trials.budget import Budget
from costopt.search.trials.trial import TrialRun

# If nothing has worked after so many failures, the fault is in the set-up.
_FAILURES_WITH_NO_SUCCESS = 5
# Once something has worked, a bad region of the space may fail for a while.
_FAILURES_IN_A_ROW = 25
_SECONDS_BETWEEN_CHECKS = 0.2  # A worker that waits for the others' last trials reads the study this often.


class TrialScheduler:
    """It runs a study's trials until its budget is met. Each of the `listeners` is given every trial that ends.

    Several trials are under way at once, and take turns in a fixed order to have their next fold judged. The pool
    works on the others' folds meanwhile, so it does not idle as it would between batches, and the same seed and width
    still give the same study.
    """

    def __init__(
        self,
        objective: Objective,
        study: StoppableStudy,
        pool: Pool,
        workers: WorkerRegistry | None,
        listeners: Sequence[Callable[[FrozenTrial], None]],
        n_trials: int | None,
    ) -> None:
        self._objective = objective
        self._study = study
        self._pool = pool
        self._workers = workers
        self._listeners = listeners

        config = objective.setup.config
        held_rows = objective.setup.validation.held_rows
        least_cost = mean(held_rows.unavoidable, held_rows.weights)
        self._budget = Budget(n_trials, config.timeout, config.patience, least_cost, lambda: study.is_stopped)

        # With twice as many folds as it trains at once, the pool always has the next one waiting.
        self._n_folds_at_once = 1 if pool.width == 1 else 2 * pool.width
        self._n_trials_at_once = self._n_folds_at_once
        if isinstance(study.sampler, GridSampler | BruteForceSampler):
            # A sampler that tries every combination would repeat one while the last few are still running.
            self._n_trials_at_once = 1

        self._queue: deque[TrialRun] = deque()
        self._open_trials: dict[int, optuna.Trial] = {}
        self._n_asked = 0
        self._n_failures_in_a_row = 0
        self._has_complete_trial = False
        self._has_given_up = False
        self._has_reseeded = False
        self._is_interrupted = False

    def run(self) -> None:
        """Run the trials. However this ends, none of them is left running."""
        try:
            with self._orderly_interrupt():
                # The companions go first, so that one that fails does so before hours of trials.
                with suppress(Cancelled):
                    self._objective.companion_fits(self._pool)
                self._take_turns()
            if self._is_interrupted:
                raise KeyboardInterrupt
        finally:
            for run in self._queue:
                run.cancel()
            for trial in list(self._open_trials.values()):
                self._end(trial, TrialState.FAIL, error="The study was stopped while this trial ran.")

    @property
    def ending(self) -> str:
        """What ended the study, in words. Ask when `run` has returned."""
        if self._has_given_up:
            return f"{_FAILURES_IN_A_ROW} trials failed in a row."
        return self._budget.ending(self._all_trials())

    def _all_trials(self) -> list[FrozenTrial]:
        """The study's trials, with those of other workers."""
        return self._study.get_trials(deepcopy=False)

    def _take_turns(self) -> None:
        """Keep the queue of trials full, and judge the next fold of the one at its front, until the study ends."""
        while True:
            has_more_to_do = self._start_trials()
            self._submit_folds()
            if not has_more_to_do or self._is_interrupted:
                return
            if not self._queue:
                time.sleep(_SECONDS_BETWEEN_CHECKS)  # The last trials are other workers'.
                continue
            run = self._queue.popleft()
            with self._study.batch():
                self._advance(run)
            if run.trial.number not in self._open_trials:
                self._call_back(run.trial.number)

    # Starting trials

    def _start_trials(self) -> bool:
        """Start trials while there is room. Give False once there is nothing to do or to wait for."""
        while len(self._queue) < self._n_trials_at_once and not self._is_interrupted:
            if self._workers is not None:
                for number in self._workers.fail_stale_trials():
                    self._tell_listeners(number)
            trials = self._all_trials()
            if self._has_given_up or self._budget.is_met(trials):
                return any(trial.state == TrialState.RUNNING for trial in trials)
            if not self._budget.has_room(trials):
                break
            self._start_trial()
        return True

    def _submit_folds(self) -> None:
        """Share the pool among the trials that are under way."""
        for run in self._queue:
            run.submit(math.ceil(self._n_folds_at_once / len(self._queue)))

    def _start_trial(self) -> None:
        """Ask for a trial, choose its settings, and put it in the queue with its first fit under way."""
        trial = self._ask()
        try:
            with self._study.batch():
                run = self._objective.start(trial, self._pool)
        except optuna.TrialPruned:  # The user's search_space may turn a trial down.
            self._end(trial, TrialState.PRUNED)
            self._call_back(trial.number)
            return
        except Exception as error:
            self._end(trial, TrialState.FAIL, error=_in_words(error))
            raise
        self._queue.append(run)
        run.submit(1)

    def _ask(self) -> optuna.Trial:
        """A new trial of the study, signed by this worker."""
        trial = self._study.ask()
        self._open_trials[trial.number] = trial
        if self._workers is not None:
            trial.set_user_attr(records.OWNER, self._workers.id)
        others_have_asked = trial.number != self._n_asked
        if others_have_asked and not self._has_reseeded:
            # An earlier run or another worker may have had this sampler's seed, and its points would be replayed.
            self._study.sampler.reseed_rng()
            self._has_reseeded = True
        self._n_asked += 1
        return trial

    # A trial's turn

    def _advance(self, run: TrialRun) -> None:
        """Judge the trial's next fold. Then the trial ends, or goes to the back of the queue."""
        trial = self._open_trials[run.trial.number]
        try:
            cost = run.advance(may_prune=self._may_prune())
        except optuna.TrialPruned:
            run.cancel()
            self._end(trial, TrialState.PRUNED)
            return
        except Exception as error:
            run.cancel()
            if not self._is_interrupted:
                self._fail(trial, error)
            return
        if cost is None:
            run.submit(1)
            self._queue.append(run)
        else:
            self._has_complete_trial = True
            self._end(trial, TrialState.COMPLETE, cost)

    def _may_prune(self) -> bool:
        """Whether a trial may be pruned now. It may not if that would leave the study without a model."""
        if self._has_complete_trial:
            return True
        return not self._budget.needs_a_complete_trial(self._all_trials())

    # Ending trials

    def _fail(self, trial: optuna.Trial, error: Exception) -> None:
        """End a trial that has raised. The study goes on with a warning, unless too many have failed."""
        cause = _in_words(error)
        self._end(trial, TrialState.FAIL, error=cause)
        self._n_failures_in_a_row += 1
        n_failures = self._n_failures_in_a_row
        if n_failures >= _FAILURES_WITH_NO_SUCCESS and not self._has_anything_worked():
            error.add_note(f"The study stopped, because its first {n_failures} trials all failed.")
            raise error
        if n_failures >= _FAILURES_IN_A_ROW:
            self._has_given_up = True
        if not self._has_given_up:
            consequence = "The study goes on"
        elif records.ranked(records.finished(self._study)):
            consequence = f"The study stops, after {n_failures} failures in a row"
        else:
            raise error
        warnings.warn(f"Trial {trial.number} failed. {consequence}. {cause.splitlines()[0]}", stacklevel=2)

    def _has_anything_worked(self) -> bool:
        """Whether any trial that has not failed has got through a fold."""
        return any(trial.state != TrialState.FAIL and records.folds_done(trial) > 0 for trial in self._all_trials())

    def _end(self, trial: optuna.Trial, state: TrialState, cost: float | None = None, error: str | None = None) -> None:
        """Store how a trial has ended, and tell the listeners."""
        # Another worker may have given this one up for dead, after a long silence.
        with suppress(UpdateFinishedTrialError):
            if error is not None:
                records.record_error(trial, error)
            self._study.tell(trial, cost, state, skip_if_finished=True)
        del self._open_trials[trial.number]
        if state != TrialState.FAIL:
            self._n_failures_in_a_row = 0
        self._tell_listeners(trial.number)

    def _tell_listeners(self, number: int) -> None:
        trial = self._all_trials()[number]
        for listener in self._listeners:
            listener(trial)

    def _call_back(self, number: int) -> None:
        """Give each of the user's callbacks its own copy of a trial that has ended."""
        for callback in self._objective.setup.config.callbacks:
            callback(self._study, copy.deepcopy(self._all_trials()[number]))

    @contextmanager
    def _orderly_interrupt(self) -> Iterator[None]:
        """A block where the first Ctrl-C stops between writes to the storage, never inside one.

        A second stops at once. A handler that the user has set is left in place.
        """
        is_main_thread = threading.current_thread() is threading.main_thread()
        if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return

        def interrupt(*_: Any) -> None:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            self._is_interrupted = True
            self._pool.interrupt()

        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _in_words(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
