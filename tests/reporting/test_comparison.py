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
TODAY = np.where(X.debt > 0, "bad", "good")
AGE = pd.Series(np.where(X.debt + np.random.default_rng(0).normal(size=3000) > 0, "young", "old"), name="age")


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


def test_other_costs_weights_and_actions(search):
    per_row = CostMatrix.binary("bad", fn=Column("amount"), fp=1)
    table = compare({"today": TODAY, "new": search}, X, y, costs=per_row, sample_weight=X.index % 3)
    assert table.cost["new"] == pytest.approx(
        costopt.mean_cost(y, search.predict(X), per_row, X=X, sample_weight=X.index % 3)
    )
    assert compare({"all": ["review"] * 3000}, None, y, costs=REVIEW_COSTS).cost["all"] == pytest.approx(0.3)
    for entries, cause in (
        ({"a": search, "b": search.best_estimator_.with_costs(per_row)}, "different costs"),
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
    grouped = compare({"new": search}, X, y, groups=X.debt.round(1)).loc["new"]
    assert (grouped.cost_low, grouped.cost_high) == pytest.approx(
        search.evaluate(X, y, groups=X.debt.round(1)).interval
    )


@pytest.mark.parametrize("kind", ["plain", "groups", "heavy tails"])
def test_the_interval_holds(kind):
    assert 0.91 <= coverage(kind, n_runs=300) <= 0.995


def test_segments_are_the_evaluations_of_their_rows(search):
    age = AGE.mask(X.index < 9).mask(X.index > 2990, "ancient")
    weights = 1 + X.index % 2
    found = search.evaluate(X.assign(age=age), y, weights, by="age")
    assert found.segments.small.to_dict() == {"ancient": True, "old": False, "young": False, "(missing)": True}
    for label in ("old", "young"):
        own, row = search.evaluate(X[age == label], y[age == label], weights[age == label]), found.segments.loc[label]
        assert [row.rows, row.cost, row.rate_bad, row.recall_bad, row.precision_bad] == pytest.approx(
            [own.n_rows, own.cost, own.rate["bad"], own.recall["bad"], own.precision["bad"]]
        )
    gap = found.largest_gap
    assert (gap.name, gap.highest, gap.lowest) == ("rate_bad", "young", "old") and 0 < gap.low < gap.gap < gap.high
    assert gap.gap == pytest.approx(found.segments.rate_bad["young"] - found.segments.rate_bad["old"])
    assert "of “young” against" in str(found) and search.evaluate(X, y).segments is None
    assert len(search.evaluate(X, y, by="income").segments) == 5


def test_a_gap_picked_among_many_like_segments_is_seldom_called_real(search):
    random = np.random.default_rng(0)
    assert sum(search.evaluate(X, y, by=random.integers(10, size=3000)).largest_gap.low > 0 for _ in range(30)) <= 4


def test_bands(search):
    evaluation, risk = search.evaluate(X, y), search.predict_proba(X)[:, 0]
    bands, top = evaluation.bands(), np.argsort(-risk)[:300]
    assert bands.rows.tolist() == pytest.approx([300] * 10, abs=3) and bands.expected_rate.is_monotonic_decreasing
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
    found = json.loads(run("compare", "old", "new", "rows.csv", "--incumbent", "today", "--json").stdout)
    assert pd.DataFrame(found).T.to_numpy() == pytest.approx(wanted.to_numpy())
    shown = run("evaluate", "new", "rows.csv", "--incumbent", "today", "--by", "age", "--report", "r.html").stdout
    assert "so cheaper" in shown and "of “young” against" in shown
    page = Path("r.html").read_text()
    assert float(re.search(r"<h1>The model saved (\S+) per case", page)[1]) == pytest.approx(
        -wanted.difference["new"], abs=0.005
    )
    assert "today's decisions</h1>" in page and "For whom: by age" in page and "Bands of risk" in page
