"""How long a decision takes, on 20 mixed columns: python benchmarks/one_row.py [--release TREE]

TREE is a checkout of an earlier release. Its process and this one's take turns on one model, which that release fits.
Each figure is CPU time on one thread, and each ratio is the median over the turns.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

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
    X["account"] = 4_000_000_000 + random.integers(0, 500, n_rows)
    X["paid"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 30_000_000, n_rows), "s")
    signals = X.iloc[:, :8].fillna(0).to_numpy()
    score = signals[:, :4].sum(axis=1) + signals[:, 4] * signals[:, 5] + X.is_new + X.one_of_30.str.endswith("7")
    return X, np.where(score + (X.paid.dt.hour < 6) + random.logistic(size=n_rows) > 3, "fraud", "fine")


def packaged(model_file, scratch):
    from costopt.tracking.runs.packaging import save_served

    return save_served(model_file, [], scratch, None, "")


def calls(folder):
    """By name, what this release can do with the model in the folder. The first to come fits it."""
    import mlflow.pyfunc

    import costopt

    print(Path(costopt.__file__).parent, file=sys.stderr)
    if not (folder / "model").exists():
        costs = costopt.CostMatrix.binary("fraud", fn="amount", fp=10)
        search = costopt.CostSearchCV(costs, n_trials=6, tracking=False, verbose=0, n_jobs=1, random_state=0)
        search.fit(*payments(5_000, 0)).best_estimator_.save(folder / "model")
    model, many = costopt.load(folder / "model"), payments(100_000, 1)[0]
    frame, row = many[:1].copy(), many[:1].to_dict("records")[0]
    served = mlflow.pyfunc.load_model(packaged(folder / "model", Path(tempfile.mkdtemp(dir=folder))))
    found = {"frame": lambda: model.predict(frame), "100,000 rows": lambda: model.predict(many)}
    found |= {"served": lambda: served.predict(frame), "served, less MLflow": lambda: served._model_impl.predict(frame)}
    if hasattr(model, "to_onnx"):
        import onnxruntime

        model.to_onnx(folder / "onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session, raw = onnxruntime.InferenceSession(folder / "onnx", options), row | {"paid": row["paid"].timestamp()}
        booster, ready = model.to_xgboost(), model.transform(frame)[0]

        def in_onnx():
            feed = {name: np.array([[cell]], object if isinstance(cell, str) else float) for name, cell in raw.items()}
            return session.run(["decision"], feed)[0]

        assert in_onnx() == model.predict(row) == model.predict(many)[0]
        print(booster.num_boosted_rounds(), "trees", file=sys.stderr)
        found |= {"dict": lambda: model.predict(row), "booster": lambda: booster.inplace_predict(ready)}
        found |= {"ONNX": in_onnx}
    return found


def seconds_of(call):
    start, count = time.process_time(), 0
    while (spent := time.process_time() - start) < SECONDS_A_TURN:
        call()
        count += 1
    return spent / count


def take_turns(folder):
    found = calls(folder)
    for call in found.values():
        call()
    print(flush=True)
    for _ in sys.stdin:
        print(json.dumps({name: seconds_of(call) for name, call in found.items()}), flush=True)


def started(tree, folder):
    own = {"PYTHONPATH": str(tree), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command, pipes = [sys.executable, Path(__file__).resolve(), "--worker", folder], subprocess.PIPE
    process = subprocess.Popen(command, env=os.environ | own, stdin=pipes, stdout=pipes, text=True)
    process.stdout.readline()
    return process


def main(release):
    trees = ({"earlier ": release.resolve()} if release else {}) | {"": Path(__file__).resolve().parent.parent}
    with tempfile.TemporaryDirectory() as folder:
        workers = {prefix: started(tree, folder) for prefix, tree in trees.items()}
        turns = [{} for _ in range(TURNS)]
        for turn in turns:
            for prefix, process in workers.items():
                print(file=process.stdin, flush=True)
                turn |= {prefix + name: one for name, one in json.loads(process.stdout.readline()).items()}
        for process in workers.values():
            process.communicate()
    times = pd.DataFrame(turns)
    print((times.median() * 1e6).map("{:,.0f} µs".format).to_string())
    pairs = [("dict", "booster"), ("ONNX", "earlier frame"), *((name, f"earlier {name}") for name in times)]
    for over, under in pairs:
        if under in times:
            print(f"{over} over {under}: {(times[over] / times[under]).median():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path)
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    take_turns(arguments.worker) if arguments.worker else main(arguments.release)
