"""How well MinRatio and per= hold on new rows, and what they cost beside Fairlearn's ExponentiatedGradient.

pip install fairlearn
python benchmarks/fairness.py FOLDER

Fairlearn gets the same costs and a range of bounds, and its cost is read off at the ratio that costopt reached.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from data import split, untracked
from fairlearn.reductions import DemographicParity, ErrorRate, ExponentiatedGradient
from xgboost import XGBClassifier

from costopt import CostMatrix, MaxRate, MinRatio

# For each task: the column that the group comes from, the group, the cost of a miss, and a column of segments.
GAPS = {
    "give_me_some_credit": ("age", lambda age: age < 40, 20, "NumberOfDependents"),
    "bank_marketing": ("marital", lambda state: state == "single", 10, "job"),
    "churn_modelling": ("Geography", lambda country: country == "Germany", 5, "NumOfProducts"),
}
N_TRAIN = 5000
FAIRLEARN_BOUNDS = (0.002, 0.02, 0.05, 1.0)

# A segment's rate is judged if it has enough training rows, and if a study without the cap is clearly above it.
CAP = 0.1
CLEARLY_ABOVE_CAP = 0.12
FEWEST_IN_SEGMENT = 500


class GroupedTask:
    """A task whose column "group" takes the place of the one that it comes from. To flag is to say the rare class."""

    def __init__(self, folder, name, seed, n_trials):
        column, group_of, self.miss, self.segment_column = GAPS[name]
        task = split(folder, name, seed, N_TRAIN)
        self.X_train = task.X_train.assign(group=group_of(task.X_train[column])).drop(columns=column)
        self.X_test = task.X_test.assign(group=group_of(task.X_test[column])).drop(columns=column)
        self.y_train = task.y_train
        self.y_test = task.y_test
        self.usual, self.rare = task.y_train.value_counts().index
        self.seed = seed
        self.n_trials = n_trials

    def study(self, *constraints):
        """Which test rows a study with these constraints flags, and its CPU time."""
        costs = CostMatrix.binary(self.rare, fn=self.miss, fp=1)
        started = time.process_time()
        search = untracked(
            costs, constraints=list(constraints), ignore="group", n_trials=self.n_trials, random_state=self.seed
        )
        flagged = search.fit(self.X_train, self.y_train).predict(self.X_test) == self.rare
        return flagged, time.process_time() - started

    def cost(self, flagged):
        """The mean cost of the test rows. Here and below, `flagged` may be each row's chance of being flagged."""
        is_rare = (self.y_test == self.rare).to_numpy()
        return np.mean(np.where(is_rare, self.miss * (1 - flagged), flagged))

    def ratio(self, flagged):
        """The lower of the groups' shares of rows that are not flagged, over the higher."""
        rates = self.means_by("group", 1 - flagged)
        return rates.min() / rates.max()

    def means_by(self, column, values):
        """The mean of the test rows' `values`, for each value of a column."""
        return pd.Series(values).groupby(self.X_test[column].to_numpy()).mean()


def fairlearn_front(task):
    """The ratios that Fairlearn reaches on the test rows, in rising order, and its costs at them."""
    train = pd.get_dummies(task.X_train.drop(columns="group")).astype(float)
    test = pd.get_dummies(task.X_test.drop(columns="group")).astype(float)
    test_values = test.reindex(columns=train.columns, fill_value=0).to_numpy()
    y = (task.y_train == task.rare).astype(int)
    booster = XGBClassifier(n_estimators=100, max_depth=3, learning_rate=0.1, n_jobs=1)
    points = []
    for bound in FAIRLEARN_BOUNDS:
        reduction = ExponentiatedGradient(
            booster,
            DemographicParity(difference_bound=bound),
            objective=ErrorRate(costs={"fp": 1 / task.miss, "fn": 1.0}),
            max_iter=15,
        )
        reduction.fit(train.to_numpy(), y, sensitive_features=task.X_train.group)

        # Fairlearn draws one of its predictors for each row. The chances are used, to spare it the noise of that draw.
        chances = 0
        for position, weight in reduction.weights_.items():
            if weight:
                chances = chances + weight * reduction.predictors_[position].predict(test_values)
        points.append((task.ratio(chances), task.cost(chances)))
    ratios, costs = zip(*sorted(points), strict=True)
    return ratios, costs


def min_ratio_results(task, free_seconds):
    """The ratios that `MinRatio` reaches, its costs over Fairlearn's, and its time over that of a study without it."""
    fairlearn_ratios, fairlearn_costs = fairlearn_front(task)
    results = {}
    seconds = {}
    for limit in (0.8, 0.9):
        flagged, seconds[limit] = task.study(MinRatio(task.usual, limit, by="group"))
        reached = task.ratio(flagged)
        fairlearn_cost = np.interp(reached, fairlearn_ratios, fairlearn_costs)
        results[f"ratio at {limit}"] = reached
        results[f"over Fairlearn at {limit}"] = task.cost(flagged) / fairlearn_cost
    results["time, MinRatio"] = seconds[0.9] / free_seconds

    flagged, _ = task.study(MinRatio(task.usual, 0.9, by="group", confidence=0.95))
    results["held at 95%"] = task.ratio(flagged) >= 0.9
    return results


def cap_results(task, free_flagged, free_seconds):
    """How far the test rows' rates are from a cap on each segment, and from a cap on all the rows."""
    column = task.segment_column
    sizes = task.X_train[column].value_counts()
    large_segments = sizes.index[sizes >= FEWEST_IN_SEGMENT]
    free_rates = task.means_by(column, free_flagged)
    judged_segments = [segment for segment in large_segments if free_rates[segment] > CLEARLY_ABOVE_CAP]

    flagged_per_segment, seconds = task.study(MaxRate(task.rare, CAP, per=column))
    rates = task.means_by(column, flagged_per_segment)
    flagged_overall, _ = task.study(MaxRate(task.rare, CAP))
    return {
        "off, per": (rates[judged_segments] - CAP).abs().mean(),
        "off, overall": abs(flagged_overall.mean() - CAP),
        "time, per": seconds / free_seconds,
    }


def measure(folder, name, seed, n_trials):
    """All the results of one task and one seed. The free study is the one without constraints."""
    task = GroupedTask(folder, name, seed, n_trials)
    free_flagged, free_seconds = task.study()
    results = {"task": name, "free ratio": task.ratio(free_flagged)}
    results |= min_ratio_results(task, free_seconds)
    results |= cap_results(task, free_flagged, free_seconds)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--trials", type=int, default=50)
    given = parser.parse_args()
    warnings.simplefilter("ignore")

    runs = []
    for name in GAPS:
        for seed in given.seeds:
            runs.append(measure(given.folder, name, seed, given.trials))
    print(pd.DataFrame(runs).groupby("task").mean().T.round(3).to_string())


if __name__ == "__main__":
    main()
