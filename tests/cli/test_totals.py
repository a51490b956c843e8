"""A spreadsheet's last row of totals gets no decision, and an ordinary last row always gets one."""

import io
from pathlib import Path

import pandas as pd
import pytest
from support import loans, quick, run

from costopt.cli.reading.totals import RowsAboveTotals
from costopt.data.io.csv import Dialect
from costopt.data.io.files import open_table

X, y = loans(600)
X = X.round(2)
TABLE = X.assign(id=[f"loan {row}" for row in X.index])
TOTALS = pd.DataFrame([{"id": "Total", **X.select_dtypes("number").sum().round(2)}])
WITH_TOTALS = pd.concat([TABLE, TOTALS])


@pytest.fixture(scope="module")
def model():
    return quick(n_trials=1, cv=2).fit(X[:200], y[:200]).best_estimator_


def ends_in_totals(lines):
    Path("table.csv").write_text("\n".join(lines.split("|")))
    with open_table(Path("table.csv"), Dialect()) as file:
        reader = RowsAboveTotals(file, {})
        n_rows = sum(len(chunk) for chunk in reader.chunks(file.names))
    has_totals = reader.totals is not None
    assert n_rows + has_totals == lines.count("|")
    return has_totals


@pytest.mark.parametrize(
    "lines",
    [
        pytest.param("name,a,b|x,1,4|y,2,6|Total,3,10", id="a caption and sums"),
        pytest.param("name,a,b|x,1,4|y,2,6|Grand total:,3,5", id="a sum beside an average"),
        pytest.param("name;a;b|x;1,5;4|y;2,25;6|Summe;3,75;", id="decimal commas"),
        pytest.param("id,a,b|1,$3.00,4|2,$2.50,6|TOTAL,$5.50,", id="a caption in a column of numbers"),
        pytest.param("name,a,b|" + "x,2,3|" * 6 + ",12,18", id="no caption"),
        pytest.param("name,a,b|" + "x,2,3|" * 6 + ",12,", id="one sum in an empty row"),
        pytest.param("name,a,b|" + "x,33.33,1|" * 6 + ",200.00,6", id="rounded cells"),
    ],
)
def test_a_row_of_totals_is_recognised(lines):
    assert ends_in_totals(lines)


@pytest.mark.parametrize(
    "lines",
    [
        pytest.param("name,a,b|x,1,10|y,2,20|z,3,30", id="small sums by chance"),
        pytest.param("name,a,b|x,1,4|y,2,6|Total,7,9", id="a firm called Total"),
        pytest.param("loss,a,b|total,1,4|partial,1,6|total,2,9", id="a level called total"),
        pytest.param("name,a,b|" + "x,1,3|" * 6 + "y,6,3", id="one sum among other numbers"),
        pytest.param("name,a,b|" + "x,1,3|" * 6 + ",900,800", id="an outlier"),
        pytest.param("name,a|" + "x,1|" * 6 + "y,6", id="one sum beside a level"),
        pytest.param("name,a,b|x,0,0|y,0,0|,0,0", id="zeros"),
        pytest.param("name,a,b|x,5,7|Total,5,7", id="a copy of the only row"),
        pytest.param("name,a,b|Total,5,7", id="one row"),
    ],
)
def test_an_ordinary_last_row_is_not_taken_for_totals(lines):
    assert not ends_in_totals(lines)


@pytest.mark.parametrize("rows_in_a_chunk", [250, 600, 1000])
def test_predict_leaves_the_decision_of_the_totals_empty_and_names_their_line(model, rows_in_a_chunk, monkeypatch):
    def chunks(file, names):
        table = file.read(names, text=names)
        return (table.iloc[start : start + rows_in_a_chunk] for start in range(0, len(table), rows_in_a_chunk))

    monkeypatch.setattr("costopt.data.io.files.TableFile.chunks", chunks)
    model.save("model")
    TABLE.to_csv("plain.csv", index=False)
    WITH_TOTALS.to_csv("sheet.csv", index=False)
    plain = run("predict", "model", "plain.csv", "--keep", "id")
    sheet = run("predict", "model", "sheet.csv", "--keep", "id")
    assert sheet.stdout == plain.stdout + "Total,,,\n"
    assert "line 602 holds the totals" in sheet.stderr
    assert plain.stderr == ""


@pytest.mark.parametrize(
    ("out", "read"), [("out.parquet", pd.read_parquet), ("out.json", pd.read_json), ("out.xlsx", pd.read_excel)]
)
def test_every_kind_of_output_has_a_row_for_the_totals(model, out, read):
    model.save("model")
    pd.concat([TABLE[:20], pd.DataFrame([{"id": "Total", "debt": X.debt[:20].sum()}])]).to_excel("in.xlsx", index=False)
    run("predict", "model", "in.xlsx", "--keep", "id", "--out", out)
    written = read(out)
    assert written.decision.isna().tolist() == [False] * 20 + [True]
    assert written.id.iloc[-1] == "Total"


def test_the_totals_take_no_share_of_a_capacity(model):
    model.save("model")
    WITH_TOTALS.to_csv("sheet.csv", index=False)
    written = pd.read_csv(io.StringIO(run("predict", "model", "sheet.csv", "--capacity", "bad=5").stdout))
    assert written.decision[:-1].tolist() == model.allocate(X, {"bad": 5}).tolist()
    assert pd.isna(written.decision.iloc[-1])
