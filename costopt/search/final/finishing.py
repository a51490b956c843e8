"""From candidates to a model. A search, a search on Dask and the two wrappers all end here."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator

from costopt._base.tables import take_rows
from costopt.data.features.derived import Span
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
from costopt.model.profile import HeldOut, Profile, Scores
from costopt.search.final.blend import Blend, Candidate
from costopt.validation.scheme import FittedRule, Validation
from costopt.validation.settings import Settings
from costopt.validation.sizes import LARGE_TABLE

_TREES_A_ROUND = 3
_NEARLY_ALL = 0.87
_MOST_ROWS_SCORED = 3_000
Fit = Callable[[FitRequest], FoldFit]


class Finished(NamedTuple):
    """`judged` has the held-out rows and decisions that stand for the model."""

    model: ModelParts
    blend: Blend
    judged: FittedRule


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
    return Finished(replace(model, profile=_profile(validation, schema, model, judged)), blend, judged)


def _profile(validation: Validation, schema: Schema, model: ModelParts, judged: FittedRule) -> Profile:
    data, periods = validation.data, validation.periods(judged)
    latest: Any = slice(None)
    rows = np.arange(len(data.y))
    if periods:
        latest = periods.members[-1]
        rows = validation.held[latest]
    rows = rows[:: len(rows) // _MOST_ROWS_SCORED + 1]
    prediction = model.decide(take_rows(data.table, rows))
    final = data.sample(rows, prediction.proba)

    held_out = HeldOut.of(judged.sample, judged.decisions, validation.held)
    if periods:
        # The periods were decided by earlier models, whose rates may be far from the final one's.
        held_out = replace(held_out, rates=final.rates(prediction.decisions).tolist())
    sample, decisions = judged.sample.rows(latest), judged.decisions[latest]
    scores = Scores.of(sample, final, model.averages.shares, data.by_mistake_cost[0])
    profile = Profile.of(data, schema, model.reliance, model.row_context.required, scores, held_out)
    return replace(profile, estimate=cost_interval(sample, decisions))


def _warn_if_frozen_on_its_own_rows(model: ModelParts, judged: FittedRule) -> None:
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


def refit_for(refit: str, strategy: str, validation: Validation) -> str:
    if refit != "auto":
        return refit
    if validation.is_narrowed:
        # Training again for a last few rows would take as long as the fold did, and gain next to nothing.
        is_nearly_all = len(validation.splits[0].train) >= _NEARLY_ALL * len(validation.data.y)
        return "average" if is_nearly_all else "blend"
    if not validation.holds_out_every_row:
        return "single"
    # Scores learnt from relabelled rows grow with rows and rounds, so the folds' calibration suits only the folds.
    return "average" if strategy == METACOST else "blend"


def trial_candidate(trainer: Trainer, settings: Settings, fits: Sequence[FoldFit], refit: str, fit: Fit) -> Candidate:
    folds_share = {"average": 1.0, "blend": 0.5, "single": 0.0}[refit]
    is_small = len(trainer.data.y) < LARGE_TABLE
    if refit == "blend" and is_small and _has_columns_of_its_own(trainer, FitRequest(settings, 0)):
        # Keeping every fold's derived columns would make the model slow, and gained nothing. Several trees a round
        # average out the noise in their place.
        folds_share = 0.0
        if trainer.learner.is_tuned:
            settings = {"num_parallel_tree": _TREES_A_ROUND, **settings}
    request = FitRequest(settings, None, rounds_on_all_rows(trainer, settings, fits))
    return _candidate(trainer, trainer.learner.name, request, fits, folds_share, fit)


def _has_columns_of_its_own(trainer: Trainer, request: FitRequest) -> bool:
    return any(not isinstance(step, Span) for step in trainer.fold(request).features.encoder.steps)


def companion_candidate(trainer: Trainer, name: str, fits: Sequence[FoldFit], refit: str, fit: Fit) -> Candidate:
    # A mean of models spreads its scores less than the out-of-fold ones that constraints are solved on.
    may_average = refit == "blend" and not trainer.bounds and trainer.companions[name].is_averaged
    request = FitRequest({}, None, round(np.mean([one.rounds for one in fits])), companion=name)
    is_averaged = refit == "average" or (may_average and not _has_columns_of_its_own(trainer, FitRequest({}, 0)))
    return _candidate(trainer, name, request, fits, float(is_averaged), fit)


def _candidate(
    trainer: Trainer, name: str, on_all_rows: FitRequest, fits: Sequence[FoldFit], folds_share: float, fit: Fit
) -> Candidate:
    def fit_whole() -> Member:
        return Member(fit(on_all_rows).predictor, trainer.fold(on_all_rows).features, 1.0)

    features = [trainer.fold(replace(on_all_rows, fold=number, is_full=True)).features for number in range(len(fits))]
    return Candidate(name, on_all_rows.settings, fits, features, folds_share, fit_whole)


def rounds_on_all_rows(trainer: Trainer, settings: Settings, fits: Sequence[FoldFit], share_seen: float = 1.0) -> int:
    """More rows support more rounds, by the square root of their ratio to a fold's.

    If the study's rows are only `share_seen` of a larger table, the rest adds rounds by its fourth root.
    """
    sizes = np.array([len(split.train) for split in trainer.validation.splits])
    growth = np.sqrt(len(trainer.data.y) / np.average(sizes, weights=sizes)) / share_seen**0.25
    rounds = np.average([fit.rounds for fit in fits], weights=sizes)
    return settings.get("n_estimators") or max(round(rounds * growth), 1)
