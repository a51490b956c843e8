import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from support import COSTS, all_runs, free_port, loans, mlflow_client, quick, run

import costopt
from costopt import CostMatrix, MaxRate, MinPrecision, MinRecall
from costopt.api.cost_model import CostModel
from costopt.data.periods import period_starts
from costopt.data.timeline import TimeColumn, Timeline
from costopt.reporting.savings import RENEWALS, mean_costs

X, y = loans(730)
X = X.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(730) // 2, "D"))
QUARTERS = {"every": "Q", "start": "2024-07-01"}


def timed(costs=COSTS, **options):
    return quick(costs, **{"time": "day", "n_trials": 1, "search_space": {"n_estimators": 10}} | options)


def starts(times, every=None, start=None):
    table = pd.DataFrame({"when": times})
    column = TimeColumn.of(table, "when", None)
    return [str(one) for one in column.shown(period_starts(Timeline.of(table, column, None), every, start))]


def test_periods_of_numbers():
    assert starts(np.arange(24)) == ["12.0", "14.0", "16.0", "18.0", "20.0", "22.0"]
    assert starts(np.arange(24), start=6) == ["6.0", "9.0", "12.0", "15.0", "18.0", "21.0"]
    assert starts([-9, -3, -2, 0, 9], every=2.5, start=-3) == ["-3.0", "-0.5", "7.0"]


@pytest.mark.parametrize("every", ["M", "ME", "MS", pd.offsets.MonthBegin()])
def test_a_month_is_a_whole_month_in_the_columns_zone(every):
    days = pd.date_range("2024-01-05", "2024-04-20", freq="D", tz="Europe/Berlin")
    assert starts(days, every) == ["2024-03-01 00:00:00+01:00", "2024-04-01 00:00:00+02:00"]
    assert starts(days, every, "2024-03-15") == ["2024-03-15 00:00:00+01:00", "2024-04-01 00:00:00+02:00"]


def test_weeks_begin_on_monday_and_fixed_lengths_at_the_start():
    days = pd.date_range("2024-01-01", "2024-01-28")
    assert starts(days, "W") == ["2024-01-15 00:00:00", "2024-01-22 00:00:00"]
    assert starts(days, "10D", "2024-01-10 06:00") == ["2024-01-10 06:00:00", "2024-01-20 06:00:00"]


def test_the_table_equals_the_same_work_done_by_hand():
    costs, weights = CostMatrix.binary("bad", fn="amount", fp=1), 1.0 + np.arange(len(y)) % 3
    today, search = np.where(X.debt > 0, "bad", "good"), timed(costs, n_trials=2, label_delay="20D")
    order = np.random.default_rng(0).permutation(len(y))
    X_, y_, today_, weights_ = X.iloc[order], y.iloc[order], today[order], weights[order]
    table = costopt.backtest(search, X_, y_, **QUARTERS, renew=RENEWALS, incumbent=today_, sample_weight=weights_)
    assert not hasattr(search, "study_")
    assert search.get_params()["n_trials"] == 2

    def rows(first, end):
        chosen = X_.day.between(first, end, inclusive="left").to_numpy()
        return X_[chosen], y_[chosen], weights_[chosen]

    first, last = clone(search).fit(*rows("2024", "2024-06-11")), rows("2024-10-01", "2025")
    models = {
        "never": first,
        "recalibrate": first.recalibrate(*rows("2024-06-11", "2024-09-11")),
        "refit": timed(costs, start_from=first, label_delay="20D").fit(*rows("2024", "2024-09-11")),
        "search": clone(search).fit(*rows("2024", "2024-09-11")),
    }
    assert table.period.astype(str).tolist() == ["2024-07-01"] * 4 + ["2024-10-01"] * 4
    assert table.cost[:4].tolist() == pytest.approx([-first.score(*rows("2024-07-01", "2024-10-01"))] * 4)
    last_quarter = table[4:].set_index("renew")
    assert last_quarter.cost.to_dict() == pytest.approx({name: -model.score(*last) for name, model in models.items()})
    assert (
        last_quarter.estimate_high["refit"]
        == models["refit"].estimated_cost_.high
        != last_quarter.estimate_high["never"]
    )
    line, today = last_quarter.loc["search"], np.where(last[0].debt > 0, "bad", "good")
    assert (line.rows, line.weight) == (182, last[2].sum())
    assert line.baseline_cost == pytest.approx(models["search"].evaluate(*last).baseline_cost)
    assert line.incumbent_cost == pytest.approx(
        costopt.mean_cost(last[1], today, costs, X=last[0], sample_weight=last[2])
    )
    assert mean_costs(table)["never"] == pytest.approx(-first.score(*rows("2024-07-01", "2025")))


@pytest.mark.parametrize("options", [{}, {"constraints": [MaxRate("bad", 0.4)]}])
def test_nothing_from_a_period_or_the_delay_before_it_reaches_its_model(monkeypatch, options):
    predict, seen = CostModel.predict, []
    monkeypatch.setattr(CostModel, "predict", lambda self, X: seen.append(self.predict_proba(X)) or predict(self, X))

    def last_period(spoilt_from):
        labels = y.where(X.day < spoilt_from, y.map({"bad": "good", "good": "bad"}))
        # Even a search that was fitted on the spoilt labels gives only its options.
        search = timed(label_delay="20D", **options).fit(X, labels)
        table = costopt.backtest(search, X, labels, **QUARTERS, renew=RENEWALS)
        return np.array(seen[-4:]), table.estimate.tolist()

    (proba, estimates), spoilt, known = map(last_period, ("2025", "2024-09-11", "2024-09-10"))
    np.testing.assert_array_equal(proba, spoilt[0])
    assert estimates == spoilt[1]
    assert (proba != known[0]).any(axis=(1, 2)).tolist() == [False, True, True, True]


def test_a_renewal_that_cannot_meet_the_limits_keeps_the_old_model():
    labels = y.where((X.day < "2024-07-01") | (X.index % 90 == 0), "good")
    search = timed(constraints=[MinRecall("bad", 0.9), MinPrecision("bad", 0.3)])
    with pytest.warns(UserWarning, match="the old model also decides the period of 2024-10-01"):
        table = costopt.backtest(search, X, labels, **QUARTERS, renew=["never", "recalibrate"])
    assert table.cost[2] == table.cost[3]


def test_the_baseline_is_the_decision_that_was_cheapest_before_the_period():
    changed = np.where(np.arange(len(y)) % np.where(X.day < "2024-10-01", 20, 2) == 0, "bad", "good")
    table = costopt.backtest(timed(), X, changed, every="Q", start="2024-10-01", renew="never")
    assert table.baseline_cost.tolist() == [5 / 2]  # Always "bad" would have cost 1 / 2.


def test_outcomes_of_one_class_wait_to_be_recalibrated_on():
    labels = y.where(X.day.dt.month != 10, "good")
    table = costopt.backtest(timed(), X, labels, every="M", start="2024-10-01", renew="recalibrate")
    month = {
        number: (X[X.day.dt.month.isin(number)], labels[X.day.dt.month.isin(number)])
        for number in (range(10), (11,), (10, 11), (12,))
    }
    first = timed().fit(*month[range(10)])
    wanted = -first.score(*month[11,]), -first.recalibrate(*month[10, 11]).score(*month[12,])
    assert tuple(table.cost[1:]) == pytest.approx(wanted)


def test_the_command_and_its_one_run_in_mlflow():
    X.assign(outcome=y, today=np.where(X.debt > 0, "bad", "good")).to_csv("rows.csv", index=False)
    flags = ["backtest", "rows.csv", "--target", "outcome", "--positive", "bad", "--fn", 5, "--fp", 1, "--trials", 1]
    flags += ["--seed", 0, "--jobs", 1, "--every", "Q", "--start", "2024-07-01", "--incumbent", "today"]
    assert "needs --time" in run(*flags).stderr
    flags += ["--time", "day", "--renew", "never", "--renew", "recalibrate"]
    done = run(*flags, "--out", "table.csv", "--plot", "plot.svg")
    assert done.exit_code == 0 and "Over all the periods: never" in done.stdout, done.stderr
    table = pd.read_csv("table.csv")
    same = costopt.backtest(timed(search_space=None, cv=5), X, y, **QUARTERS, renew=["never", "recalibrate"])
    assert table.cost.tolist() == pytest.approx(same.cost.tolist())
    assert "today's decisions" in Path("plot.svg").read_text()
    assert json.loads(run(*flags, "--no-tracking", "--json").stdout)[3]["cost"] == pytest.approx(table.cost[3])
    (logged,) = all_runs(client := mlflow_client())
    history = client.get_metric_history(logged.info.run_id, "cost_recalibrate")
    assert {one.step: one.value for one in history} == pytest.approx({0: table.cost[1], 1: table.cost[3]})
    assert logged.info.status == "FINISHED" and logged.data.params["every"] == "Q"
    assert [one.path for one in client.list_artifacts(logged.info.run_id)] == ["backtest.csv", "backtest.png"]


@pytest.mark.usefixtures("no_pictures")
def test_a_server_that_is_down_costs_only_a_warning(monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.warns(UserWarning, match="did not record this backtest"):
        table = costopt.backtest(timed(tracking=f"http://127.0.0.1:{free_port()}"), X, y, **QUARTERS, renew="never")
    assert len(table) == 2


@pytest.mark.parametrize(
    ("search", "options", "message"),
    [
        (quick(), {}, "needs a search with time"),
        (timed(), {"renew": "always"}, "renew must be one of"),
        (timed(), {"every": 30}, "holds dates. Give a frequency"),
        (timed(), {"every": "1ms"}, "too short"),
        (timed(time="amount"), {"every": "M"}, "a number in that unit"),
        (timed(), {"start": "01/07/2024"}, "with the year first"),
        (timed(), {"start": "2025-02-01"}, "the rows run from 2024-01-01"),
        (timed(label_delay="200D"), {}, "rows with a known outcome before it"),
        (timed(strategy="metacost"), {"renew": "recalibrate"}, "MetaCost"),
    ],
)
def test_refusals(search, options, message):
    with pytest.raises(ValueError, match=message):
        costopt.backtest(search, X, y, **options)


def test_an_incumbent_that_trained_on_the_judged_rows_is_refused():
    X, y = loans(600)
    X = X.assign(day=np.arange(600))
    search = quick(n_trials=1, cv=2, time="day", ignore="day")
    with pytest.raises(ValueError, match="200 of these 200 rows are among those that the incumbent was trained on"):
        costopt.backtest(search, X, y, every=100, start=400, incumbent=clone(search).fit(X, y))
    assert len(costopt.backtest(search, X, y, every=200, start=400, incumbent=clone(search).fit(X[:400], y[:400])))
