"""Rows that are not new: repeated, already trained on, or in another order."""

import json
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import TimeSeriesSplit
from support import COSTS, loans, quick, run, skip_pictures

import costopt
from costopt.data.row_hashes import HashedRows, TrainingHashes, row_hashes
from costopt.data.schema.schema import Schema
from costopt.reporting.summary import summary_text

DAYS = pd.date_range("2020-01-01", periods=1000)
PINNED = [3960545083650151111, 18052345921267303636]  # Saved models hold such hashes.


def small(**options):
    return quick(n_trials=1, search_space={"n_estimators": 10}, **options)


def said(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments, **options)
    return " ".join(str(warning.message) for warning in caught)


def hashed(X, y):
    return HashedRows.of(Schema.fit(X), X, pd.factorize(y)[0])


def answers(n, n_columns, seed=0):
    """A questionnaire, whose rows are often equal by chance."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.choice(list("abc"), (n, n_columns), p=[0.6, 0.3, 0.1])).add_prefix("q")
    return X, pd.Series(np.where((X.q0 == "b") & (X.q1 == "a"), "bad", "good"))


@pytest.fixture(scope="module")
def search():
    return small().fit(*loans())


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    skip_pictures(monkeypatch.setattr)


def copies(X, y, rows):
    return hashed(X.iloc[rows], y.iloc[rows]).has_copies


@pytest.mark.parametrize("rows", [np.r_[:600, :600, :600], np.r_[:600, :60]], ids=["all", "a tenth"])
def test_copies_from_a_join_are_found(rows):
    assert copies(*loans(), rows)


def test_copies_from_over_sampling_a_small_class_are_found():
    X, _ = loans()
    assert copies(X, pd.Series(np.arange(600) < 15), np.r_[:600, :15, :15])


@pytest.mark.parametrize("rows", [np.r_[:600, :12], np.r_[:600, [0] * 200]], ids=["a few twice", "one often"])
def test_a_few_repeated_rows_are_no_copies(rows):
    assert not copies(*loans(), rows)


def test_copies_in_a_sparse_matrix_are_found():
    _, y = loans()
    rows = np.r_[:200, :50]
    assert hashed(sparse.random(200, 500, 0.05, "csr", random_state=0)[rows], y[rows]).has_copies


@pytest.mark.parametrize("n_columns", [2, 6, 9, 12])
def test_rows_that_are_equal_by_chance_are_neither_copies_nor_training_rows(n_columns):
    X, y = answers(3000, n_columns)
    for table in (X, pd.get_dummies(X)):
        rows = hashed(table[:2000], y[:2000])
        assert table[:2000].duplicated().sum() > 100
        assert not rows.has_copies
        known = TrainingHashes.of(rows)
        assert known is None or not known.caution(known.matches(Schema.fit(table), table[2000:]).sum(), 1000)


def test_a_study_notes_its_copies_and_knows_their_rows_again():
    X, y = loans(200)
    twice = np.r_[:200, :200]
    search = small()
    assert not said(search.fit, X.iloc[twice], y.iloc[twice])
    search.report("report.html")
    for text in (summary_text(search.__study_result__()), Path("report.html").read_text("utf-8")):
        assert "The 400 rows are copies of 200" in text
    assert "200 of these 200 rows" in said(search.evaluate, X, y)
    assert not said(small().fit, X.iloc[twice], y.iloc[twice], groups=twice)


FORTY_OLD = "40 of these 400 rows are among those that the model"


def partly_old_rows():
    """Forty of the training rows, and then 360 new ones."""
    return [pd.concat([old[:40], new]) for old, new in zip(loans(), loans(360, seed=1), strict=True)]


@pytest.fixture(scope="module")
def changed_path(search, tmp_path_factory):
    """The file of a model that was changed in every way since its training."""
    path = tmp_path_factory.mktemp("changed") / "model"
    changed = search.best_estimator_.with_costs(COSTS).with_thresholds({"bad": 0.3}).with_base_rates({"bad": 0.2})
    changed.recalibrate(*loans(seed=2)).save(path)
    return path


@pytest.fixture(scope="module")
def changed(changed_path):
    return costopt.load(changed_path)


def test_recalibrating_counts_the_training_rows(changed):
    assert said(changed.recalibrate, *partly_old_rows()).startswith(FORTY_OLD)


def test_evaluating_counts_the_training_rows(changed):
    assert said(costopt.evaluate, changed, *partly_old_rows()).startswith(FORTY_OLD)


def test_comparing_names_the_model_that_was_trained_on_the_rows(changed):
    entries = {"today": ["good"] * 400, "new": changed}
    assert f"{FORTY_OLD} 'new' was" in said(costopt.compare, entries, *partly_old_rows())


def test_a_report_counts_the_training_rows(changed):
    assert FORTY_OLD in said(changed.report, "report.html", *partly_old_rows())
    assert FORTY_OLD in Path("report.html").read_text("utf-8")


def test_training_rows_without_weight_do_not_count(changed):
    assert not said(costopt.evaluate, changed, *partly_old_rows(), np.arange(400) >= 40)


def test_scoring_does_not_warn_of_training_rows(changed):
    assert not said(changed.score, *partly_old_rows())


def test_a_model_stores_four_bytes_for_each_training_row(changed_path):
    assert len(zipfile.ZipFile(changed_path).read("training-rows.bin")) == 4 * 600


def test_the_command_line_warns_once_of_training_rows(changed_path):
    X, y = partly_old_rows()
    X.assign(outcome=y).iloc[:, ::-1].to_csv("rows.csv", index=False)
    done = run("evaluate", changed_path, "rows.csv", "--json", "--report", "report.html")
    assert done.stderr.count(FORTY_OLD) == 1
    assert FORTY_OLD in json.loads(done.stdout)["cautions"][0]


@pytest.mark.parametrize("for_preprocessor", [False, True])
def test_a_row_has_one_hash_in_any_dtype_and_in_any_release(for_preprocessor):
    X = pd.DataFrame({"n": [1.1, np.nan, -0.0], "c": ["a", None, "b"], "d": DAYS[:3], "b": [True, False, True]})
    text = pd.DataFrame({"n": ["1.1", None, "0"], "c": X.c.astype("category"), "d": X.d.astype(str), "b": [1, 0, 1]})
    schema = Schema.fit(X, for_preprocessor=for_preprocessor)
    assert row_hashes(schema, X).tolist() == row_hashes(schema, text).tolist()
    plain = pd.concat([X[["n", "c"]]] * 2)
    assert int(row_hashes(Schema.fit(plain, for_preprocessor=for_preprocessor), plain)[0]) == PINNED[for_preprocessor]


def test_a_large_table_keeps_a_sample_that_still_gives_the_count():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(210_000, 2)))
    known = TrainingHashes.of(hashed(X[:200_000], np.zeros(200_000)))
    assert len(known.digests) == pytest.approx(32_768, rel=0.02)
    is_matched = known.matches(Schema.fit(X), X[195_000:])
    about, count = known.caution(is_matched.sum(), 15_000)[0].split()[:2]
    assert about == "About"
    assert int(count.replace(",", "")) == pytest.approx(5000, rel=0.1)
    assert not known.caution(is_matched[5000:].sum(), 10_000)


def test_a_time_series_split_needs_sorted_rows():
    X, y = loans(1000)
    search = small(cv=TimeSeriesSplit(3))
    assert "not sorted by 'applied': 750 of the 750 held-out" in said(search.fit, X.assign(applied=DAYS[::-1]), y)
    assert not said(search.fit, X.assign(applied=DAYS, joined=DAYS[::-1]), y)


def test_an_index_in_another_order_is_refused_wherever_rows_are_matched(search):
    X, y = loans(100, seed=1)
    for name, call in {
        "by": lambda: search.evaluate(X, y, by=X.region[::-1]),
        "groups": lambda: search.recalibrate(X, y, groups=X.region[::-1]),
        "the entry 'today'": lambda: costopt.compare({"today": y[::-1], "new": search}, X, y),
        "incumbent": lambda: search.report("report.html", X, y, incumbent=y[::-1]),
        "y": lambda: search.score(X, y[::-1]),
        "sample_weight": lambda: small().fit(X, y, X.amount[::-1]),
    }.items():
        with pytest.raises(ValueError, match=f"index of {name} is X's in another order"):
            call()


def test_dates_beyond_those_of_training_make_no_training_rows():
    X = pd.DataFrame({"at": pd.date_range("2024", periods=1000, freq="s"), "n": np.arange(1000) % 5})
    y = np.where(X.n > 2, "bad", "good")
    search = small().fit(X, y)
    assert "among those" in said(search.evaluate, X, y)
    assert not said(search.evaluate, X.assign(at=X["at"] + pd.Timedelta(days=9)), y)
