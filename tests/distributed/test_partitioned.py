"""Dask DataFrames, on a real cluster. The samples are made small, so that a small table is a large one."""

import gc
import json
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit
from sklearn.preprocessing import StandardScaler
from support import (
    COSTS,
    GRADE_COSTS,
    REVIEW_COSTS,
    assert_mirrored,
    finish,
    graded,
    loans,
    mlflow_client,
    quick,
    risk,
    run,
    start_python,
    wait_until,
)

import costopt
from costopt import Column, CostMatrix
from costopt.reporting.decided_rows import result_in

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow
FEATURES = ["income", "debt", "region", "amount"]
EVERY_ROW = {"subsample": 1.0, "max_bin": 256}
FEW_ROUNDS = {"n_estimators": 20, "eta": 0.3}


@pytest.fixture(scope="module")
def client():
    from costopt.cli.cluster import cluster_client

    with cluster_client("local", 2) as own:
        yield own


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr("costopt.distributed.samples.MOST_SEARCHED", 3_000)
    monkeypatch.setattr("costopt.distributed.samples.MOST_HELD", 8_000)


def table_of(n=40_000, seed=0):
    X, y = loans(n, seed)
    return X.assign(outcome=y)


def as_files(table, n_files=6, folder="rows"):
    """With an empty file in the middle."""
    Path(folder).mkdir()
    pieces = [table.iloc[rows] for rows in np.array_split(np.arange(len(table)), n_files)]
    for number, piece in enumerate([*pieces[:2], table.iloc[:0], *pieces[2:]]):
        piece.to_parquet(f"{folder}/part.{number}.parquet", index=False)
    return dd.read_parquet(Path(folder).resolve())


def fit(client, rows, costs=COSTS, features=FEATURES, weights=None, groups=None, **options):
    return quick(costs, client=client, **options).fit(rows[features], rows.outcome, weights, groups)


def coarse_table(n, seed=0):
    """Each value gets a bin of its own, so with EVERY_ROW the model is the same whichever worker has which rows."""
    X = loans(n, seed)[0].round(1)
    return X.assign(outcome=np.where(np.random.default_rng([seed, 1]).random(n) < risk(X), "bad", "good"))


def assert_within_estimate(search, cost):
    found = search.estimated_cost_
    assert found.low < cost < found.high < found.low + 0.15 * cost


@pytest.mark.long
def test_files_sorted_by_label_give_a_model_as_cheap_and_an_estimate_that_holds(client, capsys, no_pictures):
    rows = as_files(coarse_table(80_000).sort_values("outcome"))
    search = fit(client, rows, tracking=True, verbose=1, study_name="s", search_space=EVERY_ROW)
    X = coarse_table(100_000, 1)[FEATURES]
    chance = risk(X)
    cost = np.where(search.predict(X) == "bad", 1 - chance, 5 * chance).mean()
    assert cost < 1.01 * np.minimum(1 - chance, 5 * chance).mean()
    assert_within_estimate(search, cost)
    assert np.abs(search.predict_proba(X)[:, 0] - chance).mean() < 0.025
    counts = search.__study_result__().partitioned
    assert counts.whole == 80_000 and 2_700 < counts.searched < 3_300 and 67_000 < counts.trained < 72_000
    assert "Estimated cost per row: " in (printed := capsys.readouterr().out) and "Rows: 80,000; searched on" in printed
    assert assert_mirrored(search.study_, mlflow_client()).data.params["rows"] == "80000"
    search.best_estimator_.save("model")
    X.head(50).to_parquet("new.parquet")
    without_dask = (
        "import sys; sys.modules['dask'] = sys.modules['distributed'] = None; import costopt, pandas; "
        "print(*costopt.load('model').predict(pandas.read_parquet('new.parquet')))"
    )
    assert finish(start_python(without_dask))[0].split() == list(search.predict(X.head(50)))
    assert list(costopt.load(search.model_uri_).predict(X.head(50))) == list(search.predict(X.head(50)))


def test_both_samples_are_weighted_back_to_the_tables_mix(client):
    """Each customer has one bad row in ten, and so has any set of them. With nothing to learn, each is a mistake."""
    number = np.arange(20_000)
    table = pd.DataFrame({"debt": 0.0, "outcome": np.where(number % 10, "good", "bad"), "customer": number // 10})
    rows = dd.from_pandas(table.assign(weight=np.where(number % 10, 1.0, 2.0)), npartitions=2)
    even = CostMatrix.binary("bad", fn=1, fp=1)
    search = fit(client, rows, even, ["debt"], rows.weight, rows.customer, n_trials=1, search_space=FEW_ROUNDS)
    assert search.best_cost_ == pytest.approx(2 / 11) and search.estimated_cost_.value == pytest.approx(2 / 11)


def test_a_table_no_larger_than_the_sample_gets_an_ordinary_study(client):
    table = table_of(900)
    np.testing.assert_array_equal(
        fit(client, as_files(table)).predict_proba(table), fit(client, table).predict_proba(table)
    )


def test_an_address_will_do_where_there_is_no_default_client(client):
    as_files(table_of(10_000))
    code = (
        "import sys, dask.dataframe as dd, pathlib, support, costopt.distributed.samples as samples; "
        "samples.MOST_SEARCHED = 3000; rows = dd.read_parquet(pathlib.Path('rows').resolve()); "
        "search = support.quick(client=sys.argv[1], n_trials=1, search_space={'n_estimators': 2}); "
        "print(search.fit(rows.drop(columns='outcome'), rows.outcome).__study_result__().partitioned.whole)"
    )
    assert finish(start_python(code, client.scheduler.address))[0] == "10000\n"


@pytest.mark.long
def test_what_only_the_last_rows_hold_is_in_the_schema(client):
    X, y = graded(30_000)
    late = np.arange(len(X)) >= len(X) - 600
    table = X.assign(
        outcome=y.replace("high", "mid").mask(late, "high"),
        shop=np.where(late, "new", np.where(X.a > 0, "x", "y")),
        kind=pd.Categorical(np.where(X.b > 0, 1, 2)),
        code=(X.c > 0).astype(int).astype(str),
        price=(np.arange(len(X)) % 100).astype(str),
        note=np.nan,
    )
    table.loc[len(X) - 2 :, ["shop", "code", "price", "note"]] = ["twice", "A7", "ask", 3.0]
    names = [name for name in table if name != "outcome"]
    every_cell = FEW_ROUNDS | EVERY_ROW | {"colsample_bynode": 1.0}  # Samples depend on which worker has which rows.
    with pytest.warns(UserWarning, match="'ask' counts as missing"):
        search = fit(
            client, dd.from_pandas(table, npartitions=50), GRADE_COSTS, names, n_trials=1, search_space=every_cell
        )
    read = search.best_estimator_.input_schema_.by_name
    assert (read["shop"].levels, read["code"].levels) == (("new", "twice", "x", "y"), ("0", "1", "A7"))
    assert [read[name].kind for name in ("kind", "price", "note")] == ["category", "number", "number"]
    assert set(search.predict(table[late].head(500))) == {"high"}
    assert (search.predict(table[~late]) == "high").mean() < 0.01


def test_row_costs_weights_and_constraints_hold_on_new_rows(client):
    costs = CostMatrix.binary("bad", fn=costopt.Formula("amount * lgd"), fp=1, assume={"lgd": (0.5, 1, 2)})
    table, new = coarse_table(80_000), coarse_table(100_000, 1)
    for one in (table, new):
        one["weight"] = np.where(one.outcome == "bad", 0.5, 2.0) * (one.region != "east")
    rows = as_files(table.sort_values("weight"))
    limit = [costopt.MinRecall("bad", 0.8)]
    search = fit(client, rows, costs, weights=rows.weight, constraints=limit, search_space=EVERY_ROW)
    found = search.evaluate(new, new.outcome, new.weight)
    assert found.recall["bad"] == pytest.approx(0.8, abs=0.03)
    assert found.class_shares.expected["bad"] == pytest.approx(found.class_shares.observed["bad"], rel=0.1)
    assert_within_estimate(search, found.cost)
    result = search.__study_result__()
    assert result.cost_columns["amount"].tolist() == result.sample.costs[:, 0, 1].tolist()


def test_no_group_or_copy_is_both_trained_on_and_held_out(client):
    """A customer's rows are copies with a random label, which can be learnt by heart and never foretold."""
    random = np.random.default_rng(0)
    customers = table_of(800).assign(outcome=random.choice(["bad", "good"], 800), customer=np.arange(800))
    rows = as_files(customers.sample(30_000, replace=True, random_state=0))
    even, deep = CostMatrix.binary("bad", fn=1, fp=1), {"max_depth": 10, "n_estimators": 60, "eta": 0.3}
    unasked, grouped = (
        fit(client, rows, even, groups=groups, search_space=deep, n_trials=1) for groups in (None, rows.customer)
    )
    assert min(unasked.estimated_cost_.value, grouped.estimated_cost_.value) > 0.35


def drifting():
    """In the last sixth, debt means the opposite."""
    table = table_of(36_000).assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(36_000) // 100, "D"))
    return table.assign(debt=np.where(table.index >= 30_000, -table.debt, table.debt))


@pytest.mark.long
def test_time_order_holds_out_the_latest_rows(client):
    rows = as_files(drifting())
    shuffled, timed = (
        fit(client, rows, cv=cv, n_trials=1, search_space=FEW_ROUNDS) for cv in (3, TimeSeriesSplit(3, gap=500))
    )
    assert timed.estimated_cost_.low > shuffled.estimated_cost_.high > timed.best_cost_


def test_groups_with_a_time_series_split(client):
    rows = as_files(drifting().assign(customer=lambda table: table.index // 7))
    search = fit(client, rows, groups=rows.customer, cv=TimeSeriesSplit(3), n_trials=1, search_space=FEW_ROUNDS)
    assert search.estimated_cost_.low > search.best_cost_


def test_under_time_the_final_model_learns_from_the_latest_rows(client):
    table = drifting().assign(weight=lambda table: 1 + table.index % 2)
    rows, late = as_files(table.sample(frac=1, random_state=0)), table[-3_000:]
    options = {"time": "day", "label_delay": "2D", "n_trials": 1, "constraints": [costopt.MaxRate("bad", 0.6)]}
    faded, unfaded = (
        fit(client, rows, COSTS, [*FEATURES, "day"], rows.weight, search_space=FEW_ROUNDS | fixed, **options)
        for fixed in ({"use_time": False, "half_life": 0.05}, {"use_time": False, "half_life": None})
    )
    assert result_in(faded).partitioned.trained == 36_000 and result_in(faded).periods.movement
    debt_slope = [np.corrcoef(late.debt, one.predict_proba(late)[:, 0])[0, 1] for one in (faded, unfaded)]
    assert debt_slope[0] < -0.4 and debt_slope[1] > 0.4
    np.testing.assert_array_equal(faded.predict_proba(late), faded.predict_proba(late.assign(day=table.day[0])))


@pytest.fixture(scope="module")
def review_model():
    table = table_of(3_000)
    return quick(REVIEW_COSTS).fit(table[FEATURES], table.outcome)


def test_predictions_equal_those_in_memory(client, review_model):
    model = review_model
    table = table_of(3_000)
    rows = as_files(table)
    beside = rows.assign(decision=model.predict(rows)).compute()
    assert list(beside.decision) == list(model.predict(table))
    np.testing.assert_array_equal(model.predict_proba(rows).compute(), model.predict_proba(table))
    np.testing.assert_array_equal(model.expected_costs(rows).compute(), model.expected_costs(table))
    assert model.score(rows, rows.outcome) == pytest.approx(model.score(table, table.outcome))


@pytest.fixture
def unreadable_rows():
    """A Dask table that fails as soon as its rows are read."""
    rows = as_files(table_of(60))
    Path("rows/part.1.parquet").unlink()
    return rows


def test_predictions_are_lazy(client, review_model, unreadable_rows):
    decisions = review_model.predict(unreadable_rows)
    review_model.predict_proba(unreadable_rows)
    with pytest.raises(FileNotFoundError):
        decisions.compute()


def test_a_missing_column_is_named_before_a_row_is_read(client, review_model, unreadable_rows):
    with pytest.raises(ValueError, match="lacks the columns 'debt'"):
        review_model.predict(unreadable_rows[["income", "region", "amount"]])


def test_explaining_is_refused(client, review_model, unreadable_rows):
    with pytest.raises(TypeError, match="needs its rows in memory"):
        review_model.explain(unreadable_rows)


@pytest.mark.parametrize("n_rows, is_plain", [(5_000, True), (260_000, True), (260_000, False)])
def test_evaluate_gives_the_figures_of_the_table_in_memory(client, n_rows, is_plain):
    costs = COSTS if is_plain else CostMatrix.binary("bad", fn=Column("amount"), fp=1)
    model = quick(costs, constraints=[costopt.MinRecall("bad", 0.8, confidence=0.9)]).fit(*loans(2_000))
    table = table_of(n_rows, 1).assign(weight=lambda t: t.amount // 3, customer=lambda t: (t.income * 3_000).round())
    table.loc[:20, "region"] = None

    def evaluate(rows):
        more = () if is_plain else (rows.weight, rows.customer)
        return model.evaluate(rows[FEATURES], rows.outcome, *more, by="region")

    found, wanted = evaluate(as_files(table)), evaluate(table)
    assert (found.n_rows, found.is_weighted) == (wanted.n_rows, wanted.is_weighted)
    assert len(found.rows.decisions) < 20_000
    pd.testing.assert_frame_equal(found.confusion, wanted.confusion)
    exact = [name for name in wanted.segments if name not in ("cost_low", "cost_high")]
    pd.testing.assert_frame_equal(found.segments[exact], wanted.segments[exact], check_index_type=False)
    ours, theirs = found.to_frame(), wanted.to_frame()
    np.testing.assert_allclose(ours.value, theirs.value)
    np.testing.assert_allclose(ours.high - ours.low, theirs.high - theirs.low, rtol=0.12)
    np.testing.assert_allclose(found.bands().observed_rate, wanted.bands().observed_rate, atol=0.02)
    assert found.bands().rows.sum() == wanted.n_rows


def test_evaluate_cuts_and_crosses_segments_as_in_memory(client):
    model, table = quick(n_trials=1).fit(*loans()), table_of(210_000, 1)
    costs = CostMatrix.binary("bad", fn=costopt.Formula("amount ** 2"), fp=1)
    table = table.assign(owed=table.debt.clip(0) * table.amount).sort_values("debt")
    found, wanted = (
        model.evaluate(rows[FEATURES], rows.outcome, by=rows[["region", "owed"]], costs=costs).segments
        for rows in (as_files(table), table)
    )
    assert found.rows.to_dict() == wanted.rows.to_dict() and len(found) == 15
    np.testing.assert_allclose(found.cost, wanted.cost)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"strategy": ["threshold", "metacost"]}, "strategy 'metacost'"),
        ({"search_space": {"strategy": "metacost"}}, "strategy 'metacost'"),
        ({"companions": "auto"}, "with companions"),
        ({"preprocessor": StandardScaler()}, "with a preprocessor"),
        ({"refit": "average"}, "refit='average'"),
        ({"cv": PredefinedSplit([0, 1])}, "cv must be a number"),
        ({"constraints": [costopt.MaxRate("bad", 0.2, per="region")]}, "per"),
        ({"constraints": [costopt.MinRatio("good", 0.8, by="region")]}, "MinRatio"),
        ({"ignore": "detb"}, "ignore names 'detb'"),
        ({"client": None}, "needs a cluster"),
    ],
)
def test_what_cannot_work_is_refused_before_a_row_is_read(client, unreadable_rows, options, message):
    rows = unreadable_rows
    with pytest.raises(ValueError, match=message):
        quick(**{"client": client} | options).fit(rows[FEATURES], rows.outcome)


@pytest.mark.parametrize(
    "column, value, message",
    [
        ("outcome", None, "partition 6: y has 1 missing labels"),
        ("outcome", "unsure", "'unsure'"),
        ("debt", np.inf, "partition 6: The column 'debt' holds infinite"),
        ("amount", np.nan, "cost column 'amount' must hold finite"),
    ],
)
def test_a_fault_in_the_last_row_is_named_before_the_search(client, column, value, message):
    table = table_of(20_000)
    table.loc[len(table) - 1, column] = value
    with pytest.raises(ValueError, match=message):
        fit(client, as_files(table), CostMatrix.binary("bad", fn=Column("amount"), fp=1), study_name="s")
    assert not Path("mlruns").exists()


def test_rows_that_cannot_be_matched_are_refused(client):
    rows = as_files(table_of(60))
    for y, message in [
        (rows.outcome.compute(), "y must be a Dask Series"),
        (rows.outcome.repartition(npartitions=2), "7 partitions and y has 2"),
        (rows.outcome[rows.debt > 0], "X has 10 rows and y has"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            quick(client=client).fit(rows[FEATURES], y)


def test_the_commands_go_from_a_folder_to_decisions(client):
    table = drifting().sample(frac=1, random_state=0).assign(id=lambda t: t.index, customer=lambda t: t.index // 3)
    as_files(table)
    cluster = ["--dask", client.scheduler.address]
    costs = ["--target", "outcome", "--positive", "bad", "--fn", "amount", "--fp", "1", "--no-tracking", "--seed", 0]
    order = ["--ignore", "id,day", "--groups", "customer", "--time-order", "day"]
    tuned = run(
        "tune", "rows", *cluster, *costs, *order, "--trials", 2, "--out", "model", "--report", "r.html", "--json"
    )
    assert tuned.exit_code == 0, tuned.stderr
    found = json.loads(tuned.stdout)
    # Debt changes its meaning in the fourth of the five periods, which no model could have known.
    assert found["periods"][3]["low"] > max(period["high"] for period in found["periods"][:3]) and found["movement"]
    as_files(few := table.head(3_000), folder="few")
    wanted = list(costopt.load("model").predict(few))
    for out, read in (("decided", pd.read_parquet), ("decided.csv", pd.read_csv)):
        assert run("predict", "model", "few", *cluster, "--keep", "id", "--reasons", 1, "--out", out).exit_code == 0
        assert (list(read(out).decision), list(read(out).id)) == (wanted, list(few.id)) and "reason_1" in read(out)
    for arguments, message in [
        (["rows"], "pass --dask local"),
        (["decided.csv", *cluster], "reads a folder of Parquet files"),
        (["rows", *cluster, "--out", "decided"], "exists already"),
        (["rows", *cluster, "--out", "rows/more"], "inside the input"),
        (["rows", *cluster, "--capacity", "bad=5"], "cannot go with --dask"),
        (["decided", *cluster], "lacks 'income'"),
    ]:
        assert message in run("predict", "model", *arguments).stderr
    table.drop(columns="debt").to_parquet("rows/part.9.parquet")
    assert (
        "part.9.parquet and rows/part.0.parquet have different columns" in run("tune", "rows", *cluster, *costs).stderr
    )
    Path("rows/part.9.parquet").write_text("cut short")
    assert "part.9.parquet cannot be read" in run("tune", "rows", *cluster, *costs).stderr


def test_dask_local_listens_on_loopback_only(client):
    import psutil

    pids = {os.getpid(), *client.run(os.getpid).values()}
    listening = [one for pid in pids for one in psutil.Process(pid).net_connections() if one.status == "LISTEN"]
    assert {one.laddr.ip for one in listening} == {"127.0.0.1"}


def boosting(dask_worker):
    """Whether it is in the rounds of the final training, and so has met the other worker."""
    files = {
        frame.f_code.co_filename for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top)
    }
    is_final = any(str(task.key).startswith("fn-") for task in dask_worker.state.executing)
    return is_final and any(Path(name).match("xgboost/training.py") for name in files)


@pytest.mark.filterwarnings("ignore:Exception in thread .*wait_for", "ignore:Exception ignored in.*RabitTracker")
@pytest.mark.long
def test_a_worker_killed_in_the_final_training_fails_it_clearly_and_the_study_resumes(client, monkeypatch):
    monkeypatch.setattr("costopt.distributed.boosting._SECONDS_TO_GATHER", 10)
    rows, killed = as_files(table_of(50_000)), []

    def kill():
        wait_until(lambda: all(client.run(boosting).values()))
        killed.append(pid := min(client.run(os.getpid).values()))
        os.kill(pid, signal.SIGKILL)

    options = {"study_name": "s", "n_trials": 2, "search_space": {"n_estimators": 250, "max_depth": 3}, "cv": 2}
    threading.Thread(target=kill, daemon=True).start()
    with pytest.raises(RuntimeError, match="lost tcp://127.0.0.1.* during the final training"):
        fit(client, rows, **options)
    failed_at = pd.Timestamp.now()
    client.wait_for_workers(2, timeout=60)
    search = fit(client, rows, **options)
    assert killed and [trial.datetime_complete < failed_at for trial in search.study_.trials] == [True, True]
    assert search.best_estimator_.boosters_[0].num_boosted_rounds() == 250
    # The failed training's tracker times out and raises when it is collected, which must not land in another test.
    for thread in threading.enumerate():
        if thread.name.endswith("(wait_for)"):
            thread.join(10)
    gc.collect()


def test_drift_training_rows_and_a_wrong_order_are_found_across_partitions(client):
    table = table_of(40_000).assign(day=pd.date_range("2020", periods=40_000, freq="h"))
    table["outcome"] = table.outcome.mask(np.random.default_rng(0).random(40_000) > (table.index / 40_000) ** 4, "good")
    rows, columns = as_files(table), [*FEATURES, "day"]
    with pytest.warns(UserWarning, match="drifts along 'day', so the estimate is for the next period"):
        search = quick(n_trials=1, search_space=FEW_ROUNDS, client=client, ignore="day").fit(
            rows[columns], rows.outcome
        )
    with pytest.raises(ValueError, match="The index of y is X's in another order"):
        search.evaluate(rows[columns], rows.outcome.map_partitions(lambda part: part.iloc[::-1]))
    (seen,) = search.evaluate(rows[columns], rows.outcome).rows.cautions
    assert int(seen.split()[1].replace(",", "")) > 30_000 and "of these 40,000 rows are among" in seen
    assert not search.evaluate(table[columns].assign(debt=table.debt + 1), table.outcome).rows.cautions


def test_marks_are_settled_from_all_the_partitions(client):
    table = table_of(8_000).assign(amount=np.arange(8_000) + 1_000.0, w=np.arange(8_000) % 3 + 1_000)
    table.loc[7_999, ["amount", "w"]] = [2_000_000, 1_000_000]  # Only this row shows that points part the thousands.
    text = {name: table[name].map("{:,.0f}".format).str.replace(",", ".") for name in ("amount", "w")}
    costs = CostMatrix.binary("bad", fn="amount", fp=2_000)
    options = {"n_trials": 1, "search_space": FEW_ROUNDS, "client": client, "cv": 2}
    plain, german = (dd.from_pandas(one, npartitions=4) for one in (table, table.assign(**text)))
    wanted, found = (quick(costs, **options).fit(one[FEATURES], one.outcome, one.w) for one in (plain, german))
    assert found.best_cost_ == wanted.best_cost_
    assert wanted.predict(german).compute().tolist() == wanted.predict(table).tolist()
    assert wanted.score(german, german.outcome, german.w) == pytest.approx(wanted.score(table, table.outcome, table.w))
    on_dask, in_memory = (wanted.evaluate(one, one.outcome, one.w, by="amount").segments for one in (german, table))
    assert len(on_dask) == 5 and on_dask.cost.tolist() == pytest.approx(in_memory.cost.tolist())
    with pytest.raises(TypeError, match="needs its rows in memory"):
        wanted.best_estimator_.estimate_base_rates(plain)


@pytest.mark.parametrize(("device", "message"), [("cuda:1", "names one card"), ("cuda", "share a GPU")])
def test_cards_that_xgboost_would_refuse_are_refused_before_the_search(client, device, message):
    rows = dd.from_pandas(table_of(8_000), npartitions=2)
    with pytest.raises(ValueError, match=message):
        quick(client=client, device=device).fit(rows[FEATURES], rows.outcome)


def test_the_final_training_survives_an_idle_worker_leaving(client, monkeypatch):
    from xgboost import dask as xgb_dask

    train, left = xgb_dask.train, []

    def as_one_leaves(own, parameters, matrix, *arguments, **options):
        (idle,) = set(client.nthreads()) - set(matrix.worker_map)
        left.append(client.restart_workers([idle]))
        time.sleep(1)  # The watcher looks twice in this time.
        return train(own, parameters, matrix, *arguments, **options)

    monkeypatch.setattr(xgb_dask, "train", as_one_leaves)
    rows = dd.from_pandas(table_of(8_000), npartitions=1)
    search = quick(n_trials=1, search_space=FEW_ROUNDS, client=client, cv=2, time="income")
    assert search.fit(rows[FEATURES], rows.outcome).best_estimator_.boosters_ and left


def test_free_text_is_read_and_no_row_learns_its_own_label(client):
    """Beside one telling word, each note has two of very many that tell nothing."""
    random = np.random.default_rng(0)
    table = table_of(30_000).assign(outcome=(outcome := random.choice(["bad", "good"], 30_000)))
    words = np.where(random.random(30_000) < np.where(outcome == "bad", 0.7, 0.3), "refund", "thanks")
    table["notes"] = [
        f"please {word} x{a} y{b}" for word, (a, b) in zip(words, random.integers(1500, size=(30_000, 2)), strict=True)
    ]
    search = fit(client, as_files(table[:25_000]), CostMatrix.binary("bad", fn=1, fp=1), ["notes"], n_trials=1)
    assert search.best_params_["features"] == "plain" and set(search.derived_.kind) == {"words"}
    assert -search.score(table[25_000:], table.outcome[25_000:]) == pytest.approx(
        search.estimated_cost_.value, abs=0.03
    )
    assert search.estimated_cost_.value < 0.42
