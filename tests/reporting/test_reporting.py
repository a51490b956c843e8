import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from support import COSTS, REVIEW_COSTS, graded, least_cost, loans, quick

import costopt
from costopt import CostMatrix, MaxRate, mean_cost, plots
from costopt.decisions.intervals import cost_interval, share_interval
from costopt.decisions.sample import Sample

X, y = loans(2000, seed=1)


@pytest.fixture(scope="module")
def search():
    return quick(n_trials=10).fit(*loans(1000))


@pytest.fixture(scope="module")
def evaluation(search):
    return search.evaluate(X, y)


def test_the_confusion_tables_and_the_cost_count_the_mistakes(search, evaluation):
    decisions = search.predict(X)
    n_missed = ((y == "bad") & (decisions == "good")).sum()
    n_alarms = ((y == "good") & (decisions == "bad")).sum()
    assert evaluation.confusion.loc["bad", "good"] == n_missed
    assert evaluation.confusion.loc["good", "bad"] == n_alarms
    assert evaluation.confusion_cost.loc["bad", "good"] == pytest.approx(5 * n_missed / 2000)
    assert evaluation.cost == pytest.approx((5 * n_missed + n_alarms) / 2000)


def test_the_savings_are_against_flagging_every_row(evaluation):
    share_good = (y == "good").mean()
    assert (evaluation.baseline_action, evaluation.baseline_cost) == ("bad", share_good)
    assert evaluation.savings == pytest.approx(1 - evaluation.cost / share_good)


def test_the_blind_cost_is_that_of_the_likeliest_class(search, evaluation):
    likeliest = search.classes_[search.predict_proba(X).argmax(axis=1)]
    assert evaluation.blind_cost == mean_cost(y, likeliest, COSTS)


def test_recall_precision_and_rate(search, evaluation):
    is_flagged = search.predict(X) == "bad"
    assert evaluation.recall["bad"] == is_flagged[y == "bad"].mean()
    assert evaluation.precision["bad"] == (y == "bad")[is_flagged].mean()
    assert evaluation.rate["bad"] == is_flagged.mean()


def test_the_frame_has_the_cost_with_its_interval(evaluation):
    table = evaluation.to_frame().set_index("measure")
    assert table.loc["cost", ["value", "low", "high"]].tolist() == [evaluation.cost, *evaluation.interval]


def test_the_text_names_the_baseline_and_the_share_saved(evaluation):
    assert "always deciding 'bad'" in str(evaluation)
    assert f"({evaluation.savings:.0%})" in str(evaluation)


def test_a_worse_model_is_called_worse(search):
    evaluation = search.evaluate(X[y == "bad"], y[y == "bad"])
    assert "The model is worse" in str(evaluation)
    assert evaluation.savings is None


def test_the_baseline_comes_from_the_training_rows(search):
    assert search.evaluate(X[y == "good"], y[y == "good"]).baseline_action == "bad"


def test_a_baseline_that_breaks_a_constraint_is_followed_by_one_that_keeps_it():
    evaluation = quick(REVIEW_COSTS, constraints=[MaxRate("review", 0.1)]).fit(*loans()).evaluate(X, y)
    assert (evaluation.baseline_action, evaluation.permitted_action) == ("review", "decline")
    assert evaluation.permitted_cost == pytest.approx(2 * (y == "good").mean())
    assert "breaks" in str(evaluation)


def test_a_baseline_that_gains_gives_no_percentage():
    evaluation = quick(CostMatrix.binary("bad", fn=1, fp=0, tn=-2)).fit(*loans()).evaluate(X, y)
    assert evaluation.baseline_cost < 0
    assert evaluation.savings is None
    assert "%)" not in str(evaluation).splitlines()[1]


@pytest.mark.parametrize("group_size", [1, 10])
def test_intervals_cover_at_their_stated_rate(group_size):
    random = np.random.default_rng(0)
    groups = np.arange(300 * group_size) // group_size
    weights = random.uniform(0.2, 2, len(groups))
    proba = np.tile([0.96, 0.04], (len(groups), 1))
    flag_nobody = np.zeros(len(groups), int)
    costs = []
    shares = []
    for _ in range(1000):
        is_missed = (random.random(300) < 0.04)[groups]
        sample = Sample(is_missed.astype(int), proba, 1 - np.eye(2), weights, groups)
        costs.append(cost_interval(sample, flag_nobody))
        shares.append(share_interval(is_missed.astype(float), weights, groups))
    for intervals in (costs, shares):
        assert 0.925 < np.mean([interval.low <= 0.04 <= interval.high for interval in intervals]) < 0.98


@pytest.mark.slow
def test_the_estimate_corrects_a_search_that_can_only_fit_noise():
    random = np.random.default_rng(0)
    even = CostMatrix.binary(1, fn=1, fp=1)
    gaps = []
    for _ in range(6):
        search = quick(even, thresholds="argmax", n_trials=30, pruner=None, search_space={"n_estimators": 10})
        search.fit(random.normal(size=(200, 30)), np.arange(200) % 2)
        gaps.append((0.5 - search.best_cost_, 0.5 - search.estimated_cost_.value))
    raw, corrected = np.mean(gaps, axis=0)
    assert raw > 0.02
    assert abs(corrected) < 0.7 * raw


def test_the_estimate_holds_the_cost_on_new_rows(search):
    many = loans(30_000, seed=2)
    assert least_cost(*many) < -search.score(*many)
    assert search.estimated_cost_.low < -search.score(*many) < search.estimated_cost_.high


def test_the_threshold_table_is_what_with_thresholds_would_give(search):
    table = plots.threshold_table(search, X, y)
    assert table.threshold[table.theoretical].item() == pytest.approx(1 / 6)
    assert table.cost[table.chosen].item() == pytest.approx(-search.score(X, y))
    for row in table.iloc[10:100:30].itertuples():
        moved = costopt.evaluate(search.best_estimator_.with_thresholds({"bad": row.threshold}), X, y)
        assert (row.cost, row.recall, row.precision) == pytest.approx(
            (moved.cost, moved.recall["bad"], moved.precision["bad"])
        )


def test_every_plot_is_a_figure():
    metacost = quick(strategy="metacost", n_bags=2, n_trials=1).fit(*loans())
    for name in set(plots.__all__) - {"threshold_table", "backtest", "trade_off"}:
        assert isinstance(getattr(plots, name)(metacost), Figure)


def test_the_history_has_a_point_for_each_trial(search):
    points = [
        line for line in plots.history(search).axes[0].lines if line.get_label().startswith(("pruned", "complete"))
    ]
    assert sum(np.isfinite(line.get_ydata()).sum() for line in points) == 10


def test_each_parameter_has_an_importance(search):
    assert len(plots.parameter_importance(search).axes[0].patches) == 11


def test_only_metacost_has_a_relabelling_to_plot(search):
    with pytest.raises(ValueError, match="did not use MetaCost"):
        plots.relabelling(search)


def test_a_plot_of_a_model_needs_rows(search):
    with pytest.raises(ValueError, match="Pass X and y"):
        plots.confusion(search.best_estimator_)


def test_the_history_shows_the_chosen_trial_on_the_fold_that_pruned_trials_saw(search):
    (line,) = [line for line in plots.history(search).axes[0].lines if line.get_label() == "chosen, on the first fold"]
    trials = search.cv_results_
    assert line.get_ydata()[0] == trials["split0_cost"][trials["rank"] == 1].item()


def test_ticks_between_whole_percents_are_not_rounded(search):
    for axis in (plots.feature_importance(search).axes[0].xaxis, plots.recall_precision(search).axes[0].yaxis):
        assert axis.get_major_formatter().format_ticks([0, 0.025, 0.3]) == ["0%", "2.5%", "30%"]


HOSTILE = ["<script>document.title='ran'</script>", r"$\frac{$", "_under", "中文", "{{ 7 * 7 }}", '"><img src=x>']


def reported(kind):
    if kind == "two classes":
        return quick().fit(*loans())
    if kind == "review":
        return quick(REVIEW_COSTS, constraints=[MaxRate("review", 0.1)]).fit(*loans())
    X, y = graded(labels=HOSTILE)
    distance = np.abs(np.subtract.outer(range(6), range(6)))
    return quick(CostMatrix(distance, rows="true", classes=HOSTILE), n_trials=1).fit(X.set_axis(HOSTILE[:3], axis=1), y)


@pytest.mark.parametrize("kind", ["two classes", "six hostile classes", "review"])
@pytest.mark.slow
def test_the_report_in_a_browser(kind, page):
    search = reported(kind)
    search.report("report.html")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(Path("report.html").resolve().as_uri())
    text = page.inner_text("body")
    assert re.match(r"The model should save [\d.]+ per case", page.inner_text("h1"))
    assert str(search.estimated_cost_).split()[0] in page.inner_text(".cards")
    assert all(label in text for label in search.actions_)
    assert not page.query_selector("script")
    assert (
        page.evaluate("[...document.images].filter(image => image.naturalWidth).length")
        == len(page.query_selector_all("img"))
        == 8 + (kind == "review")  # A limit gets its trade-off. So few trials get no plot of which settings mattered.
    )
    assert [url for url in requested if not url.startswith("data:")] == [page.url]
    assert ("At most 10% of cases get “review”" in text) == (kind == "review")
    notebook = search._repr_mimebundle_()["text/html"]
    assert "Estimated cost" in notebook
    assert "<script" not in notebook
    assert notebook == search._repr_html_()


def test_a_report_claims_no_saving_that_may_be_chance(no_plots):
    rows, labels = loans(700)
    headlines = []
    for seed in range(4):
        shuffled = np.random.default_rng(seed).permutation(labels)
        fitted = quick(CostMatrix.binary("bad", fn=float((shuffled != "bad").sum() / (shuffled == "bad").sum()), fp=1))
        fitted.fit(rows, shuffled).report("r.html")
        page = Path("r.html").read_text("utf-8")
        headlines.append(re.search("<h1>(.*?)</h1>", page)[1])
        assert "should save" not in page
        assert "No saving is shown" not in headlines[-1] or "stop paying" not in page
    assert any(headline.startswith("No saving is shown") for headline in headlines)


def test_the_headline_is_the_difference_of_the_cards_and_the_title_says_what_it_is(no_plots):
    rows, labels = loans(600)
    for scale in (1, 3137, 27_700):
        quick(CostMatrix.binary("bad", fn=5 * scale, fp=scale), n_trials=1).fit(rows, labels).report("r.html")
        page = Path("r.html").read_text("utf-8")
        figures = re.findall(r"(?:should save |<strong>)([\d,.]+)", page)[:3]
        saved, model_cost, other_cost = (float(figure.replace(",", "")) for figure in figures)
        assert saved == pytest.approx(other_cost - model_cost)
        assert f"<td>{5 * scale:,}</td>" in page
        assert "<title>Cost report: deciding on " in page
