"""What `estimate_base_rates` and `recalibrate` recover of retraining's saving, when the rarest class's odds change.

python benchmarks/base_rates.py FOLDER [--seeds 0 1]

The retrained study has the same training rows, weighted to the new mix. The new rows are the test rows, thinned to it.
`recalibrate` gets a third of those, and 500 at most, and all are judged on the rest.
"""

import argparse
import itertools
import warnings

import numpy as np
import pandas as pd
from data import geometric_mean, names, split, untracked


def costs_after_shifts(task, seed):
    rare, random = task.y_train.value_counts().idxmin(), np.random.default_rng(seed)
    stale = untracked(task.costs, random_state=seed).fit(task.X_train, task.y_train)
    for factor in (3, 1 / 3, 1):
        odds = np.where(task.y_test == rare, factor, 1)
        kept = random.random(len(odds)) < odds / odds.max()
        X, y = task.X_test[kept], task.y_test[kept]
        weights, few = np.where(task.y_train == rare, factor, 1), min(len(y) // 3, 500)
        models = {
            "stale": stale,
            "retrained": stale
            if factor == 1
            else untracked(task.costs, random_state=seed).fit(task.X_train, task.y_train, weights),
            "base rates": stale.with_base_rates(stale.estimate_base_rates(X)),
            "recalibrated": stale.recalibrate(X[:few], y[:few]),
        }
        unseen = ~task.y_test.index.isin(y.index[:few])  # Weights stand in for the thinning here, which is less noisy.
        rows = task.X_test[unseen], task.y_test[unseen], odds[unseen]
        yield {"task": task.name, "odds": round(factor, 2)} | {name: -one.score(*rows) for name, one in models.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    runs = itertools.product(given.seeds, names("cost") + names("practice"))
    found = pd.DataFrame(
        [row for seed, name in runs for row in costs_after_shifts(split(given.folder, name, seed), seed)]
    )
    means = found.groupby(["odds", "task"]).mean()
    ratios = means.div(means.pop("stale"), axis=0)
    print(ratios.round(3).to_string())
    overall = ratios.groupby("odds").agg(geometric_mean)
    print(f"\nCost over the stale model's\n{overall.round(3)}")
    saved = 1 - overall.drop(1)
    print(f"\nShare of retraining's saving\n{saved.div(saved.pop('retrained'), axis=0).round(2)}")
