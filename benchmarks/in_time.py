"""What `time=` does to a study's cost and to its estimate, on tasks whose rows come in the order of time.

python benchmarks/in_time.py FOLDER [--seed N ...] [--tasks TASK ...]
python benchmarks/in_time.py --generated --seed 0 1 2

Each task is cut into 12 periods. Each of the last six is decided by a study of all that came before it, once with
`time=` and once without. --generated takes generated rows, with no drift, a slow one and a sudden one. The columns are:

cost       the periods' cost with `time=`, over that without it
estimate   the estimated cost, over the periods' cost
width      the interval's width, in standard deviations of the periods' costs
seconds    the CPU time with `time=`, over that without it
held       the number of periods whose cost was inside its interval
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from data import costs_with_miss, geometric_mean, read_table, read_task, untracked
from scipy.special import expit

from costopt import CostMatrix

N_PERIODS = 12
N_DECIDED = 6
N_TRIALS = 20
MOST_ROWS = 12_000
GENERATED_ROWS = 600 * N_PERIODS

RATIOS = ["cost", "estimate", "estimate without time", "width", "seconds"]
COUNTS = ["periods", "held", "held without time"]


# Each task gives X, y and its costs. The column "when" of X is the time.


def bank_marketing(folder):
    """A bank's sales calls, by Moro, Laureano and Cortez (2011)."""
    X, y, costs = read_task(folder, "bank_marketing")
    # The file has no year. Its calls are in order from 2008 on, so a year begins wherever the month falls.
    month = pd.to_datetime(X.month, format="%b").dt.month
    year = 2008 + (month.diff() < 0).cumsum()
    X["when"] = pd.to_datetime({"year": year, "month": month, "day": X.day})
    return X, y, costs


def electricity(folder):
    """Whether the price of electricity is up or down, by Harries (1999)."""
    X = read_table(folder, "electricity")
    y = X.pop("class")
    X["when"] = X.pop("day")
    return X, y, costs_with_miss(3)


def sba_loans(folder):
    """Loans to small businesses, by Li, Mickel and Taylor (2018). Both mistakes cost a share of the loan."""
    X = read_table(folder, "sba_loans")
    y = X.pop("Default")
    X["lost"] = 0.5 * X.GrAppv
    X["forgone"] = 0.15 * X.GrAppv
    X["when"] = pd.to_datetime(X.pop("approved"))
    return X, y, CostMatrix([[0, "forgone"], ["lost", 0]], rows="true", classes=[0, 1])


def rain(folder):
    """Whether it rains, by Elwell and Polikar (2011). These rows hardly drift."""
    X = read_table(folder, "rain")
    y = X.pop("target")
    X["when"] = X.pop("day")
    return X, y, costs_with_miss(3)


def hotel(folder):
    """Hotel bookings, by Antonio, de Almeida and Nunes (2019)."""
    X, y, costs = read_task(folder, "hotel")
    X["when"] = X.pop("arrival_date_num")
    return X, y, costs


def claims(folder):
    """Fraud in claims on vehicle insurance, by Angoss."""
    X = read_table(folder, "claims")
    y = X.pop("FraudFound_P")
    X["when"] = pd.to_datetime(X.pop("day"))
    return X, y, costs_with_miss(12)


def invoices(folder):
    """Whether an invoice is paid late. It is a sample by IBM, which may be made up."""
    X = read_table(folder, "invoices")
    y = X.pop("late")
    X["when"] = pd.to_datetime(X.pop("day"))
    return X, y, costs_with_miss(3)


PUBLIC = {task.__name__: task for task in (bank_marketing, electricity, sba_loans, rain, hotel, claims, invoices)}

# How far each drift has gone, from 0 to 1, when a share of the rows has passed.
DRIFTS = {
    "none": np.zeros_like,
    "slow": lambda share: share,
    "sudden": lambda share: 1.0 * (share > 0.62),  # That is in the midst of the second period that is decided.
}


def public_task(folder, name):
    """X, y and the costs, with the rows in order. A long task keeps `MOST_ROWS`, the same ones for every seed."""
    X, y, costs = PUBLIC[name](folder)
    order = X.sort_values("when", kind="stable").index
    if len(order) > MOST_ROWS:
        kept = np.random.default_rng(0).choice(len(order), MOST_ROWS, replace=False)
        order = order[np.sort(kept)]
    return X.loc[order].reset_index(drop=True), y.loc[order].reset_index(drop=True), costs


def generated_task(drift, seed):
    """X, y and the costs. With the drift the positive class grows, one feature's effect fades and another's appears."""
    random = np.random.default_rng(seed)
    positions = np.arange(GENERATED_ROWS)
    x = random.normal(size=(10, GENERATED_ROWS))
    moved = DRIFTS[drift](positions / GENERATED_ROWS)
    log_odds = -2.5 + moved + x[0] + x[1] * x[2] / 2 + 1.5 * ((1 - moved) * x[3] + moved * x[4])
    X = pd.DataFrame(x.T).add_prefix("x").assign(when=positions // 10)
    y = pd.Series(random.random(GENERATED_ROWS) < expit(log_odds))
    return X, y, CostMatrix.binary(True, fn=5, fp=1)


def decided_periods(X):
    """The first row and the end of each period that is decided. Rows of the same time stay in one period."""
    when = X["when"].to_numpy()
    even_starts = len(when) * np.arange(N_PERIODS) // N_PERIODS
    starts = np.searchsorted(when, when[even_starts])
    ends = [*starts[1:], len(when)]
    return list(zip(starts, ends, strict=True))[-N_DECIDED:]


def walk(X, y, costs, seed, time_column):
    """A line for each decided period: its cost, and the estimate of the study of all the rows before it."""
    lines = []
    for start, end in decided_periods(X):
        search = untracked(costs, n_trials=N_TRIALS, random_state=seed, time=time_column)
        started = time.process_time()
        estimate = search.fit(X.iloc[:start], y.iloc[:start]).estimated_cost_
        cost = -search.score(X.iloc[start:end], y.iloc[start:end])
        lines.append(
            {
                "cost": cost,
                "estimate": estimate.value,
                "width": estimate.high - estimate.low,
                "held": estimate.low <= cost <= estimate.high,
                "seconds": time.process_time() - started,
            }
        )
    return pd.DataFrame(lines)


def with_and_without_time(X, y, costs, seed):
    """The `RATIOS` and the `COUNTS` of one task and one seed."""
    timed = walk(X, y, costs, seed, "when")
    shuffled = walk(X, y, costs, seed, None)
    return {
        "cost": timed.cost.mean() / shuffled.cost.mean(),
        "estimate": timed.estimate.mean() / timed.cost.mean(),
        "estimate without time": shuffled.estimate.mean() / shuffled.cost.mean(),
        "width": timed.width.mean() / timed.cost.std(),
        "seconds": timed.seconds.sum() / shuffled.seconds.sum(),
        "periods": len(timed),
        "held": timed.held.sum(),
        "held without time": shuffled.held.sum(),
    }


def summary(runs):
    """A line for each task, and one for them all. Ratios have geometric means, and counts are summed."""
    with_total = pd.concat([runs, runs.assign(task="all")])
    by_task = with_total.groupby("task", sort=False)
    return by_task[RATIOS].agg(geometric_mean).join(by_task[COUNTS].sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--seed", nargs="+", type=int, default=[0])
    parser.add_argument("--tasks", nargs="+", choices=PUBLIC, default=list(PUBLIC))
    parser.add_argument("--generated", action="store_true")
    given = parser.parse_args()
    if given.folder is None and not given.generated:
        parser.error("give the folder of the tasks' CSV files, or --generated")
    warnings.simplefilter("ignore")

    runs = []
    task_names = DRIFTS if given.generated else given.tasks
    for name in task_names:
        for seed in given.seed:
            if given.generated:
                X, y, costs = generated_task(name, seed)
            else:
                X, y, costs = public_task(given.folder, name)
            runs.append({"task": name} | with_and_without_time(X, y, costs, seed))
    print(summary(pd.DataFrame(runs)).round(3).to_string())


if __name__ == "__main__":
    main()
