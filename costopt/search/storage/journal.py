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


class Journal(BaseJournalBackend):
    """Inside `batch`, a running trial's parameters, reports and attributes take effect here at once, and are written
    together later. Their order among other workers' entries changes nothing. All else is written at once, after them.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.RLock()
        file_lock: Any = _JournalLock(path)
        self._file = JournalFileBackend(str(path), file_lock)
        self._lines_read, self._size_read, self._is_batching = 0, -1, False
        self._unwritten: list[dict[str, Any]] = []
        self._writers_to_skip: deque[str] = deque()  # Of the entries that took effect before they were in the file.
        self._unread: list[dict[str, Any]] = []
        self._first_unread = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Journal, (self._path,)

    @classmethod
    def checked(cls, path: Path, given: Any) -> "Journal":
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab+") as stream:
            stream.seek(0)
            # Mending a journal cuts it, which must never happen to a file of another kind.
            if not b'{"op_code"'.startswith(stream.read(10)):
                raise ValueError(f"{path} is not an Optuna journal. For a SQLite database, pass 'sqlite:///{given}'.")
        _require_whole_lines(path)
        return cls(path)

    @contextmanager
    def batch(self) -> Iterator[None]:
        self._is_batching = True
        try:
            yield
        finally:
            self._is_batching = False
            self.append_logs([])

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        with self._lock:
            if self._is_batching and all("trial_id" in entry and "state" not in entry for entry in logs):
                self._unread += json.loads(json.dumps(logs))
                self._unwritten += logs
            elif logs or self._unwritten:
                self._file.append_logs(self._unwritten + logs)
                self._writers_to_skip += [entry["worker_id"] for entry in self._unwritten]
                self._unwritten, self._size_read = [], -1

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        with self._lock:
            del self._unread[: log_number_from - self._first_unread]
            self._first_unread = log_number_from
            if not self._unwritten and (size := self._path.stat().st_size) != self._size_read:
                for entry in self._file.read_logs(self._lines_read):
                    self._lines_read += 1
                    if self._writers_to_skip and entry["worker_id"] == self._writers_to_skip[0]:
                        self._writers_to_skip.popleft()
                    else:
                        self._unread.append(entry)
                self._size_read = size
            return list(self._unread)


class _JournalLock:
    """An operating-system lock, which dies with its process. Optuna's own blocks others for 30 s after a kill."""

    def __init__(self, journal: Path) -> None:
        self._journal, self._lock = journal, FileLock(f"{journal}.guard")

    def acquire(self) -> bool:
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
        """The next entry would fuse with it, and make the journal unreadable for good."""
        with self._journal.open("rb+") as stream:
            stream.seek(max(stream.seek(0, os.SEEK_END) - 1, 0))
            if stream.read(1) not in (b"", b"\n"):
                stream.seek(0)
                stream.truncate(stream.read().rfind(b"\n") + 1)


def _require_whole_lines(journal: Path) -> None:
    """An unfinished last line is a kill's doing, and is cut. Any other damage needs a person to look."""
    with journal.open("rb") as stream:
        for number, line in enumerate(stream, 1):
            try:
                is_whole = not line.endswith(b"\n") or "op_code" in json.loads(line)
            except (ValueError, TypeError):
                is_whole = False
            if not is_whole:
                raise ValueError(
                    f"Line {number} of the study's journal, {journal}, is damaged. Nothing was changed. Restore it "
                    f"from a backup, or keep a copy and cut it to its first {number - 1} lines, to resume from there."
                )
