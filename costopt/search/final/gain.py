"""What a search gained over its first trial, where that came from, and whether more trials would help."""

from collections.abc import Sequence
from dataclasses import dataclass

from costopt._base.arrays import Ints
from costopt.decisions.intervals import Estimate, cost_interval
from costopt.decisions.sample import Sample
from costopt.learners.base import DERIVED
from costopt.search.final.blend import Blend
from costopt.search.final.estimate import StudyChoice
from costopt.search.storage import records
from costopt.search.storage.records import Complete
from costopt.validation.scheme import Validation

_FEWEST_TRIALS = 10  # Fewer are mostly presets, which say little of what a search would find.


@dataclass(frozen=True)
class Gain:
    """What the search gained over its first trial. `source` and `outlook` are in words."""

    per_row: Estimate
    source: str
    outlook: str

    def __str__(self) -> str:
        return f"{self._size_in_words()} {self.outlook}"

    def _size_in_words(self) -> str:
        gain = self.per_row
        if gain.low == gain.high == 0:
            return "The search gained nothing over its first trial: the two cost the same on every held-out row."
        if gain.high < 0:
            loss = Estimate(-gain.value, -gain.high, -gain.low)
            return f"The model costs {gain.shown(loss.value)} a row more than the first trial ({_interval(loss)})."
        if gain.low > 0:
            size = f"{gain.shown(gain.value)} a row over its first trial ({_interval(gain)})"
            return f"The search gained {size}, mostly from {self.source}."
        return f"The search gained nothing clear over its first trial ({_interval(gain)} a row)."


def _interval(estimate: Estimate) -> str:
    return f"95% interval {estimate.shown(estimate.low)} to {estimate.shown(estimate.high)}"


def gain_of(
    validation: Validation, ranked: Sequence[Complete], blend: Blend, decisions: Ints, luck: float, n_trials: int
) -> Gain:
    """What the blend saves against the first trial that met the constraints, less the luck of having chosen.

    `decisions` are the blend's on the held-out rows whose predictions each trial stores. `luck` is how far the blend's
    cost flatters it.
    """
    eligible_trials = [complete for complete in ranked if not complete.outcome.shortfall]
    first = min(eligible_trials, key=lambda complete: complete.trial.number)
    sample = ranked[0].stored_rows(validation).sample
    saving = cost_interval(sample, first.decisions, decisions)
    # The first trial chose its thresholds on the same rows, so only the luck beyond that is charged.
    luck_of_first = validation.luck(StudyChoice(validation, [first], first.decisions))
    per_row = without_luck(saving, luck - luck_of_first)
    source = _source_of_saving(saving.value, first, eligible_trials, blend)
    outlook = _outlook(ranked, eligible_trials, sample, n_trials)
    return Gain(per_row, source, outlook)


def without_luck(saving: Estimate, luck: float) -> Estimate:
    """A measured saving and its interval, moved down by the part of it that is owed to luck.

    Luck can explain all of a saving, but no more. With a luck of 3, a saving of 5 becomes 2, and one of 2 becomes 0.
    A loss stays as it is.
    """
    charge = max(min(luck, saving.value), 0.0)
    return Estimate(float(saving.value - charge), float(saving.low - charge), float(saving.high - charge))


def _source_of_saving(saving: float, first: Complete, eligible_trials: Sequence[Complete], blend: Blend) -> str:
    """Where most of the saving came from, in words."""
    first_features = first.outcome.settings.get("features")
    outcomes = [complete.outcome for complete in eligible_trials]
    on_same_columns = [outcome for outcome in outcomes if outcome.settings.get("features") == first_features]
    saving_by_tuning = first.outcome.cv_cost - min(outcome.cv_cost for outcome in on_same_columns)
    if saving_by_tuning >= saving / 2:
        return "other settings"

    members = [candidate for candidate, _ in blend.used]
    has_tried_other_columns = len(on_same_columns) < len(outcomes)
    sources = []
    if has_tried_other_columns and any(member.settings.get("features") == DERIVED for member in members):
        sources.append("derived columns")
    if len({member.name for member in members}) > 1:
        sources.append("companions")
    if not sources:
        return "blending trials"
    return " and ".join(sources)


def _outlook(ranked: Sequence[Complete], eligible_trials: Sequence[Complete], sample: Sample, n_trials: int) -> str:
    """Whether more trials would help, in words. They may if the study's second half clearly beat its first."""
    winner = ranked[0]
    first_half = [complete for complete in eligible_trials if complete.trial.number < n_trials / 2]
    early_trials = first_half if first_half else eligible_trials
    early_best = min(early_trials, key=lambda complete: complete.outcome.cv_cost)
    is_still_falling = False
    if early_best is not winner:
        is_still_falling = cost_interval(sample, early_best.decisions, winner.decisions).low > 0
    if n_trials < _FEWEST_TRIALS or is_still_falling:
        return "More trials may help."
    if any(records.origin_of(complete.trial) == records.SAMPLED for complete in ranked):
        return "More trials are unlikely to help."
    return "No sampled trial was completed, so nothing shows whether more would help."
