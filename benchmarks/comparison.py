"""How often `compare`'s interval holds the true difference, on generated rows whose true costs are known.

python benchmarks/comparison.py [--runs 2000]
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

from costopt import Column, CostMatrix, CostSearchCV, compare

KINDS = ("plain", "groups", "heavy tails", "groups and heavy tails")
COSTS = CostMatrix.binary(1, fn=Column("loss"), fp=1)


def draw_rows(kind, n_rows, random):
    """X, y and the groups. With groups, ten rows share most of their risk, their luck and their loss."""
    group_size = 10 if "groups" in kind else 1
    groups = np.arange(n_rows) // group_size
    shared = random.normal(size=(4, groups[-1] + 1))[:, groups]
    seen, other = 0.8 * shared[:2] + 0.6 * random.normal(size=(2, n_rows))  # The variance is 0.8² + 0.6², which is 1.
    if "heavy" in kind:
        loss = 5 * np.exp(1.5 * shared[2] - 1.5**2 / 2)  # It is lognormal, with a mean of 5.
    else:
        loss = np.full(n_rows, 5.0)
    luck = shared[3]
    y = (random.random(n_rows) < expit(-2.3 + seen + other + luck)).astype(int)
    return pd.DataFrame({"seen": seen, "other": other, "loss": loss}), y, groups


def compare_on_new_rows(kind, n_rows, model, random):
    """`compare`'s line for the model against today's rule. With no model, a better rule takes its place."""
    X, y, groups = draw_rows(kind, n_rows, random)
    if "groups" not in kind:
        groups = None
    entries = {"today": (X.seen > 0.3).astype(int), "new": model}
    if model is None:
        entries["new"] = (X.seen + X.other > 0.4).astype(int)
    return compare(entries, X, y, costs=COSTS, groups=groups).loc["new"]


def coverage(kind, n_runs, with_model=False, n_rows=1000):
    """The share of `n_runs` intervals that hold the true difference."""
    random = np.random.default_rng(0)
    model = None
    if with_model:
        X, y, _ = draw_rows(kind, 3000, random)
        search = CostSearchCV(COSTS, n_trials=3, tracking=False, verbose=0, random_state=0, ignore="loss", n_jobs=1)
        model = search.fit(X, y)

    # The difference on a great many rows stands for the true one.
    truth = compare_on_new_rows(kind, 1000 * min(n_runs, 2000), model, random).difference
    held = []
    for _ in range(n_runs):
        line = compare_on_new_rows(kind, n_rows, model, random)
        held.append(line.difference_low <= truth <= line.difference_high)
    return np.mean(held)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=2000)
    given = parser.parse_args()
    for kind in KINDS:
        of_rules = coverage(kind, given.runs)
        of_model = coverage(kind, given.runs, with_model=True)
        print(f"{kind}: {of_rules:.1%} for two rules, {of_model:.1%} with a model")


if __name__ == "__main__":
    main()
