"""What defines a study, so that it is never resumed as another one."""

import inspect
import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from optuna import Study

from costopt.data.fingerprint import fingerprint
from costopt.search.storage.records import SPEC, STUDY_FORMAT_VERSION

# Under any difference in these, the trials' costs could not be compared or their models rebuilt.
ESSENTIAL = (
    "X",
    "y",
    "sample_weight",
    "groups",
    "folds",
    "random_state",
    "costs",
    "constraints",
    "preprocessor",
    "ignore",
    "column_types",
    "thresholds",
    "rule",
)
_DIGESTS = ("X", "y", "sample_weight", "groups", "folds", "preprocessor", "column_types")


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
    if hasattr(value, "__qualname__"):
        return value.__qualname__
    return (
        [type(value).__name__, describe(vars(value))]
        if " at 0x" in repr(value) and hasattr(value, "__dict__")
        else repr(value).partition(" at 0x")[0]
    )


def digest_of(value: Any) -> str | None:
    return None if value is None else fingerprint(json.dumps(describe(value), sort_keys=True))


def stored_spec(study: Study) -> dict[str, Any] | None:
    spec = study.user_attrs.get(SPEC)
    if spec is not None and spec["format_version"] > STUDY_FORMAT_VERSION:
        raise ValueError(
            f"The study {study.study_name!r} has format version {spec['format_version']}, from a newer costopt. "
            f"This one reads up to version {STUDY_FORMAT_VERSION}: upgrade costopt to open it."
        )
    return spec


def store_or_check_spec(study: Study, spec: Mapping[str, Any], compared: Collection[str] | None, advice: str) -> None:
    """Store the spec with a new study, or refuse an old one whose spec differs."""
    stored = stored_spec(study)
    if stored is None:
        study.set_user_attr(SPEC, dict(spec))
        return
    old, new = stored["options"], spec["options"]
    changed = [name for name in (compared or new) if old.get(name) != new.get(name)]
    if set(changed) & {"y", "groups", "cv", "random_state"}:
        changed = [name for name in changed if name != "folds"]
    if {"X", "ignore", "preprocessor"} & set(changed):
        changed = [name for name in changed if name != "column_types"]
    if changed:
        details = [
            name if name in _DIGESTS else f"{name} (was {old.get(name)!r:.200}, now {new[name]!r:.200})"
            for name in changed
        ]
        raise ValueError(
            f"The study {study.study_name!r} cannot be resumed, because these changed: {'; '.join(details)}. {advice}"
        )
