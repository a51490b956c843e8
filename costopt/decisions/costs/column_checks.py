"""Columns that cannot be what a decision costs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import Label
from costopt.decisions.costs.matrix import CostMatrix

_FEWEST_ROWS = 20  # In fewer rows, a column can have any pattern by chance.


def refuse_costs_that_tell(columns: Mapping[Any, Floats], y: Ints, matrix: CostMatrix) -> None:
    for name, values in columns.items():
        _refuse_if_known_with_the_label(name, values, y, matrix.classes)


def refuse_scaled_costs(columns: Mapping[Any, Floats]) -> None:
    for name, values in columns.items():
        _refuse_if_scaled(name, values)


def _refuse_if_known_with_the_label(name: Any, values: Floats, y: Ints, classes: Sequence[Label]) -> None:
    """A sum that was booked afterwards is zero throughout a class. The rule would read the label from it."""
    for label in np.flatnonzero(np.bincount(y) >= _FEWEST_ROWS).tolist():
        in_class, in_others = values[y == label], values[y != label]
        if len(in_others) < _FEWEST_ROWS:
            continue
        usual = np.median(in_class)
        share_in_class, share_in_others = np.mean(in_class == usual), np.mean(in_others == usual)
        separates_them = share_in_class - share_in_others > 0.9 or (share_in_class > 0.99 and share_in_others < 0.5)

        # Only some of the other rows may have an amount. This class then lacks nearly all that it should have had.
        n_expected = (1 - share_in_others) * len(in_class)
        n_seen = np.count_nonzero(in_class != usual)
        are_amounts = len(np.unique(in_others)) > _FEWEST_ROWS
        lacks_amounts = are_amounts and n_expected >= _FEWEST_ROWS and n_seen <= 0.02 * n_expected
        if separates_them or lacks_amounts:
            raise ValueError(
                f"The cost column {name!r} is {usual:g} in {share_in_class:.0%} of the {classes[label]!r} rows "
                f"and in {share_in_others:.0%} of the others, so it seems to be known only with the label. A cost is "
                "what a mistake would lose, and must be known for every row when it is decided: use the amount at "
                "stake, and not the loss that was booked."
            )


def _refuse_if_scaled(name: Any, values: Floats) -> None:
    """Each of scikit-learn's scalers leaves a mark that real amounts hardly ever have."""
    if len(values) < _FEWEST_ROWS:
        return
    lowest, lower_quartile, median, upper_quartile, highest = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
    is_whole = not (values % 1).any()
    marks = {
        "a mean of 0 and a spread of 1": abs(values.mean()) < 0.1 and abs(values.std() - 1) < 0.1,
        "a spread of exactly 1": np.isclose(values.std(), 1, 1e-6),
        "a median of 0 and quartiles 1 apart": np.allclose([median, upper_quartile - lower_quartile], [0, 1], 0, 1e-6),
        "a lowest value of 0 and one highest of 1": (
            np.allclose([lowest, highest], [0, 1], 0, 1e-9) and np.count_nonzero(values == highest) == 1
        ),
    }
    for mark, is_there in marks.items():
        if is_there and not is_whole:
            raise ValueError(
                f"The cost column {name!r} has {mark}, so a scaler has changed it, and it is no longer what a mistake "
                "costs. Pass the scaler as preprocessor=, which leaves the costs alone, or let this column past it."
            )
