"""The marks of numbers held as text, settled from all the partitions so that none is read in a way of its own."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import dask
import pandas as pd

from costopt._base.numbers import UNKNOWN, NumberFormat, may_be_text, telling_cells, written_cells
from costopt._base.tables import is_partitioned
from costopt.data.schema.column_types import NumberColumn
from costopt.distributed.table import no_rows_of
from costopt.model.parts import ModelParts


def cells_that_tell(X: Any, names: Collection[str] | None = None) -> Any:
    """Lazily, by name: the few cells that settle each of these columns. Only those that may be text are read."""
    columns = no_rows_of(X).items()
    text = [name for name, column in columns if may_be_text(column) and (names is None or str(name) in names)]
    return dask.delayed(_telling)(*map(dask.delayed(_telling), X[text].to_delayed() if text else ()))


def _telling(*parts: Any) -> dict[str, pd.Series]:
    names = parts[0] if parts else ()
    return {str(name): telling_cells(pd.concat([part[name] for part in parts])).astype(object) for name in names}


def reading(model: ModelParts, X: Any, others: Collection[Any] = (), source: NumberFormat = UNKNOWN) -> Any:
    """Lazily, the model with the formats of X's numbers settled."""
    names = {own.name for own in model.schema.columns if isinstance(own, NumberColumn)}
    cells = cells_that_tell(X, {*names, *map(str, [*model.costs.columns, *others])})
    return dask.delayed(_reading)(dask.delayed(model, pure=False, traverse=False), cells, source)


def _reading(model: ModelParts, cells: dict[str, pd.Series], source: NumberFormat) -> ModelParts:
    return model.with_schema(model.schema.reading(source, cells))


def as_numbers(weights: Any, own: NumberColumn, client: Any = None) -> Any:
    """Weights that are a Dask Series of text, as numbers."""
    if not is_partitioned(weights) or weights.ndim != 1:
        return weights
    for cells in cells_that_tell(weights.to_frame()).compute(scheduler=client).values():
        own = replace(own, given=own.given.settled(written_cells(cells), own.written))
        return weights.map_partitions(_floats, own.floats, meta=(weights.name, float))
    return weights


def _floats(cells: pd.Series, read: Any) -> pd.Series:
    return pd.Series(read(cells, is_money=True), cells.index, name=cells.name)
