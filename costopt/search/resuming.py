"""Whether a stored study can go on under a new spec. A refusal names what has changed."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, check_distribution_compatibility

from costopt._base.labels import listed
from costopt.decisions.constraints.kinds import constraint_from_json
from costopt.decisions.costs.matrix import costs_from_json
from costopt.search.storage.records import FORMAT_VERSION, SPEC, read, write

# Objectives that share a user's own study may differ in these. Under any other difference, their trials could not be
# compared or rebuilt.
FREE_IN_OWN_STUDY = ("cv", "n_bags", "search_space", "refit")
# A user's own study that began under an older format keeps its first spec, and has the present one under this key.
_LATER_SPEC = "costopt:later_spec"
# The spec has only a digest of each of these, so their old and new values would tell the user nothing.
_DIGESTS = ("y", "sample_weight", "groups", "folds", "estimator", "preprocessor", "column_types")
# A change in any of the first options brings changes in the second with it, which need not be named.
_CONSEQUENCES = (
    ({"y", "groups", "cv", "random_state", "time", "label_delay"}, {"folds"}),
    ({"X", "ignore", "preprocessor"}, {"column_types", "decimal_commas"}),
)
_MOST_NAMED = 5


def stored_spec(study: Study) -> dict[str, Any] | None:
    spec = read(study.user_attrs, _LATER_SPEC) or read(study.user_attrs, SPEC)
    if spec is not None and spec["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"The study {study.study_name!r} has format version {spec['format_version']}, from a newer costopt. "
            f"This one reads up to version {FORMAT_VERSION}: upgrade costopt to open it."
        )
    return spec


def is_old(spec: Mapping[str, Any] | None) -> bool:
    return spec is not None and spec["format_version"] < FORMAT_VERSION


def require_same_task(old_study: Study, spec: Mapping[str, Any], advice: str) -> None:
    """A study of an older format says something of this one only if its labels and costs are the same."""
    old, new = read(old_study.user_attrs, SPEC)["options"], spec["options"]
    changes = []
    if old["y"] not in (new["y"], spec["y_as_given"]):
        changes.append("y")
    if old["costs"] != new["costs"]:
        changes += _changed_costs(old["costs"], new["costs"])
    _refuse(changes, advice)


def store_or_check_spec(study: Study, spec: Mapping[str, Any], free: Collection[str], advice: str) -> None:
    """Store the spec with the study, or refuse if the study's trials would not compare with those to come."""
    stored = stored_spec(study)
    if stored is not None and not is_old(stored):
        _refuse(list(_changes(stored, spec, free)), advice)
        spec = stored | dict(spec)
    if spec != stored:
        began_earlier = is_old(read(study.user_attrs, SPEC))
        write(study, _LATER_SPEC if began_earlier else SPEC, dict(spec))


def _changes(old_spec: Mapping[str, Any], new_spec: Mapping[str, Any], free: Collection[str]) -> Iterator[str]:
    """In words, each change that keeps the study from going on."""
    old, new = old_spec["options"], new_spec["options"]
    if old_spec["rows"] != new_spec["rows"]:
        yield f"X and y (had {old_spec['rows']:,} rows, now {new_spec['rows']:,})"
        return
    changed = [name for name in new if name not in free and old.get(name) != new[name]]
    if not changed and _outputs_differ(old_spec.get("preprocessed"), new_spec.get("preprocessed")):
        changed = ["preprocessor"]
    for causes, consequences in _CONSEQUENCES:
        if causes.intersection(changed):
            changed = [name for name in changed if name not in consequences]
    for name in changed:
        if name == "X":
            yield _changed_columns(old_spec["column_digests"], new_spec["column_digests"])
        elif name == "search_space":
            yield from _changed_space(old_spec, new_spec)
        elif name == "costs":
            yield from _changed_costs(old[name], new[name])
        elif name == "constraints":
            yield _was_and_is(
                name, list(map(constraint_from_json, old[name])), list(map(constraint_from_json, new[name]))
            )
        elif name in _DIGESTS:
            yield name
        else:
            yield _was_and_is(name, old.get(name), new[name])


def _was_and_is(what: str, old: Any, new: Any) -> str:
    return f"{what} (was {old!r}, now {new!r})"


def _changed_columns(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    names = [name for name in {**old, **new} if name and old.get(name) != new.get(name)]
    return f"X (in {listed(names, _MOST_NAMED)})" if names else "X"


def _changed_space(old_spec: Mapping[str, Any], new_spec: Mapping[str, Any]) -> Iterator[str]:
    """Ranges may change, as in Optuna. A value may not be newly fixed, since an earlier trial without it could win."""
    old, new = old_spec["options"]["search_space"], new_spec["options"]["search_space"]
    for name, setting in new.items():
        is_range = isinstance(setting, dict) and ("choices" in setting or {"low", "high", "log"} <= setting.keys())
        if not is_range and setting != old.get(name, old_spec["fixed"].get(name)):
            was = "not fixed"
            if name in old_spec["fixed"]:
                was = repr(old_spec["fixed"][name])
            elif isinstance(old.get(name), int | float):
                was = repr(old[name])
            yield f"search_space's {name} (was {was}, now fixed at {setting!r})"


def _changed_costs(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    for name in ("classes", "actions", "assume"):
        if old.get(name) != new.get(name):
            return [_was_and_is(f"the costs' {name}", old.get(name), new.get(name))]
    old_cells, new_cells = costs_from_json(old).to_frame().stack(), costs_from_json(new).to_frame().stack()
    changes = []
    for (label, action), old_cell, new_cell in zip(old_cells.index, old_cells, new_cells, strict=True):
        if old_cell != new_cell:
            changes.append(f"costs of deciding {action!r} on {label!r} (was {old_cell}, now {new_cell})")
    return changes[:_MOST_NAMED]


def _outputs_differ(old: Any, new: Any) -> bool:
    """Whether two summaries of a preprocessor's output differ by more than rounding."""
    if old is None or new is None:
        return False
    if np.shape(old) != np.shape(new):
        return True
    scales = np.array(old[1])
    return bool((np.abs(np.subtract(old, new)) > 1e-5 * scales).any())


def require_compatible_ranges(study: Study, distributions: Mapping[str, BaseDistribution], advice: str) -> None:
    """Optuna lets the ends of a range move, but not its kind, its scale or its choices."""
    used: dict[str, BaseDistribution] = {}
    for trial in study.get_trials(deepcopy=False):
        used |= trial.distributions
    changes = []
    for name in used.keys() & distributions.keys():
        try:
            check_distribution_compatibility(used[name], distributions[name])
        except ValueError:
            change = _was_and_is(f"search_space's {name}", used[name], distributions[name])
            changes.append(f"{change}, and Optuna keeps a parameter's choices, kind and scale for the whole study")
    _refuse(sorted(changes), advice)


def _refuse(changes: list[str], advice: str) -> None:
    if changes:
        raise ValueError(f"The study cannot be resumed, because these changed: {'; '.join(changes)}. " + advice)
