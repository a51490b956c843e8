"""What parts of the search cost and gain, on the tasks in a folder."""

import pandas as pd
from data import geometric_mean, names, split, untracked

import costopt
from costopt.decisions.modes import ThresholdMode
from timings.measuring import cpu_seconds, seconds, time_inside


def measure_study(task, **options):
    """One study's CPU time, its held-out cost, and the mean number of folds that its trials trained."""
    search = untracked(task.costs, **options)
    taken = cpu_seconds(search.fit, task.X_train, task.y_train)
    cost = -search.score(task.X_test, task.y_test)
    return {"task": task.name, "time": taken, "cost": cost, "folds": search.cv_results_["folds"].mean()}


def mean_over_tasks(runs):
    by_task = pd.DataFrame(runs).groupby("task").mean()
    return by_task.apply(geometric_mean)


def over_default(folder, task_names, seeds, **options):
    """The time, the cost and the folds of studies with these options, over those of studies with the defaults."""
    default_runs = []
    changed_runs = []
    for name in task_names:
        for seed in seeds:
            task = split(folder, name, seed)
            default_runs.append(measure_study(task))
            changed_runs.append(measure_study(task, **options))
    return mean_over_tasks(changed_runs) / mean_over_tasks(default_runs)


def pruning(folder):
    """What the pruner saves in time, and what it loses in cost."""
    unpruned = over_default(folder, names("cost"), seeds=(3, 4, 5), pruner=None)
    yield f"on over off: time {1 / unpruned.time:.2f}, held-out cost {1 / unpruned.cost:.3f}"


def metacost(folder):
    """MetaCost against thresholding."""
    quick_tasks = ("german_credit", "churn_modelling", "sick", "bank_marketing", "cmc")
    ratios = over_default(folder, quick_tasks, seeds=(3,), strategy="metacost")
    yield (
        f"over thresholding: held-out cost {ratios.cost:.3f}, time {ratios.time:.1f}, "
        f"folds per trial {ratios.folds:.2f}"
    )


def letter(folder):
    """The share of a study of 26 classes that goes on solving thresholds."""
    task = split(folder, "letter", 3)
    search = untracked(task.costs)
    with time_inside(ThresholdMode, "solve") as solving:
        whole = seconds(search.fit, task.X_train, task.y_train)
    proba = search.predict_proba(task.X_test[:3000])
    alone = seconds(costopt.tune_thresholds, task.y_test[:3000], proba, task.costs, classes=search.classes_)
    yield f"thresholds take {solving.seconds / whole:.1%} of the study; tune_thresholds alone {alone / whole:.1%}"
