"""How often the 95% intervals miss the truth, with each of their corrections switched off in turn.

python benchmarks/interval_corrections.py [--runs 2000]

The rows are generated, so the true cost is known. No model is trained.
"""

import argparse
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit, stdtrit

from costopt.decisions import intervals, periods
from costopt.decisions.rule import decision_costs
from costopt.decisions.sample import Sample

N_ROWS = 600
N_PERIODS = 5
# For each kind of rows: the usual log odds of the costly class, what missing one usually costs, and how that varies.
KINDS = {"common class": (-1.5, 5.0, 0.0), "rare class": (-5.5, 30.0, 0.0), "heavy tails": (-3.0, np.e, 1.5)}
STEP_SIZES = (0, 1, 3)  # Of the true cost from period to period, in standard errors of one period's cost.


def even_quantiles(freedom, skew):
    quantile = stdtrit(freedom, 0.975)
    return -quantile, quantile


OF_A_MEAN = {
    "nothing": nullcontext(),
    "the shift towards a long tail": patch.object(intervals, "_skewed_quantiles", even_quantiles),
    "the mistakes that the model expects": patch.object(intervals, "_unseen_moments", lambda *_: (0.0, 0.0)),
}
OF_A_FORECAST = {
    "nothing": nullcontext(),
    "the least drift": patch.object(periods, "_LEAST_DRIFT", 0.01),
    "the preference for small steps": patch.object(periods, "_SMALL_STEPS", 0.0),
}


def decided_rows(kind, n_rows, random):
    """Rows with their true probabilities, and the decisions of least expected cost."""
    usual_log_odds, usual_miss, spread = KINDS[kind]
    risk = expit(usual_log_odds + 1.5 * random.normal(size=n_rows))
    y = (random.random(n_rows) < risk).astype(int)
    costs = np.zeros((n_rows, 2, 2))
    costs[:, 0, 1] = 1
    costs[:, 1, 0] = usual_miss * random.lognormal(0, spread, n_rows)
    decisions = (risk * costs[:, 1, 0] > 1 - risk).astype(int)
    return Sample(y, np.column_stack([1 - risk, risk]), costs), decisions


def misses(estimates, truths):
    """The shares of the intervals that lie under and over the truth, and their mean width."""
    table = pd.DataFrame([vars(estimate) for estimate in estimates])
    return {
        "too low": (table.high < truths).mean(),
        "too high": (table.low > truths).mean(),
        "width": (table.high - table.low).mean(),
    }


def means(n_runs):
    random = np.random.default_rng(1)
    results = {}
    for kind in KINDS:
        population, decisions = decided_rows(kind, 2_000_000, random)
        true_cost = (population.proba * decision_costs(population.costs, decisions)).sum(axis=1).mean()
        samples = [decided_rows(kind, N_ROWS, random) for _ in range(n_runs)]
        for correction, switched_off in OF_A_MEAN.items():
            with switched_off:
                estimates = [intervals.cost_interval(*sample) for sample in samples]
            results[kind, correction] = misses(estimates, true_cost)
    return pd.DataFrame(results).T.rename_axis(["rows", "without"])


def forecasts(n_runs):
    random = np.random.default_rng(1)
    shape = (n_runs, N_PERIODS + 1)
    results = {}
    for step_size in STEP_SIZES:
        true_costs = np.cumsum(step_size * random.normal(size=shape), axis=1)
        seen_costs = true_costs + random.normal(size=shape)
        for correction, switched_off in OF_A_FORECAST.items():
            with switched_off:
                estimates = [periods.forecast(series[:-1], np.ones(N_PERIODS)) for series in seen_costs]
            results[step_size, correction] = misses(estimates, seen_costs[:, -1])
    return pd.DataFrame(results).T.rename_axis(["step size", "without"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=2000)
    n_runs = parser.parse_args().runs
    print(means(n_runs).round(3).to_string())
    print(forecasts(n_runs).round(3).to_string())
