"""Tables out, as CSV that a spreadsheet will not run, or as Parquet."""

import csv
import re
import sys
from pathlib import Path
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def as_inert_text(value: Any) -> Any:
    """A leading apostrophe makes a spreadsheet show the text, where it would have worked it out."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


def write_table(table: pd.DataFrame, path: Path | None) -> None:
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
    if path is not None and path.suffix.lower() in (".parquet", ".pq"):
        table.to_parquet(path, index=False)
        return
    text = [name for name, dtype in table.dtypes.items() if dtype.kind not in "biuf"]
    safe = table.assign(**{str(name): table[name].map(as_inert_text) for name in text}).rename(columns=as_inert_text)
    separator = "\t" if path is not None and path.suffix.lower() == ".tsv" else ","
    # Quoted text also stays in one cell where the spreadsheet splits on semicolons.
    risky = any(
        re.search(r"[;\t\r]", str(value))
        for value in [*safe.columns, *(one for name in text for one in safe[as_inert_text(name)].unique())]
    )
    safe.to_csv(
        path or sys.stdout,
        sep=separator,
        index=False,
        lineterminator="\n",
        quoting=csv.QUOTE_NONNUMERIC if risky else csv.QUOTE_MINIMAL,
    )
