"""--dask: the cluster, and a folder of Parquet files as a table on it."""

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from logging import CRITICAL
from pathlib import Path
from typing import Any

import click
import pandas as pd

from costopt._base.numbers import NumberFormat
from costopt.api.cost_model import CostModel
from costopt.cli.writing.tables import TABLE_SUFFIXES, table_writer
from costopt.data.io.csv import Dialect
from costopt.data.io.parquet import PARQUET

dask_option = click.option(
    "--dask",
    metavar="ADDRESS",
    help="Read DATA, a folder of Parquet files, on this Dask cluster. 'local' starts one on this machine.",
)


def check_source(data: Path, address: str | None, dialect: Dialect) -> None:
    """Refuse a folder without --dask, and --dask with anything but Parquet."""
    if address is None and data.is_dir():
        raise click.UsageError(f"{data} is a folder. To read its Parquet files, pass --dask local or --dask ADDRESS.")
    if address is not None and not data.is_dir() and data.suffix.lower() not in PARQUET:
        raise click.UsageError(f"--dask reads a folder of Parquet files, which {data} is not.")
    only_number_marks = Dialect(decimal=dialect.decimal, thousands=dialect.thousands)
    if address is not None and dialect != only_number_marks:
        raise click.UsageError("--dask reads Parquet files, so flags such as --sep and --na do not apply.")


@contextmanager
def cluster_client(address: str, n_workers: int | None = None) -> Iterator[Any]:
    """A client of the cluster at this address. "local" starts a cluster, which ends with the block."""
    try:
        import distributed
    except ImportError:
        raise click.ClickException("--dask needs Dask: pip install 'dask[distributed]'.") from None
    with ExitStack() as stack:
        if address == "local":
            settings: dict[str, Any] = {}
            if n_workers is not None and n_workers > 0:
                settings = {"n_workers": n_workers, "threads_per_worker": 1}
            # A scheduler serves HTTP even with no dashboard, and by default to every network.
            settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
            local = distributed.LocalCluster(
                host="127.0.0.1", dashboard_address=None, silence_logs=CRITICAL, **settings
            )
            address = stack.enter_context(local)
        yield stack.enter_context(distributed.Client(address))


def open_folder(path: Path, dialect: Dialect) -> Any:
    """The folder's Parquet files as one `ParquetFolder`."""
    from costopt.distributed.parquet import ParquetFolder  # Dask is optional.

    return ParquetFolder(path, NumberFormat(dialect.decimal, dialect.thousands))


def with_formats_of_table(model: CostModel, table: Any, source: NumberFormat) -> CostModel:
    """A copy of the model that reads numbers and dates as the whole Dask table writes them, in every partition.

    `source` has any decimal and thousands marks that the flags state.
    """
    from costopt.distributed.schema import reading  # Dask is optional.

    return CostModel(reading(model.__model_parts__(), table, source=source).compute())


def write_partitions(
    table: Any, answer: Callable[[pd.DataFrame], pd.DataFrame], out: Path | None, as_json: bool, client: Any
) -> None:
    """Write the table that `answer` makes of each partition, in order. If one fails, nothing is written.

    `out` is one file if it has a suffix such as .csv, and otherwise a new folder. None is standard output.
    """
    from costopt.distributed.parquet import answers_by_partition  # Dask is optional.

    answers = answers_by_partition(table, answer)
    if out is None or (out.suffix.lower() in TABLE_SUFFIXES and not out.is_dir()):
        _write_one_file(answers, out, as_json, client)
    else:
        _write_folder(answers, out, client)


def _write_one_file(answers: list[Any], out: Path | None, as_json: bool, client: Any) -> None:
    """Fetch the partitions' answers one by one, and write them here."""
    with table_writer(out, as_json) as write:
        futures = client.compute(answers)
        n_rows = 0
        while futures:
            # The cluster frees an answer once its future is dropped.
            rows = futures.pop(0).result()
            if rows is not None:
                write(rows)
                n_rows += len(rows)
        _require_rows(n_rows)


def _write_folder(answers: list[Any], out: Path, client: Any) -> None:
    """Have the workers write a file for each partition. The folder gets its name only when all are written."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ValueError(f"{out} exists already. Give --out a new folder, so that no old file is mixed in.")
    unfinished = out.resolve().with_name(f".{uuid.uuid4().hex}.partial")
    unfinished.mkdir(parents=True)
    try:
        n_digits = len(str(len(answers)))
        paths = [str(unfinished / f"part.{number:0{n_digits}}.parquet") for number in range(len(answers))]
        row_counts = client.gather(client.map(_write_part, client.compute(answers), paths))
        _require_rows(sum(row_counts))
        unfinished.replace(out)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def _write_part(rows: pd.DataFrame | None, path: str) -> int:
    """Write one partition's answer, if it has any, and return its number of rows."""
    if rows is None:
        return 0
    with table_writer(Path(path)) as write:
        write(rows)
    return len(rows)


def _require_rows(n_rows: int) -> None:
    if not n_rows:
        raise ValueError("The Parquet files have no rows of data.")
