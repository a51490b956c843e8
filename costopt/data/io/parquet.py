"""One Parquet file, read alike whether it stands alone or in a folder on Dask."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from costopt._base.tables import respelt_names

PARQUET = (".parquet", ".pq")
_CELLS_PER_CHUNK = 500_000  # A few megabytes at a time.
_FEWEST_ROWS_PER_CHUNK = 1_000  # Enough rows of a wide file that each column is worth a visit.
_BUFFER_BYTES = 2**20  # Without a buffer, Arrow holds a whole row group's column at once.


class ParquetFile:
    """A Parquet file, which gives frames with each row's number, from 1, as their index.

    A stored index that has a name is a column. `ranges` has, by name, the indexes that pandas stored only as a start,
    a stop and a step. `group_bytes` has the size of each row group.
    """

    def __init__(self, path: Path, wanted: Collection[str] = ()) -> None:
        """A column whose name differs from one of the `wanted` only in its case gets that name."""
        self._path = path
        with self._opened() as file:
            schema = file.schema_arrow
            groups = [file.metadata.row_group(position) for position in range(file.num_row_groups)]
        self.group_bytes = [group.total_byte_size for group in groups]
        self._group_starts = np.cumsum([0, *(group.num_rows for group in groups)]).tolist()
        self.ranges = _named_ranges(schema, n_rows=self._group_starts[-1])

        stored_names = list(self._as_stored(schema.empty_table(), first_row=0))
        self._new_names = respelt_names(stored_names, wanted)
        self.names = [self._new_names.get(name, name) for name in stored_names]

    def read(self, names: Collection[str], groups: Sequence[int] | None = None) -> pd.DataFrame:
        """These columns, of all the row groups or of some consecutive ones."""
        if groups is None:
            groups = range(len(self.group_bytes))
        with self._opened() as file:
            table = file.read_row_groups(groups, self._columns_to_read(file, names), use_pandas_metadata=True)
        first_row = self._group_starts[groups[0]] if groups else 0
        return self._frame(table, first_row, names)

    def chunks(self, names: Collection[str]) -> Iterator[pd.DataFrame]:
        """These columns, a bounded number of rows at a time."""
        rows_per_chunk = max(_CELLS_PER_CHUNK // len(self.names), _FEWEST_ROWS_PER_CHUNK)
        first_row = 0
        with self._opened() as file:
            columns = self._columns_to_read(file, names)
            for batch in file.iter_batches(rows_per_chunk, columns=columns, use_pandas_metadata=True):
                table = pa.Table.from_batches([batch]).replace_schema_metadata(file.schema_arrow.metadata)
                yield self._frame(table, first_row, names)
                first_row += batch.num_rows

    def _opened(self) -> Any:
        # Spark's timestamps would be read as nanoseconds, which overflow after the year 2262.
        return pyarrow.parquet.ParquetFile(
            self._path, buffer_size=_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )

    def _columns_to_read(self, file: Any, names: Collection[str]) -> list[str]:
        """The stored names of these columns. There is at least one, since a table of none has no rows."""
        stored_names = file.schema_arrow.names
        columns = [name for name in stored_names if self._new_names.get(name, name) in names]
        return columns if columns else stored_names[:1]

    def _frame(self, table: Any, first_row: int, names: Collection[str]) -> pd.DataFrame:
        """These columns of an Arrow table that begins at this row of the file, counted from 0."""
        frame = self._as_stored(table, first_row).rename(columns=self._new_names)
        row_numbers = range(first_row + 1, first_row + len(frame) + 1)
        return frame.set_axis(row_numbers)[list(names)]

    def _as_stored(self, table: Any, first_row: int) -> pd.DataFrame:
        """An Arrow table as a frame under the file's own names, with any named index among its columns."""
        frame = table.to_pandas(integer_object_nulls=True)  # As floats, long ids beside a null would be rounded.
        index_is_unnamed = None in frame.index.names
        index_is_also_a_column = bool(set(frame.index.names) & {*frame.columns, *self.ranges})
        frame = frame.reset_index(drop=index_is_unnamed or index_is_also_a_column).rename(columns=str)
        for name in self.ranges.keys() - set(frame.columns):
            ids = self.ranges[name][first_row : first_row + len(frame)]
            frame.insert(0, name, np.array(ids, np.int64))
        return frame


def _named_ranges(schema: Any, n_rows: int) -> dict[str, range]:
    """By name, the indexes of consecutive ids that pandas has stored as a range in the file's metadata."""
    if schema.pandas_metadata is None or n_rows == 0:
        return {}
    ranges = {}
    for index in schema.pandas_metadata.get("index_columns", ()):
        if isinstance(index, dict) and index["name"]:
            ids = range(index["start"], index["stop"], index["step"])
            if len(ids) == n_rows:  # The range goes stale if another tool drops rows.
                ranges[str(index["name"])] = ids
    return ranges
