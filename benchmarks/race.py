"""Held-out cost and CPU time of the first contender over each of the others.

python benchmarks/race.py FOLDER costopt optuna_joint optuna_logloss flaml --out race.csv

FOLDER holds one CSV file for each task in tasks.json. The peers need `pip install flaml optuna-integration`.
Rows already in --out are not run again.
"""

import argparse
import itertools
import time
import warnings
from pathlib import Path

import pandas as pd
from data import geometric_mean, names, split
from peers import CONTENDERS
from threadpoolctl import threadpool_limits

from costopt import mean_cost

COLUMNS = ["contender", "task", "seed", "cost", "seconds"]


def run_contender(contender, task, seed):
    """The values of `COLUMNS` for one run on one thread, or None if the contender cannot take the task."""
    started = time.process_time()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        decisions = CONTENDERS[contender](task, seed)
    seconds = time.process_time() - started
    if decisions is None:
        return None
    cost = mean_cost(task.y_test, decisions, task.costs, X=task.X_test)
    return [contender, task.name, seed, cost, seconds]


def run(folder, contenders, tasks, seeds, n_rows, out):
    """Add the runs that the file `out` lacks, saving each as it ends. Give all its lines for these tasks and seeds."""
    lines = []
    if out.exists():
        lines = pd.read_csv(out)[COLUMNS].to_numpy().tolist()
    for seed, name, contender in itertools.product(seeds, tasks, contenders):
        if any(line[:3] == [contender, name, seed] for line in lines):
            continue
        new_line = run_contender(contender, split(folder, name, seed, n_rows), seed)
        if new_line is not None:
            lines.append(new_line)
            pd.DataFrame(lines, columns=COLUMNS).to_csv(out, index=False)
    results = pd.DataFrame(lines, columns=COLUMNS)
    return results[results.task.isin(tasks) & results.seed.isin(seeds)]


def ratio(results, measure, subject, peer):
    """The subject's cost or seconds over the peer's: a geometric mean over tasks, on the splits that both ran."""
    by_split = results.pivot(index=["task", "seed"], columns="contender", values=measure)
    paired = by_split[[subject, peer]].dropna()
    means = paired.groupby("task").mean()
    return geometric_mean(means[subject] / means[peer])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("contenders", nargs="+", choices=CONTENDERS)
    parser.add_argument("--suite", choices=["cost", "raw", "practice", "unseen"], default="cost")
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--rows", type=int, help="the most training rows; use a new --out with it")
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()

    tasks = given.tasks
    if tasks is None:
        tasks = names(given.suite)
    results = run(given.folder, given.contenders, tasks, given.seeds, given.rows, given.out)
    print(results.pivot_table(index="task", columns="contender", values="cost").round(4).to_string())
    subject, *peers = given.contenders
    for peer in peers:
        cost_ratio = ratio(results, "cost", subject, peer)
        time_ratio = ratio(results, "seconds", subject, peer)
        print(f"{subject} over {peer}: cost {cost_ratio:.3f}, time {time_ratio:.3f}")


if __name__ == "__main__":
    main()
