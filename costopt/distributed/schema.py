"""How a Dask table's columns are read, settled from all the partitions so that none is read in its own way.

The partitions decide nothing. Each gives the few cells that could change a column's type, and the same readers as for
any other table decide from those.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd

from costopt._base.ceilings import MAX_LEVELS
from costopt._base.numbers import UNKNOWN, NumberFormat, may_be_text, telling_cells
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
_MOST_LEVELS = 2 * MAX_LEVELS  # Enough to show that a column has more levels than are allowed.
_MOST_PASSES = 5  # Each reads the whole table, and a kind seldom changes twice.


def cells_that_tell(X: Any, tellers: Any = None) -> Any:
    """Lazily, a dict with a few cells of each column of text, which show how its numbers or dates are written.

    For example, "1.000" could be one or a thousand, and a cell "2.000.000" in any partition tells which. `tellers` is a
    dict from a column's name to the function that picks such cells from a Series, and other columns are left out. By
    default, every column is taken for numbers.
    """
    columns = list(no_rows_of(X).items())
    if tellers is None:
        tellers = {str(name): telling_cells for name, _ in columns}
    text_names = [name for name, cells in columns if may_be_text(cells) and str(name) in tellers]
    partitions = X[text_names].to_delayed() if text_names else []

    pick = dask.delayed(partial(_picked_cells, tellers), pure=False, traverse=False)
    picked_by_partition = [pick(partition) for partition in partitions]
    return pick(*picked_by_partition)


def _picked_cells(tellers: Any, *parts: Any) -> dict[str, pd.Series]:
    """By name, the cells that each column's teller picks. A part is a partition, or what this function gave for one."""
    if not parts:
        return {}
    picked = {}
    for name in parts[0]:
        cells = pd.concat([part[name] for part in parts])
        picked[str(name)] = tellers[str(name)](cells).astype(object)
    return picked


def reading(model: ModelParts, X: Any, others: Collection[Any] = (), source: NumberFormat = UNKNOWN) -> Any:
    """Lazily, a copy of the model that reads numbers and dates as they are written in the whole of X.

    `others` names further columns in which numbers are wanted. `source` is what the flags say of the numbers.
    """
    cells = cells_that_tell(X, model.schema.tellers([*model.costs.columns, *others]))
    lazy_model = dask.delayed(model, pure=False, traverse=False)
    return dask.delayed(_with_settled_formats)(lazy_model, cells, source)


def _with_settled_formats(model: ModelParts, cells: dict[str, pd.Series], source: NumberFormat) -> ModelParts:
    return model.with_schema(model.schema.reading(source, cells))


def as_numbers(weights: Any, number_type: NumberColumn, client: Any = None) -> Any:
    """Weights as numbers, if they are a Dask Series of text. Anything else stays as it is.

    `number_type` reads them, once all the partitions have shown which sign is the decimal one.
    """
    if not is_partitioned(weights) or weights.ndim != 1:
        return weights
    cells_by_name = cells_that_tell(weights.to_frame()).compute(scheduler=client)
    if not cells_by_name:
        return weights
    (cells,) = cells_by_name.values()
    return weights.map_partitions(_floats, number_type.settled(cells).floats, meta=(weights.name, float))


def _floats(cells: pd.Series, read: Any) -> pd.Series:
    """One partition's weights as floats. As for money, a cell with two readings, such as "1.000", is refused."""
    return pd.Series(read(cells, is_money=True), index=cells.index, name=cells.name)


def whole_schema(partitions: Partitions, data: Dataset, ignore: Any, client: Any) -> Schema:
    """The schema of the whole table, from its sample in `data` and a few cells of each partition.

    A pass over the table collects the cells that could change each column's type: a number's least and greatest, each
    level of a category, and any that cannot be read. The schema is then fitted again, with those as its `fuller` cells.

    If that changes how a column is read, other cells matter, and there is another pass. For example, a column that is
    empty in the sample may turn out to hold categories, whose levels must then be collected.
    """
    fit = partial(Schema.fit, data.table, ignore, data.stated, data.amounts)
    schema = fit()
    earlier_passes: list[_Findings] = []
    for _ in range(_MOST_PASSES):
        findings = partitions.reduce(partial(_Findings.of, schema, data.matrix), _Findings.merged, client)
        earlier_schema = schema
        schema = fit(fuller=_cells_of_all_passes(earlier_schema, findings, earlier_passes))
        if findings.all_read and schema.formats == earlier_schema.formats:
            return schema
        earlier_passes.append(findings)

    pairs = zip(schema.columns, earlier_schema.columns, strict=True)
    unsettled_names = [column.name for column, earlier_column in pairs if column != earlier_column]
    raise ValueError(f"The partitions disagree on the kind of {unsettled_names}. State it in " + COLUMN_TYPES + ".")


@dataclass(frozen=True, eq=False)
class _Findings:
    """What was learnt by reading some partitions with a schema that may still be wrong."""

    cells: dict[str, pd.Series]  # By column, the cells that could change its type.
    all_read: bool  # Whether the schema could read every cell.

    @classmethod
    def of(cls, schema: Schema, costs: CostMatrix, part: Part) -> "_Findings":
        """The findings in one partition."""
        # The costs are worked out only so that a fault in their columns is raised before the search.
        cost_array(costs, schema.for_costs(part.X, costs.columns))
        telling = {}
        all_read = True
        for column, (_, cells) in zip(schema.columns, schema.select(part.X).items(), strict=True):
            try:
                telling[column.name] = _telling_cells(column, cells)
            except CellError as error:
                telling[column.name] = _each_twice_at_most(error.cells, _MOST_UNREAD)
                all_read = False
        return cls(telling, all_read)

    @classmethod
    def merged(cls, parts: list["_Findings"]) -> "_Findings":
        """The findings of several partitions together."""
        telling = {}
        for name in parts[0].cells:
            cells = stacked([part.cells[name] for part in parts])
            # Numbers give three cells for each partition, so it takes over 30,000 partitions to lose an extreme here.
            telling[name] = _each_twice_at_most(cells, _MOST_LEVELS)
        return cls(telling, all(part.all_read for part in parts))


def _cells_of_all_passes(schema: Schema, latest: _Findings, earlier_passes: list[_Findings]) -> dict[str, pd.Series]:
    """By column, the cells that the passes have found so far.

    For categories, the latest pass has every level. Cells of an earlier one would count a row twice.
    """
    cells = {}
    for column in schema.columns:
        passes = [latest] if isinstance(column, CategoryColumn) else [latest, *earlier_passes]
        cells[column.name] = stacked([findings.cells[column.name] for findings in passes])
    return cells


def _telling_cells(column: ColumnType, cells: pd.Series) -> pd.Series:
    """The cells of a partition that could change this type. It raises `CellError` if it cannot read them all."""
    if isinstance(column, TextColumn):  # Its words come from the sample.
        return cells.iloc[:0]
    if isinstance(column, CategoryColumn):
        return _each_twice_at_most(cells, _MOST_LEVELS)
    if isinstance(column, Quantity):
        return _extremes_and_a_gap(column, cells)
    return _each_twice_at_most(cells, _MOST_UNREAD)


def _extremes_and_a_gap(column: Quantity, cells: pd.Series) -> pd.Series:
    """The least cell, the greatest, and one missing cell, as far as there are any."""
    values = column.floats(cells)
    is_missing = np.isnan(values)
    first_gap = np.flatnonzero(is_missing)[:1]
    if is_missing.all():
        return cells.iloc[first_gap]
    extremes = [np.nanargmin(values), np.nanargmax(values)]
    if np.abs(values[extremes]).max() > np.finfo(np.float32).max:
        raise too_large([column.name])
    return cells.iloc[[*extremes, *first_gap]]


def _each_twice_at_most(cells: pd.Series, most_values: int) -> pd.Series:
    """Each value once, and a second time if it repeats, which shows whether more than one row has it.

    So a, b, a, a gives a, b, a. The first cells are cut to `most_values`, and so are the second.
    """
    is_repeat = cells.duplicated().to_numpy()
    first_cells = cells[~is_repeat].iloc[:most_values]
    second_cells = cells[is_repeat].drop_duplicates().iloc[:most_values]
    return stacked([first_cells, second_cells])
