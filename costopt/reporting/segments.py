"""A model's decisions by segment of the rows, and by band of risk."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints, mean, take
from costopt._base.wording import significant
from costopt.data.schema.keys import keys_of
from costopt.decisions.constraints.bounds import bind_constraints
from costopt.decisions.intervals import Estimate, cost_interval, share_interval
from costopt.decisions.rule import row_costs
from costopt.decisions.sample import Sample
from costopt.reporting.decided_rows import DecidedRows
from costopt.reporting.limits import missed_limits, widening_for

MISSING = "(missing)"
# A column with more distinct values is a measurement, and is cut. Whole numbers may be codes, such as days or shops.
_MOST_FRACTIONS, _MOST_WHOLE_NUMBERS = 20, 50
_MOST_SMALL = 12  # More whole numbers are cut too, if most of their segments would be too small to compare.
_N_PARTS = 5
_MOST_SEGMENTS = 1000  # More means that an identifier was given by mistake.
FEWEST_ROWS = 50  # In a smaller segment a share is unsure by 14 points or more.
_FEWEST_COUNTED = 10  # A recall or a precision of fewer rows is left out of the gaps.


@dataclass(frozen=True, eq=False)
class Fifths:
    """A measurement's segments. An infinity, or a value that over a fifth of the rows share, stands `apart`."""

    apart: Floats
    edges: Floats
    is_whole: bool

    @property
    def names(self) -> list[str]:
        """With as few digits as tell the edges apart. Each range includes its upper end."""
        if self.is_whole:
            ends = zip([self.edges[0], *self.edges[1:-1] + 1], self.edges[1:], strict=True)
            return [f"{low:.0f}" if low == high else f"{low:.0f} to {high:.0f}" for low, high in ends]
        for digits in range(3, 17):
            if len(set(shown := [significant(one, digits) for one in self.edges[1:-1]])) == len(shown):
                break
        inner = (f"over {low}, up to {high}" for low, high in pairwise(shown))
        return [f"up to {shown[0]}", *inner, f"over {shown[-1]}"] if shown else ["all others"]

    @classmethod
    def of(cls, counts: pd.Series) -> "Fifths | None":
        """From what `number_counts` gives, which can be added up over partitions."""
        values, sizes = counts.index.to_numpy(float), counts.to_numpy(int)
        is_finite, is_common = np.isfinite(values), sizes * _N_PARTS > sizes.sum()
        is_whole, n_values = not (values[is_finite] % 1).any(), is_finite.sum()
        are_small = is_whole and n_values > _MOST_SMALL and np.median(sizes) < FEWEST_ROWS
        if n_values <= (_MOST_WHOLE_NUMBERS if is_whole else _MOST_FRACTIONS) and not are_small:
            return None
        is_cut, n_parts = is_finite & ~is_common, max(_N_PARTS - int(is_common.sum()), 2)
        ends = np.cumsum(sizes[is_cut])
        ranks = np.arange(n_parts + 1) * (ends[-1] - 1) / n_parts
        below, above = (values[is_cut][np.searchsorted(ends, one(ranks), "right")] for one in (np.floor, np.ceil))
        edges = below if is_whole else below + (above - below) * (ranks % 1)
        return cls(values[~is_cut], np.append(edges[0], np.unique(edges[1:])), is_whole)

    def __call__(self, column: pd.Series) -> pd.Series:
        values, parts = column.to_numpy(float, na_value=np.nan), self.names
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


def segment_tables(rows: DecidedRows, by: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The segments, and for each measure the largest gap between two of them. `by` has values for each row."""
    codes, labels = segments_of([keys_of(rows.model.schema, column) for _, column in by.items()], rows.sample.counts)
    order = np.argsort(codes, kind="stable")
    members = np.split(order, np.cumsum(np.bincount(codes))[:-1])
    found = [measures_of(rows, own) for own in members]
    table = pd.DataFrame([{name: figure.value for name, (figure, _) in one.items()} for one in found], labels)
    table.insert(0, "rows", [one["cost"][1] for one in found])
    table.insert(2, "cost_low", [one["cost"][0].low for one in found])
    table.insert(3, "cost_high", [one["cost"][0].high for one in found])
    table["small"] = table.rows < FEWEST_ROWS
    if bounds := bind_constraints(rows.model.constraints, rows.matrix):
        within = [one for one in bounds if not one.is_ratio]
        table["missed_limits"] = [
            missed_limits(within, rows.sample.rows(own), rows.decisions[own], len(members)) for own in members
        ]
    large = {label: one for label, one, is_small in zip(labels, found, table.small, strict=True) if not is_small}
    gaps = {
        name: _largest_gap(figures)
        for name in found[0]
        if len(figures := {label: one[name][0] for label, one in large.items() if one[name][1] >= _FEWEST_COUNTED}) > 1
    }
    columns = ["gap", "low", "high", "highest", "lowest"]
    return table, pd.DataFrame(list(gaps.values()), pd.Index(list(gaps), name="measure"), columns)


def measures_of(rows: DecidedRows, own: Ints) -> dict[str, tuple[Estimate, int]]:
    """Each figure, and the number of rows that it rests on."""
    sample, decisions, matrix = rows.sample.rows(own), rows.decisions[own], rows.matrix
    is_right, is_caught = decisions == rows.right_actions[sample.y], rows.catching[sample.y, decisions]
    widely_caught = [(at, label) for at, label in enumerate(matrix.classes) if rows.catching[at].sum() > 1]

    def share(hits: Any, base: Any) -> tuple[Estimate, int]:
        weights, groups, counts = (take(one, base) for one in (sample.weights, sample.groups, sample.counts))
        return share_interval(hits[base].astype(float), weights, groups, counts), _n_rows(sample, base)

    actions, everyone = list(enumerate(matrix.actions)), np.ones(len(own), bool)
    return {
        "cost": (cost_interval(sample, decisions), sample.n_rows),
        **{f"rate_{action}": share(decisions == at, everyone) for at, action in actions},
        **{f"recall_{label}": share(is_right, sample.y == at) for at, label in enumerate(matrix.classes)},
        **{f"caught_{label}": share(is_caught, sample.y == at) for at, label in widely_caught},
        **{f"precision_{name}": share(is_right, decisions == at) for at, name in actions if at in rows.right_actions},
    }


def _n_rows(sample: Sample, chosen: Any) -> int:
    return int(chosen.sum() if sample.counts is None else sample.counts[chosen].sum())


def _largest_gap(figures: dict[Any, Estimate]) -> tuple[float, float, float, Any, Any]:
    """Newcombe's interval for a difference. Bonferroni's rule widens it, since the pair was picked among many."""
    ranked = sorted(figures, key=lambda label: figures[label].value)
    lowest, highest, n_pairs = figures[ranked[0]], figures[ranked[-1]], len(figures) * (len(figures) - 1) / 2
    gap, widening = highest.value - lowest.value, widening_for(n_pairs)
    below = np.hypot(highest.value - highest.low, lowest.high - lowest.value)
    above = np.hypot(highest.high - highest.value, lowest.value - lowest.low)
    return gap, gap - widening * below, gap + widening * above, ranked[-1], ranked[0]


def risk_bands(
    sample: Sample, decisions: Ints, position: int, n_bands: int, edges: Floats | None = None
) -> pd.DataFrame:
    """Bands of equal weight or between `edges`, from the highest chance of a class down. Equal chances share one."""
    risk, is_it = sample.proba[:, position], sample.y == position
    weights: Floats = np.ones(len(risk)) if sample.weights is None else sample.weights
    levels = np.unique(-risk, return_inverse=True)[1]
    sizes = np.bincount(levels, weights)
    bands = ((np.cumsum(sizes) - sizes / 2) / sizes.sum() * n_bands).astype(int)[levels]
    bands = bands if edges is None else -np.searchsorted(edges, risk, "right")
    costs, rows = row_costs(sample.costs, sample.y, decisions), []
    for own in (bands == band for band in np.unique(bands)):
        rates = [mean(values[own], weights[own]) for values in (risk, is_it, costs)]
        rows.append([_n_rows(sample, own), risk[own].min(), risk[own].max(), *rates, weights[own] @ is_it[own]])
    columns = ["rows", "lowest_risk", "highest_risk", "expected_rate", "observed_rate", "cost", "cumulative_capture"]
    table = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="band"), columns)
    if edges is not None:
        at = -np.unique(bands)
        table["from"], table["below"] = np.append(0, edges)[at], np.append(edges, 1)[at]
    return table.assign(cumulative_capture=table.cumulative_capture.cumsum() / (weights @ is_it or np.nan))
