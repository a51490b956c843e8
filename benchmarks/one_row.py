"""How long a decision takes, on 20 mixed columns and then with a note too: python benchmarks/one_row.py

Each figure is CPU time on one thread. The ways in take turns, and each ratio is the median over those turns.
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

N_ROWS = 5_000
TURNS = 9
SECONDS_A_TURN = 0.15


def payments(n_rows, seed):
    """X and y of made-up payments: numbers with gaps, counts, categories, a flag, a long number and a date."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n_rows, 8))).add_prefix("signal_")
    X = X.mask(random.random(X.shape) < 0.05)
    signals = X.fillna(0).to_numpy()
    for number in range(3):
        X[f"count_{number}"] = random.poisson(3, n_rows)
    for n_levels in (3, 5, 12, 30, 100):
        X[f"one_of_{n_levels}"] = [f"level {code}" for code in random.integers(0, n_levels, n_rows)]
    X["amount"] = random.lognormal(4, 1, n_rows).round(2)
    X["is_new"] = random.random(n_rows) < 0.2
    X["meter"] = 4_000_000_000 + random.integers(0, 500, n_rows)
    X["paid"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 30_000_000, n_rows), "s")

    risk = signals[:, :4].sum(axis=1) + signals[:, 4] * signals[:, 5]
    risk = risk + X.is_new + X.one_of_30.str.endswith("7") + (X.paid.dt.hour < 6)
    y = np.where(risk + random.logistic(size=n_rows) > 3, "fraud", "fine")
    return X, y


def notes(y):
    """A note of twenty words for each row. The first word says something of fraud."""
    word_codes = np.random.default_rng(0).zipf(1.3, (len(y), 20))
    word_codes[y == "fraud", 0] += 1
    texts = []
    for codes in word_codes:
        texts.append(" ".join(f"w{code}" for code in codes))
    return texts


def save_model(file, X, y):
    costs = costopt.CostMatrix.binary("fraud", fn="amount", fp=10)
    search = costopt.CostSearchCV(costs, n_trials=6, tracking=False, verbose=0, n_jobs=1, random_state=0)
    if "note" in X:
        search.set_params(column_types={"note": "text"})
    search.fit(X, y).best_estimator_.save(file)


def onnx_call(model, file, row):
    """A function that decides the row in ONNX Runtime. Making the arrays from the cells is a part of its work."""
    model.to_onnx(file)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    cells = row | {"paid": row["paid"].timestamp()}
    needed_cells = {column.name: cells[column.name] for column in session.get_inputs()}

    def decide():
        feed = {}
        for name, cell in needed_cells.items():
            dtype = object if isinstance(cell, str) else float
            feed[name] = np.array([[cell]], dtype)
        return session.run(["decision"], feed)[0]

    return decide


def ways_in(folder, with_note):
    """For each way into one model, a function that takes its first training row through it."""
    X, y = payments(N_ROWS, 0)
    if with_note:
        X["note"] = notes(y)
    model_file = folder / "model"
    save_model(model_file, X, y)
    model = costopt.load(model_file)

    frame = X[:1].copy()
    row = frame.to_dict("records")[0]
    scratch = Path(tempfile.mkdtemp(dir=folder))
    served = mlflow.pyfunc.load_model(save_served(model_file, trusted=[], scratch=scratch, model_id=None, run_id=""))
    in_onnx = onnx_call(model, folder / "onnx", row)
    booster = model.to_xgboost()
    ready_values = model.transform(frame)[0]

    assert in_onnx() == model.predict(row) == model.predict(X)[0]
    print(booster.num_boosted_rounds(), "trees and", len(model.derived_), "derived columns")
    return {
        "booster": lambda: booster.inplace_predict(ready_values),
        "ONNX": in_onnx,
        "dict": lambda: model.predict(row),
        "frame": lambda: model.predict(frame),
        "served": lambda: served.predict(frame),
    }


def seconds_of(call):
    """The mean CPU time of a call, which is repeated for one turn."""
    started = time.process_time()
    n_calls = 0
    spent = 0.0
    while spent < SECONDS_A_TURN:
        call()
        n_calls += 1
        spent = time.process_time() - started
    return spent / n_calls


def main():
    for with_note in (False, True):
        turns = []
        with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
            calls = ways_in(Path(folder), with_note)
            for _ in range(TURNS):
                turns.append({name: seconds_of(call) for name, call in calls.items()})
        times = pd.DataFrame(turns)
        ratios = times.div(times.booster, axis=0).median()
        print(pd.DataFrame({"microseconds": times.median() * 1e6, "over the booster": ratios}).round(2))


if __name__ == "__main__":
    main()
