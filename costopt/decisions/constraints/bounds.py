"""A user's constraint as arithmetic on one cost matrix's classes and actions, and how decisions stand against it.

Every constraint limits a share: the rows that are *counted*, over the rows in its *base*. Whether a row is either
depends only on its true class and its action. So each is a (classes, actions) table of 0 and 1. This is
MinRecall("bad", 0.9):

                   counted          base
    decided:      bad  good       bad  good
    truly bad      1    0          1    1
    truly good     0    0          0    0

A constraint that goes by a column is kept in each *cell*, which is a set of rows. Each segment or group that has its
own price is a cell, and a last cell has the rest of the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from costopt._base.arrays import Floats, Ints, take
from costopt.decisions.constraints.confidence import log_ratio_variance, share_margin, standard_errors_for
from costopt.decisions.constraints.kinds import Constraint, MinRatio, changed
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.rule import row_costs
from costopt.decisions.sample import Sample

# A cell needs so many rows that could be in the base, to be priced or judged. With fewer, one row moves its share by
# more than five points.
FEWEST_COUNTED = 20
# A segment needs so many rows for its own price, or else it is pooled. A share of 100 rows has a standard error of up
# to five points, and a price from fewer is usually further off than the pool's.
_FEWEST_ROWS = 100
TOLERANCE = 1e-9  # A share that misses its limit by less has met it, but for rounding.
_TIE_BREAK = 1e-6  # As a weight on a share, it only orders cells whose shortfalls are all but equal.


class UnmetConstraints(ValueError):
    """No decision rule that was found meets the constraints."""


class Standing(NamedTuple):
    """The share that some decisions reach, and by how much it misses its limit. That is 0 if the limit is met."""

    share: float
    shortfall: float


@dataclass(frozen=True, eq=False)
class Bound:
    """A constraint with its two tables, and with all that makes it stricter than the user stated it."""

    constraint: Constraint
    counted: Floats
    base: Floats
    allowance: float = 0.0  # The limit is tightened by this, for the luck of having chosen the best trial.
    row_worth: float = 1.0  # For a confidence: how many independent rows one row of the base is worth.
    n_groups: float = np.inf  # For a confidence: how many independent units those rows are in.
    key: str = ""  # Where a `Context` has each row's cell. It is empty for a limit on all the rows together.
    limits: Any = None  # If set, it replaces the constraint's value. It is one number, or one for each cell.

    # What is limited

    @property
    def value(self) -> Any:
        """The limit, such as 0.9: `limits` if that is set. Of the user's values by segment, it is the loosest."""
        if self.limits is not None:
            return self.limits
        if not self.names_its_segments:
            return self.constraint.value
        if self.constraint._is_upper:
            return max(self.constraint.value.values())
        return min(self.constraint.value.values())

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
        """A (classes, actions) table whose total over the rows is at most 0 when the constraint is met.

        An upper limit, counted / base ≤ value, is counted − value × base ≤ 0. A price is a multiple of this table.
        """
        if self.is_ratio:
            # A gap is met if value × one group's rate − another's ≤ 0. Here both are all the rows, so it always is.
            return self.sign * (self.counted - self.value * self.counted)
        return self.sign * (self.counted - self.value * self.base)

    def without_confidence(self) -> "Bound":
        """The same, but aiming at the limit itself, with no safety margin."""
        return replace(self, constraint=changed(self.constraint, confidence=None))

    # The cells of a limit that goes by a column

    def cell_limits(self, sample: Sample) -> Floats:
        """The limit in each cell, or NaN where there is none."""
        names = sample.context.names[self.key]
        if self.names_its_segments:
            named_limits = [self.constraint.value[name] for name in names]
            return np.array([*named_limits, np.nan])
        limits = np.full(len(names) + 1, self.value)
        if self.is_ratio:
            # The rest have no known group, so they are in no gap. Small groups that are pooled are among the names.
            limits[-1] = np.nan
        return limits

    def can_price(self, n_rows: Any, n_counted: Any) -> Any:
        """Whether a segment of so many rows, of which `n_counted` could be in the base, can have its own price."""
        if self.is_ratio or self.names_its_segments:
            return n_counted >= FEWEST_COUNTED
        return (n_counted >= FEWEST_COUNTED) & (n_rows >= _FEWEST_ROWS)

    def is_judged(self, sample: Sample) -> Any:
        """Whether each cell has a limit, and enough of these rows to be held to it."""
        has_limit = ~np.isnan(self.cell_limits(sample))
        return has_limit & (self.sizes(sample) >= FEWEST_COUNTED)

    def sizes(self, sample: Sample) -> Ints:
        """How many rows of each cell could be in the base."""
        could_count = self.classes[sample.y]
        cells = sample.context.codes[self.key][could_count]
        return np.bincount(cells, take(sample.counts, could_count), self._n_cells(sample))

    def totals(self, sample: Sample, decisions: Ints) -> tuple[Floats, Floats]:
        """For each cell, how many rows are counted, and how many are in the base. A row of mean weight counts as 1."""
        weights: Any = 1.0
        if sample.weights is not None:
            weights = sample.weights / sample.weights.mean()
        is_counted = row_costs(self.counted, sample.y, decisions)
        is_in_base = row_costs(self.base, sample.y, decisions)
        cells = sample.context.codes[self.key]
        n_counted = np.bincount(cells, weights * is_counted, self._n_cells(sample))
        n_in_base = np.bincount(cells, weights * is_in_base, self._n_cells(sample))
        return n_counted.astype(float), n_in_base.astype(float)

    def _n_cells(self, sample: Sample) -> int:
        return len(sample.context.names[self.key]) + 1

    # By how much a share misses the limit

    def margin(self, n_rows: Any) -> Any:
        """How far inside the limit a share of `n_rows` must be, for the constraint's confidence. Without one, 0."""
        if self.constraint.confidence is None:
            return 0.0
        risk = 1 - self.constraint.confidence
        if self._base_depends_on_decisions:
            # A precision goes up and down as the threshold moves, so the search has several tries at passing by chance.
            risk /= 2
        return share_margin(self.value, self.sign, n_rows * self.row_worth, standard_errors_for(risk, self.n_groups))

    def shortfall(self, share: Any, n_rows: Any = np.inf) -> Any:
        """By how much a share of `n_rows` misses the limit, once that is tightened. A share of no rows misses by 1."""
        stricter_limit = self.value - self.sign * (self.allowance + self.margin(n_rows))
        if self._base_depends_on_decisions:
            # A precision of 1 on a few rows shows nothing, so more may be required, up to a whole share beyond reach.
            required = np.clip(stricter_limit, 0, 2)
        else:
            # Catching every row, or flagging none, is as safe as can be, so no more is ever required.
            required = np.clip(stricter_limit, 0, 1)
        miss = np.nan_to_num(self.sign * (share - required), nan=1.0)
        return np.where(miss > TOLERANCE, miss, 0.0)

    def ratio_shortfall(self, low: Any, high: Any, n_low: Any, n_high: Any, n_compared: int) -> Any:
        """By how much one group's rate over another's, `low` / `high`, misses the limit, once that is tightened.

        `n_low` and `n_high` are the two groups' rows. `n_compared` is the number of groups in the column.
        """
        required = self.value + self.allowance
        with np.errstate(all="ignore"):
            if self.constraint.confidence is not None:
                # Every group but the top one may fall short of it, so those share the risk.
                risk = (1 - self.constraint.confidence) / (n_compared - 1)
                variance = log_ratio_variance(low, high, n_low, n_high) / self.row_worth
                required = required * np.exp(standard_errors_for(risk, self.n_groups) * np.sqrt(variance))
            required = np.fmin(required, 1)  # No more than equal rates is ever required.
            miss = np.nan_to_num(required - low / high, neginf=0.0)
        return np.where(miss > TOLERANCE, miss, 0.0)

    def pair_shortfalls(self, rates: Floats, sizes: Floats) -> Floats:
        """The `ratio_shortfall` of every pair of groups, with the lower in the rows and the higher in the columns."""
        misses = self.ratio_shortfall(rates[:, None], rates, sizes[:, None], sizes, len(rates))
        np.fill_diagonal(misses, 0)
        return misses

    # How some decisions stand

    def standing(self, sample: Sample, decisions: Ints) -> Standing:
        """The share that these decisions reach, and its shortfall. By a column, it is that of the worst cell or gap."""
        if self.key not in sample.context.codes:
            return self._standing_overall(sample, decisions)
        is_judged = self.is_judged(sample)
        if not is_judged.any():
            return Standing(np.nan, 0.0)
        n_counted, n_in_base = self.totals(sample, decisions)
        sizes = n_in_base[is_judged]
        shares = np.divide(n_counted[is_judged], sizes, out=np.full_like(sizes, np.nan), where=sizes > 0)
        if self.is_ratio:
            return self._standing_of_widest_gap(shares, sizes)
        return self._standing_of_worst_cell(shares, sizes, self.cell_limits(sample)[is_judged])

    def _standing_overall(self, sample: Sample, decisions: Ints) -> Standing:
        confusion = confusion_table(sample.y, decisions, sample.weights, self.base.shape)
        if self.is_ratio:
            share = np.nan  # These rows lack the groups' column, so there is no gap to measure.
        else:
            share = self.share(confusion)
        # The table holds weights, so its total is scaled to the number of rows.
        n_rows_in_base = (confusion * self.base).sum() * len(decisions) / confusion.sum()
        return Standing(share, float(self.shortfall(share, n_rows_in_base)))

    def _standing_of_widest_gap(self, rates: Floats, sizes: Floats) -> Standing:
        shortfall = float(self.pair_shortfalls(rates, sizes).max())
        highest = np.nanmax(rates)
        if highest > 0:
            return Standing(float(np.nanmin(rates) / highest), shortfall)
        return Standing(np.nan, shortfall)

    def _standing_of_worst_cell(self, shares: Floats, sizes: Floats, limits: Floats) -> Standing:
        misses = replace(self, limits=limits).shortfall(shares, sizes)
        # Where every cell meets its limit, the worst is the one that is nearest to it.
        nearness = np.nan_to_num(self.sign * (shares - limits))
        worst_cell = np.argmax(misses + _TIE_BREAK * nearness)
        return Standing(float(shares[worst_cell]), float(misses.max()))

    def share(self, confusion: Floats) -> float:
        """The limited share in a confusion table, or NaN if the base is empty."""
        n_in_base = float((confusion * self.base).sum())
        n_counted = float((confusion * self.counted).sum())
        if n_in_base > 0:
            return n_counted / n_in_base
        return np.nan


def confusion_table(y: Ints, decisions: Ints, weights: Floats | None, shape: Sequence[int]) -> Floats:
    """The weight of the rows of each true class that got each action."""
    n_classes, n_actions = shape
    return np.bincount(y * n_actions + decisions, weights, n_classes * n_actions).reshape(shape).astype(float)


def bind_constraints(constraints: Any, costs: CostMatrix) -> tuple[Bound, ...]:
    """A bound for each of a user's constraints. One that goes by a column has its position, as text, for its key."""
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
    """Each constraint that `decisions` are expected to miss by more than the `usual` decisions, with its share.

    It is for rows whose classes are not known yet, such as a batch that is being allocated. `rows.y` is not read.
    """
    n_rows, n_classes = rows.proba.shape
    if n_rows == 0:
        return []
    # Each row is taken once for each class that it may have, weighted by its probability of that class.
    repeats = np.repeat(np.arange(n_rows), n_classes)
    possible_classes = np.tile(np.arange(n_classes), n_rows)
    possible_rows = replace(rows.rows(repeats), y=possible_classes, weights=rows.proba.ravel())

    broken = []
    for stated_bound in bounds:
        bound = stated_bound.without_confidence()
        standing = bound.standing(possible_rows, decisions[repeats])
        usual_standing = bound.standing(possible_rows, usual[repeats])
        usual_shortfall = usual_standing.shortfall if np.isfinite(usual_standing.share) else 0
        if np.isfinite(standing.share) and standing.shortfall > usual_shortfall + TOLERANCE:
            broken.append((bound.constraint, standing.share))
    return broken


def unmet(bounds: Sequence[Bound], nearest: Sequence[float], reason: str) -> UnmetConstraints:
    """The error for constraints that cannot be met, with the `nearest` value that each can reach.

    `reason` ends the words "The constraints cannot be met", as "on these rows" does.
    """
    clauses = []
    for bound, value in zip(bounds, nearest, strict=True):
        if np.isfinite(value):
            clauses.append(f"for {bound.constraint} it is {value:.3f}")
        else:
            clauses.append(f"{bound.constraint} has no rows to count")

    message = f"The constraints cannot be met {reason}. Relax one to its nearest reachable value"
    if len(bounds) > 1:
        message += ", with the others held,"
    message += f" or drop it: {'; '.join(clauses)}."
    if any(bound.constraint.confidence for bound in bounds):
        message += " A confidence needs room between the limit and that value."
    return UnmetConstraints(message)
