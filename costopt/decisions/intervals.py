"""95% intervals for a mean cost and for a share, with weights and groups."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from costopt.decisions.arrays import Floats, Ints, mean


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        value, low, high = (format(number, spec) if spec else amount(number) for number in vars(self).values())
        return f"{value} (95% interval {low} to {high})"

    def __str__(self) -> str:
        return format(self)


def amount(value: float) -> str:
    """A cost with enough digits to compare, whether it is a fraction or millions."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _contributions(values: Floats, weights: Floats | None, groups: Ints | None) -> Floats:
    """What each independent unit, a row or a group, adds to the error of the mean."""
    shares = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    errors = (values - mean(values, weights)) * shares
    return errors if groups is None else np.bincount(np.unique(groups, return_inverse=True)[1], errors).astype(float)


def mean_interval(values: Floats, weights: Floats | None, groups: Ints | None, costliest: float = 0.0) -> Estimate:
    """Student's interval, shifted towards the long tail that a few costly mistakes give.

    It reaches at least three of the `costliest` mistakes upwards, since that many can be missed by chance.
    """
    centre, errors = mean(values, weights), _contributions(values, weights, groups)
    n_units = len(errors)
    if n_units < 2:
        return Estimate(centre, -np.inf, np.inf)
    spread = float(np.sqrt(errors @ errors * n_units / (n_units - 1)))
    unseen = centre + 3 * costliest / len(values)
    if spread == 0:
        return Estimate(centre, centre, unseen)
    quantile = float(stdtrit(n_units - 1, 0.975))
    lean = float(np.clip(((errors / spread) ** 3).sum(), -1, 1)) * (2 * quantile**2 + 1) / 6
    # The short side moves half as far: the correction overshoots there when mistakes are few.
    low, high = -quantile + min(lean, lean / 2), quantile + max(lean, lean / 2)
    return Estimate(centre, centre + min(low, -1) * spread, max(centre + max(high, 1) * spread, unseen))


def share_interval(hits: Floats, weights: Floats | None = None, groups: Ints | None = None) -> Estimate:
    """Wilson's interval, on as many independent rows as the weights and groups are worth."""
    if len(hits) == 0:
        return Estimate(np.nan, np.nan, np.nan)
    share, errors = mean(hits, weights), _contributions(hits, weights, groups)
    variance = float(errors @ errors)
    worth = min(share * (1 - share) / variance, len(hits)) if variance > 1e-20 else len(errors)
    pull = 1.96**2 / worth
    centre = (share + pull / 2) / (1 + pull)
    reach = float(np.sqrt(share * (1 - share) * pull + pull**2 / 4)) / (1 + pull)
    return Estimate(share, max(min(centre - reach, share), 0.0), min(max(centre + reach, share), 1.0))
