"""What a study found: the winner's model, its estimated cost, and what reports need."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from optuna.trial import FrozenTrial

from costopt._base.arrays import Floats, Ints
from costopt.decisions.intervals import Estimate
from costopt.decisions.sample import Sample
from costopt.model.parts import ModelParts
from costopt.search.final.leaderboard import runners_up_in_words
from costopt.search.final.periods import Periods
from costopt.search.storage import records


@dataclass(frozen=True)
class RowCounts:
    """Of a partitioned table. `is_weighted` is whether its user gave weights, since its samples always have some."""

    whole: int
    searched: int
    trained: int
    is_weighted: bool


@dataclass(frozen=True, eq=False)
class StudyResult:
    """`sample` and `decisions` are the winner's out-of-fold rows. `relabelled` is MetaCost's, in shares.

    `members` has the `weight` and the own `cv_cost` of the winner and of every companion that was tried.
    """

    trials: list[FrozenTrial]
    number: int
    cv_cost: float
    estimate: Estimate
    model: ModelParts
    members: pd.DataFrame
    leaderboard: pd.DataFrame
    sample: Sample
    decisions: Ints
    relabelled: Floats | None
    n_held_out: int
    cost_columns: dict[Any, Floats]  # Of the sample's rows, so that they can be costed under other assumptions.
    cautions: tuple[str, ...]
    partitioned: RowCounts | None = None
    periods: Periods | None = None

    @property
    def params(self) -> dict[str, Any]:
        return self.model.params or {}

    @property
    def runners_up(self) -> str:
        return runners_up_in_words(self.leaderboard)

    def __model_parts__(self) -> ModelParts:
        return self.model

    def __study_result__(self) -> "StudyResult":
        return self


def trial_table(trials: list[FrozenTrial]) -> dict[str, Any]:
    """One entry per finished trial, as scikit-learn's `cv_results_`: a dict of columns."""
    ranks = {trial.number: rank for rank, (trial, _) in enumerate(records.ranked(trials), 1)}
    rows = []
    for trial in trials:
        outcome = records.outcome_of(trial)
        row = {
            "number": trial.number,
            "state": records.STATE_NAMES[trial.state],
            "rank": ranks.get(trial.number, np.nan),
            "cv_cost": outcome.cv_cost if outcome else np.nan,
            "partial_cost": trial.user_attrs.get(records.PARTIAL_COST, np.nan),
            "score": outcome.score if outcome else np.nan,
            "meets_constraints": outcome and not outcome.shortfall,
            "folds": len(outcome.rounds) if outcome else records.folds_done(trial),
            "look_cost": trial.user_attrs.get(records.LOOK, np.nan),
            "rounds": np.mean(outcome.rounds) if outcome else np.nan,
            "seconds": trial.duration.total_seconds() if trial.duration else np.nan,
            "params": dict(trial.params),
        }
        folds = {f"split{number}_cost": cost for number, cost in enumerate(outcome.fold_costs if outcome else [])}
        for measure in records.MEASURES:
            row |= {f"{measure}_{label}": value for label, value in trial.user_attrs.get(measure, {}).items()}
        rows.append(row | folds | {f"param_{name}": value for name, value in trial.params.items()})
    return {str(name): column.to_numpy(copy=True) for name, column in pd.DataFrame(rows).items()}
