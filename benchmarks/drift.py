"""Studies with and without time=, on generated rows with slow, sudden and no drift.

python benchmarks/drift.py [--seeds 3]

Of twelve periods, each of the last six is decided by a study of all that came before it.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from data import geometric_mean, untracked
from scipy.special import expit

from costopt import CostMatrix

N_PERIODS, PERIOD = 12, 600
DRIFTS = {"none": np.zeros_like, "slow": lambda when: when, "sudden": lambda when: 1.0 * (when > 0.62)}


def drifting(drift, seed):
    """As the drift goes from 0 to 1, the positive class grows, one feature's effect fades and another's appears."""
    random, n = np.random.default_rng(seed), N_PERIODS * PERIOD
    x, moved = random.normal(size=(10, n)), DRIFTS[drift](np.arange(n) / n)
    log_odds = -2.5 + moved + x[0] + x[1] * x[2] / 2 + 1.5 * ((1 - moved) * x[3] + moved * x[4])
    return pd.DataFrame(x.T).add_prefix("x").assign(when=np.arange(n) // 10), random.random(n) < expit(log_odds)


def walk(drift, seed, **options):
    X, y = drifting(drift, seed)
    for start in range(len(y) // 2, len(y), PERIOD):
        search = untracked(CostMatrix.binary(True, fn=5, fp=1), n_trials=20, random_state=seed, **options)
        began, new = time.process_time(), slice(start, start + PERIOD)
        estimate = search.fit(X[:start], y[:start]).estimated_cost_
        yield {"cost": -search.score(X[new], y[new]), "seconds": time.process_time() - began, **vars(estimate)}


def one_run(drift, seed):
    timed, shuffled = (pd.DataFrame(walk(drift, seed, time=column)) for column in ("when", None))
    return {
        "cost": timed.cost.mean() / shuffled.cost.mean(),
        "estimate": timed.value.mean() / timed.cost.mean(),
        "estimate without time": shuffled.value.mean() / shuffled.cost.mean(),
        "width": (timed.high - timed.low).mean() / timed.cost.std(),
        "seconds": timed.seconds.sum() / shuffled.seconds.sum(),
        "held": timed.cost.between(timed.low, timed.high).mean(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    warnings.simplefilter("ignore")
    runs = {drift: pd.DataFrame([one_run(drift, seed) for seed in seeds]) for drift in DRIFTS}
    means = {
        drift: {**own.drop(columns="held").apply(geometric_mean), "held": own.held.mean()}
        for drift, own in runs.items()
    }
    print(pd.DataFrame(means).T.round(3).to_string())
