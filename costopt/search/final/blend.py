"""The winner's fold models, blended with the companions. Without companions the blend is the winner alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints, mean, take
from costopt.data.features.encoding import Values
from costopt.decisions.blending import blend_weights
from costopt.decisions.calibration import fit_calibration
from costopt.decisions.rule import row_costs
from costopt.learners.base import Cancelled, FoldFit
from costopt.learners.trainer import FitRequest
from costopt.search.problem import Problem
from costopt.search.storage.records import Outcome
from costopt.search.trials.judging import judge_folds
from costopt.search.trials.trial import rounds_optimism, start_of
from costopt.search.workers.local_pool import Pool

_MOST_CELLS = 400_000  # A handful of weights need no more rows than this, and they are fitted again for each fold.


def fit_companions(problem: Problem, pool: Pool) -> dict[str, list[FoldFit]]:
    """Each companion on each fold. They do not depend on any trial, so a resumed study gets the same again."""
    jobs = {
        name: [pool.submit(FitRequest({}, fold, companion=name)) for fold in range(problem.n_folds)]
        for name in problem.trainer.companions
    }
    fits = {}
    for name, own in jobs.items():
        try:
            fits[name] = [job.result() for job in own]
        except Cancelled:
            raise
        except Exception as error:  # A user's classifier may fail with any error.
            raise ValueError(
                f"The companion {name!r} could not be trained on the standardised columns: {error!r:.500}"
            ) from error
        if not all(np.isfinite(fit.margins).all() for fit in fits[name]):
            raise ValueError(f"The companion {name!r} gives scores that are not finite.")
    return fits


@dataclass(frozen=True, eq=False)
class Blend:
    """`fits` and `weights` are by member. `optimism` is how far they flatter the out-of-fold regret, as a share."""

    fits: Mapping[str, Sequence[FoldFit]]
    weights: Mapping[str, float]
    optimism: float

    @classmethod
    def of(
        cls,
        problem: Problem,
        boosters: Sequence[FoldFit],
        companions: Mapping[str, Sequence[FoldFit]],
        outcome: Outcome,
    ) -> "Blend":
        name = problem.trainer.learner.name
        fits = {name: boosters, **companions}
        if not companions:
            return cls(fits, {name: 1.0}, outcome.rounds_optimism)
        step = -(-len(problem.held) * len(problem.trainer.scale) // _MOST_CELLS)
        margins = np.array([np.concatenate([fit.margins for fit in own])[::step] for own in fits.values()], float)
        rows = problem.held[::step]
        shares = blend_weights(margins, problem.data.y[rows], take(problem.data.weights, rows))
        stopping = [outcome.rounds_optimism, *(rounds_optimism(own) for own in companions.values())]
        folds = problem.fold_of_held[::step]
        optimism = shares @ stopping + _optimism_of_weights(problem, margins, shares, rows, folds)
        return cls(fits, dict(zip(fits, shares.tolist(), strict=True)), float(optimism))

    @property
    def own(self) -> str:
        """The name of the learner that was searched."""
        return next(iter(self.fits))

    @property
    def companions(self) -> list[str]:
        """Those that earned a weight."""
        return [name for name, weight in self.weights.items() if weight and name != self.own]

    def held_margins(self, boosters: Sequence[Floats] | None = None) -> Floats:
        """The out-of-fold margins. `boosters`, by fold, stands in for the boosters' own."""
        margins = np.concatenate(boosters or [fit.margins for fit in self.fits[self.own]])
        if not self.companions:
            return margins
        others = (
            self.weights[name] * np.concatenate([fit.margins for fit in self.fits[name]]) for name in self.companions
        )
        return sum(others, self.weights[self.own] * margins.astype(float))

    def fold_margins(self, fold: int, values: Values) -> Floats:
        """What one fold's models together make of any rows."""
        names = (self.own, *self.companions)
        return np.sum([self.weights[name] * self.fits[name][fold].predictor.margins(values) for name in names], axis=0)

    def table(self, problem: Problem, outcome: Outcome) -> pd.DataFrame:
        """Each member's weight, and the cross-validated cost that it has alone."""
        costs = {self.own: outcome.cv_cost}
        for name in problem.trainer.companions:
            margins = np.concatenate([fit.margins for fit in self.fits[name]])
            _, _, sample, decisions = judge_folds(problem, outcome.settings, margins, start_of(problem, outcome))
            costs[name] = mean(row_costs(sample.costs, sample.y, decisions), sample.weights)
        return pd.DataFrame({"weight": self.weights, "cv_cost": costs})


def _optimism_of_weights(problem: Problem, margins: Floats, shares: Floats, rows: Ints, folds: Ints) -> float:
    """How much higher the smoothed regret is when each fold takes its weights from the other folds."""
    y, weights = problem.data.y[rows], take(problem.data.weights, rows)
    if np.count_nonzero(shares) == 1 or len(np.unique(folds)) == 1:
        return 0.0
    borrowed = np.empty(margins.shape[1:])
    for fold in np.unique(folds):
        own = folds == fold
        others = blend_weights(margins[:, ~own], y[~own], take(weights, ~own))
        # The scale and the biases are fitted on all rows for both sides, so that only the weights differ.
        blended = np.tensordot(others, margins, 1)
        borrowed[own] = fit_calibration(blended, y, weights).proba(blended[own])
    blended = np.tensordot(shares, margins, 1)
    apart = smoothed_regret(problem, rows, borrowed)
    together = smoothed_regret(problem, rows, problem.calibration(blended, rows).proba(blended))
    return float(np.clip(apart / max(together, 1e-300) - 1, 0, 0.5))


def smoothed_regret(problem: Problem, rows: Ints, proba: Floats) -> float:
    sample = problem.data.sample(rows, proba)
    return mean(sample.smoothed_costs(problem.trainer.scale) - sample.unavoidable, sample.weights)
