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
from sklearn.model_selection import KFold
from support import REPOSITORY, quick, run

import costopt
from costopt import CostMatrix, CostSearchCV, MaxRate, MinRecall
from costopt.reporting.monitoring.dating import Dating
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
    if "constraints" in options:  # They come as a tuple, which the cache can take.
        options["constraints"] = list(options["constraints"])
    return quick(COSTS, n_trials=1, search_space=space, **{"ignore": "paid"} | options).fit(X, y).best_estimator_


def test_sound_rows_are_ok_but_not_said_to_be_right():
    monitoring = costopt.monitor(model(), NEW)
    assert monitoring.verdict == "ok"
    assert monitoring.alerts.empty
    assert "Only outcomes can show" in monitoring.summary


def test_a_period_without_outcomes_has_its_rates_and_its_expected_cost():
    line = costopt.monitor(model(), NEW).periods.iloc[0]
    assert line.rows == 1500
    assert line.rate_bad == (model().predict(NEW) == "bad").mean()
    assert np.isnan(line.cost)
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
    monitoring = costopt.monitor(model(), NEW.assign(**change, noise=NEW.noise + 1))
    assert monitoring.verdict == "act"
    assert tuple(monitoring.alerts.loc[0, ["column", "kind"]]) == (column, kind)


def test_a_stuck_value_is_found_by_the_weight_of_its_rows():
    is_stuck = NEW.index % 4 == 0
    rows = NEW.assign(score=NEW.score.mask(is_stuck, 600))
    alerts = costopt.monitor(model(), rows, sample_weight=np.where(is_stuck, 27, 1)).alerts
    assert "'score' has one value in 90" in alerts.message[0]


def test_a_shift_in_a_column_that_it_hardly_uses_is_no_alarm():
    assert costopt.monitor(model(), NEW.assign(noise=NEW.noise + 1)).alerts.empty


def test_rows_that_training_never_had_are_found():
    approved = quick(COSTS, n_trials=1, ignore="paid").fit(X[X.score > 590], y[X.score > 590])
    assert tuple(costopt.monitor(approved, NEW).alerts.loc[0, ["column", "kind"]]) == ("score", "unlike")


@pytest.fixture
def limited():
    return model(constraints=(MaxRate("bad", 0.2), MinRecall("bad", 0.5)))


def test_sound_rows_keep_the_limits(limited):
    assert costopt.monitor(limited, NEW, LATER).verdict == "ok"


def test_a_limit_on_a_rate_is_checked_without_outcomes(limited):
    alerts = costopt.monitor(limited, NEW.assign(score=NEW.score - 40)).alerts
    assert list(alerts.kind) == ["limit", "shift"]
    assert "At most 20%" in alerts.message[0]


def test_a_limit_on_recall_is_checked_by_the_outcomes(limited):
    assert "At least 50%" in " ".join(costopt.monitor(limited, *payments(1500, 3, sign=-1)).alerts.message)


def test_rows_of_no_weight_do_not_count():
    broken = pd.concat([NEW, NEW.assign(score=0)], ignore_index=True)
    assert costopt.monitor(model(), broken, sample_weight=np.repeat([1, 0], 1500)).verdict == "ok"
    assert costopt.monitor(model(), broken, sample_weight=np.repeat([1, 1e-3], 1500)).verdict == "ok"
    assert costopt.monitor(model(), broken).verdict == "act"


def test_outcomes_say_whether_recalibrating_would_do():
    monitoring = costopt.monitor(model(), *DEARER)
    assert monitoring.verdict == "act"
    assert "Recalibrating on these rows" in monitoring.alerts.message[0]


def test_a_periods_costs_are_those_of_its_evaluation():
    monitoring = costopt.monitor(model(), *DEARER)
    evaluation = model().evaluate(*DEARER)
    assert tuple(monitoring.periods.iloc[0][["cost", "cost_low", "cost_high", "baseline_cost"]]) == pytest.approx(
        (evaluation.cost, *evaluation.interval, evaluation.baseline_cost)
    )


def test_recalibrating_ends_the_alarm():
    renewed = model().recalibrate(*DEARER)
    assert costopt.monitor(renewed, *payments(2000, 4, shift=1.3)).verdict == "ok"


def test_a_new_kind_of_bad_row_calls_for_a_new_study():
    # As many are bad as before, and each risk is as true on average, but other people make up the bad ones.
    rows, labels = payments(6000, 3)
    swapped = labels.where(rows.noise < 0, labels.sample(frac=1, random_state=0).to_numpy())
    limited = model(constraints=(MaxRate("bad", 0.3),))
    (message,) = costopt.monitor(limited, rows, swapped).alerts.message
    assert "Run a new study" in message
    assert "Recalibrating" not in message


@pytest.mark.parametrize("time", ["paid", None])
def test_bad_outcomes_that_come_first_are_no_rise(time):
    early = LATER.where((LATER == "bad") | (NEW.paid < "2025-07-12"))
    monitoring = costopt.monitor(model(), NEW, early, time=time, every=time and "M")
    assert monitoring.verdict == "ok"
    settled = model().evaluate(NEW[NEW.paid < "2025-07-12"], LATER[NEW.paid < "2025-07-12"]).cost
    assert monitoring.periods.cost.iloc[0] == pytest.approx(settled if time else np.nan, rel=0.05, nan_ok=True)


def test_a_rise_shows_in_a_random_part_of_the_outcomes():
    some = DEARER[1].where(np.random.default_rng(0).random(3000) < 0.3)
    assert costopt.monitor(model(), DEARER[0], some, time="paid", every="M").verdict == "act"


def test_the_verdict_is_for_the_latest_rows():
    rows = NEW.assign(score=NEW.score.mask(NEW.paid < "2025-07-07"))
    monitoring = costopt.monitor(model(), rows, time="paid", every="W")
    assert monitoring.verdict == "ok"
    assert monitoring.alerts.period[0] == monitoring.periods.index[0]
    assert list(monitoring.periods.index[1:].day) == [7, 14, 21, 28]
    assert monitoring.periods.rows.sum() == 1500


def test_the_verdict_is_for_the_latest_outcomes_though_later_rows_wait():
    late = DEARER[1].where(DEARER[0].paid < "2025-07-16")
    assert costopt.monitor(model(), DEARER[0], late, time="paid", every="W").verdict == "act"


def test_parts_give_the_same_totals_and_keep_few_outcomes():
    watch = Watch(model().__model_parts__(), Dating.without_time(), most_outcomes=2500)
    for _ in range(6):
        watch.add(NEW, LATER, None)
    period = watch.result().periods.iloc[0]
    whole = costopt.monitor(model(), NEW).periods.iloc[0]
    assert (period.rows, period.outcomes, period.judged) == (9000, 9000, 2500)
    assert period.expected_cost == pytest.approx(whole.expected_cost)


def test_the_periods_change_neither_verdict_nor_alerts():
    rows = pd.concat([NEW, DEARER[0].assign(paid=DEARER[0].paid + pd.Timedelta("30D"))])
    labels = [*LATER, *DEARER[1]]
    by_day, by_month = (costopt.monitor(model(), rows, labels, time="paid", every=every) for every in "DM")
    assert by_day.verdict == "act"
    assert list(by_day.alerts.message) == list(by_month.alerts.message)
    assert re.match("Since 2025-0(7-(29|3)|8-0[123])", by_day.alerts.message.item())


def test_outcomes_of_a_broken_feed_say_nothing_of_the_model():
    rows, labels = payments(6000, 6, "2025-07-01", 30)
    broken = rows.assign(score=rows.score.mask(rows.paid.between("2025-07-08", "2025-07-18"), 900))
    monitoring = costopt.monitor(model(), broken, labels, time="paid", every="D")
    assert monitoring.verdict == "ok"
    assert monitoring.alerts.column.item() == "score"
    assert monitoring.alerts.message.item().startswith(("2025-07-07 to 2025-07-1", "2025-07-08 to 2025-07-1"))


def test_only_the_approved_rows_get_an_outcome():
    for (rows, labels), verdict in (((NEW, LATER), "ok"), (DEARER, "act")):
        is_approved = model().predict(rows) == "good"
        monitoring = costopt.monitor(model(), rows, labels.where(is_approved))
        assert monitoring.verdict == verdict
        assert "Rows that got 'bad' have no outcomes" in monitoring.summary
        assert monitoring.periods.judged.item() == is_approved.sum()
        assert np.isnan(monitoring.periods.baseline_cost.item())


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
    monitoring = costopt.monitor(model(time="paid"), rows, labels)
    assert (monitoring.verdict, monitoring.alerts.kind[0]) == (verdict, kind)
    assert len(monitoring.periods) <= 6


def test_a_period_with_no_rows_is_shown(no_pictures):
    monitoring = costopt.monitor(model(), NEW[~NEW.paid.between("2025-07-07", "2025-07-14")], time="paid", every="W")
    monitoring.report("r.html")
    assert monitoring.periods.rows.iloc[1] == 0
    assert "no cases" in Path("r.html").read_text("utf-8")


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
        monitoring = costopt.monitor(fitted, rows.assign(extra=spoil(rows.extra)))
    assert (monitoring.verdict, monitoring.alerts.column[0]) == ("act", "extra")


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
    assert thinned.verdict == "ok"
    assert "Pass their weights" in thinned.summary
    assert costopt.monitor(fitted, NEW, LATER).verdict == "ok"
    assert costopt.monitor(fitted, *DEARER).verdict == "act"


def test_the_record_is_saved():
    model().save("m")
    broken = NEW.assign(amount=NEW.amount / 100)
    assert costopt.monitor(costopt.load("m"), broken).alerts.equals(costopt.monitor(model(), broken).alerts)


@pytest.fixture
def old():
    return costopt.CostModel(replace(model().__model_parts__(), profile=None, recipe=None))


def test_an_old_model_says_that_it_has_no_record_and_still_finds_an_empty_column(old):
    monitoring = costopt.monitor(old, NEW.assign(score=np.nan))
    assert "no record of its training" in monitoring.summary
    assert monitoring.alerts.column[0] == "score"


def test_an_old_model_is_renewed_with_a_warning(old):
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


def test_predict_is_silent_on_few_rows_an_unused_column_or_one_filled_cell():
    with warnings.catch_warnings(action="error"):
        model().predict(NEW[:99].assign(score=np.nan))
        model().predict(NEW.assign(noise=np.nan, score=NEW.score.mask(NEW.index < 1499)))


def test_base_rates_are_refused_where_more_than_the_mix_has_changed():
    with pytest.raises(ValueError, match="More than the mix of classes has changed"):
        model().estimate_base_rates(NEW.assign(score=550))


def test_base_rates_follow_a_richer_mix():
    richer = NEW[(LATER == "bad") | (NEW.index % 3 == 0)]
    for fitted in (model(), model().with_base_rates({"bad": 0.5})):
        assert fitted.estimate_base_rates(richer)["bad"] == pytest.approx(
            (LATER[richer.index] == "bad").mean(), abs=0.05
        )


def test_base_rates_stay_where_the_rows_show_no_clear_change():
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
    loaded = costopt.load("m")
    search = CostSearchCV.from_model(loaded, tracking=False, verbose=0, n_jobs=1)
    assert {name: getattr(search, name) for name in options} == options
    assert pd.Timedelta(search.label_delay) == pd.Timedelta("2D")
    assert np.array_equal(search.fit(X, y).predict_proba(NEW), loaded.predict_proba(NEW))


def test_an_option_that_a_model_cannot_keep_must_be_given_again():
    search = quick(COSTS, n_trials=1, estimator=LogisticRegression(C=3), cv=KFold(2)).fit(X[["amount"]], y)
    with pytest.raises(ValueError, match="had as 'cv'. Pass them again"):
        CostSearchCV.from_model(search)
    assert CostSearchCV.from_model(search, cv=2).estimator.C == 3


def test_compare_by_segment():
    table = costopt.compare({"none": ["good"] * 1500, "model": model()}, NEW, LATER, by="channel")
    web = NEW.channel == "web"
    assert table.cost["web", "model"] == model().evaluate(NEW[web], LATER[web]).cost
    assert table.cost["web", "none"] == pytest.approx(5 * (LATER[web] == "bad").mean())
    assert table.rows["web", "none"] == web.sum()


def test_an_allocation_can_be_evaluated():
    taken = model().allocate(NEW, {"bad": 50})
    assert model().evaluate(NEW, LATER, decisions=taken).cost == costopt.mean_cost(LATER, taken, COSTS)


def test_a_report_on_dated_rows_shows_their_own_periods(no_pictures):
    timed = model(time="paid")
    rows = payments(2000, 5, "2026-01-01", 90)
    timed.report("r.html", *rows)
    page = Path("r.html").read_text("utf-8")
    periods = costopt.monitor(timed, *rows)
    assert len(periods.spans) == 3
    assert all(span in page for span in periods.spans)
    assert "2025-" not in page.split("base64")[0]


def test_a_report_on_the_rows_of_one_period_says_so(no_pictures):
    rows, labels = payments(2000, 5, "2026-01-01", 90)
    model(time="paid").report("r.html", rows[:300], labels[:300])
    assert "There is only one period" in Path("r.html").read_text("utf-8")


@pytest.fixture
def saved():
    model(time="paid").save("model")
    return "model"


def weekly_json(path, rows):
    rows.to_csv("rows.csv", index=False)
    return json.loads(run("monitor", path, "rows.csv", "--every", "W", "--json").stdout)


def test_the_command_reads_gaps_as_unknown(saved):
    printed = weekly_json(saved, NEW.assign(outcome=LATER.where(NEW.paid < "2025-07-20")))
    assert printed["verdict"] == "ok"
    assert [period["cost"] is None for period in printed["periods"]] == [False, False, False, True, True]


def test_the_command_reads_headers_in_any_case(saved):
    rows = NEW.assign(outcome=LATER.where(NEW.paid < "2025-07-20"))
    assert weekly_json(saved, rows.rename(columns=str.upper)) == weekly_json(saved, rows)


def test_the_command_names_an_absent_column(saved):
    NEW.drop(columns="score").to_csv("lacking.csv", index=False)
    assert "'score' is absent" in run("monitor", saved, "lacking.csv").stdout


def test_the_command_exits_with_3_on_new_levels_and_does_not_quote_them(saved, no_pictures):
    NEW.assign(channel="<b>x</b>").to_csv("broken.csv", index=False)
    broken = run("monitor", saved, "broken.csv", "--report", "r.html")
    assert broken.exit_code == 3
    assert "new levels" in broken.stdout
    assert "x</b>" not in broken.stdout
    assert "x&lt;" not in Path("r.html").read_text("utf-8")


def test_tune_like_takes_the_costs_and_the_columns_roles():
    X.assign(outcome=y, w=1 + X.index % 2).to_csv("old.csv", index=False)
    flags = "--target outcome --positive bad --fn 5 --fp 1 --time paid --label-delay 2D --weights w --ignore noise"
    run("tune", "old.csv", *flags.split(), "--max-rate", "bad=0.3", "--trials", "1", "--no-tracking", "--out", "a")
    X.assign(outcome=y, w=2, added=y).to_csv("new.csv", index=False)
    run("tune", "new.csv", "--like", "a", "--no-tracking", "--out", "b")
    old, new = (costopt.load(name).__model_parts__() for name in "ab")
    assert new.recipe == old.recipe.with_options(ignore=["noise", "w", "added"])
    assert new.constraints == old.constraints
    assert new.schema.inputs.features == old.schema.inputs.features


@pytest.mark.slow
def test_the_manuals_payments_call_for_action_by_the_end_of_october():
    rows = pd.read_csv(REPOSITORY / "studies" / "data" / "payments.csv.gz")
    outcome = rows.pop("outcome")
    past = rows.paid < "2025-07"
    costs = CostMatrix.binary("fraud", fn="amount", fp=5, tp=5)
    search = quick(costs, n_trials=2, time="paid", label_delay="14D", ignore="rule_said").fit(rows[past], outcome[past])
    for end, late, verdict in (("2025-08", "2025-07-18", "ok"), ("2025-11", "2025-10-18", "act")):
        since = rows[~past & (rows.paid < end)]
        assert costopt.monitor(search, since, outcome[since.index].where(since.paid < late)).verdict == verdict


def has_cost_alert(monitoring):
    return monitoring.verdict == "act" and "cost" in set(monitoring.alerts.kind)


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
    monitoring = costopt.monitor(model(), rows, outcomes.where(is_heard))
    assert monitoring.verdict == "ok"
    assert not monitoring.periods.judged.any()


def test_a_flipped_column_that_looks_as_before_is_not_met_with_recalibrating():
    rows, outcomes = payments(3000, 4)
    message = costopt.monitor(model(), rows.assign(score=1200 - rows.score), outcomes).alerts.message[0]
    assert "Check that the columns" in message
    assert "Recalibrating" not in message


def test_outcomes_of_one_class_are_not_met_with_recalibrating():
    messages = " ".join(costopt.monitor(model(), NEW, ["good"] * len(NEW)).alerts.message)
    assert "Check that the columns and the outcomes" in messages
    assert "Recalibrating" not in messages


def test_a_fault_of_every_weekend_is_not_over_on_a_thursday():
    rows = payments(4000, 5, "2025-07-01", 31)[0]
    monitoring = costopt.monitor(
        model(), rows.assign(score=rows.score.mask(rows.paid.dt.day_of_week >= 5)), time="paid"
    )
    assert (monitoring.verdict, monitoring.alerts.kind[0], monitoring.alerts.column[0]) == ("act", "empty", "score")


def test_the_summary_quotes_a_period_that_has_enough_outcomes():
    rows = NEW.assign(paid=NEW.paid.mask(NEW.index == 0, pd.Timestamp("2025-09-15")))
    assert "By 1,499 outcomes" in costopt.monitor(model(), rows, LATER, time="paid", every="M").summary


def test_an_absent_time_is_an_alert_whatever_every_is():
    in_time = model(time="paid", ignore=None)
    assert costopt.monitor(in_time, NEW.drop(columns="paid"), every="W").alerts.kind[0] == "absent"


@cache
def model_of_an_array(position):
    """A model of 600 rows of an array whose time is in the column at this position, and 300 later rows."""
    rows = np.insert(X[["score", "amount"]].to_numpy()[:900], position, np.arange(900), axis=1)
    search = quick(COSTS, n_trials=1, time=position, label_delay=10, search_space={"features": "plain"})
    return search.fit(rows[:600], y[:600]).best_estimator_, rows[600:]


@pytest.mark.parametrize("position", [0, 1])
def test_a_time_column_that_is_named_by_its_position_dates_new_rows(position):
    fitted, new_rows = model_of_an_array(position)
    assert costopt.monitor(fitted, new_rows, every=100).periods.rows.to_dict() == {600: 100, 700: 100, 800: 100}


def test_renewing_with_the_first_column_as_the_time_keeps_the_delay():
    fitted, _ = model_of_an_array(0)
    assert CostSearchCV.from_model(fitted, time=0).label_delay == 10
