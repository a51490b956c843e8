"""Tables out, as CSV that a spreadsheet will not run, or as JSON or Parquet."""

import csv
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from costopt._base.atomic import atomic_write
from costopt.data.io.files import PARQUET

TABLE_SUFFIXES = (".csv", ".tsv", ".json", *PARQUET)
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def as_inert_text(value: Any) -> Any:
    """A leading apostrophe makes a spreadsheet show the text, where it would have worked it out."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


@contextmanager
def table_writer(path: Path | None, as_json: bool = False) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Takes a table in chunks. Nothing reaches `path`, or standard output, unless every chunk does."""
    suffix = path.suffix.lower() if path else ""
    with _atomic_stdout() if path is None else atomic_write(path) as stream, ExitStack() as closing:
        parquet, is_first = None, True

        def write(chunk: pd.DataFrame) -> None:
            nonlocal parquet, is_first
            if suffix in PARQUET:
                table = pa.Table.from_pandas(chunk, preserve_index=False)
                parquet = parquet or closing.enter_context(pyarrow.parquet.ParquetWriter(stream, _typed(table.schema)))
                parquet.write_table(table.cast(parquet.schema))
            elif as_json or suffix == ".json":
                records = chunk.to_json(orient="records", double_precision=15, date_format="iso")
                stream.write((("[" if is_first else ",\n") + records[1:-1]).encode())
            else:
                stream.write(_as_csv(chunk, "\t" if suffix == ".tsv" else ",", is_first).encode())
            is_first = False

        yield write
        if suffix not in PARQUET and (as_json or suffix == ".json"):
            stream.write(b"]\n")


def _typed(schema: Any) -> Any:
    """A column that is empty in the first chunk has no type yet."""
    return pa.schema([field.with_type(pa.string()) if field.type == pa.null() else field for field in schema])


@contextmanager
def _atomic_stdout() -> Iterator[Any]:
    with tempfile.TemporaryFile() as waiting:
        yield waiting
        waiting.seek(0)
        shutil.copyfileobj(waiting, sys.stdout.buffer)


def _as_csv(table: pd.DataFrame, separator: str, with_header: bool) -> str:
    text = [name for name, dtype in table.dtypes.items() if dtype.kind not in "biuf"]
    inert = {str(name): table[name].astype(object).map(as_inert_text) for name in text}
    safe = table.assign(**inert).rename(columns=as_inert_text)
    # Quoted text also stays in one cell where the spreadsheet splits on semicolons.
    values = [*safe.columns, *(one for column in inert.values() for one in column.astype(str).unique())]
    quoting = csv.QUOTE_NONNUMERIC if any(re.search(r"[;\t\r]", str(value)) for value in values) else csv.QUOTE_MINIMAL
    return str(safe.to_csv(sep=separator, index=False, header=with_header, lineterminator="\n", quoting=quoting))
