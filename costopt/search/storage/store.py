"""Where a study is kept, and which study a name means."""

import hashlib
import os
import random
import re
import secrets
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import optuna
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage, InMemoryStorage, JournalStorage, RDBStorage

from costopt.search.storage.journal import Journal

JOURNAL = "journal.log"

_MOST_CHARACTERS_IN_A_FOLDER = 60  # That leaves room for the rest of the path in the 260 that Windows allows.
_WINDOWS_DEVICES = r"con|prn|aux|nul|(com|lpt)\d"  # Windows keeps these names for itself, whatever follows a point.
# Workers that start together on an empty database collide as they create its tables, so each waits and tries again.
_N_RETRIES = 5
_SECONDS_BEFORE_A_RETRY = (0.1, 0.8)


def study_folder(root: Path, name: str) -> Path:
    """A study's folder. Its name is safe everywhere, and differs whenever the study's does, even by case alone."""
    safe_name = re.sub(r"[^a-z0-9_-]+", "-", name.lower())[:_MOST_CHARACTERS_IN_A_FOLDER]
    unique_name = f"{safe_name}.{_digest(name)}"
    folder_name = safe_name if safe_name == name else unique_name
    folder = root / "studies" / folder_name
    # costopt 1.0 could make such a folder on other systems, and the study in it must still be found.
    if re.fullmatch(_WINDOWS_DEVICES, safe_name) and not folder.is_dir():
        return folder.with_name(f"_{unique_name}")
    return folder


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:8]


def is_generated(name: str) -> bool:
    """Whether costopt or Optuna made this name up, for a study that the user did not name."""
    return bool(re.fullmatch(r"study-\d{8}-\d{6}-\w{6}|no-name-[\w-]{36}", name))


def generated_name() -> str:
    return f"study-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


class StoppableStudy(optuna.Study):
    """A study that remembers being told to stop.

    Optuna's `stop` works only inside `optimize`, which `CostSearchCV` does not call, having a scheduler of its own.
    """

    is_stopped = False
    journal: Journal | None = None

    def batch(self) -> AbstractContextManager[None]:
        """A block in which a running trial's writes are saved up, if the study is in a journal file."""
        if self.journal is None:
            return nullcontext()
        return self.journal.batch()

    def stop(self) -> None:
        self.is_stopped = True
        with suppress(RuntimeError):
            super().stop()


@dataclass(frozen=True)
class Store:
    """An Optuna storage, and the studies in it.

    `folder` and `journal` are set for a journal file, whose workers can all see each other's locks in that folder.
    """

    storage: BaseStorage
    folder: Path | None
    journal: Journal | None = None

    @classmethod
    def open(cls, storage: Any) -> "Store":
        """Open an Optuna storage, a database URL or the path of a journal file."""
        if isinstance(storage, BaseStorage):
            return cls(storage, None)
        if isinstance(storage, str) and "://" in storage:
            return cls(_database(storage), None)
        if not isinstance(storage, str | os.PathLike) or Path(storage).is_dir():
            raise TypeError(
                f"storage must be a database URL, a journal file's path or an Optuna storage, not {storage!r}."
            )
        path = Path(storage).resolve()
        journal = Journal.checked(path, storage)
        return cls(JournalStorage(journal), path.parent, journal)

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self.storage, InMemoryStorage)

    def generations(self, name: str) -> list[str]:
        """The studies under this name, oldest first. `if_exists="new"` adds "name#2", "name#3" and so on."""
        return list(self._generation_numbers(name))

    def name_for(self, name: str, if_exists: str) -> str:
        """The name to run under: the latest generation's for "resume", and the next one's for "new"."""
        numbers = self._generation_numbers(name)
        if not numbers:
            return self._stored_name(name)
        latest = list(numbers)[-1]
        if if_exists == "resume":
            return latest
        return f"{self._stored_name(name)}#{numbers[latest] + 1}"

    def _generation_numbers(self, name: str) -> dict[str, int]:
        """The number of each study under this name, lowest first. The plain name is number 1."""
        pattern = re.compile(re.escape(self._stored_name(name)) + r"(?:#(\d+))?")
        numbers = {}
        for study_name in optuna.get_all_study_names(self.storage):
            match = pattern.fullmatch(study_name)
            if match:
                number = match[1]
                numbers[study_name] = 1 if number is None else int(number)
        return dict(sorted(numbers.items(), key=lambda entry: entry[1]))

    def _stored_name(self, name: str) -> str:
        """The name under which the storage has this study, or will have it.

        MySQL takes names that differ only in case or accents for the same, so the later one gets a suffix.
        """
        stored_names = optuna.get_all_study_names(self.storage)
        suffixed_name = f"{name} [{_digest(name)}]"
        if suffixed_name in stored_names:
            return suffixed_name
        if name in stored_names:
            return name
        try:
            study_id = self.storage.get_study_id_from_name(name)
            matching_name = self.storage.get_study_name_from_id(study_id)
        except KeyError:
            return name
        if matching_name == name:
            return name
        return suffixed_name  # The storage takes this name for another study's.

    def study(self, name: str, sampler: BaseSampler | None = None, pruner: BasePruner | None = None) -> StoppableStudy:
        """The study of exactly this name, which is created if it is not there."""
        level = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(max(level, optuna.logging.WARNING))  # Or Optuna would announce every study.
        try:
            optuna.create_study(storage=self.storage, study_name=name, load_if_exists=True)
        finally:
            optuna.logging.set_verbosity(level)
        study = StoppableStudy(name, self.storage, sampler, pruner)
        study.journal = self.journal
        return study


def study_in_memory(name: str, sampler: BaseSampler | None = None, pruner: BasePruner | None = None) -> StoppableStudy:
    return Store(InMemoryStorage(), None).study(name, sampler, pruner)


def _database(url: str) -> BaseStorage:
    """Connect to a database, trying again if another worker is creating its tables."""
    from sqlalchemy.exc import IntegrityError, OperationalError, ProgrammingError

    for _ in range(_N_RETRIES):
        try:
            return RDBStorage(url, engine_kwargs={"pool_pre_ping": True})
        except (IntegrityError, ProgrammingError, OperationalError, AssertionError):
            time.sleep(random.SystemRandom().uniform(*_SECONDS_BEFORE_A_RETRY))
    return RDBStorage(url, engine_kwargs={"pool_pre_ping": True})
