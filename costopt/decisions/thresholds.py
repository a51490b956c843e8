"""Empirical thresholding (Sheng and Ling, 2006): the thresholds with the lowest measured cost."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from costopt._base.arrays import Floats, divisor, normalised
from costopt.decisions.line_search import Line, widest_valley
from costopt.decisions.rule import Rule, cheapest, expected_costs
from costopt.decisions.sample import Sample

# A thorough search passes over about so many cells, as rows × actions. A limit in seconds would not be repeatable.
_THOROUGH_CELLS = 2e7
_MOST_SWEEPS = 8  # A descent ends by itself once a sweep gains nothing. This bounds one that creeps.
_MOST_STARTS = 24  # The cost has many local minima, so small problems spend their cells on more starts.
_SCAN_POINTS = 120  # Neighbouring points then differ by about 4% in odds, near the start.
_SCAN_REACH = 2.6  # Its sinh is 6.7, so a scan reaches odds 800 times as high and as low as those at the start.
_BEST_OF_SCAN = 5  # How many of a scan's cheapest results become starts.
_LEAST_THRESHOLD = 1e-200  # The rule divides by the thresholds, so none may be 0.


class _Result(NamedTuple):
    """Thresholds, and the loss that they give."""

    thresholds: Floats
    loss: float


def threshold_line(proba: Floats, shape: Floats, thresholds: Floats, moved: int) -> Line:
    """Every row's decisions as one class's threshold moves. `shape` is the cost array from `Rule.shape`.

    The threshold of the class `moved` is 1 / (1 + t). The others share the rest, in their present proportions.
    Multiplying all the scores by t / (1 + t) changes no decision, and makes each of them a straight line in t.
    """
    others = thresholds * (np.arange(len(thresholds)) != moved)
    inverse_shares = np.divide(others.sum(), others, out=np.zeros_like(others), where=others > 0)
    from_other_classes = expected_costs(proba, shape * inverse_shares[:, None])
    from_moved_class = proba[:, moved, None] * shape[..., moved, :]
    return Line(fixed=from_other_classes, moving=from_moved_class)


def thresholds_at(thresholds: Floats, moved: int, t: float) -> Floats:
    """The thresholds at the point t of a `threshold_line`."""
    is_moved = np.arange(len(thresholds)) == moved
    others = normalised(thresholds * ~is_moved) * (t / (1 + t))
    return np.maximum(np.where(is_moved, 1 / (1 + t), others), _LEAST_THRESHOLD)


def solve_thresholds(sample: Sample, rule: Rule, *, thorough: bool, losses: Floats | None = None) -> Rule:
    """The rule with the cheapest thresholds found: exact for two classes, and never costlier than `rule` for more.

    Without `thorough`, each of three or more thresholds is moved only once. `losses` says what each action costs
    on each row, as rows by actions, and is by default the sample's own.
    """
    shape = rule.shape(sample.costs)
    if losses is None:
        is_plain_cut_off = sample.costs.ndim == 2 and np.array_equal(shape, 1 - np.eye(2))
        if is_plain_cut_off:
            return rule.with_thresholds(_best_cut_off(sample))
        losses = sample.losses

    search = _CoordinateSearch(sample, shape, losses)
    if len(rule.thresholds) == 2:
        best = search.step(rule.thresholds, moved=1)
    elif thorough:
        best = search.descend_from_many_starts(rule.thresholds)
    else:
        best = search.descend(rule.thresholds, sweeps=1)
    return rule.with_thresholds(best.thresholds)


def _best_cut_off(sample: Sample) -> Floats:
    """The cheapest thresholds for two classes, two actions and fixed costs.

    This commonest case of the line search takes one sort: each row turns positive once t passes its odds against.
    """
    with np.errstate(divide="ignore", over="ignore"):
        odds = sample.proba[:, 0] / sample.proba[:, 1]
    order = np.argsort(odds)
    # The arrays are filled in place, which saves copies on a large table.
    edges = np.empty(len(odds) + 2)
    edges[0] = 0
    edges[-1] = np.inf
    np.take(odds, order, out=edges[1:-1], mode="clip")

    # A total is the cost once so many rows have turned positive, less the cost when none has.
    change_by_class = sample.costs[:, 1] - sample.costs[:, 0]
    scaled_change_by_class = change_by_class / divisor(np.abs(change_by_class).max())
    changes = scaled_change_by_class[sample.y.astype(np.int8)[order]]
    if sample.weights is not None:
        changes *= sample.weights[order] / sample.weights.mean()
    totals = np.zeros(len(odds) + 1)
    np.cumsum(changes, out=totals[1:])

    t, _ = widest_valley(edges, totals)
    return thresholds_at(np.full(2, 0.5), 1, t)


class _CoordinateSearch:
    """Lowers the loss on a sample by moving one class's threshold at a time to its exact best place."""

    def __init__(self, sample: Sample, shape: Floats, losses: Floats) -> None:
        self.sample = sample
        self.shape = shape
        self.losses = losses

    def loss(self, thresholds: Floats) -> float:
        decisions = cheapest(expected_costs(self.sample.proba, self.shape / thresholds[:, None]))
        return float(self.losses[np.arange(len(decisions)), decisions].sum())

    def step(self, thresholds: Floats, moved: int) -> _Result:
        """Move one class's threshold to its best place."""
        line = threshold_line(self.sample.proba, self.shape, thresholds, moved)
        t, loss = widest_valley(line.edges, line.totals(self.losses))
        return _Result(thresholds_at(thresholds, moved, t), loss)

    def descend(self, start: Floats, sweeps: int) -> _Result:
        """Sweep through the classes, with a step for each, until a sweep gains nothing or `sweeps` are done."""
        best = _Result(start, self.loss(start))
        for _ in range(sweeps):
            loss_before = best.loss
            for moved in range(len(start)):
                candidate = self.step(best.thresholds, moved)
                # A move that gains nothing on these rows would only drift away from the starting point.
                if candidate.loss < best.loss - 1e-9:
                    measured_loss = self.loss(candidate.thresholds)
                    if measured_loss < best.loss:
                        best = _Result(candidate.thresholds, measured_loss)
            if best.loss == loss_before:
                break
        return best

    def descend_from_many_starts(self, first_start: Floats) -> _Result:
        """The best end of as many descents as `_THOROUGH_CELLS` allows."""
        affordable_sweeps = _THOROUGH_CELLS / (self.losses.size * len(first_start))
        # Three starts are always at hand, so no descent may take more than a third of the sweeps.
        a_third = affordable_sweeps / 3
        sweeps_per_start = int(np.clip(a_third, 1, _MOST_SWEEPS))
        n_random_starts = int(min(a_third, _MOST_STARTS))
        n_followed = int(max(affordable_sweeps / sweeps_per_start, 1))
        # Where only some starts can be followed, the cheapest go first, so that the result is no worse than any.
        starts = sorted(self._starts(first_start, n_random_starts), key=self.loss)
        ends = [self.descend(start, sweeps_per_start) for start in starts[:n_followed]]
        return min(ends, key=lambda end: end.loss)

    def _starts(self, first_start: Floats, n_random: int) -> Iterator[Floats]:
        """The first start, equal thresholds, the classes' shares, the best of a scan, and some near the first."""
        n_classes = len(first_start)
        yield first_start
        yield np.full(n_classes, 1 / n_classes)
        yield normalised(np.bincount(self.sample.y, self.sample.weights, n_classes) + 1.0)
        if n_classes == 3:
            yield from self._scan(first_start)
        for jitter in np.random.default_rng(0).normal(size=(n_random, n_classes)):
            yield normalised(first_start * np.exp(jitter))

    def _scan(self, centre: Floats) -> list[Floats]:
        """The cheapest thresholds of a scan around `centre`, for three classes.

        Their two free values can be covered outright: a grid over one, and the exact minimum over the other.
        """
        n_points = int(np.clip(_THOROUGH_CELLS / self.losses.size / 3, 3, _SCAN_POINTS))
        shifts = np.sinh(np.linspace(-_SCAN_REACH, _SCAN_REACH, n_points))  # They lie closest near the centre.
        results = []
        for moved in range(3):
            is_on_grid = np.eye(3)[moved - 1]  # The grid is over the class before the one that is moved.
            for shift in shifts:
                grid_point = normalised(centre * np.exp(shift * is_on_grid))
                results.append(self.step(grid_point, moved))
        results.sort(key=lambda result: result.loss)
        return [result.thresholds for result in results[:_BEST_OF_SCAN]]
