"""The middle of a column of numbers: what fills a gap, and what is taken off values that float32 would merge.

A value is *blurred* by rounding it to between a hundredth and a tenth of a spread, so that it is no row's own.
"""

import numpy as np

from costopt._base.arrays import Floats
from costopt._base.privacy import blurred
from costopt.data.units import FEWEST_UNITS, Units

FEWEST_TO_LEARN = 10  # From fewer gaps, or rows of rare levels, the trees cannot learn what one means.
EXACT_IN_FLOAT32 = 2**24  # Up to here, float32 holds every whole number.
_MOST_ROWS = 5_000  # The median of so many rows has a standard error of 0.5 / √5000, which is 0.7 percentiles.
# The trees cut a column in a few hundred places, so float32 should have several times as many values within its spread.
_STEPS_WANTED = 2_000
_LONG_NUMBER = 1e8  # A whole number of nine digits may be somebody's.
_SPREADS_TO_BLUR = 1_000  # An origin need only lie near the values, so it is blurred far more than a median.


def fill_for(values: Floats, units: Units) -> float | None:
    """The value that fills a gap, or None if there are enough gaps for the trees to learn from."""
    n_gaps = np.count_nonzero(np.isnan(values))
    if n_gaps >= FEWEST_TO_LEARN or n_gaps == len(values):
        return None
    return usual_value(values, units)


def usual_value(values: Floats, units: Units) -> float:
    """The median, blurred. A short whole number that many rows of several `units` have may be a code, so it stays."""
    sample = _sorted_sample(values)
    if not len(sample):
        return 0.0
    median = float(sample[len(sample) // 2])
    is_short_and_whole = median.is_integer() and abs(median) < _LONG_NUMBER
    if is_short_and_whole and np.count_nonzero(sample == median) >= FEWEST_TO_LEARN:
        n_units = units.per_code(np.where(values == median, 0, -1), n_codes=1)[0]
        if n_units >= FEWEST_UNITS:
            return median
    return blurred(median, _spread(sample))


def origin_for(values: Floats) -> float:
    """A round number to subtract from values that float32 would merge, such as an hour of epoch seconds, or else 0."""
    sample = _sorted_sample(values)
    spread = _spread(sample)
    if not spread:
        return 0.0
    median = float(sample[len(sample) // 2])
    float32_step = abs(median) * float(np.finfo(np.float32).eps)
    if float32_step * _STEPS_WANTED < spread:
        return 0.0
    return blurred(median, _SPREADS_TO_BLUR * spread)


def _sorted_sample(values: Floats) -> Floats:
    """An even sample of the finite values, in order."""
    finite_values = values[np.isfinite(values)]
    step = len(finite_values) // _MOST_ROWS + 1
    return np.sort(finite_values[::step])


def _spread(sorted_values: Floats) -> float:
    """The range of the middle four fifths of the values, or of all of them if those are equal."""
    if not len(sorted_values):
        return 0.0
    tenth = len(sorted_values) // 10
    middle_range = float(sorted_values[-1 - tenth] - sorted_values[tenth])
    if middle_range:
        return middle_range
    return float(sorted_values[-1] - sorted_values[0])
