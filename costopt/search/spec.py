"""The spec: what defines a study, as plain data that is stored with it."""

import hashlib
import inspect
import json
from collections.abc import Mapping
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from costopt._base.arrays import Ints
from costopt._base.tables import Table, take_columns
from costopt.decisions.constraints.kinds import constraint_to_json
from costopt.decisions.costs.matrix import costs_to_json
from costopt.learners.base import storable
from costopt.learners.trainer import FitRequest, Trainer
from costopt.search.config import Config
from costopt.search.storage.records import FORMAT_VERSION
from costopt.search.trials.space import Space
from costopt.validation.scheme import Validation

_MOST_SUMS = 200  # Wider outputs share sums, which keeps the spec small. Stored studies depend on it.
_CELLS_AT_ONCE = 10_000  # A column of notes is never held as one Python text.
_MOST_STORED_COLUMNS = 400  # MLflow limits the length of a data set's schema.
_STORED_KINDS = {"number": "double", "category": "string", "text": "string", "date": "datetime", "unused": "string"}


def spec_of(validation: Validation, trainer: Trainer, space: Space, config: Config, y_as_given: Ints) -> dict[str, Any]:
    """`y_as_given` has the labels that count, before any sorting by time."""
    data, thresholding, schema = validation.data, validation.thresholding, trainer.schema
    inputs, first = schema.inputs, trainer.fold(FitRequest({}, 0))
    segments = [one.column for one in validation.row_context.segments.values()]
    strategies = sorted(set(config.strategies))
    wanted = {*inputs.features, *map(str, data.matrix.columns), *segments}
    used = {name: position for position, name in enumerate(inputs.columns) if name in wanted}
    digests = _column_digests(list(used), take_columns(data.table, list(used.values())))
    options = {
        "X": fingerprint(list(digests.items())),
        "y": fingerprint(data.y),
        "sample_weight": None if data.weights is None else fingerprint(data.weights),
        "groups": None if data.groups is None else fingerprint(data.groups),
        "folds": fingerprint(*(side for split in validation.splits for side in split)),
        "cv": int(config.cv) if isinstance(config.cv, Integral) else "given",
        "time": data.timeline and [data.timeline.column.name, fingerprint(data.timeline.times)],
        "label_delay": data.timeline and data.timeline.delay,
        "random_state": trainer.seed,
        "costs": costs_to_json(data.matrix),
        "strategy": strategies[0] if len(strategies) == 1 else strategies,
        "n_bags": config.n_bags,
        "thresholds": thresholding.start.thresholds.tolist() if thresholding.mode == "fixed" else thresholding.mode,
        "rule": thresholding.start.kind,
        "constraints": [constraint_to_json(bound.constraint) for bound in thresholding.bounds],
        "search_space": {name: setting for name, setting in space.chosen.items() if name != "strategy"},
        "refit": config.refit,
        "estimator": None if config.estimator is None else [trainer.learner.title, digest_of(config.estimator)],
        "preprocessor": digest_of(config.preprocessor),
        "ignore": [name for name in inputs.columns if name not in inputs.features],
        "column_types": fingerprint(schema.formats),
        "decimal_commas": [own.name for own in data.amounts if own.written.decimal == ","] or None,
    }
    shape = {"rows": len(data.y), "features": len(inputs.features), "n_folds": trainer.n_folds}
    spec = {"format_version": FORMAT_VERSION, "options": options, "fixed": storable(space.fixed), **shape}
    kinds = [(one.name[:100], _STORED_KINDS[one.kind]) for one in schema.columns[:_MOST_STORED_COLUMNS]]
    spec |= {"target": data.target, "costliest": int(data.by_mistake_cost[0]), "columns": dict(kinds)}
    spec["column_digests"] = dict(islice(digests.items(), _MOST_STORED_COLUMNS))
    spec["companions"] = list(trainer.companions)
    spec["y_as_given"] = fingerprint(y_as_given)
    if data.matrix.columns:
        spec["row_costs"] = fingerprint(data.costs.ravel())
    if runs_own_code(config.preprocessor):
        spec["preprocessed"] = output_summary(first.train.cut(), first.held.cut())
    return json.loads(json.dumps(spec))


def _column_digests(names: list[str], table: Table) -> dict[str, str]:
    """A sparse matrix has one digest for all of its columns."""
    if not isinstance(table, pd.DataFrame):
        return {"": fingerprint(names, table)}
    return {name: _of_column(column) for name, (_, column) in zip(names, table.items(), strict=True)}


def describe(value: Any) -> Any:
    """An estimator and its parameters as plain data: without addresses, and without the defaults, which can change."""
    if hasattr(value, "get_params") and not isinstance(value, type):
        defaults = inspect.signature(type(value)).parameters
        given = {name: describe(one) for name, one in value.get_params(deep=False).items()}
        changed = {
            name: one for name, one in given.items() if name not in defaults or one != describe(defaults[name].default)
        }
        return [type(value).__name__, changed]
    if isinstance(value, Mapping):
        return {str(name): describe(one) for name, one in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        described = [describe(one) for one in value]
        return described if isinstance(value, list | tuple) else sorted(described, key=repr)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return describe(np.asarray(value).tolist())
    if hasattr(value, "__qualname__") or isinstance(value, np.ufunc):
        return getattr(value, "__qualname__", value.__name__)
    return (
        [type(value).__name__, describe(vars(value))]
        if " at 0x" in repr(value) and hasattr(value, "__dict__")
        else repr(value).partition(" at 0x")[0]
    )


def digest_of(value: Any) -> str | None:
    return None if value is None else fingerprint(json.dumps(describe(value), sort_keys=True))


def runs_own_code(value: Any) -> bool:
    """Whether a preprocessor holds a function or a class that can change while its name stays."""
    if isinstance(value, Mapping | list | tuple):
        return any(map(runs_own_code, value.values() if isinstance(value, Mapping) else value))
    module = getattr(value, "__module__", None) or type(value).__module__
    if module.partition(".")[0] not in ("builtins", "numpy", "pandas", "scipy", "sklearn"):
        return True
    return hasattr(value, "get_params") and not isinstance(value, type) and runs_own_code(value.get_params(deep=False))


def output_summary(*matrices: Any) -> list[list[float]]:
    """A randomly weighted sum of each column, and its scale. Unlike a digest, that can be compared past rounding.

    Code itself is a poor guide: it differs between versions of Python, and says nothing of what it reads or calls.
    """
    random, sums, squares = np.random.RandomState(0), 0.0, 0.0
    for matrix in matrices:
        values = matrix.astype(float)
        np.nan_to_num(values.data if sparse.issparse(values) else values, copy=False, nan=-np.pi)
        sums += values.T @ random.standard_normal(values.shape[0])
        squares += (values.multiply(values) if sparse.issparse(values) else values**2).T @ np.ones(values.shape[0])
    slots = np.arange(np.size(sums)) % _MOST_SUMS
    return [np.bincount(slots, sums).tolist(), np.sqrt(np.bincount(slots, squares)).tolist()]


def fingerprint(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            wide = part.astype("<i8", copy=False) if part.dtype.kind in "biu" else part
            digest.update(str(part.shape).encode())
            digest.update(np.ascontiguousarray(wide).data)
        elif hasattr(part, "indptr"):
            digest.update(fingerprint(part.data, part.indices, part.indptr, part.shape).encode())
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()[:16]


def _of_column(column: pd.Series) -> str:
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
        return fingerprint(np.where(np.isnan(values), np.nan, values))
    # pandas 2 turns a missing cell into the text "nan", and pandas 3 leaves it missing.
    codes, distinct = pd.factorize(column.astype("str").where(column.notna().to_numpy()))
    parts = (distinct[start : start + _CELLS_AT_ONCE].tolist() for start in range(0, len(distinct), _CELLS_AT_ONCE))
    return fingerprint(codes, *map(fingerprint, parts))
