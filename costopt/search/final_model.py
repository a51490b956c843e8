"""The winning trial's model: its fold models, one model on all the rows, or a blend of the two."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from optuna.trial import FrozenTrial

from costopt.decisions.arrays import Ints
from costopt.decisions.decider import Decider
from costopt.decisions.sample import Sample
from costopt.decisions.tables import take_rows
from costopt.learners.base import FoldFit
from costopt.learners.trainer import FitRequest
from costopt.model.class_averages import ClassAverages
from costopt.model.cost_model import CostModel
from costopt.model.ensemble import Ensemble, Member
from costopt.model.parts import ModelParts
from costopt.search.estimate import stored_sample
from costopt.search.final_rule import solve_for_final_model
from costopt.search.problem import Problem
from costopt.search.storage.records import Outcome
from costopt.search.workers.local_pool import Pool

_MOST_RIVALS = 6


def refit_folds(outcome: Outcome, pool: Pool) -> list[FoldFit]:
    jobs = [pool.submit(FitRequest(outcome.settings, fold, rounds)) for fold, rounds in enumerate(outcome.rounds)]
    return [job.result() for job in jobs]


def fit_final_model(
    problem: Problem, ranked: Sequence[tuple[FrozenTrial, Outcome]], fits: list[FoldFit], pool: Pool
) -> tuple[CostModel, Sample, Ints]:
    """The model of the first of `ranked`, and the out-of-fold rows and decisions that stand for it."""
    trainer, (trial, outcome) = problem.trainer, ranked[0]
    settings, decider = outcome.settings, outcome.decider
    folds_share = {"average": 1.0, "blend": 0.5, "single": 0.0}[problem.refit_for(settings["strategy"])]
    pairs = zip(fits, trainer.folds, strict=True)
    members = [Member(fit.predictor, fold.features, folds_share / len(fits)) for fit, fold in pairs]
    if folds_share < 1:
        sizes = np.array([len(fold.split.train) for fold in trainer.folds])
        # More rows support more rounds, by about the square root of the ratio.
        growth = np.sqrt(len(problem.data.y) / np.average(sizes, weights=sizes))
        rounds = settings.get("n_estimators") or max(round(np.average(outcome.rounds, weights=sizes) * growth), 1)
        whole = pool.submit(FitRequest(settings, None, rounds)).result()
        members.append(Member(whole.predictor, trainer.whole.features, 1 - folds_share))
    ensemble = Ensemble(problem.schema, members, fits[0].offset)
    ensemble.use_cores(problem.config.cores)
    margins = np.concatenate([fit.margins for fit in fits])
    sample = problem.data.sample(problem.held, decider.calibration.proba(margins))
    if problem.thresholding.bounds:
        decider, sample = _constrained(problem, ranked, fits, ensemble)
    ensemble = replace(ensemble, members=[member for member in members if member.weight])
    averages = ClassAverages.of(problem.data, problem.schema)
    constraints = tuple(bound.constraint for bound in problem.thresholding.bounds)
    rule, names = outcome.decider.rule, problem.threshold_names
    thresholds = (
        {name: trial.params.get(name, float(rule.thresholds[at])) for at, name in names.items()} if rule else {}
    )
    kind, params = problem.thresholding.start.kind, settings | thresholds
    model = CostModel(
        ModelParts(problem.data.matrix, constraints, ensemble, decider, averages, problem.target, kind, params)
    )
    return model, sample, _as_constant(problem, model, decider.decide(margins, sample.proba, sample.costs))


def _constrained(
    problem: Problem, ranked: Sequence[tuple[FrozenTrial, Outcome]], fits: list[FoldFit], models: Ensemble
) -> tuple[Decider, Sample]:
    decider, thresholding = ranked[0][1].decider, problem.thresholding
    mode = thresholding.mode_for(decider.learnt_costs)
    if mode == "sample" and decider.rule is not None:  # The sampler's thresholds, without the trial's prices.
        thresholding = replace(thresholding, start=decider.rule.rescaled(thresholding.start.scale))
    rivals = [stored_sample(problem, *pair)[1] for pair in ranked[:_MOST_RIVALS] if not pair[1].shortfall]
    splits, margins = [fold.split for fold in problem.trainer.folds], [fit.margins for fit in fits]
    calibration, rule, sample = solve_for_final_model(problem.data, splits, margins, models, thresholding, mode, rivals)
    return replace(decider, calibration=calibration, rule=rule), sample


def _as_constant(problem: Problem, model: CostModel, decisions: Ints) -> Ints:
    """If the final model gives every row one action, the fold models' few exceptions say nothing about it."""
    usual, data = int(np.bincount(decisions).argmax()), problem.data
    if np.mean(decisions == usual) < 0.9:
        return decisions
    exceptions = problem.held[decisions != usual][:1000]  # These nearly always show that the model is not constant.
    for rows in (exceptions, np.arange(len(data.y))):
        if (model.decide(take_rows(data.table, rows)).decisions != usual).any():
            return decisions
    return np.full_like(decisions, usual)
