"""Whether constraints hold on new rows, and what they cost, by default and with confidence=0.95.

python benchmarks/constraints.py FOLDER [--seeds 20] [--out FILE]

Each study has 2,000 training rows and 5 trials, and is judged on up to 10,000 other rows of its task.
"""

import argparse
import inspect
import itertools
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from data import split, untracked
from sklearn.model_selection import TimeSeriesSplit

from costopt import MaxRate, MinPrecision, MinRecall
from costopt.learners.trainer import Trainer

# The class to catch, and a precision that its cheapest model lacks but can reach.
TASKS = {
    "churn_modelling": (1, 0.6),
    "taiwan_default": (1, 0.5),
    "bank_marketing": ("yes", 0.35),
    "vowels": ("vowel", 0.85),
    "give_me_some_credit": (1, 0.3),
    "satimage": ("damp_grey_soil", 0.75),
}
N_TRAIN, N_TEST, GROUP_SIZE = 2000, 10_000, 3


def in_groups(task, seed):
    """Like a customer's rows, those of a group share a label and are alike. New rows come from new groups."""
    X, y = pd.concat([task.X_train, task.X_test]), pd.concat([task.y_train, task.y_test])
    numbers = X.drop(columns=task.costs.columns).select_dtypes("number").rank().sum(axis=1)
    groups = np.argsort(np.lexsort((numbers, pd.factorize(y)[0]))) // GROUP_SIZE
    is_train = np.random.default_rng(seed).permutation(groups.max() + 1)[groups] < N_TRAIN // GROUP_SIZE
    return X[is_train], y[is_train], X[~is_train], y[~is_train], groups[is_train]


def runs_of(folder, name, kind, seed):
    task, (label, precision) = split(folder, name, seed, N_TRAIN), TASKS[name]
    rows = in_groups(task, seed) if kind == "grouped" else (task.X_train, task.y_train, task.X_test, task.y_test, None)
    X, y, new_X, new_y, groups = rows
    new = np.random.default_rng(seed).permutation(len(new_y))[:N_TEST]
    options = {"cv": TimeSeriesSplit(5) if kind == "time" else 5, "n_trials": 5, "random_state": seed}

    # A fold's fit depends on its request alone, so the studies on these rows can share them.
    fit, fits = Trainer.fit, {}

    def fit_once(trainer, request, *rest):
        if repr(request) not in fits:
            fits[repr(request)] = fit(trainer, request, *rest)
        return fits[repr(request)]

    Trainer.fit, runs = fit_once, []
    modes = [None, 0.95] if "confidence" in inspect.signature(MaxRate).parameters else [None]
    for (make, limit), confidence in itertools.product(
        ((MaxRate, 0.08), (MinRecall, 0.9), (MinPrecision, precision)), modes
    ):
        run = {"task": name, "split": kind, "seed": seed, "constraint": make.__name__, "confidence": confidence or 0}
        search = untracked(
            task.costs,
            constraints=[make(label, limit, **({"confidence": confidence} if confidence else {}))],
            **options,
        )
        try:
            with warnings.catch_warnings(action="ignore"):
                found = search.fit(X, y, groups=groups).evaluate(new_X.iloc[new], new_y.iloc[new])
        except ValueError as error:
            if "cannot be" not in str(error):
                raise
            runs.append(run | {"refused": 1})
            continue
        room = (found.constraints.value.iloc[0] - limit) * (-1 if make is MaxRate else 1)
        binds = search.best_estimator_.rule_.prices is not None
        runs.append(
            run
            | {
                "refused": 0,
                "room": room,
                "held": float(room >= 0),
                "binds": binds,
                "cost": found.cost / found.baseline_cost,
            }
        )
    Trainer.fit = fit
    return runs


def summary(runs):
    """`room` is how far the safe side of the limit a run was. `cost` is over the cheapest constant decision's."""
    keys = ["confidence", "constraint", "split"]
    by_task = runs.groupby([*keys, "task"])[["room", "binds"]].mean().astype(float)
    # Where the cheapest model meets a limit anyway, it should not be moved up to it.
    rooms = by_task.room[(by_task.binds > 0.5) | (by_task.room < 0)].groupby(keys).agg(["mean", "min", "max"])
    return rooms.add_prefix("room ").join(runs.groupby(keys)[["held", "refused", "cost"]].mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--out", help="a CSV file for every run")
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    jobs = [
        (given.folder, name, kind, seed) for seed in seeds for name in TASKS for kind in ("shuffled", "grouped", "time")
    ]
    with ProcessPoolExecutor() as processes:
        runs = pd.DataFrame(itertools.chain.from_iterable(processes.map(runs_of, *zip(*jobs, strict=True))))
    if given.out:
        runs.to_csv(given.out, index=False)
    print(summary(runs).to_string(float_format="{:.3f}".format))
