"""A validation scheme says how held-out rows are judged, and what their costs mean for new rows.

This one is for shuffled folds and the user's own. `forward.py` has the one for rows in time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from costopt._base.arrays import Floats, Ints, mean
from costopt._base.tables import take_rows
from costopt.data.schema.schema import Schema, amounts_in
from costopt.data.splits import Folds
from costopt.decisions.calibration import Calibration, calibrated_mix
from costopt.decisions.constraints.prices import PricedRule
from costopt.decisions.costs.matrix import cost_columns
from costopt.decisions.intervals import Estimate
from costopt.decisions.modes import ThresholdMode
from costopt.decisions.rule import METACOST, Decider, Rule, row_costs
from costopt.decisions.sample import Sample
from costopt.learners.base import Settings
from costopt.model.parts import ModelParts
from costopt.model.row_context import RowContext
from costopt.search.final.blend import Blend, Candidate
from costopt.search.final.estimate import estimate_cost, optimism_of_choices
from costopt.search.final.rule import as_final_scores, solve_on_final_scores
from costopt.search.storage.records import Complete
from costopt.search.trials.thresholds import from_settings

_MOST_ROWS_FOR_MIX = 50_000  # A share of 1% is then known to a twentieth of itself.


class Judged(NamedTuple):
    """`decider` is for new rows. `sample` and `decisions` are the held-out rows as the scheme decided them."""

    decider: Decider
    priced: PricedRule
    sample: Sample
    decisions: Ints

    @property
    def cost(self) -> float:
        return mean(row_costs(self.sample.costs, self.sample.y, self.decisions), self.sample.weights)


@dataclass(frozen=True, eq=False)
class Validation(Folds):
    """All the held-out rows are calibrated and given thresholds together.

    Throughout, `start` holds the thresholds that a trial began with: the study's, or else its sampler's.
    """

    thresholding: ThresholdMode
    row_context: RowContext = field(default=RowContext(), kw_only=True)

    look_fold = 0  # The fold on which a trial gets its first look.
    folds_are_alike = True  # Whether one fold of a large table ranks the trials nearly as all the folds do.

    @property
    def cost_columns(self) -> dict[Any, Floats]:
        """Those of the held-out rows."""
        columns = cost_columns(self.data.matrix, amounts_in(self.data.table, self.data.amounts))
        return {name: values[self.held] for name, values in columns.items()}

    def judge(self, margins: Floats, settings: Settings, start: Rule) -> Judged:
        """All the held-out rows."""
        calibration, sample = self.calibrated(margins)
        priced = self.thresholding.solve(sample, self.mode_for(settings), start)
        return self._decided(calibration, priced, settings, margins)

    def judge_fold(self, margins: Sequence[Floats], settings: Settings, start: Rule, is_look: bool) -> Judged:
        """For the pruner: the last of the folds that have `margins` so far, or else the first look."""
        at = self.fold_of_held == len(margins) - 1
        # One fold is too few rows to solve thresholds on, or to support a confidence. Prices are solved all the same,
        # since without them the cost would be that of another problem.
        thresholding = self.thresholding.roughly() if len(self.splits) > 1 else self.thresholding
        calibration, sample = self.calibrated(margins[-1], at)
        return self._decided(calibration, thresholding.solve(sample, "theoretical", start), settings, margins[-1], at)

    def judge_final(self, blend: Blend, schema: Schema, start: Rule, rivals: Sequence[Sample]) -> Judged:
        """As `judge`, but any constraints are met on the scores as the final model will spread them."""
        settings = blend.candidates[0].settings
        if not self.thresholding.bounds:
            return self.judge(blend.margins(), settings, start)
        calibration, sample = self.calibrated(self._final_scores(blend, schema))
        thresholding = replace(self.thresholding, start=start)
        rule = solve_on_final_scores(sample, self.splits, thresholding, self.mode_for(settings), rivals)
        return self._decided(calibration, PricedRule(rule, 0.0, ()), settings, blend.margins(), sample=sample)

    def class_mix(self, model: ModelParts) -> Floats:
        """The shares of the classes that the probabilities stand for. They differ if some rows were never held out."""
        if self.holds_out_every_row:
            return model.averages.shares
        latest = self.data.rows(self.splits[-1].held[:: len(self.splits[-1].held) // _MOST_ROWS_FOR_MIX + 1])
        return calibrated_mix(model.decide(latest.table).proba, latest.y, latest.weights, model.averages.shares)

    def decisions_for(self, model: ModelParts, decisions: Ints) -> Ints:
        """If the final model gives every row one action, the fold models' few exceptions say nothing about it."""
        usual = int(np.bincount(decisions).argmax())
        if np.mean(decisions == usual) < 0.9:
            return decisions
        exceptions = self.held[decisions != usual][:1000]  # These nearly always show that the model is not constant.
        for rows in (exceptions, np.arange(len(self.data.y))):
            if len(rows) and (model.decide(take_rows(self.data.table, rows)).decisions != usual).any():
                return decisions
        return np.full_like(decisions, usual)

    def luck(self, ranked: Sequence[Complete], seed: int) -> float:
        """How far the first of these trials looks too cheap, for having been chosen among them."""
        return optimism_of_choices(self, self.thresholding, ranked, seed, self.mode_for)

    def estimate(self, blend: Blend, schema: Schema, judged: Judged, start: Rule, luck: float) -> Estimate:
        return estimate_cost(self, schema, blend, judged.sample, judged.decisions, luck)

    def periods(self, judged: Judged) -> Any:
        """Each period's cost, where the folds are periods."""
        return None

    def mode_for(self, settings: Settings) -> str:
        """How a trial with these settings comes by its thresholds."""
        if from_settings(settings, self.data) is not None:
            return "sample"
        return self.thresholding.mode_for(settings["strategy"] == METACOST)

    def start_for(self, settings: Settings) -> Rule:
        """The rule that such a trial begins with, before any thresholds or prices are solved."""
        thresholds = from_settings(settings, self.data)
        if thresholds is None:
            return self.thresholding.start
        return self.thresholding.start.with_thresholds(thresholds)

    def _final_scores(self, blend: Blend, schema: Schema) -> Floats:
        def of(one: Candidate) -> Floats:
            if one.name != blend.candidates[0].name:  # A companion is one model, whose scores keep their spread.
                return one.margins
            held = [fit.margins for fit in one.fits]
            return np.concatenate(as_final_scores(self.data, self.splits, held, one.ensemble(schema)))

        return blend.margins(of)

    def _decided(
        self,
        calibration: Calibration,
        priced: PricedRule,
        settings: Settings,
        margins: Floats,
        at: Any = slice(None),
        sample: Sample | None = None,
    ) -> Judged:
        """The held-out rows at the positions `at`, which have these margins."""
        sample, strategy = sample or self.sample(calibration.proba(margins), at), settings["strategy"]
        rule = None if self.mode_for(settings) == "argmax" else priced.rule
        decider = Decider(strategy, calibration, rule, strategy == METACOST)
        return Judged(decider, priced, sample, decider.decide(margins, sample.proba, sample.costs, sample.context))
