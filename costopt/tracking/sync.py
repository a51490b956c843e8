"""`costopt sync`: bring MLflow up to the studies that are stored."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import optuna

from costopt._base.labels import listed
from costopt.search.storage import records
from costopt.search.storage.store import JOURNAL, Store
from costopt.search.storage.workers import WorkerRegistry
from costopt.tracking.destination import DEFAULT_EXPERIMENT, Destination, local_uri
from costopt.tracking.study_logger import TRACKING, Mirror, refuse_lasting_fault


def sync(root: Path, name: str | None, storage: str | None, uri: str | None) -> Iterator[str]:
    """Sync the study of this name, or every study that was tracked, and say what was done for each."""
    if storage is not None and "://" not in storage and not Path(storage).exists():
        raise FileNotFoundError(f"There is no journal file at {storage}.")
    places = [storage] if storage else sorted(root.glob(f"studies/*/{JOURNAL}"))
    known_names, n_synced = [], 0
    for store in map(Store.open, places):
        names = optuna.get_all_study_names(store.storage)
        known_names += names
        if name is not None:
            names = store.generations(name)
        for study in map(store.study, names):
            if name is not None or TRACKING in study.user_attrs:
                n_synced += 1
                yield _sync_study(study, store, _destination(study, root, uri))
    if n_synced:
        return
    wanted = "No tracked study" if name is None else f"No study named {name!r}"
    advice = "Run this where the study ran, or pass --storage."
    if known_names:
        advice = f"The studies there are {listed(known_names)}."
    raise ValueError(f"{wanted} is in {'that storage' if storage else root}. {advice}")


def _destination(study: optuna.Study, root: Path, uri: str | None) -> Destination:
    stored = {field: value for field, value in study.user_attrs.get(TRACKING, {}).items() if field != "key"}
    former = stored.pop("uri", None)
    was_tracked_in_root = bool(stored) and former is None
    if uri is not None and uri != former:
        stored |= {"experiment_id": None, "outer_run_id": None}  # Ids mean nothing in another store.
    if uri is None and not was_tracked_in_root:
        # The stored URI has no password, and the server may have moved, so the environment's comes first.
        uri = os.environ.get("MLFLOW_TRACKING_URI") or former
    if not stored.get("experiment_id") and not stored.get("experiment_name"):
        stored["experiment_name"] = DEFAULT_EXPERIMENT
    return Destination(uri or local_uri(root), **stored)


def _sync_study(study: optuna.Study, store: Store, destination: Destination) -> str:
    with WorkerRegistry(study, store.folder) as workers:
        workers.fail_stale_trials()
        with closing(Mirror(study, workers, destination, is_patient=True)) as mirror:
            if not mirror.update(None):
                refuse_lasting_fault(mirror.publisher)
                cause = mirror.publisher.failure
                raise ConnectionError(f"MLflow at {destination.shown} could not be brought up to date: {cause}")
    n_trials = len(records.finished(study))
    return (
        f"{study.study_name}: {n_trials} trials are in MLflow at {destination.shown}, under run {mirror.writer.run_id}"
    )
