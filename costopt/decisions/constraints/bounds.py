"""A constraint laid on one cost matrix's confusion table.

A limit that goes by a column is a set of cells of rows: one for each segment that has a price, and one for the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from costopt._base.arrays import Floats, Ints, take
from costopt.decisions.constraints.kinds import Constraint, MinRatio, changed
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.rule import row_costs
from costopt.decisions.sample import Sample

FEWEST_COUNTED = 20  # With fewer rows that count for a limit, a segment can be neither priced nor judged.
# On fewer rows, a segment's own price is further off than that of the pooled segments usually is.
_FEWEST_ROWS = 100
_TOLERANCE = 1e-9  # A share that misses its limit by less has met it, but for rounding.


class UnmetConstraints(ValueError):
    """No decision rule that was found meets the constraints."""


class Standing(NamedTuple):
    """The share that some decisions reach, and by how much it misses its limit. That is 0 if the limit is met."""

    share: float
    shortfall: float


@dataclass(frozen=True, eq=False)
class Bound:
    """A constraint as a share: the rows in the `counted` cells of the confusion table, over those in the `base`.

    The limit is made stricter by `allowance`, and under a confidence by a margin for sampling error. For that, a row of
    the base is worth `row_worth` independent ones, and the margin has `n_groups` − 1 degrees of freedom.

    One that goes by a column has a `key` to the rows' context. Without one, it is that limit on all the rows together.
    """

    constraint: Constraint
    counted: Floats
    base: Floats
    allowance: float = 0.0
    row_worth: float = 1.0
    n_groups: float = np.inf
    key: str = ""
    limits: Any = None  # In place of the constraint's own value: one, or one for each cell.

    @property
    def value(self) -> Any:
        """The limit. Of values by segment, it is the loosest."""
        value = self.constraint.value if self.limits is None else self.limits
        if not isinstance(value, dict):
            return value
        return max(value.values()) if self.sign > 0 else min(value.values())

    @property
    def sign(self) -> int:
        """1 if the share must stay below the limit, and -1 if it must stay above."""
        return 1 if self.constraint._is_upper else -1

    @property
    def classes(self) -> Any:
        """Whether each class's rows can be in the base."""
        return self.base.any(axis=1)

    @property
    def is_ratio(self) -> bool:
        """Whether it limits the gap between groups, and not one share."""
        return isinstance(self.constraint, MinRatio)

    @property
    def names_its_segments(self) -> bool:
        """Whether it has a value for each of some named segments. If so, the rest of the rows are free."""
        return isinstance(self.constraint.value, dict)

    @property
    def _base_depends_on_decisions(self) -> bool:
        """Whether the decisions say which rows are in the base, as they do for a precision."""
        return bool(np.ptp(self.base, axis=1).any())

    @property
    def needs_outcomes(self) -> bool:
        """Whether the true classes must be known to measure it. For a rate they need not."""
        return bool(np.ptp(self.counted, axis=0).any())

    @property
    def excess(self) -> Floats:
        """A (classes, actions) table whose total over the rows is at most 0 when the constraint is met."""
        compared_with = self.counted if self.is_ratio else self.base
        return self.sign * (self.counted - self.value * compared_with)

    def without_confidence(self) -> "Bound":
        """The same, but aiming at the limit itself, with no safety margin."""
        return replace(self, constraint=changed(self.constraint, confidence=None))

    def cell_limits(self, sample: Sample) -> Floats:
        """The limit in each cell, or NaN where there is none. The last cell is the rest."""
        names = sample.context.names[self.key]
        if self.names_its_segments:
            return np.array([*(self.constraint.value[name] for name in names), np.nan])
        limits = np.full(len(names) + 1, self.value)
        if self.is_ratio:
            # Rows of no known group are in no gap. Small groups that are pooled are among the names.
            limits[-1] = np.nan
        return limits

    def can_price(self, n_rows: Any, n_counted: Any) -> Any:
        """Whether a segment of so many rows, of which `n_counted` could be in the base, can have its own price."""
        if self.is_ratio or self.names_its_segments:
            return n_counted >= FEWEST_COUNTED
        return (n_counted >= FEWEST_COUNTED) & (n_rows >= _FEWEST_ROWS)

    def is_judged(self, sample: Sample) -> Any:
        """Whether each cell has a limit, and enough of these rows to hold it to that."""
        return ~np.isnan(self.cell_limits(sample)) & (self.sizes(sample) >= FEWEST_COUNTED)

    def sizes(self, sample: Sample) -> Ints:
        """How many rows of each cell could be in the base."""
        n_cells = len(sample.context.names[self.key]) + 1
        could_count = self.classes[sample.y]
        return np.bincount(sample.context.codes[self.key][could_count], take(sample.counts, could_count), n_cells)

    def totals(self, sample: Sample, decisions: Ints) -> tuple[Floats, Floats]:
        """By cell, the weight of the rows that are counted and of those in the base, at a mean weight of 1."""
        codes = sample.context.codes[self.key]
        n_cells = len(sample.context.names[self.key]) + 1
        weights = 1.0 if sample.weights is None else sample.weights / sample.weights.mean()
        counted = np.bincount(codes, weights * row_costs(self.counted, sample.y, decisions), n_cells)
        base = np.bincount(codes, weights * row_costs(self.base, sample.y, decisions), n_cells)
        return counted.astype(float), base.astype(float)

    def share(self, confusion: Floats) -> float:
        """The limited share in a confusion table, or NaN if the base is empty."""
        base = float((confusion * self.base).sum())
        counted = float((confusion * self.counted).sum())
        return counted / base if base > 0 else np.nan

    def _quantile(self, risk: float) -> float:
        """How many standard errors chance passes with this probability, by Student's distribution."""
        return stdtrit(np.clip(self.n_groups - 1, 1, 1e9), 1 - risk)

    def margin(self, n_rows: Any) -> Any:
        """How far inside the limit a share of `n_rows` must be, for the constraint's confidence.

        That is a binomial share's quantile, by Cornish and Fisher's expansion, plus half a row.
        """
        if self.constraint.confidence is None:
            return 0.0
        risk = 1 - self.constraint.confidence
        if self._base_depends_on_decisions:
            # Such a share does not move one way with the cut, so the search gets several tries at passing by chance.
            risk /= 2
        limit = self.value
        quantile = self._quantile(risk)
        n_independent = np.maximum(n_rows * self.row_worth, 1e-9)
        standard_error = np.sqrt(limit * (1 - limit) / n_independent)
        rows_for_skew = -self.sign * (quantile**2 - 1) * (1 - 2 * limit) / 6
        return quantile * standard_error + np.maximum(rows_for_skew + 0.5, 0) / n_independent

    def shortfall(self, share: Any, n_rows: Any = np.inf) -> Any:
        """By how much a share of `n_rows` misses the constraint. A share of no rows misses it wholly."""
        stricter_limit = self.value - self.sign * (self.allowance + self.margin(n_rows))
        # Catching every row, or flagging none, is as safe as can be, so no more is ever required. But a precision of 1
        # on a few rows shows nothing, so its requirement may be out of reach.
        most_required = 2 if self._base_depends_on_decisions else 1
        required = np.clip(stricter_limit, 0, most_required)
        miss = np.nan_to_num(self.sign * (share - required), nan=1.0)
        return np.where(miss > _TOLERANCE, miss, 0.0)

    def ratio_shortfall(self, low: Any, high: Any, n_low: Any, n_high: Any, n_groups: int) -> Any:
        """By how much one group's rate, `low`, over another's, `high`, misses the constraint.

        `n_low` and `n_high` are their rows. A confidence is shared among all but one of the column's `n_groups`.
        """
        required = self.value + self.allowance
        confidence = self.constraint.confidence
        with np.errstate(all="ignore"):
            if confidence is not None:
                quantile = self._quantile((1 - confidence) / (n_groups - 1))
                # This is the variance of the ratio's logarithm.
                variance = ((1 - low) / (n_low * low) + (1 - high) / (n_high * high)).clip(0) / self.row_worth
                required = required * np.exp(quantile * np.sqrt(variance))
            miss = np.nan_to_num(np.fmin(required, 1) - low / high, neginf=0.0)
        return np.where(miss > _TOLERANCE, miss, 0.0)

    def pair_shortfalls(self, rates: Floats, sizes: Floats) -> Floats:
        """The `ratio_shortfall` of every pair of groups, with the lower in the rows and the higher in the columns."""
        misses = self.ratio_shortfall(rates[:, None], rates, sizes[:, None], sizes, len(rates))
        np.fill_diagonal(misses, 0)
        return misses

    def found(self, sample: Sample, decisions: Ints) -> Standing:
        """How these decisions stand against the limit. By a column, that is in the worst cell or the widest gap."""
        if self.key not in sample.context.codes:
            return self._standing_overall(sample, decisions)
        is_judged = self.is_judged(sample)
        if not is_judged.any():
            return Standing(np.nan, 0.0)
        all_counted, all_bases = self.totals(sample, decisions)
        bases = all_bases[is_judged]
        shares = np.divide(all_counted[is_judged], bases, out=np.full_like(bases, np.nan), where=bases > 0)
        if self.is_ratio:
            highest = np.nanmax(shares)
            ratio = np.nanmin(shares) / highest if highest > 0 else np.nan
            return Standing(ratio, float(self.pair_shortfalls(shares, bases).max()))

        by_cell = replace(self, limits=self.cell_limits(sample)[is_judged])
        misses = by_cell.shortfall(shares, bases)
        # Where every cell meets its limit, the worst is the one that is nearest to it.
        nearness = np.nan_to_num(self.sign * (shares - by_cell.value))
        worst_cell = np.argmax(misses + 1e-6 * nearness)
        return Standing(float(shares[worst_cell]), float(misses.max()))

    def _standing_overall(self, sample: Sample, decisions: Ints) -> Standing:
        confusion = confusion_table(sample.y, decisions, sample.weights, self.base.shape)
        share = np.nan if self.is_ratio else self.share(confusion)
        n_rows_in_base = (confusion * self.base).sum() * len(decisions) / confusion.sum()
        return Standing(share, float(self.shortfall(share, n_rows_in_base)))


def confusion_table(y: Ints, decisions: Ints, weights: Floats | None, shape: Sequence[int]) -> Floats:
    """The weight of the rows of each true class that got each action."""
    n_classes, n_actions = shape
    return np.bincount(y * n_actions + decisions, weights, n_classes * n_actions).reshape(shape).astype(float)


def bind_constraints(constraints: Any, costs: CostMatrix) -> tuple[Bound, ...]:
    """A user's constraints, checked and laid on this matrix. One that goes by a column has its position as its key."""
    if constraints is None:
        return ()
    all_constraints = constraints if isinstance(constraints, list | tuple) else [constraints]
    if not all(isinstance(constraint, Constraint) for constraint in all_constraints):
        raise TypeError(
            f"constraints must be a list of MinRecall, MinPrecision, MaxRate and MinRatio, not {constraints!r}."
        )
    bounds = []
    for position, constraint in enumerate(all_constraints):
        counted, base = constraint._cells(costs)
        key = "" if constraint._column is None else str(position)
        bounds.append(Bound(constraint, counted, base, key=key))
    return tuple(bounds)


def broken_by(bounds: Sequence[Bound], rows: Sample, decisions: Ints, usual: Ints) -> list[tuple[Constraint, float]]:
    """The constraints that these decisions are expected to miss by more than the `usual` ones, and their shares."""
    n_rows, n_classes = rows.proba.shape
    if n_rows == 0:
        return []
    # The true classes are not known, so each row is taken once for each class, weighted by its probability.
    repeats = np.repeat(np.arange(n_rows), n_classes)
    possible_rows = replace(rows.rows(repeats), y=np.tile(np.arange(n_classes), n_rows), weights=rows.proba.ravel())

    broken = []
    for stated_bound in bounds:
        bound = stated_bound.without_confidence()
        standing = bound.found(possible_rows, decisions[repeats])
        usual_standing = bound.found(possible_rows, usual[repeats])
        usual_shortfall = usual_standing.shortfall if np.isfinite(usual_standing.share) else 0
        if np.isfinite(standing.share) and standing.shortfall > usual_shortfall + _TOLERANCE:
            broken.append((bound.constraint, standing.share))
    return broken


def unmet(bounds: Sequence[Bound], nearest: Sequence[float], reason: str) -> UnmetConstraints:
    """The error for constraints that cannot be met, with the `nearest` value that each can reach."""
    clauses = []
    for bound, value in zip(bounds, nearest, strict=True):
        if np.isfinite(value):
            clauses.append(f"for {bound.constraint} it is {value:.3f}")
        else:
            clauses.append(f"{bound.constraint} has no rows to count")
    reach = "; ".join(clauses)
    if any(bound.constraint.confidence for bound in bounds):
        reach += ". A confidence needs room between the limit and that value"
    others = ", with the others held," if len(bounds) > 1 else ""
    return UnmetConstraints(
        f"The constraints cannot be met {reason}. Relax one to its nearest reachable value{others} or drop it: {reach}."
    )
