"""A model at work: broken feeds, late outcomes, and renewing it."""

import calendar
import json
import re
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from optuna.distributions import IntDistribution
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold
from support import REPOSITORY, quick, run

import costopt
from costopt import CostMatrix, CostSearchCV, MaxRate, MinRecall
from costopt.decisions.sample import Sample
from costopt.model.likeness import likeness_of
from costopt.model.profile import differ, distance, oversureness
from costopt.reporting.monitoring.chance import Blocks, Check
from costopt.reporting.monitoring.dating import Dating
from costopt.reporting.monitoring.settling import settled_until
from costopt.reporting.monitoring.watch import Watch

COSTS = CostMatrix.binary("bad", fn=5, fp=1)


def payments(n_rows, seed, start="2025-01-01", days=180, shift=0.0, sign=1):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "paid": pd.Timestamp(start) + pd.to_timedelta(np.sort(random.random(n_rows)) * days, "D").floor("s"),
            "score": random.normal(600, 50, n_rows),
            "amount": random.lognormal(4, 0.7, n_rows),
            "channel": random.choice(["shop", "web", "phone"], n_rows),
            "noise": random.normal(size=n_rows),
        }
    )
    signal = (600 - X.score) / 35 + 1.5 * (np.log(X.amount) - 4) + 1.5 * (X.channel == "web")
    return X, pd.Series(
        np.where(random.random(n_rows) < expit(sign * signal - 2.7 + shift), "bad", "good"), name="outcome"
    )


X, y = payments(5000, 0)
NEW, LATER = payments(1500, 1, "2025-07-01", 30)
DEARER = payments(3000, 2, "2025-07-01", 30, shift=1.3)


@cache
def model(**options):
    space = {"features": "plain", "max_depth": 2}
    options |= {"constraints": list(options["constraints"])} if "constraints" in options else {}
    return quick(COSTS, n_trials=1, search_space=space, **{"ignore": "paid"} | options).fit(X, y).best_estimator_


def test_sound_rows_are_ok_but_not_said_to_be_right():
    found = costopt.monitor(model(), NEW)
    assert found.verdict == "ok" and found.alerts.empty and "Only outcomes can show" in found.summary
    line = found.periods.iloc[0]
    assert line.rows == 1500 and line.rate_bad == (model().predict(NEW) == "bad").mean() and np.isnan(line.cost)
    costs = model().expected_costs(NEW)
    assert line.expected_cost == pytest.approx(np.where(model().predict(NEW) == "bad", costs.bad, costs.good).mean())


@pytest.mark.parametrize(
    ("change", "column", "kind"),
    [
        ({"score": np.nan}, "score", "empty"),
        ({"score": 0}, "score", "constant"),
        ({"amount": NEW.amount * 100}, "amount", "unit"),
        ({"amount": NEW.score, "score": NEW.amount}, "score", "swapped"),
        ({"channel": NEW.channel.replace("web", "online")}, "channel", "new levels"),
        ({"score": NEW.channel}, "score", "unreadable"),
    ],
)
def test_a_broken_feed_is_named_first(change, column, kind):
    found = costopt.monitor(model(), NEW.assign(**change, noise=NEW.noise + 1))
    assert found.verdict == "act" and tuple(found.alerts.loc[0, ["column", "kind"]]) == (column, kind)


def test_a_column_that_it_hardly_uses_is_no_alarm():
    assert costopt.monitor(model(), NEW.assign(noise=NEW.noise + 1)).alerts.empty


def test_rows_that_training_never_had_are_found():
    approved = quick(COSTS, n_trials=1, ignore="paid").fit(X[X.score > 590], y[X.score > 590])
    assert tuple(costopt.monitor(approved, NEW).alerts.loc[0, ["column", "kind"]]) == ("score", "unlike")


def test_rates_and_limits_are_checked():
    limited = model(constraints=(MaxRate("bad", 0.2), MinRecall("bad", 0.5)))
    assert costopt.monitor(limited, NEW, LATER).verdict == "ok"
    alerts = costopt.monitor(limited, NEW.assign(score=NEW.score - 40)).alerts
    assert list(alerts.kind) == ["limit", "shift"] and "At most 20%" in alerts.message[0]
    assert "At least 50%" in " ".join(costopt.monitor(limited, *payments(1500, 3, sign=-1)).alerts.message)


def test_rows_of_no_weight_do_not_count():
    broken = pd.concat([NEW, NEW.assign(score=0)], ignore_index=True)
    assert costopt.monitor(model(), broken, sample_weight=np.repeat([1, 0], 1500)).verdict == "ok"
    assert costopt.monitor(model(), broken, sample_weight=np.repeat([1, 1e-3], 1500)).verdict == "ok"
    assert costopt.monitor(model(), broken).verdict == "act"


def test_outcomes_say_whether_recalibrating_would_do():
    found, evaluation = costopt.monitor(model(), *DEARER), model().evaluate(*DEARER)
    assert found.verdict == "act" and "Recalibrating on these rows" in found.alerts.message[0]
    assert tuple(found.periods.iloc[0][["cost", "cost_low", "cost_high", "baseline_cost"]]) == pytest.approx(
        (evaluation.cost, *evaluation.interval, evaluation.baseline_cost)
    )
    renewed = model().recalibrate(*DEARER)
    assert costopt.monitor(renewed, *payments(2000, 4, shift=1.3)).verdict == "ok"


def test_a_new_kind_of_bad_row_calls_for_a_new_study():
    # As many are bad as before, and each risk is as true on average, but other people make up the bad ones.
    rows, labels = payments(6000, 3)
    swapped = labels.where(rows.noise < 0, labels.sample(frac=1, random_state=0).to_numpy())
    limited = model(constraints=(MaxRate("bad", 0.3),))
    (message,) = costopt.monitor(limited, rows, swapped).alerts.message
    assert "Run a new study" in message and "Recalibrating" not in message


@pytest.mark.parametrize("time", ["paid", None])
def test_bad_outcomes_that_come_first_are_no_rise(time):
    early = LATER.where((LATER == "bad") | (NEW.paid < "2025-07-12"))
    found = costopt.monitor(model(), NEW, early, time=time, every=time and "M")
    assert found.verdict == "ok"
    settled = model().evaluate(NEW[NEW.paid < "2025-07-12"], LATER[NEW.paid < "2025-07-12"]).cost
    assert found.periods.cost.iloc[0] == pytest.approx(settled if time else np.nan, rel=0.05, nan_ok=True)


def test_a_rise_shows_in_a_random_part_of_the_outcomes():
    some = DEARER[1].where(np.random.default_rng(0).random(3000) < 0.3)
    assert costopt.monitor(model(), DEARER[0], some, time="paid", every="M").verdict == "act"


def test_the_verdict_is_for_the_latest_rows_and_the_latest_outcomes():
    rows = NEW.assign(score=NEW.score.mask(NEW.paid < "2025-07-07"))
    found = costopt.monitor(model(), rows, time="paid", every="W")
    assert found.verdict == "ok" and found.alerts.period[0] == found.periods.index[0]
    assert list(found.periods.index[1:].day) == [7, 14, 21, 28] and found.periods.rows.sum() == 1500
    late = DEARER[1].where(DEARER[0].paid < "2025-07-16")
    assert costopt.monitor(model(), DEARER[0], late, time="paid", every="W").verdict == "act"


def test_its_arithmetic():
    assert distance(np.array([0.5, 0.5, 0]), [0.25, 0.5, 0.25]) == 0.25
    # 4 × 2 × (0.8 − 0.6)² / (2 / n) is 0.16 n, which passes 3.84 between 23 and 25 rows.
    assert [differ(np.array([0.36, 0.64]), [0.64, 0.36], n, n, 0.05) for n in (23, 25)] == [False, True]
    assert settled_until(np.arange(100.0), np.arange(100) < 60) == 59
    assert settled_until(np.arange(100.0), np.arange(100) % 2 == 0) == np.inf
    random = np.random.default_rng(0)
    risk, true, weights = random.random(200).round(1), random.integers(2, size=200), random.random(200)
    sample = Sample(true, np.column_stack([1 - risk, risk]), np.eye(2), weights)
    assert sample.auc(1) == pytest.approx(roc_auc_score(true, risk, sample_weight=weights))


def test_parts_give_the_same_totals_and_keep_few_outcomes():
    watch = Watch(model().__model_parts__(), Dating.without_time(), most_outcomes=2500)
    for _ in range(6):
        watch.add(NEW, LATER, None)
    period, whole = watch.result().periods.iloc[0], costopt.monitor(model(), NEW).periods.iloc[0]
    assert (period.rows, period.outcomes, period.judged) == (9000, 9000, 2500)
    assert period.expected_cost == pytest.approx(whole.expected_cost)


def counted(seen, expected=10.0, n_held_out=1e9, likeness=None):
    """A check of blocks of 100 rows, with one side."""
    seen = np.array(seen, float)[:, None]
    blocks, expected = Blocks(100 * np.arange(len(seen) + 1)), np.full_like(seen, expected)
    return list(Check(blocks, seen, expected, expected, 1.0, n_held_out, likeness).episodes())


def test_chance_is_that_of_a_poisson_count():
    # 2 × (18 ln 1.8 − 8) is 2.27², and 2 × (19 ln 1.9 − 9) is 2.53². One in a hundred lies at 2.33.
    assert not counted([18]) and counted([19])


def test_few_held_out_rows_or_alike_neighbours_explain_more():
    # Each doubles the variance. 2 × (22 ln 2.2 − 12) / 2 is 2.31², and 23 gives 2.48².
    for options in ({"n_held_out": 100}, {"likeness": np.array([[0.01]])}):
        assert not counted([22], **options) and counted([23], **options)


def test_an_episode_has_its_own_rows_and_ends():
    (over,) = counted([10] * 5 + [40] * 3 + [10] * 4)
    assert (over.rows, over.is_current) == (slice(500, 800), False)
    (lasting,) = counted([10] * 5 + [40] * 3)
    assert (lasting.rows, lasting.is_current) == (slice(500, 800), True)


def test_stretches_of_one_value_are_wholly_alike_unless_the_label_explains_them():
    bins, labels = np.repeat([0, 1] * 4, 256), np.arange(2048) % 2
    assert likeness_of(bins, 3, labels)[1] == [1.0, 0.0]
    assert likeness_of(bins, 3, bins)[1] == [0.0, 0.0]
    assert likeness_of(labels, 3, bins)[1] == [0.0, 0.0]


def test_the_periods_change_neither_verdict_nor_alerts():
    rows, labels = pd.concat([NEW, DEARER[0].assign(paid=DEARER[0].paid + pd.Timedelta("30D"))]), [*LATER, *DEARER[1]]
    by_day, by_month = (costopt.monitor(model(), rows, labels, time="paid", every=every) for every in "DM")
    assert by_day.verdict == "act" and list(by_day.alerts.message) == list(by_month.alerts.message)
    assert re.match("Since 2025-0(7-(29|3)|8-0[123])", by_day.alerts.message.item())


def test_outcomes_of_a_broken_feed_say_nothing_of_the_model():
    rows, labels = payments(6000, 6, "2025-07-01", 30)
    broken = rows.assign(score=rows.score.mask(rows.paid.between("2025-07-08", "2025-07-18"), 900))
    found = costopt.monitor(model(), broken, labels, time="paid", every="D")
    assert found.verdict == "ok" and found.alerts.column.item() == "score"
    assert found.alerts.message.item().startswith(("2025-07-07 to 2025-07-1", "2025-07-08 to 2025-07-1"))


def test_only_the_approved_rows_get_an_outcome():
    for (rows, labels), verdict in (((NEW, LATER), "ok"), (DEARER, "act")):
        is_approved = model().predict(rows) == "good"
        found = costopt.monitor(model(), rows, labels.where(is_approved))
        assert found.verdict == verdict and "Rows that got 'bad' have no outcomes" in found.summary
        assert found.periods.judged.item() == is_approved.sum() and np.isnan(found.periods.baseline_cost.item())


def test_one_costly_mistake_among_few_rows_is_chance():
    safest = NEW.iloc[np.argsort(model().predict_proba(NEW)[:, 0])[:300:10]]
    assert costopt.monitor(model(), safest, ["bad"] + ["good"] * 29).alerts.kind.isin(["cost", "outcomes"]).sum() == 0


@pytest.mark.parametrize(
    ("rows", "labels", "kind", "verdict"),
    [
        (NEW.drop(columns="score"), None, "absent", "act"),
        (NEW, LATER.mask(NEW.index == 3, "disputed"), "new outcomes", "look"),
        (NEW.assign(paid=NEW.paid.mask(NEW.index == 9)), None, "undated", "look"),
        (NEW.assign(paid=NEW.paid.mask(NEW.index == 9, pd.Timestamp(0))), None, "undated", "look"),
        (NEW.assign(paid=pd.NaT), None, "undated", "act"),
    ],
    ids=["dropped", "label", "no date", "1970", "no dates"],
)
def test_what_predict_would_refuse_is_an_alert(rows, labels, kind, verdict):
    found = costopt.monitor(model(time="paid"), rows, labels)
    assert (found.verdict, found.alerts.kind[0]) == (verdict, kind) and len(found.periods) <= 6


def test_a_period_with_no_rows_is_shown(no_pictures):
    found = costopt.monitor(model(), NEW[~NEW.paid.between("2025-07-07", "2025-07-14")], time="paid", every="W")
    found.report("r.html")
    assert found.periods.rows.iloc[1] == 0 and "no cases" in Path("r.html").read_text("utf-8")


def with_column(make, n_rows, seed):
    """Rows whose risk goes by a further column. `make` gives its cells, and what each adds to the log-odds."""
    random = np.random.default_rng(seed)
    cells, push = make(random, n_rows)
    rows = pd.DataFrame({"extra": cells, "x": random.normal(size=n_rows)})
    return rows, np.where(random.random(n_rows) < expit(push + rows.x - 2), "bad", "good")


def remarks(random, n_rows):
    words = random.choice([f"word{letter}" for letter in "abcdefghijklmnopqrst"], (n_rows, 9))
    return list(map(" ".join, words)), 3.0 * (words == "worda").any(axis=1) - 1


def births(random, n_rows):
    days = random.integers(15_000, size=n_rows)
    return pd.Timestamp("1960") + pd.to_timedelta(days, "D"), days / 3000 - 2.5


def month_names(random, n_rows):
    months = random.integers(12, size=n_rows)
    return np.array(calendar.month_name[1:])[months], months / 3 - 2


def seasons_in_order(random, n_rows):
    seasons = np.arange(n_rows) // 400 % 4
    return np.array(["cold", "mild", "warm", "wet"])[seasons], seasons - 1.5


def shops(random, n_rows):
    codes = random.zipf(1.3, n_rows) % 5000
    return [f"S{code}" for code in codes], 2 * np.sin(codes)


@pytest.mark.parametrize(
    ("make", "spoil"),
    [
        (remarks, lambda cells: cells.str[:11]),
        (remarks, lambda cells: cells.str.replace("word", "mots")),
        (births, lambda cells: pd.Timestamp("1970")),
        (births, lambda cells: cells - pd.Timedelta(days=36_500)),
        (month_names, lambda cells: None),
        (seasons_in_order, lambda cells: None),
        (shops, lambda cells: "0" + cells),
    ],
)
def test_each_kind_of_column_is_quiet_when_sound_and_named_when_spoilt(make, spoil):
    fitted = quick(COSTS, n_trials=1).fit(*with_column(make, 3200, 0))
    rows = with_column(make, 4000, 1)[0]
    if make in (month_names, seasons_in_order):
        rows = rows[rows.extra == rows.extra[0]]
    assert costopt.monitor(fitted, rows).verdict == "ok"
    with warnings.catch_warnings(action="ignore"):
        found = costopt.monitor(fitted, rows.assign(extra=spoil(rows.extra)))
    assert (found.verdict, found.alerts.column[0]) == ("act", "extra")


def test_other_people_are_worth_a_look_and_no_more():
    others = NEW[(NEW.score < 600) & (NEW.amount > 50) & (NEW.channel != "shop")]
    assert costopt.monitor(model(), others).verdict == "look"


def test_a_weighted_model_takes_rows_like_those_of_training_or_like_those_that_they_stood_for():
    is_kept = (y == "bad") | (X.index % 4 == 0)
    fitted = quick(COSTS, n_trials=1, ignore="paid").fit(
        X[is_kept], y[is_kept], sample_weight=np.where(y[is_kept] == "bad", 1, 4)
    )
    is_kept = (LATER == "bad") | (NEW.index % 4 == 0)
    thinned = costopt.monitor(fitted, NEW[is_kept], LATER[is_kept])
    assert thinned.verdict == "ok" and "Pass their weights" in thinned.summary
    assert costopt.monitor(fitted, NEW, LATER).verdict == "ok" and costopt.monitor(fitted, *DEARER).verdict == "act"


def test_the_record_is_saved_and_an_old_model_says_that_it_has_none():
    model().save("m")
    broken = NEW.assign(amount=NEW.amount / 100)
    assert costopt.monitor(costopt.load("m"), broken).alerts.equals(costopt.monitor(model(), broken).alerts)
    old = costopt.CostModel(replace(model().__model_parts__(), profile=None, recipe=None))
    found = costopt.monitor(old, NEW.assign(score=np.nan))
    assert "no record of its training" in found.summary and found.alerts.column[0] == "score"
    with pytest.warns(UserWarning, match="does not record its search's options"):
        assert CostSearchCV.from_model(old).ignore == ["paid"]


def test_other_thresholds_are_no_moved_rate():
    assert costopt.monitor(model().with_thresholds({"bad": 0.7}), NEW).verdict == "ok"


def test_a_wrapper_and_an_array_are_watched_too():
    numbers = ["score", "amount"]
    wrapped = costopt.CostThresholdClassifier(LogisticRegression(), COSTS).fit(X[numbers].to_numpy(), y)
    assert costopt.monitor(wrapped, NEW[numbers].to_numpy()).verdict == "ok"
    assert costopt.monitor(wrapped, NEW[numbers].to_numpy() * [1, 100]).alerts.column[0] == "1"


def test_predict_warns_of_a_column_that_matters_and_is_blank_in_a_batch():
    for method, change in (("predict", {"score": np.nan}), ("predict_proba", {"channel": "kiosk"})):
        with pytest.warns(UserWarning, match=f"{next(iter(change))!r} is empty or unknown in every row"):
            getattr(model(), method)(NEW[:100].assign(**change).to_dict("records"))
    with warnings.catch_warnings(action="error"):
        model().predict(NEW[:99].assign(score=np.nan))
        model().predict(NEW.assign(noise=np.nan, score=NEW.score.mask(NEW.index < 1499)))


def test_base_rates_are_refused_where_more_than_the_mix_has_changed():
    with pytest.raises(ValueError, match="More than the mix of classes has changed"):
        model().estimate_base_rates(NEW.assign(score=550))
    richer = NEW[(LATER == "bad") | (NEW.index % 3 == 0)]
    for one in (model(), model().with_base_rates({"bad": 0.5})):
        assert one.estimate_base_rates(richer)["bad"] == pytest.approx((LATER[richer.index] == "bad").mean(), abs=0.05)
    assert model().estimate_base_rates(NEW[:200])["bad"] == pytest.approx((y == "bad").mean())


def test_a_loaded_model_gives_the_search_that_made_it():
    options = {
        "time": "paid",
        "ignore": ["noise"],
        "column_types": {"channel": "category"},
        "search_space": {"max_depth": IntDistribution(1, 2), "features": "plain"},
        "thresholds": "theoretical",
        "constraints": [MaxRate("bad", 0.3)],
        "cv": 3,
        "refit": "single",
        "n_trials": 1,
        "random_state": 7,
    }
    quick(COSTS, **options, label_delay="2D").fit(X, y).best_estimator_.save("m")
    search = CostSearchCV.from_model(loaded := costopt.load("m"), tracking=False, verbose=0, n_jobs=1)
    assert {name: getattr(search, name) for name in options} == options
    assert pd.Timedelta(search.label_delay) == pd.Timedelta("2D")
    assert np.array_equal(search.fit(X, y).predict_proba(NEW), loaded.predict_proba(NEW))


def test_an_option_that_a_model_cannot_keep_must_be_given_again():
    own = quick(COSTS, n_trials=1, estimator=LogisticRegression(C=3), cv=KFold(2)).fit(X[["amount"]], y)
    with pytest.raises(ValueError, match="had as 'cv'. Pass them again"):
        CostSearchCV.from_model(own)
    assert CostSearchCV.from_model(own, cv=2).estimator.C == 3


def test_compare_by_segment_and_evaluate_an_allocation():
    table = costopt.compare({"none": ["good"] * 1500, "model": model()}, NEW, LATER, by="channel")
    web = NEW.channel == "web"
    assert table.cost["web", "model"] == model().evaluate(NEW[web], LATER[web]).cost
    assert (
        table.cost["web", "none"] == pytest.approx(5 * (LATER[web] == "bad").mean())
        and table.rows["web", "none"] == web.sum()
    )
    taken = model().allocate(NEW, {"bad": 50})
    assert model().evaluate(NEW, LATER, decisions=taken).cost == costopt.mean_cost(LATER, taken, COSTS)


def test_a_report_on_dated_rows_shows_their_own_periods(no_pictures):
    timed = model(time="paid")
    timed.report("r.html", *(rows := payments(2000, 5, "2026-01-01", 90)))
    page, periods = Path("r.html").read_text("utf-8"), costopt.monitor(timed, *rows)
    assert (
        len(periods.spans) == 3
        and all(span in page for span in periods.spans)
        and "2025-" not in page.split("base64")[0]
    )
    timed.report("r.html", rows[0][:300], rows[1][:300])
    assert "There is only one period" in Path("r.html").read_text("utf-8")


def test_the_command_exits_with_3_and_reads_gaps_as_unknown():
    model(time="paid").save("m")
    NEW.assign(outcome=LATER.where(NEW.paid < "2025-07-20")).to_csv("sound.csv", index=False)
    found = json.loads(run("monitor", "m", "sound.csv", "--every", "W", "--json").stdout)
    assert found["verdict"] == "ok" and [one["cost"] is None for one in found["periods"]] == [False] * 3 + [True] * 2
    pd.read_csv("sound.csv").rename(columns=str.upper).to_csv("upper.csv", index=False)
    assert json.loads(run("monitor", "m", "upper.csv", "--every", "W", "--json").stdout) == found
    NEW.drop(columns="score").to_csv("lacking.csv", index=False)
    assert "'score' is absent" in run("monitor", "m", "lacking.csv").stdout
    NEW.assign(channel="<b>x</b>").to_csv("broken.csv", index=False)
    broken = run("monitor", "m", "broken.csv", "--report", "r.html")
    assert broken.exit_code == 3 and "new levels" in broken.stdout
    assert "x</b>" not in broken.stdout and "x&lt;" not in Path("r.html").read_text("utf-8")


def test_tune_like_takes_the_costs_and_the_columns_roles():
    X.assign(outcome=y, w=1 + X.index % 2).to_csv("old.csv", index=False)
    flags = "--target outcome --positive bad --fn 5 --fp 1 --time paid --label-delay 2D --weights w --ignore noise"
    run("tune", "old.csv", *flags.split(), "--max-rate", "bad=0.3", "--trials", "1", "--no-tracking", "--out", "a")
    X.assign(outcome=y, w=2, added=y).to_csv("new.csv", index=False)
    run("tune", "new.csv", "--like", "a", "--no-tracking", "--out", "b")
    old, new = (costopt.load(name).__model_parts__() for name in "ab")
    assert new.recipe == old.recipe.with_options(ignore=["noise", "w", "added"]) and new.constraints == old.constraints
    assert new.schema.inputs.features == old.schema.inputs.features


@pytest.mark.slow
def test_the_manuals_payments_call_for_action_by_the_end_of_october():
    rows = pd.read_csv(REPOSITORY / "studies" / "data" / "payments.csv.gz")
    outcome, past = rows.pop("outcome"), rows.paid < "2025-07"
    costs = CostMatrix.binary("fraud", fn="amount", fp=5, tp=5)
    search = quick(costs, n_trials=2, time="paid", label_delay="14D", ignore="rule_said").fit(rows[past], outcome[past])
    for end, late, verdict in (("2025-08", "2025-07-18", "ok"), ("2025-11", "2025-10-18", "act")):
        since = rows[~past & (rows.paid < end)]
        assert costopt.monitor(search, since, outcome[since.index].where(since.paid < late)).verdict == verdict


def has_cost_alert(found):
    return found.verdict == "act" and "cost" in set(found.alerts.kind)


def test_a_few_days_of_lost_outcomes_do_not_silence_the_later_ones():
    rows, outcomes = DEARER
    is_lost = rows.paid.between("2025-07-05", "2025-07-07")
    assert has_cost_alert(costopt.monitor(model(), rows, outcomes.mask(is_lost), time="paid"))


def test_outcomes_that_are_lacking_for_a_reason_that_the_model_sees_are_judged():
    rows, outcomes = DEARER
    assert has_cost_alert(costopt.monitor(model(), rows, outcomes.where(rows.score < 630)))


def test_rows_of_which_only_the_bad_outcomes_are_heard_raise_no_alarm():
    rows, outcomes = payments(6000, 3)
    is_heard = (model().predict(rows) == "bad") | (outcomes == "bad")
    found = costopt.monitor(model(), rows, outcomes.where(is_heard))
    assert found.verdict == "ok" and not found.periods.judged.any()


def test_a_flipped_column_that_looks_as_before_is_not_met_with_recalibrating():
    rows, outcomes = payments(3000, 4)
    message = costopt.monitor(model(), rows.assign(score=1200 - rows.score), outcomes).alerts.message[0]
    assert "Check that the columns" in message and "Recalibrating" not in message


def test_outcomes_of_one_class_are_not_met_with_recalibrating():
    messages = " ".join(costopt.monitor(model(), NEW, ["good"] * len(NEW)).alerts.message)
    assert "Check that the columns and the outcomes" in messages and "Recalibrating" not in messages


def test_a_fault_of_every_weekend_is_not_over_on_a_thursday():
    rows = payments(4000, 5, "2025-07-01", 31)[0]
    found = costopt.monitor(model(), rows.assign(score=rows.score.mask(rows.paid.dt.day_of_week >= 5)), time="paid")
    assert (found.verdict, found.alerts.kind[0], found.alerts.column[0]) == ("act", "empty", "score")


def test_the_summary_quotes_a_period_that_has_enough_outcomes():
    rows = NEW.assign(paid=NEW.paid.mask(NEW.index == 0, pd.Timestamp("2025-09-15")))
    assert "By 1,499 outcomes" in costopt.monitor(model(), rows, LATER, time="paid", every="M").summary


def test_an_absent_time_is_an_alert_whatever_every_is():
    in_time = model(time="paid", ignore=None)
    assert costopt.monitor(in_time, NEW.drop(columns="paid"), every="W").alerts.kind[0] == "absent"


def test_only_oversureness_beyond_two_standard_errors_counts():
    """Each row cost 3 where 2 was foretold. The error of that excess of 1 is 0.1 on 100 rows, and 0.5 on 4."""
    true, foretold = np.full(100, 3.0), np.full(100, 2.0)
    assert oversureness(true, foretold, None, 100) == pytest.approx(1.4)
    assert oversureness(true, foretold, None, 4) == 1
