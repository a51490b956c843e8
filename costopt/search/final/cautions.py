"""What a study's rows say against its estimate: drift, and an order that is not that of time."""

from sklearn.model_selection import TimeSeriesSplit

from costopt._base.arrays import Ints
from costopt.data.checks import drift
from costopt.decisions.rule import row_costs
from costopt.decisions.sample import Sample
from costopt.search.problem import Problem


def time_cautions(problem: Problem, rows: Ints, sample: Sample, decisions: Ints, cv: object) -> list[str]:
    """`sample` and `decisions` are the winner's on the held-out `rows`. `cv` is the user's own."""
    data, splits = problem.data, [fold.split for fold in problem.trainer.folds]
    # An older study may have taken its folds from a column of times, and could not take `time` now.
    if data.timeline is not None or not problem.defaults.models_time:
        return []
    dates = drift.event_dates(data.table, problem.schema.by_name)
    # Copies are not independent, so they would make any move look sure.
    groups = problem.hashed.hashes if data.groups is None and dates and problem.hashed.has_copies else data.groups
    charged, weights = row_costs(sample.costs, sample.y, decisions), sample.weights
    units = rows if groups is None else groups[rows]
    cost = drift.Figure("The cost per row", rows, charged, weights, units, sample.unavoidable)
    figures = [*drift.class_shares(data.y, data.matrix.classes, data.weights, groups), cost]
    return [
        *(drift.unsorted(dates, splits) if isinstance(cv, TimeSeriesSplit) else ()),
        *drift.drifting(dates, figures),
    ]
