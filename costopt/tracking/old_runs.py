"""What earlier releases left in mlruns/, read in today's terms. No other tracking code knows of them.

Runs carry no format number, so an old one is known by what it lacks.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from costopt.tracking.runs.run_data import BEST_TRIAL, COST, CV_COST, MODEL_MARK, ORDER, RunData


class TrialColumns(NamedTuple):
    """Where a study's trial runs hold what the UI shows first."""

    cost: str  # The metric to show as a trial's cost.
    order: str  # The metric to sort the trials by.
    thresholds_among: str  # "metrics" or "params".


def trial_columns(metric_names: Collection[str], threshold_names: Collection[str]) -> TrialColumns:
    """Where to find the cost and these thresholds, in trial runs that have these metrics.

    Before 1.3 only a complete trial had a cost, as `cv_cost`, and thresholds were only params. The runs of a study
    whose objective is not costopt's look the same.
    """
    has_thresholds_as_metrics = all(name in metric_names for name in threshold_names)
    thresholds_among = "metrics" if has_thresholds_as_metrics else "params"
    if COST in metric_names:
        return TrialColumns(COST, ORDER, thresholds_among)
    return TrialColumns(CV_COST, CV_COST, thresholds_among)


def upgraded_result(stored: RunData) -> RunData:
    """A result that was read from an outbox, with all that today's has.

    An earlier release may have left it waiting without a mark for its model. Its chosen trial then serves as the mark.
    """
    if MODEL_MARK in stored.tags:
        return stored
    mark = f"trial {stored.tags[BEST_TRIAL]}"
    return replace(stored, tags=stored.tags | {MODEL_MARK: mark})
