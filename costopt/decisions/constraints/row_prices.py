"""Prices that differ by row: by its segment, or by its chance of being in each group.

Each row takes the action with its lowest score, and a price adds to the scores. A `Line` holds all the decisions as one
price rises from 0. It is cut into *steps*, in each of which no decision changes: step i runs from `edges[i]` to
`edges[i + 1]`. A step between two rows that change at the same price has no width, and so is not `reachable`.

A bound limits a share: its `counted` rows over the rows in its `base`. Those two are (classes, actions) tables of 0
and 1. A price is a multiple of a third table, `excess`, which is positive where a decision works against the limit.
"""

from dataclasses import dataclass, replace

import numpy as np

from costopt._base.arrays import Floats, rows_by_code
from costopt.decisions.constraints.bounds import Bound
from costopt.decisions.line_search import Line, middle
from costopt.decisions.rule import cheapest, expected_costs
from costopt.decisions.sample import Sample

# Gaps between several groups pull against each other, so sweeps after the plain ones aim inside the limit. The
# margin starts at 1 / 2,000, and grows to 5e-4 × 1.25 ** 35, or 1.2. So the last sweep aims at equal rates.
_MOST_SWEEPS = 40
_PLAIN_SWEEPS = 4
_FIRST_MARGIN = 5e-4
_MARGIN_GROWTH = 1.25


def lowest_price(line: Line, shortfalls: Floats) -> float:
    """The lowest price that comes nearest to meeting a limit, given by how much each step of the line misses it.

    It is the middle of that step, or 0 for the first step.
    """
    step = int(np.where(line.reachable, shortfalls, np.inf).argmin())
    if step == 0:
        return 0.0
    return middle(line.edges[step], line.edges[step + 1])


def shortfalls_along(line: Line, bound: Bound, counted: Floats, base: Floats, margin: float = 0.0) -> Floats:
    """By how much each step of the line misses the bound, made stricter by `margin`.

    `counted` and `base` are the weight that each row adds to those two totals, under each action.
    """
    counted_totals = line.totals(counted)
    base_totals = line.totals(base)
    has_base = base_totals > 1e-9  # The totals are running sums, so an empty base may be a rounding error above 0.
    shares = np.divide(counted_totals, base_totals, out=np.full_like(base_totals, np.nan), where=has_base)
    return bound.shortfall(shares + bound.sign * margin, base_totals)


@dataclass(frozen=True, eq=False)
class RowPricing:
    """Finds the prices of one constraint that goes by a column.

    `scores` are rows by actions, and are the rule's without this constraint. `per_price` has a factor for each class,
    which turns a price into the unit of those scores.
    """

    bound: Bound
    sample: Sample
    scores: Floats
    per_price: Floats

    def tables(self, margin: float) -> Floats:
        """A (classes, actions) table of prices for each segment or group, aiming inside the limit by `margin`."""
        if self.bound.is_ratio:
            return _GroupPrices(self).tables(margin)
        return self._by_segment(margin)

    def slopes(self, table: Floats, rows: slice | np.ndarray = slice(None)) -> Floats:
        """What a price of 1 on this (classes, actions) table adds to the scores of these rows."""
        return expected_costs(self.sample.proba[rows], table * self.per_price[:, None])

    def _by_segment(self, margin: float) -> Floats:
        """A table of prices for each segment, and a last one for the rest of the rows. Each such set is a cell.

        Cells share no rows, so each is solved alone. One that is too small to judge gets the price of all the rows
        together. But if the user gave a value for each segment, there is no limit on them all, so it gets no price.
        """
        counted = self.sample.per_row(self.bound.counted)
        base = self.sample.per_row(self.bound.base)

        def table_for(rows: slice | np.ndarray, limit: float) -> Floats:
            cell_bound = replace(self.bound, limits=limit)
            line = Line(self.scores[rows], self.slopes(cell_bound.excess, rows))
            shortfalls = shortfalls_along(line, cell_bound, counted[rows], base[rows], margin)
            return lowest_price(line, shortfalls) * cell_bound.excess

        limits = self.bound.cell_limits(self.sample)
        is_judged = self.bound.is_judged(self.sample)
        tables = np.zeros((len(limits), *self.bound.base.shape))
        if not self.bound.names_its_segments and not is_judged.all():
            tables[:] = table_for(slice(None), self.bound.value)
        rows_by_cell = rows_by_code(self.sample.context.codes[self.bound.key], len(limits))
        for cell in np.flatnonzero(is_judged):
            tables[cell] = table_for(rows_by_cell[cell], limits[cell])
        return tables


class _GroupPrices:
    """Finds a price for each group, such that no group's rate of an action is too far below another's.

    Each pair of groups, a low one and a high one, is a limit of its own (after Menon and Williamson, 2018). Few of them
    bind. A pair's price makes the action cheaper for the low group and dearer for the high one. A row pays each group's
    price by its chance of being in that group.
    """

    def __init__(self, pricing: RowPricing) -> None:
        self._bound = pricing.bound
        self._sample = pricing.sample
        self._unpriced_scores = pricing.scores
        self._slopes = pricing.slopes(self._bound.counted)
        self._hits = self._sample.per_row(self._bound.counted)
        self._codes = self._sample.context.codes[self._bound.key]
        self._chances = self._sample.context.chances[self._bound.key]
        self._n_groups = self._chances.shape[1]

        # A group that is too small to judge has a size of NaN, and so misses nothing. The last cell is no group.
        _, bases = self._bound.totals(self._sample, cheapest(pricing.scores))
        self._sizes = np.where(self._bound.is_judged(self._sample), bases, np.nan)[:-1]

        self._price_by_group = np.zeros(self._n_groups)
        self._price_by_pair: dict[tuple[int, int], float] = {}

    def tables(self, margin: float) -> Floats:
        """Each group's (classes, actions) table of prices.

        A sweep prices the pairs in turn. Sweeps go on until no pair misses the limit, or until `_MOST_SWEEPS`. So the
        prices may still miss it, and the caller measures that.
        """
        previous_rates = np.full(self._n_groups, np.nan)
        for sweep in range(_MOST_SWEEPS):
            rates = self._rates()
            misses = self._bound.pair_shortfalls(rates, self._sizes)
            # With several pairs, one's price may have become higher than it need be, so a few more sweeps are worth it.
            is_settled = len(self._price_by_pair) < 2 or sweep > _PLAIN_SWEEPS or np.array_equal(rates, previous_rates)
            if is_settled and not misses.any():
                break
            previous_rates = rates

            sweep_margin = margin
            if sweep >= _PLAIN_SWEEPS:
                sweep_margin += _FIRST_MARGIN * _MARGIN_GROWTH ** (sweep - _PLAIN_SWEEPS)
            aim = replace(self._bound, allowance=self._bound.allowance + sweep_margin)
            for low, high in self._pairs_to_price(misses):
                self._price_pair(low, high, aim)
        return self._price_by_group[:, None, None] * self._bound.counted

    def _scores_added_by(self, price_by_group: Floats) -> Floats:
        return (self._chances @ price_by_group)[:, None] * self._slopes

    def _scores(self) -> Floats:
        """The rows' scores at the present prices."""
        return self._unpriced_scores + self._scores_added_by(self._price_by_group)

    def _rates(self) -> Floats:
        """Each group's rate of the action at the present prices."""
        counted, _ = self._bound.totals(self._sample, cheapest(self._scores()))
        return counted[:-1] / self._sizes

    def _pairs_to_price(self, misses: Floats) -> list[tuple[int, int]]:
        """The (low, high) pairs that have a price already, and then the worst pair of each group that is too low.

        `misses[low, high]` is by how much that pair misses the limit.
        """
        priced_pairs = [pair for pair, price in self._price_by_pair.items() if price]
        worst_pairs = [(int(low), int(misses[low].argmax())) for low in np.flatnonzero(misses.any(axis=1))]
        return list(dict.fromkeys(priced_pairs + worst_pairs))

    def _price_pair(self, low: int, high: int, aim: Bound) -> None:
        """Take this pair's price out, and put in the lowest one at which the pair meets `aim`."""
        direction = np.zeros(self._n_groups)  # What a price of 1 on the pair adds to each group's price.
        direction[high] = self._bound.value
        direction[low] = -1
        self._price_by_group -= self._price_by_pair.get((low, high), 0.0) * direction

        line = Line(self._scores(), self._scores_added_by(direction))
        low_rates = self._rates_along(line, low)
        high_rates = self._rates_along(line, high)
        shortfalls = aim.ratio_shortfall(low_rates, high_rates, self._sizes[low], self._sizes[high], self._n_groups)
        price = lowest_price(line, shortfalls)
        self._price_by_pair[low, high] = price
        self._price_by_group += price * direction

    def _rates_along(self, line: Line, group: int) -> Floats:
        """One group's rate of the action at each step of the line."""
        return line.totals(self._hits * (self._codes == group)[:, None]) / self._sizes[group]
