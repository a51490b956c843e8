"""One fold's rows and its XGBoost matrices, which are built once and lent to one trial at a time."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xgboost as xgb

from costopt.data.encoding import Values
from costopt.data.preprocessing import Features
from costopt.data.splits import Split
from costopt.decisions.arrays import Ints

# A DMatrix predicts faster, but takes 8 bytes a cell where a QuantileDMatrix takes 1.
_MOST_PLAIN_HELD_CELLS = 4e6
_MOST_BIN_COUNTS = 3


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of a matrix. Folds share one matrix and cut their rows from it only while they need them."""

    values: Values
    positions: Ints | None = None

    def cut(self) -> Values:
        return self.values if self.positions is None else self.values[self.positions]


@dataclass(eq=False)
class _Binned:
    reference: xgb.QuantileDMatrix
    held: xgb.DMatrix
    idle: list[xgb.QuantileDMatrix] = field(default_factory=list)


class Fold:
    def __init__(self, split: Split, features: Features, train: Rows, held: Rows) -> None:
        self.split, self.features, self.train, self.held = split, features, train, held
        self._binned: dict[int, _Binned] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # XGBoost's matrices cannot be pickled, so each process builds its own.
        return Fold, (self.split, self.features, self.train, self.held)

    def sampled(self, share: float, y: Ints, seed: int) -> "Fold":
        """This fold with `share` of each class's training rows, and at least one of each."""
        if share >= 1:
            return self
        labels, order = y[self.split.train], np.random.default_rng(seed).permutation(len(self.split.train))
        by_label = [order[labels[order] == label] for label in np.unique(labels)]
        kept = np.sort(np.concatenate([rows[: math.ceil(share * len(rows))] for rows in by_label]))
        rows = Rows(self.train.values, kept if self.train.positions is None else self.train.positions[kept])
        return Fold(Split(self.split.train[kept], self.split.held), self.features, rows, self.held)

    @contextmanager
    def matrices(self, max_bin: int, threads: int) -> Iterator[tuple[xgb.DMatrix, xgb.DMatrix]]:
        """The training and held-out matrices. The first is the borrower's alone, to set labels and weights on."""
        options: dict[str, Any] = {
            "feature_types": self.features.encoder.feature_types,
            "enable_categorical": True,
            "nthread": threads,
        }
        with self._lock:
            if max_bin not in self._binned:
                if len(self._binned) >= _MOST_BIN_COUNTS:
                    del self._binned[next(reversed(self._binned))]
                self._binned[max_bin] = self._bin(max_bin, options)
            binned = self._binned[max_bin]
            if not binned.idle:
                binned.idle.append(
                    xgb.QuantileDMatrix(self.train.cut(), ref=binned.reference, max_bin=max_bin, **options)
                )
            train = binned.idle.pop()
        try:
            yield train, binned.held
        finally:
            binned.idle.append(train)

    def release(self) -> None:
        """Free the matrices. They are built again if a trial asks for them."""
        with self._lock:
            self._binned.clear()

    def _bin(self, max_bin: int, options: dict[str, Any]) -> _Binned:
        train = xgb.QuantileDMatrix(self.train.cut(), max_bin=max_bin, **options)
        values = self.held.cut()
        if values.size > _MOST_PLAIN_HELD_CELLS:
            return _Binned(train, xgb.QuantileDMatrix(values, ref=train, max_bin=max_bin, **options), [train])
        return _Binned(train, xgb.DMatrix(values, **options), [train])
