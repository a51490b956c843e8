"""Units: the sets of rows that count as one, such as a customer's rows or the copies of a row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from costopt._base.arrays import Ints, take

FEWEST_UNITS = 2  # A value that fewer units have is somebody's own, and is never stored.


@dataclass(frozen=True, eq=False)
class Units:
    """Each row's number among the `groups` and among the `outcomes`. None means that every row stands alone.

    Rows of one group are not independent. Rows of one outcome record the same event, so they share its label.
    An outcome usually lies within one group, but a copied row may be in several.
    """

    groups: Ints | None
    outcomes: Ints | None

    def rows(self, rows: Any) -> "Units":
        return Units(take(self.groups, rows), take(self.outcomes, rows))

    def per_cell(self, membership: Any) -> Ints:
        """Count the units in each set of rows, such as the customers who used each word. Such a set is a cell.

        `membership` is a sparse matrix of rows by cells. Groups and outcomes are both counted, and the smaller count is
        given.
        """
        counts = membership.getnnz(axis=0)
        for numbers in self._distinct_numberings():
            by_unit = one_hot(pd.factorize(numbers)[0]).T.tocsr() @ membership
            counts = np.minimum(counts, by_unit.getnnz(axis=0))
        return counts

    def per_code(self, codes: Ints, n_codes: int) -> Ints:
        """For each code from 0 to `n_codes` − 1, how many units have it. They are counted as in `per_cell`.

        `codes` has one for each row, or a row of several. −1 stands for none.
        """
        codes = np.column_stack([codes])  # It is now 2-D in either case.
        is_given = codes >= 0
        counts = np.bincount(codes[is_given], minlength=n_codes)
        for numbers in self._distinct_numberings():
            unit_of_row = pd.factorize(numbers)[0]
            pairs = unit_of_row[:, None] * np.int64(n_codes) + codes  # One number for each pair of a unit and a code.
            distinct_pairs = pd.unique(pairs[is_given])
            counts = np.minimum(counts, np.bincount(distinct_pairs % n_codes, minlength=n_codes))
        return counts

    def _distinct_numberings(self) -> list[Ints]:
        """List those of the groups and the outcomes that are not None. If the two are equal, one is listed."""
        numberings = [] if self.groups is None else [self.groups]
        if self.outcomes is not None and not np.array_equal(self.outcomes, self.groups):  # type: ignore[arg-type]
            numberings.append(self.outcomes)
        return numberings


SINGLE_ROWS = Units(None, None)  # Every row is a unit by itself.


def one_hot(codes: Ints, n_codes: int | None = None) -> Any:
    """Make a sparse matrix of rows by codes, with a 1 at each row's own code."""
    if n_codes is None:
        n_codes = int(codes.max(initial=0)) + 1
    return sparse.csr_matrix((np.ones(len(codes), np.float32), codes, np.arange(len(codes) + 1)), (len(codes), n_codes))
