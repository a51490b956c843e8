"""A default study of a large table, over one plain XGBoost training on the same rows: its cost, time and memory.

python benchmarks/large.py FOLDER [TABLE...] [--rows 300000] [--jobs 1]

The memory can be measured only on Linux.
"""

import argparse
import time
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import xgboost
from data import costs_with_miss, generated, split, split_after, untracked
from scipy.special import expit
from timings.measuring import in_new_process, peak_bytes, reset_peak

from costopt import mean_cost
from costopt.decisions.costs.matrix import cost_array

N_TEST = 50_000


class Measurement(NamedTuple):
    cost: float
    seconds: float
    tables: float  # The rise in peak memory, over the training table's size.


def numbers(n_rows):
    """X, y and the costs of a table of fifty numbers."""
    values, y, _ = generated(n_rows, 50)
    X = pd.DataFrame(values.astype(float)).add_prefix("x")
    return X, pd.Series(y), costs_with_miss(5)


def orders(n_rows):
    """X, y and the costs of a table of ten amounts, four codes with long tails, two dates and a note of eight words."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.gamma(2, 40, (n_rows, 10)).round(2)).add_prefix("amount")
    log_odds = np.log1p(X.amount0) - np.log1p(X.amount1) - 4

    for name, n_levels in {"channel": 6, "town": 300, "shop": 3_000, "product": 15_000}.items():
        codes = random.zipf(1.2, n_rows) % n_levels
        X[name] = np.char.add(name[0], codes.astype(str))
        level_effects = random.normal(0, 0.5, n_levels)
        log_odds += level_effects[codes]

    days_known = random.exponential(400, n_rows).round()
    X["ordered"] = pd.Timestamp("2024") + pd.to_timedelta(random.integers(600, size=n_rows), "D")
    X["joined"] = X.ordered - pd.to_timedelta(days_known, "D")

    spellings = random.choice(list("aeioubdklmnrst"), (2_000, 6))
    vocabulary = np.array(["".join(letters) for letters in spellings])
    word_codes = random.zipf(1.1, (n_rows, 8)) % len(vocabulary)
    X["note"] = [" ".join(words) for words in vocabulary[word_codes]]
    word_effects = random.normal(0, 0.3, len(vocabulary))
    log_odds += 1.5 * (days_known < 30) + word_effects[word_codes].sum(axis=1)

    y = (random.random(n_rows) < expit(log_odds)).astype(int)
    return X, y, costs_with_miss(10)


GENERATED = {"numbers": numbers, "orders": orders}


def task_of(folder, name, n_rows):
    if name not in GENERATED:
        return split(folder, name, 0, n_rows)
    X, y, costs = GENERATED[name](n_rows + N_TEST)
    return split_after(n_rows, name, X, y, costs)


def study(task, n_jobs):
    """A default study's decisions on the test rows."""
    search = untracked(task.costs, n_jobs=n_jobs).fit(task.X_train, task.y_train)
    return search.predict(task.X_test)


def booster(task, n_jobs):
    """One booster's decisions of least expected cost. It stops early on every tenth row, and skips dates and notes."""
    train = task.X_train.drop(columns=[*task.costs.columns, "ordered", "joined", "note"], errors="ignore")
    text_columns = train.select_dtypes(exclude="number").columns
    train = train.astype(dict.fromkeys(text_columns, "category"))
    test = task.X_test[train.columns].astype(train.dtypes.to_dict())
    y = pd.Index(task.costs.classes).get_indexer(task.y_train)

    is_aside = np.arange(len(y)) % 10 == 0
    model = xgboost.XGBClassifier(
        n_estimators=2_000, learning_rate=0.1, early_stopping_rounds=20, enable_categorical=True, n_jobs=n_jobs
    )
    model.fit(train[~is_aside], y[~is_aside], eval_set=[(train[is_aside], y[is_aside])], verbose=False)

    proba = model.predict_proba(test)
    expected_costs = proba[:, None] @ cost_array(task.costs, task.X_test, len(test))  # By row, 1 and action.
    cheapest = expected_costs[:, 0].argmin(axis=1)
    return np.array(task.costs.actions)[cheapest]


def measure(contender, folder, name, n_rows, n_jobs):
    """Run `study` or `booster` on one table. The making of the table is not counted."""
    warnings.simplefilter("ignore")
    task = task_of(folder, name, n_rows)
    reset_peak()
    bytes_before = peak_bytes()
    started = time.perf_counter()
    decisions = contender(task, n_jobs)
    seconds = time.perf_counter() - started
    rise = peak_bytes() - bytes_before
    table_bytes = task.X_train.memory_usage(deep=True).sum()
    cost = mean_cost(task.y_test, decisions, task.costs, X=task.X_test)
    return Measurement(cost, seconds, rise / table_bytes)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("tables", nargs="*", default=[*GENERATED, "give_me_some_credit", "bank_marketing", "diamonds"])
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--jobs", type=int, default=1, help="the number of cores for the study and for the booster")
    given = parser.parse_args()
    for name in given.tables:
        ours = in_new_process(measure, study, given.folder, name, given.rows, given.jobs)
        plain = in_new_process(measure, booster, given.folder, name, given.rows, given.jobs)
        print(
            f"{name}: cost {ours.cost:.4g}, which is {ours.cost / plain.cost:.3f} of the booster's.",
            f"{ours.seconds:.0f} s, which is {ours.seconds / plain.seconds:.1f} boosters.",
            f"Memory of {ours.tables:.1f} tables, and the booster's {plain.tables:.1f}.",
            flush=True,
        )


if __name__ == "__main__":
    main()
