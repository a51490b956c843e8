"""The winning trial's model: its fold models, one model on all the rows, or a blend of the two."""

import numpy as np
from optuna.trial import FrozenTrial

from costopt.learners.base import FoldFit
from costopt.learners.trainer import FitRequest
from costopt.model.class_averages import ClassAverages
from costopt.model.cost_model import CostModel
from costopt.model.ensemble import Ensemble, Member
from costopt.model.parts import ModelParts
from costopt.search.problem import Problem
from costopt.search.storage.records import Outcome
from costopt.search.workers.local_pool import Pool


def refit_folds(outcome: Outcome, pool: Pool) -> list[FoldFit]:
    jobs = [pool.submit(FitRequest(outcome.settings, fold, rounds)) for fold, rounds in enumerate(outcome.rounds)]
    return [job.result() for job in jobs]


def fit_final_model(
    problem: Problem, trial: FrozenTrial, outcome: Outcome, fits: list[FoldFit], pool: Pool
) -> CostModel:
    trainer, settings = problem.trainer, outcome.settings
    folds_share = {"average": 1.0, "blend": 0.5, "single": 0.0}[problem.refit_for(settings["strategy"])]
    pairs = zip(fits, trainer.folds, strict=True)
    members = [Member(fit.predictor, fold.features, folds_share / len(fits)) for fit, fold in pairs if folds_share]
    if folds_share < 1:
        sizes = np.array([len(fold.split.train) for fold in trainer.folds])
        # More rows support more rounds, by about the square root of the ratio.
        growth = np.sqrt(len(problem.data.y) / np.average(sizes, weights=sizes))
        rounds = settings.get("n_estimators") or max(round(np.average(outcome.rounds, weights=sizes) * growth), 1)
        whole = pool.submit(FitRequest(settings, None, rounds)).result()
        members.append(Member(whole.predictor, trainer.whole.features, 1 - folds_share))
    ensemble = Ensemble(problem.schema, members, fits[0].offset)
    ensemble.use_cores(problem.config.cores)
    averages = ClassAverages.of(problem.data, problem.schema)
    constraints = tuple(bound.constraint for bound in problem.thresholding.bounds)
    rule, names = outcome.decider.rule, problem.threshold_names
    thresholds = (
        {name: trial.params.get(name, float(rule.thresholds[at])) for at, name in names.items()} if rule else {}
    )
    kind, params = problem.thresholding.start.kind, settings | thresholds
    return CostModel(
        ModelParts(problem.data.matrix, constraints, ensemble, outcome.decider, averages, problem.target, kind, params)
    )
