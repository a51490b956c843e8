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
from costopt.data.row_hashes import HashedRows, TrainingHashes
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

# How much of a candidate is the mean of its fold models, under each `refit`. The rest is a model of all the rows.
_FOLDS_SHARE = {"average": 1.0, "blend": 0.5, "single": 0.0}
# If a fold has this share of the rows, training again on all would take as long again, and gain next to nothing.
_NEARLY_ALL = 0.87
_MOST_ROWS_SCORED = 3_000  # The final model scores at most so many training rows, to record its usual scores.
# A frozen estimator looks trained on its rows if it leaves less than the first share of a constant decision's loss.
# It also does if it leaves less than the second, and its calibration must sharpen its scores by more than the slope.
_NEARLY_NO_LOSS = 0.03
_LITTLE_LOSS = 0.4
_STEEP_SLOPE = 1.5

Fit = Callable[[FitRequest], FoldFit]


class Finished(NamedTuple):
    """A model, and the blend behind it. `judged` has the held-out rows and decisions that stand for the model."""

    model: ModelParts
    blend: Blend
    judged: FittedRule


def finish(
    validation: Validation,
    candidates: Sequence[Candidate],
    schema: Schema,
    trained_on: HashedRows,
    rivals: Sequence[Sample] = (),
    cores: int | None = None,
) -> Finished:
    """Make a model: weight the candidates, calibrate their blend, and solve its thresholds and prices.

    `rivals` are the out-of-fold rows of the trials that the first candidate was chosen from. With `cores`, the boosters
    are moved to so many cores of the CPU before any of them predicts.
    """
    data = validation.data
    blend = Blend.of(validation, candidates)
    if cores is not None:
        blend.use_cores(schema, cores)
    final_scores = partial(blend.final_scores, validation, schema)
    fitted_rule = validation.judge_final(blend.margins(), final_scores, candidates[0].settings, rivals)
    bare_model = ModelParts(
        costs=data.matrix,
        constraints=tuple(bound.constraint for bound in validation.thresholding.bounds),
        ensemble=blend.ensemble(schema),
        decider=fitted_rule.decider,
        averages=ClassAverages.of(data, schema),
        target=data.target,
        rule_kind=validation.thresholding.start.kind,
        row_context=validation.row_context,
        training_rows=TrainingHashes.of(trained_on),
    )
    _warn_if_frozen_on_its_own_rows(bare_model, fitted_rule)

    # The class shares, the held-out decisions and the profile each need a model that can decide already.
    averages = replace(bare_model.averages, shares=validation.class_mix(bare_model))
    model = replace(bare_model, averages=averages)
    final_rule = fitted_rule._replace(decisions=validation.decisions_for(model, fitted_rule.decisions))
    profile = _profile(validation, schema, model, final_rule)
    return Finished(replace(model, profile=profile), blend, final_rule)


def _profile(validation: Validation, schema: Schema, model: ModelParts, fitted_rule: FittedRule) -> Profile:
    """What the model keeps of its rows, scores and cost, for monitoring. Under time they are the latest period's."""
    data = validation.data
    periods = validation.periods(fitted_rule)
    if periods:
        positions: Any = periods.members[-1]
        rows = validation.held[positions]
    else:
        positions = slice(None)
        rows = np.arange(len(data.y))
    scored_rows = rows[:: len(rows) // _MOST_ROWS_SCORED + 1]
    prediction = model.decide(take_rows(data.table, scored_rows))
    final_sample = data.sample(scored_rows, prediction.proba)

    held_out = HeldOut.of(fitted_rule.sample, fitted_rule.decisions, validation.held)
    if periods:
        # The periods were decided by earlier models, whose rates may be far from the final one's.
        held_out = replace(held_out, rates=final_sample.rates(prediction.decisions).tolist())
    held_sample = fitted_rule.sample.rows(positions)
    scores = Scores.of(held_sample, final_sample, model.averages.shares, data.by_mistake_cost[0])
    profile = Profile.of(data, schema, model.reliance, model.row_context.required, scores, held_out)
    return replace(profile, estimate=cost_interval(held_sample, fitted_rule.decisions[positions]))


def _warn_if_frozen_on_its_own_rows(model: ModelParts, fitted_rule: FittedRule) -> None:
    """Warn if a frozen estimator seems to have been trained on these very rows.

    It is not trained again for each fold. On rows that it has seen, it is right more often than its scores say.
    """
    estimators = model.ensemble.members[0].predictor.estimators
    if not any(isinstance(estimator, FrozenEstimator) for estimator in estimators):
        return
    share_left = fitted_rule.sample.loss(fitted_rule.decisions)
    loss_of_a_constant = fitted_rule.sample.losses.sum(axis=0).min()
    if loss_of_a_constant:
        share_left = share_left / loss_of_a_constant
    is_too_modest = fitted_rule.decider.calibration.slope > _STEEP_SLOPE
    if share_left < _NEARLY_NO_LOSS or (share_left < _LITTLE_LOSS and is_too_modest):
        warnings.warn(
            "The frozen estimator's scores look as if it was trained on these very rows. If so, the cost is far too "
            "low and the thresholds will not carry over. Tune on rows that it has not seen, or pass it unfrozen.",
            stacklevel=2,
        )


def refit_for(refit: str, strategy: str, validation: Validation) -> str:
    """What the option `refit` comes to for this strategy and these folds: "average", "blend" or "single"."""
    if refit != "auto":
        return refit
    if validation.is_narrowed:
        is_nearly_all = len(validation.splits[0].train) >= _NEARLY_ALL * len(validation.data.y)
        return "average" if is_nearly_all else "blend"
    if not validation.holds_out_every_row:
        return "single"
    # Scores learnt from relabelled rows grow with rows and rounds, so the folds' calibration suits only the folds.
    return "average" if strategy == METACOST else "blend"


def trial_candidate(trainer: Trainer, settings: Settings, fits: Sequence[FoldFit], refit: str, fit: Fit) -> Candidate:
    """A trial as a candidate. `fits` are its fold models, and `fit` will train it on all the rows if need be."""
    folds_share = _FOLDS_SHARE[refit]
    is_small = len(trainer.data.y) < LARGE_TABLE
    if refit == "blend" and is_small and _has_columns_of_its_own(trainer, settings):
        # Keeping every fold's derived columns would make the model slow, and gained nothing.
        folds_share = 0.0
    on_all_rows = FitRequest(settings, None, rounds_on_all_rows(trainer, settings, fits))
    return _candidate(trainer, trainer.learner.name, on_all_rows, fits, folds_share, fit)


def companion_candidate(trainer: Trainer, name: str, fits: Sequence[FoldFit], refit: str, fit: Fit) -> Candidate:
    """A companion as a candidate. It is either the mean of its fold models, or one model of all the rows."""
    # A mean of models spreads its scores less than the out-of-fold ones that constraints are solved on.
    may_average = refit == "blend" and not trainer.bounds and trainer.companions[name].is_averaged
    is_averaged = refit == "average" or (may_average and not _has_columns_of_its_own(trainer, {}))
    folds_share = 1.0 if is_averaged else 0.0
    rounds = round(np.mean([fold_fit.rounds for fold_fit in fits]))
    return _candidate(trainer, name, FitRequest({}, None, rounds, companion=name), fits, folds_share, fit)


def _has_columns_of_its_own(trainer: Trainer, settings: Settings) -> bool:
    """Whether a fold under these settings has derived columns that it has learnt from its own rows."""
    steps = trainer.fold(FitRequest(settings, 0)).features.encoder.steps
    return any(not isinstance(step, Span) for step in steps)


def _candidate(
    trainer: Trainer, name: str, on_all_rows: FitRequest, fits: Sequence[FoldFit], folds_share: float, fit: Fit
) -> Candidate:
    def fit_whole() -> Member:
        return Member(fit(on_all_rows).predictor, trainer.fold(on_all_rows).features, 1.0)

    features = [trainer.fold(replace(on_all_rows, fold=number, is_full=True)).features for number in range(len(fits))]
    return Candidate(name, on_all_rows.settings, fits, features, folds_share, fit_whole)


def rounds_on_all_rows(trainer: Trainer, settings: Settings, fits: Sequence[FoldFit], share_seen: float = 1.0) -> int:
    """How many rounds the booster of all the rows gets, unless the settings fix that.

    More rows support more rounds, by the square root of their ratio to a fold's. If the study's rows are only
    `share_seen` of a larger table, the rest adds rounds by its fourth root.
    """
    if settings.get("n_estimators"):
        return settings["n_estimators"]
    fold_sizes = np.array([len(split.train) for split in trainer.validation.splits])
    usual_size = np.average(fold_sizes, weights=fold_sizes)
    usual_rounds = np.average([fit.rounds for fit in fits], weights=fold_sizes)
    growth = np.sqrt(len(trainer.data.y) / usual_size) / share_seen**0.25
    return max(round(usual_rounds * growth), 1)
