"""How the complete trials and the companions stand against the winner, as tables and in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from optuna.trial import FrozenTrial

from costopt._base.wording import significant
from costopt.decisions.intervals import Estimate, cost_interval
from costopt.search.final.blend import Blend
from costopt.search.storage import records
from costopt.search.storage.records import Complete
from costopt.validation.scheme import Validation


def leaderboard(validation: Validation, ranked: Sequence[Complete], params: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """A table of the complete trials, with how much more each costs than the winner, and an interval for that.

    The interval compares the two trials' decisions row by row. `params` has each one's settings and thresholds.
    """
    winner = ranked[0]
    winners_decisions = winner.decisions
    sample = winner.stored_rows(validation).sample
    has_constraints = bool(winner.outcome.nearest)  # That list has an entry for each constraint.
    # A large study stores only some of its rows. All of them would narrow the interval, if they are independent.
    is_independent = validation.data.groups is None and len(np.unique(validation.held)) == len(validation.held)
    narrowing = 1.0
    if is_independent:
        narrowing = np.sqrt(len(sample.y) / len(validation.held))

    rows = []
    for complete, settings in zip(ranked, params, strict=True):
        difference = complete.outcome.cv_cost - winner.outcome.cv_cost
        on_stored_rows = cost_interval(sample, complete.decisions, winners_decisions)
        row = {
            "trial": complete.trial.number,
            "cv_cost": complete.outcome.cv_cost,
            "difference": difference,
            "difference_low": difference + narrowing * (on_stored_rows.low - on_stored_rows.value),
            "difference_high": difference + narrowing * (on_stored_rows.high - on_stored_rows.value),
            "origin": records.origin_of(complete.trial),
            **settings,
        }
        if has_constraints:
            row["meets_constraints"] = not complete.outcome.shortfall
        rows.append(row)
    return pd.DataFrame(rows)


def members_table(validation: Validation, blend: Blend, winner: Complete) -> pd.DataFrame:
    """The weight of the trials together and of each companion, and the cross-validated cost that each has alone."""
    settings = winner.outcome.settings
    companions_costs = [validation.judge(companion.margins, settings).cost for companion in blend.companions]
    # The trials come first and all have their learner's name, so they add up to one row.
    names = [candidate.name for candidate in blend.candidates]
    weights_by_name = pd.Series(blend.weights, names).groupby(level=0, sort=False).sum()
    return pd.DataFrame({"weight": weights_by_name, "cv_cost": [winner.outcome.cv_cost, *companions_costs]})


def tie_in_words(board: pd.DataFrame, winners_number: int) -> str:
    """A sentence and a space if a later trial costs exactly as much as the winner, and otherwise nothing."""
    eligible = _meeting_constraints(board)
    tied_numbers = eligible.trial[(eligible.difference == 0) & (eligible.trial > winners_number)]
    if tied_numbers.empty:
        return ""
    return f"It ties with trial {tied_numbers.min()}, and the earlier wins. "


def runners_up_in_words(board: pd.DataFrame) -> str:
    """One sentence on whether the runners-up are really dearer than the winner, or tied with it."""
    runners_up = _meeting_constraints(board).iloc[1:]
    n_runners_up = len(runners_up)
    if n_runners_up == 0:
        limits = " and meets the constraints" if "meets_constraints" in board else ""
        return f"No other trial is complete{limits}, so there is no runner-up."

    n_dearer = int((runners_up.difference_low > 0).sum())
    n_cheaper = int((runners_up.difference_high < 0).sum())
    all_counts = {
        "tied with the chosen trial, within chance": n_runners_up - n_dearer - n_cheaper,
        "really dearer": n_dearer,
        "really cheaper": n_cheaper,
    }
    counts = {standing: count for standing, count in all_counts.items() if count}
    if len(counts) == 1:
        (standing,) = counts
        if n_runners_up == 1:
            return f"The runner-up is {standing}."
        if n_runners_up == 2:
            return f"Both runners-up are {standing}."
        return f"All {n_runners_up} runners-up are {standing}."
    clauses = []
    for standing, count in counts.items():
        verb = "is" if count == 1 else "are"
        clauses.append(f"{count} {verb} {standing}")
    return f"Of the {n_runners_up} runners-up, {', '.join(clauses[:-1])}, and {clauses[-1]}."


def _meeting_constraints(board: pd.DataFrame) -> pd.DataFrame:
    if "meets_constraints" not in board:
        return board
    return board[board.meets_constraints]


def strategies_in_words(
    board: pd.DataFrame, trials: Sequence[FrozenTrial], winners_number: int, winners_features: Any
) -> str:
    """A sentence on each strategy's best trial, against the winner, or nothing unless several were compared.

    So that like meets like, it is the best on the winner's columns, if the strategy has a complete trial on those.
    """
    if board.strategy.nunique() < 2:
        return ""
    has_several_features = "features" in board and board.features.nunique() > 1
    sentences = []
    for strategy, rows in board.groupby("strategy", sort=False):
        best = rows.iloc[0]
        on_columns = ""
        if has_several_features:
            best = _best_on_columns(rows, winners_features)
            on_columns = f" on {best.features} columns"
        n_trials = sum(trial.params.get("strategy") == strategy for trial in trials)
        sentence = (
            f"With {strategy}, which had {n_trials} trials, the best{on_columns} is trial {best.trial} "
            f"at {significant(best.cv_cost, 4)}"
        )
        if best.trial != winners_number:
            sentence += f", which is {Estimate(best.difference, best.difference_low, best.difference_high)} more"
        sentences.append(sentence + ".")
    return " ".join(sentences)


def _best_on_columns(rows: pd.DataFrame, features: Any) -> pd.Series:
    """The first of these rows of the leaderboard that has these `features`, or the first of all if none has."""
    matching_rows = rows[rows.features == features]
    if matching_rows.empty:
        return rows.iloc[0]
    return matching_rows.iloc[0]
