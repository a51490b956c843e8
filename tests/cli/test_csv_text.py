"""The quick way of writing CSV gives what pandas would."""

import numpy as np
import pandas as pd
import pytest

from costopt.cli.writing.csv_text import as_csv


def test_floats_are_written_as_pandas_writes_them():
    random = np.random.default_rng(0)
    of_every_size = random.normal(size=2000) * 10.0 ** random.integers(-12, 20, 2000)
    edges = [0.0, -0.0, 1.0, 1e-4, 9.9e-5, 1e9, 999_999_999.5, 1e16, np.nan, np.inf, -np.inf]
    table = pd.DataFrame({"decision": "good", "count": -3, "value": [*of_every_size, *edges]})
    assert as_csv(table, ",", with_header=True).decode() == table.to_csv(index=False, lineterminator="\n")


@pytest.mark.parametrize(
    ("cell", "line"),
    [
        ("plain text", "plain text,0.5"),
        (None, ",0.5"),
        ("-1", "-1,0.5"),
        ("=1+1", "'=1+1,0.5"),
        (" @sum", "' @sum,0.5"),
        ("＝1", "'＝1,0.5"),
        ("a,b", '"a,b",0.5'),
        ("a;=1", '"a;=1",0.5'),
        ('a"b', '"a""b",0.5'),
        ("a\n", '"a\n",0.5'),
    ],
)
def test_text_stays_text_and_in_one_cell(cell, line):
    table = pd.DataFrame({"note": pd.array([cell], "string"), "value": [0.5]})
    assert as_csv(table, ",", with_header=False).decode() == line + "\n"
