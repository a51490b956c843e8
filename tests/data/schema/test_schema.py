import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from support import COSTS, loans, quick

import costopt
from costopt import Column, CostMatrix
from costopt.data.schema.dates import DateFormat, read_dates
from costopt.data.schema.middles import origin_for
from costopt.data.schema.ordinary import with_ordinary_values
from costopt.data.schema.schema import Schema

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def fitted(cells, stated=None, **options):
    return Schema.fit(pd.DataFrame({"c": cells}), column_types=stated and {"c": stated}, **options)


def read(cells, stated=None, new=None):
    return fitted(cells, stated).typed(pd.DataFrame({"c": cells if new is None else new})).c.tolist()


def decided_by(column, bad, **options):
    X = pd.DataFrame({"c": column, "noise": np.random.default_rng(0).normal(size=len(column))})
    with pytest.warns(UserWarning, match="gives the label away"):
        warnings.filterwarnings("ignore", ".* drifts along")  # True of a date that decides the label.
        return X, quick(n_trials=1, **options).fit(X, np.where(bad, "bad", "good"))


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$3,425.00", "(120.00)", "-$5", "$-6.5", "($7)", "8-", " 9 "], [3425, -120, -5, -6.5, -7, -8, 9]),
        (["13.5%", "-2 %", "N/A", ""], [0.135, -0.02, np.nan, np.nan]),
        (["1.234,50 €", "12,00 €"], [1234.5, 12]),
        (["1 234,5", "−3"], [1234.5, -3]),
        (["CHF 1'234.50", "CHF 2"], [1234.5, 2]),
        (["TRUE", "false", None], [1, 0, np.nan]),
        ([Decimal("1.5"), 2, "3"], [1.5, 2, 3]),
    ],
)
def test_amounts(cells, numbers):
    np.testing.assert_allclose(read(cells), numbers)


@pytest.mark.parametrize(
    "cells",
    [
        ["01", "2", "10"],
        pd.Categorical(["1", "2"]),
        pd.Categorical(["2024-01-01", "2024-01-02"]),
        ["0", "1", "2", "3+"],
        ["A11", "A12"],
        ["1.2.10", "1.3.11"],
        ["10-19", "20-29"],
        ["jan", "may"],
    ],
)
def test_what_stays_a_category(cells):
    assert fitted(cells).columns[0].kind == "category"
    assert not fitted(cells).doubts


@pytest.mark.parametrize(
    ("cells", "dates"),
    [
        (["2018-12-03", "2018-12-04 10:30", "9999-12-31"], ["2018-12-03", "2018-12-04T10:30", "9999-12-31"]),
        (["Dec-2018", "JAN-2019"], ["2018-12-01", "2019-01-01"]),
        (["March 5, 2020", "May 6, 2020"], ["2020-03-05", "2020-05-06"]),
        (["03/12/2018", "25/12/2018"], ["2018-12-03", "2018-12-25"]),
        (["3/12/2018 1:05 PM", "12/25/2018"], ["2018-03-12T13:05", "2018-12-25"]),
        (["Mon, 03 Dec 2018 10:30:00"], ["2018-12-03T10:30"]),
        (["2018Q4", "2019Q1"], ["2018-10-01", "2019-01-01"]),
        (["2020-06-01T12:00:00+02:00", "2020-06-01T12:00:00Z"], ["2020-06-01T10:00", "2020-06-01T12:00"]),
    ],
)
def test_dates(cells, dates):
    schema = fitted(cells)
    assert schema.columns[0].read(pd.Series(cells)).tolist() == np.array(dates, "datetime64[us]").tolist()
    assert not schema.doubts


UNCLEAR_DAYS = ["03/12/2018", "04/11/2018"]


def test_day_and_month_that_cannot_be_told_apart_name_the_option_that_settles_it():
    assert "column_types={'c': '%d/%m/%Y'}" in fitted(UNCLEAR_DAYS).doubts["c"][0]


def test_a_stated_format_settles_day_and_month():
    assert not fitted(UNCLEAR_DAYS, "%d/%m/%Y").doubts
    assert read(UNCLEAR_DAYS, "%d/%m/%Y")[0] == pd.Timestamp("2018-12-03")


def test_a_new_date_that_proves_the_guessed_order_wrong_is_refused():
    with pytest.raises(ValueError, match="%m/%d/%Y in training, but now holds '25/12/2018'"):
        read(UNCLEAR_DAYS, new=["25/12/2018"])


BIRTHDAYS = ["16-Mar-39", "16-Mar-60", "16-Mar-75", "16-Mar-90", "16-Mar-03"]


def test_two_digit_years_span_the_shortest_time():
    assert [date.year for date in read(BIRTHDAYS)] == [1939, 1960, 1975, 1990, 2003]


def test_two_digit_years_name_the_option_that_settles_the_century():
    doubt = fitted(BIRTHDAYS).doubts["c"][0]
    assert "century" in doubt
    assert "'%d-%b-%y from 1921'" in doubt


def test_a_stated_first_year_settles_the_century():
    assert [date.year for date in read(BIRTHDAYS, "%d-%b-%y from 1950")] == [2039, 1960, 1975, 1990, 2003]


HOURS = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(0, 9000, 7), "h"))


def test_the_trees_get_the_time_the_weekday_and_the_hour():
    times, weekdays, hours = fitted(HOURS).encoder.transform(HOURS.to_frame()).T
    assert (np.diff(times) > 0).all()
    assert weekdays.tolist() == HOURS.dt.weekday.tolist()
    assert hours.tolist() == HOURS.dt.hour.tolist()


def test_days_have_no_hour_and_months_no_weekday():
    assert fitted(HOURS.dt.date).encoder.names == ("c", "c (weekday)")
    assert fitted(HOURS.dt.to_period("M")).encoder.names == ("c",)


def test_a_model_learns_from_the_weekday_and_the_hour_as_one_feature():
    is_weekend_evening = (HOURS.dt.weekday > 4) & (HOURS.dt.hour > 17)
    search = quick(n_trials=1).fit(HOURS.to_frame("c"), np.where(is_weekend_evening, "bad", "good"))
    sunday_and_monday = pd.DataFrame({"c": ["2026-12-27 20:00", "2026-12-28 20:00"]})
    assert search.predict(sunday_and_monday).tolist() == ["bad", "good"]
    assert search.feature_importances_.to_dict() == {"c": pytest.approx(1)}


def test_the_same_instant_in_another_zone_is_the_same_row():
    paris = pd.Series(pd.date_range("2024-01-01", periods=900, freq="11h", tz="Europe/Paris"))
    encoder = fitted(paris).encoder
    for other in (paris.dt.tz_convert("Asia/Tokyo"), paris.dt.tz_convert("America/Lima").astype(str)):
        np.testing.assert_array_equal(encoder.transform(other.to_frame()), encoder.transform(paris.to_frame()))
    with pytest.warns(UserWarning, match="taken to be in Europe/Paris"):
        naive = encoder.transform(paris[:50].dt.tz_localize(None).to_frame())
    np.testing.assert_array_equal(naive, encoder.transform(paris[:50].to_frame()))


def test_durations_are_read_in_each_usual_spelling():
    cells = ["1 days 02:00:00", "00:00:30", "P0DT1H0M0S", "14:30"]
    assert [duration.total_seconds() for duration in read(cells)] == [93600, 30, 3600, 52200]


def test_a_bare_number_is_no_duration():
    with pytest.raises(ValueError, match="bare number has no unit"):
        read(["1 days 02:00:00", "00:00:30"], new=[5])


@pytest.mark.parametrize(
    "values",
    [
        [3, 4100000001, 4100000002, 4100000003],
        [1.7e9 + 0.25, 1.7e9 + 0.5, 1.7e9 + 0.75, 1.7e9 + 1],
        [5, 10**18 + 1, 10**18 + 2, 10**18 + 3],
        [str(10**22 + last) for last in range(4)],
    ],
)
def test_large_numbers_stay_apart(values):
    which = np.arange(400) % 4
    X, search = decided_by(pd.Series(values)[which].to_numpy(), which == 2)
    search.best_estimator_.save("model")
    assert ((costopt.load("model").predict(X.astype({"c": str})) == "bad") == (which == 2)).all()


def test_large_numbers_stay_apart_and_in_order_in_long_and_sparse_columns():
    seconds = 1_700_000_000 + np.arange(30_000)
    for table in (pd.DataFrame({"0": seconds}), sparse.csr_matrix(seconds[:, None])):
        matrix = with_ordinary_values(Schema.fit(table), table, seconds % 2).encoder.transform(table)
        assert (np.diff(sparse.csr_matrix(matrix).toarray()[:, 0]) > 0).all()


def test_ordinary_numbers_need_no_origin():
    assert origin_for(np.random.default_rng(0).normal(size=100_000)) == 0


def test_long_whole_numbers_that_came_as_floats_are_refused():
    with pytest.raises(ValueError, match="lost the last digits"):
        fitted([10**18 + 1, 10**18 + 2] * 3).encoder.transform(pd.DataFrame({"c": [1e18]}))


def test_a_plain_number_among_percentages_is_refused():
    with pytest.raises(ValueError, match="13.5% was read as 0.135"):
        read(["13.5%", "2%"], new=[13.5])


def test_an_unclear_decimal_mark_is_warned_of():
    assert "could be 1234 or 1.234" in fitted(["1,234", "5"]).doubts["c"][0]


def test_mixed_currencies_are_refused():
    with pytest.raises(ValueError, match=r"mixes '\$', '€'"):
        fitted(["$5", "€6"])


def test_currencies_that_share_a_sign_are_told_apart_by_their_codes():
    with pytest.raises(ValueError, match="mixes 'DKK', 'SEK'"):
        fitted(["5 SEK", "6 DKK"])
    with pytest.raises(ValueError, match="mixes 'CNY', 'JPY'"):
        fitted(["5円", "6 CNY"])
    assert fitted(["5 SEK", "6 kr"]).columns[0].unit == "SEK"


def test_a_column_of_one_crown_refuses_another():
    with pytest.raises(ValueError, match="held amounts in SEK in training, but now has 'DKK'"):
        fitted(["5 SEK", "6 SEK"]).columns[0].parse(pd.Series(["7 DKK"]))


@pytest.mark.parametrize(("in_training", "now"), [("SEK", "kr"), ("kr", "DKK"), ("¥", "JPY")])
def test_a_shared_sign_goes_with_any_of_its_codes(in_training, now):
    column = fitted([f"5 {in_training}", f"6 {in_training}"]).columns[0]
    assert column.parse(pd.Series([f"7 {now}"])).tolist() == [7]


def test_integer_names_match_by_name_and_arrays_by_position():
    X, y = loans()
    X.columns = [3, 2, 1, 0]
    search = quick(n_trials=1).fit(X, y)
    for same in (X.sort_index(axis=1), X.to_numpy()):
        np.testing.assert_array_equal(search.predict_proba(same), search.predict_proba(X))


@pytest.mark.parametrize("dtype", [float, int])
def test_masked_cells_are_missing(dtype):
    X, y = loans()
    values = (X.drop(columns="region").to_numpy() * 100).astype(dtype)
    masked = np.ma.masked_greater(values, 90)
    with_nan = np.where(values > 90, np.nan, values)
    search = quick(n_trials=1).fit(masked, y)
    np.testing.assert_array_equal(
        search.predict_proba(masked), quick(n_trials=1).fit(with_nan, y).predict_proba(with_nan)
    )


def test_a_masked_label_is_refused():
    X, y = loans()
    with pytest.raises(ValueError, match="missing labels"):
        quick().fit(X, np.ma.masked_array(y.to_numpy(), np.arange(600) == 4))


@pytest.mark.parametrize("preprocessor", [None, FunctionTransformer()])
def test_a_column_that_was_empty_in_training_stops_no_prediction(preprocessor):
    X, y = loans()
    search = quick(n_trials=1, preprocessor=preprocessor).fit(X.assign(due=np.nan), y)
    assert search.schema_.kind["due"] == "unused"
    np.testing.assert_array_equal(search.predict_proba(X.assign(due="Feb-2016")), search.predict_proba(X))


def test_costs_may_be_decimals_or_amounts_held_as_text():
    X, y = loans()
    plain = quick(CostMatrix.binary("bad", fn=Column("amount", 2), fp=1.5), ignore="amount").fit(X, y)
    costs = CostMatrix.binary("bad", fn=Column("amount", Decimal(2)), fp=Decimal("1.5"))
    for form in (lambda value: Decimal(str(value)), "${:.2f}".format, lambda value: f"{value:.3f} €".replace(".", ",")):
        written = X.assign(amount=X.amount.map(form))
        if "€" in str(written.amount[0]):
            written.loc[0, "amount"] = written.amount[0].replace("0 €", " €")  # The one row that shows the mark.
        search = quick(costs, ignore="amount").fit(written, y)
        assert search.estimated_cost_ == plain.estimated_cost_
        assert search.score(written[1:], y[1:]) == plain.score(X[1:], y[1:])


def test_column_types_overrule_the_schema_and_a_change_is_not_resumed():
    X, y = loans()
    X = X.assign(zip=X.index % 7, code=[f"0{row % 9}" for row in X.index], day=20240101 + X.index % 28)
    stated = {"zip": "category", "code": "number", "day": "%Y%m%d"}
    search = quick(n_trials=1, column_types=stated, ignore="amount", study_name="s").fit(X, y)
    assert search.schema_.kind.tolist() == ["number", "number", "category", "unused", "category", "number", "date"]
    assert costopt.CostObjective(X, y, COSTS, column_types=stated) is not None
    with pytest.raises(ValueError, match="changed: column_types"):
        quick(ignore="amount", study_name="s").fit(X, y)


def test_a_transformer_that_refuses_dates_gets_them_as_numbers():
    days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(400) * 3, "D"))
    X, search = decided_by(days.dt.strftime("%d %b %Y"), days > "2022-06-01", preprocessor=StandardScaler())
    assert search.predict(X[:2].assign(c=["2020-05-05", "2023-01-01"])).tolist() == ["good", "bad"]


def test_a_transformer_that_reads_text_itself_still_gets_text():
    X, y = loans()
    dollar_reader = FunctionTransformer(lambda table: table.debt.str.removeprefix("$").astype(float).to_frame())
    with pytest.warns(UserWarning, match="so it gets them as written"):
        search = quick(n_trials=1, preprocessor=dollar_reader).fit(X.assign(debt=X.debt.map("${:.1f}".format)), y)
    assert search.predict(X[:2].assign(debt=["$-3", "$3"])).tolist() == ["good", "bad"]


def test_a_preprocessor_gets_the_dtypes_of_training():
    X = pd.DataFrame(
        {"tier": pd.Categorical([3, 1], [3, 2, 1], True), "n": [1, 2], "ok": [True, False], "t": ["", "01"]}
    )
    typed = Schema.fit(pd.concat([X, X]), for_preprocessor=True).typed(X.astype(str).assign(t=[np.nan, 1]))
    pd.testing.assert_frame_equal(typed, X)


def sentences(y):
    random = np.random.default_rng(0)
    words = ["call", "back", "paid", "card", "note", "said", "the", "was", "soon", "bank"]
    clue = np.where((y == "bad") == (random.random(len(y)) < 0.9), "overdue", "priced")
    return [" ".join([*random.choice(words, 5), last_word]) for last_word in clue]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda y: y.map({"bad": "charged off", "good": "paid"}), "gives the label away"),
        (lambda y: np.where(y == "bad", np.random.default_rng(0).lognormal(size=600), 0), "gives the label away"),
        (lambda y: np.where(y == "bad", np.random.default_rng(0).normal(size=600), np.nan), "gives the label away"),
    ],
)
def test_ruinous_columns_are_warned_of_unless_a_preprocessor_drops_them(make, message):
    X, y = loans()
    for preprocessor in (None, FunctionTransformer()):
        with pytest.warns(UserWarning, match=rf"'extra'.*{message}.*ignore=\['extra'\]"):
            search = quick(n_trials=1, preprocessor=preprocessor).fit(X.assign(extra=make(y)), y)
        assert message in search.schema_.note["extra"]
    quick(n_trials=1, preprocessor=make_column_transformer((OneHotEncoder(), ["region"]))).fit(
        X.assign(extra=make(y)), y
    )


def test_the_recipe_for_free_text_learns_from_the_words():
    X, y = loans()
    X = X.assign(notes=sentences(y))
    recipe = make_column_transformer((TfidfVectorizer(), "notes"), remainder="passthrough", sparse_threshold=0)
    search = quick(n_trials=1, preprocessor=recipe).fit(X, y)
    assert search.best_cost_ < 0.7 * quick(n_trials=1, ignore="notes").fit(X, y).best_cost_
    assert len(search.predict(X[:1].assign(notes="words never seen"))) == 1


@pytest.mark.parametrize("form", ["%d-{}-%Y", "%d. {} %y", "{} %d, %Y", "{}-%Y", "%Y年%m月%d日"])
def test_dates_that_cannot_be_read_are_left_out_with_a_warning(form):
    months = ["Jän", "Feb", "Mär", "Apr", "Mai", "Juni", "Juli", "Aug", "Sept", "Okt", "Nov", "Dez"]
    cells = [day.strftime(form).format(months[day.month - 1]) for day in pd.date_range("2015", periods=300, freq="9D")]
    assert fitted(cells).columns[0].kind == "unused"
    assert "looks like dates" in fitted(cells).doubts["c"][0]
    assert fitted(cells, "category").columns[0].kind == "category"


def test_codes_and_seasons_are_not_taken_for_dates_or_amounts():
    seasons = [f"{season} {year}" for season in ("Spring", "Fall") for year in range(2000, 2020)]
    for cells in (seasons * 20, [f"{code:05}" for code in range(500, 99_000, 900)] * 2):
        assert fitted(cells).columns[0].kind == "category"
        assert not fitted(cells).doubts


def test_a_counter_that_reaches_a_preprocessors_output_is_warned_of():
    X, y = loans()
    with pytest.warns(UserWarning, match=r"'extra' counts the rows.*ignore=\['extra'\]"):
        quick(n_trials=1, preprocessor=FunctionTransformer()).fit(X.assign(extra=np.arange(600.0)), y)


AMOUNTS = [str(amount) for amount in range(200, 9000, 100)]
ZIP_CODES = [f"{code:05}" for code in range(500, 99_000, 900)]


@pytest.mark.parametrize(
    "others",
    [AMOUNTS, [f"{amount}.50" for amount in range(1000, 1030)], [f"-{amount}" for amount in range(1000, 1030)]],
    ids=["shorter", "decimals", "signs"],
)
def test_a_leading_zero_among_amounts_is_a_slip(others):
    cells = ["0450", *others]
    assert read(cells) == [450, *map(float, others)]
    assert not fitted(cells).doubts


@pytest.mark.parametrize(
    "cells",
    [
        ZIP_CODES,
        [*ZIP_CODES, *(code + "1234" for code in ZIP_CODES)],
        [*ZIP_CODES, *(code.lstrip("0") for code in ZIP_CODES)],
        [code + "7" * (position % 5) for position, code in enumerate(ZIP_CODES)],
        ["042", "003.1", *(f"{code}.9" for code in range(250, 290))],
        ["007", "1", "2", "3", "4", "5"],
    ],
    ids=["zip codes", "some longer", "some stripped", "accounts of five lengths", "diagnoses", "few values"],
)
def test_padded_codes_stay_codes(cells):
    assert fitted(cells * 2).columns[0].note.startswith("codes with leading zeros")


def test_a_leading_zero_that_could_be_a_slip_or_a_code_is_warned_of():
    cells = ["0450", *map(str, range(1000, 9000, 100))]
    assert "leading zero of '0450'" in fitted(cells).doubts["c"][-1]
    assert read(cells, "number")[0] == 450


@pytest.mark.parametrize("zone", ["America/Chicago", "Australia/Lord_Howe", "Asia/Kolkata"])
def test_a_named_zone_gives_the_local_hour_all_year(zone):
    moments = pd.Series(pd.date_range("2023-10-01", "2024-11-10", freq="30min", tz=zone))
    encoder = Schema.from_json(fitted(moments[4000:5000]).to_json()).encoder
    matrix = encoder.transform(moments.dt.tz_convert("UTC").to_frame())
    assert matrix[:, 1:].T.tolist() == [moments.dt.day_of_week.tolist(), moments.dt.hour.tolist()]


@pytest.mark.parametrize("zone", ["", "Z", "+02:00", "-0530"])
def test_iso_text_is_read_alike_in_bulk_and_one_by_one(zone):
    cells = [f"2024-03-31T01:30:00{zone}", None, f"9999-12-30 23:59:59.5{zone}"]
    for others in ([], ["NA", "5 Mar 2021", "2024-01-01T00:00+01:00", "soon"], [f"2024-02-30T00:00{zone}"]):
        column = pd.Series(cells + others)
        for in_bulk, wanted in zip(
            read_dates(column, DateFormat()), read_dates(column, DateFormat("%Y/%m/%d %H")), strict=True
        ):
            np.testing.assert_array_equal(in_bulk, wanted)
