"""A fitted companion: a scikit-learn classifier on standardised columns, or on distances to each class's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from costopt._base.arrays import Floats, Ints
from costopt.data.features.encoding import Values
from costopt.data.features.standardising import Standardiser
from costopt.model.classifier import Fitted
from costopt.model.file.transformer_file import dump_transformer
from costopt.model.members.ensemble import Predictor

_NEIGHBOURS = (1, 3, 8)  # Near, middling and wider views of a row. Saved models depend on these.
_ROWS_AT_ONCE = 16_384  # It bounds the memory of the dense, standardised rows.


@dataclass(frozen=True, eq=False)
class Distances:
    """`indexes` has a fitted NearestNeighbors for each class. `floor` keeps the logarithm of a tie finite."""

    indexes: Sequence[Any]
    floor: float

    def transform(self, rows: Floats, own_class: Ints | None = None) -> Floats:
        """Logs of the mean distances to the nearest rows. For the training rows, `own_class` leaves each itself out."""
        most, means = max(_NEIGHBOURS), []
        for position, index in enumerate(self.indexes):
            found = index.kneighbors(rows, min(most + 1, index.n_samples_fit_))[0]
            found = np.pad(found, ((0, 0), (0, most + 1 - found.shape[1])), "edge")
            if own_class is not None:
                found[own_class == position, :-1] = found[own_class == position, 1:]
            means += [found[:, :count].mean(axis=1) for count in _NEIGHBOURS]
        return np.log1p(np.column_stack(means) / self.floor)


@dataclass(frozen=True, eq=False)
class CompanionPredictor(Predictor):
    standardiser: Standardiser
    classifier: Fitted
    distances: Distances | None = None

    def margins(self, values: Values) -> Floats:
        parts = []
        for start in range(0, values.shape[0], _ROWS_AT_ONCE):
            rows = self.standardiser.transform(values[start : start + _ROWS_AT_ONCE])
            parts.append(self.classifier.margins(self.distances.transform(rows) if self.distances else rows))
        return np.concatenate(parts)

    @property
    def estimators(self) -> list[Any]:
        return [self.classifier.estimator, *(self.distances.indexes if self.distances else ())]

    def saved(self) -> tuple[str, bytes, dict[str, Any]]:
        stored = {
            "standardiser": self.standardiser.to_json(),
            **self.classifier.to_json(),
            "floor": self.distances and self.distances.floor,
        }
        return "companion-{}.skops", dump_transformer(self.estimators, "companion"), {"companion": stored}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], estimators: Sequence[Any]) -> "CompanionPredictor":
        return cls(
            Standardiser.from_json(stored["standardiser"]),
            Fitted.from_json(stored, estimators[0]),
            Distances(estimators[1:], float(stored["floor"])) if stored["floor"] else None,
        )
