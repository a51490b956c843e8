"""The one probe of a column: what its values say of the label, on units other than those that they were learnt from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from costopt._base.arrays import Floats, Ints, Mask
from costopt.data.dataset import Dataset
from costopt.data.units import one_hot
from costopt.decisions.rule import regret
from costopt.validation.sampling import sample_by_class

# A column tells of the label if its earnings reach so many standard errors. Of 7,500 generated columns of noise, of
# 1,000 rows in levels or in bands, about one in two hundred did.
EARNS = 3.0
_MOST_ROWS = 50_000  # A column that shows nothing on so many rows could gain next to nothing.
_ROWS_PER_CLASS = 1_000  # They measure a share of mistakes near 2% to within a point.
_FEWEST_IN_A_CLASS = 10  # A column can fit a smaller class by chance.
_MOST_CLASSES = 10  # The largest ones show whether a column tells anything.
_FEWEST_GROUPS = 20  # Fewer groups cannot stand out from chance however well they agree, so their rows are the units.
_N_DRAWS = 40  # They measure the spread of chance to 1 / √(2 × 40) of itself, which is about a tenth.
_BAND_COUNTS = (3, 12, 48)  # Wide bands show a trend, and narrow ones a short spell. Each is a quarter of the last.
_FEW_EXTRA_ROWS = 3  # Added to each cell's size, so few favour a column of many small cells.
_ROWS_PER_EXTRA_ROW = 20  # A twentieth of the rows, added instead, favours a column of a few large cells.
_NO_COST = 1e-9  # A cost below this is zero but for rounding.


class Agreement(NamedTuple):
    """Pairs of rows that lie side by side once they are sorted by a column, as two arrays of positions.

    If the sorted values are 7, 7, 9, the first two rows are a `same` pair, and the last two a `neighbouring` one.
    """

    same: tuple[Ints, Ints]
    neighbouring: tuple[Ints, Ints]

    @classmethod
    def of(cls, codes: Ints) -> "Agreement":
        """Sort the rows by their codes, and pair each with the next. Rows of one code come in a random order.

        `codes` are in the order of the values, and −1 leaves a row out.
        """
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(codes >= 0))
        in_order = shuffled[np.argsort(codes[shuffled], kind="stable")]
        first = in_order[:-1]
        second = in_order[1:]
        is_same = codes[first] == codes[second]
        return cls((first[is_same], second[is_same]), (first[~is_same], second[~is_same]))

    def differing(self, values: Any) -> tuple[float, float]:
        """Give the share of pairs whose rows differ in `values`, for the `same` and then the `neighbouring`."""
        same, neighbouring = (float(np.mean(values[first] != values[second])) for first, second in self)
        return same, neighbouring


@dataclass(frozen=True, eq=False)
class Probe:
    """Measures what a column says of the label. It looks at `rows`, which are a sample of a large table.

    The column comes as cells. A cell here is a set of rows that are alike in it, such as those with one level, one band
    of values or one word.
    """

    data: Dataset
    most_rows: int = _MOST_ROWS

    @cached_property
    def rows(self) -> Ints:
        """The positions of the rows that `earnings` looks at, drawn as evenly from the classes as they allow."""
        return sample_by_class(self.data.y, self.most_rows, 0)[0]

    @cached_property
    def _y(self) -> Ints:
        return self.data.y[self.rows]

    @cached_property
    def _units(self) -> Ints:
        """The unit of each of the probe's rows, numbered from 0."""
        # Groups serve if there are enough. Next come outcomes, which are the sets of rows that record one event.
        for units in (self.data.groups, self.data.outcomes):
            if units is not None and len(np.unique(units)) >= _FEWEST_GROUPS:
                return pd.factorize(units[self.rows])[0]
        return np.arange(len(self.rows))

    @cached_property
    def _signs(self) -> Floats:
        """Random signs, by unit and draw. The first draw leaves every unit as it is."""
        shape = (self._units.max() + 1, 1 + _N_DRAWS)
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), shape)
        signs[:, 0] = 1
        return signs

    def earnings(self, membership: Any, within: Ints | None = None) -> float:
        """Measure how alike in their labels the units of a cell are, in standard errors of what chance would give.

        `membership` is a sparse matrix of `rows` by cells. A unit's excess is how many more rows of a class it has
        than is usual. Two units in one cell whose excesses have the same sign are evidence that the cell tells. So the
        products of all such pairs' excesses are added up. Chance is that sum with the units' signs flipped at random.

        With `within`, what is usual is taken among the rows that have the same of those codes. The result is then
        what the cells tell beyond the codes.
        """
        if within is None:
            within = np.zeros(len(self._y), np.intp)
        # A cell's weight is 1 / (its rows + k). Two values of k are tried, and the better result counts.
        extra_rows = (_FEW_EXTRA_ROWS, len(self.rows) / _ROWS_PER_EXTRA_ROW)
        cell_sizes = membership.getnnz(axis=0)
        cell_weights = np.array([1 / (cell_sizes + k) for k in extra_rows])

        class_sizes = np.bincount(self._y)
        n_classes = min(len(class_sizes) - 1, _MOST_CLASSES)  # The last class follows from the others.
        sums = np.zeros((len(cell_weights), 1 + _N_DRAWS))  # They are by value of k, and by draw of the signs.
        for label in np.argsort(-class_sizes)[:n_classes]:
            sums += cell_weights @ self._products_of_pairs(membership, self._y == label, within)
        observed = sums[:, 0]
        by_chance = np.sqrt(np.mean(sums[:, 1:] ** 2, axis=1))
        return float(np.max(observed / np.maximum(by_chance, 1e-3)))  # The floor is for cells that have no pairs.

    def _products_of_pairs(self, membership: Any, is_in_class: Mask, within: Ints) -> Floats:
        """Add up the products of the excesses of each two units in a cell, by cell and by draw of the signs."""
        usual_shares = np.bincount(within, is_in_class) / np.maximum(np.bincount(within), 1)
        excess = (is_in_class - usual_shares[within]).astype(np.float32)
        by_unit_and_row = sparse.csr_matrix((excess, (self._units, np.arange(len(excess)))))
        by_unit_and_cell = by_unit_and_row @ membership
        # The square of a sum has the product of each pair, and each term's square, which is taken off again.
        squares = np.ravel(by_unit_and_cell.multiply(by_unit_and_cell).sum(axis=0))
        return (by_unit_and_cell.T @ self._signs) ** 2 - squares[:, None]

    @cached_property
    def balanced_rows(self) -> Ints:
        """The same number of rows of each class, or all that it has. Very small classes are left out."""
        shuffled = np.random.default_rng(0).permutation(len(self.data.y))
        labels = np.flatnonzero(np.bincount(self.data.y) >= _FEWEST_IN_A_CLASS)
        by_class = [shuffled[self.data.y[shuffled] == label][:_ROWS_PER_CLASS] for label in labels]
        if not by_class:
            return np.empty(0, np.intp)
        return np.concatenate(by_class)

    @cached_property
    def _mistakes(self) -> Floats:
        """What each action would waste on each of `balanced_rows`, by row and action.

        It is scaled so that the classes count alike: the worst action on all of a class's rows wastes 1.
        """
        regrets = regret(self.data.costs)
        if regrets.ndim == 3:  # Each row has its own costs.
            regrets = regrets.mean(axis=0)
        shares_of_worst = regrets / np.maximum(regrets.max(axis=1, keepdims=True), 1e-300)
        y = self.data.y[self.balanced_rows]
        return shares_of_worst[y] / np.bincount(y)[y, None]

    def cost_left_by_zeros(self, matrix: Any) -> Floats:
        """For each column of a sparse matrix of `balanced_rows`, give a floor under the share of cost that it leaves.

        It is a quick way to rule out columns as leaks, before `cost_left` measures that share for each of the rest.
        The rows in which a column is zero all get one action. The floor is what the best such action wastes on them.
        """
        constant_costs = self._mistakes.sum(axis=0)
        if constant_costs.min() < _NO_COST:
            return np.ones(matrix.shape[1])
        costs_of_zeros = constant_costs - (matrix != 0).T @ self._mistakes
        return costs_of_zeros.min(axis=1) / constant_costs.min()

    def cost_left(self, cells: Ints) -> float:
        """Measure the share of the cost of mistakes that is left when rows are decided by their cells alone.

        `cells` has a number for each of `balanced_rows`. Each row gets the action that is best for the other units in
        its cell. The result is 0 for no mistakes, and 1 for the cost of the best constant decision.
        """
        mistakes = self._mistakes
        constant_costs = mistakes.sum(axis=0)
        if constant_costs.min() < _NO_COST:
            return 1.0
        # Unlike `earnings`, this measures no chance, so groups serve however few they are. Rows of one outcome are in
        # one group, unless that would have chained the user's groups together.
        units = self.balanced_rows
        if self.data.groups is not None:
            units = self.data.groups[self.balanced_rows]
        cell_and_unit, _ = pd.factorize(cells * np.int64(units.max() + 1) + units)
        of_whole_cell = (one_hot(cells).T @ mistakes)[cells]
        of_same_unit = (one_hot(cell_and_unit).T @ mistakes)[cell_and_unit]
        # The last term breaks ties, so that a cell that has no other unit gets the best constant decision.
        decisions = np.argmin(of_whole_cell - of_same_unit + _NO_COST * constant_costs, axis=1)
        cost = mistakes[np.arange(len(cells)), decisions].sum()
        return float(cost / constant_costs.min())


def cells_by_value(values: Floats) -> Any:
    """Make a membership matrix for `Probe.earnings`, with a cell for each distinct value."""
    return one_hot(codes_of(values))


def cells_by_band(values: Floats) -> Any:
    """Make a membership matrix for `Probe.earnings`, in which each row is in a wide, a middling and a narrow band."""
    return sparse.hstack([one_hot(bands_of(values, n_bands)) for n_bands in _BAND_COUNTS], "csr")


def codes_of(values: Any) -> Ints:
    """Number the distinct values from 1, in the order in which they come. Gaps get 0."""
    return pd.factorize(values)[0] + 1


def bands_of(values: Floats, n_bands: int) -> Ints:
    """Number each value by its band, among about `n_bands` that have equally many rows.

    Gaps get 0. A value that is common enough to fill a band gets one of its own.
    """
    is_known = ~np.isnan(values)
    if not is_known.any():
        return np.zeros(len(values), np.intp)
    in_order = np.sort(values[is_known])
    edges = in_order[len(in_order) * np.arange(1, n_bands) // n_bands]
    common = edges[1:][edges[1:] == edges[:-1]]
    edges = np.unique(np.concatenate([edges, np.nextafter(common, np.inf)]))
    return np.where(is_known, 1 + np.searchsorted(edges, values, "right"), 0)
