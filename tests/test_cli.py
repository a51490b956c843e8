import io
import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from support import loans, quick

import costopt
from costopt.cli.cost_file import read_costs
from costopt.cli.main import main
from costopt.cli.reader import Dialect
from costopt.decisions.costs import cost_array

X, y = loans(200)
X = X.round(3).assign(branch=np.where(X.debt > 0.5, "01", "1"), region=X.region.replace("east", "NA"))
TABLE = X.assign(outcome=y.replace("good", "NA"))
CLEAN = TABLE.to_csv(index=False)
BINARY = ["--positive", "bad", "--fn", "5", "--fp", "1"]


def run(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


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
    assert result.exit_code != 0 and "Traceback" not in result.output and not Path("model").exists()
    assert all(fragment in result.stderr for fragment in fragments), result.stderr


@pytest.fixture(scope="module")
def expected():
    return quick(n_trials=1, cv=5).fit(X, TABLE.outcome)


def test_advice_names_flags_and_not_arguments():
    assert "pass --ignore 'id'" in tune(TABLE.assign(id=[f"c{row}" for row in X.index]).to_csv(index=False)).stderr


def test_predict_matches_accents_however_written_and_warns_of_new_levels():
    tune(CLEAN.replace("south", "s\u00fcd"))
    as_trained = run("predict", "model", "data.csv")
    Path("data.csv").write_bytes(CLEAN.replace("south", "su\u0308d").encode())
    decomposed = run("predict", "model", "data.csv")
    assert (decomposed.stdout, decomposed.stderr) == (as_trained.stdout, "")
    Path("data.csv").write_text(CLEAN)
    assert "count as missing: 'south'" in run("predict", "model", "data.csv").stderr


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
        ("Loans, 2025\n\n" + CLEAN, ["--skip-rows", "2"]),
        (CLEAN.encode("utf-16"), ["--encoding", "utf-16"]),
        (TABLE.assign(day="2025-01-31", id=range(200)).to_csv(index=False), ["--ignore", "day,id"]),
    ],
    ids=range(12),
)
def test_files_as_users_save_them_give_the_clean_result(content, flags, expected):
    assert tune(content, *flags).exit_code == 0
    predicted = run("predict", "model", "data.csv", *([] if "--ignore" in flags else flags))
    table = pd.read_csv(io.StringIO(predicted.stdout), keep_default_na=False)
    assert table.decision.tolist() == expected.predict(X).tolist()
    np.testing.assert_allclose(table[["probability_NA", "probability_bad"]], expected.predict_proba(X), atol=1e-12)


def test_parquet_in_and_out_and_evaluate(expected):
    TABLE.to_parquet("data.parquet")
    assert "Estimated cost per row" in tune(None, "--report", "report.html", name="data.parquet").stdout
    run("predict", "model", "data.parquet", "--out", "out.parquet", "--keep", "branch")
    assert pd.read_parquet("out.parquet")[["branch", "decision"]].to_numpy().T.tolist() == [
        X.branch.tolist(),
        expected.predict(X).tolist(),
    ]
    assert run("evaluate", "model", "data.parquet").stdout == f"{expected.evaluate(X, TABLE.outcome)}\n"
    assert "should save" in Path("report.html").read_text()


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
    found = pd.read_csv(io.StringIO(run("predict", "model", "new.csv").stdout))
    assert found.probability_bad.tolist() == pytest.approx(expected.predict_proba(rows)[:, 1])
    assert found.probability_bad.tolist() != pytest.approx(expected.predict_proba(rows.assign(branch="01"))[:, 1])
    assert "overwritten" in run("predict", "model", "new.csv", "--out", "new.csv").stderr
    assert "not a costopt model" in run("predict", "new.csv", "new.csv").stderr


@pytest.mark.parametrize(
    ("content", "fragments"),
    [
        ("Loans of 2025\n" + CLEAN, ["title", "--skip-rows 1"]),
        ("Loans of 2025,,,,,\n,,,,,\n" + CLEAN, ["title", "--skip-rows 2"]),
        (TABLE.to_csv(index=False, sep=";", decimal=","), ["'income'", "--decimal ','"]),
        (TABLE.to_csv(index=False, header=False), ["--no-header"]),
        (edited(3, "outcome", "Bad"), ["'bad'", "'Bad'", "case"]),
        (edited(3, "outcome", ""), ["missing", "line 5"]),
        (edited(3, "debt", "unknown"), ["'debt'", "line 5", "'unknown'", "--na"]),
        (TABLE.assign(amount="$" + X.amount.astype(str)).to_csv(index=False), ["'amount'", "Remove units"]),
        (TABLE.assign(day="31/01/2025").to_csv(index=False), ["'day' holds dates", "--ignore"]),
        (CLEAN + "1,2\n", ["Line 202", "2 values"]),
        (CLEAN + CLEAN, ["Line 202", "repeats the column names"]),
        (CLEAN.replace("debt", "income", 1), ["repeats 'income'"]),
        (CLEAN.replace("north", '"north', 2), ["quotation mark"]),
        (CLEAN.replace("north", "nörth").encode("cp1252"), ["--encoding"]),
        (CLEAN.partition("\n")[0], ["no rows"]),
    ],
    ids=range(15),
)
def test_a_file_that_cannot_be_trusted_names_the_cause_and_the_fix(content, fragments):
    assert_refused(tune(content), *fragments)


def test_bad_flags():
    assert_refused(tune(CLEAN, costs=BINARY[:4]), "--positive, --fn and --fp")
    assert_refused(tune(CLEAN, costs=["--positive", "fraud", *BINARY[2:]]), "'fraud'", "'NA'")
    assert_refused(tune(CLEAN, target="income"), "continuous")
    assert_refused(tune(CLEAN, costs=[*BINARY[:3], "loss", *BINARY[4:]]), "'loss'")
    assert_refused(run("ui"), "Run a study first")
    assert_refused(run("sync", "nothing"), "No study named 'nothing'")


def test_text_cannot_become_a_formula():
    labels = {"bad": "=cmd|' /C calc'!A0", "NA": "-1"}
    content = TABLE.assign(outcome=TABLE.outcome.map(labels), **{"@note": "x;=1+1"}).to_csv(index=False)
    tune(content, costs=["--positive", labels["bad"], *BINARY[2:]])
    out = run("predict", "model", "data.csv", "--keep", "@note").stdout
    table = pd.read_csv(io.StringIO(out), dtype=str)
    assert set(table.decision) == {"'" + labels["bad"], "-1"} and table.columns[0] == "'@note" and '"x;=1+1"' in out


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
