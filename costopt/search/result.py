"""What a study found: the winner's model, its estimated cost, and its trials."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from optuna.trial import FrozenTrial

from costopt._base.arrays import Floats, Ints
from costopt.decisions.intervals import Estimate
from costopt.decisions.periods import Periods
from costopt.decisions.sample import Sample
from costopt.model.parts import ModelParts
from costopt.search.final.gain import Gain
from costopt.search.final.leaderboard import runners_up_in_words, strategies_in_words, tie_in_words
from costopt.search.storage import records
from costopt.validation.scheme import Validation


@dataclass(frozen=True)
class RowCounts:
    """How many rows a partitioned table has, and how many of them were searched on and trained on.

    `is_weighted` is whether its user gave weights, since its samples always have some.
    """

    whole: int
    searched: int
    trained: int
    is_weighted: bool


class TrainingTable(NamedTuple):
    """The study's rows, by which the out-of-fold ones can be cut into segments. A copy or a pickle leaves them out."""

    validation: Validation | None

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainingTable, (None,)


@dataclass(frozen=True, eq=False)
class StudyResult:
    """A study's model, and all that is reported of it. `number` and `cv_cost` are the winning trial's.

    `sample` and `decisions` are the model's out-of-fold rows.
    `relabelled` has the share of the training rows by true label and by the label that MetaCost gave them.
    `members` has the `weight` and the own `cv_cost` of the searched learner and of every companion that was tried.
    `blended` has the weight of each trial that is in the model.
    """

    trials: list[FrozenTrial]
    number: int
    best_params: dict[str, Any]  # It has the user's objects, such as a scaler, where `params` has their text.
    cv_cost: float
    estimate: Estimate
    model: ModelParts
    members: pd.DataFrame
    blended: dict[int, float]
    gain: Gain
    leaderboard: pd.DataFrame
    sample: Sample
    decisions: Ints
    relabelled: Floats | None
    n_held_out: int
    cost_columns: dict[Any, Floats]  # With these, the sample's rows can be costed under other assumptions.
    cautions: tuple[str, ...]
    partitioned: RowCounts | None = None
    periods: Periods | None = None
    table: TrainingTable = TrainingTable(None)
    ending: str = ""  # What ended the study, in words. A user's own study does not say.

    @property
    def params(self) -> dict[str, Any]:
        """The winner's settings and the model's thresholds, as plain data."""
        return {} if self.model.params is None else self.model.params

    @property
    def trial_counts(self) -> dict[str, int]:
        """How many trials are complete, pruned and failed."""
        states = [trial.state for trial in self.trials]
        return {name: states.count(state) for state, name in records.STATE_NAMES.items()}

    @property
    def runners_up(self) -> str:
        """How the other complete trials stand against the winner, in words."""
        return tie_in_words(self.leaderboard, self.number) + runners_up_in_words(self.leaderboard)

    @property
    def by_strategy(self) -> str:
        """How each strategy did, in words. It is empty unless several were compared."""
        return strategies_in_words(self.leaderboard, self.trials, self.number, self.params.get("features"))

    @property
    def trials_in_words(self) -> str:
        """How many trials ended in each way, and which of them were presets."""
        words = ", ".join(f"{count} {state}" for state, count in self.trial_counts.items() if count)
        presets = [trial.number for trial in self.trials if records.origin_of(trial) == records.PRESET]
        if len(presets) == 1:
            words += f"; trial {presets[0]} was a preset"
        elif presets:
            words += f"; trials {presets[0]} to {presets[-1]} were presets"
        return words

    def settings_in_order(self, number: int) -> dict[str, Any]:
        """A complete trial's settings: first those that the study searched, and then the fixed ones."""
        (complete,) = records.ranked(trial for trial in self.trials if trial.number == number)
        settings = complete.outcome.settings
        searched_names = [name for name, values in complete.trial.distributions.items() if not values.single()]
        return {name: settings[name] for name in searched_names if name in settings} | settings

    def __model_parts__(self) -> ModelParts:
        """Whatever takes a model finds it through this method, so it takes a result too."""
        return self.model

    def __study_result__(self) -> "StudyResult":
        """Reports and plots find a search's result through this method, so they take a result too."""
        return self


def trial_table(trials: list[FrozenTrial]) -> dict[str, Any]:
    """One entry per finished trial, as scikit-learn's `cv_results_`: a dict of columns."""
    ranks = {complete.trial.number: rank for rank, complete in enumerate(records.ranked(trials), 1)}
    rows = [_trial_row(trial, ranks.get(trial.number, np.nan)) for trial in trials]
    return {str(name): column.to_numpy(copy=True) for name, column in pd.DataFrame(rows).items()}


def _trial_row(trial: FrozenTrial, rank: float) -> dict[str, Any]:
    """One trial's entries in `cv_results_`. Those that only a complete trial has are NaN for any other."""
    seconds = trial.duration.total_seconds() if trial.duration else np.nan
    row: dict[str, Any] = {
        "number": trial.number,
        "state": records.STATE_NAMES[trial.state],
        "origin": records.origin_of(trial),
        "rank": rank,
        "cv_cost": np.nan,
        "partial_cost": trial.user_attrs.get(records.PARTIAL_COST, np.nan),
        "meets_constraints": None,
        "folds": records.folds_done(trial),
        "look_cost": trial.user_attrs.get(records.LOOK, np.nan),
        "rounds": np.nan,
        "seconds": seconds,
        "params": dict(trial.params),
    }
    for measure in records.MEASURES:
        for label, value in trial.user_attrs.get(measure, {}).items():
            row[f"{measure}_{label}"] = value
    outcome = records.outcome_of(trial)
    if outcome is not None:
        row["cv_cost"] = outcome.cv_cost
        row["meets_constraints"] = not outcome.shortfall
        row["folds"] = len(outcome.rounds)
        row["rounds"] = np.mean(outcome.rounds)
        for fold, cost in enumerate(outcome.fold_costs):
            row[f"split{fold}_cost"] = cost
    for name, value in trial.params.items():
        row[f"param_{name}"] = value
    return row
