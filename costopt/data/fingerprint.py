"""Short digests of a study's data, the same on every machine and under every supported library."""

import hashlib
from typing import Any

import numpy as np
import pandas as pd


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
