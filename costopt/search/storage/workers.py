"""The processes that work on one stored study: which are alive, and whose turn it is."""

import itertools
import re
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from optuna import Study
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

from costopt.search.storage.records import OWNER

# What a worker keeps in its slot: its `id`, the count of its heartbeats as `beat`, and its `ticket` for a turn.
Entry = dict[str, Any]

_SLOT = "costopt:slot:"
BEAT_SECONDS = 3.0
SILENCE_SECONDS = 30.0  # That is ten missed beats, so that a busy worker is not taken for dead.
_CLAIM_SECONDS = 0.2  # That gives another worker's write to the same slot time to reach the database.
_SECONDS_BETWEEN_CHECKS = 0.1  # A worker that waits for its turn reads the others' tickets this often.
# Real tickets start at 1. A worker that is still choosing its own is ahead of them all.
_NO_TICKET = 0
_CHOOSING = -1


class _Heard(NamedTuple):
    """The latest news of a worker or a trial, and when this worker first saw it."""

    news: Any
    time: float


class WorkerRegistry:
    """This process as one of a study's workers, and what it knows of the others. Use it in a `with` block.

    Every worker holds a file lock, which the operating system releases however the process ends. Workers on other
    machines cannot see it, so on a database each also counts heartbeats there. Silence is timed by the listener's
    clock, so clocks need not agree. Optuna cannot delete a study's attribute, so each worker writes in a numbered
    slot, which the next one uses again.
    """

    def __init__(self, study: Study, folder: Path | None) -> None:
        self.id = uuid.uuid4().hex
        self._study = study
        self._shares_folder = folder is not None
        self._folder = Path(tempfile.gettempdir()) if folder is None else folder
        self._lock = FileLock(self._lock_path(self.id), thread_local=False)
        self._slot = ""
        self._entry: Entry = {"id": self.id, "beat": 1, "ticket": _NO_TICKET}
        self._heard: dict[Any, _Heard] = {}
        self._writing = threading.Lock()
        self._leaving = threading.Event()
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
        """The ids of the other workers that are alive."""
        return {entry["id"] for entry in self._living().values()}

    def fail_stale_trials(self) -> list[int]:
        """Mark the running trials of dead workers as failed, and give their numbers."""
        running = self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
        others_trials = [trial for trial in running if trial.user_attrs.get(OWNER) != self.id]
        if not others_trials:
            return []
        # The workers are read after the trials. A worker signs on before it asks for one, so every owner is listed.
        living_workers = self.others()
        failed_numbers = []
        for trial in others_trials:
            if self._has_a_worker(trial, living_workers):
                continue
            with suppress(UpdateFinishedTrialError, ValueError):  # It has ended since it was read.
                self._study.tell(trial.number, state=TrialState.FAIL)
                failed_numbers.append(trial.number)
        return failed_numbers

    @contextmanager
    def turn(self) -> Iterator[None]:
        """A block that only one worker is in at a time.

        This is Lamport's bakery algorithm, which needs only reads and writes of a storage: each worker takes a ticket
        above all that it sees, and the lowest ticket goes first.
        """
        try:
            self._write(ticket=_CHOOSING)
            others_tickets = [entry["ticket"] for entry in self._living().values()]
            ticket = 1 + max([_NO_TICKET, *others_tickets])
            self._write(ticket=ticket)
            while self._someone_is_ahead(ticket):
                time.sleep(_SECONDS_BETWEEN_CHECKS)
            yield
        finally:
            self._write(ticket=_NO_TICKET)

    def _someone_is_ahead(self, ticket: int) -> bool:
        """Whether another worker is choosing a ticket or holds a lower one. On equal tickets the lower id is ahead."""
        # The slots are read twice. A worker that one reading misses, between choosing and queueing, is in the other.
        entries = [*self._living().values(), *self._living().values()]
        places_in_queue = [(entry["ticket"], entry["id"]) for entry in entries if entry["ticket"] != _NO_TICKET]
        return any(place < (ticket, self.id) for place in places_in_queue)

    # This worker's slot

    def _write(self, **changes: Any) -> None:
        """Change this worker's entry and store it, in a new slot if the worker has none."""
        with self._writing:
            self._entry |= changes
            if self._holder(self._slot) == self.id:
                self._study.set_user_attr(self._slot, dict(self._entry))
            while self._holder(self._slot) != self.id:
                self._claim_slot()

    def _claim_slot(self) -> None:
        """Try for a slot. On a database two may take the same one, and the one that was overwritten tries again."""
        if self._shares_folder:
            with FileLock(self._folder / "costopt-slots.lock"):
                self._take_first_free_slot()
        else:
            self._take_first_free_slot()
            time.sleep(_CLAIM_SECONDS)

    def _take_first_free_slot(self) -> None:
        taken_slots = self._living()
        slots = (f"{_SLOT}{number}" for number in itertools.count())
        self._slot = next(slot for slot in slots if slot not in taken_slots)
        self._study.set_user_attr(self._slot, dict(self._entry))

    def _holder(self, slot: str) -> str | None:
        """The id of the worker that has this slot."""
        return self._study.user_attrs.get(slot, {}).get("id")

    def _free(self, slot: str, worker: str) -> None:
        """Empty the slot, if `worker` still holds it."""
        if self._holder(slot) == worker:
            self._study.set_user_attr(slot, {})

    def _beat(self) -> None:
        """Store a rising count, until this worker leaves."""
        for beat in itertools.count(2):
            if self._leaving.wait(BEAT_SECONDS):
                return
            # If the database stays away, the study's own next write says so.
            with suppress(Exception):
                self._write(beat=beat)

    # The other workers

    def _living(self) -> dict[str, Entry]:
        """The entries of the other workers that are alive, by slot."""
        entries = {}
        for name, entry in self._study.user_attrs.items():
            is_another_worker = name.startswith(_SLOT) and bool(entry) and entry["id"] != self.id
            if is_another_worker and self._is_alive(name, entry):
                entries[name] = entry
        return entries

    def _is_alive(self, slot: str, entry: Entry) -> bool:
        """Whether the worker in this slot is alive: by its lock file if that can be seen, or else by its heartbeat.

        A dead worker's lock file is removed, and on a database its slot is freed.
        """
        worker = entry["id"]
        try:
            has_left_its_lock = self._remove_lock_of(worker)
        except Timeout:  # It still holds the lock.
            return True
        except PermissionError:  # The lock file is another user's.
            return self._shares_folder or not self._is_silent(worker, entry["beat"])
        if self._shares_folder:
            return False
        if has_left_its_lock or self._is_silent(worker, entry["beat"]):
            self._free(slot, worker)  # Or each later worker would have to wait for its silence.
            return False
        return True

    def _remove_lock_of(self, worker: str) -> bool:
        """Remove a worker's lock file, and say whether there was one. This raises Timeout if the lock is held."""
        path = self._lock_path(worker)
        if not path.exists():
            return False
        with FileLock(path, timeout=0):
            pass
        path.unlink(missing_ok=True)
        return True

    def _has_a_worker(self, trial: FrozenTrial, living_workers: set[str]) -> bool:
        """Whether some living worker may still be running this trial."""
        if OWNER in trial.user_attrs:
            return trial.user_attrs[OWNER] in living_workers
        # Its worker is about to sign it, or was killed just before.
        return bool(living_workers) and not self._is_silent(trial.number, None)

    def _is_silent(self, subject: Any, news: Any) -> bool:
        """Whether the `news` of a worker or a trial, such as its count of heartbeats, has stayed the same too long."""
        if subject not in self._heard or self._heard[subject].news != news:
            self._heard[subject] = _Heard(news, time.monotonic())
        return time.monotonic() - self._heard[subject].time > SILENCE_SECONDS

    def _lock_path(self, worker: str) -> Path:
        # The id comes from the storage, so only its hexadecimal digits are trusted in a path.
        digits = re.sub("[^0-9a-f]", "", worker)
        return self._folder / f"costopt-worker-{digits}.lock"
