"""Empirical thresholding (Sheng and Ling, 2006): the thresholds with the lowest measured cost."""

from collections.abc import Iterator

import numpy as np

from costopt._base.arrays import Floats, normalised
from costopt.decisions.line_search import Line, widest_valley
from costopt.decisions.rule import Rule, cheapest, expected_costs
from costopt.decisions.sample import Sample

# Effort is counted in cells (rows × actions) passed over, so that it is bounded and repeatable.
_THOROUGH_CELLS = 2e7
_MOST_SWEEPS = 8  # A descent ends by itself once a sweep gains nothing. This bounds one that creeps.
_MOST_STARTS = 24  # The cost has many local minima, so small problems spend their cells on more starts.
_SCAN_POINTS = 120  # Neighbouring points then differ by about 4% in odds, near the start.


def threshold_line(proba: Floats, shape: Floats, thresholds: Floats, moved: int) -> Line:
    """The decisions as one class's threshold, 1 / (1 + t), moves and the others keep their proportions."""
    others = thresholds * (np.arange(len(thresholds)) != moved)
    inverse = np.divide(others.sum(), others, out=np.zeros_like(others), where=others > 0)
    return Line(expected_costs(proba, shape * inverse[:, None]), proba[:, moved, None] * shape[..., moved, :])


def thresholds_at(thresholds: Floats, moved: int, t: float) -> Floats:
    is_moved = np.arange(len(thresholds)) == moved
    return np.maximum(np.where(is_moved, 1 / (1 + t), normalised(thresholds * ~is_moved) * (t / (1 + t))), 1e-200)


def solve_thresholds(sample: Sample, rule: Rule, *, thorough: bool, losses: Floats | None = None) -> Rule:
    """The cheapest thresholds found: exact for two classes, and never costlier than `rule` for more.

    Without `thorough`, more classes get one sweep from `rule`. `losses` replaces the sample's own.
    """
    n_classes, shape = len(rule.thresholds), rule.shape(sample.costs)
    if losses is None and sample.costs.ndim == 2 and np.array_equal(shape, 1 - np.eye(2)):
        return rule.with_thresholds(_best_cut_off(sample))
    search = _CoordinateSearch(sample, shape, sample.losses if losses is None else losses)
    if n_classes == 2:
        return rule.with_thresholds(search.step(rule.thresholds, 1)[0])
    if not thorough:
        return rule.with_thresholds(search.descend(rule.thresholds, sweeps=1)[0])
    affordable = _THOROUGH_CELLS / (search.losses.size * n_classes)
    sweeps = int(np.clip(affordable / 3, 1, _MOST_SWEEPS))
    starts = list(search.starts(rule.thresholds, int(min(affordable / 3, _MOST_STARTS))))
    # Where only some starts can be followed, the cheapest go first, so that the result is no worse than any.
    starts = sorted(starts, key=search.loss)[: int(max(affordable / sweeps, 1))]
    return rule.with_thresholds(min((search.descend(start, sweeps) for start in starts), key=lambda end: end[1])[0])


def _best_cut_off(sample: Sample) -> Floats:
    """The commonest case of the line search, in one sort: each row turns positive once t passes its odds against."""
    with np.errstate(divide="ignore", over="ignore"):
        odds = sample.proba[:, 0] / sample.proba[:, 1]
    order = np.argsort(odds)
    edges, totals = np.empty(len(odds) + 2), np.zeros(len(odds) + 1)
    edges[0], edges[-1] = 0, np.inf
    np.take(odds, order, out=edges[1:-1], mode="clip")
    change_by_class = sample.costs[:, 1] - sample.costs[:, 0]
    changes = (change_by_class / (np.abs(change_by_class).max() or 1.0))[sample.y.astype(np.int8)[order]]
    if sample.weights is not None:
        changes *= sample.weights[order] / sample.weights.mean()
    np.cumsum(changes, out=totals[1:])
    return thresholds_at(np.full(2, 0.5), 1, widest_valley(edges, totals)[0])


class _CoordinateSearch:
    def __init__(self, sample: Sample, shape: Floats, losses: Floats) -> None:
        self.sample, self.shape, self.losses = sample, shape, losses

    def loss(self, thresholds: Floats) -> float:
        decisions = cheapest(expected_costs(self.sample.proba, self.shape / thresholds[:, None]))
        return float(self.losses[np.arange(len(decisions)), decisions].sum())

    def step(self, thresholds: Floats, moved: int) -> tuple[Floats, float]:
        line = threshold_line(self.sample.proba, self.shape, thresholds, moved)
        t, loss = widest_valley(line.edges, line.totals(self.losses))
        return thresholds_at(thresholds, moved, t), loss

    def descend(self, thresholds: Floats, sweeps: int) -> tuple[Floats, float]:
        loss = self.loss(thresholds)
        for _ in range(sweeps):
            before = loss
            for moved in range(len(thresholds)):
                candidate, promised = self.step(thresholds, moved)
                # A move that gains nothing on these rows would only drift away from the starting point.
                if promised < loss - 1e-9 and (measured := self.loss(candidate)) < loss:
                    thresholds, loss = candidate, measured
            if loss == before:
                break
        return thresholds, loss

    def starts(self, given: Floats, n_more: int) -> Iterator[Floats]:
        n_classes = len(given)
        yield given
        yield np.full(n_classes, 1 / n_classes)
        yield normalised(np.bincount(self.sample.y, self.sample.weights, n_classes) + 1.0)
        if n_classes == 3:
            yield from self._scan(given)
        for jitter in np.random.default_rng(0).normal(size=(n_more, n_classes)):
            yield normalised(given * np.exp(jitter))

    def _scan(self, given: Floats) -> list[Floats]:
        """Two free values can be covered outright: a grid over one, and the exact minimum over the other."""
        n_points = int(np.clip(_THOROUGH_CELLS / self.losses.size / 3, 3, _SCAN_POINTS))
        shifts = np.sinh(np.linspace(-2.6, 2.6, n_points))
        ends = [
            self.step(normalised(given * np.exp(shift * np.eye(3)[moved - 1])), moved)
            for moved in range(3)
            for shift in shifts
        ]
        return [thresholds for thresholds, _ in sorted(ends, key=lambda end: end[1])[:5]]
