"""What defines a study, so that it is never resumed as another one."""

import inspect
import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from optuna import Study
from scipy import sparse

from costopt.data.fingerprint import fingerprint
from costopt.search.storage.records import SPEC, read, write
from costopt.search.study_defaults import LATEST

# A user's own study may differ in these. Under any other difference, trials could not be compared or rebuilt.
FREE_IN_OWN_STUDY = ("cv", "n_bags", "search_space", "refit")
_MOST_SUMS = 200  # Wider outputs share sums, which keeps the spec small. Stored studies depend on it.
_DIGESTS = ("X", "y", "sample_weight", "groups", "folds", "estimator", "preprocessor", "column_types")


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


def _outputs_differ(old: Any, new: Any) -> bool:
    if old is None or new is None:
        return False
    return np.shape(old) != np.shape(new) or bool((np.abs(np.subtract(old, new)) > 1e-5 * np.array(old[1])).any())


def _options(spec: Mapping[str, Any]) -> dict[str, Any]:
    """`search_space` may set the strategy too, as it does when it is given `best_params_`."""
    options = spec["options"]
    strategy = options["search_space"].get("strategy", options["strategy"])
    strategy = strategy["choices"] if isinstance(strategy, dict) else strategy
    return options | {"strategy": [strategy] if isinstance(strategy, str) else sorted(set(strategy))}


def stored_spec(study: Study) -> dict[str, Any] | None:
    spec = read(study.user_attrs, SPEC)
    if spec is not None and spec["format_version"] > LATEST.version:
        raise ValueError(
            f"The study {study.study_name!r} has format version {spec['format_version']}, from a newer costopt. "
            f"This one reads up to version {LATEST.version}: upgrade costopt to open it."
        )
    return spec


def store_or_check_spec(study: Study, spec: Mapping[str, Any], free: Collection[str], advice: str) -> None:
    """Store the spec with a new study, or refuse an old one whose spec differs."""
    stored = stored_spec(study)
    if stored is None:
        write(study, SPEC, dict(spec))
        return
    old, new = _options(stored), _options(spec)
    changed = [name for name in new if name not in free and old.get(name) != new.get(name)]
    if not changed and _outputs_differ(stored.get("preprocessed"), spec.get("preprocessed")):
        changed = ["preprocessor"]
    if set(changed) & {"y", "groups", "cv", "random_state", "time", "label_delay"}:
        changed = [name for name in changed if name != "folds"]
    if {"X", "ignore", "preprocessor"} & set(changed):
        changed = [name for name in changed if name not in ("column_types", "decimal_commas")]
    if changed:
        details = [
            name if name in _DIGESTS else f"{name} (was {old.get(name)!r:.200}, now {new[name]!r:.200})"
            for name in changed
        ]
        raise ValueError(
            f"The study {study.study_name!r} cannot be resumed, because these changed: {'; '.join(details)}. " + advice
        )
