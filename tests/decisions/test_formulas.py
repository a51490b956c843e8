"""Calibration, shrinkage and intervals, against values worked out apart from the code."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import log_softmax, softmax
from support import draw_classes

from costopt.decisions.calibration import fit_calibration
from costopt.decisions.intervals import cost_interval, mean_interval, share_interval
from costopt.decisions.modes import shrunk_to_evidence
from costopt.decisions.rule import Rule
from costopt.decisions.sample import Sample


@pytest.mark.parametrize("n_classes", [2, 3])
def test_calibration_minimises_the_weighted_log_loss_with_its_priors(n_classes):
    random = np.random.default_rng(0)
    margins = random.normal(size=(25, n_classes))
    weights = random.uniform(1, 9, 25)
    y = draw_classes(softmax(3 * margins + 2 * np.arange(n_classes), axis=1), random)

    def penalised(point):
        log_proba = log_softmax(point[0] * margins + point[1:], axis=1)[np.arange(25), y]
        return -weights @ log_proba / weights.mean() + (point[0] - 1) ** 2 + 0.25 * point[1:] @ point[1:]

    best = optimize.minimize(penalised, np.ones(n_classes + 1)).x
    calibration = fit_calibration(margins, y, weights)
    np.testing.assert_allclose([calibration.slope, *calibration.bias], best, atol=0.03)
    np.testing.assert_allclose(calibration.proba(margins), softmax(best[0] * margins + best[1:], axis=1), atol=0.01)


def test_calibration_never_reverses_the_ranking():
    """The quarter of the rows with the lowest margins are the positive ones."""
    margins = np.column_stack([np.zeros(400), np.linspace(-3, 3, 400)])
    calibration = fit_calibration(margins, (margins[:, 1] < -1.5).astype(int))
    assert calibration.slope == pytest.approx(1e-3)
    assert calibration.proba(margins)[:, 1].mean() == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    ("won", "lost", "group_size", "n_classes", "share"),
    [
        (30, 10, 1, 2, 1 - 4 * 40 / 20**2),
        (30, 10, 2, 2, 1 - 4 * 80 / 20**2),
        (30, 10, 1, 3, 1 - 4 * 2 * 40 / 20**2),
        (30, 10, 10, 2, 0.1),
        (10, 10, 1, 2, 0),
    ],
)
def test_shrinkage_keeps_one_minus_the_squared_ratio_of_chance_to_gain(won, lost, group_size, n_classes, share):
    """The solved thresholds flag every row, and the theoretical ones none."""
    y = np.repeat([1, 0], [won, lost])
    costs = 1.0 - np.eye(n_classes)
    proba = np.tile([0.6, 0.4, 0][:n_classes], (len(y), 1))
    theoretical = Rule.theoretical("expected_cost", costs)
    solved = np.array([4.0, 1, 4])[:n_classes]
    sample = Sample(y, proba, costs, groups=np.arange(len(y)) // group_size)
    shrunk = shrunk_to_evidence(sample, theoretical, theoretical.with_thresholds(solved / solved.sum())).thresholds
    assert shrunk[0] / shrunk[1] == pytest.approx(4**share)
    assert shrunk.sum() == pytest.approx(1)


def known_outcomes(values, groups=None):
    """Rows whose values are certain, so that the model expects just what was seen."""
    return mean_interval(
        np.column_stack([values, values]),
        Sample(np.zeros(len(values), int), np.tile([1.0, 0], (len(values), 1)), np.eye(2), groups=groups),
    )


def test_the_interval_of_symmetric_costs_is_students_by_row_or_by_group():
    values = np.array([1.0, 2, 3, 5, 6, 7])
    for groups, units in ((None, values), (np.array([0, 0, 1, 1, 2, 2]), np.array([1.5, 4, 6.5]))):
        interval = known_outcomes(values, groups)
        assert (interval.low, interval.high) == pytest.approx(
            stats.t.interval(0.95, len(units) - 1, 4, stats.sem(units))
        )


def test_the_interval_moves_towards_a_long_tail():
    """The mean is 0.5, its standard error is 0.150756, and Student's quantile is 1.984217.

    The mean's skew is 900 / 15.0756³ = 0.262678, so Cornish and Fisher's term is 0.388511. The high end moves up by
    that many standard errors, and the low end by half as many.
    """
    interval = known_outcomes(np.repeat([0.0, 5], [90, 10]))
    assert (interval.low, interval.high) == pytest.approx((0.230153, 0.857702), abs=1e-6)


def test_the_interval_takes_half_of_the_spread_that_the_model_expects_and_the_rows_lack():
    sample = Sample(np.zeros(100, int), np.tile([0.5, 0.25, 0.25], (100, 1)), np.eye(3))
    interval = mean_interval(np.tile([0.0, -8, 8], (100, 1)), sample)
    assert (interval.low, interval.high) == pytest.approx(stats.t.interval(0.95, 99, 0, (32 / 2 / 100) ** 0.5))


def test_the_interval_allows_for_three_mistakes_where_none_was_seen():
    sample = Sample(np.zeros(100, int), np.tile([1 - 1e-6, 1e-6], (100, 1)), np.array([[0.0, 1], [20, 0]]))
    interval = cost_interval(sample, np.zeros(100, int))
    assert (interval.low, interval.high) == pytest.approx((0, 3 * 20 / 100))


def test_the_interval_holds_on_heavy_tailed_amounts():
    random = np.random.default_rng(0)
    held = 0
    for _ in range(400):
        risk = random.uniform(0, 0.1, 600)
        costs = np.zeros((600, 2, 2))
        costs[:, 1, 0] = random.lognormal(0, 1.5, 600)
        sample = Sample((random.random(600) < risk).astype(int), np.column_stack([1 - risk, risk]), costs)
        interval = cost_interval(sample, np.zeros(600, int))
        held += interval.low <= 0.05 * np.exp(1.5**2 / 2) <= interval.high
    assert held >= 0.93 * 400


def test_the_interval_of_a_share_is_wilsons():
    interval = share_interval(np.repeat([1.0, 0], [12, 28]))
    wilson = stats.binomtest(12, 40).proportion_ci(method="wilson")
    assert (interval.low, interval.high) == pytest.approx(tuple(wilson), abs=1e-4)
