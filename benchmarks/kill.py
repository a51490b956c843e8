"""Kill a tracked study at random moments, run the same script again each time, and check that nothing was lost.

python benchmarks/kill.py [--kills 50] [--imported]

Each study has a new folder, so the early kills fall while MLflow creates its database. With --imported, MLflow is
imported beforehand, and not while the first trials run.
"""

import argparse
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

N_TRIALS = 16


def run_study(folder, name):
    """The script that is killed. When it is run again, it goes on with the same study."""
    os.chdir(folder)
    from data import generated

    from costopt import CostSearchCV

    X, y, costs = generated(1500, 10)
    search = CostSearchCV(costs, study_name=name, n_trials=N_TRIALS, n_jobs=2, verbose=0).fit(X, y)
    assert search.model_uri_ is not None
    assert search.estimated_cost_.low < search.estimated_cost_.high
    assert len(search.predict(X)) == len(X)


def stored_study(folder, name):
    """The Optuna study in the folder, or None if the script was killed before it made one."""
    from costopt.search.storage.store import JOURNAL, Store, study_folder

    journal = study_folder(folder / "mlruns", name) / JOURNAL
    if not journal.exists():
        return None
    store = Store.open(journal)
    if not store.generations(name):
        return None
    return store.study(name)


def finished_trials(study):
    """The state, the parameters and the value of each complete or pruned trial, by its number."""
    if study is None:
        return {}
    finished = {}
    for trial in study.trials:
        if trial.state.name in ("COMPLETE", "PRUNED"):
            finished[trial.number] = (trial.state.name, trial.params, trial.value)
    return finished


def mlflow_runs(folder, study):
    """The study's parent run and the runs of its trials."""
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{folder}/mlruns/mlflow.db")
    experiment = client.get_experiment_by_name("costopt")
    key = study.user_attrs["costopt:tracking"]["key"]
    return client.search_runs([experiment.experiment_id], f"tags.`costopt.study_key` = '{key}'")


def faults_in(folder, name, seen_trials):
    """What is wrong with a finished study, given every trial that was seen finished after any kill."""
    study = stored_study(folder, name)
    final_trials = finished_trials(study)
    distinct_params = {str(params) for _, params, _ in final_trials.values()}

    runs = mlflow_runs(folder, study)
    logged = Counter(run.data.tags.get("costopt.trial", "parent") for run in runs)
    wanted = Counter(str(trial.number) for trial in study.trials)
    wanted["parent"] = 1

    n_running_trials = sum(not trial.state.is_finished() for trial in study.trials)
    n_running_runs = sum(run.info.status == "RUNNING" for run in runs)
    return Counter(
        lost=sum(final_trials.get(number) != trial for number, trial in seen_trials.items()),
        repeated=len(final_trials) - len(distinct_params),
        miscounted=abs(len(final_trials) - N_TRIALS),
        left_running=n_running_trials + n_running_runs,
        runs_missing_or_extra=(logged - wanted).total() + (wanted - logged).total(),
    )


def preloaded_context(with_mlflow):
    """A maker of processes that start with their imports done, so that the kills land in the study's own work."""
    modules = ["costopt.estimators.search_cv", "costopt.tracking.callback", "costopt.reporting.report"]
    if with_mlflow:
        modules.append("mlflow.store.tracking.sqlalchemy_store")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(modules)
    return context


def run_until_killed(context, script, folder, seconds=None):
    """Run the study that is named after the folder, and kill it after `seconds`. Say whether it finished first."""
    folder.mkdir(exist_ok=True)
    process = context.Process(target=script, args=(folder, folder.name))
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    if process.exitcode > 0:  # A process that was killed has a negative code.
        raise RuntimeError(f"The study {folder.name} failed after a kill.")
    return process.exitcode == 0


def kill_repeatedly(root, n_kills, script=run_study, seed=0, imported=True):
    """Each study is killed until it finishes, and then another starts. Gives the faults, and the number of studies."""
    context = preloaded_context(with_mlflow=imported)
    run_until_killed(context, script, Path(root, "warm-up"))
    started = time.monotonic()
    run_until_killed(context, script, Path(root, "timed"))
    study_seconds = time.monotonic() - started

    chance = random.Random(seed)
    faults = Counter()
    n_killed = 0
    n_studies = 0
    while n_killed < n_kills:
        folder = Path(root, f"study-{n_studies}")
        n_studies += 1
        seen_trials = {}
        while True:
            seconds = None
            if n_killed < n_kills:
                # The power favours early kills, so that a study is killed several times, up to its last upload.
                seconds = study_seconds * chance.random() ** 1.5
            if run_until_killed(context, script, folder, seconds):
                break
            n_killed += 1
            # A trial is remembered as it was first seen, so that any later change to it counts as a loss.
            seen_trials = finished_trials(stored_study(folder, folder.name)) | seen_trials
        faults.update(faults_in(folder, folder.name, seen_trials))
    return faults, n_studies


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--imported", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        faults, n_studies = kill_repeatedly(scratch, given.kills, imported=given.imported)
    print(f"{given.kills} kills over {n_studies} studies: {dict(faults)}")
    if faults.total() > 0:
        sys.exit(1)


if __name__ == "__main__":
    main()
