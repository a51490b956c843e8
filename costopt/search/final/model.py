"""The winning trial's model: its fold models, one model on all the rows, or a blend of the two."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from optuna.trial import FrozenTrial

from costopt._base.arrays import Ints
from costopt._base.tables import take_rows
from costopt.data.checks.training_rows import TrainingRows
from costopt.data.dataset import Dataset
from costopt.data.splits import Split
from costopt.decisions.base_rates import calibrated_mix
from costopt.decisions.decider import Decider
from costopt.decisions.sample import Sample
from costopt.learners.base import FoldFit, Settings
from costopt.learners.trainer import FitRequest
from costopt.model.class_averages import ClassAverages
from costopt.model.members.ensemble import Ensemble, Member, Predictor
from costopt.model.parts import ModelParts
from costopt.search.final.blend import Blend
from costopt.search.final.estimate import stored_sample
from costopt.search.final.leaderboard import params_of
from costopt.search.final.rule import as_final_scores, solve_on_final_scores
from costopt.search.problem import Problem
from costopt.search.storage.records import Outcome
from costopt.search.trials.judging import forward_rule, judge_folds
from costopt.search.trials.trial import start_of
from costopt.search.workers.local_pool import Pool

_MOST_RIVALS = 6  # Each is priced again on every half of the rows, and the winner is nearly always among them.
_MOST_ROWS_FOR_MIX = 50_000  # A share of 1% is then known to a twentieth of itself.

# Trains with these settings and rounds on a whole table, where the problem holds only a sample of it.
FitWhole = Callable[[Settings, int], Predictor]


def refit_folds(outcome: Outcome, pool: Pool) -> list[FoldFit]:
    jobs = [pool.submit(FitRequest(outcome.settings, fold, rounds)) for fold, rounds in enumerate(outcome.rounds)]
    return [job.result() for job in jobs]


def fit_final_model(
    problem: Problem,
    ranked: Sequence[tuple[FrozenTrial, Outcome]],
    blend: Blend,
    pool: Pool,
    fit_whole: FitWhole | None,
) -> tuple[ModelParts, Sample, Ints]:
    """The model of the first of `ranked`, and the out-of-fold rows and decisions that stand for it."""
    (trial, outcome), margins = ranked[0], blend.held_margins()
    decider, is_timed = outcome.decider, problem.data.timeline is not None
    boosters = _boosters(problem, outcome, blend.fits[blend.own], pool, fit_whole)
    if blend.companions or is_timed:
        judged = judge_folds(problem, outcome.settings, margins, start_of(problem, outcome))
        decider = judged.decider
    sample = problem.data.sample(problem.held, decider.calibration.proba(margins))
    if problem.thresholding.bounds:
        decider, sample = _constrained(problem, ranked, blend, boosters)
    share = blend.weights[blend.own]
    members = [replace(member, weight=share * member.weight) for member in boosters.members if member.weight]
    members += _companions(problem, outcome, blend, pool)
    ensemble = Ensemble(problem.schema, members, share * boosters.offset)
    model = replace(
        assembled(problem, trial, outcome, ensemble, decider), training_rows=TrainingRows.of(problem.hashed)
    )
    model = with_calibrated_mix(model, problem.data, [fold.split for fold in problem.trainer.folds])
    if is_timed:
        return model, judged.sample, judged.decisions
    return model, sample, _as_constant(problem, model, decider.decide(margins, sample.proba, sample.costs))


def assembled(
    problem: Problem, trial: FrozenTrial, outcome: Outcome, ensemble: Ensemble, decider: Decider
) -> ModelParts:
    averages = ClassAverages.of(problem.data, problem.schema)
    constraints = tuple(bound.constraint for bound in problem.thresholding.bounds)
    # Companions and constraints have the thresholds solved again, so the model's may not be its trial's.
    kind, params = problem.thresholding.start.kind, params_of(problem, trial, replace(outcome, decider=decider))
    return ModelParts(problem.data.matrix, constraints, ensemble, decider, averages, problem.data.target, kind, params)


def with_calibrated_mix(model: ModelParts, data: Dataset, splits: Sequence[Split]) -> ModelParts:
    """If only some rows were held out, the probabilities stand for another mix of classes than the training rows'."""
    if len(np.unique(np.concatenate([split.held for split in splits]))) == len(data.y):
        return model
    latest = data.rows(splits[-1].held[:: len(splits[-1].held) // _MOST_ROWS_FOR_MIX + 1])
    mix = calibrated_mix(model.decide(latest.table).proba, latest.y, latest.weights, model.averages.shares)
    return replace(model, averages=replace(model.averages, shares=mix))


def rounds_on_more_rows(problem: Problem, outcome: Outcome, share_seen: float) -> int:
    """More rows support more rounds: by the square root of the ratio, and beyond a sample's `share_seen` by less."""
    sizes = np.array([fold.size for fold in problem.trainer.folds])
    growth = np.sqrt(len(problem.data.y) / np.average(sizes, weights=sizes)) / share_seen**0.25
    return outcome.settings.get("n_estimators") or max(round(np.average(outcome.rounds, weights=sizes) * growth), 1)


def _boosters(
    problem: Problem, outcome: Outcome, fits: Sequence[FoldFit], pool: Pool, fit_whole: FitWhole | None
) -> Ensemble:
    """Every fold's, even with no weight, and then any on all the rows."""
    trainer, settings = problem.trainer, outcome.settings
    sizes, sampled = np.array([[fold.size, len(fold.split.train)] for fold in trainer.folds]).T
    share_seen = float(sampled.sum() / sizes.sum())
    folds_share = {"average": 1.0, "blend": 0.5, "single": 0.0}[problem.refit_for(settings["strategy"])] * share_seen
    pairs = zip(fits, trainer.folds, strict=True)
    members = [
        Member(fit.predictor, fold.features, folds_share / len(fits), trainer.learner.name) for fit, fold in pairs
    ]
    if folds_share < 1:
        rounds = rounds_on_more_rows(problem, outcome, share_seen)
        request = FitRequest(settings, None, rounds)
        whole = fit_whole(settings, rounds) if fit_whole else pool.submit(request).result().predictor
        members.append(Member(whole, trainer.whole.features, 1 - folds_share, trainer.learner.name))
    ensemble = Ensemble(problem.schema, members, fits[0].offset)
    ensemble.use_cores(problem.config.cores)
    return ensemble


def _companions(problem: Problem, outcome: Outcome, blend: Blend, pool: Pool) -> list[Member]:
    trainer, refit, members = problem.trainer, problem.refit_for(outcome.settings["strategy"]), []
    for name in blend.companions:
        fits, weight = blend.fits[name], blend.weights[name]
        # A mean of models spreads its scores less than the out-of-fold ones that constraints are solved on.
        may_average = refit == "blend" and not problem.thresholding.bounds
        if refit == "average" or (may_average and trainer.companions[name].is_averaged):
            pairs = zip(fits, trainer.folds, strict=True)
            members += [Member(fit.predictor, fold.features, weight / len(fits), name) for fit, fold in pairs]
        else:
            request = FitRequest({}, None, round(np.mean([fit.rounds for fit in fits])), companion=name)
            members.append(Member(pool.submit(request).result().predictor, trainer.whole.features, weight, name))
    return members


def _constrained(
    problem: Problem, ranked: Sequence[tuple[FrozenTrial, Outcome]], blend: Blend, boosters: Ensemble
) -> tuple[Decider, Sample]:
    decider = ranked[0][1].decider
    thresholding = replace(problem.thresholding, start=start_of(problem, ranked[0][1]))
    mode = thresholding.mode_for(decider.learnt_costs)
    rivals = [stored_sample(problem, *pair)[1] for pair in ranked[:_MOST_RIVALS] if not pair[1].shortfall]
    splits, own = [fold.split for fold in problem.trainer.folds], [fit.margins for fit in blend.fits[blend.own]]
    margins = blend.held_margins(as_final_scores(problem.data, splits, own, boosters))
    if problem.data.timeline is None:
        calibration = problem.calibration(margins, problem.held)
        sample = problem.data.sample(problem.held, calibration.proba(margins))
    else:
        calibration, sample, start = forward_rule(problem, ranked[0][1].settings, margins, mode, thresholding.start)
        thresholding, mode = replace(thresholding, start=start), "theoretical"
    rule = solve_on_final_scores(sample, splits, thresholding, mode, rivals)
    return replace(decider, calibration=calibration, rule=rule), sample


def _as_constant(problem: Problem, model: ModelParts, decisions: Ints) -> Ints:
    """If the final model gives every row one action, the fold models' few exceptions say nothing about it."""
    usual, data = int(np.bincount(decisions).argmax()), problem.data
    if np.mean(decisions == usual) < 0.9:
        return decisions
    exceptions = problem.held[decisions != usual][:1000]  # These nearly always show that the model is not constant.
    for rows in (exceptions, np.arange(len(data.y))):
        if (model.decide(take_rows(data.table, rows)).decisions != usual).any():
            return decisions
    return np.full_like(decisions, usual)
