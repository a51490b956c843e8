"""Columns that would ruin a model: identifiers, and those that give the label away."""

from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints
from costopt._base.tables import Table
from costopt._base.wording import pass_ignore
from costopt.data.features.preprocessing import Features, reaches_the_model
from costopt.data.schema.column_types import CategoryColumn, ColumnType, EmptyColumn, NumberColumn, Quantity
from costopt.data.schema.identifiers import is_identifier
from costopt.data.schema.schema import Schema

_FEWEST_ROWS = 30  # In fewer rows, values are distinct or fit the label by chance.
_ROWS_PER_CLASS = 1_000  # Enough to measure a recall near _GIVES_AWAY to within a point.
# The best single column of any benchmark table gets far fewer of the rows right than this.
_GIVES_AWAY = 0.98

_IDENTIFIER = (
    "looks like a row identifier: few rows share a value. It can leak the label and cannot help on new rows. "
    "Unless it is a real measurement,"
)
_LEAK = (
    "gives the label away: alone, it gets {:.0%} of each class right. "
    "If it is known only after the outcome, the estimated cost is far too low:"
)


def suspect_columns(schema: Schema, features: Table, y: Ints, fitted: Features, time: Any = None) -> dict[str, str]:
    """A warning for each such column, unless the preprocessor in `fitted` drops it."""
    if schema.is_sparse or len(y) < _FEWEST_ROWS:
        return {}
    found: dict[str, str] = {}
    is_preprocessed, rows = fitted.preprocessor is not None, _sample_by_class(y)
    for own, (_, column) in zip(schema.columns, features.items(), strict=True):
        if isinstance(own, EmptyColumn):
            continue
        fault: str | None
        if own.name != str(time) and (_counts_rows(own, column) or (is_preprocessed and is_identifier(own, column))):
            fault = _IDENTIFIER
        else:
            accuracy = _accuracy_alone(own, column.iloc[rows], y[rows])
            fault = _LEAK.format(accuracy) if accuracy >= _GIVES_AWAY else None
        if fault and (not is_preprocessed or reaches_the_model(own.name, features, schema, fitted)):
            found[own.name] = f"The column {own.name!r} {fault} " + pass_ignore(own.name) + "."
    return found


def _counts_rows(own: ColumnType, column: pd.Series) -> bool:
    """Whole numbers that are all distinct, though packed so closely that random ones would have about ten repeats."""
    if not isinstance(own, NumberColumn) or not column.iloc[:2_000].is_unique:
        return False
    values = own.floats(column)
    is_packed = np.isfinite(values).all() and not (values % 1).any() and np.ptp(values) < len(values) ** 2 / 20
    return bool(is_packed and column.is_unique)


def _sample_by_class(y: Ints) -> Ints:
    shuffled = np.random.default_rng(0).permutation(len(y))
    return np.concatenate([shuffled[y[shuffled] == label][:_ROWS_PER_CLASS] for label in np.unique(y)])


def _accuracy_alone(own: ColumnType, column: pd.Series, y: Ints) -> float:
    """The mean recall when each row takes the class of the nearest value in the other half of the rows."""
    if isinstance(own, CategoryColumn):  # Hashes, since the order in which levels appear would show the class.
        values = pd.util.hash_pandas_object(column.astype(str), index=False).to_numpy().astype(float)
    elif isinstance(own, Quantity):
        values = own.encode(own.parse(column))[0].astype(float)
    else:
        return 0.0
    counts = np.bincount(y)
    judged = counts[y] >= 10  # A smaller class has too few rows in each half for its recall to mean much.
    if len(np.unique(y[judged])) < 2:
        return 0.0
    values, halves, right = np.nan_to_num(values, nan=-1e300), np.arange(len(y)) % 2 == 0, np.zeros(len(y))
    for known in (halves, ~halves):
        right[~known] = _nearest_class(values[known], y[known], 1 / counts[y[known]], values[~known]) == y[~known]
    return float(np.average(right[judged], weights=1 / counts[y[judged]]))


def _nearest_class(values: Floats, y: Ints, weights: Floats, asked: Floats) -> Any:
    distinct, position = np.unique(values, return_inverse=True)
    votes = np.zeros((len(distinct), y.max() + 1))
    np.add.at(votes, (position, y), weights)
    return votes.argmax(axis=1)[np.searchsorted(distinct[:-1] / 2 + distinct[1:] / 2, asked)]
