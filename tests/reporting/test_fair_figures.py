"""Figures that could flatter or confuse."""

import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import COSTS, GRADE_COSTS, GRADES, REVIEW_COSTS, graded, loans, tiny, words

import costopt
from costopt import Column, CostMatrix, MaxRate, MinRecall, mean_cost, plots
from costopt.decisions.description import AdjustedCosts
from costopt.decisions.intervals import amount, percent
from costopt.reporting.plots.labels import pair_labels
from costopt.reporting.summary import summary_text

pytestmark = pytest.mark.usefixtures("no_plots")
X, y = loans(2000, seed=1)
CROSSED = pd.DataFrame({"region": X.region, "owes": X.debt > 0})


@pytest.fixture(scope="module")
def model():
    return tiny().fit(*loans()).best_estimator_


@pytest.fixture(scope="module")
def limited():
    return tiny(constraints=[MaxRate("bad", 0.4)]).fit(*loans())


def test_a_limited_model_is_compared_with_deciding_at_random(limited):
    evaluation = limited.evaluate(X, y)
    bad = (y == "bad").mean()
    assert evaluation.random_rates.to_dict() == {"bad": 0.4, "good": 0.6}
    assert evaluation.permitted_action == "good"
    assert evaluation.random_cost == pytest.approx(0.4 * (1 - bad) + 0.6 * 5 * bad)
    assert evaluation.random_saving.per_row.value == pytest.approx(evaluation.random_cost - evaluation.cost)


def test_the_limits_cost_is_against_the_least_expected_cost(limited):
    evaluation = limited.evaluate(X, y)
    free = mean_cost(y, limited.expected_costs(X).idxmin(axis=1), COSTS)
    assert evaluation.limit_cost.value == pytest.approx(evaluation.cost - free)
    assert evaluation.limit_cost.low > 0


def test_a_limited_models_report_gives_the_saving_and_the_limits_cost(limited):
    saving = limited.evaluate(X, y).random_saving
    text = words(limited, X, y)
    assert f"saved {saving.size('case')}" in text
    assert "The limits cost" in text


def test_noise_under_a_limit_saves_nothing_sure():
    search = tiny(constraints=[MaxRate("bad", 0.4)]).fit(X, y[::-1].to_numpy())
    assert not re.search(r"should save [\d.]+ per case \([1-9]\d%", words(search))
    assert "against deciding at random" in summary_text(search.__study_result__())


def test_a_loss_is_called_a_loss(model):
    timid = model.with_thresholds({"bad": 0.7})
    assert "worse than always deciding “bad”" in words(timid, X, y, incumbent=["good"] * len(y))


def test_a_difference_of_one_row_is_not_called_a_loss(model):
    today = model.predict(X)
    today[np.flatnonzero((today == "bad") & (y == "good"))[0]] = "good"
    assert "is not clearly different from today's decisions" in words(model, X, y, incumbent=today)


def test_allocate_warns_only_of_a_limit_that_it_breaks():
    search = tiny(CostMatrix.binary("bad", fn=1, fp=1), constraints=[MinRecall("bad", 0.8)]).fit(X, y)
    with pytest.warns(UserWarning, match=r"expected to give \d\d.\d% for MinRecall"):
        assert (search.allocate(X, {"bad": 10**6}) == search.expected_costs(X).idxmin(axis=1)).all()


def test_allocate_is_silent_within_the_limits(limited):
    with warnings.catch_warnings(action="error"):
        assert (limited.allocate(X, {"bad": 100}) == "bad").sum() == 100


def test_a_review_catches_and_has_a_hit_rate_and_money_is_counted(model):
    cells = REVIEW_COSTS.to_frame().astype(object)
    cells.loc["bad", "approve"] = Column("amount")
    model = model.with_costs(CostMatrix(cells, rows="true"))
    weights = 1 + X.index % 3
    evaluation = costopt.evaluate(model, X, y, weights, by="region")
    decided = model.predict(X)
    bad = y == "bad"
    caught = (decided != "approve")[bad]
    assert (
        evaluation.caught["bad"] == pytest.approx(np.average(caught, weights=weights[bad])) != evaluation.recall["bad"]
    )
    assert evaluation.money_caught["bad"] == pytest.approx(np.average(caught, weights=(X.amount * weights)[bad]))
    assert evaluation.hit_rate["review"] == pytest.approx(np.average(bad, weights=weights * (decided == "review")))
    said = f"{percent(evaluation.caught['bad'])} are caught: they get “review” or “decline”. They hold"
    assert said in str(evaluation)
    assert said in words(model, X, y, weights)
    assert "caught_bad" in evaluation.segments


def test_thresholds_are_printed_only_where_they_cut():
    search = tiny(CostMatrix.binary("bad", fn=Column("amount"), fp=1)).fit(*loans(200))
    text = summary_text(search.__study_result__())
    assert "Thresholds" not in text
    assert "no one threshold" in text


def test_metacosts_curves_pass_through_its_own_decisions():
    search = tiny(GRADE_COSTS, strategy="metacost", n_bags=2).fit(*graded(200))
    rows = graded(seed=1)
    table = plots.threshold_table(search, *rows)
    assert table.cost[table.chosen].mean() == pytest.approx(-search.score(*rows))
    assert "theoretical" not in [line.get_label() for line in plots.cost_curve(search).axes[0].lines]
    assert "The model has no threshold" in words(search)


@pytest.mark.parametrize(
    ("by", "rows"),
    [
        (np.arange(2000), [400] * 5),
        (np.arange(2000) % 25, [80] * 25),
        (np.maximum(np.arange(2000) - 1599.0, 0), [1600, 100, 100, 100, 100]),
        ([-np.inf, np.inf, np.inf, np.nan, np.nan, *range(1995)], [1, *[399] * 5, 2, 2]),
        (["a", "", None, " "] * 500, [500, 1500]),
        (pd.Categorical(["b", "", "a", "a"] * 500, ["b", "a", ""]), [500, 1000, 500]),
    ],
)
def test_how_a_column_is_cut(model, by, rows):
    assert costopt.evaluate(model, X, y, by=by).segments.rows.tolist() == rows


def test_fifths_are_pandas_own(model):
    sizes = costopt.evaluate(model, X, y, by="amount").segments.rows
    assert sizes.tolist() == pd.qcut(X.amount, 5).value_counts(sort=False).tolist()
    first, second, last = (f"{edge:.3g}" for edge in X.amount.quantile([0.2, 0.4, 0.8]))
    assert sizes.index[[0, 1, 4]].tolist() == [f"up to {first}", f"over {first}, up to {second}", f"over {last}"]


def test_uneven_weights_do_not_make_a_segment_small(model):
    by = np.where(X.debt.rank() > 1940, "indebted", "other")
    evaluation = costopt.evaluate(model, X, y, 1 + 5 * (X.index % 2), by=by)
    assert not evaluation.segments.small.any()
    assert evaluation.largest_gap.highest == "indebted"


def test_columns_are_crossed_whether_given_or_named(limited):
    segments = limited.evaluate(X, y, by=CROSSED).segments
    assert segments.rows.to_dict() == CROSSED.value_counts().to_dict()
    assert segments.equals(limited.evaluate(X.assign(owes=CROSSED.owes), y, by=["region", "owes"]).segments)


def test_a_segment_that_misses_a_limit_is_marked(limited):
    segments = limited.evaluate(X, y, by=CROSSED).segments
    assert (segments.missed_limits == "MaxRate('bad', 0.4)").tolist() == [False, True] * 3
    text = words(limited, X, y, by=CROSSED)
    assert "by region and owes" in text
    assert "south, True misses a limit" in text
    assert "missed in 3 of" in text


def test_numbers_are_written_as_people_write_them():
    assert [percent(share) for share in (1 - 1.4e-16, 1e-17, 0.9996, 0.0123)] == ["100%", "0%", "99.960%", "1.2%"]
    assert [amount(cost) for cost in (150.25, 6160.123, 999.996, 2e-5)] == ["150.25", "6,160", "1,000", "0.00002"]
    assert "adds 6,160 to" in str(AdjustedCosts({"a": 1.0}, {("a", "b"): 6160.0}, None, False))
    assert str(Column("amount", 2e-5, -150.25)) == "0.00002 × amount -150.25"


def test_classes_are_shown_in_the_users_order_and_in_one_colour():
    tiny(GRADE_COSTS).fit(*graded(300)).best_estimator_.save("model")
    model = costopt.load("model")
    rows = graded(seed=1)
    evaluation = costopt.evaluate(model, *rows)
    assert list(evaluation.confusion) == list(model.classes_) == sorted(GRADES)
    assert re.search("decision +low +mid +high\ntrue +\nlow .*\nmid .*\nhigh ", str(evaluation))
    assert "Decide “low” Decide “mid” Decide “high” low 0 1 4 mid 2 0 1 high 9 3 0" in words(model, *rows)
    page = Path("report.html").read_text(encoding="utf-8")
    assert page.count("<table") == page.count("<thead>")
    for plot in (plots.cost_curve, plots.recall_precision, plots.calibration):
        lines = [(line.get_label(), line.get_color()) for line in plot(model, *rows).axes[0].lines]
        assert [line for line in lines if line[0] in GRADES] == [("low", "C0"), ("mid", "C1"), ("high", "C2")]


def test_the_arrow_survives_long_and_right_to_left_labels():
    long, short, arabic = pair_labels([("a" * 90, "b" * 90), ("x", "y"), ("جيد", "سيئ")], 22)
    assert "a\n→ b" in long
    assert (short, arabic) == ("x → y", "جيد\n\u200e→ سيئ")
