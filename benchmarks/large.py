"""A default study of a large table, over one plain XGBoost training on the same rows: its cost, time and memory.

python benchmarks/large.py FOLDER [TABLE...] [--rows 300000] [--jobs 1]
"""

import argparse
import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from data import Split, generated, split, untracked
from scipy.special import expit

from costopt import CostMatrix, mean_cost
from costopt.decisions.costs.matrix import cost_array

N_TEST = 50_000


def costs_with_miss(miss):
    return CostMatrix([[0, 1], [miss, 0]], rows="true", classes=[0, 1])


def numbers(n_rows):
    values, y, _ = generated(n_rows, 50)
    return pd.DataFrame(values.astype(float)).add_prefix("x"), pd.Series(y), costs_with_miss(5)


def orders(n_rows):
    """Ten amounts, four codes with long tails, two dates and a note of eight words."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.gamma(2, 40, (n_rows, 10)).round(2)).add_prefix("amount")
    log_odds = np.log1p(X.amount0) - np.log1p(X.amount1) - 4
    for name, n_levels in {"channel": 6, "town": 300, "shop": 3_000, "product": 15_000}.items():
        codes = random.zipf(1.2, n_rows) % n_levels
        X[name] = np.char.add(name[0], codes.astype(str))
        log_odds += random.normal(0, 0.5, n_levels)[codes]
    days_known = random.exponential(400, n_rows).round()
    X["ordered"] = pd.Timestamp("2024") + pd.to_timedelta(random.integers(600, size=n_rows), "D")
    X["joined"] = X.ordered - pd.to_timedelta(days_known, "D")
    vocabulary = np.array(["".join(letters) for letters in random.choice(list("aeioubdklmnrst"), (2_000, 6))])
    words = random.zipf(1.1, (n_rows, 8)) % len(vocabulary)
    X["note"] = list(map(" ".join, vocabulary[words]))
    log_odds += 1.5 * (days_known < 30) + random.normal(0, 0.3, len(vocabulary))[words].sum(axis=1)
    y = (random.random(n_rows) < expit(log_odds)).astype(int)
    return X, y, costs_with_miss(10)


GENERATED = {"numbers": numbers, "orders": orders}


def task_of(folder, name, n_rows):
    if name not in GENERATED:
        return split(folder, name, 0, n_rows)
    X, y, costs = GENERATED[name](n_rows + N_TEST)
    return Split(name, costs, X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:])


def study(task, n_jobs):
    return untracked(task.costs, n_jobs=n_jobs).fit(task.X_train, task.y_train).predict(task.X_test)


def booster(task, n_jobs):
    """It stops early on every tenth row, and decides by least expected cost. It cannot read dates or notes."""
    train = task.X_train.drop(columns=[*task.costs.columns, "ordered", "joined", "note"], errors="ignore")
    train = train.astype(dict.fromkeys(train.select_dtypes(exclude="number"), "category"))
    test = task.X_test[train.columns].astype(train.dtypes.to_dict())
    y = pd.Index(task.costs.classes).get_indexer(task.y_train)
    is_aside = np.arange(len(y)) % 10 == 0
    model = xgboost.XGBClassifier(
        n_estimators=2_000, learning_rate=0.1, early_stopping_rounds=20, enable_categorical=True, n_jobs=n_jobs
    )
    model.fit(train[~is_aside], y[~is_aside], eval_set=[(train[is_aside], y[is_aside])], verbose=False)
    expected = model.predict_proba(test)[:, None] @ cost_array(task.costs, task.X_test, len(test))
    return np.array(task.costs.actions)[expected[:, 0].argmin(axis=1)]


def measured(contender, folder, name, n_rows, n_jobs):
    """The cost, the seconds, and the rise in peak memory over the table's size. The memory needs Linux."""
    warnings.simplefilter("ignore")
    task = task_of(folder, name, n_rows)
    Path("/proc/self/clear_refs").write_text("5")  # This sets the peak back to the memory that is in use now.
    before = peak_bytes()
    started = time.perf_counter()
    decisions = contender(task, n_jobs)
    seconds = time.perf_counter() - started
    tables = (peak_bytes() - before) / task.X_train.memory_usage(deep=True).sum()
    return mean_cost(task.y_test, decisions, task.costs, X=task.X_test), seconds, tables


def peak_bytes():
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("tables", nargs="*", default=[*GENERATED, "give_me_some_credit", "bank_marketing", "diamonds"])
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--jobs", type=int, default=1)
    given = parser.parse_args()
    # Each run gets a new process, so that it cannot reuse an earlier one's memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in given.tables:
            arguments = (given.folder, name, given.rows, given.jobs)
            cost, seconds, tables = pool.submit(measured, study, *arguments).result()
            plain_cost, plain_seconds, plain_tables = pool.submit(measured, booster, *arguments).result()
            print(
                f"{name}: cost {cost:.4g}, which is {cost / plain_cost:.3f} of the booster's.",
                f"{seconds:.0f} s, which is {seconds / plain_seconds:.1f} boosters.",
                f"Memory of {tables:.1f} tables, and the booster's {plain_tables:.1f}.",
                flush=True,
            )
