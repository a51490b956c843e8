"""What a worker does to each partition before the final training: divide its rows, and turn them into numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats, Ints, take
from costopt.data.features.encoding import Encoder, Values, hiding
from costopt.data.row_hashes import Hashes, is_sampled, row_hashes
from costopt.data.schema.schema import Schema
from costopt.data.timeline import Fading
from costopt.decisions.costs.matrix import CostMatrix, array_of, cost_columns
from costopt.distributed.reserved import HeldRows
from costopt.distributed.samples import DividedRows, Division
from costopt.distributed.table import Part
from costopt.learners.boosters.cuts import at_cuts

_FAR_ROW_WEIGHT = 1e-9  # It is next to nothing, so that the made-up row teaches nothing.


@dataclass(frozen=True, eq=False)
class SampledHashes:
    """The hashes and classes of some of the `n_trained` training rows. By them, a model knows those rows again."""

    hashes: Hashes
    y: Ints
    n_trained: int

    @classmethod
    def of(cls, hashes: Hashes, y: Ints, n_in_table: int) -> "SampledHashes":
        """Keep a share of one partition's training rows. The larger the whole table, the smaller the share."""
        is_kept = is_sampled(hashes, n_in_table)
        return cls(hashes[is_kept], y[is_kept], len(y))

    @classmethod
    def joined(cls, parts: Sequence["SampledHashes"]) -> "SampledHashes":
        return cls(
            hashes=np.concatenate([part.hashes for part in parts]),
            y=np.concatenate([part.y for part in parts]),
            n_trained=sum(part.n_trained for part in parts),
        )


class EncodedPartition(NamedTuple):
    """One partition, ready for the final training. The first four fields are of its training rows."""

    values: Values
    y: Floats
    weights: Floats
    hashes: SampledHashes
    held: HeldRows


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionEncoder:
    """Encodes a partition as the winning trial encoded the searched sample. It is sent to the workers."""

    schema: Schema
    matrix: CostMatrix
    division: Division
    n_rows: int  # In the whole table.

    encoder: Encoder  # It was fitted on the whole sample.
    # If the encoder learns from labels, there is also one that was fitted on each half of the sample.
    half_encoders: Sequence[Encoder]
    hidden: tuple[int, ...]  # The positions of the columns that the winner does not see.
    # Each column has the edges of its bins on the sample, and then NaN. A training value is lowered to the edge below
    # it, so that XGBoost finds the same bins.
    cuts: Floats
    first_partition: int  # The number of the first partition that has rows.

    class_factors: Floats  # They turn a row's own weight into its weight in training.
    fading: Fading | None  # It turns each row's time into a factor that lowers the weight of older rows.
    held_multiples: Floats  # By class: how many reserved rows each held-out one stands for.

    def __call__(self, part: Part) -> EncodedPartition:
        """Encode a partition's training rows for XGBoost, and set its held-out rows aside."""
        rows = self.division.divide(part)
        is_trained = ~rows.is_reserved
        given_weights = np.ones(len(rows.y)) if part.weights is None else part.weights

        values = self._values(part, is_trained)
        held = self._held_rows(part, rows, values, given_weights)

        classes = rows.y[is_trained]
        all_hashes = row_hashes(self.schema, self.schema.select(part.X))
        hashes = SampledHashes.of(all_hashes[is_trained], classes, self.n_rows)

        labels = classes.astype(np.float32)
        weights = self._training_weights(rows, given_weights)[is_trained]
        # This is the largest array, so the name is used again, and the whole partition's values are let go.
        values = at_cuts(hiding(values[is_trained], self.hidden), self.cuts, self.schema.encoder.levels)
        if part.number == self.first_partition:
            # XGBoost finds its cuts among the values that it is given, and no real row reaches a column's last cut.
            # So one made-up row holds those.
            values = np.vstack([values, np.nanmax(self.cuts, axis=0)])
            labels = np.append(labels, np.float32(0))
            weights = np.append(weights, _FAR_ROW_WEIGHT)
        return EncodedPartition(values, labels, weights.astype(np.float32), hashes, held)

    def _values(self, part: Part, is_trained: NDArray[np.bool_]) -> Values:
        """Every row as numbers. A training row is read by the other half's encoder, which has not seen its label."""
        reading = self.schema.encoder.read(self.schema.select(part.X))
        values = self.encoder.derive(reading)
        for half, encoder in enumerate(self.half_encoders):
            in_other_half = np.flatnonzero(is_trained & (halves(self.schema, part) != half))
            values[in_other_half] = encoder.derive(reading.rows(in_other_half))
        return values

    def _held_rows(self, part: Part, rows: DividedRows, values: Values, given_weights: Floats) -> HeldRows:
        """The reserved rows that were drawn, each weighted to stand for those that were not."""
        positions = np.flatnonzero(rows.is_reserved & rows.is_drawn)
        y = rows.y[positions]
        columns = cost_columns(self.matrix, self.schema.for_costs(part.X.iloc[positions], self.matrix.columns))
        return HeldRows(
            values=values[positions],
            y=y,
            costs=array_of(self.matrix, columns),
            weights=given_weights[positions] * self.held_multiples[y],
            groups=take(part.groups, positions),
            cost_columns=columns,
        )

    def _training_weights(self, rows: DividedRows, given_weights: Floats) -> Floats:
        """Each row's own weight, times its class's factor, and lowered for its age. With time, the keys are times."""
        weights = given_weights * self.class_factors[rows.y]
        if self.fading is None:
            return weights
        return weights * self.fading(rows.keys)


def halves(schema: Schema, part: Part) -> Ints:
    """The half that each row is in, as 0 or 1.

    It goes by a hash, so a row gets the same in the sample and in its partition. A group's rows all get the same.
    """
    if part.groups is None:
        hashes = row_hashes(schema, schema.select(part.X))
    else:
        hashes = part.groups
    return (pd.util.hash_array(np.asarray(hashes)) % 2).astype(int)
