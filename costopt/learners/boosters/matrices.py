"""A fold's rows as XGBoost's binned matrices, which are kept for the next trial."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import xgboost as xgb

from costopt._base.arrays import Floats, Ints
from costopt.data.schema.column_types import DateColumn
from costopt.learners.boosters.cuts import MOST_ROWS, cuts_for, with_far_rows
from costopt.learners.folds import Fold, MatrixRows
from costopt.validation.sampling import sample_by_class

# A DMatrix predicts faster, but takes 8 bytes a cell where a QuantileDMatrix takes 1.
_MOST_PLAIN_HELD_CELLS = 4e6
_MOST_BINNINGS = 4  # The folds' own and the looks', each with and without the time. Each holds a copy of the rows.
_CELLS_AT_ONCE = 1_000_000  # It bounds the memory of the copy that each batch of rows needs.


class _Batches(xgb.DataIter):
    """Feeds rows to XGBoost a part at a time.

    A large fold is never copied whole. The `hidden` columns are constant, so that no tree splits on them.
    """

    def __init__(self, rows: MatrixRows, hidden: tuple[int, ...], feature_types: list[str] | None) -> None:
        super().__init__(release_data=True)
        self._rows = rows
        self._hidden = list(hidden)
        self._feature_types = feature_types
        self._start = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        """Hand the next batch to `input_data`, and say whether there was one. `cut` copies rows out as a matrix."""
        if self._start >= self._rows.n_rows:
            return False
        end = self._start + _CELLS_AT_ONCE // self._rows.cells_per_row + 1
        values = self._rows.rows(np.arange(self._start, min(end, self._rows.n_rows))).cut()
        if self._hidden:
            values[:, self._hidden] = 0
        input_data(data=values, feature_types=self._feature_types)
        self._start = end
        return True

    def reset(self) -> None:
        self._start = 0


def cuts_of(fold: Fold, y: Ints, max_bin: int, hidden: tuple[int, ...]) -> Floats:
    """Choose the values at which the fold's trees may split, as a matrix from which XGBoost takes its bins.

    Each column holds its own cuts. A sparse fold gives its training rows instead, with a far row at each end, and
    XGBoost places the cuts. `y` has the labels of all the study's rows.
    """
    encoder = fold.features.encoder
    if encoder.is_sparse:
        return with_far_rows(fold.train.cut())
    y = y[fold.split.train]
    sampled = sample_by_class(y, MOST_ROWS, 0)[0]
    values = fold.train.rows(sampled).cut()
    dates = [position for position, column in enumerate(encoder.columns) if isinstance(column, DateColumn)]
    return cuts_for(values, y[sampled], max_bin, encoder.levels, hidden, dates)


@contextmanager
def matrices(
    fold: Fold, y: Ints, max_bin: int, threads: int, hidden: tuple[int, ...]
) -> Iterator[tuple[xgb.DMatrix, xgb.DMatrix]]:
    """Lend out the fold's training and held-out matrices, for the length of a `with` block.

    Both are the borrower's alone, since XGBoost changes them in use. The fold's cache keeps the cuts for each `max_bin`
    and `hidden`, with the pairs of matrices that are idle. A new pair is built only if none is idle.
    """
    types = fold.features.encoder.feature_types
    options: dict[str, Any] = {"enable_categorical": True, "nthread": threads}

    def binned(rows: MatrixRows, reference: xgb.DMatrix) -> xgb.DMatrix:
        return xgb.QuantileDMatrix(_Batches(rows, hidden, types), ref=reference, max_bin=max_bin, **options)

    with fold.cache.setdefault("lock", threading.Lock()):
        binnings = fold.cache.setdefault("matrices", {})
        if (max_bin, hidden) not in binnings:
            if len(binnings) >= _MOST_BINNINGS:
                binnings.popitem()
            cuts = cuts_of(fold, y, max_bin, hidden)
            reference = xgb.QuantileDMatrix(cuts, feature_types=types, max_bin=max_bin, **options)
            binnings[max_bin, hidden] = (reference, [])
        reference, idle = binnings[max_bin, hidden]
        if idle:
            train, held = idle.pop()
        elif fold.held.n_rows * fold.held.cells_per_row > _MOST_PLAIN_HELD_CELLS:
            train = binned(fold.train, reference)
            held = binned(fold.held, train)
        else:
            train = binned(fold.train, reference)
            held = xgb.DMatrix(fold.held.cut(), feature_types=types, **options)
    try:
        yield train, held
    finally:
        if fold.is_reused:
            idle.append((train, held))
