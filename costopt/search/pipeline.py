"""The steps of a study. `prepare` comes before the trials and `conclude` after them, and `StudyRun.run` joins them.

table → schema → units → folds → candidates → blend → rule → model
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from optuna.trial import FrozenTrial

from costopt._base.labels import listed
from costopt._base.tables import column_names, warned
from costopt.data.dataset import Dataset
from costopt.data.features.preprocessing import Preprocessor, suited_input
from costopt.data.repeats import HashedRows, find_units
from costopt.data.schema.schema import Inputs, Schema
from costopt.data.schema.warnings import suspect_columns
from costopt.data.splits import IN_ORDER, draw_splits, forward_splits
from costopt.decisions.constraints.bounds import Bound, bind_constraints
from costopt.decisions.constraints.without_model import require_possible
from costopt.decisions.intervals import warn_if_few_groups
from costopt.decisions.modes import ThresholdMode
from costopt.decisions.rule import Rule
from costopt.learners.base import Learner, possible_values
from costopt.learners.boosting import Boosting
from costopt.learners.estimator import Estimator, try_out
from costopt.learners.stand_ins import row_context
from costopt.learners.trainer import Trainer
from costopt.model.row_context import RowContext
from costopt.search.config import Config
from costopt.search.drift import clearest_drift, unsorted_rows
from costopt.search.final.blend import Blend, Candidate
from costopt.search.final.finishing import finish, refit_for
from costopt.search.final.forward import Forward
from costopt.search.final.rule import useless_limits
from costopt.search.final.validation import Validation
from costopt.search.renewing import at_base_rates, origin_of, recipe_of
from costopt.search.result import StudyResult, TrainingTable, gain_of, leaderboard
from costopt.search.spec import spec_of
from costopt.search.storage.records import Complete
from costopt.search.trials.space import Space
from costopt.search.trials.thresholds import as_settings, threshold_names

_OVER_SAMPLED = 1.5  # One class has so many times the copies of another.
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
    is_sample, bounds = schema is not None, bind_constraints(config.constraints, data.matrix)
    schema, preprocessor = (schema, None) if schema else _read_columns(data, config, bounds, seed)
    data, notes = with_units(data, schema)
    thresholding = ThresholdMode.checked(
        config.thresholds, config.rule, config.constraints, data.matrix, data.costs, data.weights
    )
    validation = draw_folds(given, data, schema, config.cv, seed, thresholding)
    notes += _pooled_in_words(validation.row_context)
    notes += warned(unsorted_rows(validation, schema) if isinstance(config.cv, IN_ORDER) else [])
    trainer = _trainer(validation, schema, preprocessor, config, seed, is_sample)
    space = Space.checked(config, trainer)
    if config.estimator is not None:
        try_out(trainer, space.probes)
    features = schema.select(data.table)
    schema = schema.with_doubts(suspect_columns(schema, features, data.y, trainer.folds[0].features, config.time))
    warned(doubt for doubts in schema.doubts.values() for doubt in doubts)
    spec = spec_of(validation, trainer, space, config, given.y[given.counted])
    return Setup(config, schema, validation, trainer, space, spec, notes)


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
    start = validation.start_for(winner.outcome.settings)
    rivals = [one.stored_rows(searched)[1] for one in ranked[:_MOST_RIVALS] if not one.outcome.shortfall]
    model, blend, judged = finish(validation, candidates, setup.schema, trained_on or setup.hashed, start, rivals)
    model.ensemble.use_cores(setup.config.cores)
    moved = [fit.relabelled for fit in candidates[0].fits if fit.relabelled is not None]
    luck, notes = searched.luck(ranked, setup.trainer.seed), setup.notes
    estimate = validation.estimate(blend, setup.schema, judged, start, luck)
    # Trials are compared as they were judged, before any allowance on the constraints.
    is_one_trial = held_out is not None or len(blend.used) == 1
    decided = (
        winner.decisions
        if is_one_trial
        else searched.judge(blend.margins(), winner.outcome.settings, start).decisions[searched.stored_positions]
    )
    blended = {one.number: weight for one, weight in blend.used if one.number is not None}
    others = tuple(one.outcome.settings for one in ranked[1:] if one.trial.number in blended)
    members = _members(validation, blend, winner, start)
    if setup.config.checks_drift and (
        drift := clearest_drift(searched, setup.trainer, setup.schema, winner, candidates[0].settings)
    ):
        notes += warned([drift.in_words(estimate)])
        _, validation, judged, estimate = drift
    notes += warned(_moved_thresholds(setup, winner, model.rule))
    notes += warned(useless_limits(model, judged.sample, judged.decisions))
    profile = model.profile and replace(
        model.profile,
        estimate=estimate,
        origin=origin_of(setup.spec),
    )
    recipe = recipe_of(setup.config, searched.data, setup.schema.inputs, winner.trial)
    return StudyResult(
        trials=trials,
        number=winner.trial.number,
        best_params=setup.space.settings_of(winner) | _thresholds(setup, model.rule),
        cv_cost=winner.outcome.cv_cost,
        estimate=estimate,
        periods=validation.periods(judged),
        # Companions and constraints have the thresholds solved again, so the model's may not be its trial's.
        model=replace(
            model, params=_params(setup, winner, model.rule), blended_params=others, profile=profile, recipe=recipe
        ),
        members=members,
        blended=blended,
        gain=gain_of(searched, ranked, blend, decided, luck, len(trials)),
        leaderboard=leaderboard(searched, ranked, [_params(setup, one, one.outcome.decider.rule) for one in ranked]),
        sample=judged.sample,
        decisions=judged.decisions,
        relabelled=np.sum(moved, axis=0) / np.sum(moved) if moved else None,
        n_held_out=len(np.unique(validation.held)),
        cost_columns=validation.cost_columns,
        cautions=notes,
        rows=None if held_out else TrainingTable(validation.data, validation.splits),
    )


def with_units(data: Dataset, schema: Schema) -> tuple[Dataset, tuple[str, ...]]:
    """With any copies of a row in one group, and a note that says so."""
    if (units := find_units(schema, data.table, data.y, data.groups)) is None:
        return data, ()
    firsts = np.unique(units, return_index=True)[1]
    note = f"The {len(units):,} rows are copies of {len(firsts):,}, as after a join, so copies were kept in one fold."
    copies = np.bincount(data.y) / np.maximum(np.bincount(data.y[firsts], minlength=data.y.max() + 1), 1)
    if data.groups is None and copies.max() > _OVER_SAMPLED * copies[copies > 0].min():
        note += (
            f" Most are of the class {data.matrix.classes[copies.argmax()]!r}. If it was over-sampled, drop the "
            "copies: the costs do that job, and the model and its estimate are for the mix that they were given."
        )
        warned([note])
    return replace(data, groups=units), (note,)


def draw_folds(
    given: Dataset, data: Dataset, schema: Schema, cv: Any, seed: int, thresholding: ThresholdMode
) -> Validation:
    """`data` is `given` as it is trained on."""
    if data.timeline is None:
        validation = Validation(data, draw_splits(given, data, cv, seed), thresholding)
    else:
        validation = Forward(data, splits := forward_splits(data.timeline, cv), thresholding, data.timeline)
        if not splits:
            which = " with a known outcome" if data.timeline.delay else ""
            raise ValueError(f"No rows{which} come before the latest ones in time, so there is nothing to train on.")
        if len(splits) < cv:
            warnings.warn(
                f"Only {len(splits)} of {cv} periods can be held out, since rows of one moment stay together and each "
                "period needs earlier rows to train on. The estimate is the rougher for it.",
                stacklevel=2,
            )
    warn_if_few_groups(data.weights, data.groups)
    if any(bound.key for bound in thresholding.bounds):
        for_new_rows, context = row_context(data, schema, thresholding.bounds, validation.splits)
        validation = replace(validation, data=replace(data, context=context), row_context=for_new_rows)
    require_possible(thresholding.bounds, validation.held_rows)
    return validation


def _pooled_in_words(context: RowContext) -> tuple[str, ...]:
    notes = []
    for segments in context.segments.values():
        if segments.is_pool_priced:
            fate = "keep the limit together, as one segment"
        elif segments.stand_in is None:
            fate = "get the prices that meet the limit on all rows together, as new ones will"
        else:
            fate = "are left out of the gap"
        if segments.pooled:
            notes.append(f"In {segments.column!r}, {listed(segments.pooled, 20)} had too few rows, so they {fate}.")
    return tuple(dict.fromkeys(notes))


def _read_columns(
    data: Dataset, config: Config, bounds: Sequence[Bound], seed: int
) -> tuple[Schema, Preprocessor | None]:
    transformer, preprocessor = config.preprocessor, None
    groups = {str(one.constraint._column) for one in bounds if one.is_ratio} & set(column_names(data.table))
    inputs = Inputs.of(data.table, config.ignore)
    given = {*inputs.columns} - {*inputs.features} | groups, data.stated, data.amounts
    schema = Schema.fit(data.table, *given, for_preprocessor=transformer is not None)
    # Copies would make an identifier look like a category, and each of its values like a level that several rows have.
    if transformer is None and schema.encoder.levels and HashedRows.of(schema, data.table, data.y).has_copies:
        schema = Schema.fit(data.table[~schema.select(data.table).duplicated().to_numpy()], *given)
    if transformer is not None:
        schema, preprocessor = suited_input(transformer, schema.select(data.table), data.labels, schema, seed)
    return schema if config.estimator is None else schema.exactly(), preprocessor


def _trainer(
    validation: Validation,
    schema: Schema,
    preprocessor: Preprocessor | None,
    config: Config,
    seed: int,
    is_sample: bool,
) -> Trainer:
    learner = Boosting(config.device) if config.estimator is None else Estimator(config.estimator)
    companions: Mapping[str, Learner] = {}
    if config.companions is not None:
        from costopt.learners.companions import companions_from  # Only this needs scikit-learn's models imported.

        companions = companions_from(config.companions, learner.name)
    refits = {refit_for(config.refit, one, validation.holds_out_every_row) for one in config.strategies}
    return Trainer(
        validation,
        schema,
        learner,
        seed,
        preprocessor=preprocessor,
        companions=companions,
        bounds=validation.thresholding.bounds,
        look_fold=validation.look_fold,
        fits_whole=refits != {"average"} or callable(config.search_space),
        samples=learner.is_tuned and "average" not in refits,
        derives=not is_sample,
    )


def _params(setup: Setup, complete: Complete, rule: Rule | None) -> dict[str, Any]:
    """A trial's settings, followed by the thresholds of `rule`."""
    return complete.outcome.settings | _thresholds(setup, rule)


def _thresholds(setup: Setup, rule: Rule | None) -> dict[str, float]:
    return {} if rule is None else as_settings(rule.thresholds, setup.validation.data)


def _moved_thresholds(setup: Setup, winner: Complete, rule: Rule | None) -> Iterator[str]:
    """A caution for each threshold that the constraints have moved from the user's number, or out of their range."""
    if rule is None or not rule.is_priced:
        return
    final = dict(zip(threshold_names(setup.validation.data), rule.thresholds, strict=True))
    given = winner.trial.system_attrs.get("fixed_params", {}) | setup.config.stated_thresholds
    for name in sorted(final.keys() & given.keys()):
        ends = possible_values(given[name])
        if not 0.99 * min(ends) <= final[name] <= 1.01 * max(ends):
            wanted = " to ".join(f"{end:.3g}" for end in ends)
            yield f"{name} was set to {wanted}, and was moved to {final[name]:.3g} to meet the constraints."


def _members(validation: Validation, blend: Blend, winner: Complete, start: Rule) -> pd.DataFrame:
    """The weight of the trials together and of each companion, and the cross-validated cost that each has alone."""
    companions = [one for one in blend.candidates if one.number is None]
    alone = [validation.judge(one.margins, winner.outcome.settings, start).cost for one in companions]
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
