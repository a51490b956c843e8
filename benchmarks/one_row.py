"""How long a decision takes, on 20 mixed columns and then with a note too: python benchmarks/one_row.py

Each figure is CPU time on one thread, and each ratio is the median over the turns that the ways take.
"""

import tempfile
import time
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import onnxruntime
import pandas as pd
from threadpoolctl import threadpool_limits

import costopt
from costopt.tracking.runs.packaging import save_served

TURNS, SECONDS_A_TURN = 9, 0.15


def payments(n_rows, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n_rows, 8)), columns=[f"signal_{at}" for at in range(8)])
    X = X.mask(random.random(X.shape) < 0.05)
    for at in range(3):
        X[f"count_{at}"] = random.poisson(3, n_rows)
    for n_levels in (3, 5, 12, 30, 100):
        X[f"one_of_{n_levels}"] = [f"level {code}" for code in random.integers(0, n_levels, n_rows)]
    X["amount"] = random.lognormal(4, 1, n_rows).round(2)
    X["is_new"] = random.random(n_rows) < 0.2
    X["meter"] = 4_000_000_000 + random.integers(0, 500, n_rows)
    X["paid"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 30_000_000, n_rows), "s")
    signals = X.iloc[:, :8].fillna(0).to_numpy()
    score = signals[:, :4].sum(axis=1) + signals[:, 4] * signals[:, 5] + X.is_new + X.one_of_30.str.endswith("7")
    return X, np.where(score + (X.paid.dt.hour < 6) + random.logistic(size=n_rows) > 3, "fraud", "fine")


def calls(folder, with_note):
    X, y = payments(5_000, 0)
    if with_note:
        words = np.random.default_rng(0).zipf(1.3, (len(X), 20)) + (y == "fraud")[:, None] * (np.arange(20) == 0)
        X["note"] = [" ".join(f"w{word}" for word in own) for own in words]
    costs = costopt.CostMatrix.binary("fraud", fn="amount", fp=10)
    search = costopt.CostSearchCV(costs, n_trials=6, tracking=False, verbose=0, n_jobs=1, random_state=0)
    if with_note:
        search.set_params(column_types={"note": "text"})
    search.fit(X, y).best_estimator_.save(folder / "model")
    model, frame, row = costopt.load(folder / "model"), X[:1].copy(), X[:1].to_dict("records")[0]
    served = mlflow.pyfunc.load_model(save_served(folder / "model", [], Path(tempfile.mkdtemp(dir=folder)), None, ""))
    model.to_onnx(folder / "onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, raw = onnxruntime.InferenceSession(folder / "onnx", options), row | {"paid": row["paid"].timestamp()}
    raw = {wanted.name: raw[wanted.name] for wanted in session.get_inputs()}  # An unused column is no input.
    booster, ready = model.to_xgboost(), model.transform(frame)[0]

    def in_onnx():
        feed = {name: np.array([[cell]], object if isinstance(cell, str) else float) for name, cell in raw.items()}
        return session.run(["decision"], feed)[0]

    assert in_onnx() == model.predict(row) == model.predict(X)[0]
    print(booster.num_boosted_rounds(), "trees and", len(model.derived_), "derived columns")
    found = {"booster": lambda: booster.inplace_predict(ready), "ONNX": in_onnx, "dict": lambda: model.predict(row)}
    return found | {"frame": lambda: model.predict(frame), "served": lambda: served.predict(frame)}


def seconds_of(call):
    start, count = time.process_time(), 0
    while (spent := time.process_time() - start) < SECONDS_A_TURN:
        call()
        count += 1
    return spent / count


if __name__ == "__main__":
    for with_note in (False, True):
        with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
            found = calls(Path(folder), with_note)
            times = pd.DataFrame([{name: seconds_of(call) for name, call in found.items()} for _ in range(TURNS)])
        ratios = times.div(times.booster, axis=0).median()
        print(pd.DataFrame({"microseconds": times.median() * 1e6, "over the booster": ratios}).round(2))
