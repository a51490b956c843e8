"""The steps of a study. `prepare` comes before the trials and `conclude` after them, and `StudyRun.run` joins them.

table → schema → units → folds → candidates → blend → rule → model
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from optuna.trial import FrozenTrial

from costopt._base.tables import column_names, warned
from costopt.data.dataset import Dataset
from costopt.data.features.preprocessing import Preprocessor, reaches_the_model, suited_input
from costopt.data.row_hashes import HashedRows
from costopt.data.schema.schema import Inputs, Schema
from costopt.decisions.constraints.bounds import Bound
from costopt.decisions.constraints.without_model import require_possible
from costopt.decisions.intervals import warn_if_few_groups
from costopt.decisions.modes import ThresholdMode
from costopt.decisions.rule import METACOST, Rule
from costopt.learners.base import Learner
from costopt.learners.boosters.boosting import Boosting
from costopt.learners.estimator import Estimator, try_out
from costopt.learners.stand_ins import row_context
from costopt.learners.trainer import FitRequest, Trainer
from costopt.search.cautions import moved_thresholds, pooled_segments, useless_limits
from costopt.search.config import Config
from costopt.search.drift import DriftCheck, unsorted_rows
from costopt.search.final.blend import Blend, Candidate
from costopt.search.final.estimate import StudyChoice, gain_of_final_model
from costopt.search.final.finishing import finish, refit_for
from costopt.search.renewing import at_base_rates, origin_of, recipe_of
from costopt.search.result import StudyResult, TrainingTable, gain_of, leaderboard
from costopt.search.spec import spec_of
from costopt.search.storage.records import Complete
from costopt.search.trials.space import Space
from costopt.validation.drawing import scheme_for
from costopt.validation.leaks import counters, leaks
from costopt.validation.scheme import Validation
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
        return HashedRows.of(self.schema, self.validation.data.table, self.validation.data.y)


def prepare(given: Dataset, config: Config, seed: int, schema: Schema | None = None) -> Setup:
    """table → schema → units → folds. If the rows are a sample of a larger table, `schema` is that table's."""
    given = at_base_rates(given, config.inherited.base_rates).with_time(config.time, config.label_delay)
    if config.inherited.rising in given.matrix.classes:
        given = replace(given, positive=config.inherited.rising)
    data = given.for_training()
    thresholding = ThresholdMode.checked(
        config.thresholds, config.rule, config.constraints, data.matrix, data.costs, data.weights
    )
    preprocessor = None
    if schema is None:
        schema, preprocessor = _read_columns(data, config, thresholding.bounds, seed)
    data, notes = with_units(data, schema)
    if preprocessor is None:
        # A column that the user has typed, or that has a job besides, is not left out for earning nothing.
        kept = {*data.stated.kinds, *map(str, data.matrix.columns), str(config.time)}
        schema, of_columns = screened(data, schema, kept)
        notes += of_columns

    validation = draw_folds(given, data, schema, config.cv, seed, thresholding)
    # A model that is only its folds' models needs every fold, with all of its rows.
    keeps_folds = config.refit == "average" or (config.refit == "auto" and METACOST in config.strategies)
    if isinstance(config.cv, Integral) and validation.folds_are_alike and not keeps_folds:
        validation = narrowed(validation)
    notes += pooled_segments(validation.row_context)
    if isinstance(config.cv, IN_ORDER):
        notes += warned(unsorted_rows(validation, schema))

    trainer = _trainer(validation, schema, preprocessor, config, seed)
    space = Space.checked(config, trainer)
    if config.estimator is not None:
        try_out(trainer, space.probes)
    schema = schema.with_doubts(_leaks_that_reach_the_model(data, schema, trainer))
    warned(doubt for doubts in schema.doubts.values() for doubt in doubts)
    spec = spec_of(validation, trainer, space, config, given.y[given.counted])
    return Setup(config, schema.without_quotes(), validation, trainer, space, spec, notes)


def conclude(
    setup: Setup,
    trials: list[FrozenTrial],
    ranked: Sequence[Complete],
    candidates: Sequence[Candidate],
    held_out: Validation | None = None,
    trained_on: HashedRows | None = None,
) -> StudyResult:
    """candidates → blend → rule → model, for the first of `ranked`, and the model's estimated cost.

    A table on Dask gives the rows that it `held_out` from the final model, and those that it was `trained_on`.
    """
    searched, validation, winner = setup.validation, held_out or setup.validation, ranked[0]
    rivals = [rival.stored_rows(searched)[1] for rival in ranked[:_MOST_RIVALS] if not rival.outcome.shortfall]
    model, blend, judged = finish(validation, candidates, setup.schema, trained_on or setup.hashed, rivals)
    model.ensemble.use_cores(setup.config.cores)

    choice = _choice_of(setup, ranked, blend if held_out is None and not setup.trainer.is_sampled else None)
    luck = searched.luck(choice)
    shuffled = validation.estimate(judged, luck, gain_of_final_model(validation, setup.trainer, blend))
    drift = None
    if setup.config.checks_drift:
        drift = DriftCheck(setup.trainer, winner, candidates[0].settings).worst_drift(shuffled)

    # The figures that are reported are those of the periods, if the cost drifts.
    reported_on, reported, estimate = validation, judged, shuffled
    cautions = []
    if drift is not None:
        drift.refuse_confidence()
        reported_on, reported, estimate = drift.validation, drift.judged, drift.estimate
        cautions.append(drift.in_words(shuffled))
    given_thresholds = winner.trial.system_attrs.get("fixed_params", {}) | setup.config.stated_thresholds
    cautions += moved_thresholds(given_thresholds, model.rule, searched.data)
    cautions += useless_limits(model, reported.sample, reported.decisions)

    blended = {candidate.number: weight for candidate, weight in blend.used if candidate.number is not None}
    assert model.profile is not None
    model = replace(
        model,
        # Companions and constraints have the thresholds solved again, so the model's may not be its trial's.
        params=_params(setup, winner, model.rule),
        blended_params=tuple(other.outcome.settings for other in ranked[1:] if other.trial.number in blended),
        profile=replace(model.profile, estimate=estimate, origin=origin_of(setup.spec)),
        recipe=recipe_of(setup.config, searched.data, setup.schema.inputs, winner.trial),
    )
    relabelled = [fit.relabelled for fit in candidates[0].fits if fit.relabelled is not None]
    params = [_params(setup, complete, complete.outcome.decider.rule) for complete in ranked]
    return StudyResult(
        trials=trials,
        number=winner.trial.number,
        best_params=setup.space.settings_of(winner) | _thresholds(setup, model.rule),
        cv_cost=winner.outcome.cv_cost,
        estimate=estimate,
        periods=reported_on.periods(reported),
        model=model,
        members=_members(validation, blend, winner),
        blended=blended,
        gain=gain_of(searched, ranked, blend, choice.decisions, luck, len(trials)),
        leaderboard=leaderboard(searched, ranked, params),
        sample=reported.sample,
        decisions=reported.decisions,
        relabelled=np.sum(relabelled, axis=0) / np.sum(relabelled) if relabelled else None,
        n_held_out=len(np.unique(reported_on.held)),
        cost_columns=reported_on.cost_columns,
        cautions=setup.notes + warned(cautions),
        table=TrainingTable(None if held_out else reported_on),
    )


def _choice_of(setup: Setup, ranked: Sequence[Complete], blend: Blend | None) -> StudyChoice:
    """`blend` is given if it is of the very models that the trials trained."""
    searched, winner = setup.validation, ranked[0]
    if blend is None:
        return StudyChoice(searched, ranked, winner.decisions, may_blend=False)
    # Trials are compared as they were judged, before any allowance on the constraints.
    decisions = winner.decisions
    if len(blend.used) > 1:
        decisions = searched.judge(blend.margins(), winner.outcome.settings).decisions[searched.stored_positions]
    companions = [other.margins[searched.stored_positions] for other in blend.candidates if other.number is None]
    return StudyChoice(searched, ranked, decisions, companions, setup.config.refit != "single")


def _leaks_that_reach_the_model(data: Dataset, schema: Schema, trainer: Trainer) -> dict[str, str]:
    """A preprocessor may drop a column."""
    suspects, fitted = leaks(data, schema), trainer.fold(FitRequest({}, 0)).features
    if fitted.preprocessor is None:
        return suspects
    suspects |= counters(data, schema)
    suspects.pop(str(trainer.time_name), None)
    features = schema.select(data.table)
    return {name: warning for name, warning in suspects.items() if reaches_the_model(name, features, schema, fitted)}


def draw_folds(
    given: Dataset, data: Dataset, schema: Schema, cv: Any, seed: int, thresholding: ThresholdMode
) -> Validation:
    """`data` is `given` as it is trained on."""
    validation = scheme_for(given, data, cv, seed, thresholding)
    warn_if_few_groups(data.weights, data.groups)
    if any(bound.key for bound in thresholding.bounds):
        for_new_rows, context = row_context(validation, schema, thresholding.bounds)
        validation = replace(validation, data=replace(data, context=context), row_context=for_new_rows)
    require_possible(thresholding.bounds, validation.held_rows)
    return validation


def _read_columns(
    data: Dataset, config: Config, bounds: Sequence[Bound], seed: int
) -> tuple[Schema, Preprocessor | None]:
    transformer, preprocessor = config.preprocessor, None
    groups = {str(one.constraint._column) for one in bounds if one.is_ratio} & set(column_names(data.table))
    inputs = Inputs.of(data.table, config.ignore)
    given = {*inputs.columns} - {*inputs.features} | groups, data.stated, data.amounts
    schema = Schema.fit(data.table, *given, for_preprocessor=transformer is not None)
    if transformer is not None:
        schema, preprocessor = suited_input(transformer, schema.select(data.table), data.labels, schema, seed)
    return schema if config.estimator is None else schema.exactly(), preprocessor


def _trainer(
    validation: Validation, schema: Schema, preprocessor: Preprocessor | None, config: Config, seed: int
) -> Trainer:
    learner = Boosting(config.device) if config.estimator is None else Estimator(config.estimator)
    companions: Mapping[str, Learner] = {}
    if config.companions is not None:
        from costopt.learners.companions import companions_from  # Only this needs scikit-learn's models imported.

        companions = companions_from(config.companions, learner.name)
    refits = {refit_for(config.refit, strategy, validation) for strategy in config.strategies}
    return Trainer(
        validation,
        schema,
        learner,
        seed,
        preprocessor=preprocessor,
        companions=companions,
        bounds=validation.thresholding.bounds,
        most_rows=rows_in_a_trial(validation) if learner.is_tuned else None,
        fits_whole=refits != {"average"} or callable(config.search_space),
    )


def _params(setup: Setup, complete: Complete, rule: Rule | None) -> dict[str, Any]:
    """A trial's settings, followed by the thresholds of `rule`."""
    return complete.outcome.settings | _thresholds(setup, rule)


def _thresholds(setup: Setup, rule: Rule | None) -> dict[str, float]:
    return {} if rule is None else as_settings(rule.thresholds, setup.validation.data)


def _members(validation: Validation, blend: Blend, winner: Complete) -> pd.DataFrame:
    """The weight of the trials together and of each companion, and the cross-validated cost that each has alone."""
    companions = [one for one in blend.candidates if one.number is None]
    alone = [validation.judge(one.margins, winner.outcome.settings).cost for one in companions]
    weights = pd.Series(blend.weights, [one.name for one in blend.candidates]).groupby(level=0, sort=False).sum()
    return pd.DataFrame({"weight": weights, "cv_cost": [winner.outcome.cv_cost, *alone]})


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
        """After Ctrl-C the model is made from the searched rows alone, which here are all of them."""
