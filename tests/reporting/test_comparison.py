import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from comparison import coverage
from support import COSTS, REVIEW_COSTS, loans, quick, run

import costopt
from costopt import Column, CostMatrix, compare

X, y = loans(3000, seed=1)
PER_ROW = CostMatrix.binary("bad", fn=Column("amount"), fp=1)
TODAY = np.where(X.debt > 0, "bad", "good")
AGE = pd.Series(np.where(X.debt + np.random.default_rng(0).normal(size=3000) > 0, "young", "old"), name="age")
UNEVEN_AGE = AGE.mask(X.index < 9).mask(X.index > 2990, "ancient")
WEIGHTS = 1 + X.index % 2


@pytest.fixture(scope="module")
def search():
    return quick().fit(*loans(1500))


def test_differences_are_paired_and_surer_than_the_costs(search):
    other = search.best_estimator_.with_thresholds({"bad": 0.2})
    table = compare({"new": search, "other": other, "today": "now", "same": search.predict(X)}, X.assign(now=TODAY), y)
    assert table.cost.tolist()[:3] == pytest.approx(
        [-search.score(X, y), -other.score(X, y), costopt.mean_cost(y, TODAY, COSTS)]
    )
    assert table.difference.tolist() == pytest.approx(table.cost - table.cost["new"])
    assert (table.loc[["new", "same"], ["difference_low", "difference_high"]] == 0).all(axis=None)
    assert (table.difference_high - table.difference_low)["other"] < 0.6 * (table.cost_high - table.cost_low)["other"]
    assert table.difference_low["today"] > 0


def test_a_comparison_takes_other_costs_and_weights(search):
    table = compare({"today": TODAY, "new": search}, X, y, costs=PER_ROW, sample_weight=X.index % 3)
    assert table.cost["new"] == pytest.approx(
        costopt.mean_cost(y, search.predict(X), PER_ROW, X=X, sample_weight=X.index % 3)
    )


def test_bare_decisions_need_no_rows():
    assert compare({"all": ["review"] * 3000}, None, y, costs=REVIEW_COSTS).cost["all"] == pytest.approx(0.3)


def test_what_cannot_be_compared_is_refused(search):
    for entries, cause in (
        ({"a": search, "b": search.best_estimator_.with_costs(PER_ROW)}, "different costs"),
        ({"a": TODAY}, "needs costs="),
        ({"a": search, "b": TODAY[1:]}, "one value for each"),
        ({"a": search, "b": ["maybe"] * 3000}, "'b' has labels"),
    ):
        with pytest.raises(ValueError, match=cause):
            compare(entries, X, y)


def test_copies_of_a_row_in_one_group_are_no_more_evidence_than_the_row(search):
    def widths(rows, groups=None):
        table = compare({"today": TODAY[rows], "new": search}, X.iloc[rows], y[rows], groups=groups).loc["new"]
        return np.array([table.cost_high - table.cost_low, table.difference_high - table.difference_low])

    rows = np.repeat(np.arange(3000), 9)
    assert widths(rows, groups=rows) == pytest.approx(widths(rows[::9]), rel=0.05)
    assert widths(rows) == pytest.approx(widths(rows[::9]) / 3, rel=0.05)


def test_with_groups_the_interval_is_the_evaluations(search):
    grouped = compare({"new": search}, X, y, groups=X.debt.round(1)).loc["new"]
    assert (grouped.cost_low, grouped.cost_high) == pytest.approx(
        search.evaluate(X, y, groups=X.debt.round(1)).interval
    )


@pytest.mark.parametrize("kind", ["plain", "groups", "heavy tails"])
def test_the_interval_holds(kind):
    assert 0.91 <= coverage(kind, n_runs=300) <= 0.995


@pytest.fixture(scope="module")
def by_age(search):
    return search.evaluate(X.assign(age=UNEVEN_AGE), y, WEIGHTS, by="age")


def test_segments_of_few_rows_are_called_small(by_age):
    assert by_age.segments.small.to_dict() == {"ancient": True, "old": False, "young": False, "(missing)": True}


@pytest.mark.parametrize("label", ["old", "young"])
def test_segments_are_the_evaluations_of_their_rows(search, by_age, label):
    is_member = UNEVEN_AGE.eq(label)
    alone = search.evaluate(X[is_member], y[is_member], WEIGHTS[is_member])
    segment = by_age.segments.loc[label]
    assert [segment.rows, segment.cost, segment.rate_bad, segment.recall_bad, segment.precision_bad] == pytest.approx(
        [alone.n_rows, alone.cost, alone.rate["bad"], alone.recall["bad"], alone.precision["bad"]]
    )


def test_the_largest_gap_is_between_two_large_segments(by_age):
    gap = by_age.largest_gap
    assert (gap.name, gap.highest, gap.lowest) == ("rate_bad", "young", "old")
    assert 0 < gap.low < gap.gap < gap.high
    assert gap.gap == pytest.approx(by_age.segments.rate_bad["young"] - by_age.segments.rate_bad["old"])
    assert "of “young” against" in str(by_age)


def test_without_by_there_are_no_segments(search):
    assert search.evaluate(X, y).segments is None


def test_a_measurement_is_cut_into_five_segments(search):
    assert len(search.evaluate(X, y, by="income").segments) == 5


def test_a_gap_picked_among_many_like_segments_is_seldom_called_real(search):
    random = np.random.default_rng(0)
    assert sum(search.evaluate(X, y, by=random.integers(10, size=3000)).largest_gap.low > 0 for _ in range(30)) <= 4


def test_bands(search):
    evaluation = search.evaluate(X, y)
    risk = search.predict_proba(X)[:, 0]
    bands = evaluation.bands()
    top = np.argsort(-risk)[:300]
    assert bands.rows.tolist() == pytest.approx([300] * 10, abs=3)
    assert bands.expected_rate.is_monotonic_decreasing
    assert bands.observed_rate[1] == pytest.approx((y[top] == "bad").mean(), abs=0.01)
    assert bands.cumulative_capture[[1, 10]].tolist() == pytest.approx(
        [(y[top] == "bad").sum() / (y == "bad").sum(), 1], abs=0.005
    )
    assert np.average(bands.cost, weights=bands.rows) == pytest.approx(evaluation.cost)


def test_the_commands_and_a_loaded_models_report(search, no_pictures):
    search.best_estimator_.save("new")
    quick().fit(loans()[0][["debt"]], loans()[1]).best_estimator_.save("old")
    X.assign(outcome=y, today=TODAY, age=AGE).to_csv("rows.csv", index=False)
    wanted = compare({"today": TODAY, "old": costopt.load("old"), "new": search}, X, y)
    printed = json.loads(run("compare", "old", "new", "rows.csv", "--incumbent", "today", "--json").stdout)
    assert pd.DataFrame(printed).T.to_numpy() == pytest.approx(wanted.to_numpy())
    shown = run("evaluate", "new", "rows.csv", "--incumbent", "today", "--by", "age", "--report", "r.html").stdout
    assert "so cheaper" in shown
    assert "of “young” against" in shown
    page = Path("r.html").read_text()
    assert float(re.search(r"<h1>The model saved (\S+) per case", page)[1]) == pytest.approx(
        -wanted.difference["new"], abs=0.005
    )
    assert "today's decisions</h1>" in page
    assert "For whom: by age" in page
    assert "Bands of risk" in page
