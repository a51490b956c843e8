"""Warnings for the columns that give the label away, or that count the rows."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from costopt._base.arrays import Ints
from costopt._base.tables import Table, as_table, take_rows
from costopt._base.wording import pass_ignore
from costopt._base.words import FOLDED
from costopt.data.dataset import Dataset
from costopt.data.features.notes import Notes
from costopt.data.schema.column_types import CategoryColumn, ColumnType, Quantity, TextColumn
from costopt.data.schema.schema import Schema
from costopt.data.units import one_hot
from costopt.validation.identifiers import is_counter
from costopt.validation.probe import Probe, bands_of, codes_of
from costopt.validation.sampling import sample_by_class

# A column is a leak if deciding by it alone leaves no more than this share of the cost of mistakes. With two classes
# that is 98% of each decided rightly. The best column of any benchmark table leaves far more.
_MOST_LEFT_BY_A_LEAK = 0.04
_ROWS_IN_A_BAND = 8  # A band that straddles the edge between two classes then costs little.
# A sample keeps `_depends_on` quick. It is drawn by class, since a leak may differ only in a rare one.
_ROWS_TO_REVERSE = 200


def faults_passed_on(
    data: Dataset, schema: Schema, output_of: Callable[[Table], Any], time_name: str | None = None
) -> dict[str, str]:
    """Give a warning, by name, for each leak and each row counter that the user's own code does not drop.

    That code is a preprocessor or a wrapped classifier. It gets every column, so none can simply be left out.
    `output_of` runs it on some rows of the features.
    """
    faults = leaks(data, schema) | counters(data, schema)
    if time_name is not None:
        faults.pop(str(time_name), None)
    if not faults:
        return {}
    sampled, _ = sample_by_class(data.y, _ROWS_TO_REVERSE, 0)
    rows = take_rows(schema.select(data.table), sampled)
    positions = {name: schema.inputs.features.index(name) for name in faults}
    return {name: fault for name, fault in faults.items() if _depends_on(positions[name], rows, output_of)}


def counters(data: Dataset, schema: Schema) -> dict[str, str]:
    """Give a warning, by name, for each feature that counts the rows, unless the user has stated its type."""
    features = schema.select(data.table)
    positions = np.arange(len(schema.columns))
    if schema.is_sparse:  # A counter's values are all distinct, so at most one is zero.
        positions = np.flatnonzero(features.getnnz(axis=0) >= len(data.y) - 1)
    faults: dict[str, str] = {}
    for column, cells in _columns_at(positions, features, schema):
        if column.name not in data.stated.kinds and is_counter(column, cells):
            what = f"The column {column.name!r} counts the rows. It can leak the label, and cannot help on new rows: "
            faults[column.name] = what + pass_ignore(column.name) + "."
    return faults


def leaks(data: Dataset, schema: Schema) -> dict[str, str]:
    """Give a warning, by name, for each feature that settles nearly every decision by itself."""
    probe = Probe(data)
    features = take_rows(schema.select(data.table), probe.balanced_rows)
    positions = np.arange(len(schema.columns))
    if schema.is_sparse:  # This rules nearly all of a wide matrix out at once.
        positions = np.flatnonzero(probe.cost_left_by_zeros(features) <= _MOST_LEFT_BY_A_LEAK)
    faults: dict[str, str] = {}
    for column, cells in _columns_at(positions, features, schema):
        if not isinstance(column, Quantity | CategoryColumn):  # A TextColumn is a CategoryColumn too.
            continue
        share_left = probe.cost_left(_fine_cells(column, cells))
        if isinstance(column, TextColumn):
            has_word = _has_most_telling_word(column, cells, data.y[probe.balanced_rows])
            share_left = min(share_left, probe.cost_left(has_word))
        if share_left <= _MOST_LEFT_BY_A_LEAK:
            what = (
                f"The column {column.name!r} gives the label away: alone, it saves {1 - share_left:.0%} of what "
                "mistakes cost. If it is known only after the outcome, the estimated cost is far too low: "
            )
            faults[column.name] = what + pass_ignore(column.name) + "."
    return faults


def _columns_at(positions: Ints, features: Table, schema: Schema) -> Iterator[tuple[ColumnType, pd.Series]]:
    """Yield the type and the cells of each of these features. A sparse matrix is made dense one column at a time."""
    if isinstance(features, pd.DataFrame):
        for position in positions:
            yield schema.columns[position], features.iloc[:, position]
        return
    by_column = features[:, positions].tocsc()
    for number, position in enumerate(positions):
        yield schema.columns[position], pd.Series(by_column[:, number].toarray().ravel())


def _depends_on(position: int, rows: Table, output_of: Callable[[Table], Any]) -> bool:
    """Say whether the output for these rows changes when one of their columns is turned upside down."""
    before = as_table(output_of(rows))
    changed_rows = _with_column_reversed(rows, position)
    try:
        with warnings.catch_warnings(action="ignore"):
            after = as_table(output_of(changed_rows))
    except Exception:  # The user's code may refuse such rows with any error, which shows that it reads the column.
        return True
    if isinstance(before, pd.DataFrame):
        return not before.equals(after)
    return bool((before - after).count_nonzero())


def _with_column_reversed(rows: Table, position: int) -> Table:
    if isinstance(rows, pd.DataFrame):
        changed_rows = rows.copy()
        changed_rows.isetitem(position, rows.iloc[::-1, position].array)
        return changed_rows
    return sparse.hstack([rows[:, :position], rows[::-1, position], rows[:, position + 1 :]], "csr")


def _fine_cells(column: ColumnType, cells: pd.Series) -> Ints:
    """Number the rows by their level, or for a quantity by their narrow band of values. Gaps get 0."""
    if isinstance(column, Quantity):
        n_bands = max(len(cells) // _ROWS_IN_A_BAND, 2)
        return bands_of(np.asarray(column.floats(cells)), n_bands)
    return codes_of(cells)


def _has_most_telling_word(column: TextColumn, cells: pd.Series, y: Ints) -> Ints:
    """1 for each cell with the word whose share of the rows differs most between the classes, and 0 for the others."""
    # This is a sparse matrix of rows by words, and by pairs of words. `FOLDED` reads them without their case.
    has_word = Notes(column.as_arrow(cells)).counts(FOLDED, is_damped=False).sign()
    if not has_word.nnz:
        return np.zeros(len(y), np.intp)
    classes, _ = pd.factorize(y)
    counts_by_class = (one_hot(classes).T @ has_word).toarray()
    shares = counts_by_class / np.bincount(classes)[:, None]
    word = int(np.ptp(shares, axis=0).argmax())
    return has_word[:, [word]].toarray().ravel().astype(np.intp)
