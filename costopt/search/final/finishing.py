"""From candidates to a model. A search, a search on Dask and the two wrappers all end here."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator

from costopt._base.tables import take_rows
from costopt.data.row_hashes import HashedRows, TrainingRows
from costopt.data.schema.schema import Schema
from costopt.decisions.intervals import cost_interval
from costopt.decisions.rule import METACOST
from costopt.decisions.sample import Sample
from costopt.learners.base import FoldFit
from costopt.learners.trainer import FitRequest, Trainer
from costopt.model.class_averages import ClassAverages
from costopt.model.members.ensemble import Member
from costopt.model.parts import ModelParts
from costopt.model.profile import Profile, Scores
from costopt.search.final.blend import Blend, Candidate
from costopt.validation.scheme import Judged, Validation
from costopt.validation.settings import Settings

_TREES_A_ROUND, _MOST_ROWS_FOR_SEVERAL = 3, 100_000  # On more rows, one tree a round has little noise to average out.
_MOST_ROWS_SCORED = 3_000
Fit = Callable[[FitRequest], FoldFit]


class Finished(NamedTuple):
    """`judged` has the held-out rows and decisions that stand for the model."""

    model: ModelParts
    blend: Blend
    judged: Judged


def finish(
    validation: Validation,
    candidates: Sequence[Candidate],
    schema: Schema,
    trained_on: HashedRows,
    rivals: Sequence[Sample] = (),
) -> Finished:
    """`rivals` are the out-of-fold rows of the trials that the first candidate was chosen from."""
    data, thresholding = validation.data, validation.thresholding
    blend = Blend.of(validation, candidates)
    judged = validation.judge_final(
        blend.margins(), partial(blend.final_scores, validation, schema), candidates[0].settings, rivals
    )
    model = ModelParts(
        costs=data.matrix,
        constraints=tuple(bound.constraint for bound in thresholding.bounds),
        ensemble=blend.ensemble(schema),
        decider=judged.decider,
        averages=ClassAverages.of(data, schema),
        target=data.target,
        rule_kind=thresholding.start.kind,
        row_context=validation.row_context,
        training_rows=TrainingRows.of(trained_on),
    )
    _warn_if_frozen_on_its_own_rows(model, judged)
    model = replace(model, averages=replace(model.averages, shares=validation.class_mix(model)))
    judged = judged._replace(decisions=validation.decisions_for(model, judged.decisions))
    latest = periods.members[-1] if (periods := validation.periods(judged)) else slice(None)
    sample, decisions = judged.sample.rows(latest), judged.decisions[latest]
    rows = validation.held[latest] if periods else np.arange(len(data.y))
    rows = rows[:: len(rows) // _MOST_ROWS_SCORED + 1]
    own = model.decide(take_rows(data.table, rows))
    final = data.sample(rows, own.proba)
    # The last period was decided by an earlier model, whose rates may be far from the final one's.
    rates = final.rates(own.decisions) if periods else sample.rates(decisions)
    scores = Scores.of(sample, final, rates, model.averages.shares, data.by_mistake_cost[0])
    profile = Profile.of(data, schema, model.reliance, scores)
    return Finished(replace(model, profile=replace(profile, estimate=cost_interval(sample, decisions))), blend, judged)


def _warn_if_frozen_on_its_own_rows(model: ModelParts, judged: Judged) -> None:
    """A frozen estimator is not trained again. On rows that it has seen, it is right more often than its scores say."""
    if not any(isinstance(one, FrozenEstimator) for one in model.ensemble.members[0].predictor.estimators):
        return
    left = judged.sample.loss(judged.decisions) / (judged.sample.losses.sum(axis=0).min() or 1.0)
    if left < 0.03 or (left < 0.4 and judged.decider.calibration.slope > 1.5):
        warnings.warn(
            "The frozen estimator's scores look as if it was trained on these very rows. If so, the cost is far too "
            "low and the thresholds will not carry over. Tune on rows that it has not seen, or pass it unfrozen.",
            stacklevel=2,
        )


def refit_for(refit: str, strategy: str, holds_out_every_row: bool) -> str:
    if refit != "auto":
        return refit
    if not holds_out_every_row:
        return "single"
    # Scores learnt from relabelled rows grow with rows and rounds, so the folds' calibration suits only the folds.
    return "average" if strategy == METACOST else "blend"


def trial_candidate(trainer: Trainer, settings: Settings, fits: Sequence[FoldFit], refit: str, fit: Fit) -> Candidate:
    share_seen = sum(len(fold.split.train) for fold in trainer.folds) / sum(fold.size for fold in trainer.folds)
    # Fold models that saw only a sample of their rows count for that much less.
    folds_share = {"average": 1.0, "blend": 0.5, "single": 0.0}[refit] * share_seen
    may_average = trainer.learner.is_tuned and refit == "blend" and len(trainer.data.y) <= _MOST_ROWS_FOR_SEVERAL
    if may_average and trainer.fold(FitRequest(settings, 0)).features.encoder.steps:
        settings = {"num_parallel_tree": _TREES_A_ROUND, **settings}  # In place of the mean of the fold models.
    request = FitRequest(settings, None, rounds_on_all_rows(trainer, settings, fits, share_seen))
    return _candidate(trainer, trainer.learner.name, request, fits, refit, folds_share, fit)


def companion_candidate(trainer: Trainer, name: str, fits: Sequence[FoldFit], refit: str, fit: Fit) -> Candidate:
    # A mean of models spreads its scores less than the out-of-fold ones that constraints are solved on.
    may_average = refit == "blend" and not trainer.bounds and trainer.companions[name].is_averaged
    request = FitRequest({}, None, round(np.mean([one.rounds for one in fits])), companion=name)
    return _candidate(trainer, name, request, fits, refit, float(refit == "average" or may_average), fit)


def _candidate(
    trainer: Trainer,
    name: str,
    on_all_rows: FitRequest,
    fits: Sequence[FoldFit],
    refit: str,
    folds_share: float,
    fit: Fit,
) -> Candidate:
    def fit_whole() -> Member:
        return Member(fit(on_all_rows).predictor, trainer.fold(on_all_rows).features, 1.0)

    features = [trainer.fold(replace(on_all_rows, fold=number)).features for number in range(len(fits))]
    # Each fold has its own derived columns. Keeping them all would make the model slow, and gained nothing.
    folds_share *= refit == "average" or not any(one.encoder.steps for one in features)
    return Candidate(name, on_all_rows.settings, fits, features, folds_share, fit_whole)


def rounds_on_all_rows(trainer: Trainer, settings: Settings, fits: Sequence[FoldFit], share_seen: float) -> int:
    """More rows support more rounds, by the square root of their ratio to a fold's.

    If the folds saw only `share_seen` of their rows, the rest adds rounds by its fourth root.
    """
    sizes = np.array([fold.size for fold in trainer.folds])
    growth = np.sqrt(len(trainer.data.y) / np.average(sizes, weights=sizes)) / share_seen**0.25
    rounds = np.average([fit.rounds for fit in fits], weights=sizes)
    return settings.get("n_estimators") or max(round(rounds * growth), 1)
