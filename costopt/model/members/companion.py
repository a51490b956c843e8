"""A fitted companion: a scikit-learn classifier on standardised columns, or on distances to each class's rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from costopt._base.arrays import ArrayRecord, Floats, Ints
from costopt.data.features.encoding import Values
from costopt.model.classifier import Fitted
from costopt.model.members.base import Predictor
from costopt.model.transformer_file import dump_transformer

# They bound the width of the dense matrix, which the companions' time and memory follow.
MOST_COLUMNS, _MOST_LEVELS, _MOST_INDICATORS = 256, 40, 400
# Outliers are squeezed towards this many standard deviations.
_SOFT_LIMIT = 3
_NEIGHBOURS = (1, 3, 8)  # Near, middling and wider views of a row. Saved models depend on these.
_ROWS_AT_ONCE = 16_384  # It bounds the memory of the dense, standardised rows.


@dataclass(frozen=True, eq=False)
class Standardiser(ArrayRecord):
    """The output has the `numbers`, then a mark for each of the `gaps`, then one for each of `level_codes`.

    Those three hold positions in the input, as does `level_columns`. Each output is multiplied by its `factors`.
    """

    numbers: Ints
    means: Floats
    deviations: Floats
    gaps: Ints
    level_columns: Ints
    level_codes: Ints
    factors: Floats

    @classmethod
    def fit(cls, values: Values, y: Ints, categorical: Collection[int]) -> Self:
        kept = _most_telling(values, y, categorical)
        numbers = np.array([column for column in kept if column not in categorical], int)
        known = np.ma.masked_invalid(_dense(values[:, numbers]).astype(float))
        means, deviations = (np.ma.filled(one, 0.0) for one in (known.mean(axis=0), known.std(axis=0)))
        levels: list[tuple[int, int, int]] = []
        for column in (column for column in kept if column in categorical):
            codes, counts = np.unique(np.nan_to_num(values[:, column], nan=-1).astype(int), return_counts=True)
            levels += sorted(zip((-counts).tolist(), [column] * len(codes), codes.tolist(), strict=True))[:_MOST_LEVELS]
        _, columns, codes = np.array(sorted(levels)[:_MOST_INDICATORS], int).reshape(-1, 3).T
        gaps = numbers[np.ma.getmaskarray(known).any(axis=0)]
        factors = np.ones(len(numbers) + len(gaps) + len(codes))
        return cls(numbers, means, np.where(deviations > 0, deviations, 1.0), gaps, columns, codes, factors)

    def weighted(self, importances: Floats) -> Self:
        """Distances then count each input column by the importance of all its outputs."""
        sources = np.concatenate([self.numbers, self.gaps, self.level_columns])
        totals = np.bincount(sources, importances)[sources]
        return replace(self, factors=np.sqrt(totals / (totals.mean() or 1.0) + 0.01))

    def transform(self, values: Values) -> Floats:
        scores = np.nan_to_num((_dense(values[:, self.numbers]) - self.means) / self.deviations).clip(-1e6, 1e6)
        scores /= np.sqrt(1 + (scores / _SOFT_LIMIT) ** 2)
        levels = np.nan_to_num(_dense(values[:, self.level_columns]), nan=-1) == self.level_codes
        return (np.hstack([scores, np.isnan(_dense(values[:, self.gaps])), levels]) * self.factors).astype(np.float32)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        floats = ("means", "deviations", "factors")
        return cls(**{name: np.array(value, float if name in floats else int) for name, value in stored.items()})


def _dense(values: Values) -> Floats:
    return values.toarray() if sparse.issparse(values) else values


def _most_telling(values: Values, y: Ints, categorical: Collection[int]) -> list[int]:
    """Of a wide table, the categories and then the numbers whose means differ most between the classes."""
    if values.shape[1] <= MOST_COLUMNS:
        return list(range(values.shape[1]))
    filled = sparse.csr_matrix(values, dtype=float)
    np.nan_to_num(filled.data, copy=False)
    members = np.eye(y.max() + 1)[y]
    sums, squares = filled.T @ members, filled.multiply(filled).T @ np.ones(len(y))
    level = sums.sum(axis=1) ** 2 / len(y)
    between = (sums**2 / np.maximum(members.sum(axis=0), 1)).sum(axis=1) - level
    explained = between / np.maximum(squares - level, 1e-12)
    explained[list(categorical)] = np.inf
    return sorted(np.argsort(-explained, kind="stable")[:MOST_COLUMNS].tolist())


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
