"""A model's answers for a Dask DataFrame, which are worked out partition by partition when they are asked for."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd

from costopt._base.labels import Label
from costopt.distributed.table import Part, Partitions, no_rows_of


def lazily(method: Any, classes: Sequence[Label], X: Any) -> Any:
    """A Dask Series or DataFrame with X's index and partitions. Missing columns are found at once."""
    answer = partial(_answer, method, classes)
    sent = dask.delayed(answer, pure=False, traverse=False)
    return X.map_partitions(_call, sent, meta=answer(no_rows_of(X)))


def _call(X: pd.DataFrame, answer: Callable[[pd.DataFrame], Any]) -> Any:
    return answer(X)


def _answer(method: Any, classes: Sequence[Label], X: pd.DataFrame) -> Any:
    found = method(X)
    if found.ndim == 1:
        return pd.Series(found, X.index, found.dtype, "decision")
    return found if isinstance(found, pd.DataFrame) else pd.DataFrame(found, X.index, list(classes))


def partitioned_score(score: Any, X: Any, y: Any, sample_weight: Any) -> float:
    total, weight = Partitions(X, y, sample_weight).reduce(partial(_total_score, score), partial(np.sum, axis=0))
    return float(total / weight)


def _total_score(score: Any, part: Part) -> Any:
    weight = len(part.X) if part.weights is None else part.weights.sum()
    return np.array([score(part.X, part.y, part.weights) * weight, weight])
