"""95% intervals for a mean cost and for a share, with weights and groups.

In this file, `groups` has each row's group, whose rows are not independent. `counts` is set if alike rows were summed
to save memory: entry i then stands for `counts[i]` original rows. `by_class` is rows by classes, and has the value that
each row would have if that class were its true one.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from costopt._base.arrays import Floats, Ints, divisor, mean, normalised, row_sums
from costopt._base.wording import significant
from costopt.decisions.rule import decision_costs
from costopt.decisions.sample import Sample

WIDENING = 1.05  # Of a study's intervals, since the final model is not quite the one that scored the held-out rows.
_FEWEST_GROUPS = 9.5  # Ten, less room for slightly uneven sizes. Fewer cannot show their own spread.
_FEWEST_DEGREES = 4.0  # Below this, Student's quantile grows so fast that one large group would decide the width.
NORMAL_QUANTILE = 1.96  # A normal variable lies within so many standard deviations of its mean 95% of the time.


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        if not spec:
            return f"{self.shown(self.value)} (95% interval {self.shown(self.low)} to {self.shown(self.high)})"
        return f"{self.value:{spec}} (95% interval {self.low:{spec}} to {self.high:{spec}})"

    def shown(self, number: float) -> str:
        """A number on this figure's scale as text, to the second digit of the interval's width and no further."""
        decimals = self._decimals
        if decimals is None:
            return amount(number)
        return f"{self.rounded(number):,.{max(decimals, 0)}f}"

    def rounded(self, number: float) -> float:
        """A number on this figure's scale, rounded as it would be shown."""
        if self._decimals is None:
            return number
        return round(number, self._decimals) + 0.0  # Adding zero turns -0 into 0.

    @property
    def _decimals(self) -> int | None:
        """The decimal place of the width's second digit, or None if the interval has no width or no end."""
        width = self.high - self.low
        if not 1e-9 * abs(self.value) < width < np.inf:
            return None
        return 1 - int(np.floor(np.log10(width)))

    def as_percent(self) -> str:
        """A share and its interval, as text in percent."""
        scaled = Estimate(100 * self.value, 100 * self.low, 100 * self.high)
        value = scaled.shown(scaled.value)
        return f"{value}% (95% interval {scaled.shown(scaled.low)}% to {scaled.shown(scaled.high)}%)"

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return f"Estimate({self})"


def amount(value: float) -> str:
    """A cost with enough digits to compare, whether it is a fraction or millions. One in whole cents keeps them."""
    is_in_cents = 100 <= abs(value) < 1e6 and abs(value - round(value, 2)) < 1e-9
    digits = 8 if is_in_cents else 4
    return significant(value, digits)


def percent(share: float) -> str:
    """A share in whole percents, with more digits only near 0 and 100, where those would hide all that matters."""
    if np.isnan(share):
        return "–"
    rounded_share = round(share, 7) + 0.0  # A sum of weights can miss its total in the last digit.
    percent_from_end = round(100 * min(rounded_share, 1 - rounded_share), 5)
    if percent_from_end <= 0:
        return f"{rounded_share:.0%}"
    second_digit = 1 - int(np.floor(np.log10(percent_from_end)))
    decimals = np.clip(second_digit, 0, 5)
    return f"{rounded_share:.{decimals}%}"


def percent_in_a_column(share: float) -> str:
    """A share in percent with one decimal, so that a column lines up, unless that would hide one near 0 or 100."""
    if np.isnan(share) or 0 < round(min(share, 1 - share), 7) < 0.001:
        return percent(share)
    return f"{share:.1%}"


def _weight_shares(weights: Floats | None, n_rows: int) -> Floats:
    """Each row's share of the total weight."""
    if weights is None:
        return np.full(n_rows, 1 / n_rows)
    return normalised(weights)


def _errors_by_row(values: Floats, weights: Floats | None) -> Floats:
    """What each row adds to the error of the mean."""
    return (values - mean(values, weights)) * _weight_shares(weights, len(values))


def _totals_by_group(values: Floats, groups: Ints | None) -> Floats:
    """The total of each group's values. Without groups, each row is one."""
    if groups is None:
        return values
    codes, _ = pd.factorize(groups)
    return np.bincount(codes, values).astype(float)


def _powers(values: Floats, power: int, counts: Ints | None) -> Floats:
    """Raise each value to this power. A total of `counts` equal parts gives the sum of its parts' powers instead.

    Squared, a 6 gives 36. With a count of 3, it gives 2² + 2² + 2² = 12.
    """
    raised = values ** (power - 1) * values  # NumPy squares many times faster than it cubes.
    if counts is None:
        return raised
    return (raised.T / counts ** (power - 1.0)).T


def effective_groups(weights: Floats | None, groups: Ints | None, n_rows: int, counts: Ints | None = None) -> float:
    """How many groups of equal weight would give a mean that is as precise. This is Kish's count."""
    if n_rows == 0:
        return 0.0
    row_weights = np.ones(n_rows) if weights is None else weights
    sizes = _totals_by_group(row_weights, groups)
    n_parts = counts if groups is None else None  # Without groups, summed rows are still independent.
    return float(sizes.sum() ** 2 / _powers(sizes, 2, n_parts).sum())


def effective_rows(values: Floats, weights: Floats | None, groups: Ints | None, counts: Ints | None = None) -> float:
    """How many independent rows of equal weight these are worth, given how alike the rows of a group are."""
    if not len(values) or np.ptp(values) == 0:
        return _effective_units(weights, groups, len(values), counts)
    row_errors = _errors_by_row(values, weights)
    group_errors = _totals_by_group(row_errors, groups)
    # Rows of a group that err in the same direction make the mean's variance so many times as large.
    inflation = float(group_errors @ group_errors / _powers(row_errors, 2, counts).sum())
    return effective_groups(weights, None, len(values), counts) / max(inflation, 1.0)


def _effective_units(weights: Floats | None, groups: Ints | None, n_rows: int, counts: Ints | None) -> float:
    """How many independent units of equal weight there are: groups, or the original rows if they were summed.

    The groups of summed rows may be only a few batches, which would count far too few.
    """
    if counts is None:
        return effective_groups(weights, groups, n_rows)
    return effective_groups(weights, None, n_rows, counts)


def warn_if_few_groups(weights: Floats | None, groups: Ints | None) -> None:
    if groups is None:
        return
    n_effective = effective_groups(weights, groups, len(groups))
    if n_effective < _FEWEST_GROUPS:
        warnings.warn(
            f"There are {len(np.unique(groups))} groups, which count as {n_effective:.1f} of equal size. So few cannot "
            "show how much groups differ, and the intervals may be far too narrow. They need about ten or more.",
            stacklevel=2,
        )


def cost_interval(sample: Sample, decisions: Ints, others: Ints | None = None) -> Estimate:
    """The mean cost of `decisions`, or how much more they cost than `others` on the same rows."""
    by_class = decision_costs(sample.costs, decisions)
    if others is not None:
        return mean_interval(by_class - decision_costs(sample.costs, others), sample)
    estimate = mean_interval(by_class, sample)

    regrets = by_class - sample.costs.min(axis=-1)
    chance_of_mistake = mean(row_sums(sample.proba * (regrets > 0)), sample.weights)
    expected_regret = mean(row_sums(sample.proba * regrets), sample.weights)
    usual_mistake = expected_regret / divisor(chance_of_mistake)
    n_units = _effective_units(sample.weights, sample.groups, len(decisions), sample.counts)
    # By the rule of three, an event that n units never showed may still have a rate of up to 3 / n.
    high = max(estimate.high, estimate.value + 3 * usual_mistake / n_units)
    low = max(estimate.low, float(sample.costs.min()))
    return Estimate(estimate.value, low, high)


def saving_over_mix(sample: Sample, decisions: Ints, mix: Floats) -> Estimate:
    """How much less `decisions` cost than actions drawn at random.

    `mix` has each action's chance of being drawn, as one vector for all rows, or as rows by actions.
    """
    mix_costs = sample.costs @ mix if mix.ndim == 1 else (sample.costs @ mix[:, :, None])[..., 0]
    return mean_interval(mix_costs - decision_costs(sample.costs, decisions), sample)


def mean_interval(by_class: Floats, sample: Sample) -> Estimate:
    """Student's interval for the mean of each row's value under its true class, shifted towards any long tail.

    Rare, costly mistakes are often missing from a sample, and their spread with them. The model's probabilities say
    what each row could have cost, so the spread and the skew go half-way from the observed ones to the expected ones.
    """
    values = by_class[np.arange(len(sample.y)), sample.y]
    centre = mean(values, sample.weights)
    row_errors = _errors_by_row(values, sample.weights)
    group_errors = _totals_by_group(row_errors, sample.groups)
    n_parts = sample.counts if sample.groups is None else None  # Without groups, summed rows are still independent.
    n_units = len(group_errors) if n_parts is None else n_parts.sum()
    if n_units < 2:
        return Estimate(centre, -np.inf, np.inf)

    unseen_variance, unseen_third_moment = _unseen_moments(by_class, row_errors, sample)
    freedom = max(effective_groups(sample.weights, sample.groups, len(values), sample.counts) - 1, 1.0)
    observed_variance = _powers(group_errors, 2, n_parts).sum() * (1 + 1 / freedom)
    standard_error = float(np.sqrt(observed_variance + max(unseen_variance, 0)))
    if standard_error == 0:
        return Estimate(centre, centre, centre)

    if sample.groups is not None and len(group_errors) < sample.n_rows and group_errors.any():
        freedom = min(freedom, _freedom_of_uneven_groups(group_errors))
    skew = (_powers(group_errors, 3, n_parts).sum() + unseen_third_moment) / standard_error**3
    low, high = _skewed_quantiles(freedom, skew)
    return Estimate(centre, centre + low * standard_error, centre + high * standard_error)


def _unseen_moments(by_class: Floats, row_errors: Floats, sample: Sample) -> tuple[float, float]:
    """What to add to the mean's observed variance, and to its third moment, for mistakes that the rows may lack.

    Each is half of the gap from the observed figure to the one that the probabilities foretell, and may be negative.
    """
    expected_mean = mean(row_sums(sample.proba * by_class), sample.weights)
    possible_errors = (by_class - expected_mean) * _weight_shares(sample.weights, len(sample.y))[:, None]

    def half_of_excess(power: int) -> float:
        expected = (sample.proba * _powers(possible_errors, power, sample.counts)).sum()
        observed = _powers(row_errors, power, sample.counts).sum()
        return (expected - observed) / 2

    return half_of_excess(2), half_of_excess(3)


def _freedom_of_uneven_groups(group_errors: Floats) -> float:
    """The degrees of freedom by Satterthwaite's rule: a spread that rests on a few large groups is itself unsure."""
    squares = (group_errors / np.abs(group_errors).max()) ** 2
    unevenness = squares @ squares / squares.sum() ** 2 - 1 / len(squares)
    return max(2 / max(unevenness, 1e-12), _FEWEST_DEGREES)


def _skewed_quantiles(freedom: float, skew: float) -> tuple[float, float]:
    """Where the interval starts and ends, in standard errors from the mean. Each is at least one away."""
    quantile = float(stdtrit(freedom, 0.975))
    # This is Cornish and Fisher's first term. It suits only a mild skew and a quantile near the normal one.
    shift = float(np.clip(skew, -1, 1)) * (2 * min(quantile, 2.3) ** 2 + 1) / 6
    # The short side moves half as far: the correction overshoots there when mistakes are few.
    low = -quantile + min(shift, shift / 2)
    high = quantile + max(shift, shift / 2)
    return min(low, -1), max(high, 1)


def share_interval(
    hits: Floats, weights: Floats | None = None, groups: Ints | None = None, counts: Ints | None = None
) -> Estimate:
    """The share of rows that are hits, with Wilson's interval on as many independent rows as they are worth."""
    if len(hits) == 0:
        return Estimate(np.nan, np.nan, np.nan)
    share = mean(hits, weights)
    n_groups = effective_groups(weights, groups, len(hits))
    are_independent_and_equal = n_groups > len(hits) - 0.5
    quantile = NORMAL_QUANTILE if are_independent_and_equal else float(stdtrit(max(n_groups - 1, 1), 0.975))

    # The interval's centre is the share, pulled towards one half with this weight.
    pull = quantile**2 / effective_rows(hits, weights, groups, counts)
    centre = (share + pull / 2) / (1 + pull)
    reach = float(np.sqrt(share * (1 - share) * pull + pull**2 / 4)) / (1 + pull)
    # Rounding must not leave the share outside its interval, nor the interval outside 0 to 1.
    low = max(min(centre - reach, share), 0.0)
    high = min(max(centre + reach, share), 1.0)
    return Estimate(share, low, high)
