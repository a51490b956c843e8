"""95% intervals for a mean cost and for a share, with weights and groups."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from costopt._base.arrays import Floats, Ints, mean, row_sums
from costopt._base.wording import significant
from costopt.decisions.rule import decision_costs
from costopt.decisions.sample import Sample

WIDENING = 1.05  # Of a study's intervals, since the final model is not quite the one that scored the held-out rows.
_FEWEST_GROUPS = 9.5  # Ten, less room for slightly uneven sizes. Fewer cannot show their own spread.
_FEWEST_DEGREES = 4.0  # Below this, Student's quantile grows so fast that one large group would decide the width.


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        value, low, high = (format(number, spec) if spec else self.shown(number) for number in vars(self).values())
        return f"{value} (95% interval {low} to {high})"

    def shown(self, number: float) -> str:
        """A number on this figure's scale, to the second digit of the interval's width and no further."""
        if (decimals := self._decimals) is None:
            return amount(number)
        return f"{self.rounded(number):,.{max(decimals, 0)}f}"

    def rounded(self, number: float) -> float:
        return number if self._decimals is None else round(number, self._decimals) + 0.0

    @property
    def _decimals(self) -> int | None:
        width = self.high - self.low
        return 1 - int(np.floor(np.log10(width))) if 1e-9 * abs(self.value) < width < np.inf else None

    def as_percent(self) -> str:
        scaled = Estimate(*(100 * number for number in vars(self).values()))
        return "{}% (95% interval {}% to {}%)".format(*map(scaled.shown, vars(scaled).values()))

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return f"Estimate({self})"


def amount(value: float) -> str:
    """A cost with enough digits to compare, whether it is a fraction or millions. One in whole cents keeps them."""
    is_in_cents = 100 <= abs(value) < 1e6 and abs(value - round(value, 2)) < 1e-9
    return significant(value, 8 if is_in_cents else 4)


def percent(share: float) -> str:
    """In whole percents, with more digits only near 0 and 100, where those would hide all that matters."""
    if np.isnan(share):
        return "–"
    share = round(share, 7) + 0.0  # A sum of weights can miss its total in the last digit.
    from_end = round(100 * min(share, 1 - share), 5)
    return f"{share:.{0 if from_end <= 0 else np.clip(1 - int(np.floor(np.log10(from_end))), 0, 5)}%}"


def percent_in_a_column(share: float) -> str:
    """With one decimal, so that a column lines up, unless that would hide a share near 0 or 100."""
    return percent(share) if np.isnan(share) or 0 < round(min(share, 1 - share), 7) < 0.001 else f"{share:.1%}"


def _contributions(values: Floats, weights: Floats | None, groups: Ints | None) -> Floats:
    """What each independent unit, a row or a group, adds to the error of the mean."""
    shares = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    errors = (values - mean(values, weights)) * shares
    return errors if groups is None else np.bincount(pd.factorize(groups)[0], errors).astype(float)


def _powers(contributions: Floats, power: int, counts: Ints | None) -> Floats:
    """Each contribution's power, or the sum of its parts' powers if it is the total of `counts` equal ones."""
    raised = contributions ** (power - 1) * contributions  # NumPy squares many times faster than it cubes.
    return raised if counts is None else (raised.T / counts ** (power - 1.0)).T


def effective_groups(weights: Floats | None, groups: Ints | None, n_rows: int, counts: Ints | None = None) -> float:
    """Kish's count: as many groups of equal weight would give a mean that is as precise."""
    sizes = np.ones(n_rows) if weights is None else weights
    sizes = sizes if groups is None else np.bincount(pd.factorize(groups)[0], sizes).astype(float)
    return float(sizes.sum() ** 2 / _powers(sizes, 2, counts if groups is None else None).sum()) if n_rows else 0.0


def effective_rows(values: Floats, weights: Floats | None, groups: Ints | None, counts: Ints | None = None) -> float:
    """How many independent rows of equal weight these are worth, given how alike the rows of a group are."""
    if not len(values) or np.ptp(values) == 0:
        return effective_groups(weights, groups if counts is None else None, len(values), counts)
    by_row, by_group = (_contributions(values, weights, units) for units in (None, groups))
    likeness = float(by_group @ by_group / _powers(by_row, 2, counts).sum())
    return effective_groups(weights, None, len(values), counts) / max(likeness, 1.0)


def warn_if_few_groups(weights: Floats | None, groups: Ints | None) -> None:
    if groups is not None and (worth := effective_groups(weights, groups, len(groups))) < _FEWEST_GROUPS:
        warnings.warn(
            f"There are {len(np.unique(groups))} groups, which count as {worth:.1f} of equal size. So few cannot "
            "show how much groups differ, and the intervals may be far too narrow. They need about ten or more.",
            stacklevel=2,
        )


def cost_interval(sample: Sample, decisions: Ints, others: Ints | None = None) -> Estimate:
    """The mean cost of `decisions`, or how much more they cost than `others` on the same rows."""
    by_class = decision_costs(sample.costs, decisions)
    if others is not None:
        return mean_interval(by_class - decision_costs(sample.costs, others), sample)
    found, regrets = mean_interval(by_class, sample), by_class - sample.costs.min(axis=-1)
    # Even if no mistake was seen, three of the usual size may have been missed by chance.
    chance = mean(row_sums(sample.proba * (regrets > 0)), sample.weights)
    usual = mean(row_sums(sample.proba * regrets), sample.weights) / (chance or 1.0)
    groups = sample.groups if sample.counts is None else None  # Summed rows come in batches, which are few.
    high = max(
        found.high, found.value + 3 * usual / effective_groups(sample.weights, groups, len(decisions), sample.counts)
    )
    return Estimate(found.value, max(found.low, float(sample.costs.min())), high)


def saving_over_mix(sample: Sample, decisions: Ints, mix: Floats) -> Estimate:
    """How much less `decisions` cost than actions that are drawn at random, in the shares `mix`: overall or by row."""
    theirs = sample.costs @ mix if mix.ndim == 1 else (sample.costs @ mix[:, :, None])[..., 0]
    return mean_interval(theirs - decision_costs(sample.costs, decisions), sample)


def mean_interval(by_class: Floats, sample: Sample) -> Estimate:
    """Student's interval for the mean of each row's value under its true class, shifted towards any long tail.

    Rare, costly mistakes are often missing from a sample, and their spread with them. The model's probabilities say
    what each row could have cost, so the spread and the skew go half-way from the observed ones to the expected ones.
    """
    weights, values = sample.weights, by_class[np.arange(len(sample.y)), sample.y]
    centre, n_groups = mean(values, weights), effective_groups(weights, sample.groups, len(values), sample.counts)
    parts = sample.counts if sample.groups is None else None  # Without groups, summed rows are still independent.
    by_row, by_group = (_contributions(values, weights, units) for units in (None, sample.groups))
    if (len(by_group) if parts is None else parts.sum()) < 2:
        return Estimate(centre, -np.inf, np.inf)
    shares = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    possible = (by_class - mean(row_sums(sample.proba * by_class), weights)) * shares[:, None]
    more_spread, more_skew = (
        ((sample.proba * _powers(possible, k, sample.counts)).sum() - _powers(by_row, k, sample.counts).sum()) / 2
        for k in (2, 3)
    )
    freedom = max(n_groups - 1, 1.0)
    spread = float(np.sqrt(_powers(by_group, 2, parts).sum() * (1 + 1 / freedom) + max(more_spread, 0)))
    if spread == 0:
        return Estimate(centre, centre, centre)
    if sample.groups is not None and len(by_group) < sample.n_rows and by_group.any():
        # Satterthwaite's rule: a spread that rests on a few large groups is itself unsure.
        squares = (by_group / np.abs(by_group).max()) ** 2
        unevenness = squares @ squares / squares.sum() ** 2 - 1 / len(squares)
        freedom = min(freedom, max(2 / max(unevenness, 1e-12), _FEWEST_DEGREES))
    quantile, skew = float(stdtrit(freedom, 0.975)), (_powers(by_group, 3, parts).sum() + more_skew) / spread**3
    shift = float(np.clip(skew, -1, 1)) * (2 * min(quantile, 2.3) ** 2 + 1) / 6  # Cornish and Fisher's first term.
    # The short side moves half as far: the correction overshoots there when mistakes are few.
    low, high = -quantile + min(shift, shift / 2), quantile + max(shift, shift / 2)
    return Estimate(centre, centre + min(low, -1) * spread, centre + max(high, 1) * spread)


def share_interval(
    hits: Floats, weights: Floats | None = None, groups: Ints | None = None, counts: Ints | None = None
) -> Estimate:
    """Wilson's interval, on as many independent rows as the weights and groups are worth."""
    if len(hits) == 0:
        return Estimate(np.nan, np.nan, np.nan)
    share, n_groups = mean(hits, weights), effective_groups(weights, groups, len(hits))
    quantile = 1.96 if n_groups > len(hits) - 0.5 else float(stdtrit(max(n_groups - 1, 1), 0.975))
    pull = quantile**2 / effective_rows(hits, weights, groups, counts)
    centre = (share + pull / 2) / (1 + pull)
    reach = float(np.sqrt(share * (1 - share) * pull + pull**2 / 4)) / (1 + pull)
    return Estimate(share, max(min(centre - reach, share), 0.0), min(max(centre + reach, share), 1.0))
