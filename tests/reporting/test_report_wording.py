"""What the report and the summaries say, against what the model does."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import COSTS, GRADE_COSTS, REVIEW_COSTS, graded, loans, quick, words

from costopt import Column, CostMatrix, MaxRate, MinRecall, plots
from costopt.decisions.description import AdjustedCosts, Bands, HighestScore, Ratios
from costopt.decisions.intervals import Estimate
from costopt.reporting.summary import summary_text

pytestmark = pytest.mark.usefixtures("no_pictures")
PER_ROW = CostMatrix.binary("bad", fn=Column("amount"), fp=1)


def follow(rule, model, X):
    """Decide as a reader of the description would."""
    proba = model.predict_proba(X)
    classes = list(model.classes_)
    if isinstance(rule, Bands):
        return np.array(rule.actions)[np.searchsorted(rule.cuts, proba[:, classes.index(rule.label)])]
    if isinstance(rule, Ratios):
        return model.classes_[(proba / list(rule.thresholds.values())).argmax(axis=1)]
    if isinstance(rule, HighestScore):
        return model.classes_[proba.argmax(axis=1)]
    costs = np.diag(list(rule.flat.values())) @ (1 - np.eye(len(classes))) if rule.flat else model.decide(X).costs
    costs = costs + [[rule.prices.get((true, taken), 0) for taken in model.actions_] for true in classes]
    return model.actions_[((proba * list(rule.weights.values()))[:, :, None] * costs).sum(axis=1).argmin(axis=1)]


@pytest.mark.parametrize(
    ("costs", "options", "kind"),
    [
        (COSTS, {}, Bands),
        (COSTS, {"strategy": "metacost", "n_bags": 2}, Bands),
        (COSTS, {"thresholds": "argmax"}, Bands),
        (COSTS, {"thresholds": {"bad": 0.7}, "rule": "ratio"}, Bands),
        (REVIEW_COSTS, {"constraints": [MaxRate("review", 0.1)]}, Bands),
        (PER_ROW, {"thresholds": {"bad": 0.5}}, AdjustedCosts),
        (PER_ROW, {"constraints": [MaxRate("bad", 0.2)]}, AdjustedCosts),
        (PER_ROW, {"rule": "ratio"}, Bands),
        (GRADE_COSTS, {"thresholds": "theoretical"}, AdjustedCosts),
        (GRADE_COSTS, {"thresholds": {"high": 0.6, "low": 0.1}}, AdjustedCosts),
        (GRADE_COSTS, {"rule": "ratio"}, Ratios),
        (GRADE_COSTS, {"rule": "ratio", "constraints": [MaxRate("high", 0.2)]}, AdjustedCosts),
        (GRADE_COSTS, {"thresholds": "argmax"}, HighestScore),
    ],
)
def test_following_the_description_gives_the_models_decisions(costs, options, kind):
    make = graded if costs is GRADE_COSTS else loans
    model = quick(costs, n_trials=1, **options).fit(*make()).best_estimator_
    X = make(2000, seed=1)[0]
    rule = model.describe_rule()
    assert isinstance(rule, kind)
    assert follow(rule, model, X).tolist() == model.predict(X).tolist()
    is_cheapest = (model.predict(X) == model.expected_costs(X).idxmin(axis=1)).all()
    assert is_cheapest or "It takes the cheapest" not in str(rule)


def test_metacost_with_many_classes_is_not_said_to_take_the_likeliest():
    model = quick(GRADE_COSTS, strategy="metacost", n_bags=2, n_trials=1).fit(*graded()).best_estimator_
    assert "often not the outcome that it finds likeliest" in str(model.describe_rule())


def test_a_review_band_is_given_and_reviews_are_neither_right_nor_wrong():
    search = quick(REVIEW_COSTS, constraints=[MinRecall("bad", 0.9, ["review", "decline"])], n_trials=1).fit(*loans())
    text = words(search)
    X = loans(20_000, seed=1)[0]
    low, high = map(float, re.search(r"“review” from ([\d.]+)% to ([\d.]+)% and “decline” above", text).groups())
    chance = 100 * search.predict_proba(X)[:, 0]
    assert np.mean((search.predict(X) == "review") == ((low < chance) & (chance < high))) > 0.999
    assert "threshold_bad" not in text
    assert f"from {low}%" in summary_text(search.__study_result__())
    assert "“bad” cases get “review” or “decline”" in text
    assert "rightly" not in text


@pytest.mark.parametrize("seed", range(4))
def test_a_constant_model_saves_nothing(seed):
    X, y = loans(seed=seed)
    y = y.to_numpy()[::-1]  # The labels now have nothing to do with the rows.
    search = quick(CostMatrix.binary("bad", fn=200, fp=1), random_state=seed).fit(X, y)
    assert set(search.predict(X)) == {"bad"}
    assert search.estimated_cost_.value == pytest.approx((y == "good").mean())
    assert all("saves nothing" in text for text in (words(search), words(search, X, y), str(search.evaluate(X, y))))


def test_the_savings_interval_is_paired_by_row():
    """A fee that every decision pays widens the cost's interval, and not the saving's."""
    X, y = loans(1500, seed=1)
    fee = {
        "tn": Column("amount", 9),
        "tp": Column("amount", 9),
        "fp": Column("amount", 9, 1),
        "fn": Column("amount", 9, 5),
    }
    plain, with_fee = (
        quick(costs, thresholds="theoretical", n_trials=1).fit(*loans()).evaluate(X, y)
        for costs in (COSTS, CostMatrix.binary("bad", **fee))
    )
    assert vars(with_fee.saving.per_row) == pytest.approx(vars(plain.saving.per_row))
    assert np.ptp(with_fee.interval) > 10 * np.ptp(plain.interval)


def test_no_percentage_of_a_baseline_near_zero():
    X, y = loans()
    gain = (y == "bad").sum() / (y == "good").sum() * 0.99  # Accepting everybody all but breaks even.
    search = quick(CostMatrix.binary("bad", fn=1, fp=0.05, tn=-gain, tp=0.05)).fit(X, y)
    assert 0 < search.evaluate(X, y).baseline_cost < 0.01
    assert re.search(r"should save [\d.]+ per case The", words(search))
    assert "%)" not in summary_text(search.__study_result__()) + str(search.evaluate(X, y)).splitlines()[1]


def test_a_changed_class_mix_is_remarked_on_and_the_cheaper_constant_named():
    search = quick(CostMatrix.binary("bad", fn=2, fp=1)).fit(*loans())
    (X, y) = loans(6000, seed=1)
    assert "not what the model expected" not in str(search.evaluate(X, y))
    kept = (y == "bad") | (y.index % 9 == 0)
    evaluation = search.evaluate(X[kept], y[kept])
    assert (evaluation.baseline_action, evaluation.cheapest_action) == ("good", "bad")
    assert evaluation.savings > 0
    assert re.search("always deciding 'bad', the cheapest constant on these rows.*worse", str(evaluation))
    shares = evaluation.class_shares.loc["bad"]
    assert shares.tolist() == pytest.approx(
        [search.predict_proba(X[kept])[:, 0].mean(), (y[kept] == "bad").mean(), True]
    )
    text = words(search, X[kept], y[kept])
    assert "worse than always deciding “bad”" in text
    assert "not what the model expected" in text


def test_a_missed_limit_comes_first_and_a_baseline_that_breaks_the_limits_is_called_so():
    search = quick(constraints=[MaxRate("bad", 0.5), MinRecall("bad", 0.6)]).fit(*loans())
    X, y = loans(2000, seed=1)
    text = words(search, X.assign(debt=X.debt + 2), y)
    assert text.index("A limit is missed.") < text.index("Cost per case with")
    assert "keeps to" not in text
    assert "That would break the limits" in text
    assert "breaks the constraints" in str(search.evaluate(X, y))


@pytest.fixture(scope="module")
def held_out_once():
    """A search whose one fold holds out 137 of the 600 rows."""
    X, y = loans()
    return quick(cv=[(X.index < 463, X.index >= 463)]).fit(X, y)


def test_a_studys_report_counts_only_the_rows_that_were_held_out(held_out_once):
    text = words(held_out_once)
    assert "from 137 past cases" in text
    assert "weighted" not in text


def test_training_rows_are_called_so(held_out_once):
    assert "was trained on" in words(held_out_once, *loans())
    assert "was trained on" not in words(held_out_once, *loans(seed=1))


def test_weighted_figures_are_called_so(held_out_once):
    X, y = loans(seed=1)
    weights = np.where(y == "bad", 1e-5, 2e-5)
    assert "weighted" in words(held_out_once, X, y, weights)
    assert "weighted" in str(held_out_once.evaluate(X, y, weights))
    cells = plots.confusion(held_out_once, X, y, weights).axes[0].texts
    assert all("of the weight" in cell.get_text() for cell in cells)


def test_weights_without_rows_are_warned_of(held_out_once):
    with pytest.warns(UserWarning, match="sample_weight and groups describe the rows in X"):
        words(held_out_once, sample_weight=np.ones(600))


def test_where_the_cost_comes_from_adds_up():
    labels = list("abcdefg")
    costs = CostMatrix(1.1 - np.eye(7), rows="true", classes=labels)
    search = quick(costs, n_trials=1).fit(*graded(labels=labels))
    new = graded(seed=1, labels=labels)
    words(search, *new)
    table = re.search(r'id="sources">(.*?)</table>', Path("report.html").read_text("utf-8"), re.DOTALL)[1]
    *parts, total = map(float, re.findall(r">([\d.]+)</t[dh]>\s*</tr>", table))
    assert len(parts) == 9
    assert [sum(parts), total] == pytest.approx([-search.score(*new)] * 2, rel=1e-3)


def test_few_groups_are_warned_of():
    X, y = loans()
    with pytest.warns(UserWarning, match="There are 4 groups"):
        search = quick().fit(X, y, groups=X.index % 4)
    with pytest.warns(UserWarning, match="There are 101 groups, which count as 1.4"):
        search.evaluate(X, y, groups=np.minimum(X.index, 100))


@pytest.mark.parametrize(
    ("estimate", "text"),
    [
        (Estimate(0.48213, 0.41877, 0.55102), "0.48 (95% interval 0.42 to 0.55)"),
        (Estimate(0.48213, 0.48102, 0.48324), "0.4821 (95% interval 0.4810 to 0.4832)"),
        (Estimate(9819.3, 8611.0, 11040.2), "9,800 (95% interval 8,600 to 11,000)"),
    ],
)
def test_a_figure_has_no_more_digits_than_its_interval_supports(estimate, text):
    assert str(estimate) == text
