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
    return " ".join(str(one.message) for one in caught)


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


def test_copies_from_a_join_or_from_over_sampling_are_found():
    X, y = loans()
    assert copies(X, y, np.r_[:600, :600, :600]) and copies(X, y, np.r_[:600, :60])
    assert copies(X, pd.Series(np.arange(600) < 15), np.r_[:600, :15, :15])
    assert not copies(X, y, np.r_[:600, :12]) and not copies(X, y, np.r_[:600, [0] * 200])
    assert hashed(
        sparse.random(200, 500, 0.05, "csr", random_state=0)[np.r_[:200, :50]], y[np.r_[:200, :50]]
    ).has_copies


@pytest.mark.parametrize("n_columns", [2, 6, 9, 12])
def test_rows_that_are_equal_by_chance_are_neither_copies_nor_training_rows(n_columns):
    X, y = answers(3000, n_columns)
    for table in (X, pd.get_dummies(X)):
        rows = hashed(table[:2000], y[:2000])
        assert table[:2000].duplicated().sum() > 100 and not rows.has_copies
        known = TrainingHashes.of(rows)
        assert known is None or not known.caution(known.matches(Schema.fit(table), table[2000:]).sum(), 1000)


def test_a_study_notes_its_copies_and_knows_their_rows_again():
    (X, y), twice, search = loans(200), np.r_[:200, :200], small()
    assert not said(search.fit, X.iloc[twice], y.iloc[twice])
    search.report("report.html")
    for text in (summary_text(search.__study_result__()), Path("report.html").read_text("utf-8")):
        assert "The 400 rows are copies of 200" in text
    assert "200 of these 200 rows" in said(search.evaluate, X, y)
    assert not said(small().fit, X.iloc[twice], y.iloc[twice], groups=twice)


def test_a_model_counts_its_training_rows_however_it_was_changed_or_stored(search):
    X, y = (pd.concat([old[:40], new]) for old, new in zip(loans(), loans(360, seed=1), strict=True))
    changed = search.best_estimator_.with_costs(COSTS).with_thresholds({"bad": 0.3}).with_base_rates({"bad": 0.2})
    changed.recalibrate(*loans(seed=2)).save("model")
    model, words = costopt.load("model"), "40 of these 400 rows are among those that the model"
    assert said(model.recalibrate, X, y).startswith(words) and said(costopt.evaluate, model, X, y).startswith(words)
    assert f"{words} 'new' was" in said(costopt.compare, {"today": ["good"] * 400, "new": model}, X, y)
    assert words in said(model.report, "report.html", X, y) and words in Path("report.html").read_text("utf-8")
    assert not said(costopt.evaluate, model, X, y, np.arange(400) >= 40) and not said(model.score, X, y)
    assert len(zipfile.ZipFile("model").read("training-rows.bin")) == 4 * 600
    X.assign(outcome=y).iloc[:, ::-1].to_csv("rows.csv", index=False)
    done = run("evaluate", "model", "rows.csv", "--json", "--report", "report.html")
    assert done.stderr.count(words) == 1 and words in json.loads(done.stdout)["cautions"][0]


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
    found = known.matches(Schema.fit(X), X[195_000:])
    about, count = known.caution(found.sum(), 15_000)[0].split()[:2]
    assert about == "About" and int(count.replace(",", "")) == pytest.approx(5000, rel=0.1)
    assert not known.caution(found[5000:].sum(), 10_000)


def test_a_time_series_split_needs_sorted_rows():
    (X, y), search = loans(1000), small(cv=TimeSeriesSplit(3))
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
    search = small().fit(X, y := np.where(X.n > 2, "bad", "good"))
    assert "among those" in said(search.evaluate, X, y)
    assert not said(search.evaluate, X.assign(at=X["at"] + pd.Timedelta(days=9)), y)
