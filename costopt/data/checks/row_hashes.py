"""Hashes of rows as the schema reads them, so that a row has one hash however it was typed or stored.

Saved models hold such hashes, so they must not change.
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype
from scipy import sparse

from costopt._base.tables import Table
from costopt.data.schema.column_types import CategoryColumn, ColumnType, RawColumn, trimmed_level
from costopt.data.schema.schema import Schema

Hashes: TypeAlias = NDArray[np.uint64]
_SPARSE_BANDS = 32  # A sparse matrix may have a million columns, so they are hashed in this many bands.


def row_hashes(schema: Schema, features: Table) -> Hashes:
    """The sum of the row's column hashes. Subtracting one of those gives the hash of the row without that column."""
    return sum(column_hashes(schema, features), np.zeros(features.shape[0], np.uint64))


def column_hashes(schema: Schema, features: Table) -> Iterator[Hashes]:
    if schema.is_sparse or sparse.issparse(features) and isinstance(schema.columns[0], RawColumn):
        yield from _band_hashes(schema.encoder.transform(features) if schema.is_sparse else features)
        return
    frame = pd.DataFrame(features.toarray()) if sparse.issparse(features) else features
    for position, own in enumerate(schema.columns):
        yield _placed(_cell_codes(own, frame.iloc[:, position]), np.uint64(position))


def _band_hashes(values: Table) -> Iterator[Hashes]:
    cells = values.tocoo()
    hashes, bands = _placed(_bits(cells.data), cells.col.astype(np.uint64)), cells.col % _SPARSE_BANDS
    for band in range(min(values.shape[1], _SPARSE_BANDS)):
        sums, is_in = np.zeros(values.shape[0], np.uint64), bands == band
        np.add.at(sums, cells.row[is_in], hashes[is_in])
        yield sums


def _cell_codes(own: ColumnType, column: pd.Series) -> Hashes:
    if not isinstance(own, RawColumn) and not (isinstance(own, CategoryColumn) and (own.values or not own.levels)):
        return _bits(own.encode(own.parse(column))[0])
    # The schema has no codes for what only a preprocessor reads.
    if isinstance(own, RawColumn) and column.dtype.kind in "biuf":
        return _bits(column.to_numpy(float, na_value=np.nan))
    may_hold_lists = column.dtype == object and infer_dtype(column) != "string"
    rows, cells = pd.factorize(column.map(trimmed_level, "ignore") if may_hold_lists else column)
    return pd.util.hash_array(np.array([*map(trimmed_level, cells), ""], object), categorize=False)[rows]


def _bits(values: NDArray[np.number]) -> Hashes:
    """Of float32, which hides the last digits that text loses. There is one missing value, and one zero."""
    with np.errstate(over="ignore"):
        return np.where(np.isnan(values), np.inf, values + 0.0).astype("<f4").view("<u4").astype(np.uint64)


def _placed(codes: Hashes, position: Hashes | np.uint64) -> Hashes:
    return pd.util.hash_array(codes ^ ((position + np.uint64(1)) << np.uint64(32)))
