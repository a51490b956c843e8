"""The speed and memory of each part, as ratios taken in one run. Run it while nothing else does.

python benchmarks/parts.py [PART ...] [--data FOLDER]

`pruning`, `metacost` and `letter` read tasks from --data. The other parts generate their data.
"""

import argparse
import contextlib
import multiprocessing
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from data import generated, geometric_mean, names, split, untracked
from threadpoolctl import threadpool_limits

import costopt
from costopt.decisions.modes import ThresholdMode
from costopt.search import scheduler

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")


def seconds(call, *arguments, clock=time.perf_counter):
    started = clock()
    call(*arguments)
    return clock() - started


def fastest(call, repeat=7, number=1):
    return min(timeit.repeat(call, repeat=repeat, number=number)) / number


@contextlib.contextmanager
def time_inside(owner, name, clock=time.perf_counter):
    """The total seconds spent in one function while the block runs."""
    original, spent = getattr(owner, name), [0.0]

    def timed(*arguments, **options):
        started = clock()
        try:
            return original(*arguments, **options)
        finally:
            spent[0] += clock() - started

    setattr(owner, name, timed)
    try:
        yield spent
    finally:
        setattr(owner, name, original)


def against_default(folder, tasks, seeds, **options):
    """Held-out cost and CPU time with these options, over those with the defaults."""
    rows = []
    for task in (split(folder, name, seed) for name in tasks for seed in seeds):
        row = {"task": task.name}
        for side, given in (("default", {}), ("changed", options)):
            search = untracked(task.costs, **given)
            row[f"{side} time"] = seconds(search.fit, task.X_train, task.y_train, clock=time.process_time)
            row[f"{side} cost"] = -search.score(task.X_test, task.y_test)
            row[f"{side} folds"] = search.cv_results_["folds"].mean()
        rows.append(row)
    means = pd.DataFrame(rows).groupby("task").mean().apply(geometric_mean)
    return {measure: means[f"changed {measure}"] / means[f"default {measure}"] for measure in ("cost", "time", "folds")}


def pruning(folder):
    off = against_default(folder, names("cost"), (3, 4, 5), pruner=None)
    yield f"on over off: time {1 / off['time']:.2f}, held-out cost {1 / off['cost']:.3f}"


def metacost(folder):
    quick_tasks = ("german_credit", "churn_modelling", "sick", "bank_marketing", "cmc")
    ratios = against_default(folder, quick_tasks, (3,), strategy="metacost")
    yield "over thresholding: held-out cost {cost:.3f}, time {time:.1f}, folds per trial {folds:.2f}".format(**ratios)


def timed_study(n_rows, seed, n_jobs=1):
    X, y, costs = generated(n_rows, 20)
    search = untracked(costs, n_jobs=n_jobs, random_state=seed)
    return seconds(search.fit, X, y), search.cv_results_["folds"].sum()


def cores(_):
    """Two widths give two different studies, so several seeds are summed.

    Virtual cores may share a real one, so two separate processes show the most that this machine can give.
    """
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pair:
        for n_rows, seeds in ((3_000, range(10)), (100_000, range(2))):
            one, two, apart = np.sum(
                [
                    [
                        timed_study(n_rows, seed),
                        timed_study(n_rows, seed, n_jobs=2),
                        np.mean(list(pair.map(timed_study, [n_rows] * 2, [seed] * 2)), axis=0),
                    ]
                    for seed in seeds
                ],
                axis=0,
            )
            yield (
                f"{n_rows:,} rows: two cores are {one[0] / two[0]:.2f} times as fast as one, and train "
                f"{two[1] / one[1]:.2f} times as many folds. Two separate processes reach {2 * one[0] / apart[0]:.2f}"
            )


def study_in(folder, n_rows, **options):
    X, y, costs = generated(n_rows, 20)
    with contextlib.chdir(folder):
        return seconds(untracked(costs, **options).fit, X, y)


def tracking(_):
    """Each study is in a new process, so it pays for importing MLflow. The database exists."""
    with tempfile.TemporaryDirectory() as scratch:
        apart(partial(study_in, scratch, 200, tracking=True, n_trials=1))
        for n_rows, n_jobs in ((3_000, 2), (100_000, 2), (100_000, 1)):
            studies = [partial(study_in, scratch, n_rows, n_jobs=n_jobs, random_state=seed) for seed in range(2)]
            off, on = np.mean([[apart(partial(one, tracking=on)) for on in (False, True)] for one in studies], axis=0)
            yield f"{n_rows:,} rows, n_jobs={n_jobs}: {on / off:.2f} times the untracked {off:.1f} s"


def start_up(_):
    commands = [Path(sys.executable).with_name("costopt"), "--help"], [sys.executable, "-c", "import click"]
    ours, least = (fastest(partial(subprocess.check_output, command), 20) for command in commands)
    yield f"costopt --help takes {ours / least:.2f} times as long as importing click"


def outage(_):
    X, y, costs = generated(3_000, 20)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), warnings.catch_warnings(action="ignore"):
        for fault in ("refuses connections", "hangs"):
            with socket.socket() as deaf:
                deaf.bind(("127.0.0.1", 0))
                if fault == "hangs":
                    deaf.listen()
                uri = f"http://127.0.0.1:{deaf.getsockname()[1]}"
                off = seconds(untracked(costs, n_trials=10).fit, X, y)
                on = seconds(untracked(costs, n_trials=10, tracking=uri).fit, X, y)
            yield f"a server that {fault} adds {on - off:.1f} s"


def thresholds(_):
    random = np.random.default_rng(0)
    scores = random.random(1_000_000)
    proba, y = np.column_stack([1 - scores, scores]), (random.random(len(scores)) < scores).astype(int)
    costs = costopt.CostMatrix.binary(1, fn=5, fp=1)
    tuning = fastest(lambda: costopt.tune_thresholds(y, proba, costs, classes=[0, 1]))
    yield f"two classes, 1,000,000 rows: {tuning / fastest(lambda: np.argsort(scores)):.1f} times one argsort"


def letter(folder):
    task = split(folder, "letter", 3)
    search = untracked(task.costs)
    with time_inside(ThresholdMode, "solve") as settling:
        whole = seconds(search.fit, task.X_train, task.y_train)
    proba = search.predict_proba(task.X_test[:3000])
    alone = seconds(lambda: costopt.tune_thresholds(task.y_test[:3000], proba, task.costs, classes=search.classes_))
    yield f"thresholds take {settling[0] / whole:.1%} of the study; tune_thresholds alone {alone / whole:.1%}"


def predict(_):
    values, y, costs = generated(100_000, 20)
    numbers = pd.DataFrame(values.astype(float)).add_prefix("x")
    mixed = numbers.assign(
        **{name: pd.Categorical(np.digitize(numbers[name], [-1, 0, 1]).astype(str)) for name in ("x3", "x9", "x12")}
    )
    for kind, X in (("numbers", numbers), ("numbers and categories", mixed)):
        model = untracked(costs, n_trials=1).fit(X[:5000], y[:5000]).best_estimator_
        for rows, number in ((X[:1], 50), (X, 1)):
            own = sum(
                fastest(partial(booster.inplace_predict, rows, validate_features=False), 5, number)
                for booster in model.boosters_
            )
            ours = fastest(partial(model.predict, rows), 5, number)
            yield f"{kind}, {len(rows):,} rows: {ours / own:.2f} times XGBoost's own time"


def explain(_):
    import xgboost

    X, y, costs = generated(25_000, 20)
    model = untracked(costs, n_trials=2).fit(X[:5000], y[:5000]).best_estimator_
    for rows, number in ((X[:1], 20), (X[20_000:], 1)):

        def own(rows=rows):
            pairs = zip(model.boosters_, model.transform(rows), strict=True)
            return [booster.predict(xgboost.DMatrix(values), pred_contribs=True) for booster, values in pairs]

        theirs, *ours = (
            fastest(call, 3, number) for call in (own, partial(model.explain, rows), partial(model.reasons, rows))
        )
        yield f"{len(rows):,} rows, over pred_contribs: explain {ours[0] / theirs:.2f}, reasons {ours[1] / theirs:.2f}"


def distant(_):
    from proxy import proxy

    X, y, costs = generated(3_000, 20)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        from costopt.tracking.ui.server import serve_ui

        os.environ["MLFLOW_ARTIFACTS_DESTINATION"] = f"{scratch}/artifacts"
        with serve_ui(f"sqlite:///{scratch}/server.db", None) as (address, _server):
            untracked(costs, n_trials=1, tracking=address).fit(X, y)
            yield f"untracked: {seconds(untracked(costs).fit, X, y):.1f} s"
            for delay in (0, 0.2, 0.5):
                with proxy(int(address.rpartition(":")[2]), delay) as far:
                    taken = seconds((search := untracked(costs, tracking=far.uri)).fit, X, y)
                yield f"{delay} s away: {len(far.requests)} requests, {taken:.1f} s, model {search.model_uri_}"


def allocate(_):
    X, y, _ = generated(1_000_000, 20)
    cells = [[0, 0.3, 0.2, 2], [8, 0.3, 2, 0]]
    costs = costopt.CostMatrix(cells, rows="true", actions=["approve", "review", "call", "decline"])
    model, random = untracked(costs, n_trials=5, n_jobs=2).fit(X[:10_000], y[:10_000]), np.random.default_rng(0)
    day, minutes, predicting = np.arange(len(X)) // 1000, random.lognormal(size=len(X)), seconds(model.predict, X)
    three = {"review": 50_000, "call": 80_000, "decline": 20_000}
    for kind, capacity, options in (
        ("one cap", {"review": 50_000}, {}),
        ("three caps", three, {}),
        ("three caps on each of 1,000 days", {action: most // 1000 for action, most in three.items()}, {"per": day}),
        ("one cap on sizes", {"review": 50_000}, {"size": minutes}),
        ("three caps on sizes", three, {"size": minutes}),
    ):
        taken = seconds(partial(model.allocate, X, capacity, **options))
        yield f"1,000,000 rows, {kind}: {taken / predicting:.2f} times the time of predict ({predicting:.1f} s)"


def peak_bytes():
    """Linux only. getrusage would give a new process its parent's peak."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def one_study(n_rows, n_trials, fixed):
    """Seconds, and peak memory above the imports in tables, with the table itself counted."""
    untracked(costopt.CostMatrix.binary(1, fn=5, fp=1), n_trials=1).fit(*generated(200, 10)[:2])
    before = peak_bytes()
    X, y, costs = generated(n_rows, 50)
    taken = seconds(untracked(costs, n_trials=n_trials, n_jobs=2, search_space=fixed).fit, X, y)
    return taken, (peak_bytes() - before) / X.nbytes


def in_new_process(n_rows, n_trials, **fixed):
    return apart(one_study, n_rows, n_trials, fixed)


def read_once(path, ours):
    """Seconds, and peak bytes above the imports, from a file to typed columns."""
    from costopt.data.io.csv import Dialect
    from costopt.data.io.files import open_table
    from costopt.data.schema.schema import Schema
    from costopt.data.schema.type_inference import Stated

    def read():
        with open_table(Path(path), Dialect()) as file:
            Schema.fit(file.read(file.names), None, Stated().in_file(file.source, file.names))

    before = peak_bytes()
    return seconds(read if ours else partial(pd.read_csv, path)), peak_bytes() - before


def predict_once(model, path):
    from costopt.cli.main import main

    warnings.simplefilter("ignore")
    main(["predict", model, path, "--out", f"{path}.out"], standalone_mode=False)
    return peak_bytes()


def apart(call, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(call, *arguments).result()


def timestamps(_):
    from costopt.data.schema.schema import Schema

    moments = pd.Timestamp("2020") + pd.to_timedelta(np.random.default_rng(0).integers(0, 10**8, 300_000), "s")
    text = pd.Series(moments).astype(str).str.replace(" ", "T")
    for name, cells in {"no zone": text, "an offset": text + "+02:00", "dtype object": text.astype(object)}.items():
        encode = partial(Schema.fit(cells.to_frame()).encoder.transform, cells.to_frame())
        ours, theirs = (
            min(seconds(one, clock=time.process_time) for _ in range(5))
            for one in (encode, partial(pd.to_datetime, cells))
        )
        yield f"{name}: {ours / theirs:.2f} times pd.to_datetime"


def reader(_):
    values, y, costs = generated(300_000, 30)
    numbers = pd.DataFrame(values.astype(float)).add_prefix("x")
    mixed = numbers.round(2)
    for name in mixed.columns[:10]:
        mixed[name] = (mixed[name] * 10).astype(int)
    for name in mixed.columns[10:20]:
        mixed[name] = "level " + (mixed[name] * 3).astype(int).astype(str)
    with tempfile.TemporaryDirectory() as folder:
        for kind, table in (("floats", numbers), ("floats, whole numbers and text", mixed)):
            table.to_csv(path := f"{folder}/table.csv", index=False)
            ours, theirs = (np.min([apart(read_once, path, one) for _ in range(5)], axis=0) for one in (True, False))
            yield "{}: {:.2f} times the time of pd.read_csv, and {:.2f} times its memory".format(kind, *ours / theirs)
        untracked(costs, n_trials=1).fit(mixed[:3000], y[:3000]).best_estimator_.save(model := f"{folder}/model")
        pd.concat([mixed] * 4).to_csv(longer := f"{folder}/longer.csv", index=False)
        growth = apart(predict_once, model, longer) / apart(predict_once, model, path)
        yield f"costopt predict on four times the rows: {growth:.2f} times the peak memory"


def rows(_):
    """More rows support more rounds, so the rows' own part is measured with the rounds fixed."""
    for rounds, fixed in (("early stopping", {}), ("100 rounds", {"n_estimators": 100})):
        small, small_peak = in_new_process(100_000, 3, **fixed)
        large, peak = in_new_process(1_000_000, 3, **fixed)
        yield (
            f"3 trials with {rounds}, 1,000,000 rows over 100,000: {large / small:.1f} times the time ({large:.0f} s), "
            f"and a peak of {peak:.1f} tables ({small_peak:.1f} on 100,000 rows)"
        )


def memory_by_trials(_):
    """XGBoost's histograms grow with depth, and more trials reach deeper trees, so it is measured at one depth too."""
    for depth, fixed in (("searched", {}), ("6", {"max_depth": 6})):
        (_, few), (_, many) = (in_new_process(20_000, n_trials, **fixed) for n_trials in (4, 40))
        yield f"20,000 rows, depth {depth}: peak memory at 40 trials is {many / few:.2f} times that at 4"


def trials(_):
    X, y, costs = generated(3_000, 20)
    few, many = np.sum(
        [[seconds(untracked(costs, n_trials=n, random_state=seed).fit, X, y) for n in (50, 500)] for seed in range(2)],
        axis=0,
    )
    yield f"500 trials over 50: {many / few:.1f} times the time"


def dask(_):
    from distributed import Client, LocalCluster

    X, y, costs = generated(100_000, 20)
    taken = {}
    for n_workers in (1, 2):
        with (
            LocalCluster(
                n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            ) as cluster,
            Client(cluster) as client,
        ):
            untracked(costs, client=client, n_trials=4).fit(X[:500], y[:500])
            search = untracked(costs, client=client)
            # The process's CPU time includes the scheduler's, which runs in it.
            with time_inside(scheduler.TrialScheduler, "run", time.process_time) as coordinating:
                taken[n_workers] = seconds(search.fit, X, y)
        if n_workers == 1:
            own, per_trial = coordinating[0] / 50, taken[1] / 50
    yield f"100,000 rows: two workers are {taken[1] / taken[2]:.2f} times as fast as one"
    yield f"a trial takes {per_trial:.2f} s of a worker and {own * 1000:.0f} ms of the coordinator"
    yield f"so the coordinator can keep {per_trial / own:.0f} workers busy"


def gpu(_):
    import xgboost

    X, y, costs = generated(3_000_000, 50)
    on_gpu, on_cpu = (untracked(costs, device=device, n_jobs=None, n_trials=8) for device in ("cuda", "cpu"))
    taken = seconds(on_gpu.fit, X, y)
    yield f"{seconds(on_cpu.fit, X, y) / taken:.1f} times as fast as all CPU cores"
    rounds = round(np.nanmean(on_gpu.cv_results_["rounds"]))
    wrapper = xgboost.XGBClassifier(device="cuda", n_estimators=rounds, max_depth=on_gpu.best_params_["max_depth"])
    one_fold = seconds(lambda: wrapper.fit(X[600_000:], y[600_000:]).predict_proba(X[:600_000]))
    yield f"{one_fold * on_gpu.cv_results_['folds'].sum() / taken:.1f} times as fast as refitting XGBClassifier"


GENERATED = (
    cores,
    tracking,
    start_up,
    distant,
    outage,
    thresholds,
    predict,
    explain,
    allocate,
    reader,
    timestamps,
    rows,
    memory_by_trials,
    trials,
    dask,
)
PARTS = {part.__name__: part for part in (*GENERATED, pruning, metacost, letter, gpu)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--data", help="the folder of the tasks' CSV files")
    given = parser.parse_args()
    with threadpool_limits(1, "blas"):
        for name in given.parts or [part.__name__ for part in GENERATED]:
            for line in PARTS[name](given.data):
                print(f"{name}: {line}", flush=True)
