"""The time that it takes to solve thresholds, and for a fitted model to decide, explain and allocate."""

from functools import partial

import numpy as np
import pandas as pd
from data import generated, untracked

import costopt
from timings.measuring import fastest, seconds


def thresholds():
    """`tune_thresholds` over one sort of the scores."""
    random = np.random.default_rng(0)
    scores = random.random(1_000_000)
    y = (random.random(len(scores)) < scores).astype(int)
    proba = np.column_stack([1 - scores, scores])
    costs = costopt.CostMatrix.binary(1, fn=5, fp=1)
    tuning = fastest(lambda: costopt.tune_thresholds(y, proba, costs, classes=[0, 1]))
    sorting = fastest(lambda: np.argsort(scores))
    yield f"two classes, 1,000,000 rows: {tuning / sorting:.1f} times one argsort"


def predict():
    """`predict` over the model's own boosters, on one row and on many."""
    values, y, costs = generated(100_000, 20)
    numbers = pd.DataFrame(values.astype(float)).add_prefix("x")
    mixed = numbers.copy()
    for name in ("x3", "x9", "x12"):
        levels = np.digitize(numbers[name], [-1, 0, 1])
        mixed[name] = pd.Categorical(levels.astype(str))

    for kind, X in {"numbers": numbers, "numbers and categories": mixed}.items():
        model = untracked(costs, n_trials=1).fit(X[:5000], y[:5000]).best_estimator_
        for rows, calls_a_turn in ((X[:1], 50), (X, 1)):
            timed = partial(fastest, n_turns=5, calls_a_turn=calls_a_turn)
            in_xgboost = 0.0
            for booster in model.boosters_:
                in_xgboost += timed(partial(booster.inplace_predict, rows, validate_features=False))
            in_costopt = timed(partial(model.predict, rows))
            yield f"{kind}, {len(rows):,} rows: {in_costopt / in_xgboost:.2f} times XGBoost's own time"


def xgboost_contributions(model, rows):
    """What XGBoost itself says that each feature contributes, for each of the model's boosters."""
    import xgboost

    contributions = []
    for booster, values in zip(model.boosters_, model.transform(rows), strict=True):
        contributions.append(booster.predict(xgboost.DMatrix(values), pred_contribs=True))
    return contributions


def explain():
    """`explain` and `reasons` over XGBoost's own contributions, on one row and on many."""
    X, y, costs = generated(5_500, 20)
    model = untracked(costs, n_trials=2).fit(X[:5000], y[:5000]).best_estimator_
    for rows, calls_a_turn in ((X[:1], 20), (X[-500:], 1)):
        timed = partial(fastest, n_turns=3, calls_a_turn=calls_a_turn)
        in_xgboost = timed(partial(xgboost_contributions, model, rows))
        explain_ratio = timed(partial(model.explain, rows)) / in_xgboost
        reasons_ratio = timed(partial(model.reasons, rows)) / in_xgboost
        yield f"{len(rows):,} rows, over pred_contribs: explain {explain_ratio:.2f}, reasons {reasons_ratio:.2f}"


def allocate():
    """`allocate` over `predict`, under several kinds of cap."""
    X, y, _ = generated(1_000_000, 20)
    cells = [[0, 0.3, 0.2, 2], [8, 0.3, 2, 0]]
    costs = costopt.CostMatrix(cells, rows="true", actions=["approve", "review", "call", "decline"])
    search = untracked(costs, n_trials=5, n_jobs=2).fit(X[:10_000], y[:10_000])
    predicting = seconds(search.predict, X)

    days = np.arange(len(X)) // 1000
    minutes = np.random.default_rng(0).lognormal(size=len(X))
    one_cap = {"review": 50_000}
    three_caps = {"review": 50_000, "call": 80_000, "decline": 20_000}
    three_daily_caps = {"review": 50, "call": 80, "decline": 20}
    cases = {
        "one cap": partial(search.allocate, X, one_cap),
        "three caps": partial(search.allocate, X, three_caps),
        "three caps on each of 1,000 days": partial(search.allocate, X, three_daily_caps, per=days),
        "one cap on sizes": partial(search.allocate, X, one_cap, size=minutes),
        "three caps on sizes": partial(search.allocate, X, three_caps, size=minutes),
    }
    for kind, call in cases.items():
        ratio = seconds(call) / predicting
        yield f"1,000,000 rows, {kind}: {ratio:.2f} times the time of predict ({predicting:.1f} s)"
