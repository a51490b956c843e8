"""Which trial of a `CostSearchCV` goes next, and when to stop."""

import copy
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

from costopt._base.arrays import mean, take
from costopt.decisions.rule import cost_rows, unavoidable_costs
from costopt.learners.base import Cancelled
from costopt.search.objective import Objective
from costopt.search.running.budget import Budget
from costopt.search.storage import records
from costopt.search.storage.store import StoppableStudy
from costopt.search.trials.trial import TrialRun
from costopt.search.workers.local_pool import Pool
from costopt.search.workers.registry import WorkerRegistry

# If nothing has worked, the fault is in the set-up. Later, a bad region of the space may fail a while.
_FAILURES_WITH_NO_SUCCESS, _FAILURES_IN_A_ROW = 5, 25


class TrialScheduler:
    """Several trials are under way at once, and take turns in a fixed order to have their next fold judged.

    The pool works on the others' folds meanwhile, so it does not idle as it would between batches, and the same seed
    and width still give the same study.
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
        self._objective, self._study, self._pool, self._workers = objective, study, pool, workers
        problem, self._listeners = objective.problem, listeners
        self._budget = Budget(n_trials, problem.config.timeout, problem.config.patience, lambda: study.is_stopped)
        self._n_folds_at_once = 1 if pool.width == 1 else 2 * pool.width
        # A sampler that tries every combination would repeat one while the last few are still running.
        self._window = 1 if isinstance(study.sampler, GridSampler | BruteForceSampler) else self._n_folds_at_once
        self._has_complete = False
        self._queue: deque[TrialRun] = deque()
        self._open: dict[int, optuna.Trial] = {}
        self._asked, self._failures = 0, 0
        self._stopped, self._interrupted, self._reseeded = False, False, False
        data, held = problem.data, problem.held
        self._least_cost = mean(unavoidable_costs(cost_rows(data.costs, held), data.y[held]), take(data.weights, held))

    def run(self) -> None:
        try:
            with self._orderly_interrupt():
                with suppress(Cancelled):  # They go first, so that one that fails does so before hours of trials.
                    self._objective.companion_fits(self._pool)
                while self._fill() and not self._interrupted:
                    if self._queue:
                        with self._study.batch():
                            self._advance(run := self._queue.popleft())
                        self._call_back(run.trial.number)
                    else:
                        time.sleep(0.2)  # The last trials are other workers'.
            if self._interrupted:
                raise KeyboardInterrupt
        finally:
            for run in self._queue:
                run.cancel()
            for trial in list(self._open.values()):
                self._end(trial, TrialState.FAIL, error="The study was stopped while this trial ran.")

    def _fill(self) -> bool:
        """Start trials and folds while there is room. False once there is nothing to do or to wait for."""
        wanted = True
        while len(self._queue) < self._window and not self._interrupted:
            for number in self._workers.fail_stale_trials() if self._workers else []:
                self._ended(number)
            trials = self._study.get_trials(deepcopy=False)
            if self._stopped or self._budget.is_met(trials, self._least_cost):
                wanted = any(trial.state == TrialState.RUNNING for trial in trials)
                break
            if not self._budget.has_room(trials):
                break
            self._start()
        for run in self._queue:
            run.submit(-(-self._n_folds_at_once // len(self._queue)))
        return wanted

    def _start(self) -> None:
        trial = self._study.ask()
        self._open[trial.number] = trial
        if self._workers:
            trial.set_user_attr(records.OWNER, self._workers.id)
        if trial.number != self._asked and not self._reseeded:
            # Others have sampled in this study, and a sampler with their seed would replay their points.
            self._study.sampler.reseed_rng()
            self._reseeded = True
        self._asked += 1
        with self._study.batch():
            self._queue.append(run := self._objective.start(trial, self._pool))
        run.submit(1)

    def _advance(self, run: TrialRun) -> None:
        try:
            cost = run.advance(may_prune=self._may_prune())
        except optuna.TrialPruned:
            run.cancel()
            self._end(run.trial, TrialState.PRUNED)
        except Exception as error:
            run.cancel()
            if not self._interrupted:
                self._fail(run.trial, error)
        else:
            if cost is not None:
                self._has_complete = True
                self._end(run.trial, TrialState.COMPLETE, cost)
                return
            run.submit(1)
            self._queue.append(run)

    def _call_back(self, number: int) -> None:
        for callback in self._objective.problem.config.callbacks if number not in self._open else ():
            callback(self._study, copy.deepcopy(self._study.get_trials(deepcopy=False)[number]))

    def _may_prune(self) -> bool:
        if self._has_complete:
            return True
        return not self._budget.needs_a_complete_trial(self._study.get_trials(deepcopy=False), self._least_cost)

    def _fail(self, trial: optuna.Trial, error: Exception) -> None:
        cause = f"{type(error).__name__}: {error}"
        self._end(trial, TrialState.FAIL, error=cause)
        self._failures += 1
        if self._failures >= _FAILURES_WITH_NO_SUCCESS and not self._works():
            error.add_note(f"The study stopped, because its first {self._failures} trials all failed.")
            raise error
        self._stopped |= self._failures >= _FAILURES_IN_A_ROW
        if self._stopped and not records.ranked(records.finished(self._study)):
            raise error
        outcome = f"The study stops, after {self._failures} failures in a row" if self._stopped else "The study goes on"
        warnings.warn(f"Trial {trial.number} failed. {outcome}. {cause.splitlines()[0]}", stacklevel=2)

    def _works(self) -> bool:
        """Whether any trial that has not failed has got through a fold."""
        trials = self._study.get_trials(deepcopy=False)
        return any(trial.state != TrialState.FAIL and records.folds_done(trial) for trial in trials)

    def _end(self, trial: optuna.Trial, state: TrialState, cost: float | None = None, error: str | None = None) -> None:
        # Another worker may have given this one up for dead, after a long silence.
        with suppress(UpdateFinishedTrialError):
            if error is not None:
                records.record_error(trial, error)
            self._study.tell(trial, cost, state, skip_if_finished=True)
        del self._open[trial.number]
        self._failures *= state == TrialState.FAIL
        self._ended(trial.number)

    def _ended(self, number: int) -> None:
        trial = self._study.get_trials(deepcopy=False)[number]
        for listener in self._listeners:
            listener(trial)

    @contextmanager
    def _orderly_interrupt(self) -> Iterator[None]:
        """The first Ctrl-C stops between writes to the storage, never inside one. A second stops at once."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return

        def interrupt(*_: Any) -> None:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            self._interrupted = True
            self._pool.interrupt()

        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
