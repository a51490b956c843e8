"""Input that has one plain reading gets it, and input that has two is refused."""

import io
import zipfile
from contextlib import chdir
from datetime import timedelta
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import KNNImputer
from support import loans, run, tiny

import costopt
from costopt import CostMatrix
from costopt.data.periods import period_starts
from costopt.data.schema.schema import Schema
from costopt.data.timeline import TimeColumn, Timeline

X, y = loans(300)
DAYS = pd.Series(pd.date_range("2019-09-01", periods=300, freq="3D"))
TUNE = ["--target", "outcome", "--positive", "bad", "--fn", 5, "--fp", 1, "--trials", 1, "--seed", 0]
TUNE += ["--jobs", 1, "--no-tracking", "--out", "m"]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def timeline(cells, delay=None):
    table = pd.DataFrame({"at": cells})
    return Timeline.of(table, TimeColumn.of(table, "at", None), delay)


@pytest.mark.parametrize("written", ["%Y%m%d", "%d%m%Y", "%Y%m", "%m.%Y", "%Y.%m"])
@pytest.mark.parametrize("read", [lambda cells: cells, pd.to_numeric], ids=["text", "numbers"])
def test_a_time_that_is_written_as_a_number_is_a_date(written, read):
    days = DAYS if "%d" in written else DAYS.dt.to_period("M").dt.start_time
    assert timeline(read(DAYS.dt.strftime(written))).times.tolist() == timeline(days).times.tolist()


@pytest.mark.parametrize("delay", ["3m", "3 M", "P3M", "P1Y", "3MS", "1,5D"])
def test_a_delay_with_two_readings_is_refused(delay):
    with pytest.raises(ValueError, match="two ways"):
        timeline(DAYS, delay)


@pytest.mark.parametrize(("delay", "seconds"), [("3min", 180), ("PT3M", 180), ("1h30m", 5400), ("1.5D", 129_600)])
def test_a_delay_with_one_reading_gets_it(delay, seconds):
    assert timeline(DAYS, delay).delay == seconds


@pytest.mark.parametrize("every", ["QE", "QE-DEC", "BQE", pd.offsets.QuarterEnd()])
def test_quarters_begin_on_their_first_day(every):
    line = timeline(DAYS)
    starts = line.column.shown(period_starts(line, every, "2021-01-01"))
    assert starts[:3].strftime("%m-%d").tolist() == ["01-01", "04-01", "07-01"]


def test_weeks_begin_at_midnight_across_summer_time():
    line = timeline(pd.date_range("2024-03-01", periods=1000, freq="h", tz="Europe/Berlin"))
    assert set(line.column.shown(period_starts(line, timedelta(days=7), "2024-03-20")).hour) == {0}


def test_an_index_must_be_xs_own_or_plain():
    shuffled = X.sample(frac=1, random_state=0)
    for table, labels in ((shuffled, y), (X, y[shuffled.index]), (shuffled[:200], y[shuffled.index][50:250])):
        with pytest.raises(ValueError, match="The index of y is"):
            tiny().fit(table, labels)
    some = y[shuffled.index][:200]
    tiny().fit(shuffled[:200], some.reset_index(drop=True))
    tiny().fit(shuffled[:200].reset_index(drop=True), some)


def with_amounts(form):
    return X.assign(amount=X.amount.map(form.format))


@cache
def trained_on_amounts(form):
    return tiny(CostMatrix.binary("bad", fn="amount", fp=2)).fit(with_amounts(form), y)


@pytest.mark.parametrize(("trained", "given"), [("${}", "{} USD"), ("{}", "${}")])
def test_a_number_that_may_be_in_trainings_unit_is_read(trained, given):
    model = trained_on_amounts(trained)
    assert (model.predict(with_amounts(given)) == model.predict(X)).all()


@pytest.mark.parametrize(("trained", "given"), [("{}", "{}%"), ("${}", "¥{}"), ("${}", "€{}")])
def test_a_number_in_another_unit_is_refused(trained, given):
    table = with_amounts(given)
    for rows in (table, table.iloc[0].to_dict()):
        with pytest.raises(ValueError, match="'amount' held"):
            trained_on_amounts(trained).predict(rows)


def test_a_guessed_mark_refuses_numbers_a_thousand_times_as_large():
    model = tiny().fit(X.assign(amount=X.amount.clip(1, 9.99).map("{:.3f} €".format)), y)
    with pytest.raises(ValueError, match="'amount' has plain numbers above"):
        model.predict(X.assign(amount=X.amount * 1000))


def test_points_beside_whole_hundreds_are_thousands():
    cells = pd.DataFrame({"a": ["950 €", "1.850 €", "2.100 €", "3.000 €", "4.250 €", "12.500 €"]})
    assert Schema.fit(cells).columns[0].floats(cells.a)[:2].tolist() == [950, 1850]


@pytest.fixture(scope="module")
def plain_model():
    return tiny().fit(X, y)


def test_each_dict_in_a_list_needs_every_key(plain_model):
    row = X.iloc[0].to_dict()
    with pytest.raises(ValueError, match="Row 1 of X lacks 'debt'"):
        plain_model.predict([row, {name.replace("debt", "dept"): cell for name, cell in row.items()}])


def test_a_capacity_is_no_share(plain_model):
    with pytest.raises(ValueError, match="0.5 has room for no row"):
        plain_model.allocate(X, {"bad": 0.5})


@pytest.mark.parametrize("error", ["#DIV/0!", "#WERT!", "#ЗНАЧ!", "#NV", "Err:502"])
def test_a_spreadsheets_error_is_a_gap_among_numbers(error):
    assert Schema.fit(pd.DataFrame({"a": [error, "1", "2"] * 20})).columns[0].kind == "number"


def decisions(*arguments):
    done = run("predict", *arguments)
    assert done.exit_code == 0, done.stderr
    return pd.read_csv(io.StringIO(done.stdout))


CLEAN = X.assign(day=DAYS.dt.strftime("%d/%m/%Y"), outcome=y)


@pytest.fixture(scope="module")
def clean_study(tmp_path_factory):
    """The path of the model of the clean file, and its decisions on that file."""
    folder = tmp_path_factory.mktemp("clean")
    with chdir(folder):
        CLEAN.to_csv("clean.csv", index=False)
        assert run("tune", "clean.csv", *TUNE).exit_code == 0
        return folder / "m", decisions("m", "clean.csv")


@pytest.mark.parametrize(
    "saved",
    [
        lambda table: "Outcome, by month\n\n" + table.to_csv(index=False),
        lambda table: "sep=|\n" + table.to_csv(index=False, sep="|"),
        lambda table: table.rename(columns=str.upper).to_csv(index=False),
        lambda table: table.assign(region=table.region.str.title()).to_csv(index=False),
        lambda table: table.assign(day=DAYS.dt.strftime("%m/%d/%Y")).to_csv(index=False),
    ],
)
def test_files_as_people_save_them(saved, clean_study):
    model_path, clean_decisions = clean_study
    Path("saved.csv").write_text(saved(CLEAN))
    assert run("tune", "saved.csv", *TUNE).exit_code == 0
    pd.testing.assert_frame_equal(decisions(model_path, "saved.csv"), clean_decisions)


def test_the_model_remembers_its_marks_for_missing():
    gaps = X.assign(debt=X.debt.mask(X.index % 7 == 0), income=X.income.mask(X.index % 5 == 0)).round(3)
    gaps.fillna({"debt": -999}).assign(outcome=y).to_csv("rows.csv", index=False, na_rep="?", float_format="%g")
    assert run("tune", "rows.csv", *TUNE, "--na", "?", "--na", "-999").exit_code == 0
    model = costopt.load("m")
    assert decisions("m", "rows.csv").decision.tolist() == model.predict(gaps).tolist()
    np.testing.assert_array_equal(model.predict_proba(gaps.fillna({"debt": -999})), model.predict_proba(gaps))


def test_compare_reads_what_predict_wrote():
    X.assign(outcome=y.map({"bad": "-", "good": "+"})).to_csv("rows.csv", index=False)
    assert run("tune", "rows.csv", *TUNE, "--positive", "-").exit_code == 0
    run("predict", "m", "rows.csv", "--out", "decided.csv")
    assert "against decided.csv: 0 (95% interval 0 to 0)" in run("compare", "decided.csv", "m", "rows.csv").stdout


def test_a_cost_flag_beside_a_file_with_semicolons_is_unclear():
    X.assign(outcome=y).to_csv("rows.csv", index=False, sep=";", decimal=",")
    assert "could be 1.5 or 1500" in run("tune", "rows.csv", *TUNE, "--fp", "1.500").stderr


def test_no_identifier_and_no_level_of_a_single_row_is_saved():
    random = np.random.default_rng(0)
    private = {
        "mail": [f"p{n % 150}@example.org" for n in range(300)],
        "ref": 4 * 10**15 + random.integers(10**14, size=300),
    }
    table = X.assign(**private, yen=random.lognormal(17, 1, 300).round())
    search = tiny().fit(table.assign(region=X.region.mask(X.index == 3, "Smithfield")), y)
    assert search.schema_.kind[["mail", "ref", "yen"]].tolist() == ["unused", "unused", "number"]
    search.best_estimator_.save("m")
    stored = zipfile.ZipFile("m").read("model.json").decode()
    assert not any(str(cell) in stored for cell in ("@example", private["ref"].max(), "Smithfield"))
    assert tiny(column_types={"mail": "category"}).fit(table, y).schema_.kind["mail"] == "category"


def test_a_preprocessor_that_keeps_rows_is_told_of():
    model = tiny(preprocessor=make_column_transformer((KNNImputer(), ["income", "debt"]))).fit(X, y).best_estimator_
    with pytest.warns(UserWarning, match="holds training rows, which its preprocessor needs"):
        model.save("m")
