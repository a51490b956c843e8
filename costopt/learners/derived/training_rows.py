"""Some of a study's rows with their labels, from which a derived column is learnt."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from costopt._base.arrays import Floats, Ints, take
from costopt.data.units import Units
from costopt.validation.probe import Probe
from costopt.validation.scheme import Validation
from costopt.validation.splits import Split


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Some of a study's rows, to learn from. `places` are theirs in the table, and `weights` have a mean of 1."""

    validation: Validation
    places: Ints
    y: Ints
    weights: Floats
    n_classes: int
    seed: int

    @classmethod
    def of(cls, validation: Validation, places: Ints, weights: Floats, seed: int) -> "TrainingRows":
        """The table's rows at `places`. `weights` has one number for each of those places, in any unit."""
        data = validation.data
        return cls(validation, places, data.y[places], weights / weights.mean(), len(data.scale), seed)

    @property
    def units(self) -> Units:
        return self.validation.data.units.rows(self.places)

    def probe(self) -> Probe:
        """A probe of these rows alone. It needs only their labels and their units."""
        data = self.validation.data
        groups = take(data.groups, self.places)
        outcomes = take(data.outcomes, self.places)
        return Probe(replace(data, y=self.y, groups=groups, outcomes=outcomes))

    def rows(self, rows: Ints, multiples: Any = 1) -> "TrainingRows":
        """Take some of the rows. If they are a sample, `multiples` says how many rows each stands for."""
        weights = self.weights[rows] * multiples
        return replace(self, places=self.places[rows], y=self.y[rows], weights=weights / weights.mean())

    @cached_property
    def inner_splits(self) -> list[Split]:
        return self.validation.inner_splits(self.places, self.seed)

    def cross_fitted(self, outputs: Callable[[Ints, Ints], Floats]) -> Floats:
        """Give every row an output that was learnt without its own label, in the order of the rows.

        `outputs(known, asked)` is called for each inner split. It learns from the `known` rows, and answers for the
        `asked` ones.
        """
        by_split = np.concatenate([outputs(*split) for split in self.inner_splits])
        return by_split[np.argsort(np.concatenate([split.held for split in self.inner_splits]))]
