"""A model's answers for a Dask DataFrame, which are worked out partition by partition when they are asked for."""

from functools import partial
from typing import TYPE_CHECKING, Any

import dask
import numpy as np
import pandas as pd

from costopt.distributed.table import Part, Partitions, no_rows_of

if TYPE_CHECKING:
    from costopt.api.cost_model import CostModel


def lazily(model: "CostModel", method: str, X: Any) -> Any:
    """A Dask Series or DataFrame with X's index and partitions. Missing columns are found at once."""
    empty = _answer(no_rows_of(X), model, method)
    return X.map_partitions(_answer, dask.delayed(model, pure=False, traverse=False), method, meta=empty)


def _answer(X: pd.DataFrame, model: "CostModel", method: str) -> Any:
    answer = getattr(model, method)(X)
    if method == "predict":
        return pd.Series(answer, X.index, answer.dtype, "decision")
    return pd.DataFrame(answer, X.index, list(model.costs.classes)) if method == "predict_proba" else answer


def partitioned_score(model: "CostModel", X: Any, y: Any, sample_weight: Any) -> float:
    total, weight = Partitions(X, y, sample_weight).reduce(partial(_total_score, model), partial(np.sum, axis=0))
    return float(total / weight)


def _total_score(model: "CostModel", part: Part) -> Any:
    weight = len(part.X) if part.weights is None else part.weights.sum()
    return np.array([model.score(part.X, part.y, part.weights) * weight, weight])
