"""Results out: as JSON, in words, or as a table in CSV that a spreadsheet will not run, Parquet or a workbook."""

import bz2
import gzip
import json
import lzma
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta
from numbers import Integral, Number
from pathlib import Path
from typing import Any

import click
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from costopt._base.files import atomic_write
from costopt._base.wording import in_flags
from costopt.cli.writing.csv_text import as_csv
from costopt.data.io.parquet import PARQUET
from costopt.decisions.intervals import Estimate
from costopt.reporting.decided_rows import result_in, scored
from costopt.reporting.evaluation import Evaluation

_PACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NOT_WRITTEN = (".zip", ".zst", ".7z", ".tar", ".tgz", ".xls", ".xlsm", ".xlsb", ".ods", ".feather", ".arrow", ".orc")
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".xlsx", *PARQUET, *_PACKERS, *_NOT_WRITTEN)
_SHEET_ROWS = 2**20  # Excel's limit.


def echo_json(document: dict[str, Any]) -> None:
    written = json.dumps(document, default=lambda value: value.item() if hasattr(value, "item") else str(value))
    click.echo(json.dumps(json.loads(written, parse_constant=lambda _: None), indent=1))  # JSON has no NaN.


def comparison_in_words(table: pd.DataFrame) -> str:
    lines, first = [], table.index[0]
    for name, row in table.iterrows():
        lines.append(f"{name}: cost per row {Estimate(row.cost, row.cost_low, row.cost_high)}")
        lines += [f"  breaks {row.get('missed_limits')}"] * bool(row.get("missed_limits"))
        if name != first:
            difference = Estimate(row.difference, row.difference_low, row.difference_high)
            verdict = "cheaper" if difference.high < 0 else "dearer" if difference.low > 0 else "not clearly different"
            lines.append(f"  against {first}: {difference}, so {verdict}")
    return "\n".join(lines)


def search_as_json(search: Any) -> dict[str, Any]:

    evaluation, periods = Evaluation(scored(search)), result_in(search).periods
    return {
        "estimated_cost": vars(search.estimated_cost_),
        **({"periods": periods.table.to_dict("records"), "movement": periods.movement} if periods else {}),
        "baseline": {"action": evaluation.permitted_action, "cost": evaluation.permitted_cost},
        **_limits_as_json(evaluation),
        "thresholds": search.thresholds_,
        "gain": vars(search.gain_),
        "best_cost": search.best_cost_,
        "best_trial": search.best_trial_,
        "best_params": search.best_params_,
        "trials": result_in(search).trial_counts,
        "constraints": evaluation.constraints.to_dict("index"),
        "schema": search.schema_.to_dict("index"),
        "cautions": list(map(in_flags, result_in(search).cautions)),
        "study": search.study_.study_name,
        "run_id": search.run_id_,
        "model_uri": search.model_uri_,
    }


def _limits_as_json(evaluation: Evaluation) -> dict[str, Any]:
    rates, limit_cost = evaluation.random_rates, evaluation.limit_cost
    random = None if rates is None else {"rates": rates.to_dict(), "cost": evaluation.random_cost}
    return {} if limit_cost is None else {"random": random, "limit_cost": vars(limit_cost)}


def evaluation_as_json(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "rows": evaluation.n_rows,
        "cost": evaluation.cost,
        "interval": evaluation.interval,
        "baseline": {"action": evaluation.baseline_action, "cost": evaluation.baseline_cost},
        "savings": evaluation.savings,
        "saving_per_row": vars(evaluation.saving.per_row),
        "cheapest_constant": {"action": evaluation.cheapest_action, "cost": evaluation.cheapest_saving.other_cost},
        **_limits_as_json(evaluation),
        "money_caught": None if evaluation.money_caught is None else evaluation.money_caught.to_dict(),
        "class_shares": evaluation.class_shares.to_dict("index"),
        **{name: getattr(evaluation, name).to_dict() for name in ("recall", "precision", "rate", "caught", "hit_rate")},
        **{name: getattr(evaluation, name).to_dict("index") for name in ("confusion", "confusion_cost", "constraints")},
        "cautions": evaluation.rows.cautions,
        "bands": evaluation.bands().reset_index().to_dict("records"),
        **{
            name: table.set_axis(table.index.to_flat_index().rename(key)).reset_index().to_dict("records")
            for name, key, table in (("segments", "segment", evaluation.segments), ("gaps", "measure", evaluation.gaps))
            if table is not None
        },
    }


def kind_of_output(path: Path | None) -> tuple[str, Any]:
    """The table's suffix, and any function that packs it."""
    name = Path(path.name.lower() if path else "")
    suffix = Path(name.stem).suffix if (packer := _PACKERS.get(name.suffix)) else name.suffix
    if suffix in _NOT_WRITTEN or (packer and suffix == ".xlsx"):
        raise ValueError(f"{path} is a kind of file that costopt does not write. Use .csv, .csv.gz, .parquet or .xlsx.")
    return suffix, packer


@contextmanager
def table_writer(path: Path | None, as_json: bool = False) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Takes a table in chunks. Nothing reaches `path`, or standard output, unless every chunk does."""
    suffix, packer = kind_of_output(path)
    with ExitStack() as closing:
        stream = closing.enter_context(_atomic_stdout() if path is None else atomic_write(path))
        stream = closing.enter_context(packer(stream, "wb")) if packer else stream
        if suffix == ".xlsx":
            yield closing.enter_context(_sheet_writer(stream))
            return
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
                stream.write(as_csv(chunk, "\t" if suffix == ".tsv" else ",", is_first))
            is_first = False

        yield write
        if suffix not in PARQUET and (as_json or suffix == ".json"):
            stream.write(b"]\n")


@contextmanager
def _sheet_writer(stream: Any) -> Iterator[Callable[[pd.DataFrame], None]]:
    import openpyxl  # It is slow to import.

    book, n_rows = openpyxl.Workbook(write_only=True), 0
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if pd.isna(value) is True:
            return None
        # A sheet keeps 15 digits, and no time zones.
        is_long = isinstance(value, Integral) and abs(int(value)) >= 10**15
        if isinstance(value, Number | date | timedelta) and not is_long and getattr(value, "tzinfo", None) is None:
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.sub(" ", str(value)))
        text.data_type = "s"  # Otherwise text that begins with = would be a formula.
        return text

    def write(chunk: pd.DataFrame) -> None:
        nonlocal n_rows
        rows = [chunk.columns.tolist()] * (not n_rows) + chunk.astype(object).to_numpy().tolist()
        if (n_rows := n_rows + len(rows)) > _SHEET_ROWS:
            raise ValueError(f"A sheet holds at most {_SHEET_ROWS:,} rows. Write a .csv or .parquet file.")
        for row in rows:
            sheet.append(list(map(cell, row)))

    try:
        yield write
    finally:
        book.save(stream)  # After an error too, since only this clears openpyxl's temporary file away.


def _typed(schema: Any) -> Any:
    """A column that is empty in the first chunk has no type yet."""
    return pa.schema([field.with_type(pa.string()) if field.type == pa.null() else field for field in schema])


@contextmanager
def _atomic_stdout() -> Iterator[Any]:
    with tempfile.TemporaryFile() as waiting:
        yield waiting
        waiting.seek(0)
        shutil.copyfileobj(waiting, sys.stdout.buffer)
