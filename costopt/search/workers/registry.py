"""The processes that work on one stored study: which are alive, and whose turn it is."""

import re
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from optuna import Study
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

from costopt.search.storage.records import OWNER

_BEAT, _TICKET = "costopt:beat:", "costopt:ticket:"
BEAT_SECONDS, SILENCE_SECONDS = 3.0, 30.0
_CHOOSING = -1


class WorkerRegistry:
    """Every worker holds a file lock, which the operating system releases however the process ends.

    Workers on other machines cannot see it, so on a database each also counts heartbeats there. Silence is timed by
    the listener's clock, so clocks need not agree.
    """

    def __init__(self, study: Study, folder: Path | None) -> None:
        self.id = uuid.uuid4().hex
        self._study, self._shares_folder = study, folder is not None
        self._folder = folder or Path(tempfile.gettempdir())
        self._lock = FileLock(self._lock_path(self.id), thread_local=False)
        self._heard: dict[Any, tuple[Any, float]] = {}
        self._leaving = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="costopt-heartbeat", daemon=True)

    def __enter__(self) -> "WorkerRegistry":
        self._lock.acquire()
        self._study.set_user_attr(_BEAT + self.id, 1)
        if not self._shares_folder:
            self._heart.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._leaving.set()
        try:
            if self._heart.is_alive():
                self._heart.join()
            self._study.set_user_attr(_BEAT + self.id, 0)
        finally:
            self._lock.release()
            self._lock_path(self.id).unlink(missing_ok=True)

    def others(self) -> set[str]:
        """The other workers that are alive."""
        return self._others(self._study.user_attrs)

    def fail_stale_trials(self) -> list[int]:
        """Mark the running trials of dead workers as failed, and give their numbers."""
        running = self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
        foreign = [trial for trial in running if trial.user_attrs.get(OWNER) != self.id]
        if not foreign:
            return []
        # Read after the trials: a worker signs on before it asks for one, so each trial's owner is listed.
        alive = self.others()
        failed = []
        for trial in foreign:
            if not self._is_running(trial, alive):
                with suppress(UpdateFinishedTrialError, ValueError):  # It has ended since it was read.
                    self._study.tell(trial.number, state=TrialState.FAIL)
                    failed.append(trial.number)
        return failed

    @contextmanager
    def turn(self) -> Iterator[None]:
        """One worker at a time, by Lamport's bakery algorithm, which needs only reads and writes of a storage."""
        key = _TICKET + self.id
        try:
            self._study.set_user_attr(key, _CHOOSING)
            ticket = 1 + max(0, *(one for name, one in self._study.user_attrs.items() if name.startswith(_TICKET)))
            self._study.set_user_attr(key, ticket)
            while self._someone_is_ahead(ticket):
                time.sleep(0.1)
            yield
        finally:
            self._study.set_user_attr(key, 0)

    def _someone_is_ahead(self, ticket: int) -> bool:
        # Two readings: a worker seen between choosing and queueing in one is caught by the other.
        for attributes in (self._study.user_attrs, self._study.user_attrs):
            tickets = [(attributes.get(_TICKET + worker, 0), worker) for worker in self._others(attributes)]
            if any(theirs[0] and theirs < (ticket, self.id) for theirs in tickets):
                return True
        return False

    def _others(self, attributes: Mapping[str, Any]) -> set[str]:
        beats = {
            name.removeprefix(_BEAT): beat
            for name, beat in attributes.items()
            if re.fullmatch(_BEAT + "[0-9a-f]{32}", name)
        }
        return {worker for worker, beat in beats.items() if beat and worker != self.id and self._is_alive(worker, beat)}

    def _is_alive(self, worker: str, beat: int) -> bool:
        path = self._lock_path(worker)
        if not path.exists():
            return not self._shares_folder and not self._silent(worker, beat)
        try:
            with FileLock(path, timeout=0):
                self._study.set_user_attr(_BEAT + worker, 0)
            path.unlink(missing_ok=True)
        except Timeout:
            return True
        except PermissionError:  # It is another user's.
            return self._shares_folder or not self._silent(worker, beat)
        return False

    def _is_running(self, trial: FrozenTrial, alive: set[str]) -> bool:
        if OWNER in trial.user_attrs:
            return trial.user_attrs[OWNER] in alive
        # Its worker is about to sign it, or was killed just before.
        return bool(alive) and not self._silent(trial.number, None)

    def _silent(self, subject: Any, news: Any) -> bool:
        if subject not in self._heard or self._heard[subject][0] != news:
            self._heard[subject] = news, time.monotonic()
        return time.monotonic() - self._heard[subject][1] > SILENCE_SECONDS

    def _beat(self) -> None:
        beat = 1
        while not self._leaving.wait(BEAT_SECONDS):
            beat += 1
            # If the database stays away, the study's own next write says so.
            with suppress(Exception):
                self._study.set_user_attr(_BEAT + self.id, beat)

    def _lock_path(self, worker: str) -> Path:
        return self._folder / f"costopt-worker-{worker}.lock"
