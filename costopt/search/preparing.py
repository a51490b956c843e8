"""All that is settled before a study's first trial: table → schema → units → folds. Start reading at `prepare`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

from costopt._base.tables import column_names, warned
from costopt.data.dataset import Dataset
from costopt.data.features.preprocessing import Preprocessor, suited_input
from costopt.data.row_hashes import HashedRows
from costopt.data.schema.schema import Inputs, Schema
from costopt.decisions.constraints.bounds import Bound
from costopt.decisions.constraints.without_model import require_possible
from costopt.decisions.intervals import warn_if_few_groups
from costopt.decisions.modes import ThresholdMode
from costopt.decisions.rule import METACOST
from costopt.learners.base import Learner
from costopt.learners.boosters.boosting import Boosting
from costopt.learners.estimator import Estimator, try_out
from costopt.learners.stand_ins import row_context
from costopt.learners.trainer import FitRequest, Trainer
from costopt.search.checks.cautions import pooled_segments
from costopt.search.checks.dates import unsorted_rows
from costopt.search.config import Config
from costopt.search.final.finishing import refit_for
from costopt.search.renewing import at_base_rates
from costopt.search.spec import spec_of
from costopt.search.trials.space import Space
from costopt.validation.drawing import scheme_for
from costopt.validation.leaks import faults_passed_on, leaks
from costopt.validation.scheme import Validation
from costopt.validation.screening import screened
from costopt.validation.sizes import narrowed, rows_in_a_trial
from costopt.validation.splits import IN_ORDER
from costopt.validation.units import with_units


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


def prepare(users_rows: Dataset, config: Config, seed: int, whole_schema: Schema | None = None) -> Setup:
    """Settle all that the trials share: table → schema → units → folds.

    If the rows are a sample of a larger table, `whole_schema` is that table's.
    """
    all_rows = _with_times_and_inheritance(users_rows, config)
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

    trainer = _make_trainer(validation, schema, preprocessor, config, seed)
    space = Space.checked(config, trainer)
    if config.estimator is not None:
        try_out(trainer, space.probes)

    checked_schema = schema.with_doubts(_leaks_that_reach_the_model(data, schema, trainer))
    # A doubt is a warning about a column. It may quote a cell, which the user is shown and the model must not keep.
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


def _with_times_and_inheritance(users_rows: Dataset, config: Config) -> Dataset:
    """The rows with their times, and with what they inherit from any model that this study renews.

    That is the classes' shares that were stated for it, and the class whose risk its monotone constraints are about.
    """
    weighted_rows = at_base_rates(users_rows, config.inherited.base_rates)
    timed_rows = weighted_rows.with_time(config.time, config.label_delay)
    if config.inherited.rising in timed_rows.matrix.classes:
        return replace(timed_rows, positive=config.inherited.rising)
    return timed_rows


def _read_columns(
    data: Dataset, config: Config, bounds: Sequence[Bound], seed: int, whole_schema: Schema | None
) -> tuple[Schema, Preprocessor | None]:
    """The type of each column, and the user's preprocessor with the form of input that suits it.

    The preprocessor is None if there is none. A user's estimator gets each number as it is, in float64.
    """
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
    """The folds, with each row's segment if a limit goes by a column. Limits that cannot be met are refused.

    `all_rows` are in the user's order. `data` has those whose weight is not zero, sorted by any time.
    """
    validation = scheme_for(all_rows, data, cv, seed, thresholding)
    warn_if_few_groups(data.weights, data.groups)
    if any(bound.key for bound in thresholding.bounds):  # Only a limit that goes by a column has a key.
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
    """Notes on segments that were too small for a limit, and on rows that are not in the order that `cv` assumes."""
    notes = pooled_segments(validation.row_context)
    if isinstance(config.cv, IN_ORDER):
        notes += warned(unsorted_rows(validation, schema, config.preprocessor is not None))
    return notes


def _make_trainer(
    validation: Validation, schema: Schema, preprocessor: Preprocessor | None, config: Config, seed: int
) -> Trainer:
    """What trains the study's folds: with XGBoost or the user's estimator, and with any companions."""
    learner: Learner
    if config.estimator is None:
        learner = Boosting(config.device)
    else:
        learner = Estimator(config.estimator)
    companions: Mapping[str, Learner] = {}
    if config.companions is not None:
        from costopt.learners.companions import companions_from  # Only this needs scikit-learn's models imported.

        companions = companions_from(config.companions, learner.name)
    most_rows = rows_in_a_trial(validation) if learner.is_tuned else None  # Only boosters train on a sample.
    return Trainer(
        validation,
        schema,
        learner,
        seed,
        preprocessor=preprocessor,
        companions=companions,
        bounds=validation.thresholding.bounds,
        most_rows=most_rows,
        fits_whole=_may_train_on_all_rows(validation, config),
    )


def _may_train_on_all_rows(validation: Validation, config: Config) -> bool:
    """Whether the final model may need a member that is trained on all the rows, besides the folds' models."""
    if callable(config.search_space):  # The function may choose any strategy.
        return True
    return any(refit_for(config.refit, strategy, validation) != "average" for strategy in config.strategies)


def _leaks_that_reach_the_model(data: Dataset, schema: Schema, trainer: Trainer) -> dict[str, str]:
    """A warning for each column that may give the label away, unless a preprocessor drops that column."""
    features = trainer.fold(FitRequest({}, 0)).features
    if features.preprocessor is None:
        return leaks(data, schema)
    return faults_passed_on(data, schema, lambda rows: features.transform(rows, schema), trainer.time_name)
