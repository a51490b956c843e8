"""A Dask table's scored rows, in bounded memory: past some number, alike rows are kept as their sums.

Every figure is a sum over rows, so it stays exact. The intervals come from the differences between random batches of
rows, each of which holds whole groups.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logit

from costopt._base.arrays import Floats
from costopt._base.labels import encode_labels
from costopt.decisions.costs.matrix import CostMatrix, array_of
from costopt.decisions.rule import cheapest, expected_costs
from costopt.decisions.sample import Sample
from costopt.distributed.segments import Segments, segment_keys
from costopt.distributed.table import Part, stacked
from costopt.model.parts import ModelParts
from costopt.reporting.decided_rows import DecidedRows
from costopt.reporting.segments import require_few_segments

MOST_PLAIN_ROWS = 200_000  # So many rows fit in any caller's memory, and get the same intervals as in pandas.
_BATCHES = 512  # Their spread is then known to 1 / sqrt(2 * 511), which is about 3%.
_STEPS_PER_LOG_ODDS = 200  # Rows that are summed differ by at most 0.5% in odds.
_LEAST_PROBABILITY = 1e-12  # This keeps the log odds finite.
_BITS_FOR_POSITION = 40  # A row's number holds its position in so many bits, and its partition's number above them.
# Rows are alike if they agree in these columns.
_BATCH_KEYS = ["y", "decision", "likeliest", "unlimited", "unit"]
_RISK_KEYS = ["y", "decision", "risk"]


@dataclass(frozen=True, eq=False)
class Tally:
    """The scored rows of some partitions. A line of `table` is one row, or the sum of alike ones.

    These columns say which rows are alike:

    - `y`, `decision` and `likeliest`: the true class, the model's action and the most probable class.
    - `unlimited`: the action that the model would take without its constraints, or 0 if it has none.
    - `unit`: a hash of the row's group, or of its place. Once the rows are summed, it is the number of their batch.
    - `risk`: the number of the narrow band of log odds that holds the row's probability of one class.
    - One column for each of the segments' keys.

    These are added up: `count`, `weight`, and the numbered columns. Those hold the probabilities, and then any costs
    that differ by row, each times the row's weight.
    """

    table: pd.DataFrame
    by_risk: pd.DataFrame | None = None  # Once the rows are summed: the same rows, summed by their risk.
    n_matches: int = 0  # How many of the rows were among the model's training rows.

    @classmethod
    def of(cls, model: ModelParts, matrix: CostMatrix, segments: Segments, part: Part) -> "Tally":
        """Decide one partition's rows, and charge them by `matrix`."""
        n_rows = len(part.X)
        decided = model.decide(part.X)
        weights = np.ones(n_rows) if part.weights is None else part.weights

        if matrix is model.costs:
            costs = decided.costs
        else:
            costs = array_of(matrix, model.cost_columns(part.X, matrix))
        values = decided.proba
        if matrix.columns:
            values = np.hstack([decided.proba, costs.reshape(n_rows, -1)])

        table = pd.DataFrame(values * weights[:, None]).assign(
            y=encode_labels(part.y, model.costs.classes),
            decision=decided.decisions,
            likeliest=decided.proba.argmax(axis=1),
            unlimited=0,
            **segments.keys(part),
            unit=_units(part),
            risk=_risk_steps(decided.proba[:, model.class_position()]),
            count=1,
            weight=weights,
        )
        if model.constraints:
            table["unlimited"] = cheapest(expected_costs(decided.proba, decided.costs))

        n_matches = 0
        if model.training_rows:
            n_matches = int(model.training_rows.matches(model.schema, part.X).sum())
        # One partition alone may have too many rows to keep, and merging sums them.
        return cls.merged([cls(table, None, n_matches)])

    @classmethod
    def merged(cls, tallies: list["Tally"]) -> "Tally":
        """The tallies as one, which is summed if any of them is, or if their rows are too many."""
        table = stacked([tally.table for tally in tallies])
        n_matches = sum(tally.n_matches for tally in tallies)
        if len(table) <= MOST_PLAIN_ROWS and not any(tally.is_summed for tally in tallies):
            return cls(table, None, n_matches)

        segment_columns = segment_keys(table)
        require_few_segments(max((table[name].nunique() for name in segment_columns), default=0))
        by_risk = _summed(stacked([tally._summed_by_risk() for tally in tallies]), _RISK_KEYS)
        by_batch = _summed(table.assign(unit=table.unit % _BATCHES), [*_BATCH_KEYS, *segment_columns])
        return cls(by_batch, by_risk, n_matches)

    @property
    def is_summed(self) -> bool:
        return self.by_risk is not None

    def decided_rows(self, model: ModelParts, matrix: CostMatrix, has_weights: bool, has_groups: bool) -> DecidedRows:
        """The table in the form that an evaluation reads. The flags say whether the user gave weights and groups."""

        def as_decided(table: pd.DataFrame, by_risk: DecidedRows | None) -> DecidedRows:
            """A decided row for each line of the table, with the costs of `matrix`."""
            sample = self._sample(table, len(model.costs.classes), matrix, has_weights, has_groups)
            rows = DecidedRows(model, sample, table.decision.to_numpy(), out_of_fold=False, by_risk=by_risk)
            return replace(rows, unlimited=table.unlimited.to_numpy()).charged_by(matrix, sample.costs)

        if self.by_risk is None:
            return as_decided(self.table, by_risk=None)
        return as_decided(self.table, by_risk=as_decided(self.by_risk, None))

    def _sample(
        self, table: pd.DataFrame, n_classes: int, matrix: CostMatrix, has_weights: bool, has_groups: bool
    ) -> Sample:
        """A sample with a row for each line of the table, which has the line's mean probabilities and costs."""
        weights = table.weight.to_numpy()
        numbered_columns = [name for name in table if isinstance(name, int)]
        means = table[numbered_columns].to_numpy() / weights[:, None]
        if matrix.columns:
            costs = means[:, n_classes:].reshape(len(table), n_classes, -1)
        else:
            costs = array_of(matrix, {})

        sample = Sample(table.y.to_numpy(), means[:, :n_classes], costs)
        if self.is_summed or has_weights:
            sample = replace(sample, weights=weights)
        if self.is_summed or has_groups:
            sample = replace(sample, groups=pd.factorize(table.unit)[0])
        if self.is_summed:
            sample = replace(sample, counts=table["count"].to_numpy())
        return sample

    def _summed_by_risk(self) -> pd.DataFrame:
        if self.by_risk is None:
            return _summed(self.table, _RISK_KEYS)
        return self.by_risk


def _units(part: Part) -> NDArray[np.uint64]:
    """A hash of each row's group, or without groups of its place in the table."""
    if part.groups is not None:
        return part.groups
    row_numbers = np.arange(len(part.X), dtype=np.uint64) + np.uint64(part.number << _BITS_FOR_POSITION)
    return pd.util.hash_array(row_numbers)


def _risk_steps(probabilities: Floats) -> Floats:
    """Number each probability by the narrow band of log odds that it is in."""
    log_odds = logit(probabilities.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
    return np.floor(log_odds * _STEPS_PER_LOG_ODDS)


def _summed(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The table with one line for each combination of these keys.

    The other keys become 0, so that all tables have the same columns.
    """
    other_keys = {name: 0 for name in (*_BATCH_KEYS, *_RISK_KEYS, *segment_keys(table)) if name not in keys}
    sums = table.drop(columns=list(other_keys)).groupby(keys, dropna=False, observed=True, sort=False).sum()
    return sums.reset_index().assign(**other_keys)[table.columns]
