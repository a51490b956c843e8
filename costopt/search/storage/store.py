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


def study_folder(root: Path, name: str) -> Path:
    """A folder name that is safe everywhere, and differs whenever the study's name does, even by case alone."""
    safe = re.sub(r"[^a-z0-9_-]+", "-", name.lower())[:60]
    folder = root / "studies" / (safe if safe == name else f"{safe}.{_digest(name)}")
    # Windows keeps these names for devices, whatever follows a point. A folder that costopt 1.0 made elsewhere stays.
    if re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", safe) and not folder.is_dir():
        return folder.with_name(f"_{safe}.{_digest(name)}")
    return folder


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:8]


def is_generated(name: str) -> bool:
    return bool(re.fullmatch(r"study-\d{8}-\d{6}-\w{6}|no-name-[\w-]{36}", name))


def generated_name() -> str:
    return f"study-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


class StoppableStudy(optuna.Study):
    """Optuna's `stop` works only inside `optimize`, where `CostSearchCV` has a scheduler of its own."""

    is_stopped = False
    journal: Journal | None = None

    def batch(self) -> AbstractContextManager[None]:
        return self.journal.batch() if self.journal else nullcontext()

    def stop(self) -> None:
        self.is_stopped = True
        with suppress(RuntimeError):
            super().stop()


@dataclass(frozen=True)
class Store:
    """`folder` is set for a journal file, whose workers can all see each other's locks there."""

    storage: BaseStorage
    folder: Path | None
    journal: Journal | None = None

    @classmethod
    def open(cls, storage: Any) -> "Store":
        if isinstance(storage, BaseStorage):
            return cls(storage, None)
        if isinstance(storage, str) and "://" in storage:
            return cls(_database(storage), None)
        if not isinstance(storage, str | os.PathLike) or Path(storage).is_dir():
            raise TypeError(
                f"storage must be a database URL, a journal file's path or an Optuna storage, not {storage!r}."
            )
        journal = Journal.checked(path := Path(storage).resolve(), storage)
        return cls(JournalStorage(journal), path.parent, journal)

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self.storage, InMemoryStorage)

    def generations(self, name: str) -> list[str]:
        """The studies under this name, oldest first. `if_exists="new"` adds "name#2", "name#3" and so on."""
        pattern = re.compile(re.escape(self._stored_name(name)) + r"(?:#(\d+))?")
        matches = [match for one in optuna.get_all_study_names(self.storage) if (match := pattern.fullmatch(one))]
        return [match[0] for match in sorted(matches, key=lambda match: int(match[1] or 1))]

    def name_for(self, name: str, if_exists: str) -> str:
        known, name = self.generations(name), self._stored_name(name)
        if not known or if_exists == "resume":
            return known[-1] if known else name
        return f"{name}#{int(known[-1][len(name) + 1 :] or 1) + 1}"

    def _stored_name(self, name: str) -> str:
        """MySQL takes names that differ only in case or accents for the same, so the later one gets a suffix."""
        names, apart = optuna.get_all_study_names(self.storage), f"{name} [{_digest(name)}]"
        if apart in names or name in names:
            return apart if apart in names else name
        try:
            found = self.storage.get_study_name_from_id(self.storage.get_study_id_from_name(name))
        except KeyError:
            return name
        return name if found == name else apart

    def study(self, name: str, sampler: BaseSampler | None = None, pruner: BasePruner | None = None) -> StoppableStudy:
        level = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(max(level, optuna.logging.WARNING))  # Or it would announce every study.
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
    from sqlalchemy.exc import IntegrityError, OperationalError, ProgrammingError

    # Workers that start together on an empty database collide as they create its tables.
    for _ in range(5):
        try:
            return RDBStorage(url, engine_kwargs={"pool_pre_ping": True})
        except (IntegrityError, ProgrammingError, OperationalError, AssertionError):
            time.sleep(random.SystemRandom().uniform(0.1, 0.8))
    return RDBStorage(url, engine_kwargs={"pool_pre_ping": True})
