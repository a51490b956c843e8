"""A bounded sample of the hashes of a Dask table's rows, taken while they are encoded for training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from costopt._base.arrays import Ints
from costopt.data.checks.repeats import HashedRows
from costopt.data.checks.row_hashes import Hashes
from costopt.data.checks.training_rows import is_sampled
from costopt.search.problem import Problem


@dataclass(frozen=True, eq=False)
class SampledHashes:
    """Of `n_rows` rows, of which `n_trained` were trained on."""

    hashes: Hashes
    y: Ints
    is_trained: NDArray[np.bool_]
    n_rows: int
    n_trained: int

    @classmethod
    def of(cls, hashes: Hashes, y: Ints, is_trained: NDArray[np.bool_], n_in_table: int) -> "SampledHashes":
        kept = is_sampled(hashes, n_in_table)
        return cls(hashes[kept], y[kept], is_trained[kept], len(y), int(is_trained.sum()))

    @classmethod
    def joined(cls, parts: Sequence["SampledHashes"]) -> "SampledHashes":
        hashes, y, is_trained, n_rows, n_trained = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(np.concatenate(hashes), np.concatenate(y), np.concatenate(is_trained), sum(n_rows), sum(n_trained))

    def trained(self, problem: Problem) -> HashedRows:
        rows = self.is_trained
        return replace(problem.hashed, hashes=self.hashes[rows], y=self.y[rows], n_rows=self.n_trained)

    def caution(self, problem: Problem) -> list[str]:
        """If rows that were reserved for the estimate have copies among the others."""
        every = replace(problem.hashed, hashes=self.hashes, y=self.y, n_rows=self.n_rows)
        return every.caution([(np.flatnonzero(self.is_trained), np.flatnonzero(~self.is_trained))])
