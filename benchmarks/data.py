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


def generated(n_rows, n_features, seed=0):
    """Two classes at 5 to 1, with label noise, a few interactions, and many features that say nothing."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, n_features), dtype=np.float32)
    log_odds = (
        -2.5 + X[:, 0] + X[:, 1] * X[:, 2] + 2 * (X[:, 3] > 0.8) + np.sin(2 * X[:, 4]) + 0.3 * X[:, 5:10].sum(axis=1)
    )
    return X, (random.random(n_rows) < expit(log_odds)).astype(int), CostMatrix.binary(1, fn=5, fp=1)


@dataclass(frozen=True)
class Split:
    name: str
    costs: CostMatrix
    X_train: pd.DataFrame
    X_test: pd.DataFrame
    y_train: pd.Series
    y_test: pd.Series


def names(suite):
    return [name for name, task in TASKS.items() if task["suite"] == suite]


def split(folder, name, seed, most_train=None):
    """Few training rows, so that a run is quick, and many test rows, so that it is precise."""
    task = TASKS[name]
    X = pd.read_csv(next(Path(folder).glob(f"{name}.csv*"))).drop(columns=task["drop"])
    y = X.pop(task["target"])
    size = min(most_train or task.get("most_train", 3000), 2 * len(y) // 3)
    train, test = train_test_split(np.arange(len(y)), train_size=size, stratify=y, random_state=seed)
    test = test[:20_000]
    costs = CostMatrix(task["costs"], rows="true", classes=task["classes"])
    return Split(name, costs, X.iloc[train], X.iloc[test], y.iloc[train], y.iloc[test])


def untracked(costs, **options):
    return CostSearchCV(
        costs, **{"ignore": costs.columns, "n_jobs": 1, "tracking": False, "verbose": 0, "random_state": 0} | options
    )


def geometric_mean(values):
    return float(np.exp(np.log(values).mean()))
