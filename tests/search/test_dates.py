"""Which columns are taken for dates that may say when each row happened."""

import pandas as pd
import pytest
from sklearn.preprocessing import FunctionTransformer
from support import COSTS, loans

from costopt import CostObjective
from costopt.data.dataset import Dataset
from costopt.data.schema.schema import Schema
from costopt.search.checks import dates

X, y = loans(60)
DAYS = pd.date_range("2024-01-01", periods=60)


def dates_among(table, ignore=(), for_preprocessor=False):
    data = Dataset.checked(table, y, COSTS, None, None, None)
    schema = Schema.fit(data.table, set(ignore), data.stated, data.amounts, for_preprocessor=for_preprocessor)
    return [date.name for date in dates.dates_in(data, schema, for_preprocessor)]


@pytest.mark.parametrize("options", [{}, {"ignore": ["day"]}, {"for_preprocessor": True}], ids=str)
@pytest.mark.parametrize(
    "cells",
    [
        pytest.param(DAYS, id="typed"),
        pytest.param(DAYS.strftime("%d/%m/%Y"), id="text"),
        pytest.param(DAYS.strftime("%Y%m%d"), id="digits as text"),
        pytest.param(DAYS.strftime("%Y%m%d").astype(int), id="digits"),
        pytest.param(range(1_700_000_000, 1_700_000_060), id="seconds since 1970"),
    ],
)
def test_a_date_is_found_in_any_form(cells, options):
    assert dates_among(X.assign(day=cells), **options) == ["day"]


def test_a_date_is_found_though_a_preprocessor_gets_it_as_a_category():
    table = X[["debt"]].assign(day=DAYS.strftime("%Y-%m-%d"))
    preprocessor = FunctionTransformer(lambda rows: rows.assign(day=rows.day.str.len()))
    with pytest.warns(UserWarning, match="gets them as written"):
        setup = CostObjective(table, y, COSTS, cv=2, preprocessor=preprocessor).setup
    assert setup.schema.by_name["day"].kind == "category"
    assert [date.name for date in dates.dates_in(setup.validation.data, setup.schema, True)] == ["day"]


def test_a_date_is_found_in_the_index():
    assert dates_among(X.set_index(DAYS.rename("day"))) == ["day"]


def test_features_that_are_no_dates_are_not_read_again(monkeypatch):
    names_read = []
    monkeypatch.setattr(dates, "_read_as_dates", lambda name, *_: names_read.append(name))
    dates_among(X.assign(note="none"), ignore=["note"])
    assert names_read == ["note"]
