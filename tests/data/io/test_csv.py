import re
from pathlib import Path

import pytest

from costopt.data.io.csv import Dialect
from costopt.data.io.files import open_table

N_ROWS = 700
ROWS = "a,b,c\n" + "1,x,y\n" * N_ROWS
NEXT = N_ROWS + 2


@pytest.fixture(autouse=True, params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr("costopt.data.io.csv._BLOCK_BYTES", 1)
        monkeypatch.setattr("costopt.data.io.csv._BLOCK_CELLS", 1)


def read(content, **dialect):
    """The cells by line, and the problems."""
    Path("data.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    with open_table(Path("data.csv"), Dialect(**dialect)) as file:
        table = file.read(file.names, text=file.names).astype(object).fillna("")
        return list(zip(table.index, table.to_numpy().tolist(), strict=True)), file.problems


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        ('2,x,"Flat 2, Mill Lane, rear,\nring, then wait"', ["2", "x", "Flat 2, Mill Lane, rear,\nring, then wait"]),
        ('2,"say ""hi"",\r\n\r\nthen go" ,y', ["2", 'say "hi",\r\n\r\nthen go', "y"]),
        ("2,x," + "long" * 40_000, ["2", "x", "long" * 40_000]),
        ('2, "x", y', ["2", "x", "y"]),
        ('2, "x, z", y', ["2", "x, z", "y"]),
        ('2,5" nail,y', ["2", '5" nail', "y"]),
        ("2, ,y,,", ["2", "", "y"]),
        ("2,x,y\n  \n\n,,,,,", ["2", "x", "y"]),
    ],
    ids=range(8),
)
@pytest.mark.parametrize("is_first", [True, False])
def test_an_unusual_row_is_read_and_every_row_keeps_its_line(row, cells, is_first):
    n_before = 0 if is_first else N_ROWS
    n_lines = row.count("\n") + 1
    rows, problems = read("a,b,c\n" + "1,x,y\n" * n_before + row + "\n" + "3,x,y\n" * N_ROWS)
    before = [(2 + at, ["1", "x", "y"]) for at in range(n_before)]
    after = [(2 + n_before + n_lines + at, ["3", "x", "y"]) for at in range(N_ROWS)]
    assert (rows, problems) == ([*before, (2 + n_before, cells), *after], [])


@pytest.mark.parametrize(
    ("ending", "problem"),
    [
        ("2,x\n", f"Line {NEXT} of data.csv has 2 values"),
        ('2,"x\nx",y\n2,x,y,z\n', f"Line {NEXT + 2} of data.csv has 4 values"),
        ('2,x,"y\n3,x,y\n', f"never closed, on line {NEXT}."),
        ('2,"x,y\n3,"x,y\n4,x,y\n', f"never closed, on line {NEXT}."),
        ('2,"x,y\r3,"x",y\r', f"never closed, on line {NEXT}."),
        ("\ufeffa,b,c\n", f"Line {NEXT} of data.csv repeats the column names"),
    ],
)
def test_a_faulty_row_is_named_by_its_line(ending, problem):
    (message,) = read(ROWS + ending)[1]
    assert problem in message


def test_ditto_marks_that_join_whole_rows_get_a_warning():
    with pytest.warns(UserWarning, match=f"one row of lines {NEXT} to {NEXT + 2}"):
        read(ROWS + '2,",y\n3,x,y\n4,",y\n')


def test_a_wrong_byte_far_down_names_the_encoding():
    with pytest.raises(ValueError, match="--encoding"):
        read(ROWS.encode() + b"1,x,y\n" * 3000 + b"2,\xf6,y\n")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_its_mark_names_the_encoding(encoding):
    with pytest.raises(ValueError, match="--encoding utf-16"):
        read("a,b\r\n1,x\r\n".encode(encoding))


def test_a_nul_in_one_cell_is_no_fault_of_the_encoding():
    assert read("a,b\n1,x\0\n2,y\n") == ([(2, ["1", "x\0"]), (3, ["2", "y"])], [])


WIDE_HEADER = "a,b,c,d,e,name\n"
WIDE_ROWS = "1,2,3,4,5,Ann\n" * 9


def test_a_row_with_one_unit_and_nothing_else_is_no_data():
    with pytest.raises(ValueError, match="Line 2 of data.csv is a row of units"):
        read(WIDE_HEADER + "$,-,-,,,\n" + WIDE_ROWS)


def test_a_row_with_one_slip_and_a_name_is_data():
    rows, _ = read(WIDE_HEADER + "tbd,,,,,Bob\n" + WIDE_ROWS)
    assert rows[0] == (2, ["tbd", "", "", "", "", "Bob"])


def test_columns_aligned_with_spaces():
    assert read('a  b c \n 1 x   y\n22 x "" \n') == ([(2, ["1", "x", "y"]), (3, ["22", "x", ""])], [])


def test_a_file_with_only_faulty_rows_has_its_problems():
    rows, problems = read("a,b,c\n1,2\n")
    assert rows == []
    assert "Line 2" in problems[0]


@pytest.mark.parametrize("rows", ['2  "x   y\n3  x    y\n4  x"   y\n', '2 x "y \n3 x y" \n', '2 "x y\n3 "x y\n'])
def test_a_stray_quote_between_spaces_never_joins_rows_in_silence(rows, recwarn):
    problems = read(ROWS.replace(",", " ") + rows)[1]
    assert re.search(f"lines? {NEXT}", " ".join([*problems, *(str(warning.message) for warning in recwarn)]))
