"""A fitted companion: a scikit-learn classifier on standardised columns, or on distances to each class's rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from costopt._base.arrays import ArrayRecord, Floats, Ints
from costopt.data.features.encoding import Values
from costopt.model.classifier import Fitted
from costopt.model.members.base import Predictor, SavedPredictor
from costopt.model.transformer_file import dump_transformer

# These three bound the width of the dense matrix, which the companions' time and memory follow.
MOST_COLUMNS = 256
_MOST_LEVELS = 40  # Of one column.
_MOST_INDICATORS = 400  # Of all the columns together.
# Outliers are squeezed towards this many standard deviations, which a normal column hardly ever passes.
_SOFT_LIMIT = 3
_HARD_LIMIT = 1e6  # It keeps the square of a standard score finite.
_GAP_CODE = -1  # A gap in a category is one more level.
_LEAST_IMPORTANCE = 0.01  # As a share of the mean importance. No column then drops out of the distances.
_NEIGHBOURS = (1, 3, 8)  # Near, middling and wider views of a row. Saved models depend on these.
_ROWS_AT_ONCE = 16_384  # It bounds the memory of the dense, standardised rows.


@dataclass(frozen=True, eq=False)
class Standardiser(ArrayRecord):
    """It turns the trees' matrix into dense columns of one scale, with no gaps and no codes.

    The output has a standard score for each number. Then come marks of 0 or 1: for gaps, and then for common levels.
    """

    numbers: Ints  # The positions of the input's columns of numbers. The next two fields have an entry for each.
    means: Floats
    deviations: Floats
    gaps: Ints  # The positions of those that had gaps.
    level_columns: Ints  # For each level that has a mark: the position of its column, and its code.
    level_codes: Ints
    factors: Floats  # What each column of the output is multiplied by.

    @classmethod
    def fit(cls, values: Values, y: Ints, categorical: Collection[int], hidden: Collection[int] = ()) -> Self:
        """Learn the scales and the levels from these rows.

        `categorical` has the positions of the columns of codes, and `hidden` those of the columns to leave out.
        """
        columns = _most_telling(values, y, categorical)
        visible_columns = [column for column in columns if column not in hidden]
        if visible_columns:  # scikit-learn refuses a matrix with no column.
            columns = visible_columns
        numbers = np.array([column for column in columns if column not in categorical], int)
        masked = np.ma.masked_invalid(_dense(values[:, numbers]).astype(float))
        deviations = np.ma.filled(masked.std(axis=0), 0.0)
        gaps = numbers[np.ma.getmaskarray(masked).any(axis=0)]
        levels = _commonest_levels(values, [column for column in columns if column in categorical])
        return cls(
            numbers=numbers,
            means=np.ma.filled(masked.mean(axis=0), 0.0),
            deviations=np.where(deviations > 0, deviations, 1.0),
            gaps=gaps,
            level_columns=np.array([level.column for level in levels], int),
            level_codes=np.array([level.code for level in levels], int),
            factors=np.ones(len(numbers) + len(gaps) + len(levels)),
        )

    def weighted(self, importances: Floats) -> Self:
        """A copy in which important columns count more in a distance. `importances` are by column of the output.

        All the outputs of one input column share their total. Distances add up squares, so the factor is its root.
        """
        sources = np.concatenate([self.numbers, self.gaps, self.level_columns])
        totals = np.bincount(sources, importances)[sources]
        if totals.mean():
            totals = totals / totals.mean()
        return replace(self, factors=np.sqrt(totals + _LEAST_IMPORTANCE))

    def transform(self, values: Values) -> Floats:
        """Give the rows as standard scores, with outliers squeezed and gaps at 0, followed by the marks."""
        scores = np.nan_to_num((_dense(values[:, self.numbers]) - self.means) / self.deviations)
        scores = scores.clip(-_HARD_LIMIT, _HARD_LIMIT)
        scores /= np.sqrt(1 + (scores / _SOFT_LIMIT) ** 2)
        is_gap = np.isnan(_dense(values[:, self.gaps]))
        has_level = np.nan_to_num(_dense(values[:, self.level_columns]), nan=_GAP_CODE) == self.level_codes
        return (np.hstack([scores, is_gap, has_level]) * self.factors).astype(np.float32)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        floats = ("means", "deviations", "factors")
        return cls(**{name: np.array(value, float if name in floats else int) for name, value in stored.items()})


def _dense(values: Values) -> Floats:
    return values.toarray() if sparse.issparse(values) else values


class _Level(NamedTuple):
    n_rows: int
    column: int
    code: int


def _commonest_levels(values: Values, columns: Sequence[int]) -> list[_Level]:
    """The levels of these columns that get a mark of their own, the commonest first."""
    levels = []
    for column in columns:
        codes, counts = np.unique(np.nan_to_num(values[:, column], nan=_GAP_CODE).astype(int), return_counts=True)
        in_column = [_Level(count, column, code) for count, code in zip(counts.tolist(), codes.tolist(), strict=True)]
        levels += _commonest_first(in_column)[:_MOST_LEVELS]
    return _commonest_first(levels)[:_MOST_INDICATORS]


def _commonest_first(levels: Sequence[_Level]) -> list[_Level]:
    return sorted(levels, key=lambda level: (-level.n_rows, level.column, level.code))


def _most_telling(values: Values, y: Ints, categorical: Collection[int]) -> list[int]:
    """The columns to keep. Of a wide table, the categories and then the numbers whose means differ most by class."""
    if values.shape[1] <= MOST_COLUMNS:
        return list(range(values.shape[1]))
    filled = sparse.csr_matrix(values, dtype=float)
    np.nan_to_num(filled.data, copy=False)
    is_in_class = np.eye(y.max() + 1)[y]
    class_sizes = np.maximum(is_in_class.sum(axis=0), 1)

    # This is an analysis of variance: the sum of squares between the classes, as a share of the whole sum of squares.
    class_sums = filled.T @ is_in_class
    raw_squares = filled.multiply(filled).T @ np.ones(len(y))
    squares_of_mean = class_sums.sum(axis=1) ** 2 / len(y)
    between_classes = (class_sums**2 / class_sizes).sum(axis=1) - squares_of_mean
    share_explained = between_classes / np.maximum(raw_squares - squares_of_mean, 1e-12)

    share_explained[list(categorical)] = np.inf
    return sorted(np.argsort(-share_explained, kind="stable")[:MOST_COLUMNS].tolist())


@dataclass(frozen=True, eq=False)
class Distances:
    """It describes a row by how far it lies from the nearest training rows of each class.

    `indexes` has a fitted NearestNeighbors for each class. `floor` keeps the logarithm of a tie finite.
    """

    indexes: Sequence[Any]
    floor: float

    def transform(self, rows: Floats, training_classes: Ints | None = None) -> Floats:
        """For each class in turn, three columns: a row's mean distance to the nearest 1, 3 and 8 rows of that class.

        Each is given as ln(1 + distance / floor). For the training rows, pass their `training_classes`, so that none
        counts as its own neighbour.
        """
        n_wanted = max(_NEIGHBOURS) + 1
        means = []
        for position, index in enumerate(self.indexes):
            distances, _ = index.kneighbors(rows, min(n_wanted, index.n_samples_fit_))
            # A class with too few rows repeats its farthest one.
            distances = np.pad(distances, ((0, 0), (0, n_wanted - distances.shape[1])), "edge")
            if training_classes is not None:
                is_in_class = training_classes == position
                distances[is_in_class, :-1] = distances[is_in_class, 1:]
            means += [distances[:, :count].mean(axis=1) for count in _NEIGHBOURS]
        return np.log1p(np.column_stack(means) / self.floor)


@dataclass(frozen=True, eq=False)
class CompanionPredictor(Predictor):
    """A classifier that reads the standardised rows, or with `distances` their distances to each class."""

    standardiser: Standardiser
    classifier: Fitted
    distances: Distances | None = None

    def margins(self, values: Values) -> Floats:
        batches = []
        for start in range(0, values.shape[0], _ROWS_AT_ONCE):
            rows = self.standardiser.transform(values[start : start + _ROWS_AT_ONCE])
            if self.distances is not None:
                rows = self.distances.transform(rows)
            batches.append(self.classifier.margins(rows))
        return np.concatenate(batches)

    @property
    def estimators(self) -> list[Any]:
        if self.distances is None:
            return [self.classifier.estimator]
        return [self.classifier.estimator, *self.distances.indexes]

    def saved(self) -> SavedPredictor:
        stored = {
            "standardiser": self.standardiser.to_json(),
            **self.classifier.to_json(),
            "floor": None if self.distances is None else self.distances.floor,
        }
        content = dump_transformer(self.estimators, "companion")
        return SavedPredictor("companion-{}.skops", content, {"companion": stored})

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], estimators: Sequence[Any]) -> "CompanionPredictor":
        classifier, *indexes = estimators
        distances = Distances(indexes, float(stored["floor"])) if stored["floor"] else None
        return cls(Standardiser.from_json(stored["standardiser"]), Fitted.from_json(stored, classifier), distances)
