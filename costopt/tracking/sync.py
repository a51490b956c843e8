"""Bring MLflow up to date with stored studies."""

import os
from collections.abc import Iterator
from pathlib import Path

import optuna

from costopt._base.labels import listed
from costopt.search.storage import records
from costopt.search.storage.store import JOURNAL, Store
from costopt.search.workers.registry import WorkerRegistry
from costopt.tracking.client.destination import DEFAULT_EXPERIMENT, Destination
from costopt.tracking.client.local_store import local_uri
from costopt.tracking.study_logger import TRACKING, StudyLogger


def sync(root: Path, name: str | None, storage: str | None, uri: str | None) -> Iterator[str]:
    """Sync the study of this name, or every study that was tracked, and say what was done for each."""
    if storage is not None and "://" not in storage and not Path(storage).exists():
        raise FileNotFoundError(f"There is no journal file at {storage}.")
    places = [storage] if storage else sorted(root.glob(f"studies/*/{JOURNAL}"))
    known, synced = [], 0
    for store in map(Store.open, places):
        names = optuna.get_all_study_names(store.storage)
        known += names
        for found in names if name is None else store.generations(name):
            study = store.study(found)
            if name is not None or TRACKING in study.user_attrs:
                synced += 1
                yield _sync_study(study, store, root, uri)
    if not synced:
        wanted = "No tracked study" if name is None else f"No study named {name!r}"
        there = (
            f" The studies there are {listed(known)}." if known else " Run this where the study ran, or pass --storage."
        )
        raise ValueError(f"{wanted} is in {'that storage' if storage else root}.{there}")


def _sync_study(study: optuna.Study, store: Store, root: Path, uri: str | None) -> str:
    stored = {field: value for field, value in study.user_attrs.get(TRACKING, {}).items() if field != "key"}
    former = stored.pop("uri", None)
    # The stored URI has no password, and the server may have moved, so the environment's comes first.
    from_environment = os.environ.get("MLFLOW_TRACKING_URI") if former or not stored else None
    if uri is not None and uri != former:
        stored |= {"experiment_id": None, "outer_run_id": None}  # Ids mean nothing in another store.
    if not stored.get("experiment_id"):
        stored["experiment_name"] = stored.get("experiment_name") or DEFAULT_EXPERIMENT
    destination = Destination(uri or from_environment or former or local_uri(root), **stored)
    with WorkerRegistry(study, store.folder) as workers:
        workers.fail_stale_trials()
        tracked = StudyLogger(study, workers, destination, strict=True)
        tracked.close(None, None)
    n_trials = len(records.finished(study))
    return f"{study.study_name}: {n_trials} trials are in MLflow at {destination.shown}, under run {tracked.run_id}"
