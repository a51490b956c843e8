"""The data, folds and modelling options of a study, checked and ready for trials."""

import json
import warnings
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from costopt._base.advice import NEW_STUDY
from costopt._base.arrays import Floats, Ints, take
from costopt._base.labels import listed
from costopt._base.tables import take_columns
from costopt.data.checks.repeats import HashedRows
from costopt.data.dataset import Dataset
from costopt.data.features.preprocessing import Preprocessor, suited_input
from costopt.data.fingerprint import fingerprint
from costopt.data.schema.column_types import NumberColumn
from costopt.data.schema.schema import Schema
from costopt.data.schema.warnings import suspect_columns
from costopt.data.splits import TimeOrder, draw_splits
from costopt.data.timeline import LABEL_DELAY, TimeColumn, Timeline
from costopt.decisions.calibration import Calibration, fit_calibration
from costopt.decisions.constraints.bounds import require_possible
from costopt.decisions.constraints.kinds import constraint_to_json
from costopt.decisions.costs.matrix import costs_to_json
from costopt.decisions.decider import METACOST
from costopt.decisions.intervals import warn_if_few_groups
from costopt.decisions.thresholds.modes import ThresholdMode
from costopt.learners.base import Learner
from costopt.learners.estimator import Estimator
from costopt.learners.metacost import require_plain_actions
from costopt.learners.trainer import Trainer
from costopt.learners.xgboost.boosting import Boosting
from costopt.search.config import Config
from costopt.search.storage.spec import digest_of, output_summary, runs_own_code
from costopt.search.study_defaults import StudyDefaults
from costopt.search.trials.space import THRESHOLD_PREFIX, Space

# They keep a trial's record under 300 kB. Stored studies depend on both.
_MOST_STORED_ROWS, _MOST_STORED_MARGINS = 10_000, 100_000
_MOST_STORED_COLUMNS = 400  # MLflow limits the length of a data set's schema.
_STORED_KINDS = {"number": "double", "category": "string", "date": "datetime", "unused": "string"}


class Problem:
    """`held` lists the held-out rows fold by fold, which is the order of all out-of-fold predictions.

    If the data are a sample, `schema` is that of the whole table.
    """

    def __init__(
        self, data: Dataset, config: Config, seed: int, defaults: StudyDefaults, schema: Schema | None = None
    ) -> None:
        data, config = _in_time(data, config, defaults)
        data, splits = draw_splits(data, config.cv, seed)
        self.data, self.config, self.seed, self.defaults = data, config, seed, defaults
        warn_if_few_groups(data.weights, data.groups)
        self.thresholding = ThresholdMode.checked(
            config.thresholds, config.rule, config.constraints, data.matrix, data.costs, data.weights
        )
        self._folds_fingerprint = fingerprint(*(side for split in splits for side in split))
        self.held = np.concatenate([split.held for split in splits])
        self.fold_of_held = np.repeat(np.arange(len(splits)), [len(split.held) for split in splits])
        require_possible(self.thresholding.bounds, data.y[self.held], take(data.weights, self.held))
        schema, preprocessor = (schema, None) if schema else self._read_columns(splits[0].train)
        learner, bounds = _learner(config, defaults), self.thresholding.bounds
        schema = schema if config.estimator is None else schema.exactly()
        self.trainer = Trainer(
            data, schema, splits, preprocessor, seed, config.device, learner, defaults.quick_bags, bounds
        )
        suspects = suspect_columns(
            schema, schema.select(data.table), data.y, self.trainer.folds[0].features, config.time
        )
        self.schema = schema.with_doubts(suspects)
        for doubt in (doubt for doubts in self.schema.doubts.values() for doubt in doubts):
            warnings.warn(doubt, stacklevel=2)
        self.space = Space.checked(config, self.trainer)
        self._learns_costs = METACOST in self.space.strategies
        if self._learns_costs:
            require_plain_actions(data.matrix)
        if config.companions is not None:
            self._add_companions()
        learner.try_out(self.trainer, self.space.probes)
        self.holds_out_every_row = bool(np.bincount(self.held, minlength=len(data.y)).all())
        averages = [self.refit_for(strategy) == "average" for strategy in self.space.strategies]
        if not all(averages):
            self.trainer.prepare_whole()
        if not any(averages) and defaults.hastens_large_tables and learner.is_tuned:
            self.trainer.sample_large_folds()

    @classmethod
    def of(
        cls, X: Any, y: Any, costs: Any, weights: Any, groups: Any, config: Config, seed: int, defaults: StudyDefaults
    ) -> "Problem":
        data = Dataset.checked(X, y, costs, weights, groups, config.column_types, defaults.reads_as_1_1)
        return cls(data, config, seed, defaults)

    def _read_columns(self, rows: Ints) -> tuple[Schema, Preprocessor | None]:
        data, config, transformer, by_dtype = (
            self.data,
            self.config,
            self.config.preprocessor,
            self.defaults.types_by_dtype,
        )
        given = data.table, config.ignore, data.stated, data.amounts
        schema = Schema.fit(*given, for_preprocessor=transformer is not None, by_dtype=by_dtype)
        if transformer is None or by_dtype:
            return schema, None if transformer is None else Preprocessor(transformer, by_dtype=True)
        return suited_input(transformer, schema.select(data.table), data.labels, rows, schema, self.seed)

    def _add_companions(self) -> None:
        from costopt.learners.companions import companions_from  # Only this needs scikit-learn's models imported.

        self.trainer.companions = companions_from(self.config.companions, self.trainer.learner.name)
        if self.trainer.companions and self._learns_costs:
            raise ValueError(
                "companions cannot be blended with MetaCost, whose scores hold the costs where theirs do not. "
                "Use strategy='threshold', or no companions."
            )
        for name in ("monotone_constraints", "interaction_constraints") if self.trainer.companions else ():
            given = self.space.fixed.get(name) or ()
            if any(given.values() if isinstance(given, dict) else given):
                raise ValueError(
                    f"The companions {listed(self.trainer.companions)} would break {name}, which only the boosters "
                    "keep. Drop one or the other."
                )

    def refit_for(self, strategy: str) -> str:
        if self.config.refit != "auto":
            return self.config.refit
        if not self.holds_out_every_row:
            return "single"
        # Scores learnt from relabelled rows grow with rows and rounds, so the folds' calibration suits only the folds.
        return "average" if strategy == METACOST else "blend"

    def calibration(self, margins: Floats, rows: Ints) -> Calibration:
        return fit_calibration(margins, self.data.y[rows], take(self.data.weights, rows))

    @property
    def n_folds(self) -> int:
        return len(self.trainer.folds)

    @cached_property
    def hashed(self) -> HashedRows:
        return HashedRows.of(self.schema, self.data.table, self.data.y)

    @cached_property
    def threshold_names(self) -> dict[int, str]:
        """The g − 1 thresholds that are parameters, by class: all but the class whose mistakes cost least."""
        free = sorted(self.trainer.by_mistake_cost[:-1].tolist())
        return {position: f"{THRESHOLD_PREFIX}{self.data.matrix.classes[position]}" for position in free}

    @cached_property
    def stored_positions(self) -> Ints:
        """The out-of-fold predictions that are stored with each trial. Hashing picks them, so no release can differ."""
        most = min(_MOST_STORED_ROWS, _MOST_STORED_MARGINS // len(self.data.matrix.classes))
        scrambled = np.arange(len(self.held), dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        return np.sort(np.argsort(scrambled)[:most])

    @cached_property
    def follows_probabilities(self) -> bool:
        """Whether better probabilities mean cheaper decisions in every trial, or the thresholds decide as much."""
        return self.thresholding.mode in ("auto", "solve", "theoretical") and not self._learns_costs

    def _has_new_commas(self, own: NumberColumn) -> bool:
        """An old study has no record of its costs' marks, so there only a stated one can be a change."""
        return own.written.decimal == "," and (own.name in self.data.stated.formats or not self.defaults.reads_as_1_1)

    @cached_property
    def spec(self) -> dict[str, Any]:
        data, config, thresholding, inputs = self.data, self.config, self.thresholding, self.schema.inputs
        wanted = {*inputs.features, *map(str, data.matrix.columns)}
        used = {name: position for position, name in enumerate(inputs.columns) if name in wanted}
        options = {
            "X": fingerprint(list(used), take_columns(data.table, list(used.values()))),
            "y": fingerprint(data.y),
            "sample_weight": None if data.weights is None else fingerprint(data.weights),
            "groups": None if data.groups is None else fingerprint(data.groups),
            "folds": self._folds_fingerprint,
            "cv": int(config.cv) if isinstance(config.cv, Integral) else "given",
            "time": data.timeline and [data.timeline.column.name, fingerprint(data.timeline.times)],
            "label_delay": data.timeline and data.timeline.delay,
            "random_state": self.seed,
            "costs": costs_to_json(data.matrix),
            "strategy": config.strategy if isinstance(config.strategy, str) else sorted(config.strategy),
            "n_bags": config.n_bags,
            "thresholds": thresholding.start.thresholds.tolist() if thresholding.mode == "fixed" else thresholding.mode,
            "rule": thresholding.start.kind,
            "constraints": [constraint_to_json(bound.constraint) for bound in thresholding.bounds],
            "search_space": self.space.chosen,
            "refit": self.config.refit,
            "estimator": None
            if config.estimator is None
            else [self.trainer.learner.title, digest_of(config.estimator)],
            "preprocessor": digest_of(config.preprocessor),
            "ignore": [name for name in inputs.columns if name not in inputs.features],
            "column_types": None if self.defaults.types_by_dtype else self.schema.digest,
            "decimal_commas": [own.name for own in data.amounts if self._has_new_commas(own)] or None,
        }
        shape = {"rows": len(data.y), "features": len(inputs.features), "n_folds": self.n_folds}
        spec = {"format_version": self.defaults.version, "options": options, "fixed": self.space.fixed, **shape}
        kinds = [(one.name[:100], _STORED_KINDS[one.kind]) for one in self.schema.columns[:_MOST_STORED_COLUMNS]]
        spec |= {"target": data.target, "costliest": int(self.trainer.by_mistake_cost[0]), "columns": dict(kinds)}
        if data.matrix.columns:
            spec["row_costs"] = fingerprint(data.costs.ravel())
        if runs_own_code(config.preprocessor):
            spec["preprocessed"] = output_summary(self.trainer.folds[0].train.cut(), self.trainer.folds[0].held.cut())
        return json.loads(json.dumps(spec))


def _learner(config: Config, defaults: StudyDefaults) -> Learner:
    if config.estimator is None:
        return config.learner or Boosting(defaults.bins)
    return Estimator(config.estimator, config.search_space)


def _in_time(data: Dataset, config: Config, defaults: StudyDefaults) -> tuple[Dataset, Config]:
    if config.time is None or data.timeline is not None:
        return data, config
    column = TimeColumn.of(data.table, config.time, data.stated)
    if defaults.models_time:
        return replace(data, timeline=Timeline.of(data.table, column, config.label_delay)), config
    # Such a study was begun by the command line, which drew the folds and then dropped an ignored column from X.
    ordered = as_time_order(config, column)
    ordered.cv = ordered.cv.split(data.table, None, data.groups)
    if column.name in (config.ignore or ()) and column.name not in data.matrix.columns:
        data = replace(data, table=data.table.drop(columns=column.name))
        ordered.ignore = [name for name in config.ignore if name != column.name]
    return data, ordered


def as_time_order(config: Config, column: TimeColumn) -> Config:
    """The options with which a study of format 1 or 2 took its folds from a column of times."""
    if config.label_delay is not None:
        raise ValueError("This study began without " + LABEL_DELAY + ". Start afresh with " + NEW_STUDY + ".")
    return replace(config, cv=TimeOrder(column), time=None)
