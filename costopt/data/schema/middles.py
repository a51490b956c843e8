"""The middle of a column of numbers: what fills a gap, and what is taken off values that float32 would merge."""

import numpy as np

from costopt._base.arrays import Floats
from costopt._base.privacy import blurred

FEWEST_TO_LEARN = 10  # From fewer gaps, or rows of rare levels, the trees cannot learn what one means.
_MOST_ROWS = 5_000  # They place a median well enough.
_STEPS_WANTED = 2_000  # Of float32, within the middle of a column. The trees have at most a few hundred cuts.


def fill_for(values: Floats) -> float | None:
    """None if there are enough gaps to learn from."""
    if np.count_nonzero(np.isnan(values)) >= min(FEWEST_TO_LEARN, len(values)):
        return None
    return usual_value(values)


def usual_value(values: Floats) -> float:
    """The median. It is blurred unless it is a short whole number that many rows have, which may be a code."""
    known = _some_known(values)
    if not len(known):
        return 0.0
    median = float(known[len(known) // 2])
    if median.is_integer() and abs(median) < 1e8 and np.count_nonzero(known == median) >= FEWEST_TO_LEARN:
        return median
    return blurred(median, _spread(known))


def origin_for(values: Floats) -> float:
    """A round number to subtract, if the values lie so close together for their size that float32 would merge them."""
    known = _some_known(values)
    spread = _spread(known)
    if not spread:
        return 0.0
    median = float(known[len(known) // 2])
    if abs(median) * float(np.finfo(np.float32).eps) * _STEPS_WANTED < spread:
        return 0.0
    return blurred(median, 1_000 * spread)


def _some_known(values: Floats) -> Floats:
    known = values[np.isfinite(values)]
    return np.sort(known[:: len(known) // _MOST_ROWS + 1])


def _spread(in_order: Floats) -> float:
    """That of the middle four fifths, or of all if those are equal."""
    if not len(in_order):
        return 0.0
    tenth = len(in_order) // 10
    middle = float(in_order[-1 - tenth] - in_order[tenth])
    return middle if middle else float(in_order[-1] - in_order[0])
