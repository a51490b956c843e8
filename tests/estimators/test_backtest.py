import json
from contextlib import chdir
from types import SimpleNamespace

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
    beginnings = period_starts(Timeline.of(table, column, None), every, start)
    return [str(beginning) for beginning in column.shown(beginnings)]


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


BY_AMOUNT = CostMatrix.binary("bad", fn="amount", fp=1)
ORDER = np.random.default_rng(0).permutation(len(y))
SHUFFLED = (X.iloc[ORDER], y.iloc[ORDER], (1.0 + np.arange(len(y)) % 3)[ORDER])


def rows_between(first, end):
    """X, y and the weights of the shuffled rows, from the first day up to the end."""
    is_within = SHUFFLED[0].day.between(first, end, inclusive="left").to_numpy()
    return tuple(values[is_within] for values in SHUFFLED)


def todays_rule(table):
    return np.where(table.debt > 0, "bad", "good")


LAST_QUARTER = rows_between("2024-10-01", "2025")


@pytest.fixture(scope="module")
def delayed():
    return timed(BY_AMOUNT, n_trials=2, label_delay="20D")


@pytest.fixture(scope="module")
def two_quarters(delayed):
    table, labels, weights = SHUFFLED
    return costopt.backtest(
        delayed, table, labels, **QUARTERS, renew=RENEWALS, incumbent=todays_rule(table), sample_weight=weights
    )


@pytest.fixture(scope="module")
def last_quarter(two_quarters):
    return two_quarters[4:].set_index("renew")


@pytest.fixture(scope="module")
def by_hand(delayed):
    """The last quarter's model under each way of renewing. Outcomes are known until 20 days before each quarter."""
    first = clone(delayed).fit(*rows_between("2024", "2024-06-11"))
    return {
        "never": first,
        "recalibrate": first.recalibrate(*rows_between("2024-06-11", "2024-09-11")),
        "refit": timed(BY_AMOUNT, start_from=first, label_delay="20D").fit(*rows_between("2024", "2024-09-11")),
        "search": clone(delayed).fit(*rows_between("2024", "2024-09-11")),
    }


@pytest.mark.usefixtures("two_quarters")
def test_the_search_is_left_unchanged(delayed):
    assert not hasattr(delayed, "study_")
    assert delayed.get_params()["n_trials"] == 2


def test_there_is_a_line_for_each_period_and_renewal(two_quarters):
    assert two_quarters.period.astype(str).tolist() == ["2024-07-01"] * 4 + ["2024-10-01"] * 4


def test_every_renewal_begins_with_the_same_model(two_quarters, by_hand):
    cost = -by_hand["never"].score(*rows_between("2024-07-01", "2024-10-01"))
    assert two_quarters.cost[:4].tolist() == pytest.approx([cost] * 4)


@pytest.mark.parametrize("renew", RENEWALS)
def test_a_renewal_costs_what_its_model_made_by_hand_does(last_quarter, by_hand, renew):
    assert last_quarter.cost[renew] == pytest.approx(-by_hand[renew].score(*LAST_QUARTER))


def test_a_refitted_model_has_a_new_estimate(last_quarter, by_hand):
    assert last_quarter.estimate_high["refit"] == by_hand["refit"].estimated_cost_.high
    assert last_quarter.estimate_high["refit"] != last_quarter.estimate_high["never"]


def test_a_line_has_its_periods_rows_and_weight(last_quarter):
    line = last_quarter.loc["search"]
    assert (line.rows, line.weight) == (182, LAST_QUARTER[2].sum())


def test_the_baseline_is_that_of_an_evaluation(last_quarter, by_hand):
    baseline = by_hand["search"].evaluate(*LAST_QUARTER).baseline_cost
    assert last_quarter.baseline_cost["search"] == pytest.approx(baseline)


def test_the_incumbent_is_costed_on_the_same_rows(last_quarter):
    table, labels, weights = LAST_QUARTER
    cost = costopt.mean_cost(labels, todays_rule(table), BY_AMOUNT, X=table, sample_weight=weights)
    assert last_quarter.incumbent_cost["search"] == pytest.approx(cost)


def test_an_unknown_decision_of_the_incumbent_is_set_against_the_actions():
    with pytest.raises(ValueError, match="lacks: 'hold'. Its actions are"):
        costopt.backtest(timed(), X, y, incumbent=["hold"] * len(y))


def test_the_mean_over_periods_is_the_cost_of_all_their_rows(two_quarters, by_hand):
    cost = -by_hand["never"].score(*rows_between("2024-07-01", "2025"))
    assert mean_costs(two_quarters)["never"] == pytest.approx(cost)


@pytest.mark.parametrize("options", [{}, {"constraints": [MaxRate("bad", 0.4)]}])
def test_nothing_from_a_period_or_the_delay_before_it_reaches_its_model(monkeypatch, options):
    predict = CostModel.predict
    seen = []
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


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """What the command gave in one folder: refused for want of --time, then tracked, then untracked with --json."""
    flags = ["backtest", "rows.csv", "--target", "outcome", "--positive", "bad", "--fn", 5, "--fp", 1, "--trials", 1]
    flags += ["--seed", 0, "--jobs", 1, "--every", "Q", "--start", "2024-07-01", "--incumbent", "today"]
    timed_flags = [*flags, "--time", "day", "--renew", "never", "--renew", "recalibrate"]
    folder = tmp_path_factory.mktemp("command")
    with chdir(folder):
        X.assign(outcome=y, today=todays_rule(X)).to_csv("rows.csv", index=False)
        without_time = run(*flags)
        tracked = run(*timed_flags, "--out", "table.csv", "--plot", "plot.svg")
        assert tracked.exit_code == 0, tracked.stderr
        return SimpleNamespace(
            without_time=without_time,
            tracked=tracked,
            untracked=run(*timed_flags, "--no-tracking", "--json"),
            table=pd.read_csv("table.csv"),
            plot=folder / "plot.svg",
            client=mlflow_client(),
        )


def test_the_command_needs_a_time_column(command):
    assert "needs --time" in command.without_time.stderr


def test_the_command_sums_up_the_periods(command):
    assert "Over all the periods: never" in command.tracked.stdout, command.tracked.stderr


def test_the_command_writes_the_costs_that_python_gives(command):
    same = costopt.backtest(timed(search_space=None, cv=5), X, y, **QUARTERS, renew=["never", "recalibrate"])
    assert command.table.cost.tolist() == pytest.approx(same.cost.tolist())


def test_the_command_plots_the_incumbent(command):
    assert "today's decisions" in command.plot.read_text()


def test_the_commands_json_agrees_with_its_table(command):
    assert json.loads(command.untracked.stdout)[3]["cost"] == pytest.approx(command.table.cost[3])


def test_the_command_is_one_run_in_mlflow(command):
    client = command.client
    (logged,) = all_runs(client)
    history = client.get_metric_history(logged.info.run_id, "cost_recalibrate")
    costs = command.table.cost
    assert {metric.step: metric.value for metric in history} == pytest.approx({0: costs[1], 1: costs[3]})
    assert logged.info.status == "FINISHED"
    assert logged.data.params["every"] == "Q"
    assert [file.path for file in client.list_artifacts(logged.info.run_id)] == ["backtest.csv", "backtest.png"]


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
