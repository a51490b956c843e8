"""One fold's rows and its XGBoost matrices, which are built once and lent to one trial at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost as xgb

from costopt._base.arrays import Floats, Ints
from costopt._base.tables import take_rows
from costopt.data.features.encoding import Values, hiding
from costopt.data.features.preprocessing import Features
from costopt.data.sampling import sample_by_class
from costopt.data.splits import Split

# A DMatrix predicts faster, but takes 8 bytes a cell where a QuantileDMatrix takes 1.
_MOST_PLAIN_HELD_CELLS = 4e6
_MOST_BIN_COUNTS = 4  # The folds' own and the looks', each with and without the time. Each holds a copy of the rows.


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of a matrix. Folds share one matrix and cut their rows from it only while they need them."""

    values: Values
    positions: Ints | None = None

    def cut(self) -> Values:
        return self.values if self.positions is None else take_rows(self.values, self.positions)


class _TrainingMatrix(xgb.QuantileDMatrix):
    """Boosting asks for these three every round. Native code would answer, and each such call hands the GIL over."""

    def __init__(self, values: Values, **options: Any) -> None:
        self._n_rows, self._types = values.shape[0], options["feature_types"]
        super().__init__(values, **options)

    def num_row(self) -> int:
        return int(self._n_rows)

    feature_names: Any = vars(xgb.DMatrix)["feature_names"].getter(lambda self: None)
    feature_types: Any = vars(xgb.DMatrix)["feature_types"].getter(lambda self: self._types)


@dataclass(eq=False)
class _Binned:
    reference: xgb.QuantileDMatrix
    idle: list[tuple[xgb.QuantileDMatrix, xgb.DMatrix]]


class Fold:
    """`multiples` says how many rows each training row stands for, if they are a sample."""

    def __init__(
        self, split: Split, features: Features, train: Rows, held: Rows, multiples: Floats | None = None
    ) -> None:
        self.split, self.features, self.train, self.held, self.multiples = split, features, train, held, multiples
        self._binned: dict[tuple[int, tuple[int, ...]], _Binned] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # XGBoost's matrices cannot be pickled, so each process builds its own.
        return Fold, (self.split, self.features, self.train, self.held, self.multiples)

    @property
    def size(self) -> int:
        """The number of training rows before any sampling."""
        return len(self.split.train) if self.multiples is None else round(float(self.multiples.sum()))

    def weights(self, given: Floats | None) -> Floats:
        """Those of the training rows, from those of all the rows."""
        own = np.ones(len(self.split.train)) if given is None else given[self.split.train]
        return own if self.multiples is None else own * self.multiples

    def sampled(self, n_rows: int, y: Ints, seed: int) -> "Fold":
        """This fold with about `n_rows` training rows."""
        if n_rows >= len(self.split.train):
            return self
        kept, multiples = sample_by_class(y[self.split.train], n_rows, seed)
        multiples = multiples if self.multiples is None else multiples * self.multiples[kept]
        rows = Rows(self.train.values, kept if self.train.positions is None else self.train.positions[kept])
        return Fold(Split(self.split.train[kept], self.split.held), self.features, rows, self.held, multiples)

    @contextmanager
    def matrices(
        self, max_bin: int, threads: int, hidden: tuple[int, ...] = ()
    ) -> Iterator[tuple[xgb.DMatrix, xgb.DMatrix]]:
        """The training and held-out matrices. Both are the borrower's alone, since XGBoost changes them in use.

        The `hidden` columns are constant in training, so that no tree splits on them.
        """
        types = self.features.encoder.feature_types
        options = {"feature_types": types, "enable_categorical": True, "nthread": threads}
        with self._lock:
            if (key := (max_bin, hidden)) not in self._binned:
                if len(self._binned) >= _MOST_BIN_COUNTS:
                    del self._binned[next(reversed(self._binned))]
                first = self._pair(max_bin, hidden, options)
                self._binned[key] = _Binned(first[0], [first])
            binned = self._binned[key]
            pair = binned.idle.pop() if binned.idle else self._pair(max_bin, hidden, options, binned.reference)
        try:
            yield pair
        finally:
            binned.idle.append(pair)

    def release(self) -> None:
        """Free the matrices. They are built again if a trial asks for them."""
        with self._lock:
            self._binned.clear()

    def _pair(
        self,
        max_bin: int,
        hidden: tuple[int, ...],
        options: dict[str, Any],
        reference: xgb.QuantileDMatrix | None = None,
    ) -> tuple[xgb.QuantileDMatrix, xgb.DMatrix]:
        train = _TrainingMatrix(hiding(self.train.cut(), hidden), ref=reference, max_bin=max_bin, **options)
        values = self.held.cut()
        if values.size > _MOST_PLAIN_HELD_CELLS:
            return train, xgb.QuantileDMatrix(hiding(values, hidden), ref=train, max_bin=max_bin, **options)
        return train, xgb.DMatrix(values, **options)
