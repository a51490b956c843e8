"""What the model will cost on new rows: its held-out cost, corrected. docs/estimate.md gives the method.

The validation scheme measures the luck of having chosen, by choosing again. This file holds that choice, and what the
final model gains over the folds' models.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from costopt._base.arrays import Floats, Ints, Mask, mean
from costopt._base.tables import take_rows
from costopt.data.features.preprocessing import matrices_of
from costopt.data.schema.schema import Schema
from costopt.decisions.calibration import blend_weights
from costopt.decisions.rule import row_costs
from costopt.learners.trainer import FitRequest, Trainer
from costopt.search.final.blend import Blend, Candidate, smoothed_regret, worth_blending
from costopt.search.storage.records import Complete
from costopt.validation.scheme import Validation
from costopt.validation.settings import Settings

_MOST_RIVALS = 25  # Trials that rank lower would hardly ever win on other rows.
_MOST_ROWS_FOR_SCATTER = 3_000  # Every fold model scores these rows, and a mean over them is steady enough.
_MOST_ROWS_FOR_TABLES = 20_000  # Further folds would take time, and hardly steady the result.
_MOST_GAIN = 0.5  # A fourth more rows never gains more than this. A higher figure is noise.


@dataclass(frozen=True, eq=False)
class StudyChoice:
    """The choice among the `ranked` trials, which any `companions` join. Those are their margins on the stored rows."""

    validation: Validation
    ranked: Sequence[Complete]
    decisions: Ints
    companions: Sequence[Floats] = ()
    may_blend: bool = True

    @cached_property
    def _rivals(self) -> list[Complete]:
        return [complete for complete in self.ranked if not complete.outcome.shortfall][:_MOST_RIVALS]

    @property
    def fold_costs(self) -> Floats:
        return np.array([complete.outcome.fold_costs for complete in self._rivals])

    @cached_property
    def _by_row(self) -> tuple[Floats, Floats, Floats]:
        """By trial and stored row: the margins, the cost, and the smoothed regret."""
        margins, costs, regrets = [], [], []
        for complete in self._rivals:
            stored, sample = complete.stored_rows(self.validation)
            margins.append(stored)
            costs.append(row_costs(sample.costs, sample.y, complete.decisions))
            regrets.append(sample.smoothed_costs(self.validation.data.scale) - sample.unavoidable)
        return np.array(margins), np.array(costs), np.array(regrets)

    def again(self, is_seen: Mask) -> tuple[Floats, Settings]:
        margins, costs, regrets = self._by_row
        seen = self.validation.held_rows.rows(self.validation.stored_positions[is_seen])
        outcomes = [
            replace(complete.outcome, smooth_regret=mean(by_row[is_seen], seen.weights))
            for complete, by_row in zip(self._rivals, regrets, strict=True)
        ]
        order = np.argsort(np.average(costs[:, is_seen], axis=1, weights=seen.weights), kind="stable")
        chosen = [outcomes[position] for position in order]
        chosen = worth_blending(chosen) if self.may_blend else chosen[:1]
        members = np.array([*(margins[outcomes.index(outcome)] for outcome in chosen), *self.companions], float)
        if len(members) == 1:
            return members[0], chosen[0].settings
        weights = blend_weights(members[:, is_seen], seen.y, seen.weights)
        return np.tensordot(weights, members, 1), chosen[0].settings


def gain_of_final_model(validation: Validation, trainer: Trainer, blend: Blend) -> float:
    """How much more regret a fold's model has than the final model, as a share."""
    if not validation.holds_out_every_row:
        return 0.0
    from_averaging = gain_from_averaging(validation, trainer.schema, blend)
    from_tables = gain_from_fuller_tables(validation, trainer, blend)
    return (1 + from_averaging) * (1 + from_tables) - 1


def gain_from_averaging(validation: Validation, schema: Schema, blend: Blend) -> float:
    """The final model is rid of most of the scatter between fold models.

    That cannot be taken out of the out-of-fold scores, but it can be added once more. The harm that this does is about
    the gain from removing it.
    """
    n_folds = len(validation.splits)
    if n_folds < 3 or len(validation.held) != len(validation.data.y):
        return 0.0
    positions = validation.stored_positions
    positions = positions[:: -(-len(positions) // _MOST_ROWS_FOR_SCATTER)]
    table = take_rows(validation.data.table, validation.held[positions])
    matrices = matrices_of((features for candidate, _ in blend.used for features in candidate.features), table, schema)

    def of_fold_models(candidate: Candidate) -> Floats:
        pairs = zip(candidate.fits, candidate.features, strict=True)
        return np.array([fit.predictor.margins(matrices[features]) for fit, features in pairs])

    # Compare two models that both trained on the row, or the difference would hold its label.
    by_model, own_fold, each = (
        blend.margins(of_fold_models),
        validation.fold_of_held[positions],
        np.arange(len(positions)),
    )
    first, second = (by_model[(own_fold + step) % n_folds, each] for step in (1, 2))
    scatter = (first - second) / np.sqrt(2)
    margins = blend.margins()[positions]
    noisier = np.concatenate([margins + scatter, margins - scatter])
    return _harm(validation, noisier, np.concatenate([margins, margins]), np.tile(positions, 2))


def gain_from_fuller_tables(validation: Validation, trainer: Trainer, blend: Blend) -> float:
    """The final model learns the weights of words and the rates of codes from all the rows.

    A fold's are learnt again with as large a share of its rows left out. The harm that this does is about the gain.
    """
    if not any(features.encoder.steps for candidate, _ in blend.used for features in candidate.features):
        return 0.0
    splits = validation.splits
    n_folds = min(len(splits), _MOST_ROWS_FOR_TABLES // len(splits[0].held) + 1)
    share = len(splits[0].train) / len(validation.data.y)
    poorer_columns = cache(partial(trainer.maker.held_with_fewer_rows, share=share))

    def of_poorer_folds(candidate: Candidate) -> Floats:
        margins: list[Floats] = []
        for number, fit in enumerate(candidate.fits[:n_folds]):
            fold = trainer.fold(FitRequest(candidate.settings, number, is_full=True))
            if fold.features.encoder.steps:
                margins.append(fit.predictor.margins(poorer_columns(fold)) + fit.offset)
            else:
                margins.append(fit.margins)
        return np.concatenate(margins)

    positions = np.flatnonzero(validation.fold_of_held < n_folds)
    return _harm(validation, blend.margins(of_poorer_folds), blend.margins()[positions], positions)


def _harm(validation: Validation, worse: Floats, margins: Floats, positions: Ints) -> float:
    """How much more smoothed regret the `worse` margins have on these held-out rows, as a share."""
    after, before = (
        smoothed_regret(validation.calibrated(scores, positions)[1], validation.data.scale)
        for scores in (worse, margins)
    )
    return float(np.clip(after / max(before, 1e-300) - 1, 0, _MOST_GAIN))
