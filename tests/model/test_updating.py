import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit
from support import GRADE_COSTS, graded, loans, quick, tiny

import costopt
from costopt.decisions.calibration import estimate_mix


def thinned(X, y, label, share, seed=0):
    kept = (y != label) | (np.random.default_rng(seed).random(len(y)) < share)
    return X[kept], y[kept]


@pytest.fixture(scope="module")
def search():
    return quick().fit(*loans(3000))


def test_the_mix_is_found_from_exact_probabilities():
    random = np.random.default_rng(0)
    old = np.array([0.6, 0.3, 0.1])
    new = np.array([0.2, 0.3, 0.5])
    points = random.normal(random.choice([-2, 0, 2], 50_000, p=new))
    proba = old * np.exp(-((points[:, None] - [-2, 0, 2]) ** 2) / 2)
    assert estimate_mix(proba / proba.sum(axis=1, keepdims=True), old, None) == pytest.approx(new, abs=0.015)


@pytest.mark.parametrize(("n_rows", "prior_rows"), [(10, 4.04), (1000, 8)])
def test_the_old_mix_counts_as_two_rows_a_class_and_four_in_a_thousand_more(n_rows, prior_rows):
    certain = np.resize(np.eye(2), (n_rows, 2))
    old = np.array([0.9, 0.1])
    for weights, shares in ((None, [0.5, 0.5]), (np.resize([10.0, 30.0], n_rows), [0.25, 0.75])):
        wanted = (n_rows * np.array(shares) + prior_rows * old) / (n_rows + prior_rows)
        assert estimate_mix(certain, old, weights) == pytest.approx(wanted)


def test_recalibrating_fits_a_slope_and_a_bias_to_the_present_log_odds_with_their_priors(search):
    model = search.with_base_rates({"bad": 0.9})
    X, y = loans(100, seed=2)
    odds = logit(model.predict_proba(X)[:, 0])

    def loss(point):
        """Each class's bias is half of the shift in the log odds, and has a precision of 4."""
        slope, shift = point
        prior = (40 * (slope - 1) ** 2 + 2 * 4 * (shift / 2) ** 2) / 2
        return prior - np.log(expit(np.where(y == "bad", 1, -1) * (slope * odds + shift))).sum()

    slope, shift = minimize(loss, [1, 0]).x
    assert abs(slope - 1) > 0.1  # Or the old bias would need no scaling.
    assert logit(model.recalibrate(X, y).predict_proba(X)[:, 0]) == pytest.approx(slope * odds + shift, abs=0.02)


@pytest.mark.parametrize("label", ["bad", "good"])
def test_a_changed_mix_is_estimated_and_mended(search, label):
    X, y = thinned(*loans(40_000, seed=1), label, 0.2)
    rates = search.estimate_base_rates(X)
    assert rates["bad"] == pytest.approx((y == "bad").mean(), abs=0.04)
    assert sum(rates.values()) == pytest.approx(1)
    for model in (search.with_base_rates(rates), search.recalibrate(X[:500], y[:500])):
        assert -model.score(X, y) < -0.92 * search.score(X, y)
        assert model.boosters_ == search.best_estimator_.boosters_
        assert model.estimate_base_rates(X)["bad"] == pytest.approx((y == "bad").mean(), abs=0.06)


def test_base_rates_multiply_the_odds_and_survive_saving(search):
    X, y = loans(3000)
    search.with_base_rates({"bad": 0.5}).with_base_rates({"bad": 0.02}).save("model")
    model = costopt.load("model")
    shift = logit(model.predict_proba(X)[:, 0]) - logit(search.predict_proba(X)[:, 0])
    assert shift == pytest.approx(logit(0.02) - logit((y == "bad").mean()))
    assert (search.best_estimator_.baselines_[0], model.baselines_[0]) == ("bad", "good")


def test_many_classes_and_weights():
    search = quick(GRADE_COSTS).fit(*graded(3000))
    X, y = graded(30_000, seed=1)
    weights = np.where(y == "high", 0.2, 1.0)
    true = (weights * (y == "high")).sum() / weights.sum()
    assert search.estimate_base_rates(X, weights)["high"] == pytest.approx(true, abs=0.04)
    proba = search.recalibrate(X, y, weights).predict_proba(X)[:, 0]
    assert np.average(proba, weights=weights) == pytest.approx(true, abs=0.005)


@pytest.fixture(scope="module")
def constrained():
    return quick(constraints=[costopt.MaxRate("bad", 0.3)]).fit(*loans(2000))


def test_recalibrating_solves_the_constraints_again(constrained):
    X, y = thinned(*loans(20_000, seed=1), "good", 0.3)
    assert (constrained.predict(X) == "bad").mean() > 0.4
    assert (constrained.recalibrate(X[:2000], y[:2000]).predict(X) == "bad").mean() == pytest.approx(0.3, abs=0.025)


def test_base_rates_are_refused_under_constraints(constrained):
    with pytest.raises(ValueError, match="would break the constraints.*recalibrate"):
        constrained.with_base_rates({"bad": 0.5})


@pytest.mark.parametrize(
    ("rates", "cause"),
    [
        ({"bad": 30}, "between 0 and 1"),
        ({"bad": 0.5, "good": 0.9}, "add up to 1"),
        ({"x": 0.1}, "classes are"),
        ({"bad": 0}, "rule"),
    ],
)
def test_wrong_rates_are_refused(search, rates, cause):
    with pytest.raises(ValueError, match=cause):
        search.with_base_rates(rates)


def test_metacost_says_that_it_would_not_follow():
    with pytest.raises(ValueError, match="MetaCost"):
        tiny(strategy="metacost", n_bags=2).fit(*loans()).with_base_rates({"bad": 0.1})
