"""confidence=0.95 in tune_thresholds, against MAPIE's risk control, on the same held-out probabilities.

pip install mapie
python benchmarks/risk_control.py FOLDER [--seeds 20]
"""

import argparse
import itertools
import warnings

import numpy as np
import pandas as pd
from data import split
from mapie.risk_control import BinaryClassificationController, precision, recall
from xgboost import XGBClassifier

from costopt import CostMatrix, MinPrecision, MinRecall, mean_cost, tune_thresholds

TASKS = {
    "churn_modelling": (1, 0.6),
    "taiwan_default": (1, 0.5),
    "vowels": ("vowel", 0.85),
    "bank_marketing": ("yes", 0.35),
}
COSTS, N_ROWS = CostMatrix.binary(1, fn=5, fp=1), 2000


def cut_of_costopt(y, proba, constraint):
    try:
        return tune_thresholds(y, proba, COSTS, classes=[0, 1], constraints=[constraint]).thresholds[1]
    except ValueError:
        return None


def cut_of_mapie(y, proba, constraint):
    """Of the thresholds that MAPIE finds valid, the cheapest."""
    # Recall moves one way with the cut, which lets MAPIE use its most powerful test.
    risk, method = (recall, "fixed_sequence") if isinstance(constraint, MinRecall) else (precision, "bonferroni_holm")
    valid = (
        BinaryClassificationController(lambda given: given, risk, constraint.value, 0.95, fwer_method=method)
        .calibrate(proba, y)
        .valid_predict_params
    )
    return min(valid, key=lambda cut: mean_cost(y, (proba[:, 1] >= cut).astype(int), COSTS), default=None)


def runs_of(folder, name, seeds):
    task, (label, least_precision) = split(folder, name, 0, N_ROWS), TASKS[name]
    X, new = (pd.get_dummies(side.drop(columns=task.costs.columns)) for side in (task.X_train, task.X_test))
    model = XGBClassifier(n_estimators=100, learning_rate=0.1, max_depth=4, n_jobs=1).fit(
        X.to_numpy("f"), task.y_train == label
    )
    proba = model.predict_proba(new.reindex(columns=X.columns, fill_value=0).to_numpy("f")).astype(float)
    y = (task.y_test == label).to_numpy(int)
    constraints = MinRecall(1, 0.9, confidence=0.95), MinPrecision(1, least_precision, 0.95)
    for seed, constraint, tool in itertools.product(range(seeds), constraints, (cut_of_costopt, cut_of_mapie)):
        # The test rows stand for the population, so the tuning rows are drawn from them with replacement.
        rows = np.random.default_rng(seed).integers(len(y), size=N_ROWS)
        run = {"constraint": type(constraint).__name__, "tool": tool.__name__.removeprefix("cut_of_"), "refused": 1}
        if (cut := tool(y[rows], proba[rows], constraint)) is not None:
            flagged = (proba[:, 1] >= cut).astype(int)
            found = (flagged @ y) / (y if isinstance(constraint, MinRecall) else flagged).sum()
            cost = mean_cost(y, flagged, COSTS) / min(5 * y.mean(), 1 - y.mean())
            run |= {"refused": 0, "held": float(found >= constraint.value), "cost": cost}
        yield run


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=20)
    given = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        runs = pd.DataFrame([run for name in TASKS for run in runs_of(given.folder, name, given.seeds)])
    print(runs.groupby(["constraint", "tool"]).mean().to_string(float_format="{:.3f}".format))
