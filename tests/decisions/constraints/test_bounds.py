"""A constraint's tables, margins and standing, on cases that are worked out by hand."""

import numpy as np
import pytest

from costopt import CostMatrix, MaxRate, MinPrecision, MinRatio, MinRecall
from costopt.decisions.constraints.bounds import bind_constraints, unmet
from costopt.decisions.constraints.confidence import share_margin
from costopt.decisions.rule import Context
from costopt.decisions.sample import Sample

COSTS = CostMatrix([[0, 5], [1, 0]], rows="true", classes=["bad", "good"])


def bound_of(constraint):
    (bound,) = bind_constraints([constraint], COSTS)
    return bound


def standing_of(constraint, n_flagged):
    """Three segments of 40 bad rows each, of which so many are decided "bad". The third is in no named segment."""
    context = Context(names={"0": ("north", "south")}, codes={"0": np.repeat([0, 1, 2], 40)})
    sample = Sample(np.zeros(120, int), np.full((120, 2), 0.5), np.eye(2), context=context)
    decisions = np.concatenate([np.repeat([0, 1], [count, 40 - count]) for count in n_flagged])
    return bound_of(constraint).standing(sample, decisions)


@pytest.mark.parametrize(
    ("constraint", "counted", "base"),
    [
        (MinRecall("bad", 0.9), [[1, 0], [0, 0]], [[1, 1], [0, 0]]),
        (MinPrecision("bad", 0.9), [[1, 0], [0, 0]], [[1, 0], [1, 0]]),
        (MaxRate("bad", 0.1), [[1, 0], [1, 0]], [[1, 1], [1, 1]]),
    ],
    ids=str,
)
def test_the_rows_that_are_counted_and_those_in_the_base(constraint, counted, base):
    assert bound_of(constraint).counted.tolist() == counted
    assert bound_of(constraint).base.tolist() == base


@pytest.mark.parametrize(
    ("constraint", "share", "shortfall"),
    [
        (MaxRate("bad", 0.25), 0.5, 0.25),
        (MaxRate("bad", 0.25, per="region"), 0.75, 0.5),
        (MaxRate("bad", {"north": 0.125, "south": 0.5}, per="region"), 0.25, 0.125),
        (MaxRate("bad", {"north": 0.5, "south": 0.625}, per="region"), 0.5, 0),
        (MinRatio("bad", 0.75, by="region"), 0.5, 0.25),
    ],
    ids=["all the rows", "the rest is worst", "the rest is free", "the nearest to its limit", "the rest is no group"],
)
def test_the_standing_of_rates_of_a_quarter_a_half_and_three_quarters(constraint, share, shortfall):
    assert standing_of(constraint, [10, 20, 30]) == (share, shortfall)


@pytest.mark.parametrize(("limit", "margin"), [(0.5, 0.1 + 0.005), (0.1, 0.06 + 0.001), (0.9, 0.06 + 0.009)])
def test_the_margin_is_two_standard_errors_and_half_a_row_less_the_skew(limit, margin):
    """On 100 rows the standard errors are 0.05 and 0.03. The skew is (4 − 1) (1 − 2 × limit) / 6 rows: 0 or ±0.4."""
    assert share_margin(limit, sign=1, n_rows=100, n_errors=2) == pytest.approx(margin)


def test_a_ratio_on_few_rows_is_held_to_equal_rates_and_no_more():
    bound = bound_of(MinRatio("bad", 0.8, by="x", confidence=0.975))
    assert bound.ratio_shortfall(*np.array([0.4, 0.5, 100, 400]), 2) == pytest.approx(0.2)


def test_a_ratios_margin_is_by_the_standard_error_of_its_logarithm():
    """The variance is 0.6 / 4,000 + 0.5 / 20,000, whose root is 0.013229. And 0.8 exp(1.96 × 0.013229) is 0.82101."""
    bound = bound_of(MinRatio("bad", 0.8, by="x", confidence=0.975))
    assert bound.ratio_shortfall(*np.array([0.4, 0.5, 10_000, 40_000]), 2) == pytest.approx(0.02101, abs=1e-5)


def test_the_error_names_what_each_constraint_can_reach():
    bounds = bind_constraints([MaxRate("bad", 0.1, confidence=0.9), MinRecall("bad", 0.9)], COSTS)
    assert str(unmet(bounds, [0.25, np.nan], "on these rows")) == (
        "The constraints cannot be met on these rows. Relax one to its nearest reachable value, with the others held, "
        "or drop it: for MaxRate('bad', 0.1, confidence=0.9) it is 0.250; MinRecall('bad', 0.9) has no rows to count. "
        "A confidence needs room between the limit and that value."
    )
