"""Kill a tracked study at random moments, run the same script again each time, and check that nothing was lost.

python benchmarks/kill.py [--kills 50] [--imported]

Each study has a new folder, so the early kills fall while MLflow creates its database. With --imported, MLflow is
imported beforehand, and not while the first trials run.
"""

import argparse
import multiprocessing
import os
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

N_TRIALS = 16


def run_study(folder, name):
    os.chdir(folder)
    from data import generated

    from costopt import CostSearchCV

    X, y, costs = generated(1500, 10)
    search = CostSearchCV(costs, study_name=name, n_trials=N_TRIALS, n_jobs=2, verbose=0).fit(X, y)
    assert search.model_uri_ is not None and search.estimated_cost_.low < search.estimated_cost_.high
    assert len(search.predict(X)) == len(X)


def stored_study(folder, name):
    from costopt.search.storage.store import JOURNAL, Store, study_folder

    journal = study_folder(Path(folder) / "mlruns", name) / JOURNAL
    store = Store.open(journal) if journal.exists() else None
    return store.study(name) if store and store.generations(name) else None


def finished_trials(study):
    trials = study.trials if study else []
    return {
        one.number: (one.state.name, one.params, one.value)
        for one in trials
        if one.state.name in ("COMPLETE", "PRUNED")
    }


def faults_in(folder, name, seen):
    """What is wrong with a finished study, given every trial that was seen finished after any kill."""
    from mlflow import MlflowClient

    study = stored_study(folder, name)
    final = finished_trials(study)
    client = MlflowClient(f"sqlite:///{folder}/mlruns/mlflow.db")
    key = study.user_attrs["costopt:tracking"]["key"]
    runs = client.search_runs(
        [client.get_experiment_by_name("costopt").experiment_id], f"tags.`costopt.study_key` = '{key}'"
    )
    logged = Counter(run.data.tags.get("costopt.trial", "parent") for run in runs)
    wanted = Counter(["parent", *(str(trial.number) for trial in study.trials)])
    return Counter(
        lost=sum(final.get(number) != trial for number, trial in seen.items()),
        repeated=len(final) - len({str(params) for _, params, _ in final.values()}),
        miscounted=abs(len(final) - N_TRIALS),
        left_running=sum(not trial.state.is_finished() for trial in study.trials)
        + sum(run.info.status == "RUNNING" for run in runs),
        runs_missing_or_extra=(logged - wanted).total() + (wanted - logged).total(),
    )


def kill_repeatedly(root, n_kills, script=run_study, seed=0, imported=True):
    """Each study is killed until it finishes, and then another starts. Gives the faults, and the number of studies."""
    context = multiprocessing.get_context("forkserver")
    # With the imports done beforehand, the kills land in the study's own work.
    preloaded = ["costopt.estimators.search_cv", "costopt.tracking.callback", "costopt.reporting.report"]
    context.set_forkserver_preload(preloaded + ["mlflow.store.tracking.sqlalchemy_store"] * imported)
    faults = Counter()

    def attempt(name, seconds):
        (folder := Path(root, name)).mkdir(exist_ok=True)
        process = context.Process(target=script, args=(folder, name))
        process.start()
        process.join(seconds)
        process.kill()
        process.join()
        if process.exitcode > 0:
            raise RuntimeError(f"The study {name} failed after a kill.")
        return process.exitcode == 0

    attempt("warm-up", None)
    started = time.monotonic()
    attempt("timed", None)
    whole, chance = time.monotonic() - started, random.Random(seed)
    kills, n_studies = 0, 0
    while kills < n_kills:
        name, seen, n_studies = f"study-{n_studies}", {}, n_studies + 1
        # An earlier kill in each life lets a study be killed several times, in every phase up to its last upload.
        while not attempt(name, whole * chance.random() ** 1.5 if kills < n_kills else None):
            kills += 1
            seen = finished_trials(stored_study(Path(root, name), name)) | seen
        faults.update(faults_in(Path(root, name), name, seen))
    return faults, n_studies


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--imported", action="store_true")
    kills = (given := parser.parse_args()).kills
    with tempfile.TemporaryDirectory() as scratch:
        found, studies = kill_repeatedly(scratch, kills, imported=given.imported)
    print(f"{kills} kills over {studies} studies: {dict(found)}")
    raise SystemExit(found.total() > 0)
