"""Columns that would ruin a model: identifiers, free text, and those that give the label away."""

import re
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints
from costopt._base.tables import Table
from costopt._base.wording import pass_ignore
from costopt.data.features.preprocessing import Features, reaches_the_model
from costopt.data.schema.column_types import CategoryColumn, ColumnType, NumberColumn, Quantity
from costopt.data.schema.schema import Schema

_FEWEST_ROWS = 30  # In fewer rows, values are distinct or fit the label by chance.
_ROWS_PER_CLASS = 1_000  # Enough to measure a recall near _GIVES_AWAY to within a point.
_NUMBERED = "(row|customer|account|policy)[ _]?(no|number)|unnamed: 0|column 1"
_IDENTIFIER_NAME = re.compile(rf"(?i:(^|[\W_])(id|uuid|key)|^({_NUMBERED}))$|[a-z](Id|ID)$")
_NUMBER_NAME = re.compile(r"(?i:(^|[\W_])(nr|no|num)|number|nummer)\W?$|[a-z](Nr|No|Num)\W?$")
_LATEST_EPOCH = 2**31  # The year 2038. Ten digits beyond it are no seconds since 1970.
# The best single column of any benchmark table gets far fewer of the rows right than this.
_GIVES_AWAY = 0.98

_FREE_TEXT = (
    "looks like free text. Each sentence counts as one category, so its words teach nothing. "
    "Use a TfidfVectorizer in a preprocessor, as in docs/tables.md, or"
)
_IDENTIFIER = (
    "looks like a row identifier: few rows share a value. It can leak the label and cannot help on new rows. "
    "Unless it is a real measurement,"
)
_LEAK = (
    "gives the label away: alone, it gets {:.0%} of each class right. "
    "If it is known only after the outcome, the estimated cost is far too low:"
)


def suspect_columns(schema: Schema, features: Table, y: Ints, fitted: Features, time: Any = None) -> dict[str, str]:
    """A warning for each such column, unless the preprocessor in `fitted` drops it, or reads its words."""
    if schema.is_sparse or len(y) < _FEWEST_ROWS:
        return {}
    found: dict[str, str] = {}
    is_preprocessed, rows = fitted.preprocessor is not None, _sample_by_class(y)
    # So many levels after the preprocessor mean that it left sentences as categories.
    passes_text_on = any(len(levels) > max(len(y) / 10, 25) for levels in fitted.encoder.levels.values())
    for own, (_, column) in zip(schema.columns, features.items(), strict=True):
        if _is_free_text(own, column):
            fault = _FREE_TEXT if passes_text_on or not is_preprocessed else None
        elif own.name != str(time) and _is_identifier(own, column):
            fault = _IDENTIFIER
        else:
            accuracy = _accuracy_alone(own, column.iloc[rows], y[rows])
            fault = _LEAK.format(accuracy) if accuracy >= _GIVES_AWAY else None
        if fault and (not is_preprocessed or reaches_the_model(own.name, features, schema, fitted)):
            found[own.name] = f"The column {own.name!r} {fault} " + pass_ignore(own.name) + "."
    return found


def _is_free_text(own: ColumnType, column: pd.Series) -> bool:
    if not isinstance(own, CategoryColumn):
        return False
    # Levels repeat and have short names, while sentences seldom repeat. The first rows are enough to tell.
    cells = column.dropna().iloc[:5_000].astype(str)
    distinct = cells.drop_duplicates()
    return len(distinct) > max(len(cells) / 4, 25) and distinct.str.split().str.len().mean() >= 3


def _is_identifier(own: ColumnType, column: pd.Series) -> bool:
    is_named_so = _IDENTIFIER_NAME.search(own.name) is not None
    # A repeat among the first rows spares most columns the full test.
    if isinstance(own, NumberColumn) and (is_named_so or column.iloc[:2_000].is_unique):
        values = own.floats(column)
        column = pd.Series(values[np.isfinite(values)]) if np.nanmax(np.abs(values)) < 2**53 else column
        if len(column) < _FEWEST_ROWS or (np.nan_to_num(values, posinf=0.5, neginf=0.5) % 1).any():
            return False
        # Distinct by chance is likely for amounts in a wide range, and not for numbers packed this closely:
        # n random draws from a range of n² / 20 would have about ten repeats.
        packed = np.nanmax(values) - np.nanmin(values) < len(column) ** 2 / 20
        # Amounts differ in length. Long numbers that all have the same length are codes, unless they are epoch times.
        lengths = np.floor(np.log10(np.maximum([np.nanmin(values), np.nanmax(values)], 1)))
        is_epoch = lengths[0] in (9, 12) and np.nanmax(values) / 10 ** (lengths[0] - 9) < _LATEST_EPOCH
        is_code = lengths[0] == lengths[1] >= 7 and (not is_epoch or bool(_NUMBER_NAME.search(own.name)))
        if (packed or is_code) and column.is_unique:
            return True
    elif not isinstance(own, CategoryColumn):
        return False
    share = column.nunique() / max(column.count(), _FEWEST_ROWS)
    # A customer's id may repeat a few times. Without such a name, nearly every value must be distinct.
    return share > 0.25 if is_named_so else isinstance(own, CategoryColumn) and share > 0.9


def _sample_by_class(y: Ints) -> Ints:
    shuffled = np.random.default_rng(0).permutation(len(y))
    return np.concatenate([shuffled[y[shuffled] == label][:_ROWS_PER_CLASS] for label in np.unique(y)])


def _accuracy_alone(own: ColumnType, column: pd.Series, y: Ints) -> float:
    """The mean recall when each row takes the class of the nearest value in the other half of the rows."""
    if isinstance(own, CategoryColumn):
        values = pd.factorize(column)[0].astype(float)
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
