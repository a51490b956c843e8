import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from support import every_kind, loans, model_of_every_kind, quick

from costopt._base.numbers import NumberFormat
from costopt.data.features.few_rows import FewRows
from costopt.data.schema.column_types import CategoryColumn, DateColumn, NotPlain, NumberColumn

X = every_kind(120, seed=1)[0]
ROWS = X.to_dict("records")
CELLS = [None, np.nan, pd.NA, pd.NaT, True, np.False_, 0, 1, 3.0, -0.5, 40, 1e39, np.inf, 10**50, Decimal("1.5")]
CELLS += [np.float32(0.1), np.int8(-128), np.timedelta64(3, "ns"), 4_000_000_007, 5e9, 2**60 + 3, 2.0**60, 1 + 1e-8]
CELLS += ["", "NA", "?", "1", "01", "3.0", "1.850", "1,850", "$1,850.25", "1,85", "5%", "-7", "٣", " north", "TRUE"]
CELLS += ["north", "Zu\u0308rich", "mars", "03/02/2024", "2024-02-30", "2024-02-03", "2024-01-01 00:20:07.9"]
CELLS += ["2024-10-27T02:30:00+01:00", "2024-03-31T00:59:59Z", "1969-12-31T23:59:59.5", date(2024, 2, 3)]
CELLS += [datetime(2024, 1, 1, 0, 9), datetime(2024, 6, 1, tzinfo=UTC), np.datetime64("2024-01-01T00:09")]
CELLS += [pd.Timestamp("1969-12-31 23:59:59.9999999"), pd.Timestamp("2024-10-27 01:30Z").tz_convert("Europe/Berlin")]
CELLS += [timedelta(3, 5, 250), pd.Timedelta(-1500, "ms"), pd.Timedelta(1500, "ns"), "3 days 04:05:06"]
MORE_COLUMNS = [
    NumberColumn("comma", written=NumberFormat(",")),
    NumberColumn("unclear", written=NumberFormat(".", unclear="1.850")),
    NumberColumn("marked", marks=("?", "-7")),
    NumberColumn("percent", percent=0.3),
    NumberColumn("long", knots=(-1, 2**60, 2**60 + 2, 2**60 + 9)),
    CategoryColumn("codes", levels=("01", "1", "3")),
    CategoryColumn("flag", levels=("false", "true")),
    DateColumn("offset", zone="+02:00", offset=7200, parts=("weekday", "hour")),
]


def test_a_cell_that_is_read_alone_is_read_as_in_a_column_and_without_a_warning():
    for column in (*model_of_every_kind().input_schema_.columns, *MORE_COLUMNS):
        n_plain = 0
        for cell in CELLS:
            try:
                encoded = column.encode_cell(cell)
            except NotPlain:
                continue
            with warnings.catch_warnings(action="error"):
                wanted = np.ravel(column.encode(column.parse(pd.Series([cell]))))
            np.testing.assert_array_equal(encoded, wanted, f"{cell!r} in {column.name}")
            n_plain += 1
        assert n_plain > 4, column.name


def assert_same(decided, wanted, rows):
    np.testing.assert_array_equal(decided.proba, wanted.proba[rows])
    np.testing.assert_array_equal(decided.costs, wanted.costs[rows])
    np.testing.assert_array_equal(decided.actions, wanted.actions[rows])


def test_dicts_and_a_frame_of_one_row_are_decided_exactly_as_a_table():
    model = model_of_every_kind()
    wanted = model.decide(X)
    reader = FewRows(model.input_schema_, model.costs.columns)
    for at, row in enumerate(ROWS[:40]):
        for given in (row, [row], X[at : at + 1]):
            assert reader.read(given) is not None
            assert_same(model.decide(given), wanted, [at])
    for n_rows in (30, len(ROWS)):
        assert_same(model.decide(ROWS[:n_rows]), wanted, slice(n_rows))
    assert model.decide(X[7:8]).to_frame().index.tolist() == [7]
    np.testing.assert_array_equal(
        model.predict_proba(X.drop(columns="amount").to_dict("records")[3]), wanted.proba[3:4]
    )
    assert model.reasons(ROWS[0]).reason_1[0] == model.reasons(X).reason_1[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"income": "high"}, "'income' held numbers"),
        ({"income": np.inf}, "'income' holds infinite"),
        ({"amount": None}, "cost column 'amount' must hold finite"),
        ({"amount": 1e200}, r"cost column 'amount' must hold numbers no larger than 1e\+100"),
        ({"income": [1, 2]}, "A dict is one row"),
    ],
)
def test_a_dict_gets_a_tables_errors(changes, message):
    with pytest.raises(ValueError, match=message):
        model_of_every_kind().predict(ROWS[0] | changes)


def test_a_dict_gets_a_tables_warnings_and_must_have_every_column():
    with pytest.warns(UserWarning, match="without a time zone"):
        model_of_every_kind().predict(ROWS[0] | {"paid": "2024-05-01 10:00"})
    with pytest.raises(ValueError, match="lacks the columns 'shop'"):
        model_of_every_kind().predict({name: cell for name, cell in ROWS[0].items() if name != "shop"})


@pytest.mark.parametrize("options", [{"preprocessor": StandardScaler()}, {"estimator": LogisticRegression()}])
def test_any_model_takes_dicts(options):
    rows, y = loans(200)
    search = quick(n_trials=1, cv=2, ignore="region", **options).fit(rows, y)
    np.testing.assert_allclose(search.predict_proba(rows[:3].to_dict("records")), search.predict_proba(rows)[:3])


def test_long_numbers_keep_their_digits_beside_a_gap():
    cards = 2**60 + np.arange(200) % 4
    search = quick(n_trials=1, cv=2).fit(pd.DataFrame({"card": cards}), np.where(cards % 2, "bad", "good"))
    rows = [{"card": 2**60 + 1}, {"card": 2**60 + 2}, {"card": None}]
    assert search.predict(rows)[:2].tolist() == ["bad", "good"]


def test_threads_share_a_model_from_its_first_row():
    wanted = model_of_every_kind().predict_proba(X)
    parts = model_of_every_kind().__model_parts__()
    fresh = type(model_of_every_kind())(pickle.loads(pickle.dumps(parts.with_schema(parts.schema))))
    with ThreadPoolExecutor(4) as pool:
        probabilities = [decided.proba for decided in pool.map(fresh.decide, ROWS * 3)]
    np.testing.assert_array_equal(np.concatenate(probabilities), np.tile(wanted, (3, 1)))
