"""Short digests of a study's data, the same on every machine and under every supported library."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_MOST_HASHED_ROWS = 200_000  # Enough to tell a share of repeats, in a bounded time.


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Hashes of the training rows, kept in memory only. `repeated` is the share of them that equal another."""

    hashes: NDArray[np.uint64]
    repeated: float

    @classmethod
    def of(cls, features: Any) -> "TrainingRows":
        hashes = _row_hashes(features)
        return cls(hashes, float(pd.Series(hashes).duplicated(keep=False).mean()) if len(hashes) else 0.0)

    def are_among(self, features: Any) -> bool:
        """Whether far more of these rows are training rows than new rows would be."""
        hashes = _row_hashes(features)
        return (
            bool(len(hashes)) and np.isin(hashes, self.hashes).mean() > self.repeated + (1 - self.repeated) / 4 + 0.02
        )


def _row_hashes(table: Any) -> NDArray[np.uint64]:
    with suppress(TypeError, AttributeError):  # Sparse matrices, and columns of lists, go without.
        return pd.util.hash_pandas_object(table.iloc[:_MOST_HASHED_ROWS], index=False).to_numpy()
    return np.empty(0, np.uint64)


def fingerprint(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, pd.DataFrame):
            digest.update(fingerprint(*(_of_column(column) for _, column in part.items())).encode())
        elif isinstance(part, np.ndarray):
            wide = part.astype("<i8", copy=False) if part.dtype.kind in "biu" else part
            digest.update(str(part.shape).encode())
            digest.update(np.ascontiguousarray(wide).data)
        elif hasattr(part, "indptr"):
            digest.update(fingerprint(part.data, part.indices, part.indptr, part.shape).encode())
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()[:16]


def _of_column(column: pd.Series) -> str:
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
        return fingerprint(np.where(np.isnan(values), np.nan, values))
    # pandas 2 turns a missing cell into the text "nan", and pandas 3 leaves it missing.
    codes, distinct = pd.factorize(column.astype("str").where(column.notna().to_numpy()))
    return fingerprint(codes, distinct.tolist())
