"""A trial's settings, and the thresholds among them, which always have the scale of `thresholds_`."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from costopt._base.arrays import Floats
from costopt.data.dataset import Dataset
from costopt.decisions.rule import THRESHOLD_PREFIX, threshold_vector

Settings: TypeAlias = Mapping[str, Any]


def threshold_names(data: Dataset) -> list[str]:
    """The name of each class's threshold."""
    return [f"{THRESHOLD_PREFIX}{label}" for label in data.matrix.classes]


def as_settings(thresholds: Floats, data: Dataset) -> dict[str, float]:
    """Turn a vector of thresholds into a trial's settings, by name.

    Thresholds add up to 1, so one follows from the others. That of the class whose mistakes cost least is left out.
    """
    names = threshold_names(data)
    all_but_the_cheapest = sorted(data.by_mistake_cost[:-1])
    return {names[position]: float(thresholds[position]) for position in all_but_the_cheapest}


def from_settings(settings: Mapping[str, Any], data: Dataset) -> Floats | None:
    """Read the vector of thresholds from a trial's settings, or give None if they leave the thresholds to be found."""
    pairs = zip(data.matrix.classes, threshold_names(data), strict=True)
    by_label = {label: settings[name] for label, name in pairs if name in settings}
    if not by_label:
        return None
    return threshold_vector(by_label, data.matrix.classes)
