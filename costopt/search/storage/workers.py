"""The processes that work on one stored study: which are alive, and whose turn it is."""

import itertools
import re
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from optuna import Study
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

from costopt.search.storage.records import OWNER

_SLOT = "costopt:slot:"
BEAT_SECONDS, SILENCE_SECONDS = 3.0, 30.0  # Ten missed beats: a busy worker must not be taken for dead.
_CLAIM_SECONDS = 0.2  # Time for another's write to the same slot to reach the database.
_CHOOSING = -1


class WorkerRegistry:
    """Every worker holds a file lock, which the operating system releases however the process ends.

    Workers on other machines cannot see it, so on a database each also counts heartbeats there. Silence is timed by
    the listener's clock, so clocks need not agree. Optuna cannot delete a study's attribute, so each worker writes in
    a numbered slot, which the next one uses again.
    """

    def __init__(self, study: Study, folder: Path | None) -> None:
        self.id = uuid.uuid4().hex
        self._study, self._shares_folder = study, folder is not None
        self._folder = folder or Path(tempfile.gettempdir())
        self._lock = FileLock(self._lock_path(self.id), thread_local=False)
        self._slot, self._entry = "", {"id": self.id, "beat": 1, "ticket": 0}
        self._heard: dict[Any, tuple[Any, float]] = {}
        self._writing, self._leaving = threading.Lock(), threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, name="costopt-heartbeat", daemon=True)

    def __enter__(self) -> "WorkerRegistry":
        self._lock.acquire()
        self._write()
        if not self._shares_folder:
            self._heartbeat.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._leaving.set()
        try:
            if self._heartbeat.is_alive():
                self._heartbeat.join()
            self._free(self._slot, self.id)
        finally:
            self._lock.release()
            self._lock_path(self.id).unlink(missing_ok=True)

    def others(self) -> set[str]:
        """The other workers that are alive."""
        return {entry["id"] for entry in self._living().values()}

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
        try:
            self._write(ticket=_CHOOSING)
            ticket = 1 + max([0, *(entry["ticket"] for entry in self._living().values())])
            self._write(ticket=ticket)
            while self._someone_is_ahead(ticket):
                time.sleep(0.1)
            yield
        finally:
            self._write(ticket=0)

    def _someone_is_ahead(self, ticket: int) -> bool:
        # Two readings: a worker seen between choosing and queueing in one is caught by the other.
        entries = [*self._living().values(), *self._living().values()]
        return any(entry["ticket"] and (entry["ticket"], entry["id"]) < (ticket, self.id) for entry in entries)

    def _write(self, **changes: Any) -> None:
        with self._writing:
            self._entry |= changes
            if self._holder(self._slot) == self.id:
                self._study.set_user_attr(self._slot, dict(self._entry))
            while self._holder(self._slot) != self.id:
                self._claim_slot()

    def _claim_slot(self) -> None:
        """On a database two may take one slot at once. The one that was overwritten sees that, and takes another."""
        with FileLock(self._folder / "costopt-slots.lock") if self._shares_folder else nullcontext():
            taken = self._living()
            self._slot = next(slot for number in itertools.count() if (slot := f"{_SLOT}{number}") not in taken)
            self._study.set_user_attr(self._slot, dict(self._entry))
        time.sleep(0 if self._shares_folder else _CLAIM_SECONDS)

    def _holder(self, slot: str) -> str | None:
        return self._study.user_attrs.get(slot, {}).get("id")

    def _free(self, slot: str, worker: str) -> None:
        if self._holder(slot) == worker:
            self._study.set_user_attr(slot, {})

    def _living(self) -> dict[str, dict[str, Any]]:
        slots = {name: entry for name, entry in self._study.user_attrs.items() if name.startswith(_SLOT) and entry}
        return {slot: entry for slot, entry in slots.items() if entry["id"] != self.id and self._is_alive(slot, entry)}

    def _is_alive(self, slot: str, entry: dict[str, Any]) -> bool:
        worker, path = entry["id"], self._lock_path(entry["id"])
        try:
            if is_dead := path.exists():
                with FileLock(path, timeout=0):
                    pass
                path.unlink(missing_ok=True)
        except Timeout:
            return True
        except PermissionError:  # It is another user's.
            return self._shares_folder or not self._silent(worker, entry["beat"])
        if self._shares_folder:
            return False
        if is_dead := is_dead or self._silent(worker, entry["beat"]):
            self._free(slot, worker)  # Or each later worker would have to wait for its silence.
        return not is_dead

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
        for beat in itertools.count(2):
            if self._leaving.wait(BEAT_SECONDS):
                return
            # If the database stays away, the study's own next write says so.
            with suppress(Exception):
                self._write(beat=beat)

    def _lock_path(self, worker: str) -> Path:
        return self._folder / f"costopt-worker-{re.sub('[^0-9a-f]', '', worker)}.lock"
