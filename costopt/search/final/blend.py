"""The candidates for a model, and the weights with which their margins are summed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from costopt._base.arrays import Floats, mean
from costopt.data.features.preprocessing import Features
from costopt.data.schema.schema import Schema
from costopt.decisions.calibration import blend_weights
from costopt.decisions.sample import Sample
from costopt.learners.base import FoldFit
from costopt.model.members.ensemble import Ensemble, Member
from costopt.search.storage.records import Kind, Outcome, kind_of
from costopt.validation.limits import as_final_scores
from costopt.validation.scheme import Validation
from costopt.validation.settings import Settings

_MOST_CELLS = 400_000  # A handful of weights need no more rows than this, and they are fitted again for each fold.


@dataclass(frozen=True, eq=False)
class Candidate:
    """A trial or a companion that may be part of the final model.

    `name` is its key in `blend_`. `fits` are its fold models, and `features` made each fold's matrix. In the final
    model the mean of its fold models counts `folds_share`. The rest goes to a model of all the rows, which `fit_whole`
    trains. `number` is the trial's, and None for a companion.
    """

    name: str
    settings: Settings
    fits: Sequence[FoldFit]
    features: Sequence[Features]
    folds_share: float
    fit_whole: Callable[[], Member]
    number: int | None = None

    @cached_property
    def margins(self) -> Floats:
        """Its out-of-fold margins."""
        return np.concatenate([fit.margins for fit in self.fits])

    @cached_property
    def members(self) -> list[Member]:
        """The fold models, even if they have no weight, followed by the model of all the rows if there is one."""
        weight_of_a_fold = self.folds_share / len(self.fits)
        members = []
        for fit, features in zip(self.fits, self.features, strict=True):
            members.append(Member(fit.predictor, features, weight_of_a_fold, self.name))
        if self.folds_share < 1:
            members.append(replace(self.fit_whole(), weight=1 - self.folds_share, name=self.name))
        return members

    def ensemble(self, schema: Schema) -> Ensemble:
        """This candidate alone, as a model of new rows."""
        return Ensemble(schema, self.members, self.fits[0].offset)


@dataclass(frozen=True, eq=False)
class Blend:
    """Candidates with weights that add up to 1. The first candidate is the winning trial."""

    candidates: Sequence[Candidate]
    weights: Floats

    @classmethod
    def of(cls, validation: Validation, candidates: Sequence[Candidate]) -> "Blend":
        """The blend whose weights suit the out-of-fold rows best."""
        if len(candidates) == 1:
            return cls(candidates, np.ones(1))
        n_cells = len(validation.held) * len(validation.data.scale)
        positions = slice(None, None, math.ceil(n_cells / _MOST_CELLS))
        margins = np.array([candidate.margins[positions] for candidate in candidates], float)
        rows = validation.held_rows.rows(positions)
        return cls(candidates, blend_weights(margins, rows.y, rows.weights))

    @property
    def used(self) -> list[tuple[Candidate, float]]:
        """The candidates that earned a weight, each with that weight."""
        pairs = zip(self.candidates, self.weights.tolist(), strict=True)
        return [(candidate, weight) for candidate, weight in pairs if weight]

    @property
    def companions(self) -> list[Candidate]:
        """The candidates that are not trials, whether or not they earned a weight."""
        return [candidate for candidate in self.candidates if candidate.number is None]

    @property
    def trial_weights(self) -> dict[int, float]:
        """The weight of each trial that earned one, by its number."""
        return {candidate.number: weight for candidate, weight in self.used if candidate.number is not None}

    def use_cores(self, schema: Schema, cores: int) -> None:
        """Move the used candidates' boosters to the CPU, where the rows that they will score are.

        Fold models that have no weight move too, since the estimate still has them score rows.
        """
        for candidate, _ in self.used:
            candidate.ensemble(schema).use_cores(cores)

    def margins(self) -> Floats:
        """The blend's out-of-fold margins."""
        return self.weighted_sum(lambda candidate: candidate.margins)

    def weighted_sum(self, margins_of: Callable[[Candidate], Floats]) -> Floats:
        """The blend of the margins that this function gives for each candidate."""
        if len(self.used) == 1:  # The winner always has a weight, so it is the one.
            return margins_of(self.candidates[0])
        return np.sum([weight * margins_of(candidate).astype(float) for candidate, weight in self.used], axis=0)

    def final_scores(self, validation: Validation, schema: Schema) -> Floats:
        """The out-of-fold margins, as the final model would spread them."""

        def final_scores_of(candidate: Candidate) -> Floats:
            if candidate.name != self.candidates[0].name:  # A companion is one model, whose scores keep their spread.
                return candidate.margins
            margins_by_fold = [fit.margins for fit in candidate.fits]
            ensemble = candidate.ensemble(schema)
            return np.concatenate(as_final_scores(validation.data, validation.splits, margins_by_fold, ensemble))

        return self.weighted_sum(final_scores_of)

    def ensemble(self, schema: Schema) -> Ensemble:
        """The blend as a model of new rows. This trains each used candidate's model of all the rows, if it has one."""
        members = []
        for candidate, candidates_weight in self.used:
            for member in candidate.members:
                weight = candidates_weight * member.weight
                if weight:
                    members.append(replace(member, weight=weight))
        offset = np.sum([weight * candidate.fits[0].offset for candidate, weight in self.used], axis=0)
        return Ensemble(schema, members, offset)


def smoothed_regret(sample: Sample, scale: Floats) -> float:
    """The mean smoothed cost of these rows' probabilities, above the cost of perfect decisions."""
    return mean(sample.smoothed_costs(scale) - sample.unavoidable, sample.weights)


def worth_blending(ranked: Sequence[Outcome]) -> list[Outcome]:
    """The winner, and from each other kind that has its strategy, the trial with the least smoothed regret."""
    winner = ranked[0]
    smoothest_by_kind: dict[Kind, Outcome] = {}
    for outcome in sorted(ranked, key=lambda outcome: outcome.smooth_regret):
        if outcome.settings["strategy"] == winner.settings["strategy"]:
            smoothest_by_kind.setdefault(kind_of(outcome.settings), outcome)
    del smoothest_by_kind[kind_of(winner.settings)]
    return [winner, *smoothest_by_kind.values()]
