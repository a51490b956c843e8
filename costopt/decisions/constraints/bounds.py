"""A constraint laid on one cost matrix's confusion table.

A limit that goes by a column is a set of cells of rows: one for each segment that has a price, and one for the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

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


class UnmetConstraints(ValueError):
    """No decision rule that was found meets the constraints."""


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
        """Of values by segment, the loosest."""
        value = self.constraint.value if self.limits is None else self.limits
        return (max if self.sign > 0 else min)(value.values()) if isinstance(value, dict) else value

    @property
    def classes(self) -> Any:
        """Whether each class's rows can be in the base."""
        return self.base.any(axis=1)

    @property
    def is_ratio(self) -> bool:
        return isinstance(self.constraint, MinRatio)

    @property
    def names_its_segments(self) -> bool:
        """If so, the rest of the rows are free."""
        return isinstance(self.constraint.value, dict)

    def cell_limits(self, sample: Sample) -> Floats:
        """The limit in each cell, or NaN where there is none. The last cell is the rest."""
        names = sample.context.names[self.key]
        if self.names_its_segments:
            return np.array([*(self.constraint.value[name] for name in names), np.nan])
        # Rows of no known group are in no gap. Small groups that are pooled are among the names.
        return np.array([*(self.value for _ in names), np.nan if self.is_ratio else self.value])

    def can_price(self, n_rows: Any, n_counted: Any) -> Any:
        """Whether a segment of so many rows, of which `n_counted` could be in the base, can have its own price."""
        if self.is_ratio or self.names_its_segments:
            return n_counted >= FEWEST_COUNTED
        return (n_counted >= FEWEST_COUNTED) & (n_rows >= _FEWEST_ROWS)

    def is_judged(self, sample: Sample) -> Any:
        """Whether each cell has a limit, and enough of these rows to hold it to that."""
        return ~np.isnan(self.cell_limits(sample)) & (self.sizes(sample) >= FEWEST_COUNTED)

    def without_confidence(self) -> "Bound":
        return replace(self, constraint=changed(self.constraint, confidence=None))

    @property
    def sign(self) -> int:
        return 1 if self.constraint._is_upper else -1

    @property
    def _base_depends_on_decisions(self) -> bool:
        """As a precision's does."""
        return bool(np.ptp(self.base, axis=1).any())

    @property
    def needs_outcomes(self) -> bool:
        return bool(np.ptp(self.counted, axis=0).any())

    @property
    def excess(self) -> Floats:
        """A (classes, actions) table whose total over the rows is at most 0 when the constraint is met."""
        return self.sign * (self.counted - self.value * (self.counted if self.is_ratio else self.base))

    def share(self, confusion: Floats) -> float:
        base = float((confusion * self.base).sum())
        return float((confusion * self.counted).sum()) / base if base > 0 else np.nan

    def margin(self, n_rows: Any) -> Any:
        """How far a binomial share's quantile lies from the limit: Cornish and Fisher's expansion, plus half a row."""
        limit, confidence = self.value, self.constraint.confidence
        if confidence is None:
            return 0.0
        # Such a share does not move one way with the cut, so the search gets several tries at passing by chance.
        risk = (1 - confidence) / (2 if self._base_depends_on_decisions else 1)
        z, n_rows = stdtrit(np.clip(self.n_groups - 1, 1, 1e9), 1 - risk), np.maximum(n_rows * self.row_worth, 1e-9)
        skew = -self.sign * (z**2 - 1) * (1 - 2 * limit) / 6
        return z * np.sqrt(limit * (1 - limit) / n_rows) + np.maximum(skew + 0.5, 0) / n_rows

    def shortfall(self, share: Any, n_rows: Any = np.inf) -> Any:
        """By how much a share of `n_rows` misses the constraint. A share of no rows misses it wholly."""
        required = self.value - self.sign * (self.allowance + self.margin(n_rows))
        # Catching every row, or flagging none, is as safe as can be. A precision of 1 on a few rows shows nothing.
        required = np.clip(required, 0, 2 if self._base_depends_on_decisions else 1)
        miss = np.nan_to_num(self.sign * (share - required), nan=1.0)
        return np.where(miss > 1e-9, miss, 0.0)

    def ratio_shortfall(self, low: Any, high: Any, n_low: Any, n_high: Any, n_groups: int) -> Any:
        """The same for one group's rate over another's. A confidence is shared among the other groups."""
        required = self.value + self.allowance
        with np.errstate(all="ignore"):
            if (confidence := self.constraint.confidence) is not None:
                z = stdtrit(np.clip(self.n_groups - 1, 1, 1e9), 1 - (1 - confidence) / (n_groups - 1))
                variance = ((1 - low) / (n_low * low) + (1 - high) / (n_high * high)).clip(0) / self.row_worth
                required = required * np.exp(z * np.sqrt(variance))
            miss = np.nan_to_num(np.fmin(required, 1) - low / high, neginf=0.0)
        return np.where(miss > 1e-9, miss, 0.0)

    def totals(self, sample: Sample, decisions: Ints) -> tuple[Floats, Floats]:
        """By cell: the rows that are counted and those of the base, at a mean weight of 1."""
        codes, n_cells = sample.context.codes[self.key], len(sample.context.names[self.key]) + 1
        weights = 1.0 if sample.weights is None else sample.weights / sample.weights.mean()
        counted = np.bincount(codes, weights * row_costs(self.counted, sample.y, decisions), n_cells)
        base = np.bincount(codes, weights * row_costs(self.base, sample.y, decisions), n_cells)
        return counted.astype(float), base.astype(float)

    def found(self, sample: Sample, decisions: Ints) -> tuple[float, float]:
        """The share and its shortfall. By a column, they are those of the worst cell or the widest gap."""
        if self.key not in sample.context.codes:
            confusion = confusion_table(sample.y, decisions, sample.weights, self.base.shape)
            share = np.nan if self.is_ratio else self.share(confusion)
            return share, float(self.shortfall(share, (confusion * self.base).sum() * len(decisions) / confusion.sum()))
        is_judged = self.is_judged(sample)
        if not is_judged.any():
            return np.nan, 0.0
        counted, base = (totals[is_judged] for totals in self.totals(sample, decisions))
        shares = np.divide(counted, base, out=np.full_like(base, np.nan), where=base > 0)
        if self.is_ratio:
            misses = self.ratio_shortfall(shares[:, None], shares, base[:, None], base, len(base))
            np.fill_diagonal(misses, 0)
            return np.nanmin(shares) / (np.nanmax(shares) or np.nan), float(misses.max())
        by_cell = replace(self, limits=self.cell_limits(sample)[is_judged])
        misses = by_cell.shortfall(shares, base)
        # Where every cell meets its limit, the worst is the one that is nearest to it.
        nearness = np.nan_to_num(self.sign * (shares - by_cell.value))
        return float(shares[np.argmax(misses + 1e-6 * nearness)]), float(misses.max())

    def sizes(self, sample: Sample) -> Ints:
        """How many rows of each cell could be in the base."""
        n_cells = len(sample.context.names[self.key]) + 1
        could_count = self.classes[sample.y]
        return np.bincount(sample.context.codes[self.key][could_count], take(sample.counts, could_count), n_cells)


def confusion_table(y: Ints, decisions: Ints, weights: Floats | None, shape: Sequence[int]) -> Floats:
    """The weight of the rows of each true class that got each action."""
    return np.bincount(y * shape[1] + decisions, weights, shape[0] * shape[1]).reshape(shape).astype(float)


def bind_constraints(constraints: Any, costs: CostMatrix) -> tuple[Bound, ...]:
    if constraints is None:
        return ()
    given = list(constraints) if isinstance(constraints, list | tuple) else [constraints]
    if not all(isinstance(constraint, Constraint) for constraint in given):
        raise TypeError(
            f"constraints must be a list of MinRecall, MinPrecision, MaxRate and MinRatio, not {constraints!r}."
        )
    bounds = [Bound(constraint, *constraint._cells(costs)) for constraint in given]
    return tuple(one if one.constraint._column is None else replace(one, key=str(at)) for at, one in enumerate(bounds))


def broken_by(bounds: Sequence[Bound], rows: Sample, decisions: Ints, usual: Ints) -> list[tuple[Constraint, float]]:
    """The constraints that these decisions are expected to miss by more than the `usual` ones, and their shares."""
    (n_rows, n_classes), found = rows.proba.shape, []
    each = np.repeat(np.arange(n_rows), n_classes)  # Each row once for each class, weighted by its probability.
    possible = replace(rows.rows(each), y=np.tile(np.arange(n_classes), n_rows), weights=rows.proba.ravel())
    for bound in (one.without_confidence() for one in bounds if n_rows):
        (own, miss), (before, missed) = (bound.found(possible, one[each]) for one in (decisions, usual))
        if np.isfinite(own) and miss > (missed if np.isfinite(before) else 0) + 1e-9:
            found.append((bound.constraint, own))
    return found


def unmet(bounds: Sequence[Bound], nearest: Sequence[float], reason: str) -> UnmetConstraints:
    reach = "; ".join(
        f"for {bound.constraint} it is {value:.3f}"
        if np.isfinite(value)
        else f"{bound.constraint} has no rows to count"
        for bound, value in zip(bounds, nearest, strict=True)
    )
    if any(bound.constraint.confidence for bound in bounds):
        reach += ". A confidence needs room between the limit and that value"
    others = ", with the others held," if len(bounds) > 1 else ""
    return UnmetConstraints(
        f"The constraints cannot be met {reason}. Relax one to its nearest reachable value{others} or drop it: {reach}."
    )
