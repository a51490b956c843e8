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


def ratio(is_favoured, group):
    rates = pd.Series(is_favoured).groupby(group.to_numpy()).mean()
    return rates.min() / rates.max()


def fairlearn_front(X, is_rare, new, fn):
    """For each of its bounds, the chance that each new row is flagged."""
    features, new = (pd.get_dummies(one.drop(columns="group")).astype(float) for one in (X, new))
    booster = XGBClassifier(n_estimators=100, max_depth=3, learning_rate=0.1, n_jobs=1)
    for bound in (0.002, 0.02, 0.05, 1.0):
        reduction = ExponentiatedGradient(
            booster,
            DemographicParity(difference_bound=bound),
            objective=ErrorRate(costs={"fp": 1 / fn, "fn": 1.0}),
            max_iter=15,
        )
        reduction.fit(features.to_numpy(), is_rare.astype(int), sensitive_features=X.group)
        rows = new.reindex(columns=features.columns, fill_value=0).to_numpy()
        yield sum(share * reduction.predictors_[at].predict(rows) for at, share in reduction.weights_.items() if share)


def measure(folder, name, seed, n_trials):
    column, group_of, fn, per = GAPS[name]
    task = split(folder, name, seed, 5000)
    X, new = (one.assign(group=group_of(one[column])).drop(columns=column) for one in (task.X_train, task.X_test))
    usual, rare = task.y_train.value_counts().index
    costs, is_rare = CostMatrix.binary(rare, fn=fn, fp=1), (task.y_test == rare).to_numpy()

    def fitted(*limits):
        start = time.process_time()
        search = untracked(costs, constraints=list(limits), ignore="group", n_trials=n_trials, random_state=seed)
        return search.fit(X, task.y_train).predict(new) == rare, time.process_time() - start

    def cost(flagged):
        return np.mean(np.where(is_rare, fn * (1 - flagged), flagged))

    free, seconds = fitted()
    found = {"task": name, "free ratio": ratio(~free, new.group)}
    front = sorted((ratio(1 - one, new.group), cost(one)) for one in fairlearn_front(X, task.y_train == rare, new, fn))
    for value in (0.8, 0.9):
        flagged, own_seconds = fitted(MinRatio(usual, value, by="group"))
        found[f"ratio at {value}"] = reached = ratio(~flagged, new.group)
        found[f"over Fairlearn at {value}"] = cost(flagged) / np.interp(reached, *zip(*front, strict=True))
    found["time, MinRatio"] = own_seconds / seconds
    found["held at 95%"] = ratio(~fitted(MinRatio(usual, 0.9, by="group", confidence=0.95))[0], new.group) >= 0.9
    flagged, own_seconds = fitted(MaxRate(rare, 0.1, per=per))
    sizes, rates = X[per].value_counts(), pd.Series(flagged).groupby(new[per].to_numpy()).mean()
    binds = pd.Series(free).groupby(new[per].to_numpy()).mean() > 0.12
    found["off, per"] = (rates - 0.1)[[one for one in sizes.index[sizes >= 500] if binds[one]]].abs().mean()
    found["off, overall"] = abs(fitted(MaxRate(rare, 0.1))[0].mean() - 0.1)
    return found | {"time, per": own_seconds / seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--trials", type=int, default=50)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = [measure(options.folder, name, seed, options.trials) for name in GAPS for seed in options.seeds]
    print(pd.DataFrame(rows).groupby("task").mean().T.round(3).to_string())


if __name__ == "__main__":
    main()
