"""Bias, coverage and width of estimated_cost_, against the same model's cost on a large held-out set.

python benchmarks/estimate.py FOLDER --rows 600 [--seeds 10] [--heavy] [--companions] [--jobs 1]

--heavy replaces the tasks by generated ones, whose costs grow with a heavy-tailed amount.
"""

import argparse
import itertools
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from data import generated, split, split_after, untracked

from costopt import Column, CostMatrix

# These have at least 3,000 rows left over after 3,000 are taken for training, or 2,000 for page_blocks.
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

# How the amounts of each generated task are drawn.
HEAVY = {
    "lognormal, sigma 1.5": lambda random, n_rows: random.lognormal(2, 1.5, n_rows),
    "lognormal, sigma 2": lambda random, n_rows: random.lognormal(2, 2, n_rows),
    "Pareto, index 1.8": lambda random, n_rows: 1 + random.pareto(1.8, n_rows),
}
N_GENERATED_TEST = 100_000


def heavy_tailed(name, seed, n_rows):
    """A generated task, in which a miss costs the row's amount and a false alarm a tenth of it."""
    values, y, _ = generated(n_rows + N_GENERATED_TEST, 10, seed)
    amounts = HEAVY[name](np.random.default_rng(seed + 1), len(y))
    X = pd.DataFrame(values).add_prefix("x").assign(amount=amounts)
    costs = CostMatrix.binary(1, fn="amount", fp=Column("amount", times=0.1))
    return split_after(n_rows, name, X, y, costs)


def run_study(folder, name, seed, n_rows, companions):
    """One study's estimate and its best trial's cost, beside its cost on the test rows."""
    if name in HEAVY:
        task = heavy_tailed(name, seed, n_rows)
    else:
        task = split(folder, name, seed, n_rows)
    search = untracked(task.costs, random_state=seed, companions=companions).fit(task.X_train, task.y_train)
    estimate = search.estimated_cost_
    return {
        "task": name,
        "seed": seed,
        "held_out": -search.score(task.X_test, task.y_test),
        "best": search.best_cost_,
        "value": estimate.value,
        "low": estimate.low,
        "high": estimate.high,
    }


def summary(runs):
    """A line for each task, and their mean. Biases and widths are shares of the held-out cost."""
    runs = runs.assign(
        covered=runs.held_out.between(runs.low, runs.high),
        squared_error=(runs.value - runs.held_out) ** 2,
    )
    means = runs.groupby("task").mean()
    table = pd.DataFrame(
        {
            "best_cost_ bias": means.best / means.held_out - 1,
            "bias": means.value / means.held_out - 1,
            "coverage": means.covered,
            "width": (means.high - means.low) / means.held_out,
            # A 95% interval would need this width, if the errors were normal and their size known.
            "needed width": 2 * 1.96 * means.squared_error**0.5 / means.held_out,
        }
    )
    return pd.concat([table, table.mean().to_frame("mean").T])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--rows", type=int, required=True)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--heavy", action="store_true")
    parser.add_argument("--companions", action="store_const", const="auto")
    parser.add_argument("--jobs", type=int, default=1, help="the number of studies that run at once")
    given = parser.parse_args()

    seeds = range(given.first_seed, given.first_seed + given.seeds)
    task_names = HEAVY if given.heavy else TASKS
    with ProcessPoolExecutor(given.jobs) as processes:
        jobs = []
        for seed, name in itertools.product(seeds, task_names):
            jobs.append(processes.submit(run_study, given.folder, name, seed, given.rows, given.companions))
        runs = pd.DataFrame([job.result() for job in jobs])
    print(summary(runs).to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
