"""What a study found: the winner's model, its estimated cost, its gain over the first trial, and its leaderboard."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from optuna.trial import FrozenTrial

from costopt._base.arrays import Floats, Ints
from costopt._base.wording import significant
from costopt.decisions.intervals import Estimate, cost_interval
from costopt.decisions.periods import Periods
from costopt.decisions.sample import Sample
from costopt.learners.base import DERIVED
from costopt.model.parts import ModelParts
from costopt.search.final.blend import Blend
from costopt.search.final.estimate import StudyChoice
from costopt.search.storage import records
from costopt.search.storage.records import Complete
from costopt.validation.scheme import Validation

_FEWEST_TRIALS = 10  # Fewer are mostly the known-good first ones, which say little of what a search would find.


@dataclass(frozen=True)
class Gain:
    """What the search gained over its first trial. `source` and `outlook` are in words."""

    per_row: Estimate
    source: str
    outlook: str

    def __str__(self) -> str:
        value, low, high = map(self.per_row.shown, astuple(self.per_row))
        if self.per_row.low > 0:
            gain = f"{value} a row over its first trial (95% interval {low} to {high}), mostly from {self.source}"
        else:
            gain = f"nothing clear over its first trial (95% interval {low} to {high} a row)"
        return f"The search gained {gain}. {self.outlook}"


@dataclass(frozen=True)
class RowCounts:
    """Of a partitioned table. `is_weighted` is whether its user gave weights, since its samples always have some."""

    whole: int
    searched: int
    trained: int
    is_weighted: bool


class TrainingTable(NamedTuple):
    """It lets the out-of-fold rows be cut into segments. A copy or a pickle of a search leaves it out."""

    validation: Validation | None

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainingTable, (None,)


@dataclass(frozen=True, eq=False)
class StudyResult:
    """`sample` and `decisions` are the winner's out-of-fold rows. `relabelled` is MetaCost's, in shares.

    `members` has the `weight` and the own `cv_cost` of the searched learner and of every companion that was tried.
    `blended` has the weight of each trial that is in the model.
    """

    trials: list[FrozenTrial]
    number: int
    best_params: dict[str, Any]  # As `params`, but with the user's own objects where those have text.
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
    cost_columns: dict[Any, Floats]  # Of the sample's rows, so that they can be costed under other assumptions.
    cautions: tuple[str, ...]
    partitioned: RowCounts | None = None
    periods: Periods | None = None
    table: TrainingTable = TrainingTable(None)
    ending: str = ""  # What ended the study, in words. A user's own study does not say.

    @property
    def params(self) -> dict[str, Any]:
        return self.model.params or {}

    @property
    def trial_counts(self) -> dict[str, int]:
        return {name: sum(one.state == state for one in self.trials) for state, name in records.STATE_NAMES.items()}

    @property
    def runners_up(self) -> str:
        board = self.leaderboard
        is_tied = (board.difference == 0) & board.get("meets_constraints", True) & (board.trial > self.number)
        tie = f"It ties with trial {board.trial[is_tied].min()}, and the earlier wins. " if is_tied.any() else ""
        return tie + runners_up_in_words(board)

    @property
    def by_strategy(self) -> str:
        """Where several were tried: each one's best trial on the chosen trial's columns, against the chosen trial."""
        board = self.leaderboard
        if board.strategy.nunique() < 2:
            return ""
        features = self.params.get("features")
        sentences = []
        for strategy, complete in board.groupby("strategy", sort=False):
            columns = ""
            if "features" in board and board.features.nunique() > 1:
                if (complete.features == features).any():
                    complete = complete[complete.features == features]
                columns = f" on {complete.features.iloc[0]} columns"
            best = complete.iloc[0]
            n_tried = sum(trial.params.get("strategy") == strategy for trial in self.trials)
            sentence = (
                f"With {strategy}, which had {n_tried} trials, the best{columns} is trial {best.trial} "
                f"at {significant(best.cv_cost, 4)}"
            )
            if best.trial != self.number:
                sentence += f", which is {Estimate(best.difference, best.difference_low, best.difference_high)} more"
            sentences.append(sentence + ".")
        return " ".join(sentences)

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
        searched = [name for name, values in complete.trial.distributions.items() if not values.single()]
        return {name: settings[name] for name in searched if name in settings} | settings

    def __model_parts__(self) -> ModelParts:
        return self.model

    def __study_result__(self) -> "StudyResult":
        return self


def leaderboard(folds: Validation, ranked: Sequence[Complete], params: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """The complete trials beside the winner, paired by row. `params` has each one's settings and thresholds."""
    decisions = [one.decisions for one in ranked]
    sample, best = ranked[0].stored_rows(folds)[1], ranked[0].outcome
    # A large study stores only some of its rows. All of them would narrow the interval, if they are independent.
    is_independent = folds.data.groups is None and len(np.unique(folds.held)) == len(folds.held)
    narrowing = np.sqrt(len(sample.y) / len(folds.held)) if is_independent else 1.0
    rows = []
    for (trial, outcome), own, settings in zip(ranked, decisions, params, strict=True):
        paired, difference = cost_interval(sample, own, decisions[0]), outcome.cv_cost - best.cv_cost
        row: dict[str, Any] = {"trial": trial.number, "cv_cost": outcome.cv_cost, "difference": difference}
        row["difference_low"] = difference + narrowing * (paired.low - paired.value)
        row["difference_high"] = difference + narrowing * (paired.high - paired.value)
        row["origin"] = records.origin_of(trial)
        rows.append(row | settings | ({"meets_constraints": not outcome.shortfall} if best.nearest else {}))
    return pd.DataFrame(rows)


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


def trial_table(trials: list[FrozenTrial]) -> dict[str, Any]:
    """One entry per finished trial, as scikit-learn's `cv_results_`: a dict of columns."""
    ranks = {trial.number: rank for rank, (trial, _) in enumerate(records.ranked(trials), 1)}
    rows = []
    for trial in trials:
        outcome = records.outcome_of(trial)
        row = {
            "number": trial.number,
            "state": records.STATE_NAMES[trial.state],
            "origin": records.origin_of(trial),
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


def gain_of(
    validation: Validation, ranked: Sequence[Complete], blend: Blend, decisions: Ints, luck: float, n_trials: int
) -> Gain:
    """`decisions` are the blend's on the stored rows, and `luck` is how far the winner's cost flatters it."""
    winner, rivals = ranked[0], [one for one in ranked if not one.outcome.shortfall]
    first = min(rivals, key=lambda one: one.trial.number)
    sample = winner.stored_rows(validation)[1]
    paired = cost_interval(sample, first.decisions, decisions)
    # The first trial chose its thresholds on the same rows, so only the luck beyond that is charged.
    charged = max(luck - validation.luck(StudyChoice(validation, [first], first.decisions)), 0.0)
    per_row = Estimate(*(float(one - charged) for one in (paired.value, paired.low, paired.high)))

    alike = [one for one in rivals if one.outcome.settings.get("features") == first.outcome.settings.get("features")]
    by_tuning = first.outcome.cv_cost - min(one.outcome.cv_cost for one in alike)
    others = [(one.name, one.settings.get("features")) for one, _ in blend.used]
    source = "other settings"
    if by_tuning < paired.value / 2:
        is_derived = any(features == DERIVED for _, features in others) and len(alike) < len(rivals)
        has_companions = len({name for name, _ in others}) > 1
        source = " and ".join(["derived columns"] * is_derived + ["companions"] * has_companions) or "blending trials"
    early = min(rivals, key=lambda one: (one.trial.number >= n_trials / 2, one.outcome.cv_cost))
    is_still_falling = early is not winner and cost_interval(sample, early.decisions, winner.decisions).low > 0
    if n_trials < _FEWEST_TRIALS or is_still_falling:
        outlook = "More trials may help."
    elif any(records.origin_of(complete.trial) == records.SAMPLED for complete in ranked):
        outlook = "More trials are unlikely to help."
    else:
        outlook = "No sampled trial was completed, so nothing shows whether more would help."
    return Gain(per_row, source, outlook)
