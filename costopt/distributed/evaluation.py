"""A fitted model on a Dask table: its lazy predictions, its score, and the rows of its evaluation."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.tables import column_names, warned
from costopt.decisions.costs.matrix import CostMatrix, check_names
from costopt.decisions.intervals import warn_if_few_groups
from costopt.distributed.schema import as_numbers, reading
from costopt.distributed.segments import Segments
from costopt.distributed.table import Part, Partitions, no_rows_of
from costopt.distributed.tally import Tally
from costopt.model.parts import ModelParts
from costopt.reporting.decided_rows import DecidedRows


def scored_partitions(
    model: ModelParts, X: Any, y: Any, sample_weight: Any, groups: Any, by: Any, charged: CostMatrix | None
) -> tuple[DecidedRows, pd.DataFrame | None]:
    """Decide all the rows, and return them with a frame of each one's segments, or with None if there is no `by`.

    In a large table, rows with the same class, decision and segment come back summed into a few, each with the total
    weight and the mean probabilities and costs of those that it stands for.

    `by` names columns of X, or is a Dask Series or DataFrame. `charged` are costs to charge in place of the model's.
    """
    matrix = charged if charged else model.costs
    weights = _numeric_weights(model, sample_weight)
    if isinstance(by, str | int | list):
        partitions = Partitions(X, y, weights, groups)
        by_names = by
    else:
        partitions = Partitions(X, y, weights, groups, by)
        by_names = None

    model.decide(partitions.empty)  # A missing column is found before any row is read.
    # This copy of the model reads numbers and dates as they are written in the whole of X.
    settled_model = reading(model, X, matrix.columns).compute()
    if charged:
        check_names(charged, column_names(settled_model.schema.inputs.align(partitions.empty)))
    if by is None:
        segments = Segments(settled_model)
    else:
        # This learns from the whole table how each column of `by` is read, and where numbers are cut into ranges.
        segments = Segments.settled(settled_model, by_names, partitions)

    tally = partitions.reduce(partial(Tally.of, settled_model, matrix, segments), Tally.merged)
    rows = tally.decided_rows(
        settled_model, matrix, has_weights=sample_weight is not None, has_groups=groups is not None
    )

    cautions = []
    if model.training_rows:  # Rows that the model was trained on would flatter it.
        cautions = model.training_rows.caution(tally.n_matches, rows.sample.n_rows)
    cautioned_rows = replace(rows, cautions=warned(cautions))
    if groups is not None:
        warn_if_few_groups(rows.sample.weights, rows.sample.groups)

    if by is None:
        return cautioned_rows, None
    return cautioned_rows, segments.as_given(tally.table)  # The segments' columns, under the user's names.


def lazily(model: Any, method: str, X: Any) -> Any:
    """Call a `CostModel`'s method, such as "predict", on each partition of X, without computing anything yet.

    The result is a Dask Series or DataFrame with X's index and partitions.
    """
    parts = model.__model_parts__()
    answer = partial(_answer, type(model), method)
    settled_parts = reading(parts, X)
    no_answers = answer(no_rows_of(X), parts)  # A missing column is found here, and not only when computing.
    return X.map_partitions(answer, settled_parts, meta=no_answers)


def _answer(model_class: Any, method: str, X: pd.DataFrame, parts: ModelParts) -> Any:
    """On a worker: call the method on one partition, and give its result the partition's index."""
    result = getattr(model_class(parts), method)(X)
    if result.ndim == 1:
        return pd.Series(result, index=X.index, dtype=result.dtype, name="decision")
    if isinstance(result, pd.DataFrame):
        return result
    return pd.DataFrame(result, index=X.index, columns=list(parts.costs.classes))


def partitioned_score(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """A `CostModel`'s score on the whole table, which is the weighted mean of its scores on the partitions."""
    parts = model.__model_parts__()
    settled_model = type(model)(reading(parts, X).compute())
    partitions = Partitions(X, y, _numeric_weights(parts, sample_weight))
    total_score, total_weight = partitions.reduce(partial(_score_and_weight, settled_model), partial(np.sum, axis=0))
    return float(total_score / total_weight)


def _score_and_weight(model: Any, part: Part) -> Any:
    """A partition's score times its weight, and that weight. Both can be added up over partitions.

    The weight is above 0, since `reduce` skips a partition that has none.
    """
    weight = len(part.X) if part.weights is None else part.weights.sum()
    return np.array([model.score(part.X, part.y, part.weights) * weight, weight])


def _numeric_weights(model: ModelParts, sample_weight: Any) -> Any:
    """The weights as numbers. If they are text, they are read as the model reads a column of that name."""
    column_type = model.schema.numbers(getattr(sample_weight, "name", None))
    return as_numbers(sample_weight, column_type)
