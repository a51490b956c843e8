"""What the model will cost on new rows: its held-out cost, corrected. docs/estimate.md gives the method.

The validation scheme measures the luck of having chosen, by choosing again. This file holds that choice, and what the
final model gains over the folds' models.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from costopt._base.arrays import Floats, Ints, Mask, mean
from costopt._base.tables import take_rows
from costopt.data.features.preprocessing import Features, matrices_of
from costopt.data.schema.schema import Schema
from costopt.decisions.calibration import blend_weights
from costopt.decisions.rule import row_costs
from costopt.learners.trainer import FitRequest, Trainer
from costopt.search.final.blend import Blend, Candidate, smoothed_regret, worth_blending
from costopt.search.storage.records import Complete
from costopt.validation.scheme import Validation
from costopt.validation.settings import Settings

_MOST_RIVALS = 25  # Trials that rank lower would hardly ever win on other rows.
_FEWEST_FOLDS_FOR_SCATTER = 3  # A row is held out of one fold, and two others must have trained on it.
_MOST_ROWS_FOR_SCATTER = 3_000  # Every fold model scores these rows, and a mean over them is steady enough.
_MOST_ROWS_FOR_TABLES = 20_000  # Further folds would take time, and hardly steady the result.
_MOST_GAIN = 0.5  # Each of the two gains is capped here, since a higher figure comes of too few mistakes to measure.
_LEAST_REGRET = 1e-300  # It keeps a perfect model's regret from being a divisor of 0.


class _ByRow(NamedTuple):
    """The margins, the cost and the smoothed regret, each by trial and stored row."""

    margins: Floats
    costs: Floats
    regrets: Floats


@dataclass(frozen=True, eq=False)
class StudyChoice:
    """A study's choice among its `ranked` trials, which it can make again on only some of the stored rows.

    `decisions` are those of the model that it did choose, and `companions` has each companion's margins. Both are on
    the stored rows.
    """

    validation: Validation
    ranked: Sequence[Complete]
    decisions: Ints
    companions: Sequence[Floats] = ()
    may_blend: bool = True

    @property
    def fold_costs(self) -> Floats:
        """The cost by trial and fold, with the winner first."""
        return np.array([rival.outcome.fold_costs for rival in self._rivals])

    def again(self, is_seen: Mask) -> tuple[Floats, Settings]:
        """Choose the winner and the blend again, from only the stored rows that `is_seen` marks.

        It gives that blend's margins on all the stored rows, and its winner's settings.
        """
        seen_rows = self.validation.held_rows.rows(self.validation.stored_positions[is_seen])
        margins_by_outcome = {}  # Outcomes compare by identity, so each rival has an entry, in order.
        for rival, margins, regrets in zip(self._rivals, self._by_row.margins, self._by_row.regrets, strict=True):
            outcome = replace(rival.outcome, smooth_regret=mean(regrets[is_seen], seen_rows.weights))
            margins_by_outcome[outcome] = margins

        outcomes = list(margins_by_outcome)
        costs = np.average(self._by_row.costs[:, is_seen], axis=1, weights=seen_rows.weights)
        ranked_again = [outcomes[position] for position in np.argsort(costs, kind="stable")]
        winner = ranked_again[0]
        blended_outcomes = worth_blending(ranked_again) if self.may_blend else [winner]

        trials_margins = [margins_by_outcome[outcome] for outcome in blended_outcomes]
        members_margins = np.array([*trials_margins, *self.companions], float)
        if len(members_margins) == 1:
            return members_margins[0], winner.settings
        weights = blend_weights(members_margins[:, is_seen], seen_rows.y, seen_rows.weights)
        return np.tensordot(weights, members_margins, 1), winner.settings

    @cached_property
    def _rivals(self) -> list[Complete]:
        """The trials that could win on other rows. The winner is one, since a winner with a shortfall is refused."""
        eligible_trials = [complete for complete in self.ranked if not complete.outcome.shortfall]
        return eligible_trials[:_MOST_RIVALS]

    @cached_property
    def _by_row(self) -> _ByRow:
        all_margins = []
        all_costs = []
        all_regrets = []
        for rival in self._rivals:
            margins, sample = rival.stored_rows(self.validation)
            all_margins.append(margins)
            all_costs.append(row_costs(sample.costs, sample.y, rival.decisions))
            all_regrets.append(sample.smoothed_costs(self.validation.data.scale) - sample.unavoidable)
        return _ByRow(np.array(all_margins), np.array(all_costs), np.array(all_regrets))


def gain_of_final_model(validation: Validation, trainer: Trainer, blend: Blend) -> float:
    """How much more regret a fold's model has than the final model, as a share."""
    if not validation.holds_out_every_row:
        return 0.0
    from_averaging = gain_from_averaging(validation, trainer.schema, blend)
    from_tables = gain_from_fuller_tables(validation, trainer, blend)
    return (1 + from_averaging) * (1 + from_tables) - 1


def gain_from_averaging(validation: Validation, schema: Schema, blend: Blend) -> float:
    """What the final model gains by being rid of most of the scatter between fold models, as a share of its regret.

    The scatter cannot be taken out of the out-of-fold scores, but it can be added once more. The harm that this does
    is about the gain from removing it.
    """
    n_folds = len(validation.splits)
    if n_folds < _FEWEST_FOLDS_FOR_SCATTER or len(validation.held) != len(validation.data.y):
        return 0.0
    step = math.ceil(len(validation.stored_positions) / _MOST_ROWS_FOR_SCATTER)
    positions = validation.stored_positions[::step]
    margins_by_fold = _margins_of_every_fold_model(validation, schema, blend, positions)

    # Two models that both trained on the row are compared, or the difference would hold the row's label.
    held_out_fold = validation.fold_of_held[positions]
    rows = np.arange(len(positions))
    by_next_fold = margins_by_fold[(held_out_fold + 1) % n_folds, rows]
    by_fold_after = margins_by_fold[(held_out_fold + 2) % n_folds, rows]
    scatter = (by_next_fold - by_fold_after) / np.sqrt(2)  # A difference of two has twice the variance of one.

    # Each row counts twice, with the scatter added and with it taken away.
    margins = blend.margins()[positions]
    noisier_margins = np.concatenate([margins + scatter, margins - scatter])
    return _harm(validation, noisier_margins, np.concatenate([margins, margins]), np.tile(positions, 2))


def _margins_of_every_fold_model(validation: Validation, schema: Schema, blend: Blend, positions: Ints) -> Floats:
    """The blend's margins by fold, row and class, when each fold's models score all of these held-out rows."""
    table = take_rows(validation.data.table, validation.held[positions])
    matrices = matrices_of(_fold_features(blend), table, schema)

    def margins_by_fold(candidate: Candidate) -> Floats:
        pairs = zip(candidate.fits, candidate.features, strict=True)
        return np.array([fit.predictor.margins(matrices[features]) for fit, features in pairs])

    return blend.weighted_sum(margins_by_fold)


def gain_from_fuller_tables(validation: Validation, trainer: Trainer, blend: Blend) -> float:
    """What the final model gains by learning words' weights and codes' rates from all rows, as a share of its regret.

    The "tables" are those lookups, from a word to its weight and from a code to its rate. With 5 folds, a fold's are
    learnt from 80% of the rows. So they are learnt again from 80% of that 80%, and the same fold models score their
    held-out rows with them. The harm of that step down is about the gain of the step up to all the rows.
    """
    if not any(features.encoder.steps for features in _fold_features(blend)):
        return 0.0
    first_split = validation.splits[0]
    n_folds = min(len(validation.splits), _MOST_ROWS_FOR_TABLES // len(first_split.held) + 1)
    share_trained_on = len(first_split.train) / len(validation.data.y)
    # For a fold, this gives all of its held-out rows, encoded with lookups that were learnt from fewer training rows.
    poorer_columns = cache(partial(trainer.maker.held_with_fewer_rows, share=share_trained_on))

    def poorer_margins(candidate: Candidate) -> Floats:
        """The candidate's held-out margins under the poorer lookups, for the first `n_folds` folds end to end."""
        margins_by_fold: list[Floats] = []
        for number, fit in enumerate(candidate.fits[:n_folds]):
            # `is_full` asks for the fold with all its training rows, and not the sample that a trial may have had.
            fold = trainer.fold(FitRequest(candidate.settings, number, is_full=True))
            if fold.features.encoder.steps:
                margins_by_fold.append(fit.predictor.margins(poorer_columns(fold)) + fit.offset)
            else:
                margins_by_fold.append(fit.margins)
        return np.concatenate(margins_by_fold)

    positions = np.flatnonzero(validation.fold_of_held < n_folds)
    return _harm(validation, blend.weighted_sum(poorer_margins), blend.margins()[positions], positions)


def _fold_features(blend: Blend) -> list[Features]:
    """What made the matrix of each fold model in the blend."""
    return [features for candidate, _ in blend.used for features in candidate.features]


def _harm(validation: Validation, worse_margins: Floats, margins: Floats, positions: Ints) -> float:
    """How much more smoothed regret the worse margins have on these held-out rows, as a share."""
    worse_regret = _calibrated_regret(validation, worse_margins, positions)
    regret = _calibrated_regret(validation, margins, positions)
    harm = worse_regret / max(regret, _LEAST_REGRET) - 1
    return float(np.clip(harm, 0, _MOST_GAIN))


def _calibrated_regret(validation: Validation, margins: Floats, positions: Ints) -> float:
    _, sample = validation.calibrated(margins, positions)
    return smoothed_regret(sample, validation.data.scale)
