"""confidence=0.95 in tune_thresholds, against MAPIE's risk control, on the same held-out probabilities.

pip install mapie
python benchmarks/risk_control.py FOLDER [--seeds 20]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from data import split
from mapie.risk_control import BinaryClassificationController, precision, recall
from xgboost import XGBClassifier

from costopt import CostMatrix, MinPrecision, MinRecall, mean_cost, tune_thresholds

# The class to catch, and the least precision that is asked for.
TASKS = {
    "churn_modelling": (1, 0.6),
    "taiwan_default": (1, 0.5),
    "vowels": ("vowel", 0.85),
    "bank_marketing": ("yes", 0.35),
}
MISS = 5
COSTS = CostMatrix.binary(1, fn=MISS, fp=1)
CONFIDENCE = 0.95
N_ROWS = 2000  # The booster trains on this many rows, and each tool tunes on as many.


def flagged_at(threshold, proba):
    return (proba[:, 1] >= threshold).astype(int)


def costopt_threshold(y, proba, constraint):
    """The threshold that `tune_thresholds` finds, or None if it refuses."""
    try:
        return tune_thresholds(y, proba, COSTS, classes=[0, 1], constraints=[constraint]).thresholds[1]
    except ValueError:
        return None


def mapie_threshold(y, proba, constraint):
    """The cheapest of the thresholds that MAPIE finds valid, or None if it finds none."""
    if isinstance(constraint, MinRecall):
        risk = recall
        method = "fixed_sequence"  # Recall moves one way with the threshold, which allows MAPIE's most powerful test.
    else:
        risk = precision
        method = "bonferroni_holm"
    # The probabilities take the place of the features, so its model hands them on as they are.
    controller = BinaryClassificationController(lambda X: X, risk, constraint.value, CONFIDENCE, fwer_method=method)
    valid_thresholds = controller.calibrate(proba, y).valid_predict_params
    return min(valid_thresholds, key=lambda threshold: mean_cost(y, flagged_at(threshold, proba), COSTS), default=None)


TOOLS = {"costopt": costopt_threshold, "mapie": mapie_threshold}


def held_out_probabilities(task, label):
    """A plain booster's probabilities for the test rows, of not having the label and of having it."""
    train = pd.get_dummies(task.X_train.drop(columns=task.costs.columns))
    test = pd.get_dummies(task.X_test.drop(columns=task.costs.columns))
    test = test.reindex(columns=train.columns, fill_value=0)
    model = XGBClassifier(n_estimators=100, learning_rate=0.1, max_depth=4, n_jobs=1)
    model.fit(train.to_numpy(np.float32), task.y_train == label)
    return model.predict_proba(test.to_numpy(np.float32)).astype(float)


def outcome_of(threshold, constraint, y, proba):
    """Whether the constraint holds on these rows, and the cost over that of the cheapest constant decision."""
    if threshold is None:
        return {"refused": 1}
    flagged = flagged_at(threshold, proba)
    n_caught = flagged @ y
    if isinstance(constraint, MinRecall):
        reached = n_caught / y.sum()
    else:
        reached = n_caught / flagged.sum()
    constant_cost = min(MISS * y.mean(), 1 - y.mean())
    return {
        "refused": 0,
        "held": float(reached >= constraint.value),
        "cost": mean_cost(y, flagged, COSTS) / constant_cost,
    }


def runs_of(folder, name, n_seeds):
    """A line for each seed, constraint and tool, on one task."""
    label, least_precision = TASKS[name]
    task = split(folder, name, 0, N_ROWS)
    proba = held_out_probabilities(task, label)
    y = (task.y_test == label).to_numpy(int)
    constraints = [MinRecall(1, 0.9, confidence=CONFIDENCE), MinPrecision(1, least_precision, confidence=CONFIDENCE)]
    for seed in range(n_seeds):
        # The test rows stand for the population, so the tuning rows are drawn from them with replacement.
        rows = np.random.default_rng(seed).integers(len(y), size=N_ROWS)
        for constraint in constraints:
            for tool, find_threshold in TOOLS.items():
                threshold = find_threshold(y[rows], proba[rows], constraint)
                run = {"constraint": type(constraint).__name__, "tool": tool}
                yield run | outcome_of(threshold, constraint, y, proba)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=20)
    given = parser.parse_args()
    warnings.simplefilter("ignore")

    runs = []
    for name in TASKS:
        runs.extend(runs_of(given.folder, name, given.seeds))
    means = pd.DataFrame(runs).groupby(["constraint", "tool"]).mean()
    print(means.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
