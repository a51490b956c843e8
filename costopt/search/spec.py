"""The spec: what defines a study, as plain data that is stored with it."""

import json
from itertools import islice
from numbers import Integral
from typing import Any

from costopt._base.arrays import Ints
from costopt._base.tables import take_columns
from costopt.data.schema.schema import Inputs, Schema
from costopt.decisions.constraints.kinds import constraint_to_json
from costopt.decisions.costs.stored import costs_to_json
from costopt.learners.base import storable
from costopt.learners.trainer import FitRequest, Trainer
from costopt.search.config import Config
from costopt.search.storage.fingerprints import column_digests, digest_of, fingerprint, output_summary, runs_users_code
from costopt.search.storage.records import FORMAT_VERSION
from costopt.search.trials.space import Space
from costopt.validation.scheme import Validation

# MLflow is given the columns as a data set's schema, whose length it limits.
_MOST_STORED_COLUMNS = 400
_MOST_CHARACTERS_IN_A_NAME = 100
# These are MLflow's names for the kinds of column.
_STORED_KINDS = {"number": "double", "category": "string", "text": "string", "date": "datetime", "unused": "string"}


def spec_of(validation: Validation, trainer: Trainer, space: Space, config: Config, y_as_given: Ints) -> dict[str, Any]:
    """The spec of a study. `y_as_given` has the labels of the rows that have weight, before any sorting by time.

    Its `options` are compared when the study is resumed. The rest describes the study, or explains a refusal.
    """
    data = validation.data
    inputs = trainer.schema.inputs
    digests = _digests_of_used_columns(validation, inputs)
    options = {
        **_options_of_rows(validation, config, digests),
        "random_state": trainer.seed,
        **_options_of_decisions(validation, config),
        **_options_of_model(trainer, space, config),
    }
    spec = {
        "format_version": FORMAT_VERSION,
        "options": options,
        "fixed": storable(space.fixed),
        "rows": len(data.y),
        "features": len(inputs.features),
        "n_folds": trainer.n_folds,
        "target": data.target,
        "costliest": int(data.by_mistake_cost[0]),  # The position of the class whose mistakes cost most.
        "columns": _column_kinds(trainer.schema),
        "column_digests": dict(islice(digests.items(), _MOST_STORED_COLUMNS)),
        "companions": list(trainer.companions),
        "y_as_given": fingerprint(y_as_given),
    }
    if data.matrix.columns:  # The costs read columns, so they differ from row to row.
        spec["row_costs"] = fingerprint(data.costs.ravel())
    if runs_users_code(config.preprocessor):
        first_fold = trainer.fold(FitRequest({}, 0))
        spec["preprocessed"] = output_summary(first_fold.train.cut(), first_fold.held.cut())
    # This makes it just what the storage will give back, with lists in place of tuples.
    return json.loads(json.dumps(spec))


def _digests_of_used_columns(validation: Validation, inputs: Inputs) -> dict[str, str]:
    """A fingerprint of each column that is a feature, or that the costs or the limits read."""
    data = validation.data
    segment_columns = [segments.column for segments in validation.row_context.segments.values()]
    used_names = {*inputs.features, *map(str, data.matrix.columns), *segment_columns}
    positions = {name: position for position, name in enumerate(inputs.columns) if name in used_names}
    return column_digests(list(positions), take_columns(data.table, list(positions.values())))


def _options_of_rows(validation: Validation, config: Config, digests: dict[str, str]) -> dict[str, Any]:
    """The spec's options for the rows and their folds. An array is stored only as its fingerprint."""
    data = validation.data
    options: dict[str, Any] = {
        "X": fingerprint(list(digests.items())),
        "y": fingerprint(data.y),
        "sample_weight": None if data.weights is None else fingerprint(data.weights),
        "groups": None if data.groups is None else fingerprint(data.groups),
        "folds": fingerprint(*(side for split in validation.splits for side in split)),
        "cv": int(config.cv) if isinstance(config.cv, Integral) else "given",
        "time": None,
        "label_delay": None,
    }
    if data.timeline is not None:
        options["time"] = [data.timeline.column.name, fingerprint(data.timeline.times)]
        options["label_delay"] = data.timeline.delay
    return options


def _options_of_decisions(validation: Validation, config: Config) -> dict[str, Any]:
    """The spec's options for the costs, and for how decisions are made under them."""
    thresholding = validation.thresholding
    strategies = sorted(set(config.strategies))
    strategy = strategies[0] if len(strategies) == 1 else strategies
    thresholds: str | list[float] = thresholding.mode
    if thresholding.mode == "fixed":
        thresholds = thresholding.start.thresholds.tolist()
    return {
        "costs": costs_to_json(validation.data.matrix),
        "strategy": strategy,
        "n_bags": config.n_bags,
        "thresholds": thresholds,
        "rule": thresholding.start.kind,
        "constraints": [constraint_to_json(bound.constraint) for bound in thresholding.bounds],
    }


def _options_of_model(trainer: Trainer, space: Space, config: Config) -> dict[str, Any]:
    """The spec's options for what is trained, and for how it reads the columns."""
    inputs = trainer.schema.inputs
    estimator = None
    if config.estimator is not None:
        estimator = [trainer.learner.title, digest_of(config.estimator)]
    # `amounts` are the columns that the costs read. "1,500" in one is another cost if its comma is the decimal sign.
    columns_with_commas = [column.name for column in trainer.data.amounts if column.written.decimal == ","]
    decimal_commas = columns_with_commas if columns_with_commas else None
    return {
        "search_space": {name: setting for name, setting in space.chosen.items() if name != "strategy"},
        "refit": config.refit,
        "estimator": estimator,
        "preprocessor": digest_of(config.preprocessor),
        "ignore": [name for name in inputs.columns if name not in inputs.features],
        "column_types": fingerprint(trainer.schema.formats),
        "decimal_commas": decimal_commas,
    }


def _column_kinds(schema: Schema) -> dict[str, str]:
    """The kind of each of the first columns, by name, for MLflow to show."""
    columns = schema.columns[:_MOST_STORED_COLUMNS]
    return {column.name[:_MOST_CHARACTERS_IN_A_NAME]: _STORED_KINDS[column.kind] for column in columns}
