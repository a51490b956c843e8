"""The spec that is stored with a study, and whether the study can go on under a new one."""

from collections.abc import Collection, Mapping
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, check_distribution_compatibility

from costopt.search.storage.changes import Spec, spec_changes, task_changes, was_and_is
from costopt.search.storage.records import FORMAT_VERSION, SPEC, read, write

# A user's own study that began under an older format keeps its first spec, and has the present one under this key.
_LATER_SPEC = "costopt:later_spec"


def stored_spec(study: Study) -> dict[str, Any] | None:
    """The study's latest spec, or None if it has none. One from a newer costopt is refused."""
    spec = read(study.user_attrs, _LATER_SPEC)
    if spec is None:
        spec = read(study.user_attrs, SPEC)
    if spec is not None and spec["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"The study {study.study_name!r} has format version {spec['format_version']}, from a newer costopt. "
            f"This one reads up to version {FORMAT_VERSION}: upgrade costopt to open it."
        )
    return spec


def is_old(spec: Spec | None) -> bool:
    """Whether this is the spec of a study in an older format."""
    return spec is not None and spec["format_version"] < FORMAT_VERSION


def store_or_check_spec(study: Study, spec: Spec, free_options: Collection[str], advice: str) -> None:
    """Store the spec with the study, or refuse if the study's trials would not compare with those to come.

    The `free_options` may differ from the stored ones. A refusal ends with `advice`.
    """
    earlier_spec = stored_spec(study)
    if earlier_spec is None or is_old(earlier_spec):
        new_spec = dict(spec)
    else:
        _refuse(spec_changes(earlier_spec, spec, free_options), advice)
        new_spec = earlier_spec | dict(spec)
    if new_spec != earlier_spec:
        key = _LATER_SPEC if is_old(read(study.user_attrs, SPEC)) else SPEC
        write(study, key, new_spec)


def require_same_task(old_study: Study, spec: Spec, advice: str) -> None:
    """Refuse a study of an older format that had other labels or costs, since it says nothing of this one."""
    _refuse(task_changes(read(old_study.user_attrs, SPEC), spec), advice)


def require_compatible_ranges(study: Study, distributions: Mapping[str, BaseDistribution], advice: str) -> None:
    """Refuse a range whose kind, scale or choices have changed. Optuna lets only its ends move."""
    earlier_distributions: dict[str, BaseDistribution] = {}
    for trial in study.get_trials(deepcopy=False):
        earlier_distributions |= trial.distributions
    changes = []
    for name in earlier_distributions.keys() & distributions.keys():
        try:
            check_distribution_compatibility(earlier_distributions[name], distributions[name])
        except ValueError:
            change = was_and_is(f"search_space's {name}", earlier_distributions[name], distributions[name])
            changes.append(f"{change}, and Optuna keeps a parameter's choices, kind and scale for the whole study")
    _refuse(sorted(changes), advice)


def _refuse(changes: list[str], advice: str) -> None:
    if changes:
        raise ValueError(f"The study cannot be resumed, because these changed: {'; '.join(changes)}. " + advice)
