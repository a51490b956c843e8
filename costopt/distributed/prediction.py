"""A model's answers for a Dask DataFrame, which are worked out partition by partition when they are asked for."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from costopt.distributed.marks import as_numbers, reading
from costopt.distributed.table import Part, Partitions, no_rows_of
from costopt.model.parts import ModelParts


def lazily(model: Any, method: str, X: Any) -> Any:
    """A Dask Series or DataFrame with X's index and partitions. Missing columns are found at once."""
    answer, parts = partial(_answer, type(model), method), model.__model_parts__()
    return X.map_partitions(answer, reading(parts, X), meta=answer(no_rows_of(X), parts))


def _answer(kind: Any, method: str, X: pd.DataFrame, parts: ModelParts) -> Any:
    found = getattr(kind(parts), method)(X)
    if found.ndim == 1:
        return pd.Series(found, X.index, found.dtype, "decision")
    return found if isinstance(found, pd.DataFrame) else pd.DataFrame(found, X.index, list(parts.costs.classes))


def partitioned_score(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    parts = model.__model_parts__()
    score = type(model)(reading(parts, X).compute()).score
    sample_weight = as_numbers(sample_weight, parts.schema.numbers(getattr(sample_weight, "name", None)))
    total, weight = Partitions(X, y, sample_weight).reduce(partial(_total_score, score), partial(np.sum, axis=0))
    return float(total / weight)


def _total_score(score: Any, part: Part) -> Any:
    weight = len(part.X) if part.weights is None else part.weights.sum()
    return np.array([score(part.X, part.y, part.weights) * weight, weight])
