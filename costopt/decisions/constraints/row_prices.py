"""Prices that differ by row: by its segment, or by its chance of being in each group."""

from dataclasses import dataclass, replace

import numpy as np

from costopt._base.arrays import Floats
from costopt.decisions.constraints.bounds import Bound
from costopt.decisions.line_search import Line, middle
from costopt.decisions.rule import cheapest, expected_costs
from costopt.decisions.sample import Sample

# Gaps between several groups pull against each other. Later sweeps aim inside by a growing margin.
_MOST_SWEEPS, _PLAIN_SWEEPS, _FIRST_MARGIN = 40, 4, 5e-4


def lowest_price(line: Line, shortfalls: Floats) -> float:
    step = int(np.where(line.reachable, shortfalls, np.inf).argmin())
    return middle(line.edges[step], line.edges[step + 1]) if step else 0.0


def shortfalls_along(line: Line, bound: Bound, counted: Floats, base: Floats, margin: float = 0.0) -> Floats:
    """`counted` and `base` are each row's weight under each action."""
    counted, base = line.totals(counted), line.totals(base)
    shares = np.divide(counted, base, out=np.full_like(base, np.nan), where=base > 1e-9)
    return bound.shortfall(shares + bound.sign * margin, base)


@dataclass(frozen=True, eq=False)
class RowPricing:
    """`scores` are the rule's without this constraint, and `per_price` is by class what a price of 1 adds to them."""

    bound: Bound
    sample: Sample
    scores: Floats
    per_price: Floats

    def tables(self, margin: float) -> Floats:
        return self._by_group(margin) if self.bound.is_ratio else self._by_segment(margin)

    def _slopes(self, cells: Floats, rows: slice | np.ndarray = slice(None)) -> Floats:
        return expected_costs(self.sample.proba[rows], cells * self.per_price[:, None])

    def _by_segment(self, margin: float) -> Floats:
        """Cells share no rows, so each is solved alone. One with too few rows gets the price of all rows together."""
        sample, bound = self.sample, self.bound
        counted, base = sample.per_row(bound.counted), sample.per_row(bound.base)
        codes, limits = sample.context.codes[bound.key], bound.cell_limits(sample)

        def table(rows: slice | np.ndarray, limit: float) -> Floats:
            in_cell = replace(bound, limits=limit)
            line = Line(self.scores[rows], self._slopes(in_cell.excess, rows))
            shortfalls = shortfalls_along(line, in_cell, counted[rows], base[rows], margin)
            return lowest_price(line, shortfalls) * in_cell.excess

        is_judged = bound.is_judged(sample)
        tables = np.zeros((len(limits), *bound.base.shape))
        if not bound.names_its_segments and not is_judged.all():
            tables[:] = table(slice(None), bound.value)
        members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes, minlength=len(limits))))
        for cell in np.flatnonzero(is_judged):
            tables[cell] = table(members[cell], limits[cell])
        return tables

    def _by_group(self, margin: float) -> Floats:
        """Each pair of groups is a limit of its own (after Menon and Williamson, 2018). Few of them bind."""
        sample, bound = self.sample, self.bound
        codes, chances = sample.context.codes[bound.key], sample.context.chances[bound.key]
        hits, slopes, n_groups = sample.per_row(bound.counted), self._slopes(bound.counted), chances.shape[1]
        sizes = np.where(bound.is_judged(sample), bound.totals(sample, cheapest(self.scores))[1], np.nan)[:-1]
        by_group, by_pair, rates = np.zeros(n_groups), dict[tuple[int, int], float](), None
        for sweep in range(_MOST_SWEEPS):
            decisions = cheapest(self.scores + (chances @ by_group)[:, None] * slopes)
            rates, before = bound.totals(sample, decisions)[0][:-1] / sizes, rates
            misses = bound.ratio_shortfall(rates[:, None], rates, sizes[:, None], sizes, n_groups) * (
                1 - np.eye(n_groups)
            )
            if not misses.any() and (len(by_pair) < 2 or sweep > _PLAIN_SWEEPS or np.array_equal(rates, before)):
                break
            worst = [(int(low), int(misses[low].argmax())) for low in np.flatnonzero(misses.any(axis=1))]
            inside = margin + _FIRST_MARGIN * 1.25 ** (sweep - _PLAIN_SWEEPS) * (sweep >= _PLAIN_SWEEPS)
            aim = replace(bound, allowance=bound.allowance + inside)
            for low, high in dict.fromkeys([*filter(by_pair.get, by_pair), *worst]):
                direction = bound.value * np.eye(n_groups)[high] - np.eye(n_groups)[low]
                by_group -= by_pair.get((low, high), 0.0) * direction
                line = Line(
                    self.scores + (chances @ by_group)[:, None] * slopes, (chances @ direction)[:, None] * slopes
                )
                pair = (line.totals(hits * (codes == at)[:, None]) / sizes[at] for at in (low, high))
                by_pair[low, high] = lowest_price(line, aim.ratio_shortfall(*pair, sizes[low], sizes[high], n_groups))  # type: ignore[call-arg]
                by_group += by_pair[low, high] * direction
        return by_group[:, None, None] * bound.counted
