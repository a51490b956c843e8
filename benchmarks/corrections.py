"""What each correction is worth: the same study, finished again with that one correction switched off.

python benchmarks/corrections.py FOLDER [--suites cost practice] [--seeds 0 1]

A correction that this cannot tell from nothing should be deleted. interval_corrections.py has those of the intervals.
"""

import argparse
import itertools
import warnings
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pandas as pd
from data import names, split, untracked

from costopt.decisions import modes
from costopt.search.final import estimate, finishing
from costopt.validation.scheme import Validation

NOTHING = "nothing"


def unshrunk(sample, theoretical, solved):
    return solved


def rounds_of_the_folds(trainer, settings, fits):
    return max(round(np.mean([fit.rounds for fit in fits])), 1)


SWITCHES = {
    NOTHING: nullcontext(),
    "shrinking the thresholds": patch.object(modes, "shrunk_to_evidence", unshrunk),
    "more rounds on all rows": patch.object(finishing, "rounds_on_all_rows", rounds_of_the_folds),
    "luck": patch.object(Validation, "luck", return_value=0.0),
    "the gain from averaging": patch.object(estimate, "gain_from_averaging", return_value=0.0),
    "the gain from fuller tables": patch.object(estimate, "gain_from_fuller_tables", return_value=0.0),
}


def results_of(task, seed):
    """Yield the cost on the test rows and the estimate, with every correction and then without each."""
    # With `warm_start`, another fit runs no more trials. It only makes the final model again.
    search = untracked(task.costs, random_state=seed, warm_start=True)
    for correction, switched_off in SWITCHES.items():
        with switched_off, warnings.catch_warnings(action="ignore"):
            search.fit(task.X_train, task.y_train)
        yield {
            "task": task.name,
            "seed": seed,
            "without": correction,
            "cost": -search.score(task.X_test, task.y_test),
            "estimate": search.estimated_cost_.value,
        }


def changes(results, measure):
    """How much leaving each correction out raises this measure, in percent, over all the studies."""
    logs = np.log(results.pivot(index=["task", "seed"], columns="without", values=measure))
    percents = 100 * logs.sub(logs[NOTHING], axis=0).drop(columns=NOTHING)
    columns = {
        "mean": percents.mean(),
        "standard error": percents.sem(),
        "median": percents.median(),
        "higher in": (percents > 0).sum(),
        "lower in": (percents < 0).sum(),
    }
    return pd.DataFrame(columns)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--suites", nargs="+", default=["cost", "practice", "raw"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    given = parser.parse_args()
    task_names = [name for suite in given.suites for name in names(suite)]
    rows = []
    for seed, name in itertools.product(given.seeds, task_names):
        rows += results_of(split(given.folder, name, seed), seed)
    for measure in ("cost", "estimate"):
        print(f"The {measure}, in percent:\n{changes(pd.DataFrame(rows), measure).round(2).to_string()}\n")
