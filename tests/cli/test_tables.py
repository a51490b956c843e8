"""A table that the command line writes keeps its values."""

from decimal import Decimal
from pathlib import Path

import pandas as pd

from costopt.cli.writing.tables import table_writer


def test_a_long_decimal_keeps_its_digits_in_a_workbook():
    with table_writer(Path("out.xlsx")) as write:
        write(pd.DataFrame({"id": [Decimal("12345678901234567891")], "amount": [Decimal("1.50")]}))
    assert pd.read_excel("out.xlsx", dtype=object).iloc[0].tolist() == ["12345678901234567891", 1.5]
