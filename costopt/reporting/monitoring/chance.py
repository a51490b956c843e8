"""The monitor's one test: is there a stretch of rows that differs from the model's held-out rows by more than chance?

Every check is a set of sums over rows, called its sides: the rows in each bin of a column, the rows that count against
a limit, or the cost of mistakes. Each sum is compared with what as many held-out rows would give if they were drawn
again and again. Stretches are cut by the number of rows, so the periods that a user asks for change nothing here.

The rows are first summed in short *blocks*. A *window* is a run of blocks that is tested, from a start up to a stop.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, xlogy

from costopt._base.arrays import Floats, Ints, Mask, normalised
from costopt.model.likeness import STRETCHES

# The chance that a check of sound rows finds anything: in all the rows, in their latest ones, and in earlier ones.
# The windows overlap, so the true chance is far below the sum. docs/benchmarks.md has it.
_CHANCE_IN_ALL = 0.01
_CHANCE_IN_LATEST = 0.03
_CHANCE_IN_EARLIER = 0.01
# These three bound the time that a check takes.
_MOST_BLOCKS = 512
_FEWEST_IN_A_BLOCK = 10
_MOST_EPISODES = 5
# A change is over once later rows favour the usual state by these log-odds, which are about 150 to 1.
_MENDED = 5.0


@dataclass(frozen=True, eq=False)
class Blocks:
    """Rows in time order, cut into short runs. `edges` has each run's first row, and last the number of rows."""

    edges: Ints

    @classmethod
    def of(cls, times: Floats) -> "Blocks":
        """Cut rows with these sorted times into blocks. Rows of one moment have no order, so they stay together."""
        size = max(_FEWEST_IN_A_BLOCK, len(times) // _MOST_BLOCKS + 1)
        # The first block takes the odd rows, so that the latest ones, which the verdict is about, fill whole blocks.
        first_times = times[len(times) % size :: size]
        firsts = np.searchsorted(times, first_times)
        return cls(np.unique([0, *firsts, len(times)]))

    @property
    def sizes(self) -> Ints:
        """The number of rows in each block."""
        return np.diff(self.edges)

    def sums(self, values: Floats) -> Floats:
        """The sum of the values in each block."""
        return np.add.reduceat(values, self.edges[:-1], axis=0)

    def counts(self, bins: Ints, n_bins: int, weights: Floats) -> Floats:
        """The rows' weight in a table of blocks by bins. `bins` has each row's bin."""
        blocks = np.repeat(np.arange(len(self.sizes)), self.sizes)
        sums = np.bincount(blocks * n_bins + bins, weights, len(self.sizes) * n_bins)
        return sums.reshape(-1, n_bins).astype(float)


class Episode(NamedTuple):
    """A stretch of `rows` in which one of a check's sums, the one at the position `side`, differs from the expected.

    It `is_current` unless the later rows show that it is over.
    """

    rows: slice
    side: int
    is_current: bool


@dataclass(frozen=True, eq=False)
class Check:
    """Sums over rows, beside what the held-out rows lead one to expect of them.

    `seen` holds the sums, and anything from `least` to `most` is as expected. All three are by block and side. `grain`
    is the size of one event, which is 1 where plain rows are counted. Larger events come more unevenly. `n_held_out`
    rows showed what to expect. `likeness` is the correlation between neighbouring rows, by size of stretch and by side.
    """

    blocks: Blocks
    seen: Floats
    least: Floats
    most: Floats
    grain: Any
    n_held_out: float
    likeness: Floats | None = None

    def episodes(self, n_checks: int = 1) -> Iterator[Episode]:
        """The stretches of rows that chance does not explain, the clearest first.

        The most surprising window is trimmed or stretched to the blocks that show its change. Windows that overlap
        those are then set aside. `n_checks` is how many such checks share one chance of a false alarm.
        """
        n_blocks, n_sides = self.seen.shape
        starts, stops = _windows(n_blocks)
        lengths = self.blocks.edges[stops] - self.blocks.edges[starts]
        chances = _chances(lengths, are_latest=stops == n_blocks) / (n_checks * n_sides)
        needed_surprise = -ndtri(chances)
        excess_surprise = self._surprise(starts, stops) - needed_surprise[:, None]

        is_unreported = np.ones(n_blocks, bool)
        for _ in range(_MOST_EPISODES):
            window, side = np.unravel_index(excess_surprise.argmax(), excess_surprise.shape)
            if excess_surprise[window, side] <= 0:
                return
            clearest = slice(int(starts[window]), int(stops[window]))
            evidence = self._evidence(clearest, int(side))
            start, stop = _best_run(np.where(is_unreported, evidence, -np.inf), clearest)
            evidence_of_mending = -evidence[stop:].sum()
            # A fault of every weekend is not over on a Thursday: it has come back from such lulls before.
            is_current = bool(evidence_of_mending < _MENDED + _deepest_lull(evidence[start:stop]))
            if is_current and is_unreported[stop:].all():
                stop = n_blocks
            yield Episode(slice(int(self.blocks.edges[start]), int(self.blocks.edges[stop])), int(side), is_current)
            is_unreported[start:stop] = False
            excess_surprise[(starts < stop) & (stops > start)] = -np.inf

    def _surprise(self, starts: Ints, stops: Ints) -> Floats:
        """How far each window's sum of each side lies from what is expected, in standard errors.

        The table is of windows by sides. The distance is the root of the Poisson deviance over the dispersion.
        """
        seen = _window_sums(self.seen, starts, stops)
        least = _window_sums(self.least, starts, stops)
        most = _window_sums(self.most, starts, stops)
        expected = np.clip(seen, least, most)
        deviance = 2 * (xlogy(seen, seen / expected.clip(1e-300)) - seen + expected)
        return np.sqrt(deviance.clip(0) / self._dispersion(starts, stops).clip(1e-300))

    def _dispersion(self, starts: Ints, stops: Ints) -> Floats:
        """How many times more each window's sum of each side varies than a Poisson count does."""
        amounts = self.seen + self.most
        grain = _window_sums(self.grain * amounts, starts, stops) / _window_sums(amounts, starts, stops).clip(1e-300)
        n_rows = (self.blocks.edges[stops] - self.blocks.edges[starts])[:, None]
        # The held-out rows were themselves a sample, which matters as soon as the window is as large.
        dispersion = grain * (1 + n_rows / self.n_held_out)
        if self.likeness is not None and len(self.likeness):
            # Each window takes the likeness of the longest measured stretch that fits in it, or else of the shortest.
            size_positions = np.searchsorted(STRETCHES[1 : len(self.likeness)], n_rows[:, 0], "right")
            dispersion = dispersion + n_rows * self.likeness[size_positions]
        return dispersion

    def _evidence(self, window: slice, side: int) -> Floats:
        """The evidence that each block gives for the change that one side shows in this window.

        It is the log of how much likelier the block's sum is at the window's rate than at the expected one.
        """
        seen = self.seen[:, side]
        least = self.least[:, side]
        most = self.most[:, side]
        expected = least
        if seen[window].sum() > most[window].sum():
            expected = most
        grain = np.broadcast_to(self.grain, self.seen.shape)[:, side]
        usual_grain = np.average(grain, weights=seen + most + 1e-300)
        # Half an event is added, so that a side that has vanished is not ruled out by a single row.
        factor = (seen[window].sum() + usual_grain / 2) / max(expected[window].sum(), 1e-300)
        return (seen * np.log(factor) - expected * (factor - 1)) / usual_grain


def _windows(n_blocks: int) -> tuple[Ints, Ints]:
    """The starts and stops of runs of 1, 2, 4 or more blocks, counted back from the latest and overlapping by half."""
    windows = {(0, n_blocks)}
    length = 1
    while length < n_blocks:
        for stop in range(n_blocks, length // 2, -max(length // 2, 1)):
            windows.add((max(stop - length, 0), stop))
        # The verdict is about the latest rows, so there the lengths between are tried too.
        windows.add((max(n_blocks - length * 3 // 2, 0), n_blocks))
        length *= 2
    starts, stops = np.array(sorted(windows)).T
    return starts, stops


def _chances(lengths: Ints, are_latest: Mask) -> Floats:
    """Share the allowed chance of a false alarm among the windows, which have `lengths` rows.

    A long window gets more than one of the many short ones. Those that `are_latest` end at the last row.
    """
    chances = np.empty(len(lengths))
    chances[are_latest] = _CHANCE_IN_LATEST * normalised(np.sqrt(lengths[are_latest]))
    chances[~are_latest] = _CHANCE_IN_EARLIER * normalised(lengths[~are_latest] ** 2.0)
    chances[lengths.argmax()] = _CHANCE_IN_ALL
    return chances


def _window_sums(by_block: Floats, starts: Ints, stops: Ints) -> Floats:
    """The sums of the blocks from each start to its stop."""
    running = np.vstack([np.zeros(by_block.shape[1]), np.cumsum(by_block, axis=0)])
    return (running[stops] - running[starts]).clip(0)


def _best_run(evidence: Floats, window: slice) -> tuple[int, int]:
    """The start and stop of the run of blocks with the most evidence, among those that hold the window's best block."""
    peak = window.start + int(evidence[window].argmax())
    n_before = int(np.cumsum(evidence[peak::-1]).argmax())
    n_after = int(np.cumsum(evidence[peak:]).argmax())
    return peak - n_before, peak + n_after + 1


def _deepest_lull(evidence: Floats) -> float:
    """The most evidence against a change that any run of these blocks gives."""
    running = np.cumsum(evidence)
    return float((np.maximum.accumulate(running) - running).max())


def grain_of(weights: Floats, unit_size: float) -> float:
    """How many times more a weighted count of rows varies than a plain count of independent ones.

    The `weights` have a mean of 1. `unit_size` is how many rows come together, as one customer's do.
    """
    return float(np.mean(weights**2)) * unit_size
