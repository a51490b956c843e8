"""What the search gained over its first trial, and where that came from."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from costopt._base.arrays import Ints
from costopt.decisions.intervals import Estimate, cost_interval
from costopt.learners.base import DERIVED
from costopt.search.final.blend import Blend
from costopt.search.final.validation import Validation
from costopt.search.storage.records import Complete

_FEWEST_TRIALS = 10  # Fewer are mostly the known-good first ones, which say little of what a search would find.


@dataclass(frozen=True)
class Gain:
    """`source` is in words. `is_unfinished` is whether more trials are likely to help."""

    per_row: Estimate
    source: str
    is_unfinished: bool

    def __str__(self) -> str:
        value, low, high = map(self.per_row.shown, astuple(self.per_row))
        found = f"{value} a row over its first trial (95% interval {low} to {high}), mostly from {self.source}"
        gained = found if self.per_row.low > 0 else "nothing over its first trial, within chance"
        return f"The search gained {gained}. More trials {'may' if self.is_unfinished else 'are unlikely to'} help."


def gain_of(
    validation: Validation, ranked: Sequence[Complete], blend: Blend, decisions: Ints, luck: float, n_trials: int
) -> Gain:
    """`decisions` are the blend's on the stored rows, and `luck` is how far the winner's cost flatters it."""
    winner, rivals = ranked[0], [one for one in ranked if not one.outcome.shortfall]
    first = min(rivals, key=lambda one: one.trial.number)
    sample = winner.stored_rows(validation)[1]
    paired = cost_interval(sample, first.decisions, decisions)
    # The first trial chose its thresholds on the same rows, so only the luck beyond that is charged.
    charged = 0.0 if first is winner else blend.weights[0] * max(luck - validation.luck([first], 0), 0)
    charged += blend.optimism_of_weights * (
        cost_interval(sample, decisions).value - np.average(sample.unavoidable, weights=sample.weights)
    )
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
    return Gain(per_row, source, n_trials < _FEWEST_TRIALS or is_still_falling)
