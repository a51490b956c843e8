"""A table as CSV whose text a spreadsheet shows, and never runs as a formula."""

import csv
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from costopt._base.arrays import Floats

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
# A spreadsheet may split on these whatever the separator is. If a table has any, all of its text is quoted.
_OTHER_SEPARATORS = re.compile(r"[;\t\r]")
# Text that needs neither quotes nor an apostrophe. It starts with a letter or a digit, and has no awkward character.
_PLAIN_TEXT = r'^[\pL\pN][^,;"\pC]*$'
# Between these sizes, Arrow and Python both write a fraction with its shortest digits and with no exponent.
_SMALLEST_ALIKE = 1e-4
_LARGEST_ALIKE = 1e9


def as_csv(table: pd.DataFrame, separator: str, with_header: bool) -> bytes:
    """The table's lines, in UTF-8.

    Arrow writes a table of numbers and plain text, since it is several times quicker. pandas writes any other, and
    would give the same bytes for those.
    """
    columns = [_plain_cells(column) for _, column in table.items()]
    is_plain = all(cells is not None for cells in columns) and _plain_cells(table.columns.to_series()) is not None
    # A line of one empty cell needs quotes, or it would be taken for a blank line.
    if not is_plain or len(columns) < 2 or table.empty:
        return _written_by_pandas(table, separator, with_header).encode()

    lines = pc.binary_join_element_wise(*columns, separator, null_handling="replace")
    # Arrow joins the texts within each list of an array, so the lines are made one list.
    as_one_list = pa.ListArray.from_arrays([0, len(lines)], lines)
    body = pc.binary_join(as_one_list, "\n")[0].as_py()
    header = separator.join(table.columns) + "\n" if with_header else ""
    return f"{header}{body}\n".encode()


def _plain_cells(column: pd.Series) -> Any:
    """The cells as an Arrow array of text, or None if any needs quotes, an apostrophe or a format of pandas' own."""
    if column.dtype == np.float64:
        return _floats_as_text(column.to_numpy())
    if column.dtype.kind in "iu":
        return _as_one_array(column).cast(pa.string())
    if pd.api.types.infer_dtype(column) != "string":
        return None
    text = _as_one_array(column).cast(pa.string())
    is_plain = pc.match_substring_regex(text.unique(), _PLAIN_TEXT)
    return text if pc.all(is_plain).as_py() else None


def _as_one_array(column: pd.Series) -> Any:
    cells = pa.array(column, from_pandas=True)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _floats_as_text(values: Floats) -> Any:
    """Each float as Python writes it, with a null for NaN."""
    text = pa.array(values, from_pandas=True).cast(pa.string())
    sizes = np.abs(values)
    # Arrow writes 1.0 as 1, and 1e-05 as 0.00001.
    differs = (sizes < _SMALLEST_ALIKE) | (sizes >= _LARGEST_ALIKE) | (values == np.floor(values))
    as_in_python = pa.array([repr(value) for value in values[differs].tolist()], pa.string())
    return pc.replace_with_mask(text, pa.array(differs), as_in_python)


def _written_by_pandas(table: pd.DataFrame, separator: str, with_header: bool) -> str:
    """The table's lines, with the quotes and apostrophes that its text needs."""
    text_names = [name for name, dtype in table.dtypes.items() if dtype.kind not in "biuf"]
    inert_columns = {str(name): table[name].astype(object).map(_as_inert_text) for name in text_names}
    inert_table = table.assign(**inert_columns).rename(columns=_as_inert_text)

    texts = list(inert_table.columns)
    for column in inert_columns.values():
        texts.extend(column.astype(str).unique())
    has_other_separators = any(_OTHER_SEPARATORS.search(str(text)) for text in texts)
    quoting = csv.QUOTE_NONNUMERIC if has_other_separators else csv.QUOTE_MINIMAL
    return str(inert_table.to_csv(sep=separator, index=False, header=with_header, lineterminator="\n", quoting=quoting))


def _as_inert_text(value: Any) -> Any:
    """Put an apostrophe before text that looks like a formula. A spreadsheet then shows it as it is."""
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value
