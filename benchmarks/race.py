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


def run(folder, contenders, tasks, seeds, n_rows, out):
    rows = pd.read_csv(out)[COLUMNS].to_numpy().tolist() if out.exists() else []
    for seed, name, contender in itertools.product(seeds, tasks, contenders):
        if any(row[:3] == [contender, name, seed] for row in rows):
            continue
        task, started = split(folder, name, seed, n_rows), time.process_time()
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            decisions = CONTENDERS[contender](task, seed)
        taken = time.process_time() - started
        if decisions is not None:
            rows.append([contender, name, seed, mean_cost(task.y_test, decisions, task.costs, X=task.X_test), taken])
            pd.DataFrame(rows, columns=COLUMNS).to_csv(out, index=False)
    results = pd.DataFrame(rows, columns=COLUMNS)
    return results[results.task.isin(tasks) & results.seed.isin(seeds)]


def ratio(results, measure, subject, peer):
    """A geometric mean over tasks, of means over the splits that both ran."""
    paired = results.pivot(index=["task", "seed"], columns="contender", values=measure)[[subject, peer]].dropna()
    means = paired.groupby("task").mean()
    return geometric_mean(means[subject] / means[peer])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("contenders", nargs="+", choices=CONTENDERS)
    parser.add_argument("--suite", choices=["cost", "raw", "practice", "unseen"], default="cost")
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--rows", type=int, help="the most training rows; use a new --out with it")
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    found = run(given.folder, given.contenders, given.tasks or names(given.suite), given.seeds, given.rows, given.out)
    print(found.pivot_table(index="task", columns="contender", values="cost").round(4).to_string())
    first, *others = given.contenders
    for other in others:
        cost, taken = (ratio(found, measure, first, other) for measure in ("cost", "seconds"))
        print(f"{first} over {other}: cost {cost:.3f}, time {taken:.3f}")
