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
from costopt.tracking.destination import DEFAULT_EXPERIMENT, Destination
from costopt.tracking.local_store import local_uri
from costopt.tracking.mirror import TRACKING, Mirror


def sync(root: Path, name: str | None, storage: str | None, uri: str | None) -> Iterator[str]:
    """Sync the study of this name, or every study that was tracked, and yield a line on what was done for each.

    The studies are sought in `storage`, or else under the mlruns/ folder `root`. `uri` overrides where their runs go.
    """
    stored_names = []
    n_synced = 0
    for store in _stores(root, storage):
        names_in_store = optuna.get_all_study_names(store.storage)
        stored_names += names_in_store
        # One name can have several generations: "loans", "loans#2" and so on.
        wanted_names = names_in_store if name is None else store.generations(name)
        for study in map(store.study, wanted_names):
            if name is not None or TRACKING in study.user_attrs:
                n_synced += 1
                yield _sync_study(study, store, _destination(study, root, uri))
    if not n_synced:
        raise _nothing_to_sync(root, name, storage, stored_names)


def _stores(root: Path, storage: str | None) -> Iterator[Store]:
    """The storage that the user named, or else each study's journal under `root`."""
    if storage is not None and "://" not in storage and not Path(storage).exists():
        raise FileNotFoundError(f"There is no journal file at {storage}.")
    if storage:
        yield Store.open(storage)
    else:
        yield from map(Store.open, sorted(root.glob(f"studies/*/{JOURNAL}")))


def _nothing_to_sync(root: Path, name: str | None, storage: str | None, stored_names: list[str]) -> ValueError:
    wanted = "No tracked study" if name is None else f"No study named {name!r}"
    place = "that storage" if storage else root
    if stored_names:
        advice = f"The studies there are {listed(stored_names)}."
    else:
        advice = "Run this where the study ran, or pass --storage."
    return ValueError(f"{wanted} is in {place}. {advice}")


def _destination(study: optuna.Study, root: Path, given_uri: str | None) -> Destination:
    """Where a study's runs go now: where it noted that they went, unless the user has named another store."""
    fields = dict(study.user_attrs.get(TRACKING, {}))
    fields.pop("key", None)
    former_uri = fields.pop("uri", None)
    was_tracked_in_root = bool(fields) and former_uri is None  # A store inside mlruns/ is noted without its URI.

    uri = given_uri
    if given_uri is None and not was_tracked_in_root:
        # The stored URI has no password, and the server may have moved, so the environment's comes first.
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        if not uri:
            uri = former_uri
    if not uri:
        uri = local_uri(root)

    if given_uri is not None and given_uri != former_uri:
        # Ids mean nothing in another store.
        fields["experiment_id"] = None
        fields["outer_run_id"] = None
    if not fields.get("experiment_id") and not fields.get("experiment_name"):
        fields["experiment_name"] = DEFAULT_EXPERIMENT
    return Destination(uri, **fields)


def _sync_study(study: optuna.Study, store: Store, destination: Destination) -> str:
    """Bring MLflow up to one study, and return a line that says so."""
    with WorkerRegistry(study, store.folder) as workers:
        workers.fail_stale_trials()  # A trial whose process has died would otherwise never get a run.
        with closing(Mirror(study, workers, destination, is_patient=True)) as mirror:
            if not mirror.update(status=None):
                mirror.raise_if_fault_will_last()
                cause = mirror.publisher.failure
                raise ConnectionError(f"MLflow at {destination.shown} could not be brought up to date: {cause}")
    n_trials = len(records.finished(study))
    run_id = mirror.writer.run_id
    return f"{study.study_name}: {n_trials} trials are in MLflow at {destination.shown}, under run {run_id}"
