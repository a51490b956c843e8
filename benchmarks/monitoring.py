"""How often `monitor` alarms on sound rows, whether it names a broken column first, and whether its advice helps.

python benchmarks/monitoring.py FOLDER [--half set|reported] [--seed N]

The tasks are taken in turn for two halves. The monitor's constants were set on the first.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from data import Split, names, split, untracked

import costopt
from costopt import CostMatrix

SIZES, N_BATCHES = (50, 500, 5000), 10
DESIGNED_FOR = ("emptied", "rescaled", "swapped", "stuck", "renamed")
# Data by Harries (1999), Elwell and Polikar (2011), Li, Mickel and Taylor (2018), Angoss and IBM.
# Each has its time, its target and the cost of a miss.
IN_TIME = {
    "electricity": ("day", "class", 3),
    "rain": ("day", "target", 3),
    "sba_loans": ("approved", "Default", 3),
    "claims": ("day", "FraudFound_P", 12),
    "invoices": ("day", "late", 3),
}


def split_in_time(folder, name):
    time, target, miss = IN_TIME[name]
    X = pd.read_csv(Path(folder) / f"{name}.csv.gz").sort_values(time, kind="stable")
    X = X.iloc[:: len(X) // 12_000 + 1].reset_index(drop=True)
    y, half = X.pop(target), len(X) // 2
    return Split(name, CostMatrix.binary(1, fn=miss, fp=1), X[:half], X[half:], y[:half], y[half:])


def breakages(cells, kind, random):
    """Each way in which a feed may spoil this column, by name."""
    yield "emptied", np.nan
    yield "stuck", cells.iloc[0]
    yield "half emptied", cells.mask(random.random(len(cells)) < 0.5)
    yield "slipped", cells.sample(frac=1, random_state=0).to_numpy()
    if kind == "number" and cells.dtype.kind in "if":
        yield "rescaled", cells * random.choice([0.01, 100])
        yield "negated", -cells
        yield "doubled", cells * 2
        yield "offset", cells + cells.std()
        yield "clipped", cells.clip(upper=cells.median())
        yield "logged", np.log1p(cells.abs())
        yield "sentinel", cells.mask(random.random(len(cells)) < 0.3, -999)
    if kind == "category":
        yield "renamed", "new " + cells.astype(str)
        levels = cells.dropna().unique()
        yield "recoded", cells.map(dict(zip(levels, np.roll(levels, 1), strict=True)))
    if kind == "text":
        yield "cut short", cells.str[:12]
        yield "garbled", cells.str[::-1]


def broken_batches(model, batch, random):
    """Each with its kind of breakage, and the columns that may rightly be named."""
    kinds = model.schema_.kind
    for column in model.feature_importances_.nlargest(4).index:
        for breakage, cells in breakages(batch[column], kinds[column], random):
            yield breakage, batch.assign(**{column: cells}), {column}
        alike = kinds.index[(kinds == kinds[column]) & (kinds.index != column)]
        if len(alike):
            other = random.choice(alike)
            yield "swapped", batch.assign(**{column: batch[other], other: batch[column]}), {column, other}


def cost_of(model, X, y):
    return costopt.mean_cost(y, model.predict(X), model.costs, X=X)


def batch_of(task, size, random):
    """Rows in time come in a run, and others at random."""
    if task.name in IN_TIME:
        return random.integers(len(task.y_test) - size + 1) + np.arange(size)
    return random.choice(len(task.y_test), size, replace=False)


def sound_rows(model, task, random):
    # The outcomes of later rows may truly have changed, so those rows are watched without them.
    y = None if task.name in IN_TIME else task.y_test
    for size in (size for size in SIZES if size <= len(task.y_test)):
        for _ in range(N_BATCHES):
            rows = batch_of(task, size, random)
            verdict = costopt.monitor(model, task.X_test.iloc[rows], None if y is None else y.iloc[rows]).verdict
            yield f"sound {size}: act", verdict == "act"
            yield f"sound {size}: look", verdict == "look"
    for _ in range(3):
        rows = batch_of(task, min(len(task.y_test), 5000), random)
        year = task.X_test.iloc[rows].assign(watched=pd.date_range("2030", "2030-12-31", len(rows)).floor("D"))
        verdict = costopt.monitor(model, year, None if y is None else y.iloc[rows], time="watched", every="W").verdict
        yield "sound year: act", verdict == "act"


def broken_feeds(model, task, random):
    """A breakage counts if it raises the cost of all the test rows by a tenth."""
    rows = batch_of(task, min(500, len(task.y_test)), random)
    sound_cost = cost_of(model, task.X_test, task.y_test)
    for breakage, broken, named in broken_batches(model, task.X_test, random):
        try:
            if cost_of(model, broken, task.y_test) < sound_cost + abs(sound_cost) / 10:
                continue
        except ValueError:
            continue  # predict refuses these rows by itself.
        monitoring = costopt.monitor(model, broken.iloc[rows])
        is_found = monitoring.verdict == "act" and monitoring.alerts.column[0] in named
        yield f"broken: {breakage}", is_found
        yield "broken, designed for" if breakage in DESIGNED_FOR else "broken, other kinds", is_found


def changed_worlds(task, model, random):
    """Later rows with another mix of classes, or in which a column has lost its meaning. Rows in time stay."""
    X, y = task.X_test.reset_index(drop=True), task.y_test.reset_index(drop=True)
    if task.name in IN_TIME:
        yield X, y
        return
    for label in (y.value_counts().idxmax(), y.value_counts().idxmin()):
        is_kept = (y != label) | (random.random(len(y)) < 0.3)
        yield X[is_kept], y[is_kept]
    column = model.feature_importances_.idxmax()
    yield X.assign(**{column: random.permutation(X[column])}), y


def advice(model, task, random):
    """It is followed on one period, and charged on the next."""
    for X, y in changed_worlds(task, model, random):
        size = min(len(y) // 2, 3000)
        (X_now, y_now), (X_next, y_next) = (X[:size], y[:size]), (X[size : 2 * size], y[size : 2 * size])
        monitoring = costopt.monitor(model, X_now, y_now)
        messages = " ".join(monitoring.current.message)
        if "Recalibrating" in messages:
            renewed = model.recalibrate(X_now, y_now)
        elif "new study" in messages:
            search = costopt.CostSearchCV.from_model(model, n_jobs=1, tracking=False, verbose=0)
            renewed = search.fit(pd.concat([task.X_train, X_now]), pd.concat([task.y_train, y_now])).best_estimator_
        else:
            continue
        yield "advice: dearer", cost_of(renewed, X_next, y_next) > cost_of(model, X_next, y_next)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--half", choices=["set", "reported"], default="reported")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    warnings.simplefilter("ignore")

    results = []
    tasks = [*names("cost"), *names("practice"), *names("raw"), *IN_TIME]
    for name in tasks[given.half == "reported" :: 2]:
        task = split_in_time(given.folder, name) if name in IN_TIME else split(given.folder, name, given.seed, 3000)
        time = IN_TIME[name][0] if name in IN_TIME else None
        search = untracked(task.costs, n_trials=7, time=time, random_state=given.seed)
        model = search.fit(task.X_train, task.y_train).best_estimator_
        for measure in (sound_rows, broken_feeds, advice):
            results += [(name, *result) for result in measure(model, task, np.random.default_rng(given.seed))]
    table = pd.DataFrame(results, columns=["task", "measure", "value"])
    by_task = table[~table.measure.str.startswith("broken: ")].pivot_table("value", "task", "measure")
    print(by_task.astype(float).round(2).to_string())
    print(table.groupby("measure").value.agg(["mean", "size"]).round(3).to_string())


if __name__ == "__main__":
    main()
