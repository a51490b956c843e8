"""The candidates for a model, and the weights with which their margins are summed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from costopt._base.arrays import Floats, mean
from costopt.data.features.preprocessing import Features
from costopt.data.schema.schema import Schema
from costopt.data.splits import Folds
from costopt.decisions.calibration import blend_weights
from costopt.decisions.sample import Sample
from costopt.learners.base import FoldFit, Settings
from costopt.model.members.ensemble import Ensemble, Member

_MOST_CELLS = 400_000  # A handful of weights need no more rows than this, and they are fitted again for each fold.


@dataclass(frozen=True, eq=False)
class Candidate:
    """A trial or a companion. `name` is its key in `blend_`, and `features` made each fold's matrix.

    In the final model the mean of its fold models counts `folds_share`. The rest goes to a model of all the rows, which
    `fit_whole` trains. `optimism` is how far early stopping flatters its out-of-fold regret, as a share.
    """

    name: str
    settings: Settings
    fits: Sequence[FoldFit]
    features: Sequence[Features]
    folds_share: float
    fit_whole: Callable[[], Member]
    optimism: float = 0.0
    number: int | None = None  # The trial's.

    @cached_property
    def margins(self) -> Floats:
        return np.concatenate([fit.margins for fit in self.fits])

    @cached_property
    def members(self) -> list[Member]:
        """The fold models, even if they have no weight, followed by the model of all the rows if there is one."""
        pairs, share = zip(self.fits, self.features, strict=True), self.folds_share
        members = [Member(fit.predictor, features, share / len(self.fits), self.name) for fit, features in pairs]
        return members + ([replace(self.fit_whole(), weight=1 - share, name=self.name)] if share < 1 else [])

    def ensemble(self, schema: Schema) -> Ensemble:
        return Ensemble(schema, self.members, self.fits[0].offset)


@dataclass(frozen=True, eq=False)
class Blend:
    """The first candidate is the winning trial. `optimism_of_weights` is a share of the out-of-fold regret."""

    candidates: Sequence[Candidate]
    weights: Floats
    optimism_of_weights: float

    @classmethod
    def of(cls, folds: Folds, candidates: Sequence[Candidate]) -> "Blend":
        if len(candidates) == 1:
            return cls(candidates, np.ones(1), 0.0)
        at = slice(None, None, -(-len(folds.held) * len(folds.data.scale) // _MOST_CELLS))
        margins, rows = np.array([one.margins[at] for one in candidates], float), folds.held_rows.rows(at)
        shares = blend_weights(margins, rows.y, rows.weights)
        return cls(candidates, shares, _optimism_of_weights(folds, margins, shares, at))

    @property
    def optimism(self) -> float:
        """How far the out-of-fold regret flatters, as a share."""
        return float(self.weights @ [one.optimism for one in self.candidates] + self.optimism_of_weights)

    @property
    def used(self) -> list[tuple[Candidate, float]]:
        """The candidates that earned a weight, each with that weight."""
        return [(one, weight) for one, weight in zip(self.candidates, self.weights.tolist(), strict=True) if weight]

    def margins(self, of: Callable[[Candidate], Floats] = lambda one: one.margins) -> Floats:
        """The weighted sum of the candidates' out-of-fold margins, or of whatever `of` gives for each."""
        if len(self.used) == 1:
            return of(self.candidates[0])
        return np.sum([weight * of(one).astype(float) for one, weight in self.used], axis=0)

    def ensemble(self, schema: Schema) -> Ensemble:
        members = [replace(own, weight=share * own.weight) for one, share in self.used for own in one.members]
        offset = np.sum([share * one.fits[0].offset for one, share in self.used], axis=0)
        return Ensemble(schema, [member for member in members if member.weight], offset)


def _optimism_of_weights(folds: Folds, margins: Floats, shares: Floats, at: slice) -> float:
    """How much higher the smoothed regret is when each fold takes its weights from the other folds."""
    rows, fold_of = folds.held_rows.rows(at), folds.fold_of_held[at]
    if np.count_nonzero(shares) == 1 or len(np.unique(fold_of)) == 1:
        return 0.0
    borrowed = np.empty(margins.shape[1:])
    for fold in np.unique(fold_of):
        own = fold_of == fold
        others = rows.rows(~own)
        # The scale and the biases are fitted on all rows for both sides, so that only the weights differ.
        blended = np.tensordot(blend_weights(margins[:, ~own], others.y, others.weights), margins, 1)
        borrowed[own] = folds.calibrated(blended, at)[1].proba[own]
    apart = smoothed_regret(folds.sample(borrowed, at), folds.data.scale)
    together = smoothed_regret(folds.calibrated(np.tensordot(shares, margins, 1), at)[1], folds.data.scale)
    return float(np.clip(apart / max(together, 1e-300) - 1, 0, 0.5))


def smoothed_regret(sample: Sample, scale: Floats) -> float:
    return mean(sample.smoothed_costs(scale) - sample.unavoidable, sample.weights)


def rounds_optimism(fits: Sequence[FoldFit]) -> float:
    """How much higher the log loss would be, as a share, had each fold taken its rounds from the others."""
    if len(fits) < 2 or not fits[0].losses:
        return 0.0
    borrowed = 0.0
    for fit in fits:
        rounds = np.median([other.rounds for other in fits if other is not fit])
        borrowed += float(np.interp(rounds, list(fit.losses), list(fit.losses.values())))
    return borrowed / max(sum(fit.losses[fit.rounds] for fit in fits), 1e-12) - 1 if borrowed else 0.0
