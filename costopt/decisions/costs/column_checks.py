"""Refuses a cost column that cannot be what a mistake costs: one that gives the label away, or that was scaled."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import Label
from costopt.decisions.costs.matrix import CostMatrix

# A value that half of all rows have fills 20 given rows with a chance of 2 ** -20, which is one in a million.
_FEWEST_ROWS = 20
# If a value's shares of a class and of the others differ by g, it tells the two apart with a balanced accuracy of
# (1 + g) / 2. This gap is an accuracy of 95% from one amount, which is taken for a leak.
_TELLING_GAP = 0.9
# A column that was booked afterwards may have a few stray cells. These two shares are allowances, and not measured.
_NEARLY_ALL = 0.99
_HARDLY_ANY = 0.02
# Some n rows of a standardised table have a mean within about 1 / √n of 0. This is that distance for 100 rows.
_NEAR_STANDARD = 0.1
_ROUNDING = 1e-6  # A scaler may work in float32, in which one step of rounding near 1 is 1.2e-7.


def refuse_costs_that_tell(columns: Mapping[Any, Floats], y: Ints, matrix: CostMatrix) -> None:
    """Refuse a cost column that gives the label away."""
    for name, values in columns.items():
        _refuse_if_known_with_the_label(name, values, y, matrix.classes)


def _refuse_if_known_with_the_label(name: Any, values: Floats, y: Ints, classes: Sequence[Label]) -> None:
    """Refuse a column that has one value throughout a class, and not elsewhere.

    A loss that was booked afterwards is like that: it is 0 for every good loan. The rule would read the label from it.
    """
    large_classes = np.flatnonzero(np.bincount(y) >= _FEWEST_ROWS).tolist()
    for position in large_classes:
        class_values = values[y == position]
        other_values = values[y != position]
        if len(other_values) < _FEWEST_ROWS:
            continue
        usual_value = np.median(class_values)  # A value that most of the rows have is also their median.
        share_in_class = np.mean(class_values == usual_value)
        share_in_others = np.mean(other_values == usual_value)
        tells_them_apart = share_in_class - share_in_others > _TELLING_GAP
        fills_only_this_class = share_in_class > _NEARLY_ALL and share_in_others < 0.5
        if tells_them_apart or fills_only_this_class or _lacks_amounts(class_values, other_values, usual_value):
            raise ValueError(
                f"The cost column {name!r} is {usual_value:g} in {share_in_class:.0%} of the {classes[position]!r} "
                f"rows and in {share_in_others:.0%} of the others, so it seems to be known only with the label. A cost "
                "is what a mistake would lose, and must be known for every row when it is decided: use the amount at "
                "stake, and not the loss that was booked."
            )


def _lacks_amounts(class_values: Floats, other_values: Floats, usual_value: float) -> bool:
    """Whether some rows of the other classes have an amount, such as a sum recovered, and hardly any of this one do.

    An amount is any value but this class's `usual_value`.
    """
    if len(np.unique(other_values)) <= 2:  # Two values may be a flag that rules the class out.
        return False
    n_expected = (1 - np.mean(other_values == usual_value)) * len(class_values)
    n_seen = np.count_nonzero(class_values != usual_value)
    # Where 20 rows with an amount are expected, seeing none has a chance of at most exp(-20).
    return bool(n_expected >= _FEWEST_ROWS and n_seen <= _HARDLY_ANY * n_expected)


def refuse_scaled_costs(columns: Mapping[Any, Floats]) -> None:
    """Refuse a cost column that a scaler has changed."""
    for name, values in columns.items():
        mark = _mark_of_a_scaler(values)
        if mark:
            raise ValueError(
                f"The cost column {name!r} has {mark}, so a scaler has changed it, and it is no longer what a mistake "
                "costs. Pass the scaler as preprocessor=, which leaves the costs alone, or let this column past it."
            )


def _mark_of_a_scaler(values: Floats) -> str | None:
    """Words for a pattern that one of scikit-learn's scalers leaves, and that real amounts hardly ever have.

    MaxAbsScaler leaves no such pattern. Its cells are those of a real share, such as a loss rate with one total loss.
    """
    are_whole_numbers = not (values % 1).any()
    if len(values) < _FEWEST_ROWS or are_whole_numbers:
        return None

    # StandardScaler leaves these two patterns, with and without its centring.
    if abs(values.mean()) < _NEAR_STANDARD and abs(values.std() - 1) < _NEAR_STANDARD:
        return "a mean of 0 and a spread of 1"
    if np.isclose(values.std(), 1, rtol=_ROUNDING):
        return "a spread of exactly 1"

    # RobustScaler leaves this one.
    lowest, lower_quartile, median, upper_quartile, highest = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
    if np.allclose([median, upper_quartile - lower_quartile], [0, 1], rtol=0, atol=_ROUNDING):
        return "a median of 0 and quartiles 1 apart"

    # MinMaxScaler leaves this one. A real share that reaches both 0 and 1 usually has several rows at 1.
    n_highest = np.count_nonzero(values >= highest - _ROUNDING)
    if np.allclose([lowest, highest], [0, 1], rtol=0, atol=_ROUNDING) and n_highest == 1:
        return "a lowest value of 0 and one highest of 1"
    return None
