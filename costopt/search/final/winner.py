"""Choosing the winning trial."""

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from costopt.decisions.constraints.bounds import unmet
from costopt.search.problem import Problem
from costopt.search.storage import records
from costopt.search.storage.records import Outcome


def choose_winner(problem: Problem, study: Study, number: int | None = None) -> list[tuple[FrozenTrial, Outcome]]:
    """The complete trials, with the winner first. `number` is a trial that the user has picked."""
    trials = records.ranked(records.finished(study))
    if not trials:
        raise ValueError(f"The study {study.study_name!r} has no complete trial of a CostObjective yet.")
    if number is not None:
        trials.sort(key=lambda pair: pair[0].number != number)
        if trials[0][0].number != number:
            raise ValueError(f"The study {study.study_name!r} has no complete trial {number} of a CostObjective.")
    if trials[0][1].shortfall:
        nearest = [np.nan if value is None else value for value in trials[0][1].nearest]
        by = "by any trial of this study" if number is None else f"by trial {number}"
        raise unmet(problem.thresholding.bounds, nearest, by)
    return trials
