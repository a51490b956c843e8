import gzip
import io
import json
import random
import zipfile
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import finish, loans, quick, run, start_python

import costopt
from costopt.cli.reading.cost_file import read_costs
from costopt.data.io.csv import Dialect
from costopt.decisions.costs.matrix import cost_array

X, y = loans(200)
X = X.round(3).assign(branch=np.where(X.debt > 0.5, "01", "1"), region=X.region.replace("east", "NA"))
TABLE = X.assign(outcome=y.replace("good", "NA"))
CLEAN = TABLE.to_csv(index=False)
BINARY = ["--positive", "bad", "--fn", "5", "--fp", "1"]


def tune(content, *flags, costs=BINARY, name="data.csv", target="outcome"):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return run(
        "tune",
        name,
        "--target",
        target,
        *costs,
        *["--trials", "1", "--seed", "0", "--jobs", "1", "--no-tracking", "--out", "model"],
        *flags,
    )


def assert_refused(result, *fragments):
    assert result.exit_code != 0
    assert "Traceback" not in result.output
    assert not Path("model").exists()
    assert all(fragment in result.stderr for fragment in fragments), result.stderr


@pytest.fixture(scope="module")
def expected():
    return quick(n_trials=1, cv=5).fit(X, TABLE.outcome)


def test_advice_names_flags_and_not_arguments():
    assert (
        "pass --column-type 'id=text'"
        in tune(TABLE.assign(id=[f"c{row}" for row in X.index]).to_csv(index=False)).stderr
    )


@pytest.fixture(scope="module")
def accented_model(new_folder):
    """The path of a model that knows the region "south" under a name with an accent."""
    with new_folder():
        tune(CLEAN.replace("south", "s\u00fcd"))
        return Path("model").resolve()


def test_predict_matches_accents_however_written(accented_model):
    Path("data.csv").write_bytes(CLEAN.replace("south", "s\u00fcd").encode())
    as_trained = run("predict", accented_model, "data.csv")
    Path("data.csv").write_bytes(CLEAN.replace("south", "su\u0308d").encode())
    decomposed = run("predict", accented_model, "data.csv")
    assert (decomposed.stdout, decomposed.stderr) == (as_trained.stdout, "")


def test_predict_warns_of_new_levels(accented_model):
    Path("data.csv").write_text(CLEAN)
    assert "count as a rare level: 'south'" in run("predict", accented_model, "data.csv").stderr


def edited(row, column, value):
    table = TABLE.astype(object)
    table.loc[row, column] = value
    return table.to_csv(index=False)


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (CLEAN, []),
        (TABLE.to_csv(index=False, sep=";"), []),
        (TABLE.to_csv(index=False, sep="\t", quoting=1), []),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), []),
        ("\n" + CLEAN.replace("\n", "\n\n,,,,,\n", 5), []),
        (CLEAN.replace(",", " , "), []),
        (CLEAN.replace("\n", ",\n"), []),
        (CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1), []),
        (TABLE.to_csv(index=False, sep=";", decimal=","), ["--decimal", ","]),
        (TABLE.to_csv(index=False, sep=";", decimal=","), []),
        ("Loans, 2025\n\n" + CLEAN, ["--skip-rows", "2"]),
        (CLEAN.replace("\n", "\nUSD,USD,,USD,,\n", 1), ["--header-rows", "2"]),
        (TABLE.assign(amount=X.amount.map("${:.3f}".format)).to_csv(index=False), []),
        (
            TABLE.assign(amount=X.amount.map("{:.3f} €".format).str.replace(".", ",")).to_csv(
                index=False, sep=";", decimal=","
            ),
            ["--decimal", ","],
        ),
        (CLEAN.encode("utf-16"), ["--encoding", "utf-16"]),
        (TABLE.assign(day="2025-01-31", id=range(200)).to_csv(index=False), ["--ignore", "day,id"]),
    ],
    ids=range(16),
)
def test_files_as_users_save_them_give_the_clean_result(content, flags, expected):
    assert tune(content, *flags).exit_code == 0
    predicted = run("predict", "model", "data.csv", *([] if "--ignore" in flags else flags))
    table = pd.read_csv(io.StringIO(predicted.stdout), keep_default_na=False)
    assert table.decision.tolist() == expected.predict(X).tolist()
    np.testing.assert_allclose(table[["probability_NA", "probability_bad"]], expected.predict_proba(X), atol=1e-12)


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    """What tune printed for a Parquet file, and the paths of that file, the model and the report."""
    folder = tmp_path_factory.mktemp("parquet")
    with chdir(folder):
        TABLE.to_parquet("data.parquet")
        printed = tune(None, "--report", "report.html", name="data.parquet").stdout
    return SimpleNamespace(
        printed=printed, data=folder / "data.parquet", model=folder / "model", report=folder / "report.html"
    )


def test_tune_prints_the_estimated_cost(parquet):
    assert "Estimated cost per row" in parquet.printed


def test_tune_writes_a_report(parquet):
    assert "should save" in parquet.report.read_text()


def test_predict_reads_and_writes_parquet(parquet, expected):
    run("predict", parquet.model, parquet.data, "--out", "out.parquet", "--keep", "branch")
    written = pd.read_parquet("out.parquet")
    assert written.branch.tolist() == X.branch.tolist()
    assert written.decision.tolist() == expected.predict(X).tolist()


def test_evaluate_prints_what_python_does(parquet, expected):
    assert run("evaluate", parquet.model, parquet.data).stdout == f"{expected.evaluate(X, TABLE.outcome)}\n"


def test_no_header_spaces_and_missing_marks():
    content = TABLE.assign(debt=X.debt.mask(X.index < 5), outcome=np.where(y == "bad", 2, 1)).to_csv(
        index=False, header=False, sep=" ", na_rep="?"
    )
    costs = ["--positive", "2", *BINARY[2:]]
    assert_refused(tune(content, "--no-header", target="6", costs=costs), "'?'", "--na")
    assert tune(content, "--no-header", "--na", "?", target="6", costs=costs).exit_code == 0
    assert costopt.load("model").classes_.tolist() == [1, 2]
    assert run("evaluate", "model", "data.csv", "--no-header", "--na", "?").exit_code == 0


def test_predict_reads_columns_as_they_were_trained(expected):
    expected.best_estimator_.save("model")
    rows = X[X.branch == "1"].head(3).assign(amount=4)
    rows.to_csv("new.csv", index=False)
    predicted = pd.read_csv(io.StringIO(run("predict", "model", "new.csv").stdout))
    assert predicted.probability_bad.tolist() == pytest.approx(expected.predict_proba(rows)[:, 1])
    assert predicted.probability_bad.tolist() != pytest.approx(expected.predict_proba(rows.assign(branch="01"))[:, 1])


def test_predict_does_not_overwrite_its_input(expected):
    expected.best_estimator_.save("model")
    X.to_csv("new.csv", index=False)
    assert "overwritten" in run("predict", "model", "new.csv", "--out", "new.csv").stderr


def test_predict_refuses_a_file_that_is_no_model():
    X.to_csv("new.csv", index=False)
    assert "not a costopt model" in run("predict", "new.csv", "new.csv").stderr


@pytest.mark.parametrize(
    ("content", "fragments"),
    [
        (edited(3, "debt", "1.99."), ["'debt'", "line 5", "'1.99.'. Correct it"]),
        (TABLE.to_csv(index=False, header=False), ["--no-header"]),
        (edited(3, "outcome", "Bad"), ["'bad'", "'Bad'", "case"]),
        (edited(3, "outcome", ""), ["missing", "line 5"]),
        (edited(3, "debt", "unknown"), ["'debt'", "line 5", "'unknown'", "--na"]),
        (CLEAN.replace("\n", "\nUSD,USD,,USD,,\n", 1), ["Line 2", "row of units", "--header-rows 2"]),
        ("A,B,C,D,E,outcome\n" + CLEAN, ["Line 2", "second header row", "--skip-rows 1"]),
        (CLEAN + "1,2\n", ["Line 202", "2 values"]),
        (CLEAN + CLEAN, ["Line 202", "repeats the column names"]),
        (CLEAN.replace("debt", "income", 1), ["repeats 'income'"]),
        (CLEAN.replace("north", '"north', 2), ["quotation mark"]),
        (CLEAN.replace("north", "nörth").encode("cp1252"), ["--encoding"]),
        (CLEAN.partition("\n")[0], ["no rows"]),
    ],
    ids=range(13),
)
def test_a_file_that_cannot_be_trusted_names_the_cause_and_the_fix(content, fragments):
    assert_refused(tune(content), *fragments)


@pytest.mark.parametrize(
    ("arguments", "fragments"),
    [
        pytest.param({"costs": BINARY[:4]}, ["--positive, --fn and --fp"], id="no --fp"),
        pytest.param({"costs": ["--positive", "fraud", *BINARY[2:]]}, ["'fraud'", "'NA'"], id="an unknown label"),
        pytest.param({"target": "income"}, ["continuous"], id="a continuous target"),
        pytest.param({"costs": [*BINARY[:3], "loss", *BINARY[4:]]}, ["'loss'"], id="an absent cost column"),
        pytest.param({"costs": [*BINARY, "--by", "region"]}, ["--by", "needs --report"], id="--by with no report"),
    ],
)
def test_tune_refuses_bad_flags(arguments, fragments):
    assert_refused(tune(CLEAN, **arguments), *fragments)


def test_ui_needs_a_study():
    assert_refused(run("ui"), "Run a study first")


def test_sync_refuses_an_unknown_study():
    assert_refused(run("sync", "nothing"), "No study named 'nothing'")


def test_text_cannot_become_a_formula():
    labels = {"bad": "=cmd|' /C calc'!A0", "NA": "-1"}
    content = TABLE.assign(outcome=TABLE.outcome.map(labels), **{"@note": "x;=1+1"}).to_csv(index=False)
    tune(content, costs=["--positive", labels["bad"], *BINARY[2:]])
    out = run("predict", "model", "data.csv", "--keep", "@note").stdout
    table = pd.read_csv(io.StringIO(out), dtype=str)
    assert set(table.decision) == {"'" + labels["bad"], "-1"}
    assert table.columns[0] == "'@note"
    assert '"x;=1+1"' in out


COST_FILES = {
    "costs.csv": ",approve,review,decline\nNA,0,0.5,1\nbad,amount,0.5,0\n",
    "costs.json": json.dumps(
        {
            "NA": {"approve": 0, "review": 0.5, "decline": 1},
            "bad": {"approve": {"name": "amount"}, "review": 0.5, "decline": 0},
        }
    ),
}


@pytest.mark.parametrize("name", COST_FILES)
def test_cost_files(name):
    Path(name).write_text(COST_FILES[name])
    assert tune(CLEAN, "--ignore", "amount", costs=["--costs", name, "--rows", "true"]).exit_code == 0
    model = costopt.load("model")
    assert model.costs.to_frame().to_numpy().tolist() == [[0, 0.5, 1], [costopt.Column("amount"), 0.5, 0]]
    assert "amount" not in model.feature_importances_


def test_a_cost_file_by_predictions_with_numbers_for_labels():
    Path("costs.csv").write_text("predicted;0;1\n0;0;5,5\n1;1;0\n")
    assert read_costs(Path("costs.csv"), "predicted", [1, 0], Dialect(decimal=",")) == costopt.CostMatrix(
        [[0, 1], [5.5, 0]], rows="true"
    )


@pytest.mark.parametrize("name", COST_FILES)
def test_a_mutated_cost_file_loads_or_is_refused(name):
    pieces = [
        b"",
        b",",
        b"\n",
        b'"',
        b"{",
        b"[",
        b"]",
        b"-",
        b"e999",
        b"nan",
        b"null",
        b"true",
        b"\xff",
        b"\0",
        b"bad",
        b"9" * 400,
    ]

    @given(st.integers(0, 10**9))
    def check(seed):
        chance = random.Random(seed)
        for _ in range(5):
            content = bytearray(COST_FILES[name].encode())
            for at in chance.sample(range(len(content)), chance.randint(1, 2)):
                content[at : at + chance.randint(0, 3)] = chance.choice(pieces)
            Path(name).write_bytes(content)
            try:
                costs = read_costs(Path(name), "true", ["NA", "bad"], Dialect())
            except ValueError as error:
                assert str(error).startswith(f"The cost file {name} cannot be used: ")
            else:
                assert np.isfinite(cost_array(costs, pd.DataFrame(1.0, [0], costs.columns))).all()

    check()


def test_a_cost_file_with_a_blank_row_label_is_refused():
    Path("costs.csv").write_text(",good,bad\ngood,0,5\nbad,1,0\n,1,1\n")
    with pytest.raises(ValueError, match="needs labels in its first row and first column"):
        read_costs(Path("costs.csv"), "predicted", ["good", "bad"], Dialect())


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("export/loans.csv", CLEAN)
        archive.writestr("__MACOSX/export/._loans.csv", b"\0")


def write_workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["loans"]}).to_excel(book, sheet_name="Notes")
        TABLE.to_excel(book, sheet_name="Data", index=False, startrow=1, startcol=1)


PACKED_FILES = [
    ("data.csv.gz", lambda path: Path(path).write_bytes(gzip.compress(CLEAN.encode())), []),
    ("data.zip", write_zip, []),
    ("data.xlsx", write_workbook, ["--sheet", "Data"]),
]


@pytest.mark.parametrize(("name", "write", "flags"), PACKED_FILES)
def test_packed_files_and_workbooks_give_the_clean_result(name, write, flags, expected):
    write(name)
    assert tune(None, *flags, name=name).exit_code == 0
    np.testing.assert_array_equal(costopt.load("model").predict_proba(X), expected.predict_proba(X))
    assert run("predict", "model", name, *flags).stdout == run("predict", "model", "-", input=CLEAN).stdout != ""


@pytest.mark.parametrize(("name", "write"), [(name, write) for name, write, _ in PACKED_FILES])
def test_a_packed_file_that_is_cut_short_is_refused(name, write):
    write(name)
    assert_refused(tune(Path(name).read_bytes()[:300], name=name), name)


def test_a_wrong_sheet_lists_the_right_ones():
    write_workbook("data.xlsx")
    assert_refused(tune(None, "--sheet", "Loans", name="data.xlsx"), "'Notes', 'Data'")


def write_faulty_file():
    """Writes data.csv with two bad numbers, a missing outcome and a short row. Gives what every command must say."""
    table = TABLE.astype(object)
    table.loc[3, "debt"] = "unknown"
    table.loc[9, "income"] = "tbd"
    table.loc[20, "outcome"] = ""
    Path("data.csv").write_bytes((table.to_csv(index=False) + "1,2\n").encode())
    return ["line 5 has 'unknown'", "line 11 has 'tbd'", "Line 202"]


def test_tune_names_every_problem_of_a_file_in_one_run():
    fragments = write_faulty_file()
    assert_refused(tune(None, "--ignore", "nothing"), *fragments, "first on line 22", "lacks 'nothing'", "5 problems")


def test_evaluate_names_every_problem_of_a_file_in_one_run(expected):
    fragments = write_faulty_file()
    expected.best_estimator_.save("model")
    refused = run("evaluate", "model", "data.csv")
    assert all(fragment in refused.stderr for fragment in fragments)


def test_predict_names_every_problem_of_a_file_and_writes_nothing(expected):
    fragments = write_faulty_file()
    expected.best_estimator_.save("model")
    Path("out.csv").write_text("yesterday's")
    refused = run("predict", "model", "data.csv", "--out", "out.csv")
    assert all(fragment in refused.stderr for fragment in fragments)
    assert Path("out.csv").read_text() == "yesterday's"
    assert run("predict", "model", "data.csv").stdout == ""


def use_small_blocks(patch):
    patch.setattr("costopt.data.io.csv._BLOCK_BYTES", 1)
    patch.setattr("costopt.data.io.csv._BLOCK_CELLS", 1000)


@pytest.fixture(scope="module")
def many_blocks(new_folder):
    """A table whose last rows alone show that zip is a code, its text as a CSV file, and the model tuned on that."""
    rows, labels = loans(3000)
    rows = rows.assign(zip=["2100"] * 2990 + ["0210"] * 10, note=["two\nlines"] + ["x"] * 2999, id=range(3000))
    lines = rows.assign(outcome=labels).to_csv(index=False).split("\n")
    content = "\n".join(line + "," * (number % 700 == 699) for number, line in enumerate(lines))
    with new_folder() as patch:
        use_small_blocks(patch)
        tune(content, "--ignore", "id")
        return SimpleNamespace(rows=rows, content=content, model=costopt.load("model"), path=Path("model").resolve())


def test_a_file_of_many_blocks_is_typed_as_a_whole(many_blocks):
    assert many_blocks.model.schema_.kind["zip"] == "category"


@pytest.mark.parametrize(
    ("out", "read"), [("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet), ("out.json", pd.read_json)]
)
def test_a_file_of_many_blocks_is_predicted_as_a_whole(many_blocks, out, read, monkeypatch):
    use_small_blocks(monkeypatch)
    Path("data.csv").write_bytes(many_blocks.content.encode())
    run("predict", many_blocks.path, "data.csv", "--keep", "id", "--expected-costs", "--out", out)
    written = read(out)
    assert written.id.astype(int).tolist() == list(range(3000))
    assert written.decision.tolist() == list(many_blocks.model.predict(many_blocks.rows))
    expected_costs = many_blocks.model.expected_costs(many_blocks.rows)
    np.testing.assert_allclose(written.filter(like="expected_cost_"), expected_costs, atol=1e-12)


def test_a_bad_cell_in_a_late_block_is_named_by_its_line(many_blocks, monkeypatch):
    use_small_blocks(monkeypatch)
    Path("data.csv").write_text(many_blocks.content.replace(str(many_blocks.rows.debt[2500]), "oops"))
    assert "line 2503 has 'oops'" in run("predict", many_blocks.path, "data.csv").stderr


WEIGHTED = TABLE.assign(w=1 + X.index % 3, customer=X.index // 2, tier=X.index % 4)
WEIGHTS_AND_GROUPS = ["--weights", "w", "--groups", "customer"]


@pytest.fixture(scope="module")
def weighted_by_command(new_folder):
    """The JSON that tune printed, and the paths of its data and its model."""
    flags = [*WEIGHTS_AND_GROUPS, "--column-type", "tier=category", "--timeout", "600"]
    limits = ["--min-recall", "bad=0.5", "--min-precision", "bad=0.2", "--max-rate", "bad=45%"]
    with new_folder():
        printed = json.loads(tune(WEIGHTED.to_csv(index=False), *flags, *limits, "--json").stdout)
        return SimpleNamespace(printed=printed, data=Path("data.csv").resolve(), model=Path("model").resolve())


@pytest.fixture(scope="module")
def weighted_in_python():
    constraints = [costopt.MinRecall("bad", 0.5), costopt.MinPrecision("bad", 0.2), costopt.MaxRate("bad", 0.45)]
    search = quick(
        n_trials=1, cv=5, column_types={"tier": "category"}, constraints=constraints, ignore=["w", "customer"]
    )
    return search.fit(WEIGHTED.drop(columns="outcome"), WEIGHTED.outcome, WEIGHTED.w, WEIGHTED.customer)


def test_tune_has_weights_groups_constraints_and_types_as_python_does(weighted_by_command, weighted_in_python):
    printed = weighted_by_command.printed
    assert printed["estimated_cost"] == vars(weighted_in_python.estimated_cost_)
    assert printed["thresholds"] == weighted_in_python.thresholds_
    assert printed["schema"] == weighted_in_python.schema_.to_dict("index")


def test_tunes_json_names_the_model_file(weighted_by_command):
    assert weighted_by_command.printed["model"] == "model"


def test_evaluate_has_weights_and_groups_as_python_does(weighted_by_command, weighted_in_python):
    done = run("evaluate", weighted_by_command.model, weighted_by_command.data, "--json", *WEIGHTS_AND_GROUPS)
    wanted = weighted_in_python.evaluate(WEIGHTED, WEIGHTED.outcome, WEIGHTED.w, WEIGHTED.customer)
    assert json.loads(done.stdout)["interval"] == pytest.approx(wanted.interval, rel=1e-12)


def test_under_a_limit_tune_and_evaluate_have_the_same_baseline_which_keeps_it():
    """Flagging every row would be the cheapest constant. The limit leaves flagging none, at 5 for each bad row."""
    tuned = json.loads(tune(CLEAN, "--max-rate", "bad=0.3", "--json").stdout)
    evaluated = json.loads(run("evaluate", "model", "data.csv", "--json").stdout)
    cost_of_flagging_none = 5 * np.mean(y == "bad")
    assert evaluated["cheapest_constant"]["action"] == "bad"
    assert tuned["baseline"] == evaluated["baseline"] == {"action": "NA", "cost": pytest.approx(cost_of_flagging_none)}
    assert evaluated["saving_per_row"]["value"] == pytest.approx(cost_of_flagging_none - evaluated["cost"])
    assert evaluated["savings"] == pytest.approx(1 - evaluated["cost"] / cost_of_flagging_none)


def test_time_order_trains_each_fold_on_earlier_days():
    day = np.random.default_rng(0).permutation(200) // 4
    dates = (pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")).strftime("%d/%m/%Y")
    flags = ["--time-order", "day", "--label-delay", "3D", "--ignore", "day", "--json"]
    tuned = tune(TABLE.assign(day=dates).to_csv(index=False), *flags)
    same = quick(n_trials=1, cv=5, time="day", label_delay=3, ignore="day").fit(X.assign(day=day), TABLE.outcome)
    assert json.loads(tuned.stdout)["best_cost"] == same.best_cost_


def test_a_cp1252_pipe_gets_no_crash_and_no_progress_bar():
    TABLE.replace({"outcome": {"NA": "良い"}}).to_csv("data.csv", index=False)
    code = """
from costopt.cli.main import main
tune = "tune data.csv --target outcome --positive bad --fn 5 --fp 1 --trials 1 --no-tracking --out m"
main(tune.split(), standalone_mode=False)
main("evaluate m data.csv".split())"""
    out, err = finish(start_python(code, env={"PYTHONIOENCODING": "cp1252"}))
    assert out.count("\\u826f") > 2
    assert [line[:25] for line in err.splitlines()] == ["Warning: 200 of these 200"]


def test_a_late_decimal_comma_after_whole_numbers_settles_the_whole_column(expected, monkeypatch):
    monkeypatch.setattr("costopt.data.io.csv._BLOCK_BYTES", 1)
    expected.best_estimator_.save("model")
    rows = pd.concat([X] * 4).assign(debt=[1] * 798 + [0.125, 0.5])
    rows.to_csv("new.csv", index=False, sep=";", decimal=",", float_format="%.15g")
    written = pd.read_csv(io.StringIO(run("predict", "model", "new.csv").stdout))
    np.testing.assert_allclose(written.probability_bad, expected.predict_proba(rows)[:, 1], atol=1e-12)


def test_every_name_in_a_flag_helps_to_find_the_header_and_matches_in_any_case():
    table = TABLE.assign(day="2025-01-31", id=range(200)).rename(columns={"outcome": "30d_default"})
    title = "Loans,of,the,year,2025,by,branch\n"
    result = tune(title + table.to_csv(index=False), "--ignore", "DAY,ID", target="30D_DEFAULT")
    assert result.exit_code == 0, result.stderr
    assert list(costopt.load("model").input_schema_.inputs.features) == list(X)


def test_a_row_that_holds_the_two_costs_is_not_taken_for_the_header():
    table = TABLE.assign(fee=["$2"] * 3 + ["$5"] * 197, stamp="$1")
    result = tune(table.to_csv(index=False), costs=["--positive", "bad", "--fn", "$5", "--fp", "$1"])
    assert result.exit_code == 0, result.stderr


def test_a_parquet_column_whose_name_has_spaces_around_it_can_be_ignored():
    TABLE.assign(**{" id": range(200)}).to_parquet("data.parquet")
    result = tune(None, "--ignore", " id", name="data.parquet")
    assert result.exit_code == 0, result.stderr
    assert list(costopt.load("model").input_schema_.inputs.features) == list(X)


def test_compare_takes_a_zip_file_for_a_model_in_any_case(expected):
    Path("data.csv").write_text(CLEAN)
    expected.best_estimator_.save("old.zip")
    expected.best_estimator_.save("NEW.ZIP")
    assert "NEW.ZIP: cost per row" in run("compare", "old.zip", "NEW.ZIP", "data.csv").stdout


def test_a_cost_table_that_is_too_wide_is_not_said_to_have_no_rows():
    labels = [f"c{number}" for number in range(1500)]
    pd.DataFrame(1, index=["a", "b"], columns=labels).to_csv("costs.csv")
    with pytest.raises(ValueError, match="it has 1,500 columns"):
        read_costs(Path("costs.csv"), "true", ["a", "b"], Dialect())
