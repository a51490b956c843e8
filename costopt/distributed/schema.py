"""How a Dask table's columns are read, settled from all the partitions so that none is read in its own way."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd

from costopt._base.ceilings import MAX_LEVELS
from costopt._base.numbers import UNKNOWN, NumberFormat, may_be_text, telling_cells, written_cells
from costopt._base.tables import CellError, is_partitioned
from costopt._base.wording import COLUMN_TYPES
from costopt.data.dataset import Dataset
from costopt.data.features.encoding import too_large
from costopt.data.schema.column_types import CategoryColumn, ColumnType, NumberColumn, Quantity, TextColumn
from costopt.data.schema.schema import Schema
from costopt.decisions.costs.matrix import CostMatrix, cost_array
from costopt.distributed.table import Part, Partitions, no_rows_of, stacked
from costopt.model.parts import ModelParts

_MOST_UNREAD = 1_000  # Far more distinct cells than it takes to change a column's kind.
_MOST_PASSES = 5  # Each reads the whole table, and a kind seldom changes twice.


def cells_that_tell(X: Any, tellers: Any = None) -> Any:
    """Lazily, by name: the few cells that settle each of these columns. Only those that may be text are read."""
    columns = list(no_rows_of(X).items())
    tellers = {str(name): telling_cells for name, _ in columns} if tellers is None else tellers
    text = [name for name, column in columns if may_be_text(column) and str(name) in tellers]
    telling = dask.delayed(partial(_telling, tellers), pure=False, traverse=False)
    return telling(*map(telling, X[text].to_delayed() if text else ()))


def _telling(tellers: Any, *parts: Any) -> dict[str, pd.Series]:
    names = parts[0] if parts else ()
    return {str(name): tellers[str(name)](pd.concat([part[name] for part in parts])).astype(object) for name in names}


def reading(model: ModelParts, X: Any, others: Collection[Any] = (), source: NumberFormat = UNKNOWN) -> Any:
    """Lazily, the model with the formats of X's numbers settled."""
    cells = cells_that_tell(X, model.schema.tellers([*model.costs.columns, *others]))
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


@dataclass(frozen=True, eq=False)
class _Findings:
    """By column: its levels, or its extremes and any cells that its kind cannot read, and one missing cell."""

    cells: dict[str, pd.Series]
    all_read: bool

    @classmethod
    def of(cls, schema: Schema, costs: CostMatrix, part: Part) -> "_Findings":
        # A fault in the cost columns is better found before the search.
        cost_array(costs, schema.for_costs(part.X, costs.columns))
        pairs = zip(schema.columns, schema.select(part.X).items(), strict=True)
        found = {own.name: _telling_cells(own, column) for own, (_, column) in pairs}
        return cls({name: cells for name, (cells, _) in found.items()}, all(read for _, read in found.values()))

    @classmethod
    def merged(cls, parts: list["_Findings"]) -> "_Findings":
        cells = {name: _distinct(stacked([part.cells[name] for part in parts])) for name in parts[0].cells}
        return cls(cells, all(part.all_read for part in parts))


def _telling_cells(own: ColumnType, column: pd.Series) -> tuple[pd.Series, bool]:
    if isinstance(own, TextColumn):  # Its words come from the sample.
        return column.iloc[:0], True
    if isinstance(own, CategoryColumn):
        return _distinct(column), True
    if not isinstance(own, Quantity):
        return _distinct(column, _MOST_UNREAD), True
    try:
        values = own.floats(column)
    except CellError as error:
        return _distinct(error.cells, _MOST_UNREAD), False
    missing = np.isnan(values)
    extremes = [] if missing.all() else [np.nanargmin(values), np.nanargmax(values)]
    if extremes and np.abs(values[extremes]).max() > np.finfo(np.float32).max:
        raise too_large([own.name])
    return column.iloc[[*extremes, *np.flatnonzero(missing)[:1]]], True


def _distinct(cells: pd.Series, most: int = 2 * MAX_LEVELS) -> pd.Series:
    """Each value twice at most, which shows whether more than one row has it."""
    is_repeat = cells.duplicated().to_numpy()
    return stacked([cells[~is_repeat].iloc[:most], cells[is_repeat].drop_duplicates().iloc[:most]])


def whole_schema(partitions: Partitions, data: Dataset, ignore: Any, client: Any) -> Schema:
    """If the added cells change a column's kind, other cells matter, and the table is read again."""
    sample, costs = data.table, data.matrix
    fit = partial(Schema.fit, sample, ignore, data.stated, data.amounts)
    schema, added = fit(), []
    for _ in range(_MOST_PASSES):
        added.append(found := partitions.reduce(partial(_Findings.of, schema, costs), _Findings.merged, client))
        levels = {own.name for own in schema.columns if isinstance(own, CategoryColumn)}
        whole = {
            name: stacked([one.cells[name] for one in added[-1:] + added[:-1] * (name not in levels)])
            for name in found.cells
        }
        earlier, schema = schema, fit(fuller=whole)
        if found.all_read and schema.formats == earlier.formats:
            return schema
    unsettled = [one.name for one, other in zip(schema.columns, earlier.columns, strict=True) if one != other]
    raise ValueError(f"The partitions disagree on the kind of {unsettled}. State it in " + COLUMN_TYPES + ".")
