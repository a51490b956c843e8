"""Drift, leaks and costs that would make an estimate too low."""

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler
from support import COSTS, loans, quick, tiny

import costopt
from costopt import CostMatrix, CostObjective, MinRecall
from costopt.validation.probe import Probe

X, y = loans(1200)
RANDOM = np.random.default_rng(0)


def days(numbers):
    return pd.Timestamp("2023-01-01") + pd.to_timedelta(numbers, "D")


def turning(n=2000):
    """In the last fifth of the time, what marked a good row marks a bad one."""
    day = RANDOM.integers(500, size=n)
    signal = RANDOM.normal(size=n)
    risk = np.where(day < 400, 3, -3) * signal - 1.5
    return pd.DataFrame({"day": days(day), "signal": signal}), np.where(RANDOM.logistic(size=n) < risk, "bad", "good")


DRIFTING, OUTCOMES = turning()
WAYS = {
    "with gaps": (DRIFTING.assign(day=DRIFTING.day.mask(DRIFTING.index % 4 == 0)), ["day"]),
    "in the index": (DRIFTING.set_index("day"), None),
    "in seconds since 1970": (DRIFTING.assign(day=DRIFTING.day.map(pd.Timestamp.timestamp)), ["day"]),
    "as the fifth date": (
        pd.DataFrame({name: days(RANDOM.integers(500, size=2000)) for name in "abcd"}).join(DRIFTING),
        [*"abcd", "day"],
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_drift_is_found(way):
    table, ignored = WAYS[way]
    with pytest.warns(UserWarning, match="drifts along 'day'"):
        search = tiny(ignore=ignored).fit(table, OUTCOMES)
    assert search.estimated_cost_.value > 1.3 * search.best_cost_


@pytest.mark.filterwarnings("error")
def test_a_cost_that_falls_in_time_does_not_lower_the_estimate():
    day = np.arange(2000) / 4
    labels = np.where(RANDOM.logistic(size=2000) < DRIFTING.signal - day / 100, "bad", "good")
    table = DRIFTING.assign(day=days(day))
    checked, unchecked = (tiny(ignore="day", time=time).fit(table, labels).estimated_cost_ for time in (None, False))
    assert checked == unchecked


def test_a_confidence_is_refused_once_drift_is_found():
    with pytest.raises(ValueError, match="drifts along 'day'.*confidence=0.9.*time='day'"):
        tiny(ignore="day", constraints=[MinRecall("bad", 0.6, confidence=0.9)]).fit(DRIFTING, OUTCOMES)


def test_a_column_that_settles_the_decision_and_not_the_class_is_a_leak():
    labels = RANDOM.choice(["paid", "settled", "denied"], 1200)
    costs = {"paid": {"pay": 0, "refuse": 3}, "settled": {"pay": 0, "refuse": 2}, "denied": {"pay": 2, "refuse": 0}}
    with pytest.warns(UserWarning, match="'sum' gives the label away"):
        tiny(CostMatrix(costs, rows="true")).fit(X.assign(sum=X.amount * (labels != "denied")), labels)


def test_the_cost_that_a_column_leaves_by_hand():
    """A tenth of each class lies in the other's cell. A constant decision gets a whole class wrong."""
    labels = np.repeat(["bad", "good"], [100, 500])
    probe = Probe(CostObjective(X[:600], labels, COSTS).setup.validation.data)
    cells = (labels == "bad") ^ (np.arange(600) % 10 == 0)
    assert probe.cost_left(cells[probe.balanced_rows].astype(int)) == pytest.approx(0.2)


@pytest.mark.parametrize("amounts", [X.amount, 200 * (1 + X.index % 3)], ids=["any", "fixed sums"])
def test_a_cost_that_only_some_rows_of_one_class_have_is_refused(amounts):
    recovered = amounts * (y == "good") * (X.index % 5 == 0)
    with pytest.raises(ValueError, match="'recovered'.*known only with the label"):
        tiny(CostMatrix.binary("bad", fn=5, fp="recovered")).fit(X.assign(recovered=recovered), y)


@pytest.mark.parametrize("scaler", [StandardScaler(), StandardScaler(with_mean=False), RobustScaler(), MinMaxScaler()])
def test_a_cost_column_that_a_scaler_has_changed_is_refused(scaler):
    pipeline = make_pipeline(scaler.set_output(transform="pandas"), tiny(CostMatrix.binary("bad", fn="loss", fp=1)))
    with pytest.raises(ValueError, match="'loss'.*a scaler"):
        pipeline.fit(X[["debt"]].assign(loss=RANDOM.lognormal(size=1200)), y)


def test_a_backtest_refuses_to_start_from_a_model_of_its_own_periods():
    table = X.assign(day=X.index)
    old = tiny(time="day").fit(table, y)
    with pytest.raises(ValueError, match="the model in start_from was trained on.*start_from=None"):
        costopt.backtest(quick(time="day", start_from=old), table, y)
