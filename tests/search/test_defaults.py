"""Tables on which shuffled folds of single rows would give a wrong figure."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold
from support import COSTS, loans, quick, run, tiny

import costopt
from costopt import CostMatrix, CostObjective, CostSearchCV, CostThresholdClassifier

X, y = loans(500)
y = y.to_numpy()
TWICE = np.repeat(np.arange(500), 2)
RANDOM = np.random.default_rng(0)
JOINED = X.iloc[TWICE].assign(item=RANDOM.normal(size=1000))


def splits_of(X, y, **options):
    with warnings.catch_warnings(action="ignore"):
        return CostObjective(X, y, COSTS, **options).setup.validation.splits


def keeps_together(splits, units):
    return not any(np.isin(units[held], units[train]).any() for train, held in splits)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (X.iloc[TWICE], {}),
        (X.iloc[TWICE], {"cv": KFold(3, shuffle=True)}),
        (X.iloc[TWICE], {"groups": np.arange(1000) // 5}),
        (JOINED, {}),
        (JOINED[["item", "region"]].assign(who=TWICE), {"ignore": "who"}),
    ],
    ids=["whole", "own folds", "across groups", "joined", "by an ignored id"],
)
def test_copies_stay_in_one_fold(table, options):
    assert keeps_together(splits_of(table, y[TWICE], **options), TWICE)


def test_over_sampled_rows_stay_in_one_fold_and_their_mix_is_told_of():
    rows = np.r_[np.arange(500), np.repeat(np.flatnonzero(y == "bad"), 2)]
    with pytest.warns(UserWarning, match="Most are of the class 'bad'"):
        assert keeps_together(CostObjective(X.iloc[rows], y[rows], COSTS).setup.validation.splits, rows)


def test_rows_that_are_equal_by_chance_and_codes_that_tell_the_label_are_left_alone():
    few = pd.DataFrame(RANDOM.integers(3, size=(1000, 4)), columns=list("abcd"))
    shops = pd.DataFrame({"shop": TWICE // 10, "noise": RANDOM.normal(size=1000)})
    for table, labels in ((few, y[TWICE]), (shops, y[shops.shop])):
        assert CostObjective(table, labels, COSTS).setup.validation.data.groups is None


def test_under_time_a_customers_past_is_trained_on():
    months = X.assign(month=np.arange(500) // 50)
    for train, held in splits_of(months, y, time="month", groups=np.arange(500) % 50):
        assert train.tolist() == list(range(held[0]))


def rising(n=2400, seed=0, first=0, last=720):
    """The share of bad rows goes from 2% to 25% in two years."""
    random = np.random.default_rng(seed)
    day = random.integers(first, last, n)
    signal = random.normal(size=n)
    table = pd.DataFrame({"day": pd.Timestamp("2022-01-01") + pd.to_timedelta(day, "D"), "signal": signal})
    return table, np.where(random.logistic(size=n) < -4.5 + day / 225 + signal, "bad", "good")


class DriftingStudies(NamedTuple):
    """Two studies of one drifting table, and what the first one's model costs on the rows that come next."""

    table: pd.DataFrame
    checked: CostSearchCV
    unchecked: CostSearchCV
    next_cost: float


@pytest.fixture(scope="module", params=["as text", "in digits"])
def drifting(request):
    table, labels = rising()
    if request.param == "as text":
        table["day"] = table.day.dt.strftime("%Y-%m-%d")
    else:
        table["day"] = pd.to_numeric(table.day.dt.strftime("%Y%m%d"))
    with pytest.warns(UserWarning, match="drifts along 'day', so the estimate is for the next period"):
        checked = quick(ignore="day").fit(table, labels)
    unchecked = quick(ignore="day", time=False).fit(table, labels)
    later_rows, later_labels = rising(5000, seed=1, first=720, last=790)
    return DriftingStudies(table, checked, unchecked, -checked.score(later_rows[["signal"]], later_labels))


def test_with_drift_the_estimate_is_for_the_next_period(drifting):
    assert drifting.checked.estimated_cost_.low < drifting.next_cost < drifting.checked.estimated_cost_.high


def test_without_the_check_for_drift_the_estimate_is_too_low(drifting):
    assert drifting.unchecked.estimated_cost_.high < drifting.next_cost


def test_the_summary_says_that_drift_has_moved_the_estimate(drifting):
    assert "next period" in drifting.checked._repr_html_()


def test_the_check_for_drift_changes_no_decision(drifting):
    assert (drifting.checked.predict(drifting.table) == drifting.unchecked.predict(drifting.table)).all()


def test_the_command_finds_drift_along_an_ignored_date():
    table, labels = rising()
    table.assign(y=labels).to_csv("rows.csv", index=False)
    flags = ["tune", "rows.csv", "--target", "y", "--positive", "bad", "--fn", 5, "--fp", 1, "--trials", 1]
    flags += ["--no-tracking", "--ignore", "day"]
    assert "in the next period" in run(*flags).stdout
    assert "next period" not in run(*flags, "--no-time").output


@pytest.mark.filterwarnings("error")
def test_steady_rows_and_days_of_birth_keep_the_shuffled_estimate():
    table, labels = rising()
    born = table.assign(day=pd.Timestamp("1950-01-01") + (table.day - table.day.min()) * 25)
    for rows in (table.assign(day=RANDOM.permutation(table.day)), born):
        assert "next period" not in quick(ignore=rows.columns[0]).fit(rows, labels)._repr_html_()


@pytest.mark.parametrize("zero_for", ["good", "bad"])
def test_a_cost_that_is_known_only_with_the_label_is_refused_everywhere(zero_for):
    costs = CostMatrix.binary("bad", fn="amount", fp=2)
    booked = X.assign(amount=X.amount * (y != zero_for))
    model = tiny(costs).fit(X, y)
    proba = np.full((500, 2), 0.5)
    for call in (
        lambda: tiny(costs, ignore="amount").fit(booked, y),
        lambda: CostThresholdClassifier(RandomForestClassifier(), costs, ignore="region").fit(booked, y),
        lambda: costopt.tune_thresholds(y, proba, costs, classes=["bad", "good"], X=booked),
        lambda: model.evaluate(booked, y),
    ):
        with pytest.raises(ValueError, match=f"'amount' is 0 in 100% of the '{zero_for}' rows"):
            call()


def test_a_frozen_estimator_on_its_own_rows_is_told_of():
    numbers = X.drop(columns="region")
    codes = (y == "good").astype(int)
    frozen = FrozenEstimator(RandomForestClassifier(30, random_state=0).fit(numbers[:250], codes[:250]))
    with pytest.warns(UserWarning, match="trained on these very rows"):
        CostThresholdClassifier(frozen, COSTS).fit(numbers[:250], y[:250])
    with warnings.catch_warnings(action="error"):
        CostThresholdClassifier(frozen, COSTS).fit(numbers[250:], y[250:])
