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

_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"  # In a folder's name, this value means that the key is missing.
_PARTITION_BYTES = 2**28  # A larger file is split between its row groups, as Dask's own reader would split it.
_KEY_AND_VALUE = re.compile(r"([^/=]+)=([^/]*)")
_WHOLE_NUMBER = r"0|-?[1-9]\d{0,17}"  # It has no leading zero, and fits in 64 bits.


class ParquetFolder:
    """A folder of Parquet files, or one file, as the Dask DataFrame `table`.

    Each file is read as it would be alone, and a folder named key=value adds that column to its files. Dask's own
    reader loses keys such as 01, rounds long ids beside a null, and takes Spark's leftovers for data.

    `shown` is the path for messages, `names` are the columns, and `source` has the decimal and thousands signs that the
    user stated.
    """

    def __init__(self, path: Path, source: NumberFormat) -> None:
        self.shown = str(path)
        self.source = source
        paths = _data_files(path)
        files = [_opened(file_path) for file_path in paths]
        keys = _keys([file_path.relative_to(path) for file_path in paths])
        self.names = list(dict.fromkeys([*files[0].names, *keys]))
        for file_path, file in zip(paths, files, strict=True):
            unshared_names = sorted({*file.names, *keys} ^ {*self.names})
            if unshared_names:
                raise ValueError(
                    f"{file_path} and {paths[0]} have different columns: only one of them has {listed(unshared_names)}."
                )
        self.table = _lazy_table(files, keys, self.names)

    def lacks(self, names: Collection[str], role: str) -> list[str]:
        """A list of one message if any of these columns is missing, or else none. `role` says what they are for."""
        return lacking(self.shown, self.names, names, role)


@dataclass(frozen=True)
class _Piece:
    """What one partition is read from."""

    file: ParquetFile
    row_groups: Sequence[int]
    keys: pd.DataFrame  # One row, with the values in the names of the file's folders.


def _data_files(path: Path) -> list[Path]:
    """The Parquet files in a folder and below it, with part.2 before part.10."""
    if not path.is_dir():
        return [path]
    files = []
    for entry in path.rglob("*"):
        is_parquet = entry.suffix.lower() in (*PARQUET, ".parq") and entry.is_file()
        if is_parquet and not any(map(_is_hidden, entry.relative_to(path).parts)):
            files.append(entry)
    if not files:
        raise ValueError(f"{path} holds no files that end in .parquet.")
    return sorted(files, key=lambda file: dask.utils.natural_sort_key(str(file)))


def _is_hidden(name: str) -> bool:
    """Whether a file or folder is no part of the data.

    Writers keep unfinished work under names such as _temporary. But a folder named _key=value holds data.
    """
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _opened(path: Path) -> ParquetFile:
    try:
        return ParquetFile(path.resolve())
    except ValueError as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None


def _keys(paths: Sequence[Path]) -> pd.DataFrame:
    """The keys in the names of the files' folders, with a row for each file.

    For year=2024/a.parquet, the column "year" has 2024. A key is text, unless all its values are whole numbers as
    Python writes them.
    """
    rows = []
    for path in paths:
        pairs = _KEY_AND_VALUE.findall(path.parent.as_posix())
        rows.append({unquote(name): unquote(value) for name, value in pairs})
    keys = pd.DataFrame(rows, index=range(len(paths)), dtype="string").replace(_NULL_KEY, pd.NA)
    integer_keys = [name for name in keys if keys[name].dropna().str.fullmatch(_WHOLE_NUMBER).all()]
    return keys.astype(dict.fromkeys(integer_keys, "Int64"))


def _lazy_table(files: Sequence[ParquetFile], keys: pd.DataFrame, names: list[str]) -> Any:
    """A Dask DataFrame with a partition for each file, or several for a large one."""
    pieces = []
    for position, file in enumerate(files):
        for row_groups in _row_groups_by_partition(file):
            pieces.append(_Piece(file, row_groups, keys.iloc[[position]]))
    no_rows = _read(_Piece(files[0], [], keys.iloc[:1]), names)
    meta = clear_known_categories(no_rows)
    with dask.config.set({"dataframe.convert-string": False}):  # That would make text of dates and decimals too.
        return dask.dataframe.from_map(_read, pieces, meta=meta, columns=names, enforce_metadata=False)


def _row_groups_by_partition(file: ParquetFile) -> list[list[int]]:
    """The numbers of a file's row groups, in runs that each fill one partition."""
    partitions: list[list[int]] = [[]]
    bytes_in_last = 0
    for row_group, n_bytes in enumerate(file.group_bytes):
        if bytes_in_last and bytes_in_last + n_bytes > _PARTITION_BYTES:
            partitions.append([])
            bytes_in_last = 0
        partitions[-1].append(row_group)
        bytes_in_last += n_bytes
    return partitions


def _read(piece: _Piece, columns: Sequence[str]) -> pd.DataFrame:
    """On a worker: read these columns of one partition, from its file and from the names of its folders."""
    columns_in_file = [name for name in columns if name in piece.file.names]
    rows = piece.file.read(columns_in_file, piece.row_groups).reset_index(drop=True)
    key_columns = {name: piece.keys[name].array.repeat(len(rows)) for name in columns if name not in rows}
    # Whole numbers beside a null are read as Python's objects, so that no digit is lost. Here they get a dtype.
    integer_columns = {}
    for name in rows:
        if rows[name].dtype == object and infer_dtype(rows[name]) == "integer":
            integer_columns[name] = pd.array(rows[name].tolist())
    return rows.assign(**key_columns, **integer_columns)[list(columns)]


def answers_by_partition(table: Any, answer: Callable[[pd.DataFrame], pd.DataFrame]) -> list[Any]:
    """Lazily, what `answer` gives for each partition, or None for one with no rows."""
    sent_answer = dask.delayed(answer, pure=False, traverse=False)
    return [dask.delayed(_answered)(sent_answer, partition) for partition in table.to_delayed()]


def _answered(answer: Callable[[pd.DataFrame], pd.DataFrame], rows: pd.DataFrame) -> pd.DataFrame | None:
    if not len(rows):
        return None
    return answer(rows.reset_index(drop=True))
