"""Bias, coverage and width of estimated_cost_, against the same model's cost on rows that it never saw.

python benchmarks/estimate.py FOLDER --rows 600 [--seeds 10] [--heavy] [--companions] [--jobs 1]
python benchmarks/estimate.py FOLDER --suite cost --first-seed 0 --seeds 3

The tasks are nine that leave many test rows. --suite replaces them by a suite of tasks.json. --heavy replaces them by
generated ones, whose costs grow with a heavy-tailed amount.
"""

import argparse
import itertools
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from data import generated, names, split, split_after, untracked

from costopt import Column, CostMatrix
from costopt.decisions.costs.matrix import cost_array
from costopt.decisions.rule import row_costs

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


def costs_of_test_rows(search, task):
    """What the search's decision costs on each test row."""
    # The task's costs may name only the positive class. The model's name them all.
    matrix = search.best_estimator_.costs
    classes = pd.Index(matrix.classes)
    true_classes = classes.get_indexer(task.y_test)
    decisions = classes.get_indexer(search.predict(task.X_test))
    costs = cost_array(matrix, task.X_test)
    return pd.Series(row_costs(costs, true_classes, decisions))


def run_study(folder, name, seed, n_rows, companions):
    """One study's estimate and its best trial's cost, beside its cost on the test rows."""
    if name in HEAVY:
        task = heavy_tailed(name, seed, n_rows)
    else:
        task = split(folder, name, seed, n_rows)
    search = untracked(task.costs, random_state=seed, companions=companions).fit(task.X_train, task.y_train)
    estimate = search.estimated_cost_
    test_costs = costs_of_test_rows(search, task)
    return {
        "task": name,
        "seed": seed,
        "held_out": test_costs.mean(),
        "held_out_error": test_costs.sem(),
        "best": search.best_cost_,
        "value": estimate.value,
        "low": estimate.low,
        "high": estimate.high,
    }


def is_covered_within_test_error(runs):
    """Whether each interval holds the held-out cost, once it is widened by that cost's own 95% margin."""
    margin = 1.96 * runs.held_out_error
    # The two errors are independent, so their squares add up.
    low = runs.value - np.hypot(runs.value - runs.low, margin)
    high = runs.value + np.hypot(runs.high - runs.value, margin)
    return runs.held_out.between(low, high)


def summary(runs):
    """A line for each task, and their mean. Biases and widths are shares of the held-out cost."""
    runs = runs.assign(
        covered=runs.held_out.between(runs.low, runs.high),
        covered_within_test_error=is_covered_within_test_error(runs),
        squared_error=(runs.value - runs.held_out) ** 2,
    )
    means = runs.groupby("task").mean()
    table = pd.DataFrame(
        {
            "best_cost_ bias": means.best / means.held_out - 1,
            "bias": means.value / means.held_out - 1,
            "coverage": means.covered,
            "within test error": means.covered_within_test_error,
            "width": (means.high - means.low) / means.held_out,
            # A 95% interval would need this width, if the errors were normal and their size known.
            "needed width": 2 * 1.96 * means.squared_error**0.5 / means.held_out,
        }
    )
    return pd.concat([table, table.mean().to_frame("mean").T])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--rows", type=int, help="the most training rows, which --heavy needs")
    parser.add_argument("--suite", choices=["cost", "raw", "practice", "unseen"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--heavy", action="store_true")
    parser.add_argument("--companions", action="store_const", const="auto")
    parser.add_argument("--jobs", type=int, default=1, help="the number of studies that run at once")
    given = parser.parse_args()
    if given.heavy and given.rows is None:
        parser.error("--heavy needs --rows")

    seeds = range(given.first_seed, given.first_seed + given.seeds)
    if given.heavy:
        task_names = HEAVY
    elif given.suite:
        task_names = names(given.suite)
    else:
        task_names = TASKS
    with ProcessPoolExecutor(given.jobs) as processes:
        jobs = []
        for seed, name in itertools.product(seeds, task_names):
            jobs.append(processes.submit(run_study, given.folder, name, seed, given.rows, given.companions))
        runs = pd.DataFrame([job.result() for job in jobs])
    print(summary(runs).to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
