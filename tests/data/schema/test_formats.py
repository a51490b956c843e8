"""One format for each column: a number is the same in every role and by every way in, or a message names its column."""

import io
import json
import re
import warnings
from contextlib import chdir
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from babel.numbers import format_currency, format_decimal, format_percent, get_decimal_symbol
from support import COSTS, quick, run

import costopt
from costopt import Column, CostMatrix
from costopt._base.labels import check_weights
from costopt._base.numbers import NumberFormat, cells_as_text, read_numbers, telling_cells
from costopt.cli.reading.cost_file import cost_cell
from costopt.cli.reading.model_columns import ModelColumns
from costopt.data.dataset import Dataset
from costopt.data.io.csv import Dialect
from costopt.data.io.files import open_table
from costopt.data.schema.keys import keys_of
from costopt.data.schema.schema import Schema
from costopt.data.schema.type_inference import Stated
from costopt.data.timeline import TimeColumn
from costopt.decisions.costs.matrix import cost_array

pytestmark = pytest.mark.filterwarnings("error:(?!.* rows are among those|.* is the cheapest):UserWarning")
BY_AMOUNT = CostMatrix.binary("bad", fn="amount", fp=1000)
TUNE = ["--target", "y", "--positive", "bad", "--fn", "amount", "--fp", "1000", "--trials", "1", "--seed", "0"]
TUNE += ["--jobs", "1", "--no-tracking", "--out", "model"]
LOCALES = {
    **{"en_US": "USD", "en_IN": "INR", "de_DE": "EUR", "de_CH": "CHF", "fr_FR": "EUR", "nl_NL": "EUR", "pt_BR": "BRL"},
    **{"es_CL": "CLP", "sv_SE": "SEK", "da_DK": "DKK", "pl_PL": "PLN", "tr_TR": "TRY", "ja_JP": "JPY", "en_IE": "EUR"},
}
# The largest value and the decimals. The first two have no cell that shows which mark is which.
SHAPES = [(9_000, 0), (900, 3), (9_000, 2), (5_000_000, 0)]
CELLS = pd.Series(["1.850€", "950€"], name="amount")


def priced(n=200):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"ratio": random.uniform(1, 5, n).round(3), "amount": random.integers(200, 9000, n)})
    return X, np.where(1.5 * X.ratio - 6 + random.logistic(size=n) > 0, "bad", "good")


X, y = priced()
GERMAN = X.assign(
    ratio=X.ratio.map("{:.3f}".format).str.replace(".", ","), amount=X.amount.map("{:,} €".format).str.replace(",", ".")
)


@pytest.fixture(scope="module")
def plain():
    return quick(BY_AMOUNT, n_trials=1, cv=5).fit(X, y).best_estimator_


def written(locale):
    """Columns of numbers, each beside its text."""
    random = np.random.default_rng(list(locale.encode()))
    for most, places in SHAPES:
        values = random.uniform(1, most, 6).round(places)
        digits = f"{0:.{places}f}"
        yield values, [format_decimal(value, f"#,##{digits}", locale) for value in values]
        usual = format_currency(1, LOCALES[locale], locale=locale, format_type="accounting")
        form = re.sub(r"1([.,]0+)?", f"#,##{digits}", re.sub(r"[^\d\s.,]+\.?", "¤", usual))
        yield values, [format_currency(value, LOCALES[locale], form, locale, currency_digits=False) for value in values]
    values = random.uniform(-5_000, 5_000, 6).round()
    yield values, [format_currency(value, LOCALES[locale], locale=locale, format_type="accounting") for value in values]
    values = random.uniform(0, 1, 6).round(3)
    yield values, [format_percent(value, locale=locale, decimal_quantization=False) for value in values]


def in_training(table, stated):
    """What each role makes of the column `amount`."""
    labels = ["bad", "good"] * 3

    def feature():
        schema = Schema.fit(table[["amount"]], column_types=stated)
        for doubt in schema.doubts.get("amount", ()):
            warnings.warn(doubt, stacklevel=1)
        return schema.columns[0].parse(table.amount)

    yield feature
    yield lambda: Dataset.checked(
        table, labels, CostMatrix.binary("bad", fn="amount", fp=1), column_types=stated
    ).costs[:, 0, 1]
    yield lambda: TimeColumn.of(table, "amount", stated).times(table)
    if not table.amount.astype(str).str.contains(r"[-−(]").any():
        yield lambda: Dataset.checked(table, labels, COSTS, table.amount, column_types=stated).weights


def in_new_rows(table, schema):
    yield lambda: schema.columns[0].parse(table.amount)
    yield lambda: cost_array(BY_AMOUNT, schema.for_costs(table, ["amount"]))[:, 1, 0]
    yield lambda: schema.amounts(table.amount)
    yield lambda: keys_of(schema, table.amount).astype(float)


def way_in(way, cells):
    """The table, and what its file says of it."""
    table = pd.DataFrame({"amount": cells, "other": range(6)})
    if way == "Python":
        return table, None
    path = Path("t.parquet" if way == "Parquet" else "t.csv")
    if way == "Parquet":
        table.to_parquet(path)
    else:
        table.to_csv(path, sep=way, index=False)
    with open_table(path, Dialect()) as file:
        return file.read(file.names), file.source


def is_english_by_rule(way, cells):
    """The manual names these as ordinary: $1,850, and without semicolons 13.197, and between commas 1,850."""
    text = "".join(cells)
    return re.match(r"\$[^.]*,", text) or (way != ";" and re.fullmatch(r"[\d.]*", text)) or (way == "," and way in text)


def has_two_readings(cells):
    """Whether every cell is like 950 or 1.850, so that none shows which mark is which."""
    return all(re.fullmatch(r"\D*\d{1,3}([.,]\d{3})?\D*", cell) for cell in cells)


def readers_of(way, cells):
    """A function for each role, in training and in new rows, that reads these cells as they come by this way."""
    table, source = way_in(way, cells)
    schema = Schema.fit(pd.DataFrame({"amount": ["99%" if "%" in cells[0] else 1.5]}))
    stated = None
    if source is not None:
        stated = Stated().in_file(source, ["amount"])
        schema = schema.reading(source, {"amount": telling_cells(table.amount)})
    return [*in_training(table, stated), *in_new_rows(table, schema)]


def columns_of(locale):
    """Each column's way in, its numbers and its text. The locales start at different ways, so all pairs are met."""
    ways = islice(cycle(["Python", ",", ";", "Parquet", ";"]), list(LOCALES).index(locale), None)
    return [(way, values, cells) for way, (values, cells) in zip(ways, written(locale), strict=False)]


def three_of(readers, cells):
    """Three of the roles, which differ from column to column. All of them would take too long."""
    return np.random.default_rng(list("".join(cells).encode())).choice(readers, 3, replace=False)


@pytest.mark.parametrize("locale", LOCALES)
def test_numbers_of_any_locale_that_show_their_marks_are_right(locale):
    for way, values, cells in columns_of(locale):
        if has_two_readings(cells):
            continue
        for read in three_of(readers_of(way, cells), cells):
            np.testing.assert_allclose(read(), values, rtol=1e-12, err_msg=str(cells))


@pytest.mark.parametrize("locale", LOCALES)
def test_numbers_of_any_locale_with_two_readings_are_right_or_their_column_is_named(locale):
    for way, values, cells in columns_of(locale):
        is_misread_by_rule = get_decimal_symbol(locale) == "," and is_english_by_rule(way, cells)
        if not has_two_readings(cells) or is_misread_by_rule:
            continue
        for read in three_of(readers_of(way, cells), cells):
            try:
                np.testing.assert_allclose(read(), values, rtol=1e-12, err_msg=str(cells))
            except (ValueError, UserWarning) as message:
                assert re.search("'amount'.* could be", str(message)), (cells, message)


@pytest.mark.parametrize("locale", LOCALES)
def test_marks_of_any_locale_that_were_stated_once_settle_a_single_new_row(locale):
    stated = {"amount": "1.234,5" if get_decimal_symbol(locale) == "," else "1,234.5"}
    for values, cells in written(locale):
        table = pd.DataFrame({"amount": cells})
        stored = json.dumps(Schema.fit(table, column_types=stated).to_json())
        loaded = Schema.from_json(json.loads(stored))
        np.testing.assert_allclose(loaded.amounts(table.amount[:1]), values[:1], rtol=1e-12)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$1,850", "$950"], [1850, 950]),
        (["13.197", "2"], [13.197, 2]),
        (["1.850 €", "1.000.000 €"], [1850, 1e6]),
        (["1,850", "0,5"], [1.85, 0.5]),
        (["€ 1.850,-", "€ 5,–", "-€ 7,-", "8,50-"], [1850, 5, -7, -8.5]),
        (["₹9,99,500.00", "Rs. 1,00,000", "Rs.500"], [999500, 1e5, 500]),
        (["1 234,567"], [1234.567]),
        ([13.197, "1.234,5"], [13.197, 1234.5]),
    ],
)
def test_one_sensible_reading_passes_without_a_word(cells, numbers):
    assert read_numbers(pd.Series(cells))[0].tolist() == numbers


@pytest.mark.parametrize(
    ("cell", "source", "saved", "number"),
    [
        ("1.850", NumberFormat(".", None, ";"), NumberFormat(","), 1.85),  # A flag wins.
        ("12.5", NumberFormat(separator=";"), NumberFormat(",", None, ";"), 12.5),  # So does the only reading.
        ("1.850", NumberFormat(separator=";"), NumberFormat(","), 1850),
        ("1.850", NumberFormat(), NumberFormat(",", None, ";"), 1850),
        ("1.850", NumberFormat(separator=","), NumberFormat(",", None, ";"), 1.85),  # The file speaks against it,
        ("1.850", NumberFormat(separator=","), NumberFormat(",", None, ","), 1850),  # unless training's was like it.
        ("1,850", NumberFormat(separator=","), NumberFormat(), 1850),
        ("1,850", NumberFormat(separator=","), NumberFormat(","), None),
        ("1,850", NumberFormat(separator=";"), NumberFormat("."), None),
        ("1,850", NumberFormat(separator=";"), NumberFormat(".", ",", ";"), 1850),
        ("1,850", NumberFormat(), NumberFormat(".", unclear="2,000"), None),  # A guess settles no money.
    ],
)
def test_what_settles_new_rows(cell, source, saved, number):
    settled = source.settled(cells_as_text(pd.Series([cell])), saved)
    assert (None if settled.unclear else settled.parse(cells_as_text(pd.Series([cell])))[0]) == number


def test_a_cost_with_two_readings_is_refused_in_training():
    both = r"'1\.\d+ €' could be 1\.\d+ or 1\d{3}\. .*column_types=\{'amount': '1\.234,5'\}"
    with pytest.raises(ValueError, match=both):
        quick(BY_AMOUNT, ignore="amount").fit(X.assign(amount=GERMAN.amount), y)


def test_a_feature_with_two_readings_is_warned_of():
    assert re.search(r"could be 1\.85 or 1850\. It is read as 1\.85", Schema.fit(CELLS.to_frame()).doubts["amount"][0])


def test_new_money_with_two_readings_is_refused_in_every_role(plain):
    for call in (
        lambda: plain.predict(X.assign(amount=GERMAN.amount)),
        lambda: plain.allocate(X.assign(budget=GERMAN.amount), {"bad": 50_000}, size="budget"),
        lambda: plain.allocate(X, {"bad": 50_000}, size=GERMAN.amount.tolist()),
        lambda: costopt.mean_cost(y, y, BY_AMOUNT, X=GERMAN),
        lambda: check_weights(CELLS, 2),
    ):
        with pytest.raises(ValueError, match=r"could be .* Convert it to numbers\.$"):
            call()


def test_a_cost_in_a_flag_is_refused_only_if_it_has_two_readings():
    with pytest.raises(ValueError, match="'50.000' could be 50 or 50000"):
        cost_cell("50.000", Dialect(decimal=","))
    assert [cost_cell(text, Dialect(decimal=",")) for text in ("0.5", "1,250", "1.250,0")] == [0.5, 1.25, 1250]


WITH_BUDGET = GERMAN.assign(budget=GERMAN.amount.str.removesuffix(" €"))


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """A model of the German table, whose marks were stated, after saving and loading."""
    path = tmp_path_factory.mktemp("german") / "model"
    stated = dict.fromkeys(WITH_BUDGET, "1.234,5")
    search = quick(BY_AMOUNT, n_trials=1, cv=5, column_types=stated, ignore="budget").fit(WITH_BUDGET, y)
    search.best_estimator_.save(path)
    return costopt.load(path)


def test_a_loaded_model_reads_sizes_by_its_saved_marks(loaded, plain):
    expected = plain.allocate(X.assign(budget=X.amount), {"bad": 5e4}, size="budget")
    assert (loaded.allocate(WITH_BUDGET, {"bad": 5e4}, size="budget") == expected).all()


def test_a_loaded_model_reads_weights_by_its_saved_marks(loaded, plain):
    expected = plain.score(X, y, X.amount)
    assert loaded.score(WITH_BUDGET, y, WITH_BUDGET.budget) == expected
    assert loaded.score(X, y, X.amount) == expected


def test_a_loaded_model_reads_segments_by_its_saved_marks(loaded, plain):
    segments = loaded.evaluate(WITH_BUDGET, y, by="ratio").segments
    pd.testing.assert_frame_equal(segments, plain.evaluate(X, y, by="ratio").segments)
    assert len(segments) == 5


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """A folder with the same rows in de.csv and en.csv, and the model that the command line made of the first."""
    folder = tmp_path_factory.mktemp("exports")
    GERMAN.assign(y=y, w=GERMAN.amount.str[:-2]).to_csv(folder / "de.csv", sep=";", index=False)
    X.assign(y=y, w=X.amount).to_csv(folder / "en.csv", index=False)
    with chdir(folder):
        assert run("tune", "de.csv", *TUNE, "--ignore", "w", "--decimal", ",").stderr == ""
    return folder


def test_a_german_export_is_refused_until_its_mark_is_stated(exports):
    refusal = run("tune", exports / "de.csv", *TUNE, "--ignore", "w").stderr
    assert re.search(r"'amount'.* could be .* --decimal ','", refusal)


@pytest.mark.parametrize("name", ["de.csv", "en.csv"])
def test_a_german_exports_model_decides_either_file_as_plain_numbers(exports, plain, name):
    answer = run("predict", exports / "model", exports / name)
    assert answer.stderr == ""
    assert answer.stdout == plain.decide(X).to_frame().to_csv(index=False, lineterminator="\n")


@pytest.mark.parametrize("name", ["de.csv", "en.csv"])
def test_a_german_exports_model_reads_the_sizes_in_either_file(exports, plain, name):
    answer = run("predict", exports / "model", exports / name, "--capacity", "bad=50000", "--size", "w")
    decisions = pd.read_csv(io.StringIO(answer.stdout)).decision
    assert decisions.tolist() == plain.allocate(X, {"bad": 50_000}, size="amount").tolist()


def test_a_german_exports_model_evaluates_both_files_alike(exports):
    flags = ["--by", "ratio", "--weights", "w", "--json"]
    german = run("evaluate", exports / "model", exports / "de.csv", *flags)
    english = run("evaluate", exports / "model", exports / "en.csv", *flags)
    assert german.exit_code == 0, german.stderr
    assert german.stdout == english.stdout
    assert len(json.loads(german.stdout)["segments"]) == 5


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("costopt.data.io.csv._BLOCK_BYTES", 1)


def test_the_last_row_of_a_large_file_settles_the_mark_of_the_first(plain, small_blocks):
    Path("big.csv").write_text("ratio;amount\n" + "1,234;950\n" * 900 + "2,5;950\n")
    with open_table(Path("big.csv"), Dialect()) as file:
        columns = ModelColumns(file, plain)
        first, *later = (rows for rows, _ in columns.chunks())
    assert later
    assert columns.model.transform(first)[0][0, 0] == np.float32(1.234)


def test_a_missing_cost_far_down_a_file_is_named_by_its_line(plain, small_blocks):
    plain.save("model")
    Path("big.csv").write_text("ratio;amount\n" + "2,5;950\n" * 900 + "2,5;\n")
    assert "'amount' holds costs, but line 902 has none" in run("predict", "model", "big.csv").stderr


def test_a_file_in_which_no_row_settles_the_mark_is_refused(plain):
    plain.save("model")
    Path("big.csv").write_text("ratio;amount\n1,234;950\n")
    assert "'ratio', '1,234' could be 1234 or 1.234" in run("predict", "model", "big.csv").stderr


def test_plain_numbers_far_outside_a_cost_columns_percentages_are_refused():
    table = X.assign(lgd=(X.amount / 9000).map("{:.2f}%".format))
    data = Dataset.checked(table, y, CostMatrix.binary("bad", fn=Column("lgd", 1000), fp=1))
    schema = Schema.fit(table, "lgd", None, data.amounts)
    schema.for_costs(pd.DataFrame({"lgd": [0.02]}), ["lgd"])
    with pytest.raises(ValueError, match="'lgd' has plain numbers above"):
        schema.for_costs(pd.DataFrame({"lgd": [0.8]}), ["lgd"])


def test_numbers_with_the_other_mark_never_pass_for_categories():
    X.assign(y=y).to_csv("t.csv", sep=";", index=False)
    assert re.search(
        r"'ratio' holds numbers, but line \d+ has .* --decimal '\.'",
        run("tune", "t.csv", *TUNE, "--decimal", ",").stderr,
    )


def test_numbers_with_both_marks_never_pass_for_categories():
    mixed = pd.DataFrame({"c": [f"{whole}{mark}5" for whole in range(30) for mark in ".,"]})
    assert "counts as missing, in 30 rows" in Schema.fit(mixed).doubts["c"][0]


def test_keys_have_one_spelling_for_each_value():
    schema = Schema.fit(pd.DataFrame({"day": ["2024-01-05"], "code": ["01"], "amount": [1.5]}))
    for name, cells, keys in (
        ("day", ["2024-01-05", "2024/01/05"], ["2024-01-05"] * 2),
        ("code", ["01", "1"], ["01", "1"]),
        ("amount", ["low", "high"], ["low", "high"]),
        ("new", ["$1,000", "$1000"], [1000, 1000]),
    ):
        assert keys_of(schema, pd.Series(cells, name=name)).tolist() == keys


def test_keys_of_text_that_spells_numbers_sort_as_numbers():
    schema = Schema.fit(pd.DataFrame({"amount": [1.5]}))
    assert keys_of(schema, pd.Series(["10", "2"])).sort_values().tolist() == ["2", "10"]


def test_many_slips_do_not_outvote_the_sound_cells_of_a_table_in_parts():
    part = pd.Series(["1,5"] * 500 + ["1.5"] * 30)
    picks = telling_cells(pd.concat([telling_cells(part), telling_cells(part)]))
    assert NumberFormat().settled(cells_as_text(picks)).decimal == ","
