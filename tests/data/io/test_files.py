"""Parquet files, folders of them and workbooks, in and out."""

import gzip
import re
import zipfile
from datetime import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from costopt._base.numbers import UNKNOWN, read_numbers
from costopt._base.tables import as_table
from costopt.cli.writing.tables import table_writer
from costopt.data.io.csv import Dialect
from costopt.data.io.files import open_table

LONG = [2**60 + 1, None, 2**60 + 3]


def opened(name, **dialect):
    return open_table(Path(name), Dialect(**dialect))


def folder(name):
    pytest.importorskip("dask.dataframe")
    from costopt.distributed.parquet import ParquetFolder

    return ParquetFolder(Path(name), UNKNOWN).table


def every_way(name, column):
    with opened(name) as file:
        ways = [file.read(file.names), pd.concat(file.chunks([column]))]
    return [table[column].tolist() for table in (*ways, folder(name)[[column]].compute(scheduler="sync"))]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("costopt.data.io.parquet._CELLS_PER_CHUNK", 1)
    monkeypatch.setattr("costopt.data.io.parquet._FEWEST_ROWS_PER_CHUNK", 2)


def test_the_year_9999_from_spark():
    ends = [datetime(9999, 12, 31), datetime(2020, 1, 2, 3)]
    pq.write_table(pa.table({"ends": ends}), "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert every_way("t.parquet", "ends") == [ends] * 3


@pytest.mark.parametrize("index", [pd.RangeIndex(1001, 1011, 2), pd.Index([7, 3, 5, 9, 1])])
def test_a_named_index_is_a_column(index, monkeypatch):
    pytest.importorskip("dask.dataframe")
    monkeypatch.setattr("costopt.distributed.parquet._PARTITION_BYTES", 1)
    pd.DataFrame({"x": range(5)}, index.rename("id")).to_parquet("t.parquet", row_group_size=2)
    assert every_way("t.parquet", "id") == [index.tolist()] * 3
    assert folder("t.parquet").npartitions == 3
    assert every_way("t.parquet", "x") == [list(range(5))] * 3


def test_long_ids_beside_a_null_keep_their_digits():
    pq.write_table(pa.table({"id": LONG}), "t.parquet")
    frames = [as_table(source).id.tolist() for source in (polars.DataFrame({"id": LONG}), pa.table({"id": LONG}))]
    assert [ids[::2] for ids in (*every_way("t.parquet", "id"), *frames)] == [LONG[::2]] * 5


def test_a_lazy_frame_is_told_to_collect():
    with pytest.raises(TypeError, match=r"LazyFrame.*X\.collect\(\)"):
        as_table(polars.LazyFrame({"x": [1]}))


def test_a_folders_keys_are_columns_and_leftovers_are_not_data():
    table = pd.DataFrame({"branch": ["01", "1", None, "a/b"], "year": [2020, 2021, 2020, 2021], "x": range(4)})
    table.to_parquet("rows", partition_cols=["branch", "year"], index=False)
    Path("rows/_temporary/0").mkdir(parents=True)
    table.to_parquet("rows/_temporary/0/part.parquet")
    read_back = folder("rows").compute(scheduler="sync").sort_values("x")
    assert read_back.branch.fillna("none").tolist() == ["01", "1", "none", "a/b"]
    assert read_back.year.tolist() == table.year.tolist()
    assert read_back.x.tolist() == [0, 1, 2, 3]


def workbook(rows, merged=(), **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell, value in cells.items():
        book.active[cell] = value
    for cell_range in merged:
        book.active.merge_cells(cell_range)
    book.save("t.xlsx")


def rewrite_workbook(old, new):
    with zipfile.ZipFile("t.xlsx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile("t.xlsx", "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, re.sub(old, new, content))


ROWS = [["a", "b", "c"], [1, 2, "x"], [3, 4, "y"], [5, 6, "z"]]


def test_a_formula_without_a_stored_value_is_refused():
    workbook(ROWS, B3="=A3*2")
    with opened("t.xlsx") as file:
        assert "B3 has a formula but no stored value" in file.gaps_in(["b"])[0]
        assert not file.gaps_in(["a", "c"])


def test_a_formula_that_gave_empty_text_is_a_missing_cell():
    workbook(ROWS, B3="=A3*2")
    rewrite_workbook(rb'<c r="B3"', b'<c r="B3" t="str"')  # As when a formula gave empty text.
    with opened("t.xlsx") as file:
        assert not file.gaps_in(file.names)


def test_merged_cells_never_pass_for_missing():
    workbook([["Loans"], *ROWS], ["A1:C1", "C3:C4", "A5:B5"])
    with pytest.warns(UserWarning, match="merged cells 'C3:C4'"), opened("t.xlsx", skip_rows=1) as file:
        assert file.read(["c"]).c.tolist() == ["x", "x", "z"]
        (fault,) = file.gaps_in(file.names)
    assert "'b'" in fault
    assert "B5 is merged" in fault


def test_a_note_beside_the_table_is_left_out():
    workbook([row[:2] for row in ROWS], J2="ask Finance")
    with pytest.warns(UserWarning, match="'ask Finance' beside its table"), opened("t.xlsx") as file:
        assert file.read(file.names).to_numpy().tolist() == [[1, 2], [3, 4], [5, 6]]
        assert not file.problems


def test_a_strict_workbook_is_named_as_such():
    workbook(ROWS)
    rewrite_workbook(rb"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006", rb"purl.oclc.org/ooxml/\1")
    with pytest.raises(ValueError, match="Strict Open XML"), opened("t.xlsx"):
        pass


@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_a_sheets_true_numbers_are_taken_as_they_are(decimal):
    workbook([["a"], [1.234], [13.197]])
    with opened("t.xlsx", decimal=decimal) as file:
        assert read_numbers(file.read(["a"]).a, file.source)[0].tolist() == [1.234, 13.197]


def test_the_output_is_what_its_name_says():
    table = pd.DataFrame({"text": ["=1+1", None, "01"], "id": pd.array(LONG), "p": [0.25, np.nan, 1]})
    for name in ("out.xlsx", "out.tsv.gz"):
        with table_writer(Path(name)) as write:
            write(table[:1])
            write(table[1:])
    sheet = openpyxl.load_workbook("out.xlsx").active
    rows = [("text", "id", "p"), ("=1+1", str(LONG[0]), 0.25), (None, None, None), ("01", str(LONG[2]), 1)]
    assert list(sheet.values) == rows
    assert sheet["A2"].data_type == "s"
    assert gzip.decompress(Path("out.tsv.gz").read_bytes()).startswith(b"text\tid\tp\n'=1+1\t")


def test_an_output_of_an_unknown_kind_is_refused():
    with pytest.raises(ValueError, match="does not write"), table_writer(Path("out.zip")):
        pass
