"""Dask DataFrames, on a real cluster. The samples are made small, so that a small table is a large one."""

import gc
import io
import json
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace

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
EVEN_COSTS = CostMatrix.binary("bad", fn=1, fp=1)


@pytest.fixture(scope="module")
def client():
    from costopt.cli.cluster import cluster_client

    with cluster_client("local", 2) as client:
        yield client


@pytest.fixture(scope="module", autouse=True)
def small_samples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("costopt.distributed.samples.MOST_SEARCHED", 3_000)
        patch.setattr("costopt.distributed.samples.MOST_HELD", 8_000)
        yield


def table_of(n=40_000, seed=0):
    X, y = loans(n, seed)
    return X.assign(outcome=y)


def as_files(table, n_files=6, folder="rows"):
    """Write the table as Parquet files, with an empty one in the middle, and open them with Dask."""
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
    """The interval holds the cost, and is narrow enough for that to mean something."""
    estimate = search.estimated_cost_
    assert estimate.low < cost < estimate.high
    assert estimate.high - estimate.low < 0.15 * cost


@pytest.fixture(scope="module")
def sorted_files(client, new_folder):
    """A tracked study of files that are sorted by label, and its true cost on `new` rows whose `risk` is known."""
    with new_folder(), redirect_stdout(io.StringIO()) as output:
        rows = as_files(coarse_table(80_000).sort_values("outcome"))
        search = fit(client, rows, tracking=True, verbose=1, study_name="s", search_space=EVERY_ROW)
    new = coarse_table(100_000, 1)[FEATURES]
    true_risk = risk(new)
    cost = np.where(search.predict(new) == "bad", 1 - true_risk, 5 * true_risk).mean()
    return SimpleNamespace(search=search, printed=output.getvalue(), new=new, risk=true_risk, cost=cost)


@pytest.mark.long
def test_files_sorted_by_label_give_nearly_the_least_possible_cost(sorted_files):
    least_cost = np.minimum(1 - sorted_files.risk, 5 * sorted_files.risk).mean()
    assert sorted_files.cost < 1.01 * least_cost


@pytest.mark.long
def test_files_sorted_by_label_give_an_estimate_that_holds(sorted_files):
    assert_within_estimate(sorted_files.search, sorted_files.cost)


@pytest.mark.long
def test_files_sorted_by_label_give_true_probabilities(sorted_files):
    probabilities = sorted_files.search.predict_proba(sorted_files.new)[:, 0]
    assert np.abs(probabilities - sorted_files.risk).mean() < 0.025


@pytest.mark.long
def test_a_sample_is_searched_and_most_of_the_table_is_trained_on(sorted_files):
    counts = result_in(sorted_files.search).partitioned
    assert counts.whole == 80_000
    assert 2_700 < counts.searched < 3_300
    assert 67_000 < counts.trained < 72_000


@pytest.mark.long
def test_the_summary_has_the_estimate_and_the_size_of_the_whole_table(sorted_files):
    assert "Estimated cost per row: " in sorted_files.printed
    assert "Rows: 80,000; searched on" in sorted_files.printed


@pytest.mark.long
def test_mlflow_shows_the_size_of_the_whole_table(sorted_files):
    search = sorted_files.search
    assert assert_mirrored(search.study_, mlflow_client(search.tracking_uri_)).data.params["rows"] == "80000"


@pytest.mark.long
def test_the_logged_model_decides_as_the_search_does(sorted_files):
    search = sorted_files.search
    rows = sorted_files.new.head(50)
    assert list(costopt.load(search.model_uri_).predict(rows)) == list(search.predict(rows))


@pytest.mark.long
def test_the_saved_model_predicts_without_dask(sorted_files):
    rows = sorted_files.new.head(50)
    rows.to_parquet("new.parquet")
    sorted_files.search.best_estimator_.save("model")
    without_dask = (
        "import sys; sys.modules['dask'] = sys.modules['distributed'] = None; import costopt, pandas; "
        "print(*costopt.load('model').predict(pandas.read_parquet('new.parquet')))"
    )
    printed, _ = finish(start_python(without_dask))
    assert printed.split() == list(sorted_files.search.predict(rows))


def test_both_samples_are_weighted_back_to_the_tables_mix(client):
    """Each customer has one bad row of weight 2 and nine good ones of weight 1, and so has any set of customers.

    With nothing to learn, every bad row is a mistake, which costs 2 / 11 per row.
    """
    number = np.arange(20_000)
    table = pd.DataFrame({"debt": 0.0, "outcome": np.where(number % 10, "good", "bad"), "customer": number // 10})
    rows = dd.from_pandas(table.assign(weight=np.where(number % 10, 1.0, 2.0)), npartitions=2)
    search = fit(client, rows, EVEN_COSTS, ["debt"], rows.weight, rows.customer, n_trials=1, search_space=FEW_ROUNDS)
    assert search.best_cost_ == pytest.approx(2 / 11)
    assert search.estimated_cost_.value == pytest.approx(2 / 11)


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


@pytest.fixture(scope="module")
def late_surprises(client):
    """A study of 50 partitions. Only the last has the class "high", and only its last two rows have some odd cells."""
    X, y = graded(30_000)
    is_late = np.arange(len(X)) >= len(X) - 600
    table = X.assign(
        outcome=y.replace("high", "mid").mask(is_late, "high"),
        shop=np.where(is_late, "new", np.where(X.a > 0, "x", "y")),
        kind=pd.Categorical(np.where(X.b > 0, 1, 2)),
        code=(X.c > 0).astype(int).astype(str),
        price=(np.arange(len(X)) % 100).astype(str),
        note=np.nan,
    )
    table.loc[len(X) - 2 :, ["shop", "code", "price", "note"]] = ["twice", "A7", "ask", 3.0]
    rows = dd.from_pandas(table, npartitions=50)
    names = [name for name in table if name != "outcome"]
    every_cell = FEW_ROUNDS | EVERY_ROW | {"colsample_bynode": 1.0}  # Samples depend on which worker has which rows.
    with pytest.warns(UserWarning, match="'ask' counts as missing"):
        search = fit(client, rows, GRADE_COSTS, names, n_trials=1, search_space=every_cell)
    columns = search.best_estimator_.input_schema_.by_name
    return SimpleNamespace(search=search, columns=columns, late=table[is_late], early=table[~is_late])


@pytest.mark.long
def test_a_level_that_only_the_last_rows_hold_is_in_the_schema(late_surprises):
    assert late_surprises.columns["shop"].levels == ("new", "twice", "x", "y")
    assert late_surprises.columns["code"].levels == ("0", "1", "A7")


@pytest.mark.long
@pytest.mark.parametrize(("name", "kind"), [("kind", "category"), ("price", "number"), ("note", "number")])
def test_a_columns_kind_is_that_of_the_whole_table(late_surprises, name, kind):
    assert late_surprises.columns[name].kind == kind


@pytest.mark.long
def test_a_class_that_only_the_last_rows_hold_is_learnt(late_surprises):
    search = late_surprises.search
    assert set(search.predict(late_surprises.late.head(500))) == {"high"}
    assert (search.predict(late_surprises.early) == "high").mean() < 0.01


@pytest.fixture(scope="module")
def weighted(client, new_folder):
    """A study with costs by row, weights of which a third are zero, and a limit, and its evaluation on new rows."""

    def with_weights(table):
        weights = np.where(table.outcome == "bad", 0.5, 2.0)
        return table.assign(weight=np.where(table.region == "east", 0.0, weights))

    costs = CostMatrix.binary("bad", fn=costopt.Formula("amount * lgd"), fp=1, assume={"lgd": (0.5, 1, 2)})
    limit = [costopt.MinRecall("bad", 0.8)]
    with new_folder():
        rows = as_files(with_weights(coarse_table(80_000)).sort_values("weight"))
        search = fit(client, rows, costs, weights=rows.weight, constraints=limit, search_space=EVERY_ROW)
    new = with_weights(coarse_table(100_000, 1))
    return SimpleNamespace(search=search, evaluation=search.evaluate(new, new.outcome, new.weight))


def test_a_limit_holds_on_new_rows(weighted):
    assert weighted.evaluation.recall["bad"] == pytest.approx(0.8, abs=0.03)


def test_the_model_expects_the_weighted_mix_of_classes(weighted):
    shares = weighted.evaluation.class_shares
    assert shares.expected["bad"] == pytest.approx(shares.observed["bad"], rel=0.1)


def test_the_estimate_holds_with_weights_and_costs_by_row(weighted):
    assert_within_estimate(weighted.search, weighted.evaluation.cost)


def test_the_reserved_rows_keep_their_cost_columns(weighted):
    result = result_in(weighted.search)
    assert result.cost_columns["amount"].tolist() == result.sample.costs[:, 0, 1].tolist()


@pytest.mark.parametrize("groups_are_given", [False, True])
def test_no_group_or_copy_is_both_trained_on_and_held_out(client, groups_are_given):
    """A customer's rows are copies with a random label, which can be learnt by heart and never foretold."""
    random = np.random.default_rng(0)
    customers = table_of(800).assign(outcome=random.choice(["bad", "good"], 800), customer=np.arange(800))
    rows = as_files(customers.sample(30_000, replace=True, random_state=0))
    groups = rows.customer if groups_are_given else None
    deep_trees = {"max_depth": 10, "n_estimators": 60, "eta": 0.3}
    search = fit(client, rows, EVEN_COSTS, groups=groups, search_space=deep_trees, n_trials=1)
    assert search.estimated_cost_.value > 0.35


def drifting():
    """In the last sixth, debt means the opposite."""
    table = table_of(36_000).assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(36_000) // 100, "D"))
    return table.assign(debt=np.where(table.index >= 30_000, -table.debt, table.debt))


@pytest.mark.long
def test_time_order_holds_out_the_latest_rows(client):
    rows = as_files(drifting())
    shuffled = fit(client, rows, cv=3, n_trials=1, search_space=FEW_ROUNDS)
    timed = fit(client, rows, cv=TimeSeriesSplit(3, gap=500), n_trials=1, search_space=FEW_ROUNDS)
    assert timed.estimated_cost_.low > shuffled.estimated_cost_.high > timed.best_cost_


def test_time_order_holds_out_the_latest_rows_though_groups_are_given(client):
    rows = as_files(drifting().assign(customer=lambda table: table.index // 7))
    search = fit(client, rows, groups=rows.customer, cv=TimeSeriesSplit(3), n_trials=1, search_space=FEW_ROUNDS)
    assert search.estimated_cost_.low > search.best_cost_


@pytest.fixture(scope="module")
def in_time(client, new_folder):
    """Two studies of shuffled rows that drift. In one, old rows fade fast, and in the other not at all."""
    table = drifting().assign(weight=lambda table: 1 + table.index % 2)
    options = {"time": "day", "label_delay": "2D", "n_trials": 1, "constraints": [costopt.MaxRate("bad", 0.6)]}

    def fit_with(half_life):
        space = FEW_ROUNDS | {"use_time": False, "half_life": half_life}
        return fit(client, rows, COSTS, [*FEATURES, "day"], rows.weight, search_space=space, **options)

    with new_folder():
        rows = as_files(table.sample(frac=1, random_state=0))
        return SimpleNamespace(faded=fit_with(0.05), unfaded=fit_with(None), late=table[-3_000:])


def test_under_time_no_row_is_reserved(in_time):
    assert result_in(in_time.faded).partitioned.trained == 36_000


def test_under_time_a_movement_of_the_cost_is_reported(in_time):
    assert result_in(in_time.faded).periods.movement


def test_with_a_half_life_the_final_model_learns_from_the_latest_rows(in_time):
    def correlation_of_debt_and_risk(search):
        return np.corrcoef(in_time.late.debt, search.predict_proba(in_time.late)[:, 0])[0, 1]

    assert correlation_of_debt_and_risk(in_time.faded) < -0.4
    assert correlation_of_debt_and_risk(in_time.unfaded) > 0.4


def test_a_hidden_time_column_is_hidden_in_the_final_training_too(in_time):
    backdated = in_time.late.assign(day=pd.Timestamp("2024-01-01"))
    np.testing.assert_array_equal(in_time.faded.predict_proba(backdated), in_time.faded.predict_proba(in_time.late))


@pytest.fixture(scope="module")
def small_table(new_folder):
    """The same rows in memory and in files."""
    table = table_of(3_000)
    with new_folder():
        return SimpleNamespace(in_memory=table, on_dask=as_files(table))


@pytest.fixture(scope="module")
def review_model(small_table):
    table = small_table.in_memory
    return quick(REVIEW_COSTS).fit(table[FEATURES], table.outcome)


def test_decisions_can_be_put_beside_their_rows(client, review_model, small_table):
    rows = small_table.on_dask
    decided = rows.assign(decision=review_model.predict(rows)).compute()
    assert list(decided.decision) == list(review_model.predict(small_table.in_memory))


@pytest.mark.parametrize("name", ["predict_proba", "expected_costs"])
def test_lazy_figures_equal_those_in_memory(client, review_model, small_table, name):
    method = getattr(review_model, name)
    np.testing.assert_array_equal(method(small_table.on_dask).compute(), method(small_table.in_memory))


def test_the_score_equals_that_in_memory(client, review_model, small_table):
    on_dask = review_model.score(small_table.on_dask, small_table.on_dask.outcome)
    assert on_dask == pytest.approx(review_model.score(small_table.in_memory, small_table.in_memory.outcome))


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


def test_estimating_base_rates_is_refused(client, review_model, unreadable_rows):
    with pytest.raises(TypeError, match="needs its rows in memory"):
        review_model.best_estimator_.estimate_base_rates(unreadable_rows)


@pytest.fixture(
    scope="module",
    params=[(5_000, True), (260_000, True), (260_000, False)],
    ids=["every row kept", "summed", "summed with weights, groups and costs by row"],
)
def evaluations(request, client, new_folder):
    """Two evaluations of one table: on Dask, and in memory."""
    n_rows, is_plain = request.param
    costs = COSTS if is_plain else CostMatrix.binary("bad", fn=Column("amount"), fp=1)
    model = quick(costs, constraints=[costopt.MinRecall("bad", 0.8, confidence=0.9)]).fit(*loans(2_000))
    table = table_of(n_rows, 1)
    table = table.assign(weight=table.amount // 3, customer=(table.income * 3_000).round())
    table.loc[:20, "region"] = None

    def evaluate(rows):
        if is_plain:
            return model.evaluate(rows[FEATURES], rows.outcome, by="region")
        return model.evaluate(rows[FEATURES], rows.outcome, rows.weight, rows.customer, by="region")

    with new_folder():
        return evaluate(as_files(table)), evaluate(table)


def test_evaluate_counts_as_in_memory(evaluations):
    on_dask, in_memory = evaluations
    assert on_dask.n_rows == in_memory.n_rows
    assert on_dask.is_weighted == in_memory.is_weighted
    pd.testing.assert_frame_equal(on_dask.confusion, in_memory.confusion)


def test_evaluate_keeps_few_rows_in_the_callers_memory(evaluations):
    on_dask, _ = evaluations
    assert len(on_dask.rows.decisions) < 20_000


def test_evaluate_gives_the_segments_of_the_table_in_memory(evaluations):
    on_dask, in_memory = evaluations
    exact = [name for name in in_memory.segments if name not in ("cost_low", "cost_high")]
    pd.testing.assert_frame_equal(on_dask.segments[exact], in_memory.segments[exact], check_index_type=False)


def test_evaluate_gives_exact_figures_with_nearly_the_same_intervals(evaluations):
    on_dask, in_memory = (evaluation.to_frame() for evaluation in evaluations)
    np.testing.assert_allclose(on_dask.value, in_memory.value)
    np.testing.assert_allclose(on_dask.high - on_dask.low, in_memory.high - in_memory.low, rtol=0.12)


def test_evaluate_gives_nearly_the_same_bands(evaluations):
    on_dask, in_memory = evaluations
    bands = on_dask.bands()
    np.testing.assert_allclose(bands.observed_rate, in_memory.bands().observed_rate, atol=0.02)
    assert bands.rows.sum() == in_memory.n_rows


def test_evaluate_cuts_and_crosses_segments_as_in_memory(client):
    model = quick(n_trials=1).fit(*loans())
    costs = CostMatrix.binary("bad", fn=costopt.Formula("amount ** 2"), fp=1)
    table = table_of(210_000, 1)
    table = table.assign(owed=table.debt.clip(0) * table.amount).sort_values("debt")

    def segments_of(rows):
        return model.evaluate(rows[FEATURES], rows.outcome, by=rows[["region", "owed"]], costs=costs).segments

    on_dask = segments_of(as_files(table))
    in_memory = segments_of(table)
    assert len(on_dask) == 3 * 5  # Each region has five ranges of what is owed.
    assert on_dask.rows.to_dict() == in_memory.rows.to_dict()
    np.testing.assert_allclose(on_dask.cost, in_memory.cost)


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


@pytest.mark.parametrize(
    "labels_of, message",
    [
        (lambda rows: rows.outcome.compute(), "y must be a Dask Series"),
        (lambda rows: rows.outcome.repartition(npartitions=2), "7 partitions and y has 2"),
        (lambda rows: rows.outcome[rows.debt > 0], "X has 10 rows and y has"),
    ],
    ids=["in memory", "other partitions", "fewer rows"],
)
def test_labels_that_cannot_be_matched_to_the_rows_are_refused(client, labels_of, message):
    rows = as_files(table_of(60))
    with pytest.raises((TypeError, ValueError), match=message):
        quick(client=client).fit(rows[FEATURES], labels_of(rows))


def tune_folder(client, *flags):
    """Run `costopt tune` on the folder rows/."""
    costs = ["--target", "outcome", "--positive", "bad", "--fn", "amount", "--fp", "1"]
    return run("tune", "rows", "--dask", client.scheduler.address, *costs, "--no-tracking", "--seed", 0, *flags)


@pytest.fixture(scope="module")
def tuned(client, new_folder):
    """A folder in which `costopt tune` has made a model of rows/. The `few` rows are also in few/."""
    table = drifting().sample(frac=1, random_state=0)
    table = table.assign(id=table.index, customer=table.index // 3)
    few = table.head(3_000)
    order = ["--ignore", "id,day", "--groups", "customer", "--time-order", "day"]
    with new_folder():
        as_files(table)
        as_files(few, folder="few")
        command = tune_folder(client, *order, "--trials", 2, "--out", "model", "--report", "r.html", "--json")
        assert command.exit_code == 0, command.stderr
        return SimpleNamespace(folder=Path.cwd(), summary=json.loads(command.stdout), few=few)


def test_tune_reports_the_period_in_which_the_cost_rose(tuned):
    """Debt changes its meaning in the fourth of the five periods, which no model could have known."""
    periods = tuned.summary["periods"]
    assert periods[3]["low"] > max(period["high"] for period in periods[:3])
    assert tuned.summary["movement"]


@pytest.mark.parametrize(("out", "read"), [("decided", pd.read_parquet), ("decided.csv", pd.read_csv)])
def test_predict_writes_a_folders_decisions_in_order(client, tuned, out, read):
    model = tuned.folder / "model"
    flags = ["--dask", client.scheduler.address, "--keep", "id", "--reasons", 1, "--out", out]
    assert run("predict", model, tuned.folder / "few", *flags).exit_code == 0
    decided = read(out)
    assert list(decided.id) == list(tuned.few.id)
    assert list(decided.decision) == list(costopt.load(model).predict(tuned.few))
    assert "reason_1" in decided


def test_predict_asks_for_dask_when_it_is_given_a_folder(tuned):
    assert "pass --dask local" in run("predict", tuned.folder / "model", tuned.folder / "rows").stderr


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["rows.csv"], "reads a folder of Parquet files"),
        (["rows", "--out", "narrow"], "exists already"),
        (["rows", "--out", "rows/more"], "inside the input"),
        (["rows", "--capacity", "bad=5"], "cannot go with --dask"),
        (["narrow"], "lacks 'income'"),
    ],
)
def test_predict_refuses_what_cannot_work_with_dask(client, tuned, arguments, message):
    table = tuned.few.head(60)
    table.to_csv("rows.csv")
    as_files(table)
    as_files(table[["id"]], folder="narrow")
    assert message in run("predict", tuned.folder / "model", *arguments, "--dask", client.scheduler.address).stderr


def test_tune_names_a_file_that_has_other_columns(client):
    as_files(table_of(60))
    table_of(10).drop(columns="debt").to_parquet("rows/part.9.parquet")
    assert "part.9.parquet and rows/part.0.parquet have different columns" in tune_folder(client).stderr


def test_tune_names_a_file_that_is_not_parquet(client):
    as_files(table_of(60))
    Path("rows/part.9.parquet").write_text("cut short")
    assert "part.9.parquet cannot be read" in tune_folder(client).stderr


def test_dask_local_listens_on_loopback_only(client):
    import psutil

    pids = {os.getpid(), *client.run(os.getpid).values()}
    connections = [connection for pid in pids for connection in psutil.Process(pid).net_connections()]
    assert {connection.laddr.ip for connection in connections if connection.status == "LISTEN"} == {"127.0.0.1"}


def is_boosting(dask_worker):
    """Whether a worker is in the rounds of the final training, and so has met the other worker."""
    files = {
        frame.f_code.co_filename for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top)
    }
    is_final = any(str(task.key).startswith("fn-") for task in dask_worker.state.executing)
    return is_final and any(Path(name).match("xgboost/training.py") for name in files)


@pytest.mark.filterwarnings("ignore:Exception in thread .*wait_for", "ignore:Exception ignored in.*RabitTracker")
@pytest.mark.long
def test_a_worker_killed_in_the_final_training_fails_it_clearly_and_the_study_resumes(client, monkeypatch):
    monkeypatch.setattr("costopt.distributed.boosting._SECONDS_TO_GATHER", 10)
    rows = as_files(table_of(50_000))
    killed = []

    def kill():
        wait_until(lambda: all(client.run(is_boosting).values()))
        pid = min(client.run(os.getpid).values())
        killed.append(pid)
        os.kill(pid, signal.SIGKILL)

    options = {"study_name": "s", "n_trials": 2, "search_space": {"n_estimators": 250, "max_depth": 3}, "cv": 2}
    threading.Thread(target=kill, daemon=True).start()
    with pytest.raises(RuntimeError, match="lost tcp://127.0.0.1.* during the final training"):
        fit(client, rows, **options)
    failed_at = pd.Timestamp.now()
    client.wait_for_workers(2, timeout=60)
    search = fit(client, rows, **options)
    assert killed
    assert [trial.datetime_complete < failed_at for trial in search.study_.trials] == [True, True]
    assert search.best_estimator_.boosters_[0].num_boosted_rounds() == 250
    # The failed training's tracker times out and raises when it is collected, which must not land in another test.
    for thread in threading.enumerate():
        if thread.name.endswith("(wait_for)"):
            thread.join(10)
    gc.collect()


@pytest.fixture(scope="module")
def growing_risk(client, new_folder):
    """A study without `time` of a table whose later days have far more bad rows, and the warnings that it gave."""
    table = table_of(40_000).assign(day=pd.date_range("2020", periods=40_000, freq="h"))
    stays_bad = np.random.default_rng(0).random(40_000) <= (table.index / 40_000) ** 4
    table["outcome"] = table.outcome.where(stays_bad, "good")
    columns = [*FEATURES, "day"]
    with new_folder(), pytest.warns(UserWarning) as warned:
        rows = as_files(table)
        search = fit(client, rows, features=columns, n_trials=1, search_space=FEW_ROUNDS, ignore="day")
    messages = [str(warning.message) for warning in warned]
    return SimpleNamespace(search=search, table=table, X=rows[columns], y=rows.outcome, warnings=messages)


def test_drift_is_found_across_partitions(growing_risk):
    words = "drifts along 'day', so the estimate is for the next period"
    assert any(words in message for message in growing_risk.warnings)


def test_labels_in_another_order_are_refused(growing_risk):
    reversed_y = growing_risk.y.map_partitions(lambda labels: labels.iloc[::-1])
    with pytest.raises(ValueError, match="The index of y is X's in another order"):
        growing_risk.search.evaluate(growing_risk.X, reversed_y)


def test_the_training_rows_of_all_partitions_are_known_again(growing_risk):
    (caution,) = growing_risk.search.evaluate(growing_risk.X, growing_risk.y).rows.cautions
    assert "of these 40,000 rows are among" in caution
    n_known = int(caution.split()[1].replace(",", ""))
    assert n_known > 30_000


def test_other_rows_are_not_taken_for_training_rows(growing_risk):
    table = growing_risk.table
    other_rows = table.drop(columns="outcome").assign(debt=table.debt + 1)
    assert not growing_risk.search.evaluate(other_rows, table.outcome).rows.cautions


@pytest.fixture(scope="module")
def marks(client):
    """A table of numbers, the same on Dask as `german` text such as "1.234", and a study of the numbers on Dask."""
    table = table_of(8_000).assign(amount=np.arange(8_000) + 1_000.0, weight=np.arange(8_000) % 3 + 1_000)
    # Only the last row shows that the points part the thousands.
    table.loc[7_999, ["amount", "weight"]] = [2_000_000, 1_000_000]
    text = {name: table[name].map("{:,.0f}".format).str.replace(",", ".") for name in ("amount", "weight")}
    german = dd.from_pandas(table.assign(**text), npartitions=4)
    search = fit_on_amounts(client, dd.from_pandas(table, npartitions=4))
    return SimpleNamespace(table=table, german=german, search=search)


def fit_on_amounts(client, rows):
    costs = CostMatrix.binary("bad", fn="amount", fp=2_000)
    return fit(client, rows, costs, weights=rows.weight, n_trials=1, search_space=FEW_ROUNDS, cv=2)


def test_fit_settles_the_marks_from_all_partitions(client, marks):
    assert fit_on_amounts(client, marks.german).best_cost_ == marks.search.best_cost_


def test_predict_settles_the_marks_from_all_partitions(marks):
    assert marks.search.predict(marks.german).compute().tolist() == marks.search.predict(marks.table).tolist()


def test_score_settles_the_marks_from_all_partitions(marks):
    def score(rows):
        return marks.search.score(rows, rows.outcome, rows.weight)

    assert score(marks.german) == pytest.approx(score(marks.table))


def test_segments_settle_the_marks_from_all_partitions(marks):
    def costs_by_fifth(rows):
        return marks.search.evaluate(rows, rows.outcome, rows.weight, by="amount").segments.cost.tolist()

    on_dask = costs_by_fifth(marks.german)
    assert len(on_dask) == 5
    assert on_dask == pytest.approx(costs_by_fifth(marks.table))


@pytest.mark.parametrize(("device", "message"), [("cuda:1", "names one card"), ("cuda", "share a GPU")])
def test_cards_that_xgboost_would_refuse_are_refused_before_the_search(client, device, message):
    rows = dd.from_pandas(table_of(8_000), npartitions=2)
    with pytest.raises(ValueError, match=message):
        quick(client=client, device=device).fit(rows[FEATURES], rows.outcome)


def test_the_final_training_survives_an_idle_worker_leaving(client, monkeypatch):
    from xgboost import dask as xgb_dask

    train = xgb_dask.train
    restarts = []

    def train_as_the_idle_worker_leaves(training_client, parameters, matrix, *arguments, **options):
        (idle,) = set(client.nthreads()) - set(matrix.worker_map)
        restarts.append(client.restart_workers([idle]))
        time.sleep(1)  # The watcher looks twice in this time.
        return train(training_client, parameters, matrix, *arguments, **options)

    monkeypatch.setattr(xgb_dask, "train", train_as_the_idle_worker_leaves)
    rows = dd.from_pandas(table_of(8_000), npartitions=1)
    search = fit(client, rows, n_trials=1, search_space=FEW_ROUNDS, cv=2, time="income")
    assert restarts
    assert search.best_estimator_.boosters_


@pytest.fixture(scope="module")
def free_text(client, new_folder):
    """A study of notes, and new rows. Beside one telling word, each note has two of very many that tell nothing."""
    random = np.random.default_rng(0)
    outcome = random.choice(["bad", "good"], 30_000)
    words = np.where(random.random(30_000) < np.where(outcome == "bad", 0.7, 0.3), "refund", "thanks")
    noise = random.integers(1500, size=(30_000, 2))
    notes = [f"please {word} x{first} y{second}" for word, (first, second) in zip(words, noise, strict=True)]
    table = pd.DataFrame({"notes": notes, "outcome": outcome})
    with new_folder():
        search = fit(client, as_files(table[:25_000]), EVEN_COSTS, ["notes"], n_trials=1)
    return SimpleNamespace(search=search, new=table[25_000:])


def test_free_text_is_read_by_its_words(free_text):
    """Going by the telling word costs 0.3 per row, and guessing costs 0.5."""
    search = free_text.search
    assert search.best_params_["features"] == "plain"
    assert set(search.derived_.kind) == {"words"}
    assert search.estimated_cost_.value < 0.42


def test_no_note_learns_its_own_label_so_the_estimate_holds(free_text):
    cost_on_new_rows = -free_text.search.score(free_text.new, free_text.new.outcome)
    assert cost_on_new_rows == pytest.approx(free_text.search.estimated_cost_.value, abs=0.03)
