"""Reads a column of X that costs are worked out from."""

from typing import Any

import numpy as np

from costopt._base.arrays import Floats
from costopt._base.ceilings import MAX_COST
from costopt._base.labels import did_you_mean
from costopt._base.numbers import read_numbers
from costopt._base.tables import CellError, as_table, column_names, column_of


def read_cost_column(X: Any, name: str | int, n_rows: int | None) -> Floats:
    """The column as floats. It must have a finite number in every row, and `n_rows` rows if that is given."""
    column = column_of(X, name)
    if column is None:
        hint = did_you_mean(name, column_names(as_table(X)))
        if any(sign in str(name) for sign in "+*/"):
            hint += " For arithmetic, use a Formula."
        raise ValueError(f"The cost column {name!r} is not in X. Add it, or correct its name in the cost matrix.{hint}")
    if n_rows is not None and len(column) != n_rows:
        raise ValueError(f"X has {len(column)} rows, but {n_rows} are being costed. They match by position.")
    if column.dtype.kind in "mM":
        raise ValueError(f"The cost column {name!r} holds dates or durations. Convert it to numbers.")

    values, _ = read_numbers(column)
    is_usable = np.abs(values) <= MAX_COST  # This is false for NaN too.
    wrong_rows = np.flatnonzero(~is_usable)
    if len(wrong_rows):
        first_cell = column.iloc[wrong_rows[:1]].tolist()[0]
        is_too_large = np.isfinite(values[wrong_rows[0]])
        wanted = f"numbers no larger than {MAX_COST:g}" if is_too_large else "finite numbers"
        raise CellError(
            f"The cost column {name!r} must hold {wanted}, but {len(wrong_rows)} rows do not: position "
            f"{wrong_rows[0]} holds {first_cell!r}. Fill in or drop those rows.",
            cells=column.iloc[wrong_rows],
            held="costs",
        )
    return values
