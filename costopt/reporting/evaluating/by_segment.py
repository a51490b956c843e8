"""What decisions cost in each segment of the rows, and how far the segments differ."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Ints, take
from costopt.data.schema.keys import keys_of
from costopt.decisions.constraints.bounds import bind_constraints
from costopt.decisions.intervals import Estimate, cost_interval, share_interval
from costopt.decisions.sample import Sample
from costopt.reporting.decided_rows import DecidedRows
from costopt.reporting.limits import missed_limits, widening_for
from costopt.reporting.segments import FEWEST_ROWS, segments_of

_FEWEST_COUNTED = 10  # A share of fewer rows is unsure by about 30 points, so it is left out of the gaps.
_TIE_BREAK = 1e-9  # It is larger than any rounding of a share, and smaller than any difference that matters.


class Measure(NamedTuple):
    """A figure such as a cost or a recall, and the number of rows that it rests on."""

    estimate: Estimate
    n_rows: int


class Gap(NamedTuple):
    """A measure in its `highest` segment less the same in its `lowest`, with an interval from `low` to `high`."""

    gap: float
    low: float
    high: float
    highest: Any
    lowest: Any


def segment_tables(decided: DecidedRows, by: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A table of each segment's measures, and a table of each measure's largest gap. `by` has values for each row."""
    columns = [keys_of(decided.model.schema, column) for _, column in by.items()]
    row_segments, labels = segments_of(columns, decided.sample.counts)
    segment_ends = np.cumsum(np.bincount(row_segments))
    rows_by_segment: list[Any] = np.split(np.argsort(row_segments, kind="stable"), segment_ends[:-1])
    measures_by_segment = [measures_of(decided, rows) for rows in rows_by_segment]

    table = pd.DataFrame([_segment_line(measures) for measures in measures_by_segment], index=labels)
    table["small"] = table.rows < FEWEST_ROWS
    if decided.model.constraints:
        table["missed_limits"] = _missed_limits_by_segment(decided, rows_by_segment)

    large_segments = {}
    for label, measures, is_small in zip(labels, measures_by_segment, table.small, strict=True):
        if not is_small:
            large_segments[label] = measures
    return table, _gap_table(large_segments, names=list(measures_by_segment[0]))


def largest_rate_gap(gaps: pd.DataFrame, decided: DecidedRows) -> pd.Series | None:
    """The line of `gaps` for the action whose rate differs most between two segments, or None if no rate has a gap."""
    rate_gaps = gaps[gaps.index.astype(str).str.startswith("rate_")]
    if rate_gaps.empty:
        return None
    # With two actions the gaps are equal, so the tie goes to the action that is right for the costliest class.
    tie_breaks = np.where(rate_gaps.index == f"rate_{decided.risky_action}", _TIE_BREAK, 0.0)
    return rate_gaps.iloc[int(np.argmax(rate_gaps.gap + tie_breaks))]


def measures_of(decided: DecidedRows, rows: Ints) -> dict[str, Measure]:
    """The cost and the shares of the rows at these positions, under names such as "recall_bad"."""
    sample = decided.sample.rows(rows)
    decisions = decided.decisions[rows]
    matrix = decided.matrix
    is_right = decisions == decided.right_actions[sample.y]
    is_caught = decided.catching[sample.y, decisions]
    all_rows = np.ones(len(rows), bool)

    measures = {"cost": Measure(cost_interval(sample, decisions), sample.n_rows)}
    for position, action in enumerate(matrix.actions):
        measures[f"rate_{action}"] = _share(sample, decisions == position, among=all_rows)
    for position, label in enumerate(matrix.classes):
        measures[f"recall_{label}"] = _share(sample, is_right, among=sample.y == position)
    for position, label in enumerate(matrix.classes):
        if decided.catching[position].sum() > 1:  # Otherwise the share that is caught is just the recall.
            measures[f"caught_{label}"] = _share(sample, is_caught, among=sample.y == position)
    for position, action in enumerate(matrix.actions):
        if position in decided.right_actions:
            measures[f"precision_{action}"] = _share(sample, is_right, among=decisions == position)
    return measures


def n_rows_among(sample: Sample, is_chosen: NDArray[np.bool_]) -> int:
    """How many of the user's rows the chosen ones stand for. A row of a large Dask table's sample stands for many."""
    if sample.counts is None:
        return int(is_chosen.sum())
    return int(sample.counts[is_chosen].sum())


def _share(sample: Sample, is_hit: NDArray[np.bool_], among: NDArray[np.bool_]) -> Measure:
    """The weighted share of hits among some of the rows."""
    estimate = share_interval(
        is_hit[among].astype(float),
        take(sample.weights, among),
        take(sample.groups, among),
        take(sample.counts, among),
    )
    return Measure(estimate, n_rows_among(sample, among))


def _segment_line(measures: dict[str, Measure]) -> dict[str, float]:
    """One segment's line in the table: its size, its cost with the interval, and its shares."""
    cost, n_rows = measures["cost"]
    shares = {name: measure.estimate.value for name, measure in measures.items() if name != "cost"}
    return {"rows": n_rows, "cost": cost.value, "cost_low": cost.low, "cost_high": cost.high, **shares}


def _missed_limits_by_segment(decided: DecidedRows, rows_by_segment: list[Ints]) -> list[str]:
    """The limits that each segment clearly misses. A ratio compares groups, so no one segment is held to it."""
    bounds = [bound for bound in bind_constraints(decided.model.constraints, decided.matrix) if not bound.is_ratio]
    return [
        missed_limits(bounds, decided.sample.rows(rows), decided.decisions[rows], len(rows_by_segment))
        for rows in rows_by_segment
    ]


def _gap_table(segments: dict[Any, dict[str, Measure]], names: list[str]) -> pd.DataFrame:
    """The largest gap in each of the named measures, if two or more of these segments have enough rows for it."""
    gaps = {}
    for name in names:
        estimates = {}
        for label, measures in segments.items():
            if measures[name].n_rows >= _FEWEST_COUNTED:
                estimates[label] = measures[name].estimate
        if len(estimates) > 1:
            gaps[name] = _largest_gap(estimates)
    return pd.DataFrame(list(gaps.values()), index=pd.Index(list(gaps), name="measure"), columns=list(Gap._fields))


def _largest_gap(estimates: dict[Any, Estimate]) -> Gap:
    """The gap between the highest and the lowest of the segments' estimates.

    Its interval is Newcombe's for a difference. Bonferroni's rule widens it, since the pair was picked among many.
    """
    rising_labels = sorted(estimates, key=lambda label: estimates[label].value)
    lowest = estimates[rising_labels[0]]
    highest = estimates[rising_labels[-1]]
    gap = highest.value - lowest.value
    below = np.hypot(highest.value - highest.low, lowest.high - lowest.value)
    above = np.hypot(highest.high - highest.value, lowest.value - lowest.low)
    n_pairs = len(estimates) * (len(estimates) - 1) / 2
    widening = widening_for(n_pairs)
    return Gap(gap, gap - widening * below, gap + widening * above, highest=rising_labels[-1], lowest=rising_labels[0])
