"""Choosing the winning trial."""

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from costopt.decisions.constraints import unmet
from costopt.search.problem import Problem
from costopt.search.storage import records
from costopt.search.storage.records import Outcome


def choose_winner(problem: Problem, study: Study) -> list[tuple[FrozenTrial, Outcome]]:
    """The complete trials, with the winner first."""
    trials = records.ranked(records.finished(study))
    if not trials:
        raise ValueError(f"The study {study.study_name!r} has no complete trial of a CostObjective yet.")
    if trials[0][1].shortfall:
        nearest = [np.nan if value is None else value for value in trials[0][1].nearest]
        raise unmet(problem.thresholding.bounds, nearest, "by any trial of this study")
    return trials
