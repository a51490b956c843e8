"""Bias, coverage and width of estimated_cost_, against the same model's cost on a large held-out set.

python benchmarks/estimate.py FOLDER --rows 600 [--seeds 10] [--heavy] [--companions]

--heavy replaces the tasks by generated ones, whose costs grow with a heavy-tailed amount.
"""

import argparse
import itertools
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from data import Split, generated, split, untracked

from costopt import Column, CostMatrix

# Those with at least 3,000 rows left over after 3,000 are taken for training, or 2,000 for page_blocks.
TASKS = (
    "churn_modelling",
    "vowels",
    "bank_marketing",
    "taiwan_default",
    "tv_churn",
    "page_blocks",
    "mammography",
    "caravan",
    "satimage",
)


HEAVY = {
    "lognormal, sigma 1.5": lambda random, n: random.lognormal(2, 1.5, n),
    "lognormal, sigma 2": lambda random, n: random.lognormal(2, 2, n),
    "Pareto, index 1.8": lambda random, n: 1 + random.pareto(1.8, n),
}


def heavy_tailed(name, seed, n_rows):
    values, y, _ = generated(n_rows + 100_000, 10, seed)
    X = pd.DataFrame(values).add_prefix("x").assign(amount=HEAVY[name](np.random.default_rng(seed + 1), len(y)))
    costs = CostMatrix.binary(1, fn="amount", fp=Column("amount", times=0.1))
    return Split(name, costs, X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:])


def one_run(folder, name, seed, n_rows, companions):
    task = heavy_tailed(name, seed, n_rows) if name in HEAVY else split(folder, name, seed, n_rows)
    search = untracked(task.costs, random_state=seed, companions=companions).fit(task.X_train, task.y_train)
    held_out = -search.score(task.X_test, task.y_test)
    return {"task": name, "seed": seed, "held_out": held_out, "best": search.best_cost_, **vars(search.estimated_cost_)}


def summary(runs):
    runs = runs.assign(covered=runs.held_out.between(runs.low, runs.high), error=(runs.value - runs.held_out) ** 2)
    means = runs.groupby("task").mean()
    table = pd.DataFrame(
        {
            "best_cost_ bias": means.best / means.held_out - 1,
            "bias": means.value / means.held_out - 1,
            "coverage": means.covered,
            "width": (means.high - means.low) / means.held_out,
            # What a 95% interval would need, were the errors normal and their size known.
            "needed width": 2 * 1.96 * means.error**0.5 / means.held_out,
        }
    )
    return pd.concat([table, table.mean().to_frame("mean").T])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--rows", type=int, required=True)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--heavy", action="store_true")
    parser.add_argument("--companions", action="store_const", const="auto")
    given = parser.parse_args()
    pairs = itertools.product(range(given.first_seed, given.first_seed + given.seeds), HEAVY if given.heavy else TASKS)
    with ProcessPoolExecutor() as processes:
        jobs = [
            processes.submit(one_run, given.folder, name, seed, given.rows, given.companions) for seed, name in pairs
        ]
        runs = pd.DataFrame([job.result() for job in jobs])
    print(summary(runs).to_string(float_format="{:.1%}".format))
