"""Short stand-ins for a study's rows and objects, by which a later run can tell whether they are the same.

Stored studies hold these values, so none of them may change.
"""

import hashlib
import inspect
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from costopt._base.tables import Table

_MOST_SUMS = 200  # Wider outputs share sums, which keeps the spec small.
_CELLS_AT_ONCE = 10_000  # Text is hashed in parts, so that a column of notes is never held as one Python text.
_LIBRARIES = ("builtins", "numpy", "pandas", "scipy", "sklearn")  # Their code does not change under the user's hands.
_ADDRESS = " at 0x"  # Python's default `repr` ends in the object's address, which differs from run to run.


def fingerprint(*parts: Any) -> str:
    """A short digest of arrays, sparse matrices and plain values, which is the same on every machine."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            values = part.astype("<i8", copy=False) if part.dtype.kind in "biu" else part
            digest.update(str(part.shape).encode())
            digest.update(np.ascontiguousarray(values).data)
        elif hasattr(part, "indptr"):  # It is a sparse matrix.
            digest.update(fingerprint(part.data, part.indices, part.indptr, part.shape).encode())
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()[:16]


def column_digests(names: list[str], table: Table) -> dict[str, str]:
    """A fingerprint of each column, by name. A sparse matrix has one for all of its columns, under an empty name."""
    if not isinstance(table, pd.DataFrame):
        return {"": fingerprint(names, table)}
    return {name: _column_digest(column) for name, (_, column) in zip(names, table.items(), strict=True)}


def _column_digest(column: pd.Series) -> str:
    """A fingerprint of a column's values: as floats if they are numbers, and otherwise as text."""
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
        return fingerprint(np.where(np.isnan(values), np.nan, values))  # NaNs can differ in their bits.
    # pandas 2 turns a missing cell into the text "nan", and pandas 3 leaves it missing.
    texts = column.astype("str").where(column.notna().to_numpy())
    codes, distinct_texts = pd.factorize(texts)
    digests = []
    for start in range(0, len(distinct_texts), _CELLS_AT_ONCE):
        digests.append(fingerprint(distinct_texts[start : start + _CELLS_AT_ONCE].tolist()))
    return fingerprint(codes, *digests)


def digest_of(estimator: Any) -> str | None:
    """A fingerprint of an estimator or a preprocessor, with its parameters."""
    if estimator is None:
        return None
    return fingerprint(json.dumps(_described(estimator), sort_keys=True))


def _described(value: Any) -> Any:
    """Any value as plain data that is the same in every run. A function or a class is described by its name."""
    if _is_estimator(value):
        return [type(value).__name__, _changed_parameters(value)]
    if isinstance(value, Mapping):
        return {str(name): _described(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_described(entry) for entry in value]
    if isinstance(value, set | frozenset):
        return sorted([_described(entry) for entry in value], key=repr)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return _described(np.asarray(value).tolist())
    if hasattr(value, "__qualname__") or isinstance(value, np.ufunc):
        return getattr(value, "__qualname__", value.__name__)
    if _ADDRESS in repr(value) and hasattr(value, "__dict__"):
        return [type(value).__name__, _described(vars(value))]
    return repr(value).partition(_ADDRESS)[0]


def _changed_parameters(estimator: Any) -> dict[str, Any]:
    """The estimator's parameters, described, without those at their defaults, which a new release can change."""
    signature = inspect.signature(type(estimator)).parameters
    parameters = {}
    for name, value in estimator.get_params(deep=False).items():
        description = _described(value)
        if name not in signature or description != _described(signature[name].default):
            parameters[name] = description
    return parameters


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def runs_users_code(value: Any) -> bool:
    """Whether a preprocessor holds a function or a class that can change while its name stays."""
    if isinstance(value, Mapping):
        return any(runs_users_code(entry) for entry in value.values())
    if isinstance(value, list | tuple):
        return any(runs_users_code(entry) for entry in value)
    module = getattr(value, "__module__", None)
    if not module:
        module = type(value).__module__
    if module.partition(".")[0] not in _LIBRARIES:
        return True
    return _is_estimator(value) and runs_users_code(value.get_params(deep=False))


def output_summary(*matrices: Any) -> list[list[float]]:
    """Two lists that sum up a preprocessor's output: a randomly weighted sum of each column, and that sum's scale.

    A resumed study compares them, to tell whether the user's code has changed. Unlike a digest, sums can be compared
    past rounding. The code itself is a poor guide: it differs between versions of Python, and hides what it calls.
    """
    random = np.random.RandomState(0)
    sums = 0.0
    sums_of_squares = 0.0
    for matrix in matrices:
        values = matrix.astype(float)
        n_rows = values.shape[0]
        # A missing cell counts as a number that no real cell is likely to hold.
        if sparse.issparse(values):
            np.nan_to_num(values.data, copy=False, nan=-np.pi)
            squares = values.multiply(values)
        else:
            np.nan_to_num(values, copy=False, nan=-np.pi)
            squares = values**2
        sums += values.T @ random.standard_normal(n_rows)
        sums_of_squares += squares.T @ np.ones(n_rows)
    # Column i is added to slot i modulo `_MOST_SUMS`.
    slots = np.arange(np.size(sums)) % _MOST_SUMS
    scales = np.sqrt(np.bincount(slots, sums_of_squares))
    return [np.bincount(slots, sums).tolist(), scales.tolist()]
