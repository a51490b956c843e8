"""New rows in bounded memory: exact totals by period, and random samples for all else."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints, Mask
from costopt.decisions.rule import expected_costs
from costopt.decisions.sample import Sample
from costopt.reporting.monitoring.reading import UNKNOWN


@dataclass(frozen=True, eq=False)
class Watched:
    """Rows that the model has decided, with their times and their cells. Index it as an array, to get some of them.

    Each row has a random key, so the rows with the lowest keys are a random sample, however many parts they came in.
    """

    sample: Sample
    decisions: Ints
    times: Floats
    keys: Floats
    table: pd.DataFrame

    def __getitem__(self, rows: Any) -> "Watched":
        return Watched(
            self.sample.rows(rows), self.decisions[rows], self.times[rows], self.keys[rows], self.table.iloc[rows]
        )

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def has_outcome(self) -> Mask:
        return self.sample.y != UNKNOWN

    @property
    def weights(self) -> Floats:
        """The rows' weights with a mean of 1, so that their sums are counts of rows."""
        assert self.sample.weights is not None
        return self.sample.weights / self.sample.weights.mean()

    def at_most(self, n_rows: int) -> "Watched":
        """A random sample of up to `n_rows`."""
        if len(self) <= n_rows:
            return self
        return self[np.sort(np.argpartition(self.keys, n_rows)[:n_rows])]

    def after(self, earlier: "Watched | None") -> "Watched":
        """These rows, joined on to any `earlier` ones."""
        if earlier is None:
            return self
        return Watched(
            Sample.joined([earlier.sample, self.sample]),
            np.concatenate([earlier.decisions, self.decisions]),
            np.concatenate([earlier.times, self.times]),
            np.concatenate([earlier.keys, self.keys]),
            pd.concat([earlier.table, self.table], ignore_index=True),
        )

    def in_time_order(self) -> "Watched":
        return self[np.argsort(self.times, kind="stable")]

    def ends(self, rows: slice) -> tuple[float, float]:
        """The first and the last time of these rows, which are in time order."""
        times = self.times[rows]
        return float(times[0]), float(times[-1])


class Totals:
    """Exact sums over all the rows, period by period.

    `first` and `last` are each period's earliest and latest time. `expected_cost` is the weighted sum of what the model
    expects its decisions to cost, and `by_action` is the weight of the rows that got each action.
    """

    def __init__(self, n_periods: int, n_actions: int) -> None:
        self.n_rows = np.zeros(n_periods, int)
        self.n_outcomes = np.zeros(n_periods, int)
        self.first = np.full(n_periods, np.inf)
        self.last = np.full(n_periods, -np.inf)
        self.expected_cost = np.zeros(n_periods)
        self.by_action = np.zeros((n_periods, n_actions))

    def add(self, rows: Watched, periods: Ints) -> None:
        """Add these rows to the sums. `periods` has the position of each row's period."""
        sample = rows.sample
        assert sample.weights is not None
        expected = expected_costs(sample.proba, sample.costs)[np.arange(len(rows)), rows.decisions]
        np.add.at(self.n_rows, periods, 1)
        np.add.at(self.n_outcomes, periods[rows.has_outcome], 1)
        np.minimum.at(self.first, periods, rows.times)
        np.maximum.at(self.last, periods, rows.times)
        np.add.at(self.expected_cost, periods, sample.weights * expected)
        np.add.at(self.by_action, (periods, rows.decisions), sample.weights)
