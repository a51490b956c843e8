"""Signs, in a column of dates, that rows come in time and that the folds ignore it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri

from costopt._base.arrays import Floats, Ints, mean, take
from costopt._base.labels import Label
from costopt._base.tables import Table, column_of
from costopt._base.wording import Advice
from costopt.data.schema.column_types import DAY, ColumnType, DateColumn
from costopt.data.schema.type_inference import Inference
from costopt.data.timeline import TimeColumn
from costopt.decisions.intervals import amount, effective_rows, percent

_PERIODS = 5
_CHANCE = 1e-4  # Of calling one steady figure moving. A table has several figures, and may have several dates.
_LEAST_RATIO = 1.5  # Of the highest period to the lowest. A smaller move costs little, however sure it is.
# Risk moves along a day of birth as it does with age. Adults' births span more years than a table's events do.
_BIRTH, _MOST_YEARS = re.compile(r"(?i)birth|(dob|born)($|[\W_])"), 30
_CELLS_TRIED = 100  # They spare an ignored column of ids or of text the full reading.
_MOST_EARLY = 0.25  # Rows that are sorted by the day, or that arrive a little late, stay well below this share.


@dataclass(frozen=True, eq=False)
class Figure:
    """Something to average over `rows`. A cost is judged by its part above `floor`, and a share by its odds."""

    words: str
    rows: Ints
    values: Floats
    weights: Floats | None
    groups: Any
    floor: Floats | None = None


def class_shares(y: Ints, classes: Sequence[Label], weights: Floats | None, groups: Any) -> list[Figure]:
    counts = np.bincount(y)
    watched = np.argsort(counts)[: 1 if len(counts) == 2 else None]
    return [Figure(f"The share of {classes[at]!r}", np.arange(len(y)), y == at, weights, groups) for at in watched]


def event_dates(table: Table, types: Mapping[str, ColumnType]) -> dict[TimeColumn, Floats]:
    """The seconds in each column that may say when its rows happened. A column without a type is tried too."""
    found = {}
    for name in map(str, table.columns) if isinstance(table, pd.DataFrame) else ():
        own = types.get(name) or _type_of(column_of(table, name), name)
        if isinstance(own, DateColumn) and not _BIRTH.search(name):
            times = own.floats(column_of(table, name))
            # `time` needs a date in every row, so a column that many rows lack is something else.
            if np.isnan(times).mean() < 0.1 and np.ptp(np.nanquantile(times, (0.1, 0.9))) < _MOST_YEARS * 365 * DAY:
                found[TimeColumn(own)] = times
    return found


def _type_of(cells: pd.Series, name: str) -> ColumnType | None:
    cells = cells.astype(object) if isinstance(cells.dtype, pd.CategoricalDtype) else cells
    with suppress(ValueError, TypeError):  # An ignored column may hold anything.
        if cells.dtype.kind in "OM" and Inference(cells.dropna()[:_CELLS_TRIED], name).decide().kind == "date":
            return Inference(cells, name).decide()
    return None


def drifting(dates: Mapping[TimeColumn, Floats], figures: Sequence[Figure]) -> list[str]:
    """A caution for the figure that moves most surely, if any clearly does."""
    moves = [move for column, times in dates.items() for one in figures if (move := _move(column, times, one))]
    return [max(moves)[1]] if moves else []


def _move(column: TimeColumn, times: Floats, figure: Figure) -> tuple[float, str] | None:
    dated = np.flatnonzero(~np.isnan(times[figure.rows]))
    times, values = times[figure.rows][dated], figure.values[dated].astype(float)
    if not len(values) or not np.ptp(values):
        return None
    weights = np.ones(len(dated)) if figure.weights is None else figure.weights[dated]
    period = pd.factorize((pd.Series(times).rank() * _PERIODS // (len(times) + 1)).to_numpy(), sort=True)[0]
    totals = np.bincount(period, weights).astype(float)
    means, overall = np.bincount(period, weights * values) / totals, mean(values, weights)
    explained = mean((means - overall) ** 2, totals) / mean((values - overall) ** 2, weights)
    statistic = explained * effective_rows(values, weights, take(figure.groups, dated))  # Pearson's chi-squared.
    ends = sorted([means.argmin(), means.argmax()])
    low, high = means.min(), means.max()
    if figure.floor is None:
        is_large = high * (1 - low) > _LEAST_RATIO * low * (1 - high)
    else:
        floor = min(mean(figure.floor[dated], weights), low)
        is_large = high - floor > _LEAST_RATIO * (low - floor)
    if not is_large or len(means) < 2 or statistic < chdtri(len(means) - 1, _CHANCE):
        return None
    shown = percent if figure.floor is None else amount
    starts, sizes = column.shown(pd.Series(times).groupby(period).min()), np.bincount(period)
    first, second = (f"{shown(means[at])} in the {sizes[at]:,} rows from {starts[at]:%Y-%m-%d}" for at in ends)
    return statistic, (
        f"{figure.words} drifts along {column.name!r}: it is {first}, and {second}. The estimate is for a mix of all "
        "those times, so the next period may cost far more. " + _cure(column)
    )


def unsorted(dates: Mapping[TimeColumn, Floats], splits: Sequence[tuple[Ints, Ints]]) -> list[str]:
    """For folds that take the rows to be in time order: a caution if no column of dates bears that out."""

    def n_early(times: Floats) -> int:
        """Held-out rows that lie before a tenth or more of their training rows."""
        known = ((times[train][np.isfinite(times[train])], times[held]) for train, held in splits)
        return sum(int((held < np.quantile(train, 0.9)).sum()) for train, held in known if len(train))

    counts, n_held = {column: n_early(times) for column, times in dates.items()}, sum(len(held) for _, held in splits)
    if not counts or min(counts.values()) <= _MOST_EARLY * n_held:
        return []
    column = min(counts, key=lambda one: counts[one])
    return [
        f"TimeSeriesSplit takes the rows to be in time order, but they are not sorted by {column.name!r}: "
        f"{counts[column]:,} of the {n_held:,} held-out rows were judged by a model of later ones. "
        + _cure(column, " and a number for cv")
    ]


def _cure(column: TimeColumn, more: str = "") -> str:
    option = Advice(f"time={column.name!r} (or --time-order){more}", f"--time-order {column.name!r}")
    return "If that column says when each row happened, pass " + option + "."
