"""The named figures that formulas use, each with the range in which it may lie."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from costopt._base.digits import as_stated
from costopt.decisions.costs.cells import finite


class Assumption(NamedTuple):
    """For a figure that is known, all three are equal."""

    low: float
    likely: float
    high: float

    @property
    def stated(self) -> float | tuple[float, ...]:
        """As `assume=` takes it."""
        return tuple(self) if self.low < self.high else self.likely

    def __str__(self) -> str:
        return as_stated(self.likely) + f" ({as_stated(self.low)} to {as_stated(self.high)})" * (self.low < self.high)


def checked_assumptions(given: Any) -> dict[str, Assumption]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise ValueError(f"assume must be a dict by name, such as {{'lgd': (0.4, 0.6, 0.8)}}, not {given!r:.80}.")
    return {name: _checked(name, value) for name, value in given.items()}


def _checked(name: str, given: Any) -> Assumption:
    is_range = isinstance(given, list | tuple) or np.ndim(given) == 1
    values = [finite(one, f"The assumption {name!r}") for one in (given if is_range else [given] * 3)]
    if len(values) != 3 or values != sorted(values):
        raise ValueError(
            f"The assumption {name!r} must be one value, or low, likely and high in that order, not {given!r:.80}."
        )
    return Assumption(*values)
