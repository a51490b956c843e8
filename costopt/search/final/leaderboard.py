"""The complete trials beside the winner, row by row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from optuna.trial import FrozenTrial

from costopt._base.arrays import Ints
from costopt.decisions.intervals import cost_interval
from costopt.search.final.estimate import stored_sample
from costopt.search.problem import Problem
from costopt.search.storage import records
from costopt.search.storage.records import Outcome


def params_of(problem: Problem, trial: FrozenTrial, outcome: Outcome) -> dict[str, Any]:
    """A trial's settings, and then its thresholds."""
    rule, names = outcome.decider.rule, problem.threshold_names.items()
    sampled = trial.params if problem.thresholding.mode == "sample" else {}
    thresholds = {name: sampled.get(name, float(rule.thresholds[at])) for at, name in names} if rule else {}
    return outcome.settings | thresholds


def leaderboard(problem: Problem, ranked: Sequence[tuple[FrozenTrial, Outcome]]) -> pd.DataFrame:
    sample, chosen = stored_sample(problem, *ranked[0])[1], _stored_decisions(problem, *ranked[0])
    # A large study stores only some of its rows. All of them would narrow the interval, if they are independent.
    is_independent = problem.data.groups is None and len(np.unique(problem.held)) == len(problem.held)
    narrowing = np.sqrt(len(chosen) / len(problem.held)) if is_independent else 1.0
    rows = []
    for trial, outcome in ranked:
        paired = cost_interval(sample, _stored_decisions(problem, trial, outcome), chosen)
        difference = outcome.cv_cost - ranked[0][1].cv_cost
        row = {"trial": trial.number, "cv_cost": outcome.cv_cost, "difference": difference}
        row["difference_low"] = difference + narrowing * (paired.low - paired.value)
        row["difference_high"] = difference + narrowing * (paired.high - paired.value)
        rows.append(row | params_of(problem, trial, outcome))
    table = pd.DataFrame(rows)
    meets = [not outcome.shortfall for _, outcome in ranked]
    return table.assign(meets_constraints=meets) if problem.thresholding.bounds else table


def _stored_decisions(problem: Problem, trial: FrozenTrial, outcome: Outcome) -> Ints:
    if (packed := records.read(trial.user_attrs, records.DECISIONS)) is not None:
        return records.unpack_decisions(packed)
    margins, sample = stored_sample(problem, trial, outcome)  # Formats 1 and 2 stored none.
    return outcome.decider.decide(margins, sample.proba, sample.costs)


def runners_up_in_words(board: pd.DataFrame) -> str:
    """One sentence: whether they are really dearer, or tied."""
    is_limited = "meets_constraints" in board
    others = (board[board.meets_constraints] if is_limited else board).iloc[1:]
    if not len(others):
        limits = " and meets the constraints" if is_limited else ""
        return f"No other trial is complete{limits}, so there is no runner-up."
    dearer, cheaper = int((others.difference_low > 0).sum()), int((others.difference_high < 0).sum())
    counts = {
        "tied with the chosen trial, within chance": len(others) - dearer - cheaper,
        "really dearer": dearer,
        "really cheaper": cheaper,
    }
    found = {words: count for words, count in counts.items() if count}
    if len(found) == 1:
        who = {1: "The runner-up is", 2: "Both runners-up are"}.get(len(others), f"All {len(others)} runners-up are")
        return f"{who} {next(iter(found))}."
    parts = [f"{count} {'is' if count == 1 else 'are'} {words}" for words, count in found.items()]
    return f"Of the {len(others)} runners-up, {', '.join(parts[:-1])}, and {parts[-1]}."
