"""What `estimate_base_rates` and `recalibrate` recover of retraining's saving, when the rarest class's odds change.

python benchmarks/base_rates.py FOLDER [--seeds 0 1]

The retrained study has the same training rows, weighted to the new mix. The new rows are the test rows, thinned to it.
`recalibrate` gets a third of those, and 500 at most, and all are judged on the rest.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from data import geometric_mean, names, split, untracked

ODDS_FACTORS = (3, 1 / 3, 1)
MOST_LABELLED = 500


def costs_after_shifts(task, seed):
    """A line for each change in the odds, with the cost of each way to meet it."""
    random = np.random.default_rng(seed)
    rare = task.y_train.value_counts().idxmin()
    stale = untracked(task.costs, random_state=seed).fit(task.X_train, task.y_train)
    for factor in ODDS_FACTORS:
        test_weights = np.where(task.y_test == rare, factor, 1)
        is_kept = random.random(len(test_weights)) < test_weights / test_weights.max()
        new_X = task.X_test[is_kept]
        new_y = task.y_test[is_kept]
        n_labelled = min(len(new_y) // 3, MOST_LABELLED)

        retrained = stale
        if factor != 1:
            train_weights = np.where(task.y_train == rare, factor, 1)
            retrained = untracked(task.costs, random_state=seed).fit(task.X_train, task.y_train, train_weights)
        models = {
            "stale": stale,
            "retrained": retrained,
            "base rates": stale.with_base_rates(stale.estimate_base_rates(new_X)),
            "recalibrated": stale.recalibrate(new_X[:n_labelled], new_y[:n_labelled]),
        }

        # The models are judged on weighted rows, which are less noisy than thinned ones.
        is_unseen = ~task.y_test.index.isin(new_y.index[:n_labelled])
        line = {"task": task.name, "odds": round(factor, 2)}
        for name, model in models.items():
            line[name] = -model.score(task.X_test[is_unseen], task.y_test[is_unseen], test_weights[is_unseen])
        yield line


def print_summary(runs):
    costs = runs.groupby(["odds", "task"]).mean()
    ratios = costs.drop(columns="stale").div(costs.stale, axis=0)
    print(ratios.round(3).to_string())

    overall = ratios.groupby("odds").agg(geometric_mean)
    print(f"\nCost over the stale model's\n{overall.round(3)}")

    savings = 1 - overall.drop(index=1)  # At unchanged odds, retraining saves nothing.
    shares = savings.drop(columns="retrained").div(savings.retrained, axis=0)
    print(f"\nShare of retraining's saving\n{shares.round(2)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    given = parser.parse_args()
    warnings.simplefilter("ignore")

    runs = []
    for seed in given.seeds:
        for name in names("cost") + names("practice"):
            runs.extend(costs_after_shifts(split(given.folder, name, seed), seed))
    print_summary(pd.DataFrame(runs))


if __name__ == "__main__":
    main()
