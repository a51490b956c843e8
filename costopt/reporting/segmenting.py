"""Which segment each row is in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints

MISSING = "(missing)"
# A column with more distinct values is a measurement, and is cut. Whole numbers may be codes, such as days or shops.
_MOST_FRACTIONS, _MOST_WHOLE_NUMBERS = 20, 50
_N_PARTS = 5
_MOST_SEGMENTS = 1000  # More means that an identifier was given by mistake.


@dataclass(frozen=True, eq=False)
class Fifths:
    """A measurement's segments. An infinity, or a value that over a fifth of the rows share, stands `apart`."""

    apart: Floats
    edges: Floats

    @classmethod
    def of(cls, counts: pd.Series) -> "Fifths | None":
        """From what `number_counts` gives, which can be added up over partitions."""
        values, sizes = counts.index.to_numpy(float), counts.to_numpy(int)
        is_finite, is_common = np.isfinite(values), sizes * _N_PARTS > sizes.sum()
        if is_finite.sum() <= (_MOST_FRACTIONS if (values[is_finite] % 1).any() else _MOST_WHOLE_NUMBERS):
            return None
        is_cut, n_parts = is_finite & ~is_common, max(_N_PARTS - int(is_common.sum()), 2)
        ends = np.cumsum(sizes[is_cut])
        ranks = np.arange(n_parts + 1) * (ends[-1] - 1) / n_parts
        below, above = (values[is_cut][np.searchsorted(ends, one(ranks), "right")] for one in (np.floor, np.ceil))
        return cls(values[~is_cut], np.unique(below + (above - below) * (ranks % 1)))

    def __call__(self, column: pd.Series) -> pd.Series:
        values = column.to_numpy(float, na_value=np.nan)
        parts = pd.cut(self.edges, self.edges, include_lowest=True).categories
        # pandas can begin the first part at 0.0009999999999999454.
        parts = [pd.Interval(float(f"{part.left:.15g}"), float(part.right)) for part in parts]
        codes = np.searchsorted(self.edges[1:-1], values)
        for position, value in enumerate(self.apart):
            codes[values == value] = len(parts) + position
        labels = pd.Index([*parts, *(int(one) if one.is_integer() else one for one in self.apart.tolist())])
        cut = pd.Categorical.from_codes(np.where(np.isnan(values), -1, codes), labels)
        in_order = cut.reorder_categories(labels[np.argsort([*self.edges[1:], *self.apart])])
        return pd.Series(in_order, column.index, name=column.name)


def number_counts(column: pd.Series, counts: Ints | None = None) -> pd.Series:
    """How many rows have each value, or none if the column does not hold numbers. A row may stand for `counts`."""
    if (numbers := column.infer_objects()).dtype.kind not in "iuf":
        return pd.Series([], pd.Index([], dtype=float), int)
    sizes = pd.Series(np.ones(len(numbers), int) if counts is None else counts)
    return sizes.groupby(numbers.to_numpy(float, na_value=np.nan)).sum()


def segments_of(columns: list[pd.Series], counts: Ints | None) -> tuple[Ints, pd.Index]:
    """Each row's position among the segments, and those. Several columns are crossed."""
    codes, labels = zip(*(_levels(column, counts) for column in columns), strict=True)
    crossed = codes[0]
    for more, own in zip(codes[1:], labels[1:], strict=True):
        crossed = pd.factorize(crossed * len(own) + more, sort=True)[0]
    _, firsts, crossed = np.unique(crossed, return_index=True, return_inverse=True)
    require_few_segments(len(firsts))
    found = [[own[code] for code in each[firsts]] for own, each in zip(labels, codes, strict=True)]
    levels = [pd.Index(own, name=one.name, tupleize_cols=False) for own, one in zip(found, columns, strict=True)]
    return crossed, levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)


def _levels(column: pd.Series, counts: Ints | None) -> tuple[Ints, list[Any]]:
    if fifths := Fifths.of(number_counts(column, counts)):
        column = fifths(column)
    try:
        codes, labels = pd.factorize(column, sort=True)
    except TypeError:  # Values that have no order among them.
        codes, labels = pd.factorize(column)
    blank = [at for at, label in enumerate(labels) if isinstance(label, str) and label.strip() in ("", MISSING)]
    return np.where(np.isin(codes, [-1, *blank]), len(labels), codes), [*labels, MISSING]


def require_few_segments(n_segments: int) -> None:
    if n_segments > _MOST_SEGMENTS:
        raise ValueError(f"by has {n_segments:,} different values. Put them into {_MOST_SEGMENTS:,} segments or fewer.")


def segment_name(label: Any) -> str:
    return ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
