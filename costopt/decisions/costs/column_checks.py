"""Columns that cannot be what a decision costs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import Label
from costopt.decisions.costs.matrix import CostMatrix

_FEWEST_ROWS = 20  # In fewer rows, a column can have any pattern by chance.


def refuse_costs_that_tell(columns: Mapping[Any, Floats], y: Ints, matrix: CostMatrix) -> None:
    """Refuse a cost column that gives the label away."""
    for name, values in columns.items():
        _refuse_if_known_with_the_label(name, values, y, matrix.classes)


def _refuse_if_known_with_the_label(name: Any, values: Floats, y: Ints, classes: Sequence[Label]) -> None:
    """Refuse a column that has one value throughout a class, and not elsewhere.

    A sum that was booked afterwards is like that: it is zero throughout a class. The rule would read the label from it.
    """
    large_classes = np.flatnonzero(np.bincount(y) >= _FEWEST_ROWS).tolist()
    for position in large_classes:
        class_values = values[y == position]
        other_values = values[y != position]
        if len(other_values) < _FEWEST_ROWS:
            continue
        usual_value = np.median(class_values)
        share_in_class = np.mean(class_values == usual_value)
        share_in_others = np.mean(other_values == usual_value)
        separates_them = share_in_class - share_in_others > 0.9 or (share_in_class > 0.99 and share_in_others < 0.5)

        # Only some of the other rows may have an amount. This class then lacks nearly all that it should have had.
        n_expected = (1 - share_in_others) * len(class_values)
        n_seen = np.count_nonzero(class_values != usual_value)
        are_amounts = len(np.unique(other_values)) > 2  # Two values may be a flag that rules the class out.
        lacks_amounts = are_amounts and n_expected >= _FEWEST_ROWS and n_seen <= 0.02 * n_expected
        if separates_them or lacks_amounts:
            raise ValueError(
                f"The cost column {name!r} is {usual_value:g} in {share_in_class:.0%} of the {classes[position]!r} "
                f"rows and in {share_in_others:.0%} of the others, so it seems to be known only with the label. A cost "
                "is what a mistake would lose, and must be known for every row when it is decided: use the amount at "
                "stake, and not the loss that was booked."
            )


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
    """Words for a pattern that one of scikit-learn's scalers leaves, and that real amounts hardly ever have."""
    are_whole_numbers = not (values % 1).any()
    if len(values) < _FEWEST_ROWS or are_whole_numbers:
        return None
    lowest, lower_quartile, median, upper_quartile, highest = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
    if abs(values.mean()) < 0.1 and abs(values.std() - 1) < 0.1:
        return "a mean of 0 and a spread of 1"
    if np.isclose(values.std(), 1, rtol=1e-6):
        return "a spread of exactly 1"
    if np.allclose([median, upper_quartile - lower_quartile], [0, 1], rtol=0, atol=1e-6):
        return "a median of 0 and quartiles 1 apart"
    if np.allclose([lowest, highest], [0, 1], rtol=0, atol=1e-9) and np.count_nonzero(values == highest) == 1:
        return "a lowest value of 0 and one highest of 1"
    return None
