"""Studies with time=."""

import json
import shutil
from contextlib import chdir
from dataclasses import astuple
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import TimeSeriesSplit
from support import COSTS, REPOSITORY, loans, quick, run

import costopt
from costopt import CostMatrix, MaxRate
from costopt.data.timeline import TimeColumn, Timeline
from costopt.decisions.periods import Periods, forecast
from costopt.decisions.sample import Sample
from costopt.reporting.decided_rows import result_in, scored
from costopt.reporting.evaluation import Evaluation
from costopt.reporting.summary import estimated_saving, summary_text
from costopt.validation.forward import (
    Forward,
    shared_calibration,
)
from costopt.validation.splits import forward_splits

pytestmark = pytest.mark.usefixtures("no_pictures")
FIXED = {"n_estimators": 15, "eta": 0.3}


def dated(n=900):
    X, y = loans(n)
    return X.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(n) // 3, "D")), y


def timed(costs=COSTS, fixed=None, **options):
    return quick(costs, **{"time": "day", "n_trials": 1, "search_space": FIXED | (fixed or {})} | options)


def with_rates(rates, seed=0):
    random = np.random.default_rng(seed)
    bad = random.random(len(rates)) < rates
    X = pd.DataFrame({"x": random.normal(size=len(bad)) + 1.5 * bad, "day": np.arange(len(bad))})
    return X, np.where(bad, "bad", "good")


def timeline_of(times, delay=None):
    table = pd.DataFrame({"day": times})
    return Timeline.of(table, TimeColumn.of(table, "day", None), delay)


def folds_of(days, n_folds, delay=None):
    splits = forward_splits(timeline_of(sorted(days), delay), n_folds)
    return [[np.sort(days)[side].tolist() for side in split] for split in splits]


def test_each_fold_trains_on_the_outcomes_that_were_known():
    days = [7, 2, 5, 0, 3, 6, 1, 4]
    assert folds_of(days, 2) == [[[0, 1, 2, 3], [4, 5]], [[0, 1, 2, 3, 4, 5], [6, 7]]]
    assert folds_of(days, 2, delay=2) == [[[0, 1], [4, 5]], [[0, 1, 2, 3], [6, 7]]]
    assert folds_of([0, 1, 2, 3, 3, 4, 5, 5], 2) == [[[0, 1, 2], [3, 3, 4]], [[0, 1, 2, 3, 3, 4], [5, 5]]]


def test_a_half_life_is_a_share_of_the_time_that_the_rows_span():
    timeline = timeline_of(np.arange(201.0))
    assert timeline.fading(101, 0.5)(np.array([100, 99, 50, 1])) == pytest.approx([1, 1, 0.5, 0.25])
    assert timeline.fading(101, None)(np.array([0.0])) == 1


def test_the_order_of_the_rows_plays_no_part():
    X, y = with_rates(np.full(600, 0.3))
    order = np.random.default_rng(0).permutation(len(y))
    first = timed().fit(X, y)
    second = timed().fit(X.iloc[order], y[order])
    assert first.estimated_cost_ == second.estimated_cost_
    assert "identifier" not in first.schema_.note["day"]
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"constraints": [MaxRate("bad", 0.3)]},
        {"strategy": "metacost", "n_bags": 2},
        {"costs": CostMatrix.binary("bad", fn="amount", fp=1)},
    ],
)
def test_a_period_is_decided_without_its_own_outcomes_or_those_of_the_delay(options):
    X, y = dated()
    weights = 1 + np.arange(len(y)) % 3
    is_late = X.day >= X.day[750] - pd.Timedelta("10D")
    spoilt = y.where(~is_late, y.map({"bad": "good", "good": "bad"}))
    search = timed(fixed={"half_life": 0.5, "calibration_half_life": 0.2}, label_delay="10D", **options)
    first, second = (result_in(search.fit(X, labels, weights)) for labels in (y, spoilt))
    assert first.periods.table.rows.tolist() == [150, 150, 150]
    np.testing.assert_array_equal(first.sample.proba, second.sample.proba)
    np.testing.assert_array_equal(first.decisions, second.decisions)
    assert second.periods.table.cost.iloc[-1] > first.periods.table.cost.iloc[-1]


def test_fading_does_not_change_how_costs_are_counted():
    X, y = dated()
    weights = 1.0 + np.arange(len(y)) % 3
    search = timed(fixed={"half_life": 0.1, "calibration_half_life": 0.05}).fit(X, y, weights)
    decided = search.classes_[result_in(search).decisions]
    assert search.best_cost_ == pytest.approx(costopt.mean_cost(y[450:], decided, COSTS, sample_weight=weights[450:]))


def test_each_way_of_trusting_old_rows_has_its_effect():
    X, y = with_rates(np.repeat([0.1, 0.5], [2600, 400]))
    new = with_rates(np.full(2000, 0.5), seed=1)[0].assign(day=3000)
    plain = {"use_time": False, "half_life": None, "calibration_half_life": None}

    def expected(**fixed):
        return timed(fixed=plain | fixed).fit(X, y).predict_proba(new)[:, 0].mean()

    unmoved = expected()
    for fixed in ({"use_time": True}, {"half_life": 0.05}, {"calibration_half_life": 0.05}):
        assert expected(**fixed) > unmoved + 0.03, fixed


def test_trees_that_may_not_see_the_time_do_not():
    X, y = with_rates(np.linspace(0.05, 0.6, 900))
    for search in (timed(fixed={"use_time": False}).fit(X, y), timed(ignore="day").fit(X, y)):
        np.testing.assert_array_equal(search.predict_proba(X), search.predict_proba(X.assign(day=0)))
    assert "use_time" not in search.best_params_
    assert {"half_life", "calibration_half_life"} < set(search.best_params_)


def test_the_past_periods_correction_is_applied_in_full_only_if_they_agree():
    def bias(*rates):
        y = np.concatenate([np.arange(10_000) < rate * 10_000 for rate in rates]).astype(int)
        calibration = shared_calibration(np.zeros((len(y), 2)), y, np.ones(len(y)), np.arange(len(y)) // 10_000)
        return calibration.bias[1] - calibration.bias[0]

    assert expit(bias(0.8, 0.8)) == pytest.approx(0.8, abs=0.002)
    assert bias(0.99, 0.61) == pytest.approx(np.log(4) / 2, abs=0.01)


def test_the_forecast_is_the_posterior_of_a_random_walk():
    values = np.array([1.0, 4.0, 3.0])
    variances = np.array([1.0, 2.0, 0.6])
    drifts = np.geomspace(0.25 * 1.2, 3 * 5, 12)
    posteriors = []
    for drift in drifts:
        # The covariance of the three periods and the next, from a level about which nothing is known.
        joint = 1e6 + drift * np.minimum.outer(np.arange(4), np.arange(4)) + np.diag([*variances, 1.3])
        slopes = np.linalg.solve(joint[:3, :3], joint[:3, 3])
        weight = multivariate_normal(cov=joint[:3, :3]).pdf(values) * drift**-0.25
        posteriors.append((weight, slopes @ values, joint[3, 3] - slopes @ joint[:3, 3]))
    weights, means, spreads = np.array(posteriors).T
    mean = np.average(means, weights=weights)
    reach = 1.96 * np.average(spreads + (means - mean) ** 2, weights=weights) ** 0.5
    assert astuple(forecast(values, variances)) == pytest.approx((mean, mean - reach, mean + reach), rel=1e-4)


def test_the_winner_is_charged_for_periods_that_would_have_chosen_another():
    assert Forward.luck(None, SimpleNamespace(fold_costs=np.array([[1, 5, 5], [7, 4, 4]]))) == 2


def test_the_estimate_is_the_forecast_raised_by_the_winners_luck():
    periods = Periods(pd.DataFrame({"cost": [5.0] * 3, "low": 4.0, "high": 6.0}))
    sample = Sample(np.array([0, 1]), np.full((2, 2), 0.5), np.array([[1.0, 9.0], [9.0, 1.0]]))
    estimate = Forward.estimate(SimpleNamespace(periods=lambda _: periods), SimpleNamespace(sample=sample), 2, 0)
    assert astuple(estimate) == pytest.approx(np.array(astuple(periods.next_cost())) + 2)


def test_weights_count_in_the_calibration():
    X, y = with_rates(np.full(4000, 0.2))
    search = timed(fixed={"scale_pos_weight": 1}).fit(X.assign(x=X.index % 2), y, np.where(y == "bad", 4.0, 1.0))
    assert search.predict_proba(X.assign(x=X.index % 2))[:, 0].mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    ("costs", "movement"),
    [([1, 1.1, 0.9], None), ([1, 2, 3], "rising"), ([3, 2, 1], "falling"), ([1, 3, 1], "moving")],
)
def test_movement(costs, movement):
    table = pd.DataFrame({"cost": costs}).assign(low=lambda t: t.cost - 0.2, high=lambda t: t.cost + 0.2)
    assert Periods(table).movement == movement


@cache
def rising_study():
    return timed(cv=5).fit(*with_rates(np.linspace(0.0, 0.5, 12_000) ** 2))


def test_the_estimate_follows_a_rising_cost():
    search = rising_study()
    X, y = with_rates(np.full(20_000, 0.27), seed=1)
    next_cost = search.evaluate(X.assign(day=12_500), y).cost
    assert search.best_cost_ < 0.85 * next_cost
    assert search.estimated_cost_.value == pytest.approx(next_cost, rel=0.12)


def test_the_estimated_saving_follows_the_rivals_falling_cost():
    """Flagging everybody costs 1 a good row, so its cost falls while the model's rises."""
    evaluation = Evaluation(scored(rising_study()))
    saving = estimated_saving(result_in(rising_study()), evaluation)
    assert evaluation.permitted_action == "bad"
    assert evaluation.permitted_cost > 0.84
    assert saving.other_cost == pytest.approx(1 - 0.23, abs=0.02)


def test_the_summary_tells_of_a_rising_cost():
    assert "(6000 to 11999). The cost is rising" in summary_text(result_in(rising_study()))


def test_the_report_tells_of_a_rising_cost_and_its_periods():
    rising_study().report("report.html")
    page = Path("report.html").read_text()
    assert "The cost is rising" in page
    assert "10800 to 11999" in page


@pytest.mark.parametrize("options", [{"time": "day", "ignore": "day"}, {"cv": TimeSeriesSplit(5), "ignore": "day"}])
def test_base_rates_start_from_the_mix_that_the_calibration_saw(options):
    search = quick(n_trials=1, search_space=FIXED, **options).fit(*with_rates(np.linspace(0.05, 0.25, 6000)))
    new, _ = with_rates(np.full(20_000, 0.25), seed=1)
    assert search.estimate_base_rates(new)["bad"] == pytest.approx(0.25, abs=0.04)
    moved = search.with_base_rates({"bad": 0.25})
    assert moved.predict_proba(new)[:, 0].mean() == pytest.approx(0.25, abs=0.03)


def with_companion_and_groups(**options):
    X, y = dated()
    defaults = {"companions": {"linear": LogisticRegression()}, "study_name": "s", "label_delay": "5D"}
    return timed(**defaults | options).fit(X, y, None, np.arange(len(y)) // 2)


@pytest.fixture(scope="module")
def study_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("resumed")


@pytest.fixture(scope="module")
def resumed_study(study_folder):
    with chdir(study_folder):
        with_companion_and_groups()
        return with_companion_and_groups(n_trials=2)


def test_a_study_with_a_companion_and_groups_resumes(resumed_study, study_folder):
    with chdir(study_folder):
        assert len(resumed_study.study_.trials) == 2


def test_a_companion_has_a_share_in_the_blend(resumed_study):
    assert resumed_study.blend_["linear"] > 0


def test_a_model_with_a_companion_survives_saving(resumed_study):
    X, _ = dated()
    resumed_study.best_estimator_.save("model")
    np.testing.assert_array_equal(costopt.load("model").predict_proba(X), resumed_study.predict_proba(X))


@pytest.mark.usefixtures("resumed_study")
def test_a_study_does_not_resume_with_another_delay(study_folder):
    with chdir(study_folder), pytest.raises(ValueError, match="changed: .*label_delay"):
        with_companion_and_groups(label_delay="6D")


@pytest.mark.parametrize("name", ["seen", "ignored"])
def test_a_study_that_began_with_time_order_in_format_2_is_carried_forward(name):
    fixtures = REPOSITORY / "tests" / "fixtures" / "format-2"
    shutil.copy(fixtures / "time_order.log", ".")
    flags = ["tune", fixtures / "time_order.csv", "--target", "outcome", "--positive", "bad", "--fn", 5, "--fp", 1]
    flags += ["--time-order", "day", "--groups", "customer", "--name", name, "--storage", "time_order.log"]
    flags += ["--no-tracking", "--trials", 2, "--json", *(["--ignore", "day"] if name == "ignored" else [])]
    # Its labels were not sorted by time, as they are now, and must be recognised all the same.
    resumed = run(*flags)
    assert resumed.exit_code == 0, resumed.stderr
    printed = json.loads(resumed.stdout)
    assert printed["study"] == f"{name}#2"
    assert printed["best_params"]["eta"] == 0.12
    assert "periods" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": TimeSeriesSplit()}, "cv must be a number of periods"),
        ({"time": "dy"}, "must name a column of X, not 'dy'"),
        ({"time": "region"}, "needs dates or numbers"),
        ({"label_delay": 90}, "Give a fixed length with its unit"),
        ({"label_delay": "900D"}, "nothing to train on"),
        ({"time": "amount", "label_delay": "3D"}, "a number in that unit"),
        ({"time": None, "label_delay": "3D"}, "label_delay needs time"),
        ({"time": None, "fixed": {"half_life": 1}}, "half_life needs time"),
        ({"fixed": {"half_life": 0}}, "positive share"),
        ({"time": "gaps"}, "position 1 has none"),
    ],
)
def test_refusals(options, message):
    X, y = dated(90)
    with pytest.raises(ValueError, match=message):
        timed(**options).fit(X.assign(gaps=X.day.where(X.index != 1)), y)
