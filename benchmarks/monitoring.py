"""How often `monitor` alarms on sound batches, whether it names a broken column first, and how long it takes.

python benchmarks/monitoring.py FOLDER

The tasks are taken in turn for two halves. The thresholds were set on the first half only.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from data import TASKS, split, untracked

import costopt

BATCH, N_BATCHES = 500, 10


def breaks(model, batch, column, random):
    """Each broken batch, with the columns that may rightly be named. Only numbers can be rescaled."""
    kinds = model.schema_.kind
    yield "emptied", batch.assign(**{column: np.nan}), {column}
    if kinds[column] == "number" and batch[column].dtype.kind in "if":
        yield "rescaled", batch.assign(**{column: batch[column] * random.choice([0.01, 100])}), {column}
    if len(alike := kinds.index[(kinds == kinds[column]) & (kinds.index != column)]):
        other = random.choice(alike)
        yield "swapped", batch.assign(**{column: batch[other], other: batch[column]}), {column, other}


def measure(model, task):
    random, size = np.random.default_rng(0), min(BATCH, len(task.y_test))
    for _ in range(N_BATCHES):
        rows = random.choice(len(task.y_test), size, replace=False)
        batch = task.X_test.iloc[rows]
        yield "sound", costopt.monitor(model, batch).verdict != "ok"
        yield "sound, labelled", costopt.monitor(model, batch, task.y_test.iloc[rows]).verdict != "ok"
    for column in model.feature_importances_.nlargest(5).index:
        for kind, broken, named in breaks(model, batch, column, random):
            yield kind, bool(set(costopt.monitor(model, broken).alerts.column[:1]) & named)
    large, seconds = task.X_test.sample(100_000, replace=True, random_state=0), []
    for work in (model.predict, lambda rows: costopt.monitor(model, rows)):
        start = time.perf_counter()
        work(large)
        seconds.append(time.perf_counter() - start)
    yield "time over predict", seconds[1] / seconds[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    folder, rows = parser.parse_args().folder, []
    warnings.simplefilter("ignore")
    for number, name in enumerate(TASKS):
        task = split(folder, name, 0, 3000)
        model = untracked(task.costs, n_trials=7).fit(task.X_train, task.y_train).best_estimator_
        rows += [(("set on", "reported")[number % 2], name, *one) for one in measure(model, task)]
    table = pd.DataFrame(rows, columns=["half", "task", "measure", "value"]).astype({"value": float})
    print(table.pivot_table("value", ["half", "task"], "measure").round(2).to_string())
    print(table.pivot_table("value", "half", "measure").round(3).to_string())


if __name__ == "__main__":
    main()
