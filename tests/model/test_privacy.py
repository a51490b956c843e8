"""No value that only one unit has is written anywhere."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from support import loans, noted, quick, tiny

import costopt
from costopt import CostMatrix, MaxRate
from costopt.model.classifier import keeps_rows

X, y = loans(1200)
RANDOM = np.random.default_rng(0)
CUSTOMERS = np.arange(1200) // 3
pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("no_pictures")]


def written(search):
    """The saved model and its report, in lower case."""
    search.best_estimator_.save("model")
    search.report("report.html")
    with zipfile.ZipFile("model") as file:
        return b"".join([*map(file.read, file.namelist()), Path("report.html").read_bytes()]).decode("latin-1").lower()


def assert_absent(values, search):
    content = written(search)
    assert not [value for value in set(map(str, values)) if value.lower() in content]


def surnames(n):
    return np.array(["".join(RANDOM.choice(list("bdfgklmnprstaeiou"), 9)) for _ in range(n)])


@pytest.mark.parametrize("as_copies", [False, True])
def test_a_name_in_one_customers_notes_is_not_kept(as_copies):
    notes, labels = noted(400)
    names = surnames(400)
    table = notes.assign(notes=notes.notes + " " + names).iloc[CUSTOMERS]
    if not as_copies:
        table = table.assign(noise=RANDOM.normal(size=1200))
    search = quick(n_trials=2).fit(table, labels[CUSTOMERS], groups=None if as_copies else CUSTOMERS)
    assert search.schema_.kind["notes"] == "text"
    assert_absent(names, search)


def test_a_long_number_is_not_kept_though_many_rows_have_it_and_it_tells():
    accounts = np.array([f"0{number}" for number in RANDOM.integers(10**9, 10**10, 20)])
    which = RANDOM.integers(20, size=1200)
    notes, _ = noted(1200)
    table = pd.DataFrame({"payee": accounts[which], "notes": notes.notes + " to " + accounts[which]})
    search = quick(n_trials=2).fit(table, np.where(which < 5, "bad", y))
    assert_absent([account[1:] for account in accounts], search)
    as_a_spreadsheet_saves_it = table.assign(payee=table.payee.astype(int))
    assert (costopt.load("model").predict_proba(as_a_spreadsheet_saves_it) == search.predict_proba(table)).all()


def test_many_values_that_tell_nothing_are_not_kept():
    names = surnames(150)
    assert_absent(names, quick(n_trials=2).fit(X.assign(agent=RANDOM.choice(names, 1200)), y))


def test_a_remark_among_numbers_is_shown_in_the_warning_and_not_kept():
    table = X.assign(income=X.income.astype(str).mask(X.index == 5, "ask Smithfield"))
    with pytest.warns(UserWarning, match="Smithfield"):
        search = quick(n_trials=1).fit(table, y)
    assert_absent(["Smithfield"], search)
    assert len(costopt.load("model").predict(table)) == 1200


def test_a_segment_of_one_row_is_not_named():
    table = X.assign(region=X.region.mask(X.index == 5, "Smithfield"))
    assert_absent(["Smithfield"], quick(n_trials=1, constraints=[MaxRate("bad", 0.4, per="region")]).fit(table, y))


def test_no_rows_own_number_is_kept():
    table = X.assign(salary=RANDOM.lognormal(10, 0.5, 1200).round(2) * (1 + (y == "bad")))
    content = written(quick(n_trials=2).fit(table, y))
    assert not set(map(float, re.findall(r"\d{4,6}\.\d{1,2}\b", content))) & set(table.salary[table.salary % 1 > 0])


def test_a_whole_number_that_one_customer_has_in_many_rows_is_not_kept():
    """That customer has a tenth of the rows, and the column's median."""
    is_theirs = np.arange(1200) < 120
    salary = np.where(is_theirs, 73_419, 100 * np.random.default_rng(1).integers(400, 1070, 1200))
    search = quick(n_trials=2, column_types={"salary": "number"})
    search.fit(X.assign(salary=salary), y, groups=np.where(is_theirs, 0, CUSTOMERS))
    assert not re.search(r"(?<![\d.])73,?419\b", written(search))


@pytest.mark.parametrize("n_rows", [1, 3], ids=["one row", "one group"])
def test_a_class_of_one_unit_does_not_give_that_units_numbers_away(n_rows):
    is_fraud = X.index < n_rows
    table = X.assign(amount=X.amount.mask(is_fraud, 4321.25), income=X.income.mask(is_fraud, 1.984375))
    cells = [[0, 1, 1], ["amount", 0, 1], ["amount", "amount", 0]]
    costs = CostMatrix(cells, rows="true", classes=["good", "bad", "fraud"])
    search = tiny(costs).fit(table, np.where(is_fraud, "fraud", y), groups=CUSTOMERS)
    search.best_estimator_.save("model")
    manifest = zipfile.ZipFile("model").read("model.json").decode()
    assert "4321.25" not in manifest
    assert "1.984375" not in manifest

    # The rule's scale is the mean amount of all the rows. Taking the other classes from it must not leave the fraud's.
    stored = json.loads(manifest)
    assert stored["costs"]["classes"] == ["bad", "fraud", "good"]
    bad_share, fraud_share, good_share = stored["class_averages"]["shares"]
    bad_mean, fraud_mean, good_mean = stored["class_averages"]["means"]["amount"]
    left_over = (stored["rule"]["scale"][1] - bad_share * bad_mean - good_share * good_mean) / fraud_share
    pooled_mean = table.amount[is_fraud | (y == "good")].mean()
    assert [left_over, fraud_mean, good_mean] == pytest.approx([pooled_mean] * 3)
    assert bad_mean == pytest.approx(table.amount[~is_fraud & (y == "bad")].mean())


@pytest.mark.parametrize(
    ("steps", "has_rows"),
    [
        ((SimpleImputer(), LogisticRegression()), False),
        ((KNNImputer(), LogisticRegression()), True),
        ((SimpleImputer(), KNeighborsClassifier(1)), True),
    ],
)
def test_a_step_that_keeps_its_training_rows_is_found_inside_a_pipeline(steps, has_rows):
    assert keeps_rows(make_pipeline(*steps).fit([[0.0], [1.0]], [0, 1])) == has_rows


def test_a_pair_of_codes_that_one_row_has_is_not_kept():
    doctor, town = RANDOM.integers(40, size=(2, 1200))
    table = pd.DataFrame({"doctor": doctor, "town": town}).astype("category")
    labels = np.where(RANDOM.logistic(size=1200) < 3 * (doctor % 2 ^ town % 2) - 2.5, "bad", "good")
    written(quick(n_trials=1, search_space={"features": "derived"}).fit(table, labels))
    (codes,) = json.loads(zipfile.ZipFile("model").read("derived.json"))
    shares = np.array(codes["table"])[1:, -1]
    assert [0, 1] in map(sorted, zip(codes["left"], codes["right"], strict=True))
    assert shares.min() == pytest.approx(2 / 1200)
