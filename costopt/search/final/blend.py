"""The candidates for a model, and the weights with which their margins are summed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from costopt._base.arrays import Floats, mean
from costopt.data.features.preprocessing import Features
from costopt.data.schema.schema import Schema
from costopt.decisions.calibration import blend_weights
from costopt.decisions.sample import Sample
from costopt.learners.base import FoldFit
from costopt.model.members.ensemble import Ensemble, Member
from costopt.search.storage.records import Outcome, kind_of
from costopt.validation.limits import as_final_scores
from costopt.validation.scheme import Validation
from costopt.validation.settings import Settings

_CLEARLY_SMOOTHER = 0.95
_MOST_CELLS = 400_000  # A handful of weights need no more rows than this, and they are fitted again for each fold.


@dataclass(frozen=True, eq=False)
class Candidate:
    """A trial or a companion. `name` is its key in `blend_`, and `features` made each fold's matrix.

    In the final model the mean of its fold models counts `folds_share`. The rest goes to a model of all the rows, which
    `fit_whole` trains.
    """

    name: str
    settings: Settings
    fits: Sequence[FoldFit]
    features: Sequence[Features]
    folds_share: float
    fit_whole: Callable[[], Member]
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
    """The first candidate is the winning trial."""

    candidates: Sequence[Candidate]
    weights: Floats

    @classmethod
    def of(cls, folds: Validation, candidates: Sequence[Candidate]) -> "Blend":
        if len(candidates) == 1:
            return cls(candidates, np.ones(1))
        at = slice(None, None, -(-len(folds.held) * len(folds.data.scale) // _MOST_CELLS))
        margins, rows = np.array([one.margins[at] for one in candidates], float), folds.held_rows.rows(at)
        return cls(candidates, blend_weights(margins, rows.y, rows.weights))

    @property
    def used(self) -> list[tuple[Candidate, float]]:
        """The candidates that earned a weight, each with that weight."""
        return [(one, weight) for one, weight in zip(self.candidates, self.weights.tolist(), strict=True) if weight]

    def margins(self, of: Callable[[Candidate], Floats] = lambda one: one.margins) -> Floats:
        """The weighted sum of the candidates' out-of-fold margins, or of whatever `of` gives for each."""
        if len(self.used) == 1:
            return of(self.candidates[0])
        return np.sum([weight * of(one).astype(float) for one, weight in self.used], axis=0)

    def final_scores(self, validation: Validation, schema: Schema) -> Floats:
        """The out-of-fold margins, as the final model would spread them."""

        def of(candidate: Candidate) -> Floats:
            if candidate.name != self.candidates[0].name:  # A companion is one model, whose scores keep their spread.
                return candidate.margins
            held = [fit.margins for fit in candidate.fits]
            return np.concatenate(as_final_scores(validation.data, validation.splits, held, candidate.ensemble(schema)))

        return self.margins(of)

    def ensemble(self, schema: Schema) -> Ensemble:
        members = [replace(own, weight=share * own.weight) for one, share in self.used for own in one.members]
        offset = np.sum([share * one.fits[0].offset for one, share in self.used], axis=0)
        return Ensemble(schema, [member for member in members if member.weight], offset)


def smoothed_regret(sample: Sample, scale: Floats) -> float:
    return mean(sample.smoothed_costs(scale) - sample.unavoidable, sample.weights)


def worth_blending(ranked: Sequence[Outcome]) -> list[Outcome]:
    """The winner, and the smoothest trial of each other kind that has its strategy.

    The smoothest of its own kind joins only if it is clearly smoother, since the winner may then have been lucky.
    """
    winner, best = ranked[0], dict[Any, Outcome]()
    for one in sorted(ranked, key=lambda one: one.smooth_regret):
        if one.settings["strategy"] == winner.settings["strategy"]:
            best.setdefault(kind_of(one.settings), one)
    own = best.pop(kind_of(winner.settings))
    is_smoother = own.smooth_regret < _CLEARLY_SMOOTHER * winner.smooth_regret
    return [winner, *best.values(), *([own] if is_smoother else [])]
