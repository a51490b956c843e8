"""Rows as the monitor reads them. What `predict` would refuse is an alert here, and counts as missing."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from costopt._base.arrays import Ints, Mask
from costopt._base.labels import encode_labels, one_per_row
from costopt._base.tables import CellError, Table, column_names
from costopt.data.schema.column_types import RawColumn
from costopt.model.parts import ModelParts, Prediction

UNKNOWN = -1  # In place of a class's position, where the outcome is not yet known.
_MOST_LABELS = 1_000  # A column with more is no outcome, and is refused.


class Refusal(NamedTuple):
    """A fault that keeps some cells of a `column` from being read. `what` says it in words, for an alert."""

    column: str | None
    kind: str
    what: str


Refusals = dict[Refusal, Mask]  # Each mask marks the rows that have the fault.


def decided(model: ModelParts, table: Table) -> tuple[Table, Prediction, Refusals]:
    """Decide the rows, after mending any cells and absent columns that `predict` would refuse.

    It gives the mended table, the model's prediction for it, and the rows that had each fault.
    """
    if not isinstance(table, pd.DataFrame):
        return table, model.decide(table), {}
    table = table.set_axis(column_names(table), axis=1).reset_index(drop=True)
    try:
        return table, model.decide(table), {}
    except ValueError:
        if not set(model.needed) & set(table):
            raise
    refusals: Refusals = {}
    readable = {}
    for name in model.needed:
        if name in table:
            readable[name], is_wrong = _readable(model, name, table[name])
            refusal = Refusal(name, "unreadable", f"The column {name!r} has cells that predict refuses")
        else:
            readable[name] = _readable(model, name, pd.Series(np.nan, table.index))[0]
            is_wrong = np.ones(len(table), bool)
            refusal = Refusal(name, "absent", f"The column {name!r} is absent, which predict refuses")
        if is_wrong.any():
            refusals[refusal] = is_wrong
    table = table.assign(**readable)
    return table, model.decide(table), refusals


def _readable(model: ModelParts, name: str, cells: pd.Series) -> tuple[pd.Series, Mask]:
    """Replace each cell that `predict` would refuse with a gap, and give the cells and a mask of those replaced.

    A column that the costs read can have no gap, so it gets its mean in training instead.
    """
    is_cost = name in map(str, model.costs.columns)
    column = model.schema.by_name.get(name)
    if not is_cost and (column is None or isinstance(column, RawColumn)):
        return cells, np.zeros(len(cells), bool)  # costopt does not parse this column, so it refuses no cell.
    try:
        if is_cost or column is None:
            values = model.schema.numbers(name).floats(cells, is_money=True)
        else:
            values = column.parse(cells).astype(float)
    except ValueError as error:
        is_wrong = cells.notna().to_numpy()
        if isinstance(error, CellError):
            is_wrong = cells.index.isin(error.cells.index)
        # An error tells of only one kind of wrong cell, so the others are read again.
        cells, is_also_wrong = _readable(model, name, cells.astype(object).mask(is_wrong))
        return cells, is_wrong | is_also_wrong

    is_wrong = np.abs(values) > np.finfo(np.float32).max  # XGBoost cannot hold a larger number.
    stand_in = np.nan
    if is_cost:
        is_wrong |= np.isnan(values)
        means_by_class = model.averages.means[name]
        stand_in = float(model.averages.shares @ means_by_class)
    if is_wrong.any():
        cells = pd.Series(np.where(is_wrong, stand_in, values))
    return cells, is_wrong


def outcomes_in(model: ModelParts, y: Any, n_rows: int) -> tuple[Ints, Refusals]:
    """The position of each row's class or `UNKNOWN`, and the rows whose outcome is none of the model's classes."""
    if y is None:
        return np.full(n_rows, UNKNOWN), {}
    codes, labels = pd.factorize(pd.Series(one_per_row(y, "y", n_rows)).astype(object))
    # A gap has the code -1, and so takes the extra last entry of these two.
    classes = np.full(len(labels) + 1, UNKNOWN)
    is_foreign = np.zeros(len(labels) + 1, bool)
    for code, label in enumerate(labels):
        try:
            classes[code] = encode_labels([label], model.costs.classes)[0]
        except ValueError:
            if len(labels) > _MOST_LABELS:
                raise
            is_foreign[code] = label != ""
    if not is_foreign.any():
        return classes[codes], {}
    refusal = Refusal(model.target, "new outcomes", "The outcome is none of the model's classes")
    return classes[codes], {refusal: is_foreign[codes]}
