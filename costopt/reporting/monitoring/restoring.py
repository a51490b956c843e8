"""Making up cells for a changed column, so that it looks as it did in training.

A `Change` has some rows' `cells` and `bins`, each bin's `shares` of those rows, and its `gains` since training.
"""

from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Ints, Mask, normalised
from costopt.data.schema.column_types import DurationColumn, RawColumn
from costopt.model.parts import ModelParts
from costopt.model.spreads import MISSING, RARE, LevelSpread, NumberSpread
from costopt.reporting.monitoring.changes import Change


def restored_cells(model: ModelParts, change: Change) -> Any:
    """The column's cells, altered so that they are spread as in training."""
    random = np.random.default_rng(0)
    is_moved, bins = _usual_bins(change, random)
    if isinstance(change.spread, LevelSpread):
        new_cells = _levels_for(model, change.spread, bins, random)
        return np.where(is_moved, new_cells, change.cells.to_numpy(object))
    return _numbers_for(model, change, bins, random)


def _usual_bins(change: Change, random: np.random.Generator) -> tuple[Mask, Ints]:
    """Move random rows from the bins that have too many to those that lack some. Give which moved, and all rows' bins.

    If a bin has 40% of the rows and had 10%, each of its rows moves with a chance of 3 in 4.
    """
    bins = change.bins.copy()
    is_moved = random.random(len(bins)) * change.shares[bins] < change.gains[bins]
    if is_moved.any():
        losses = (-change.gains).clip(0)
        bins[is_moved] = random.choice(change.spread.n_bins, is_moved.sum(), p=normalised(losses))
    return is_moved, bins


def _numbers_for(model: ModelParts, change: Change, bins: Ints, random: np.random.Generator) -> Any:
    """Numbers that fill these bins. They keep the order of the rows' present ones, as after a change of unit."""
    spread = change.spread
    assert isinstance(spread, NumberSpread)
    # These rows have a value both now and in their new bin. Their new bins are dealt out again, in order of value.
    is_filled_in_both = np.maximum(bins, change.bins) < spread.n_bins + MISSING
    filled = np.flatnonzero(is_filled_in_both)
    tie_breaks = random.random(len(filled))
    rising_rows = filled[np.lexsort((tie_breaks, change.values[filled]))]
    ordered_bins = bins.copy()
    ordered_bins[rising_rows] = np.sort(bins[filled])

    typical_values = np.append(spread.typical, np.nan)  # The last bin is for gaps.
    values = np.where(ordered_bins == change.bins, change.values, typical_values[ordered_bins])
    column = model.schema.by_name.get(spread.name)
    if isinstance(column, DurationColumn):
        return pd.to_timedelta(values, "s")
    if isinstance(column, RawColumn) and change.cells.dtype == bool:
        return values.astype(bool)
    return values


def _levels_for(model: ModelParts, spread: LevelSpread, bins: Ints, random: np.random.Generator) -> Any:
    """A cell for each row that falls in the row's bin: a common level, a random rare one, a new one or a gap."""
    levels = np.array(spread.reader(model.schema).levels, object)
    # `cuts` has the codes of the common levels, which have a bin each. Then come the bins for rare, new and missing.
    cells = np.array([*levels[spread.cuts], None, "(a new level)", None], object)[bins]
    rare_levels = np.delete(levels, spread.cuts)
    is_rare = bins == spread.n_bins + RARE
    if len(rare_levels):
        cells[is_rare] = random.choice(rare_levels, is_rare.sum())
    return cells
