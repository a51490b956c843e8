"""Fit the rates of codes, alone and in pairs: each class's share among the rows that have a code."""

from collections.abc import Sequence

import numpy as np

from costopt._base.arrays import Floats, Ints, Mask
from costopt.data.features.derived import Codes, keys_of_codes
from costopt.data.units import FEWEST_UNITS
from costopt.learners.derived.training_rows import TrainingRows

# These two bound the size of a model: the codes that a step knows, and the classes that get a rate.
_MOST_KEYS = 200_000
_MOST_RATES = 10
_SMOOTHING = 3  # A code's rates are pulled towards the overall mix, as if it had so many more rows of that mix.


def fit_codes(
    values: Floats, pairs: Sequence[Sequence[int]], parts: Ints | None, rows: TrainingRows
) -> tuple[Codes, Floats]:
    """Learn the classes' rates for the codes in these `pairs` of columns. A single column is paired with itself.

    It gives the step, and its columns for these rows, none of which has then learnt from its own label.

    A part is one class's rate, or the code's share of the rows. `parts` names one for each pair. If it is None, each
    pair gets a column for every part.
    """
    classes = _rated_classes(rows)
    # A tag is the number of a distinct pair. Each of the step's columns has a tag and a part.
    distinct, tags = np.unique(np.array(pairs, int).reshape(-1, 2), axis=0, return_inverse=True)
    tags = tags.ravel()
    if parts is None:
        tags = np.repeat(tags, len(classes) + 1)
        parts = np.tile(np.arange(len(classes) + 1), len(pairs))

    columns = np.empty((len(values), len(tags)), np.float32)
    all_keys: list[Floats] = [np.empty(0)]
    tables: list[Floats] = [np.empty((0, len(classes) + 1))]
    for tag, (left, right) in enumerate(distinct):
        # A key is one number that stands for a row's two codes and the tag.
        key_of_row = keys_of_codes(values, np.array([left]), np.array([right]), np.array([tag]))[:, 0]
        keys, codes = np.unique(key_of_row, return_inverse=True)
        rates = _Rates(codes, len(keys), rows, classes, _MOST_KEYS // len(distinct))
        columns[:, tags == tag] = rows.cross_fitted(rates.for_rows)[:, parts[tags == tag]]
        table, is_known = rates.table(np.arange(len(values)))
        all_keys.append(keys[is_known])
        tables.append(table[is_known])

    keys = np.concatenate(all_keys)
    table = np.concatenate(tables)
    order = np.argsort(keys)
    table = np.vstack([np.zeros(len(classes) + 1), table[order]])  # An unknown code has the overall mix.
    left, right = distinct.T
    return Codes(left[tags], right[tags], tags, parts, keys[order], table), columns


def _rated_classes(rows: TrainingRows) -> Ints:
    """The classes whose rates are kept: one of two, or else the largest."""
    if rows.n_classes == 2:
        return np.array([1])
    totals = np.bincount(rows.y, rows.weights, rows.n_classes)
    return np.sort(np.argsort(-totals, kind="stable")[:_MOST_RATES])


class _Rates:
    """The rates of one column or pair. `codes` has each row's code, from 0 up to `n_codes`."""

    def __init__(self, codes: Ints, n_codes: int, rows: TrainingRows, classes: Ints, most_known: int) -> None:
        self._codes = codes
        self._n_codes = n_codes
        self._rows = rows
        self._units = rows.units
        self._classes = classes
        self._most_known = most_known

    def for_rows(self, known: Ints, asked: Ints) -> Floats:
        """The rates of the `asked` rows' codes, learnt from the `known` rows."""
        return self.table(known)[0][self._codes[asked]]

    def table(self, known: Ints) -> tuple[Floats, Mask]:
        """Learn a table from the `known` rows, with a row for each code, and mark the codes that enough units have.

        A row holds how far each class's rate lies above its overall rate, and then the code's share of the weight. It
        is all zeros for a code that is not marked.
        """
        codes = self._codes[known]
        n_classes = self._rows.n_classes
        n_units = self._units.rows(known).per_code(codes, self._n_codes)
        is_known = n_units >= FEWEST_UNITS
        if is_known.sum() > self._most_known:  # Then only the commonest codes are kept.
            is_known = n_units > np.sort(n_units)[-self._most_known - 1]

        cells = self._rows.y[known] * self._n_codes + codes
        sums = np.bincount(cells, self._rows.weights[known], n_classes * self._n_codes).reshape(n_classes, -1)
        by_class = sums.sum(axis=1, keepdims=True)
        overall_mix = (by_class + 0.5) / (by_class.sum() + n_classes / 2)  # Half a row more keeps each share above 0.
        overall = overall_mix[self._classes]
        sums = sums * is_known
        by_code = sums.sum(axis=0)
        rates = (sums[self._classes] + _SMOOTHING * overall) / (by_code + _SMOOTHING)
        return np.vstack([rates - overall, by_code / max(by_class.sum(), 1)]).T, is_known
