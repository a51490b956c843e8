"""Lagrange prices: what each constraint must add to the costs for the rule to meet it.

If at most 10% of the rows may be reviewed, a review is made dearer until the rule chooses it for just 10%. A constraint
adds a *multiplier* times its bound's `excess` table to the costs, and the search finds those multipliers. That table is
classes by actions, and is positive where a decision works against the limit.

A bound limits a share: its `counted` rows over the rows in its `base`. It has a `key` only if it goes by a column.

A `Line` holds all the decisions as one multiplier or threshold moves. It is cut into *steps*, in each of which no
decision changes. Step i runs from `edges[i]` to `edges[i + 1]`, and is `reachable` if it has a width.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from costopt._base.arrays import Floats, Ints, take
from costopt.decisions.constraints.bounds import Bound, unmet
from costopt.decisions.constraints.kinds import with_value
from costopt.decisions.constraints.row_prices import RowPricing, lowest_price, shortfalls_along
from costopt.decisions.constraints.without_model import require_possible
from costopt.decisions.intervals import effective_groups, effective_rows, share_interval
from costopt.decisions.line_search import Line, middle, widest_valley
from costopt.decisions.rule import Rule, class_scale, expected_costs, flat_costs, regret, row_costs
from costopt.decisions.sample import Sample
from costopt.decisions.thresholds import solve_thresholds, threshold_line, thresholds_at

# A sweep prices each constraint once. Prices that have not settled in the plain sweeps are circling, so later ones aim
# inside the limits. That margin starts at one row in 5,000, and grows to 2e-4 × 1.4 ** 16, or 4%, in the last sweep.
_MOST_SWEEPS = 25
_PLAIN_SWEEPS = 8
_FIRST_MARGIN = 2e-4
_MARGIN_GROWTH = 1.4
_TRADES = 4  # A thorough search tunes the thresholds and then the prices so often. It bounds the time.
# A share is too unsure if its 95% interval reaches this far, as that of a half of under 200 rows does. So is one with
# fewer rows than this on its rarer side, since that count varies by a third of itself.
_MOST_REACH = 0.07
_FEWEST_EXCEPTIONS = 10


@dataclass(frozen=True, eq=False)
class PricedRule:
    """A rule with its prices, and the total by which it still misses the constraints. That is 0 if all are met.

    `nearest` is each constraint's best value while the others held, or failing that its best value at all.
    """

    rule: Rule
    shortfall: float
    nearest: tuple[float, ...]


class OtherValue(NamedTuple):
    """The decisions under another value for one constraint, the share that they reach, and whether all are met."""

    decisions: Ints
    share: float
    is_met: bool


class BaseRows(NamedTuple):
    """The rows in a constraint's base: 1 for each that is counted and 0 for the others, with weights and groups."""

    hits: Floats
    weights: Floats | None
    groups: Ints | None


@dataclass(frozen=True, eq=False)
class _Point:
    """One setting of the thresholds and the prices, and how its decisions do on the sample."""

    thresholds: Floats  # As they are before any price changes the rule's scale.
    multipliers: Floats  # Each constraint's price. It stays 0 for one that goes by a column.
    row_prices: Mapping[str, Floats]  # The prices of those that go by a column, by key.
    shares: Floats  # By constraint, as are the shortfalls.
    shortfalls: Floats
    loss: float

    def __lt__(self, other: "_Point") -> bool:
        """The better point is nearer to the constraints, or as near and cheaper."""
        return (self.shortfalls.sum(), self.loss) < (other.shortfalls.sum(), other.loss)


def solve_prices(sample: Sample, rule: Rule, bounds: Sequence[Bound], *, thorough: bool) -> PricedRule:
    """`rule` with the lowest prices at which it meets the constraints on these rows, or else comes nearest to that.

    Thresholds move only if prices cannot do it alone. With `thorough` they also move to lower the cost on these rows.
    """
    search = _PriceSearch(sample, replace(rule, row_prices={}), _with_sampling_errors(sample, rule, bounds))
    best = search.ascend(rule.thresholds)
    if any(bound.key for bound in bounds):  # Prices by row are solved for given thresholds, which then stay.
        return search.result(best)
    if thorough:
        theoretical = Rule.theoretical(rule.kind, sample.costs, sample.weights)
        best = min(best, search.ascend(theoretical.thresholds))
        best = search.trade_thresholds_for_prices(best)
    if thorough or best.shortfalls.any():
        best = search.polish(best)
    return search.result(best)


def constrained(sample: Sample, rule: Rule, bounds: Sequence[Bound], where: str) -> Rule:
    """The rule priced to meet the constraints on these rows, or an error that they cannot be met `where`."""
    require_possible(bounds, sample)
    priced = solve_prices(sample, rule, bounds, thorough=True)
    if priced.shortfall:
        raise unmet(bounds, priced.nearest, where)
    warn_if_few_rows(sample, priced.rule, bounds)
    return priced.rule


def priced_at(sample: Sample, rule: Rule, bounds: Sequence[Bound], index: int, value: float) -> OtherValue:
    """Solve the prices again, with another value for the constraint at `index`."""
    new_bounds = list(bounds)
    new_bounds[index] = replace(bounds[index], constraint=with_value(bounds[index].constraint, value))
    priced = solve_prices(sample, rule, new_bounds, thorough=False)
    decisions = sample.decide(priced.rule)
    share = new_bounds[index].standing(sample, decisions).share
    return OtherValue(decisions, share, is_met=not priced.shortfall)


def counted_rows(bound: Bound, sample: Sample, decisions: Ints) -> BaseRows:
    """The rows that are in a constraint's base under these decisions."""
    is_in_base = row_costs(bound.base, sample.y, decisions) > 0
    hits = row_costs(bound.counted, sample.y, decisions)[is_in_base]
    return BaseRows(hits, take(sample.weights, is_in_base), take(sample.groups, is_in_base))


def _with_sampling_errors(sample: Sample, rule: Rule, bounds: Sequence[Bound]) -> Sequence[Bound]:
    """The bounds with their `row_worth` and `n_groups` set, from which a confidence's safety margin is worked out.

    If no bound has a confidence, they stay as they are. Otherwise the prices are first solved without the confidences,
    since which rows count depends on the decisions.
    """
    if not any(bound.constraint.confidence for bound in bounds):
        return bounds
    first_try = solve_prices(sample, rule, [bound.without_confidence() for bound in bounds], thorough=False)
    decisions = sample.decide(first_try.rule)
    return [_with_sampling_error(bound, sample, decisions) for bound in bounds]


def _with_sampling_error(bound: Bound, sample: Sample, decisions: Ints) -> Bound:
    """The bound, told how many independent rows and units its base is worth, given the weights and the groups."""
    hits, weights, groups = counted_rows(bound, sample, decisions)
    if not len(hits):
        return bound
    # A bound measures its base in rows of the sample's mean weight.
    if weights is None:
        size_of_base = len(hits)
    else:
        size_of_base = weights.sum() / np.mean(np.asarray(sample.weights))
    row_worth = bound.row_worth * effective_rows(hits, weights, groups) / size_of_base
    return replace(bound, row_worth=row_worth, n_groups=effective_groups(weights, groups, len(hits)))


def warn_if_few_rows(sample: Sample, rule: Rule, bounds: Sequence[Bound]) -> None:
    """Warn of each constraint without a confidence that rests on too few rows to be trusted on new ones."""
    for bound in bounds:
        if bound.is_ratio or bound.constraint.confidence is not None:
            continue
        limited_rows = sample
        if bound.names_its_segments:
            is_judged_cell = bound.is_judged(sample)
            limited_rows = sample.rows(is_judged_cell[sample.context.codes[bound.key]])
        hits, weights, groups = counted_rows(bound, limited_rows, limited_rows.decide(rule))
        share = share_interval(hits, weights, groups)

        limit = bound.value
        worst_end = share.high if bound.sign > 0 else share.low
        may_be_missed = bound.sign * (worst_end - limit) > 0 and limit > 0
        is_wide = abs(worst_end - share.value) > _MOST_REACH
        n_exceptions = effective_rows(hits, weights, groups) * min(limit, 1 - limit)
        if may_be_missed and (is_wide or n_exceptions < _FEWEST_EXCEPTIONS):
            warnings.warn(
                f"{bound.constraint} rests on only {len(hits):,} rows, where it is {share:.1%}, so it may well be "
                "missed on new rows. Bring more rows, relax it, or pass confidence= for a safety margin.",
                stacklevel=2,
            )


class _PriceSearch:
    """Searches for the prices, and if need be the thresholds, with which a rule meets its bounds on a sample.

    Each move changes one price or one threshold, by an exact line search. `index` is always a position in `bounds`.
    """

    def __init__(self, sample: Sample, rule: Rule, bounds: Sequence[Bound]) -> None:
        self.sample = sample
        self.rule = rule
        self.bounds = bounds
        # A multiplier of 1 is a price as large as the largest regret, whatever the currency.
        self.unit = rule.scale.max()
        self.unit_prices = np.array([bound.excess for bound in bounds]) * self.unit
        self.counted = [sample.per_row(bound.counted) for bound in bounds]
        self.base = [sample.per_row(bound.base) for bound in bounds]
        self.visited: list[_Point] = []

    def ascend(self, thresholds: Floats) -> _Point:
        """The best point found at these thresholds, by pricing each constraint in turn until the prices settle.

        Each gets the lowest price that meets it, while the other prices stay.
        """
        point = self._visit(thresholds, np.zeros(len(self.bounds)), {})
        if not point.shortfalls.any() and not any(bound.key for bound in self.bounds):
            return point
        best = point
        n_sweeps = _MOST_SWEEPS if len(self.bounds) > 1 else 1
        for sweep in range(n_sweeps):
            previous_shares = point.shares
            # Constraints that pull against each other can take turns at being just missed. Aiming inside ends that.
            is_circling = sweep >= _PLAIN_SWEEPS and best.shortfalls.any()
            margin = 0.0
            if is_circling:
                margin = _FIRST_MARGIN * _MARGIN_GROWTH ** (sweep - _PLAIN_SWEEPS)
            for index, bound in enumerate(self.bounds):
                if bound.key:
                    point = self._price_by_row(point, index, margin)
                else:
                    point = self._price_overall(point, index, margin)
                # Only a point that has a price for every segment and group can serve on new rows.
                if len(point.row_prices) > len(best.row_prices) or point < best:
                    best = point
            is_settled = np.array_equal(point.shares, previous_shares, equal_nan=True)
            if not point.shortfalls.any() and (is_settled or is_circling):
                break
        return best

    def trade_thresholds_for_prices(self, best: _Point) -> _Point:
        """Tune the thresholds on the priced costs, and then price again, a few times. It gives the best point seen.

        Moving a threshold alone would break a limit that is just met. Moving both finds cheaper rules that keep it.
        """
        point = best
        for _ in range(_TRADES):
            priced_costs = self.sample.costs + self._prices(point.multipliers)
            losses = self.sample.per_row(regret(priced_costs) / self.unit)
            priced_rule = self._rule_at(point.thresholds, point.multipliers, {})
            tuned_rule = solve_thresholds(self.sample, priced_rule, thorough=False, losses=losses)
            point = self.ascend(self._thresholds_before_prices(tuned_rule))
            best = min(best, point)
        return best

    def polish(self, best: _Point) -> _Point:
        """Move one price or threshold at a time to the cheapest place where the constraints are best met."""
        for _ in range(_MOST_SWEEPS):
            best_before = best
            for index in range(len(self.bounds)):
                multiplier = self._best_on(self._price_line(best, index))
                best = min(best, self._with_multiplier(best, index, multiplier))
            for moved in range(len(best.thresholds)):
                best = min(best, self._with_best_threshold(best, moved))
            if best is best_before:
                break
        return best

    def result(self, point: _Point) -> PricedRule:
        """What the search gives back if it ends at this point."""
        rule = self._rule_at(point.thresholds, point.multipliers, point.row_prices)
        nearest = tuple(self._nearest_share(index) for index in range(len(self.bounds)))
        return PricedRule(rule, float(point.shortfalls.sum()), nearest)

    def _nearest_share(self, index: int) -> float:
        """One constraint's share where it came nearest to its limit, while the others held if they ever did."""

        def rank(point: _Point) -> tuple[bool, float]:
            misses_another = bool(np.delete(point.shortfalls, index).any())
            return misses_another, point.shortfalls[index]

        return float(min(self.visited, key=rank).shares[index])

    def _prices(self, multipliers: Floats) -> Floats:
        """The (classes, actions) table that all the constraints together add to the costs."""
        return np.tensordot(multipliers, self.unit_prices, 1)

    def _rule_at(self, thresholds: Floats, multipliers: Floats, row_prices: Mapping[str, Floats]) -> Rule:
        """The rule with these thresholds and prices."""
        rule = self.rule.with_thresholds(thresholds)
        if multipliers.any():
            rule = self._with_prices(rule, self._prices(multipliers))
        if row_prices:
            rule = replace(rule, row_prices=row_prices)
        return rule

    def _with_prices(self, rule: Rule, prices: Floats) -> Rule:
        """The rule for the costs plus this (classes, actions) table of prices.

        The prices change what each class's worst mistake costs, which is the rule's scale. Its thresholds follow that.
        """
        priced_costs = rule.costs_as_seen(self.sample.costs) + prices
        if rule.kind == "ratio":
            # The ratio rule builds its costs from the scale, so the prices must make up for the change of scale.
            scale = class_scale(priced_costs)
            return rule.rescaled(scale, priced_costs - flat_costs(scale))
        return rule.rescaled(class_scale(priced_costs, self.sample.weights), prices)

    def _thresholds_before_prices(self, priced_rule: Rule) -> Floats:
        """Undo what `_with_prices` did to a rule's thresholds."""
        return priced_rule.rescaled(self.rule.scale).thresholds

    def _visit(self, thresholds: Floats, multipliers: Floats, row_prices: Mapping[str, Floats]) -> _Point:
        """Measure the decisions under these thresholds and prices, and remember the result."""
        decisions = self.sample.decide(self._rule_at(thresholds, multipliers, row_prices))
        shares, shortfalls = np.array([bound.standing(self.sample, decisions) for bound in self.bounds]).T
        point = _Point(thresholds, multipliers, row_prices, shares, shortfalls, self.sample.loss(decisions))
        self.visited.append(point)
        return point

    def _with_multiplier(self, point: _Point, index: int, multiplier: float) -> _Point:
        return self._visit(point.thresholds, _replaced(point.multipliers, index, multiplier), point.row_prices)

    def _with_best_threshold(self, point: _Point, moved: int) -> _Point:
        """Move one class's threshold to the cheapest place where the constraints are best met."""
        rule = self._rule_at(point.thresholds, point.multipliers, {})
        line = threshold_line(self.sample.proba, rule.shape(self.sample.costs), rule.thresholds, moved)
        moved_rule = rule.with_thresholds(thresholds_at(rule.thresholds, moved, self._best_on(line)))
        return self._visit(self._thresholds_before_prices(moved_rule), point.multipliers, {})

    def _price_overall(self, point: _Point, index: int, margin: float) -> _Point:
        """Give a constraint on all the rows the lowest price that meets it, with `margin` to spare."""
        line = self._price_line(point, index)
        shortfalls = np.where(line.reachable, self._shortfalls(line, index, margin), np.inf)
        priced_point = self._with_multiplier(point, index, lowest_price(line, shortfalls))
        if shortfalls[0] == 0 and priced_point.shortfalls[index] > 0:
            # The first step meets the limit, but at exactly 0 tied rows fall the other way. So take that step's middle.
            return self._with_multiplier(point, index, middle(0.0, line.edges[1]))
        return priced_point

    def _price_by_row(self, point: _Point, index: int, margin: float) -> _Point:
        """Give a constraint that goes by a column the lowest prices that meet it, with `margin` to spare."""
        bound = self.bounds[index]
        other_prices = {key: tables for key, tables in point.row_prices.items() if key != bound.key}
        rule = self._rule_at(point.thresholds, point.multipliers, other_prices)
        scores = rule.scores(self.sample.proba, self.sample.costs, self.sample.context)
        pricing = RowPricing(bound, self.sample, scores, per_price=self.unit / (rule.thresholds * rule.scale))
        row_prices = other_prices | {bound.key: self.unit * pricing.tables(margin)}
        return self._visit(point.thresholds, point.multipliers, row_prices)

    def _price_line(self, point: _Point, index: int) -> Line:
        """The decisions as one constraint's multiplier grows from 0, and all else stays."""
        rule = self._rule_at(point.thresholds, _replaced(point.multipliers, index, 0.0), point.row_prices)
        scores = rule.scores(self.sample.proba, self.sample.costs, self.sample.context)
        per_multiplier = self.unit_prices[index] / (rule.thresholds * rule.scale)[:, None]
        return Line(fixed=scores, moving=expected_costs(self.sample.proba, per_multiplier))

    def _shortfalls(self, line: Line, index: int, margin: float = 0.0) -> Floats:
        return shortfalls_along(line, self.bounds[index], self.counted[index], self.base[index], margin)

    def _best_on(self, line: Line) -> float:
        """The value of the line's moving number that costs least, of those nearest to meeting all the constraints."""
        total_shortfalls = np.sum([self._shortfalls(line, index) for index in range(len(self.bounds))], axis=0)
        is_nearest = total_shortfalls <= total_shortfalls[line.reachable].min()
        # Of equally cheap places, this is the middle of the widest stretch.
        place, _ = widest_valley(line.edges, line.totals(self.sample.losses), is_nearest)
        return place


def _replaced(values: Floats, index: int, value: float) -> Floats:
    """A copy of the values, with another one at `index`."""
    new_values = values.copy()
    new_values[index] = value
    return new_values
