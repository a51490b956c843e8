"""What decisions cost in each band of risk, and how often the risky class occurred there."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints, mean
from costopt.decisions.rule import row_costs
from costopt.decisions.sample import Sample
from costopt.reporting.evaluating.by_segment import n_rows_among


def risk_bands(
    sample: Sample, decisions: Ints, position: int, n_bands: int, edges: Floats | None = None
) -> pd.DataFrame:
    """A table with a line for each band of rows, from the highest chance of the class at `position` down.

    The bands are `n_bands` of equal weight, or else lie between the `edges`. Empty ones are left out.
    """
    risks = sample.proba[:, position]
    is_of_class = sample.y == position
    weights: Floats = np.ones(len(risks)) if sample.weights is None else sample.weights
    costs = row_costs(sample.costs, sample.y, decisions)
    if edges is None:
        row_bands = _bands_of_equal_weight(risks, weights, n_bands)
    else:
        row_bands = np.searchsorted(edges, risks, "right")
    bands_from_highest = np.unique(row_bands)[::-1]

    lines = []
    class_weights = []
    for band in bands_from_highest:
        is_in_band = row_bands == band
        band_weights = weights[is_in_band]
        line = {
            "rows": n_rows_among(sample, is_in_band),
            "lowest_risk": risks[is_in_band].min(),
            "highest_risk": risks[is_in_band].max(),
            "expected_rate": mean(risks[is_in_band], band_weights),
            "observed_rate": mean(is_of_class[is_in_band], band_weights),
            "cost": mean(costs[is_in_band], band_weights),
        }
        lines.append(line)
        class_weights.append(band_weights @ is_of_class[is_in_band])

    table = pd.DataFrame(lines, index=pd.RangeIndex(1, len(lines) + 1, name="band"))
    whole_class_weight = weights @ is_of_class
    if whole_class_weight == 0:
        table["cumulative_capture"] = np.nan
    else:
        table["cumulative_capture"] = np.cumsum(class_weights) / whole_class_weight
    if edges is not None:
        table["from"] = np.append(0, edges)[bands_from_highest]
        table["below"] = np.append(edges, 1)[bands_from_highest]
    return table


def _bands_of_equal_weight(risks: Floats, weights: Floats, n_bands: int) -> Ints:
    """Each row's band, as a number that rises with the risk.

    Rows of equal risk stay together, in the band that holds the middle of their weight.
    """
    _, row_levels = np.unique(-risks, return_inverse=True)
    level_weights = np.bincount(row_levels, weights)
    weight_above = np.cumsum(level_weights) - level_weights / 2
    n_bands_above = (weight_above / level_weights.sum() * n_bands).astype(int)
    return n_bands - n_bands_above[row_levels]


def checked_edges(edges: Sequence[float]) -> Floats:
    """A user's edges of bands as an array. A last edge of 1 is dropped, since the highest band ends there anyway."""
    cuts = np.array(edges, float, ndmin=1)
    are_rising = len(cuts) > 0 and (np.diff(cuts) > 0).all()
    if not (are_rising and cuts[0] >= 0 and cuts[-1] <= 1):
        raise ValueError(f"edges must be rising risks between 0 and 1, such as [0.05, 0.2], not {edges!r:.80}.")
    return cuts[cuts < 1]
