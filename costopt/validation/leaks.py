"""Columns that give the outcome away."""

import numpy as np
import pandas as pd

from costopt._base.arrays import Ints
from costopt._base.wording import pass_ignore
from costopt._base.words import FOLDED
from costopt.data.dataset import Dataset
from costopt.data.features.notes import Notes
from costopt.data.schema.column_types import CategoryColumn, ColumnType, Quantity, TextColumn
from costopt.data.schema.schema import Schema
from costopt.data.units import one_hot
from costopt.validation.identifiers import is_counter
from costopt.validation.probe import Probe, bands_of

# A column is a leak if deciding by it alone leaves no more than this share of the cost of mistakes. With two classes
# that is 98% of each decided rightly. The best column of any benchmark table leaves far more.
_MOST_LEFT_BY_A_LEAK = 0.04
_ROWS_IN_A_BAND = 8  # A band that straddles the edge between two classes then costs little.


def counters(data: Dataset, schema: Schema) -> dict[str, str]:
    """Give a warning, by name, for each feature that counts the rows.

    It is for a study with a preprocessor, which gets every column, so that none can simply be left out.
    """
    if schema.is_sparse:
        return {}
    warnings: dict[str, str] = {}
    for column, (_, cells) in zip(schema.columns, schema.select(data.table).items(), strict=True):
        if column.name not in data.stated.kinds and is_counter(column, cells):
            what = f"The column {column.name!r} counts the rows. It can leak the label, and cannot help on new rows: "
            warnings[column.name] = what + pass_ignore(column.name) + "."
    return warnings


def leaks(data: Dataset, schema: Schema) -> dict[str, str]:
    """A warning for each feature that settles nearly every decision by itself."""
    if schema.is_sparse:
        return {}
    probe = Probe(data)
    features = schema.select(data.table).iloc[probe.balanced_rows]
    warnings: dict[str, str] = {}
    for column, (_, cells) in zip(schema.columns, features.items(), strict=True):
        if not isinstance(column, Quantity | CategoryColumn):
            continue
        left = probe.cost_left(_fine_cells(column, cells))
        if isinstance(column, TextColumn):
            left = min(left, probe.cost_left(_has_most_telling_word(column, cells, data.y[probe.balanced_rows])))
        if left <= _MOST_LEFT_BY_A_LEAK:
            warnings[column.name] = (
                f"The column {column.name!r} gives the label away: alone, it saves {1 - left:.0%} of what mistakes "
                "cost. If it is known only after the outcome, the estimated cost is far too low: "
                + pass_ignore(column.name)
                + "."
            )
    return warnings


def _fine_cells(column: ColumnType, cells: pd.Series) -> Ints:
    """Number the rows by their level, or for a quantity by their narrow band of values. Gaps get 0."""
    if isinstance(column, Quantity):
        return bands_of(np.asarray(column.floats(cells)), max(len(cells) // _ROWS_IN_A_BAND, 2))
    return pd.factorize(cells)[0] + 1


def _has_most_telling_word(column: TextColumn, cells: pd.Series, y: Ints) -> Ints:
    """1 for each cell with the word whose share of the rows differs most between the classes, and 0 for the others."""
    has_word = Notes(column.as_arrow(cells)).counts(FOLDED, is_damped=False).sign()
    if not has_word.nnz:
        return np.zeros(len(y), np.intp)
    classes = pd.factorize(y)[0]
    shares = (one_hot(classes).T @ has_word).toarray() / np.bincount(classes)[:, None]
    word = int(np.ptp(shares, axis=0).argmax())
    return has_word[:, [word]].toarray().ravel().astype(np.intp)
