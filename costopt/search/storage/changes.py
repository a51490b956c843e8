"""What has changed between the spec of a stored study and a new one, in words."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from costopt._base.labels import listed
from costopt.decisions.constraints.kinds import constraint_from_json
from costopt.decisions.costs.stored import costs_from_json

Spec = Mapping[str, Any]

# The spec has only a digest of each of these, so their old and new values would tell the user nothing.
_DIGESTS = ("y", "sample_weight", "groups", "folds", "estimator", "preprocessor", "column_types")
# A change in any of the first options brings changes in the second with it, which need not be named.
_CONSEQUENCES = (
    ({"y", "groups", "cv", "random_state", "time", "label_delay"}, {"folds"}),
    ({"X", "ignore", "preprocessor"}, {"column_types", "decimal_commas"}),
)
_MOST_NAMED = 5  # A message names no more columns or costs than this, so that it stays short.
_ROUNDING = 1e-5  # As a share of a column's scale. Single precision is good to about a hundredth of this.


def spec_changes(old_spec: Spec, new_spec: Spec, free_options: Collection[str]) -> list[str]:
    """Each change that keeps the study from going on. The `free_options` may differ."""
    if old_spec["rows"] != new_spec["rows"]:
        return [f"X and y (had {old_spec['rows']:,} rows, now {new_spec['rows']:,})"]
    changes = []
    for name in _changed_options(old_spec, new_spec, free_options):
        changes += _option_changes(name, old_spec, new_spec)
    return changes


def task_changes(old_spec: Spec, new_spec: Spec) -> list[str]:
    """The changes in the labels and the costs alone."""
    old = old_spec["options"]
    new = new_spec["options"]
    changes = []
    if old["y"] not in (new["y"], new_spec["y_as_given"]):
        changes.append("y")
    if old["costs"] != new["costs"]:
        changes += _cost_changes(old["costs"], new["costs"])
    return changes


def was_and_is(what: str, old: Any, new: Any) -> str:
    return f"{what} (was {old!r}, now {new!r})"


def _changed_options(old_spec: Spec, new_spec: Spec, free_options: Collection[str]) -> list[str]:
    """The names of the options that differ, without those that only follow from the others."""
    old = old_spec["options"]
    new = new_spec["options"]
    names = [name for name in new if name not in free_options and old.get(name) != new[name]]
    if not names and _outputs_differ(old_spec.get("preprocessed"), new_spec.get("preprocessed")):
        return ["preprocessor"]
    for causes, consequences in _CONSEQUENCES:
        if causes.intersection(names):
            names = [name for name in names if name not in consequences]
    return names


def _option_changes(name: str, old_spec: Spec, new_spec: Spec) -> list[str]:
    """Phrases that say how this option has changed. There are none if the change is allowed, as a new range is."""
    old = old_spec["options"].get(name)
    new = new_spec["options"][name]
    if name == "X":
        return [_changed_columns(old_spec["column_digests"], new_spec["column_digests"])]
    if name == "search_space":
        return _newly_fixed_settings(old, new, old_spec["fixed"])
    if name == "costs":
        return _cost_changes(old, new)
    if name == "constraints":
        old_constraints = [constraint_from_json(stored) for stored in old]
        new_constraints = [constraint_from_json(stored) for stored in new]
        return [was_and_is(name, old_constraints, new_constraints)]
    if name in _DIGESTS:
        return [name]
    return [was_and_is(name, old, new)]


def _changed_columns(old_digests: Mapping[str, str], new_digests: Mapping[str, str]) -> str:
    """The phrase for a changed table, such as "X (in 'age')", from each column's fingerprint then and now."""
    # A sparse matrix has one digest, under an empty name.
    all_names = [name for name in {**old_digests, **new_digests} if name]
    changed_names = [name for name in all_names if old_digests.get(name) != new_digests.get(name)]
    if not changed_names:
        return "X"
    return f"X (in {listed(changed_names, _MOST_NAMED)})"


def _newly_fixed_settings(
    old_space: Mapping[str, Any], new_space: Mapping[str, Any], old_fixed: Mapping[str, Any]
) -> list[str]:
    """A phrase for each setting that is now fixed at a value that it was not.

    The two spaces have what the user set. `old_fixed` has all that the stored study fixed, defaults too.
    Ranges may change, as in Optuna. A value may not be newly fixed, since an earlier trial without it could win.
    """
    changes = []
    for name, setting in new_space.items():
        old_setting = old_space.get(name, old_fixed.get(name))
        if _is_range(setting) or setting == old_setting:
            continue
        if name in old_fixed:
            was = repr(old_fixed[name])
        elif isinstance(old_space.get(name), int | float):
            was = repr(old_space[name])
        else:
            was = "not fixed"
        changes.append(f"search_space's {name} (was {was}, now fixed at {setting!r})")
    return changes


def _is_range(stored_setting: Any) -> bool:
    if not isinstance(stored_setting, dict):
        return False
    return "choices" in stored_setting or {"low", "high", "log"} <= stored_setting.keys()


def _cost_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Phrases for how two stored cost matrices differ: in their classes, actions or assumptions, or else by cell."""
    for name in ("classes", "actions", "assume"):
        if old.get(name) != new.get(name):
            return [was_and_is(f"the costs' {name}", old.get(name), new.get(name))]
    old_cells = costs_from_json(old).to_frame().stack()
    new_cells = costs_from_json(new).to_frame().stack()
    changes = []
    for (label, action), old_cell, new_cell in zip(old_cells.index, old_cells, new_cells, strict=True):
        if old_cell != new_cell:
            changes.append(f"costs of deciding {action!r} on {label!r} (was {old_cell}, now {new_cell})")
    return changes[:_MOST_NAMED]


def _outputs_differ(old: Any, new: Any) -> bool:
    """Whether two summaries of a preprocessor's output differ by more than rounding.

    A summary is two lists: a sum for each column, and that sum's scale. It is None if none was taken.
    """
    if old is None or new is None:
        return False
    if np.shape(old) != np.shape(new):
        return True
    _, scales = old
    differences = np.abs(np.subtract(old, new))
    return bool((differences > _ROUNDING * np.array(scales)).any())
