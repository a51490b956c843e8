"""How a study's time and memory go with its cores, rows, trials and workers, and with a GPU."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from data import generated, untracked

from costopt.search.scheduler import TrialScheduler
from timings.measuring import in_new_process, peak_bytes, seconds, time_inside


def seconds_and_folds(n_rows, seed, n_jobs=1):
    """The time of a default study, and the number of folds that it trained."""
    X, y, costs = generated(n_rows, 20)
    search = untracked(costs, n_jobs=n_jobs, random_state=seed)
    taken = seconds(search.fit, X, y)
    return taken, search.cv_results_["folds"].sum()


def cores():
    """A study on two cores against one on one core. They are different studies, so several seeds are summed.

    Virtual cores may share a real one, so two separate processes show the most that the machine can give.
    """
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as two_processes:
        for n_rows, n_seeds in ((3_000, 10), (100_000, 2)):
            on_one_core = []
            on_two_cores = []
            side_by_side = []
            for seed in range(n_seeds):
                on_one_core.append(seconds_and_folds(n_rows, seed))
                on_two_cores.append(seconds_and_folds(n_rows, seed, n_jobs=2))
                jobs = [two_processes.submit(seconds_and_folds, n_rows, seed) for _ in range(2)]
                side_by_side.append(np.mean([job.result() for job in jobs], axis=0))
            one_core_seconds, one_core_folds = np.sum(on_one_core, axis=0)
            two_core_seconds, two_core_folds = np.sum(on_two_cores, axis=0)
            side_by_side_seconds, _ = np.sum(side_by_side, axis=0)
            yield (
                f"{n_rows:,} rows: two cores are {one_core_seconds / two_core_seconds:.2f} times as fast as one, "
                f"and train {two_core_folds / one_core_folds:.2f} times as many folds. "
                f"Two separate processes reach {2 * one_core_seconds / side_by_side_seconds:.2f}"
            )


def seconds_and_peak(n_rows, n_trials, search_space):
    """A study's time, and its peak memory above the imports over the table's size. The table itself is counted."""
    # A tiny study goes first, so that all the imports are done.
    tiny_X, tiny_y, costs = generated(200, 10)
    untracked(costs, n_trials=1).fit(tiny_X, tiny_y)
    bytes_before = peak_bytes()

    X, y, costs = generated(n_rows, 50)
    search = untracked(costs, n_trials=n_trials, n_jobs=2, search_space=search_space)
    taken = seconds(search.fit, X, y)
    return taken, (peak_bytes() - bytes_before) / X.nbytes


def rows():
    """Time and memory on ten times the rows. More rows support more rounds, so it is measured at fixed rounds too."""
    for rounds, search_space in {"early stopping": {}, "100 rounds": {"n_estimators": 100}}.items():
        small_seconds, small_peak = in_new_process(seconds_and_peak, 100_000, 3, search_space)
        large_seconds, large_peak = in_new_process(seconds_and_peak, 1_000_000, 3, search_space)
        yield (
            f"3 trials with {rounds}, 1,000,000 rows over 100,000: "
            f"{large_seconds / small_seconds:.1f} times the time ({large_seconds:.0f} s), "
            f"and a peak of {large_peak:.1f} tables ({small_peak:.1f} on 100,000 rows)"
        )


def memory_by_trials():
    """The memory of ten times the trials.

    XGBoost's histograms grow with depth, and more trials reach deeper trees, so it is measured at one depth too.
    """
    for depth, search_space in {"searched": {}, "6": {"max_depth": 6}}.items():
        _, peak_of_few = in_new_process(seconds_and_peak, 20_000, 4, search_space)
        _, peak_of_many = in_new_process(seconds_and_peak, 20_000, 40, search_space)
        growth = peak_of_many / peak_of_few
        yield f"20,000 rows, depth {depth}: peak memory at 40 trials is {growth:.2f} times that at 4"


def trials():
    """The time of ten times the trials."""
    X, y, costs = generated(3_000, 20)
    taken = {50: 0.0, 500: 0.0}
    for seed in range(2):
        for n_trials in taken:
            search = untracked(costs, n_trials=n_trials, random_state=seed)
            taken[n_trials] += seconds(search.fit, X, y)
    yield f"500 trials over 50: {taken[500] / taken[50]:.1f} times the time"


def seconds_a_trial_on_dask(n_workers, X, y, costs):
    """A trial's share of a study's time on a new cluster, and its share of the coordinator's CPU time."""
    from distributed import Client, LocalCluster

    cluster = LocalCluster(n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        untracked(costs, client=client, n_trials=4).fit(X[:500], y[:500])  # The workers do their imports here.
        search = untracked(costs, client=client)
        # The process's CPU time includes that of Dask's scheduler, which runs in it.
        with time_inside(TrialScheduler, "run", time.process_time) as coordinating:
            taken = seconds(search.fit, X, y)
    return taken / search.n_trials, coordinating.seconds / search.n_trials


def dask():
    """Two Dask workers against one, and how many a coordinator could feed."""
    X, y, costs = generated(100_000, 20)
    on_one_worker, coordinating = seconds_a_trial_on_dask(1, X, y, costs)
    on_two_workers, _ = seconds_a_trial_on_dask(2, X, y, costs)
    yield f"100,000 rows: two workers are {on_one_worker / on_two_workers:.2f} times as fast as one"
    yield f"a trial takes {on_one_worker:.2f} s of a worker and {coordinating * 1000:.0f} ms of the coordinator"
    yield f"so the coordinator can keep {on_one_worker / coordinating:.0f} workers busy"


def gpu():
    """A study on a GPU, against one on all the CPU's cores and against a new XGBClassifier for each fold."""
    import xgboost

    X, y, costs = generated(3_000_000, 50)
    on_gpu = untracked(costs, device="cuda", n_jobs=None, n_trials=8)
    on_cpu = untracked(costs, device="cpu", n_jobs=None, n_trials=8)
    gpu_seconds = seconds(on_gpu.fit, X, y)
    cpu_seconds = seconds(on_cpu.fit, X, y)
    yield f"{cpu_seconds / gpu_seconds:.1f} times as fast as all CPU cores"

    rounds = round(np.nanmean(on_gpu.cv_results_["rounds"]))
    plain = xgboost.XGBClassifier(device="cuda", n_estimators=rounds, max_depth=on_gpu.best_params_["max_depth"])
    n_held_out = len(y) // 5
    fold_seconds = seconds(lambda: plain.fit(X[n_held_out:], y[n_held_out:]).predict_proba(X[:n_held_out]))
    n_folds = on_gpu.cv_results_["folds"].sum()
    yield f"{fold_seconds * n_folds / gpu_seconds:.1f} times as fast as refitting XGBClassifier"
