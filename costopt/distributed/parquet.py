"""A folder of Parquet files as a Dask table, and work on each of its partitions."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import dask.dataframe
import pandas as pd
import pyarrow.parquet

from costopt._base.labels import listed
from costopt._base.numbers import NumberFormat
from costopt.data.io.files import PARQUET, lacking
from costopt.distributed.schema import reading
from costopt.model.parts import ModelParts


class ParquetFolder:
    def __init__(self, path: Path, source: NumberFormat) -> None:
        self.shown, self.source = str(path), source
        _require_alike_files(path)
        table = dask.dataframe.read_parquet(str(path.resolve()))
        self.table = table.reset_index() if table.index.name else table
        self.names = list(self.table.columns)

    def read_by(self, model: ModelParts, table: Any) -> ModelParts:
        return reading(model, table, self.source)

    def lacks(self, names: Collection[str], role: str) -> list[str]:
        return lacking(self.shown, self.names, names, role)


def _require_alike_files(path: Path) -> None:
    """Dask takes the columns of the first file for those of all, and its errors name no file."""
    found = [one for one in sorted(path.rglob("*")) if one.suffix in (*PARQUET, ".parq") and one.is_file()]
    files = [one for one in found if not any(part[0] in "._" for part in one.relative_to(path).parts)]
    if path.is_dir() and not files:
        raise ValueError(f"{path} holds no files that end in .parquet.")
    first = None
    for file in files:
        try:
            names = {name for name in pyarrow.parquet.read_schema(file).names if not name.startswith("__")}
        except ValueError as error:
            raise ValueError(f"{file} cannot be read as Parquet: {error}") from None
        if odd := sorted(names ^ (first := first or names)):
            raise ValueError(f"{file} and {files[0]} have different columns: only one of them has {listed(odd)}.")


def answers_by_partition(table: Any, answer: Callable[[pd.DataFrame], pd.DataFrame]) -> list[Any]:
    """Lazy, and None for a partition with no rows."""
    sent = dask.delayed(answer, pure=False, traverse=False)
    return [dask.delayed(_answered)(sent, one) for one in table.to_delayed()]


def _answered(answer: Callable[[pd.DataFrame], pd.DataFrame], rows: pd.DataFrame) -> pd.DataFrame | None:
    return answer(rows.reset_index(drop=True)) if len(rows) else None
