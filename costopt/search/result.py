"""From a finished study to its winner: the model, its estimated cost, and what reports need."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from optuna import Study
from optuna.trial import FrozenTrial

from costopt.decisions.arrays import Floats, Ints
from costopt.decisions.constraints import unmet
from costopt.decisions.sample import Sample
from costopt.decisions.uncertainty import Estimate
from costopt.search import records
from costopt.search.estimate import estimate_cost
from costopt.search.pools import Pool
from costopt.search.problem import Problem
from costopt.search.records import Outcome
from costopt.search.space import THRESHOLD_PREFIX
from costopt.search.trial_run import BestFits
from costopt.training.averages import ClassAverages
from costopt.training.ensemble import Ensemble, Member
from costopt.training.model import CostModel
from costopt.training.model_parts import ModelParts
from costopt.training.trainer import FoldFit


@dataclass(frozen=True, eq=False)
class StudyResult:
    """`sample`, `decisions` and `units` are the winner's out-of-fold rows. `relabelled` is MetaCost's, in shares."""

    trials: list[FrozenTrial]
    number: int
    params: dict[str, Any]
    cv_cost: float
    estimate: Estimate
    model: CostModel
    sample: Sample
    decisions: Ints
    units: Ints
    relabelled: Floats | None
    n_rows: int


def winner_of(problem: Problem, study: Study) -> list[tuple[FrozenTrial, Outcome]]:
    """The complete trials, best first, provided that the best can be used."""
    trials = records.ranked(records.finished(study))
    if not trials:
        raise ValueError(f"The study {study.study_name!r} has no complete trial of a CostObjective yet.")
    if trials[0][1].shortfall:
        nearest = [np.nan if value is None else value for value in trials[0][1].nearest]
        raise unmet(problem.policy.bounds, nearest, "by any trial of this study")
    return trials


def conclude(problem: Problem, study: Study, best: BestFits, pool: Pool, cores: int) -> StudyResult:
    trials = winner_of(problem, study)
    trial, outcome = trials[0]
    fits = best.get(outcome.settings)
    if fits is None:
        jobs = [pool.submit(outcome.settings, number, rounds) for number, rounds in enumerate(outcome.rounds)]
        fits = [job.result() for job in jobs]
    margins = np.concatenate([fit.margins for fit in fits])
    sample = problem.sample(problem.held, outcome.decider.calibration.proba(margins))
    decisions = outcome.decider.decide(margins, sample.proba, sample.costs)
    members = _members(problem, outcome, fits, pool)
    for member in members:
        member.booster.set_param({"device": "cpu", "nthread": cores})
    parts = ModelParts(
        problem.data.matrix,
        tuple(bound.constraint for bound in problem.policy.bounds),
        Ensemble(problem.schema, members, fits[0].offset),
        outcome.decider,
        ClassAverages.of(problem.data, problem.schema),
        problem.target,
    )
    moved = [fit.relabelled for fit in fits if fit.relabelled is not None]
    return StudyResult(
        trials=records.finished(study),
        number=trial.number,
        params=outcome.settings
        | {name: value for name, value in trial.params.items() if name.startswith(THRESHOLD_PREFIX)},
        cv_cost=outcome.cv_cost,
        estimate=estimate_cost(problem, trials, fits, sample, decisions),
        model=CostModel(parts),
        sample=sample,
        decisions=decisions,
        units=problem.units(problem.held),
        relabelled=np.sum(moved, axis=0) / np.sum(moved) if moved else None,
        n_rows=len(problem.data.y),
    )


def _members(problem: Problem, outcome: Outcome, fits: list[FoldFit], pool: Pool) -> list[Member]:
    trainer = problem.trainer
    folds_share = {"average": 1.0, "blend": 0.5, "single": 0.0}[problem.refit_for(outcome.decider.strategy)]
    pairs = zip(fits, trainer.folds, strict=True)
    members = [Member(fit.booster, fold.features, folds_share / len(fits)) for fit, fold in pairs if folds_share]
    if folds_share < 1:
        sizes = np.array([len(fold.split.train) for fold in trainer.folds])
        # More rows support more rounds, by about the square root of the ratio.
        rounds = np.average(outcome.rounds, weights=sizes) * np.sqrt(
            len(problem.data.y) / np.average(sizes, weights=sizes)
        )
        fit = pool.submit(
            outcome.settings, None, outcome.settings.get("n_estimators") or max(round(rounds), 1)
        ).result()
        members.append(Member(fit.booster, trainer.whole.features, 1 - folds_share))
    return members


def trial_table(trials: list[FrozenTrial]) -> dict[str, Any]:
    """One entry per finished trial, as scikit-learn's `cv_results_`: a dict of columns."""
    ranks = {trial.number: rank for rank, (trial, _) in enumerate(records.ranked(trials), 1)}
    rows = []
    for trial in trials:
        outcome = records.outcome_of(trial)
        row = {
            "number": trial.number,
            "state": records.STATE_NAMES[trial.state],
            "rank": ranks.get(trial.number, np.nan),
            "cv_cost": outcome.cv_cost if outcome else np.nan,
            "partial_cost": trial.user_attrs.get(records.PARTIAL_COST, np.nan),
            "score": outcome.score if outcome else np.nan,
            "meets_constraints": outcome and not outcome.shortfall,
            "folds": len(trial.intermediate_values),
            "rounds": np.mean(outcome.rounds) if outcome else np.nan,
            "seconds": trial.duration.total_seconds() if trial.duration else np.nan,
            "params": dict(trial.params),
        }
        folds = {f"split{number}_cost": cost for number, cost in enumerate(outcome.fold_costs if outcome else [])}
        rows.append(row | folds | {f"param_{name}": value for name, value in trial.params.items()})
    return {str(name): column.to_numpy(copy=True) for name, column in pd.DataFrame(rows).items()}
