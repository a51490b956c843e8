"""Which trial of a `CostSearchCV` goes next, and when the study has had enough."""

import copy
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna import Study
from optuna.exceptions import UpdateFinishedTrialError
from optuna.samplers import BruteForceSampler, GridSampler
from optuna.trial import FrozenTrial, TrialState
from tqdm import tqdm

from costopt._base.arrays import mean
from costopt.decisions.intervals import amount
from costopt.learners.base import Cancelled
from costopt.search.objective import Objective
from costopt.search.pools import Pool
from costopt.search.storage import records
from costopt.search.storage.records import OUTCOME, read
from costopt.search.storage.store import StoppableStudy
from costopt.search.storage.workers import WorkerRegistry
from costopt.search.trials.trial import TrialRun

COUNTED = (TrialState.COMPLETE, TrialState.PRUNED)
# As a share of the score above the cost of perfect decisions.
_LEAST_IMPROVEMENT = 0.005
# If nothing has worked, the fault is in the set-up. Later, a bad region of the space may fail a while.
_FAILURES_WITH_NO_SUCCESS, _FAILURES_IN_A_ROW = 5, 25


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

    def ending(self, trials: Sequence[FrozenTrial]) -> str:
        """Which of its limits ended the study, in words."""
        if self.is_stopped():
            return "The study was told to stop, by a callback or by a sampler that had tried everything."
        seconds = time.monotonic() - self.started
        n_counted = sum(trial.state in COUNTED for trial in trials)
        if self.n_trials is not None and n_counted >= self.n_trials:
            ending = f"It reached its limit of {self.n_trials} trials"
            if self.timeout is None or seconds >= self.timeout:
                return f"{ending}."
            return f"{ending} after {seconds:.0f} of its {self.timeout:g} seconds. To use them all, pass n_trials=None."
        if self.timeout is not None and seconds >= self.timeout:
            return f"It reached its timeout of {self.timeout:g} seconds."
        return f"Its patience ran out, after {self.patience} trials without a real improvement."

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


def progress_bar(total: int | None, unit: str, shown: bool, done: int = 0) -> tqdm:
    shown = shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)  # A log file would fill with its frames.
    return tqdm(total=total, initial=done, unit=unit, disable=not shown)


class Progress:
    def __init__(self, study: Study, n_trials: int | None, shown: bool) -> None:
        self._study = study
        done = len(study.get_trials(deepcopy=False, states=COUNTED))
        self._bar = progress_bar(n_trials and max(n_trials, done), "trial", shown, done)

    def update(self, _: FrozenTrial) -> None:
        if self._bar.disable:
            return
        trials = self._study.get_trials(deepcopy=False, states=COUNTED)
        outcomes = [read(trial.user_attrs, OUTCOME) for trial in trials if OUTCOME in trial.user_attrs]
        costs = [outcome["cv_cost"] for outcome in outcomes if not outcome["shortfall"]]
        best = amount(min(costs)) if costs else "none yet"
        self._bar.set_postfix_str(f"best cost {best}, {len(trials) - len(outcomes)} pruned", refresh=False)
        self._bar.update(len(trials) - self._bar.n)

    def close(self) -> None:
        self._bar.close()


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
        config, self._listeners = objective.setup.config, listeners
        self._budget = Budget(n_trials, config.timeout, config.patience, lambda: study.is_stopped)
        self._n_folds_at_once = 1 if pool.width == 1 else 2 * pool.width
        # A sampler that tries every combination would repeat one while the last few are still running.
        self._window = 1 if isinstance(study.sampler, GridSampler | BruteForceSampler) else self._n_folds_at_once
        self._has_complete = False
        self._queue: deque[TrialRun] = deque()
        self._open: dict[int, optuna.Trial] = {}
        self._asked, self._failures = 0, 0
        self._stopped, self._interrupted, self._reseeded = False, False, False
        held = objective.setup.validation.held_rows
        self._least_cost = mean(held.unavoidable, held.weights)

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

    @property
    def ending(self) -> str:
        """What ended the study, in words. Ask when `run` has returned."""
        if self._stopped:
            return f"{_FAILURES_IN_A_ROW} trials failed in a row."
        return self._budget.ending(self._study.get_trials(deepcopy=False))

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
        try:
            with self._study.batch():
                run = self._objective.start(trial, self._pool)
        except optuna.TrialPruned:  # The user's search_space may turn a trial down.
            self._end(trial, TrialState.PRUNED)
            self._call_back(trial.number)
            return
        except Exception as error:
            self._end(trial, TrialState.FAIL, error=f"{type(error).__name__}: {error}")
            raise
        self._queue.append(run)
        run.submit(1)

    def _advance(self, run: TrialRun) -> None:
        trial = self._open[run.trial.number]
        try:
            cost = run.advance(may_prune=self._may_prune())
        except optuna.TrialPruned:
            run.cancel()
            self._end(trial, TrialState.PRUNED)
        except Exception as error:
            run.cancel()
            if not self._interrupted:
                self._fail(trial, error)
        else:
            if cost is not None:
                self._has_complete = True
                self._end(trial, TrialState.COMPLETE, cost)
                return
            run.submit(1)
            self._queue.append(run)

    def _call_back(self, number: int) -> None:
        for callback in self._objective.setup.config.callbacks if number not in self._open else ():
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
