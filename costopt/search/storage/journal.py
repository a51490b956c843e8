"""Optuna's journal file, made to survive a kill and to be written less often."""

import json
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from optuna.storages.journal import BaseJournalBackend, JournalFileBackend

Entry = dict[str, Any]

_START_OF_A_JOURNAL = b'{"op_code"'


class Journal(BaseJournalBackend):
    """A study's journal file, with one entry to a line. Optuna reads and writes it through this class.

    Inside `batch`, a running trial's parameters, reports and attributes take effect here at once, and are written
    together later. Their order among other workers' entries changes nothing. All else is written at once, after them.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.RLock()
        file_lock: Any = _JournalLock(path)
        self._file = JournalFileBackend(str(path), file_lock)
        self._lines_read = 0
        self._size_read: int | None = None  # The file's size when it was last read, or None after a write.
        self._is_batching = False

        # These entries have taken effect, and wait for the end of the batch to be written.
        self._unwritten: list[Entry] = []
        # Once written, they must not take effect again when they are read back. This has each one's writer, in order.
        self._writers_to_skip: deque[str] = deque()
        # Optuna has not yet read past these entries. It knows the first of them by the number `_first_unread`.
        self._unread: list[Entry] = []
        self._first_unread = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Journal, (self._path,)

    @classmethod
    def checked(cls, path: Path, as_given: Any) -> "Journal":
        """Open or create a journal, and refuse a damaged one. `as_given` is the path as the user wrote it."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab+") as stream:
            stream.seek(0)
            first_bytes = stream.read(len(_START_OF_A_JOURNAL))
        # Mending a journal cuts it, which must never happen to a file of another kind.
        if not _START_OF_A_JOURNAL.startswith(first_bytes):
            raise ValueError(f"{path} is not an Optuna journal. For a SQLite database, pass 'sqlite:///{as_given}'.")
        _require_whole_lines(path)
        return cls(path)

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Hold back the entries that can wait, and write them together on leaving."""
        self._is_batching = True
        try:
            yield
        finally:
            self._is_batching = False
            self.append_logs([])

    def append_logs(self, logs: list[Entry]) -> None:
        """Write these entries after any that were held back, or hold them back too. Optuna calls it."""
        with self._lock:
            if self._is_batching and all(_can_wait(entry) for entry in logs):
                # Optuna must get them just as it would from the file, with lists in place of tuples.
                self._unread += json.loads(json.dumps(logs))
                self._unwritten += logs
            elif logs or self._unwritten:
                self._file.append_logs(self._unwritten + logs)
                self._writers_to_skip += [entry["worker_id"] for entry in self._unwritten]
                self._unwritten = []
                self._size_read = None

    def read_logs(self, log_number_from: int) -> list[Entry]:
        """The entries from this number on, with those that are held back. Optuna calls it."""
        with self._lock:
            del self._unread[: log_number_from - self._first_unread]
            self._first_unread = log_number_from
            if not self._unwritten:
                self._read_new_lines()
            return list(self._unread)

    def _read_new_lines(self) -> None:
        """Take in the lines that the file has gained, but for those that took effect here while held back."""
        size = self._path.stat().st_size
        if size == self._size_read:
            return
        for entry in self._file.read_logs(self._lines_read):
            self._lines_read += 1
            if self._writers_to_skip and entry["worker_id"] == self._writers_to_skip[0]:
                self._writers_to_skip.popleft()
            else:
                self._unread.append(entry)
        self._size_read = size


def _can_wait(entry: Entry) -> bool:
    """Whether the entry only adds to a running trial, and neither starts nor ends one."""
    return "trial_id" in entry and "state" not in entry


class _JournalLock:
    """An operating-system lock, which dies with its process. Optuna's own blocks others for 30 s after a kill."""

    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._lock = FileLock(f"{journal}.guard")

    def acquire(self) -> bool:
        """Wait for the lock, and mend the journal's last line. Optuna calls it before each write."""
        self._lock.acquire()
        try:
            self._cut_unfinished_line()
        except BaseException:
            self._lock.release()
            raise
        return True

    def release(self) -> None:
        self._lock.release()

    def _cut_unfinished_line(self) -> None:
        """Drop a last line that a kill left unfinished. The next entry would fuse with it, and spoil the journal."""
        with self._journal.open("rb+") as stream:
            size = stream.seek(0, os.SEEK_END)
            stream.seek(max(size - 1, 0))
            last_byte = stream.read(1)
            if last_byte in (b"", b"\n"):
                return
            stream.seek(0)
            end_of_whole_lines = stream.read().rfind(b"\n") + 1
            stream.truncate(end_of_whole_lines)


def _require_whole_lines(journal: Path) -> None:
    """Refuse a journal with a damaged line, since that needs a person to look."""
    with journal.open("rb") as stream:
        for number, line in enumerate(stream, 1):
            if _is_damaged(line):
                raise ValueError(
                    f"Line {number} of the study's journal, {journal}, is damaged. Nothing was changed. Restore it "
                    f"from a backup, or keep a copy and cut it to its first {number - 1} lines, to resume from there."
                )


def _is_damaged(line: bytes) -> bool:
    if not line.endswith(b"\n"):
        return False  # An unfinished last line is a kill's doing, and is cut before the next write.
    try:
        return "op_code" not in json.loads(line)
    except (ValueError, TypeError):
        return True
