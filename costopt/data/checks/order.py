"""Values that match X's rows by position, though their index says otherwise."""

from typing import Any

import numpy as np
import pandas as pd


def misordered(X: Any, /, **given: Any) -> list[str]:
    """A caution for each Series, by its role, whose index is X's in another order."""
    counts = {role: _n_misplaced(X, values) for role, values in given.items()}
    return [
        f"The index of {role} is X's in another order: {count:,} of its {len(X):,} values are in another row's place. "
        "They were matched by position. To match by index pass its .loc[X.index], or if the order is right its "
        ".to_numpy()."
        for role, count in counts.items()
        if count
    ]


def _n_misplaced(X: Any, values: Any) -> int:
    if not isinstance(X, pd.DataFrame) or not isinstance(values, pd.Series | pd.DataFrame):
        return 0
    if len(values) != len(X) or values.index.equals(X.index):
        return 0
    labels = np.concatenate([one.index.to_flat_index().to_numpy(object) for one in (X, values)])
    own, other = np.split(pd.factorize(labels)[0], 2)
    by_own, by_other = np.argsort(own, kind="stable"), np.argsort(other, kind="stable")
    is_harmless = values.iloc[by_own].reset_index(drop=True).equals(values.iloc[by_other].reset_index(drop=True))
    return 0 if is_harmless or (own[by_own] != other[by_other]).any() else int((own != other).sum())
