"""Limits by segment, a bounded gap between groups, and what a lender's reviewer asks for."""

import json
import pickle
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from support import quick, run

import costopt
from costopt import Column, CostMatrix, MaxRate, MinPrecision, MinRatio, MinRecall
from costopt.decisions.constraints.bounds import bind_constraints
from costopt.decisions.constraints.prices import solve_prices
from costopt.decisions.intervals import Estimate
from costopt.decisions.rule import Context, Rule
from costopt.decisions.sample import Sample
from costopt.reporting.limits import _ratio

COSTS = CostMatrix.binary("bad", fn=4, fp=1)
LENDING = CostMatrix(
    {
        "good": {"approve": 0, "review": 60, "decline": Column("amount", times=0.1)},
        "bad": {"approve": Column("amount", times=0.5), "review": 60, "decline": 0},
    },
    rows="true",
)
SPACE = {"features": "plain", "max_depth": 2, "n_estimators": 60, "eta": 0.2}


def loans(n_rows, seed):
    random = np.random.default_rng(seed)
    group = random.choice(3, n_rows, p=[0.5, 0.3, 0.2])
    region = random.choice(4, n_rows, p=[0.4, 0.3, 0.29, 0.01])
    X = pd.DataFrame(
        {
            "score": random.normal(size=n_rows) - 0.45 * group - 0.4 * region,
            "years": random.normal(size=n_rows) - 1.2 * group,
            "debt": random.normal(size=n_rows),
            "amount": random.lognormal(7, 0.8, n_rows).round(),
            "age": random.integers(19, 60, n_rows),
            "day": np.arange(n_rows) // 20,
            "group": np.array(["a", "b", "c"])[group],
            "region": np.array(["north", "south", "NA", "isle"])[region],
        }
    )
    return X, pd.Series(
        np.where(random.random(n_rows) < expit(-2.6 - 1.3 * X.score + X.debt), "bad", "good"), name="outcome"
    )


X, y = loans(6000, 0)
NEW, LATER = loans(30_000, 1)
GAP = MinRatio("good", 0.9, by="group")
BY_REGION = MaxRate("bad", 0.2, per="region")


def fit(*constraints, costs=COSTS, rows=X, fitting=None, **options):
    options = {"n_trials": 1, "search_space": SPACE, "ignore": ["region", "day", "group"]} | options
    return quick(costs, constraints=list(constraints) or None, **options).fit(rows, y, **fitting or {})


cached = cache(fit)


def rates(search, action, by, where=slice(None), weights=None):
    taken = pd.Series(np.isin(search.predict(NEW.drop(columns="group")), action))
    weights = pd.Series(1.0 if weights is None else weights, NEW.index)
    return (taken * weights)[where].groupby(NEW[by]).sum() / weights[where].groupby(NEW[by]).sum()


def ratio(*arguments, **named):
    by_group = rates(*arguments, **named)
    return by_group.min() / by_group.max()


def unlimited():
    """A study whose one limit can never bind."""
    return cached(MaxRate("bad", 1), ignore=("group", "day"))


def test_each_segment_gets_the_lowest_price_that_meets_its_limit():
    risk = np.tile(np.arange(20) / 20 + 0.025, 2) * np.repeat([1, 0.5], 20)
    context = Context({"0": ("a", "b")}, {"0": np.repeat([0, 1], 20)})
    sample = Sample(np.zeros(40, int), np.column_stack([1 - risk, risk]), np.array([[0, 1.0], [4, 0]]), context=context)
    costs = CostMatrix.binary(1, fn=4, fp=1)
    bounds = bind_constraints([MaxRate(1, {"a": 0.25, "b": 0.9}, per="x")], costs)
    priced = solve_prices(sample, Rule.theoretical("expected_cost", sample.costs), bounds, thorough=False)
    # Unpriced, a risk above 0.2 is flagged: 16 rows of a, cut to its five riskiest, and 12 of b, which may stay.
    assert sample.decide(priced.rule).tolist() == [0] * 15 + [1] * 5 + [0] * 8 + [1] * 12
    assert not priced.shortfall


def test_a_limit_holds_in_each_segment():
    assert rates(cached(MaxRate("bad", 0.2)), "bad", "region").NA > 0.26
    assert rates(cached(BY_REGION), "bad", "region").drop("isle").tolist() == pytest.approx([0.2] * 3, abs=0.025)


def test_small_and_new_segments_share_the_pooled_price():
    search = cached(BY_REGION)
    assert (search.predict(NEW.assign(region="isle")) == search.predict(NEW.assign(region="moon"))).all()
    # The price rests on the isle's 60 rows, so its share is unsure by five points.
    assert rates(search, "bad", "region").isle == pytest.approx(0.2, abs=0.1)


def test_the_summary_names_a_pooled_segment():
    assert "'isle' had too few rows" in cached(BY_REGION)._repr_html_().replace("&#x27;", "'")


def test_new_rows_need_the_column_of_the_segments():
    with pytest.raises(ValueError, match="lacks the column 'region'"):
        cached(BY_REGION).predict(NEW.drop(columns="region"))


def test_a_recall_for_one_segment_leaves_the_others_free():
    search = fit(MinRecall("bad", {"north": 0.9}, per="region"))
    recall = rates(search, "bad", "region", LATER == "bad")
    assert recall.north == pytest.approx(0.9, abs=0.04)
    assert recall.south < 0.86


def test_the_precision_of_an_action_holds_in_each_segment():
    search = fit(MinPrecision("good", 0.96, actions=["approve"], per="region"), costs=LENDING)
    is_approved = search.predict(NEW) == "approve"
    precision = (LATER == "good")[is_approved].groupby(NEW.region).mean()
    assert precision.drop("isle").tolist() == pytest.approx([0.96] * 3, abs=0.015)


def test_a_rate_may_be_of_several_actions_together():
    search = fit(MaxRate(["review", "decline"], 0.25), costs=LENDING)
    assert (search.predict(NEW) != "approve").mean() == pytest.approx(0.25, abs=0.02)


def test_a_gap_among_three_groups_is_bounded():
    assert ratio(unlimited(), "good", "group") < 0.75
    assert ratio(cached(GAP), "good", "group") == pytest.approx(0.9, abs=0.04)


def test_the_group_is_never_read_to_decide():
    search = cached(GAP)
    assert (search.predict(NEW) == search.predict(NEW.assign(group="a"))).all()
    assert search.schema_.kind.group == "unused"
    assert "the other columns stand in for the group" in str(search.describe_rule())


def test_a_gap_is_measured_on_new_rows_with_an_interval():
    measured = cached(GAP).evaluate(NEW, LATER).constraints.iloc[0]
    assert measured.value == pytest.approx(ratio(cached(GAP), "good", "group"))
    assert measured.low < measured.value < measured.high


def test_a_gap_has_no_rows_to_count_without_the_groups():
    assert cached(GAP).evaluate(NEW.drop(columns="group"), LATER).constraints.verdict.iloc[0] == "no rows to count"


def test_a_gap_within_one_class_of_weighted_rows_with_unknown_groups():
    weights = 1 + 2 * (X.debt > 0)
    rows = X.assign(group=X.group.mask(X.index % 4 == 0))
    search = fit(MinRatio("good", 0.93, by="group", among="good"), rows=rows, fitting={"sample_weight": weights})
    assert ratio(search, "good", "group", LATER == "good", 1 + 2 * (NEW.debt > 0)) == pytest.approx(0.93, abs=0.035)
    assert len(search.evaluate().rows.decisions) == len(X)


def test_a_confidence_narrows_a_gap():
    sure = fit(MinRatio("good", 0.9, by="group", confidence=0.95), fitting={"groups": X.index // 2})
    assert ratio(sure, "good", "group") > max(0.9, ratio(cached(GAP), "good", "group") + 0.02)


def test_the_interval_of_a_ratio_adds_the_squares_of_its_parts_in_logarithms():
    interval = _ratio(Estimate(0.4, 0.4 / np.exp(0.3), 0.4), Estimate(0.5, 0.5, 0.5 * np.exp(0.4)))
    assert (interval.value, interval.low, interval.high) == pytest.approx((0.8, 0.8 / np.exp(0.5), 0.8))


@pytest.fixture(scope="module", params=["plain", "in time", "regions as numbers"])
def under_both(request):
    """A study with a gap and a limit by segment, and new rows for it."""
    options = {}
    new_rows = NEW
    if request.param == "in time":
        options = {"time": "day"}
    elif request.param == "regions as numbers":
        numbers = {name: number for number, name in enumerate(X.region.unique())}
        options = {"ignore": ["day"], "rows": X.assign(region=X.region.map(numbers))}
        new_rows = NEW.assign(region=NEW.region.map(numbers))
    limits = MinRatio("approve", 0.85, by="group"), MaxRate("review", 0.1, per="region")
    return fit(*limits, costs=LENDING, **options), new_rows


def test_a_gap_and_a_limit_by_segment_hold_together(under_both):
    search, rows = under_both
    decisions = pd.Series(search.predict(rows))
    approved = (decisions == "approve").groupby(rows.group).mean()
    reviewed = (decisions == "review").groupby(NEW.region).mean()
    assert approved.min() / approved.max() > 0.79
    assert reviewed.drop("isle").max() < 0.125


def test_a_saved_model_under_both_decides_alike_in_python_and_on_the_command_line(under_both):
    search, rows = under_both
    wanted = search.predict(rows[:2000]).tolist()
    without_groups = rows[:2000].drop(columns="group")
    search.best_estimator_.save("m")
    model = costopt.load("m")
    assert model.predict(without_groups).tolist() == wanted
    assert model.predict(without_groups.iloc[0].to_dict())[0] == wanted[0]
    without_groups.to_csv("new.csv", index=False)
    answers = json.loads(run("predict", "m", "new.csv", "--json").stdout)
    assert [answer["decision"] for answer in answers] == wanted


def test_an_onnx_file_under_both_decides_alike(under_both):
    onnxruntime = pytest.importorskip("onnxruntime")
    search, all_rows = under_both
    rows = all_rows[:2000].drop(columns="group")
    search.best_estimator_.save("m")
    costopt.load("m").to_onnx("m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    feed = {}
    for column in session.get_inputs():
        feed[column.name] = rows[[column.name]].to_numpy(object if "string" in column.type else float)
    decisions, _, _ = session.run(None, feed)
    assert (decisions != search.predict(rows)).sum() <= 1


@pytest.mark.slow
def test_the_served_model_reads_the_segment_and_needs_no_group(no_pictures):
    import mlflow

    search = fit(GAP, BY_REGION, tracking=True)
    rows = NEW[:2000].drop(columns="group")
    served = mlflow.pyfunc.load_model(search.model_uri_)
    assert served.predict(rows).decision.tolist() == search.predict(rows).tolist()
    assert served.predict(rows.assign(region="north")).decision.tolist() != search.predict(rows).tolist()


RISKIER_SOUTH = NEW.assign(score=NEW.score - 0.8 * (NEW.region == "south"))


def test_the_monitor_names_the_segment_that_passes_its_limit():
    assert "for south" in " ".join(costopt.monitor(cached(BY_REGION), RISKIER_SOUTH).alerts.message)


def test_recalibrating_brings_a_segment_back_to_its_limit():
    is_flagged = cached(BY_REGION).recalibrate(RISKIER_SOUTH, LATER).predict(RISKIER_SOUTH) == "bad"
    assert is_flagged[NEW.region == "south"].mean() == pytest.approx(0.2, abs=0.002)


def test_recalibrating_under_a_gap_needs_the_groups():
    with pytest.raises(ValueError, match="X needs the column 'group'"):
        cached(GAP).recalibrate(NEW.drop(columns="group"), LATER)


@pytest.mark.parametrize(
    ("constraint", "options", "message"),
    [
        (GAP, {"strategy": "metacost"}, "need strategy='threshold'"),
        (MinRatio("good", 0.8, by="sex"), {}, "names a column that X lacks"),
        (MaxRate("bad", 0.2, per="score"), {}, "at most 1,000 segments"),
        (MaxRate("bad", {"west": 0.2}, per="region"), {}, "too few held-out rows of 'west'"),
    ],
)
def test_what_cannot_work_is_refused_before_the_search(constraint, options, message):
    with pytest.raises(ValueError, match=message):
        fit(constraint, **options)


def test_values_by_segment_need_per():
    with pytest.raises(ValueError, match="with per a dict"):
        MaxRate("bad", {"north": 0.2})


def test_tune_thresholds_refuses_a_limit_by_segment():
    with pytest.raises(ValueError, match="need a CostSearchCV"):
        costopt.tune_thresholds(["good", "bad"], np.eye(2), COSTS, classes=["good", "bad"], constraints=[BY_REGION])


def test_a_wrapper_takes_a_limit_by_segment():
    wrapped = costopt.CostThresholdClassifier(LogisticRegression(), COSTS, constraints=[BY_REGION], ignore="region")
    columns = ["score", "debt", "region"]
    taken = wrapped.fit(X[columns], y).predict(NEW[columns])
    assert (taken == "bad")[NEW.region == "NA"].mean() == pytest.approx(0.2, abs=0.025)


def test_a_limit_that_only_a_useless_model_meets_is_said_with_the_nearest_that_pays():
    # The one feature shows the group, and the risk goes by nothing else. So any saving is a gap.
    random = np.random.default_rng(2)
    group = random.integers(2, size=4000)
    rows = pd.DataFrame({"group": group, "postcode": group + 0.1 * random.normal(size=4000)})
    outcome = np.where(random.random(4000) < np.where(group, 0.3, 0.02), "bad", "good")
    search = quick(COSTS, n_trials=1, search_space=SPACE, constraints=[MinRatio("good", 0.99, by="group")])
    with pytest.warns(UserWarning, match="saves nothing clear.*The nearest value that leaves a saving is") as told:
        search.fit(rows, outcome)
    nearest = float(str(told[-1].message).split(" is ")[-1].split()[0])
    table = costopt.trade_off(search, search.constraints[0], [nearest, 0.99])
    assert nearest < 0.99
    assert table.cost[0] < table.cost[1]
    with warnings.catch_warnings(action="error"):
        search.set_params(constraints=[MinRatio("good", nearest - 0.05, by="group")]).fit(rows, outcome)


@pytest.fixture(scope="module")
def gaps():
    return costopt.trade_off(cached(GAP), GAP, [0.5, 0.8, 0.9, 0.95])


def test_a_trade_off_reaches_each_value_at_a_rising_cost(gaps):
    assert gaps.cost.is_monotonic_increasing
    assert gaps.reached[1:].tolist() == pytest.approx([0.8, 0.9, 0.95], abs=0.01)


def test_a_trade_off_is_measured_from_the_fitted_value(gaps):
    assert gaps.cost[2] == pytest.approx(cached(GAP).evaluate().cost, rel=0.03)
    assert gaps.extra_high[0] < 0


def test_a_trade_off_prices_a_limit_that_the_study_did_not_have(gaps):
    assert costopt.trade_off(unlimited(), GAP, [0.9]).cost[0] == pytest.approx(gaps.cost[2], rel=0.04)


def test_a_trade_off_is_plotted_with_a_point_for_each_value(gaps):
    assert len(costopt.plots.trade_off(gaps).axes[0].lines[0].get_xdata()) == 4


def test_each_segment_fills_its_own_capacity():
    caps = {"north": 3, "south": 0, "NA": 7, "isle": 1}
    decisions = cached(BY_REGION).allocate(NEW[:2000], {"bad": caps}, per="region")
    assert pd.Series(decisions == "bad").groupby(NEW.region).sum().to_dict() == caps


def test_capacities_by_segment_must_name_every_segment():
    with pytest.raises(ValueError, match="has no entry for"):
        cached(BY_REGION).allocate(NEW[:2000], {"bad": {"north": 3}}, per="region")


def test_a_family_stands_for_its_columns_among_the_reasons():
    rows = NEW[:200]
    pushes = cached(GAP).explain(rows)
    reasons = cached(GAP).reasons(rows, 4, families={"Record": ["score", "debt"]})
    is_first = reasons.reason_1 == "Record"
    assert is_first.sum() > 50
    assert reasons.contribution_1[is_first].tolist() == pytest.approx((pushes.score + pushes.debt)[is_first].tolist())
    assert not reasons.filter(like="reason").isin(["score", "debt"]).any(axis=None)
    assert (reasons.value_1[is_first].str.startswith("score") == (pushes.score > pushes.debt)[is_first]).all()


def test_a_family_of_an_unknown_column_is_refused():
    with pytest.raises(ValueError, match="does not read"):
        cached(GAP).reasons(NEW[:200], families={"Record": ["scor"]})


def test_each_row_may_be_explained_toward_its_own_class():
    search = cached(GAP)
    rows = NEW[:200]
    decisions = search.predict(rows)
    signs = np.where(decisions == "bad", 1, -1)
    assert np.allclose(search.explain(rows, toward=decisions), search.explain(rows).mul(signs, axis=0))


def test_reasons_say_where_the_amount_decided():
    by_amount = CostMatrix.binary("bad", fn=Column("amount", times=0.003), fp=1)
    search = fit(costs=by_amount, thresholds="theoretical")
    rows = NEW[:2000]
    usual_loss = 0.003 * X.amount[y == "bad"].mean()
    is_risky = search.predict_proba(rows)[:, 0] > 1 / (1 + usual_loss)
    differs = is_risky != (search.predict(rows) == "bad")
    assert search.reasons(rows).decided_by.tolist() == np.where(differs, "amount", None).tolist()


def test_reasons_say_where_a_limit_decided():
    search = fit(BY_REGION, thresholds="theoretical")
    rows = NEW[:2000]
    differs = (search.predict_proba(rows)[:, 0] > 0.2) != (search.predict(rows) == "bad")
    assert differs.any()
    assert search.reasons(rows).decided_by.tolist() == np.where(differs, "a limit", None).tolist()


@pytest.fixture(scope="module")
def by_age():
    return cached(GAP).evaluate(NEW[:1000], LATER[:1000], by="age")


def test_the_auc_is_scikit_learns(by_age):
    risk = cached(GAP).predict_proba(NEW[:1000])[:, 0]
    assert by_age.auc == pytest.approx(roc_auc_score(LATER[:1000] == "bad", risk))


def test_bands_may_have_fixed_edges(by_age):
    risk = cached(GAP).predict_proba(NEW[:1000])[:, 0]
    bands = by_age.bands(edges=[0.05, 0.5])
    assert bands["from"].tolist() == [0.5, 0.05, 0]
    assert bands.rows.tolist() == np.histogram(risk, [0, 0.05, 0.5, 1])[0][::-1].tolist()


def test_few_rows_are_cut_into_five_ranges_of_age(by_age):
    ranges = [[int(end) for end in name.split(" to ")] for name in by_age.segments.index]
    assert len(ranges) == 5
    assert by_age.segments.rows.tolist() == [NEW.age[:1000].between(*ends).sum() for ends in ranges]


def test_many_rows_have_a_segment_for_each_age():
    assert len(cached(GAP).evaluate(NEW, LATER, by="age").segments) == 41


def test_segments_of_the_out_of_fold_rows_follow_the_rows_as_given():
    rows = X.assign(day=X.day[::-1].to_numpy())
    search = fit(GAP, rows=rows, time="day")
    by_name, by_values = (search.evaluate(by=by).segments for by in ("group", rows.group.to_numpy()))
    assert by_name.rows.tolist() == rows.group[:3000].value_counts().sort_index().tolist()
    assert by_name.cost.tolist() == by_values.cost.tolist()
    with pytest.raises(ValueError, match="does not keep its table"):
        pickle.loads(pickle.dumps(search)).evaluate(by="group")


def test_the_report_for_a_reviewer(no_pictures):
    search = fit(GAP, search_space=SPACE | {"monotone_constraints": {"debt": 1}})
    search.best_estimator_.save("m")
    today = np.where(NEW.score[:5000] < -0.8, "bad", "good")
    costopt.load("m").report("r.html", NEW[:5000], LATER[:5000], incumbent=today)
    page = Path("r.html").read_text("utf-8")
    for words in (
        "decisions break a limit",
        "other columns stand in",
        "Gini",
        "Recall of “bad”",
        "never lowers the chance of “bad”",
        "fingerprints",
    ):
        assert words in page
    assert costopt.compare({"today": today, "model": search}, NEW[:5000], LATER[:5000]).missed_limits.tolist() == [
        repr(GAP),
        "",
    ]


def test_the_flags():
    X.assign(outcome=y).to_csv("old.csv", index=False)
    flags = "--target outcome --positive bad --fn 4 --fp 1 --trials 1 --seed 0 --no-tracking --out m --ignore region"
    limits = "--min-ratio good:group=0.8 --min-precision good:good=0.93 --limits-per region"
    assert run("tune", "old.csv", *flags.split(), *limits.split()).exit_code == 0
    assert costopt.load("m").constraints == (
        MinPrecision("good", 0.93, actions=["good"], per="region"),
        MinRatio("good", 0.8, by="group"),
    )
    measured = json.loads(run("evaluate", "m", "old.csv", "--json").stdout)["constraints"]
    assert [limit["value"] for limit in measured.values()] == pytest.approx([0.93, 0.8], abs=0.05)


def test_a_rows_chance_of_each_group_is_taken_over_that_groups_share():
    model = cached(GAP).__model_parts__()
    chances = model.row_context.of(model.schema, X).chances["0"]
    assert chances @ X.group.value_counts(normalize=True).sort_index() == pytest.approx(1, abs=1e-5)
    assert chances.mean(axis=0) == pytest.approx(1, abs=0.03)


def test_ties_count_half_in_the_auc():
    risk = np.array([0.2, 0.5, 0.5, 0.9])  # Of the four pairs, three are in order and one is tied.
    sample = Sample(np.array([0, 0, 1, 1]), np.column_stack([1 - risk, risk]), 1 - np.eye(2))
    assert sample.auc(1) == 3.5 / 4


@pytest.mark.parametrize("shift, verdict", [(-1, "met"), (1, "missed")])
def test_new_rows_get_a_verdict_by_segment_and_need_no_group(shift, verdict, no_pictures):
    rows = NEW[:3000].assign(debt=NEW.debt + shift).drop(columns="group")
    measured = cached(GAP, BY_REGION).evaluate(rows, LATER[:3000]).constraints
    assert measured.verdict.tolist() == ["no rows to count", verdict]
    cached(GAP, BY_REGION).report("r.html", rows, LATER[:3000])
    assert ("A limit is missed." in Path("r.html").read_text("utf-8")) == (verdict == "missed")


@pytest.mark.parametrize("column", ["group", "region"])
def test_a_resume_is_refused_if_a_limits_column_changed(column):
    fit(GAP, BY_REGION, study_name="s")
    with pytest.raises(ValueError, match="changed: X"):
        fit(GAP, BY_REGION, study_name="s", rows=X.assign(**{column: X[column].to_numpy()[::-1]}))
