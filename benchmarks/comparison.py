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


def rows(kind, n_rows, random):
    """With groups, ten rows share most of their risk, their luck and their loss."""
    groups = np.arange(n_rows) // (10 if "groups" in kind else 1)
    shared = random.normal(size=(4, groups[-1] + 1))[:, groups]
    seen, other = 0.8 * shared[:2] + 0.6 * random.normal(size=(2, n_rows))
    loss = 5 * np.exp(1.5 * shared[2] - 1.125) if "heavy" in kind else np.full(n_rows, 5.0)
    y = (random.random(n_rows) < expit(-2.3 + seen + other + shared[3])).astype(int)
    return pd.DataFrame({"seen": seen, "other": other, "loss": loss}), y, groups


def coverage(kind, n_runs, with_model=False, n_rows=1000):
    random = np.random.default_rng(0)
    if with_model:
        search = CostSearchCV(COSTS, n_trials=3, tracking=False, verbose=0, random_state=0, ignore="loss", n_jobs=1)
        model = search.fit(*rows(kind, 3000, random)[:2])

    def table(n_rows):
        X, y, groups = rows(kind, n_rows, random)
        new = model if with_model else (X.seen + X.other > 0.4).astype(int)
        entries = {"today": (X.seen > 0.3).astype(int), "new": new}
        return compare(entries, X, y, costs=COSTS, groups=groups if "groups" in kind else None).loc["new"]

    truth, found = table(1000 * min(n_runs, 2000)).difference, [table(n_rows) for _ in range(n_runs)]
    return np.mean([one.difference_low <= truth <= one.difference_high for one in found])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    n_runs = parser.parse_args().runs
    for kind in KINDS:
        print(f"{kind}: {coverage(kind, n_runs):.1%} for two rules, {coverage(kind, n_runs, True):.1%} with a model")
