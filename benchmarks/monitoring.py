"""How often `monitor` alarms on sound rows, whether it names a broken column first, and whether its advice helps.

python benchmarks/monitoring.py FOLDER [--half set|reported] [--seed N]

The tasks are taken in turn for two halves. The monitor's constants were set on the first.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from data import names, read_table, split, split_after, untracked

import costopt
from costopt import CostMatrix

BATCH_SIZES = (50, 500, 5000)
N_BATCHES = 10
N_YEARS = 3
N_BROKEN_COLUMNS = 4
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
MOST_ROWS_IN_TIME = 12_000


def task_and_model(folder, name, seed):
    """A task's split, and the model of a short study of it. A task in time trains on the earlier half of its rows."""
    if name in IN_TIME:
        time_column, target, miss = IN_TIME[name]
        X = read_table(folder, name).sort_values(time_column, kind="stable")
        step = len(X) // MOST_ROWS_IN_TIME + 1
        X = X.iloc[::step].reset_index(drop=True)
        y = X.pop(target)
        task = split_after(len(X) // 2, name, X, y, CostMatrix.binary(1, fn=miss, fp=1))
    else:
        time_column = None
        task = split(folder, name, seed, 3000)
    search = untracked(task.costs, n_trials=7, time=time_column, random_state=seed)
    return task, search.fit(task.X_train, task.y_train).best_estimator_


def cost_of(model, X, y):
    return costopt.mean_cost(y, model.predict(X), model.costs, X=X)


def draw_batch(task, most_rows, random):
    """The positions of some test rows. Rows in time come in a run, and others at random."""
    n_test = len(task.y_test)
    size = min(most_rows, n_test)
    if task.name in IN_TIME:
        start = random.integers(n_test - size + 1)
        return start + np.arange(size)
    return random.choice(n_test, size, replace=False)


def watched_labels(task, rows):
    """The labels that the monitor gets. The outcomes of later rows may truly have changed, so it gets none of those."""
    if task.name in IN_TIME:
        return None
    return task.y_test.iloc[rows]


def sound_rows(model, task, random):
    """Whether the monitor alarms on each of several sound batches and years, under the name of the measure."""
    for size in BATCH_SIZES:
        if size > len(task.y_test):
            continue
        for _ in range(N_BATCHES):
            rows = draw_batch(task, size, random)
            verdict = costopt.monitor(model, task.X_test.iloc[rows], watched_labels(task, rows)).verdict
            yield f"sound {size}: act", verdict == "act"
            yield f"sound {size}: look", verdict == "look"
    for _ in range(N_YEARS):
        rows = draw_batch(task, 5000, random)
        days = pd.date_range("2030", "2030-12-31", len(rows)).floor("D")
        year = task.X_test.iloc[rows].assign(watched=days)
        verdict = costopt.monitor(model, year, watched_labels(task, rows), time="watched", every="W").verdict
        yield "sound year: act", verdict == "act"


def breakages(cells, kind, random):
    """Each way in which a feed may spoil this column: its name, and the spoilt cells."""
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
        previous_level = dict(zip(levels, np.roll(levels, 1), strict=True))
        yield "recoded", cells.map(previous_level)
    if kind == "text":
        yield "cut short", cells.str[:12]
        yield "garbled", cells.str[::-1]


def broken_tables(model, X, random):
    """Copies of X with an important column broken. Each comes between its breakage and the columns to blame."""
    kinds = model.schema_.kind
    for column in model.feature_importances_.nlargest(N_BROKEN_COLUMNS).index:
        for breakage, cells in breakages(X[column], kinds[column], random):
            yield breakage, X.assign(**{column: cells}), {column}
        of_same_kind = kinds.index[(kinds == kinds[column]) & (kinds.index != column)]
        if len(of_same_kind):
            other = random.choice(of_same_kind)
            yield "swapped", X.assign(**{column: X[other], other: X[column]}), {column, other}


def broken_feeds(model, task, random):
    """Whether the monitor acts on each broken batch and names the right column first, under the name of the measure.

    A breakage counts only if it raises the cost of all the test rows by a tenth.
    """
    rows = draw_batch(task, 500, random)
    sound_cost = cost_of(model, task.X_test, task.y_test)
    harmful_cost = sound_cost + abs(sound_cost) / 10
    for breakage, broken_X, to_blame in broken_tables(model, task.X_test, random):
        try:
            broken_cost = cost_of(model, broken_X, task.y_test)
        except ValueError:
            continue  # predict refuses these rows by itself.
        if broken_cost < harmful_cost:
            continue
        monitoring = costopt.monitor(model, broken_X.iloc[rows])
        is_caught = monitoring.verdict == "act" and monitoring.alerts.column[0] in to_blame
        yield f"broken: {breakage}", is_caught
        if breakage in DESIGNED_FOR:
            yield "broken, designed for", is_caught
        else:
            yield "broken, other kinds", is_caught


def changed_worlds(model, task, random):
    """X and y of the test rows with another mix of classes, or with a column that has lost its meaning.

    Rows in time change by themselves, so they are given as they are.
    """
    X = task.X_test.reset_index(drop=True)
    y = task.y_test.reset_index(drop=True)
    if task.name in IN_TIME:
        yield X, y
        return
    counts = y.value_counts()
    for thinned_label in (counts.idxmax(), counts.idxmin()):
        is_kept = (y != thinned_label) | (random.random(len(y)) < 0.3)
        yield X[is_kept], y[is_kept]
    column = model.feature_importances_.idxmax()
    yield X.assign(**{column: random.permutation(X[column])}), y


def follow_advice(model, task, X, y):
    """The model that the monitor advises after it has seen these rows, or None if it advises no change."""
    messages = " ".join(costopt.monitor(model, X, y).current.message)
    if "Recalibrating" in messages:
        return model.recalibrate(X, y)
    if "new study" in messages:
        search = costopt.CostSearchCV.from_model(model, n_jobs=1, tracking=False, verbose=0)
        search.fit(pd.concat([task.X_train, X]), pd.concat([task.y_train, y]))
        return search.best_estimator_
    return None


def advice(model, task, random):
    """Whether each piece of advice, followed on one period, makes the next dearer, under the name of the measure."""
    for X, y in changed_worlds(model, task, random):
        size = min(len(y) // 2, 3000)
        renewed = follow_advice(model, task, X[:size], y[:size])
        if renewed is None:
            continue
        X_next = X[size : 2 * size]
        y_next = y[size : 2 * size]
        yield "advice: dearer", cost_of(renewed, X_next, y_next) > cost_of(model, X_next, y_next)


def print_summary(results):
    is_single_breakage = results.measure.str.startswith("broken: ")
    by_task = results[~is_single_breakage].pivot_table(values="value", index="task", columns="measure")
    print(by_task.astype(float).round(2).to_string())
    print(results.groupby("measure").value.agg(["mean", "size"]).round(3).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--half", choices=["set", "reported"], default="reported")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    warnings.simplefilter("ignore")

    task_names = [*names("cost"), *names("practice"), *names("raw"), *IN_TIME]
    halves = {"set": task_names[0::2], "reported": task_names[1::2]}
    results = []
    for name in halves[given.half]:
        task, model = task_and_model(given.folder, name, given.seed)
        for experiment in (sound_rows, broken_feeds, advice):
            random = np.random.default_rng(given.seed)
            for measure, value in experiment(model, task, random):
                results.append({"task": name, "measure": measure, "value": value})
    print_summary(pd.DataFrame(results))


if __name__ == "__main__":
    main()
