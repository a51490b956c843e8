"""Lagrange prices: what each constraint must add to the costs for the rule to meet it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from costopt._base.arrays import Floats, Ints, take
from costopt.decisions.constraints.bounds import Bound, unmet
from costopt.decisions.constraints.kinds import with_value
from costopt.decisions.constraints.row_prices import RowPricing, lowest_price, shortfalls_along
from costopt.decisions.constraints.without_model import require_possible
from costopt.decisions.intervals import effective_groups, effective_rows, share_interval
from costopt.decisions.line_search import Line, middle, widest_valley
from costopt.decisions.rule import Rule, class_scale, expected_costs, regret, row_costs
from costopt.decisions.sample import Sample
from costopt.decisions.thresholds import solve_thresholds, threshold_line, thresholds_at

# Prices that have not settled in the plain sweeps are circling. Later sweeps aim inside by a growing margin.
_MOST_SWEEPS, _PLAIN_SWEEPS, _FIRST_MARGIN = 25, 8, 2e-4
# A constraint is warned of if its interval passes the limit and reaches this far, or rests on so few exceptions.
_MOST_REACH, _FEWEST_EXCEPTIONS = 0.07, 10


@dataclass(frozen=True, eq=False)
class PricedRule:
    """`nearest` is each constraint's best value while the others held, or failing that its best value at all."""

    rule: Rule
    shortfall: float
    nearest: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class _Point:
    thresholds: Floats  # before prices
    multipliers: Floats
    shares: Floats
    shortfalls: Floats
    loss: float
    row_prices: Mapping[str, Floats]

    def __lt__(self, other: "_Point") -> bool:
        """The better point is nearer to the constraints, or as near and cheaper."""
        return (self.shortfalls.sum(), self.loss) < (other.shortfalls.sum(), other.loss)


def solve_prices(sample: Sample, rule: Rule, bounds: Sequence[Bound], *, thorough: bool) -> PricedRule:
    """The lowest prices at which `rule` meets the constraints on these rows.

    Thresholds move only if prices cannot do it alone, or if `thorough` asks for the plain empirical minimum.
    """
    if any(bound.constraint.confidence for bound in bounds):
        first = solve_prices(sample, rule, [bound.without_confidence() for bound in bounds], thorough=False)
        bounds = [_with_sampling_error(bound, sample, sample.decide(first.rule)) for bound in bounds]
    search = _PriceSearch(sample, replace(rule, row_prices={}), bounds)
    best = search.ascend(rule.thresholds)
    if any(bound.key for bound in bounds):  # Prices by row are solved for given thresholds, which then stay.
        return PricedRule(
            search.priced(best.thresholds, best.multipliers, best.row_prices),
            float(best.shortfalls.sum()),
            search.nearest(),
        )
    if thorough:
        best = min(best, search.ascend(Rule.theoretical(rule.kind, sample.costs, sample.weights).thresholds))
        best = search.trade_thresholds_for_prices(best)
    if thorough or best.shortfalls.any():
        best = search.polish(best)
    return PricedRule(search.priced(best.thresholds, best.multipliers), float(best.shortfalls.sum()), search.nearest())


def constrained(sample: Sample, rule: Rule, bounds: Sequence[Bound], where: str) -> Rule:
    """The rule priced to meet the constraints on these rows, or an error that they cannot be met `where`."""
    require_possible(bounds, sample)
    priced = solve_prices(sample, rule, bounds, thorough=True)
    if priced.shortfall:
        raise unmet(bounds, priced.nearest, where)
    warn_if_few_rows(sample, priced.rule, bounds)
    return priced.rule


def priced_at(
    sample: Sample, rule: Rule, bounds: Sequence[Bound], index: int, value: float
) -> tuple[Ints, float, bool]:
    """With another value for one constraint: the decisions, the share that they reach, and whether all are met."""
    bound = replace(bounds[index], constraint=with_value(bounds[index].constraint, value))
    priced = solve_prices(sample, rule, [*bounds[:index], bound, *bounds[index + 1 :]], thorough=False)
    decisions = sample.decide(priced.rule)
    return decisions, bound.found(sample, decisions)[0], not priced.shortfall


def counted_rows(bound: Bound, sample: Sample, decisions: Ints) -> tuple[Floats, Floats | None, Ints | None]:
    """The rows in a constraint's base: whether each is counted, its weight and its group."""
    base = row_costs(bound.base, sample.y, decisions) > 0
    return row_costs(bound.counted, sample.y, decisions)[base], take(sample.weights, base), take(sample.groups, base)


def _with_sampling_error(bound: Bound, sample: Sample, decisions: Ints) -> Bound:
    hits, weights, groups = counted_rows(bound, sample, decisions)
    if not len(hits):
        return bound
    in_mean_weights = len(hits) if weights is None else weights.sum() / np.mean(np.asarray(sample.weights))
    worth = bound.row_worth * effective_rows(hits, weights, groups) / in_mean_weights
    return replace(bound, row_worth=worth, n_groups=effective_groups(weights, groups, len(hits)))


def warn_if_few_rows(sample: Sample, rule: Rule, bounds: Sequence[Bound]) -> None:
    for bound in (one for one in bounds if not one.is_ratio):
        rows = sample
        if bound.names_its_segments:
            rows = sample.rows(bound.is_judged(sample)[sample.context.codes[bound.key]])
        hits, weights, groups = counted_rows(bound, rows, rows.decide(rule))
        found, limit = share_interval(hits, weights, groups), bound.value
        worst = found.high if bound.sign > 0 else found.low
        is_rare = effective_rows(hits, weights, groups) * min(limit, 1 - limit) < _FEWEST_EXCEPTIONS
        in_doubt = bound.sign * (worst - limit) > 0 and limit > 0
        if bound.constraint.confidence is None and in_doubt and (abs(worst - found.value) > _MOST_REACH or is_rare):
            warnings.warn(
                f"{bound.constraint} rests on only {len(hits):,} rows, where it is {found:.1%}, so it may well be "
                "missed on new rows. Bring more rows, relax it, or pass confidence= for a safety margin.",
                stacklevel=2,
            )


class _PriceSearch:
    def __init__(self, sample: Sample, rule: Rule, bounds: Sequence[Bound]) -> None:
        self.sample, self.rule, self.bounds = sample, rule, bounds
        # A multiplier of 1 is a price as large as the largest regret, whatever the currency.
        self.unit_prices = np.array([bound.excess for bound in bounds]) * rule.scale.max()
        self.counted = [sample.per_row(bound.counted) for bound in bounds]
        self.base = [sample.per_row(bound.base) for bound in bounds]
        self.seen: list[_Point] = []

    def priced(self, thresholds: Floats, multipliers: Floats, row_prices: Mapping[str, Floats] | None = None) -> Rule:
        if row_prices:
            return replace(self.priced(thresholds, multipliers), row_prices=row_prices)
        rule = self.rule.with_thresholds(thresholds)
        if not multipliers.any():
            return rule
        prices = np.tensordot(multipliers, self.unit_prices, 1)
        costs = rule.costs_as_seen(self.sample.costs)
        if rule.kind == "ratio":
            # The ratio rule builds its costs from the scale, so the prices must make up for the change of scale.
            scale = class_scale(costs + prices)
            return rule.rescaled(scale, prices + costs - scale[:, None] * (1 - np.eye(len(scale))))
        return rule.rescaled(class_scale(costs + prices, self.sample.weights), prices)

    def visit(self, thresholds: Floats, multipliers: Floats, row_prices: Mapping[str, Floats] | None = None) -> _Point:
        decisions = self.sample.decide(self.priced(thresholds, multipliers, row_prices))
        shares, shortfalls = np.array([bound.found(self.sample, decisions) for bound in self.bounds]).T
        self.seen.append(
            _Point(thresholds, multipliers, shares, shortfalls, self.sample.loss(decisions), row_prices or {})
        )
        return self.seen[-1]

    def ascend(self, thresholds: Floats) -> _Point:
        """Give each constraint in turn the lowest price that meets it, until the prices settle."""
        best = point = self.visit(thresholds, np.zeros(len(self.bounds)))
        if not point.shortfalls.any() and not any(bound.key for bound in self.bounds):
            return point
        for sweep in range(_MOST_SWEEPS if len(self.bounds) > 1 else 1):
            before = point
            # Constraints that pull against each other can take turns at being just missed. Aiming inside ends that.
            is_circling = sweep >= _PLAIN_SWEEPS and best.shortfalls.any()
            margin = _FIRST_MARGIN * 1.4 ** (sweep - _PLAIN_SWEEPS) if is_circling else 0.0
            for index, bound in enumerate(self.bounds):
                point = self._by_row(point, bound, margin) if bound.key else self._overall(point, index, margin)
                # Only a point that has a price for every segment and group can serve on new rows.
                best = point if len(point.row_prices) > len(best.row_prices) else min(best, point)
            settled = np.array_equal(point.shares, before.shares, equal_nan=True)
            if not point.shortfalls.any() and (settled or margin):
                break
        return best

    def _overall(self, point: _Point, index: int, margin: float) -> _Point:
        line = self._price_line(point, index)
        shortfalls = np.where(line.reachable, self._shortfalls(line, index, margin), np.inf)
        moved = self.visit(
            point.thresholds, _replaced(point.multipliers, index, lowest_price(line, shortfalls)), point.row_prices
        )
        if (
            shortfalls[0] == 0 and moved.shortfalls[index] > 0
        ):  # At a price of exactly zero, tied rows fall the other way.
            return self.visit(
                point.thresholds, _replaced(point.multipliers, index, middle(0.0, line.edges[1])), point.row_prices
            )
        return moved

    def _by_row(self, point: _Point, bound: Bound, margin: float) -> _Point:
        others, sample, unit = (
            {key: one for key, one in point.row_prices.items() if key != bound.key},
            self.sample,
            self.rule.scale.max(),
        )
        without = self.priced(point.thresholds, point.multipliers, others)
        scores = without.scores(sample.proba, sample.costs, sample.context)
        tables = RowPricing(bound, sample, scores, unit / (without.thresholds * without.scale)).tables(margin)
        return self.visit(point.thresholds, point.multipliers, others | {bound.key: unit * tables})

    def trade_thresholds_for_prices(self, best: _Point) -> _Point:
        """Tune the thresholds on the priced costs, then price again: a move that follows the constraints' edge."""
        point = best
        for _ in range(4):
            prices = np.tensordot(point.multipliers, self.unit_prices, 1)
            losses = self.sample.per_row(regret(self.sample.costs + prices) / self.rule.scale.max())
            priced = self.priced(point.thresholds, point.multipliers)
            tuned = solve_thresholds(self.sample, priced, thorough=False, losses=losses)
            point = self.ascend(tuned.rescaled(self.rule.scale).thresholds)
            best = min(best, point)
        return best

    def polish(self, best: _Point) -> _Point:
        """Move one price or threshold at a time to the cheapest place where the constraints are best met."""
        for _ in range(_MOST_SWEEPS):
            before = best
            for index in range(len(self.bounds)):
                multiplier = self._best_on(self._price_line(best, index))
                best = min(best, self.visit(best.thresholds, _replaced(best.multipliers, index, multiplier)))
            for moved in range(len(best.thresholds)):
                priced = self.priced(best.thresholds, best.multipliers)
                line = threshold_line(self.sample.proba, priced.shape(self.sample.costs), priced.thresholds, moved)
                shifted = priced.with_thresholds(thresholds_at(priced.thresholds, moved, self._best_on(line)))
                best = min(best, self.visit(shifted.rescaled(self.rule.scale).thresholds, best.multipliers))
            if best is before:
                break
        return best

    def nearest(self) -> tuple[float, ...]:
        def closest(index: int) -> _Point:
            return min(self.seen, key=lambda point: (np.delete(point.shortfalls, index).any(), point.shortfalls[index]))

        return tuple(float(closest(index).shares[index]) for index in range(len(self.bounds)))

    def _price_line(self, point: _Point, index: int) -> Line:
        without = self.priced(point.thresholds, _replaced(point.multipliers, index, 0.0), point.row_prices)
        per_multiplier = self.unit_prices[index] / (without.thresholds * without.scale)[:, None]
        proba = self.sample.proba
        return Line(
            without.scores(proba, self.sample.costs, self.sample.context), expected_costs(proba, per_multiplier)
        )

    def _shortfalls(self, line: Line, index: int, margin: float = 0.0) -> Floats:
        return shortfalls_along(line, self.bounds[index], self.counted[index], self.base[index], margin)

    def _best_on(self, line: Line) -> float:
        shortfalls = np.sum([self._shortfalls(line, index) for index in range(len(self.bounds))], axis=0)
        least = shortfalls[line.reachable].min()
        return widest_valley(line.edges, line.totals(self.sample.losses), shortfalls <= least)[0]


def _replaced(values: Floats, index: int, value: float) -> Floats:
    return np.where(np.arange(len(values)) == index, value, values)
