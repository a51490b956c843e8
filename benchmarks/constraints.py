"""Whether constraints hold on new rows, and what they cost, by default and with confidence=0.95.

python benchmarks/constraints.py FOLDER [--seeds 20] [--out FILE] [--jobs 1]

Each study has 2,000 training rows and 5 trials, and is judged on up to 10,000 other rows of its task.
"""

import argparse
import itertools
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
from data import Split, split, untracked
from sklearn.model_selection import TimeSeriesSplit

from costopt import MaxRate, MinPrecision, MinRecall
from costopt.decisions.constraints.bounds import UnmetConstraints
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
KINDS_OF_SPLIT = ("shuffled", "grouped", "time")
N_TRAIN = 2000
N_TEST = 10_000
N_TRIALS = 5
GROUP_SIZE = 3


def split_by_groups(task, seed):
    """The task split again so that its test rows come from new groups, and the groups of its training rows.

    Like a customer's rows, those of a group share a label and are alike.
    """
    X = pd.concat([task.X_train, task.X_test])
    y = pd.concat([task.y_train, task.y_test])

    # Rows are sorted by their label and then by the size of their numbers, and neighbours make a group.
    sizes = X.drop(columns=task.costs.columns).select_dtypes("number").rank().sum(axis=1)
    label_codes, _ = pd.factorize(y)
    order = np.lexsort((sizes, label_codes))
    groups = np.argsort(order) // GROUP_SIZE

    place_of_group = np.random.default_rng(seed).permutation(groups.max() + 1)
    is_train = place_of_group[groups] < N_TRAIN // GROUP_SIZE
    regrouped = Split(task.name, task.costs, X[is_train], X[~is_train], y[is_train], y[~is_train])
    return regrouped, groups[is_train]


def sharing_fits():
    """A context in which each fold is trained once. A fit depends on its request alone, if the rows are the same."""
    real_fit = Trainer.fit
    fits = {}

    def fit_once(trainer, request, *arguments):
        key = repr(request)
        if key not in fits:
            fits[key] = real_fit(trainer, request, *arguments)
        return fits[key]

    return patch.object(Trainer, "fit", fit_once)


def outcome_of(constraint, task, groups, cv, seed):
    """How a study with this constraint fares on the test rows.

    `room` is how far it is on the safe side of the limit. `cost` is over the cheapest constant decision's.
    """
    search = untracked(task.costs, constraints=[constraint], cv=cv, n_trials=N_TRIALS, random_state=seed)
    try:
        with warnings.catch_warnings(action="ignore"):
            search.fit(task.X_train, task.y_train, groups=groups)
            evaluation = search.evaluate(task.X_test, task.y_test)
    except UnmetConstraints:
        return {"refused": 1}

    reached = evaluation.constraints.value.iloc[0]
    if isinstance(constraint, MaxRate):
        room = constraint.value - reached
    else:
        room = reached - constraint.value
    return {
        "refused": 0,
        "room": room,
        "held": float(room >= 0),
        "binds": search.best_estimator_.rule_.prices is not None,
        "cost": evaluation.cost / evaluation.baseline_cost,
    }


def runs_of(folder, name, kind, seed):
    """A line for each constraint and confidence, on one split of one task."""
    task = split(folder, name, seed, N_TRAIN)
    groups = None
    if kind == "grouped":
        task, groups = split_by_groups(task, seed)
    judged = np.random.default_rng(seed).permutation(len(task.y_test))[:N_TEST]
    task = replace(task, X_test=task.X_test.iloc[judged], y_test=task.y_test.iloc[judged])
    cv = TimeSeriesSplit(5) if kind == "time" else 5

    label, precision = TASKS[name]
    limits = {MaxRate: 0.08, MinRecall: 0.9, MinPrecision: precision}
    runs = []
    with sharing_fits():
        for constraint_class, limit in limits.items():
            for confidence in (None, 0.95):
                run = {"task": name, "split": kind, "seed": seed, "constraint": constraint_class.__name__}
                run["confidence"] = 0 if confidence is None else confidence
                constraint = constraint_class(label, limit, confidence=confidence)
                runs.append(run | outcome_of(constraint, task, groups, cv, seed))
    return runs


def summary(runs):
    """A line for each confidence, constraint and kind of split. The least and the most room are those of a task."""
    keys = ["confidence", "constraint", "split"]
    by_task = runs.groupby([*keys, "task"])[["room", "binds"]].mean().astype(float)
    # Where the cheapest model meets a limit anyway, the room that it leaves is no fault.
    is_at_limit = (by_task.binds > 0.5) | (by_task.room < 0)
    rooms = by_task.room[is_at_limit].groupby(keys).agg(["mean", "min", "max"])
    means = runs.groupby(keys)[["held", "refused", "cost"]].mean()
    return rooms.add_prefix("room ").join(means, how="right")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--out", help="a CSV file for every run")
    parser.add_argument("--jobs", type=int, default=1, help="the number of studies that run at once")
    given = parser.parse_args()

    seeds = range(given.first_seed, given.first_seed + given.seeds)
    lines = []
    with ProcessPoolExecutor(given.jobs) as processes:
        jobs = []
        for seed, name, kind in itertools.product(seeds, TASKS, KINDS_OF_SPLIT):
            jobs.append(processes.submit(runs_of, given.folder, name, kind, seed))
        for job in jobs:
            lines.extend(job.result())
    runs = pd.DataFrame(lines)
    if given.out:
        runs.to_csv(given.out, index=False)
    print(summary(runs).to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
