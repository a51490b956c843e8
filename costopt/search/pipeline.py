"""The steps of a study. `prepare` comes before the trials and `conclude` after them, and `StudyRun.run` joins them.

table → schema → units → folds → candidates → blend → rule → model
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from optuna.trial import FrozenTrial

from costopt._base.arrays import Floats
from costopt._base.tables import column_names, warned
from costopt.data.dataset import Dataset
from costopt.data.features.preprocessing import Preprocessor, suited_input
from costopt.data.row_hashes import HashedRows
from costopt.data.schema.schema import Inputs, Schema
from costopt.decisions.constraints.bounds import Bound
from costopt.decisions.constraints.without_model import require_possible
from costopt.decisions.intervals import Estimate, warn_if_few_groups
from costopt.decisions.modes import ThresholdMode
from costopt.decisions.rule import METACOST, Rule
from costopt.learners.base import Learner
from costopt.learners.boosters.boosting import Boosting
from costopt.learners.estimator import Estimator, try_out
from costopt.learners.stand_ins import row_context
from costopt.learners.trainer import FitRequest, Trainer
from costopt.model.parts import ModelParts
from costopt.search.checks.cautions import moved_thresholds, pooled_segments, useless_limits
from costopt.search.checks.dates import unsorted_rows
from costopt.search.checks.drift import DriftCheck
from costopt.search.config import Config
from costopt.search.final.blend import Blend, Candidate
from costopt.search.final.estimate import StudyChoice, gain_of_final_model
from costopt.search.final.finishing import Finished, finish, refit_for
from costopt.search.final.gain import gain_of
from costopt.search.final.leaderboard import leaderboard, members_table
from costopt.search.renewing import at_base_rates, origin_of, recipe_of
from costopt.search.result import StudyResult, TrainingTable
from costopt.search.spec import spec_of
from costopt.search.storage.records import Complete
from costopt.search.trials.space import Space
from costopt.validation.drawing import scheme_for
from costopt.validation.leaks import faults_passed_on, leaks
from costopt.validation.scheme import FittedRule, Validation
from costopt.validation.screening import screened
from costopt.validation.settings import as_settings
from costopt.validation.sizes import narrowed, rows_in_a_trial
from costopt.validation.splits import IN_ORDER
from costopt.validation.units import with_units

_MOST_RIVALS = 6  # Each is priced again on every half of the rows, and the winner is nearly always among them.


@dataclass(frozen=True, eq=False)
class Setup:
    """All that is settled before the first trial. `spec` is what defines the study in its storage.

    `notes` tell of choices that were made for the user.
    """

    config: Config
    schema: Schema
    validation: Validation
    trainer: Trainer
    space: Space
    spec: dict[str, Any]
    notes: tuple[str, ...]

    @cached_property
    def hashed(self) -> HashedRows:
        """Hashes of the study's rows, by which its model will know them again."""
        data = self.validation.data
        return HashedRows.of(self.schema, data.table, data.y)


@dataclass(frozen=True, eq=False)
class Source:
    """The rows that a study searches on. For a table on Dask they are a sample, and a subclass concludes the study."""

    data: Dataset
    config: Config
    schema: Schema | None = None

    def prepare(self, seed: int) -> Setup:
        return prepare(self.data, self.config, seed, self.schema)

    def conclude(
        self, setup: Setup, trials: list[FrozenTrial], ranked: Sequence[Complete], candidates: Sequence[Candidate]
    ) -> StudyResult:
        return conclude(setup, trials, ranked, candidates)

    def warn_of_interruption(self) -> None:
        """Warn if a model that is made after Ctrl-C lacks some rows. Here it has them all, so nothing is said."""


# Before the trials


def prepare(users_rows: Dataset, config: Config, seed: int, whole_schema: Schema | None = None) -> Setup:
    """Settle all that the trials share: table → schema → units → folds.

    If the rows are a sample of a larger table, `whole_schema` is that table's.
    """
    all_rows = _under_options(users_rows, config)
    training_rows = all_rows.for_training()
    thresholding = ThresholdMode.checked(
        config.thresholds,
        config.rule,
        config.constraints,
        training_rows.matrix,
        training_rows.costs,
        training_rows.weights,
    )

    full_schema, preprocessor = _read_columns(training_rows, config, thresholding.bounds, seed, whole_schema)
    data, notes_on_units = with_units(training_rows, full_schema)
    schema, notes_on_columns = _screen_columns(data, full_schema, preprocessor, config)

    all_folds = draw_folds(all_rows, data, schema, config.cv, seed, thresholding)
    validation = _folds_to_run(all_folds, config)
    config.refuse_unsavable_blend(len(validation.splits))
    notes_on_folds = _notes_on_folds(validation, schema, config)

    trainer = _trainer(validation, schema, preprocessor, config, seed)
    space = Space.checked(config, trainer)
    if config.estimator is not None:
        try_out(trainer, space.probes)

    checked_schema = schema.with_doubts(_leaks_that_reach_the_model(data, schema, trainer))
    warned(doubt for doubts in checked_schema.doubts.values() for doubt in doubts)
    return Setup(
        config=config,
        schema=checked_schema.without_quotes(),
        validation=validation,
        trainer=trainer,
        space=space,
        spec=spec_of(validation, trainer, space, config, all_rows.y[all_rows.counted]),
        notes=(*notes_on_units, *notes_on_columns, *notes_on_folds),
    )


def _under_options(users_rows: Dataset, config: Config) -> Dataset:
    """The rows with their times, and with the base rates and the rising class of any model that is renewed."""
    weighted_rows = at_base_rates(users_rows, config.inherited.base_rates)
    timed_rows = weighted_rows.with_time(config.time, config.label_delay)
    if config.inherited.rising in timed_rows.matrix.classes:
        return replace(timed_rows, positive=config.inherited.rising)
    return timed_rows


def _read_columns(
    data: Dataset, config: Config, bounds: Sequence[Bound], seed: int, whole_schema: Schema | None
) -> tuple[Schema, Preprocessor | None]:
    """The type of each column, and the user's preprocessor with the form of input that suits it."""
    if whole_schema is not None:
        return whole_schema, None
    inputs = Inputs.of(data.table, config.ignore)
    ignored_columns = set(inputs.columns) - set(inputs.features)
    # A column whose groups a constraint compares is no feature either.
    compared_columns = {str(bound.constraint._column) for bound in bounds if bound.is_ratio}
    no_features = ignored_columns | (compared_columns & set(column_names(data.table)))

    transformer = config.preprocessor
    schema = Schema.fit(data.table, no_features, data.stated, data.amounts, for_preprocessor=transformer is not None)
    preprocessor = None
    if transformer is not None:
        schema, preprocessor = suited_input(transformer, schema.select(data.table), data.labels, schema, seed)
    if config.estimator is not None:
        return schema.exactly(), preprocessor
    return schema, preprocessor


def _screen_columns(
    data: Dataset, schema: Schema, preprocessor: Preprocessor | None, config: Config
) -> tuple[Schema, tuple[str, ...]]:
    """The schema without the columns that earn nothing, and notes that say so. A preprocessor gets every column."""
    if preprocessor is not None:
        return schema, ()
    # A column that the user has typed, or that has a job besides, is not left out for earning nothing.
    columns_to_keep = {*data.stated.kinds, *map(str, data.matrix.columns), str(config.time)}
    return screened(data, schema, columns_to_keep)


def draw_folds(
    all_rows: Dataset, data: Dataset, schema: Schema, cv: Any, seed: int, thresholding: ThresholdMode
) -> Validation:
    """The folds, with each row's segment if a limit goes by a column. `data` is `all_rows` as they are trained on."""
    validation = scheme_for(all_rows, data, cv, seed, thresholding)
    warn_if_few_groups(data.weights, data.groups)
    if any(bound.key for bound in thresholding.bounds):
        context_for_new_rows, context = row_context(validation, schema, thresholding.bounds)
        validation = replace(validation, data=replace(data, context=context), row_context=context_for_new_rows)
    require_possible(thresholding.bounds, validation.held_rows)
    return validation


def _folds_to_run(all_folds: Validation, config: Config) -> Validation:
    """The folds that the trials train. A large table needs only some of its shuffled ones."""
    # A model that is only its folds' models needs every fold, with all of its rows.
    needs_every_fold = config.refit == "average" or (config.refit == "auto" and METACOST in config.strategies)
    if isinstance(config.cv, Integral) and all_folds.folds_are_alike and not needs_every_fold:
        return narrowed(all_folds)
    return all_folds


def _notes_on_folds(validation: Validation, schema: Schema, config: Config) -> tuple[str, ...]:
    notes = pooled_segments(validation.row_context)
    if isinstance(config.cv, IN_ORDER):
        notes += warned(unsorted_rows(validation, schema, config.preprocessor is not None))
    return notes


def _trainer(
    validation: Validation, schema: Schema, preprocessor: Preprocessor | None, config: Config, seed: int
) -> Trainer:
    learner = Boosting(config.device) if config.estimator is None else Estimator(config.estimator)
    companions: Mapping[str, Learner] = {}
    if config.companions is not None:
        from costopt.learners.companions import companions_from  # Only this needs scikit-learn's models imported.

        companions = companions_from(config.companions, learner.name)
    most_rows = rows_in_a_trial(validation) if learner.is_tuned else None
    refits = {refit_for(config.refit, strategy, validation) for strategy in config.strategies}
    # A function of the trial may choose any strategy, so it may need a model of all the rows.
    fits_whole = refits != {"average"} or callable(config.search_space)
    return Trainer(
        validation,
        schema,
        learner,
        seed,
        preprocessor=preprocessor,
        companions=companions,
        bounds=validation.thresholding.bounds,
        most_rows=most_rows,
        fits_whole=fits_whole,
    )


def _leaks_that_reach_the_model(data: Dataset, schema: Schema, trainer: Trainer) -> dict[str, str]:
    """A warning for each column that may give the label away, unless a preprocessor drops that column."""
    features = trainer.fold(FitRequest({}, 0)).features
    if features.preprocessor is None:
        return leaks(data, schema)
    return faults_passed_on(data, schema, lambda rows: features.transform(rows, schema), trainer.time_name)


# After the trials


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

    A table on Dask gives the rows that it `held_out` from the final model, and those that it was `trained_on`.
    """
    winner = ranked[0]
    search_folds = setup.validation
    final_folds = search_folds if held_out is None else held_out
    finished = _finish(setup, final_folds, ranked, candidates, trained_on)
    blend = finished.blend

    # The blend's margins compare with the trials' only if they come from the very models that the trials trained.
    is_blend_of_trials = held_out is None and not setup.trainer.is_sampled
    if is_blend_of_trials:
        choice = _choice_of_blend(setup, ranked, blend)
    else:
        choice = StudyChoice(search_folds, ranked, winner.decisions, may_blend=False)
    luck = search_folds.luck(choice)
    gain_over_folds = gain_of_final_model(final_folds, setup.trainer, blend)
    estimate_on_folds = final_folds.estimate(finished.judged, luck, gain_over_folds)
    on_folds = _Figures(final_folds, finished.judged, estimate_on_folds)

    reported = _allowing_for_drift(on_folds, setup, winner, candidates[0])
    cautions = _cautions(setup, winner, finished.model, reported)
    model = _with_history(finished, setup, ranked, reported.estimate)

    training_table = reported.validation if held_out is None else None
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
        gain=gain_of(search_folds, ranked, blend, choice.decisions, luck, len(trials)),
        leaderboard=leaderboard(search_folds, ranked, params_by_rank),
        sample=reported.fitted_rule.sample,
        decisions=reported.fitted_rule.decisions,
        relabelled=_relabelled_shares(candidates[0]),
        n_held_out=len(np.unique(reported.validation.held)),
        cost_columns=reported.validation.cost_columns,
        cautions=setup.notes + warned(cautions),
        table=TrainingTable(training_table),
    )


def _finish(
    setup: Setup,
    validation: Validation,
    ranked: Sequence[Complete],
    candidates: Sequence[Candidate],
    trained_on: HashedRows | None,
) -> Finished:
    """The blend of the candidates and its model, set to predict on the study's cores."""
    rivals = [rival for rival in ranked[:_MOST_RIVALS] if not rival.outcome.shortfall]
    rival_samples = [rival.stored_rows(setup.validation).sample for rival in rivals]
    hashed_rows = setup.hashed if trained_on is None else trained_on
    return finish(validation, candidates, setup.schema, hashed_rows, rival_samples, setup.config.cores)


def _choice_of_blend(setup: Setup, ranked: Sequence[Complete], blend: Blend) -> StudyChoice:
    """How the study came by this blend, in a form that can choose again on other rows."""
    validation = setup.validation
    positions = validation.stored_positions
    winner = ranked[0]
    # Trials are compared as they were judged, before any allowance on the constraints.
    if len(blend.used) > 1:
        decisions = validation.judge(blend.margins(), winner.outcome.settings).decisions[positions]
    else:
        decisions = winner.decisions
    companions_margins = [companion.margins[positions] for companion in blend.companions]
    return StudyChoice(validation, ranked, decisions, companions_margins, may_blend=setup.config.refit != "single")


def _allowing_for_drift(on_folds: _Figures, setup: Setup, winner: Complete, candidate: Candidate) -> _Figures:
    """The figures to report: those of the periods if the cost drifts along a date, and otherwise the folds'."""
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
    users_settings = winner.trial.system_attrs.get("fixed_params", {}) | setup.config.stated_thresholds
    return [
        *reported.cautions,
        *moved_thresholds(users_settings, model.rule, setup.validation.data),
        *useless_limits(model, reported.fitted_rule.sample, reported.fitted_rule.decisions),
    ]


def _with_history(finished: Finished, setup: Setup, ranked: Sequence[Complete], estimate: Estimate) -> ModelParts:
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
    if rule is None:
        return {}
    return as_settings(rule.thresholds, setup.validation.data)


def _relabelled_shares(candidate: Candidate) -> Floats | None:
    """How MetaCost relabelled the rows of all the folds, in shares. It is None for any other strategy."""
    tables = [fit.relabelled for fit in candidate.fits if fit.relabelled is not None]
    if not tables:
        return None
    return np.sum(tables, axis=0) / np.sum(tables)
