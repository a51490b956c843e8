"""A folder of Parquet files as a Dask table, and work on each of its partitions."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import dask.dataframe
import pandas as pd
from dask.dataframe.utils import clear_known_categories
from pandas.api.types import infer_dtype

from costopt._base.labels import listed
from costopt._base.numbers import NumberFormat
from costopt.data.io.files import lacking
from costopt.data.io.parquet import PARQUET, ParquetFile

_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_PARTITION_BYTES = 2**28  # A larger file is split between its row groups, as Dask's own reader would split it.


class ParquetFolder:
    """Each file is read as it would be alone, and a folder named key=value adds that column to its files.

    Dask's own reader loses keys such as 01, rounds long ids beside a null, and takes Spark's leftovers for data.
    """

    def __init__(self, path: Path, source: NumberFormat) -> None:
        self.shown, self.source = str(path), source
        paths = _data_files(path)
        files, keys = [_opened(one) for one in paths], _keys([one.relative_to(path) for one in paths])
        self.names = list(dict.fromkeys([*files[0].names, *keys]))
        for one, file in zip(paths, files, strict=True):
            if odd := sorted({*file.names, *keys} ^ {*self.names}):
                raise ValueError(f"{one} and {paths[0]} have different columns: only one of them has {listed(odd)}.")
        pieces = [
            _Piece(file, groups, keys.iloc[[at]]) for at, file in enumerate(files) for groups in _partitions(file)
        ]
        empty = clear_known_categories(_read(_Piece(files[0], [], keys.iloc[:1]), self.names))
        with dask.config.set({"dataframe.convert-string": False}):  # That would make text of dates and decimals too.
            self.table = dask.dataframe.from_map(_read, pieces, meta=empty, columns=self.names, enforce_metadata=False)

    def lacks(self, names: Collection[str], role: str) -> list[str]:
        return lacking(self.shown, self.names, names, role)


@dataclass(frozen=True)
class _Piece:
    file: ParquetFile
    groups: Sequence[int]
    keys: pd.DataFrame


def _data_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [one for one in path.rglob("*") if one.suffix.lower() in (*PARQUET, ".parq") and one.is_file()]
    # Writers keep unfinished work under names such as _temporary. A key may begin so too.
    files = [one for one in found if not any(re.match(r"\.|_[^=]*$", part) for part in one.relative_to(path).parts)]
    if not files:
        raise ValueError(f"{path} holds no files that end in .parquet.")
    return sorted(files, key=lambda one: dask.utils.natural_sort_key(str(one)))


def _opened(path: Path) -> ParquetFile:
    try:
        return ParquetFile(path.resolve())
    except ValueError as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None


def _keys(paths: Sequence[Path]) -> pd.DataFrame:
    """A row for each file. A key is text, unless all its values are whole numbers as Python writes them."""
    pairs = [re.findall(r"([^/=]+)=([^/]*)", one.parent.as_posix()) for one in paths]
    found = [{unquote(name): unquote(value) for name, value in own} for own in pairs]
    keys = pd.DataFrame(found, range(len(paths)), dtype="string").replace(_NULL_KEY, pd.NA)
    whole = [name for name in keys if keys[name].dropna().str.fullmatch(r"0|-?[1-9]\d{0,17}").all()]
    return keys.astype(dict.fromkeys(whole, "Int64"))


def _partitions(file: ParquetFile) -> list[list[int]]:
    partitions: list[list[int]] = [[]]
    size = 0
    for group, n_bytes in enumerate(file.group_bytes):
        if size and size + n_bytes > _PARTITION_BYTES:
            partitions, size = [*partitions, []], 0
        partitions[-1].append(group)
        size += n_bytes
    return partitions


def _read(piece: _Piece, columns: Sequence[str]) -> pd.DataFrame:
    rows = piece.file.read([name for name in columns if name in piece.file.names], piece.groups).reset_index(drop=True)
    keys = {name: piece.keys[name].array.repeat(len(rows)) for name in columns if name not in rows}
    whole = [name for name in rows if rows[name].dtype == object and infer_dtype(rows[name]) == "integer"]
    return rows.assign(**keys, **{name: pd.array(rows[name].tolist()) for name in whole})[list(columns)]


def answers_by_partition(table: Any, answer: Callable[[pd.DataFrame], pd.DataFrame]) -> list[Any]:
    """Lazy, and None for a partition with no rows."""
    sent = dask.delayed(answer, pure=False, traverse=False)
    return [dask.delayed(_answered)(sent, one) for one in table.to_delayed()]


def _answered(answer: Callable[[pd.DataFrame], pd.DataFrame], rows: pd.DataFrame) -> pd.DataFrame | None:
    return answer(rows.reset_index(drop=True)) if len(rows) else None
