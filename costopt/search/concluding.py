"""All that follows a study's last trial: candidates → blend → rule → model. Start reading at `conclude`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from optuna.trial import FrozenTrial

from costopt._base.arrays import Floats
from costopt._base.tables import warned
from costopt.data.row_hashes import HashedRows
from costopt.decisions.intervals import Estimate
from costopt.decisions.rule import Rule
from costopt.model.parts import ModelParts
from costopt.search.checks.cautions import moved_thresholds, useless_limits
from costopt.search.checks.drift import DriftCheck
from costopt.search.final.blend import Blend, Candidate
from costopt.search.final.estimate import StudyChoice, gain_of_final_model
from costopt.search.final.finishing import Finished, finish
from costopt.search.final.gain import gain_of
from costopt.search.final.leaderboard import leaderboard, members_table
from costopt.search.preparing import Setup
from costopt.search.renewing import origin_of, recipe_of
from costopt.search.result import StudyResult, TrainingTable
from costopt.search.storage.records import Complete
from costopt.validation.scheme import FittedRule, Validation
from costopt.validation.settings import as_settings

# Under limits, so many of the best trials are priced again on halves of the rows, to see how luck flatters the winner.
# Each takes time, and the winner on a half is nearly always among the first few.
_MOST_REPRICED = 6


class _Figures(NamedTuple):
    """An estimate of the model's cost, the held-out rows behind it, and any caution that goes with it."""

    validation: Validation
    fitted_rule: FittedRule
    estimate: Estimate
    cautions: tuple[str, ...] = ()


def conclude(
    setup: Setup,
    trials: list[FrozenTrial],
    ranked: Sequence[Complete],
    candidates: Sequence[Candidate],
    held_out: Validation | None = None,
    trained_on: HashedRows | None = None,
) -> StudyResult:
    """Make the model of the first of `ranked`, and estimate its cost: candidates → blend → rule → model.

    `trials` are all that have ended, and `ranked` the complete ones, best first. `candidates` start with the winner's.
    A table on Dask gives the rows that it `held_out` from the final model, and those that it was `trained_on`.

    The trials are compared on `search_folds`. The model is calibrated and judged on `final_folds`, which are the same
    but on Dask. The `reported` figures come from those, or from periods in time if the cost drifts.
    """
    winner = ranked[0]
    search_folds = setup.validation
    final_folds = search_folds if held_out is None else held_out
    finished = _finish(setup, final_folds, ranked, candidates, trained_on)
    blend = finished.blend

    choice = _choice_made(setup, ranked, blend, is_final_model_apart=held_out is not None)
    luck = search_folds.luck(choice)
    gain_over_folds = gain_of_final_model(final_folds, setup.trainer, blend)
    estimate_on_folds = final_folds.estimate(finished.judged, luck, gain_over_folds)
    on_folds = _Figures(final_folds, finished.judged, estimate_on_folds)

    reported = _figures_to_report(on_folds, setup, winner, candidates[0])
    cautions = _cautions(setup, winner, finished.model, reported)
    model = _with_record_of_study(finished, setup, ranked, reported.estimate)

    # The result reaches the training rows through their validation. On Dask that has only some of them.
    validation_with_table = reported.validation if held_out is None else None
    gain_from_tuning = gain_of(search_folds, ranked, blend, choice.decisions, luck, len(trials))
    params_by_rank = [_params(setup, complete, complete.outcome.decider.rule) for complete in ranked]
    return StudyResult(
        trials=trials,
        number=winner.trial.number,
        best_params=setup.space.settings_of(winner) | _thresholds(setup, model.rule),
        cv_cost=winner.outcome.cv_cost,
        estimate=reported.estimate,
        periods=reported.validation.periods(reported.fitted_rule),
        model=model,
        members=members_table(final_folds, blend, winner),
        blended=blend.trial_weights,
        gain=gain_from_tuning,
        leaderboard=leaderboard(search_folds, ranked, params_by_rank),
        sample=reported.fitted_rule.sample,
        decisions=reported.fitted_rule.decisions,
        relabelled=_relabelled_shares(candidates[0]),
        n_held_out=len(np.unique(reported.validation.held)),
        cost_columns=reported.validation.cost_columns,
        cautions=setup.notes + warned(cautions),
        table=TrainingTable(validation_with_table),
    )


def _finish(
    setup: Setup,
    validation: Validation,
    ranked: Sequence[Complete],
    candidates: Sequence[Candidate],
    trained_on: HashedRows | None,
) -> Finished:
    """Blend the candidates and make their model.

    The `rivals` are the few best trials that meet the limits, the winner included. Choosing among them again shows how
    far the limits must be tightened for luck.
    """
    rivals = [rival for rival in ranked[:_MOST_REPRICED] if not rival.outcome.shortfall]
    rival_samples = [rival.stored_rows(setup.validation).sample for rival in rivals]
    hashed_rows = setup.hashed if trained_on is None else trained_on
    return finish(validation, candidates, setup.schema, hashed_rows, rival_samples, setup.config.cores)


def _choice_made(setup: Setup, ranked: Sequence[Complete], blend: Blend, is_final_model_apart: bool) -> StudyChoice:
    """The choice that the study made among its trials, in a form that can choose again on other rows.

    Choosing again measures the luck. It is done on the stored rows: those held-out rows whose margins each trial saves.
    `is_final_model_apart` says that the final model was trained and judged on other rows than the trials, as on Dask.
    """
    validation = setup.validation
    winner = ranked[0]
    if is_final_model_apart or setup.trainer.is_sampled:
        # The blend is not made of the models that the trials trained, so its margins do not compare with theirs.
        return StudyChoice(validation, ranked, winner.decisions, may_blend=False)

    positions = validation.stored_positions
    # The blend is judged as the trials were, before the limits are tightened for luck, so that the two compare.
    if len(blend.used) > 1:
        decisions = validation.judge(blend.margins(), winner.outcome.settings).decisions[positions]
    else:
        decisions = winner.decisions
    companions_margins = [companion.margins[positions] for companion in blend.companions]
    return StudyChoice(validation, ranked, decisions, companions_margins, may_blend=setup.config.refit != "single")


def _figures_to_report(on_folds: _Figures, setup: Setup, winner: Complete, candidate: Candidate) -> _Figures:
    """The figures to report: those of the periods if the cost drifts along a date, and otherwise the folds'.

    Under drift it raises if a limit has a `confidence`, since shuffled folds cannot then show that the limit will hold.
    """
    if not setup.config.checks_drift:
        return on_folds
    check = DriftCheck(setup.trainer, winner, candidate.settings, setup.config.preprocessor is not None)
    drift = check.worst_drift(on_folds.estimate)
    if drift is None:
        return on_folds
    drift.refuse_confidence()
    caution = drift.in_words(on_folds.estimate)
    return _Figures(drift.validation, drift.fitted_rule, drift.estimate, (caution,))


def _cautions(setup: Setup, winner: Complete, model: ModelParts, reported: _Figures) -> list[str]:
    """What the user should hear of the finished model: any drift, moved thresholds, and limits that undo its saving."""
    enqueued_values = winner.trial.system_attrs.get("fixed_params", {})
    users_settings = enqueued_values | setup.config.stated_thresholds
    return [
        *reported.cautions,
        *moved_thresholds(users_settings, model.rule, setup.validation.data),
        *useless_limits(model, reported.fitted_rule.sample, reported.fitted_rule.decisions),
    ]


def _with_record_of_study(
    finished: Finished, setup: Setup, ranked: Sequence[Complete], estimate: Estimate
) -> ModelParts:
    """The finished model, with what it keeps of its study: the settings, the estimate, the origin and the recipe."""
    model = finished.model
    assert model.profile is not None
    winner, *runners_up = ranked
    blended_numbers = finished.blend.trial_weights.keys()
    return replace(
        model,
        # Companions and constraints have the thresholds solved again, so the model's may not be its trial's.
        params=_params(setup, winner, model.rule),
        blended_params=tuple(other.outcome.settings for other in runners_up if other.trial.number in blended_numbers),
        profile=replace(model.profile, estimate=estimate, origin=origin_of(setup.spec)),
        recipe=recipe_of(setup.config, setup.validation.data, setup.schema.inputs, winner.trial),
    )


def _params(setup: Setup, complete: Complete, rule: Rule | None) -> dict[str, Any]:
    """A trial's settings, followed by the thresholds of `rule`."""
    return complete.outcome.settings | _thresholds(setup, rule)


def _thresholds(setup: Setup, rule: Rule | None) -> dict[str, float]:
    """The rule's thresholds, under names such as "threshold_bad". A model that takes the highest score has no rule."""
    if rule is None:
        return {}
    return as_settings(rule.thresholds, setup.validation.data)


def _relabelled_shares(candidate: Candidate) -> Floats | None:
    """The share of the folds' training rows by true label and the label that MetaCost gave, or None without it."""
    tables = [fit.relabelled for fit in candidate.fits if fit.relabelled is not None]
    if not tables:
        return None
    return np.sum(tables, axis=0) / np.sum(tables)
