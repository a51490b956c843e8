"""Generated data, and tasks from a folder that you name. tasks.json lists the tasks and their makers."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.model_selection import train_test_split

from costopt import CostMatrix, CostSearchCV

TASKS = json.loads((Path(__file__).parent / "tasks.json").read_text())

# Few training rows make a run quick, and many test rows make it precise.
MOST_TRAIN = 3000
MOST_TEST = 20_000


@dataclass(frozen=True)
class Split:
    """A task's costs, its training rows and its test rows."""

    name: str
    costs: CostMatrix
    X_train: pd.DataFrame
    X_test: pd.DataFrame
    y_train: pd.Series
    y_test: pd.Series


def generated(n_rows, n_features, seed=0):
    """X, y and costs of 5 to 1, with label noise and a few interactions. Features after the tenth say nothing."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, n_features), dtype=np.float32)
    log_odds = (
        -2.5 + X[:, 0] + X[:, 1] * X[:, 2] + 2 * (X[:, 3] > 0.8) + np.sin(2 * X[:, 4]) + 0.3 * X[:, 5:10].sum(axis=1)
    )
    y = (random.random(n_rows) < expit(log_odds)).astype(int)
    return X, y, CostMatrix.binary(1, fn=5, fp=1)


def costs_with_miss(miss):
    """The costs of the classes 0 and 1, where a false alarm costs 1."""
    return CostMatrix([[0, 1], [miss, 0]], rows="true", classes=[0, 1])


def names(suite):
    """The names of the tasks in one suite of tasks.json."""
    return [name for name, task in TASKS.items() if task["suite"] == suite]


def read_table(folder, name):
    """The folder's CSV file of this name, which may be compressed."""
    for path in Path(folder).glob(f"{name}.csv*"):
        return pd.read_csv(path)
    raise FileNotFoundError(f"{folder} holds no {name}.csv.")


def read_task(folder, name):
    """X, y and the costs of a task in tasks.json."""
    task = TASKS[name]
    X = read_table(folder, name).drop(columns=task["drop"])
    y = X.pop(task["target"])
    return X, y, CostMatrix(task["costs"], rows="true", classes=task["classes"])


def split(folder, name, seed, most_train=None):
    """A random, stratified split of a task in tasks.json. At most two thirds of its rows are for training."""
    X, y, costs = read_task(folder, name)
    if most_train is None:
        most_train = TASKS[name].get("most_train", MOST_TRAIN)
    n_train = min(most_train, 2 * len(y) // 3)
    train, test = train_test_split(np.arange(len(y)), train_size=n_train, stratify=y, random_state=seed)
    test = test[:MOST_TEST]
    return Split(name, costs, X.iloc[train], X.iloc[test], y.iloc[train], y.iloc[test])


def split_after(n_train, name, X, y, costs):
    """The split that trains on the first `n_train` rows, and tests on the rest."""
    return Split(name, costs, X[:n_train], X[n_train:], y[:n_train], y[n_train:])


def untracked(costs, **options):
    """A quiet, seeded study on one core, which does not learn from the costs' columns. `options` override these."""
    defaults = {"ignore": costs.columns, "n_jobs": 1, "tracking": False, "verbose": 0, "random_state": 0}
    return CostSearchCV(costs, **(defaults | options))


def geometric_mean(values):
    return float(np.exp(np.log(values).mean()))
